"""Which exits, and who gets the money? A plan's figures are the forecasts of the sheet that it saves."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loopcalc.errors import InputError
from loopcalc.model.evidence import Evidence, Inputs
from loopcalc.model.ladders import MIN_SHARED
from loopcalc.model.runs import or_nan
from loopcalc.model.task import LARGEST, Basis, Task, check_names
from loopcalc.notes import Kind, Note
from loopcalc.planning.billing import Billing
from loopcalc.planning.choice import Choice, no_policy, own_best
from loopcalc.planning.forecast import Bill, Forecast, Total, advice, attempts_of, forecast, total_of
from loopcalc.planning.gates import Gates
from loopcalc.planning.ladders import Optimism, comparable
from loopcalc.planning.loop import Loop
from loopcalc.planning.policy import Policy, Search, frontier, plainness
from loopcalc.planning.sampling import SAME_COST, WITHIN
from loopcalc.planning.shared_budget import Funding, Portfolio, SharedBudget
from loopcalc.planning.ways_out import Rescue, best_of, rescues
from loopcalc.progress import counted
from loopcalc.results import Range, Result, Results, product, unlisted, via

NOTABLE_CHANCE = 0.05


class TaskPlan(Result):
    task: str = via("planned.task")
    answer: Note
    """What to do, what it costs and what it gains, in a sentence."""
    max_attempts: int | None = via(lambda self: self.chosen and self.planned.max_attempts)
    models: tuple[str, ...] | None = via("chosen.models")
    """The model of each attempt, where the plan chooses them."""
    samples_per_attempt: int = via("planned.samples_per_attempt")
    time_budget_ms: float | None = via(lambda self: self.chosen and self.planned.time_budget_ms)
    time_budget_mode: str = via("planned.time_budget_mode")
    min_score: float | None = via("planned.min_score")
    min_gain: float | None = via("planned.min_gain")
    evaluate: str = via("planned.evaluate")
    on_unpassed: str = via("planned.on_unpassed")
    batch: bool = via("planned.batch")
    hand_over_at_budget: bool = via("planned.hand_over_at_budget")
    monthly_budget_usd: float | None = via("planned.monthly_budget_usd")
    admit_share: float | None
    """0 for a task that gets nothing; None where too little is known to plan."""
    passed_per_month: float | None = via(lambda self: self.running.passed_per_month if self.running else 0.0)
    correct_per_month: float | None = via(lambda self: self.running.correct_per_month if self.running else 0.0)
    pass_rate: float | None = via("running.pass_rate")
    correct_rate: float | None = via("running.correct_rate")
    cost_per_passed_usd: float | None = via("running.cost_per_passed_usd")
    cost_per_correct_usd: float | None = via("running.cost_per_correct_usd")
    latency_p95_ms: float | None = via("running.latency_ms.p95")
    monthly_cost_usd: Bill = via(
        lambda self: self.running.monthly_cost_usd if self.running else Bill(*[self.bill_on_basis_usd] * 3)
    )
    basis: Basis
    bill_on_basis_usd: float | None
    today_monthly_cost_usd: float | None
    quality: str
    """What the search counted: ``correct`` or ``passed`` results."""
    reason: Note
    cautions: tuple[Note, ...]
    warnings: tuple[Note, ...] = via("forecast.warnings")
    extrapolated: bool = via(lambda self: bool(self.chosen) and self.forecast.extrapolated)
    rescues: tuple[Rescue, ...]
    best_rescues: tuple[str, ...] = via(lambda self: tuple(each.rescue for each in best_of(self.rescues, self.planned)))
    today: Policy | None
    frontier: tuple[Policy, ...]
    one_model_loops: tuple[Policy, ...] = via(lambda self: self.others if self.today and self.today.models else ())
    chosen: Policy | None = unlisted()
    others: tuple[Policy, ...] = unlisted()
    """Each one-model loop, or else each cap under today's other exits, whether or not it meets the limits."""
    planned: Task = unlisted()
    forecast: Forecast = unlisted()

    @property
    def running(self) -> Forecast | None:
        """The forecast, unless no item enters the loop."""
        return None if self.admit_share == 0 else self.forecast


class Plan(Results[TaskPlan]):
    total: Total
    portfolio: Portfolio | None

    @property
    def sheet(self) -> list[Task]:
        """The planned tasks, for ``write_tasks``."""
        return [each.planned for each in self.tasks]


def _funded(search: Search, funding: Funding | None) -> Choice:
    if funding is None:
        if search.people_are_better:
            return Choice(Note(Kind.PEOPLE_ARE_BETTER), budget_usd=search.idle_usd)
        each = [policy for policy in search.policies if policy.allowed and policy.quality]
        cheapest = min((policy.cost_per_run_usd / policy.quality for policy in each), default=None)
        return Choice(Note(Kind.NOT_FUNDED, cost=cheapest, worth=search.worth_usd), budget_usd=search.idle_usd)
    policy, share = funding.policy, funding.admit_share
    reason = Note(Kind.FUNDED, exits=policy.settings, share=share, quality=policy.quality, counted=search.counted)
    return Choice(reason, share, policy, funding.bill_usd)


def _planned(search: Search, choice: Choice, shared: bool) -> Loop:
    """The loop as the saved sheet has it, with a spending cap where its gate needs one."""
    _, admitted, policy, budget = choice
    loop = search.loop(policy.settings if policy else {})
    changes: dict[str, Any] = {} if admitted is None else {"admit_share": admitted}
    changes |= {"monthly_budget_usd": search.idle_usd if budget is None else budget} if shared else {}
    loop = loop.what_if(search.rows, **changes)
    needs_cap = policy and search.basis == "expected" and loop.billing.on() > or_nan(loop.task.monthly_budget_usd)
    return loop.what_if(hand_over_at_budget=True) if needs_cap or search.sheet.hand_over_at_budget else loop


def _saved(search: Search, loop: Loop) -> Task:
    """With the limits of the search where the plan stays below them, so that more money can buy more."""
    task, most_wrong = loop.task, search.most_wrong()
    first_clock = task.search_time_budget_ms or search.task.time_budget_ms
    return task.replace(
        search_max_attempts=search.top_cap
        if task.cap < search.top_cap or task.evaluate != search.task.evaluate
        else None,
        search_time_budget_ms=first_clock if first_clock != task.time_budget_ms else None,
        search_admit_share=search.task.admit_share if task.admit_share < search.task.admit_share else None,
        search_wrong_rate=most_wrong if loop.outcome.wrong_rate + 1e-9 < most_wrong < math.inf else None,
    )


def _cautions(search: Search, policy: Policy, loop: Loop, planned: Forecast) -> Iterator[Note]:
    task, value = search.task, policy.net_value_usd
    if unknown := [gate for gate in Gates.of(loop) if gate.status == "unknown"]:
        yield Note(
            Kind.UNCHECKED_GATES, gates=[Note(Kind.UNCHECKED, gate=one.gate, detail=one.detail) for one in unknown]
        )
    if planned.extrapolated:
        passes = planned.ranges["pass_rate"]
        yield Note(Kind.RESTS_ON_EXTRAPOLATION, low=passes.p05, high=passes.p95)
    if (planned.chance_of_hand_over or 0) >= NOTABLE_CHANCE:
        yield Note(Kind.CAP_MAY_BE_REACHED, chance=planned.chance_of_hand_over)
    if task.min_pass_rate and not policy.reaches(task.min_pass_rate):
        yield Note(Kind.MINIMUM_NOT_REACHED, least=task.min_pass_rate, rate=policy.pass_rate)
    if (paired := search.evidence.paired) and len(comparable(paired)) == 1:
        shared = max(len(paired.rows([0, other])) for other in range(1, len(paired.models)))
        yield Note(Kind.TOO_FEW_SHARED, shared=shared, least=MIN_SHARED, models=list(paired.models))
    if (optimism := search.optimism(policy.settings)) != Optimism():
        flattering = {
            "rate": (policy.pass_rate or 0) + optimism.passed,
            "usd": policy.cost_per_run_usd / optimism.cost_factor,
        }
        yield Note(Kind.CROSS_VALIDATED, **flattering)
    if value is None and (task.wrong_cost_usd is not None or (task.worth_usd and task.person_cost_usd)):
        yield Note(Kind.VALUE_INCOMPLETE)
    if value is not None and search.counted == "passed":
        yield Note(Kind.PASSES_TAKEN_AS_RIGHT)
    if value is not None and value < -(task.person_cost_usd or 0):
        yield Note(Kind.PEOPLE_ARE_BETTER)


def _losses(search: Search, after: Billing, before: Billing, shared: bool) -> Iterator[Note]:
    """What a saving may cost, beyond the results that the answer counts."""
    more, budget = after.more_for_people(before), after.task.monthly_budget_usd
    saved, needed = before.on("expected") - after.on("expected"), before.on(search.basis)
    if not shared and needed > or_nan(budget) and or_nan(more["people_usd"]) > saved > 0:
        yield Note(Kind.PEOPLE_COST_MORE, old=budget, new=needed, saved=saved, **more)
    doubtful = before.outcome.doubtful_rate - after.outcome.doubtful_rate
    if search.counted == "correct" and doubtful > WITHIN and after.runs > 0:
        yield Note(Kind.MAY_LOSE_RESULTS, results=doubtful * after.runs)


def _answer(search: Search, choice: Choice, planned: Forecast, loop: Loop, before: Loop) -> Note:
    bill, was = or_nan(planned.monthly_cost_usd.expected), before.billing.on("expected")
    if not choice.policy:
        saved = was - search.idle_usd if choice.admitted == 0 else 0
        # Plain code, or a loop that cannot be trusted, is no matter of money.
        for_money = saved > 0 and choice.reason.kind is not Kind.NO_LOOP
        people = loop.billing.more_for_people(before.billing) if for_money else {"people": None, "people_usd": None}
        return Note(Kind.NOT_RUN, reason=choice.reason, usd=saved if saved > 0 else None, **people)
    task, correct = planned.inputs, search.counted == "correct"
    results, had = (
        or_nan(planned.correct_per_month if correct else planned.passed_per_month),
        before.billing.results(correct),
    )
    figures = {"usd": bill, "results": results, "counted": search.counted, "share": choice.policy.quality}
    per_month = task.monthly_volume is not None
    outcome = (
        Note(Kind.A_MONTH, **figures) if per_month else Note(Kind.A_RUN, **figures | {"usd": planned.cost_per_run_usd})
    )
    how = {
        "exits": choice.policy.settings,
        "share": task.admit_share if task.admit_share < 1 else None,
        "cap": task.monthly_budget_usd if task.hand_over_at_budget else None,
        "outcome": outcome,
        "model": None if "swap_model" in choice.policy.settings else next(iter(choice.policy.models or ()), None),
    }
    if not per_month or (abs(bill - was) <= SAME_COST * was and abs(results - had) <= had / 1000):
        same = not choice.policy.changes and task.hand_over_at_budget == before.task.hand_over_at_budget
        return Note(Kind.KEEP if same else Kind.RUN_WITH, **how, change=Note(Kind.AS_TODAY) if per_month else None)
    people, same = loop.billing.more_for_people(before.billing), abs(results - had) <= 0.5
    change = Note(Kind.AGAINST_TODAY, usd=bill - was, results=None if same else results - had, same=same, **people)
    return Note(Kind.RUN_WITH, **how, change=change)


def _others(search: Search, policies: list[Policy]) -> tuple[Policy, ...]:
    if search.ladders:
        singles = (each for each in policies if "swap_model" in each.settings and len(set(each.models or ())) == 1)
        return tuple({(each.models or ())[:1]: each for each in sorted(singles, key=plainness)}.values())
    any_cap = {"max_attempts": None}
    return tuple(each for each in policies if each.settings | any_cap == search.exits | any_cap)


def _on_other_inputs(found: Forecast, optimism: Optimism) -> Forecast:
    """The forecast, less what choosing its models on these very inputs flatters it by."""
    if optimism == Optimism():
        return found

    def less(value: float | None, share: float, of: float | None = 1.0) -> float:
        return max(or_nan(value) - share * or_nan(of), 0.0) if value is not None else math.nan

    factor, runs, ranges = optimism.cost_factor, found.runs_per_month, found.ranges
    draws = None if found.bill_draws is None else found.bill_draws * factor
    return replace(
        found,
        pass_rate=less(found.pass_rate, optimism.passed),
        correct_rate=less(found.correct_rate, optimism.right),
        passed_per_month=less(found.passed_per_month, optimism.passed, runs),
        correct_per_month=less(found.correct_per_month, optimism.right, runs),
        cost_per_run_usd=product(found.cost_per_run_usd, factor),
        monthly_cost_usd=Bill.of(product(found.monthly_cost_usd.expected, factor), draws),
        bill_draws=draws,
        ranges=ranges
        | {"pass_rate": Range(*(less(end, optimism.passed) for end in ranges["pass_rate"].ends))}
        | {"cost_per_run_usd": Range(*(end * factor for end in ranges["cost_per_run_usd"].ends))},
    )


def _task_plan(search: Search, choice: Choice, shared: bool, with_rescues: bool) -> TaskPlan:
    today, policy, loop = search.today, choice.policy, _planned(search, choice, shared)
    own = ("monthly_budget_usd", "hand_over_at_budget", "admit_share")
    before, planned = today.what_if(search.rows, **{name: getattr(search.sheet, name) for name in own}), forecast(loop)
    planned = _on_other_inputs(planned, search.optimism(policy.settings)) if policy else planned
    weighed = search.policies if policy or not no_policy(search, shared=False) else []
    cautions = (
        [*_losses(search, loop.billing, before.billing, shared), *_cautions(search, policy, loop, planned)]
        if policy
        else []
    )
    retries = advice(attempts_of(today))
    if retries and retries.kind is not Kind.RETRIES_LIFT and policy and loop.task.cap < today.task.cap:
        cautions.insert(0, Note(Kind.TODAY, advice=retries))
    return TaskPlan(
        answer=_answer(search, choice, planned, loop, before),
        admit_share=choice.admitted,
        basis=loop.billing.basis,
        bill_on_basis_usd=search.idle_usd if choice.admitted == 0 else loop.billing.on(),
        today_monthly_cost_usd=before.billing.on("expected"),
        quality=search.counted,
        reason=choice.reason,
        cautions=tuple(cautions),
        rescues=rescues(before.what_if(monthly_budget_usd=LARGEST) if shared else before) if with_rescues else (),
        today=search.policy(today, search.exits) if weighed else None,
        frontier=tuple(frontier([each for each in weighed if each.fits], lambda each: each.cost_per_run_usd)),
        chosen=policy,
        others=_others(search, weighed),
        planned=_saved(search, loop),
        forecast=planned,
    )


def _searches(inputs: Inputs, max_attempts: int | None, shared: bool) -> list[Search]:
    check_names(task for task, _ in inputs)
    return [Search.of(task, evidence, max_attempts, shared) for task, evidence in inputs]


def _shared(searches: list[Search], left_out: list[Choice | None]) -> SharedBudget:
    pairs = list(zip(searches, left_out, strict=True))
    for search, why in pairs:
        if why and search.task.must_serve and why.reason.kind is not Kind.NO_LOOP:
            raise InputError(Note(Kind.MUST_SERVE, task=search.task.task, reason=why.reason))
    fixed_usd = sum(each.idle_usd for each, why in pairs if why)
    reasons = {each.task.task: why.reason for each, why in pairs if why}
    losing = (each.task for each, why in pairs if not why and each.people_are_better)
    reasons |= {task.task: Note(Kind.PEOPLE_ARE_BETTER) for task in losing if not task.must_serve}
    return SharedBudget([each for each, why in pairs if not why], fixed_usd, reasons)


def shared_budget(inputs: Inputs) -> SharedBudget:
    searches = _searches(inputs, None, shared=True)
    return _shared(searches, [no_policy(search, shared=True) for search in searches])


def advised(task: Task, evidence: Evidence, quick: bool) -> TaskPlan:
    """One task within its own budget, without its ways out."""
    search = Search.of(task, evidence, None, shared=False, quick=quick)
    return _task_plan(search, no_policy(search, shared=False) or own_best(search), shared=False, with_rescues=False)


def plan(
    inputs: Inputs, budget: float | None = None, max_attempts: int | None = None, with_rescues: bool = True
) -> Plan:
    searches, portfolio = _searches(inputs, max_attempts, shared=budget is not None), None
    if budget is None:
        choices = (no_policy(search, shared=False) or own_best(search) for search in searches)
    else:
        left_out = [no_policy(search, shared=True) for search in counted(searches)]
        portfolio = _shared(searches, left_out).share(budget)
        funded = {each.task: each for each in portfolio.funded}
        pairs = zip(searches, left_out, strict=True)
        choices = (why or _funded(search, funded.get(search.task.task)) for search, why in pairs)
    chosen = zip(counted(searches), choices, strict=True)
    plans = tuple(_task_plan(search, choice, budget is not None, with_rescues) for search, choice in chosen)
    return Plan(plans, total_of([each.forecast for each in plans], budget), portfolio)
