"""The record: forecasts made from one part of a log, beside what the rest of it did."""

import math

import numpy as np

from loopcalc.errors import InputError
from loopcalc.logs.log import Log
from loopcalc.model.costs import Pricing
from loopcalc.model.evidence import Evidence
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.pass_rates import NEVER_SHARE, extend
from loopcalc.model.replay import Replay
from loopcalc.model.runs import Floats, or_nan
from loopcalc.model.task import MAX_ATTEMPTS, Task
from loopcalc.planning.forecast import forecast
from loopcalc.planning.loop import Loop
from loopcalc.progress import counted
from loopcalc.results import Result, Results, ratio

WAYS = ("from_two_attempts", "as_shipped", "from_one_attempt", "independent")
SPLITS = 20
MAX_RUNS = 20_000
MIN_INPUTS = 20
MIN_TO_REFIT = 10
NEVER_SHARES = [step / 20 for step in range(16)]


class Errors(Result):
    """Mean absolute errors on the held-out half: in shares for the pass rate, relative for the rest."""

    forecast: float | None
    independent: float | None
    """Independent retries at the first attempt's rate and cost."""
    ceiling: float | None
    in_range: float | None
    """How often the outcome fell inside the forecast's 90% range."""


class LoopRecord(Result):
    task: str
    runs: int
    max_attempts: int
    pass_rate: float
    from_two_attempts: float | None
    as_shipped: float | None
    """From two attempts, with the constant that forecasts use."""
    from_one_attempt: float
    independent: float
    held_out: dict[str, Errors]


class Backtest(Results[LoopRecord]):
    beyond_the_log: dict[str, float | None]
    """The mean absolute error of each way to predict the pass rate at the full cap."""
    held_out: dict[str, Errors]
    refitted: bool
    """Whether each loop was predicted with the constant fitted on the other loops alone."""


def _passed(rates: Floats) -> float:
    return float(1 - np.prod(1 - rates))


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return float(np.mean(known)) if known else None


def _averaged(records: list[dict[str, Errors]]) -> dict[str, Errors]:
    return {
        figure: Errors(*(_mean([getattr(record[figure], way) for record in records]) for way in Errors.__annotations__))
        for figure in (records[0] if records else ())
    }


def _split(task: Task, pricing: Pricing, logged: LoggedRuns, seed: int) -> dict[str, Errors]:
    """Forecast from half of the inputs; the outcome is the other half's replay."""
    inputs = np.unique(logged.input)
    seen = np.isin(logged.input, np.random.default_rng(seed).permutation(inputs)[: len(inputs) // 2])
    halves = [logged.where(side) for side in (seen, ~seen)]
    # Repeats of one input share their luck, so a held-out half varies as its inputs do, not its runs.
    task = task.replace(monthly_volume=len(inputs) - len(inputs) // 2)
    loop, later = (Loop.of(task, Evidence(pricing, half)) for half in halves)
    made, outcome, actual = forecast(loop), loop.outcome, later.outcome
    first_rate, first_usd = or_nan(made.attempts[0].pass_rate), outcome.capped(1).cost_usd
    attempts = sum((1 - first_rate) ** k for k in range(task.cap))

    def errors(name: str, happened: float, *predicted: float) -> Errors:
        (low, high), scale = made.ranges[name].ends, 1 if name == "pass_rate" else happened
        by_forecast, independent, ceiling = (ratio(abs(each - happened), scale) for each in predicted)
        inside = None if math.isnan(happened + predicted[0]) else float(low <= happened <= high)
        return Errors(by_forecast, independent, ceiling, inside)

    figures = {
        "pass_rate": (actual.pass_rate, outcome.pass_rate, first_rate * attempts, math.nan),
        "cost_per_run_usd": (actual.cost_usd, outcome.cost_usd, first_usd * attempts, outcome.ceiling_usd),
        "latency_p95_ms": (actual.wait_p95_ms, outcome.wait_p95_ms, math.nan, or_nan(made.max_latency_ms)),
    }
    return {name: errors(name, *values) for name, values in figures.items()}


def backtest(log: Log) -> Backtest:
    loops = {}
    for name in log.tasks:
        replay = Replay.of(log.attempts(name))
        if replay.judged and len(replay.pools) > 1:
            loops[name] = replay.measured_rates()[0][:MAX_ATTEMPTS]
    if not loops:
        raise InputError("A backtest needs a task with verdicts on at least two attempts, and the log has none.")
    long = [name for name, rates in loops.items() if len(rates) > 2]
    shares = NEVER_SHARES if len(long) >= MIN_TO_REFIT else [NEVER_SHARE]
    predicted = np.array(
        [[_passed(extend(len(loops[name]), loops[name][:2], never=share).rates) for name in long] for share in shares]
    )
    off = (predicted - [_passed(loops[name]) for name in long]) ** 2
    left_out = {name: float(predicted[(off.sum(axis=1) - off[:, at]).argmin(), at]) for at, name in enumerate(long)}

    records = []
    for name, rates in counted([*loops.items()]):
        task, logged = Task(task=name, max_attempts=len(rates)), log.attempts(name).thinned(MAX_RUNS)
        seeds = range(SPLITS if len(np.unique(logged.input)) >= MIN_INPUTS else 0)
        splits = [_split(task, Pricing(log.prices), logged, seed) for seed in seeds]
        records.append(
            LoopRecord(
                task=name,
                runs=log.attempts(name).runs,
                max_attempts=len(rates),
                pass_rate=_passed(rates),
                from_two_attempts=left_out.get(name),
                as_shipped=_passed(extend(len(rates), rates[:2]).rates) if name in long else None,
                from_one_attempt=_passed(extend(len(rates), rates[:1]).rates),
                independent=_passed(np.full(len(rates), rates[0])),
                held_out=_averaged(splits),
            )
        )
    beyond = {way: _mean([abs(or_nan(getattr(record, way)) - record.pass_rate) for record in records]) for way in WAYS}
    held_out = _averaged([each.held_out for each in records if each.held_out])
    return Backtest(tuple(records), beyond, held_out, refitted=len(shares) > 1)
