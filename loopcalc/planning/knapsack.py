"""Share one budget: each task takes one of its options, whole or in part, for the most value in all.

Branch and bound. Letting a task mix two neighbouring options gives an upper bound, which the
steepest steps reach first. At most one task then mixes, and its options are split in two.
"""

import heapq
import itertools
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

GAP = 1e-5
"""The answer is proven to be within this share of the best."""


@dataclass(frozen=True, eq=False)
class Option:
    cost: float
    value: float
    policy: Any = None
    """None for taking nothing."""

    @cached_property
    def whole(self) -> Pick:
        return Pick(self, float(self.policy is not None))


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


def value_of(allocation: Allocation) -> float:
    return sum(pick.value for pick in allocation)


class _Relaxed(NamedTuple):
    bound: float
    value: float
    allocation: Allocation
    """One that fits, and has that value."""
    split: tuple[int, float] | None
    """The task and the cost at which to split its options."""


class Knapsack:
    """The steps of all tasks are put in order once, for any number of budgets."""

    def __init__(self, tasks: Sequence[Options]) -> None:
        self._tasks, self._cheapest = tuple(tasks), [options.hull[0] for options in tasks]
        self._steps = sorted(
            ((slope, task, low, high) for task, options in enumerate(tasks) for slope, low, high in options.steps),
            key=itemgetter(0),
            reverse=True,
        )
        self.least_cost = sum(each.cost for each in self._cheapest)
        self._costs = [
            *itertools.accumulate((high.cost - low.cost for *_, low, high in self._steps), initial=self.least_cost)
        ]
        self.most_cost = sum(options.hull[-1].cost for options in tasks)

    def _relaxed(self, budget: float) -> _Relaxed:
        taken, count = [*self._cheapest], max(bisect(self._costs, budget * (1 + 1e-13)) - 1, 0)
        for _, task, _, high in self._steps[:count]:
            taken[task] = high
        picks, value = [option.whole for option in taken], sum([option.value for option in taken])
        if count == len(self._steps):
            return _Relaxed(value, value, picks, None)
        (_, task, low, high), left = self._steps[count], max(budget - self._costs[count], 0.0)
        own = self._tasks[task]
        within = (Pick(option, own.share_within(option, low.cost + left)) for option in own.options[::-1])
        picks[task] = max(picks[task], *within, key=lambda pick: pick.value)
        split = None if low.policy is None else (task, low.cost)
        return _Relaxed(value + _slope(low, high) * left, value + picks[task].value - low.value, picks, split)

    def _halves(self, task: int, cost: float) -> Iterator[Knapsack]:
        for cheaper in (True, False):
            options = tuple(option for option in self._tasks[task].options if (option.cost <= cost) == cheaper)
            yield Knapsack(
                [*self._tasks[:task], Options(options, self._tasks[task].idle_cost), *self._tasks[task + 1 :]]
            )

    def allocate(self, budget: float) -> Allocation:
        """The budget must be at least ``least_cost``."""
        order, best = itertools.count(), self._relaxed(budget)
        waiting = [(-best.bound, next(order), self, best.split)]
        while waiting and -waiting[0][0] > best.value * (1 + GAP):
            _, _, node, split = heapq.heappop(waiting)
            for child in node._halves(*split) if split else ():
                if child.least_cost <= budget * (1 + 1e-13):
                    found = child._relaxed(budget)
                    best = max(best, found, key=lambda each: each.value)
                    heapq.heappush(waiting, (-found.bound, next(order), child, found.split))
        return best.allocation
