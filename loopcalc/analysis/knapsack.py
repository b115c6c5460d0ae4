"""Share one budget: each task takes one of its options, whole or in part, for the most value in all.

Branch and bound. Letting a task mix two neighbouring options gives an upper bound, which the
steepest steps reach first. At most one task then mixes, and its options are split in two.
"""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

GAP = 0.001
"""The answer is proven to be within this share of the best."""

Point = tuple[float, float, int]
"""A cost, a value, and the option's number; ``NONE`` is taking nothing."""
NONE = -1


@dataclass(frozen=True, eq=False)
class Menu:
    """One task's options as (cost, value), by rising cost and value."""

    options: tuple[Point, ...]
    idle_cost: float | None
    """The cost of taking nothing, from which a part of an option is scaled; None if it must be whole."""

    @cached_property
    def hull(self) -> list[Point]:
        idle = [] if self.idle_cost is None else [(self.idle_cost, 0.0, NONE)]
        hull: list[Point] = []
        for point in sorted([*idle, *self.options], key=lambda point: (point[0], -point[1])):
            if hull and point[1] <= hull[-1][1]:
                continue
            while len(hull) > 1 and _slope(hull[-2], hull[-1]) <= _slope(hull[-1], point):
                hull.pop()
            hull.append(point)
        return hull

    @cached_property
    def steps(self) -> list[tuple[float, Point, Point]]:
        return [(-_slope(low, high), low, high) for low, high in itertools.pairwise(self.hull)]

    def best_within(self, money: float) -> tuple[float, int, float]:
        """The value, the option and its share."""
        best = (0.0, NONE, 0.0)
        for cost, value, option in self.options:
            idle = self.idle_cost
            share = 1.0 if cost <= money else 0.0 if idle is None or money <= idle else (money - idle) / (cost - idle)
            best = max(best, (value * share, option, share)) if share else best
        return best


@dataclass(frozen=True)
class Allocation:
    value: float
    picks: tuple[tuple[int, float], ...]
    """For each task, its option and the share of it."""


def _slope(low: Point, high: Point) -> float:
    return (high[1] - low[1]) / (high[0] - low[0])


def least_cost(menus: Sequence[Menu]) -> float:
    return sum(menu.hull[0][0] for menu in menus)


def _relaxed(menus: Sequence[Menu], budget: float) -> tuple[float, Allocation, tuple[int, int] | None]:
    """The bound, an allocation that fits, and the task and option after which to split."""
    at = [menu.hull[0] for menu in menus]
    left = budget - least_cost(menus)
    steps = sorted((slope, task, low, high) for task, menu in enumerate(menus) for slope, low, high in menu.steps)
    mixed = None
    for slope, task, low, high in steps:
        if high[0] - low[0] > left + budget * 1e-13:
            mixed = slope, task, low
            break
        at[task], left = high, max(left - (high[0] - low[0]), 0.0)
    value = sum(point[1] for point in at)
    picks = [(option, float(option != NONE)) for _, _, option in at]
    if mixed is None:
        return value, Allocation(value, tuple(picks)), None
    slope, task, low = mixed
    gained, option, share = menus[task].best_within(low[0] + left)
    if gained > low[1]:
        picks[task] = option, share
    found = Allocation(value + max(gained - low[1], 0), tuple(picks))
    return value - slope * left, found, None if low[2] == NONE else (task, low[2])


def allocate(menus: Sequence[Menu], budget: float) -> Allocation:
    """The budget must be at least ``least_cost``."""
    order = itertools.count()
    bound, best, split = _relaxed(menus, budget)
    waiting = [(-bound, next(order), list(menus), split)]
    while waiting and -waiting[0][0] > best.value * (1 + GAP):
        _, _, node, split = heapq.heappop(waiting)
        if split is None:
            continue
        task, last = split
        for cheaper in (True, False):
            options = tuple(point for point in node[task].options if (point[2] <= last) == cheaper)
            child = [*node[:task], Menu(options, node[task].idle_cost), *node[task + 1 :]]
            if least_cost(child) <= budget * (1 + 1e-13):
                bound, found, below = _relaxed(child, budget)
                best = max(best, found, key=lambda allocation: allocation.value)
                heapq.heappush(waiting, (-bound, next(order), child, below))
    return best
