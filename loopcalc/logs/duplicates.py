"""Counts each call once, however many files, versions or instrumentors hold it."""

from loopcalc.errors import InputError
from loopcalc.logs.database import Database
from loopcalc.logs.fields import TOKENS
from loopcalc.notes import Kind

STRETCH = 20
"""So many timed rows in a row, each of which stands twice in one file, were appended twice."""
MAX_TWINS = 4
PRECISE = ("epoch_us(started_at) % 1000000 > 0", "second(started_at) > 0")
"""A copy with rounded times counts as the earlier version."""
LATEST = {
    "plain": (*PRECISE, "ended_at", "logged_usd", "output_tokens"),
    "spans": ("updated_at", "ended_at", "logged_usd", "output_tokens", "strlen(usage)", "usage"),
    "scores": ("updated_at",),
}


def remove(db: Database, table: str) -> None:
    """Rows with one id are merged, and for each field the latest version that has it wins.

    Equal rows without an id may be real calls, so as many are kept as any one file has.
    """
    key = "span" if table == "plain" else "hash(trace, span)"
    if not db.repeats(key, table):
        return
    db.run(f"""
        CREATE OR REPLACE TABLE repeated AS
        SELECT rowid AS position, *, {key} AS key,
            CASE WHEN anonymous THEN row_number() OVER (PARTITION BY {key}, file) END AS occurrence
        FROM {table} WHERE {key} IN (SELECT {key} FROM {table} GROUP BY ALL HAVING count(*) > 1)""")
    if table == "plain":
        _check_ids(db)
    if table != "scores":
        _find_appended(db, table, key)
    columns = db.columns(table)
    known = ", ".join(f"({name}) IS NOT NULL, {name}" for name in LATEST[table])
    content = ", ".join(name for name in columns if name != "file")
    special = {"is_call": "bool_or(is_call)", "has_usage": "bool_or(has_usage)", "file": "min(file)"}
    merged = (special.get(name, f"arg_max({name}, version)") for name in columns)
    rows = db.value(f"DELETE FROM {table} WHERE rowid IN (SELECT position FROM repeated)")
    kept = db.value(f"""
        INSERT INTO {table} SELECT {", ".join(merged)} FROM (
            SELECT *, row_number() OVER (ORDER BY {known}, hash({content})) AS version FROM repeated)
        GROUP BY key, occurrence""")
    db.account("duplicated", rows - kept, Kind.REPEATED_ROWS, what="scores" if table == "scores" else "rows")
    db.run("DROP TABLE repeated")


def _find_appended(db: Database, table: str, key: str) -> None:
    """Real calls do not come in pairs that are equal to the millisecond, one pair after another."""
    if not db.value("SELECT count(*) FROM repeated WHERE occurrence > 1"):
        return
    db.run(f"""
        CREATE TABLE copied AS SELECT *, count(DISTINCT moment) OVER (PARTITION BY file, singles, copies > 1) AS stretch
        FROM (
            SELECT *, count_if(copies = 1) OVER (PARTITION BY file ORDER BY moment, key) AS singles,
                min(copies) OVER (PARTITION BY file) AS least, count(*) OVER (PARTITION BY file) AS rows
            FROM (
                SELECT file, {key} AS key, count(*) AS copies, min(coalesce(started_at, ended_at)) AS moment
                FROM {table} WHERE anonymous GROUP BY ALL))
        QUALIFY copies > 1""")
    db.run(f"""UPDATE repeated SET occurrence = 1 FROM copied WHERE repeated.key = copied.key
        AND moment NOTNULL AND stretch >= if(least > 1, 3, {STRETCH})""")
    untimed = db.value(f"SELECT min(least) FROM copied WHERE least > 1 AND stretch < 3 AND rows >= {STRETCH}")
    db.doubt(untimed, Kind.EVERY_ROW_REPEATS, lower=1 - 1 / (untimed or 1))
    db.run("DROP TABLE copied")


def merge_twins(db: Database) -> None:
    """One call that two instrumentors, or a gateway and an instrumentor, have each written a span for."""
    calls = "SELECT rowid AS position, * FROM traced WHERE is_call AND NOT failed"
    if db.filled("traced", ["response"])["response"]:
        _merge(
            db,
            f"""SELECT unnest(list(position)) AS position, response AS call FROM ({calls} AND response IN (
                SELECT response FROM traced WHERE is_call GROUP BY ALL HAVING count(*) BETWEEN 2 AND {MAX_TWINS}))
            GROUP BY response HAVING count(*) > 1 AND count(DISTINCT output_tokens) <= 1""",
        )
    # Without an id: the same usage at the same time in one trace. Samples drawn side by side have one writer.
    if db.value("SELECT count(DISTINCT writer) FROM traced WHERE is_call") < 2:
        return
    alike = "hash(trace, input_tokens, output_tokens)"
    _merge(
        db,
        f"""SELECT unnest(list(position)) AS position, hash(alike, turn) AS call FROM (
            SELECT *, {alike} AS alike, coalesce(lower(model), '') AS named,
                row_number() OVER (PARTITION BY alike, writer ORDER BY started_at, span) AS turn
            FROM ({calls} AND input_tokens > 0 AND {alike} IN (
                SELECT {alike} FROM traced WHERE is_call GROUP BY ALL HAVING min(writer) <> max(writer))))
        GROUP BY alike, turn HAVING count(*) > 1 AND max(started_at) < min(ended_at) AND count(DISTINCT response) <= 1
            AND regexp_matches(arg_max(named, strlen(named)),
                regexp_escape(arg_min(named, strlen(named))) || '([-@:]([0-9]|latest)|$)|^$')""",
    )


def _merge(db: Database, twins: str) -> None:
    """The span that the user labelled stands, else the outer one. The others fill its gaps."""
    if rows := db.value(f"CREATE OR REPLACE TABLE twins AS {twins}"):
        details = (*TOKENS, "uncosted")
        merged = (f"max({name})" if name in details else f"arg_max({name}, rank)" for name in db.columns("traced"))
        db.run(f"""
            CREATE TABLE merged AS SELECT {", ".join(merged)} FROM (
                SELECT *, row_number() OVER (
                    ORDER BY attempt NOTNULL, NOT by_name, latency_ms NULLS FIRST, span) AS rank
                FROM traced JOIN twins ON traced.rowid = position)
            GROUP BY call;
            DELETE FROM traced WHERE rowid IN (SELECT position FROM twins)""")
        db.account("duplicated", rows - db.value("INSERT INTO traced FROM merged"), Kind.TWIN_SPANS)
        db.run("DROP TABLE merged")
    db.run("DROP TABLE twins")


def _check_ids(db: Database) -> None:
    """Ids that start again in each run would merge calls that are not the same."""
    clashes = db.rows("""
        SELECT min((task, run_id, attempt)), max((task, run_id, attempt)) FROM repeated WHERE NOT anonymous
        GROUP BY span HAVING count(DISTINCT (task, run_id, attempt)) > 1
            AND count(DISTINCT (started_at, latency_ms, input_tokens, output_tokens, logged_usd)) > 1
        ORDER BY ALL LIMIT 1""")
    for clash in clashes:
        one, other = (f"attempt {attempt} of run {run} ({task})" for task, run, attempt in clash)
        raise InputError(
            f"call_id: {one} and {other} share an id but are different calls. "
            "Give each call its own, or remove the column."
        )
