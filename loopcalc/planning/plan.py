"""Which exits, and who gets the money? A plan's figures are the forecasts of the sheet that it saves."""

from collections.abc import Iterator
from typing import NamedTuple

from loopcalc.errors import InputError
from loopcalc.model.evidence import Inputs
from loopcalc.model.runs import optional
from loopcalc.model.task import Basis, Task, check_names
from loopcalc.notes import Kind, Note
from loopcalc.planning.billing import idle_usd
from loopcalc.planning.forecast import Bill, Forecast, Total, advice, attempts_of, forecast, total_of
from loopcalc.planning.gates import Gates
from loopcalc.planning.loop import Loop, loops
from loopcalc.planning.policy import WITHIN, Policy, Search, frontier, good_enough, most_valuable
from loopcalc.planning.sampling import wilson
from loopcalc.planning.shared_budget import Funding, Portfolio, SharedBudget
from loopcalc.planning.ways_out import Rescue, rescues
from loopcalc.results import Result, Results, unlisted, via


class TaskPlan(Result):
    task: str = via("planned.task")
    max_attempts: int | None = via(lambda self: self.chosen and self.planned.max_attempts)
    time_budget_ms: float | None = via(lambda self: self.chosen and self.planned.time_budget_ms)
    time_budget_mode: str = via("planned.time_budget_mode")
    min_score: float | None = via("planned.min_score")
    min_gain: float | None = via("planned.min_gain")
    evaluate: str = via("planned.evaluate")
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
    basis: Basis = via("planned.basis")
    bill_on_basis_usd: float | None
    today_monthly_cost_usd: float | None
    quality: str
    """What the search counted: ``correct`` or ``passed`` results."""
    reason: Note
    cautions: tuple[Note, ...]
    warnings: tuple[Note, ...] = via("forecast.warnings")
    extrapolated: bool = via(lambda self: bool(self.chosen) and self.forecast.extrapolated)
    rescues: tuple[Rescue, ...]
    today: Policy | None
    frontier: tuple[Policy, ...]
    chosen: Policy | None = unlisted()
    others: tuple[Policy, ...] = unlisted()
    """Each cap under today's other exits, whether or not it meets the limits."""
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


class Choice(NamedTuple):
    reason: Note
    admitted: float | None = 0.0
    policy: Policy | None = None


def _searches(inputs: Inputs, max_attempts: int | None, shared: bool) -> list[Search]:
    """A search for each task. Under a shared budget a task has none of its own, and may admit everything."""
    check_names(task for task, _ in inputs)
    found = []
    for task, evidence in inputs:
        task = evidence.with_exits(task)[0]
        highest = task.replace(max_attempts=max_attempts) if max_attempts else task
        task = task if task.max_attempts else highest
        if shared:
            # Rates measured on the likely failures say nothing about admitting more than those.
            most = task.admit_share if task.admitted_pass_rates else 1.0
            task = task.replace(monthly_budget_usd=None, hand_over_at_budget=None, admit_share=most)
        found.append(Search(task, evidence, highest.cap))
    return found


def _no_policy(search: Search, shared: bool, with_rescues: bool = True) -> Choice | None:
    """Why no policy can be chosen for the task, if that is so."""
    gates = Gates.of(search.today)
    for gate in (gates.deterministic, gates.evaluability):
        if gate.status == "fail":
            return Choice(Note(Kind.NO_LOOP, gate=gate.gate, instead=gate.way_out))
    if not search.task.admit_share:
        return Choice(Note(Kind.NONE_ADMITTED))
    for gate in gates if shared else ():
        # A task has no budget of its own here, so only a missing price counts against its cost gate.
        if gate.status == "unknown" and (gate is not gates.cost or search.today.table.unpriced):
            return Choice(Note(Kind.GATE_UNKNOWN, gate=gate.gate, detail=gate.detail))
    if not search.policies or (shared and search.task.monthly_volume is None):
        return Choice(Note(Kind.TOO_LITTLE_KNOWN, volume=shared), 0.0 if shared else None)
    too_slow = not any(policy.fits_latency for policy in search.policies)
    return Choice(Note(Kind.TOO_SLOW, rescues=with_rescues)) if too_slow else None


def _own_best(search: Search, with_rescues: bool) -> Choice:
    """The best policy within the task's own limits."""
    task, counted = search.task, search.counted
    choose = good_enough if search.policies[0].net_value_usd is None else most_valuable
    if chosen := search.settle(lambda policies: choose([each for each in policies if each.fits])):
        policy, best = chosen[0], chosen[-1].quality
        kind = (
            Kind.MOST_VALUABLE
            if choose is most_valuable
            else Kind.NEARLY_BEST
            if policy.quality < best - 5e-4
            else Kind.BEST
        )
        reason = Note(
            kind, exits=policy.settings, value=policy.net_value_usd, quality=policy.quality, counted=counted, best=best
        )
        return Choice(reason, task.admit_share, policy)

    def results_per_dollar(policy: Policy) -> tuple[float, bool]:
        per_dollar = policy.quality / max((policy.bill_usd or 0) - idle_usd(task), 1e-12)
        return float(f"{per_dollar:.3g}"), not policy.settings["time_budget_ms"]

    timely = search.settle(
        lambda policies: sorted((p for p in policies if p.fits_latency), key=results_per_dollar)[-1:]
    )
    if task.must_serve or not timely:
        return Choice(Note(Kind.CANNOT_SERVE_ALL, rescues=with_rescues))
    admitted, _ = search.share_within(timely[0], task.monthly_budget_usd or 0)
    return Choice(
        Note(Kind.PART_SERVED, exits=timely[0].settings, counted=counted), admitted, timely[0] if admitted else None
    )


def _funded(search: Search, funding: Funding | None) -> Choice:
    if funding is None:
        return Choice(Note(Kind.NOT_FUNDED))
    policy, share = funding.policy, funding.admit_share
    return Choice(
        Note(Kind.FUNDED, exits=policy.settings, share=share, quality=policy.quality, counted=search.counted),
        share,
        policy,
    )


def _noise(search: Search, policy: Policy) -> Iterator[Note]:
    """Whether the runs behind a choice are too few to tell it from its neighbours."""
    runs, cap = search.today.table.measured_runs, policy.settings["max_attempts"]
    fitting = [each for each in search.policies if each.fits]
    if not runs or len(fitting) < 2:
        return
    lost = max(max(each.quality for each in fitting) - policy.quality, 0)
    lower = [each.quality for each in fitting if each.settings["max_attempts"] < cap]
    if lower and wilson(max(policy.quality - max(lower), 0), runs)[0] < WITHIN:
        yield Note(Kind.GAIN_MAY_BE_NOISE, runs=runs)
    elif (0 < lost <= WITHIN + 1e-9 or (not lost and cap < search.top_cap)) and wilson(lost, runs)[1] > WITHIN:
        yield Note(Kind.MAY_LOSE, runs=runs, loss=wilson(lost, runs)[1])


def _cautions(search: Search, policy: Policy, loop: Loop, planned: Forecast) -> Iterator[Note]:
    task, value, wrong_today = search.task, policy.net_value_usd, search.today.outcome.wrong_rate
    if unknown := Gates.of(loop).named("unknown"):
        yield Note(Kind.UNCHECKED_GATES, gates=unknown)
    if planned.extrapolated:
        yield Note(
            Kind.RESTS_ON_EXTRAPOLATION, low=planned.ranges["pass_rate"].p05, high=planned.ranges["pass_rate"].p95
        )
    yield from _noise(search, policy)
    if (policy.wrong_rate or 0) > wrong_today + WITHIN:
        yield Note(Kind.MORE_WRONG, rate=policy.wrong_rate, today=wrong_today)
    if value is None and (task.worth_usd or task.wrong_cost_usd):
        yield Note(Kind.VALUE_INCOMPLETE)
    if value is not None and search.counted == "passed":
        yield Note(Kind.PASSES_TAKEN_AS_RIGHT)
    if value is not None and value < -(task.person_cost_usd or 0):
        yield Note(Kind.PEOPLE_ARE_BETTER)


def _task_plan(search: Search, choice: Choice, before: Loop, shared: bool, with_rescues: bool) -> TaskPlan:
    today, (reason, admitted, policy) = search.today, choice
    loop = search.loop((policy.settings if policy else {}) | ({} if admitted is None else {"admit_share": admitted}))
    bill, planned = loop.billing.on(), forecast(loop)
    weighed = search.policies if policy or not _no_policy(search, shared=False) else []
    cautions = list(_cautions(search, policy, loop, planned)) if policy else []
    if (retries := advice(attempts_of(today))) and retries.kind is not Kind.RETRIES_LIFT:
        cautions.insert(0, Note(Kind.TODAY, advice=retries))
    exits = {name: getattr(search.task, name) for name in ("max_attempts", "time_budget_ms", "min_gain", "min_score")}
    return TaskPlan(
        admit_share=admitted,
        bill_on_basis_usd=idle_usd(search.task) if admitted == 0 else bill,
        today_monthly_cost_usd=before.billing.on("expected"),
        quality=search.counted,
        reason=reason,
        cautions=tuple(cautions),
        rescues=rescues(before) if with_rescues else (),
        today=search.policy(today, exits, exact=True) if weighed else None,
        frontier=tuple(frontier([each for each in weighed if each.fits], lambda each: each.cost_per_run_usd)),
        chosen=policy,
        others=tuple(
            each
            for each in weighed
            if each.settings | {"max_attempts": 0} == exits | {"max_attempts": 0, "time_budget_ms": None}
        ),
        planned=loop.task.replace(
            basis=loop.billing.basis, **({"monthly_budget_usd": optional(bill)} if shared else {})
        ),
        forecast=planned,
    )


def _shared(searches: list[Search], left_out: list[Choice | None]) -> SharedBudget:
    pairs = list(zip(searches, left_out, strict=True))
    for search, why in pairs:
        if why and search.task.must_serve and why.reason.kind is not Kind.NO_LOOP:
            raise InputError(Note(Kind.MUST_SERVE, task=search.task.task, reason=why.reason))
    return SharedBudget(
        [each for each, why in pairs if not why], sum(idle_usd(each.task) for each, why in pairs if why)
    )


def shared_budget(inputs: Inputs) -> SharedBudget:
    searches = _searches(inputs, None, shared=True)
    return _shared(searches, [_no_policy(search, shared=True) for search in searches])


def plan(
    inputs: Inputs, budget: float | None = None, max_attempts: int | None = None, with_rescues: bool = True
) -> Plan:
    searches, portfolio, plans = _searches(inputs, max_attempts, shared=budget is not None), None, []
    if budget is None:
        for search in searches:
            choice = _no_policy(search, False, with_rescues) or _own_best(search, with_rescues)
            plans.append(_task_plan(search, choice, search.today, False, with_rescues))
    else:
        left_out = [_no_policy(search, True, with_rescues) for search in searches]
        portfolio = _shared(searches, left_out).share(budget)
        funded = {each.task: each for each in portfolio.funded}
        for search, why, before in zip(searches, left_out, loops(inputs), strict=True):
            plans.append(
                _task_plan(search, why or _funded(search, funded.get(search.task.task)), before, True, with_rescues)
            )
    return Plan(tuple(plans), total_of([each.forecast for each in plans], budget), portfolio)
