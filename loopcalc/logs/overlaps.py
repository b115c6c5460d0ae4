"""Calls that two kinds of file both hold, with no id in common."""

from loopcalc.logs import duplicates
from loopcalc.logs.database import Database
from loopcalc.notes import Kind

SAME_START_S, SAME_LATENCY_MS = 1, 100


def merge_copies(db: Database, unlike_columns: bool) -> None:
    """One call in two plain logs, of which one has a further column, or times that a spreadsheet has rounded."""
    grain = "CASE WHEN epoch_us(started_at) % 1000000 > 0 THEN 0 WHEN second(started_at) > 0 THEN 1 ELSE 60 END"
    grains = db.rows(f"SELECT file, min({grain}) FROM plain WHERE started_at NOTNULL GROUP BY file")
    if not unlike_columns and len({seconds for _, seconds in grains}) < 2:
        return
    db.table("grains", {"file": "INTEGER", "grain": "INTEGER"}, grains)
    alike = "hash(task, run_id, attempt, stage, model, input_tokens, output_tokens)"
    if db.value(f"""
        WITH calls AS (
            SELECT plain.rowid AS position, grain, epoch(started_at) AS start, latency_ms / 1000 AS took,
                hash({alike}, row_number() OVER (PARTITION BY {alike}, file ORDER BY started_at, latency_ms)) AS call
            FROM plain JOIN grains USING (file) WHERE started_at NOTNULL
                AND {alike} IN (SELECT {alike} FROM plain GROUP BY ALL HAVING min(file) < max(file)))
        UPDATE plain SET span = call, anonymous = true FROM calls WHERE plain.rowid = position AND call IN (
            SELECT call FROM calls GROUP BY call HAVING count(*) > 1
                AND greatest(max(start) - min(start), max(took) - min(took))
                    <= if(min(grain) < max(grain), max(grain), 0))"""):
        duplicates.remove(db, "plain")


def _name_traces(db: Database) -> None:
    """A trace that names no run takes the task and the run of a plain log's call that it holds too.

    Tokens and times may agree by chance, so most of the calls that could have a twin must have one.
    """
    figures = "hash(input_tokens, output_tokens) AS tokens, epoch(started_at) AS start, latency_ms AS ms"
    calls = "is_call AND input_tokens > 0 AND started_at NOTNULL"
    stretch = f"min(start) - {SAME_START_S} AS first, max(start) + {SAME_START_S} AS last"
    db.run(f"""
        CREATE TABLE twins AS WITH own AS (SELECT task, run_id, {figures} FROM plain WHERE {calls}),
        span AS (
            SELECT rowid AS position, trace, task AS title, by_name, {figures} FROM traced
            WHERE {calls} AND hash(run_id) = trace),
        pairs AS (
            SELECT position, trace, title, task, run_id
            FROM span ASOF JOIN own ON span.tokens = own.tokens AND span.start + {SAME_START_S} > own.start
            WHERE own.start > span.start - {SAME_START_S} AND (by_name OR title = task)
                AND (abs(span.ms - own.ms) > {SAME_LATENCY_MS} + span.ms / 20) IS NOT TRUE),
        could_have AS (
            SELECT title, count(*) AS calls FROM span, (SELECT {stretch} FROM own)
            WHERE start BETWEEN first AND last GROUP BY title
            UNION ALL
            SELECT title, count(*) FROM own,
                (SELECT title, {stretch} FROM span SEMI JOIN pairs USING (title) GROUP BY 1)
            WHERE start BETWEEN first AND last GROUP BY title)
        SELECT pairs.* FROM pairs JOIN (SELECT title, min(calls) AS calls FROM could_have GROUP BY title) USING (title)
        QUALIFY 2 * count(*) OVER (PARTITION BY title) > calls;
        UPDATE traced SET task = run.task, run_id = run.run_id, by_name = false FROM (
            SELECT trace, min(task) AS task, min(run_id) AS run_id FROM twins
            GROUP BY trace HAVING count(DISTINCT (task, run_id)) = 1) run
        WHERE traced.trace = run.trace;
        UPDATE traced SET task = twins.task, run_id = twins.run_id FROM twins WHERE traced.rowid = position;
        DROP TABLE twins""")


def merge_plain_and_traced(db: Database) -> None:
    """One call in a plain log and in a trace. The plain row stands, and the span gives it a cost and a verdict."""
    _name_traces(db)
    plain, traced = (
        f"""SELECT rowid AS position, logged_usd, passed, epoch(started_at) AS start,
            hash(task, run_id, input_tokens, output_tokens) AS alike,
            row_number() OVER (PARTITION BY alike ORDER BY started_at) AS turn
        FROM {table} WHERE is_call AND input_tokens > 0"""
        for table in ("plain", "traced")
    )
    rows = db.value(f"""
        CREATE TABLE twins AS
        SELECT own.position, span.position AS twin, span.logged_usd AS usd, span.passed AS verdict
        FROM ({plain}) own JOIN ({traced}) span USING (alike, turn)
        WHERE (abs(own.start - span.start) < {SAME_START_S}) IS NOT FALSE""")
    db.run("""
        UPDATE plain SET logged_usd = coalesce(logged_usd, usd), passed = coalesce(passed, verdict)
        FROM twins WHERE plain.rowid = position;
        DELETE FROM traced WHERE rowid IN (SELECT twin FROM twins);
        DROP TABLE twins""")
    db.account("duplicated", rows, Kind.TRACED_AND_PLAIN)
