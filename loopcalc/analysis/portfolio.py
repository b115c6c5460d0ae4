"""One budget for all tasks: who gets the money, what a cut drops, and what the next dollar buys."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loopcalc import words
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.knapsack import NONE, Allocation, Menu, allocate, least_cost
from loopcalc.analysis.policy import Policy, Search, frontier
from loopcalc.analysis.result import tidy, unlisted
from loopcalc.errors import InputError

CUT = 0.2
CURVE_POINTS = 33
SHARE_STEPS = 10**6


@dataclass(frozen=True)
class Grant:
    task: str
    policy: Policy
    admit_share: float
    bill_usd: float
    results: float


@dataclass(frozen=True)
class Dropped:
    task: str
    results_lost: float
    change: str


@dataclass(frozen=True)
class NextDollar:
    task: str
    results: float
    """For each further dollar."""
    needs_usd: float
    """The least that has to be added for this; 0 where more items can simply be admitted."""


@dataclass(frozen=True)
class Portfolio:
    budget_usd: float
    spent_usd: float
    """The sum of the tasks' bills, each on its basis."""
    results: float
    """A month. Here and below, weighted by ``worth_usd`` where it is given."""
    smallest_budget_usd: float
    enough_usd: float
    """Past this budget, more money buys nothing."""
    next_dollar: NextDollar | None
    cut_budget_usd: float
    dropped_by_cut: tuple[Dropped, ...] | None
    """None if the cut budget is below the smallest one."""
    curve: tuple[tuple[float, float], ...]
    grants: tuple[Grant, ...] = unlisted()


def idle_cost(search: Search) -> float:
    return (search.task.monthly_volume or 0) * search.task.bypass_cost_usd


def share_within(estimate: Estimate, money: float) -> float:
    """The largest admitted share whose bill fits. A p95 bill is not in proportion to the share."""
    steps = range(round(estimate.task.admit_share * SHARE_STEPS) + 1)
    fitting = bisect.bisect(steps, tidy(money), key=lambda step: estimate.bill(estimate.basis, step / SHARE_STEPS))
    return max(fitting - 1, 0) / SHARE_STEPS


@dataclass(frozen=True, eq=False)
class _Bid:
    """One task's policies that are worth their money, as the knapsack sees them."""

    search: Search
    policies: list[Policy]
    menu: Menu

    @classmethod
    def of(cls, search: Search) -> "_Bid":
        task = search.task
        policies = frontier([each for each in search.policies if each.fits_latency], lambda each: each.bill_usd or 0)
        items = (task.monthly_volume or 0) * task.admit_share * (1 if task.worth_usd is None else task.worth_usd)
        points = tuple((policy.bill_usd or 0, items * policy.quality, at) for at, policy in enumerate(policies))
        return cls(search, policies, Menu(points, None if task.must_serve and points else idle_cost(search)))

    @property
    def name(self) -> str:
        return self.search.task.task

    def value(self, option: int, share: float) -> float:
        return 0.0 if option == NONE else self.menu.options[option][1] * share

    def dropped(self, before: tuple[int, float], after: tuple[int, float]) -> Dropped:
        was, now = (
            "nothing"
            if option == NONE
            else f"cap {self.policies[option].settings['max_attempts']} for {words.percent(share)}"
            for option, share in (before, after)
        )
        return Dropped(
            self.name,
            self.value(*before) - self.value(*after),
            f"from {was} to {now if now != was else 'tighter exits'}",
        )

    def next_steps(self, option: int, share: float, spare: float) -> list[NextDollar]:
        options, idle = self.menu.options, self.menu.idle_cost or 0
        if share == 1:
            cost, value, _ = options[option]
            return [
                NextDollar(self.name, (v - value) / (c - cost), max(c - cost - spare, 0.0))
                for c, v, _ in options
                if c > cost and v > value
            ]
        within = options if option == NONE else [options[option]]
        return [NextDollar(self.name, value / (cost - idle), 0.0) for cost, value, _ in within if cost > idle and value]


class Market:
    """The tasks that may be funded. ``fixed_usd`` is what the others cost anyway."""

    def __init__(self, searches: Sequence[Search], fixed_usd: float) -> None:
        self._bids, self._fixed_usd = [_Bid.of(search) for search in searches], fixed_usd
        self._curves: dict[float, tuple[tuple[float, float], ...]] = {}

    @property
    def _smallest(self) -> float:
        return tidy(least_cost([bid.menu for bid in self._bids]) + self._fixed_usd)

    def _allocate(self, budget: float) -> Allocation:
        return allocate([bid.menu for bid in self._bids], max(budget, self._smallest) - self._fixed_usd)

    def _checked(self, budget: float) -> Allocation:
        """Allocate, work the chosen policies out on the full table, and allocate again until they hold."""
        while True:
            chosen = self._allocate(budget)
            rough = [
                at
                for at, (option, _) in enumerate(chosen.picks)
                if option != NONE and not self._bids[at].policies[option].exact
            ]
            if not rough:
                return chosen
            for at in rough:
                self._bids[at].search.check([self._bids[at].policies[chosen.picks[at][0]]])
                self._bids[at] = _Bid.of(self._bids[at].search)

    def _grants(self, chosen: Allocation, budget: float) -> tuple[tuple[Grant, ...], float]:
        """The funded tasks, and what all tasks cost together."""
        picks = list(zip(self._bids, chosen.picks, strict=True))
        grants = {
            bid.name: Grant(
                bid.name,
                bid.policies[option],
                bid.search.task.admit_share,
                bid.menu.options[option][0],
                bid.value(option, 1),
            )
            for bid, (option, _) in picks
            if option != NONE
        }
        spent = self._fixed_usd + math.fsum(
            grants[bid.name].bill_usd if share == 1 else idle_cost(bid.search) for bid, (_, share) in picks
        )
        for bid, (_, share) in picks:
            if 0 < share < 1:
                whole, spent = grants[bid.name], spent - idle_cost(bid.search)
                estimate = bid.search.estimate(whole.policy.settings)
                admit = share_within(estimate, budget - spent)
                results = whole.results * admit / whole.admit_share
                grants[bid.name] = replace(
                    whole, admit_share=admit, bill_usd=estimate.bill(estimate.basis, admit), results=results
                )
                spent += grants[bid.name].bill_usd
        return tuple(grant for grant in grants.values() if grant.admit_share), spent

    def share(self, budget: float) -> Portfolio:
        if not (math.isfinite(budget) and budget >= 0):
            raise InputError(f"budget: {budget} is not an amount of money.")
        chosen, smallest = self._checked(budget), self._smallest
        if budget < smallest:
            raise InputError(
                f"A budget of {words.usd(budget)} cannot pay for the tasks that must be served and the items that "
                f"bypass the loop. The smallest that works is {words.cents(math.ceil(tidy(smallest * 100)) / 100)}."
            )
        grants, spent = self._grants(chosen, budget)
        cut, dropped = budget * (1 - CUT), None
        if cut >= smallest:
            changes = map(_Bid.dropped, self._bids, chosen.picks, self._allocate(cut).picks)
            dropped = tuple(
                sorted(
                    (each for each in changes if each.results_lost > 1e-6),
                    key=lambda each: -each.results_lost,
                )
            )
        enough = sum(bid.menu.hull[-1][0] for bid in self._bids) + self._fixed_usd
        # The curve ends on a power of two, so that nearby budgets share one.
        top = max(min(enough, 2.0 ** math.ceil(math.log2(2 * budget or enough or 1))), smallest)
        if top not in self._curves:
            budgets = dict.fromkeys(np.linspace(smallest, top, CURVE_POINTS).tolist())
            self._curves[top] = tuple((money, self._allocate(money).value) for money in budgets)
        steps = (
            step
            for bid, pick in zip(self._bids, chosen.picks, strict=True)
            for step in bid.next_steps(*pick, budget - spent)
        )
        next_dollar = max(steps, key=lambda step: step.results, default=None)
        results = math.fsum(grant.results for grant in grants)
        return Portfolio(budget, spent, results, smallest, enough, next_dollar, cut, dropped, self._curves[top], grants)
