"""The month for all tasks together: totals, trend, what to change, and whether it can be trusted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from loopcalc import words
from loopcalc.analysis import plan, variance
from loopcalc.analysis.audit import audit
from loopcalc.analysis.forecast import Bill, Total, total_of
from loopcalc.analysis.month import Held, TaskMonth, task_month
from loopcalc.analysis.period import Ledger
from loopcalc.analysis.result import Results, ratio, sum_known, unlisted
from loopcalc.model.case import Case, logged_names
from loopcalc.model.log import Accounting

SMALLEST_ACTION_USD = 0.005


@dataclass(frozen=True)
class Previous:
    """What the last report forecast for this month."""

    total: Bill
    tasks: dict[str, Bill]


@dataclass(frozen=True)
class MonthTotal:
    planned_cost_usd: float | None
    """Of the tasks whose sheet gives a plan; the others' spend is the cause ``unplanned``."""
    actual_cost_usd: float | None
    """Every priced call of the month, on the sheet or not."""
    variance_usd: dict[str, float] | None
    projected_cost_usd: float | None
    monthly_budget_usd: float | None
    tasks_over_budget: tuple[str, ...]
    tasks_without_plan: tuple[str, ...]
    next_month: Total
    last_forecast: Held | None


@dataclass(frozen=True)
class Action:
    task: str
    source: str
    usd: float | None
    """A month: what the plan's exits would save, or the money in an audit finding."""
    action: str


@dataclass(frozen=True)
class Trust:
    calls: int
    unpriced_calls: int
    outside_tasks_usd: float
    undated_calls: int
    undated_usd: float
    invoice_usd: float | None
    invoice_gap_usd: float | None
    checks_not_run: tuple[str, ...]
    rows: Accounting
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Statement(Results[TaskMonth]):
    month: str
    timezone: str
    days: int
    first_day: int
    last_day: int
    part_month: bool
    total: MonthTotal
    daily_usd: tuple[float | None, ...]
    """None for a day that the log does not cover."""
    daily_budget_usd: float | None
    over_budget_day: int | None
    earlier_months_usd: dict[str, float]
    actions: tuple[Action, ...]
    trust: Trust
    waterfall: dict[str, float] | None = unlisted()
    """The total's causes in cents that add up."""
    running_usd: tuple[float, ...] = unlisted()


def _planned_actions(months: Sequence[TaskMonth]) -> Iterator[Action]:
    for month in months:
        if month.measured is None:
            continue
        best = plan.plan([month.measured], with_rescues=False)[0]
        today, after = best.today_monthly_cost_usd, best.monthly_cost_usd.expected
        saves = None if today is None or after is None else today - after
        if best.admit_share == 0:
            yield Action(month.task, "plan", None, best.reason.removesuffix(": see the rescues.").rstrip(".") + ".")
        elif best.chosen and best.today and saves and today and saves > max(SMALLEST_ACTION_USD, today / 50):
            share = f", for {words.percent(best.admit_share)} of the items" if best.admit_share != 1 else ""
            why = "" if best.today.fits_budget and best.today.fits_latency else " Today's exits do not meet its limits."
            then, now = words.percent(best.chosen.quality), words.percent(best.today.quality)
            quality = f"{then} of runs would be {best.quality}, against {now}"
            text = f"Run it with {best.chosen.described.lower()}{share}: {quality}.{why}"
            yield Action(
                month.task,
                "plan",
                saves,
                " ".join([text, *(each for each in best.cautions if not each.startswith("Today"))]),
            )


def statement(cases: Sequence[Case], ledger: Ledger, previous: Previous | None, invoice: float | None) -> Statement:
    period, covered, cells = ledger.period, ledger.covered, ledger.cells
    names = logged_names([case.task for case in cases], [*cells["task"], *ledger.log.tasks])
    months = tuple(
        task_month(case, name, ledger, len(cases), previous.tasks.get(case.task.task) if previous else None)
        for case, name in zip(cases, names, strict=True)
    )
    unpriced, usd = int(cells["unpriced"].sum()), math.fsum(cells["usd"])
    spent = None if unpriced and not usd else usd
    outside = math.fsum(cells["usd"][~cells["task"].isin(names)])
    explained = [month for month in months if month.variance_usd is not None]
    planned = math.fsum(month.planned_cost_usd or 0 for month in explained) if explained else None
    causes = cents = None
    if planned is not None and spent is not None:
        used = dict.fromkeys(cause for month in explained for cause in month.variance_usd or ())
        causes = {cause: math.fsum((month.variance_usd or {}).get(cause, 0) for month in explained) for cause in used}
        unplanned = math.fsum(month.actual_cost_usd or 0 for month in months if month.variance_usd is None)
        causes = variance.summing_to(causes | {"unplanned": unplanned, "outside_tasks": outside}, usd - planned)
        cents = variance.summing_to(causes, round(usd, 2) - round(planned, 2), 2)

    audits = audit(ledger.log, [case.task for case in cases], (period.start, period.end))
    findings = [(each.task, finding) for each in audits for finding in each.findings]
    actions = [
        *_planned_actions(months),
        *(
            Action(
                task,
                found.kind,
                found.cost_usd,
                f"{found.what} Found {words.some(found.count, 'time')}. {found.fix}",
            )
            for task, found in findings
            if found.count
        ),
    ]
    ran = {finding.kind for _, finding in findings if finding.count is not None}
    slots, share = dict(zip(ledger.slots.index, ledger.slots["usd"], strict=True)), len(covered) / period.days
    daily = tuple(slots.get(day, 0.0) if day in covered else None for day in range(period.days))
    running = np.cumsum([each or 0 for each in daily]).tolist()
    budget = sum_known([month.monthly_budget_usd for month in months])
    _, _, undated, undated_usd = ledger.span
    return Statement(
        tasks=months,
        month=period.name,
        timezone=str(period.zone),
        days=period.days,
        first_day=covered[0] + 1,
        last_day=covered[-1] + 1,
        part_month=share < 1,
        total=MonthTotal(
            planned_cost_usd=planned,
            actual_cost_usd=spent,
            variance_usd=causes,
            projected_cost_usd=None if spent is None else spent / share,
            monthly_budget_usd=budget,
            tasks_over_budget=tuple(month.task for month in months if month.over_budget),
            tasks_without_plan=tuple(month.task for month in months if month.planned_cost_usd is None),
            next_month=total_of([month.outlook for month in months]),
            last_forecast=Held.of(previous.total if previous else None, None if unpriced else (usd - outside) / share),
        ),
        daily_usd=daily,
        daily_budget_usd=ratio(budget, period.days),
        over_budget_day=next(
            (day for day, sum_ in enumerate(running, 1) if budget is not None and round(sum_, 9) > budget),
            None,
        ),
        earlier_months_usd={period.shifted(int(slot)).name: value for slot, value in slots.items() if slot < 0},
        actions=tuple(sorted(actions, key=lambda action: (action.usd is None, -(action.usd or 0)))),
        trust=Trust(
            calls=int(cells["calls"].sum()),
            unpriced_calls=unpriced,
            outside_tasks_usd=outside,
            undated_calls=undated,
            undated_usd=undated_usd,
            invoice_usd=invoice,
            invoice_gap_usd=None if invoice is None or spent is None else invoice - spent,
            checks_not_run=tuple(dict.fromkeys(found.kind for _, found in findings if found.kind not in ran)),
            rows=ledger.log.accounting,
            assumptions=ledger.log.assumptions,
        ),
        waterfall=cents,
        running_usd=tuple(running),
    )
