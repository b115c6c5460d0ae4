"""Writes records again as JSON Lines that DuckDB can read: only the mapped fields, in standard spellings."""

import ast
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any

from loopcalc.readers import cells
from loopcalc.readers.logs import dates
from loopcalc.readers.logs.fields import NUMERIC, REQUIRED, kind
from loopcalc.readers.logs.mapping import Layout, prefixes, squashed
from loopcalc.readers.logs.records import Record
from loopcalc.readers.logs.sources import Source, reading

MOST_PROBLEMS = 1000
MOST_CELL_CHARACTERS = 64

Fields = dict[str, str]


def stage(source: Source, file: int, out: IO[str], problems: list[str], mend: bool) -> None:
    """Write a source's rows. With ``mend``, cells such as ``$1,20`` or ``30.11.2026`` are respelt."""
    with reading(source.name):
        respell = _speller(source) if mend else lambda name, text: text
        for row, fields in _picked(source, problems):
            texts: dict[str, str | None] = {}
            for name, text in fields.items():
                try:
                    texts[f"t_{name}"] = respell(name, text) or None
                except ValueError as error:
                    problems.append(f"{source.name}, row {row}, {column_of(source.layout, name)}: {error}")
                    # So that the checks in SQL do not report the cell again, as empty.
                    texts[f"t_{name}"] = "1" if name in REQUIRED else None
            out.write(json.dumps({"file": file, "row": row, **texts}) + "\n")
            if len(problems) >= MOST_PROBLEMS:
                problems.append(f"{source.name}: reading stopped at row {row}.")
                break


def column_of(layout: Layout, name: str) -> str:
    """A field as the user's file calls it."""
    return layout.paths.get(name, (name,))[0]


def _picked(source: Source, problems: list[str]) -> Iterator[tuple[int, Fields]]:
    pick = _picker(source.layout)
    return ((row, pick(record)) for row, record in source.records(problems))


@lru_cache(maxsize=32)
def _picker(layout: Layout) -> Callable[[Record], Fields]:
    users: dict[str, list[tuple[int, str]]] = {}
    for name, paths in layout.paths.items():
        for rank, path in enumerate(paths):
            users.setdefault(path, []).append((rank, name))
    branches = {start for path in users for start in prefixes(path)[1:]}
    columns: dict[str, list[str]] = {}
    for start in sorted({*users, *branches}):
        columns.setdefault(squashed(start), []).append(start)
    wanted = branches.union(users)
    unquote = layout.table != "plain"

    def visit(path: str, value: Any, found: list[tuple[int, str, str]]) -> None:
        if unquote and isinstance(value, str):
            value = _decoded(value)
        if value is None or value == "":
            return
        if path in users:
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            text = text.encode(errors="replace").decode()
            found.extend((rank, name, text) for rank, name in users[path])
        if path in branches and isinstance(value, dict):
            for key, inner in value.items():
                if (deeper := f"{path}.{key}") in wanted:
                    visit(deeper, inner, found)

    def pick(record: Record) -> Fields:
        found: list[tuple[int, str, str]] = []
        for key, value in record.items():
            for path in columns.get(squashed(key), ()):
                visit(path, value, found)
        return {name: text for _, name, text in sorted(found, reverse=True)}

    return pick


def _decoded(text: str) -> Any:
    """A cell that holds JSON, perhaps encoded twice, or Python's own spelling of a dict or of nothing."""
    if text[:1] in '"{' and text[-1:] in '"}':
        with suppress(ValueError):
            value = json.loads(text)
            return _decoded(value) if isinstance(value, str) else value
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return _literal(ast.parse(text, mode="eval").body)
    return None if text == "None" else text


def _literal(node: ast.expr) -> Any:
    """As ``literal_eval``, but an array or ``nan`` in a dict does not cost the keys beside it."""
    if isinstance(node, ast.Dict):
        return {
            _literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key
        }
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None


def _speller(source: Source) -> Callable[[str, str], str]:
    """Looks through the whole file first, for a cell that settles its decimal mark or its order of dates."""
    kinds = {name: kind(name) for name in source.layout.paths}
    marks: set[str] = set()
    orders: set[bool | None] = set()
    for _, fields in _picked(source, []):
        marks.update(*(_mark(text) for name, text in fields.items() if kinds[name] in NUMERIC))
        orders.add(dates.day_first(text for name, text in fields.items() if kinds[name] == "time"))
    orders.discard(None)
    day_first = orders.pop() if len(orders) == 1 else None
    mark = "." if not marks and source.separator in (",", "") else marks.pop() if len(marks) == 1 else None

    @lru_cache(maxsize=1 << 16)
    def standard(name: str, text: str) -> str:
        if len(text) > MOST_CELL_CHARACTERS:
            # Not quoted, as it may be a prompt in the wrong column.
            raise ValueError("a long text stands here. Are the columns shifted?")
        if cells.is_blank(text) or text.strip().lower() in ("none", "nat"):
            return ""
        if kinds[name] in NUMERIC:
            if name == "latency_s" and text.strip()[-1].isalpha():
                return repr(cells.number(text, "ms", mark) / 1000)
            unit = "share" if name == "score" else kinds[name]
            return repr(cells.number(text, unit, mark)).removesuffix(".0")
        if kinds[name] == "flag":
            return str(cells.flag(text))
        if kinds[name] == "stage":
            return cells.folded(text)
        with suppress(ValueError):
            if len(text := text.strip()) != len("20261130"):
                return repr(cells.number(text, "number", mark))
        return dates.moment(text, day_first).replace(tzinfo=None).isoformat()

    def respell(name: str, text: str) -> str:
        try:
            return text if kinds[name] == "text" else standard(name, text)
        except ValueError:
            if name in source.layout.guessed or name == "updated_at":
                return text[:MOST_CELL_CHARACTERS]
            raise

    return respell


@lru_cache(maxsize=1 << 16)
def _mark(text: str) -> set[str]:
    return cells.decimal_marks([text])
