"""Makes the labels of a log say one thing: a name for each task, attempts from 1, and an id for each run."""

from collections import Counter, defaultdict

from loopcalc.logs.database import Database, literal, literals
from loopcalc.model.task import name_key
from loopcalc.notes import Kind

QUIET_S, QUIET_AFTER_VERDICT_S = 3600, 60
"""A first attempt that starts this long after its id was last heard of is another run."""
MIN_REUSED = 5
SAMPLED_ROWS, MIN_GAPS = 20_000, 5
_RUN = "hash(task, run_id)"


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


def split_reused_ids(db: Database, table: str) -> None:
    """Ids that start again, as a script's counter does, get a number from their second run on."""
    opens = "attempt = 1 AND is_call AND stage IS DISTINCT FROM 'evaluation' AND stage IS DISTINCT FROM 'overhead'"
    # An item that waits for a review goes on in the same attempt, days later.
    if db.filled(table, ["item_state"])["item_state"]:
        opens += " AND item_state IS NULL"
    if not db.repeats(_RUN, f"{table} WHERE {opens}"):
        return
    part = "trace" if table == "traced" else "file"
    # One part of a run cannot go on after another has passed. Where parts do, each is some worker's own run.
    workers = db.rows(f"""
        SELECT task FROM (
            SELECT task FROM (
                SELECT task, run_id, max(attempt) AS last, max(attempt) FILTER (passed) AS passed_on FROM {table}
                GROUP BY task, run_id, {part} HAVING bool_or({opens}))
            GROUP BY task, run_id HAVING min(last) FILTER (passed_on = last) < max(last))
        GROUP BY task HAVING count(*) >= {MIN_REUSED}""")
    more = _numbered(db, table, " #", _after_a_pause(table, opens))
    more += _numbered(db, table, " @", _in_parts(table, opens, part, [task for (task,) in workers]))
    for task, count in sorted(more.items()):
        db.doubt(count, Kind.RUN_IDS_REUSED, task)


def _after_a_pause(table: str, opens: str) -> str:
    """SQL for which run of its id each row is in, by its time."""
    # A trace that holds one run is that run, however long its pauses.
    several = " AND min(trace) <> max(trace)" if table == "traced" else ""
    return f"""
        SELECT position, 1 + count_if(anew) OVER (PARTITION BY run ORDER BY started_at) AS number FROM (
            SELECT rowid AS position, {_RUN} AS run, started_at, {opens} AND
                epoch(started_at - max(coalesce(ended_at, started_at)) OVER before) > if(
                    last(passed NOTNULL OR attempt > 1) OVER before, {QUIET_AFTER_VERDICT_S}, {QUIET_S}) AS anew
            FROM {table} WHERE started_at NOTNULL AND {_RUN} IN (
                SELECT {_RUN} FROM {table} WHERE {opens} GROUP BY ALL
                HAVING epoch(max(started_at) - min(started_at)) > {QUIET_AFTER_VERDICT_S}{several})
            WINDOW before AS (
                PARTITION BY {_RUN} ORDER BY started_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))"""


def _in_parts(table: str, opens: str, part: str, of_workers: list[str]) -> str:
    """SQL for which run of its id each row is in, by its file or trace."""
    # Without times only the files tell. One with the verdicts may go with one without, and a few runs be cut in two.
    alike = "min(file) FILTER (passed NOTNULL) < max(file) FILTER (passed NOTNULL) OR count(passed) = 0"
    untimed = f"min(started_at) ISNULL AND ({alike})" if part == "file" else "false"
    return f"""
        SELECT position, dense_rank() OVER (PARTITION BY run ORDER BY part) AS number FROM (
            SELECT rowid AS position, {_RUN} AS run, {part} AS part FROM {table} WHERE {_RUN} IN (
                SELECT {_RUN} FROM {table} WHERE {opens} GROUP BY task, run_id
                HAVING min({part}) < max({part}) AND ({untimed} OR list_contains([{literals(of_workers)}], task))
                QUALIFY count(*) OVER () >= {1 if of_workers else MIN_REUSED})
            QUALIFY bool_or({opens}) OVER (PARTITION BY run, part))"""


def _numbered(db: Database, table: str, mark: str, numbers: str) -> Counter[str]:
    """Add these numbers to the rows' ids. Gives how many more runs each task then has."""
    more = db.rows(f"""
        CREATE OR REPLACE TABLE reused AS FROM ({numbers}) WHERE number > 1;
        UPDATE {table} SET run_id = run_id || {literal(mark)} || number FROM reused WHERE {table}.rowid = position;
        SELECT task, count(DISTINCT run_id) FROM {table} JOIN reused ON {table}.rowid = position GROUP BY task""")
    return Counter(dict(more))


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
