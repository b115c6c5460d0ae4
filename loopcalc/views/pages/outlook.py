"""What will it cost, how long will it take, and what moves those figures?"""

from collections.abc import Callable, Sequence

from loopcalc import words
from loopcalc.analysis.forecast import Bill, Forecast, Forecasts
from loopcalc.analysis.result import Range
from loopcalc.analysis.sensitivity import Sensitivity
from loopcalc.views import plots
from loopcalc.views.blocks import Block, Bullets, Grid, Heading, Picture, Text, Tiles, notes
from loopcalc.words import UNKNOWN, count, ms, number, percent, usd

EXIT_MEANINGS = {
    "quality": "the task is well scoped",
    "no_progress": "later attempts are paid for and buy nothing",
    "cap": "the task needs narrowing or a clearer brief, not a higher cap",
    "time_budget": "the task needs more time than it gets",
}


def span(found: Range | Bill, write: Callable[[float | None], str] = usd) -> str:
    return UNKNOWN if found.p05 is None else f"{write(found.p05)} to {write(found.p95)}"


def chance(value: float | None) -> str:
    return (
        UNKNOWN
        if value is None
        else "under 1%"
        if value < 0.01
        else "over 99%"
        if value > 0.99
        else f"{value:.0%}"
    )


def _correct(each: Forecast) -> str:
    bounds = each.correct_rate_bounds
    return f"{percent(bounds['low'])} to {percent(bounds['high'])}" if bounds else percent(each.correct_rate)


def standing(each: Forecast) -> str:
    source = f"{count(each.runs)} runs" if each.runs else "guesses"
    return f"{source}, extrapolated" if each.extrapolated else source


def _remarks(each: Forecast) -> list[str]:
    day = (
        [f"The budget runs out on day {each.hand_over_day}, and people take over."]
        if each.hand_over_day
        else []
    )
    people = (
        [f"People handle {count(each.to_people_per_month)} items a month, outside this bill."]
        if each.to_people_per_month
        else []
    )
    return [*day, *people, *each.notes]


def exit_table(found: Sequence[Forecast]) -> Grid:
    rows = [[each.task, number(each.mean_attempts), *map(percent, each.exits.values())] for each in found]
    return Grid(["task", ">attempts a run", *(f">{name}" for name in EXIT_MEANINGS)], rows)


def forecasts(found: Forecasts) -> list[Block]:
    total = found.total
    bills = [
        [each.task, usd(each.monthly_cost_usd.expected), span(each.monthly_cost_usd), usd(each.max_monthly_cost_usd),
         usd(each.single_call.monthly_cost_usd), usd(each.monthly_budget_usd), chance(each.chance_over_budget), standing(each)]
        for each in found
    ]  # fmt: skip
    bills += [
        ["all tasks", usd(total.monthly_cost_usd.expected), span(total.monthly_cost_usd), usd(total.max_monthly_cost_usd),
         "", usd(total.monthly_budget_usd), chance(total.chance_over_budget), ""]
    ] * (len(found) > 1)  # fmt: skip
    waits = [
        [each.task, ms(each.latency_ms.p50), ms(each.latency_ms.p95), span(each.ranges["latency_p95_ms"], ms),
         ms(each.latency_ms.p99), ms(each.max_latency_ms), ms(each.single_call.latency_p95_ms)]
        for each in found
    ]  # fmt: skip
    results = [
        [each.task, percent(each.pass_rate), span(each.ranges["pass_rate"], percent), percent(each.single_call.pass_rate),
         _correct(each), usd(each.cost_per_run_usd), usd(each.cost_per_passed_usd), usd(each.cost_per_correct_usd)]
        for each in found
    ]  # fmt: skip
    return [
        Heading("The monthly bill"),
        Grid(
            [
                "task",
                ">expected",
                ">90% range",
                ">ceiling",
                ">single call",
                ">budget",
                ">chance over",
                "stands on",
            ],
            bills,
            len(found) > 1,
        ),
        Heading("The wait"),
        Grid(["task", ">p50", ">p95", ">90% range of p95", ">p99", ">ceiling", ">single call p95"], waits),
        Heading("The results"),
        Grid(
            [
                "task",
                ">passed",
                ">90% range",
                ">single call",
                ">correct",
                ">a run",
                ">a pass",
                ">a correct result",
            ],
            results,
        ),
        Heading("Which exit fires"),
        exit_table(found),
        Bullets([f"{each.task}: {each.advice}" for each in found if each.advice]),
        notes((each.task, _remarks(each)) for each in found),
    ]


def laps(each: Forecast) -> Grid:
    rows = [
        [f"{lap.attempt}{' (extrapolated)' * lap.extrapolated}", percent(lap.reached), percent(lap.pass_rate), words.points(lap.passed),
         percent(lap.wrong_accepted), usd(lap.monthly_cost_usd), usd(lap.cost_per_pass_usd)]
        for lap in each.attempts
    ]  # fmt: skip
    return Grid(
        [
            "attempt",
            ">runs that get here",
            ">pass rate here",
            ">buys",
            ">wrong accepted",
            ">costs a month",
            ">a further pass",
        ],
        rows,
    )


def one_forecast(each: Forecast) -> list[Block]:
    single, p95 = each.single_call, each.latency_ms.p95
    tiles = [
        (
            "Monthly bill",
            usd(each.monthly_cost_usd.expected),
            f"90% range {span(each.monthly_cost_usd)}; ceiling {usd(each.max_monthly_cost_usd)}; single call {usd(single.monthly_cost_usd)}",
        ),
        (
            "Wait, p95",
            ms(p95),
            f"90% range {span(each.ranges['latency_p95_ms'], ms)}; ceiling {ms(each.max_latency_ms)}; single call {ms(single.latency_p95_ms)}",
        ),
        (
            "Passed",
            percent(each.pass_rate),
            f"90% range {span(each.ranges['pass_rate'], percent)}; single call {percent(single.pass_rate)}",
        ),
        (
            "Over budget",
            chance(each.chance_over_budget),
            f"chance against {usd(each.monthly_budget_usd)}; from {standing(each)}",
        ),
    ]
    takeaway = f"Half the runs end within {ms(each.latency_ms.p50)}, and 19 in 20 within {ms(p95)}"
    picture = [Picture(takeaway, plots.wait, each)] if p95 is not None else []
    return [
        Tiles(tiles),
        *picture,
        *[Text(each.advice or "")] * bool(each.advice),
        laps(each),
        Bullets(_remarks(each), "note"),
    ]


def exits(each: Forecast) -> list[Block]:
    if each.pass_rate is None:
        return [
            Text("Which exit fires is unknown without a cap and pass rates."),
            Bullets(each.notes, "note"),
        ]
    usual = max(each.exits, key=lambda name: each.exits[name] or 0)
    return [
        Picture(
            f"{percent(each.exits[usual])} of runs end on {usual}: {EXIT_MEANINGS[usual]}", plots.exits, each
        ),
        Grid(
            ["exit", ">share of runs", "if it fires often"],
            [[name, percent(each.exits[name]), why] for name, why in EXIT_MEANINGS.items()],
        ),
        Text(
            f"The bill is {usd(each.monthly_cost_usd.expected)} a month and the p95 wait {ms(each.latency_ms.p95)}, from {standing(each)}. {each.advice or ''}"
        ),
        Bullets(_remarks(each), "note"),
    ]


def correctness(each: Forecast) -> list[Block]:
    known = each.correct_rate is not None
    takeaway = f"{percent(each.pass_rate)} of runs pass, and " + (
        f"{_correct(each)} are correct" if known else "how many are correct is unknown"
    )
    rows = [
        ["the loop", _correct(each), usd(each.cost_per_correct_usd)],
        ["a single call", percent(each.single_call.correct_rate), usd(each.single_call.cost_per_correct_usd)],
        ["a person", "taken as 100%", usd(each.person_cost_usd)],
    ]
    picture = [Picture(takeaway, plots.passes, each)] if each.pass_rate is not None else []
    return [
        *picture,
        Grid(["done by", ">correct", ">cost of a correct result"], rows),
        Bullets(each.notes, "note"),
    ]


def tornadoes(each: Sensitivity) -> list[Block]:
    pictures: list[Block] = []
    for figure, name, write in (("monthly_cost_usd", "bill", usd), ("latency_p95_ms", "p95 wait", ms)):
        if (today := getattr(each, figure)) and (most := each.biggest(figure)):
            pictures.append(
                Picture(
                    f"The {name} ({write(today)}) moves most with {most[0].input}",
                    plots.tornado,
                    (each, figure),
                )
            )
    return pictures or [Text("Nothing can be varied until the forecast has its inputs.", "note")]


def sensitivities(found: Sequence[Sensitivity]) -> list[Block]:
    blocks: list[Block] = []
    for each in found:
        rows = [
            [swing.input, *(["", ""] if swing.value is None else [number(swing.value), " to ".join(map(number, swing.tried))]),
             " to ".join(map(usd, swing.monthly_cost_usd)), " to ".join(map(ms, swing.latency_p95_ms)),
             "" if swing.flips_at is None else f"{swing.flips_at:,g}"]
            for swing in each.swings
        ]  # fmt: skip
        columns = ["input", ">today", ">tried", ">bill", ">p95 wait", ">verdict flips at"]
        blocks += [
            Heading(f"{each.task}: {each.verdict}"),
            *tornadoes(each),
            Grid(columns, rows),
            Bullets(each.undecided),
        ]
    return [
        *blocks,
        Text(
            "The flip is the last value that passes, with the other inputs held. Empty: this input alone cannot flip it.",
            "note",
        ),
    ]
