"""The policies that a task could run under, and the best of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from loopcalc.model.evidence import Evidence
from loopcalc.model.runs import SMALL_ROWS, or_nan
from loopcalc.model.task import Task
from loopcalc.planning import gates
from loopcalc.planning.loop import Loop
from loopcalc.results import Result, tidy, unlisted

POLICIES = 200
MIN_CLOCKS = 12
THRESHOLDS = 6
WITHIN = 0.01
"""A policy within this share of the best reachable quality is good enough."""
SAME_COST = 0.005
SHARE_STEPS = 10**6
TRUTH_NEEDED = 0.9
"""Thresholds are searched only where at least this share of the attempts was checked against the truth."""

Settings = dict[str, Any]


class Policy(Result):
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
    def fits(self) -> bool:
        return self.fits_latency and self.fits_budget


# A table takes megabytes, so a search over many tasks keeps only the last few.
_today = lru_cache(maxsize=2)(Loop.of)


@dataclass(frozen=True, eq=False)
class Search:
    """Policies are screened on a small table; ``check`` works the chosen ones out on the full one."""

    task: Task
    """With its blank exits filled in, so that a risk profile sets none again."""
    evidence: Evidence
    top_cap: int

    @property
    def today(self) -> Loop:
        return _today(self.task, self.evidence)

    @cached_property
    def counted(self) -> str:
        """Which results count: the correct ones, or the passed ones where the judge's error is unknown."""
        return "passed" if math.isnan(self.today.outcome.correct_rate) else "correct"

    def loop(self, settings: Settings) -> Loop:
        return Loop.of(self.task.what_if(**settings), self.evidence)

    def share_within(self, policy: Policy, money: float) -> tuple[float, float]:
        """The largest share of the items that this money admits under the policy, and its bill."""
        billing = self.loop(policy.settings).billing
        share = max(billing.most_admitted(tidy(money), SHARE_STEPS), 0) / SHARE_STEPS
        return share, billing.on(admitted=share)

    def policy(self, loop: Loop, settings: Settings, exact: bool, bill: float | None = None) -> Policy | None:
        """None if its cost or its quality is unknown."""
        task, outcome, correct = loop.task, loop.outcome, self.counted == "correct"
        quality, wrong = (outcome.correct_rate, outcome.wrong_rate) if correct else (outcome.pass_rate, 0.0)
        if math.isnan(quality + outcome.cost_usd):
            return None
        bill = loop.billing.on() if bill is None else bill
        lost = (1 - quality - wrong) * or_nan(task.person_cost_usd) + wrong * or_nan(task.wrong_cost_usd)
        return Policy(
            settings=settings,
            cost_per_run_usd=outcome.cost_usd,
            quality=quality,
            wrong_rate=wrong if correct else None,
            latency_p95_ms=outcome.wait_p95_ms,
            net_value_usd=quality * or_nan(task.worth_usd) - lost - outcome.cost_usd,
            bill_usd=bill,
            fits_latency=not gates.wait_on_basis(loop)[0] > or_nan(task.tolerated_latency_ms),
            fits_budget=not bill > or_nan(task.monthly_budget_usd),
            extrapolated=outcome.extrapolated,
            exact=exact,
        )

    def _thresholds(self) -> list[Settings]:
        logged, task = self.evidence.logged, self.task
        gains, scores = [task.min_gain], [task.min_score]
        if logged is not None and np.isfinite(logged.score).any():
            steps = np.diff(logged.score)[(logged.attempt[1:] > 1) & (logged.passed[1:] != 1)]
            gains += [None, *_spaced(steps, 0.9)]
            if np.isfinite(logged.correct[np.isfinite(logged.score)]).mean() >= TRUTH_NEEDED:
                scores += _spaced(logged.score, 1.0)
        pairs = itertools.product(dict.fromkeys(gains), dict.fromkeys(scores))
        return [{"min_gain": gain, "min_score": score} for gain, score in pairs]

    def _clocks(self, top: Loop, count: int) -> list[float | None]:
        if top.table.sources.times == "unknown":
            return [self.task.time_budget_ms]
        opening = top.table.bounds[0].ms
        least = opening if top.task.time_budget_mode == "interrupt" else opening / 3
        most = top.outcome.wait_ms(0.999)
        grid = [float(f"{clock:.3g}") for clock in np.geomspace(least, most, count)] if 0 < least < most else []
        given = [self.task.time_budget_ms, gates.clock_that_fits(top), top.task.tolerated_latency_ms]
        return [None, *sorted({clock for clock in (*grid, *given) if clock})]

    def _screened(self) -> Iterator[Policy | None]:
        task, sample, thresholds = self.task, self.evidence.thinned(SMALL_ROWS), self._thresholds()
        for threshold in thresholds:
            top = Loop.of(task.what_if(**threshold, max_attempts=self.top_cap, time_budget_ms=None), sample, SMALL_ROWS)
            count = max(POLICIES // self.top_cap // len(thresholds), MIN_CLOCKS // min(len(thresholds), 2))
            margins: dict[int, float] = {}
            for clock in self._clocks(top, count):
                clocked = top.what_if(time_budget_ms=clock)
                for cap in range(1, top.task.cap + 1):
                    loop, bill = clocked.capped(cap), None
                    if loop.billing.basis == "p95" and (expected := loop.billing.on("expected")):
                        # Resampling is slow, so a cap's first policy lends its margin to the other clocks.
                        margins[cap] = margins.get(cap) or loop.billing.on("p95") / expected
                        bill = expected * margins[cap]
                    yield self.policy(loop, {**threshold, "max_attempts": cap, "time_budget_ms": clock}, False, bill)
                    if not any(steps[-1].shares["continued"] for steps in loop.outcome.parts):
                        break
        # Dropping the evaluator delivers wrong answers, so the sheet has to accept those or put a price on them.
        valued = None not in (task.worth_usd, task.person_cost_usd, task.wrong_cost_usd)
        accepted = valued or task.on_unpassed == "deliver_last"
        if accepted and self.counted == "correct" and task.evaluate == "inline" and self.today.outcome.judged:
            unchecked = {"max_attempts": 1, "time_budget_ms": None, "evaluate": "never"}
            yield self.policy(Loop.of(task.what_if(**unchecked), sample, SMALL_ROWS), unchecked, exact=False)

    @cached_property
    def policies(self) -> list[Policy]:
        """Empty if the task's pass rates or costs are unknown."""
        return list(filter(None, self._screened())) if self.policy(self.today, {}, True, bill=0.0) else []

    def settle(self, choose: Callable[[list[Policy]], Sequence[Policy]]) -> Sequence[Policy]:
        """Choose, check the chosen on the full table, and choose again until they all hold."""
        chosen = choose(self.policies)
        while not all(policy.exact for policy in chosen):
            self.check(chosen)
            chosen = choose(self.policies)
        return chosen

    def check(self, chosen: Sequence[Policy]) -> None:
        rough = {id(policy) for policy in chosen if not policy.exact}
        self.policies[:] = filter(
            None,
            [
                self.policy(self.loop(each.settings), each.settings, True) if id(each) in rough else each
                for each in self.policies
            ],
        )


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
