"""The table ``calls``: plain and traced rows together, each with its price."""

from datetime import UTC, datetime
from typing import Any

import pandas as pd
from duckdb import SQLExpression

from loopcalc.model.prices import Prices, Rate, Tariff, charge
from loopcalc.readers.logs import langfuse
from loopcalc.readers.logs.database import Database, listed, literal
from loopcalc.readers.logs.fields import LABELS, TOKENS
from loopcalc.readers.table import TOTAL

PUBLIC = (*LABELS, "started_at", "ended_at", "latency_ms", "model", *TOKENS, "is_call", "failed")
# What only traces have, and its value in a plain log.
_OF_TRACES = {
    "timed": "is_call OR latency_ms IS NOT NULL",
    "uncosted": "0",
    "run_started_at": "NULL::TIMESTAMP",
    "run_ended_at": "NULL::TIMESTAMP",
    "of_whole_run": "false",
}
STORED = (*PUBLIC, "provider", "batch", "logged_usd", "unexplained_tokens", "only_time", *_OF_TRACES)
SELF_HOSTED = ("ollama", "vllm", "llama", "lmstudio", "lm_studio", "local", "sglang")


def settle_plain(db: Database) -> None:
    """Decide about the rows of a plain log that can only be told from their neighbours."""
    totals = db.value(f"""
        DELETE FROM plain WHERE task IN (SELECT task FROM plain GROUP BY task
            HAVING count(*) = 1 AND min(attempt) > 1 AND regexp_full_match(lower(task), {literal(TOTAL.pattern)}))""")
    db.account("skipped", totals, "rows of totals")
    # A bare verdict stands for its attempt's call, unless another row does.
    if db.value("SELECT count(*) FROM plain WHERE NOT is_call AND stage IS NULL"):
        db.run("""
            UPDATE plain SET is_call = true WHERE rowid IN (
                SELECT arg_max(rowid, (coalesce(latency_ms, -1), span)) FROM plain WHERE stage IS DISTINCT FROM 'evaluation'
                GROUP BY task, run_id, attempt HAVING NOT bool_or(is_call))""")


def create(db: Database, tables: list[str], prices: Prices) -> None:
    """Make the views ``priced``, which has the working columns too, and ``calls``."""
    plain = _OF_TRACES | {"stage": "coalesce(stage, 'generation')"}
    selects = {
        "plain": ", ".join(f"{plain.get(name, name)} AS {name}" for name in STORED),
        "traced": ", ".join(STORED),
    }
    db.run(f"""
        CREATE VIEW logged AS SELECT *, epoch_us(coalesce(started_at, ended_at)) // 1000000 AS second,
            coalesce(provider, '') AS seller
        FROM ({" UNION ALL ".join(f"SELECT {selects[table]} FROM {table}" for table in tables)})""")
    tariffs = _create_rates(db, prices)

    def cost(input: str, output: str, read: str, write: str, write_1h: str, reasoning: str) -> str:
        columns = Rate._make(map(SQLExpression, Rate._fields))  # type: ignore[arg-type]
        return str(charge(columns, *map(SQLExpression, (input, output, read, write, write_1h, reasoning))))

    input, output, read, write, write_1h, reasoning = (f"coalesce({name}, 0)" for name in TOKENS)
    full = cost(
        input, f"{output} + unexplained_tokens", read, write, f"least({write_1h}, {write})", reasoning
    )
    no_read, no_write, no_reasoning = (
        f"CASE WHEN uncosted & {bit} > 0 THEN {tokens} ELSE 0 END"
        for bit, tokens in (
            (langfuse.CACHE_READS, read),
            (langfuse.CACHE_WRITES, write),
            (langfuse.REASONING, reasoning),
        )
    )
    short = cost(
        f"{input} - {no_read} - {no_write}",
        f"{output} - {no_reasoning}",
        f"{read} - {no_read}",
        f"{write} - {no_write}",
        f"least({write_1h}, {write} - {no_write})",
        f"{reasoning} - {no_reasoning}",
    )
    db.run(f"""
        CREATE VIEW priced AS SELECT l.*, r.tariff,
            -- A logged cost is mended only where it is just what the rates give without the missing buckets.
            CASE WHEN uncosted > 0 THEN coalesce(abs(logged_usd - {short}) <= 0.005 * logged_usd, false)
                ELSE false END AS mended,
            CASE WHEN NOT is_call THEN 0 WHEN logged_usd IS NOT NULL AND NOT mended THEN logged_usd
                WHEN {input} + {output} = 0 THEN CASE WHEN failed THEN 0 END
                WHEN input_tokens IS NOT NULL AND (output_tokens IS NOT NULL OR failed OR output_mtok = 0)
                    THEN {full} END AS usd,
            try_cast(usd AS DECIMAL(18, 12)) AS cost_usd, cost_usd IS NULL AS unpriced
        FROM logged l LEFT JOIN steady s ON s.model = l.model AND s.seller = l.seller
        LEFT JOIN rates r ON r.name = s.name AND r.batch = l.batch AND r.slot = coalesce(second // s.seconds, -1)
            AND (input_tokens > above_tokens OR above_tokens = 0) AND input_tokens <= upto_tokens;
        CREATE VIEW calls AS SELECT {", ".join(name + "::VARCHAR AS stage" * (name == "stage") for name in PUBLIC)},
            cost_usd, unpriced FROM priced""")
    _account(db, tariffs, prices)


def _create_rates(db: Database, prices: Prices) -> list[Tariff]:
    """Look each model up once for each period in which its price cannot change."""
    wanted = "FROM logged WHERE is_call AND model IS NOT NULL AND (logged_usd IS NULL OR uncosted > 0)"
    names = {
        (model, seller): _name(prices, model, seller)
        for model, seller in db.rows(f"SELECT DISTINCT model, seller {wanted}")
    }
    steady = [(*key, name, prices.steady_s(name)) for key, name in names.items()]
    _table(db, "steady", "model VARCHAR, seller VARCHAR, name VARCHAR, seconds BIGINT", steady)
    slots = db.rows(f"""
        SELECT DISTINCT name, batch, coalesce(second // seconds, -1), seconds
        FROM (SELECT * {wanted}) JOIN steady USING (model, seller) ORDER BY ALL""")
    found = [
        (name, batch, slot, tariff)
        for name, batch, slot, seconds in slots
        if (
            tariff := prices.tariff(
                name, None if slot < 0 else datetime.fromtimestamp(slot * seconds, UTC), batch
            )
        )
    ]
    tariffs = {tariff: number for number, tariff in enumerate(dict.fromkeys(row[3] for row in found))}
    rates = [
        (name, batch, slot, tariffs[tariff], upto, *rate)
        for name, batch, slot, tariff in found
        for rate, upto in zip(
            tariff.rates, [*(rate.above_tokens for rate in tariff.rates[1:]), 1e18], strict=True
        )
    ]
    columns = ", ".join(f"{name} DOUBLE" for name in ("upto_tokens", *Rate._fields))
    _table(db, "rates", f"name VARCHAR, batch BOOL, slot BIGINT, tariff INTEGER, {columns}", rates)
    return list(tariffs)


def _name(prices: Prices, model: str, seller: str) -> str:
    """The model under its logged provider, if that one lists it. Instrumentation often names the wrong one."""
    sold = f"{seller}/{model}"
    hosted = any(word in seller.lower() for word in SELF_HOSTED)
    return sold if seller and (hosted or prices.tariff(sold)) else model


def _table(db: Database, name: str, columns: str, rows: list[Any]) -> None:
    db.run(f"CREATE TABLE {name} ({columns})")
    if rows:
        db.connection.from_df(pd.DataFrame(rows)).insert_into(name)


def _account(db: Database, tariffs: list[Tariff], prices: Prices) -> None:
    groups = db.connection.execute("""
        SELECT model, tariff, CASE WHEN NOT unpriced THEN ''
                WHEN input_tokens IS NULL OR output_tokens IS NULL OR input_tokens + output_tokens = 0 THEN 'tokens'
                WHEN model IS NULL THEN 'model' ELSE 'price' END AS lacks,
            count_if(is_call)::BIGINT AS calls, count_if(attempt IS NULL)::BIGINT AS outside,
            count_if(is_call AND started_at IS NOT NULL AND ended_at IS NULL AND run_started_at IS NOT NULL)::BIGINT
                AS open,
            count_if(is_call AND logged_usd IS NOT NULL AND NOT mended)::BIGINT AS logged,
            count_if(logged_usd IS NULL AND NOT unpriced AND tariff IS NOT NULL OR mended)::BIGINT AS computed,
            count_if(logged_usd IS NULL AND NOT unpriced AND tariff IS NOT NULL AND second IS NULL)::BIGINT AS undated,
            count_if(mended)::BIGINT AS mended, count_if(uncosted > 0 AND logged_usd > 0 AND NOT mended)::BIGINT AS low,
            count_if(unexplained_tokens > 0)::BIGINT AS unexplained,
            count_if(NOT is_call AND timed AND stage = 'evaluation' AND run_started_at IS NULL)::BIGINT AS checks
        FROM priced GROUP BY ALL""").df()
    total = groups.sum(numeric_only=True).to_dict()
    db.account(
        "outside_loop", int(total["outside"]), "rows in no attempt of a loop; their cost counts in the totals"
    )
    db.account("unfinished", int(total["open"]), "calls that never ended")
    for lacks, why in (
        ("price", "calls of a model without a price: {}. Add it to a price file"),
        ("model", "calls with tokens, but no model and no cost"),
        ("tokens", "calls with no cost, and not both input and output tokens"),
    ):
        some = groups[groups["lacks"] == lacks]
        db.account("unpriced", some["calls"].sum(), why.format(listed(some["model"].dropna())))
    used = groups[groups["computed"] > 0]
    sources = {tariffs[int(number)].own for number in used["tariff"]}
    names = " and ".join(
        prices.file_name if own else Prices().version for own in sorted(sources, reverse=True)
    )
    overruled = [
        model
        for model in groups[groups["logged"] > 0]["model"].dropna()
        if prices.own and (tariff := prices.tariff(model)) and tariff.own
    ]
    for name, sentence in {
        "computed": f"calls are priced from their tokens with {names}, each on its own date.",
        "undated": "of them have no time, and have today's price.",
        "mended": "calls had a logged cost that left out cached or reasoning tokens, which were added.",
        "low": "calls have a logged cost with no line for their cached or reasoning tokens, so it may be too low.",
        "unexplained": "calls have a total_tokens above input plus output, probably thinking. Where no cost is "
        "logged, the difference is priced as output.",
        "checks": "evaluation rows have no model, tokens or cost, and are taken to be checks in code that cost nothing.",
    }.items():
        db.assume(total[name], f"{int(total[name]):,} {sentence}")
    db.assume(
        overruled, f"The logged cost of {listed(overruled)} is used, not the price in {prices.file_name}."
    )
