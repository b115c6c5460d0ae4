"""A picture's axes, labels and legend: the part that holds still while a slider moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

lazy from matplotlib.ticker import MaxNLocator

WIDTH_PX, HEIGHT_PX, PHONE_PX = 580, 280, 400
STEPS = (1, 2, 2.5, 5, 10)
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
        "open": ("#b4d3f0", None, "white"),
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

    def marks(self, most: int) -> list[tuple[float, str]]:
        """Where each tick is, and what it says."""
        if isinstance(self.ticks, tuple):
            return list(enumerate(self.ticks))
        locator = MaxNLocator(most * (1 + self.whole), integer=self.whole or self.log, min_n_ticks=1, steps=STEPS)
        low, high = (math.log10(end) if self.log else end for end in (self.low, self.high))
        slack = (high - low) * 1e-9
        inside = (float(at) + 0.0 for at in locator.tick_values(low, high) if low - slack <= at <= high + slack)
        return [(at, self.ticks(at)) for at in (10**at if self.log else at for at in inside)]


@dataclass(frozen=True)
class Frame:
    x: Axis
    y: Axis
    legend: tuple[tuple[str, str], ...] = ()
    """Each entry's label, and its name in ``FILLS`` or ``LINES``."""
    left: float = 0.135


def roomy(value: float) -> float:
    """A round axis end above the value, which stays put while the value moves a little."""
    if value <= 0:
        return 1.0
    decade = 10.0 ** math.floor(math.log10(value))
    return next(step * decade for step in (1.5, 2.5, 4, 6, 10, 15) if step * decade >= value * 1.02)
