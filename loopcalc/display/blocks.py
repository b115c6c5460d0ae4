"""What a page is made of. The terminal, notebooks, sliders and the report all draw these blocks.

Every string in a block is plain text; the renderers do all escaping.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopcalc import formatting
from loopcalc.display.frame import Frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Mark:
    """Text with a status: ``pass``, ``fail`` or ``unknown``."""

    status: str
    text: str


@dataclass(frozen=True)
class Bar:
    """A value as a bar on a scale from 0 to ``most``, with its limit as a tick."""

    text: str
    value: float
    most: float
    limit: float | None = None
    status: str = ""


@dataclass(frozen=True)
class Link:
    """To the heading that has this anchor."""

    text: str
    anchor: int


type Cell = str | Mark | Bar | Link


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 3
    anchor: int | None = None


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""
    """``lead``, ``note``, ``alert`` or ``code``."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    style: str = ""


@dataclass(frozen=True)
class Grid:
    """A table. A column whose name starts with ``>`` holds figures, and is set to the right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    total: Sequence[Cell] | None = None


type Columns[Row] = Mapping[str, Callable[[Row], Cell]]


def grid[Row](items: Iterable[Row], columns: Columns[Row], total: Sequence[Cell] | None = None) -> Grid:
    return Grid(list(columns), [[cell(item) for cell in columns.values()] for item in items], total)


@dataclass(frozen=True)
class Tiles:
    """Headline figures: a label, a figure and a line under it."""

    tiles: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Picture:
    """A figure under its takeaway. Users' text stays out of the figure, so any script shows properly."""

    takeaway: str
    draw: Callable[[Axes, Any], Frame]
    data: Any


@dataclass(frozen=True)
class Detail:
    """Shown on request: folded in a page, and in the terminal only with ``--detail``. It holds no picture."""

    title: str
    items: Sequence[Block]


type Block = Heading | Text | Bullets | Grid | Tiles | Picture | Detail


def notes(pairs: Iterable[tuple[str, Sequence[str]]]) -> Bullets:
    """Each note once, after the tasks that it concerns."""
    tasks: dict[str, list[str]] = {}
    everyone = []
    for task, own in pairs:
        everyone.append(task)
        for note in own:
            tasks.setdefault(note, []).append(task)

    def who(names: list[str]) -> str:
        if len(names) == len(everyone):
            return "" if len(names) == 1 else "All tasks: "
        return f"{formatting.listed(names, 5)}: "

    return Bullets([who(names) + note for note, names in tasks.items()], "note")


def is_empty(block: Block) -> bool:
    return not all(getattr(block, part, True) for part in ("text", "items", "rows"))
