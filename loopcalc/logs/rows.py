"""From typed fields to stored rows, in which times and tokens mean the same for every format."""

from loopcalc.logs import langfuse
from loopcalc.logs.database import literals
from loopcalc.logs.fields import LABELS, PLAIN, TOKENS, VERDICTS
from loopcalc.logs.mapping import Layout
from loopcalc.sheets import cells

_TOKENS = {name: name for name in TOKENS} | {
    "input_tokens": "input_tokens + cached_apart",
    "output_tokens": "output_tokens + reasoned_apart",
    "cache_write_tokens": "written",
    "unexplained_tokens": "greatest(excess - cached_apart - reasoned_apart, 0)",
}
_HAS_OUTCOME = " OR ".join(f"{name} IS NOT NULL" for name in (*VERDICTS, "stop_reason", "item_state"))
_IS_CALL = f"model IS NOT NULL OR failed OR coalesce(stage = 'generation', NOT ({_HAS_OUTCOME}))"
_TOOK_TIME = "stage IS NULL AND (logged_ms IS NOT NULL OR (ended_at > started_at) IS TRUE)"


def stored(rows: str, layout: Layout) -> str:
    """Over ``fields.typed``: the columns of the layout's table.

    Ids that only link rows become 64-bit hashes, ``trace`` and ``span``.
    """
    if layout.table == "scores":
        return f"""
            SELECT file, {_link("trace_id")} AS trace, {_link("span_id")} AS target,
                {_link("response_id")} AS response, false AS anonymous,
                coalesce({_link("call_id")}, hash(span_id, response_id, name, updated_at, value, label))
                    AS span, updated_at, name, lower(kind) AS kind, value, label
            FROM ({rows})"""
    shared = f"""
        file, call_id IS NULL AS anonymous, attempt::INTEGER AS attempt,
        {", ".join(name for name in LABELS if name != "attempt")}, model, provider,
        coalesce(started_at, ended_at - to_microseconds((logged_ms * 1000)::BIGINT)) AS started_at,
        coalesce(ended_at, started_at + to_microseconds((logged_ms * 1000)::BIGINT)) AS ended_at,
        CASE WHEN started_at IS NULL OR ended_at IS NULL THEN coalesce(started_at, ended_at) END AS only_time,
        CASE WHEN logged_ms IS NOT NULL THEN logged_ms WHEN ended_at >= started_at
            THEN (epoch_us(ended_at) - epoch_us(started_at)) / 1000 END AS latency_ms,
        {", ".join(f"({value})::INTEGER AS {name}" for name, value in _TOKENS.items())},
        coalesce(batch, {_flag("batch", layout)}) AS batch, failed"""
    own = _span_columns(layout) if layout.table == "spans" else _plain_columns()
    return f"SELECT {shared}, {own} FROM ({_reconciled(rows, layout)})"


def _reconciled(rows: str, layout: Layout) -> str:
    content = ", ".join(name for name in PLAIN if name not in ("error", "call_id"))
    no_error = literals(sorted(cells.NO))
    return f"""
        SELECT *, coalesce(cache_write_tokens, cache_write_1h_tokens) AS written,
            coalesce(cache_read_tokens, 0) + coalesce(written, 0) AS cached,
            coalesce(reasoning_tokens, 0) AS reasoned, total_tokens - input_tokens - output_tokens AS excess,
            -- A detail was logged apart from its total if it is the larger, or if the row's sum says so.
            CASE WHEN cached > input_tokens OR excess = cached + reasoned
                OR excess = cached AND excess <> reasoned THEN cached ELSE 0 END AS cached_apart,
            CASE WHEN reasoned > output_tokens OR excess IN (reasoned, cached + reasoned)
                THEN reasoned ELSE 0 END AS reasoned_apart,
            coalesce(latency_ms, latency_s * 1000) AS logged_ms,
            coalesce(cost_usd, input_cost_usd + output_cost_usd) AS logged_usd,
            {_flag("failed", layout)} OR coalesce(lower(error) NOT IN ({no_error}), false) AS failed,
            CASE WHEN call_id IS NULL THEN hash({content}) END AS content
        FROM ({langfuse.with_buckets_added(rows) if "_usage" in layout.paths else rows})"""


def _plain_columns() -> str:
    return f"""
        0::UBIGINT AS trace, coalesce({_link("call_id")}, content) AS span, ended_at AS updated_at,
        coalesce(input_tokens, output_tokens, total_tokens, logged_usd) IS NOT NULL OR {_IS_CALL} AS is_call,
        logged_usd"""


def _span_columns(layout: Layout) -> str:
    """Span 0 is the trace itself, and the parent of its roots."""
    span = f"coalesce({_link('call_id')}, content)"
    parent = "if(parent_id IS NULL OR parent_id = call_id, 0, hash(parent_id))"
    call = _flag("call", layout) if "call" in layout.when else f"{_IS_CALL} OR {_TOOK_TIME}"
    if layout.whole_trace:
        span, parent, call = "0", "NULL", "false"
    unread = (f"WHEN {name} IS NULL AND t_{name} IS NOT NULL THEN '{name}'" for name in sorted(layout.guessed))
    # Trace stores write 0 where they have no price. Only a table of the user's own means it.
    cost = "logged_usd" if layout.format == "table" else "nullif(logged_usd, 0)"
    return f"""
        {span}::UBIGINT AS span, {parent}::UBIGINT AS parent, {_link("response_id")} AS response,
        coalesce({_link("trace_id")}, hash(task, run_id, if(run_id IS NULL, {span}, NULL))) AS trace,
        coalesce(trace_id, run_id, call_id, content::VARCHAR) AS trace_id, name, trace_name, updated_at,
        CASE WHEN {_flag("free", layout)} THEN 0 ELSE {cost} END AS logged_usd,
        (input_tokens > 0 OR output_tokens > 0 OR total_tokens > 0 OR {cost} >= 0) IS TRUE AS has_usage,
        {call} AS is_call, {_flag("evaluator", layout)} AS is_evaluator,
        {_flag("repeat", layout)} AS is_repeat,
        {"uncosted" if "_usage" in layout.paths else "0"}::TINYINT AS uncosted,
        CASE WHEN false THEN '' {" ".join(unread)} END AS unread"""


def _flag(name: str, layout: Layout) -> str:
    tests = (f"lower(t_{field}) IN ({literals(words)})" for field, words in layout.when.get(name, {}).items())
    return f"coalesce({' OR '.join(tests) or 'false'}, false)"


def _link(name: str) -> str:
    return f"CASE WHEN {name} IS NOT NULL THEN hash({name}) END"
