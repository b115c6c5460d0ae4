"""From spans to runs and attempts: what each span inherits, whose usage counts, and where the loop is."""

import re

from loopcalc.readers.logs import scores
from loopcalc.readers.logs.calls import STORED
from loopcalc.readers.logs.database import Database, listed, literal, literals
from loopcalc.readers.logs.fields import AUDIT, MOST_NAME_CHARACTERS, VERDICTS
from loopcalc.readers.logs.mapping import Mapping

MOST_DEPTH = 1024
UNNAMED = "unnamed"

_WORD = "(^|[^a-z])({})([^a-z]|$)"
_EVALUATOR = _WORD.format(
    "evals?|evaluat(e|or|ion)|judge|grader?|critic|critique|verif(y|ier)|reviewer|validator"
)
_GENERATOR = _WORD.format("generat(e|or)|draft|writer|optimi[sz]er|loop|retry|workflow|pipeline")
# Said of a run or its item, so that it holds for every span of a trace that has one value of it.
_OF_RUN = ("task", "run_id", "input_id", "item_id", "source_id", "criteria_version")
_INHERITED = (*_OF_RUN, "attempt", "stage", "model", "provider", "payer")
_OUTCOMES = (*VERDICTS, "stop_reason", "item_state", "answer_hash")


def resolve(db: Database, mapping: Mapping, has_scores: bool) -> None:
    """Turn ``spans`` into ``traced``: the calls and verdicts, labelled as in a plain log."""
    spans = db.value("SELECT count(*) FROM spans")
    if has_scores:
        scores.create_verdicts(db, mapping)
    else:
        db.run("CREATE TABLE verdicts (trace UBIGINT, span UBIGINT, passed BOOL, score DOUBLE, correct BOOL)")
    for name, rows in db.rows(
        "SELECT unread, count(*) FROM spans WHERE unread IS NOT NULL GROUP BY 1 ORDER BY 1"
    ):
        db.assume(
            rows, f"{rows:,} spans have a value under {name} that is not a loop's {name}; it was ignored."
        )
    rereads = db.value("DELETE FROM spans WHERE is_repeat")
    db.account("duplicated", rereads, "stored responses that were fetched again")
    # A score of the whole trace needs a row to stand on.
    added = db.value("""
        INSERT INTO spans BY NAME SELECT trace, span, false AS is_call, false AS has_usage, false AS failed
        FROM verdicts ANTI JOIN spans USING (trace, span) WHERE span = 0""")
    _stage_by_name(db, mapping)
    _inherit(db)
    repeating = _find_repeating_parents(db)
    kept = _create_traced(db, mapping)
    kept -= db.value("SELECT count(*) FROM traced WHERE repeats") + added
    db.account(
        "skipped",
        spans - rereads - repeating - kept,
        "spans with no call or verdict, such as tools and roots",
    )
    db.run(
        "DROP TABLE spans; DROP TABLE parents; DROP TABLE repeating; DROP TABLE verdicts; DROP TABLE named"
    )
    _number_attempts(db)


def _stage_by_name(db: Database, mapping: Mapping) -> None:
    """Make ``named``, and the view ``staged`` in which spans have the stage that their type or name implies."""

    def like(stage: str) -> str:
        patterns = (
            re.escape(name).replace(r"\*", ".*").replace(r"\ ", " ") for name in mapping.stages.get(stage, ())
        )
        return (
            f"regexp_full_match(name, {literal('(?is)' + '|'.join(patterns))})"
            if stage in mapping.stages
            else "false"
        )

    words = "lower(regexp_replace(name, '([a-z])([A-Z])', '\\1 \\2', 'g'))"
    guess = f"regexp_matches({words}, '{_EVALUATOR}') AND NOT regexp_matches({words}, '{_GENERATOR}')"
    db.run(f"""
        CREATE TABLE named AS FROM (
            SELECT name, CASE WHEN {like("generation")} THEN 'generation' WHEN {like("evaluation")} THEN 'evaluation'
                END::stage AS mapped, {"false" if "evaluation" in mapping.stages else guess} AS guessed
            FROM (SELECT DISTINCT name FROM spans))
        WHERE mapped IS NOT NULL OR guessed;
        CREATE VIEW staged AS SELECT spans.* REPLACE (coalesce(mapped, stage, CASE
                -- A root is named after its task, which may itself be to grade or review something.
                WHEN is_evaluator OR guessed AND (parent <> 0 OR is_call) THEN 'evaluation'::stage END) AS stage),
            CASE WHEN has_usage THEN span END AS payer
        FROM spans LEFT JOIN named USING (name)""")
    names = db.rows(f"""
        SELECT DISTINCT left(name, 60) FROM spans SEMI JOIN (FROM named WHERE guessed AND mapped IS NULL) USING (name)
        WHERE stage IS NULL AND NOT is_evaluator AND (parent <> 0 OR is_call)""")
    db.assume(names, f"Spans named {listed(name for (name,) in names)} are taken to be the evaluator.")


def _inherit(db: Database) -> None:
    """Make ``parents``, in which each has its own labels or its nearest ancestor's."""
    db.run(f"""
        CREATE TABLE parents AS SELECT trace, span, parent, parent AS above, has_usage, {", ".join(_INHERITED)}
        FROM staged s WHERE EXISTS (SELECT 1 FROM spans c WHERE c.trace = s.trace AND c.parent = s.span)""")
    inherited = ", ".join(f"coalesce(s.{name}, p.{name}) AS {name}" for name in _INHERITED)
    # Each pass doubles the number of generations that a row has taken in.
    for _ in range(MOST_DEPTH.bit_length()):
        linked = "JOIN parents p ON p.trace = s.trace AND p.span = s.above"
        if not db.value(f"SELECT count(*) FROM parents s {linked}"):
            break
        db.run(f"""
            CREATE OR REPLACE TABLE parents AS SELECT s.trace, s.span, s.parent, p.above, s.has_usage, {inherited}
            FROM parents s LEFT {linked}""")


def _find_repeating_parents(db: Database) -> int:
    """Make ``repeating``: the spans with usage below them, whose own would count it again."""
    any_has_usage = db.value("""
        SELECT count(*) FROM spans s SEMI JOIN parents USING (trace, span) WHERE has_usage OR is_call""")
    db.run(f"""
        CREATE TABLE repeating AS WITH RECURSIVE above(trace, span) AS (
            SELECT DISTINCT trace, parent FROM spans WHERE has_usage AND {bool(any_has_usage)}
            UNION SELECT trace, parent FROM parents SEMI JOIN above USING (trace, span))
        FROM above""")
    if not any_has_usage:
        return 0
    rows = int(db.value("SELECT count(*) FROM spans SEMI JOIN repeating USING (trace, span) WHERE has_usage"))
    db.account("duplicated", rows, "parents that repeat the usage of the spans below them")
    differing = db.value("""
        WITH tokens AS (SELECT trace, span, parent, input_tokens + output_tokens AS n FROM spans WHERE has_usage)
        SELECT count(*) FROM tokens JOIN (
            SELECT c.trace, p.payer AS span, sum(n) AS below
            FROM tokens c JOIN parents p ON p.trace = c.trace AND p.span = c.parent GROUP BY ALL) USING (trace, span)
        WHERE n <> below""")
    db.assume(
        differing, f"{differing:,} parent spans disagree with the spans below them, whose usage was taken."
    )
    return rows


def _create_traced(db: Database, mapping: Mapping) -> int:
    def sole(name: str) -> str:
        return f"CASE WHEN min({name}) = max({name}) THEN min({name}) END"

    # Most logs use few of the labels, and each costs a pass over every span.
    counts = db.rows(f"SELECT {', '.join(f'count({name}) > 0' for name in _OF_RUN)} FROM spans")[0]
    of_run = {
        name: sole(name) if used else "NULL::VARCHAR" for name, used in zip(_OF_RUN, counts, strict=True)
    }
    # A verdict of the whole trace may have been copied onto each of its spans.
    copied = {
        name: f"count({name}) = count(*) AND count(*) > 1 AND min({name}) = max({name}) AND count_if(parent = 0) = 1"
        for name in VERDICTS
    }
    db.run(f"""
        CREATE TABLE traces AS SELECT trace, {", ".join(f"{value} AS {name}" for name, value in of_run.items())},
            {", ".join(f"{value} AS copied_{name}" for name, value in copied.items())},
            coalesce(min(trace_name), min(CASE WHEN parent = 0 THEN name END)) AS name, min(trace_id) AS trace_id,
            min(hash(task, run_id)) FILTER (run_id IS NOT NULL)
                IS NOT DISTINCT FROM max(hash(task, run_id)) FILTER (run_id IS NOT NULL)
                AND min(hash(task)) FILTER (task IS NOT NULL)
                IS NOT DISTINCT FROM max(hash(task)) FILTER (task IS NOT NULL) AS one_run,
            min(started_at) AS started_at, max(ended_at) AS ended_at, max(attempt) AS last_attempt
        FROM spans GROUP BY trace""")
    labels = {name: f"coalesce(s.{name}, p.{name}, t.{name})" for name in _OF_RUN}
    own = {name: f"CASE WHEN s.parent = 0 OR NOT t.copied_{name} THEN s.{name} END" for name in VERDICTS}
    passed = f"coalesce(v.passed, {own['passed']})"
    score = f"coalesce(v.score, {own['score']})"
    if mapping.pass_at is not None:
        passed = f"coalesce({score} >= {mapping.pass_at!r}::DOUBLE, {passed})"
    outcome = " OR ".join(f"{name} IS NOT NULL" for name in _OUTCOMES)
    labelled = f"""
        SELECT s.* REPLACE (
                {", ".join(f"{labels[name]} AS {name}" for name in _OF_RUN if name in AUDIT)},
                coalesce({labels["task"]}, {literal(mapping.task.strip()) if mapping.task else "NULL"}) AS task,
                coalesce({labels["run_id"]}, t.trace_id) AS run_id,
                coalesce(s.attempt, p.attempt) AS attempt, coalesce(s.stage, p.stage, 'generation') AS stage,
                coalesce(s.model, p.model) AS model, coalesce(s.provider, p.provider) AS provider,
                {passed} AS passed, {score} AS score, coalesce(v.correct, {own["correct"]}) AS correct,
                -- A call without usage is no call of its own if the usage is on a span above or below it.
                r.span IS NULL AND (s.has_usage OR s.is_call AND (s.failed OR own.span IS NULL AND (
                    p.payer IS NULL OR paid.span IS NOT NULL))) AS is_call),
            r.span IS NOT NULL AND s.has_usage AS repeats, t.name AS trace_title, t.last_attempt, t.one_run,
            s.stage IS NOT NULL AND (own.span IS NULL OR s.stage = 'evaluation')
                OR s.attempt IS NOT NULL AND own.span IS NULL AND s.span <> 0 AS is_step,
            s.attempt IS NOT NULL AS has_attempt,
            s.span = 0 OR s.parent = 0 AND own.span IS NOT NULL AND s.stage IS NULL AS is_top,
            CASE WHEN t.one_run THEN t.started_at END AS run_started_at,
            CASE WHEN t.one_run THEN t.ended_at END AS run_ended_at
        FROM staged s JOIN traces t ON t.trace = s.trace
        LEFT JOIN parents p ON p.trace = s.trace AND p.span = s.parent
        LEFT JOIN parents own ON own.trace = s.trace AND own.span = s.span
        LEFT JOIN repeating r ON r.trace = s.trace AND r.span = s.span
        LEFT JOIN repeating paid ON paid.trace = s.trace AND paid.span = p.payer
        LEFT JOIN verdicts v ON v.trace = s.trace AND v.span = s.span"""
    of_calls = ("model", "logged_usd", *(name for name in STORED if name.endswith("_tokens")))
    computed = {name: f"CASE WHEN is_call THEN {name} END" for name in of_calls} | {
        "task": f"coalesce(task, CASE WHEN strlen(trace_title) <= {MOST_NAME_CHARACTERS} THEN tidy(trace_title) END,"
        f" '{UNNAMED}')",
        "attempt": "coalesce(attempt, CASE WHEN is_top AND one_run THEN last_attempt END)",
        "failed": "failed AND is_call",
        "timed": "is_call OR is_step",
        "of_whole_run": "is_top AND NOT has_attempt AND passed IS NOT NULL",
    }
    rows = db.value(f"""
        CREATE TABLE traced AS SELECT {", ".join(f"{computed.get(name, name)} AS {name}" for name in STORED)},
            task IS NULL AS by_name, repeats, span, is_top
        FROM ({labelled}) WHERE is_call OR is_step OR has_attempt AND NOT is_top OR {outcome};""")
    db.run("DROP TABLE traces")
    return int(rows)


def _number_attempts(db: Database) -> None:
    """Give an attempt to the rows that have none, where their task is a loop."""
    tasks = db.rows("""
        SELECT task, min(attempt), bool_or(by_name), count(attempt) < count(*) AND (
            count(attempt) > 0 OR NOT bool_and(by_name) OR count(passed) > 0
            OR bool_or(stage = 'evaluation') AND bool_or(stage = 'generation' AND is_call))
        FROM traced GROUP BY task""")
    db.assume(
        any(by_name for _, _, by_name, _ in tasks), "Where no task is logged, the trace's name is the task."
    )
    if from_zero := [task for task, first, *_ in tasks if first == 0]:
        db.run(f"UPDATE traced SET attempt = attempt + 1 WHERE task IN ({literals(from_zero)})")
        db.assume(True, f"Attempts of {listed(from_zero)} are logged from 0, and counted here from 1.")
    if not (loops := [task for task, *_, incomplete in tasks if incomplete]):
        return
    db.run(f"""
        CREATE TABLE numbered AS WITH steps AS (
            SELECT rowid AS position, hash(task, run_id) AS run, attempt, passed, is_top,
                stage = 'generation' AND timed AS generates,
                stage = 'evaluation' OR passed IS NOT NULL OR score IS NOT NULL AS judges,
                -- A span that wraps others speaks when it ends.
                row_number() OVER (PARTITION BY run ORDER BY is_top,
                    CASE WHEN timed THEN started_at ELSE ended_at END, timed, ended_at, stage, span) AS turn
            FROM traced WHERE task IN ({literals(loops)})
                AND hash(task, run_id) IN (SELECT hash(task, run_id) FROM traced WHERE attempt IS NULL)
        ), marked AS (
            SELECT *, bool_or(generates) OVER whole AS has_generation,
                bool_or(generates AND attempt IS NOT NULL) OVER whole AS is_numbered,
                generates AND coalesce(lag(judges) OVER onward, true) AS opens,
                max(attempt) OVER onward AS latest,
                NOT judges AND bool_or(passed) OVER onward
                    AND turn > max(CASE WHEN judges AND NOT is_top THEN turn END) OVER whole AS after_pass
            FROM steps WINDOW whole AS (PARTITION BY run), onward AS (PARTITION BY run ORDER BY turn)
        )
        SELECT position, has_generation AND NOT is_numbered AS by_order, CASE
            WHEN NOT by_order THEN coalesce(attempt, CASE WHEN NOT generates THEN latest END)
            WHEN after_pass IS NOT TRUE THEN greatest(count_if(opens AND after_pass IS NOT TRUE)
                OVER (PARTITION BY run ORDER BY turn), 1) END AS number
        FROM marked;
        UPDATE traced SET attempt = number FROM numbered WHERE traced.rowid = position""")
    db.assume(
        db.value("SELECT bool_or(by_order) FROM numbered"),
        "Where no attempt is logged, a new one begins with the first generation after an evaluation.",
    )
    db.run("DROP TABLE numbered")
