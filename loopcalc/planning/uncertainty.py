"""How sure we are: the 90% ranges of next month's figures. They cover guesses, sampling, luck, drift and doubts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from loopcalc.model.exits import AttemptOutcome
from loopcalc.model.latency import Z95
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import Attempt, Cells, Floats, mean
from loopcalc.notes import Doubt
from loopcalc.planning.sampling import DRAWS, Noise, middle, scores, wilson
from loopcalc.results import Range

GUESS_RUNS = 10
"""A guessed pass rate is taken to be as sure as one from a pilot of this many runs."""
P95_ERROR = 2.11
"""The standard error of a normal distribution's p95, in sigmas, times the root of the sample size."""


@lru_cache(maxsize=16)
def _guessed(factor: float) -> Floats:
    """What a guessed cost may turn out to be, as multiples of the guess."""
    return np.asarray(factor ** (scores(9) / Z95))


def doubted(doubts: Sequence[Doubt], gate: str) -> tuple[float, float]:
    """By what shares these doubts together could lower and raise the gate's figure."""
    own = [doubt for doubt in doubts if gate in doubt.gates]
    return min(sum(doubt.lower for doubt in own), 1.0), sum(doubt.higher for doubt in own)


def doubted_costs(doubts: Sequence[Doubt]) -> Cells:
    """What these doubts may make of a cost, as multiples of it."""
    lower, higher = doubted(doubts, "cost")
    if not (lower or higher):
        return 1.0
    reach = np.clip(scores(7) / Z95, -1, 1)
    return np.asarray(1 + reach * np.where(reach > 0, higher, lower))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Each method's ``runs`` is how many runs the month will have."""

    outcome: Outcome
    guess_factor: float
    doubts: tuple[Doubt, ...] = ()

    @cached_property
    def _pilot(self) -> tuple[Floats, Floats] | None:
        """The pass rates that do not come from a log, and the runs that stand behind each."""
        table = self.outcome.table
        if table.sources.pass_rates != "assumed" or self.guess_factor == 1:
            return table.pilot
        given = (each for k, each in enumerate(table.parts[0].attempts) if not (k and each.passes_range))
        rates = np.array([mean(each.passes) for each in given])
        return rates, GUESS_RUNS * np.cumprod([1, *(1 - rates[:-1])])

    @property
    def _time_factor(self) -> float:
        """Nine times in ten, the true times are within this factor of the table's."""
        return 1 + (self.guess_factor - 1) * self.outcome.table.guessed.ms

    @cached_property
    def _paces(self) -> list[Outcome]:
        """The outcome if guessed times come out slow, and fast. Only a clock notices, as if it were set otherwise."""
        outcome, factor = self.outcome, self._time_factor
        if not (clock := outcome.clock) or not factor > 1:
            return []
        return [outcome.clocked(clock._replace(ms=ms)) for ms in (clock.ms / factor, clock.ms * factor)]

    @cached_property
    def _extremes(self) -> list[Outcome]:
        """The outcome if the extrapolated pass rates come out low, and if they come out high."""
        outcome = self.outcome

        def at(end: int, attempt: Attempt) -> Attempt:
            return replace(attempt, passes=attempt.passes_range[end]) if attempt.passes_range else attempt

        def side(end: int) -> Outcome:
            parts = tuple(
                replace(runs, attempts=tuple(at(end, each) for each in runs.attempts)) for runs in outcome.table.parts
            )
            table = replace(outcome.table, parts=parts)
            return Outcome(table, outcome.max_attempts, outcome.clock, outcome.delivers_last)

        return [side(0), side(1)] if outcome.extrapolated else []

    @cached_property
    def _true_costs(self) -> Floats:
        """Values that the true mean cost of a run may have, given how little was measured."""
        outcome, table = self.outcome, self.outcome.table
        draws = np.full(DRAWS, outcome.cost_usd)
        if table.sample is not None:
            noise = Noise.of(outcome.per_row(lambda step, _: step.started * step.cost_usd), table.sample)
            dearest = table.ceiling_usd(outcome.max_attempts or 1)
            draws *= noise.relative_draws(dearest * outcome.judged)
        elif self._pilot is not None:
            draws *= self._relative_to_pilot(*self._pilot)
        for sides, z in ((self._extremes, scores(3)), (self._paces[::-1], scores(8))):
            if sides:
                dearer, cheaper = (np.nan_to_num(abs(side.cost_usd - outcome.cost_usd)) for side in sides)
                draws += np.where(z > 0, dearer, cheaper) * z / Z95
        draws *= doubted_costs(self.doubts)
        return np.asarray(np.maximum(draws, 0))

    def _relative_to_pilot(self, rates: Floats, runs: Floats) -> Floats:
        """The cost under pass rates that could have given a pilot's counts, as multiples of that under its own."""
        table, cap = self.outcome.table, self.outcome.max_attempts or 1
        reached, usd, as_counted, its_usd = np.ones(DRAWS), np.zeros(DRAWS), 1.0, 0.0
        for k, (attempt, bound) in enumerate(zip(table.parts[0].attempts[:cap], table.bounds, strict=False)):
            usd, its_usd = usd + reached * bound.usd, its_usd + as_counted * bound.usd
            fails: Cells = 1 - mean(attempt.passes)
            as_counted *= float(fails)
            if k < min(len(rates), cap - 1):
                # The log odds of a rate that was counted are close to normal.
                passed, failed = rates[k] * runs[k] + 0.5, (1 - rates[k]) * runs[k] + 0.5
                fails = 1 / (1 + passed / failed * np.exp(math.sqrt(1 / passed + 1 / failed) * scores(10 + k)))
            reached = reached * fails
        return np.asarray(usd / its_usd) if its_usd else np.ones(DRAWS)

    @cached_property
    def luck(self) -> float:
        """The variance of one run's cost, relative to its mean."""
        squares = self.outcome.sum(
            lambda step: step.mean(step.started, step.cost_usd * (2 * step.spent_usd - step.cost_usd))
        )
        mean = self.outcome.cost_usd
        return max(squares - mean**2, 0.0) / mean**2 if mean else 0.0

    def mean_costs(self, runs: Cells, luck_only: bool = False) -> Floats:
        """Mean costs that so many runs may have: from their own luck and the doubt about the true mean."""
        variance = np.log1p(self.luck / np.maximum(runs, 1))
        luck = np.exp(np.sqrt(variance) * scores(6) - variance / 2)
        draws: Floats = (self.outcome.cost_usd if luck_only else self._true_costs) * luck
        table = self.outcome.table
        draws = np.minimum(draws, self.outcome.ceiling_usd) if table.sources.costs == "assumed" else draws
        return draws * (1 + table.guessed.usd * (_guessed(self.guess_factor) - 1)) if table.guessed.usd > 0 else draws

    def cost_per_run(self, runs: float) -> Range:
        if math.isnan(cost := self.outcome.cost_usd):
            return Range()
        low, high = middle(self.mean_costs(runs if runs > 0 else math.inf))
        return Range(min(low, cost), max(high, cost))

    def pass_rate(self, runs: float) -> Range:
        if not self.outcome.judged:
            return Range()
        rate, size = self.outcome.pass_rate, self._sample_size(lambda step, _: step.passed, runs, self._pilot)
        others = ([side.pass_rate for side in sides] for sides in (self._extremes, self._paces))
        return _together(rate, 1.0, wilson(rate, size), *others)

    def latency_p95(self, runs: float) -> Range:
        outcome, clock, table = self.outcome, self.outcome.clock, self.outcome.table
        if math.isnan(p95 := outcome.wait_p95_ms):
            return Range()

        def slower(step: AttemptOutcome, last: bool) -> Cells:
            return sum((chance * (ms > p95) for ms, chance in step.waits(last)), 0.0)

        size = self._sample_size(slower, runs, None)
        tails = list(wilson(0.05, size))
        if self._pilot is not None and not table.sample and (outcome.max_attempts or 1) > 1:
            # The slowest runs are mostly the retried ones, so their share moves with the share that is retried.
            retried = 1 - self._pilot[0][0]
            fewer, more = (max(end, 0.01) for end in wilson(retried, self._pilot[1][0]))
            tails = [min(tails[0], 0.05 * max(retried, 0.05) / more), max(tails[1], min(0.05 * retried / fewer, 0.5))]
        high, low = (outcome.wait_ms(1 - tail) for tail in tails)
        if table.sources.times == "measured" and size < 100:
            # So few runs may not reach the true p95 at all, so a lognormal tail sets the least upper end.
            sigma = max(math.log(p95 / max(outcome.wait_ms(0.5), p95 / 20)) / Z95, 0.1) if p95 else 0
            high = max(high, p95 * math.exp(Z95 * P95_ERROR * sigma / math.sqrt(size)))
        most = clock.ms if clock and clock.interrupts and not table.overhead.ms else math.inf
        paces = p95 / self._time_factor, p95 * self._time_factor
        return _together(p95, most, (low, high), [side.wait_p95_ms for side in self._extremes], paces)

    def _sample_size(
        self, share: Callable[[AttemptOutcome, bool], Cells], runs: float, pilot: tuple[Floats, Floats] | None
    ) -> float:
        """One sample size for the doubt in a share, from the runs measured and the runs of the month."""
        sample = self.outcome.table.sample
        measured = Noise.of(self.outcome.per_row(share), sample).runs_worth() if sample else pilot and pilot[1][0]
        doubt = sum(1 / max(each, 1) for each in (measured, runs) if each and each > 0)
        return 1 / doubt if doubt else math.inf


def _together(centre: float, most: float, *doubts: Sequence[float]) -> Range:
    """The range that independent doubts give, each with the values that it alone could lead to."""
    below = math.hypot(*(centre - min([centre, *ends]) for ends in doubts))
    above = math.hypot(*(max([centre, *ends]) - centre for ends in doubts))
    return Range(max(centre - below, 0.0), min(centre + above, most))
