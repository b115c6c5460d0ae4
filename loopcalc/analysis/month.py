"""One task's month: plan against actual, the gates on measured values, exits, drift and the outlook."""

import math
from dataclasses import dataclass, replace

import numpy as np

from loopcalc.analysis import gates, observe, variance
from loopcalc.analysis.drift import Drift, drift
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.forecast import Bill, Forecast, forecast
from loopcalc.analysis.period import EARLIER_MONTHS, Ledger
from loopcalc.analysis.result import Result, product, ratio, unlisted
from loopcalc.model.attempts import Attempts
from loopcalc.model.case import Case
from loopcalc.model.latency import Z95
from loopcalc.model.replay import Replay
from loopcalc.model.runs import optional

OUTLOOK_MONTHS = 3
OFTEN = 0.2
ALREADY_IN_THE_LOG = (
    *("admit_share", "admitted_pass_rates", "bypass_cost_usd", "precheck_share", "cache_hit_share", "stall_rate"),
    *("price_factor", "time_factor", "swap_model", "monthly_volume_p05", "monthly_volume_p95"),
)
MEANINGS = {
    "cap": "the cap keeps firing: narrow or split the task, rather than raise the cap",
    "time_budget": "the clock keeps firing: split the task, or give it more time",
    "no_progress": "retries often gain nothing: later attempts are paid for in vain",
}


@dataclass(frozen=True)
class Held:
    """The last report's range for this month, and whether the month's spend fell inside it."""

    p05: float
    p95: float
    held: bool

    @classmethod
    def of(cls, bill: Bill | None, spent: float | None) -> "Held | None":
        if bill is None or bill.p05 is None or bill.p95 is None or spent is None:
            return None
        return cls(bill.p05, bill.p95, bill.p05 <= spent <= bill.p95)


@dataclass(frozen=True)
class TaskMonth(Result):
    task: str
    planned_cost_usd: float | None
    actual_cost_usd: float | None
    """Of the priced calls; unknown if none was."""
    variance_usd: dict[str, float] | None
    projected_cost_usd: float | None
    monthly_budget_usd: float | None
    over_budget: bool | None
    unpriced_calls: int
    planned_runs: float | None
    runs: int
    pass_rate: float | None
    cost_per_passed_usd: float | None
    cost_per_correct_usd: float | None
    planned_verdict: str
    planned_failed_gates: tuple[str, ...]
    verdict: str | None
    """On the month's own runs and volume; None if it had no runs."""
    failed_gates: tuple[str, ...]
    verdict_changed: bool
    gates: tuple[gates.Gate, ...]
    exits: dict[str, float] | None
    last_month_exits: dict[str, float] | None
    exits_meaning: str | None
    drift: tuple[Drift, ...]
    next_month_cost_usd: Bill
    next_month_chance_over_budget: float | None
    last_forecast: Held | None
    own_columns: dict[str, str]
    in_cents: dict[str, float] | None = unlisted()
    compared: bool = unlisted()
    """Whether the month before had runs."""
    measured: Case | None = unlisted()
    outlook: Forecast = unlisted()


def _meaning(exits: dict[str, float] | None) -> str | None:
    if exits is None:
        return None
    worst = max(MEANINGS, key=lambda name: exits[name])
    return MEANINGS[worst] if exits[worst] >= OFTEN or exits["quality"] < 0.5 else "healthy: most runs end on quality"


def _exits(logged: Attempts | None) -> dict[str, float] | None:
    return observe.exit_shares(logged) if logged is not None and len(logged.run) else None


def _outlook(case: Case, logged: Attempts | None, ledger: Ledger, volume: float, drifted: bool) -> Forecast:
    """Next month at this month's daily volume, which is as uncertain as it has been from month to month."""
    period = ledger.period
    case = replace(case, pricing=replace(case.pricing, when=period.end))
    if logged is None or not volume:
        return forecast(
            Estimate.of(
                case.replace(
                    admit_share=0,
                    bypass_cost_usd=None,
                    monthly_volume=0,
                    monthly_volume_p05=None,
                    monthly_volume_p95=None,
                )
            )
        )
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
    case = case.replace(monthly_volume=volume, monthly_volume_p05=volume / spread, monthly_volume_p95=volume * spread)
    return forecast(Estimate.of(case.with_runs(period.runs(logged, 1 if drifted else OUTLOOK_MONTHS))))


def task_month(case: Case, name: str | None, ledger: Ledger, tasks: int, last: Bill | None) -> TaskMonth:
    """``case`` is the sheet's own, without the log; ``name`` is what the log calls the task."""
    period, share = ledger.period, len(ledger.covered) / ledger.period.days
    case = replace(case, pricing=replace(case.pricing, when=period.start))
    sheet = Estimate.of(case)
    cells, attempts = (frame[frame["task"] == name] for frame in (ledger.cells, ledger.attempts))
    unpriced, usd = int(cells["unpriced"].sum()), math.fsum(cells["usd"])
    spent = None if unpriced and not usd else usd
    planned = optional(sheet.bill("expected") * share)
    causes = None
    if planned is not None and spent is not None:
        plan = variance.planned(sheet, share, max([sheet.cap, *attempts["attempt"]]))
        parts = variance.shapley(plan, variance.actual(plan, cells, attempts, case.pricing))
        bypass = {"bypass": plan.usd() - planned} if case.task.bypass_cost_usd and case.task.admit_share < 1 else {}
        causes = variance.summing_to(parts | bypass, spent - planned)

    logged = ledger.log.attempts(name) if name in ledger.log.tasks and name else None
    if logged is not None and np.isnan(logged.passed).all() and case.task.min_score is not None:
        logged = Replay.of(logged, case.task).logged
    now, before = (None if logged is None else each.runs(logged) for each in (period, period.shifted(-1)))
    runs = int((now.attempt == 1).sum()) if now else 0
    as_run = case.replace(**dict.fromkeys(ALREADY_IN_THE_LOG))
    measured = as_run.replace(monthly_volume=round(runs / share)).with_runs(now) if now and runs else None
    estimate = Estimate.of(measured) if measured else None
    verdict, was = gates.gates(estimate) if estimate else None, gates.gates(sheet)
    exits = _exits(now)
    passed = exits and exits["quality"]
    correct = optional(Estimate.of(replace(measured, logged=now)).correct_rate) if measured else None
    drifts = drift(before, now, tasks) if before and now else ()
    outlook = _outlook(as_run, logged, ledger, runs / share, bool(drifts))
    budget, whole = case.task.monthly_budget_usd, None if unpriced else spent
    return TaskMonth(
        task=case.task.task,
        planned_cost_usd=planned,
        actual_cost_usd=spent,
        variance_usd=causes,
        projected_cost_usd=ratio(spent, share),
        monthly_budget_usd=budget,
        over_budget=None if budget is None or (unpriced and usd <= budget) else round(usd, 9) > budget,
        unpriced_calls=unpriced,
        planned_runs=optional(sheet.runs_per_month * share),
        runs=runs,
        pass_rate=exits["quality"] if exits else None,
        cost_per_passed_usd=ratio(whole, product(runs, passed or None)),
        cost_per_correct_usd=ratio(whole, product(runs, correct)),
        planned_verdict=was.verdict,
        planned_failed_gates=was.failed_gates,
        verdict=verdict.verdict if verdict else None,
        failed_gates=verdict.failed_gates if verdict else (),
        verdict_changed=verdict is not None
        and (verdict.verdict, verdict.failed_gates) != (was.verdict, was.failed_gates),
        gates=verdict.gates if verdict else (),
        exits=exits,
        last_month_exits=_exits(before),
        exits_meaning=_meaning(exits),
        drift=drifts,
        next_month_cost_usd=outlook.monthly_cost_usd,
        next_month_chance_over_budget=outlook.chance_over_budget,
        last_forecast=Held.of(last, ratio(whole, share)),
        own_columns=dict(case.task.own_columns),
        in_cents=causes and variance.summing_to(causes, round(usd, 2) - round(planned or 0, 2), 2),
        compared=bool(runs and before and len(before.run)),
        measured=measured,
        outlook=outlook,
    )
