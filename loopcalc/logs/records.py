"""A file record by record, with the position of whatever is broken."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from loopcalc.errors import InputError
from loopcalc.logs import otlp
from loopcalc.logs.database import Database
from loopcalc.logs.mapping import Layout, Mapping, branches, squashed
from loopcalc.notes import Kind
from loopcalc.sheets.table import Header, csv_records, data_rows

MAX_LINE_BYTES = 64_000_000
MAX_DOCUMENT_BYTES = 500_000_000
CHILDREN = ("observations", "scores", "child_runs")
PAGES = (*CHILDREN, "data", "items", "runs", "spans", "results", "traces")
"""The keys under which a page or a download may have an empty list."""
NOT_A_LOG = (
    "this is not a log that loopcalc knows. A plain log has the columns task, run_id and attempt; "
    "a log of calls has a model and its tokens; any other table needs a mapping."
)

type Record = dict[str, Any]
type Records = Iterator[tuple[int, Record]]
type Values = Callable[[list[str]], Iterator[tuple[int, Any]]]
type Nested = Iterator[tuple[int, Layout, Record]]

_NOT_SPACE = re.compile(r"\S")
_BETWEEN_VALUES = re.compile(r"[\s,\[]*")


def _lines(name: str, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise InputError(f"{name}, row {number}: the line is over the limit of {MAX_LINE_BYTES // 10**6} MB.")
        yield line


def of_csv(name: str, text: Callable[[], IO[str]], header: Header, problems: list[str]) -> Records:
    def is_call(typed: list[str]) -> bool:
        """Whether a row that starts with ``total`` or ``sum`` is of a task or run of that name, and not a footer."""
        row = {squashed(name): cell for name, cell in zip(header.names, typed, strict=False)}
        if "attempt" in map(squashed, header.names):
            return all(row.get(name) for name in ("task", "runid", "attempt"))
        return any(cell[0].isalpha() for cell in [*filter(None, typed)][1:])

    with text() as file:
        for number, typed in data_rows(
            name, header, csv_records(_lines(name, file), header, whole=True), is_call, problems
        ):
            yield number, dict(reversed(list(zip(header.names, typed, strict=False))))


def is_lines(head: str, by_name: bool) -> bool:
    """Whether a JSON file has a value on each line, as an OpenTelemetry collector's ``.json`` has."""
    first = re.split("[\r\n]", head.lstrip(), maxsplit=1)[0].strip()
    return first != "{" and (by_name or (first.endswith("}") and bool(opening(first, 1))))


def opening(head: str, most: int) -> list[Any]:
    """The first values of JSON Lines or of an array, as far as they are whole."""
    values: list[Any] = []
    end, decoder = 0, json.JSONDecoder()
    while len(values) < most and (gap := _BETWEEN_VALUES.match(head, end)):
        try:
            value, end = decoder.raw_decode(head, gap.end())
        except ValueError:
            break
        values.append(value)
    return values


def of_json(name: str, text: Callable[[], IO[str]], lines: bool, problems: list[str]) -> Iterator[tuple[int, Any]]:
    """Each line's value, or each element of an array, or the one document."""

    def broken(row: int, error: ValueError) -> None:
        where = f" at character {error.colno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else ""
        problems.append(f"{name}, row {row}: this is not valid JSON{where.removesuffix(' at')}. Is it cut short?")

    with text() as file:
        if lines:
            for number, line in enumerate(_lines(name, file), 1):
                try:
                    if line.strip():
                        yield number, json.loads(line.rstrip())
                except ValueError as error:
                    broken(number, error)
            return
        whole = file.read(MAX_DOCUMENT_BYTES)
    if len(whole) == MAX_DOCUMENT_BYTES:
        raise InputError(f"{name}: the document is over the limit of {MAX_DOCUMENT_BYTES // 10**6} MB. Use JSON Lines.")
    end, decoder = 0, json.JSONDecoder()
    try:
        # Several pages may have been saved one after the other.
        while start := _NOT_SPACE.search(whole, end):
            value, end = decoder.raw_decode(whole, start.start())
            yield from enumerate(value if isinstance(value, list) else [value], 1)
    except ValueError as error:
        broken(getattr(error, "lineno", 1), error)


def is_flat(value: Any) -> bool:
    return isinstance(value, dict) and not otlp.is_batch(value) and not any(map(_are_records, map(value.get, CHILDREN)))


def holds_records(value: Record) -> bool:
    """Whether this may be a page or a wrapper, even an empty one."""
    return any(inner == [] or isinstance(inner, dict) or _are_records(inner) for inner in value.values())


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def flat(name: str, values: Values, problems: list[str]) -> Records:
    for number, value in values(problems):
        if isinstance(value, dict):
            yield number, value
        else:
            problems.append(f"{name}, row {number}: this is not a JSON object.")


def nested(name: str, values: Values, mapping: Mapping, problems: list[str], db: Database) -> Nested:
    """The records in pages, downloads and batches, numbered by the line or element that holds them."""
    wanted = re.compile(otlp.wanted(otlp.layouts(mapping)[0]))
    for number, value in flat(name, values, problems):
        try:
            groups = list(_walk([value], "", mapping, wanted))
        except AttributeError, KeyError, TypeError, ValueError:
            groups, value = [], {"broken": True}
        if "resourceMetrics" in value:
            db.pass_over(1, Kind.METRICS)
        elif value and not groups and not any(value.get(key) == [] for key in PAGES):
            problems.append(f"{name}, row {number}: {NOT_A_LOG}")
        db.pages.add(value, groups[0].layout.table if groups else None)
        # A summary may have the rows' columns too. The rows are where the most are found, and then the most records.
        own = [group for group in groups if group.layout.is_own and group.layout.table == "spans"]
        best = _place_of_rows(own, mapping) if len(own) > 1 else None
        for group in groups:
            if best is not None and group.layout is own[0].layout and group.place not in best:
                db.pass_over(len(group.records), Kind.BESIDE_MAPPED_ROWS, place=group.place[1:61])
            else:
                yield from ((number, group.layout, record) for record in group.records)


@dataclass(frozen=True, eq=False)
class _Group:
    place: str
    layout: Layout
    records: list[Record]


def _place_of_rows(groups: list[_Group], mapping: Mapping) -> set[str]:
    fits: dict[str, tuple[int, int]] = {}
    for group in groups:
        columns, records = fits.get(group.place, (0, 0))
        fits[group.place] = max(columns, _mapped_in(group.records, mapping)), records + len(group.records)
    most = max(fits.values())
    # Lists side by side, such as one for each model, are all rows.
    return {place for place, (columns, records) in fits.items() if columns == most[0] and (records > 1 or most[1] == 1)}


def _mapped_in(records: list[Record], mapping: Mapping) -> int:
    columns = {squashed(key) for record in records for key in record}
    return sum(not columns.isdisjoint(map(squashed, branches(frozenset(paths)))) for paths in mapping.columns.values())


def _walk(siblings: list[Record], place: str, mapping: Mapping, wanted: re.Pattern[str]) -> Iterator[_Group]:
    if batches := [otlp.standard(record, wanted) for record in siblings if otlp.is_batch(record)]:
        yield _Group(place, otlp.layouts(mapping)[0], batches)
        return
    if layout := mapping.layout(key for record in siblings for key in record):
        yield _Group(place, layout, siblings)
    for record in siblings:
        for key in CHILDREN if layout else record:
            inner: Any = record.get(key)
            if _are_records(inner) or (isinstance(inner, dict) and not layout):
                yield from _walk(inner if isinstance(inner, list) else [inner], f"{place}.{key}", mapping, wanted)
