"""One pass over a log's priced rows, which its totals and its notes on prices are both made from."""

from collections import defaultdict
from typing import Any

from loopcalc.logs.database import Database
from loopcalc.logs.log import Totals

FAR = 5
"""A logged cost that is this many times its tokens' price, or that much below it, is pointed out."""
SLOW_FAILURE_MS = 10_000
"""A call that failed only after so long had probably reached the model, and may have been billed."""

type Groups = list[dict[str, Any]]

_TOKENS = tuple(name for name in Totals.__annotations__ if name.endswith("_tokens"))
_FLAGS = {
    **{name: name for name in ("is_call", "failed", "unpriced", "completed", "summed", "own_price")},
    "listed": "own_price NOTNULL",
    "outside": "attempt ISNULL",
    "logged": "logged_usd NOTNULL",
    "undated": "second ISNULL",
    "has_tokens": "input_tokens + coalesce(output_tokens, 0) > 0 AND (output_tokens NOTNULL OR own_price ISNULL)",
    "open": "is_call AND ended_at ISNULL AND run_started_at NOTNULL",
    "unexplained": "unexplained_tokens > 0",
    "check": "NOT is_call AND timed AND stage = 'evaluation' AND run_started_at ISNULL",
    "far_above": f"logged_usd NOTNULL AND listed_usd > 0 AND usd > {FAR} * listed_usd",
    "far_below": f"logged_usd NOTNULL AND listed_usd > 0 AND usd < listed_usd / {FAR}",
    "low": "uncosted > 0 AND logged_usd > 0 AND NOT completed AND coalesce(usd < 0.99 * listed_usd, true)",
    "broke": "failed AND passed = false",
    "timed_out": f"failed AND usd = 0 AND logged_usd ISNULL AND latency_ms >= {SLOW_FAILURE_MS}",
}


def groups(db: Database) -> Groups:
    """The rows that are alike in their flags. Those are grouped as the bits of one number, which is quicker."""
    bits = " + ".join(f"CASE WHEN {test} THEN {1 << at} ELSE 0 END" for at, test in enumerate(_FLAGS.values()))
    found = db.records(f"""
        SELECT *, hash(model) AS model_key FROM (
            SELECT task, model, tier, unread_key, {bits} AS bits, count(*) AS rows, sum(cost_usd) AS cost_usd,
                coalesce(sum(usd), 0) AS usd, coalesce(sum(listed_usd), 0) AS listed_usd,
                {", ".join(f"sum({name}) AS {name}" for name in _TOKENS)}
            FROM priced GROUP BY ALL)""")
    return [group | {name: group["bits"] >> at & 1 for at, name in enumerate(_FLAGS)} for group in found]


def by_task(groups: Groups) -> dict[str, Groups]:
    """In the order of the tasks' names."""
    found = defaultdict(list)
    for group in groups:
        found[group["task"]].append(group)
    return dict(sorted(found.items()))


def count(groups: Groups, *flags: str) -> int:
    """The rows that have all these flags."""
    return sum(group["rows"] for group in groups if all(group[flag] for flag in flags))


def totals(groups: Groups) -> Totals:
    calls = [group for group in groups if group["is_call"]]

    def total(name: str) -> Any:
        known = [group[name] for group in calls if group[name] is not None]
        return sum(known) if known else None

    unpriced = count(calls, "unpriced")
    # Calls that failed for nothing do not make a cost of 0 out of one that is unknown.
    some_paid = any(not (group["unpriced"] or group["failed"]) for group in calls)
    return Totals(
        calls=count(calls),
        **{name: total(name) for name in _TOKENS},
        cost_usd=float(total("cost_usd")) if calls and (some_paid or not unpriced) else None,
        unpriced_calls=unpriced,
        failed_calls=count(calls, "failed"),
    )
