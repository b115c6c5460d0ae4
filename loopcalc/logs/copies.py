"""Whether plain logs that have the same runs are copies of one another."""

from loopcalc.logs import duplicates
from loopcalc.logs.database import Database
from loopcalc.logs.fields import AUDIT

SAME_MOMENT_S = 0.002
MIN_DISPUTED, DISPUTED_SHARE = 5, 0.05
"""A file is no copy if other files tell of so many of its steps, and of this share, in another way."""
MIN_SIZES = 20
"""Calls of so many sizes do not agree by chance, so a file that has them is a copy even with other verdicts."""


def tell_apart(db: Database) -> None:
    """Without ids or times, two judges' rows or two days' may be equal by chance. Their files then differ elsewhere.

    Such a file's rows get an ``origin``, which they share only with a copy of the whole file.
    """
    db.add_columns("plain", {"origin": "UBIGINT", "score": "DOUBLE"})
    untimed = "anonymous AND started_at ISNULL AND ended_at ISNULL"
    db.run(f"""
        WITH steps AS (
            SELECT file, hash(task, run_id, attempt, stage, count(*)) AS step, sum(span) AS content,
                avg(passed::INTEGER) AS yes, min(score) AS score, sum(output_tokens) AS tokens,
                hash(max(latency_ms), coalesce(max(output_tokens), max(logged_usd))) AS size
            FROM plain WHERE {untimed} GROUP BY file, task, run_id, attempt, stage),
        shared AS (
            SELECT step, min(yes) < max(yes) OR min(score) < max(score) AS by_verdict,
                min(tokens) < max(tokens) AS by_tokens
            FROM steps GROUP BY step HAVING count(*) > 1),
        apart AS (
            SELECT file, hash(sum(content)) AS whole FROM steps LEFT JOIN shared USING (step) GROUP BY file
            HAVING greatest(count_if(by_tokens), if(count(DISTINCT size) < {MIN_SIZES}, count_if(by_verdict), 0))
                >= greatest({MIN_DISPUTED}, {DISPUTED_SHARE} * count(shared.step)))
        UPDATE plain SET origin = whole, span = hash(span, whole)
        FROM apart WHERE plain.file = apart.file AND {untimed}""")


def merge(db: Database) -> None:
    """One call in two files, of which one has a further column, or figures that a spreadsheet has rounded."""
    grain = "CASE WHEN epoch_us(started_at) % 1000000 > 0 THEN 0 WHEN second(started_at) > 0 THEN 1 ELSE 60 END"
    alike = "hash(task, run_id, attempt, stage, model, input_tokens, output_tokens, origin)"
    labels = [name for name in ("score", "correct", "stop_reason", *AUDIT) if name in db.columns("plain")]
    # Without times, a call is known by its tokens or its duration, where nothing else tells against it.
    known = "min(input_tokens + output_tokens) > 0 OR count(took) = count(*) AND count(DISTINCT logged_usd) < 2"
    agreed = " AND ".join(f"count(DISTINCT {name}) < 2" for name in labels)
    if db.value(f"""
        WITH grains AS (SELECT file, min({grain}) AS grain FROM plain WHERE started_at NOTNULL GROUP BY file),
        calls AS (
            SELECT plain.rowid AS position, *, epoch(started_at) AS start, latency_ms / 1000 AS took,
                hash({alike}, row_number() OVER (
                    PARTITION BY {alike}, file ORDER BY started_at, latency_ms, passed, score)) AS call
            FROM plain LEFT JOIN grains USING (file)
            WHERE {alike} IN (SELECT {alike} FROM plain GROUP BY ALL HAVING min(file) < max(file))),
        copied AS (
            SELECT call, arg_max(logged_usd, strlen(logged_usd::VARCHAR)) AS unrounded FROM calls GROUP BY call
            HAVING count(*) > 1 AND count(DISTINCT passed) < 2 AND count(DISTINCT span) FILTER (NOT anonymous) < 2
                AND (count(start) = count(*) OR ({known}) AND {agreed})
                AND greatest(max(start) - min(start), max(took) - min(took), 0)
                    <= if(min(grain) < max(grain), max(grain), {SAME_MOMENT_S}))
        UPDATE plain SET span = call, anonymous = true, logged_usd = unrounded
        FROM calls JOIN copied USING (call) WHERE plain.rowid = position"""):
        duplicates.remove(db, "plain")
