"""The parts of a slider panel: a control for one input, and a screen that shows blocks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import ipywidgets as ipw

from loopcalc.display.blocks import Block
from loopcalc.display.canvas import HEIGHT_PX, WIDTH_PX, Canvas
from loopcalc.display.html import NO_MATHS, STYLE, markup, stretches
from loopcalc.formatting import typed

TYPICAL = {"ms": 2000.0, "usd": 0.01, "count": 1000.0, "factor": 1.0}
STEPS = (1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2, 2.2, 2.5, 2.8, 3, 3.3, 3.6, 4, 4.5, 5, 5.5, 6, 7, 8, 9)


def stops(kind: str, value: float | None, whole_to: int | None = None) -> list[float]:
    """Round values for a slider, a twentieth to twenty times this one, with the value itself among them."""
    if whole_to:
        values = [float(step) for step in range(1, min(max(10, 2 * int(value or 0)), whole_to) + 1)]
    elif kind in ("share", "number"):
        most = 1 if kind == "share" else 10 ** math.ceil(math.log10(max(abs(value or 0), 1)))
        values = [round(step * most / 100, 10) for step in range(101)]
    else:
        centre = value or TYPICAL[kind]
        decades = range(math.floor(math.log10(centre)) - 2, math.floor(math.log10(centre)) + 3)
        values = [float(f"{step}e{decade}") for decade in decades for step in STEPS]
        values = [each for each in values if centre / 20 <= each <= centre * 20]
    return sorted({*values, *([] if value is None else [float(value)])})


def label(text: str, width: str = "168px") -> Any:
    return ipw.HTML(escape(text), layout={"width": width, "flex": "none"})


def box(children: Iterable[Any], **layout: str) -> Any:
    return ipw.Box(list(children), layout={"flex_flow": "row wrap", "align_items": "center", **layout})


class Control:
    """One input: a slider beside a box to type in, or a list to choose from. Empty means not given."""

    def __init__(
        self,
        name: str,
        moved: Callable[[Any], None],
        entered: Callable[[str], None],
        choices: list[str] | None = None,
        slides: bool = True,
        suggestions: Iterable[str] = (),
    ) -> None:
        self.moved, self._quiet = moved, False
        self.stops: list[float | None] = []
        self.slider = ipw.IntSlider(readout=False, layout={"width": "124px"}) if slides else None
        width = {"width": "124px" if slides else "252px"}
        if choices:
            self.entry = ipw.Dropdown(options=["", *choices], layout=width)
        else:
            self.entry = ipw.Combobox(
                options=list(suggestions), placeholder="not given", continuous_update=False, layout=width
            )
        self.entry.observe(lambda change: None if self._quiet else entered(change["new"]), "value")
        if self.slider:
            self.slider.observe(lambda change: None if self._quiet else self.moved(self.stops[change["new"]]), "value")
        self.widget = ipw.HBox([label(name), *filter(None, [self.slider]), self.entry], layout={"flex": "none"})
        self.widget.add_class(f"lc-{name}")

    def show(self, value: Any, positions: Callable[[], list[float]], enabled: bool = True, fresh: bool = False) -> None:
        """Show a value without reporting it as a change. A slider keeps its scale while the value is on it."""
        self._quiet = True
        try:
            self.entry.value, self.entry.disabled = typed(value), not enabled
            if self.slider:
                at = value[0] if isinstance(value, tuple) else value
                if fresh or at not in self.stops:
                    self.stops = [*[None] * (at is None), *positions()]
                    self.slider.max = len(self.stops) - 1
                self.slider.value, self.slider.disabled = self.stops.index(at), not enabled
        finally:
            self._quiet = False


@dataclass(frozen=True)
class Below:
    """Blocks that need a panel's whole width, and so stand under its controls."""

    blocks: list[Block]


class Screen:
    """Shows blocks in widgets that are kept, so that a change sends only what differs."""

    def __init__(self) -> None:
        self.widget = ipw.VBox(layout={"flex": f"1 1 {WIDTH_PX + 10}px", "min_width": "0"})
        self.below = ipw.HTML()
        self._slots: list[tuple[Any, Any, Canvas]] = []

    def show(self, blocks: Iterable[Block | Below]) -> None:
        """Each picture is sent as soon as it is drawn, before the blocks after it are worked out."""
        shown: list[Any] = []
        below: list[Block] = []

        def beside() -> Iterator[Block]:
            for block in blocks:
                if isinstance(block, Below):
                    below.extend(block.blocks)
                else:
                    yield block

        for at, (run, picture) in enumerate(stretches(beside())):
            if at == len(self._slots):
                image = ipw.Image(format="png", width=WIDTH_PX, height=HEIGHT_PX).add_class("lc-picture")
                self._slots.append((ipw.HTML(), image, Canvas()))
            text, image, canvas = self._slots[at]
            if picture:
                image.value = canvas.png(picture)
            text.value = markup(run)
            shown += [text, image] if picture else [text]
        self.widget.children, self.below.value = shown, markup(below)


class Sliders(ipw.VBox):  # type: ignore[misc]
    """The outer box of a panel. Its text stands in for it where widgets cannot run."""

    def arrange(self, *rows: Any) -> None:
        self.children = [ipw.HTML(STYLE, layout={"display": "none"}), *rows]
        for name in NO_MATHS:
            self.add_class(name)

    def __repr__(self) -> str:
        return "Run this notebook to use the sliders."
