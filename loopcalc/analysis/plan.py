"""Which exits, and who gets the money? A plan's figures are the forecasts of the sheet that it saves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopcalc import words
from loopcalc.analysis import gates, portfolio
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.forecast import Bill, Forecast, Total, advice_on, forecast, total_of
from loopcalc.analysis.noise import wilson
from loopcalc.analysis.policy import WITHIN, Policy, Search, frontier, good_enough, most_valuable
from loopcalc.analysis.portfolio import Grant, Market, Portfolio
from loopcalc.analysis.rescues import Rescue, rescues
from loopcalc.analysis.result import Result, Results, unlisted
from loopcalc.errors import InputError
from loopcalc.model.case import Case
from loopcalc.model.runs import optional
from loopcalc.model.task import Basis, Task

NO_LOOP = "No loop"


@dataclass(frozen=True)
class TaskPlan(Result):
    task: str
    max_attempts: int | None
    time_budget_ms: float | None
    time_budget_mode: str
    min_score: float | None
    min_gain: float | None
    evaluate: str
    admit_share: float | None
    """0 for a task that gets nothing; None where too little is known to plan."""
    passed_per_month: float | None
    correct_per_month: float | None
    pass_rate: float | None
    correct_rate: float | None
    cost_per_passed_usd: float | None
    cost_per_correct_usd: float | None
    latency_p95_ms: float | None
    monthly_cost_usd: Bill
    basis: Basis
    bill_on_basis_usd: float | None
    today_monthly_cost_usd: float | None
    quality: str
    """What the search counted: ``correct`` or ``passed`` results."""
    reason: str
    cautions: tuple[str, ...]
    extrapolated: bool
    rescues: tuple[Rescue, ...]
    today: Policy | None
    frontier: tuple[Policy, ...]
    chosen: Policy | None = unlisted()
    others: tuple[Policy, ...] = unlisted()
    """Each cap under today's other exits, whether or not it meets the limits."""
    forecast: Forecast = unlisted()
    planned: Task = unlisted()


@dataclass(frozen=True)
class Plan(Results[TaskPlan]):
    total: Total
    portfolio: Portfolio | None

    @property
    def sheet(self) -> list[Task]:
        """The planned tasks, for ``write_tasks``."""
        return [each.planned for each in self.tasks]


def _searches(cases: Sequence[Case], max_attempts: int | None, shared: bool) -> list[Search]:
    """A search for each task. Under a shared budget a task has none of its own, and may admit everything."""
    found = []
    for case in cases:
        if max_attempts:
            highest = case.replace(max_attempts=max_attempts)
            case = case if case.settled()[0].max_attempts else highest
        if shared:
            # Rates measured on the likely failures say nothing about admitting more than those.
            most = case.task.admit_share if case.task.admitted_pass_rates else 1.0
            case = case.replace(monthly_budget_usd=None, hand_over_at_budget=None, admit_share=most)
        found.append(Search(case, max_attempts or case.settled()[0].max_attempts or 1))
    return found


def _barred(search: Search, shared: bool) -> tuple[str, float | None] | None:
    """Why the task gets no policy, and its admitted share: 0 for nothing, None for unknown."""
    checks = gates.four_gates(search.today)
    for gate in checks[:2]:
        if gate.status == "fail":
            return f"{NO_LOOP}: it fails the {gate.gate} gate, so {gates.WAYS_OUT[gate.gate]}.", 0.0
    if not search.task.admit_share:
        return "The sheet admits none of its items.", 0.0
    nothing = 0.0 if shared else None
    unknown = [gate for gate in checks[: 3 + search.today.table.unpriced] if gate.status == "unknown"]
    if shared and unknown:
        return f"Not funded while its {unknown[0].gate} gate is unknown: {unknown[0].detail}.", 0.0
    if not search.policies or (shared and search.task.monthly_volume is None):
        return (
            f"Too little is known: a plan needs max_attempts, pass rates{', a volume' * shared} and costs.",
            nothing,
        )
    if not any(policy.fits_latency for policy in search.policies):
        return "No cap or clock meets the tolerated wait: see the rescues.", 0.0
    return None


def _own_best(search: Search) -> tuple[Policy | None, float, str]:
    """The best policy within the task's own limits, its admitted share, and the reason."""
    task, kind = search.task, search.counted
    by_value = search.policies[0].net_value_usd is not None
    choose = most_valuable if by_value else good_enough
    chosen = search.settle(
        lambda policies: choose([each for each in policies if each.fits_latency and each.fits_budget])
    )
    if chosen and by_value:
        value = words.usd(chosen[0].net_value_usd)
        return (
            chosen[0],
            task.admit_share,
            f"{chosen[0].described} has the highest net value within the limits, {value} a run.",
        )
    if chosen:
        policy, best = chosen
        near = (
            "the best"
            if policy.quality >= best.quality - 5e-4
            else f"within a point of the best ({words.percent(best.quality)})"
        )
        gives = f"{words.percent(policy.quality)} {kind}, {near} that the limits allow"
        return policy, task.admit_share, f"{policy.described} is the cheapest way to {gives}."

    def results_per_dollar(policy: Policy) -> tuple[float, bool]:
        per_dollar = policy.quality / max((policy.bill_usd or 0) - portfolio.idle_cost(search), 1e-12)
        return float(f"{per_dollar:.3g}"), not policy.settings["time_budget_ms"]

    timely = search.settle(
        lambda policies: sorted((p for p in policies if p.fits_latency), key=results_per_dollar)[-1:]
    )
    if task.must_serve or not timely:
        return None, 0.0, "No policy serves every item within the limits: see the rescues."
    policy = timely[0]
    admit = portfolio.share_within(search.estimate(policy.settings), task.monthly_budget_usd or 0)
    return (
        policy,
        admit,
        f"The budget cannot serve every item; {policy.described.lower()} gives the most {kind} results for it.",
    )


def _noise(search: Search, policy: Policy) -> str | None:
    """Whether the runs behind a choice are too few to tell it from its neighbours."""
    runs = search.today.runs
    fitting = [each for each in search.policies if each.fits_latency and each.fits_budget]
    if not runs or len(fitting) < 2:
        return None
    lost = max(max(each.quality for each in fitting) - policy.quality, 0)
    lower = [each.quality for each in fitting if each.settings["max_attempts"] < policy.settings["max_attempts"]]
    few = f"With {words.some(runs, 'run')}"
    if lower and wilson(max(policy.quality - max(lower), 0), runs)[0] < WITHIN:
        return f"{few}, its gain over a lower cap may be noise."
    if 0 < lost <= WITHIN + 1e-9 or (not lost and policy.settings["max_attempts"] < search.top_cap):
        most = wilson(lost, runs)[1]
        return f"{few} this may be noise: it could lose up to {words.points(most)}." if most > WITHIN else None
    return None


def _cautions(search: Search, policy: Policy, estimate: Estimate, planned: Forecast) -> Iterator[str]:
    task, value = search.task, policy.net_value_usd
    if unknown := [gate.gate for gate in gates.four_gates(estimate) if gate.status == "unknown"]:
        yield f"The sheet lacks inputs to check this against {words.listed(unknown)}."
    if planned.extrapolated:
        found = planned.ranges["pass_rate"]
        span = f"{words.percent(found.p05)} to {words.percent(found.p95)}"
        yield f"This rests on extrapolated attempts (pass rate {span}): pilot it first."
    if noise := _noise(search, policy):
        yield noise
    if (policy.wrong_rate or 0) > search.today.wrong_rate + WITHIN:
        rates = f"{words.percent(policy.wrong_rate)} of runs, against {words.percent(search.today.wrong_rate)} today"
        yield f"It delivers more wrong answers: {rates}."
    if value is None and (task.worth_usd or task.wrong_cost_usd):
        yield "Net value is the goal only once worth_usd, person_cost_usd and wrong_cost_usd are all given."
    if value is not None and not search.measures_correct:
        yield "The judge's error is unknown, so this net value counts every pass as right."
    if value is not None and value < -(task.person_cost_usd or 0):
        yield "Handing every item to a person is worth more than any policy."


def _task_plan(
    search: Search,
    before: Estimate,
    policy: Policy | None,
    admit: float | None,
    reason: str,
    shared: bool,
    ways_out: tuple[Rescue, ...],
) -> TaskPlan:
    today, policy = search.today, policy if admit else None
    settings = policy.settings if policy else {}
    share = {} if admit is None else {"admit_share": admit}
    estimate = search.estimate(settings | share)
    bill = optional(estimate.bill(estimate.basis))
    task = estimate.task.replace(basis=estimate.basis, **({"monthly_budget_usd": bill} if shared else {}))
    planned = forecast(estimate)
    idle = admit == 0
    idle_usd = portfolio.idle_cost(search)
    weighed = search.policies if policy or _barred(search, shared=False) is None else []
    fitting = [each for each in weighed if each.fits_latency and each.fits_budget]
    notes = list(_cautions(search, policy, estimate, planned)) if policy else []
    if today.judged and (advice := advice_on(today)) and "nothing" in advice:
        notes.insert(0, f"Today: {advice[0].lower()}{advice[1:]}")
    same = {"time_budget_ms": None, "min_gain": today.task.min_gain, "min_score": today.task.min_score}
    today_settings = {name: getattr(today.task, name) for name in ("max_attempts", *same)}
    return TaskPlan(
        task=task.task,
        max_attempts=task.max_attempts if policy else None,
        time_budget_ms=task.time_budget_ms if policy else None,
        time_budget_mode=task.time_budget_mode,
        min_score=task.min_score,
        min_gain=task.min_gain,
        evaluate=task.evaluate,
        admit_share=admit,
        passed_per_month=0.0 if idle else planned.passed_per_month,
        correct_per_month=0.0 if idle else planned.correct_per_month,
        pass_rate=None if idle else planned.pass_rate,
        correct_rate=None if idle else planned.correct_rate,
        cost_per_passed_usd=None if idle else planned.cost_per_passed_usd,
        cost_per_correct_usd=None if idle else planned.cost_per_correct_usd,
        latency_p95_ms=None if idle else planned.latency_ms.p95,
        monthly_cost_usd=Bill(idle_usd, idle_usd, idle_usd) if idle else planned.monthly_cost_usd,
        basis=estimate.basis,
        bill_on_basis_usd=idle_usd if idle else bill,
        today_monthly_cost_usd=optional(before.bill("expected")),
        quality=search.counted,
        reason=reason,
        cautions=tuple(notes),
        extrapolated=bool(policy) and planned.extrapolated,
        rescues=ways_out,
        today=search.policy(today, today_settings, exact=True) if weighed else None,
        frontier=tuple(frontier(fitting, lambda each: each.cost_per_run_usd)),
        chosen=policy,
        others=tuple(each for each in weighed if same.items() <= each.settings.items()),
        forecast=planned,
        planned=task,
    )


def _market(found: Sequence[Search]) -> Market:
    barred = [_barred(search, shared=True) for search in found]
    for search, why in zip(found, barred, strict=True):
        if why and search.case.task.must_serve and not why[0].startswith(NO_LOOP):
            raise InputError(f"{search.case.task.task} must be served, but no budget can do it. {why[0]}")
    fixed = sum(portfolio.idle_cost(search) for search, why in zip(found, barred, strict=True) if why)
    return Market([search for search, why in zip(found, barred, strict=True) if not why], fixed)


def market(cases: Sequence[Case]) -> Market:
    """For trying many budgets on one search."""
    return _market(_searches(cases, None, shared=True))


def _granted(search: Search, grant: Grant | None) -> tuple[Policy | None, float, str]:
    if grant is None:
        return None, 0.0, "Not funded: other tasks give more for the money."
    items = "every item" if grant.admit_share == 1 else f"{words.percent(grant.admit_share)} of the items"
    gives = f"{words.percent(grant.policy.quality)} {search.counted}"
    return (
        grant.policy,
        grant.admit_share,
        f"{grant.policy.described} for {items} gives {gives}, the best use of the money.",
    )


def plan(
    cases: Sequence[Case],
    budget: float | None = None,
    max_attempts: int | None = None,
    with_rescues: bool = True,
) -> Plan:
    found = _searches(cases, max_attempts, shared=budget is not None)
    shared = None if budget is None else _market(found).share(budget)
    grants = {grant.task: grant for grant in shared.grants} if shared else {}
    plans = []
    for search, case in zip(found, cases, strict=True):
        choice: tuple[Policy | None, float | None, str]
        if why := _barred(search, shared is not None):
            choice = None, why[1], why[0]
        else:
            choice = _granted(search, grants.get(case.task.task)) if shared else _own_best(search)
        (policy, admit, reason), before = choice, Estimate.of(case) if shared else search.today
        ways_out = rescues(before) if with_rescues else ()
        plans.append(_task_plan(search, before, policy, admit, reason, shared is not None, ways_out))
    return Plan(tuple(plans), total_of([each.forecast for each in plans], budget), shared)
