"""Makes an odd file a clean one: its records as JSON Lines, and its cells in standard spellings."""

import ast
import json
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import IO, Any

from loopcalc.errors import MAX_PROBLEMS
from loopcalc.logs.database import Database
from loopcalc.logs.fields import NUMERIC, kind
from loopcalc.logs.mapping import CALLS, Layout, branches, is_index, squashed
from loopcalc.logs.otlp import is_batch
from loopcalc.logs.records import Record
from loopcalc.notes import Kind
from loopcalc.sheets import cells, dates

MAX_CELL_CHARACTERS = 64
WHOLE = frozenset({""})


def clean_copies(
    records: Iterable[tuple[int, Layout, Record]], db: Database
) -> dict[Layout, tuple[str, dict[str, None]]]:
    """For each layout a scratch file and its columns. Only what is read is written, so prompts go no further."""
    copies: dict[Layout, IO[str]] = {}
    columns: dict[Layout, dict[str, None]] = {}
    with ExitStack() as files:
        for row, layout, record in records:
            if layout not in copies:
                copies[layout] = files.enter_context(db.scratch().open("w", encoding="utf-8", errors="replace"))
                columns[layout] = dict.fromkeys(["_row", *layout.columns])
            clean = record if layout.format == "OTLP" and is_batch(record) else {"_row": row} | _clean(record, layout)
            columns[layout] |= dict.fromkeys(clean)
            copies[layout].write(json.dumps(clean, ensure_ascii=False, skipkeys=True, default=str) + "\n")
    return {layout: (file.name, columns[layout]) for layout, file in copies.items()}


_holds_usage = lru_cache(maxsize=4096)(Layout.holds_usage)
_holds_count = lru_cache(maxsize=4096)(Layout.holds_count)


def _clean(record: Record, layout: Layout) -> Record:
    clean: Record = {}
    for key, value in record.items():
        value = _count(value) if isinstance(value, str) and _holds_count(layout, key) else value
        if _holds_usage(layout, key):
            clean[key] = _pruned(value, WHOLE)
        elif (paths := layout.columns.get(column := squashed(key))) and clean.get(column) in (None, ""):
            if column == "attributes" and isinstance(inner := _decoded(value), dict):
                paths |= {name for name in inner if _holds_usage(layout, f"attributes.{name}")}
            clean[column] = value if layout.table == "plain" and "usage" not in column else _pruned(value, paths)
    return clean


def _count(text: str) -> str | None:
    """A count is whole, which tells what a mark in it means. Only ``20.000`` could be either, and stays unknown."""
    if cells.is_blank(text):
        return None
    for mark in (None,) if text.endswith(".000") else ".,":
        with suppress(ValueError):
            if (count := cells.number(text, "count", mark)).is_integer():
                return repr(count)
    return "unreadable"


def _pruned(value: Any, paths: frozenset[str]) -> Any:
    inside = branches(paths)
    picked = [rest for key, rest in inside.items() if is_index(key)]
    value = _decoded(value, "[" if picked else "{")
    if isinstance(value, list) and picked:
        return [_pruned(each, frozenset().union(*picked)) for each in value]
    if not isinstance(value, dict):
        return value if "" in paths else None
    return {key: _pruned(each, inside.get(key, WHOLE)) for key, each in value.items() if key in inside or "" in paths}


def _decoded(text: Any, opening: str = "{") -> Any:
    """A cell that holds JSON, perhaps encoded twice, or Python's own spelling of a dict or of nothing."""
    if not isinstance(text, str):
        return text
    if text[:1] in '"' + opening and text[-1:] in '"}]':
        with suppress(ValueError):
            return _decoded(json.loads(text.replace("\xa0", " ")), opening)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return _literal(ast.parse(text, mode="eval").body)
    return None if text == "None" else text


def _literal(node: ast.expr) -> Any:
    """As ``literal_eval``, but an array or ``nan`` in a dict does not cost the keys beside it."""
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None


def respell(db: Database, layout: Layout, separator: str) -> list[tuple[int, str, str]]:
    """Respell texts such as ``$1,20`` or ``30.11.2026`` in the table ``texts``. Gives row, field and why for the rest.

    Any cell of the file may settle its decimal mark or its order of dates.
    """

    def distinct(name: str) -> list[str]:
        odd = f"logged_time(t_{name}) IS NULL" if kind(name) == "time" else "true"
        return [
            text for (text,) in db.rows(f"SELECT DISTINCT t_{name} FROM texts WHERE t_{name} IS NOT NULL AND {odd}")
        ]

    found, problems = {name: distinct(name) for name in layout.paths if kind(name) != "text"}, []
    mark = cells.decimal_mark((text for name in found if kind(name) in NUMERIC for text in found[name]), separator)
    day_first = dates.day_first(text for name in found if kind(name) == "time" for text in found[name])

    def spelling(name: str, text: str) -> tuple[str, str | None, str | None]:
        try:
            return text, _standard(name, text, mark, day_first), None
        except ValueError as error:
            if name == "timestamp" and layout.format != CALLS and layout.table != "scores":
                # The column may be the user's own, and hold something else.
                db.doubt([name], Kind.UNREAD_COLUMNS)
                return text, None, None
            may_mean_something_else = name in layout.guessed or name == "updated_at" or layout.table == "scores"
            return text, text[:MAX_CELL_CHARACTERS], None if may_mean_something_else else str(error)

    for name in filter(found.get, found):
        db.table(
            "spellings",
            dict.fromkeys(("text", "standard", "why"), "VARCHAR"),
            [spelling(name, text) for text in found[name]],
        )
        problems += db.rows(f"""SELECT row, '{name}', why FROM texts JOIN spellings ON text = t_{name}
            WHERE why IS NOT NULL ORDER BY row LIMIT {MAX_PROBLEMS}""")
        db.run(f"UPDATE texts SET t_{name} = standard FROM spellings WHERE text = t_{name}; DROP TABLE spellings")
    return problems


def _standard(name: str, text: str, mark: str | None, day_first: bool | None) -> str | None:
    if len(text) > MAX_CELL_CHARACTERS:
        # Not quoted, as it may be a prompt in the wrong column.
        raise ValueError("a long text stands here. Are the columns shifted?")
    if cells.is_blank(text := text.strip()) or text.lower() in ("none", "nat"):
        return None
    if name == "latency_s" and text[-1].isalpha():
        return repr(cells.number(text, "ms", mark) / 1000)
    if kind(name) in NUMERIC:
        return repr(cells.number(text, "share" if name == "score" else kind(name), mark)).removesuffix(".0")
    if kind(name) != "time":
        return str(cells.flag(text)) if kind(name) == "flag" else cells.folded(text)
    with suppress(ValueError):
        if len(text) != len("20261130"):
            return repr(cells.number(text, "number", mark))
    return dates.moment(text, day_first).replace(tzinfo=None).isoformat()
