"""What becomes of a table's runs under a cap: attempts, exits, cost, wait and right answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from loopcalc.model.attempts import EXITS, Floats
from loopcalc.model.exits import Step
from loopcalc.model.latency import Distribution
from loopcalc.model.runs import Cells, first, spread


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each part's steps up to the cap. Every figure is a mean per run; NaN is unknown."""

    parts: tuple[tuple[Step, ...], ...]

    def capped(self, cap: int) -> "Outcome":
        return Outcome(tuple(steps[:cap] for steps in self.parts))

    def _steps(self) -> Iterator[tuple[Step, bool]]:
        """Every step, and whether the cap follows it."""
        return ((step, step is steps[-1]) for steps in self.parts for step in steps)

    def sum(self, figure: Callable[[Step], float]) -> float:
        return sum(figure(step) for steps in self.parts for step in steps)

    def by_attempt(self, figure: Callable[[Step], float]) -> list[float]:
        return [sum(figure(steps[k]) for steps in self.parts if k < len(steps)) for k in range(len(self.parts[0]))]

    @cached_property
    def mean_attempts(self) -> float:
        return self.sum(lambda step: step.shares["started"])

    @cached_property
    def pass_rate(self) -> float:
        return min(self.sum(lambda step: step.shares["passed"]), 1.0)

    @cached_property
    def exits_by_attempt(self) -> list[dict[str, float]]:
        ends = [dict.fromkeys(EXITS, 0.0) for _ in self.parts[0]]
        for steps in self.parts:
            for end, step in zip(ends, steps, strict=False):
                shares, last = step.shares, step is steps[-1]
                end["quality"] += shares["passed"]
                end["no_progress"] += shares["stalled"]
                end["cap"] += shares["failed"] * last
                end["time_budget"] += shares["interrupted"] + (shares["failed"] - shares["continued"]) * (not last)
        return ends

    @cached_property
    def exits(self) -> dict[str, float]:
        return {name: sum(end[name] for end in self.exits_by_attempt) for name in EXITS}

    @cached_property
    def cost_usd(self) -> float:
        return self.sum(lambda step: step.mean_cost_usd)

    @cached_property
    def cost_variance(self) -> float:
        squares = self.sum(lambda step: step.mean(step.started, step.cost_usd * (2 * step.spent_usd - step.cost_usd)))
        return max(squares - self.cost_usd**2, 0.0)

    @cached_property
    def right_passed(self) -> float:
        return self.sum(lambda step: step.right)

    @cached_property
    def doubtful(self) -> float:
        return self.sum(lambda step: step.mean(step.passed, step.attempt.doubtful))

    @cached_property
    def extrapolated(self) -> bool:
        return self.sum(lambda step: step.mean(step.started - step.interrupted, step.attempt.extrapolated)) > 0

    @cached_property
    def right_unpassed(self) -> float:
        """Runs that never pass, but whose last finished answer is right."""
        right = 0.0
        for step, last in self._steps():
            ended = step.stalled + step.failed - (0 if last else step.continued)
            right += step.mean(ended, step.attempt.right_if_failed)
        for steps in self.parts:
            for before, step in pairwise(steps):
                right += step.mean(step.interrupted, first(before.attempt.right_if_failed, step.attempt.rows))
        return right

    @cached_property
    def wait(self) -> Distribution:
        unit = self.parts[0][0].scale or 1.0
        return Distribution(
            [
                (spread(step.elapsed_ms, step.attempt.rows), ending(step, last) * (step.scale / unit))
                for step, last in self._steps()
            ]
        )

    def per_row(self, cells: Callable[[Step, bool], Cells]) -> Floats:
        """A figure summed over the attempts of each row of the first part."""
        steps = self.parts[0]
        rows = np.zeros(steps[0].attempt.rows)
        for step in steps:
            rows[: step.attempt.rows] += np.nan_to_num(cells(step, step is steps[-1]))
        return rows


def ending(step: Step, last: bool) -> Cells:
    """The chance that a run ends in this attempt."""
    return step.started if last else step.started - step.continued
