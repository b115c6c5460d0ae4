"""Blocks as HTML: the one place where users' text is escaped for a browser."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from loopcalc.display.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Detail,
    Grid,
    Heading,
    Link,
    Mark,
    Picture,
    Text,
    Tiles,
    is_empty,
)
from loopcalc.display.frame import WIDTH_PX
lazy from loopcalc.display.canvas import Canvas

STYLE = f"<style>{files(__package__).joinpath('style.css').read_text('utf-8')}</style>"
SIGNS = {"pass": "\u2713", "fail": "\u2717", "unknown": "?"}
# Without these classes MathJax turns "$5 and $6" into a formula.
NO_MATHS = ("tex2jax_ignore", "mathjax_ignore")
NARROW_COLUMNS = 2
SHORT_CELL = 11
TILE = '<div class="tile"><span class="note">{}</span> <b>{}</b> <span class="note">{}</span></div>'


def _cell(cell: Cell) -> str:
    if isinstance(cell, Mark):
        return f'<span class="{cell.status}">{SIGNS[cell.status]}&nbsp;{escape(cell.text)}</span>'
    if isinstance(cell, Link):
        return f'<a href="#task-{cell.anchor}">{escape(cell.text)}</a>'
    if isinstance(cell, Bar):
        scale = 100 / (cell.most or 1)
        limit = "" if cell.limit is None else f'<b style="left:{cell.limit * scale:.0f}%"></b>'
        fill = f'<i style="width:{cell.value * scale:.0f}%"></i>'
        text = _cell(Mark(cell.status, cell.text) if cell.status else cell.text)
        return f'<span>{text}<span class="bar {cell.status}">{fill}{limit}</span></span>'
    # A figure stays on one line with its unit.
    return f'<span class="short">{escape(cell)}</span>' if " " in cell and len(cell) <= SHORT_CELL else escape(cell)


def _grid(grid: Grid) -> str:
    names = [escape(name.lstrip(">")) for name in grid.columns]
    classes = [' class="figure"' * name.startswith(">") for name in grid.columns]
    head = "".join(f"<th{kind}>{name}</th>" for name, kind in zip(names, classes, strict=True))
    opens = [f'<td{kind} data-column="{name}">' for name, kind in zip(names, classes, strict=True)]

    def cells(row: Sequence[Cell]) -> str:
        return "".join(f"{start}{_cell(cell)}</td>" for start, cell in zip(opens, row, strict=True))

    body = "".join(f"<tr>{cells(row)}</tr>\n" for row in grid.rows)
    total = f'<tr class="total">{cells(grid.total)}</tr>' if grid.total else ""
    wide = ' class="wide"' * (len(names) > NARROW_COLUMNS)
    return (
        f'<div class="scroll"><table{wide}><thead><tr>{head}</tr></thead><tbody>\n{body}{total}</tbody></table></div>'
    )


def _block(block: Block) -> str:
    match block:
        case Heading():
            anchor = "" if block.anchor is None else f' id="task-{block.anchor}"'
            return f"<h{block.level}{anchor}>{escape(block.text)}</h{block.level}>"
        case Text():
            return f'<p class="{block.style}">{escape(block.text)}</p>'
        case Bullets():
            items = "".join(f"<li>{escape(item)}</li>" for item in block.items)
            return f'<ul class="{block.style}">{items}</ul>'
        case Tiles():
            tiles = "".join(TILE.format(*map(escape, each)) for each in block.tiles)
            return f'<div class="tiles">{tiles}</div>'
        case Grid():
            return _grid(block)
        case Detail():
            return f"<details><summary>{escape(block.title)}</summary>{_blocks(block.items)}</details>"
        case Picture():
            return f'<p class="takeaway">{escape(block.takeaway)}</p>'


def _blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(_block(block) for block in blocks if not is_empty(block))


def markup(blocks: Iterable[Block]) -> str:
    return f'<div class="lc {" ".join(NO_MATHS)}">{_blocks(blocks)}</div>'


def status_line(task: str, verdict: Mark, facts: Iterable[str]) -> str:
    rest = escape("".join(f" \u00b7 {fact}" for fact in facts))
    return f'<div class="lc"><p><b>{escape(task)}</b>: {_cell(verdict)}<span class="note">{rest}</span></p></div>'


def stretches(blocks: Iterable[Block]) -> Iterator[tuple[list[Block], Picture | None]]:
    """Runs of blocks that are HTML, each with the picture that follows it."""
    run: list[Block] = []
    for block in blocks:
        run.append(block)
        if isinstance(block, Picture):
            yield run, block
            run = []
    if run:
        yield run, None


def with_pictures(blocks: Iterable[Block]) -> str:
    """One piece of HTML that holds its own style and pictures."""
    parts = [STYLE]
    for run, picture in stretches(blocks):
        parts.append(markup(run))
        if picture:
            png = b64encode(Canvas(sharpness=2).png(picture)).decode()
            parts.append(f'<img src="data:image/png;base64,{png}" alt="{escape(picture.takeaway)}" width="{WIDTH_PX}">')
    return "".join(parts)
