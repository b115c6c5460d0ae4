"""Finds the attempts of traces that do not number them."""

from loopcalc.logs import shapes
from loopcalc.logs.database import Database, literals
from loopcalc.notes import Kind


def number_attempts(db: Database) -> None:
    """Give an attempt to the rows that have none, where their task is a loop."""
    shapes.find_loops(db)
    tasks = db.rows("""
        SELECT task, bool_or(by_name), count(attempt) < count(*) AND (
            count(attempt) > 0 OR NOT bool_and(by_name) OR count(passed) > 0
            OR bool_or(stage = 'evaluation') AND bool_or(stage = 'generation' AND is_call))
        FROM traced WHERE stage <> 'overhead' GROUP BY task""")
    db.assume(any(by_name for _, by_name, _ in tasks), Kind.TASK_FROM_TRACE)
    if not (loops := [task for task, *_, incomplete in tasks if incomplete]):
        return
    db.run(f"""
        CREATE TABLE numbered AS WITH steps AS (
            SELECT rowid AS position, hash(task, run_id) AS run, hash(task, step) AS step,
                attempt, passed, is_top, started_at,
                stage = 'generation' AND timed AS generates,
                stage = 'evaluation' OR passed IS NOT NULL OR score IS NOT NULL AS judges,
                -- A span that wraps others speaks when it ends.
                row_number() OVER (PARTITION BY run ORDER BY is_top,
                    CASE WHEN timed THEN started_at ELSE ended_at END, timed, ended_at, stage, span) AS turn
            FROM traced WHERE task IN ({literals(loops)}) AND stage <> 'overhead'
                AND hash(task, run_id) IN (SELECT hash(task, run_id) FROM traced WHERE attempt IS NULL)
        ), ordered AS (
            SELECT *, turn > max(CASE WHEN judges AND NOT is_top THEN turn END) OVER (PARTITION BY run) AS trails,
                turn + 1 < min(CASE WHEN judges THEN turn END) OVER (PARTITION BY run) AS leads
            FROM steps
        ), marked AS (
            SELECT *, count_if(generates) OVER whole AS generations,
                generations = 1 OR NOT bool_or(generates AND started_at IS NULL) OVER whole AS has_order,
                bool_or(generates AND attempt IS NOT NULL) OVER whole AS is_numbered,
                generates AND coalesce(lag(judges) OVER onward, true) AS opens,
                max(attempt) OVER onward AS latest,
                -- What follows the last verdict is a retry only if it failed, and if such a step is ever judged.
                -- One that only leads up to the first attempt is not.
                NOT judges AND trails AND (bool_or(passed) OVER onward
                    OR step NOT IN (SELECT step FROM ordered WHERE generates AND NOT (trails OR leads)))
                    AS afterwards
            FROM ordered WINDOW whole AS (PARTITION BY run), onward AS (PARTITION BY run ORDER BY turn)
        )
        SELECT position, generations > 0 AND has_order AND NOT is_numbered AS by_order, CASE
            WHEN NOT by_order THEN coalesce(attempt, CASE WHEN NOT generates THEN latest END)
            WHEN afterwards IS NOT TRUE THEN greatest(count_if(opens AND afterwards IS NOT TRUE)
                OVER (PARTITION BY run ORDER BY turn), 1) END AS number
        FROM marked;
        UPDATE traced SET attempt = number FROM numbered WHERE traced.rowid = position""")
    db.assume(db.value("SELECT bool_or(by_order) FROM numbered"), Kind.ATTEMPTS_BY_ORDER)
    db.run("DROP TABLE numbered")
