"""The month for all tasks together: totals, trend, what to change, and whether it can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from loopcalc.formatting import in_cents
from loopcalc.logs.audit import audit
from loopcalc.logs.ledger import Ledger
from loopcalc.logs.log import Accounting
from loopcalc.model.evidence import Inputs
from loopcalc.model.task import logged_names
from loopcalc.notes import Kind, Note
from loopcalc.planning.forecast import Bill, Total, total_of
from loopcalc.progress import counted
from loopcalc.reporting.actions import Action, actions, saved_by
from loopcalc.reporting.outlook import Outlook, outlook, reaches
from loopcalc.reporting.task_month import Held, TaskMonth, task_month
from loopcalc.results import Result, Results, ratio, sum_known, unlisted, via

OUTSIDE = "(outside any task)"
FAR_FROM_LOG = 0.05
"""An invoice that differs from the log by more than this share is said on the first screen."""


@dataclass(frozen=True)
class Previous:
    """What the last report forecast for this month."""

    total: Bill
    tasks: dict[str, Bill]
    all_spend: bool
    """Whether its total covers the spend outside the sheet's tasks, as that of release 0.1 does not."""


class MonthTotal(Result):
    planned_cost_usd: float | None
    """The spend of tasks without one is the cause ``unplanned``, and the plan of those without a spend ``missing``."""
    actual_cost_usd: float | None
    """Every priced call of the month, on the sheet or not."""
    variance_usd: dict[str, float] | None
    projected_cost_usd: float | None
    monthly_budget_usd: float | None
    tasks_over_budget: tuple[str, ...]
    tasks_without_plan: tuple[str, ...]
    next_month: Total
    """Of all spend, on the sheet or not."""
    next_month_with_actions_usd: float | None
    last_forecast: Held | None


class Line(Result):
    """A task's money, or that outside any, in cents that add up both ways."""

    task: str
    monthly_budget_usd: float | None
    planned_cost_usd: float | None
    actual_cost_usd: float | None
    next_month_usd: float | None
    variance_usd: dict[str, float]


class Trust(Result):
    calls: int
    unpriced_calls: int
    outside_tasks_usd: float
    undated_calls: int
    undated_usd: float
    invoice_usd: float | None
    invoice_gap_usd: float | None
    invoice_is_far: bool = via(lambda self: abs(self.invoice_gap_usd or 0) > FAR_FROM_LOG * (self.invoice_usd or 0))
    checks_not_run: tuple[str, ...]
    rows: Accounting
    assumptions: tuple[Note, ...]
    warnings: tuple[Note, ...]


def _over_budget_day(month: Month) -> int | None:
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
    part_month: bool = via(lambda self: self.last_day - self.first_day + 1 < self.days or bool(self.unfinished_days))
    missing_days: tuple[int, ...]
    """Between the first and the last day."""
    unfinished_days: tuple[int, ...]
    total: MonthTotal
    outside: Outlook | None
    daily_usd: tuple[float | None, ...]
    """None for a day that the log does not cover."""
    daily_budget_usd: float | None = via(lambda self: ratio(self.total.monthly_budget_usd, self.days))
    over_budget_day: int | None = via(_over_budget_day)
    earlier_months_usd: dict[str, float]
    actions: tuple[Action, ...]
    trust: Trust
    lines: tuple[Line, ...] = unlisted()
    names_tasks: bool = unlisted()
    """Whether the log does."""

    @property
    def waterfall(self) -> dict[str, float] | None:
        """The total's causes in cents that add up."""
        causes = _summed([each.variance_usd for each in self.lines])
        return self.total.variance_usd and {cause: round(usd, 2) for cause, usd in causes.items()}

    @property
    def outlooks(self) -> list[Outlook]:
        """One for each of the ``lines``."""
        return [*(each.outlook for each in self), *filter(None, [self.outside])]

    @property
    def running_usd(self) -> list[float]:
        return list(accumulate(usd or 0 for usd in self.daily_usd))


def _summed(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    causes = dict.fromkeys(cause for row in rows for cause in row)
    return {cause: math.fsum(row.get(cause, 0) for row in rows) for cause in causes}


def _line(month: TaskMonth) -> Line:
    planned, spent = month.planned_cost_usd, month.actual_cost_usd
    causes = month.variance_usd or ({"missing": -(planned or 0)} if spent is None else {"unplanned": spent})
    return Line(month.task, month.monthly_budget_usd, planned, spent, month.next_month_cost_usd.expected, causes)


def _to_the_cent(lines: Sequence[Line], spent: float) -> tuple[Line, ...]:
    names = ("monthly_budget_usd", "planned_cost_usd", "actual_cost_usd", "next_month_usd")
    columns = (in_cents([getattr(each, name) for each in lines], spent if "actual" in name else None) for name in names)
    rounded = []
    for line, budget, planned, actual, ahead in zip(lines, *columns, strict=True):
        parts = in_cents(list(line.variance_usd.values()), (actual or 0) - (planned or 0))
        causes = {cause: usd or 0.0 for cause, usd in zip(line.variance_usd, parts, strict=True)}
        rounded.append(Line(line.task, budget, planned, actual, ahead, causes))
    return tuple(rounded)


def month_of(inputs: Inputs, ledger: Ledger, previous: Previous | None, invoice: float | None) -> Month:
    tasks = [task for task, _ in inputs]
    names = logged_names(tasks, [*ledger.tasks, *ledger.log.tasks])
    period, cells = ledger.period, ledger.cells
    caps = {
        name: task.monthly_budget_usd or 0 for name, task in zip(names, tasks, strict=True) if task.hand_over_at_budget
    }
    if len(cells) and all(
        reaches(usd, caps.get(str(name), 0)) for name, usd in cells.groupby("task")["usd"].sum().items()
    ):
        ledger = replace(ledger, stopped=True)
    seen = ledger.seen[ledger.month]
    months = tuple(
        task_month(task, evidence, name, ledger, len(tasks), previous.tasks.get(task.task) if previous else None)
        for (task, evidence), name in zip(counted(inputs), names, strict=True)
    )
    unpriced, usd = int(cells["unpriced"].sum()), math.fsum(cells["usd"])
    spent, others = None if unpriced and not usd else usd, cells[~cells["task"].isin(names)]
    outside = outlook(OUTSIDE, set(ledger.tasks).difference(names), ledger, None) if len(others) else None
    lines, outside_usd = [*map(_line, months)], math.fsum(others["usd"])
    if outside:
        ahead = outside.monthly_cost_usd.expected
        lines.append(Line(OUTSIDE, None, None, outside_usd, ahead, {"outside_tasks": outside_usd}))
    plans = [month.planned_cost_usd for month in months if month.planned_cost_usd is not None]
    causes = {"unplanned": 0.0, "outside_tasks": 0.0, **_summed([each.variance_usd for each in lines])}
    budget = sum_known([month.monthly_budget_usd for month in months]) if months else None
    outlooks = [month.outlook for month in months if month.in_log or ledger.names_tasks]
    next_month = total_of([*outlooks, *filter(None, [outside])], budget)

    audits = audit(ledger.log, tasks, (period.start, period.end))
    findings = [(each.task, finding) for each in audits for finding in each.findings]
    fixes = [
        Action(
            task,
            one.kind,
            one.cost_usd,
            None,
            Note(Kind.FIX_FINDING, what=one.what, count=one.count, fix=one.fix),
            False,
        )
        for task, one in findings
        if one.count
    ]
    to_do = actions(months, ledger, (outside and outside.monthly_cost_usd.expected) or 0, fixes)
    ran, expected = {one.kind for _, one in findings if one.count is not None}, next_month.known_cost_usd.expected
    daily = ledger.days(ledger.tasks)
    first, last = np.flatnonzero(seen)[[0, -1]].tolist()
    earlier = {name: days for name, days in ledger.months.items() if name != period.name and daily.calls[days].any()}
    _, _, undated, undated_usd = ledger.span
    foreseen = usd if previous and previous.all_spend else usd - outside_usd
    return Month(
        tasks=months,
        month=period.name,
        timezone=str(period.zone),
        days=period.days,
        first_day=first + 1,
        last_day=last + 1,
        missing_days=tuple(day + 1 for day in range(first, last) if not seen[day]),
        unfinished_days=tuple(day + 1 for day, part in enumerate(seen) if 0 < part < 1),
        total=MonthTotal(
            planned_cost_usd=math.fsum(plans) if plans else None,
            actual_cost_usd=spent,
            variance_usd=causes if plans and spent is not None else None,
            projected_cost_usd=ratio(spent, ledger.share),
            monthly_budget_usd=budget,
            tasks_over_budget=tuple(month.task for month in months if month.over_budget),
            tasks_without_plan=tuple(month.task for month in months if month.planned_cost_usd is None),
            next_month=next_month,
            next_month_with_actions_usd=expected and expected - saved_by(to_do, months),
            last_forecast=Held.of(previous.total if previous else None, None if unpriced else foreseen / ledger.share),
        ),
        outside=outside,
        daily_usd=tuple(
            float(each) if part else None for each, part in zip(daily.usd[ledger.month], seen, strict=True)
        ),
        earlier_months_usd={name: math.fsum(daily.usd[days]) for name, days in earlier.items()},
        actions=tuple(to_do),
        trust=Trust(
            calls=int(cells["calls"].sum()),
            unpriced_calls=unpriced,
            outside_tasks_usd=outside_usd,
            undated_calls=undated,
            undated_usd=undated_usd,
            invoice_usd=invoice,
            invoice_gap_usd=None if invoice is None or spent is None else invoice - spent,
            checks_not_run=tuple(dict.fromkeys(found.kind for _, found in findings if found.kind not in ran)),
            rows=ledger.log.accounting,
            assumptions=ledger.log.assumptions,
            warnings=ledger.log.warnings,
        ),
        lines=_to_the_cent(lines, usd),
        names_tasks=ledger.names_tasks,
    )
