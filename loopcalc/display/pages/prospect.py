"""The report on a sheet: a page of decisions, then a short section for each task."""

from loopcalc.display import sentences
from loopcalc.display.blocks import Block, Bullets, Cell, Detail, Grid, Heading, Link, Text, Tiles, notes
from loopcalc.display.pages import choices, outlook, verdicts
from loopcalc.formatting import cents, count, in_cents, listed, ms, percent, some, usd
from loopcalc.planning.forecast import Forecast
from loopcalc.planning.plan import TaskPlan
from loopcalc.reporting.figures import Prospect

MAX_PICTURED = 5


def _decision(each: TaskPlan) -> str:
    if not each.chosen:
        return "do not run" if each.admit_share == 0 else "too little is known"
    share = f", for {percent(each.admit_share)} of the items" * (each.admit_share != 1)
    stop = ", stopping at the budget" * each.hand_over_at_budget
    return f"run: {sentences.FORMATS['lower exits'](each.chosen.settings)}{share}{stop}"


def decisions(found: Prospect) -> list[Block]:
    total, planned = found.forecasts.total, found.plan.total.known_cost_usd
    bill, dropped = total.known_cost_usd, [each.task for each in found.plan if each.admit_share == 0]
    drops = f", which drops {len(dropped):,} of the {some(len(found.plan), 'task')}" * bool(dropped)
    if partly := sum(0 < (each.admit_share or 0) < 1 for each in found.plan):
        drops += f"{' and' if dropped else ', which'} serves {some(partly, 'task')} in part"
    tiles = [
        ("Every task as on the sheet", cents(bill.expected), f"a month; 90% range {outlook.span(bill, cents)}"),
        ("Its ceiling", cents(total.max_monthly_cost_usd), "if every item used every try"),
        (f"As recommended{drops}", cents(planned.expected), f"a month; 90% range {outlook.span(planned, cents)}"),
    ]
    bills = (
        in_cents([each.monthly_cost_usd.expected for each in results], whole.expected)
        for results, whole in ((found.forecasts, bill), (found.plan, planned))
    )
    rows: list[list[Cell]] = [
        [Link(own.task, at), verdicts.outcome(own.verdict, own.failed_gates), _decision(best), *map(cents, amounts)]
        for at, (own, best, *amounts) in enumerate(zip(found.verdicts, found.plan, *bills, strict=True))
    ]
    guessed = any("assumed" in each.sources.values() for each in found.forecasts)
    return [
        Heading("Which tasks deserve a loop", 1),
        Tiles(tiles),
        Text(f"The recommended bill has nothing for the work of {listed(dropped, 5)}." * bool(dropped)),
        Text(outlook.left_out(total)),
        Grid(
            ["task", "on the sheet", "decision", ">a month, on the sheet", ">as recommended"],
            rows,
            ["total", "", "", cents(bill.expected), cents(planned.expected)],
        ),
        Text(
            "A loop tries an item again until its answer passes a check. A cap is the most tries, and a clock the most "
            "time." + " These figures rest on guesses, which their ranges allow for." * guessed,
            "note",
        ),
    ]


def _as_on_sheet(each: Forecast) -> Text:
    return Text(
        f"As on the sheet: {count(each.runs_per_month)} runs a month at {usd(each.cost_per_run_usd)} each, a bill of "
        f"{outlook.span(each.monthly_cost_usd)} (90% range), {percent(each.pass_rate)} passed, and a p95 wait of "
        f"{ms(each.latency_ms.p95)}.",
        "note",
    )


def tasks(found: Prospect) -> list[Block]:
    blocks: list[Block] = [Heading("Each task", 2)]
    for at, (verdict, ahead, best) in enumerate(zip(found.verdicts, found.forecasts, found.plan, strict=True)):
        _, answer, *rest = choices.entry(best, choices.frontier(best)[: len(found.plan) <= MAX_PICTURED])
        gates = Bullets(verdicts.reasons(verdict), "note")
        folded = Detail("Each attempt, as on the sheet", [outlook.attempts(ahead)] * bool(ahead.attempts))
        blocks += [Heading(best.task, anchor=at), answer, gates, _as_on_sheet(ahead), *rest, folded]
    return [*blocks, notes((each.task, outlook.remarks(each)) for each in found.forecasts)]


SECTIONS = {"summary": decisions, "actions": tasks}
