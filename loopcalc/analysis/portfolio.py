"""One budget for all tasks: who gets the money, what a cut drops, and what the next dollar buys."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loopcalc import words
from loopcalc.analysis.knapsack import NONE, Allocation, Menu, allocate, least_cost
from loopcalc.analysis.policy import Policy, Search, frontier
from loopcalc.analysis.result import tidy
from loopcalc.errors import InputError

CUT = 0.2
CURVE_POINTS = 25
SHARE_STEPS = 10**6


@dataclass(frozen=True)
class Dropped:
    task: str
    results_lost: float
    change: str


@dataclass(frozen=True)
class NextDollar:
    task: str
    results: float
    """Weighted by worth, for each further dollar."""
    needs_usd: float
    """The least that has to be added for this; 0 where more items can simply be admitted."""


@dataclass(frozen=True)
class Portfolio:
    budget_usd: float
    spent_usd: float
    """The sum of the tasks' bills, each on its basis."""
    results: float
    """A month, weighted by ``worth_usd`` where it is given."""
    smallest_budget_usd: float
    enough_usd: float
    """Past this budget, more money buys nothing."""
    next_dollar: NextDollar | None
    cut_budget_usd: float
    dropped_by_cut: tuple[Dropped, ...] | None
    """None if the cut budget is below the smallest one."""
    curve: tuple[tuple[float, float], ...]


def idle_cost(search: Search) -> float:
    return (search.today.task.monthly_volume or 0) * search.today.task.bypass_cost_usd


def share_within(search: Search, policy: Policy, money: float) -> float:
    """The largest admitted share whose bill fits. A p95 bill is not in proportion to the share."""
    estimate = search.estimate(policy.settings)
    steps = range(round(estimate.task.admit_share * SHARE_STEPS) + 1)
    fitting = bisect.bisect(
        steps, tidy(money), key=lambda step: estimate.bill(estimate.basis, step / SHARE_STEPS)
    )
    return max(fitting - 1, 0) / SHARE_STEPS


def _options(search: Search) -> list[Policy]:
    return frontier(
        [policy for policy in search.policies if policy.fits_latency], lambda policy: policy.bill_usd or 0
    )


def _menu(search: Search, options: Sequence[Policy]) -> Menu:
    task = search.today.task
    items = (task.monthly_volume or 0) * task.admit_share * (1 if task.worth_usd is None else task.worth_usd)
    points = tuple((policy.bill_usd or 0, items * policy.quality, at) for at, policy in enumerate(options))
    return Menu(points, None if task.must_serve and points else idle_cost(search))


def _dropped(name: str, options: Sequence[Policy], menu: Menu, picks: Sequence[tuple[int, float]]) -> Dropped:
    values = [0.0 if option == NONE else menu.options[option][1] * share for option, share in picks]
    before, after = (
        "nothing"
        if option == NONE
        else f"cap {options[option].settings['max_attempts']} for {words.percent(share)}"
        for option, share in picks
    )
    return Dropped(
        name, values[0] - values[1], f"from {before} to {after if after != before else 'tighter exits'}"
    )


def _next_dollar(
    names: Sequence[str], menus: Sequence[Menu], chosen: Allocation, spare: float
) -> NextDollar | None:
    steps = []
    for name, menu, (option, share) in zip(names, menus, chosen.picks, strict=True):
        if share == 1:
            cost, value, _ = menu.options[option]
            dearer = [(c - cost, v - value) for c, v, _ in menu.options if c > cost and v > value]
            steps += [NextDollar(name, gain / extra, max(extra - spare, 0.0)) for extra, gain in dearer]
        else:
            within = menu.options if option == NONE else [menu.options[option]]
            idle = menu.idle_cost or 0
            steps += [
                NextDollar(name, value / (cost - idle), 0.0)
                for cost, value, _ in within
                if cost > idle and value
            ]
    return max(steps, key=lambda step: step.results, default=None)


def share_budget(
    searches: Sequence[Search], fixed_usd: float, budget: float
) -> tuple[list[tuple[Policy, float] | None], Portfolio]:
    """Each task's policy and admitted share. ``fixed_usd`` is what the tasks left out cost anyway."""
    while True:
        options = [_options(search) for search in searches]
        menus = [_menu(search, each) for search, each in zip(searches, options, strict=True)]
        smallest = tidy(least_cost(menus) + fixed_usd)
        chosen = allocate(menus, max(budget, smallest) - fixed_usd)
        policies = [
            None if option == NONE else each[option]
            for each, (option, _) in zip(options, chosen.picks, strict=True)
        ]
        if all(policy is None or policy.exact for policy in policies):
            break
        for search, policy in zip(searches, policies, strict=True):
            search.check([policy] if policy else [])
    if budget < smallest:
        raise InputError(
            f"A budget of {words.usd(budget)} cannot pay for the tasks that must be served and the items that bypass "
            f"the loop. The smallest that works is {words.usd(math.ceil(tidy(smallest * 100)) / 100)}."
        )

    bills = [
        policy.bill_usd or 0 if policy and share == 1 else idle_cost(search)
        for search, policy, (_, share) in zip(searches, policies, chosen.picks, strict=True)
    ]
    picks: list[tuple[Policy, float] | None] = []
    results = 0.0
    for at, (search, policy, (option, share)) in enumerate(
        zip(searches, policies, chosen.picks, strict=True)
    ):
        admit = whole = search.today.task.admit_share
        if policy and share < 1:
            admit = share_within(search, policy, budget - fixed_usd - math.fsum(bills) + bills[at])
            estimate = search.estimate(policy.settings)
            bills[at] = estimate.bill(estimate.basis, admit)
        picks.append((policy, admit) if policy and admit else None)
        results += menus[at].options[option][1] * admit / whole if policy and admit else 0

    names, spent = [search.today.task.task for search in searches], math.fsum(bills) + fixed_usd
    cut, dropped = budget * (1 - CUT), None
    if cut >= smallest:
        pairs = zip(chosen.picks, allocate(menus, cut - fixed_usd).picks, strict=True)
        changes = [_dropped(*each) for each in zip(names, options, menus, pairs, strict=True)]
        dropped = tuple(
            sorted(
                (each for each in changes if each.results_lost > 1e-6), key=lambda each: -each.results_lost
            )
        )
    enough = sum(menu.hull[-1][0] for menu in menus) + fixed_usd
    budgets = np.linspace(smallest, max(min(enough, 3 * budget or enough), smallest), CURVE_POINTS).tolist()
    curve = tuple((money, allocate(menus, money - fixed_usd).value) for money in dict.fromkeys(budgets))
    next_dollar = _next_dollar(names, menus, chosen, budget - spent)
    return picks, Portfolio(budget, spent, results, smallest, enough, next_dollar, cut, dropped, curve)
