"""Gives an id of its own to each of the runs that share one, as a script's counter or a batch's trace makes them do."""

from collections import Counter

from loopcalc.logs.database import Database, literal, literals
from loopcalc.notes import Kind

QUIET_S, QUIET_AFTER_VERDICT_S = 3600, 60
"""A first attempt that starts this long after its id was last heard of is another run."""
MIN_REUSED, MOSTLY = 5, 0.8

_RUN = "hash(task, run_id)"


def split(db: Database, table: str) -> None:
    opens = "attempt = 1 AND is_call AND stage IS DISTINCT FROM 'evaluation' AND stage IS DISTINCT FROM 'overhead'"
    # An item that waits for a review goes on in the same attempt, days later.
    if db.filled(table, ["item_state"])["item_state"]:
        opens += " AND item_state IS NULL"
    if not db.repeats(_RUN, f"{table} WHERE {opens}"):
        return
    more = _numbered(db, table, " #", _after_a_pause(table, opens))
    for part, mark in ({"file": " @"} if table == "plain" else {"trace": " @", "item": " /"}).items():
        more += _numbered(db, table, mark, _in_parts(db, table, opens, part))
    if more and table == "traced":
        db.run(f"""UPDATE traced SET run_started_at = NULL, run_ended_at = NULL, run_failed = false
            WHERE trace IN (SELECT trace FROM traced GROUP BY trace HAVING min({_RUN}) < max({_RUN}))""")
    for task, count in sorted(more.items()):
        db.doubt(count, Kind.RUN_IDS_REUSED, task)


def _after_a_pause(table: str, opens: str) -> str:
    """SQL for which run of its id each row is in."""
    # A pause within one trace starts no run.
    several = " AND min(trace) <> max(trace)" if table == "traced" else ""
    apart = f"epoch(max(started_at) FILTER ({opens}) - min(started_at) FILTER ({opens})) > {QUIET_AFTER_VERDICT_S}"
    # Where attempt 1 usually goes straight on after a verdict, as with candidates in turn, a verdict ends nothing.
    going_on = f"""
        SELECT task FROM (
            SELECT task, {apart} AS paused FROM {table} WHERE attempt = 1 GROUP BY task, run_id
            HAVING max(started_at) FILTER ({opens}) > min(started_at) FILTER (passed NOTNULL))
        GROUP BY task HAVING avg(paused::INTEGER) < {MOSTLY}"""
    ended = f"attempt > 1 OR passed NOTNULL AND NOT failed AND task NOT IN ({going_on})"
    return f"""
        SELECT position, 1 + count_if(anew) OVER (PARTITION BY run ORDER BY started_at) AS number FROM (
            SELECT rowid AS position, {_RUN} AS run, started_at, {opens} AND
                epoch(started_at - max(coalesce(ended_at, started_at)) OVER before)
                    > if(last({ended}) OVER before, {QUIET_AFTER_VERDICT_S}, {QUIET_S}) AS anew
            FROM {table} WHERE started_at NOTNULL AND {_RUN} IN (
                SELECT {_RUN} FROM {table} WHERE {opens} GROUP BY ALL HAVING {apart}{several})
            WINDOW before AS (
                PARTITION BY {_RUN} ORDER BY started_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))"""


def _in_parts(db: Database, table: str, opens: str, part: str) -> str:
    """The same by file, trace or span, where workers ran side by side or nothing has a time."""
    # One part of a run cannot go on after another has passed.
    tasks = db.rows(f"""
        SELECT task FROM (
            SELECT task FROM (
                SELECT task, run_id, max(attempt) AS last, max(attempt) FILTER (passed) AS passed_on FROM {table}
                GROUP BY task, run_id, {part} HAVING bool_or({opens}))
            GROUP BY task, run_id HAVING min(last) FILTER (passed_on = last) < max(last))
        GROUP BY task HAVING count(*) >= {MIN_REUSED}""")
    # Without times only the files tell. One with the verdicts may go with one without, and a few runs be cut in two.
    alike = "min(file) FILTER (passed NOTNULL) < max(file) FILTER (passed NOTNULL) OR count(passed) = 0"
    untimed = f"min(started_at) ISNULL AND ({alike})" if part == "file" else "false"
    return f"""
        SELECT position, dense_rank() OVER (PARTITION BY run ORDER BY part) AS number FROM (
            SELECT rowid AS position, {_RUN} AS run, {part} AS part FROM {table} WHERE {_RUN} IN (
                SELECT {_RUN} FROM {table} WHERE {opens} GROUP BY task, run_id
                HAVING min({part}) < max({part})
                    AND ({untimed} OR list_contains([{literals(task for (task,) in tasks)}], task))
                QUALIFY count(*) OVER () >= {1 if tasks else MIN_REUSED})
            QUALIFY bool_or({opens}) OVER (PARTITION BY run, part))"""


def _numbered(db: Database, table: str, mark: str, numbers: str) -> Counter[str]:
    """Add these numbers to the rows' ids. Gives how many more runs each task then has."""
    more = db.rows(f"""
        CREATE OR REPLACE TABLE reused AS FROM ({numbers}) WHERE number > 1;
        UPDATE {table} SET run_id = run_id || {literal(mark)} || number FROM reused WHERE {table}.rowid = position;
        SELECT task, count(DISTINCT run_id) FROM {table} JOIN reused ON {table}.rowid = position GROUP BY task""")
    return Counter(dict(more))
