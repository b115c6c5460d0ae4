"""Share one budget: each task takes one of its options, whole or in part, for the most value in all.

Branch and bound. Letting a task mix two neighbouring options gives an upper bound, which the
steepest steps reach first. At most one task then mixes, and its options are split in two.
"""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

GAP = 1e-5
"""The answer is proven to be within this share of the best."""


class Option(NamedTuple):
    cost: float
    value: float
    policy: Any = None
    """None for taking nothing."""


class Pick(NamedTuple):
    option: Option
    share: float

    @property
    def value(self) -> float:
        return self.option.value * self.share


type Allocation = list[Pick]
"""What each task takes."""


@dataclass(frozen=True, eq=False)
class Options:
    """One task's options, by rising cost and value."""

    options: tuple[Option, ...]
    idle_cost: float | None
    """The cost of taking nothing, from which a part of an option is scaled; None if it must be whole."""

    @cached_property
    def hull(self) -> list[Option]:
        idle = [] if self.idle_cost is None else [Option(self.idle_cost, 0.0)]
        hull: list[Option] = []
        for option in sorted([*idle, *self.options], key=lambda option: (option.cost, -option.value)):
            if hull and option.value <= hull[-1].value:
                continue
            while len(hull) > 1 and _slope(hull[-2], hull[-1]) <= _slope(hull[-1], option):
                hull.pop()
            hull.append(option)
        return hull

    @cached_property
    def steps(self) -> list[tuple[float, Option, Option]]:
        return [(_slope(low, high), low, high) for low, high in itertools.pairwise(self.hull)]

    def share_within(self, option: Option, money: float) -> float:
        idle = self.idle_cost
        return (
            1.0
            if option.cost <= money
            else 0.0
            if idle is None or money <= idle
            else (money - idle) / (option.cost - idle)
        )


def _slope(low: Option, high: Option) -> float:
    return (high.value - low.value) / (high.cost - low.cost)


def least_cost(tasks: Sequence[Options]) -> float:
    return sum(options.hull[0].cost for options in tasks)


def value_of(allocation: Allocation) -> float:
    return sum(pick.value for pick in allocation)


def _relaxed(tasks: Sequence[Options], budget: float) -> tuple[float, Allocation, tuple[int, float] | None]:
    """The bound, an allocation that fits, and the task and the cost at which to split its options."""
    taken, left, mixed = [options.hull[0] for options in tasks], budget - least_cost(tasks), None
    steps = sorted(
        (-slope, task, low, high) for task, options in enumerate(tasks) for slope, low, high in options.steps
    )
    for _, task, low, high in steps:
        if high.cost - low.cost > left + budget * 1e-13:
            mixed = task, low, high
            break
        taken[task], left = high, max(left - (high.cost - low.cost), 0.0)
    picks, value = (
        [Pick(option, float(option.policy is not None)) for option in taken],
        sum(each.value for each in taken),
    )
    if mixed is None:
        return value, picks, None
    task, low, high = mixed
    within = (Pick(option, tasks[task].share_within(option, low.cost + left)) for option in tasks[task].options[::-1])
    picks[task] = max(picks[task], *within, key=lambda pick: pick.value)
    return value + _slope(low, high) * left, picks, None if low.policy is None else (task, low.cost)


def allocate(tasks: Sequence[Options], budget: float) -> Allocation:
    """The budget must be at least ``least_cost``."""
    order = itertools.count()
    bound, best, split = _relaxed(tasks, budget)
    waiting = [(-bound, next(order), list(tasks), split)]
    while waiting and -waiting[0][0] > value_of(best) * (1 + GAP):
        _, _, node, split = heapq.heappop(waiting)
        if split is None:
            continue
        task, cost = split
        for cheaper in (True, False):
            options = tuple(option for option in node[task].options if (option.cost <= cost) == cheaper)
            child = [*node[:task], Options(options, node[task].idle_cost), *node[task + 1 :]]
            if least_cost(child) <= budget * (1 + 1e-13):
                bound, found, below = _relaxed(child, budget)
                best = max(best, found, key=value_of)
                heapq.heappush(waiting, (-bound, next(order), child, below))
    return best
