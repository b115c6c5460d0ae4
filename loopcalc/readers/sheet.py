"""The task sheet: read with every problem reported together, and written back as CSV."""

import csv
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from loopcalc.errors import InputError
from loopcalc.model.case import name_key
from loopcalc.model.judge import JudgeError
from loopcalc.model.runs import or_nan
from loopcalc.model.task import COLUMNS, Task, explained
from loopcalc.readers import cells
from loopcalc.readers.table import StrPath, Table, read_table
from loopcalc.spreadsheet import as_text, from_text
from loopcalc.words import typed

MOST_TASKS = 10_000
NUMERIC = {name for name, kind in COLUMNS.items() if kind not in ("text", "flag", "choice")}


def read_tasks(path: StrPath) -> list[Task]:
    """The tasks of a CSV, TSV or XLSX sheet, in its order."""
    table = read_table(path, COLUMNS, ["task"], MOST_TASKS)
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
        return from_text(text)
    if cells.is_blank(text) or (cells.folded(text) == "none" and kind != "choice"):
        return None
    if kind in ("text", "choice"):
        return from_text(text) if kind == "text" else cells.identifier(text)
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
    if own := tuple((from_text(name), from_text(cell)) for name, cell in row.items() if name not in COLUMNS):
        values["own_columns"] = own
    try:
        task = Task(**values)
    except ValidationError as error:
        return None, faults + explained(error)
    return task, faults or _conflicts(task)


def _conflicts(task: Task) -> list[tuple[str, str]]:
    faults = []
    if task.passed_on_attempt and task.never_passed is None:
        faults.append(("never_passed", "a pilot's counts need it. Write 0 if every run passed."))
    if task.never_passed is not None and not task.passed_on_attempt:
        faults.append(("passed_on_attempt", "never_passed needs the counts of the runs that passed."))
    judge = JudgeError(or_nan(task.false_pass_rate), or_nan(task.false_fail_rate))
    if task.pass_rates and (why := judge.contradiction(task.pass_rates[0])):
        faults.append(("pass_rates", why))
    return faults


def _cell(value: object) -> str:
    return as_text(value) if isinstance(value, str) else cells.unambiguous(typed(value))


def write_tasks(tasks: Iterable[Task], path: StrPath) -> None:
    """Save tasks as a new CSV sheet. An existing file is never overwritten."""
    rows = [{**task.given(), **dict(task.own_columns)} for task in tasks]
    used = dict.fromkeys(name for row in rows for name in row if name != "own_columns")
    own = [name for name in used if name not in COLUMNS]
    near = {match for name in own for match in _nearest(name)}
    columns = [name for name in COLUMNS if name in used or name in near] + own
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"{path}: sheets are saved as CSV. Choose a name that ends in .csv.")
    try:
        with Path(path).open("x", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(
                [map(_cell, columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
            )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another name.") from None
