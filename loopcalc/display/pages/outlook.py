"""What will it cost, how long will it take, and what moves those figures?"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from loopcalc.display import plots
from loopcalc.display.blocks import Block, Bullets, Columns, Detail, Grid, Heading, Picture, Text, Tiles, grid, notes
from loopcalc.formatting import UNKNOWN, chance, count, listed, ms, number, percent, percents, points, some, usd
from loopcalc.notes import Kind, Note
from loopcalc.planning.forecast import AttemptForecast, Bill, Forecast, Forecasts, Total
from loopcalc.planning.sensitivity import GATE_BILL, GATE_WAIT, Sensitivity, Swing, Tornado
from loopcalc.results import Range

EXIT_MEANINGS = {
    "quality": "the task is well scoped",
    "no_progress": "later attempts are paid for and buy nothing",
    "cap": "the task needs narrowing or a clearer brief, not a higher cap",
    "time_budget": "the task needs more time than it gets",
}


def span(found: Range | Bill, write: Callable[[float | None], str] = usd) -> str:
    return UNKNOWN if found.p05 is None else f"{write(found.p05)} to {write(found.p95)}"


def left_out(total: Total) -> str:
    """Empty if every task's bill is known."""
    names = listed(total.unknown_tasks, 5)
    return f"The total leaves out {names}, whose bill is unknown." if total.unknown_tasks else ""


def _correct(each: Forecast) -> str:
    bounds = each.correct_rate_bounds
    return f"{percent(bounds['low'])} to {percent(bounds['high'])}" if bounds else percent(each.correct_rate)


def _standing(each: Forecast) -> str:
    source = some(each.runs, "run") if each.runs else "guesses"
    return f"{source}, extrapolated" if each.extrapolated else source


def remarks(each: Forecast) -> list[str]:
    found = []
    if each.hand_over_day:
        found.append(f"The budget runs out on day {each.hand_over_day}, and people take over.")
    elif each.chance_of_hand_over:
        found.append(Note(Kind.CAP_MAY_BE_REACHED, chance=each.chance_of_hand_over))
    if each.to_people_per_month:
        found.append(f"People handle {count(each.to_people_per_month)} items a month, outside this bill.")
    if (burst := each.burst) and burst.items and burst.finish_ms is not None:
        needs = {
            "tokens a minute": burst.tokens_per_minute,
            "requests a minute": burst.requests_per_minute,
            "workers": burst.concurrency,
        }
        known = listed(f"{count(need)} {what}" for what, need in needs.items() if need is not None)
        held = f", held back by {burst.limited_by}" if burst.limited_by else ""
        done = f"is done after {ms(burst.finish_ms)}{' at the ceiling' * burst.at_ceiling}{held}."
        to_fit = f" To finish within the tolerated wait it needs {known}." if known else ""
        found.append(f"The last of a burst of {some(burst.items, 'item')} {done}{to_fit}")
    return [*found, *each.notes]


BILL: Columns[Forecast] = {
    "task": lambda each: each.task,
    ">expected": lambda each: usd(each.monthly_cost_usd.expected),
    ">90% range": lambda each: span(each.monthly_cost_usd),
    ">ceiling": lambda each: usd(each.max_monthly_cost_usd),
    ">single call": lambda each: usd(each.single_call.monthly_cost_usd),
    ">budget": lambda each: usd(each.monthly_budget_usd),
    ">chance over": lambda each: chance(each.chance_over_budget),
    "stands on": _standing,
}
WAIT: Columns[Forecast] = {
    "task": lambda each: each.task,
    ">p50": lambda each: ms(each.latency_ms.p50),
    ">p95": lambda each: ms(each.latency_ms.p95),
    ">90% range of p95": lambda each: span(each.ranges["latency_p95_ms"], ms),
    ">p99": lambda each: ms(each.latency_ms.p99),
    ">ceiling": lambda each: ms(each.max_latency_ms),
    ">single call p95": lambda each: ms(each.single_call.latency_p95_ms),
}
RESULTS: Columns[Forecast] = {
    "task": lambda each: each.task,
    ">passed": lambda each: percent(each.pass_rate),
    ">90% range": lambda each: span(each.ranges["pass_rate"], percent),
    ">single call": lambda each: percent(each.single_call.pass_rate),
    ">correct": _correct,
    ">cost of a run": lambda each: usd(each.cost_per_run_usd),
    ">of a pass": lambda each: usd(each.cost_per_passed_usd),
    ">of a correct result": lambda each: usd(each.cost_per_correct_usd),
}
EXITS: Columns[Forecast] = {
    "task": lambda each: each.task,
    ">attempts a run": lambda each: number(each.mean_attempts),
    ">quality": lambda each: percents(each.exits)["quality"],
    ">no_progress": lambda each: percents(each.exits)["no_progress"],
    ">cap": lambda each: percents(each.exits)["cap"],
    ">time_budget": lambda each: percents(each.exits)["time_budget"],
}
ATTEMPTS: Columns[AttemptForecast] = {
    "attempt": lambda each: f"{each.attempt}{' (extrapolated)' if each.extrapolated else ''}",
    ">runs that get here": lambda each: percent(each.reached),
    ">pass rate here": lambda each: percent(each.pass_rate),
    ">buys": lambda each: points(each.passed),
    ">wrong accepted": lambda each: percent(each.wrong_accepted),
    ">costs a month": lambda each: usd(each.monthly_cost_usd),
    ">a further pass": lambda each: usd(each.cost_per_pass_usd),
}
SWINGS: Columns[Swing] = {
    "input": lambda swing: swing.input,
    ">today": lambda swing: "" if swing.value is None else number(swing.value),
    ">tried": lambda swing: "" if swing.value is None else " to ".join(map(number, swing.tried)),
    ">bill": lambda swing: " to ".join(map(usd, swing.bill_on_basis_usd)),
    ">wait": lambda swing: " to ".join(map(ms, swing.wait_on_basis_ms)),
    ">verdict flips at": lambda swing: "" if swing.flips_at is None else f"{swing.flips_at:,.10g}",
}


def forecasts(found: Forecasts) -> list[Block]:
    total, bill = found.total, found.total.known_cost_usd
    sums = [
        "known tasks" if total.unknown_tasks else "all tasks",
        usd(bill.expected),
        span(bill),
        usd(total.max_monthly_cost_usd),
        "",
    ]
    sums += [usd(total.monthly_budget_usd), chance(total.chance_over_budget), ""]
    return [
        Heading("The monthly bill"),
        grid(found, BILL, sums if len(found) > 1 else None),
        Text(left_out(total) * (len(found) > 1)),
        Heading("The wait"),
        grid(found, WAIT),
        Heading("The results"),
        grid(found, RESULTS),
        Heading("Which exit fires"),
        grid(found, EXITS),
        Bullets([f"{each.task}: {each.advice}" for each in found if each.advice]),
        notes((each.task, remarks(each)) for each in found),
    ]


def attempts(each: Forecast) -> Grid:
    return grid(each.attempts, ATTEMPTS)


def one_forecast(each: Forecast) -> list[Block]:
    single, bill, wait = each.single_call, each.monthly_cost_usd, each.latency_ms
    beside = "90% range {}; ceiling {}; single call {}".format
    beside_bill = beside(span(bill), usd(each.max_monthly_cost_usd), usd(single.monthly_cost_usd))
    beside_wait = beside(span(each.ranges["latency_p95_ms"], ms), ms(each.max_latency_ms), ms(single.latency_p95_ms))
    beside_passed = f"90% range {span(each.ranges['pass_rate'], percent)}; single call {percent(single.pass_rate)}"
    tiles = [
        ("Monthly bill", usd(bill.expected), beside_bill),
        ("Wait, p95", ms(wait.p95), beside_wait),
        ("Passed", percent(each.pass_rate), beside_passed),
        ("Chance over budget", chance(each.chance_over_budget), f"from {_standing(each)}")
        if each.chance_of_hand_over is None
        else ("Chance that people take over", chance(each.chance_of_hand_over), f"from {_standing(each)}"),
    ]
    takeaway = f"Half the runs end within {ms(wait.p50)}, and 19 in 20 within {ms(wait.p95)}"
    picture = [] if wait.p95 is None else [Picture(takeaway, plots.wait, each)]
    return [
        Tiles(tiles),
        Bullets(each.warnings, "note"),
        *picture,
        Text(each.advice or ""),
        attempts(each),
        Bullets([remark for remark in remarks(each) if remark not in each.warnings], "note"),
    ]


def exits(each: Forecast) -> list[Block]:
    if each.pass_rate is None:
        return [Text("Which exit fires is unknown without a cap and pass rates."), Bullets(each.notes, "note")]
    usual = max(each.exits, key=lambda name: each.exits[name] or 0)
    shares = percents(each.exits)
    rows = [[name, shares[name], why] for name, why in EXIT_MEANINGS.items()]
    return [
        Picture(f"{shares[usual]} of runs end on {usual}: {EXIT_MEANINGS[usual]}", plots.exits, each),
        Grid(["exit", ">share of runs", "if it fires often"], rows),
        Text(
            f"The bill is {usd(each.monthly_cost_usd.expected)} a month and the p95 wait "
            f"{ms(each.latency_ms.p95)}, from {_standing(each)}. {each.advice or ''}"
        ),
        Bullets(remarks(each), "note"),
    ]


def correctness(each: Forecast) -> list[Block]:
    correct = "how many are correct is unknown" if each.correct_rate is None else f"{_correct(each)} are correct"
    rows = [
        ["the loop", _correct(each), usd(each.cost_per_correct_usd)],
        ["a single call", percent(each.single_call.correct_rate), usd(each.single_call.cost_per_correct_usd)],
        ["a person", "taken as 100%", usd(each.person_cost_usd)],
    ]
    picture = Picture(f"{percent(each.pass_rate)} of runs pass, and {correct}", plots.passes, each)
    table = Grid(["done by", ">correct", ">cost of a correct result"], rows)
    return [*([] if each.pass_rate is None else [picture]), table, Bullets(each.notes, "note")]


def tornadoes(found: Iterable[Tornado]) -> Iterator[Block]:
    drawn = False
    for each in (each for each in found if each.today and each.bars):
        name, write = ("bill", usd) if each.figure == GATE_BILL else ("wait", ms)
        yield Picture(f"How each input moves the {name} that the gate tests, {write(each.today)}", plots.tornado, each)
        drawn = True
    if not drawn:
        yield Text("Nothing can be varied until the forecast has its inputs.", "note")


def swings(each: Sensitivity) -> list[Block]:
    key = "A flip is the last value that passes, with the other inputs held. Empty: this input alone cannot."
    return [grid(each.swings, SWINGS), Text(f"The bill and the wait are on the {each.basis} basis. {key}", "note")]


def sensitivities(found: Sequence[Sensitivity]) -> list[Block]:
    blocks: list[Block] = []
    for each in found:
        blocks += [Heading(f"{each.task}: {each.verdict}"), Text(each.answer), Bullets(each.undecided)]
        blocks += [
            *(tornadoes(map(each.tornado, (GATE_BILL, GATE_WAIT))) if each.swings else ()),
            Detail("Every input", swings(each)),
        ]
    return [*blocks, notes((each.task, each.warnings) for each in found)]
