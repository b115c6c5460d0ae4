"""A picture's axes, labels and legend: the part that holds still while a slider moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH_PX, HEIGHT_PX, PHONE_PX = 580, 280, 400
INK, GREY = "#1c2430", "#7b8696"
BLUE, ORANGE, PURPLE, YELLOW = "#2f6fb0", "#d9702f", "#8a63b0", "#d6ab2a"

# Each fill differs in its hatching as well as its colour.
FILLS: dict[str, dict[str, Any]] = {
    name: {"facecolor": colour, "hatch": hatch, "edgecolor": edge, "linewidth": 0}
    for name, (colour, hatch, edge) in {
        "good": (BLUE, None, "white"),
        "bad": (ORANGE, "///", "white"),
        "other": (PURPLE, "...", "white"),
        "more": (YELLOW, "\\\\\\", "white"),
        "plain": (GREY, None, "white"),
        "open": ("#d9e9f7", None, "white"),
        "shut": ("#f7d9c6", "//", ORANGE),
        "late": ("#e6dcf0", "..", PURPLE),
        "barred": ("#e4e7eb", "xx", GREY),
    }.items()
}
LINES: dict[str, dict[str, Any]] = {
    "main": {"color": BLUE, "linewidth": 2},
    "limit": {"color": "#b5401a", "linewidth": 1.5, "linestyle": "--"},
    "guide": {"color": INK, "linewidth": 1, "linestyle": ":"},
    "dots": {"color": GREY, "linestyle": "", "marker": "o", "markersize": 4},
    "today": {
        "color": INK,
        "linestyle": "",
        "marker": "s",
        "markersize": 9,
        "markerfacecolor": "none",
        "markeredgewidth": 1.8,
        "clip_on": False,
    },
    "chosen": {
        "color": ORANGE,
        "linestyle": "",
        "marker": "*",
        "markersize": 15,
        "markeredgecolor": INK,
        "clip_on": False,
    },
}


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Callable[[float], str] | tuple[str, ...]
    """How to write a value, or the names at 0, 1, 2, ..."""
    log: bool = False
    whole: bool = False


@dataclass(frozen=True)
class Frame:
    x: Axis
    y: Axis
    legend: tuple[tuple[str, str], ...] = ()
    """Each entry's label, and its name in ``FILLS`` or ``LINES``."""
    left: float = 0.135

    def apply(self, axes: "Axes") -> None:
        from matplotlib import ticker
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        narrower = WIDTH_PX / (axes.figure.bbox.width * 100 / axes.figure.dpi)
        left, wrapped = self.left * narrower, narrower > 1 and len(self.legend) > 2
        axes.set_position((left, 0.18, 0.935 - left, 0.63 if wrapped else 0.7 if self.legend else 0.76))
        axes.set(xscale="log" if self.x.log else "linear", yscale="log" if self.y.log else "linear")
        axes.set(
            xlim=(self.x.low, self.x.high),
            ylim=(self.y.low, self.y.high),
            xlabel=self.x.label,
            ylabel=self.y.label,
        )
        for drawn, axis in ((axes.xaxis, self.x), (axes.yaxis, self.y)):
            drawn.set_minor_locator(ticker.NullLocator())
            if isinstance(axis.ticks, tuple):
                drawn.set_ticks(range(len(axis.ticks)), axis.ticks, parse_math=False)
                continue
            drawn.set_major_formatter(
                ticker.FuncFormatter(lambda value, _, write=axis.ticks: write(float(value) + 0.0))
            )
            if not axis.log:
                drawn.set_major_locator(
                    ticker.MaxNLocator(
                        round((10 if axis.whole else 5) / narrower),
                        integer=axis.whole,
                        min_n_ticks=1,
                        steps=[1, 2, 2.5, 5, 10],
                    )
                )
        handles = [
            Patch(label=label, **FILLS[name]) if name in FILLS else Line2D([], [], label=label, **LINES[name])
            for label, name in self.legend
        ]
        place: dict[str, Any] = {
            "loc": "upper center",
            "bbox_to_anchor": (0.52, 1.02),
            "bbox_transform": axes.figure.transFigure,
        }
        axes.legend(
            handles=handles,
            ncols=2 if wrapped else 5,
            frameon=False,
            handlelength=1.4,
            handletextpad=0.4,
            columnspacing=1,
            **place,
        )


def roomy(value: float) -> float:
    """A round axis end above the value, which stays put while the value moves a little."""
    if value <= 0:
        return 1.0
    decade = 10.0 ** math.floor(math.log10(value))
    return next(step * decade for step in (1.5, 2.5, 4, 6, 10, 15) if step * decade >= value * 1.02)
