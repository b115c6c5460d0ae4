"""From the table of calls to each task's ``LoggedRuns``."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from loopcalc.logs.database import Database, literal
from loopcalc.model.exits import EXITS
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import STAGES, Bools, Floats, Ints, Stage, Stages
from loopcalc.notes import Kind
from loopcalc.sheets import cells

SPELLINGS = {
    "quality": "quality quality_met quality_reached pass passed success succeeded accepted approved",
    "no_progress": "no_progress noprogress no_improvement no_gain stall stalled plateau stagnation min_gain",
    "cap": "cap cap_reached max_attempts max_attempts_reached max_retries max_retries_exceeded max_tries "
    "max_iterations max_iter attempts_exhausted retries_exhausted exhausted retry_limit attempt_limit",
    "time_budget": "time_budget timebudget time_budget_exceeded time timeout timed_out time_out time_limit "
    "deadline deadline_exceeded clock",
}

Columns = dict[str, Any]


def by_task(db: Database) -> dict[str, LoggedRuns]:
    """Every task's attempts, as slices of one set of arrays."""
    columns = _fetch(db)
    if not len(columns["task"]):
        return {}
    names = dict(db.rows("SELECT hash(task), task FROM (SELECT DISTINCT task FROM logged)"))
    new_run = _changes(columns["task"]) | _changes(columns.pop("run"))
    _time(columns, new_run)
    # Numbered in the order of the ids; the runs of an item then take the number of the first.
    columns["run"], columns["new_run"] = np.cumsum(new_run), new_run
    if (item := _of_run(columns.pop("item"), new_run)).any():
        joined = pd.Series(columns["run"]).groupby(item).transform("min").to_numpy()
        columns["run"] = np.where(item > 0, joined, columns["run"])
        order = np.lexsort((columns["started_s"], columns["run"]))
        columns = {name: column[order] for name, column in columns.items()}

    first = _changes(columns["run"])
    follows = ~first & (np.diff(columns["attempt"], prepend=0) == 1)
    gap = ~(follows | (columns.pop("new_run") & (columns["attempt"] == 1)))
    broken = _of_run(gap, first)
    db.account("unfinished", columns.pop("rows")[broken].sum(), Kind.ATTEMPT_MISSING)
    if broken.any():
        columns, first = {name: column[~broken] for name, column in columns.items()}, first[~broken]
    if not len(first):
        return {}

    starts, run = np.flatnonzero(first), np.cumsum(first) - 1
    last = np.append(first[1:], True)
    columns["attempt"] = np.arange(len(run)) - starts[run] + 1
    columns["started_s"] = columns["started_s"][starts][run]
    columns["stop"] = np.where(last, columns["stop"], -1).astype(np.int64)
    logged_input = _of_run(columns["input"], first)
    columns["input"] = np.where(logged_input > 0, logged_input, run.astype(np.uint64))
    retried = _of_run(columns.pop("of_whole_run"), first) & ~last & np.isnan(columns["passed"])
    columns["passed"][retried] = 0
    db.assume(retried.any(), Kind.VERDICT_OF_RUN)

    for column in columns.values():
        column.flags.writeable = False
    by_name = {}
    bounds = [*np.flatnonzero(_changes(columns["task"])), len(run)]
    for part in map(slice, bounds, bounds[1:]):
        own = {field.name: columns[field.name][part] for field in fields(LoggedRuns) if field.name != "stages"}
        own |= {"run": run[part] - run[part.start]} | {name: pd.factorize(own[name])[0] for name in ("input", "models")}
        stages = Stages({name: Stage(columns[f"{name}_ms"][part], columns[f"{name}_usd"][part]) for name in STAGES})
        by_name[names[int(columns["task"][part.start])]] = LoggedRuns(**own, stages=stages)
    return by_name


def _fetch(db: Database) -> Columns:
    """A row per logged attempt, in order. Names are hashes, 0 for none; times are microseconds."""
    reasons = db.rows("SELECT DISTINCT stop_reason FROM logged WHERE stop_reason IS NOT NULL")
    exits = "".join(
        f"WHEN stop_reason = {literal(reason)} THEN {EXITS.index(exit)} "
        for (reason,) in reasons
        for exit, words in SPELLINGS.items()
        if cells.identifier(reason) in words.split()
    )

    def total(value: str, rows: str, scale: float = 1) -> str:
        """Unknown if any of its parts is. Whole numbers add up to the same in any order."""
        return f"sum(CASE WHEN {rows} THEN coalesce(round({value}::DOUBLE * {scale}), 'nan') END) / {scale}"

    def moment(aggregate: str, column: str, rows: str = "timed") -> str:
        return f"{aggregate}(CASE WHEN {rows} THEN epoch_us({column}) END)"

    ended = "CASE WHEN ended_at >= started_at THEN epoch_us(ended_at)::DOUBLE ELSE 'nan' END"
    # Each with the column that it is made of.
    numbers = {
        "start": ("started_at", moment("min", "started_at")),
        "end": ("ended_at", f"max(CASE WHEN timed THEN {ended} END)"),
        "generated": ("ended_at", moment("max", "ended_at", "timed AND generates")),
        "run_start": ("run_started_at", moment("min", "run_started_at", "true")),
        "run_end": ("run_ended_at", moment("max", "run_ended_at", "true")),
        "first_stamp": ("only_time", moment("min", "only_time")),
        "last_stamp": ("only_time", moment("max", "only_time")),
        "started_s": ("second", "min(epoch_us(coalesce(started_at, ended_at))) / 1e6"),
        "generation_ms": ("latency_ms", total("latency_ms", "timed AND generates", 1e6)),
        "evaluation_ms": ("latency_ms", total("latency_ms", "timed AND NOT generates", 1e6)),
        "generation_usd": ("task", total("usd", "is_call AND generates", 1e12)),
        "evaluation_usd": ("task", total("usd", "NOT generates", 1e12)),
        "turns": ("task", "count(CASE WHEN answers THEN 1 END)"),
        "input_tokens": ("input_tokens", total("input_tokens", "answers")),
        "output_tokens": ("output_tokens", total("output_tokens", "answers")),
        "cache_read_tokens": (
            "cache_read_tokens",
            "sum(CASE WHEN answers THEN cache_read_tokens::DOUBLE END)",
        ),
        "passed": ("task", "bool_and(passed)"),
        "score": ("score", "min(score)"),
        "correct": ("correct", "bool_and(correct)"),
    }
    filled = db.filled("logged", sorted({"item_id", "input_id", *(column for column, _ in numbers.values())}))
    selected = {
        name: f"coalesce(({value})::DOUBLE, 'nan')" for name, (column, value) in numbers.items() if filled[column]
    } | {
        name: f"max(CASE WHEN {name}_id IS NULL THEN 0 ELSE hash(task, {name}_id) END)"
        if filled[f"{name}_id"]
        else "false"
        for name in ("item", "input")
    }
    db.run("SET preserve_insertion_order = true")
    columns: Columns = db.connection.execute(f"""
        SELECT hash(task) AS task, hash(run_id) AS run, attempt, count(*)::INTEGER AS rows,
            bool_or(timed AND NOT generates) AS evaluated, bool_or(of_whole_run) AS of_whole_run,
            hash(max(CASE WHEN answers THEN hash(model) END),
                max(CASE WHEN is_call AND NOT failed AND NOT generates THEN hash(model) END)) AS models,
            coalesce(min(CASE WHEN false THEN 0 {exits} END), -1)::TINYINT AS stop,
            {", ".join(f'{value} AS "{name}"' for name, value in selected.items())}
        FROM (SELECT *, stage = 'generation' AS generates, generates AND is_call AND NOT failed AS answers
            FROM priced WHERE attempt IS NOT NULL) p
        GROUP BY p.task, run_id, attempt ORDER BY p.task, run_id, attempt""").fetchnumpy()
    columns = dict.fromkeys(numbers, np.broadcast_to(np.nan, len(columns["task"]))) | columns
    for name in ("evaluation_ms", "evaluation_usd"):
        columns[name] = np.where(columns["evaluated"], columns[name], 0)
    return columns


def _time(columns: Columns, new_run: Bools) -> None:
    """Replace the sums of latencies by wall time, in the runs whose calls all have a start and an end."""
    run, evaluated = np.cumsum(new_run), columns["evaluated"]
    start, end, generated, run_start, run_end, first_stamp, last_stamp = map(
        columns.pop, ("start", "end", "generated", "run_start", "run_end", "first_stamp", "last_stamp")
    )
    # Where calls that must follow one another bear the same single time, it is the day's or the run's.
    coarse = (
        evaluated & (first_stamp == last_stamp) & (columns["generation_ms"] > 0) & (columns["evaluation_ms"] > 0)
    ) | (~new_run & (first_stamp == np.roll(last_stamp, 1)))
    start = np.where(new_run, np.fmin(start, run_start), start)
    end = np.where(np.append(new_run[1:], True) & (run_end > end), run_end, end)
    end = pd.Series(end).groupby(run).cummax().to_numpy()
    before = np.roll(end, 1)
    since = np.where(new_run | np.isnan(before), start, before)
    whole = end - since
    generation = np.where(evaluated, np.clip(generated - since, 0, whole), whole)
    wall = ~np.isnan(generation) & ~_of_run(coarse, new_run)
    columns["generation_ms"] = np.where(wall, generation / 1000, columns["generation_ms"])
    columns["evaluation_ms"] = np.where(wall, (whole - generation) / 1000, columns["evaluation_ms"])
    began: Floats = np.fmin(columns["started_s"], run_start / 1e6)
    columns["started_s"] = np.fmin.reduceat(began, np.flatnonzero(new_run))[run - 1]


def _changes(values: Ints) -> Bools:
    return np.append(True, values[1:] != values[:-1])


def _of_run(values: Any, first: Bools) -> Any:
    """For each attempt, the largest value in its run."""
    return np.maximum.reduceat(values, np.flatnonzero(first))[np.cumsum(first) - 1]
