"""Counts each row once, however many files or versions hold it."""

from loopcalc.errors import InputError
from loopcalc.logs.database import Database
from loopcalc.notes import Kind


def remove(db: Database, table: str) -> None:
    """Rows with one id are merged, and for each field the latest version that has it wins.

    Equal rows without an id may be real calls, so as many are kept as any one file has.
    """
    if table == "plain" and db.value("SELECT bool_and(anonymous) AND min(file) = max(file) FROM plain"):
        return
    db.run(f"""
        CREATE OR REPLACE TABLE repeated AS
        SELECT rowid AS position, *, CASE WHEN anonymous
            THEN row_number() OVER (PARTITION BY trace, span, file) END AS occurrence
        FROM {table} WHERE hash(trace, span) IN (
            SELECT hash(trace, span) FROM {table} GROUP BY ALL HAVING count(*) > 1)""")
    if rows := db.value("SELECT count(*) FROM repeated"):
        if table == "plain":
            _check_ids(db)
        columns = [name for name, *_ in db.rows(f"DESCRIBE {table}")]
        latest = {
            "plain": "updated_at, logged_usd, output_tokens",
            "spans": "updated_at, ended_at, logged_usd, output_tokens",
            "scores": "updated_at",
        }[table]
        known = ", ".join(f"{name} IS NOT NULL, {name}" for name in latest.split(", "))
        content = ", ".join(name for name in columns if name != "file")
        merged = (
            f"bool_or({name})" if name in ("is_call", "has_usage") else f"arg_max({name}, version)" for name in columns
        )
        db.run(f"DELETE FROM {table} WHERE rowid IN (SELECT position FROM repeated)")
        kept = db.value(f"""
            INSERT INTO {table} SELECT {", ".join(merged)} FROM (
                SELECT *, row_number() OVER (ORDER BY {known}, hash({content})) AS version FROM repeated)
            GROUP BY trace, span, occurrence""")
        db.account("duplicated", rows - kept, Kind.REPEATED_ROWS, what="scores" if table == "scores" else "rows")
    db.run("DROP TABLE repeated")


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
