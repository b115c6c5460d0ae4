"""Which exits, which way out, which design, and who gets the money?"""

from collections.abc import Sequence
from itertools import groupby

from loopcalc.display import plots, sentences
from loopcalc.display.blocks import Block, Bullets, Columns, Detail, Grid, Heading, Mark, Picture, Text, grid, notes
from loopcalc.display.pages.outlook import left_out, span
from loopcalc.display.pages.verdicts import STATUS
from loopcalc.formatting import count, listed, ms, percent, some, typed, usd
from loopcalc.planning.compare import Design
from loopcalc.planning.plan import Plan, TaskPlan
from loopcalc.planning.policy import Policy
from loopcalc.planning.shared_budget import Funding, Portfolio
from loopcalc.planning.ways_out import Rescue

MAX_PICTURED = 12
MAX_DROPS = 5


def _gates_then(each: Rescue) -> Mark:
    if each.failed_gates:
        return Mark("fail", f"fails {listed(each.failed_gates)}")
    return Mark("pass", "passes") if each.passes else Mark("unknown", "incomplete")


def _how(each: Rescue) -> str:
    settings = [f"{name} = {typed(value)}." for name, value in each.settings.items()]
    cost = f", at {usd(each.people_usd)}" if each.people_usd else ""
    people = [f"It leaves people {some(each.people, 'more item')}{cost}."] if each.people else []
    return " ".join([*settings, *filter(None, [each.note]), *people])


RESCUES: Columns[Rescue] = {
    "way out": lambda each: each.rescue,
    "verdict": _gates_then,
    ">bill at the gate": lambda each: usd(each.monthly_cost_usd),
    ">wait at the gate": lambda each: ms(each.latency_ms),
    ">expected saving": lambda each: usd(each.saves_usd),
    ">results lost a month": lambda each: count(each.results_lost),
    ">more wrong answers": lambda each: count(each.more_wrong),
    "set in the sheet": _how,
}
FUNDED: Columns[Funding] = {
    "task": lambda each: each.task,
    "exits": lambda each: (
        sentences.exits(each.policy.settings) + ", stopping at its budget" * (each.tested_usd > each.bill_usd)
    ),
    ">admitted": lambda each: percent(each.admit_share),
    ">results a month": lambda each: count(each.results),
    ">expected cost of its runs": lambda each: usd(each.run_usd),
    ">its budget": lambda each: usd(each.bill_usd),
}
LADDERS: Columns[Policy] = {
    "models": lambda each: sentences.ladder(each.models or ()),
    ">results": lambda each: percent(each.quality),
    ">cost of a run": lambda each: usd(each.cost_per_run_usd),
    ">p95 wait": lambda each: ms(each.latency_p95_ms),
}
PLANS: Columns[TaskPlan] = {
    "task": lambda each: each.task,
    ">cap": lambda each: count(each.max_attempts) if each.chosen else "",
    ">clock": lambda each: ms(each.time_budget_ms) if each.time_budget_ms else "none" if each.chosen else "",
    ">admitted": lambda each: percent(each.admit_share),
    ">passed a month": lambda each: count(each.passed_per_month),
    ">a correct result": lambda each: "" if each.admit_share == 0 else usd(each.cost_per_correct_usd),
    ">expected bill": lambda each: usd(each.monthly_cost_usd.expected),
    ">today": lambda each: usd(each.today_monthly_cost_usd),
    ">bill at the gate": lambda each: f"{usd(each.bill_on_basis_usd)} {each.basis}" if each.chosen else "",
}
WORK: Columns[Design] = {
    ">cap": lambda each: count(each.max_attempts) + (" (extrapolated)" if each.extrapolated else ""),
    ">clock": lambda each: ms(each.time_budget_ms) if each.time_budget_ms else "none",
    ">confirmed a month": lambda each: count(each.confirmed),
    ">rework attempts": lambda each: count(each.rework_attempts),
    ">items that wait": lambda each: count(each.waiting),
    ">their mean wait": lambda each: ms(each.mean_wait_ms) if each.waiting else "",
    ">to people": lambda each: count(each.to_people),
    ">p95 time to end": lambda each: ms(each.latency_p95_ms),
}
MONEY: Columns[Design] = {
    "gates": lambda each: Mark(STATUS[each.verdict], each.verdict),
    ">bill": lambda each: usd(each.monthly_cost_usd),
    ">people": lambda each: usd(each.people_cost_usd),
    ">a confirmed item": lambda each: usd(each.cost_per_confirmed_usd),
    ">ceiling": lambda each: usd(each.max_monthly_cost_usd),
    ">if runs reset the allowance": lambda each: usd(each.reset_ceiling_usd) if each.reset_ceiling_usd else "",
}


def _warnings(found: Sequence[TaskPlan] | Sequence[Design]) -> Block:
    return notes((each.task, each.warnings) for each in found)


def _settings(each: TaskPlan) -> str:
    """The exits as keyword arguments, to paste into a loop."""
    values = {
        "max_attempts": each.max_attempts,
        "models": each.models and list(each.models),
        "samples_per_attempt": each.samples_per_attempt if each.samples_per_attempt > 1 else None,
        "time_budget_ms": each.time_budget_ms,
        "time_budget_mode": each.time_budget_mode if each.time_budget_ms else None,
        "min_score": each.min_score,
        "min_gain": each.min_gain,
        "evaluate": None if each.evaluate == "inline" else each.evaluate,
        "on_unpassed": each.chosen and each.chosen.settings.get("on_unpassed"),
        "batch": each.batch or None,
        "hand_over_at_budget": each.hand_over_at_budget or None,
        "admit_share": None if each.admit_share == 1 else each.admit_share,
    }
    given = {
        name: repr(value).removesuffix(".0").replace("'", '"') for name, value in values.items() if value is not None
    }
    return ", ".join(f"{name}={value}" for name, value in given.items())


def advice(each: TaskPlan) -> list[Block]:
    return [Text(each.answer), Text(_settings(each) if each.chosen else "", "code"), Bullets(each.cautions, "note")]


def frontier(each: TaskPlan) -> list[Block]:
    today, chosen = each.today, each.chosen
    if not today or not chosen:
        return []
    by_cost = (
        f"Recommended: {percent(chosen.quality)} {each.quality} for {usd(chosen.cost_per_run_usd)} a run; "
        f"today {percent(today.quality)} for {usd(today.cost_per_run_usd)}"
    )
    by_wait = f"The p95 wait is then {ms(chosen.latency_p95_ms)}; today {ms(today.latency_p95_ms)}"
    figures = {"cost_per_run_usd": by_cost} | ({} if chosen.latency_p95_ms is None else {"latency_p95_ms": by_wait})
    return [Picture(takeaway, plots.frontier, (each, figure)) for figure, takeaway in figures.items()]


def ladders(each: TaskPlan) -> list[Block]:
    """Each one-model loop and the frontier, where the plan chooses among models."""
    known = {one.models: one for one in (*each.one_model_loops, *each.frontier) if one.models and not one.extrapolated}
    why = (
        "A ladder that looks better here is not chosen if its gain could be luck, or if a further model saves under 5%."
    )
    return [
        grid(sorted(known.values(), key=lambda one: one.cost_per_run_usd), LADDERS),
        Text(why * bool(known), "note"),
    ]


def curve(shared: Portfolio) -> Picture:
    takeaway = f"{usd(shared.spent_usd)} of the {usd(shared.budget_usd)} budget buys {count(shared.result_count)}"
    return Picture(f"{takeaway} results a month", plots.budget, shared)


def budget(shared: Portfolio) -> list[Block]:
    capped = any(each.tested_usd > each.bill_usd for each in shared.funded)
    more = (
        "More money only raises the spending caps, for a month that runs dear."
        if capped
        else "More money buys nothing."
    )
    if step := shared.next_dollar:
        more = f"The next dollar buys results worth {usd(step.results)}, on {step.task}."
        more = f"More results, of {step.task}, take over {usd(step.needs_usd)} more." if step.needs_usd else more
    cut = f"is below the smallest budget that works, {usd(shared.smallest_budget_usd)}"
    if shared.dropped_by_cut is not None:
        drops = [f"{count(each.results_lost)} results of {each.task} ({each.change})" for each in shared.dropped_by_cut]
        cut = f"drops {listed(drops, MAX_DROPS) or 'nothing'}"
    unvalued = f"A result of {listed(shared.unvalued_tasks, MAX_DROPS)} is taken to be worth what it costs today."
    return [
        curve(shared),
        Bullets([more, f"A 20% cut, to {usd(shared.cut_budget_usd)}, {cut}."]),
        Text(f"{unvalued} Give worth_usd to say otherwise." if shared.unvalued_tasks else "", "note"),
    ]


def _total(found: Plan) -> str:
    bill, shared = found.total.known_cost_usd, found.portfolio
    running, idle = [each for each in found if each.chosen], [each.task for each in found if each.admit_share == 0]
    if bill.expected is None:
        return "The plan's bill is unknown. Each task below says what it needs."
    text = f"Run {len(running):,} of the {some(len(found), 'task')}, for an expected {usd(bill.expected)} a month"
    text += f" (90% range {span(bill)})."
    text += f" That commits {usd(shared.spent_usd)} of the {usd(shared.budget_usd)} budget." if shared else ""
    text += f" No money goes to {listed(idle, MAX_DROPS)}." if idle else ""
    return f"{text} {left_out(found.total)}".strip()


def plan(found: Plan) -> list[Block]:
    pictured = len(found) <= MAX_PICTURED and not found.portfolio
    return [
        Text(_total(found), "lead"),
        *(budget(found.portfolio) if found.portfolio else ()),
        *(block for each in found for block in entry(each, frontier(each)[:1] if pictured else [])),
        _warnings(found),
        Detail("All tasks in one table", [grid(found, PLANS)]),
    ]


def _way_out(each: Rescue) -> str:
    lost = round(each.results_lost or 0)
    saved = each.saves_usd or 0
    effect = f"saves {usd(saved)} a month" if saved > 0 else f"costs {usd(-saved)} more a month"
    effect = "costs the same" if abs(saved) < 0.005 else effect
    loss = some(lost, "result") if lost > 0 else "no results"
    return f"{each.rescue.capitalize()}: {effect} and loses {loss}. {_how(each)}"


def entry(each: TaskPlan, figures: list[Block]) -> list[Block]:
    best = [_way_out(way) for name in each.best_rescues for way in each.rescues if way.rescue == name]
    harmless = " without more wrong answers" * any(way.passes for way in each.rescues)
    ways_out = "These ways out pass, each alone:" if best else f"No single way out passes{harmless}."
    detail: list[Block] = [Text(each.reason), Text(_settings(each), "code")] if each.chosen else []
    detail += ladders(each) if each.one_model_loops else []
    return [
        Heading(each.task),
        Text(each.answer),
        Bullets(each.cautions, "note"),
        Text(f"As on the sheet it is rejected. {ways_out}" if each.rescues else "", "note"),
        Bullets(best, "note"),
        *figures,
        Detail(
            "Why, and every way out" if each.rescues else "Why",
            detail + [grid(each.rescues, RESCUES)] * bool(each.rescues),
        ),
    ]


def task_plan(each: TaskPlan) -> list[Block]:
    return [*entry(each, [grid([each], PLANS), *frontier(each)]), _warnings([each])]


def designs(found: Sequence[Design]) -> list[Block]:
    """Risk profiles are compared task by task."""
    blocks: list[Block] = []
    for task, own in groupby(found, lambda each: each.variant_of):
        blocks += [Heading(task)] * bool(task) + _side_by_side(list(own))
    return [*blocks, _warnings(found)]


def _side_by_side(found: Sequence[Design]) -> list[Block]:
    def numbered(columns: Columns[Design]) -> Grid:
        return grid(found, {"design": lambda each: f"{places[id(each)]}. {each.task}", **columns})

    places = {id(each): place for place, each in enumerate(found, 1)}
    most = max(found, key=lambda each: each.confirmed_share or 0)
    takeaway = f"{most.task} confirms the most: {percent(most.confirmed_share)} of items"
    blocks: list[Block] = [Picture(takeaway, plots.designs, found), numbered(WORK), numbered(MONEY)]
    if costed := [each for each in found if each.cost_per_confirmed_usd is not None]:
        best = min(costed, key=lambda each: each.cost_per_confirmed_usd or 0)
        least = usd(best.cost_per_confirmed_usd)
        among = "Where its cost is known, a" if len(costed) < len(found) else "A"
        blocks.append(Text(f"{among} confirmed item costs least under {best.task}: {least}, people included."))
    return blocks
