"""The fields of a logged row, and the SQL that types and checks them for every format."""

from typing import TYPE_CHECKING

from loopcalc.readers import cells
from loopcalc.readers.logs import langfuse
from loopcalc.readers.logs.database import literal, literals

if TYPE_CHECKING:
    from loopcalc.readers.logs.mapping import Layout

MOST_ATTEMPTS = 10_000
MOST_TOKENS = 500_000_000
MOST_USD = 100_000
MOST_LATENCY = 10**10
MOST_NAME_CHARACTERS = 200

REQUIRED = ("task", "run_id", "attempt")
VERDICTS = ("passed", "score", "correct")
AUDIT = ("input_id", "item_id", "source_id", "item_state", "criteria_version", "answer_hash")
LABELS = (*REQUIRED, "stage", *VERDICTS, "stop_reason", *AUDIT)
TOKENS = tuple(
    f"{kind}_tokens"
    for kind in ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
)
TIMES = ("started_at", "ended_at", "latency_ms", "latency_s")
PLAIN = (
    *LABELS,
    *TIMES,
    "model",
    "provider",
    *TOKENS,
    "total_tokens",
    "cost_usd",
    "batch",
    "error",
    "call_id",
)
SPAN = (
    *PLAIN,
    "trace_id",
    "parent_id",
    "name",
    "trace_name",
    "updated_at",
    "input_cost_usd",
    "output_cost_usd",
)
SCORE = ("call_id", "trace_id", "span_id", "response_id", "name", "value", "label", "kind", "updated_at")
FLAGS = ("call", "evaluator", "failed", "batch", "free", "repeat")
STAGES = {
    "generation": ("generation", "generate", "generator", "gen"),
    "evaluation": ("evaluation", "evaluate", "evaluator", "eval", "judge"),
}
_NOTHING = literals(
    sorted({spell(word) for word in (*cells.BLANK, "none") for spell in (str, str.upper, str.title)})
)


def kind(name: str) -> str:
    """How a field is read: ``count``, ``usd``, ``ms``, ``number``, ``time``, ``flag``, ``stage`` or ``text``."""
    named = {
        "attempt": "count",
        "score": "number",
        "latency_s": "number",
        "latency_ms": "ms",
        "stage": "stage",
    }
    named |= dict.fromkeys(("passed", "correct", "batch"), "flag")
    return named.get(name) or {"tokens": "count", "usd": "usd", "at": "time"}.get(name.split("_")[-1], "text")


def as_flag(text: str) -> str:
    yes, no = literals(sorted(cells.YES)), literals(sorted(cells.NO))
    return f"CASE WHEN lower({text}) IN ({yes}) THEN true WHEN lower({text}) IN ({no}) THEN false END"


def _between(text: str, low: float, high: float, cast: str = "DOUBLE") -> str:
    number = f"try_cast({text} AS DOUBLE)"
    return f"CASE WHEN {number} BETWEEN {low} AND {high} THEN {number}::{cast} END"


def _typed(name: str, layout: "Layout") -> tuple[str, str]:
    """SQL for the value of a field's text, NULL if it has none, and what the user should write."""
    text = f"t_{name}"
    if name in VERDICTS and name in layout.guessed:
        text = f"""trim({text}, '[]"')"""  # a column of scores holds lists
    match kind(name):
        case "count":
            low, high = (
                (int(layout.table == "plain"), MOST_ATTEMPTS) if name == "attempt" else (0, MOST_TOKENS)
            )
            # A cast would round 1.5, and take the thousands of 1.000 for a fraction.
            whole = f"(NOT contains({text}, '.') OR suffix({text}, '.0')) AND NOT contains({text}, '-')"
            value = f"CASE WHEN {whole} THEN {_between(text, low, high, 'INTEGER')} END"
            return value, f"is not a whole number from {low} to {high:,}."
        case "usd":
            return _between(text, 0, MOST_USD), f"is not an amount from 0 to {MOST_USD:,} dollars."
        case "ms" | "number" if name != "score":
            most = MOST_LATENCY // (1000 if name == "latency_s" else 1)
            return _between(text, 0, most), f"is not a duration from 0 to {most:,}."
        case "number":
            return _between(text, -1e300, 1e300), "is not a number."
        case "flag":
            return as_flag(text), "is neither yes nor no."
        case "stage":
            words = (
                f"WHEN lower({text}) IN ({literals(words)}) THEN '{stage}'" for stage, words in STAGES.items()
            )
            return f"(CASE {' '.join(words)} END)::stage", "is neither generation nor evaluation."
        case "time":
            return (
                f"logged_time({text})",
                "is not a time from 2000 to 2099. Write it like 2026-11-30 14:05:00.",
            )
    if name == "task" and name in layout.guessed:
        # Some agent frameworks keep the prompt under this name.
        return f"CASE WHEN strlen({text}) <= {MOST_NAME_CHARACTERS} THEN tidy({text}) END", ""
    if name in REQUIRED:
        return f"tidy({text})", ""
    if name in ("trace_name", "name") or name.startswith("_"):
        return text, ""
    value = f"tidy({text})" if layout.table == "plain" else text
    return f"CASE WHEN {text} NOT IN ({_NOTHING}) THEN {value} END", ""


SETUP = r"""
CREATE TYPE stage AS ENUM ('generation', 'evaluation');
CREATE MACRO tidy(x) AS CASE WHEN x >= '!' AND NOT suffix(x, ' ') AND strlen(x) = length(x) THEN x
    ELSE nullif(nfc_normalize(regexp_replace(x, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')), '') END;
-- A number is a spreadsheet's count of days, or the seconds, ms, us or ns since 1970.
CREATE MACRO counted_time(n) AS make_timestamp(try_cast(CASE WHEN n < 1e5 THEN round((n - 25569) * 864e5) * 1e3
    WHEN n < 1e10 THEN n * 1e6 WHEN n < 1e13 THEN n * 1e3 WHEN n < 1e16 THEN n WHEN n < 5e18 THEN n / 1e3 END
    AS BIGINT));
-- A cast to TIMESTAMP drops an offset without a word; one to TIMESTAMPTZ is slow.
CREATE MACRO logged_time(x) AS CASE
    WHEN x LIKE '20__-__-_____:__:__%' AND NOT (contains(x, '+') OR x LIKE '%:%-%' OR x LIKE '%:% %')
        THEN try_cast(x AS TIMESTAMP)
    WHEN regexp_full_match(x, '20\d\d-\d\d-\d\d([T ][\d:.]+([+-][\d:]+|Z)?)?')
        THEN make_timestamp(epoch_us(try_cast(x AS TIMESTAMPTZ)))
    WHEN try_cast(x AS DOUBLE) > 0 AND try(year(counted_time(try_cast(x AS DOUBLE)))) BETWEEN 2000 AND 2099
        THEN counted_time(try_cast(x AS DOUBLE))
END;
"""


def typed(texts: str, layout: "Layout") -> str:
    """Beside each ``t_field`` of a query, the field itself; NULL for the fields that it lacks."""
    names = dict.fromkeys([*(SCORE if layout.table == "scores" else (*SPAN, "response_id")), *layout.paths])
    absent = "".join(f", NULL::VARCHAR AS t_{name}" for name in names if name not in layout.paths)
    values = ", ".join(f"{_typed(name, layout)[0]} AS {name}" for name in names)
    return f"SELECT *, {values} FROM (SELECT *{absent} FROM ({texts}))"


def checks(layout: "Layout") -> list[tuple[str, str, str]]:
    """Over ``typed``: a field, when it is wrong, and SQL for what to say."""
    found = []
    for name in layout.paths:
        if (advice := _typed(name, layout)[1]) and name not in layout.guessed:
            message = f"'''' || left(t_{name}, 40) || {literal(chr(39) + ' ' + advice)}"
            found.append((name, f"{name} IS NULL AND t_{name} IS NOT NULL", message))
    if layout.table == "plain":
        empty = {"task": "task", "run_id": "run_id", "attempt": "t_attempt"}
        found += [(name, f"{value} IS NULL", "'this is empty.'") for name, value in empty.items()]
        found.append(("ended_at", "ended_at < started_at", "'this is before started_at. Are they swapped?'"))
    elif layout.table == "spans" and layout.format != "table":
        name = "trace_id" if layout.whole_trace else "call_id"
        found.append((name, f"{name} IS NULL", "'this is empty.'"))
    return found


def stored(rows: str, layout: "Layout") -> str:
    """Over ``typed``: the columns of the layout's table. Ids that only link rows become 64-bit hashes."""
    if layout.table == "scores":
        return f"""
            SELECT file, {_link("trace_id")} AS trace, {_link("span_id")} AS target, {_link("response_id")} AS response,
                hash(coalesce(call_id, concat_ws('/', trace_id, span_id, response_id, name, updated_at, value, label)))
                    AS span,
                false AS anonymous, updated_at, name, lower(kind) AS kind, value, label
            FROM ({rows})"""

    def flag(name: str) -> str:
        tests = (
            f"lower(t_{field}) IN ({literals(words)})" for field, words in layout.when.get(name, {}).items()
        )
        return f"coalesce({' OR '.join(tests) or 'false'}, false)"

    if "_usage" in layout.paths:
        rows = langfuse.with_buckets_added(rows)
    rows = f"""
        SELECT *, coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, cache_write_1h_tokens, 0) AS cached,
            coalesce(reasoning_tokens, 0) AS reasoned, total_tokens - input_tokens - output_tokens AS excess,
            coalesce(latency_ms, latency_s * 1000) AS logged_ms,
            -- A detail was logged apart from its total if it is the larger, or if the row's sum says so.
            CASE WHEN cached > input_tokens OR excess = cached + reasoned OR excess = cached AND excess <> reasoned
                THEN cached ELSE 0 END AS cached_apart,
            CASE WHEN reasoned > output_tokens OR excess IN (reasoned, cached + reasoned)
                THEN reasoned ELSE 0 END AS reasoned_apart,
            coalesce(cost_usd, input_cost_usd + output_cost_usd) AS logged_usd,
            {flag("failed")} OR coalesce(lower(error) NOT IN ({literals(sorted(cells.NO))}), false) AS failed,
            hash(concat_ws('/', {", ".join(name for name in PLAIN if name not in ("error", "call_id"))})) AS content
        FROM ({rows})"""
    shared = f"""
        file, call_id IS NULL AS anonymous, {", ".join(name for name in LABELS if name != "task")}, model, provider,
        coalesce(started_at, ended_at - to_microseconds((logged_ms * 1000)::BIGINT)) AS started_at,
        coalesce(ended_at, started_at + to_microseconds((logged_ms * 1000)::BIGINT)) AS ended_at,
        CASE WHEN started_at IS NULL OR ended_at IS NULL THEN coalesce(started_at, ended_at) END AS only_time,
        CASE WHEN logged_ms IS NOT NULL THEN logged_ms
            WHEN ended_at >= started_at THEN (epoch_us(ended_at) - epoch_us(started_at)) / 1000 END AS latency_ms,
        input_tokens + cached_apart AS input_tokens, output_tokens + reasoned_apart AS output_tokens,
        cache_read_tokens, coalesce(cache_write_tokens, cache_write_1h_tokens) AS cache_write_tokens,
        cache_write_1h_tokens, reasoning_tokens,
        greatest(excess - cached_apart - reasoned_apart, 0) AS unexplained_tokens,
        coalesce(batch, {flag("batch")}) AS batch, failed"""
    usage = "coalesce(input_tokens, output_tokens, total_tokens, logged_usd)"
    verdict = " OR ".join(f"{name} IS NOT NULL" for name in (*VERDICTS, "stop_reason", "item_state"))
    bare_call = f"coalesce(stage = 'generation', NOT ({verdict}))"
    if layout.table == "plain":
        return f"""
            SELECT {shared}, task, 0::UBIGINT AS trace, coalesce({_link("call_id")}, content) AS span,
                ended_at AS updated_at, logged_usd,
                {usage} IS NOT NULL OR model IS NOT NULL OR failed OR {bare_call} AS is_call
            FROM ({rows})"""
    span = "0" if layout.whole_trace else f"coalesce({_link('call_id')}, content)"
    unread = (
        f"WHEN {name} IS NULL AND t_{name} IS NOT NULL THEN '{name}'" for name in sorted(layout.guessed)
    )
    # Trace stores write 0 where they have no price. Only a table of the user's own means it.
    cost = "logged_usd" if layout.format == "table" else "nullif(logged_usd, 0)"
    call = flag("call") if "call" in layout.when else f"model IS NOT NULL OR failed OR {bare_call}"
    return f"""
        SELECT {shared}, task, {span}::UBIGINT AS span,
            coalesce(trace_id, run_id, call_id, content::VARCHAR) AS trace_id,
            coalesce({_link("trace_id")}, hash(task, run_id, CASE WHEN run_id IS NULL THEN {span} END)) AS trace,
            {"NULL" if layout.whole_trace else f"coalesce({_link('parent_id')}, 0)"}::UBIGINT AS parent,
            {_link("response_id")} AS response, name, trace_name, updated_at,
            CASE WHEN {flag("free")} THEN 0 ELSE {cost} END AS logged_usd,
            coalesce(input_tokens > 0 OR output_tokens > 0 OR total_tokens > 0 OR {cost} IS NOT NULL, false)
                AS has_usage,
            {"false" if layout.whole_trace else call} AS is_call,
            {flag("evaluator")} AS is_evaluator, {flag("repeat")} AS is_repeat,
            {"uncosted" if "_usage" in layout.paths else "0"}::TINYINT AS uncosted,
            CASE WHEN false THEN '' {" ".join(unread)} END AS unread
        FROM ({rows})"""


def _link(name: str) -> str:
    return f"CASE WHEN {name} IS NOT NULL THEN hash({name}) END"
