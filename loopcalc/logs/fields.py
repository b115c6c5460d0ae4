"""The fields of a logged row, and the SQL that types and checks them for every format."""

from typing import TYPE_CHECKING, NamedTuple

from loopcalc.logs.database import literal, literals
from loopcalc.sheets import cells

if TYPE_CHECKING:
    from loopcalc.logs.mapping import Layout
    from loopcalc.logs.scans import Texts

MAX_ATTEMPTS = 10_000
MAX_TOKENS = 10**12
MAX_USD = 100_000
MAX_LATENCY = 10**10
MAX_NAME_CHARACTERS = 200

REQUIRED = ("task", "run_id", "attempt")
VERDICTS = ("passed", "score", "correct")
AUDIT = ("input_id", "item_id", "source_id", "item_state", "criteria_version", "answer_hash")
LABELS = (*REQUIRED, "stage", *VERDICTS, "stop_reason", *AUDIT)
TOKENS = tuple(
    f"{kind}_tokens" for kind in ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
)
TIMES = ("started_at", "ended_at", "timestamp", "latency_ms", "latency_s")
PLAIN = (
    *LABELS,
    *TIMES,
    "model",
    "provider",
    *TOKENS,
    "total_tokens",
    "cost_usd",
    "batch",
    "service_tier",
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
    "response_id",
    "usage",
)
# What only the shipped mappings have.
INNER = ("emitter", "finish_reason", "requests", "cost_lines", "sent_usage")
OBJECTS = ("usage", "older_usage", "cost_lines", "sent_usage")
SCORE = (
    "call_id",
    "trace_id",
    "span_id",
    "response_id",
    "name",
    "value",
    "label",
    "kind",
    "source",
    "timestamp",
    "updated_at",
)
FLAGS = ("call", "agent", "tool", "evaluator", "failed", "batch", "free", "repeat")
NUMERIC = ("count", "usd", "ms", "number")
STAGES = {
    "generation": ("generation", "generate", "generator", "gen"),
    "evaluation": ("evaluation", "evaluate", "evaluator", "eval", "judge"),
    "overhead": ("overhead",),
}
_TYPES = {"text": "VARCHAR", "time": "TIMESTAMP", "flag": "BOOL", "stage": "stage"} | dict.fromkeys(NUMERIC, "DOUBLE")
_NOTHING = literals(sorted({spell(word) for word in (*cells.BLANK, "none") for spell in (str, str.upper, str.title)}))


def kind(name: str) -> str:
    """How a field is read: as one of ``NUMERIC``, or a ``time``, ``flag``, ``stage`` or ``text``."""
    named = {
        "attempt": "count",
        "score": "number",
        "latency_s": "number",
        "latency_ms": "ms",
        "stage": "stage",
        "timestamp": "time",
    }
    named |= dict.fromkeys(("passed", "correct", "batch"), "flag")
    return named.get(name) or {"tokens": "count", "usd": "usd", "at": "time"}.get(name.split("_")[-1], "text")


def as_flag(text: str) -> str:
    yes, no = literals(sorted(cells.YES)), literals(sorted(cells.NO))
    return f"""CASE WHEN {text} IS NULL THEN NULL
        WHEN {text} = 'true' THEN true WHEN {text} = 'false' THEN false
        WHEN lower({text}) IN ({yes}) THEN true WHEN lower({text}) IN ({no}) THEN false END"""


class _Rule(NamedTuple):
    value: str
    """SQL for the value of the field's text."""
    advice: str = ""
    """What to say of text that gives none."""
    fits: str = "true"
    """SQL for whether the value, written ``{0}``, is in range."""


def _rule(name: str, layout: Layout) -> _Rule:
    text = f"t_{name}"
    if name in VERDICTS and name in layout.guessed:
        text = f"unlisted({text})"
    number = f"try_cast({text} AS DOUBLE)"
    match kind(name):
        case "count":
            most = MAX_ATTEMPTS if name == "attempt" else MAX_TOKENS
            # 1.000 may be a thousand.
            fits = f"{{0}} BETWEEN 0 AND {most} AND {{0}} = floor({{0}}) AND NOT suffix({text}, '.000')"
            return _Rule(number, f"is not a whole number from 0 to {most:,}.", fits)
        case "usd":
            return _Rule(number, f"is not an amount from 0 to {MAX_USD:,} dollars.", f"{{0}} BETWEEN 0 AND {MAX_USD}")
        case "number" if name == "score":
            return _Rule(number, "is not a number.", "isfinite({0})")
        case "ms" | "number":
            most = MAX_LATENCY // (1000 if name == "latency_s" else 1)
            return _Rule(number, f"is not a duration from 0 to {most:,}.", f"{{0}} BETWEEN 0 AND {most}")
        case "flag":
            return _Rule(as_flag(text), "is neither yes nor no.")
        case "stage":
            words = (
                f"WHEN lower({text}) IN ({literals(words)}) THEN '{stage}'::stage" for stage, words in STAGES.items()
            )
            exact = (f"WHEN {text} = '{stage}' THEN '{stage}'::stage" for stage in STAGES)
            return _Rule(f"CASE {' '.join([*exact, *words])} END", "is not generation, evaluation or overhead.")
        case "time" if name == "updated_at" or layout.table == "scores":
            # It only puts rows in order.
            return _Rule(f"coalesce(try_cast({text} AS TIMESTAMP), logged_time({text}))")
        case "time":
            return _Rule(f"logged_time({text})", "is not a time from 2000 to 2099. Write it like 2026-11-30 14:05:00.")
    if name == "task" and name in layout.guessed:
        # Some agent frameworks keep the prompt under this name.
        return _Rule(f"CASE WHEN strlen({text}) <= {MAX_NAME_CHARACTERS} THEN tidy({text}) END")
    if name in REQUIRED:
        return _Rule(f"tidy({text})")
    if name in ("trace_name", "name", "emitter", *OBJECTS) or name.startswith("_"):
        return _Rule(text)
    value = f"tidy({text})" if layout.table == "plain" else text
    return _Rule(f"CASE WHEN strlen({text}) <= 7 AND {text} IN ({_NOTHING}) THEN NULL ELSE {value} END")


def _value(name: str, layout: Layout) -> str:
    value, _, fits = _rule(name, layout)
    return f"CASE WHEN {fits.format(value)} THEN {value} END" if name in layout.guessed else value


SETUP = r"""
CREATE TYPE stage AS ENUM ('generation', 'evaluation', 'overhead');
-- A column of scores holds lists.
CREATE MACRO unlisted(x) AS CASE WHEN prefix(x, '[') THEN trim(x, '[]"') ELSE x END;
CREATE MACRO tidy(x) AS CASE
    WHEN x IS NULL OR x >= '!' AND NOT suffix(x, ' ') AND strlen(x) = length(x) THEN x
    ELSE nullif(nfc_normalize(regexp_replace(replace(x, chr(160), ' '), '^[\s\pZ]+|[\s\pZ]+$', '', 'g')), '')
END;
-- A number is a spreadsheet's count of days, or the seconds, ms, us or ns since 1970.
CREATE MACRO counted_time(n) AS make_timestamp(try_cast(CASE
    WHEN n < 1e5 THEN round((n - 25569) * 864e5) * 1e3 WHEN n < 1e10 THEN n * 1e6 WHEN n < 1e13 THEN n * 1e3
    WHEN n < 1e16 THEN n WHEN n < 5e18 THEN n / 1e3
END AS BIGINT));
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


def typed(texts: Texts, layout: Layout) -> str:
    """Beside each ``t_field`` of a query, the field itself; NULL for the fields that it lacks."""
    names = dict.fromkeys([*(SCORE if layout.table == "scores" else (*SPAN, *INNER)), *texts.present])
    values = (_value(name, layout) if name in texts.present else f"NULL::{_TYPES[kind(name)]}" for name in names)
    return f"SELECT *, {', '.join(map('{} AS {}'.format, values, names, strict=True))} FROM ({texts.query})"


def checks(texts: Texts, layout: Layout) -> list[tuple[str, str, str]]:
    """Over ``typed``: a field, when it is wrong, and SQL for what to say."""
    found = []
    for name in texts.present:
        _, advice, fits = _rule(name, layout)
        if advice and name not in layout.guessed:
            message = f"'''' || left(t_{name}, 40) || {literal(chr(39) + ' ' + advice)}"
            found.append((name, f"t_{name} IS NOT NULL AND ({name} IS NULL OR NOT ({fits.format(name)}))", message))
    if layout.table == "plain":
        empty = {"task": "task", "run_id": "run_id", "attempt": "coalesce(t_attempt, if(stage = 'overhead', '', NULL))"}
        found += [(name, f"{value} IS NULL", "'this is empty.'") for name, value in empty.items()]
        found.append(("ended_at", "ended_at < started_at", "'this is before started_at. Are they swapped?'"))
    elif layout.table == "spans" and not layout.is_own:
        name = "trace_id" if layout.whole_trace else "call_id"
        found.append((name, f"{name} IS NULL", "'this is empty.'"))
        if layout.format == "Langfuse" and not layout.whole_trace:
            found.append(("started_at", "t_started_at IS NULL", "'this is empty. Is the row a score?'"))
    return found
