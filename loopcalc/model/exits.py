"""The four exits, and the one function that applies them to a table of runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loopcalc.errors import InputError
from loopcalc.model.runs import Attempt, Cells, Runs, first, total
from loopcalc.model.task import ClockMode, Task

RISK_CAPS = {"critical": 5, "standard": 3, "low": 2}
RISK_CLOCK_MS = 30 * 60_000.0


@dataclass(frozen=True)
class Exits:
    """When a run ends. After an attempt the order is quality, no_progress, cap, time_budget.

    An attempt that ends exactly on the time budget has finished, and no further one starts.
    """

    max_attempts: int
    time_budget_ms: float | None = None
    time_budget_mode: ClockMode = "interrupt"
    min_score: float | None = None
    min_gain: float | None = None

    def __post_init__(self) -> None:
        if self.max_attempts is None:
            raise InputError("exits, max_attempts: a loop needs a cap.")
        Task(task="exits").replace(**vars(self))

    def passes(self, passed: Cells, score: Cells) -> Cells:
        """The verdict: by score where there is a score and a ``min_score``, else the evaluator's own."""
        return passed if self.min_score is None else np.where(np.isnan(score), passed, score >= self.min_score)

    def stalls(self, score: Cells, score_before: Cells) -> Cells:
        """1 where the score gained less than ``min_gain``. A gain of exactly that is progress."""
        least = -math.inf if self.min_gain is None else self.min_gain
        return 1.0 * (np.round(score - score_before, 12) < least)


def with_profile(task: Task) -> Task:
    """The task with the exits that it leaves blank filled from its risk, which is then cleared."""
    if task.risk is None:
        return task
    profile: dict[str, object] = {"max_attempts": RISK_CAPS[task.risk]}
    if task.risk == "critical":
        profile["on_unpassed"] = "person"
    else:
        profile["time_budget_ms"] = task.tolerated_latency_ms or RISK_CLOCK_MS
    return task.replace(**profile | task.given() | {"risk": None})


@dataclass(frozen=True, eq=False)
class Step:
    """One attempt under a clock. Each chance is per row, of getting here and ending this way."""

    attempt: Attempt
    scale: float
    """The share of the task's runs that one row stands for."""
    started: Cells
    interrupted: Cells
    passed: Cells
    stalled: Cells
    failed: Cells
    """Finished with neither a pass nor a stall: the cap's exit, if this attempt is the last."""
    continued: Cells
    """Failed with time left on the clock."""
    elapsed_ms: Cells
    cost_usd: Cells
    spent_usd: Cells

    def share(self, cells: Cells) -> float:
        return total(cells, self.attempt.rows) * self.scale

    def mean(self, chance: Cells, value: Cells) -> float:
        """The value's share of the mean over all runs. An unknown that no run reaches is no matter."""
        if isinstance(value, np.ndarray):
            return self.share(np.where(chance > 0, chance * value, 0))
        weight = self.share(chance)
        return float(weight * value) if weight else 0.0

    @cached_property
    def shares(self) -> dict[str, float]:
        names = ("started", "interrupted", "passed", "stalled", "failed", "continued")
        return {name: self.share(getattr(self, name)) for name in names}

    @cached_property
    def mean_cost_usd(self) -> float:
        return self.mean(self.started, self.cost_usd)

    @cached_property
    def right(self) -> float:
        return self.mean(self.passed, self.attempt.right_if_passed)


def apply_exits(runs: Runs, time_budget_ms: float | None, mode: ClockMode) -> Iterator[Step]:
    """Follow every run through its attempts. The cap is applied by taking that many steps.

    Under ``interrupt`` a run ends on the budget, and each call that had started is billed in full.
    """
    started: Cells = 1.0
    elapsed: Cells = 0.0
    spent: Cells = 0.0
    for attempt in runs.attempts:
        started, elapsed, spent = (first(cells, attempt.rows) for cells in (started, elapsed, spent))
        generated = elapsed + attempt.generation_ms
        elapsed = generated + attempt.evaluation_ms
        interrupted: Cells = 0.0
        evaluation_usd = attempt.evaluation_usd
        if time_budget_ms is not None and mode == "interrupt":
            late = elapsed > time_budget_ms
            interrupted = started * late
            evaluation_usd = evaluation_usd * np.logical_not(late & (generated >= time_budget_ms))
            elapsed = np.minimum(elapsed, time_budget_ms)
        cost = attempt.generation_usd + evaluation_usd
        spent = spent + cost
        finished = started - interrupted
        passed = finished * attempt.passes
        failed = finished - passed
        stalled: Cells = 0.0
        if np.any(attempt.stalls):
            stalled = failed * attempt.stalls
            failed = failed - stalled
        continued = failed if time_budget_ms is None else failed * (elapsed < time_budget_ms)
        scale = runs.share / runs.rows
        yield Step(attempt, scale, started, interrupted, passed, stalled, failed, continued, elapsed, cost, spent)
        started = continued
