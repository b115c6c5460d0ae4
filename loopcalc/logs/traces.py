"""From spans to runs and attempts: what each span inherits, whose usage counts, and where the loop is."""

import re

from loopcalc.errors import InputError
from loopcalc.logs import duplicates, scores, usage
from loopcalc.logs.calls import STORED
from loopcalc.logs.database import Database, literal
from loopcalc.logs.fields import MAX_NAME_CHARACTERS, TOKENS, VERDICTS
from loopcalc.logs.log import UNNAMED
from loopcalc.logs.mapping import Mapping, Paths
from loopcalc.notes import Kind

MAX_DEPTH = 1024

_WORD = "(^|[^a-z])({})([^a-z]|$)"
_EVALUATOR = _WORD.format("evals?|evaluat(e|or|ion)|judge|grader?|critic|critique|verif(y|ier)|reviewer|validator")
_GENERATOR = _WORD.format("generat(e|or)|draft|writer|optimi[sz]er|loop|retry|workflow|pipeline")
# Said of a run or its item, so that it holds for every span of a trace that has one value of it.
_OF_RUN = ("task", "run_id", "input_id", "item_id", "source_id", "criteria_version")
_INHERITED = (*_OF_RUN, "attempt", "stage", "model", "provider")
_ALWAYS = {"task", "run_id", "attempt", "stage", "model", "response", *VERDICTS}
_OUTCOMES = (*VERDICTS, "stop_reason", "item_state", "answer_hash")


def resolve(db: Database, mapping: Mapping, has_scores: bool) -> None:
    """Turn ``spans`` into ``traced``: the calls and verdicts, labelled as in a plain log."""
    spans = db.value("SELECT count(*) FROM spans")
    if has_scores:
        scores.create_verdicts(db, mapping)
    else:
        db.run("CREATE TABLE verdicts (trace UBIGINT, span UBIGINT, passed BOOL, score DOUBLE, correct BOOL)")
    for name, rows in db.rows("SELECT unread, count(*) FROM spans WHERE unread IS NOT NULL GROUP BY 1 ORDER BY 1"):
        db.doubt(rows, Kind.IGNORED_LABEL, label=name)
    rereads = db.value("DELETE FROM spans WHERE is_repeat")
    db.account("duplicated", rereads, Kind.FETCHED_AGAIN)
    # A score of the whole trace needs a row to stand on.
    added = db.value("""
        INSERT INTO spans BY NAME SELECT trace, 0 AS span, min(trace_id) AS trace_id,
            false AS is_call, false AS has_usage, false AS failed
        FROM spans SEMI JOIN (FROM verdicts WHERE span = 0) USING (trace)
        GROUP BY trace HAVING min(spans.span) > 0""")
    _stage_by_name(db, mapping)
    filled = db.filled("staged", sorted({*_INHERITED, *VERDICTS, *_OUTCOMES, "only_time", "response", "span"}))
    # A label that no span has, or that each has, need not be handed on.
    lacking = [name for name in _INHERITED if 0 < filled[name] < filled["span"]]
    _inherit(db, lacking)
    repeating = _find_repeating_parents(db, mapping)
    _create_traces(db, lacking, filled)
    kept = _create_traced(db, mapping, _labelled(mapping, lacking), {name for name in filled if not filled[name]})
    kept -= added + db.value("SELECT count(*) FROM traced WHERE repeats")
    orphans = db.value("""
        SELECT count(*) FROM (FROM spans WHERE parent <> 0) s
        ANTI JOIN parents p ON p.trace = s.trace AND p.span = s.parent""")
    db.doubt(orphans, Kind.ORPHAN_SPANS)
    db.account("skipped", spans - rereads - repeating - kept, Kind.OTHER_SPANS)
    db.run("CREATE TABLE tools AS SELECT trace, started_at FROM spans WHERE is_tool")
    for table in ("spans", "parents", "repeating", "verdicts", "named", "traces"):
        db.run(f"DROP TABLE {table}")
    usage.reconcile(db, "traced", mapping)
    refused = db.value("""UPDATE traced SET input_tokens = NULL, logged_usd = NULL
        WHERE estimated AND input_tokens > 0 AND coalesce(output_tokens, 0) = 0""")
    db.assume(refused, Kind.REFUSED_CALLS)
    duplicates.merge_twins(db)


def _matching(column: str, stages: Paths) -> str:
    """SQL for the stage whose patterns the column matches. A model's name also stands for its dated snapshots."""
    snapshot = r"([-@][\d-]{4,})?" * (column == "model")
    cases = ""
    for stage, names in sorted(stages.items(), reverse=True):
        pattern = "|".join(re.escape(name).replace(r"\*", ".*").replace(r"\ ", " ") for name in names)
        cases += f"WHEN regexp_full_match({column}, {literal(f'(?is)({pattern}){snapshot}')}) THEN '{stage}' "
    return f"CASE WHEN false THEN '' {cases} END::stage"


def _stage_by_name(db: Database, mapping: Mapping) -> None:
    """Make ``named``, and the view ``staged``, whose spans have the stage that their type or name implies."""
    mapped, by_model = _matching("name", mapping.stages), _matching("model", mapping.models)
    words = "lower(regexp_replace(name, '([a-z])([A-Z])', '\\1 \\2', 'g'))"
    guess = f"regexp_matches({words}, '{_EVALUATOR}') AND NOT regexp_matches({words}, '{_GENERATOR}')"
    # A root is named after its task, which may itself be to grade or review something.
    by_name = "guessed AND (parent <> 0 OR is_call)"
    db.run(f"""
        CREATE TABLE named AS FROM (
            SELECT name, {mapped} AS mapped,
                {"false" if "evaluation" in mapping.stages | mapping.models else guess} AS guessed
            FROM (SELECT DISTINCT name FROM spans {"" if mapping.stages else "WHERE stage IS NULL"}))
        WHERE mapped IS NOT NULL OR guessed;
        CREATE VIEW staged AS SELECT spans.* REPLACE (
                coalesce({by_model}, mapped, stage,
                    if(is_evaluator OR {by_name}, 'evaluation'::stage, NULL)) AS stage),
            CASE WHEN has_usage THEN span END AS payer
        FROM spans LEFT JOIN named USING (name)""")
    guessed = db.rows(f"""
        SELECT DISTINCT left(name, 60) FROM spans JOIN named USING (name)
        WHERE mapped IS NULL AND stage IS NULL AND NOT is_evaluator AND {by_name}""")
    db.assume([name for (name,) in guessed], Kind.EVALUATOR_BY_NAME)


def _inherit(db: Database, lacking: list[str]) -> None:
    """Make ``parents``, each with its own labels or its nearest ancestor's. A ``payer`` has usage.

    A ``step`` is the names that lead to it from the root, without their numbers. Its ``item`` is the outermost span
    that names a task.
    """
    names = ["payer", *lacking]
    db.run(f"""
        CREATE TABLE parents AS SELECT trace, span, parent, parent AS above, {", ".join(names)},
            CASE WHEN task NOTNULL THEN span END AS item,
            CASE WHEN parent <> 0 THEN regexp_replace(left(name, 60), '\\d+', '*', 'g') END AS step
        FROM staged s WHERE EXISTS (SELECT 1 FROM spans c WHERE c.trace = s.trace AND c.parent = s.span)""")
    inherited = ", ".join(f"coalesce(s.{name}, p.{name}) AS {name}" for name in names)
    # Each pass doubles the number of generations that a row has taken in.
    for _ in range(MAX_DEPTH.bit_length()):
        linked = "JOIN parents p ON p.trace = s.trace AND p.span = s.above"
        if not db.value(f"SELECT count(*) FROM parents s {linked}"):
            break
        db.run(f"""
            CREATE OR REPLACE TABLE parents AS SELECT s.trace, s.span, s.parent, p.above, {inherited},
                coalesce(p.item, s.item) AS item,
                nullif(right(concat_ws(' > ', p.step, s.step), 200), '') AS step
            FROM parents s LEFT {linked}""")
    else:
        raise InputError(f"Some spans are their own ancestors, or are nested over {MAX_DEPTH:,} deep.")


def _find_repeating_parents(db: Database, mapping: Mapping) -> int:
    """Make ``repeating``: the spans above a call. If that call is ``paid``, their own usage repeats it.

    Some frameworks put an agent's span beside its calls, where only the times show that it holds them.
    """
    nested = db.value("SELECT count(*) FROM spans SEMI JOIN parents USING (trace, span) WHERE has_usage OR is_call")
    db.run(f"""
        CREATE TABLE repeating AS WITH RECURSIVE above(trace, span, paid) AS (
            SELECT DISTINCT trace, parent, has_usage FROM spans WHERE (has_usage OR is_call) AND {nested > 0}
            UNION SELECT trace, parent, paid FROM parents JOIN above USING (trace, span))
        SELECT trace, span, bool_or(paid) AS paid FROM (
            FROM above UNION ALL
            SELECT trace, span, true FROM spans agent WHERE is_agent AND has_usage AND EXISTS (
                SELECT 1 FROM spans call WHERE call.trace = agent.trace AND call.parent = agent.parent AND call.is_call
                    AND call.has_usage AND call.started_at >= agent.started_at AND call.ended_at <= agent.ended_at))
        GROUP BY ALL""")
    rows = db.value("SELECT count(*) FROM spans JOIN repeating USING (trace, span) WHERE has_usage AND paid")
    db.account("duplicated", rows, Kind.REPEATING_PARENTS)
    if rows:
        counted = "SELECT trace, span, parent, input_tokens + output_tokens AS own"
        differing = db.value(f"""
            WITH tokens AS ({counted} FROM ({usage.with_tokens(db, "spans", "FROM spans WHERE has_usage", mapping)})),
            children AS (
                SELECT c.trace, p.payer AS span, sum(own) AS below
                FROM tokens c JOIN parents p ON p.trace = c.trace AND p.span = c.parent GROUP BY ALL)
            SELECT count(*) FROM tokens JOIN children USING (trace, span) WHERE own > below""")
        db.doubt(differing, Kind.DIFFERING_PARENTS)
    return int(rows)


def _create_traces(db: Database, lacking: list[str], filled: dict[str, int]) -> None:
    """Make ``traces``, with what holds for the whole of each."""

    def agree(name: str) -> str:
        values = f"CASE WHEN {name} IS NOT NULL THEN hash({name}) END"
        return f"min({values}) IS NOT DISTINCT FROM max({values})" if filled[name] else "true"

    columns = [f"if({agree(name)}, any_value({name}), NULL) AS {name}" for name in _OF_RUN if name in lacking]
    for name in VERDICTS:
        # A verdict of the whole trace may have been copied onto each of its spans.
        copied = f"count({name}) >= count_if(span <> 0) AND {agree(name)} AND count_if(parent = 0) = 1"
        columns.append(f"{copied if filled[name] else 'false'} AS copied_{name}")
    title = "coalesce(min(trace_name), min(CASE WHEN parent = 0 THEN name END))"
    db.run(f"""
        CREATE TABLE traces AS SELECT trace, {", ".join(columns)},
            {title if filled["task"] < filled["span"] else "''"} AS title,
            {agree("task")} AND {agree("run_id")} AS one_run,
            min(started_at) AS started_at, max(attempt) AS last_attempt,
            -- Nobody waits for what goes on in the background after the root has ended.
            coalesce(max(CASE WHEN parent = 0 THEN ended_at END), max(ended_at)) AS ended_at,
            bool_or(failed AND parent = 0) AS failed
        FROM spans GROUP BY trace""")


def _labelled(mapping: Mapping, lacking: list[str]) -> str:
    """SQL for each span with its own labels, else its parent's, else its trace's."""
    defaults = {"task": literal(mapping.task.strip()) if mapping.task else "NULL"}
    attempt = "coalesce(s.attempt, p.attempt)" if "attempt" in lacking else "s.attempt"
    # An embedding that no attempt claims belongs to the retrieval round the loop.
    stage = f"CASE WHEN {attempt} ISNULL AND s.model ILIKE '%embed%' THEN 'overhead' ELSE 'generation' END::stage"
    defaults |= {"run_id": "s.trace_id", "stage": stage}
    columns = {}
    for name in _INHERITED:
        own, parents, traces = f"s.{name}", f"p.{name}", f"t.{name}"
        places = [own] if name not in lacking else [own, parents, traces] if name in _OF_RUN else [own, parents]
        columns[name] = f"coalesce({', '.join(places)}, {defaults.get(name, 'NULL')})"
    for name in VERDICTS:
        columns[name] = f"coalesce(v.{name}, if(s.parent = 0 OR NOT t.copied_{name}, s.{name}, NULL))"
    if mapping.pass_at is not None:
        columns["passed"] = f"coalesce({columns['score']} >= {mapping.pass_at}::DOUBLE, {columns['passed']})"
    # A span without usage is no call of its own if one below it is, or if one above it holds its usage.
    columns["is_call"] = """CASE WHEN s.has_usage THEN r.paid IS NOT TRUE
        ELSE s.is_call AND r.span IS NULL AND (s.failed OR p.payer IS NULL OR payer.paid IS TRUE) END"""
    return f"""
        SELECT s.* REPLACE ({", ".join(f"{value} AS {name}" for name, value in columns.items())}),
            s.has_usage AND r.paid AS repeats, t.title, t.last_attempt, t.one_run, t.failed AND t.one_run AS run_failed,
            p.step AS parent_name,
            CASE WHEN {"coalesce(s.run_id, p.run_id, t.run_id)" if "run_id" in lacking else "s.run_id"} ISNULL
                THEN coalesce(p.item, s.span) END AS item,
            (s.started_at IS NOT NULL OR s.latency_ms IS NOT NULL) AND CASE WHEN own.span IS NULL
                THEN s.stage IS NOT NULL OR s.attempt IS NOT NULL
                ELSE s.stage IS NOT DISTINCT FROM 'evaluation' END AS is_step,
            s.attempt IS NOT NULL AS has_attempt,
            s.span = 0 OR s.parent = 0 AND own.span IS NOT NULL AND s.stage IS NULL AS is_top,
            CASE WHEN t.one_run THEN t.started_at END AS run_started_at,
            CASE WHEN t.one_run THEN t.ended_at END AS run_ended_at
        FROM staged s JOIN traces t ON t.trace = s.trace
        LEFT JOIN parents p ON p.trace = s.trace AND p.span = s.parent
        LEFT JOIN parents own ON own.trace = s.trace AND own.span = s.span
        LEFT JOIN repeating r ON r.trace = s.trace AND r.span = s.span
        LEFT JOIN repeating payer ON payer.trace = s.trace AND payer.span = p.payer
        LEFT JOIN verdicts v ON v.trace = s.trace AND v.span = s.span"""


def _create_traced(db: Database, mapping: Mapping, labelled: str, empty: set[str]) -> int:
    of_calls = ("model", "logged_usd", *TOKENS, "total_tokens", "unread_key")
    title = f"if(strlen(title) <= {MAX_NAME_CHARACTERS}, tidy(title), NULL)"
    computed = {name: f"CASE WHEN is_call THEN {name} END" for name in of_calls} | {
        "task": f"coalesce(task, {title}, '{UNNAMED}')",
        "attempt": "coalesce(attempt, CASE WHEN is_top AND one_run THEN last_attempt END)",
        "failed": "failed AND is_call",
        "timed": "is_call OR is_step",
        "by_name": "task IS NULL",
        # The conventions put the model in a call's name, and a retry may change the model.
        "step": """CASE WHEN attempt ISNULL THEN concat_ws(' > ', parent_name,
            regexp_replace(left(name, 60), '^(chat|text_completion|generate_content) .*', '\\1')) END""",
        "response": "CASE WHEN identifies THEN response END",
        # Within one library, a wrapper and the client that it wraps begin their spans' names differently.
        "writer": "hash(emitter, left(name, 4))",
    }
    working = ("repeats", "trace", "span", "item", "asks_for_tool", "is_top", "emitter", "estimated", *usage.ADDED)
    names = dict.fromkeys(name for name in (*STORED, *computed, *working) if name != "unexplained_tokens")
    columns = ", ".join(f"{computed.get(name, name)} AS {name}" for name in names if name not in empty - _ALWAYS)
    outcome = " OR ".join(["false", *(f"{name} IS NOT NULL" for name in _OUTCOMES if name not in empty - _ALWAYS)])
    kept = f"FROM ({labelled}) WHERE is_call OR is_step OR has_attempt AND NOT is_top OR {outcome}"
    return int(
        db.value(f"CREATE TABLE traced AS SELECT {columns} FROM ({usage.with_tokens(db, 'spans', kept, mapping)})")
    )
