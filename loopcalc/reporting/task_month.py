"""One task's month: plan against actual, the gates on measured values, exits, drift and the outlook."""

import math
from dataclasses import replace

import numpy as np

from loopcalc.logs import observe
from loopcalc.logs.ledger import EARLIER_MONTHS, Ledger
from loopcalc.model.evidence import Evidence
from loopcalc.model.latency import Z95
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.replay import Replay
from loopcalc.model.runs import optional
from loopcalc.model.task import Task
from loopcalc.notes import Kind, Note
from loopcalc.planning.forecast import Bill, Forecast, forecast
from loopcalc.planning.gates import Gate
from loopcalc.planning.loop import Loop
from loopcalc.planning.plan import TaskPlan, plan
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.reporting import variance
from loopcalc.reporting.drift import Drift, drift
from loopcalc.results import Result, product, ratio, unlisted, via

OUTLOOK_MONTHS = 3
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
    def of(cls, bill: Bill | None, spent: float | None) -> "Held | None":
        if bill is None or bill.p05 is None or bill.p95 is None or spent is None:
            return None
        return cls(bill.p05, bill.p95, bill.p05 <= spent <= bill.p95)


class TaskMonth(Result):
    task: str = via("on_sheet.task")
    planned_cost_usd: float | None
    actual_cost_usd: float | None
    """Of the priced calls; unknown if none was."""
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
    last_forecast: Held | None
    advice: Note | None = via("best.answer")
    own_columns: dict[str, str] = via("on_sheet.own_columns")
    in_cents: dict[str, float] | None = unlisted()
    compared: bool = unlisted()
    """Whether the month before had runs."""
    on_sheet: Verdict = unlisted()
    as_run: Verdict | None = unlisted()
    """On the month's own runs and volume; None if it had no runs, as is ``measured``."""
    measured: tuple[Task, Evidence] | None = unlisted()
    outlook: Forecast = unlisted()
    best: TaskPlan | None = unlisted()


def _meaning(exits: dict[str, float]) -> Note:
    worst = max(MEANINGS, key=lambda name: exits[name])
    return Note(MEANINGS[worst] if exits[worst] >= OFTEN or exits["quality"] < 0.5 else Kind.HEALTHY)


def _exits(logged: LoggedRuns | None) -> dict[str, float] | None:
    return observe.exit_shares(logged) if logged is not None and len(logged.run) else None


def _outlook(
    task: Task, evidence: Evidence, logged: LoggedRuns | None, ledger: Ledger, volume: float, drifted: bool
) -> Forecast:
    """Next month at this month's daily volume, which is as uncertain as it has been from month to month."""
    period = ledger.period
    if logged is None or not volume:
        return forecast(Loop.of(task.replace(admit_share=0, monthly_volume=0), evidence))
    earlier = [period.shifted(-back) for back in range(EARLIER_MONTHS, 0, -1)]
    whole = [each for each in earlier if ledger.span[0] < each.midnight(3).timestamp()]
    started = logged.started_s[logged.attempt == 1]
    daily = [
        ((started >= each.start.timestamp()) & (started < each.end.timestamp())).sum() / each.days for each in whole
    ]
    changes = np.diff(np.log([*filter(None, daily), volume / period.days]))
    counted = volume * len(ledger.covered) / period.days
    spread = math.exp(Z95 * math.sqrt(max(1 / counted + 1 / volume, float(np.mean(changes**2)) if len(changes) else 0)))
    volume *= period.shifted(1).days / period.days
    task = task.replace(monthly_volume=volume, monthly_volume_p05=volume / spread, monthly_volume_p95=volume * spread)
    return forecast(Loop.of(task, evidence.with_runs(period.runs(logged, 1 if drifted else OUTLOOK_MONTHS))))


def task_month(
    task: Task, evidence: Evidence, name: str | None, ledger: Ledger, tasks: int, last: Bill | None
) -> TaskMonth:
    """``evidence`` is without the log's runs, and ``name`` is what the log calls the task."""
    period, share = ledger.period, len(ledger.covered) / ledger.period.days
    sheet = Loop.of(task, evidence.priced_on(period.start))
    evidence = replace(evidence.priced_on(period.end), doubts=evidence.doubts + ledger.log.doubts_of(name))
    cells, attempts = (frame[frame["task"] == name] for frame in (ledger.cells, ledger.attempts))
    unpriced, usd = int(cells["unpriced"].sum()), math.fsum(cells["usd"])
    spent = None if unpriced and not usd else usd
    planned = optional(sheet.billing.on("expected") * share)
    causes = None
    if planned is not None and spent is not None:
        makeup = variance.planned(sheet, share, max([sheet.task.cap, *attempts["attempt"]]))
        parts = variance.shapley(makeup, variance.actual(makeup, cells, attempts, sheet.evidence.pricing))
        bypass = {"bypass": makeup.usd() - planned} if sheet.billing.bypass_usd and task.admit_share < 1 else {}
        causes = variance.summing_to(parts | bypass, spent - planned)

    logged = ledger.log.attempts(name) if name in ledger.log.tasks and name else None
    if logged is not None and np.isnan(logged.passed).all() and task.min_score is not None:
        logged = Replay.of(logged, task).logged
    now, before = (None if logged is None else each.runs(logged) for each in (period, period.shifted(-1)))
    runs, as_run = now.runs if now else 0, task.replace(**dict.fromkeys(ALREADY_IN_THE_LOG))
    measured = (as_run.replace(monthly_volume=round(runs / share)), evidence.with_runs(now)) if now and runs else None
    correct = optional(Loop.of(as_run, replace(evidence, logged=now)).outcome.correct_rate) if runs else None
    exits, drifts = _exits(now), drift(before, now, tasks) if before and now else ()
    budget, whole = task.monthly_budget_usd, None if unpriced else spent
    return TaskMonth(
        planned_cost_usd=planned,
        actual_cost_usd=spent,
        variance_usd=causes,
        projected_cost_usd=ratio(spent, share),
        over_budget=None if budget is None or (unpriced and usd <= budget) else round(usd, 9) > budget,
        unpriced_calls=unpriced,
        planned_runs=sheet.billing.runs * share,
        runs=runs,
        mean_attempts=len(now.run) / runs if now and runs else None,
        best=plan([measured], with_rescues=False)[0] if measured else None,
        cost_per_passed_usd=ratio(whole, runs * exits["quality"]) if exits else None,
        cost_per_correct_usd=ratio(whole, product(runs, correct)),
        exits=exits,
        last_month_exits=_exits(before),
        drift=drifts,
        last_forecast=Held.of(last, ratio(whole, share)),
        in_cents=causes and variance.summing_to(causes, round(usd, 2) - round(planned or 0, 2), 2),
        compared=bool(runs and before and before.runs),
        on_sheet=verdict(sheet),
        as_run=verdict(Loop.of(*measured)) if measured else None,
        measured=measured,
        outlook=_outlook(as_run, evidence, logged, ledger, runs / share, bool(drifts)),
    )
