"""The task sheet: read with every problem reported together, and written back as CSV."""

import csv
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from loopcalc.errors import InputError
from loopcalc.formatting import escape_formula, typed, unescape_formula
from loopcalc.model.task import COLUMNS, Task, TaskError, check_names, name_key
from loopcalc.sheets import cells
from loopcalc.sheets.table import StrPath, Table, read_table

MAX_TASKS = 10_000
NUMERIC = {name for name, kind in COLUMNS.items() if kind not in ("text", "flag", "choice")}


def read_tasks(path: StrPath) -> list[Task]:
    """Read a task sheet. Every problem in it is reported together, as an ``InputError``.

    Parameters
    ----------
    path
        A CSV, TSV or XLSX file.

    Returns
    -------
    list of Task
        In the sheet's order.

    Examples
    --------
    >>> loopcalc.read_tasks("data/tasks.csv")[3].monthly_volume
    3000.0
    """
    table = read_table(path, COLUMNS, ["task"], MAX_TASKS)
    mark = table.decimal_mark(NUMERIC)
    problems = _misspelt(table)
    tasks: list[Task] = []
    seen: dict[str, int] = {}
    for number, row in table.rows:
        task, faults = _task(row, mark)
        if "task" in row and (other := seen.setdefault(name_key(row["task"]), number)) != number:
            faults.append(("task", f"row {other} has this name too. Give each task its own."))
        problems += [table.problem(number, column, why) for column, why in faults]
        tasks += [task] if task else []
    if problems:
        raise InputError(*problems)
    return tasks


def _nearest(name: str) -> list[str]:
    """The column that this header could be a misspelling of, if any."""
    return get_close_matches(cells.identifier(name), COLUMNS, n=1, cutoff=0.82)


def _misspelt(table: Table) -> list[str]:
    """Columns that are nearly one of ours. If that one is there too, the column is the user's own."""
    problems = []
    for name in table.columns:
        near = _nearest(name)
        if near and near[0] not in table.columns:
            problems.append(
                f"{table.name}, column {name}: there is no such column. Did you mean {near[0]}? "
                f"If it is a column of your own, add an empty {near[0]} beside it."
            )
    return problems


def parse(column: str, text: str, mark: str | None = ".") -> Any:
    """A cell's value; None if it is blank."""
    kind, _, is_list = COLUMNS[column].partition(" ")
    if column == "task":
        return unescape_formula(text)
    if cells.is_blank(text) or (cells.folded(text) == "none" and kind != "choice"):
        return None
    if kind in ("text", "choice"):
        return unescape_formula(text) if kind == "text" else cells.identifier(text)
    if kind == "flag":
        return cells.flag(text)
    kind = kind if kind in cells.UNITS else "number"
    return cells.numbers(text, kind, mark) if is_list else cells.number(text, kind, mark, kind in ("count", "ms"))


def _task(row: dict[str, str], mark: str | None) -> tuple[Task | None, list[tuple[str, str]]]:
    values: dict[str, Any] = {}
    faults = []
    for column in (name for name in row if name in COLUMNS):
        try:
            if (value := parse(column, row[column], mark)) is not None:
                values[column] = value
        except ValueError as error:
            faults.append((column, str(error)))
    if own := tuple(
        (unescape_formula(name), unescape_formula(cell)) for name, cell in row.items() if name not in COLUMNS
    ):
        values["own_columns"] = own
    try:
        return Task(**values), faults
    except TaskError as error:
        # A cell that could not be read is not also missing.
        return None, faults + [fault for fault in error.faults if fault[0] not in dict(faults)]


ASKED = ("deterministic_alternative", "evaluator_agreement", "tolerated_latency_ms", "monthly_budget_usd")
"""What no log can tell. A saved sheet has these columns even when they are blank."""


def _cell(value: object) -> str:
    return escape_formula(value) if isinstance(value, str) else cells.unambiguous(typed(value))


def write_tasks(tasks: Iterable[Task], path: StrPath) -> None:
    """Save tasks as a new sheet, which ``read_tasks`` reads back as they are.

    Parameters
    ----------
    tasks
        Each with a name of its own.
    path
        A ``.csv`` file. One that exists is never overwritten.

    Examples
    --------
    >>> loopcalc.write_tasks(loopcalc.plan("data/tasks.csv").sheet, "planned.csv")
    """
    check_names(tasks := list(tasks))
    rows = [{**task.given(), **dict(task.own_columns)} for task in tasks]
    used = dict.fromkeys(name for row in rows for name in row if name != "own_columns")
    own = [name for name in used if name not in COLUMNS]
    near = {match for name in own for match in _nearest(name)}
    columns = [name for name in COLUMNS if name in used or name in near or name in ASKED] + own
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"{path}: sheets are saved as CSV. Choose a name that ends in .csv.")
    try:
        with Path(path).open("x", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(
                [map(_cell, columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
            )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another name.") from None
