"""Which exits, which way out, which design, and who gets the money?"""

import json
from collections.abc import Sequence

from loopcalc import words
from loopcalc.analysis.designs import Design
from loopcalc.analysis.plan import Plan, TaskPlan
from loopcalc.analysis.portfolio import Grant, Portfolio
from loopcalc.analysis.rescues import Rescue
from loopcalc.views import plots
from loopcalc.views.blocks import Block, Bullets, Grid, Heading, Mark, Picture, Text
from loopcalc.views.pages.outlook import chance, span
from loopcalc.views.pages.verdicts import STATUS
from loopcalc.words import count, ms, percent, usd

MOST_PICTURED = 12


def settings(each: TaskPlan) -> str:
    """The exits as keyword arguments, to paste into a loop."""
    values = {
        "max_attempts": each.max_attempts,
        "time_budget_ms": each.time_budget_ms,
        "min_score": each.min_score,
        "min_gain": each.min_gain,
    }
    given: dict[str, object] = {name: value for name, value in values.items() if value is not None}
    given |= {"time_budget_mode": each.time_budget_mode} if each.time_budget_ms else {}
    given |= {"evaluate": each.evaluate} if each.evaluate != "inline" else {}
    given |= {"admit_share": each.admit_share} if each.admit_share != 1 else {}
    return ", ".join(f"{name}={json.dumps(value).removesuffix('.0')}" for name, value in given.items())


def rescues(found: Sequence[Rescue]) -> Grid:
    def verdict(each: Rescue) -> Mark:
        if each.passes or each.failed_gates:
            return (
                Mark("pass", "passes")
                if each.passes
                else Mark("fail", f"fails {words.listed(each.failed_gates)}")
            )
        return Mark("unknown", "incomplete")

    rows = [
        [each.rescue, verdict(each), usd(each.monthly_cost_usd), ms(each.latency_ms), usd(each.saves_usd), count(each.results_lost),
         " ".join([*(f"{name} = {words.typed(value)}." for name, value in each.settings.items()), each.note or ""])]
        for each in found
    ]  # fmt: skip
    return Grid(
        [
            "way out",
            "gates then",
            ">gate's bill",
            ">gate's wait",
            ">expected saving",
            ">results lost a month",
            "set in the sheet",
        ],
        rows,
    )


def advice(each: TaskPlan) -> list[Block]:
    code = [Text(settings(each), "code")] if each.chosen else []
    return [Text(each.reason), *code, Bullets(each.cautions, "note")]


def frontier(each: TaskPlan) -> list[Block]:
    if not each.today or not each.chosen:
        return []
    today, chosen = each.today, each.chosen
    quality = f"{percent(chosen.quality)} {each.quality} for {usd(chosen.cost_per_run_usd)} a run"
    blocks: list[Block] = [
        Picture(
            f"Recommended: {quality}; today {percent(today.quality)} for {usd(today.cost_per_run_usd)}",
            plots.frontier,
            (each, "cost_per_run_usd"),
        )
    ]
    if chosen.latency_p95_ms is not None:
        blocks.append(
            Picture(
                f"The p95 wait is then {ms(chosen.latency_p95_ms)}; today {ms(today.latency_p95_ms)}",
                plots.frontier,
                (each, "latency_p95_ms"),
            )
        )
    return blocks


def budget(shared: Portfolio) -> list[Block]:
    more = shared.next_dollar
    lines = [
        "More money buys nothing."
        if more is None
        else f"The next dollar buys {words.number(more.results)} results on {more.task}"
        + (f", once {usd(more.needs_usd)} is added." if more.needs_usd else ".")
    ]
    cut = f"A 20% cut, to {usd(shared.cut_budget_usd)},"
    if shared.dropped_by_cut is None:
        lines.append(f"{cut} is below the smallest budget that works, {usd(shared.smallest_budget_usd)}.")
    else:
        drops = "; ".join(
            f"{count(each.results_lost)} results of {each.task} ({each.change})"
            for each in shared.dropped_by_cut[:5]
        )
        lines.append(f"{cut} drops {drops or 'nothing'}.")
    takeaway = f"{usd(shared.spent_usd)} of the {usd(shared.budget_usd)} budget buys {count(shared.results)} results a month"
    return [
        Picture(takeaway, plots.budget, shared),
        Bullets([*lines, "Results are weighted by worth_usd, where a task has one."]),
    ]


def grants(found: Sequence[Grant]) -> Grid:
    rows = [
        [each.task, each.policy.described, percent(each.admit_share), count(each.results), usd(each.bill_usd)]
        for each in found
    ]
    return Grid(["task", "exits", ">admitted", ">results a month", ">bill that must fit"], rows)


def plan_table(found: Plan) -> Grid:
    rows = [
        [each.task, count(each.max_attempts), ms(each.time_budget_ms) if each.time_budget_ms else "none", percent(each.admit_share), count(each.passed_per_month),
         usd(each.cost_per_correct_usd), usd(each.monthly_cost_usd.expected), usd(each.today_monthly_cost_usd), f"{usd(each.bill_on_basis_usd)} {each.basis}"]
        if each.chosen else [each.task, "", "", percent(each.admit_share), "", "", usd(each.monthly_cost_usd.expected), usd(each.today_monthly_cost_usd), ""]
        for each in found
    ]  # fmt: skip
    return Grid(
        [
            "task",
            ">cap",
            ">clock",
            ">admitted",
            ">passed a month",
            ">a correct result",
            ">expected bill",
            ">today",
            ">bill that must fit",
        ],
        rows,
    )


def plan(found: Plan) -> list[Block]:
    total = found.total
    spend = f"The plan is expected to cost {usd(total.monthly_cost_usd.expected)} a month (90% range {span(total.monthly_cost_usd)})."
    if shared := found.portfolio:
        spend += f" It commits {usd(shared.spent_usd)} of {usd(shared.budget_usd)}; the chance of going over is {chance(total.chance_over_budget)}."
    blocks: list[Block] = [Text(spend, "lead"), plan_table(found), *(budget(shared) if shared else ())]
    for each in found:
        blocks += [Heading(each.task), *advice(each)]
        blocks += frontier(each)[: len(found) <= MOST_PICTURED and not shared]
        blocks += (
            [
                Text("As it stands on the sheet it is rejected. The ways out, each on its own:"),
                rescues(each.rescues),
            ]
            if each.rescues
            else []
        )
    return blocks


def designs(found: Sequence[Design]) -> list[Block]:
    best = min(found, key=lambda each: (each.cost_per_confirmed_usd is None, each.cost_per_confirmed_usd))
    names = [f"{number}. {each.task}" for number, each in enumerate(found, 1)]
    work = [
        [name, count(each.max_attempts), count(each.confirmed), count(each.rework_attempts),
         count(each.waiting) + (f" for {ms(each.mean_wait_ms)}" if each.mean_wait_ms else ""), count(each.to_people), ms(each.latency_p95_ms)]
        for name, each in zip(names, found, strict=True)
    ]  # fmt: skip
    money = [
        [name, Mark(STATUS[each.verdict], each.verdict), usd(each.monthly_cost_usd), usd(each.people_cost_usd), usd(each.cost_per_confirmed_usd),
         usd(each.max_monthly_cost_usd), usd(each.max_monthly_cost_if_reset_usd) if each.max_monthly_cost_if_reset_usd else ""]
        for name, each in zip(names, found, strict=True)
    ]  # fmt: skip
    most = max(found, key=lambda each: each.confirmed_rate or 0)
    cheapest = [
        Text(
            f"A confirmed item costs least under {best.task}: {usd(best.cost_per_confirmed_usd)}, people included."
        )
    ]
    return [
        Picture(
            f"{most.task} confirms the most: {percent(most.confirmed_rate)} of items", plots.designs, found
        ),
        Grid(
            [
                "design",
                ">cap",
                ">confirmed a month",
                ">rework attempts",
                ">items that wait (mean)",
                ">to people",
                ">p95 time to end",
            ],
            work,
        ),
        Grid(
            [
                "design",
                "gates",
                ">bill",
                ">people",
                ">a confirmed item",
                ">ceiling",
                ">if runs reset the allowance",
            ],
            money,
        ),
        *cheapest[: best.cost_per_confirmed_usd is not None],
    ]
