"""The view ``priced``: each call with its cost, on its own day or at the prices of a day to come."""

import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from loopcalc.logs import rows
from loopcalc.logs.calls import PUBLIC
from loopcalc.logs.database import Database, literal, literals
from loopcalc.logs.fields import TOKENS
from loopcalc.model.prices import DAY_S, Prices, Rate, Tariff, charge

COST = "try_cast(usd AS DECIMAL(18, 12)) AS cost_usd, usd ISNULL OR usd >= 1e6 AS unpriced"
SELF_HOSTED = re.compile(r"ollama|vllm|llama[._]?cpp|lm_?studio|local|sglang", re.IGNORECASE)


class Lookup(NamedTuple):
    """A price that some calls were looked up under."""

    name: str
    tier: str | None
    when: datetime | None
    tariff: Tariff | None


class _Sql(str):
    """Arithmetic that writes itself down, so that ``charge`` serves SQL as it does arrays."""

    def _with(self, operator: str, other: object) -> _Sql:
        return _Sql(f"({self} {operator} {other})")

    def __add__(self, other: object) -> _Sql:
        return self._with("+", other)

    def __sub__(self, other: object) -> _Sql:
        return self._with("-", other)

    def __mul__(self, other: object) -> _Sql:
        return self._with("*", other)

    def __truediv__(self, other: object) -> _Sql:
        return self._with("/", other)


def _cost(whole: bool) -> str:
    """SQL for a call's cost: of all its tokens, or only of those that its logged cost has a line for."""
    input, output, read, write, hour, reasoning = (_Sql(f"coalesce({name}, 0)") for name in TOKENS)
    if whole:
        output += "unexplained_tokens"
    else:
        no_read, no_write, no_reasoning = (
            f"(uncosted & {bit} > 0)::INTEGER" for bit in (rows.CACHE_READS, rows.CACHE_WRITES, rows.REASONING)
        )
        input, output = input - read * no_read - write * no_write, output - reasoning * no_reasoning
        read, write = read - read * no_read, write - write * no_write
        hour, reasoning = hour - hour * no_write, reasoning - reasoning * no_reasoning
    return str(charge(Rate._make(map(_Sql, Rate._fields)), input, output, read, write, hour, reasoning))


def _name(prices: Prices, model: str, seller: str) -> str:
    """The model under its logged provider, if that lists it: instrumentation may name the wrong one."""
    sold = f"{seller}/{model}"
    return sold if seller and (SELF_HOSTED.search(seller) or prices.tariff(sold)) else model


def _at_list_price(db: Database, calls: str, prices: Prices, view: str) -> list[Lookup]:
    """Make a view of the calls with ``listed_usd``, the price of their tokens, and whether that is an ``own_price``.

    Each model is looked up once for each period in which its price cannot change. Slot -1 is today.
    """
    wanted = f"FROM ({calls}) WHERE is_call AND model NOTNULL"
    days = db.rows(f"SELECT DISTINCT model, seller, tier, second // {DAY_S} {wanted}")
    steady = {(model, seller): _name(prices, model, seller) for model, seller, *_ in days}
    seconds = {key: prices.steady_s(name) for key, name in steady.items()}
    lookups, rates = [], []
    for model, seller, tier, day in days:
        name, step = steady[model, seller], seconds[model, seller]
        for slot in [-1] if day is None else range(day * DAY_S // step, (day + 1) * DAY_S // step):
            when = None if slot < 0 else datetime.fromtimestamp(slot * step, UTC)
            lookups.append(Lookup(name, tier, when, tariff := prices.tariff(name, when, tier)))
            if tariff:
                bounds = pairwise([-1, *(rate.above_tokens for rate in tariff.rates[1:]), 1e18])
                key = model, seller, tier, slot, tariff.own
                rates += [(*key, *tokens, *rate) for tokens, rate in zip(bounds, tariff.rates, strict=True)]
    key_columns = {"of_model": "TEXT", "of_seller": "TEXT", "of_tier": "TEXT", "slot": "BIGINT", "own_price": "BOOL"}
    db.table(
        f"{view}_rates", key_columns | dict.fromkeys(("from_tokens", "upto_tokens", *Rate._fields), "DOUBLE"), rates
    )
    off_peak = "".join(
        f"WHEN model = {literal(model)} AND seller = {literal(seller)} THEN second // {step} "
        for (model, seller), step in seconds.items()
        if step < DAY_S
    )
    db.run(f"""
        CREATE TEMP VIEW {view} AS SELECT calls.* EXCLUDE (size), own_price,
            CASE WHEN input_tokens NOTNULL AND (output_tokens NOTNULL OR failed OR output_mtok = 0)
                AND input_tokens + coalesce(output_tokens, 0) > 0 AND unread_key ISNULL
                THEN {_cost(True)} END AS listed_usd,
            CASE WHEN uncosted > 0 THEN {_cost(False)} END AS lined_usd
        -- A day's total is many calls, none of them known to be long.
        FROM (SELECT *, if(summed, 0, input_tokens) AS size FROM ({calls})) AS calls LEFT JOIN (
            SELECT *, hash(of_model, of_seller, of_tier, slot) AS key FROM {view}_rates
        ) ON key = hash(model, seller, tier, coalesce(CASE {off_peak} WHEN true THEN second // {DAY_S} END, -1))
            AND size > from_tokens AND size <= upto_tokens""")
    return lookups


def _as_spent(db: Database, calls: str, prices: Prices, view: str) -> list[Lookup]:
    lookups = _at_list_price(db, calls, prices, "listed")
    db.run(f"""
        CREATE TEMP VIEW {view} AS SELECT *,
            -- A logged cost is added to only where it is just what the rates give without the missing lines.
            CASE WHEN uncosted > 0 THEN (abs(logged_usd - lined_usd) <= 0.005 * logged_usd AND listed_usd > lined_usd)
                IS TRUE ELSE false END AS completed,
            CASE WHEN NOT is_call THEN 0 WHEN logged_usd NOTNULL AND NOT completed THEN logged_usd
                WHEN failed AND coalesce(input_tokens, 0) + coalesce(output_tokens, 0) = 0 THEN 0
                ELSE listed_usd END AS usd,
            {COST}
        FROM listed""")
    return lookups


def as_spent(db: Database, prices: Prices) -> list[Lookup]:
    """Make ``priced`` and the users' ``calls``, in which money already spent keeps the price of its day."""
    lookups = _as_spent(db, "FROM logged", prices, "priced")
    _for_users(db)
    return lookups


def _for_users(db: Database) -> None:
    db.run(f"""CREATE TEMP VIEW calls AS SELECT * REPLACE (stage::VARCHAR AS stage) FROM (
        SELECT {", ".join(PUBLIC)}, {COST}
        FROM priced)""")


def changed_by(day: datetime, lookups: list[Lookup], prices: Prices) -> bool:
    """Whether any logged call would have another price on this day."""

    def then(when: datetime | None) -> datetime:
        return datetime.combine(day, when.time(), UTC) if when else day

    return any(prices.tariff(name, then(when), tier) != tariff for name, tier, when, tariff in lookups)


def to_be_spent(db: Database, prices: Prices, day: datetime, task: str | None, swap: str | None, batch: bool) -> None:
    """Make ``priced`` as if the calls were made on this day, each at its own hour, and perhaps by another model.

    A logged cost moves with its model's list price, so a discount that it has is kept.
    """
    _as_spent(db, f"FROM logged WHERE {'true' if task is None else f'task = {literal(task)}'}", prices, "spent")
    swapped = "false"
    if swap:
        other = prices.tariff(swap, day)
        logged = db.rows("SELECT DISTINCT model, seller FROM spent WHERE model NOTNULL")
        listed = {model: prices.tariff(_name(prices, model, seller), day) for model, seller in logged}
        kept = [
            model
            for model, tariff in listed.items()
            if model.lower() == swap.lower() or "embed" in model.lower() or (tariff and tariff == other)
        ]
        swapped = f"""stage = 'generation' AND attempt NOTNULL AND tier IS DISTINCT FROM 'free'
            AND coalesce(model, '') NOT IN ({literals([*kept, swap])})
            AND NOT (failed AND usd IS NOT DISTINCT FROM 0)"""
    midnight = int(day.timestamp()) // DAY_S * DAY_S
    calls = f"""
        SELECT * EXCLUDE (own_price, listed_usd, lined_usd) REPLACE (
            if(swapped, {literal(swap)}, model) AS model, if(swapped, '', seller) AS seller,
            if(swapped, {"'batch'" if batch else "if(tier = 'batch', tier, NULL)"}, tier) AS tier,
            {midnight} + coalesce(second % {DAY_S}, {DAY_S // 2}) AS second), listed_usd AS listed_then
        FROM (SELECT *, is_call AND {swapped} AS swapped FROM spent)"""
    _at_list_price(db, calls, prices, "ahead")
    db.run("""CREATE TEMP VIEW priced AS SELECT * REPLACE (CASE WHEN swapped THEN listed_usd
        WHEN listed_then > 0 AND listed_usd NOTNULL THEN usd * (listed_usd / listed_then)
        WHEN listed_usd > 0 THEN listed_usd ELSE usd END AS usd) FROM ahead""")
    _for_users(db)
