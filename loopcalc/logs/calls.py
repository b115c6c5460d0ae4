"""The view ``logged``: plain and traced rows together."""

from loopcalc.logs.database import Database
from loopcalc.logs.fields import AUDIT, LABELS, TOKENS

PUBLIC = (*LABELS, "started_at", "ended_at", "latency_ms", "model", *TOKENS, "is_call", "failed")
# What a table may lack, and its value there.
_DEFAULTS = {
    **dict.fromkeys((*AUDIT, "stop_reason", "provider", "tier", "unread_key"), "NULL::VARCHAR"),
    **dict.fromkeys((*TOKENS[2:], "total_tokens"), "NULL::BIGINT"),
    **dict.fromkeys(("only_time", "run_started_at", "run_ended_at"), "NULL::TIMESTAMP"),
    "score": "NULL::DOUBLE",
    "correct": "NULL::BOOL",
    "timed": "is_call OR latency_ms IS NOT NULL",
    "run_failed": "false",
    "summed": "false",
    "uncosted": "0",
    "unexplained_tokens": "0",
}
STORED = tuple(dict.fromkeys((*PUBLIC, "logged_usd", *_DEFAULTS)))


def settle_bare_verdicts(db: Database, tables: list[str]) -> None:
    """A plain log's bare verdict stands for its attempt's call, unless another row or a trace does."""
    traced = "AND (task, run_id) NOT IN (SELECT task, run_id FROM traced WHERE is_call)" * ("traced" in tables)
    if "plain" in tables and db.value("SELECT count(*) FROM plain WHERE NOT is_call AND stage IS NULL"):
        db.run(f"""
            UPDATE plain SET is_call = true WHERE rowid IN (
                SELECT arg_max(rowid, (coalesce(latency_ms, -1), span)) FROM plain
                WHERE stage IS DISTINCT FROM 'evaluation' {traced}
                GROUP BY task, run_id, attempt HAVING NOT bool_or(is_call))""")


def create_logged(db: Database, tables: list[str]) -> None:
    selects = []
    for table in tables:
        values = _DEFAULTS | {name: name for name in db.columns(table)}
        # An embedding has no output, so its total is its input.
        embedded = (
            f"CASE WHEN {values['total_tokens']} NOTNULL AND model ILIKE '%embed%' THEN {values['total_tokens']} END"
        )
        values |= {
            "stage": "coalesce(stage, 'generation'::stage)",
            "attempt": "CASE WHEN stage IS DISTINCT FROM 'overhead' THEN attempt END",
            "input_tokens": f"coalesce(input_tokens, {embedded})",
            "unexplained_tokens": f"coalesce({values['unexplained_tokens']}, 0)",
        }
        selects.append(f"SELECT {', '.join(f'{values[name]} AS {name}' for name in STORED)} FROM {table}")
    db.run(f"""
        CREATE VIEW logged AS SELECT *, epoch_us(coalesce(started_at, ended_at)) // 1000000 AS second,
            coalesce(provider, '') AS seller
        FROM ({" UNION ALL ".join(selects)})""")
