"""One task's month: plan against actual, the gates on measured values, exits, drift and the outlook."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopcalc.logs import observe
from loopcalc.logs.ledger import Ledger
from loopcalc.model import costs
from loopcalc.model.evidence import Evidence
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.replay import Replay
from loopcalc.model.runs import optional
from loopcalc.model.task import Task
from loopcalc.notes import Doubt, Kind, Note
from loopcalc.planning.forecast import Bill, attempts_of, forecast
from loopcalc.planning.gates import Gate, Status, in_doubt
from loopcalc.planning.loop import Loop
from loopcalc.planning.plan import TaskPlan, plan
from loopcalc.planning.uncertainty import doubted
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.reporting import variance
from loopcalc.reporting.drift import Drift, drift
from loopcalc.reporting.outlook import Outlook, outlook
from loopcalc.results import Result, product, ratio, unlisted, via

OFTEN = 0.2
ALREADY_IN_THE_LOG = (
    *("admit_share", "admitted_pass_rates", "bypass_cost_usd", "precheck_share", "cache_hit_share", "stall_rate"),
    *("price_factor", "time_factor", "swap_model", "samples_per_attempt", "monthly_volume_p05", "monthly_volume_p95"),
)
MEANINGS = {"cap": Kind.CAP_KEEPS_FIRING, "time_budget": Kind.CLOCK_KEEPS_FIRING, "no_progress": Kind.RETRIES_STALL}


class Held(Result):
    """The last report's range for this month, and whether the month's spend fell inside it."""

    p05: float
    p95: float
    held: bool

    @classmethod
    def of(cls, bill: Bill | None, spent: float | None) -> Held | None:
        if bill is None or bill.p05 is None or bill.p95 is None or spent is None:
            return None
        return cls(bill.p05, bill.p95, bill.p05 <= spent <= bill.p95)


class TaskMonth(Result):
    task: str = via("on_sheet.task")
    planned_cost_usd: float | None
    actual_cost_usd: float | None
    """Of the priced calls; unknown if none was, or if the log lacks the task."""
    in_log: bool
    variance_usd: dict[str, float] | None
    projected_cost_usd: float | None
    monthly_budget_usd: float | None = via("outlook.monthly_budget_usd")
    over_budget: bool | None
    unpriced_calls: int
    planned_runs: float | None
    runs: int
    mean_attempts: float | None
    pass_rate: float | None = via(lambda self: self.exits and self.exits["quality"])
    cost_per_passed_usd: float | None
    cost_per_correct_usd: float | None
    planned_verdict: str = via("on_sheet.verdict")
    planned_failed_gates: tuple[str, ...] = via("on_sheet.failed_gates")
    verdict: str | None = via("as_run.verdict")
    failed_gates: tuple[str, ...] = via(lambda self: self.as_run.failed_gates if self.as_run else ())
    verdict_changed: bool = via(
        lambda self: (
            bool(self.as_run) and (self.verdict, self.failed_gates) != (self.planned_verdict, self.planned_failed_gates)
        )
    )
    gates: tuple[Gate, ...] = via(lambda self: self.as_run.gates if self.as_run else ())
    exits: dict[str, float] | None
    last_month_exits: dict[str, float] | None
    exits_meaning: Note | None = via(lambda self: self.exits and _meaning(self.exits))
    drift: tuple[Drift, ...]
    next_month_cost_usd: Bill = via("outlook.monthly_cost_usd")
    next_month_chance_over_budget: float | None = via("outlook.chance_over_budget")
    spend_changed_on: str | None = via(lambda self: self.outlook.since and self.outlook.since.isoformat())
    price_change: float = unlisted()
    """What next month's prices add to the same calls, as a share."""
    last_forecast: Held | None
    advice: Note | None = via("best.answer")
    own_columns: dict[str, str] = via("on_sheet.own_columns")
    as_planned: dict[str, Any] = unlisted()
    """The sheet's figures for a run and its first attempt."""
    history: LoggedRuns | None = unlisted()
    """The runs of this month and the earlier ones."""
    compared: bool = unlisted()
    """Whether the month before had runs."""
    on_sheet: Verdict = unlisted()
    as_run: Verdict | None = unlisted()
    """On the month's own runs and volume; None if it had no runs, as is ``measured``."""
    measured: tuple[Task, Evidence] | None = unlisted()
    outlook: Outlook = unlisted()
    best: TaskPlan | None = unlisted()


def _meaning(exits: dict[str, float]) -> Note:
    worst = max(MEANINGS, key=lambda name: exits[name])
    return Note(MEANINGS[worst] if exits[worst] >= OFTEN or exits["quality"] < 0.5 else Kind.HEALTHY)


def _exits(logged: LoggedRuns | None) -> dict[str, float] | None:
    return observe.exit_shares(logged) if logged is not None and len(logged.run) else None


def _as_planned(sheet: Loop) -> dict[str, Any]:
    calls, attempts = costs.generation_calls(sheet.task, 0), attempts_of(sheet)
    return {
        "attempts": sum(each.reached for each in attempts) if attempts else None,
        "passed": optional(sheet.outcome.pass_rate),
        "tokens": calls and costs.turn_weights(sheet.task) @ (calls.input_tokens + calls.output_tokens),
        "usd": ratio(attempts[0].monthly_cost_usd, optional(sheet.billing.runs)) if attempts else None,
        "model": calls and calls.model,
    }


def _as_run(loop: Loop, usd: float | None, whole: bool, doubts: Sequence[Doubt]) -> Verdict:
    """The cost gate tests a whole month of the spend itself, unless a basis was asked for."""
    found, limit = verdict(loop), loop.task.monthly_budget_usd
    if loop.task.basis or usd is None or limit is None:
        return found
    status: Status = "fail" if round(usd, 9) > limit else "pass" if whole else "unknown"
    cost = Gate("cost", status, Note(Kind.MEASURED_BILL, value=usd, limit=limit), usd, limit, limit - usd, "measured")
    cost = cost if status == "unknown" else in_doubt(cost, doubts, lambda: usd)
    return replace(found, gates=found.gates._replace(cost=cost))


def _over_budget(task: Task, usd: float, whole: bool, share: float, doubts: Sequence[Doubt]) -> bool | None:
    """Unknown if calls without a price, a doubt about the log, or the days that it lacks may take it over."""
    if (budget := task.monthly_budget_usd) is None:
        return None
    if round(usd, 9) > budget:
        return True
    at_most = usd / share * (1 + doubted(doubts, "cost")[1])
    return False if whole and (task.hand_over_at_budget or round(at_most, 9) <= budget) else None


def _ahead(task: Task, evidence: Evidence, name: str | None, ledger: Ledger) -> Outlook:
    """A task that the log lacks is taken at its plan, unless its calls may be among those that have no name."""
    if name is not None:
        return outlook(
            task.task, [name], ledger, task.monthly_budget_usd, task.hand_over_at_budget, ledger.doubts(name)
        )
    guess = forecast(Loop.of(task, evidence)) if ledger.names_tasks else None
    bill, draws = (guess.monthly_cost_usd, guess.bill_draws) if guess else (Bill(), None)
    return Outlook(task.task, task.monthly_budget_usd, bill, None, None, None, (), draws)


def _best(task: Task, evidence: Evidence, ahead: Outlook) -> TaskPlan:
    """The plan for this month's kind of run, at the volume that next month's bill stands for."""
    volume = ratio(ahead.monthly_cost_usd.expected, optional(Loop.of(task, evidence).outcome.cost_usd))
    sized = task.replace(monthly_volume=volume) if volume and not task.hand_over_at_budget else task
    return plan([(sized, evidence)], with_rescues=False)[0]


def task_month(
    task: Task, evidence: Evidence, name: str | None, ledger: Ledger, tasks: int, last: Bill | None
) -> TaskMonth:
    """``evidence`` is without the log's runs, and ``name`` is what the log calls the task."""
    period, share, in_log = ledger.period, ledger.share, name in ledger.tasks
    sheet = Loop.of(task, evidence.priced_on(period.start))
    on_sheet = verdict(sheet)
    # A rejected task that the log lacks was not run, if the log names tasks at all. Any other's calls are missing.
    not_run = on_sheet.failed_gates and not in_log and ledger.names_tasks
    sheet = sheet.what_if(admit_share=0.0, monthly_volume=0.0) if not_run else sheet
    missing = not in_log and sheet.billing.runs != 0
    evidence = replace(evidence.priced_on(period.end), doubts=evidence.doubts + ledger.log.doubts_of(name))
    cells, attempts = (frame[frame["task"] == name] for frame in (ledger.cells, ledger.attempts))
    unpriced, usd = int(cells["unpriced"].sum()), math.fsum(cells["usd"])
    spent = None if missing or (unpriced and not usd) else usd
    planned = optional(sheet.billing.on("expected") * share)
    known = planned is not None and spent is not None
    causes = variance.causes(sheet, share, cells, attempts, spent or 0) if known else None

    logged = ledger.log.attempts(name) if name in ledger.log.tasks and name else None
    if logged is not None and np.isnan(logged.passed).all() and task.min_score is not None:
        logged = Replay.of(logged, task.min_score).logged
    now, before = (None if logged is None else each.runs(logged) for each in (period, period.shifted(-1)))
    runs, as_run = now.runs if now else 0, task.replace(**dict.fromkeys(ALREADY_IN_THE_LOG))
    measured = (as_run.replace(monthly_volume=round(runs / share)), evidence.with_runs(now)) if now and runs else None
    correct = optional(Loop.of(as_run, replace(evidence, logged=now)).outcome.correct_rate) if runs else None
    exits, drifts = _exits(now), drift(before, now, tasks) if before and now else ()
    whole = None if unpriced else spent
    ahead = _ahead(sheet.task, evidence, name if in_log else None, ledger)
    doubts = ledger.doubts(name)
    judged = _as_run(Loop.of(*measured), ratio(spent, share), not unpriced, doubts) if measured else None
    return TaskMonth(
        planned_cost_usd=planned,
        actual_cost_usd=spent,
        in_log=in_log,
        variance_usd=causes,
        projected_cost_usd=ratio(spent, share),
        over_budget=_over_budget(task, usd, whole is not None, share, doubts),
        unpriced_calls=unpriced,
        planned_runs=sheet.billing.runs * share * sheet.table.looped_share,
        runs=runs,
        mean_attempts=len(now.run) / runs if now and runs else None,
        best=_best(*measured, ahead) if measured else None,
        cost_per_passed_usd=ratio(whole, runs * exits["quality"]) if exits else None,
        cost_per_correct_usd=ratio(whole, product(runs, correct)),
        exits=exits,
        last_month_exits=_exits(before),
        drift=drifts,
        price_change=ledger.price_change(name) if name else 0.0,
        last_forecast=Held.of(last, ratio(whole, share)),
        as_planned=_as_planned(sheet),
        history=logged and period.runs(logged, len(ledger.months)),
        compared=bool(runs and before and before.runs),
        on_sheet=on_sheet,
        as_run=judged,
        measured=measured,
        outlook=replace(ahead, max_monthly_cost_usd=judged.max_monthly_cost_usd if judged else None),
    )
