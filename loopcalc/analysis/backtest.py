"""The record: forecasts made from one part of a log, beside what the rest of it did."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.forecast import Forecast, forecast
from loopcalc.analysis.result import Result, Results
from loopcalc.errors import InputError
from loopcalc.model.attempts import Attempts, Floats
from loopcalc.model.case import Case
from loopcalc.model.costs import Pricing
from loopcalc.model.log import Log
from loopcalc.model.pass_rates import FITTED, Difficulty, extend
from loopcalc.model.replay import Replay
from loopcalc.model.runs import optional, or_nan
from loopcalc.model.task import MOST_ATTEMPTS, Task

WAYS = ("from_two_attempts", "as_shipped", "from_one_attempt", "independent")
SPLITS = 20
MOST_RUNS = 20_000
FEWEST_INPUTS = 20
FEWEST_TO_REFIT = 10
GRID = [Difficulty(never / 20, alike) for never, alike in itertools.product(range(16), (0.5, 1, 1.5, 2, 3, 5, 10))]


@dataclass(frozen=True)
class Errors:
    """Mean absolute errors on the held-out half: in shares for the pass rate, relative for the rest."""

    forecast: float | None
    independent: float | None
    """Independent retries at the first attempt's rate and cost."""
    ceiling: float | None
    in_range: float | None
    """How often the outcome fell inside the forecast's 90% range."""


@dataclass(frozen=True)
class LoopRecord(Result):
    task: str
    runs: int
    max_attempts: int
    pass_rate: float
    from_two_attempts: float | None
    as_shipped: float | None
    """From two attempts, with the constants that forecasts use."""
    from_one_attempt: float
    independent: float
    held_out: dict[str, Errors]


@dataclass(frozen=True)
class Backtest(Results[LoopRecord]):
    beyond_the_log: dict[str, float | None]
    """The mean absolute error of each way to predict the pass rate at the full cap."""
    held_out: dict[str, Errors]
    refitted: bool
    """Whether each loop was predicted with constants fitted on the other loops alone."""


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


def _split(case: Case, logged: Attempts, seed: int) -> dict[str, Errors]:
    """Forecast from half of the inputs; the outcome is the other half's replay."""
    inputs = np.unique(logged.input)
    seen = np.isin(logged.input, np.random.default_rng(seed).permutation(inputs)[: len(inputs) // 2])
    halves = [logged.where(side) for side in (seen, ~seen)]
    # Repeats of one input share their luck, so a held-out half varies as its inputs do, not its runs.
    case = case.replace(monthly_volume=len(inputs) - len(inputs) // 2)
    estimate, later = (Estimate.of(replace(case, logged=half)) for half in halves)
    made: Forecast = forecast(estimate)
    first_rate, first_usd = or_nan(made.attempts[0].pass_rate), estimate.under(max_attempts=1).cost_per_run
    attempts = sum((1 - first_rate) ** k for k in range(estimate.cap))

    def errors(name: str, actual: float, scale: float, *ways: float) -> Errors:
        found = made.ranges[name]
        inside = None if math.isnan(actual + ways[0]) else float((found.p05 or 0) <= actual <= (found.p95 or 0))
        off = [optional(abs(way - actual) / scale) if scale else None for way in ways]
        return Errors(off[0], off[1], off[2], inside)

    usd, wait = later.cost_per_run, later.wait_p95_ms
    return {
        "pass_rate": errors("pass_rate", later.pass_rate, 1, estimate.pass_rate, first_rate * attempts, math.nan),
        "cost_per_run_usd": errors(
            "cost_per_run_usd",
            usd,
            usd,
            estimate.cost_per_run,
            first_usd * attempts,
            estimate.ceiling_per_run,
        ),
        "latency_p95_ms": errors("latency_p95_ms", wait, wait, estimate.wait_p95_ms, math.nan, estimate.ceiling_ms),
    }


def backtest(log: Log) -> Backtest:
    loops = {}
    for name in log.tasks:
        replay = Replay.of(log.attempts(name), Task(task=name))
        if replay.judged and len(replay.pools) > 1:
            loops[name] = replay.measured_rates()[0][:MOST_ATTEMPTS]
    if not loops:
        raise InputError("A backtest needs a task with verdicts on at least two attempts, and the log has none.")
    long = [name for name, rates in loops.items() if len(rates) > 2]
    models = GRID if len(long) >= FEWEST_TO_REFIT else [FITTED]
    predicted = np.array(
        [[_passed(extend(loops[name][:2], len(loops[name]), model=model).rates) for name in long] for model in models]
    )
    off = np.abs(predicted - [_passed(loops[name]) for name in long])
    left_out = {name: float(predicted[(off.sum(axis=1) - off[:, at]).argmin(), at]) for at, name in enumerate(long)}

    records = []
    for name, rates in loops.items():
        case = Case(Task(task=name, max_attempts=len(rates)), Pricing(log.prices), log.attempts(name)).thinned(
            MOST_RUNS
        )
        case, logged = replace(case, coverage=1.0), case.logged or log.attempts(name)
        splits = [
            _split(case, logged, seed) for seed in range(SPLITS * (len(np.unique(logged.input)) >= FEWEST_INPUTS))
        ]
        records.append(
            LoopRecord(
                task=name,
                runs=int(log.attempts(name).run[-1]) + 1,
                max_attempts=len(rates),
                pass_rate=_passed(rates),
                from_two_attempts=left_out.get(name),
                as_shipped=_passed(extend(rates[:2], len(rates)).rates) if name in long else None,
                from_one_attempt=_passed(extend(rates[:1], len(rates)).rates),
                independent=_passed(np.full(len(rates), rates[0])),
                held_out=_averaged(splits),
            )
        )
    beyond = {way: _mean([abs(or_nan(getattr(record, way)) - record.pass_rate) for record in records]) for way in WAYS}
    return Backtest(
        tuple(records),
        beyond,
        _averaged([each.held_out for each in records if each.held_out]),
        len(models) > 1,
    )
