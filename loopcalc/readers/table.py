"""Small tables as people save them: any common separator or encoding, a title above the header."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import chardet
from python_calamine import CalamineError, CalamineWorkbook

from loopcalc.errors import InputError, did_you_mean
from loopcalc.readers import cells

StrPath = str | PathLike[str]

MOST_BYTES = 50_000_000
MOST_ROWS = 1_000_000
MOST_COLUMNS = 2_000
HEADER_WITHIN_ROWS = 30
SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp932")
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|合計):?")


@dataclass(frozen=True)
class Header:
    """Where a table starts."""

    row: int
    """How many records stand above it."""
    names: tuple[str, ...]
    """Known columns in this package's spelling, the others as typed."""
    known: int
    separator: str = ""


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    rows: tuple[tuple[int, dict[str, str]], ...]
    """Each row's number as a spreadsheet shows it, and its cells that are not empty."""
    separator: str
    """Empty for a workbook."""

    def decimal_mark(self, numeric: Collection[str]) -> str | None:
        """The mark that these columns prove, else the separator's custom; None if ambiguous."""
        marks = cells.decimal_marks({row[name] for _, row in self.rows for name in row if name in numeric})
        if not marks and self.separator in (",", ""):
            return "."
        return marks.pop() if len(marks) == 1 else None

    def problem(self, row: int, column: str, message: object) -> str:
        return f"{self.name}, row {row}, {column}: {message}"


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, include_encodings=ENCODINGS, no_match_encoding="utf-8", max_bytes=MOST_BYTES)
    return found["encoding"] or "utf-8"


def find_header(records: Iterable[list[str]], known: Collection[str], separator: str = "") -> Header:
    """The first of the opening records that names the most known columns."""
    best = Header(0, (), 0, separator)
    for row, record in enumerate(itertools.islice(records, HEADER_WITHIN_ROWS)):
        names = tuple(name if (name := cells.identifier(cell)) in known else cell.strip() for cell in record)
        if (count := len(set(names).intersection(known))) > best.known:
            best = Header(row, names, count, separator)
    return best


def find_text_header(text: str, known: Collection[str]) -> Header:
    """As ``find_header``, under whichever separator reveals the most known columns."""
    headers = (find_header(_records(text, mark, strict=False), known, mark) for mark in SEPARATORS)
    return max(headers, key=lambda header: header.known)


def header_problems(name: str, header: Header, known: Collection[str], required: Collection[str]) -> list[str]:
    """Columns that are missing or that stand twice."""
    if len(header.names) > MOST_COLUMNS:
        return [f"{name}: the columns are past the limit of {MOST_COLUMNS:,}."]
    others = [cell for cell in header.names if cell not in known]
    problems = [
        f"{name}: no column is named {column}.{did_you_mean(column, others)}"
        for column in required
        if column not in header.names
    ]
    twice = sorted({cell for cell in header.names if cell and header.names.count(cell) > 1})
    return problems + [f"{name}, row {header.row + 1}, {cell}: two columns have this name." for cell in twice]


def read_table(source: StrPath, known: Collection[str], required: Collection[str] = (), most: int = MOST_ROWS) -> Table:
    """Read a CSV, TSV or workbook; of a workbook, the first sheet that names the most known columns."""
    path = Path(source)
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path.name}: the file is larger than the limit of {MOST_BYTES // 10**6} MB.")
        header, records = (_workbook if path.suffix.lower() in WORKBOOKS else _text)(path, known)
        if problems := header_problems(path.name, header, known, required):
            raise InputError(*problems)
        return _table(path.name, header, records, most)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    except (UnicodeError, CalamineError, csv.Error) as error:
        raise InputError(f"{path.name}: this cannot be read as a table ({error}).") from None


def _table(name: str, header: Header, records: Iterable[list[str]], most: int) -> Table:
    kept: dict[int, list[str]] = {}
    for number, record in enumerate(itertools.islice(records, header.row + 1, None), header.row + 2):
        typed = [unicodedata.normalize("NFC", cell).strip() for cell in record] if any(record) else []
        if typed and (is_data(typed, header) or _is_named_total(typed, kept.values())):
            kept[number] = typed
        if len(kept) > most:
            raise InputError(f"{name}: the rows are past the limit of {most:,}.")
    problems = [
        f"{name}, row {number}: {len(typed)} cells under {len(header.names)} columns. "
        + (f"Put quotes round a cell that holds {header.separator!r}." if header.separator else "Name the column.")
        for number, typed in kept.items()
        if any(typed[len(header.names) :])
    ]
    if problems or not kept:
        raise InputError(*problems or [f"{name}: there are no rows under the header."])
    rows = (
        (number, {column: cell for column, cell in zip(header.names, typed, strict=False) if column and cell})
        for number, typed in kept.items()
    )
    return Table(name, tuple(filter(None, header.names)), tuple(rows), header.separator)


def is_data(typed: list[str], header: Header) -> bool:
    """False for an empty row, a ruled line, a comment, a code fence, a row of totals or the header again."""
    filled = [cell for cell in typed if cell.strip("-=_ ")]
    return not (
        not filled
        or (len(filled) == 1 and filled[0].startswith(("# ", "```")))
        or TOTAL.fullmatch(cells.folded(filled[0]))
        or (cells.identifier(typed[0]) == header.names[0] and find_header([typed], header.names).known >= header.known)
    )


def _is_named_total(typed: list[str], above: Collection[list[str]]) -> bool:
    """Whether a row that starts with "Total" is data after all: none of its cells sums the column above."""
    filled = [at for at, cell in enumerate(typed) if cell]
    if len(filled) < 2 or not TOTAL.fullmatch(cells.folded(typed[filled[0]])):
        return False
    return not any(
        math.isclose(
            cells.amount(typed[at], mark),
            math.fsum(filter(math.isfinite, (cells.amount(row[at], mark) for row in above if at < len(row)))),
            rel_tol=0.005,
        )
        for at in filled[1:]
        for mark in ".,"
    )


def _records(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for record in reader:
        # The csv module lets an unclosed quote swallow the rest of the file.
        if strict and record and record[-1].count("\n") > 1 and separator in record[-1] and text.count('"') % 2:
            raise csv.Error(
                f"a quote that opens on line {reader.line_num - record[-1].count(chr(10)) + 1} is never closed"
            )
        yield record


def _text(path: Path, known: Collection[str]) -> tuple[Header, Iterable[list[str]]]:
    data = path.read_bytes()
    text = data.decode(encoding_of(data))
    header = find_text_header(text, known)
    return header, _records(text, header.separator, strict=True)


def _workbook(path: Path, known: Collection[str]) -> tuple[Header, Iterable[list[str]]]:
    with CalamineWorkbook.from_path(path) as book:
        sheets = [
            [
                [_as_text(cell) for cell in row]
                for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
            ]
            for name in book.sheet_names
        ]
    return max(((find_header(rows, known), rows) for rows in sheets), key=lambda found: found[0].known)


def _as_text(cell: object) -> str:
    return cells.unambiguous(f"{cell:.15g}") if isinstance(cell, float) else str(cell)
