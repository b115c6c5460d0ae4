"""Labels: a row per judged answer, a column per rater."""

import math
import re

import numpy as np

from loopcalc.errors import InputError, did_you_mean
from loopcalc.model.judge import Labels
from loopcalc.model.task import name_key
from loopcalc.sheets import cells
from loopcalc.sheets.table import StrPath, read_table

KNOWN = ("task", "judge_pass", "human_pass")
MAX_RATERS = 20
RATER = re.compile("pass|rater|judge|human|evaluator|reviewer|annotator")


def read_labels(path: StrPath) -> list[Labels]:
    """Read an evaluator's verdicts beside people's.

    Parameters
    ----------
    path
        A table with ``judge_pass``, ``human_pass`` and ``task``. A further column is a rater's if it holds only
        verdicts and is named like one. Without ``human_pass``, every column of verdicts is a rater's.

    Returns
    -------
    list of Labels
        One for each task, to pass as ``labels``.

    Examples
    --------
    >>> loopcalc.read_labels("data/pilot/labels.csv")[0].raters
    ('judge_pass', 'human_pass')
    """
    table = read_table(path, KNOWN, ["judge_pass"])
    others = [name for name in table.columns if name not in KNOWN]
    if "human_pass" not in table.columns and (
        near := did_you_mean("human_pass", [n for n in others if "hu" in n.lower()])
    ):
        raise InputError(f"{table.name}: no column is named human_pass.{near}")

    def is_rater(name: str) -> bool:
        words = {cells.folded(cell) for cell in {row.get(name, "") for _, row in table.rows}} - cells.BLANK
        named = RATER.search(name.lower()) or "human_pass" not in table.columns
        return bool(words and named and words <= cells.YES | cells.NO)

    raters = ("judge_pass", "human_pass", *filter(is_rater, others))
    if len(raters) == 2 and "human_pass" not in table.columns:
        raise InputError(f"{table.name}: judge_pass needs human_pass, or another rater's column, to be compared with.")
    if len(raters) > MAX_RATERS:
        raise InputError(f"{table.name}: {len(raters)} raters is past the limit of {MAX_RATERS}.")
    problems = []
    votes: dict[str, tuple[str | None, list[list[float]]]] = {}
    parsed = {"": math.nan}
    for number, row in table.rows:
        if "task" in table.columns and "task" not in row:
            problems.append(table.problem(number, "task", "this cell is empty."))
        for rater in raters:
            try:
                if (text := row.get(rater, "")) not in parsed:
                    parsed[text] = math.nan if cells.is_blank(text) else cells.flag(text)
            except ValueError as error:
                problems.append(table.problem(number, rater, error))
        _, rows = votes.setdefault(name_key(row.get("task", "")), (row.get("task"), []))
        rows.append([parsed.get(row.get(rater, ""), math.nan) for rater in raters])
    if problems:
        raise InputError(*problems)
    return [Labels(task, raters, np.array(rows, dtype=float)) for _, (task, rows) in sorted(votes.items())]
