"""Finds the files, and tells from its opening what each one is."""

import csv
import glob
import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import duckdb

from loopcalc.errors import InputError
from loopcalc.logs import otlp, records, scans
from loopcalc.logs.database import Database
from loopcalc.logs.fields import PLAIN, REQUIRED, kind
from loopcalc.logs.mapping import CALLS, Layout, Mapping, squashed
from loopcalc.logs.normalize import clean_copies
from loopcalc.logs.records import Records
from loopcalc.notes import Kind
from loopcalc.sheets import cells, table

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
OPENING_BYTES = 1 << 18
OPENING_RECORDS = 100
STANDARD_OTLP = {"resourceSpans", "resourceLogs"}


@dataclass(frozen=True, eq=False)
class Source:
    """The rows of one layout in a file or a table."""

    name: str
    layout: Layout
    scan: scans.Scan | None
    """None where DuckDB cannot read it as it is."""
    records: Callable[[list[str]], Records] | None
    """Its numbered records, to be normalized, adding what is broken to a list. None for a normalized copy."""
    location: str = ""
    size: int = 1
    separator: str = ""


def find(source: Any, others: list[Path]) -> list[Any]:
    """Each file once, in order, and the tables as they are. A folder's files of other kinds are added to ``others``."""
    if isinstance(source, str | PathLike):
        return _files(Path(source).expanduser(), others)
    if hasattr(source, "columns"):
        return [source]
    if not hasattr(source, "__iter__") or isinstance(source, bytes | dict):
        raise InputError(f"A log is a path, a DataFrame or an Arrow table, not a {type(source).__name__}.")
    found = (one for part in source for one in find(part, others))
    return list({one.resolve() if isinstance(one, Path) else id(one): one for one in found}.values())


def _files(path: Path, others: list[Path]) -> list[Path]:
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files: set[Path] = set()
    for match in matches:
        inside = [file for file in match.rglob("*") if _may_be_log(file.relative_to(match)) and file.is_file()]
        others += [file for file in inside if _suffix(file) not in SUFFIXES]
        files.update(file for file in inside if _suffix(file) in SUFFIXES)
        files.update([match] if _is_export(match) and not match.is_dir() else [])
    if not files:
        what = f"the folder holds no {', '.join(SUFFIXES)} file" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {what}.")
    return sorted(files)


def _is_export(path: Path) -> bool:
    """False for the notes that Langfuse leaves beside its data."""
    return path.parent.name != "manifests" and path.name != "DEPRECATION_NOTICE.txt"


def _may_be_log(path: Path) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return not hidden and _is_export(path)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns whatever stops a file from being read into a problem that names it."""
    # A cell may hold a whole prompt.
    cell_limit = csv.field_size_limit(2 * records.MAX_LINE_BYTES)
    try:
        yield
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise InputError(f"{name}: the compressed file is cut short or damaged. Export it again.") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}.") from None
    except UnicodeError:
        raise InputError(f"{name}: this is not text in one encoding. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{name}: this is nested too deeply to be a log.") from None
    except duckdb.OutOfMemoryException:
        raise InputError(f"{name}: there is too little memory or temporary disk to read this.") from None
    except csv.Error, duckdb.Error:
        # Their messages quote the file, which may hold prompts.
        raise InputError(f"{name}: the file is cut short, damaged or not a log. Export it again.") from None
    finally:
        csv.field_size_limit(cell_limit)


def sources(found: Any, name: str, mapping: Mapping, db: Database) -> list[Source]:
    """What a file or table holds; nothing if it is empty."""
    with reading(name):
        if not isinstance(found, Path):
            if not len(found.columns):
                return []
            scan, location, size = scans.of_table(found, db), "", 1
        elif _suffix(found) in table.WORKBOOKS:
            sheet = table.read_table(found, mapping.header_words)
            return [Source(name, _layout(name, sheet.columns, mapping, db), None, lambda _: iter(sheet.rows))]
        else:
            with found.open("rb") as file:
                magic = file.read(4)
            if magic != b"PAR1":
                return _text(found.resolve(), _suffix(found), magic.startswith(b"\x1f\x8b"), name, mapping, db)
            location, size = str(found.resolve()), found.stat().st_size
            scan = scans.of_parquet(location, db)
        return [of_table(name, _layout(name, scan.columns, mapping, db), scan, db, location, size)]


def of_table(name: str, layout: Layout, scan: scans.Scan, db: Database, location: str = "", size: int = 1) -> Source:
    return Source(name, layout, scan, lambda _: scan.records(db, location, layout), location, size)


def normalized(name: str, found: records.Nested, db: Database, size: int = 1) -> list[Source]:
    """A clean copy of these records, for each layout among them."""
    copies = clean_copies(found, db).items()
    return [
        Source(name, layout, scans.of_json(() if keys.keys() & STANDARD_OTLP else keys), None, path, size)
        for layout, (path, keys) in copies
    ]


def _text(path: Path, suffix: str, zipped: bool, name: str, mapping: Mapping, db: Database) -> list[Source]:
    def binary() -> Any:
        return gzip.open(path) if zipped else path.open("rb")

    def text() -> IO[str]:
        with binary() as file:
            encoding = table.encoding_of(_whole_lines(file, table.MAX_BYTES))
        return io.TextIOWrapper(binary(), encoding, newline="")

    with binary() as file:
        opening = ending = _whole_lines(file, OPENING_BYTES)
        is_array = opening.lstrip().startswith(b"[")
        if not zipped:
            file.seek(max(path.stat().st_size - OPENING_BYTES, 0))
        if not zipped or is_array:
            for more in iter(lambda: file.read(1 << 24), b""):
                ending = ending[-OPENING_BYTES:] + more if zipped else more
    encoding = "utf-8" if opening.isascii() and b"\0" not in opening else table.encoding_of(opening)
    head = opening.decode(encoding, errors="replace")
    if not (start := head.lstrip()[:1]):
        return []

    # DuckDB drops a huge last line of CSV, and takes an array that is cut short for a whole one.
    size = path.stat().st_size
    if suffix in (".csv", ".tsv") or (start not in "{[" and not suffix.endswith(("json", "jsonl"))):
        header = table.find_text_header(head, mapping.header_words)
        if not header.known:
            raise _not_a_log(name)
        clean = encoding.startswith("utf-8") and b"\n" in ending and _is_clean(head, header)
        layout, rows = _layout(name, header.names, mapping, db), partial(records.of_csv, name, text, header)
        return [
            Source(
                name, layout, scans.of_csv(header, zipped) if clean else None, rows, str(path), size, header.separator
            )
        ]
    clean = encoding == "utf-8" and (not is_array or ending.rstrip().endswith(b"]"))
    lines = start != "[" and records.is_lines(head, suffix != ".json")
    values = partial(records.of_json, name, text, lines)
    sample = records.opening(head, OPENING_RECORDS) if lines or start == "[" else []
    if clean and lines and sample and all(isinstance(each, dict) and each.keys() & STANDARD_OTLP for each in sample):
        return [
            Source(
                name,
                otlp.layouts(mapping)[0],
                scans.of_json((), lines, zipped),
                partial(records.flat, name, values),
                str(path),
                size,
            )
        ]
    if sample and all(map(records.is_flat, sample)) and len(set(map(mapping.layout, sample)) - {None}) < 2:
        scan = scans.of_json((key for record in sample for key in record), lines, zipped)
        if mapping.layout(scan.columns) or not any(map(records.holds_records, sample)):
            layout, rows = _layout(name, scan.columns, mapping, db), partial(records.flat, name, values)
            return [Source(name, layout, scan if clean else None, rows, str(path), size)]
    # A document may hold spans, scores and traces together.
    problems: list[str] = []
    found = normalized(name, records.nested(name, values, mapping, problems, db), db, size)
    if problems:
        raise InputError(*problems)
    return found


def _is_clean(head: str, header: table.Header) -> bool:
    """Beside another separator than a comma, 1.234 is a fraction only if some other cell proves it."""
    rows = csv.reader(io.StringIO(head, newline=""), delimiter=header.separator)
    numeric = [kind(column) in ("usd", "ms", "number") for column in header.names]
    typed = (cell for row in itertools.islice(rows, 1, OPENING_RECORDS) for cell in itertools.compress(row, numeric))
    spaced = f"{header.separator} " in head.partition("\n")[0]
    return header.row == 0 and not spaced and (header.separator == "," or cells.decimal_marks(typed) == {"."})


def _whole_lines(file: IO[bytes], size: int) -> bytes:
    """About this many bytes, not cut in the middle of a character."""
    data = file.read(size) + file.readline(records.MAX_LINE_BYTES)
    return data + file.read(len(data) % 2) if b"\0" in data[:100] else data


def _layout(name: str, columns: tuple[str, ...], mapping: Mapping, db: Database) -> Layout:
    """The layout that these columns are in. A plain log's must be spelt right and stand once."""
    layout = mapping.layout(columns) or mapping.plain
    if layout.format == CALLS:
        unread = (name for name in columns if name and squashed(name) not in layout.columns)
        db.doubt([name for name in unread if not layout.holds_usage(name)], Kind.UNREAD_COLUMNS)
    if layout is not mapping.plain:
        return layout
    known = {squashed(column): column for column in PLAIN}
    names = tuple(known.get(squashed(column), column) for column in columns if column)
    if not set(names) & set(PLAIN):
        raise _not_a_log(name)
    own = [column for column in names if squashed(column) not in layout.columns and not layout.holds_usage(column)]
    header = table.Header(0, tuple(column for column in dict.fromkeys(own)), 0)
    problems = table.header_problems(name, header, PLAIN, [column for column in REQUIRED if column not in names])
    if problems and not mapping.columns:
        problems.append(f"{name}: if the columns have other names, give a mapping that says which is what.")
    problems += [f"{name}, {column}: two columns have this name." for column in PLAIN if names.count(column) > 1]
    absent = [column for column in PLAIN if column not in names and column not in REQUIRED]
    problems += [
        f"{name}: {column} is not a column of a log. Did you mean {near}? If not, rename it."
        for column in own
        for near in get_close_matches(cells.identifier(column), absent, n=1, cutoff=0.86)
    ]
    if problems:
        raise InputError(*problems)
    db.doubt(own, Kind.UNREAD_COLUMNS)
    return layout


def _not_a_log(name: str) -> InputError:
    return InputError(f"{name}: {records.NOT_A_LOG}")
