"""The slow way in: a file record by record, with the position of whatever is broken."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from loopcalc.errors import InputError
from loopcalc.readers import cells
from loopcalc.readers.logs import otlp
from loopcalc.readers.logs.mapping import Layout, Mapping, squashed
from loopcalc.readers.table import TOTAL, Header, is_data

MOST_LINE_BYTES = 64_000_000
MOST_DOCUMENT_BYTES = 500_000_000
CHILDREN = ("observations", "scores", "child_runs")
NOT_A_LOG = (
    "this is not a log that loopcalc knows. A plain log has the columns task, run_id and attempt; "
    "any other table needs a mapping."
)

Record = dict[str, Any]
Records = Iterator[tuple[int, Record]]
Values = Callable[[list[str]], Iterator[tuple[int, Any]]]
Nested = Iterator[tuple[int, Layout, Record]]

_NOT_SPACE = re.compile(r"\S")
_BETWEEN_VALUES = re.compile(r"[\s,\[]*")


def _lines(name: str, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_BYTES), ""), 1):
        if len(line) == MOST_LINE_BYTES:
            raise InputError(f"{name}, row {number}: the line is over the limit of {MOST_LINE_BYTES // 10**6} MB.")
        yield line


def of_csv(name: str, text: Callable[[], IO[str]], header: Header, layout: Layout, problems: list[str]) -> Records:
    wanted = [(index, column) for index, column in enumerate(header.names) if squashed(column) in layout.columns]
    number, line = 0, ""
    try:
        with text() as file:
            lines = (line := one for one in _lines(name, file))
            for number, row in enumerate(csv.reader(lines, delimiter=header.separator, skipinitialspace=True), 1):
                typed = [cell.strip() for cell in row]
                if number <= header.row + 1 or not (is_data(typed, header) or _is_named_total(typed, header)):
                    continue
                if any(typed[len(header.names) :]):
                    problems.append(
                        f"{name}, row {number}: {len(typed)} cells under {len(header.names)} columns. "
                        f"Put quotes round a cell that holds {header.separator!r}."
                    )
                elif row[-1].endswith(("\n", "\r")) and not line.rstrip().endswith('"'):
                    problems.append(f"{name}, row {number}: a quote opens here and is never closed.")
                elif len(row) < len(header.names) and not line.endswith(("\n", "\r")):
                    problems.append(f"{name}, row {number}: the file ends in the middle of this row. Is it cut short?")
                else:
                    yield (
                        number,
                        {column: typed[index] for index, column in reversed(wanted) if index < len(typed)},
                    )
    except csv.Error:
        problems.append(f"{name}, row {number + 1}: this cannot be read as CSV. Is a quote left open?")


def _is_named_total(typed: list[str], header: Header) -> bool:
    """Whether this is a call of a task or run named ``total`` or ``sum``, and not a footer."""
    row = {squashed(name): cell for name, cell in zip(header.names, typed, strict=False)}
    named = any(TOTAL.fullmatch(cells.folded(cell)) for cell in typed[:1])
    return named and all(row.get(name) for name in ("task", "runid", "attempt"))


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
        whole = file.read(MOST_DOCUMENT_BYTES)
    if len(whole) == MOST_DOCUMENT_BYTES:
        raise InputError(
            f"{name}: the document is over the limit of {MOST_DOCUMENT_BYTES // 10**6} MB. Use JSON Lines."
        )
    end, decoder = 0, json.JSONDecoder()
    try:
        # Several pages may have been saved one after the other.
        while start := _NOT_SPACE.search(whole, end):
            value, end = decoder.raw_decode(whole, start.start())
            yield from enumerate(value if isinstance(value, list) else [value], 1)
    except ValueError as error:
        broken(getattr(error, "lineno", 1), error)


def is_flat(value: Any) -> bool:
    return isinstance(value, dict) and not any(_are_records(value.get(key)) for key in (*CHILDREN, *otlp.ROOTS))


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


def nested(name: str, values: Values, mapping: Mapping, problems: list[str]) -> Nested:
    """The records in pages, downloads and batches, numbered by the line or element that holds them."""
    for number, value in flat(name, values, problems):
        try:
            found = list(_walk([value], mapping))
        except (AttributeError, KeyError, TypeError, ValueError):
            found, value = [], {"broken": True}
        if value and not found and not any(inner == [] or key in otlp.ROOTS for key, inner in value.items()):
            problems.append(f"{name}, row {number}: {NOT_A_LOG}")
        yield from ((number, layout, record) for layout, record in found)


def _walk(siblings: list[Record], mapping: Mapping) -> Iterator[tuple[Layout, Record]]:
    layout = mapping.layout(key for record in siblings for key in record)
    for record in siblings:
        if layout:
            yield layout, record
        elif any(root in record for root in otlp.ROOTS):
            yield from ((known, one) for one in otlp.records(record) if (known := mapping.layout(one)))
            continue
        for inner in map(record.get, CHILDREN if layout else record):
            if isinstance(inner, dict) and not layout:
                yield from _walk([inner], mapping)
            elif isinstance(inner, list) and _are_records(inner):
                yield from _walk(inner, mapping)
