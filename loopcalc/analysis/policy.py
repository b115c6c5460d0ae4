"""The policies that a task could run under, and the best of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from loopcalc import words
from loopcalc.analysis import gates
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.result import unlisted
from loopcalc.model.case import Case
from loopcalc.model.runs import SMALL_ROWS, optional, or_nan
from loopcalc.model.task import Task

POLICIES = 200
FEWEST_CLOCKS = 12
THRESHOLDS = 6
WITHIN = 0.01
"""A policy within this share of the best reachable quality is good enough."""
SAME_COST = 0.005
TRUTH_NEEDED = 0.9
"""Thresholds are searched only where at least this share of the attempts was checked against the truth."""

Settings = dict[str, Any]


@dataclass(frozen=True)
class Policy:
    settings: Settings
    cost_per_run_usd: float
    quality: float
    """The share of runs with a correct result, or a passed one where the judge's error is unknown."""
    wrong_rate: float | None
    latency_p95_ms: float | None
    net_value_usd: float | None
    """Of one run."""
    bill_usd: float | None
    """On the gate's basis."""
    fits_latency: bool
    fits_budget: bool
    extrapolated: bool
    exact: bool = unlisted()
    """False while the figures come from the search's small table."""

    @property
    def known(self) -> bool:
        return not math.isnan(self.quality + self.cost_per_run_usd)

    @property
    def described(self) -> str:
        settings = self.settings
        if settings.get("evaluate") == "never":
            return "One unchecked call"
        extras = [f"a clock of {words.ms(settings['time_budget_ms'])}"] if settings["time_budget_ms"] else []
        extras += [f"{name} {settings[name]:g}" for name in ("min_score", "min_gain") if settings.get(name) is not None]
        cap = "One attempt (no loop)" if settings["max_attempts"] == 1 else f"Cap {settings['max_attempts']}"
        return f"{cap} with {words.listed(extras)}" if extras else cap


# A table takes megabytes, so a search over many tasks keeps only the last few.
_today = lru_cache(maxsize=2)(Estimate.of)


@dataclass(frozen=True, eq=False)
class Search:
    """Policies are screened on a small table; ``checked`` works one out on the full one."""

    case: Case
    top_cap: int

    @cached_property
    def task(self) -> Task:
        return self.case.settled()[0]

    @property
    def today(self) -> Estimate:
        return _today(self.case)

    @cached_property
    def measures_correct(self) -> bool:
        return not math.isnan(self.today.correct_rate)

    @property
    def counted(self) -> str:
        return "correct" if self.measures_correct else "passed"

    def estimate(self, settings: Settings) -> Estimate:
        """On the full table, with the exits settled so that a risk profile fills none in again."""
        return Estimate.of(replace(self.case, task=self.task.replace(**settings)))

    def checked(self, policy: Policy) -> Policy:
        return self.policy(self.estimate(policy.settings), policy.settings, exact=True)

    def policy(self, estimate: Estimate, settings: Settings, exact: bool, bill: float | None = None) -> Policy:
        task, bill = estimate.task, estimate.bill(estimate.basis) if bill is None else bill
        quality = estimate.correct_rate if self.measures_correct else estimate.pass_rate
        wrong = estimate.wrong_rate if self.measures_correct else 0.0
        to_person = 1 - quality - wrong
        value = (
            quality * or_nan(task.worth_usd)
            - to_person * or_nan(task.person_cost_usd)
            - wrong * or_nan(task.wrong_cost_usd)
        )
        return Policy(
            settings=settings,
            cost_per_run_usd=estimate.cost_per_run,
            quality=quality,
            wrong_rate=wrong if self.measures_correct else None,
            latency_p95_ms=optional(estimate.wait_p95_ms),
            net_value_usd=optional(value - estimate.cost_per_run),
            bill_usd=optional(bill),
            fits_latency=not gates.wait_on_basis(estimate)[0] > or_nan(task.tolerated_latency_ms),
            fits_budget=not bill > or_nan(task.monthly_budget_usd),
            extrapolated=estimate.judged and estimate.outcome.extrapolated,
            exact=exact,
        )

    def _thresholds(self) -> list[Settings]:
        logged, task = self.case.logged, self.task
        gains, scores = [task.min_gain], [task.min_score]
        if logged is not None and np.isfinite(logged.score).any():
            steps = np.diff(logged.score)[(logged.attempt[1:] > 1) & (logged.passed[1:] != 1)]
            gains += [None, *_spaced(steps, 0.9)]
            if np.isfinite(logged.correct[np.isfinite(logged.score)]).mean() >= TRUTH_NEEDED:
                scores += _spaced(logged.score, 1.0)
        pairs = itertools.product(dict.fromkeys(gains), dict.fromkeys(scores))
        return [{"min_gain": gain, "min_score": score} for gain, score in pairs]

    def _clocks(self, top: Estimate, count: int) -> list[float | None]:
        if top.table.time_source == "unknown":
            return [self.task.time_budget_ms]
        opening = top.table.bounds[0].p95_ms
        least = opening if top.task.time_budget_mode == "interrupt" else opening / 3
        most = top.wait_ms(0.999)
        grid = [float(f"{clock:.3g}") for clock in np.geomspace(least, most, count)] if 0 < least < most else []
        given = [self.task.time_budget_ms, gates.clock_that_fits(top), top.task.tolerated_latency_ms]
        return [None, *sorted({clock for clock in (*grid, *given) if clock})]

    def _screened(self) -> Iterator[Policy]:
        small = replace(self.case.thinned(SMALL_ROWS), task=self.task)
        thresholds = self._thresholds()
        for threshold in thresholds:
            top = Estimate.of(small.replace(**threshold, max_attempts=self.top_cap, time_budget_ms=None), SMALL_ROWS)
            count = max(POLICIES // self.top_cap // len(thresholds), FEWEST_CLOCKS // min(len(thresholds), 2))
            margins: dict[int, float] = {}
            for clock in self._clocks(top, count):
                clocked = top.under(time_budget_ms=clock)
                for cap in range(1, top.cap + 1):
                    settings = {**threshold, "max_attempts": cap, "time_budget_ms": clock}
                    estimate = clocked.under(max_attempts=cap)
                    bill = None
                    if estimate.basis == "p95" and (expected := estimate.bill("expected")):
                        # Resampling is slow, so a cap's first policy lends its margin to the other clocks.
                        margins[cap] = margins.get(cap) or estimate.bill("p95") / expected
                        bill = expected * margins[cap]
                    yield self.policy(estimate, settings, False, bill)
                    if _spent(estimate):
                        break
        # Dropping the evaluator delivers wrong answers, so the sheet has to accept those or put a price on them.
        task = self.task
        valued = None not in (task.worth_usd, task.person_cost_usd, task.wrong_cost_usd)
        accepted = valued or task.on_unpassed == "deliver_last"
        if accepted and self.measures_correct and task.evaluate == "inline" and self.today.judged:
            unchecked = {"max_attempts": 1, "time_budget_ms": None, "evaluate": "never"}
            yield self.policy(Estimate.of(small.replace(**unchecked), SMALL_ROWS), unchecked, exact=False)

    @cached_property
    def policies(self) -> list[Policy]:
        """Empty if the task's pass rates or costs are unknown."""
        today = self.today
        if math.isnan(today.cost_per_run + (today.correct_rate if self.measures_correct else today.pass_rate)):
            return []
        return [policy for policy in self._screened() if policy.known]

    def settle(self, choose: Callable[[list[Policy]], Sequence[Policy]]) -> Sequence[Policy]:
        """Choose, check the chosen on the full table, and choose again until they all hold."""
        chosen = choose(self.policies)
        while not all(policy.exact for policy in chosen):
            self.check(chosen)
            chosen = choose(self.policies)
        return chosen

    def check(self, chosen: Sequence[Policy]) -> None:
        rough = {id(policy) for policy in chosen if not policy.exact}
        updated = (self.checked(policy) if id(policy) in rough else policy for policy in self.policies)
        self.policies[:] = [policy for policy in updated if policy.known]


def _spent(estimate: Estimate) -> bool:
    """Whether no run is left for a further attempt."""
    return not any(steps[-1].shares["continued"] for steps in estimate.outcome.parts)


def _spaced(values: Any, top: float) -> list[float]:
    values = np.round(values[np.isfinite(values)], 6)
    if len(distinct := np.unique(values)) <= 2 * THRESHOLDS:
        return [float(value) for value in distinct]
    return [float(f"{value:.3g}") for value in np.quantile(values, np.linspace(0.1, min(top, 0.95), THRESHOLDS))]


def plainness(policy: Policy) -> tuple[float, ...]:
    """Of two policies with the same figures, the one with fewer exits to set and fewer attempts."""
    settings = policy.settings
    clock = settings["time_budget_ms"]
    return clock is not None, settings.get("min_gain") is not None, settings["max_attempts"], -(clock or 0)


def good_enough(policies: Sequence[Policy]) -> tuple[Policy, ...]:
    """The cheapest policy within a point of the best quality, and that best one; empty if there are none.

    A saving of under half a percent is not worth a further exit or a lost result.
    """
    if not policies:
        return ()
    best = min(policies, key=lambda policy: (-round(policy.quality, 9), plainness(policy)))
    near = [policy for policy in policies if policy.quality >= best.quality - WITHIN - 1e-12]
    least = min(policy.cost_per_run_usd for policy in near) * (1 + SAME_COST)
    cheap = [policy for policy in near if policy.cost_per_run_usd <= least]
    return min(cheap, key=lambda policy: (plainness(policy)[:2], -round(policy.quality, 9), plainness(policy))), best


def most_valuable(policies: Sequence[Policy]) -> tuple[Policy, ...]:
    """The policy with the highest net value, or a plainer one within a thousandth of it."""
    if not policies:
        return ()
    most = max(policy.net_value_usd or 0 for policy in policies)
    near = [policy for policy in policies if (policy.net_value_usd or 0) >= most - abs(most) / 1000]
    return (min(near, key=lambda policy: (plainness(policy)[:2], -(policy.net_value_usd or 0), plainness(policy))),)


def frontier(policies: Sequence[Policy], cost: Callable[[Policy], float]) -> list[Policy]:
    """The policies that no cheaper one matches in quality, from the cheapest up."""
    kept: list[Policy] = []
    for policy in sorted(
        policies, key=lambda policy: (round(cost(policy), 12), -round(policy.quality, 9), plainness(policy))
    ):
        if not kept or policy.quality > kept[-1].quality + 1e-9:
            kept.append(policy)
    return kept
