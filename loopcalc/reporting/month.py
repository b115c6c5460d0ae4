"""The month for all tasks together: totals, trend, what to change, and whether it can be trusted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from loopcalc.logs.audit import audit
from loopcalc.logs.ledger import Ledger
from loopcalc.logs.log import Accounting
from loopcalc.model.evidence import Inputs
from loopcalc.model.task import logged_names
from loopcalc.notes import Kind, Note
from loopcalc.planning.forecast import Bill, Total, total_of
from loopcalc.reporting import variance
from loopcalc.reporting.task_month import Held, TaskMonth, task_month
from loopcalc.results import Result, Results, ratio, sum_known, unlisted, via

SMALLEST_ACTION_USD = 0.005


@dataclass(frozen=True)
class Previous:
    """What the last report forecast for this month."""

    total: Bill
    tasks: dict[str, Bill]


class MonthTotal(Result):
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


class Action(Result):
    task: str
    source: str
    usd: float | None
    """A month: what the plan's exits would save, or the money in an audit finding."""
    action: Note


class Trust(Result):
    calls: int
    unpriced_calls: int
    outside_tasks_usd: float
    undated_calls: int
    undated_usd: float
    invoice_usd: float | None
    invoice_gap_usd: float | None
    checks_not_run: tuple[str, ...]
    rows: Accounting
    assumptions: tuple[Note, ...]
    warnings: tuple[Note, ...]


def _over_budget_day(month: "Month") -> int | None:
    budget = month.total.monthly_budget_usd
    return next(
        (day for day, usd in enumerate(month.running_usd, 1) if budget is not None and round(usd, 9) > budget), None
    )


class Month(Results[TaskMonth]):
    month: str
    timezone: str
    days: int
    first_day: int
    last_day: int
    part_month: bool = via(lambda self: self.last_day - self.first_day + 1 < self.days)
    total: MonthTotal
    daily_usd: tuple[float | None, ...]
    """None for a day that the log does not cover."""
    daily_budget_usd: float | None = via(lambda self: ratio(self.total.monthly_budget_usd, self.days))
    over_budget_day: int | None = via(_over_budget_day)
    earlier_months_usd: dict[str, float]
    actions: tuple[Action, ...]
    trust: Trust
    waterfall: dict[str, float] | None = unlisted()
    """The total's causes in cents that add up."""

    @property
    def running_usd(self) -> list[float]:
        return list(accumulate(usd or 0 for usd in self.daily_usd))


def _planned_actions(months: Sequence[TaskMonth]) -> Iterator[Action]:
    for month in months:
        if (best := month.best) is None:
            continue
        today, after = best.today_monthly_cost_usd, best.monthly_cost_usd.expected
        if best.admit_share == 0:
            yield Action(month.task, "plan", None, best.reason)
        elif (
            best.chosen
            and best.today
            and today
            and after is not None
            and today - after > max(SMALLEST_ACTION_USD, today / 50)
        ):
            change = Note(
                Kind.CHANGE_EXITS,
                exits=best.chosen.settings,
                share=best.admit_share if best.admit_share != 1 else None,
                quality=best.chosen.quality,
                counted=best.quality,
                today=best.today.quality,
                over=not best.today.fits,
                cautions=[each for each in best.cautions if each.kind is not Kind.TODAY] or None,
            )
            yield Action(month.task, "plan", today - after, change)


def month_of(inputs: Inputs, ledger: Ledger, previous: Previous | None, invoice: float | None) -> Month:
    period, covered, cells = ledger.period, ledger.covered, ledger.cells
    tasks = [task for task, _ in inputs]
    names = logged_names(tasks, [*cells["task"], *ledger.log.tasks])
    months = tuple(
        task_month(task, evidence, name, ledger, len(tasks), previous.tasks.get(task.task) if previous else None)
        for (task, evidence), name in zip(inputs, names, strict=True)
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

    audits = audit(ledger.log, tasks, (period.start, period.end))
    findings = [(each.task, finding) for each in audits for finding in each.findings]
    actions = list(_planned_actions(months))
    for task, found in findings:
        if found.count:
            fix = Note(Kind.FIX_FINDING, what=found.what, count=found.count, fix=found.fix)
            actions.append(Action(task, found.kind, found.cost_usd, fix))
    ran = {finding.kind for _, finding in findings if finding.count is not None}
    slots, share = dict(zip(ledger.slots.index, ledger.slots["usd"], strict=True)), len(covered) / period.days
    daily = tuple(slots.get(day, 0.0) if day in covered else None for day in range(period.days))
    budget = sum_known([month.monthly_budget_usd for month in months])
    _, _, undated, undated_usd = ledger.span
    return Month(
        tasks=months,
        month=period.name,
        timezone=str(period.zone),
        days=period.days,
        first_day=covered[0] + 1,
        last_day=covered[-1] + 1,
        total=MonthTotal(
            planned_cost_usd=planned,
            actual_cost_usd=spent,
            variance_usd=causes,
            projected_cost_usd=ratio(spent, share),
            monthly_budget_usd=budget,
            tasks_over_budget=tuple(month.task for month in months if month.over_budget),
            tasks_without_plan=tuple(month.task for month in months if month.planned_cost_usd is None),
            next_month=total_of([month.outlook for month in months]),
            last_forecast=Held.of(previous.total if previous else None, None if unpriced else (usd - outside) / share),
        ),
        daily_usd=daily,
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
            warnings=ledger.log.warnings,
        ),
        waterfall=cents,
    )
