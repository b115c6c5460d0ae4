"""Writes records again as JSON Lines that DuckDB can read: only the mapped fields, in standard spellings."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import IO

from loopcalc.readers import cells
from loopcalc.readers.logs import dates
from loopcalc.readers.logs.fields import NUMERIC, REQUIRED, kind
from loopcalc.readers.logs.mapping import Layout
from loopcalc.readers.logs.sources import Source, reading

MOST_PROBLEMS = 1000
MOST_CELL_CHARACTERS = 64


def stage(source: Source, file: int, out: IO[str], problems: list[str], mend: bool) -> None:
    """Write a source's rows. With ``mend``, cells such as ``$1,20`` or ``30.11.2026`` are respelt."""
    with reading(source.name):
        respell = _speller(source) if mend else lambda name, text: text
        for row, fields in source.rows(problems):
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


def _speller(source: Source) -> Callable[[str, str], str]:
    """Looks through the whole file first, for a cell that settles its decimal mark or its order of dates."""
    kinds = {name: kind(name) for name in source.layout.paths}
    marks: set[str] = set()
    orders: set[bool | None] = set()
    for _, fields in source.rows([]):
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
