"""What was priced how, and what is doubtful about it."""

from typing import Any

from loopcalc.logs.database import Database
from loopcalc.logs.tally import Groups, by_task, count
from loopcalc.model.prices import Prices
from loopcalc.notes import Kind

MAX_CHANGE = 1e6
MIN_BROKEN, OFTEN_BROKEN = 5, 0.02
"""So many attempts that end in an error, and this share of a task's rows, may be an outage."""


def account(db: Database, groups: Groups, prices: Prices) -> None:
    db.doubt(not count(groups, "is_call"), Kind.NO_CALLS)
    db.account("outside_loop", count(groups, "outside"), Kind.OUTSIDE_LOOP)
    # Some logs give no call an end.
    db.account(
        "unfinished", count(groups, "open") * (count(groups, "open") < count(groups, "is_call")), Kind.NEVER_ENDED
    )
    lacking: dict[Kind, Groups] = {}
    for group in (group for group in groups if group["unpriced"]):
        kind = Kind.UNPRICED_MODEL if group["model"] else Kind.NO_MODEL
        kind = Kind.UNKNOWN_USAGE if group["unread_key"] else kind if group["has_tokens"] else Kind.NO_TOKENS
        lacking.setdefault(kind, []).append(group)
    for kind, some in sorted(lacking.items(), key=lambda pair: pair[0].name):
        models = [f"{each['model']}{f' ({tier})' if (tier := each['tier']) else ''}" for each in some if each["model"]]
        keys = [each["unread_key"] for each in some]
        db.account("unpriced", count(some), kind, models=models, keys=keys)
    listed = [group for group in groups if group["listed"]]
    computed = [group for group in listed if group["completed"] or not (group["logged"] or group["unpriced"])]
    own = {group["own_price"] for group in computed}
    lists = [prices.file_name] * (True in own) + ([Prices().version] if False in own else [])
    db.assume(count(computed), Kind.PRICED_FROM_TOKENS, lists=lists)
    db.assume(count(computed, "undated"), Kind.UNDATED_CALLS)
    db.doubt(count(groups, "summed"), Kind.SUMMED_ROWS)
    db.assume(count(groups, "completed"), Kind.COSTS_COMPLETED)
    db.assume(count(groups, "unexplained"), Kind.PROBABLY_THINKING)
    db.assume(count(groups, "check"), Kind.CHECKS_IN_CODE)
    overruled = {group["model"] for group in listed if group["logged"] and group["own_price"]}
    db.doubt(overruled, Kind.LOGGED_COST_WINS, file=prices.file_name)
    for task, some in by_task(groups).items():
        _doubt_prices(db, task, some, prices)


def _doubt_prices(db: Database, task: str, groups: Groups, prices: Prices) -> None:
    spent = sum(group["usd"] for group in groups)

    def figures(some: Groups, instead: float) -> dict[str, Any]:
        """Of these calls, if they had cost so much instead."""
        usd = sum(group["usd"] for group in some)
        change = (instead - usd) / spent if spent else MAX_CHANGE * (instead > 0)
        sizes = {"task": task, "lower": max(-change, 0), "higher": max(change, 0)}
        return sizes | {"usd": usd, "listed": instead, "models": [group["model"] for group in some]}

    unpriced = [group for group in groups if group["unpriced"] and group["model"]]
    db.doubt(count(unpriced), Kind.UNPRICED_CALLS, task, models=sorted({group["model"] for group in unpriced}))
    paid = count([group for group in groups if group["usd"]])
    some = [group for group in groups if group["timed_out"] and paid]
    db.doubt(count(some), Kind.TIMED_OUT, task, higher=count(some) / (paid or 1))
    some = [group for group in groups if group["broke"]]
    often = count(some) >= max(MIN_BROKEN, OFTEN_BROKEN * count(groups))
    db.doubt(
        often and count(some),
        Kind.BROKEN_ATTEMPTS,
        task,
        models=[each["model"] for each in some if each["model"]] or None,
    )
    for side in ("far_above", "far_below"):
        some = [group for group in groups if group[side]]
        db.doubt(count(some), Kind.COST_FAR_OFF, **figures(some, sum(group["listed_usd"] for group in some)))
    some = [group for group in groups if group["low"] and not (group["far_above"] or group["far_below"])]
    at_least = sum(max(group["listed_usd"], group["usd"]) for group in some)
    db.doubt(count(some), Kind.COSTS_MAY_BE_LOW, **figures(some, at_least))
    for model in sorted({group["model"] for group in groups if group["model"]} if prices.own else ()):
        some = [group for group in groups if group["model"] == model]
        for row in prices.near_misses(model):
            # At a call's mean size, so that a sum is not taken for one long call.
            sums = ((one["rows"], one["input_tokens"] or 0, one["output_tokens"] or 0) for one in some)
            usd = sum(
                calls * float(prices.cost(row, input / calls, output / calls) or 0) for calls, input, output in sums
            )
            db.doubt(row, Kind.PRICE_ROW_UNUSED, file=prices.file_name, **figures(some, usd))
