"""One budget for all tasks: who gets the money, what a cut drops, and what the next dollar buys."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from loopcalc.errors import InputError
from loopcalc.notes import Kind, Note
from loopcalc.planning.knapsack import GAP, Allocation, Knapsack, Option, Options, value_of
from loopcalc.planning.policy import Policy, Search, frontier
from loopcalc.results import Result, tidy, unlisted

CUT = 0.2
CURVE_POINTS = 33


class Funding(Result):
    task: str
    policy: Policy
    admit_share: float
    bill_usd: float
    """The task's own budget."""
    results: float
    worth_usd: float
    """Of those results together, with the people that they spare and less their wrong answers, where priced."""
    run_usd: float
    """The expected cost of its runs."""
    tested_usd: float
    """The bill that its gate tests. Where that is over its budget, it gets a spending cap."""


class Dropped(Result):
    task: str
    results_lost: float
    change: Note


class NextDollar(Result):
    task: str
    results: float
    """For each further dollar, weighted as the curve's are."""
    needs_usd: float
    """The money that has to be added before the curve rises."""


class Portfolio(Result):
    budget_usd: float
    spent_usd: float
    """The sum of the tasks' own budgets."""
    results: float
    """A month, each weighted by its worth in USD, as on the curve. ``result_count`` is their number."""
    result_count: float
    unvalued_tasks: tuple[str, ...]
    """Those without ``worth_usd``, whose results are taken to be worth what they cost today."""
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

    def gain(policy: Policy) -> float:
        """Where everything has a price, a dearer policy has to earn its bill too."""
        return (policy.net_value_usd or 0) if search.valued else search.value_usd(policy) / (search.worth_usd or 1)

    policies = frontier([each for each in search.policies if each.allowed], lambda each: each.bill_usd or 0, gain)
    policies = [each for each in policies if task.must_serve or not search.loses_to_people(each)]
    if task.min_pass_rate is not None:
        policies = [each for each in policies if each.reaches(task.min_pass_rate)][:1] or policies[-1:]
    runs = (task.monthly_volume or 0) * task.admit_share
    options = tuple(Option(each.bill_usd or 0, runs * search.value_usd(each), each) for each in policies)
    return Options(options, None if task.must_serve and options else search.idle_usd)


class SharedBudget:
    """The tasks that may be funded, for trying any number of budgets. ``fixed_usd`` is what the others cost anyway."""

    def __init__(self, searches: Sequence[Search], fixed_usd: float, left_out: dict[str, Note]) -> None:
        self.left_out = left_out
        """Why no budget would fund each of the others."""
        self._searches, self._options, self._fixed_usd = searches, list(map(_options, searches)), fixed_usd
        self._curves: dict[float, tuple[tuple[float, float], ...]] = {}
        self._unvalued = tuple(each.task.task for each in searches if each.task.worth_usd is None)
        self._knapsack = Knapsack(self._options)

    @property
    def _smallest(self) -> float:
        return tidy(self._knapsack.least_cost + self._fixed_usd)

    def _allocate(self, budget: float) -> Allocation:
        return self._knapsack.allocate(max(budget, self._smallest) - self._fixed_usd)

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
            self._knapsack = Knapsack(self._options)

    def _funded(self, chosen: Allocation, budget: float) -> tuple[tuple[Funding, ...], float]:
        """The funded tasks, and what all tasks get together. A task that is admitted in part gets what is left."""
        picks = list(zip(self._searches, chosen, strict=True))
        bills = [pick.option.cost if pick.share == 1 else each.idle_usd for each, pick in picks]
        funded = []
        for at, (search, (option, share)) in enumerate(picks):
            if not share:
                continue
            policy, admitted = option.policy, search.task.admit_share
            if share < 1:
                left = budget - self._fixed_usd - math.fsum(bills) + search.idle_usd
                admitted, bills[at] = search.share_within(policy, left)
            if admitted:
                runs = (search.task.monthly_volume or 0) * admitted
                results, usd = runs * policy.quality, runs * policy.cost_per_run_usd
                tested = policy.gate_usd if share == 1 else search.loop(policy.settings).billing.on(admitted=admitted)
                worth = runs * search.value_usd(policy)
                funded.append(Funding(search.task.task, policy, admitted, bills[at], results, worth, usd, tested))
        room = [max(each.tested_usd - each.bill_usd, 0) for each in funded]
        # Money that buys no more results raises the spending caps, as far as the bills that the gates test.
        spent = self._fixed_usd + math.fsum(bills)
        raised = min(max(budget - spent, 0) / math.fsum(room), 1.0) if math.fsum(room) > 0 else 0.0
        for at in np.flatnonzero(raised * np.array(room)).tolist():
            funded[at] = replace(funded[at], bill_usd=tidy(funded[at].bill_usd + raised * room[at]))
        return tuple(funded), spent + raised * math.fsum(room)

    def _dropped(self, chosen: Allocation, after_cut: Allocation) -> Iterator[Dropped]:
        for search, was, now in zip(self._searches, chosen, after_cut, strict=True):
            had, has = (pick.share and pick.share * pick.option.policy.quality for pick in (was, now))
            if (lost := (had - has) * (search.task.monthly_volume or 0) * search.task.admit_share) >= 0.5:
                cap, new_cap = (
                    pick.option.policy.settings["max_attempts"] if pick.share else None for pick in (was, now)
                )
                same = (cap, round(was.share, 3)) == (new_cap, round(now.share, 3))
                kind = Kind.CUT_TO_TIGHTER_EXITS if same else Kind.CUT_TO_LESS if new_cap else Kind.CUT_TO_NOTHING
                change = Note(kind, cap=cap, share=was.share, new_cap=new_cap, new_share=now.share)
                yield Dropped(search.task.task, lost, change)

    def _next_dollar(self, chosen: Allocation, budget: float, enough: float) -> NextDollar | None:
        """Read off the curve: where it next rises, and how steeply."""
        step, now = min(1.0, enough / 100), value_of(chosen)

        def rises(extra: float) -> bool:
            return value_of(self._allocate(budget + extra)) > now * (1 + 2 * GAP)

        if budget >= enough or not rises(enough - budget):
            return None
        needs = 0.0
        if not rises(step):
            cents = range(math.ceil((enough - budget) * 100) + 1)
            needs = max(bisect.bisect(cents, False, key=lambda cent: rises(cent / 100)) - 1, 0) / 100
        before, after = self._allocate(budget + needs), self._allocate(budget + needs + step)
        gains = [later.value - earlier.value for earlier, later in zip(before, after, strict=True)]
        return NextDollar(self._searches[int(np.argmax(gains))].task.task, sum(gains) / step, needs)

    def share(self, budget: float, quick: bool = False) -> Portfolio:
        """``quick`` is for sliders, and leaves out the next dollar and the cut."""
        if not (math.isfinite(budget) and budget >= 0):
            raise InputError(Note(Kind.NOT_MONEY, name="budget", value=str(budget)))
        chosen, cut = self._checked(budget), budget * (1 - CUT)
        smallest, enough = self._smallest, self._knapsack.most_cost + self._fixed_usd
        if budget < smallest:
            raise InputError(Note(Kind.BUDGET_TOO_SMALL, budget=budget, smallest=math.ceil(tidy(smallest * 100)) / 100))
        funded, spent = self._funded(chosen, budget)
        dropped = () if quick else self._dropped(chosen, self._allocate(cut))
        # The curve ends on a power of two, so that nearby budgets share one.
        top = max(min(enough, 2.0 ** math.ceil(math.log2(2 * budget or enough or 1))), smallest)
        if top not in self._curves:
            budgets = dict.fromkeys(np.linspace(smallest, top, CURVE_POINTS).tolist())
            self._curves[top] = tuple((money, value_of(self._allocate(money))) for money in budgets)
        return Portfolio(
            budget_usd=budget,
            spent_usd=spent,
            results=math.fsum(each.worth_usd for each in funded),
            result_count=math.fsum(each.results for each in funded),
            unvalued_tasks=self._unvalued,
            smallest_budget_usd=smallest,
            enough_usd=enough,
            next_dollar=None if quick else self._next_dollar(chosen, budget, enough),
            cut_budget_usd=cut,
            dropped_by_cut=tuple(sorted(dropped, key=lambda each: -each.results_lost)) if cut >= smallest else None,
            curve=self._curves[top],
            funded=funded,
        )
