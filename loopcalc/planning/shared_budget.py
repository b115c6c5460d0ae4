"""One budget for all tasks: who gets the money, what a cut drops, and what the next dollar buys."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from loopcalc.errors import InputError
from loopcalc.notes import Kind, Note
from loopcalc.planning.billing import idle_usd
from loopcalc.planning.knapsack import Allocation, Option, Options, allocate, least_cost, value_of
from loopcalc.planning.policy import Policy, Search, frontier
from loopcalc.results import Result, tidy, unlisted

CUT = 0.2
CURVE_POINTS = 33


class Funding(Result):
    task: str
    policy: Policy
    admit_share: float
    bill_usd: float
    results: float


class Dropped(Result):
    task: str
    results_lost: float
    change: Note


class NextDollar(Result):
    task: str
    results: float
    """For each further dollar."""
    needs_usd: float
    """The least that has to be added for this; 0 where more items can simply be admitted."""


class Portfolio(Result):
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
    funded: tuple[Funding, ...] = unlisted()


def _options(search: Search) -> Options:
    """The task's policies that are worth their money."""
    task = search.task
    policies = frontier([each for each in search.policies if each.fits_latency], lambda each: each.bill_usd or 0)
    worth = (task.monthly_volume or 0) * task.admit_share * (1 if task.worth_usd is None else task.worth_usd)
    options = tuple(Option(each.bill_usd or 0, worth * each.quality, each) for each in policies)
    return Options(options, None if task.must_serve and options else idle_usd(task))


class SharedBudget:
    """The tasks that may be funded, for trying any number of budgets. ``fixed_usd`` is what the others cost anyway."""

    def __init__(self, searches: Sequence[Search], fixed_usd: float) -> None:
        self._searches, self._options, self._fixed_usd = searches, list(map(_options, searches)), fixed_usd
        self._curves: dict[float, tuple[tuple[float, float], ...]] = {}

    @property
    def _smallest(self) -> float:
        return tidy(least_cost(self._options) + self._fixed_usd)

    def _allocate(self, budget: float) -> Allocation:
        return allocate(self._options, max(budget, self._smallest) - self._fixed_usd)

    def _checked(self, budget: float) -> Allocation:
        """Allocate, work the chosen policies out on the full table, and allocate again until they hold."""
        while True:
            chosen = self._allocate(budget)
            rough = {
                at: pick.option.policy for at, pick in enumerate(chosen) if pick.share and not pick.option.policy.exact
            }
            if not rough:
                return chosen
            for at, policy in rough.items():
                self._searches[at].check([policy])
                self._options[at] = _options(self._searches[at])

    def _funded(self, chosen: Allocation, budget: float) -> tuple[tuple[Funding, ...], float]:
        """The funded tasks, and what all tasks cost together. A task that is admitted in part gets what is left."""
        picks, funded = list(zip(self._searches, chosen, strict=True)), []
        spent = self._fixed_usd + math.fsum(
            pick.option.cost if pick.share == 1 else idle_usd(each.task) for each, pick in picks
        )
        for search, ((cost, value, policy), share) in picks:
            funding = Funding(search.task.task, policy, search.task.admit_share, cost, value)
            if 0 < share < 1:
                spent -= idle_usd(search.task)
                admitted, cost = search.share_within(policy, budget - spent)
                funding = replace(
                    funding, admit_share=admitted, bill_usd=cost, results=value * admitted / funding.admit_share
                )
                spent += cost
            funded += [funding] if share and funding.admit_share else []
        return tuple(funded), spent

    def _dropped(self, chosen: Allocation, after_cut: Allocation) -> Iterator[Dropped]:
        for search, was, now in zip(self._searches, chosen, after_cut, strict=True):
            if was.value - now.value > 1e-6:
                cap, new_cap = (
                    pick.option.policy.settings["max_attempts"] if pick.share else None for pick in (was, now)
                )
                same = (cap, round(was.share, 3)) == (new_cap, round(now.share, 3))
                kind = Kind.CUT_TO_TIGHTER_EXITS if same else Kind.CUT_TO_LESS if new_cap else Kind.CUT_TO_NOTHING
                change = Note(kind, cap=cap, share=was.share, new_cap=new_cap, new_share=now.share)
                yield Dropped(search.task.task, was.value - now.value, change)

    def _next_dollars(self, chosen: Allocation, spare: float) -> Iterator[NextDollar]:
        for search, options, (taken, share) in zip(self._searches, self._options, chosen, strict=True):
            # A task that is admitted in full can move to a dearer policy, and any other can admit more items.
            base = taken if share == 1 else Option(options.idle_cost or 0, 0.0)
            for cost, value, _ in [taken] if 0 < share < 1 else options.options:
                if cost > base.cost and value > base.value:
                    needs = max(cost - base.cost - spare, 0.0) if share == 1 else 0.0
                    yield NextDollar(search.task.task, (value - base.value) / (cost - base.cost), needs)

    def share(self, budget: float) -> Portfolio:
        if not (math.isfinite(budget) and budget >= 0):
            raise InputError(Note(Kind.NOT_MONEY, name="budget", value=str(budget)))
        chosen, smallest, cut = self._checked(budget), self._smallest, budget * (1 - CUT)
        if budget < smallest:
            raise InputError(Note(Kind.BUDGET_TOO_SMALL, budget=budget, smallest=math.ceil(tidy(smallest * 100)) / 100))
        funded, spent = self._funded(chosen, budget)
        dropped = sorted(self._dropped(chosen, self._allocate(cut)), key=lambda each: -each.results_lost)
        enough = sum(options.hull[-1].cost for options in self._options) + self._fixed_usd
        # The curve ends on a power of two, so that nearby budgets share one.
        top = max(min(enough, 2.0 ** math.ceil(math.log2(2 * budget or enough or 1))), smallest)
        if top not in self._curves:
            budgets = dict.fromkeys(np.linspace(smallest, top, CURVE_POINTS).tolist())
            self._curves[top] = tuple((money, value_of(self._allocate(money))) for money in budgets)
        return Portfolio(
            budget_usd=budget,
            spent_usd=spent,
            results=math.fsum(each.results for each in funded),
            smallest_budget_usd=smallest,
            enough_usd=enough,
            next_dollar=max(self._next_dollars(chosen, budget - spent), key=lambda each: each.results, default=None),
            cut_budget_usd=cut,
            dropped_by_cut=tuple(dropped) if cut >= smallest else None,
            curve=self._curves[top],
            funded=funded,
        )
