"""The month's report, for a reader in finance: what was spent against plan, why, and what to change."""

from collections.abc import Iterator
from itertools import zip_longest

from loopcalc.display import plots
from loopcalc.display.blocks import Block, Bullets, Cell, Grid, Heading, Mark, Picture, Text, Tiles
from loopcalc.display.pages.outlook import span
from loopcalc.formatting import cents, chance, listed, percent, signed, some
from loopcalc.reporting.actions import SMALLEST_SHARE
from loopcalc.reporting.month import Line, Month
from loopcalc.reporting.task_month import TaskMonth

MAX_NAMED = 3
NO_CHANGE = "This report has no change to suggest."
KEEP = "Other exits would save too little, or give up results that its budget can pay for."
CAUSES = {
    "volume": ("volume", "more or fewer items than planned"),
    "attempts": ("tries", "more or fewer tries for each item"),
    "tokens": ("tokens", "longer or shorter prompts and answers in each try"),
    "price": ("price or model", "another model, or another price for the same one"),
    "caching": ("caching", "more or less input billed at the cache's rate"),
    "bypass": ("bypass", "planned spend on items outside the loop, which the log does not hold"),
    "unexplained": ("unexplained", "another cost for each try, which cannot be split without tokens and prices"),
    "unplanned": ("no plan", "spend on tasks whose row is too incomplete to give a plan"),
    "missing": ("missing data", "the plan of tasks whose spend the log lacks or cannot price, which is no saving"),
    "outside_tasks": ("outside tasks", "calls that belong to no task on the sheet"),
}


def _at_least(usd: float | None, lacking: int) -> str:
    return ("at least " if lacking and usd is not None else "") + cents(usd)


def _why(found: Month) -> str:
    if found.total.actual_cost_usd is None:
        return "No call has a price, so the spend is unknown. Give a price file."
    if not found.waterfall:
        return "There is no plan to compare with: a task needs a volume, a cap, pass rates and costs."

    def named(cause: str, usd: float) -> str:
        shares = {each.task: abs(each.variance_usd.get(cause, 0)) for each in found.lines}
        top = max(shares, key=lambda task: shares[task])
        mostly = (
            f", mostly {top}"
            if len(found) > 1 and cause != "outside_tasks" and shares[top] > sum(shares.values()) / 2
            else ""
        )
        return f"{CAUSES[cause][0]} ({signed(usd)}{mostly})"

    causes = sorted(found.waterfall.items(), key=lambda each: -abs(each[1]))[:MAX_NAMED]
    reasons = listed(named(cause, usd) for cause, usd in causes if usd)
    return f"Why: {reasons}." if reasons else "Spend matched the plan."


def _repriced(month: TaskMonth) -> str:
    return f"{percent(abs(month.price_change))} {'higher' if month.price_change > 0 else 'lower'} for {month.task}"


def _with_actions(found: Month) -> str:
    without, done = found.total.next_month.known_cost_usd.expected, found.total.next_month_with_actions_usd
    cut = listed((each.task for each in found.actions if each.cuts_quality and each.saves_usd), MAX_NAMED)
    loss = f" That gives up results of {cut}." * bool(cut)
    return f"With all the changes in this report, next month would be {cents(done)} and not {cents(without)}.{loss}"


def _doubts(found: Month) -> Iterator[str]:
    """Whatever could change the first screen's figures."""
    total, trust = found.total, found.trust
    whole = f"A whole month would be about {cents(total.projected_cost_usd)}."
    if days := found.missing_days:
        which = f"day {days[0]}" if len(days) == 1 else f"{len(days)} days from day {days[0]} to day {days[-1]}"
        yield f"The log has no calls on {which}. That is taken as missing data, and not as a saving. {whole}"
    if days := found.unfinished_days:
        yield f"The log has only a part of day {listed(map(str, days))}."
    absent = listed((each.task for each in found if not each.in_log and each.actual_cost_usd is None), MAX_NAMED)
    if absent and found.names_tasks:
        yield f"The log lacks {absent}. That is missing data; next month takes the plan for it."
    elif absent:
        yield "The log names no task, so its spend cannot be split among the sheet's. Add task to each row."
    if idle := [each.task for each in found if not each.in_log and each.planned_failed_gates and not each.planned_runs]:
        yield f"The plan has nothing for {listed(idle, MAX_NAMED)}: rejected on the sheet, and absent from the log."
    for each in found.outlooks:
        if (day := each.capped_on) and day.day < found.days:
            yield f"{each.task} stopped at its spending cap on day {day.day}. People's work on later items is not here."
        if which := listed(f"day {day.day}" for day in each.one_off_days):
            yield f"{each.task}: {which} cost far more than any other. Next month has that only in its range."
    if trust.unpriced_calls:
        yield f"{some(trust.unpriced_calls, 'call')} had no price, so the true spend is higher."
    if unknown := total.next_month.unknown_tasks:
        yield f"Next month leaves out {listed(unknown, MAX_NAMED)}, for want of prices or a plan."
    if trust.undated_calls:
        yield f"{some(trust.undated_calls, 'call')}, for {cents(trust.undated_usd)}, had no time, and so no month."
    over = (trust.invoice_usd or 0) - (total.monthly_budget_usd or 0) if total.monthly_budget_usd is not None else 0
    if trust.invoice_is_far or over > 0:
        gap, logged = trust.invoice_gap_usd or 0, total.actual_cost_usd
        far = f" That is {percent(abs(gap) / logged)} {'more' if gap > 0 else 'less'} than the log" if logged else ""
        far = f"{far}, so the other figures here may be too {'low' if gap > 0 else 'high'}." * trust.invoice_is_far
        yield f"The invoice is {cents(trust.invoice_usd)}{f', {cents(over)} over the budget' * (over > 0)}.{far}"


def summary(found: Month) -> list[Block]:
    total, ahead, unpriced = found.total, found.total.next_month, found.trust.unpriced_calls
    budget, bill = cents(total.monthly_budget_usd), ahead.known_cost_usd
    spent, planned = f"budget {budget}", f"plan {cents(total.planned_cost_usd)}"
    if found.part_month:
        days = f"days {found.first_day} to {found.last_day} of {found.days}"
        spent = f"{days}; a whole month would be {cents(total.projected_cost_usd)}"
    planned += " for the days that the log has" * bool(found.part_month or found.missing_days)
    missing = (found.waterfall or {}).get("missing")
    planned += f"; {signed(missing)} of this is missing data" if missing else ""
    lacking = unpriced or len(found.missing_days) or bool(missing)
    tiles = [
        ("Spent", _at_least(total.actual_cost_usd, lacking), spent),
        ("Against plan", signed(sum(found.waterfall.values()) if found.waterfall else None), planned),
        ("Next month", _at_least(bill.expected, len(ahead.unknown_tasks)), f"90% range {span(bill, cents)}"),
        ("Chance of overrun", chance(ahead.chance_over_budget), f"next month's budget is {budget}"),
    ]
    lines = [_why(found)]
    if total.monthly_budget_usd is not None and found.over_budget_day:
        lines.append(f"All spend together passed the budget on day {found.over_budget_day}.")
    if total.tasks_over_budget:
        lines.append(f"Over budget: {listed(total.tasks_over_budget, MAX_NAMED)}.")
    if repriced := [each for each in found if abs(each.price_change) > SMALLEST_SHARE]:
        lines.append(f"Next month has new prices: {listed(map(_repriced, repriced), MAX_NAMED)}.")
    first = [f"First, {each.task} ({cents(each.usd)} a month): {each.action}" for each in found.actions[:1]]
    first += [_with_actions(found)] * any(each.saves_usd for each in found.actions)
    causes = {CAUSES[cause][0]: usd for cause, usd in (found.waterfall or {}).items() if usd}
    steps = total.planned_cost_usd, causes, total.actual_cost_usd
    takeaway = f"From a plan of {cents(total.planned_cost_usd)} to {cents(total.actual_cost_usd)} spent, by cause"
    return [
        Heading(f"LLM loops: {found.month}{' (part month)' if found.part_month else ''}", 1),
        Text(f"{some(len(found), 'task')}, in US dollars. Days are cut in {found.timezone}.", "note"),
        Tiles(tiles),
        Bullets(list(_doubts(found)), "alert"),
        Bullets([*lines, *(first or [NO_CHANGE])], "lead"),
        Bullets([f"In the whole log: {each}" for each in found.trust.warnings], "note"),
        *([Picture(takeaway, plots.waterfall, steps)] if found.waterfall else []),
    ]


def variance(found: Month) -> list[Block]:
    total, waterfall = found.total, found.waterfall or {}
    used = [cause for cause in CAUSES if waterfall and any(each.variance_usd.get(cause) for each in found.lines)]

    def amounts(causes: dict[str, float]) -> list[str]:
        return [*(signed(causes.get(cause, 0)) for cause in used), signed(sum(causes.values()))]

    def row(line: Line, month: TaskMonth | None) -> list[Cell]:
        spent = _at_least(line.actual_cost_usd, month.unpriced_calls if month else 0)
        limits = [cents(usd) if month else "" for usd in (line.monthly_budget_usd, line.planned_cost_usd)]
        difference = amounts(line.variance_usd)[-1] if waterfall else ""
        return [line.task, *limits, Mark("fail", spent) if month and month.over_budget else spent, difference]

    rows = [row(*each) for each in zip_longest(found.lines, found)]
    sums = map(cents, (total.monthly_budget_usd, total.planned_cost_usd, total.actual_cost_usd))
    by_cause = [[each.task, *amounts(each.variance_usd)] for each in found.lines if used]
    return [
        Heading("Plan against actual", 2),
        Grid(
            ["task", ">budget", ">plan", ">actual", ">difference"],
            rows,
            ["total", *sums, amounts(waterfall)[-1] if waterfall else ""],
        ),
        Grid(
            ["difference by cause", *(f">{CAUSES[cause][0]}" for cause in used), ">difference"],
            by_cause,
            ["total", *amounts(waterfall)],
        ),
        Bullets([f"{CAUSES[cause][0].capitalize()}: {CAUSES[cause][1]}." for cause in used], "note"),
        Text(
            "A cross marks spend over budget. The plan is the sheet's expected cost. Causes that changed together "
            "share their joint effect equally.",
            "note",
        ),
    ]


def actions(found: Month) -> list[Block]:
    rows = [[each.task, each.action, cents(each.usd), cents(each.saves_usd)] for each in found.actions]
    note = "One task's savings overlap, so they do not add up. Changes that give up quality come last."
    acted_on = {each.task for each in found.actions}
    plans = [each.best for each in found if each.best and each.task not in acted_on]
    unchanged = [f"{each.task}: {KEEP if each.chosen and each.chosen.changes else each.reason}" for each in plans]
    return [
        Heading("What to change", 2),
        Grid(["task", "action", ">at stake", ">saves next month"], rows),
        Text(_with_actions(found) * any(each.saves_usd for each in found.actions)),
        Text("No saving was found for these tasks:" * bool(unchanged)),
        Bullets(unchanged),
        Text(note if rows else "" if unchanged else NO_CHANGE, "note"),
    ]
