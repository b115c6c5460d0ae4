"""From typed fields to stored rows, in which times and costs mean the same for every format."""

from collections.abc import Collection

from loopcalc.logs.database import literals
from loopcalc.logs.fields import AUDIT, LABELS, MAX_USD, PLAIN, REQUIRED, TOKENS, VERDICTS
from loopcalc.logs.mapping import CALLS, Layout
from loopcalc.model.usage import TIERS
from loopcalc.sheets import cells

CACHE_READS, CACHE_WRITES, REASONING = 1, 2, 4
"""The bits of ``uncosted``: kinds of token that a logged cost has no line for."""
_LINES = {CACHE_READS: "cached|cache_?read", CACHE_WRITES: "creation|write", REASONING: "reason|thought"}

_COUNTS = (*TOKENS, "total_tokens")
_USUAL = (*REQUIRED, "stage", "passed", "started_at", "latency_ms", "model", *TOKENS[:2])
_HAS_OUTCOME = " OR ".join(f"{name} IS NOT NULL" for name in (*VERDICTS, "stop_reason", "item_state"))
_IS_CALL = f"model IS NOT NULL OR failed OR coalesce(stage = 'generation', NOT ({_HAS_OUTCOME}))"
_TOOK_TIME = "stage IS NULL AND (logged_ms IS NOT NULL OR (ended_at > started_at) IS TRUE)"
_SUMMED = """requests NOTNULL OR coalesce(run_id, trace_id, call_id) ISNULL AND logged_ms ISNULL
    AND (started_at = started_at::DATE) IS TRUE"""
# Most plain logs have few of these, and each column takes time and memory. With the fields that each is made of.
_SPARSE = {name: {name} for name in ("score", "correct", "stop_reason", "provider", *AUDIT, *_COUNTS[2:])} | {
    "tier": {"batch", "service_tier"},
    "shape": {"usage"},
    "usage": {"usage"},
}


def stored(rows: str, layout: Layout, present: Collection[str]) -> str:
    """Over ``fields.typed``: the columns of the layout's table.

    Ids that only link rows become 64-bit hashes, ``trace`` and ``span``.
    """
    if layout.table == "scores":
        return f"""
            SELECT file, {_link("trace_id")} AS trace, {_link("span_id")} AS target,
                {_link("response_id")} AS response, false AS anonymous,
                coalesce({_link("call_id")}, hash(span_id, response_id, name, updated_at, value, label))
                    AS span, updated_at, name, lower(kind) AS kind, value, label,
                coalesce(timestamp, updated_at) AS made_at, lower(source) IN ('annotation', 'human', 'app') AS by_person
            FROM ({rows})"""
    columns = {name: name for name in ("file", *LABELS, "model", "provider", "failed", "logged_usd", "usage")} | {
        **{name: f"{name}::BIGINT" for name in _COUNTS},
        "attempt": "attempt::INTEGER",
        "anonymous": "call_id IS NULL",
        "started_at": "coalesce(started_at, ended_at - to_microseconds((logged_ms * 1000)::BIGINT))",
        "ended_at": "coalesce(ended_at, started_at + to_microseconds((logged_ms * 1000)::BIGINT))",
        "only_time": "CASE WHEN started_at IS NULL OR ended_at IS NULL THEN coalesce(started_at, ended_at) END",
        "latency_ms": """CASE WHEN logged_ms IS NOT NULL THEN logged_ms WHEN ended_at >= started_at
            THEN (epoch_us(ended_at) - epoch_us(started_at)) / 1000 END""",
        "tier": f"""CASE WHEN {_flag("free", layout)} THEN 'free' WHEN coalesce(batch, {_flag("batch", layout)})
            THEN 'batch' WHEN lower(service_tier) IN ({literals(TIERS)}) THEN lower(service_tier) END""",
        "shape": "CASE WHEN usage IS NOT NULL THEN hash(json_structure(usage)) END",
    }
    columns |= {"stamped": "nullif(stamped, false)"} if "timestamp" in present else {}
    if layout.table == "spans":
        columns |= _span_columns(layout)
    else:
        unneeded = [name for name, fields in _SPARSE.items() if fields.isdisjoint(present) and "usage" not in present]
        columns = {name: value for name, value in columns.items() if name not in unneeded} | {
            "span": f"coalesce({_link('call_id')}, content)",
            "is_call": f"coalesce(input_tokens, output_tokens, total_tokens, logged_usd) NOTNULL OR usage NOTNULL "
            f"OR {_IS_CALL}",
        }
    stamped = "timestamp NOTNULL AND started_at ISNULL AND ended_at ISNULL"
    # The columns that a file lacks cost no time for as long as they come first.
    content = ", ".join(sorted({*PLAIN, "usage"} - {"error", "call_id"}, key=lambda name: (name in _USUAL, name)))
    lines = """json_transform(object_in(cost_lines), '"MAP(VARCHAR, DOUBLE)"')"""
    of_lines = f"coalesce({lines}['total'], list_sum(map_values({lines})))"
    return f"""
        SELECT {", ".join(f"{value} AS {name}" for name, value in columns.items())} FROM (
            SELECT * REPLACE (if({stamped}, timestamp, started_at) AS started_at), {stamped} AS stamped,
                coalesce(latency_ms, latency_s * 1000) AS logged_ms,
                CASE WHEN cost_usd > 0 THEN cost_usd WHEN cost_lines <> '{{}}' THEN {of_lines}
                    ELSE coalesce(cost_usd, input_cost_usd + output_cost_usd) END AS logged_usd,
                {_flag("failed", layout)} OR coalesce(lower(error) NOT IN ({literals(sorted(cells.NO))}), false)
                    AS failed,
                CASE WHEN call_id IS NULL THEN hash({content}) END AS content
            FROM ({rows}))"""


def _span_columns(layout: Layout) -> dict[str, str]:
    """Span 0 is the trace itself, and the parent of its roots."""
    span = f"coalesce({_link('call_id')}, content)"
    parent = "if(parent_id IS NULL OR parent_id = call_id, 0, hash(parent_id))"
    call = _flag("call", layout) if "call" in layout.when else f"{_IS_CALL} OR {_TOOK_TIME}"
    if layout.whole_trace:
        span, parent, call = "0", "NULL", "false"
    unread = (f"WHEN {name} IS NULL AND t_{name} IS NOT NULL THEN '{name}'" for name in sorted(layout.guessed))
    # Trace stores write 0 where they have no price. Only a log of the user's own means it.
    least = 0 if layout.is_own else 1e-12
    cost = f"if(logged_usd BETWEEN {least} AND {MAX_USD}, logged_usd, NULL)"
    lacking = " + ".join(f"if(regexp_matches(cost_lines, '(?i){line}'), 0, {bit})" for bit, line in _LINES.items())
    return {
        "span": f"{span}::UBIGINT",
        "parent": f"{parent}::UBIGINT",
        "response": _link("response_id"),
        # Some local servers number their responses, and a number proves nothing.
        "identifies": "strlen(response_id) >= 16",
        "trace": f"coalesce({_link('trace_id')}, hash(task, run_id, if(run_id IS NULL, {span}, NULL)))",
        "trace_id": "coalesce(trace_id, run_id, call_id, content::VARCHAR)",
        **{name: name for name in ("name", "trace_name", "updated_at")},
        # Calls that name no run may be retries and checks, so none of them is an item of its own.
        "stage": "if(coalesce(run_id, trace_id) ISNULL, 'overhead'::stage, stage)"
        if layout.format == CALLS
        else "stage",
        "emitter": f"hash('{layout.format}', emitter)",
        "logged_usd": f"CASE WHEN {_flag('free', layout)} THEN 0 ELSE {cost} END",
        "has_usage": f"""CASE WHEN {cost} >= 0 OR input_tokens > 0 OR output_tokens > 0 OR total_tokens > 0 THEN true
            ELSE regexp_matches(usage, ':\\s*"?[1-9]') IS TRUE END""",
        "is_call": call,
        **{f"is_{flag}": _flag(flag, layout) for flag in ("agent", "tool", "evaluator", "repeat")},
        "asks_for_tool": "regexp_matches(finish_reason, '(?i)tool|function')",
        "summed": _SUMMED if layout.is_own else "false",
        "estimated": "failed AND coalesce(sent_usage, '{}') = '{}'" if layout.estimates_usage else "false",
        "uncosted": f"""CASE WHEN cost_lines IS NULL OR NOT regexp_matches(usage, '(?i)cach|reason|thought') THEN 0
            ELSE {lacking} END::TINYINT""",
        "unread": f"CASE WHEN false THEN '' {' '.join(unread)} END",
    }


def _flag(name: str, layout: Layout) -> str:
    tests = (f"lower(t_{field}) IN ({literals(words)})" for field, words in layout.when.get(name, {}).items())
    return f"coalesce({' OR '.join(tests) or 'false'}, false)"


def _link(name: str) -> str:
    return f"CASE WHEN {name} IS NOT NULL THEN hash({name}) END"
