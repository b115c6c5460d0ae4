"""What was priced how, and what is doubtful about it."""

from typing import Any

from loopcalc.logs.database import Database
from loopcalc.logs.pricing import Lookup
from loopcalc.model.prices import Prices
from loopcalc.notes import Kind

FAR = 5
"""A logged cost that is this many times its tokens' price, or that much below it, is pointed out."""
SLOW_FAILURE_MS = 10_000
"""A call that failed only after so long had probably reached the model, and may have been billed."""
MAX_CHANGE = 1e6
MIN_BROKEN, OFTEN_BROKEN = 5, 0.02
"""So many attempts that end in an error, and this share of a task's rows, may be an outage."""

_FLAGS = {
    **{name: name for name in ("is_call", "unpriced", "completed", "summed")},
    "outside": "attempt ISNULL",
    "logged": "logged_usd NOTNULL",
    "undated": "second ISNULL",
    "has_tokens": "input_tokens + coalesce(output_tokens, 0) > 0 AND (output_tokens NOTNULL OR lookup ISNULL)",
    "open": "is_call AND ended_at ISNULL AND run_started_at NOTNULL",
    "unexplained": "unexplained_tokens > 0",
    "check": "NOT is_call AND timed AND stage = 'evaluation' AND run_started_at ISNULL",
    "far_above": f"logged_usd NOTNULL AND listed_usd > 0 AND usd > {FAR} * listed_usd",
    "far_below": f"logged_usd NOTNULL AND listed_usd > 0 AND usd < listed_usd / {FAR}",
    "low": "uncosted > 0 AND logged_usd > 0 AND NOT completed AND coalesce(usd < 0.99 * listed_usd, true)",
    "broke": "failed AND passed = false",
    "timed_out": f"failed AND usd = 0 AND logged_usd ISNULL AND latency_ms >= {SLOW_FAILURE_MS}",
}


def _groups(db: Database) -> list[dict[str, Any]]:
    """The rows that are alike in their flags. Those are grouped as the bits of one number, which is quicker."""
    bits = " + ".join(f"CASE WHEN {test} THEN {1 << at} ELSE 0 END" for at, test in enumerate(_FLAGS.values()))
    groups = db.records(f"""
        SELECT task, model, tier, lookup, unread_key, {bits} AS bits,
            count(*) AS rows, coalesce(sum(usd), 0) AS usd, coalesce(sum(listed_usd), 0) AS listed_usd,
            avg(input_tokens) AS input, avg(output_tokens) AS output
        FROM priced GROUP BY ALL""")
    return [group | {name: group["bits"] >> at & 1 for at, name in enumerate(_FLAGS)} for group in groups]


def account(db: Database, lookups: list[Lookup], prices: Prices) -> None:
    groups = _groups(db)

    def count(*flags: str, among: list[dict[str, Any]] = groups) -> int:
        return sum(group["rows"] for group in among if all(group[flag] for flag in flags))

    db.doubt(not count("is_call"), Kind.NO_CALLS)
    db.account("outside_loop", count("outside"), Kind.OUTSIDE_LOOP)
    # Some logs give no call an end.
    db.account("unfinished", count("open") * (count("open") < count("is_call")), Kind.NEVER_ENDED)
    lacking: dict[Kind, list[dict[str, Any]]] = {}
    for group in (group for group in groups if group["unpriced"]):
        kind = Kind.UNPRICED_MODEL if group["model"] else Kind.NO_MODEL
        kind = Kind.UNKNOWN_USAGE if group["unread_key"] else kind if group["has_tokens"] else Kind.NO_TOKENS
        lacking.setdefault(kind, []).append(group)
    for kind, some in sorted(lacking.items(), key=lambda pair: pair[0].name):
        models = [f"{each['model']}{f' ({tier})' if (tier := each['tier']) else ''}" for each in some if each["model"]]
        keys = [each["unread_key"] for each in some]
        db.account("unpriced", count(among=some), kind, models=models, keys=keys)
    tariffs = [(group, lookups[group["lookup"]].tariff) for group in groups if group["lookup"] is not None]
    computed = [
        (group, tariff) for group, tariff in tariffs if group["completed"] or not (group["logged"] or group["unpriced"])
    ]
    own = {tariff.own for _, tariff in computed if tariff}
    lists = [prices.file_name] * (True in own) + ([Prices().version] if False in own else [])
    db.assume(count(among=[group for group, _ in computed]), Kind.PRICED_FROM_TOKENS, lists=lists)
    db.assume(count("undated", among=[group for group, _ in computed]), Kind.UNDATED_CALLS)
    db.doubt(count("summed"), Kind.SUMMED_ROWS)
    db.assume(count("completed"), Kind.COSTS_COMPLETED)
    db.assume(count("unexplained"), Kind.PROBABLY_THINKING)
    db.assume(count("check"), Kind.CHECKS_IN_CODE)
    overruled = {group["model"] for group, tariff in tariffs if group["logged"] and tariff and tariff.own}
    db.doubt(overruled, Kind.LOGGED_COST_WINS, file=prices.file_name)
    by_task: dict[str, list[dict[str, Any]]] = {}
    for group in groups:
        by_task.setdefault(group["task"], []).append(group)
    for task in sorted(by_task):
        _doubt_prices(db, task, by_task[task], prices)


def _doubt_prices(db: Database, task: str, groups: list[dict[str, Any]], prices: Prices) -> None:
    spent = sum(group["usd"] for group in groups)

    def figures(some: list[dict[str, Any]], instead: float) -> dict[str, Any]:
        """Of these calls, if they had cost so much instead."""
        usd = sum(group["usd"] for group in some)
        change = (instead - usd) / spent if spent else MAX_CHANGE * (instead > 0)
        sizes = {"task": task, "lower": max(-change, 0), "higher": max(change, 0)}
        return sizes | {"usd": usd, "listed": instead, "models": [group["model"] for group in some]}

    unpriced = [group for group in groups if group["unpriced"] and group["model"]]
    db.doubt(_rows(unpriced), Kind.UNPRICED_CALLS, task, models=sorted({group["model"] for group in unpriced}))
    paid = _rows([group for group in groups if group["usd"]])
    some = [group for group in groups if group["timed_out"] and paid]
    db.doubt(_rows(some), Kind.TIMED_OUT, task, higher=_rows(some) / (paid or 1))
    some = [group for group in groups if group["broke"]]
    often = _rows(some) >= max(MIN_BROKEN, OFTEN_BROKEN * _rows(groups))
    db.doubt(
        often and _rows(some),
        Kind.BROKEN_ATTEMPTS,
        task,
        models=[each["model"] for each in some if each["model"]] or None,
    )
    for side in ("far_above", "far_below"):
        some = [group for group in groups if group[side]]
        db.doubt(_rows(some), Kind.COST_FAR_OFF, **figures(some, sum(group["listed_usd"] for group in some)))
    some = [group for group in groups if group["low"] and not (group["far_above"] or group["far_below"])]
    at_least = sum(max(group["listed_usd"], group["usd"]) for group in some)
    db.doubt(_rows(some), Kind.COSTS_MAY_BE_LOW, **figures(some, at_least))
    for model in sorted({group["model"] for group in groups if group["model"]} if prices.own else ()):
        some = [group for group in groups if group["model"] == model]
        for row in prices.near_misses(model):
            # At a call's mean size, so that a sum is not taken for one long call.
            means = ((one["rows"], one["input"] or 0, one["output"] or 0) for one in some)
            usd = sum(calls * float(prices.cost(row, input, output) or 0) for calls, input, output in means)
            db.doubt(row, Kind.PRICE_ROW_UNUSED, file=prices.file_name, **figures(some, usd))


def _rows(groups: list[dict[str, Any]]) -> int:
    return sum(group["rows"] for group in groups)
