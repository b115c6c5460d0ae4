"""What happens in a run under the exits: its attempts, its exit, its cost, its wait and whether it is right."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from loopcalc.model.exits import EXITS, AttemptOutcome, Clock, apply_exits
from loopcalc.model.latency import Distribution
from loopcalc.model.runs import Cells, Floats, RunTable, first, known, spread
from loopcalc.notes import Note


@dataclass(frozen=True, eq=False)
class Outcome:
    """Every figure is a mean per run, worked out when first asked for; NaN is unknown."""

    table: RunTable
    max_attempts: int | None
    clock: Clock | None
    delivers_last: bool
    """Whether a run that never passes delivers its last answer."""
    longer: Outcome | None = None
    """The same under a higher cap, whose attempts it shares."""

    @cached_property
    def parts(self) -> tuple[tuple[AttemptOutcome, ...], ...]:
        cap, clock = self.max_attempts or 1, None if self.table.sources.times == "unknown" else self.clock
        if self.longer:
            return tuple(steps[:cap] for steps in self.longer.parts)
        return tuple(tuple(islice(apply_exits(runs, clock), cap)) for runs in self.table.parts)

    def capped(self, cap: int) -> Outcome:
        return Outcome(self.table, cap, self.clock, self.delivers_last, self)

    def clocked(self, clock: Clock | None) -> Outcome:
        return self if clock == self.clock else Outcome(self.table, self.max_attempts, clock, self.delivers_last)

    def _steps(self) -> Iterator[tuple[AttemptOutcome, bool]]:
        """Every attempt of every part, and whether the cap follows it."""
        return ((step, step is steps[-1]) for steps in self.parts for step in steps)

    def sum(self, figure: Callable[[AttemptOutcome], float]) -> float:
        return sum(figure(step) for steps in self.parts for step in steps)

    def by_attempt(self, figure: Callable[[AttemptOutcome], float]) -> list[float]:
        return [sum(figure(steps[k]) for steps in self.parts if k < len(steps)) for k in range(len(self.parts[0]))]

    def shares(self, ending: str) -> list[float]:
        """For each attempt, the share of runs that ``started`` it, ``passed`` it, and so on."""
        return self.by_attempt(lambda step: step.shares[ending])

    def per_row(self, cells: Callable[[AttemptOutcome, bool], Cells]) -> Floats:
        """A figure summed over the attempts of each row of the first part."""
        steps = self.parts[0]
        rows = np.zeros(steps[0].attempt.rows)
        for step in steps:
            own = cells(step, step is steps[-1])
            rows[: step.attempt.rows] += own if known(own) else np.nan_to_num(own)
        return rows

    @cached_property
    def cut_off_unknown(self) -> bool:
        """The p95s show that the clock cuts runs off, and without a distribution nothing shows how many."""
        if self.clock is None or self.table.sources.times != "unknown":
            return False
        return self.clock.ms + self.table.overhead.ms < self.table.sum_of_p95s_ms(self.max_attempts or 1)

    @cached_property
    def judged(self) -> bool:
        """Whether it is known how many runs pass."""
        rated = self.table.sources.pass_rates != "unknown" and self.max_attempts is not None
        return rated and not self.cut_off_unknown

    @cached_property
    def predictable(self) -> bool:
        """Whether it is known how many attempts runs make."""
        replayed = self.max_attempts == 1 or self.table.sample is not None
        return self.judged or (replayed and not self.cut_off_unknown)

    @cached_property
    def extrapolated(self) -> bool:
        return self.judged and any(step.extrapolated > 0 for step, _ in self._steps())

    @cached_property
    def pass_rate(self) -> float:
        return min(self.sum(lambda step: step.shares["passed"]), 1.0) if self.judged else math.nan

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

    def exit_share(self, name: str) -> float:
        return sum(end[name] for end in self.exits_by_attempt)

    @cached_property
    def cost_usd(self) -> float:
        return self.sum(lambda step: step.mean_cost_usd) if self.predictable else math.nan

    @property
    def ceiling_usd(self) -> float:
        """The cost if every run uses every attempt."""
        return self.table.ceiling_usd(self.max_attempts) * self.table.looped_share if self.max_attempts else math.nan

    @property
    def contradiction(self) -> Note | None:
        return self.table.contradiction if self.judged else None

    @cached_property
    def correct_rate(self) -> float:
        """Runs whose delivered answer is right; the lower bound where some passes are doubtful."""
        if not self.predictable or self.contradiction:
            return math.nan
        right = self.sum(lambda step: step.right)
        if self.delivers_last or not self.judged:
            for step, last in self._steps():
                unpassed = step.stalled + step.failed - (0 if last else step.continued)
                right += step.mean(unpassed, step.attempt.right_if_failed)
            for before, step in (pair for steps in self.parts for pair in pairwise(steps)):
                right += step.mean(step.interrupted, first(before.attempt.right_if_failed, step.attempt.rows))
        return right

    @property
    def doubtful_rate(self) -> float:
        """Runs whose pass the judge's error rates cannot explain, and which count as wrong."""
        return self.sum(lambda step: step.mean(step.passed, step.attempt.doubtful))

    @property
    def wrong_rate(self) -> float:
        delivered = self.pass_rate if self.judged and not self.delivers_last else 1 - self.shares("interrupted")[0]
        return delivered - self.correct_rate

    @cached_property
    def wait(self) -> Distribution:
        unit = self.parts[0][0].scale or 1.0
        return Distribution(
            [
                (spread(ms, step.attempt.rows), chance * (step.scale / unit))
                for step, last in self._steps()
                for ms, chance in step.waits(last)
            ]
        )

    def wait_ms(self, level: float) -> float:
        return self.wait.quantile(level) if self.predictable and self.table.sources.times != "unknown" else math.nan

    @cached_property
    def wait_p95_ms(self) -> float:
        cap, kept = self.max_attempts or 1, self.table.unclocked_p95_ms
        if self.clock is None:
            kept[cap] = self.wait_ms(0.95)
            return kept[cap]
        # An interrupting clock only cuts the waits off, so a search sorts each cap's once.
        only_cuts = cap in kept and self.clock.interrupts and not self.table.overhead.ms
        return min(kept[cap], self.clock.ms) if only_cuts else self.wait_ms(0.95)
