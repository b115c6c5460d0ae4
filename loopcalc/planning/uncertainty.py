"""How sure we are: the 90% ranges of next month's figures. They cover sampling, luck, drift and doubts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loopcalc.model.exits import AttemptOutcome
from loopcalc.model.latency import Z95
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import Attempt, Cells, Floats
from loopcalc.notes import Doubt
from loopcalc.planning.sampling import DRAWS, Noise, middle, scores, wilson
from loopcalc.results import Range

P95_ERROR = 2.11
"""The standard error of a normal distribution's p95, in sigmas, times the root of the sample size."""


def doubted(doubts: Sequence[Doubt], gate: str) -> tuple[float, float]:
    """By what shares these doubts together could lower and raise the gate's figure."""
    own = [doubt for doubt in doubts if gate in doubt.gates]
    return min(sum(doubt.lower for doubt in own), 1.0), sum(doubt.higher for doubt in own)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Each method's ``runs`` is how many runs the month will have."""

    outcome: Outcome
    doubts: tuple[Doubt, ...] = ()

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
            return Outcome.of(table, outcome.max_attempts, outcome.clock, outcome.delivers_last)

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
        elif table.pilot is not None:
            draws *= self._relative_to_pilot(*table.pilot)
        if self._extremes:
            dearer, cheaper = (abs(side.cost_usd - outcome.cost_usd) for side in self._extremes)
            draws += np.where(scores(3) > 0, dearer, cheaper) * scores(3) / Z95
        lower, higher = doubted(self.doubts, "cost")
        if lower or higher:
            reach = np.clip(scores(7) / Z95, -1, 1)
            draws *= 1 + reach * np.where(reach > 0, higher, lower)
        return np.asarray(np.maximum(draws, 0))

    def _relative_to_pilot(self, rates: Floats, runs: Floats) -> Floats:
        """The cost under pass rates that could have given a pilot's counts, as multiples of that under its own."""
        table, cap = self.outcome.table, self.outcome.max_attempts or 1
        drawn = np.random.default_rng(4).beta(rates * runs + 0.5, (1 - rates) * runs + 0.5, (DRAWS, len(rates)))
        chances = np.tile([float(np.mean(each.passes)) for each in table.parts[0].attempts[:cap]], (DRAWS + 1, 1))
        chances[1:, : len(rates)] = drawn[:, :cap]
        each = np.array([bound.usd for bound in table.bounds[:cap]])
        usd = each[0] + np.cumprod(1 - chances[:, :-1], axis=1) @ each[1:]
        return np.asarray(usd[1:] / usd[0]) if usd[0] else np.ones(DRAWS)

    @cached_property
    def _luck(self) -> float:
        """The variance of one run's cost, relative to its mean."""
        squares = self.outcome.sum(
            lambda step: step.mean(step.started, step.cost_usd * (2 * step.spent_usd - step.cost_usd))
        )
        mean = self.outcome.cost_usd
        return max(squares - mean**2, 0.0) / mean**2 if mean else 0.0

    def mean_costs(self, runs: Cells, luck_only: bool = False) -> Floats:
        """Mean costs that so many runs may have: from their own luck and the doubt about the true mean."""
        variance = np.log1p(self._luck / np.maximum(runs, 1))
        luck = np.exp(np.sqrt(variance) * scores(6) - variance / 2)
        draws: Floats = (self.outcome.cost_usd if luck_only else self._true_costs) * luck
        return np.minimum(draws, self.outcome.ceiling_usd) if self.outcome.table.sources.costs == "assumed" else draws

    def cost_per_run(self, runs: float) -> Range:
        if math.isnan(cost := self.outcome.cost_usd):
            return Range()
        low, high = middle(self.mean_costs(runs if runs > 0 else math.inf))
        return Range(min(low, cost), max(high, cost))

    def pass_rate(self, runs: float) -> Range:
        if not self.outcome.judged:
            return Range()
        low, high = wilson(self.outcome.pass_rate, self._sample_size(lambda step, _: step.passed, runs))
        return self._widened(lambda outcome: outcome.pass_rate, low, high, most=1.0)

    def latency_p95(self, runs: float) -> Range:
        outcome, clock = self.outcome, self.outcome.clock
        if math.isnan(p95 := outcome.wait_p95_ms):
            return Range()
        size = self._sample_size(lambda step, last: sum(chance * (ms > p95) for ms, chance in step.waits(last)), runs)
        high, low = (outcome.wait_ms(1 - slower) for slower in wilson(0.05, size))
        if outcome.table.sources.times == "measured" and size < 100:
            # So few runs may not reach the true p95 at all, so a lognormal tail sets the least upper end.
            sigma = max(math.log(p95 / max(outcome.wait_ms(0.5), p95 / 20)) / Z95, 0.1) if p95 else 0
            high = max(high, p95 * math.exp(Z95 * P95_ERROR * sigma / math.sqrt(size)))
        return self._widened(
            lambda each: each.wait_p95_ms,
            low,
            high,
            clock.ms if clock and clock.interrupts and not outcome.table.overhead.ms else math.inf,
        )

    def _sample_size(self, share: Callable[[AttemptOutcome, bool], Cells], runs: float) -> float:
        """One sample size for the doubt in a share, from the runs measured and the runs of the month."""
        table = self.outcome.table
        measured = (
            Noise.of(self.outcome.per_row(share), table.sample).runs_worth() if table.sample else table.measured_runs
        )
        doubt = sum(1 / max(each, 1) for each in (measured, runs) if each and each > 0)
        return 1 / doubt if doubt else math.inf

    def _widened(self, figure: Callable[[Outcome], float], low: float, high: float, most: float) -> Range:
        """The range, with the doubt about extrapolated pass rates added to each side."""
        centre = figure(self.outcome)
        ends = [centre, *map(figure, self._extremes)]
        return Range(
            max(centre - math.hypot(centre - low, centre - min(ends)), 0.0),
            min(centre + math.hypot(high - centre, max(ends) - centre), most),
        )
