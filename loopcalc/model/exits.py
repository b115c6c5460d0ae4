"""The four exits, and the one function that applies them to a table of runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from loopcalc.errors import InputError
from loopcalc.model.runs import Attempt, Cells, Overhead, Runs, first, total
from loopcalc.model.task import ClockMode, Task
from loopcalc.notes import Kind, Note

EXITS = ("quality", "no_progress", "cap", "time_budget")
RISK_CAPS = {"critical": 5, "standard": 3, "low": 2}
RISK_CLOCK_MS = 30 * 60_000.0


@dataclass(frozen=True)
class Exits:
    """When a run ends. After an attempt the order is quality, no_progress, cap, time_budget.

    An attempt that ends exactly on the time budget has finished, and no further one starts.

    Parameters
    ----------
    max_attempts, time_budget_ms, time_budget_mode, min_score, min_gain
        As the sheet's columns of those names.

    Examples
    --------
    >>> loopcalc.Exits(max_attempts=3, time_budget_ms=5_000).time_budget_mode
    'interrupt'
    """

    max_attempts: int
    time_budget_ms: float | None = None
    time_budget_mode: ClockMode = "interrupt"
    min_score: float | None = None
    min_gain: float | None = None

    def __post_init__(self) -> None:
        if self.max_attempts is None:
            raise InputError(Note(Kind.NEEDS_CAP))
        Task(task="exits", **vars(self))


class Clock(NamedTuple):
    ms: float
    interrupts: bool
    """If not, it is read only between attempts."""

    @classmethod
    def of(cls, exits: Exits | Task) -> Clock | None:
        return cls(exits.time_budget_ms, exits.time_budget_mode == "interrupt") if exits.time_budget_ms else None


def passes(passed: Cells, score: Cells, min_score: float | None) -> Cells:
    """The verdict: by score where there is a score and a ``min_score``, else the evaluator's own."""
    return passed if min_score is None else np.where(np.isnan(score), passed, score >= min_score)


def stalls(gain: Cells, min_gain: float | None) -> Cells:
    """1 where the score gained less than ``min_gain``. A gain of exactly that is progress."""
    return 1.0 * (np.round(gain, 12) < (-math.inf if min_gain is None else min_gain))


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
class AttemptOutcome:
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
    overhead: Overhead | None

    def waits(self, last: bool) -> list[tuple[Cells, Cells]]:
        """The waits of the runs that end here, each with its chance."""
        if self.overhead is None:
            return [(self.elapsed_ms, self.ended(last))]
        unpassed, passed = (self.elapsed_ms + first(stage.ms, self.attempt.rows) for stage in self.overhead)
        return [(passed, self.passed), (unpassed, self.ended(last) - self.passed)]

    def ended(self, last: bool) -> Cells:
        """The chance that a run ends in this attempt, which may be the last that the cap allows."""
        return self.started if last else self.started - self.continued

    def share(self, cells: Cells) -> float:
        return total(cells, self.attempt.rows) * self.scale

    def mean(self, chance: Cells, value: Cells) -> float:
        """The value's share of the mean over all runs. An unknown that no run reaches is no matter."""
        if isinstance(value, np.ndarray):
            found = self.share(chance * value)
            return self.share(np.where(chance > 0, chance * value, 0)) if math.isnan(found) else found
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
    def extrapolated(self) -> float:
        """The share of runs that finish this attempt on an extrapolated pass rate."""
        return self.mean(self.started - self.interrupted, self.attempt.extrapolated)

    @cached_property
    def right(self) -> float:
        return self.mean(self.passed, self.attempt.right_if_passed)


def apply_exits(runs: Runs, clock: Clock | None) -> Iterator[AttemptOutcome]:
    """Follow every run through its attempts. The cap is applied by taking that many steps.

    A clock that interrupts ends the run on the budget, and each call that had started is billed in full.
    """
    started: Cells = 1.0
    elapsed: Cells = 0.0
    spent: Cells = 0.0
    for attempt in runs.attempts:
        started, elapsed, spent = (first(cells, attempt.rows) for cells in (started, elapsed, spent))
        (opening, *later), began = attempt.stages.values(), elapsed
        generated = opening.ms if attempt is runs.attempts[0] else elapsed + opening.ms
        begins = list(accumulate((stage.ms for stage in later), initial=generated))
        elapsed, cost = begins.pop(), opening.usd
        interrupted: Cells = 0.0
        if clock and clock.interrupts:
            late = elapsed > clock.ms
            if attempt.turns:
                cost = cost * attempt.turns.billed((clock.ms - began) / np.maximum(opening.ms, 1e-300))
            interrupted, elapsed = started * late, np.minimum(elapsed, clock.ms)
            for stage, begin in zip(later, begins, strict=True):
                cost = cost + stage.usd * np.logical_not(late & (begin >= clock.ms))
        else:
            cost = attempt.stages.usd
        finished = started - interrupted
        passed = finished * attempt.passes
        if runs.overhead:
            always, if_passed = (first(stage.usd, attempt.rows) for stage in runs.overhead)
            cost = (
                cost
                + always * (attempt is runs.attempts[0])
                + (if_passed - always) * passed / np.maximum(started, 1e-300)
            )
        spent = spent + cost
        failed = finished - passed
        stalled: Cells = 0.0
        if total(attempt.stalls, 1):
            stalled = failed * attempt.stalls
            failed = failed - stalled
        continued = failed * (elapsed < clock.ms) if clock else failed
        scale = runs.share / runs.attempts[0].rows
        paid = (0.0, 0.0, 0.0, None) if runs.cached else (elapsed, cost, spent, runs.overhead)
        yield AttemptOutcome(attempt, scale, started, interrupted, passed, stalled, failed, continued, *paid)
        started = continued
