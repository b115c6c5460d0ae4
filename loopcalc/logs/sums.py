"""Adds each task's calls up into a row per attempt. NumPy does so sooner than a ``GROUP BY``."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from loopcalc.logs.database import Database, literal
from loopcalc.model.exits import EXITS
from loopcalc.model.runs import Bools, Ints
from loopcalc.sheets import cells

SPELLINGS = {
    "quality": "quality quality_met quality_reached pass passed success succeeded accepted approved",
    "no_progress": "no_progress noprogress no_improvement no_gain stall stalled plateau stagnation min_gain",
    "cap": "cap cap_reached max_attempts max_attempts_reached max_retries max_retries_exceeded max_tries "
    "max_iterations max_iter attempts_exhausted retries_exhausted exhausted retry_limit attempt_limit",
    "time_budget": "time_budget timebudget time_budget_exceeded time timeout timed_out time_out time_limit "
    "deadline deadline_exceeded clock",
}
MS_PARTS, USD_PARTS = 1e6, 1e12
"""Times and costs are added as whole numbers of so many parts, which give the same sum in any order."""
_NO_NAME = np.uint64(0)

type Columns = dict[str, Any]


def taken(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def changes(values: Ints) -> Bools:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def of_run(values: Any, first: Bools) -> Any:
    """For each attempt, the largest value in its run."""
    return np.maximum.reduceat(values, np.flatnonzero(first))[np.cumsum(first) - 1] if values.any() else values


class Calls:
    """The priced calls and verdicts of tasks with a loop, as arrays.

    Names are hashes, 0 for none, and times are microseconds.
    """

    def __init__(self, db: Database) -> None:
        names = db.rows("SELECT task, model, hash(model), count(attempt) FROM logged GROUP BY task, model")
        tasks = sorted({task for task, *_, attempts in names if attempts})
        self.models = {key: model for _, model, key, _ in names if model}
        db.table("tasks", {"number": "INTEGER", "task": "VARCHAR"}, list(enumerate(tasks)))
        self._columns = db.arrays(f"""
            SELECT number, {", ".join(f'{value} AS "{name}"' for name, value in _columns(db).items())}
            FROM priced JOIN tasks USING (task) WHERE attempt NOTNULL OR timed ORDER BY number, run_id, attempt""")
        ends = np.searchsorted(self._columns.pop("number"), range(len(tasks) + 1))
        bounds = zip(tasks, pairwise(ends), strict=True)
        self.rows = {task: slice(start, end) for task, (start, end) in bounds if start < end}

    def attempts(self, task: str) -> Columns:
        """A row per logged attempt, by run id and number. A run's overhead is the second stage of its attempt 0."""
        calls = taken(self._columns, self.rows[task])
        opens = changes(calls["run"]) | changes(calls["attempt"])
        keys = {name: calls[name][opens] for name in ("run", "attempt")}
        return keys | _summed(calls, np.cumsum(opens) - 1, int(opens.sum()))


def _columns(db: Database) -> dict[str, str]:
    """SQL for each array. One that would be empty is left out."""
    reasons = db.rows("SELECT DISTINCT stop_reason FROM logged WHERE stop_reason IS NOT NULL")
    exits = "".join(
        f"WHEN stop_reason = {literal(reason)} THEN {EXITS.index(exit)} "
        for (reason,) in reasons
        for exit, words in SPELLINGS.items()
        if cells.identifier(reason) in words.split()
    )
    times = ("started_at", "ended_at", "only_time", "run_started_at", "run_ended_at")
    numbers = {name: f"epoch_us({name})::DOUBLE" for name in times}
    numbers |= {name: f"{name}::DOUBLE" for name in ("input_tokens", "output_tokens", "score")}
    numbers |= {name: f"{name}::TINYINT::FLOAT" for name in ("passed", "correct")}
    numbers["latency_ms"] = f"floor(latency_ms * {MS_PARTS} + 0.5)"
    numbers["stop_reason"] = f"CASE WHEN false THEN 0 {exits} END::FLOAT"
    sparse = {name: f"coalesce({value}, 'nan')" for name, value in numbers.items()}
    sparse |= {name: f"if({name} ISNULL, 0, hash(task, {name}))" for name in ("item_id", "input_id")}
    filled = db.filled("logged", list(sparse))
    return {name: value for name, value in sparse.items() if filled[name]} | {
        **{name: f"{name} IS TRUE" for name in ("timed", "is_call", "failed", "run_failed")},
        "run": "hash(run_id)",
        "attempt": "coalesce(attempt, 0)::SMALLINT",
        "generates": "stage = 'generation' AND attempt NOTNULL",
        "in_stages": "item_state NOTNULL OR item_id NOTNULL",
        "model": "if(model ISNULL, 0, hash(model))",
        "usd": f"coalesce(floor(usd * {USD_PARTS} + 0.5), 'nan')",
    }


class _Groups:
    """Figures of the chosen calls for each group. They are unknown for a group that has none of those calls."""

    def __init__(self, calls: Columns, group: Ints, shape: tuple[int, ...], chosen: Bools) -> None:
        self._calls, self._shape, self._size = calls, shape, math.prod(shape)
        self._rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
        self._group = group[self._rows]

    @cached_property
    def count(self) -> Ints:
        return np.bincount(self._group, minlength=self._size).reshape(self._shape)

    def reduced(self, by: np.ufunc, name: str, start: Any = np.nan) -> Any:
        if name not in self._calls or not len(self._group):
            return np.broadcast_to(start, self._shape)
        found = np.full(self._size, start)
        by.at(found, self._group, self._calls[name][self._rows].astype(found.dtype, copy=False))
        return found.reshape(self._shape)

    def total(self, name: str, parts: float = 1) -> Any:
        """Unknown if any of its parts is."""
        if name not in self._calls:
            return np.broadcast_to(np.nan, self._shape)
        total = np.bincount(self._group, self._calls[name][self._rows], self._size).reshape(self._shape)
        return np.where(self.count, total / parts, np.nan)

    def middle(self, name: str) -> Any:
        """The value that a majority reaches."""
        if not len(self._group) or self.count.max() < 2:
            return self.reduced(np.fmin, name)
        values = self._calls[name][self._rows]
        at = np.cumsum(self.count) - 1 - self.count // 2
        return np.where(self.count, values[np.lexsort((values, self._group))][at], np.nan)


def _summed(calls: Columns, attempt: Ints, size: int) -> Columns:
    """``attempt`` is each call's row in the result."""
    timed, generates, is_call, failed = (calls[name] for name in ("timed", "generates", "is_call", "failed"))
    step, unknown = attempt + size * ~generates, np.broadcast_to(np.nan, len(attempt))
    start, end, passed, score = (calls.get(name, unknown) for name in ("started_at", "ended_at", "passed", "score"))
    # An error is often logged without a duration. The next call's start then shows how long it took.
    calls["end"] = np.where(end >= start, end, np.inf)
    np.copyto(calls["end"], start, where=failed & np.isnan(end) & ~np.isnan(start) & ("ended_at" in calls))
    calls["began"] = np.where(np.isnan(start), end, start)

    def whole(chosen: Bools) -> _Groups:
        return _Groups(calls, attempt, (size,), chosen)

    def by_stage(chosen: Bools) -> _Groups:
        """Each figure is a pair: of the generation, and of the evaluation."""
        return _Groups(calls, step, (2, size), chosen)

    every, in_time, votes, scores = map(whole, (np.ones_like(timed), timed, passed >= 0, ~np.isnan(score)))
    steps, answers = by_stage(timed), by_stage(is_call & ~failed)
    ms, usd = steps.total("latency_ms", MS_PARTS), by_stage(is_call | ~generates).total("usd", USD_PARTS)
    inputs, outputs = answers.total("input_tokens"), answers.total("output_tokens")
    model, judge = by_stage(np.ones_like(timed)).reduced(np.maximum, "model", _NO_NAME)
    evaluated, ended, turns = steps.count[1] > 0, in_time.reduced(np.fmax, "end"), answers.count[0]
    # Of several candidates, one that passed is delivered.
    delivered, correct = (each.reduced(np.fmin, "correct") for each in (whole(passed == 1), every))
    return {
        "evaluated": evaluated,
        "error": (whole(calls["run_failed"]).count > 0) | (whole(failed).count > 0) & (turns == 0),
        "in_stages": whole(calls["in_stages"]).count > 0,
        "model": model,
        "models": model ^ (judge >> 1),
        "stop": np.fmax(every.reduced(np.fmin, "stop_reason"), -1),
        "item": every.reduced(np.maximum, "item_id", _NO_NAME),
        "input": every.reduced(np.maximum, "input_id", _NO_NAME),
        "start": in_time.reduced(np.fmin, "started_at"),
        "end": np.where(np.isinf(ended), np.nan, ended),
        "generated": steps.reduced(np.fmax, "ended_at")[0],
        "run_start": every.reduced(np.fmin, "run_started_at"),
        "run_end": every.reduced(np.fmax, "run_ended_at"),
        "first_stamp": in_time.reduced(np.fmin, "only_time"),
        "last_stamp": in_time.reduced(np.fmax, "only_time"),
        "started_s": every.reduced(np.fmin, "began") / 1e6,
        "generation_ms": ms[0],
        "evaluation_ms": np.where(evaluated, ms[1], 0),
        "generation_usd": usd[0],
        "evaluation_usd": np.where(evaluated, usd[1], 0),
        "turns": turns.astype(float),
        "input_tokens": inputs[0],
        "output_tokens": outputs[0],
        "evaluation_calls": answers.count[1],
        "evaluation_tokens": np.where(answers.count[1], inputs[1] + outputs[1], 0),
        "yes": votes.total("passed") / votes.count,
        "score": scores.reduced(np.fmin, "score"),
        "middle_score": scores.middle("score"),
        "best_score": scores.reduced(np.fmax, "score"),
        "correct": np.where(np.isnan(delivered), correct, delivered),
    }
