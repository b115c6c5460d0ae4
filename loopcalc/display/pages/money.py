"""The month's report, for a reader in finance: what was spent against plan, why, and what to change."""

from loopcalc.display import plots
from loopcalc.display.blocks import Block, Bullets, Cell, Grid, Heading, Mark, Picture, Text, Tiles
from loopcalc.display.pages.outlook import chance, span
from loopcalc.formatting import cents, listed, signed, some
from loopcalc.reporting.month import Month
from loopcalc.reporting.task_month import TaskMonth

MAX_NAMED = 3
CAUSES = {
    "volume": ("volume", "more or fewer items than planned"),
    "attempts": ("attempts", "more or fewer tries for each item"),
    "tokens": ("tokens", "longer or shorter prompts and answers in each try"),
    "price": ("price or model", "another model, or another price for the same one"),
    "caching": ("caching", "more or less input billed at the cache's rate"),
    "bypass": ("bypass", "planned spend on items outside the loop, which the log does not hold"),
    "unexplained": ("unexplained", "another cost for each try, which cannot be split without tokens and prices"),
    "unplanned": ("no plan", "spend on tasks whose row is too incomplete to give a plan"),
    "outside_tasks": ("outside tasks", "calls that belong to no task on the sheet"),
}


def _at_least(usd: float | None, unpriced: int) -> str:
    return ("at least " if unpriced and usd is not None else "") + cents(usd)


def _why(found: Month) -> str:
    if found.total.actual_cost_usd is None:
        return "No call has a price, so the spend is unknown. Give a price file."
    if not found.waterfall:
        return "There is no plan to compare with: a task needs a volume, a cap, pass rates and costs."

    def named(cause: str, usd: float) -> str:
        shares = {each.task: abs((each.variance_usd or {}).get(cause, 0)) for each in found}
        top = max(shares, key=lambda task: shares[task])
        mostly = f", mostly {top}" if len(found) > 1 and shares[top] > sum(shares.values()) / 2 else ""
        return f"{CAUSES[cause][0]} ({signed(usd)}{mostly})"

    causes = sorted(found.waterfall.items(), key=lambda each: -abs(each[1]))[:MAX_NAMED]
    reasons = listed(named(cause, usd) for cause, usd in causes if usd)
    return f"Why: {reasons}." if reasons else "Spend matched the plan."


def summary(found: Month) -> list[Block]:
    total, ahead, unpriced = found.total, found.total.next_month, found.trust.unpriced_calls
    budget = cents(total.monthly_budget_usd)
    spent, planned = f"budget {budget}", f"plan {cents(total.planned_cost_usd)}"
    if found.part_month:
        days = f"days {found.first_day} to {found.last_day} of {found.days}"
        spent, planned = f"{days}; a whole month would be {cents(total.projected_cost_usd)}", f"{planned} for {days}"
    tiles = [
        ("Spent", _at_least(total.actual_cost_usd, unpriced), spent),
        ("Against plan", signed(sum(found.waterfall.values()) if found.waterfall else None), planned),
        ("Next month", cents(ahead.monthly_cost_usd.expected), f"90% range {span(ahead.monthly_cost_usd, cents)}"),
        ("Chance of overrun", chance(ahead.chance_over_budget), f"next month's budget is {budget}"),
    ]
    lines = [_why(found)]
    if total.tasks_over_budget:
        lines.append(f"Over budget: {listed(total.tasks_over_budget, MAX_NAMED)}.")
    if unpriced:
        lines.append(f"{some(unpriced, 'call')} had no price, so the true spend is higher.")
    first = [f"First change, for {each.task} ({cents(each.usd)} a month): {each.action}" for each in found.actions[:1]]
    causes = {CAUSES[cause][0]: usd for cause, usd in (found.waterfall or {}).items() if usd}
    steps = total.planned_cost_usd, causes, total.actual_cost_usd
    takeaway = f"From a plan of {cents(total.planned_cost_usd)} to {cents(total.actual_cost_usd)} spent, by cause"
    return [
        Heading(f"LLM loops: {found.month}{' (part month)' if found.part_month else ''}", 1),
        Text(f"{some(len(found), 'task')}, in US dollars. Days are cut in {found.timezone}.", "note"),
        Tiles(tiles),
        Bullets([*lines, *(first or ["Neither the plan nor the audit suggests a change."])], "lead"),
        *([Picture(takeaway, plots.waterfall, steps)] if found.waterfall else []),
    ]


def variance(found: Month) -> list[Block]:
    total, waterfall = found.total, found.waterfall or {}
    used = [
        cause for cause in CAUSES if any(each.get(cause) for each in (waterfall, *(t.in_cents or {} for t in found)))
    ]
    split = [cause for cause in used if cause not in ("unplanned", "outside_tasks")]

    def amounts(causes: dict[str, float]) -> list[str]:
        return [signed(causes.get(cause, 0)) for cause in split]

    def difference(causes: dict[str, float] | None) -> str:
        return signed(sum(causes.values()) if causes else None)

    def row(each: TaskMonth) -> list[Cell]:
        spent = _at_least(each.actual_cost_usd, each.unpriced_calls)
        limits = cents(each.monthly_budget_usd), cents(each.planned_cost_usd)
        return [each.task, *limits, Mark("fail", spent) if each.over_budget else spent, difference(each.in_cents)]

    rows = [row(each) for each in found]
    if outside := found.trust.outside_tasks_usd:
        rows.append(["outside any task", "", "", cents(outside), signed(outside)])
    sums = map(cents, (total.monthly_budget_usd, total.planned_cost_usd, total.actual_cost_usd))
    by_cause = [[each.task, *amounts(each.in_cents)] for each in found if each.in_cents and split]
    return [
        Heading("Plan against actual", 2),
        Grid(["task", ">budget", ">plan", ">actual", ">difference"], rows, ["total", *sums, difference(waterfall)]),
        Grid(
            ["difference by cause", *(f">{CAUSES[cause][0]}" for cause in split)],
            by_cause,
            ["total", *amounts(waterfall)],
        ),
        Bullets([f"{CAUSES[cause][0].capitalize()}: {CAUSES[cause][1]}." for cause in used], "note"),
        Text(
            "A cross marks spend over budget. The plan is the sheet's expected cost. Causes that changed together "
            "share their joint effect equally, and a total may differ from its rounded rows by cents.",
            "note",
        ),
    ]


def actions(found: Month) -> list[Block]:
    rows = [[each.task, each.action, cents(each.usd)] for each in found.actions]
    note = (
        "The amount is what the new exits would save in a month, or the money in the runs that the audit found. "
        "Amounts can overlap. A cap is the most tries that an item gets, and a clock the most time."
    )
    return [
        Heading("What to change", 2),
        Grid(["task", "action", ">amount"], rows),
        Text(note, "note") if rows else Text("Neither the plan nor the audit found anything."),
        Bullets([f"{each.task}: {each.advice}" for each in found if each.advice]),
    ]
