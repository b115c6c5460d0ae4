"""Rows of a plain log that say again what its other rows say. They keep their verdicts, and count as no call."""

from loopcalc.logs.copies import MIN_SIZES
from loopcalc.logs.database import Database, literal, literals
from loopcalc.logs.fields import TOKENS
from loopcalc.notes import Kind
from loopcalc.sheets.table import TOTAL

NEARLY_ALL = 0.9
MIN_RUNS = 3
_OF_A_CALL = ("model", "logged_usd", "started_at", "ended_at", "only_time", "latency_ms", "total_tokens", *TOKENS)


def drop_footers(db: Database) -> None:
    """A footer that fills in every required column can only be told from its neighbours."""
    totals = db.rows(f"""SELECT task FROM plain GROUP BY task
        HAVING count(*) = 1 AND min(attempt) > 1 AND regexp_full_match(lower(min(task)), {literal(TOTAL.pattern)})""")
    if totals:
        db.run(f"DELETE FROM plain WHERE task IN ({literals(task for (task,) in totals)})")
    db.account("skipped", len(totals), Kind.TOTALS)


def blank_run_totals(db: Database) -> None:
    """A run's only row without a model or a stage, where such rows add the others up or span them."""
    bare = "is_call AND model ISNULL AND stage ISNULL"
    if not 0 < db.value(f"SELECT count(*) FROM plain WHERE {bare}") < db.value("SELECT count(*) FROM plain"):
        return

    def adds_up(figure: str) -> str:
        return f"abs(sum({figure}) FILTER (bare) / nullif(sum({figure}) FILTER (NOT bare), 0) - 1) < 0.01"

    spans = """min(started_at) FILTER (bare) <= min(started_at) FILTER (NOT bare) + INTERVAL 1 SECOND
        AND abs(sum(latency_ms) FILTER (bare) / nullif(epoch_ms(max(ended_at) FILTER (NOT bare))
            - epoch_ms(min(started_at) FILTER (NOT bare)), 0) - 1) < 0.05"""
    db.run(f"""
        CREATE TABLE totals AS WITH runs AS (
            SELECT task, run_id, count_if(bare) AS bare_rows, count_if(NOT bare) AS calls,
                max(position) FILTER (bare) AS position, max(logged_usd) FILTER (bare) AS usd,
                sum(input_tokens + output_tokens) FILTER (NOT bare) AS tokens,
                bool_or(logged_usd NOTNULL OR model NOTNULL AND input_tokens NOTNULL) FILTER (NOT bare) AS priced,
                ({adds_up("logged_usd")} OR {adds_up("input_tokens + output_tokens")} OR {spans}) IS TRUE AS fits
            FROM (SELECT rowid AS position, *, {bare} AS bare FROM plain WHERE is_call)
            GROUP BY task, run_id HAVING bare_rows > 0 AND calls > 0)
        FROM runs WHERE bare_rows = 1 AND (priced OR tokens > 0) AND task IN (
            SELECT task FROM runs WHERE calls > 1 GROUP BY task
            HAVING count(*) >= {MIN_RUNS} AND avg((fits AND bare_rows = 1)::INTEGER) >= {NEARLY_ALL})""")
    _blank(db, Kind.RUN_TOTALS, "SELECT position FROM totals")
    # Where nothing else gives the calls a price, they share their total's cost by their tokens.
    db.run("""UPDATE plain SET logged_usd = usd * (input_tokens + output_tokens) / tokens FROM totals
        WHERE is_call AND NOT priced AND plain.task = totals.task AND plain.run_id = totals.run_id""")
    db.run("DROP TABLE totals")


def blank_repeated_calls(db: Database) -> None:
    """One call on several rows, as with a row for each criterion or a line that was sent twice.

    Calls side by side may share a start and a duration too, but their answers then differ in length.
    """
    moment = "hash(run_id, started_at, latency_ms)"
    timed = "is_call AND anonymous AND started_at NOTNULL AND latency_ms NOTNULL"
    if not db.repeats(moment, f"plain WHERE {timed}"):
        return
    db.run(f"""
        CREATE TABLE again AS WITH together AS (
            SELECT task, stage, model, list(rowid ORDER BY passed, span) AS positions, max(output_tokens) AS size,
                count(DISTINCT (input_tokens, output_tokens)) = 1 AS alike
            FROM plain WHERE {timed} AND output_tokens > 0
                AND {moment} IN (SELECT {moment} FROM plain GROUP BY ALL HAVING count(*) > 1)
            GROUP BY task, stage, model, run_id, attempt, started_at, latency_ms HAVING count(*) > 1)
        SELECT unnest(positions[2:]) AS position FROM (
            FROM together WINDOW steps AS (PARTITION BY task, stage, model)
            QUALIFY alike AND avg(alike::INTEGER) OVER steps >= {NEARLY_ALL}
                AND count(DISTINCT size) OVER steps >= {MIN_SIZES})""")
    shares = db.rows("""
        SELECT task, count(position), sum(tokens) FILTER (position NOTNULL) / sum(tokens) FILTER (position ISNULL)
        FROM (SELECT rowid AS own, task, coalesce(input_tokens, 0) + output_tokens AS tokens FROM plain)
        LEFT JOIN again ON position = own GROUP BY task ORDER BY task""")
    for task, rows, share in shares:
        db.doubt(rows, Kind.ROWS_OF_ONE_CALL, task, higher=share)
    _blank(db, Kind.CALL_ON_SEVERAL_ROWS, "FROM again")
    db.run("DROP TABLE again")


def _blank(db: Database, kind: Kind, positions: str) -> None:
    blanked = ", ".join(f"{name} = NULL" for name in _OF_A_CALL if name in db.columns("plain"))
    rows = db.value(f"UPDATE plain SET is_call = false, failed = false, {blanked} WHERE rowid IN ({positions})")
    db.account("duplicated", rows, kind)
