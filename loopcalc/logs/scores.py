"""Which of a trace store's scores are the loop's verdicts."""

import re

from loopcalc.errors import InputError, did_you_mean
from loopcalc.logs.database import Database, literal, literals
from loopcalc.logs.fields import VERDICTS, as_flag
from loopcalc.logs.mapping import Mapping
from loopcalc.notes import Kind

MIN_RUNS, NEARLY_ALL = 5, 0.9
# A yes or no under such a name is not the evaluator's verdict, or says yes to a bad answer.
_NO_VERDICT = re.compile(
    r"toxic|halluc|harm|unsafe|bias|refus|reject|error|fail|violat|flag|pii|leak|inject|jailb|retry|needs|spam"
    r"|wrong|incorrect|invalid|user|human|thumb|feedback|cache"
)


def create_verdicts(db: Database, mapping: Mapping) -> None:
    """Make ``verdicts``, with a row per judged span. Span 0 stands for the whole trace."""
    db.run(f"""
        CREATE TABLE judged AS SELECT trace, response, made_at,
            -- What a person says later of an answer that the loop has judged is another score.
            if(by_person AND lower(name) <> 'correct' AND name IN (SELECT name FROM scores WHERE by_person IS NOT TRUE),
                name || ' (human)', name) AS name,
            CASE WHEN target = trace OR target IS NULL AND response IS NULL THEN 0 ELSE target END AS span,
            -- A categorical score's value is 0 whatever its label.
            CASE WHEN kind IS DISTINCT FROM 'categorical' AND isfinite(try_cast(value AS DOUBLE))
                THEN try_cast(value AS DOUBLE) END AS number,
            coalesce({as_flag("label")}, CASE WHEN try_cast(value AS DOUBLE) IS NULL OR kind = 'boolean'
                THEN {as_flag("value")} END) AS stated,
            coalesce(stated, CASE WHEN number IN (0, 1) THEN number = 1 END,
                CASE lower(label) WHEN 'correct' THEN true WHEN 'incorrect' THEN false END) AS flag
        FROM scores;
        DROP TABLE scores""")
    chosen = _choose(db, mapping)
    picks = {verdict: f"name IN ({literals(names)})" if names else "false" for verdict, names in chosen.items()}
    unused = db.rows(f"DELETE FROM judged WHERE ({' OR '.join(picks.values())}) IS NOT TRUE RETURNING name")
    db.account("skipped", len(unused), Kind.OTHER_SCORES, names=[name for (name,) in unused])
    for link, unknown in (("response", "span IS NULL"), ("span", "trace IS NULL AND span <> 0")):
        if db.value(f"SELECT count(*) FROM judged WHERE {unknown}"):
            db.run(f"""
                UPDATE judged SET trace = found.trace_, span = found.span_ FROM (
                    SELECT {link} AS link, unnest(min({{trace_: trace, span_: span}}))
                    FROM spans GROUP BY {link}) found
                WHERE found.link = judged.{link} AND {unknown}""")
    orphans = db.value("""
        DELETE FROM judged WHERE NOT EXISTS (SELECT 1 FROM spans s WHERE s.trace = judged.trace
            AND CASE WHEN judged.span = 0 THEN true ELSE s.span = judged.span END)""")
    db.account("skipped", orphans, Kind.ORPHAN_SCORES)
    _place_on_calls(db)
    db.run(f"""
        CREATE TABLE verdicts AS SELECT trace, span, bool_and(flag) FILTER ({picks["passed"]}) AS passed,
            min(number) FILTER ({picks["score"]}) AS score,
            bool_and(flag) FILTER ({picks["correct"]}) AS correct
        FROM judged GROUP BY ALL;
        DROP TABLE judged""")
    for verdict, names in chosen.items():
        db.assume(names, Kind.VERDICT_FROM_SCORE, verdict=verdict)
    db.doubt(unused and not chosen["passed"] and mapping.pass_at is None, Kind.NO_VERDICT_SCORE)


def _place_on_calls(db: Database) -> None:
    """A score that a trace gets again and again belongs each time to another call.

    They go in order to the last step that has as many calls, or else each to the call that had just ended. One that
    comes after every call stays with the trace, and so with its last attempt.
    """
    db.run("""
        WITH again AS (
            SELECT rowid AS position, trace, made_at, count(*) OVER named AS many,
                row_number() OVER (named ORDER BY made_at, flag, number) AS turn
            FROM judged WHERE span = 0 OR (trace, span) IN (SELECT trace, span FROM spans WHERE parent = 0)
            WINDOW named AS (PARTITION BY trace, span, lower(name)) QUALIFY many > 1),
        calls AS (
            SELECT trace, span, ended_at, count(*) OVER named AS many, max(ended_at) OVER named AS step_ended_at,
                row_number() OVER (named ORDER BY started_at, span) AS turn
            FROM spans WHERE is_call AND trace IN (SELECT trace FROM again)
            WINDOW named AS (PARTITION BY trace, name)),
        placed AS (
            SELECT position, coalesce(
                arg_max(span, step_ended_at) FILTER (again.many = calls.many AND again.turn = calls.turn),
                if(min(made_at) < max(ended_at), arg_max(span, ended_at) FILTER (ended_at <= made_at), NULL)) AS call
            FROM again JOIN calls USING (trace) GROUP BY position)
        UPDATE judged SET span = call FROM placed WHERE judged.rowid = position AND call NOTNULL""")


def turn_over_faults(db: Database) -> None:
    """A score such as ``has_issues`` says yes to the attempts that are retried, and no to the last of a run."""
    guessed = (note.values for note in db.assumptions if note.kind is Kind.VERDICT_FROM_SCORE)
    if not any(each["verdict"] == "passed" and each["found"] != ["passed"] for each in guessed):
        return
    tasks = db.rows(f"""
        SELECT task FROM (
            SELECT task, passed, attempt < max(attempt) OVER (PARTITION BY task, run_id) AS retried,
                NOT retried AND attempt < max(attempt) OVER (PARTITION BY task) AS stopped FROM traced)
        GROUP BY task HAVING least(count(passed) FILTER (retried), count(passed) FILTER (stopped)) >= {MIN_RUNS}
            AND avg((passed = retried)::INTEGER) FILTER (retried OR stopped) >= {NEARLY_ALL}
        ORDER BY task""")
    for (task,) in tasks:
        db.run(f"UPDATE traced SET passed = NOT passed WHERE task = {literal(task)}")
        db.doubt(True, Kind.SCORE_IS_FAULT, task)


def _choose(db: Database, mapping: Mapping) -> dict[str, list[str]]:
    """The scores behind each verdict: those that the mapping names, else those of that name."""
    found = db.rows("""
        SELECT name, bool_and(stated IS NOT NULL AND span IS DISTINCT FROM 0),
            bool_and(flag IS NOT NULL OR number IS NULL), bool_or(number IS NOT NULL AND number NOT IN (0, 1))
        FROM judged WHERE name IS NOT NULL GROUP BY name ORDER BY name""")
    names = [name for name, *_ in found]
    chosen = {
        verdict: list(mapping.scores.get(verdict) or (name for name in names if name.lower() == verdict))
        for verdict in VERDICTS
    }
    problems = [
        f"{mapping.name}, scores.{verdict}: no score is named {name}.{did_you_mean(name, names)}"
        for verdict, wanted in mapping.scores.items()
        for name in wanted
        if not set(wanted) & set(names)
    ] + [
        f"{mapping.name}, scores.passed: {name} is a number, not yes or no. Give it as score, with a pass_at."
        for name, _, is_flag, _ in found
        if name in mapping.scores.get("passed", ()) and not is_flag
    ]
    if problems:
        raise InputError(*problems)
    if not chosen["passed"] and mapping.pass_at is None:
        taken = {*chosen["score"], *chosen["correct"]}
        verdicts = [(name, graded) for name, stated, _, graded in found if stated and name not in taken]
        verdicts = [(name, graded) for name, graded in verdicts if not _NO_VERDICT.search(name.lower())]
        chosen["passed"] = [name for name, _ in verdicts]
    if not chosen["score"]:
        # An evaluation may give a grade beside its label.
        chosen["score"] = [name for name, _, _, graded in found if graded and name in chosen["passed"]]
    return chosen
