"""Blocks as terminal text. Pictures are left out."""

import io
import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text as Line

from loopcalc.display.blocks import Block, Bullets, Cell, Detail, Grid, Heading, Mark, Text, Tiles, is_empty

COLOURS = {"pass": "green", "fail": "bold red", "unknown": "yellow", "alert": "bold red", "note": "dim"}
PIPED_WIDTH = 1000
"""Wide enough that a line in a file or a pipe is never broken."""


def printable(text: str) -> str:
    """Control characters are spelt out, so that a task's name cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def _line(cell: Cell, style: str = "") -> Line:
    if isinstance(cell, str):
        return Line(printable(cell), COLOURS.get(style, style if style == "bold" else ""))
    return _line(cell.text, cell.status if isinstance(cell, Mark) else "")


def _table(grid: Grid, width: int) -> RenderableType | None:
    """A table or, where that would break words, a line for each row."""
    names = [name.lstrip(">") for name in grid.columns]
    rows = [[_line(cell) for cell in row] for row in filter(None, [*grid.rows, grid.total])]
    longest = [max(map(len, name.split())) for name in names]
    needed = sum(
        max(word, *(cell.cell_len for cell in column)) + 2 for word, *column in zip(longest, *rows, strict=True)
    )
    if needed > width:
        lines = [
            f"{row[0]}: " + "; ".join(f"{name} {cell}" for name, cell in zip(names[1:], row[1:], strict=True) if cell)
            for row in rows
        ]
        return Padding(_rendered(Bullets(lines), width) or "", (1, 0), expand=False)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, column in zip(names, grid.columns, strict=True):
        table.add_column(_line(name), justify="right" if column[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _rendered(block: Block, width: int) -> RenderableType | None:
    match block:
        case Heading():
            return Padding(_line(block.text, "bold"), (1, 0, 0, 0), expand=False)
        case Text():
            return _line(block.text, block.style)
        case Bullets():
            bullets = Table.grid(padding=(0, 1))
            bullets.add_column()
            bullets.add_column(overflow="fold")
            for item in block.items:
                bullets.add_row("-", _line(item, block.style))
            return bullets
        case Tiles():
            return _rendered(Bullets([f"{label}: {figure} ({below})" for label, figure, below in block.tiles]), width)
        case Grid():
            return _table(block, width)
    return None


def as_text(blocks: Iterable[Block], console: Console | None = None) -> str:
    console = console or Console(width=PIPED_WIDTH, color_system=None, force_jupyter=False, file=io.StringIO())
    with console.capture() as captured:
        for block in blocks:
            if not is_empty(block) and (rendered := _rendered(block, console.width)) is not None:
                console.print(rendered)
    return "\n".join(line.rstrip() for line in captured.get().splitlines()).strip("\n")


def write(blocks: Sequence[Block], detail: bool = False) -> None:
    shown = [inner for block in blocks for inner in (block.items if detail and isinstance(block, Detail) else [block])]
    if not detail and any(isinstance(block, Detail) for block in blocks):
        shown.append(Text("\nAdd --detail for the rest.", "note"))
    print(as_text(shown, Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)))
