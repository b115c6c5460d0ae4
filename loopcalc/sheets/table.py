"""Small tables as people save them: any common separator or encoding, a title above the header."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

lazy import chardet
lazy from python_calamine import CalamineError, CalamineWorkbook

from loopcalc.errors import InputError, did_you_mean
from loopcalc.sheets import cells

type StrPath = str | PathLike[str]

MAX_BYTES = 50_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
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
        return cells.decimal_mark(
            {row[name] for _, row in self.rows for name in row if name in numeric}, self.separator
        )

    def problem(self, row: int, column: str, message: object) -> str:
        return f"{self.name}, row {row}, {column}: {message}"


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, include_encodings=ENCODINGS, no_match_encoding="utf-8", max_bytes=MAX_BYTES)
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
    headers = (find_header(_reader(io.StringIO(text, newline=""), mark), known, mark) for mark in SEPARATORS)
    return max(headers, key=lambda header: header.known)


def header_problems(name: str, header: Header, known: Collection[str], required: Collection[str]) -> list[str]:
    """Columns that are missing or that stand twice."""
    if len(header.names) > MAX_COLUMNS:
        return [f"{name}: the columns are past the limit of {MAX_COLUMNS:,}."]
    others = [cell for cell in header.names if cell not in known]
    problems = [
        f"{name}: no column is named {column}.{did_you_mean(column, others)}"
        for column in required
        if column not in header.names
    ]
    twice = sorted({cell for cell in header.names if cell and header.names.count(cell) > 1})
    return problems + [f"{name}, row {header.row + 1}, {cell}: two columns have this name." for cell in twice]


def read_table(source: StrPath, known: Collection[str], required: Collection[str] = (), most: int = MAX_ROWS) -> Table:
    """Read a CSV, TSV or workbook; of a workbook, the first sheet that names the most known columns."""
    path = Path(source)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path.name}: the file is larger than the limit of {MAX_BYTES // 10**6} MB.")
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
    problems: list[str] = []
    for number, typed in data_rows(name, header, records, lambda row: not _sums(row, kept.values()), problems):
        kept[number] = [unicodedata.normalize("NFC", cell) for cell in typed]
        if len(kept) > most:
            raise InputError(f"{name}: the rows are past the limit of {most:,}.")
    if problems or not kept:
        raise InputError(*problems or [f"{name}: there are no rows under the header."])
    rows = (
        (number, {column: cell for column, cell in zip(header.names, typed, strict=False) if column and cell})
        for number, typed in kept.items()
    )
    return Table(name, tuple(filter(None, header.names)), tuple(rows), header.separator)


def data_rows(
    name: str, header: Header, records: Iterable[list[str]], is_data: Callable[[list[str]], bool], problems: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, with their numbers. ``is_data`` decides about one that starts with "Total"."""
    number = header.row + 1
    try:
        for number, record in enumerate(itertools.islice(records, header.row + 1, None), header.row + 2):
            typed = [cell.strip() for cell in record]
            filled = [cell for cell in typed if cell.strip("-=_ ")]
            if not filled or (len(filled) == 1 and filled[0].startswith(("# ", "```"))) or _is_header(typed, header):
                continue
            if TOTAL.fullmatch(cells.folded(filled[0])) and not (len(filled) > 1 and is_data(typed)):
                continue
            if any(typed[len(header.names) :]):
                fix = (
                    f"Put quotes round a cell that holds {header.separator!r}."
                    if header.separator
                    else "Name the column."
                )
                problems.append(f"{name}, row {number}: {len(typed)} cells under {len(header.names)} columns. {fix}")
            else:
                yield number, typed
    except csv.Error as error:
        problems.append(f"{name}, row {number + 1}: {error}.")


def _is_header(typed: list[str], header: Header) -> bool:
    return cells.identifier(typed[0]) == header.names[0] and find_header([typed], header.names).known >= header.known


def _sums(typed: list[str], above: Collection[list[str]]) -> bool:
    """Whether a cell after the row's first is the sum of the column above it."""
    filled = [at for at, cell in enumerate(typed) if cell]
    return any(
        math.isclose(
            cells.amount(typed[at], mark),
            math.fsum(filter(math.isfinite, (cells.amount(row[at], mark) for row in above if at < len(row)))),
            rel_tol=0.005,
        )
        for at in filled[1:]
        for mark in ".,"
    )


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def csv_records(lines: Iterable[str], header: Header, whole: bool = False) -> Iterator[list[str]]:
    """``whole`` is for a file that a program wrote, whose last row is incomplete only if the file was cut short."""
    line = ""
    # The csv module lets an unclosed quote swallow the rest of the file, and with it the empty line added here.
    for record in _reader((line := each for each in itertools.chain(lines, [""])), header.separator):
        if record and not line and (whole or "\n" in record[-1].strip()):
            raise csv.Error("a quote opens here and is never closed")
        if whole and 0 < len(record) < len(header.names) and not line.endswith(("\n", "\r")):
            raise csv.Error("the file ends in the middle of this row, as if it were cut short")
        yield record


def _text(path: Path, known: Collection[str]) -> tuple[Header, Iterable[list[str]]]:
    data = path.read_bytes()
    text = data.decode(encoding_of(data))
    if not text.strip():
        raise InputError(f"{path.name}: the file is empty.")
    header = find_text_header(text, known)
    return header, csv_records(io.StringIO(text, newline=""), header)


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
