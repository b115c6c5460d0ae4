"""Takes the mapped fields out of a record, as text, and leaves the rest: prompts go no further."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from loopcalc.readers.logs.mapping import Layout, prefixes, squashed
from loopcalc.readers.logs.records import Record

Fields = dict[str, str]


@lru_cache(maxsize=32)
def picker(layout: Layout) -> Callable[[Record], Fields]:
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
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None
