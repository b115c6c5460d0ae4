"""From the table of calls to each task's ``LoggedRuns``."""

from dataclasses import fields

import numpy as np

from loopcalc.errors import InputError
from loopcalc.logs import endings, verdicts, waits
from loopcalc.logs.database import Database
from loopcalc.logs.log import Reading
from loopcalc.logs.sums import Calls, Columns, changes, of_run, taken
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import STAGES, Ints, Stage, Stages
from loopcalc.model.task import MAX_ATTEMPTS
from loopcalc.notes import Kind, Note

FEW_UNTIMED = 0.01
"""Every live log has some runs in flight."""


def in_runs(calls: Calls) -> dict[str, tuple[Columns, float]]:
    """Every task's attempts, and its money that is in no run. This needs no database."""
    found = {}
    for task in calls.rows:
        own, stray_usd = _with_overhead(calls.attempts(task))
        own = _in_runs(task, own)
        own["model"], model_names = _named(own["model"], calls.models)
        found[task] = own | {"model_names": model_names}, stray_usd
    return found


def judged(
    db: Database, tasks: dict[str, tuple[Columns, float]], votes: str | None
) -> dict[str, tuple[LoggedRuns, Reading]]:
    """Every task's runs with their verdicts, and how those were read."""
    found = {}
    for task, (own, stray_usd) in tasks.items():
        reading = verdicts.read(db, task, own, votes)
        endings.read(db, task, own)
        _doubt_runs(db, task, own, stray_usd)
        _doubt_waits(db, task, own)
        found[task] = _logged_runs(own), reading
    return found


def _in_runs(task: str, columns: Columns) -> Columns:
    """One task's attempts, timed and without gaps, in runs that are numbered from 0."""
    new_run = columns["new_run"]
    # Numbered in the order of the ids; the runs of an item then take the number of the first.
    columns["run"] = np.cumsum(new_run) - 1
    waits.measure(columns, new_run)
    if (item := of_run(columns.pop("item"), new_run)).any():
        _, earliest, number = np.unique(item, return_index=True, return_inverse=True)
        columns["run"] = np.where(item > 0, columns["run"][earliest][number], columns["run"])
        columns = taken(columns, np.lexsort((columns["started_s"], columns["run"])))
    columns = _with_missing_attempts(task, columns)

    first = changes(columns["run"])
    starts, run = np.flatnonzero(first), np.cumsum(first) - 1
    columns |= {"run": run, "attempt": np.arange(len(run)) - starts[run] + 1}
    columns["started_s"] = columns["started_s"][starts][run]
    columns["stop"] = np.where(np.append(first[1:], True), columns["stop"], -1).astype(np.int64)
    named = of_run(columns["input"], first)
    columns["input"] = _numbered(np.where(named > 0, named, run.astype(np.uint64))) if named.any() else run
    for name in ("overhead_ms", "overhead_usd"):
        if columns[name].any():
            columns[name] = np.where(first, np.add.reduceat(columns[name], starts)[run], 0.0)
    return columns


def _logged_runs(own: Columns) -> LoggedRuns:
    load = (own[f"evaluation_{name}"][~own["filled"]].sum() for name in ("tokens", "calls"))
    own["row"] = np.arange(len(own["run"]))
    for column in own.values():
        if isinstance(column, np.ndarray):
            column.flags.writeable = False
    stages = {name: Stage(own[f"{name}_ms"], own[f"{name}_usd"]) for name in (*STAGES, "overhead")}
    own |= {"overhead": stages.pop("overhead"), "stages": Stages(stages), "repriced": None}
    own |= {"evaluation_load": tuple(float(each) / len(own["run"]) for each in load)}
    return LoggedRuns(**{field.name: own[field.name] for field in fields(LoggedRuns)})


def _with_overhead(columns: Columns) -> tuple[Columns, float]:
    """The attempts alone, with what their run did outside them on the first. Also the money in no run."""
    new_run = changes(columns.pop("run"))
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
    missing = attempt - 1 - np.where(~changes(columns["run"]) & (before < attempt), before, 0)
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
    db.doubt(bool(own["clocks_differ"].any()), Kind.CLOCKS_DIFFER, task, gates=("latency",))
    ms = own["generation_ms"] + own["evaluation_ms"]
    if not (unknown := np.isnan(ms)).any() or unknown.all():
        return
    each = np.add.reduceat(ms, np.flatnonzero(own["attempt"] == 1))
    if FEW_UNTIMED < (share := np.isnan(each).mean()) < 1:
        p95, at_worst = np.nanquantile(each, [0.95, min(0.95 / (1 - share), 1)])
        higher = at_worst / p95 - 1 if p95 else 0.0
        db.doubt(int(np.isnan(each).sum()), Kind.WAITS_UNKNOWN, task, higher=higher, gates=("latency",))


def _named(hashes: Ints, names: dict[int, str]) -> tuple[Ints, tuple[str, ...]]:
    """Each hash's place among the names in their order, or -1 if it has none."""
    distinct = np.unique(hashes)
    own = sorted(names[each] for each in distinct.tolist() if each in names)
    places = np.array([own.index(names[each]) if each in names else -1 for each in distinct.tolist()])
    return places[np.searchsorted(distinct, hashes)], tuple(own)


def _numbered(values: Ints) -> Ints:
    """From 0, in the order in which they first appear."""
    new = changes(values)
    _, earliest, number = np.unique(values[new], return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(earliest))[number][np.cumsum(new) - 1])
