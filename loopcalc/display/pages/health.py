"""The rest of the month's report: the gates again, exits and drift, the outlook, and what was left out."""

from dataclasses import replace
from itertools import zip_longest

from loopcalc.display import plots
from loopcalc.display.blocks import Bar, Block, Bullets, Cell, Columns, Grid, Heading, Mark, Picture, Text, grid
from loopcalc.display.pages.outlook import span
from loopcalc.display.pages.verdicts import gate_cell, outcome
from loopcalc.formatting import (
    UNKNOWN,
    cents,
    chance,
    count,
    in_cents,
    listed,
    ms,
    number,
    percent,
    percents,
    signed,
    some,
    usd,
)
from loopcalc.reporting.drift import Drift
from loopcalc.reporting.month import Month
from loopcalc.reporting.task_month import Held, TaskMonth

DRIFTS = {
    "pass_rate": ("the pass rate", percent),
    "latency_ms": ("a typical run's wait", ms),
    "tokens": ("a typical first attempt's tokens", count),
}


def _verdict(each: TaskMonth) -> Cell:
    if each.verdict is None:
        return "no runs this month"
    now, was = outcome(each.verdict, each.failed_gates), outcome(each.planned_verdict, each.planned_failed_gates)
    return Mark(now.status, f"{now.text} (changed: was {was.text})") if each.verdict_changed else now


def _share(each: TaskMonth, name: str) -> str:
    last = f" ({percents(each.last_month_exits)[name]})" if each.last_month_exits else ""
    return percents(each.exits)[name] + last if each.exits else UNKNOWN


def _held(held: Held | None) -> Cell:
    if held is None:
        return ""
    between = f"{cents(held.p05)} to {cents(held.p95)}"
    return Mark("pass", f"held: {between}") if held.held else Mark("fail", f"missed: {between}")


GATES: Columns[TaskMonth] = {
    "task": lambda each: each.task,
    "verdict": _verdict,
    "wait / tolerated": lambda each: gate_cell(each.as_run.gates.latency) if each.as_run else "",
    "bill / budget": lambda each: gate_cell(each.as_run.gates.cost) if each.as_run else "",
    ">runs (planned)": lambda each: f"{count(each.runs)} ({count(each.planned_runs)})",
    ">cost of a passed result": lambda each: usd(each.cost_per_passed_usd),
    ">of a correct one": lambda each: usd(each.cost_per_correct_usd),
}
EXITS: Columns[TaskMonth] = {
    "task": lambda each: each.task,
    ">attempts a run": lambda each: number(each.mean_attempts),
    ">passed (quality)": lambda each: _share(each, "quality"),
    ">no progress": lambda each: _share(each, "no_progress"),
    ">out of tries (cap)": lambda each: _share(each, "cap"),
    ">out of time": lambda each: _share(each, "time_budget"),
    "meaning": lambda each: each.exits_meaning or "the log has no verdicts",
}


def gates(found: Month) -> list[Block]:
    changed, lines = sum(each.verdict_changed for each in found), {each.task: each for each in found.lines}

    def bill(each: TaskMonth) -> Cell:
        """With the cent that the other tables give it."""
        if each.as_run and each.as_run.gates.cost.value == each.actual_cost_usd:
            return gate_cell(replace(each.as_run.gates.cost, value=lines[each.task].actual_cost_usd))
        return GATES["bill / budget"](each)

    return [
        Heading("The gates, on measured values", 2),
        Text(
            f"{some(changed, 'verdict') if changed else 'No verdict'} changed from the sheet's. The gates test "
            "this month's runs. Unless another basis was set, they take the wait that 19 in 20 runs stay within "
            "under the sheet's exits, and a whole month of the spend."
        ),
        grid(found, {**GATES, "bill / budget": bill}),
    ]


def exits(found: Month) -> list[Block]:
    def moved(each: Drift) -> str:
        name, write = DRIFTS[each.figure]
        return f"{name} went from {write(each.before)} to {write(each.after)}"

    drifts = [f"{each.task}: {listed(map(moved, each.drift))}." for each in found if each.drift]
    text = "The log has no runs in the month before, so there is nothing to compare with."
    if any(each.compared for each in found):
        beyond = (
            "These changes are beyond noise:" if drifts else "No pass rate, wait or token count moved beyond noise."
        )
        text = f"Last month is in brackets. {beyond}"
    ran = [each for each in found if each.runs]
    return [Heading("Why runs ended", 2), grid(ran, EXITS), Text(text), Bullets(drifts)]


def _trend(found: Month) -> list[Block]:
    total, budget = found.total, f"the budget of {cents(found.total.monthly_budget_usd)}"
    if total.actual_cost_usd is None:
        return []
    if found.over_budget_day:
        takeaway = f"Spend passed {budget} on day {found.over_budget_day}"
    else:
        takeaway = f"The log's priced calls came to {cents(total.actual_cost_usd)} by day {found.last_day}"
    daily = in_cents(found.daily_usd, total.actual_cost_usd)
    dearest = max(range(found.days), key=lambda day: daily[day] or 0)
    months = found.earlier_months_usd | {found.month: total.actual_cost_usd}
    rows: list[list[Cell]] = [[name, Bar(cents(spent), spent, max(months.values()))] for name, spent in months.items()]
    return [
        Picture(takeaway, plots.running, found),
        Picture(
            f"The dearest day was day {dearest + 1}, at {cents(daily[dearest])}",
            plots.daily,
            found,
        ),
        Grid(["month", "spend in the log"], rows if len(rows) > 1 else []),
    ]


def outlook(found: Month) -> list[Block]:
    ahead = found.total.next_month
    columns = ["task", ">next month", ">90% range", ">chance over budget", "at its rate since"]
    rows: list[list[Cell]] = [
        [
            line.task,
            cents(line.next_month_usd),
            span(each.monthly_cost_usd, cents),
            "" if each.monthly_budget_usd is None else chance(each.chance_over_budget),
            str(each.since or ""),
        ]
        for line, each in zip(found.lines, found.outlooks, strict=True)
    ]
    bill, name = ahead.known_cost_usd, "known tasks" if ahead.unknown_tasks else "total"
    sums: list[Cell] = [name, cents(bill.expected), span(bill, cents), chance(ahead.chance_over_budget), ""]
    if found.total.last_forecast or any(each.last_forecast for each in found):
        columns.append("last report's range for this month")
        rows = [[*row, _held(each.last_forecast if each else None)] for row, each in zip_longest(rows, found)]
        sums.append(_held(found.total.last_forecast))
    return [
        Heading("Trend and outlook", 2),
        *_trend(found),
        Grid(columns, rows, sums),
        Text(
            "Next month continues each row's daily spend since it last changed, at next month's prices. Its range "
            "covers luck and the drift seen between months. Ranges do not add up.",
            "note",
        ),
    ]


def trust(found: Month) -> list[str]:
    facts = found.trust
    lines = [
        f"{some(facts.calls, 'call')} fell in the month; {facts.unpriced_calls:,} had no price. "
        f"{cents(facts.outside_tasks_usd)} was spent outside any task on the sheet.",
        "No invoice total was given to check against."
        if facts.invoice_usd is None
        else f"The invoice is {cents(facts.invoice_usd)}: {signed(facts.invoice_gap_usd)} against the log.",
    ]
    if facts.undated_calls:
        lines.append(f"Calls with no time are in no month: {facts.undated_calls:,}, for {cents(facts.undated_usd)}.")
    if facts.checks_not_run:
        lines.append(f"Audit checks not run, for want of columns: {listed(facts.checks_not_run)}.")
    return lines
