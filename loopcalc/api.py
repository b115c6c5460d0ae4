"""A function for each command. Each takes files, or what the readers made of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from loopcalc import progress
from loopcalc.errors import InputError
from loopcalc.notes import Doubt, Kind, Note
from loopcalc.results import Results
lazy from loopcalc.logs import audit as _audit
lazy from loopcalc.logs import backtest as _backtest
lazy from loopcalc.logs import observe as _observe
lazy from loopcalc.logs.draft import draft
lazy from loopcalc.logs.log import Log
lazy from loopcalc.logs.mapping import read_mapping
lazy from loopcalc.logs.reading import load
lazy from loopcalc.model.costs import Pricing
lazy from loopcalc.model.evidence import Evidence, Inputs
lazy from loopcalc.model.judge import Labels
lazy from loopcalc.model.prices import Prices
lazy from loopcalc.model.task import Basis, Task, logged_names, name_key
lazy from loopcalc.planning import compare as _compare
lazy from loopcalc.planning import forecast as _forecast
lazy from loopcalc.planning import judge as _judge
lazy from loopcalc.planning import plan as _plan
lazy from loopcalc.planning import sensitivity as _sensitivity
lazy from loopcalc.planning.loop import forget_tables, loops
lazy from loopcalc.planning.verdict import screen
lazy from loopcalc.sheets.labels import read_labels
lazy from loopcalc.sheets.prices import as_prices
lazy from loopcalc.sheets.table import StrPath
lazy from loopcalc.sheets.tasks import read_tasks, write_tasks

type Sheet = StrPath | Task | Iterable[Task] | None
type LogSource = Any
"""A ``Log``, or anything that ``read_log`` takes."""
type LabelSource = StrPath | Sequence[Labels] | None
type PriceSource = StrPath | Prices | None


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

    Returns
    -------
    Log
        To pass as ``log``, so that it is read only once, or to ``query`` in SQL.

    Examples
    --------
    >>> loopcalc.read_log("data/pilot/log.csv")
    Log(542 rows of 1 task)
    """
    if isinstance(source, Log):
        own = as_prices(prices)
        return source if own in (None, source.prices) else source.under(own)
    return load(source, read_mapping(mapping), as_prices(prices) or Prices())


def as_tasks(tasks: Sheet, log: Log | None = None) -> list[Task]:
    """Without a sheet, the log's tasks, of which everything is then measured."""
    if tasks is None:
        if log is None or not log.tasks:
            raise InputError(Note(Kind.NO_TASKS, log=log is not None), *(log.warnings if log else ()))
        return [Task(task=name) for name in log.tasks]
    if isinstance(tasks, str | PathLike):
        return read_tasks(tasks)
    return [tasks] if isinstance(tasks, Task) else list(tasks)


def as_labels(labels: LabelSource) -> Sequence[Labels]:
    return read_labels(labels) if isinstance(labels, str | PathLike) else labels or ()


def _unread(tasks: Sequence[Task], prices: Prices) -> tuple[Doubt, ...]:
    columns = {"the sheet": [name for task in tasks for name, _ in task.own_columns], prices.file_name: prices.unread}
    return tuple(
        Doubt(Note(Kind.UNREAD_IN_SHEET, file=file, columns=names)) for file, names in columns.items() if names
    )


def read_inputs(
    tasks: Sheet,
    log: LogSource = None,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> Inputs:
    """Each task with its part of the log and of the labels."""
    forget_tables()
    sheet, prices = None if tasks is None else as_tasks(tasks), as_prices(prices)
    read = None if log is None else read_log(log, prices=prices)
    rows = [task.replace(basis=basis) if basis else task for task in as_tasks(sheet, read)]
    labelled = {each.task and name_key(each.task): each for each in as_labels(labels)}
    if len(rows) > 1 and None in labelled:
        raise InputError("The labels have no task column, and the sheet has several tasks. Add that column.")
    pricing, inputs = Pricing(prices or (read.prices if read else Prices())), []
    unread = _unread(rows, pricing.prices)
    for task, name in zip(rows, logged_names(rows, read.tasks if read else ()), strict=True):
        evidence = Evidence(pricing, labels=labelled.get(name_key(task.task), labelled.get(None)), doubts=unread)
        if read and name:
            evidence = replace(evidence, doubts=unread + read.doubts_of(name)).with_runs(read.attempts(name))
            evidence = evidence.with_volume(read.attempts(name), read.end_s, in_use=task.monthly_volume is None)
        lacks = {Kind.NOT_IN_LOG: read and not name, Kind.NOT_IN_LABELS: labelled and not evidence.labels}
        inputs.append(
            (task, replace(evidence, notes=(*evidence.notes, *(Note(kind) for kind in lacks if lacks[kind]))))
        )
    return inputs


@progress.shown("Testing the gates")
def gates(
    tasks: Sheet = None,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> Any:
    """Which gate does each task fail?

    Parameters
    ----------
    tasks
        A task sheet, one ``Task``, or several. Without one, the log's tasks.
    log, labels
        What they measure replaces the sheet's guesses. Files, or what ``read_log`` and ``read_labels`` gave.
    prices
        Your own prices, which come before those of genai-prices.
    basis : {"ceiling", "p95", "expected"}
        Which bill and wait must fit. By default the ceiling on guesses, and the p95 once measured.

    Returns
    -------
    Verdict or Results of Verdict
        One verdict for one task, and a sequence for a sheet.

    Examples
    --------
    >>> loopcalc.gates("data/tasks.csv")[3].gates.cost.flip
    'fits if at most 1,111 of 3,000 items enter the loop, or at cap 1'
    """
    found = tuple(screen(*each) for each in progress.counted(read_inputs(tasks, log, labels, prices, basis)))
    return found[0] if isinstance(tasks, Task) else Results(found)


@progress.shown("Forecasting")
def forecast(
    tasks: Sheet = None, log: LogSource = None, *, labels: LabelSource = None, prices: PriceSource = None
) -> Any:
    """What will it cost, and how long will it take?

    Parameters
    ----------
    tasks, log, labels, prices
        As for ``gates``.

    Returns
    -------
    Forecast or Forecasts
        One forecast for one task. For a sheet, a sequence of them that also has their ``total``.

    Examples
    --------
    >>> loopcalc.forecast("data/tasks.csv")[3].monthly_cost_usd.expected
    62.73
    """
    found = []
    for loop in loops(read_inputs(tasks, log, labels, prices)):
        # Typed error rates that the first attempt contradicts are refused. Measured ones leave correctness unknown.
        if loop.outcome.contradiction and loop.evidence.labels is None and not loop.task.admitted_pass_rates:
            raise InputError(f"{loop.task.task}: {loop.outcome.contradiction}")
        found.append(_forecast.forecast(loop))
    return found[0] if isinstance(tasks, Task) else _forecast.Forecasts(tuple(found), _forecast.total_of(found))


@progress.shown("Summing up")
def observe(log: LogSource, *, save: StrPath | None = None) -> _observe.Observation:
    """What happened in this log?

    Parameters
    ----------
    log
        A ``Log``, or anything that ``read_log`` takes.
    save
        A new CSV file for a task sheet, with what the log measures and blanks for what only you know.

    Returns
    -------
    Observation
        Each task's runs as they were logged, the ``totals`` of all calls, and the ``accounting`` of every row.

    Examples
    --------
    >>> loopcalc.observe("data/pilot/log.csv").tasks[0].passes
    (39, 5, 2, 1)
    """
    read = read_log(log)
    if save is not None:
        write_tasks(as_tasks(None, read) and draft(read), save)
    return _observe.observe(read)


@progress.shown("Reading the labels")
def judge(labels: LabelSource, *, min_agreement: float = 0.8) -> Results[_judge.Judgement]:
    """Can the evaluator be trusted?

    Parameters
    ----------
    labels
        A file with a row per judged answer, or what ``read_labels`` gave.
    min_agreement
        What the evaluability gate asks for.

    Returns
    -------
    Results of Judgement
        Each task's ``verdict`` at that gate, and its agreement, kappa and error rates, with their 90% intervals.

    Examples
    --------
    >>> round(loopcalc.judge("data/pilot/labels.csv")[0].agreement, 3)
    0.576
    """
    return Results(tuple(replace(_judge.judge(each), min_agreement=min_agreement) for each in as_labels(labels)))


@progress.shown("Varying the inputs")
def sensitivity(
    tasks: Sheet = None,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
) -> Results[_sensitivity.Sensitivity]:
    """Which inputs move the bill and the wait, and where does each flip the verdict?

    Parameters
    ----------
    tasks, log, labels, prices, basis
        As for ``gates``.

    Returns
    -------
    Results of Sensitivity
        For each task its ``swings``, first the guess that is nearest to flipping the verdict.

    Examples
    --------
    >>> loopcalc.sensitivity("data/tasks.csv")[3].swings[0].input
    'generation_cost_usd'
    """
    inputs = read_inputs(tasks, log, labels, prices, basis)
    return Results(tuple(_sensitivity.sensitivity(*each) for each in progress.counted(inputs)))


@progress.shown("Planning")
def plan(
    tasks: Sheet = None,
    log: LogSource = None,
    *,
    budget: float | None = None,
    labels: LabelSource = None,
    prices: PriceSource = None,
    basis: Basis | None = None,
    max_attempts: int | None = None,
) -> _plan.Plan:
    """Which exits, and who gets the money?

    Parameters
    ----------
    tasks, log, labels, prices, basis
        As for ``gates``. Each task needs a name of its own.
    budget
        USD a month for all tasks together, in place of their own budgets.
    max_attempts
        Search caps up to this, and not up to the sheet's.

    Returns
    -------
    Plan
        An entry for each task, with its exits and their ``forecast``. Its ``sheet`` is for ``write_tasks``.

    Examples
    --------
    >>> loopcalc.plan("data/tasks.csv", budget=40)[4].max_attempts
    3
    """
    return _plan.plan(read_inputs(tasks, log, labels, prices, basis), budget, max_attempts)


@progress.shown("Comparing")
def compare(
    tasks: Sheet = None,
    log: LogSource = None,
    *,
    labels: LabelSource = None,
    prices: PriceSource = None,
    risks: bool = False,
) -> Results[_compare.Design]:
    """Which design confirms the most items, and at what cost?

    Parameters
    ----------
    tasks, log, labels, prices
        As for ``gates``. Each task is a design.
    risks
        Compare each task under the three risk profiles instead.

    Returns
    -------
    Results of Design
        Each with its ``forecast``. Without ``risks``, the one that confirms the most comes first.

    Examples
    --------
    >>> loopcalc.compare("data/designs.csv", prices="data/prices.csv")[0].task
    'bounded revision with waiting'
    """
    return (_compare.under_each_risk if risks else _compare.compare)(read_inputs(tasks, log, labels, prices))


@progress.shown("Auditing")
def audit(log: LogSource, tasks: Sheet = None) -> Results[_audit.TaskAudit]:
    """Is the loop misbehaving?

    Parameters
    ----------
    log, tasks
        As for ``gates``. Two of the nine checks need the sheet.

    Returns
    -------
    Results of TaskAudit
        For each logged task, its ``findings``: one for each check.

    Examples
    --------
    >>> [(each.kind, each.count) for each in loopcalc.audit("data/pilot/log.csv")[0].findings if each.count]
    [('oscillation', 55)]
    """
    read, rows = read_log(log), None if tasks is None else as_tasks(tasks)
    return _audit.audit(read, rows, doubts=_unread(rows or (), read.prices))


@progress.shown("Backtesting")
def backtest(log: LogSource) -> _backtest.Backtest:
    """How well would forecasts from part of this log have predicted the rest?

    Parameters
    ----------
    log
        As for ``observe``. It needs verdicts on at least two attempts.

    Returns
    -------
    Backtest
        Each loop's predictions beside what happened, and their mean errors.

    Examples
    --------
    >>> round(loopcalc.backtest("data/pilot/log.csv")[0].pass_rate, 2)
    0.47
    """
    return _backtest.backtest(read_log(log))
