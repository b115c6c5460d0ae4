"""Makes the labels of a log say one thing: a name for each task, attempts from 1, and a start for each call."""

from collections import Counter, defaultdict

from loopcalc.logs.database import Database, literals
from loopcalc.model.task import name_key
from loopcalc.notes import Kind

SAMPLED_ROWS, MIN_GAPS = 20_000, 5


def unify_tasks(db: Database, tables: list[str]) -> None:
    """A task takes its commonest spelling, and attempts that are logged from 0 are counted from 1."""
    labels = " UNION ALL ".join(f"SELECT task, attempt FROM {table}" for table in tables)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    from_zero: set[str] = set()
    for task, rows, first in db.rows(f"SELECT task, count(*), min(attempt) FROM ({labels}) GROUP BY 1 ORDER BY 1"):
        spellings[name_key(task)][task] = rows
        from_zero |= {name_key(task)} if first == 0 else set()
    from_zero = {one for key in from_zero for one in spellings[key]}
    renamed = [(one, names.most_common(1)[0][0]) for names in spellings.values() if len(names) > 1 for one in names]
    db.table("renamed", {"was": "VARCHAR", "name": "VARCHAR"}, renamed)
    for table in tables:
        if from_zero:
            db.run(f"UPDATE {table} SET attempt = attempt + 1 WHERE task IN ({literals(from_zero)})")
        if renamed:
            db.run(f"UPDATE {table} SET task = name FROM renamed WHERE task = was AND was <> name")
    db.assume(from_zero, Kind.FROM_ZERO)
    db.assume({name for _, name in renamed}, Kind.SPELLINGS_JOINED)


def place_stamps(db: Database, table: str) -> None:
    """A ``timestamp`` is a call's end, in a file and task whose runs' steps would otherwise overlap far more.

    A step is the calls of one stage of an attempt, which may run side by side. A hedged call overlaps too, but
    follows at a fixed delay, whereas the time between two ends varies with the later call's duration.
    """
    if not (rows := db.filled(table, ["stamped"])["stamped"]):
        return
    stamped = "stamped AND latency_ms > 0"
    moved = db.value(f"""
        WITH steps AS (
            SELECT file, task, run_id, min(ms) AS first, max(ms) AS last, max(latency_ms) AS took,
                max(ms + latency_ms) AS ends_if_starts, min(ms - latency_ms) AS starts_if_ends
            FROM (SELECT rowid AS position, *, epoch_us(only_time) / 1000 AS ms FROM {table})
            WHERE hash(run_id) % {rows // SAMPLED_ROWS + 1} = 0 AND run_id NOTNULL AND {stamped}
            GROUP BY file, task, run_id, attempt, stage, if(attempt ISNULL OR stage ISNULL, position, 0)
        ), pairs AS (
            SELECT file, task, took, first - lag(first) OVER run AS delay,
                greatest(lag(ends_if_starts) OVER run - first, 0) AS overlap_if_starts,
                greatest(lag(last) OVER run - starts_if_ends, 0) AS overlap_if_ends
            FROM steps WINDOW run AS (PARTITION BY file, task, run_id ORDER BY first)
            QUALIFY first > lag(first) OVER run)
        UPDATE {table} SET started_at = only_time - (ended_at - started_at), ended_at = only_time
        WHERE {stamped} AND hash(file, task) IN (
            SELECT hash(file, task) FROM pairs GROUP BY file, task
            HAVING count(*) >= {MIN_GAPS} AND sum(overlap_if_starts) > 4 * sum(overlap_if_ends) + sum(took) / 20
                AND 9 * var_pop(delay) FILTER (overlap_if_starts > 0)
                    >= var_pop(took) FILTER (overlap_if_starts > 0))""")
    db.assume(moved, Kind.STAMPED_AT_END)
