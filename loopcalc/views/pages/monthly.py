"""The month's report, section by section, for a reader in finance."""

from loopcalc import words
from loopcalc.analysis.drift import Drift
from loopcalc.analysis.month import Held, TaskMonth
from loopcalc.analysis.statement import Statement
from loopcalc.model.attempts import EXITS
from loopcalc.model.log import Accounting
from loopcalc.views import plots
from loopcalc.views.blocks import Bar, Block, Bullets, Cell, Grid, Heading, Mark, Picture, Text, Tiles, notes
from loopcalc.views.pages.evidence import rows_read
from loopcalc.views.pages.outlook import chance, span
from loopcalc.views.pages.verdicts import gate_cell, outcome
from loopcalc.words import UNKNOWN, cents, count, percent, signed, usd

CAUSES = {
    "volume": ("volume", "more or fewer items than planned"),
    "attempts": ("attempts", "more or fewer tries for each item"),
    "tokens": ("tokens", "longer or shorter prompts and answers in each try"),
    "price": ("price or model", "another model, or another price for the same one"),
    "caching": ("caching", "more or less input billed at the cache's rate"),
    "bypass": ("bypass", "planned spend on items outside the loop, which the log does not hold"),
    "unexplained": (
        "unexplained",
        "another cost for each try, where the sheet or the log has no tokens to split it by",
    ),
    "unplanned": ("no plan", "spend on tasks whose row is too incomplete to give a plan"),
    "outside_tasks": ("outside tasks", "calls that belong to no task on the sheet"),
}


def _why(found: Statement) -> str:
    total = found.total
    if total.variance_usd is None or not found.waterfall:
        return "The sheet gives no plan to compare with: a task needs a volume, a cap, pass rates and costs."
    causes = sorted((each for each in found.waterfall.items() if each[1]), key=lambda each: -abs(each[1]))[:3]

    def mostly(cause: str) -> str:
        shares = {each.task: (each.variance_usd or {}).get(cause, 0) for each in found}
        top = max(shares, key=lambda task: abs(shares[task]))
        return (
            f", mostly {top}"
            if len(found) > 1 and abs(shares[top]) > sum(map(abs, shares.values())) / 2
            else ""
        )

    named = words.listed(f"{CAUSES[cause][0]} ({signed(amount)}{mostly(cause)})" for cause, amount in causes)
    return f"Why: {named}." if causes else "Spend matched the plan."


def summary(found: Statement) -> list[Block]:
    total, outlook = found.total, found.total.next_month
    least = "at least " * bool(found.trust.unpriced_calls and total.actual_cost_usd is not None)
    difference = sum(found.waterfall.values()) if found.waterfall else None
    days = f"days {found.first_day} to {found.last_day} of {found.days}"
    planned = f"plan {cents(total.planned_cost_usd)}" + (f" for {days}" if found.part_month else "")
    over = total.tasks_over_budget
    tiles = [
        (
            "Spent",
            least + cents(total.actual_cost_usd),
            f"{days}; a whole month would be {cents(total.projected_cost_usd)}"
            if found.part_month
            else f"budget {cents(total.monthly_budget_usd)}",
        ),
        ("Against plan", signed(difference), planned),
        (
            "Next month",
            cents(outlook.monthly_cost_usd.expected),
            f"90% range {span(outlook.monthly_cost_usd, cents)}",
        ),
        (
            "Chance of overrun",
            chance(outlook.chance_over_budget),
            f"next month, against {cents(outlook.monthly_budget_usd)}",
        ),
    ]
    lines = [_why(found)]
    lines += (
        [f"Over budget: {words.listed([*over[:3], *[f'{len(over) - 3} more'] * (len(over) > 3)])}."]
        if over
        else []
    )
    lines += (
        [f"{words.some(found.trust.unpriced_calls, 'call')} had no price, so the true spend is higher."]
        if found.trust.unpriced_calls
        else []
    )
    lines += [
        f"First change to make, on {each.task} ({cents(each.usd)} a month): {each.action}"
        for each in found.actions[:1]
    ] or ["Nothing needs changing."]
    return [
        Heading(f"LLM loops: {found.month}{' (part month)' * found.part_month}", 1),
        Text(
            f"Plan against actual for {words.some(len(found), 'task')}, in US dollars. Days are cut in {found.timezone}.",
            "note",
        ),
        Tiles(tiles),
        Bullets(lines, "lead"),
        *[
            Picture(
                f"From a plan of {cents(total.planned_cost_usd)} to {cents(total.actual_cost_usd)} spent, by cause",
                plots.waterfall,
                found,
            )
        ]
        * bool(found.waterfall),
    ]


def variance(found: Statement) -> list[Block]:
    total, waterfall = found.total, found.waterfall or {}
    used = [
        cause
        for cause in CAUSES
        if waterfall.get(cause) or any((each.in_cents or {}).get(cause) for each in found)
    ]
    split = [cause for cause in used if cause not in ("unplanned", "outside_tasks")]

    def amounts(causes: dict[str, float] | None) -> list[str]:
        return [signed(causes.get(cause, 0)) if causes else "" for cause in split]

    def spent(each: TaskMonth) -> Cell:
        text = "at least " * bool(each.unpriced_calls and each.actual_cost_usd) + cents(each.actual_cost_usd)
        return Mark("fail", text) if each.over_budget else text

    rows: list[list[Cell]] = [
        [
            each.task,
            cents(each.monthly_budget_usd),
            cents(each.planned_cost_usd),
            spent(each),
            *amounts(each.in_cents),
        ]
        for each in found
    ]
    rows += [["outside any task", "", "", cents(found.trust.outside_tasks_usd), *amounts(None)]] * bool(
        found.trust.outside_tasks_usd
    )
    rows.append(
        [
            "total",
            cents(total.monthly_budget_usd),
            cents(total.planned_cost_usd),
            cents(total.actual_cost_usd),
            *amounts(waterfall),
        ]
    )
    return [
        Heading("Plan against actual", 2),
        Grid(
            ["task", ">budget", ">plan", ">actual", *(f">{CAUSES[cause][0]}" for cause in split)],
            rows,
            total=True,
        ),
        Bullets([f"{CAUSES[cause][0].capitalize()}: {CAUSES[cause][1]}." for cause in used], "note"),
        Text(
            "A cross marks spend over budget. The plan is the sheet's expected cost. Causes that changed together share their joint effect equally, and a total may differ from its rounded rows by cents.",
            "note",
        ),
    ]


def actions(found: Statement) -> list[Block]:
    rows = [[each.task, each.action, cents(each.usd)] for each in found.actions]
    note = "The amount is what the new exits would save in a month, or the money in the runs that the audit found. Amounts can overlap."
    return [
        Heading("What to change", 2),
        *(
            [Grid(["task", "action", ">amount"], rows), Text(note, "note")]
            if rows
            else [Text("Neither the plan nor the audit found anything.")]
        ),
    ]


def gates(found: Statement) -> list[Block]:
    def verdict(each: TaskMonth) -> Cell:
        if each.verdict is None:
            return "no runs this month"
        mark = outcome(each.verdict, each.failed_gates)
        return Mark(
            mark.status,
            mark.text
            + (
                f" (changed: was {outcome(each.planned_verdict, each.planned_failed_gates).text})"
                if each.verdict_changed
                else ""
            ),
        )

    rows = [
        [each.task, verdict(each), *(map(gate_cell, each.gates[2:]) if each.gates else ("", "")), f"{count(each.runs)} ({count(each.planned_runs)})",
         usd(each.cost_per_passed_usd), usd(each.cost_per_correct_usd)]
        for each in found
    ]  # fmt: skip
    changed = sum(each.verdict_changed for each in found)
    return [
        Heading("The gates, on measured values", 2),
        Text(
            f"{words.some(changed, 'verdict') if changed else 'No verdict'} changed from the sheet's. The gates test another month like this one, on the sheet's exits: the wait that 19 in 20 runs stay within, and the top of the bill's 90% range, unless another basis was set."
        ),
        Grid(
            [
                "task",
                "verdict",
                "wait / tolerated",
                "bill / budget",
                ">runs (planned)",
                ">a passed result",
                ">a correct result",
            ],
            rows,
        ),
    ]


def _drifted(each: Drift) -> str:
    name, write = {
        "pass_rate": ("the pass rate", percent),
        "latency_ms": ("a typical run's wait", words.ms),
        "tokens": ("a typical first attempt's tokens", count),
    }[each.figure]
    return f"{name} went from {write(each.before)} to {write(each.after)}"


def exits(found: Statement) -> list[Block]:
    def share(each: TaskMonth, name: str) -> str:
        last = f" ({percent(each.last_month_exits[name])})" if each.last_month_exits else ""
        return percent(each.exits[name]) + last if each.exits else UNKNOWN

    rows = [
        [each.task, *(share(each, name) for name in EXITS), each.exits_meaning or "the log has no verdicts"]
        for each in found
        if each.runs
    ]
    drifts = [f"{each.task}: {words.listed(map(_drifted, each.drift))}." for each in found if each.drift]
    compared = any(each.compared for each in found)
    return [
        Heading("Why runs ended", 2),
        Grid(
            [
                "task",
                ">passed (quality)",
                ">no progress",
                ">out of attempts (cap)",
                ">out of time",
                "meaning",
            ],
            rows,
        ),
        Text(
            "Last month is in brackets. "
            + (
                "These changes are beyond noise:"
                if drifts
                else "No pass rate, wait or token count moved beyond noise."
            )
            if compared
            else "The log has no runs in the month before, so there is nothing to compare with."
        ),
        Bullets(drifts),
    ]


def _held(held: Held | None) -> Cell:
    return (
        ""
        if held is None
        else Mark(
            "pass" if held.held else "fail",
            f"{'held' if held.held else 'missed'}: {cents(held.p05)} to {cents(held.p95)}",
        )
    )


def outlook(found: Statement) -> list[Block]:
    total, ahead = found.total, found.total.next_month
    months = found.earlier_months_usd | {found.month: total.actual_cost_usd or 0}
    checked = total.last_forecast is not None or any(each.last_forecast for each in found)
    rows: list[list[Cell]] = [
        [
            each.task,
            cents(each.next_month_cost_usd.expected),
            span(each.next_month_cost_usd, cents),
            chance(each.next_month_chance_over_budget),
            *[_held(each.last_forecast)] * checked,
        ]
        for each in found
    ]
    rows.append(
        [
            "total",
            cents(ahead.monthly_cost_usd.expected),
            span(ahead.monthly_cost_usd, cents),
            chance(ahead.chance_over_budget),
            *[_held(total.last_forecast)] * checked,
        ]
    )
    dearest = max(range(found.days), key=lambda day: found.daily_usd[day] or 0)
    budget = f"the budget of {cents(total.monthly_budget_usd)}"
    if total.monthly_budget_usd is None:
        takeaway = f"Spend reached {cents(total.actual_cost_usd)} by day {found.last_day}"
    else:
        takeaway = (
            f"Spend passed {budget} on day {found.over_budget_day}"
            if found.over_budget_day
            else f"Spend stayed within {budget} up to day {found.last_day}"
        )
    return [
        Heading("Trend and outlook", 2),
        Picture(takeaway, plots.running, found),
        Picture(
            f"The dearest day was day {dearest + 1}, at {cents(found.daily_usd[dearest])}", plots.daily, found
        ),
        Grid(
            ["month", "spend in the log"],
            [
                [month, Bar(cents(amount), amount, max(months.values()))]
                for month, amount in months.items()
                if len(months) > 1
            ],
        ),
        Grid(
            [
                "task",
                ">next month",
                ">90% range",
                ">chance over budget",
                *["last report's range for this month"] * checked,
            ],
            rows,
            total=True,
        ),
        Text(
            "Next month is forecast at this month's daily volume, from up to three months of runs under the sheet's exits. Its range covers sampling, luck and the drift seen between months. Spend outside the sheet's tasks is left out.",
            "note",
        ),
        notes(
            (
                each.task,
                each.outlook.notes if each.runs else ["No runs this month, so none are expected next month."],
            )
            for each in found
        ),
    ]


def trust(found: Statement, accounting: Accounting) -> list[str]:
    facts = found.trust
    lines = [
        f"{words.some(facts.calls, 'call')} fell in the month; {facts.unpriced_calls:,} had no price. {cents(facts.outside_tasks_usd)} was spent outside any task on the sheet."
    ]
    if facts.invoice_usd is None:
        lines.append("No invoice total was given to check against.")
    else:
        lines.append(
            f"The invoice is {cents(facts.invoice_usd)}: {signed(facts.invoice_gap_usd)} against the log."
        )
    if facts.undated_calls:
        lines.append(
            f"{words.some(facts.undated_calls, 'call')} ({cents(facts.undated_usd)}) have no time, and are in no month."
        )
    if facts.checks_not_run:
        lines.append(f"Audit checks not run, for want of columns: {words.listed(facts.checks_not_run)}.")
    summary, *reasons = rows_read(accounting)
    return [*lines, f"In the whole log, {summary}", *reasons, *facts.assumptions]
