"""From the table of calls to each task's ``LoggedRuns``."""

from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np

from loopcalc.errors import InputError
from loopcalc.logs import verdicts
from loopcalc.logs.database import Database, literal
from loopcalc.logs.log import Reading
from loopcalc.model.exits import EXITS
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import STAGES, Bools, Floats, Ints, Stage, Stages
from loopcalc.model.task import MAX_ATTEMPTS
from loopcalc.notes import Kind, Note
from loopcalc.sheets import cells

SPELLINGS = {
    "quality": "quality quality_met quality_reached pass passed success succeeded accepted approved",
    "no_progress": "no_progress noprogress no_improvement no_gain stall stalled plateau stagnation min_gain",
    "cap": "cap cap_reached max_attempts max_attempts_reached max_retries max_retries_exceeded max_tries "
    "max_iterations max_iter attempts_exhausted retries_exhausted exhausted retry_limit attempt_limit",
    "time_budget": "time_budget timebudget time_budget_exceeded time timeout timed_out time_out time_limit "
    "deadline deadline_exceeded clock",
}

FEW_UNTIMED = 0.01
"""Every live log has some runs in flight."""
EDGE_US = 200_000
"""A run that begins or ends this long away from its attempts does other work there."""

type Columns = dict[str, Any]


def by_task(db: Database, votes: str | None) -> dict[str, tuple[LoggedRuns, Reading]]:
    """Every task's attempts, and how its verdicts were read."""
    judging = "FILTER (stage = 'evaluation' AND is_call AND attempt NOTNULL AND NOT failed)"
    tasks = db.rows(f"""SELECT hash(task), task, count(*) {judging},
        sum(coalesce((input_tokens + output_tokens)::DOUBLE, 'nan')) {judging} FROM logged GROUP BY task""")
    known = {key: (task, (tokens or 0, calls)) for key, task, calls, tokens in tasks}
    models = dict(db.rows("SELECT hash(model), model FROM (SELECT DISTINCT model FROM logged) WHERE model NOTNULL"))
    columns, by_name = _fetch(db), {}
    for start, stop in pairwise([*np.flatnonzero(_changes(columns["task"])), len(columns["task"])]):
        task, load = known[int(columns["task"][start])]
        own, stray_usd = _with_overhead(taken(columns, slice(start, stop)))
        if len(own["attempt"]):
            own = _in_runs(task, own)
            reading = verdicts.read(db, task, own, votes)
            _doubt_runs(db, task, own, stray_usd)
            _doubt_waits(db, task, own)
            by_name[task] = _logged_runs(own, models, load), reading
    return by_name


def _in_runs(task: str, columns: Columns) -> Columns:
    """One task's attempts, timed and without gaps, in runs that are numbered from 0."""
    new_run = columns["new_run"]
    # Numbered in the order of the ids; the runs of an item then take the number of the first.
    columns["run"] = np.cumsum(new_run)
    _time(columns, new_run)
    if (item := _of_run(columns.pop("item"), new_run)).any():
        _, earliest, number = np.unique(item, return_index=True, return_inverse=True)
        columns["run"] = np.where(item > 0, columns["run"][earliest][number], columns["run"])
        columns = taken(columns, np.lexsort((columns["started_s"], columns["run"])))
    columns = _with_missing_attempts(task, columns)

    first = _changes(columns["run"])
    starts, run = np.flatnonzero(first), np.cumsum(first) - 1
    columns |= {"run": run, "attempt": np.arange(len(run)) - starts[run] + 1}
    columns["started_s"] = columns["started_s"][starts][run]
    columns["stop"] = np.where(np.append(first[1:], True), columns["stop"], -1).astype(np.int64)
    logged_input = _of_run(columns["input"], first)
    columns["input"] = np.where(logged_input > 0, logged_input, run.astype(np.uint64))
    for name in ("overhead_ms", "overhead_usd"):
        if columns[name].any():
            columns[name] = np.where(first, np.add.reduceat(columns[name], starts)[run], 0.0)
    return columns


def _logged_runs(own: Columns, models: dict[int, str], load: tuple[float, float]) -> LoggedRuns:
    """``load`` is the tokens and the calls of all evaluations."""
    own |= {name: _numbered(own[name]) for name in ("input", "models")} | {"row": np.arange(len(own["run"]))}
    own["model"], model_names = _named(own["model"], models)
    for column in own.values():
        column.flags.writeable = False
    stages = {name: Stage(own[f"{name}_ms"], own[f"{name}_usd"]) for name in (*STAGES, "overhead")}
    own |= {"overhead": stages.pop("overhead"), "stages": Stages(stages), "repriced": None}
    own |= {"model_names": model_names, "evaluation_load": tuple(each / len(own["run"]) for each in load)}
    return LoggedRuns(**{field.name: own[field.name] for field in fields(LoggedRuns)})


def _with_overhead(columns: Columns) -> tuple[Columns, float]:
    """The attempts alone, with what their run did outside them on the first. Also the money in no run."""
    new_run = _changes(columns.pop("run"))
    outside = columns["attempt"] == 0
    own = {
        "ms": columns["evaluation_ms"],
        "usd": columns["evaluation_usd"],
        "start": columns["start"],
        "end": columns["end"],
    }
    if not outside.any():
        nothing = {
            f"overhead_{name}": np.broadcast_to(0.0 if name in Stage._fields else np.nan, len(outside)) for name in own
        }
        return columns | nothing | {"new_run": new_run}, 0.0
    own["ms"] = np.nan_to_num(own["ms"])
    follows = np.roll(outside, 1) & ~new_run
    for name, values in own.items():
        columns[f"overhead_{name}"] = np.where(follows, np.roll(values, 1), 0.0 if name in Stage._fields else np.nan)
    alone = outside & np.append(new_run[1:], True)
    return taken(columns | {"new_run": new_run | follows}, ~outside), float(np.nansum(own["usd"][alone]))


def _with_missing_attempts(task: str, columns: Columns) -> Columns:
    """An attempt whose number was skipped took place, and failed. It is taken to be like the next one logged."""
    attempt, before = columns["attempt"], np.roll(columns["attempt"], 1)
    missing = attempt - 1 - np.where(~_changes(columns["run"]) & (before < attempt), before, 0)
    if not missing.any():
        return columns | {"filled": np.broadcast_to(False, len(missing))}
    if missing.max() > MAX_ATTEMPTS:
        raise InputError(Note(Kind.NOT_AN_ATTEMPT, task=task, attempt=attempt[missing.argmax()]))
    copies = np.repeat(np.arange(len(missing)), missing + 1)
    columns, filled = taken(columns, copies), np.append(copies[1:] == copies[:-1], False)
    for name in ("yes", "score", "middle_score", "best_score", "correct"):
        columns[name][filled] = np.nan
    for name in ("overhead_ms", "overhead_usd"):
        columns[name][filled] = 0
    return columns | {"filled": filled}


def _doubt_runs(db: Database, task: str, own: Columns, stray_usd: float) -> None:
    if not (stray_usd or own["filled"].any()):
        return
    usd = np.nan_to_num(own["generation_usd"] + own["evaluation_usd"])
    share = usd[own["filled"]].sum() / usd.sum() if usd.any() else own["filled"].mean()
    # An attempt that nobody logged may have been free, or twice as dear as the next.
    db.doubt(int(own["filled"].sum()), Kind.ATTEMPTS_MISSING, task, share, share, gates=("cost", "latency"))
    db.doubt(stray_usd, Kind.IN_NO_RUN, task, higher=stray_usd / usd.sum() if usd.any() else 0.0)


def _doubt_waits(db: Database, task: str, own: Columns) -> None:
    """The runs whose wait is unknown may be the slowest."""
    ms = own["generation_ms"] + own["evaluation_ms"]
    if not (unknown := np.isnan(ms)).any() or unknown.all():
        return
    waits = np.add.reduceat(ms, np.flatnonzero(own["attempt"] == 1))
    if FEW_UNTIMED < (share := np.isnan(waits).mean()) < 1:
        p95, at_worst = np.nanquantile(waits, [0.95, min(0.95 / (1 - share), 1)])
        higher = at_worst / p95 - 1 if p95 else 0.0
        db.doubt(int(np.isnan(waits).sum()), Kind.WAITS_UNKNOWN, task, higher=higher, gates=("latency",))


def _fetch(db: Database) -> Columns:
    """A row per logged attempt, in order. A run's overhead is the second stage of its attempt 0.

    Names are hashes, 0 for none, and times are microseconds.
    """
    reasons = db.rows("SELECT DISTINCT stop_reason FROM logged WHERE stop_reason IS NOT NULL")
    exits = "".join(
        f"WHEN stop_reason = {literal(reason)} THEN {EXITS.index(exit)} "
        for (reason,) in reasons
        for exit, words in SPELLINGS.items()
        if cells.identifier(reason) in words.split()
    )

    def total(value: str, rows: str, scale: float = 1) -> str:
        """Unknown if any of its parts is. Whole numbers add up to the same in any order."""
        whole = f"{value}::DOUBLE" if scale == 1 else f"floor({value} * {scale} + 0.5)"
        return f"sum(CASE WHEN {rows} THEN coalesce({whole}, 'nan') END) / {scale}"

    def moment(aggregate: str, column: str, rows: str = "timed") -> str:
        return f"{aggregate}(CASE WHEN {rows} THEN epoch_us({column}) END)"

    # An error is often logged without a duration. The next call's start then shows how long it took.
    ended = """CASE WHEN ended_at >= started_at THEN epoch_us(ended_at)::DOUBLE
        WHEN failed AND ended_at ISNULL AND started_at NOTNULL THEN epoch_us(started_at) ELSE 'nan' END"""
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
        "yes": ("passed", "avg(passed::TINYINT)"),
        "score": ("score", "min(score)"),
        "middle_score": ("score", "-quantile_disc(-score, 0.5 + 1e-9)"),
        "best_score": ("score", "max(score)"),
        # Of several candidates, one that passed is delivered.
        "correct": ("correct", "coalesce(bool_and(correct) FILTER (passed), bool_and(correct))"),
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
        SELECT hash(task) AS task, hash(run_id) AS run, number AS attempt,
            bool_or(timed AND NOT generates) AS evaluated,
            bool_or(run_failed) OR NOT bool_or(answers) AND bool_or(failed) AS error,
            bool_or(item_state NOTNULL OR item_id NOTNULL) AS in_stages,
            coalesce(max(CASE WHEN generates AND model NOTNULL THEN hash(model) END), 0) AS model,
            coalesce(max(CASE WHEN NOT generates AND NOT failed AND model NOTNULL THEN hash(model) END), 0) AS judge,
            coalesce(min(CASE WHEN false THEN 0 {exits} END), -1)::TINYINT AS stop,
            {", ".join(f'{value} AS "{name}"' for name, value in selected.items())}
        FROM (
            SELECT *, coalesce(attempt, 0)::SMALLINT AS number, stage = 'generation' AND number > 0 AS generates,
                generates AND is_call AND NOT failed AS answers
            FROM priced WHERE attempt IS NOT NULL OR timed) p
        GROUP BY p.task, run_id, number ORDER BY p.task, run_id, number""").fetchnumpy()
    columns = dict.fromkeys(numbers, np.broadcast_to(np.nan, len(columns["task"]))) | columns
    columns["models"] = columns["model"] ^ (columns.pop("judge") >> 1)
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
    last, firsts = np.append(new_run[1:], True), np.flatnonzero(new_run)
    end = _running_max(end, new_run)
    # Time at either end of a run is overhead, unless it is only a moment in which no such call ran.
    overhead_start, overhead_end = (columns.pop(name)[firsts][run - 1] for name in ("overhead_start", "overhead_end"))
    early = np.where(new_run, np.nan_to_num(start - np.fmin(np.fmin(start, run_start), overhead_start)), 0)
    late = np.where(last, np.nan_to_num(np.fmax(np.fmax(end, run_end), overhead_end) - end), 0)
    head, tail = (
        early * ((overhead_start < start) | (early > EDGE_US)),
        late * ((overhead_end > end) | (late > EDGE_US)),
    )
    start, end, overhead = start - early + head, end + late - tail, head + tail
    before = np.roll(end, 1)
    skipped = np.diff(columns["attempt"], prepend=0) > 1
    since = np.where(new_run | skipped | np.isnan(before), start, before)
    whole = end - since
    generation = np.where(evaluated, np.clip(generated - since, 0, whole), whole)
    wall = ~np.isnan(generation) & ~_of_run(coarse, new_run)
    columns["generation_ms"] = np.where(wall, generation / 1000, columns["generation_ms"])
    columns["evaluation_ms"] = np.where(wall, (whole - generation) / 1000, columns["evaluation_ms"])
    timed_overhead = wall & (~np.isnan(overhead_end) | (overhead > 0))
    columns["overhead_ms"] = np.where(timed_overhead, overhead / 1000, columns["overhead_ms"])
    began: Floats = np.fmin(columns["started_s"], run_start / 1e6)
    columns["started_s"] = np.fmin.reduceat(began, firsts)[run - 1]


def _running_max(values: Floats, first: Bools) -> Floats:
    """Within each run. An unknown stays unknown."""
    values = values.copy()
    while (behind := np.flatnonzero(~first[1:] & (values[1:] < values[:-1]))).size:
        values[behind + 1] = values[behind]
    return values


def taken(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _named(hashes: Ints, names: dict[int, str]) -> tuple[Ints, tuple[str, ...]]:
    """Each hash's place among the names in their order, or -1 if it has none."""
    changes = _changes(hashes)
    distinct, number = np.unique(hashes[changes], return_inverse=True)
    own = sorted(names[each] for each in distinct.tolist() if each in names)
    places = np.array([own.index(names[each]) if each in names else -1 for each in distinct.tolist()])
    return places[number][np.cumsum(changes) - 1], tuple(own)


def _numbered(values: Ints) -> Ints:
    """From 0, in the order in which they first appear."""
    changes = _changes(values)
    _, earliest, number = np.unique(values[changes], return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(earliest))[number][np.cumsum(changes) - 1])


def _changes(values: Ints) -> Bools:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _of_run(values: Any, first: Bools) -> Any:
    """For each attempt, the largest value in its run."""
    return np.maximum.reduceat(values, np.flatnonzero(first))[np.cumsum(first) - 1]
