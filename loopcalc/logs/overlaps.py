"""Calls that two kinds of file both hold with no id in common."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from loopcalc.logs.copies import MIN_SIZES
from loopcalc.logs.database import Database
from loopcalc.logs.fields import TOKENS
from loopcalc.logs.sums import Columns, taken
from loopcalc.model.runs import Ints
from loopcalc.notes import Kind

NEAR_S = (0.05, 1.0)
"""How far apart two programs note one call's start."""
AT_ITS_END_S, OTHER_ZONE_S = 60.0, 14 * 3600.0
MIN_SHARE = 0.1
"""Starts that are further apart count only if this share of the calls, of ``MIN_SIZES`` sizes, have a twin."""
MAX_TITLES = 20
TIMES = ("started_at", "ended_at", "latency_ms")


class Origin(NamedTuple):
    table: str
    rows: str
    """SQL for which rows of the table these are."""


def merge_origins(db: Database, tables: list[str]) -> None:
    """One call in a plain log and a trace, or in two programs' traces. The one with more labels stands."""
    emitters = db.rows("""SELECT emitter FROM traced WHERE is_call GROUP BY emitter
        ORDER BY count(attempt) > 0 DESC, count(passed) > 0 DESC, count(*) DESC, emitter""")
    origins = [Origin("plain", "true")] * ("plain" in tables)
    origins += [Origin("traced", f"emitter = {emitter}") for (emitter,) in emitters]
    for kept, other in itertools.combinations(origins, 2):
        ours, theirs = _calls(db, kept), _calls(db, other)
        # A trace's own id names a run once the other origin uses it too.
        for one, another in ((ours, theirs), (theirs, ours)):
            one["unnamed"] &= ~np.isin(one["id"], another["id"])
        if not (ours["counted"].any() and theirs["counted"].any()):
            # Without tokens, only a run's name can show that two calls are one.
            ours, theirs = (taken(each, ~each["unnamed"]) for each in (ours, theirs))
            ours["size"][:] = theirs["size"][:] = 0
        pairs: list[tuple[int, int]] = []
        for these, those in _to_compare(ours, theirs):
            own, twin = _twins(these, those)
            # Within one trace, ``duplicates.merge_twins`` has decided.
            apart = these["trace"][own] != those["trace"][twin]
            pairs += zip(these["position"][own[apart]].tolist(), those["position"][twin[apart]].tolist(), strict=True)
        if pairs:
            db.table("pairs", {"own": "BIGINT", "twin": "BIGINT"}, pairs)
            _merge(db, kept.table)


def _calls(db: Database, origin: Origin) -> Columns:
    """In the order of their starts. A call's ``size`` stands for its tokens, and a ``task`` that is not named is 0."""
    trace, by_name = ("trace", "by_name") if origin.table == "traced" else ("0::UBIGINT", "false")
    calls = db.arrays(f"""
        SELECT rowid AS position, {trace} AS trace, hash(task) AS title, if({by_name}, 0, title) AS task,
            hash(run_id) AS id, id = {trace} AS unnamed, input_tokens NOTNULL AS counted,
            hash(coalesce(input_tokens, 0), coalesce(output_tokens, 0)) AS size,
            coalesce(epoch(started_at), 'nan') AS start, coalesce(latency_ms, 'nan') AS ms
        FROM {origin.table} WHERE {origin.rows} AND is_call""")
    return taken(calls, np.lexsort((calls["id"], calls["start"])))


def _split(calls: Columns, labels: Any) -> dict[int, Columns]:
    order = np.argsort(labels, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return {int(labels[rows[0]]): taken(calls, rows) for rows in parts if len(rows)}


def _to_compare(ours: Columns, theirs: Columns) -> Iterator[tuple[Columns, Columns]]:
    """Each task is compared on its own, as are the commonest trace names, since an origin may hold many services."""
    named = ours["task"] > 0
    of_task, of_none = _split(taken(ours, named), ours["task"][named]), taken(ours, ~named)
    titles, counts = np.unique(theirs["title"][theirs["task"] == 0], return_counts=True)
    apart = (theirs["task"] > 0) | np.isin(theirs["title"], titles[np.argsort(-counts)[:MAX_TITLES]])
    for some in _split(theirs, (theirs["title"] * apart) ^ (theirs["task"] >> 1) ^ theirs["unnamed"]).values():
        task = int(some["task"][0])
        yield of_task.get(task, of_none) if task else ours, some


def _twins(ours: Columns, theirs: Columns) -> tuple[Ints, Ints]:
    """Which calls are the same: those of one size, and of one run where both name it, that start together.

    Sizes and starts may agree by chance, so that has to happen over twice as often as it does between two runs.
    """
    rows = np.flatnonzero(np.isin(ours["size"], theirs["size"]))
    ours, best, most = taken(ours, rows), (rows[:0], rows[:0]), 0.0
    if not len(rows):
        return best
    by_run = not (theirs["unnamed"][0] or ours["unnamed"].all())
    keys = [each["size"] ^ (each["id"] >> 1) if by_run else each["size"] for each in (ours, theirs)]
    timed = np.isfinite(ours["start"]).any() and np.isfinite(theirs["start"]).any()
    for reach in (*NEAR_S, AT_ITS_END_S, *[OTHER_ZONE_S] * by_run) if timed else (math.inf,):
        own, twin = _paired(keys, [ours["start"], theirs["start"]], reach)
        proven = by_run and (reach in NEAR_S or not timed)
        took = ours["ms"][own], theirs["ms"][twin]
        found = len(own) if proven else int((~(abs(took[0] - took[1]) > 100 + took[0] / 20)).sum())
        by_chance = 0 if proven else _crowded(ours, reach) * np.isin(theirs["size"], ours["size"]).sum()
        plenty = len(np.unique(ours["size"][own])) >= MIN_SIZES and found >= MIN_SHARE * len(theirs["size"])
        if found > 2 * by_chance and found - by_chance > most and (proven or reach in NEAR_S or plenty):
            best, most = (rows[own], twin), found - by_chance
    return best


def _paired(keys: list[Any], starts: list[Any], reach: float) -> tuple[Ints, Ints]:
    """Calls with equal keys and starts within reach, each in one pair at most. Both sides are taken in order."""
    orders = [np.argsort(key, kind="stable") for key in keys]
    (key, other_key), (start, other_start) = (
        [values[order].tolist() for values, order in zip(sides, orders, strict=True)] for sides in (keys, starts)
    )
    pairs, at, other = [], 0, 0
    while at < len(key) and other < len(other_key):
        if key[at] == other_key[other] and not abs(start[at] - other_start[other]) > reach:
            pairs.append((at, other))
            at, other = at + 1, other + 1
        elif (key[at], start[at]) < (other_key[other], other_start[other]):
            at += 1
        else:
            other += 1
    own, twin = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return orders[0][own], orders[1][twin]


def _crowded(calls: Columns, reach: float) -> float:
    """The share of the calls that have one of their size from another run within reach."""
    calls = taken(calls, np.argsort(calls["size"], kind="stable"))
    near = (np.diff(calls["size"]) == 0) & (np.diff(calls["id"]) != 0) & ~(np.diff(calls["start"]) > reach)
    return float((np.append(near, False) | np.append(False, near)).mean())


def _merge(db: Database, table: str) -> None:
    """Each twin in ``pairs`` gives what its call lacks, and the rest of its trace joins the run."""
    db.add_columns(table, dict.fromkeys(TOKENS, "BIGINT"))
    # Counts that belong together come from one side, and so do times.
    lacking = dict.fromkeys(TOKENS, "input_tokens") | dict.fromkeys(TIMES, "latency_ms")
    lacking |= {name: name for name in ("model", "logged_usd", "passed")}
    given = {name: test for name, test in lacking.items() if name in db.columns("traced")}
    filled = (
        f"if(kept.{test} ISNULL AND span.{test} NOTNULL, span.{name}, kept.{name}) AS {name}"
        for name, test in given.items()
    )
    rows = db.value(f"""
        CREATE TABLE twins AS SELECT own, twin, kept.task, kept.run_id, span.trace, {", ".join(filled)}
        FROM pairs JOIN {table} kept ON kept.rowid = own JOIN traced span ON span.rowid = twin
        QUALIFY row_number() OVER (PARTITION BY own ORDER BY twin) = 1""")
    db.run(f"""
        UPDATE {table} SET {", ".join(f"{name} = twins.{name}" for name in given)} FROM twins WHERE {table}.rowid = own;
        DELETE FROM traced WHERE rowid IN (SELECT twin FROM twins);
        UPDATE traced SET task = run.task, run_id = run.run_id, by_name = false FROM (
            SELECT trace, min(task) AS task, min(run_id) AS run_id FROM twins
            GROUP BY trace HAVING count(DISTINCT (task, run_id)) = 1) run
        WHERE traced.trace = run.trace AND (by_name OR hash(traced.run_id) = traced.trace);
        DROP TABLE twins""")
    db.account("duplicated", rows, Kind.TRACED_TWICE)
