"""One task under one set of exits: the figures that gates, forecasts and plans are all read from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from loopcalc.analysis.noise import DRAWS, Noise, scores
from loopcalc.analysis.result import tidy
from loopcalc.model import pass_rates
from loopcalc.model.attempts import Floats
from loopcalc.model.case import Case
from loopcalc.model.exits import apply_exits
from loopcalc.model.latency import Z95
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import Runs, Table, or_nan, spread, total
from loopcalc.model.task import Basis, Task

DAYS_IN_MONTH = 30
TABLE_ERROR = 0.002
"""The table's p95 has to beat the formula by more than its own error to replace it."""


def _outcome(parts: tuple[Runs, ...], table: Table, task: Task) -> Outcome:
    clock = None if table.time_source == "unknown" else task.time_budget_ms
    return Outcome(tuple(tuple(apply_exits(runs, clock, task.time_budget_mode)) for runs in parts))


@dataclass(frozen=True, eq=False)
class Estimate:
    """Figures are worked out when first asked for; NaN is unknown."""

    case: Case
    task: Task
    """With its blank exits settled."""
    table: Table
    notes: tuple[str, ...]
    parent: "Estimate | None" = None
    """An estimate under the same clock, whose steps serve this one."""

    @classmethod
    def of(cls, case: Case, rows: int | None = None) -> "Estimate":
        task, notes = case.settled()
        table = case.table(task, rows)
        return cls(case, task, table, (*notes, *table.notes))

    def under(self, **changes: Any) -> "Estimate":
        """The same table under a lower cap, another clock, or other limits and volume. Values are not checked."""
        task = self.task.model_copy(update=changes)
        same_clock = (task.time_budget_ms, task.time_budget_mode) == (
            self.task.time_budget_ms,
            self.task.time_budget_mode,
        )
        return replace(self, task=task, parent=(self.parent or self) if same_clock else None)

    @property
    def cap(self) -> int:
        return self.task.max_attempts or 1

    @cached_property
    def _all_steps(self) -> Outcome:
        return self.parent._all_steps if self.parent else _outcome(self.table.parts, self.table, self.task)

    @cached_property
    def outcome(self) -> Outcome:
        return self._all_steps.capped(self.cap)

    @property
    def clock_unseen(self) -> bool:
        """There is a clock, but no distribution of times to apply it to."""
        return self.task.time_budget_ms is not None and self.table.time_source == "unknown"

    @property
    def clock_bites_unseen(self) -> bool:
        """The p95s show that such a clock does cut runs off, and nothing shows how many."""
        return self.clock_unseen and (self.task.time_budget_ms or 0) < self._p95s_ms

    @property
    def _p95s_ms(self) -> float:
        return sum(bound.p95_ms for bound in self.table.bounds[: self.cap]) + self.table.wait_p95_ms

    @cached_property
    def judged(self) -> bool:
        rated = self.table.pass_source != "unknown" and self.task.max_attempts is not None
        return rated and not self.clock_bites_unseen

    @cached_property
    def predictable(self) -> bool:
        """Whether it is known how many attempts runs make."""
        replayed = self.task.max_attempts == 1 or self.table.sample is not None
        return self.judged or (replayed and not self.clock_bites_unseen)

    @property
    def runs(self) -> float | None:
        """How many measured runs stand behind the figures."""
        if self.table.sample is not None:
            return len(self.table.sample.inputs) / self.table.sample.coverage
        if self.table.pass_source == "measured":
            return sum(self.task.passed_on_attempt or ()) + (self.task.never_passed or 0)
        return None

    @property
    def basis(self) -> Basis:
        """The basis asked for, or the default one; the ceiling where attempts are not known."""
        if not self.predictable or (not self.judged and self.cap > len(self.table.parts[0].attempts)):
            return "ceiling"
        return self.task.basis or ("ceiling" if self.runs is None else "p95")

    @property
    def cost_per_run(self) -> float:
        return self.outcome.cost_usd if self.predictable else math.nan

    @property
    def pass_rate(self) -> float:
        return self.outcome.pass_rate if self.judged else math.nan

    @cached_property
    def correct_rate(self) -> float:
        """Runs whose delivered answer is right; the lower bound where some passes are doubtful."""
        if not self.predictable or self.contradiction:
            return math.nan
        delivered = self.task.on_unpassed == "deliver_last" or not self.judged
        return self.outcome.right_passed + (self.outcome.right_unpassed if delivered else 0)

    @property
    def wrong_rate(self) -> float:
        if self.judged and self.task.on_unpassed != "deliver_last":
            return self.pass_rate - self.correct_rate
        return 1 - self.outcome.by_attempt(lambda step: step.shares["interrupted"])[0] - self.correct_rate

    @cached_property
    def contradiction(self) -> str | None:
        opening, logged = self.table.parts[0].attempts[0], self.case.logged
        if not self.judged or (logged is not None and np.isfinite(logged.correct).any()):
            return None
        return self.case.judge.contradiction(total(opening.passes, opening.rows) / opening.rows)

    def wait_ms(self, level: float) -> float:
        timed = self.predictable and self.table.time_source != "unknown"
        return self.outcome.wait.quantile(level) if timed else math.nan

    @cached_property
    def wait_p95_ms(self) -> float:
        clock, kept = self.task.time_budget_ms, self.table.unclocked_p95_ms
        if clock is None:
            kept[self.cap] = self.wait_ms(0.95)
        # An interrupting clock only cuts the waits off, so a search sorts each cap's once.
        if self.cap in kept and (clock is None or self.task.time_budget_mode == "interrupt"):
            return min(kept[self.cap], clock or math.inf)
        return self.wait_ms(0.95)

    @property
    def clock_counts(self) -> bool:
        """A clock shorter than one attempt's p95 bounds the wait only by failing ordinary runs."""
        return self.task.time_budget_ms is not None and self.task.time_budget_ms >= tidy(self.table.bounds[0].p95_ms)

    @property
    def overshoot_ms(self) -> float:
        """How far a run can go past its clock: by the attempt in flight, unless the clock interrupts it."""
        if self.task.time_budget_mode == "interrupt":
            return 0.0
        return max(bound.p95_ms for bound in self.table.bounds[: self.cap]) + self.table.wait_p95_ms

    @cached_property
    def ceiling_ms(self) -> float:
        """The wait if every attempt runs and each call takes its p95, or more where stalls make it so."""
        if self.task.max_attempts is None:
            return math.nan
        ceiling = self._p95s_ms
        if self.table.time_source != "unknown" and self._longest_p95_ms() > ceiling * (1 + TABLE_ERROR):
            ceiling = self._longest_p95_ms()
        if self.clock_counts and self.task.time_budget_ms is not None:
            ceiling = min(ceiling, self.task.time_budget_ms + self.overshoot_ms)
        if self.table.time_source == "measured" and self.wait_p95_ms > ceiling:
            ceiling = self.wait_p95_ms
        return tidy(ceiling)

    def _longest_p95_ms(self) -> float:
        kept, longest = self.table.longest_p95_ms, self.table.longest
        if self.cap not in kept:
            ms = sum(each.generation_ms + each.evaluation_ms for each in longest.attempts[: self.cap])
            rank = int(0.95 * longest.rows)
            kept[self.cap] = float(np.partition(spread(ms, longest.rows), rank)[rank])
        return kept[self.cap]

    @cached_property
    def ceiling_per_run(self) -> float:
        """The cost if every run uses every attempt. A pre-check can spare all but the last evaluation."""
        if self.task.max_attempts is None:
            return math.nan
        bounds, spared = self.table.bounds[: self.cap], self.task.precheck_share
        evaluations = [bound.evaluation_usd for bound in bounds]
        generations = sum(bound.generation_usd for bound in bounds)
        usd = generations + sum(evaluations) * (1 - spared) + max(evaluations) * spared
        return usd * (1 - self.task.cache_hit_share)

    @cached_property
    def extremes(self) -> tuple[Outcome, Outcome] | None:
        """The outcome if the extrapolated pass rates come out low, and if they come out high."""
        if not (self.judged and self.outcome.extrapolated):
            return None

        def side(end: int) -> Outcome:
            parts = tuple(
                Runs(
                    tuple(
                        replace(each, passes=each.passes_range[end]) if each.passes_range else each
                        for each in runs.attempts[: self.cap]
                    ),
                    runs.share,
                )
                for runs in self.table.parts
            )
            return _outcome(parts, self.table, self.task)

        return side(0), side(1)

    @cached_property
    def cost_draws(self) -> Floats:
        """Values that the true mean cost of a run may have, given how little was measured."""
        draws = np.full(DRAWS, self.cost_per_run)
        if self.table.sample is not None:
            noise = Noise.of(self.outcome.per_row(lambda step, _: step.started * step.cost_usd), self.table.sample)
            draws *= noise.relative_draws(self.ceiling_per_run / (1 - self.task.cache_hit_share or 1) * self.judged)
        elif self.runs:
            draws *= self._pilot_draws()
        if self.extremes:
            dearer, cheaper = (abs(side.cost_usd - self.cost_per_run) for side in self.extremes)
            draws += np.where(scores(3) > 0, dearer, cheaper) * scores(3) / Z95
        return np.asarray(np.maximum(draws, 0))

    def _pilot_draws(self) -> Floats:
        """From a pilot's counts: the cost under pass rates that could have given them, as a multiple."""
        rates, runs = pass_rates.from_counts(self.task.passed_on_attempt or (), self.task.never_passed or 0)
        drawn = np.random.default_rng(4).beta(rates * runs + 0.5, (1 - rates) * runs + 0.5, (DRAWS, len(rates)))
        chances = np.tile(
            [float(np.mean(each.passes)) for each in self.table.parts[0].attempts[: self.cap]], (DRAWS + 1, 1)
        )
        chances[1:, : len(rates)] = drawn[:, : self.cap]
        each = np.array([bound.generation_usd + bound.evaluation_usd for bound in self.table.bounds[: self.cap]])
        usd = each[0] + np.cumprod(1 - chances[:, :-1], axis=1) @ each[1:]
        return np.asarray(usd[1:] / usd[0]) if usd[0] else np.ones(DRAWS)

    def _volume_draws(self) -> Floats | float:
        volume, low, high = (
            or_nan(self.task.monthly_volume),
            self.task.monthly_volume_p05,
            self.task.monthly_volume_p95,
        )
        spreads = [abs(math.log(end / volume)) / Z95 for end in (low, high) if end and volume > 0]
        return volume * np.exp(np.where(scores(5) < 0, spreads[0], spreads[-1]) * scores(5)) if spreads else volume

    def per_run_draws(self, runs: Floats | float, sure: bool = False) -> Floats:
        """Mean costs that this many further runs may have: their own luck and, unless ``sure``, the mean's doubt."""
        luck = self.outcome.cost_variance / self.cost_per_run**2 if self.cost_per_run else 0.0
        variance = np.log1p(luck / np.maximum(runs, 1))
        draws: Floats = (self.cost_per_run if sure else self.cost_draws) * np.exp(
            np.sqrt(variance) * scores(6) - variance / 2
        )
        return np.minimum(draws, self.ceiling_per_run) if self.table.cost_source == "assumed" else draws

    def bill_draws(self, admit: float, sure: bool = False) -> Floats:
        volume = self._volume_draws()
        return spread(self._month(volume, admit, self.per_run_draws(volume * admit, sure)), DRAWS)

    def _month(self, volume: Floats | float, admit: float, per_run: Floats | float) -> Floats | float:
        bill = volume * (admit * (per_run if admit else 0.0) + (1 - admit) * self.task.bypass_cost_usd)
        budget = self.task.monthly_budget_usd
        return np.minimum(bill, budget) if self.task.hand_over_at_budget and budget is not None else bill

    def bill(self, basis: Basis, admit: float | None = None) -> float:
        """The month's bill when this share of the volume enters the loop."""
        admit = self.task.admit_share if admit is None else admit
        per_run = self.ceiling_per_run if basis == "ceiling" else self.cost_per_run
        bill = float(self._month(or_nan(self.task.monthly_volume), admit, per_run))
        if basis == "p95" and not math.isnan(bill):
            bill = max(bill, middle(self.bill_draws(admit))[1])
        return tidy(bill)

    @cached_property
    def served_share(self) -> float:
        """The share of the month before an expected bill reaches the budget and people take over."""
        budget = self.task.monthly_budget_usd
        if not self.task.hand_over_at_budget or budget is None:
            return 1.0
        bill = self.under(hand_over_at_budget=False).bill("expected")
        return 1.0 if bill <= budget else budget / bill

    @property
    def hand_over_day(self) -> int | None:
        return max(math.ceil(self.served_share * DAYS_IN_MONTH), 1) if self.served_share < 1 else None

    @property
    def runs_per_month(self) -> float:
        return or_nan(self.task.monthly_volume) * self.task.admit_share * self.served_share


def middle(draws: Floats) -> tuple[float, float]:
    """The draws' p05 and p95."""
    ordered, edge = np.sort(draws), len(draws) // 20
    return float(ordered[edge - 1 : edge + 1].mean()), float(ordered[-edge - 1 : 1 - edge].mean())
