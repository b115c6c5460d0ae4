"""A function for each command. Each takes files, or what the readers made of them."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, overload

from loopcalc.analysis import audit as _audit
from loopcalc.analysis import backtest as _backtest
from loopcalc.analysis import designs as _designs
from loopcalc.analysis import forecast as _forecast
from loopcalc.analysis import gates as _gates
from loopcalc.analysis import judge as _judge
from loopcalc.analysis import observe as _observe
from loopcalc.analysis import plan as _plan
from loopcalc.analysis import sensitivity as _sensitivity
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.result import Results
from loopcalc.errors import InputError
from loopcalc.model.case import Case, cases
from loopcalc.model.judge import Labels
from loopcalc.model.log import Log
from loopcalc.model.prices import Prices
from loopcalc.model.task import Basis, Task
from loopcalc.readers.labels import read_labels
from loopcalc.readers.prices import as_prices
from loopcalc.readers.sheet import read_tasks
from loopcalc.readers.table import StrPath

Sheet = StrPath | Iterable[Task]
LogSource = Any
"""A ``Log``, or anything that ``read_log`` takes."""
LabelSource = StrPath | Sequence[Labels] | None
PriceSource = StrPath | Prices | None


def read_log(source: LogSource, *, mapping: StrPath | None = None, prices: PriceSource = None) -> Log:
    """Read plain logs and traces, count each call once, and price it.

    Parameters
    ----------
    source
        A file, folder, glob, DataFrame or Arrow table, or a sequence of these.
    mapping
        A TOML file that says which column is what, or the name of a format. Known formats need none.
    prices
        Your own prices, or the file that holds them. genai-prices covers the other models.
    """
    if isinstance(source, Log):
        return source
    # Imported here, so that only a command that reads a log waits for DuckDB.
    from loopcalc.readers.logs.loading import load
    from loopcalc.readers.logs.mapping import read_mapping

    return load(source, read_mapping(mapping), as_prices(prices) or Prices())


def as_tasks(tasks: Task | Sheet) -> list[Task]:
    return (
        [tasks] if isinstance(tasks, Task) else read_tasks(tasks) if isinstance(tasks, str | PathLike) else list(tasks)
    )


def _labels(labels: LabelSource) -> Sequence[Labels]:
    return read_labels(labels) if isinstance(labels, str | PathLike) else labels or ()


def read_cases(
    tasks: Task | Sheet,
    log: LogSource = None,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> list[Case]:
    """Each task with what the log and the labels have measured about it."""
    rows = [task.replace(basis=basis) if basis else task for task in as_tasks(tasks)]
    prices = as_prices(prices)
    return cases(rows, None if log is None else read_log(log, prices=prices), _labels(labels), prices)


@overload
def gates(
    tasks: Task,
    log: LogSource = ...,
    *,
    labels: LabelSource = ...,
    prices: PriceSource = ...,
    basis: Basis | None = ...,
) -> _gates.Verdict: ...
@overload
def gates(
    tasks: Sheet,
    log: LogSource = ...,
    *,
    labels: LabelSource = ...,
    prices: PriceSource = ...,
    basis: Basis | None = ...,
) -> Results[_gates.Verdict]: ...
def gates(
    tasks: Task | Sheet,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> _gates.Verdict | Results[_gates.Verdict]:
    """Which gate does each task fail? One task gives one verdict, and a sheet one for each."""
    verdicts = tuple(_gates.screen(case) for case in read_cases(tasks, log, labels, prices, basis))
    return verdicts[0] if isinstance(tasks, Task) else Results(verdicts)


def _checked_forecast(estimate: Estimate) -> _forecast.Forecast:
    """Typed error rates that the first attempt contradicts are refused. Measured ones leave correctness unknown."""
    if estimate.contradiction and estimate.case.labels is None and not estimate.task.admitted_pass_rates:
        raise InputError(f"{estimate.task.task}: {estimate.contradiction}")
    return _forecast.forecast(estimate)


@overload
def forecast(
    tasks: Task, log: LogSource = ..., *, labels: LabelSource = ..., prices: PriceSource = ...
) -> _forecast.Forecast: ...
@overload
def forecast(
    tasks: Sheet, log: LogSource = ..., *, labels: LabelSource = ..., prices: PriceSource = ...
) -> _forecast.Forecasts: ...
def forecast(
    tasks: Task | Sheet, log: LogSource = None, *, labels: LabelSource = None, prices: PriceSource = None
) -> _forecast.Forecast | _forecast.Forecasts:
    """What will it cost, and how long will it take? A sheet also gives the total."""
    found = tuple(_checked_forecast(Estimate.of(case)) for case in read_cases(tasks, log, labels, prices))
    return found[0] if isinstance(tasks, Task) else _forecast.Forecasts(found, _forecast.total_of(found))


def observe(log: LogSource) -> _observe.Observation:
    """What happened in this log?"""
    return _observe.observe(read_log(log))


def judge(labels: LabelSource) -> Results[_judge.Judgement]:
    """Can the evaluator be trusted?"""
    return Results(tuple(map(_judge.judge, _labels(labels))))


def sensitivity(
    tasks: Task | Sheet,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> Results[_sensitivity.Sensitivity]:
    """Which inputs move the bill and the wait, and where does each flip the verdict?"""
    return Results(tuple(map(_sensitivity.sensitivity, read_cases(tasks, log, labels, prices, basis))))


def plan(
    tasks: Task | Sheet,
    log: LogSource = None,
    *,
    budget: float | None = None,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
    max_attempts: int | None = None,
) -> _plan.Plan:
    """Which exits, and who gets the money? ``max_attempts`` searches caps up to it, not the sheet's."""
    return _plan.plan(read_cases(tasks, log, labels, prices, basis), budget, max_attempts)


def compare(
    tasks: Task | Sheet,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    risks: bool = False,
) -> Results[_designs.Design]:
    """The sheet's rows side by side as designs or, with ``risks``, each task under each risk profile."""
    return (_designs.under_each_risk if risks else _designs.compare)(read_cases(tasks, log, labels, prices))


def audit(log: LogSource, tasks: Task | Sheet | None = None) -> Results[_audit.TaskAudit]:
    """Is the loop misbehaving? Two of the checks need the sheet."""
    return _audit.audit(read_log(log), None if tasks is None else as_tasks(tasks))


def backtest(log: LogSource) -> _backtest.Backtest:
    """How well would forecasts from part of this log have predicted the rest?"""
    return _backtest.backtest(read_log(log))
