"""The table ``calls``: plain and traced rows together, each with its price."""

import re
from datetime import UTC, datetime
from itertools import pairwise

from duckdb import FunctionExpression, SQLExpression

from loopcalc.logs import langfuse
from loopcalc.logs.database import Database, literal
from loopcalc.logs.fields import AUDIT, LABELS, TOKENS
from loopcalc.model.prices import Prices, Rate, Tariff, charge
from loopcalc.notes import Kind
from loopcalc.sheets.table import TOTAL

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
# Often empty throughout, and then not stored in ``traced``.
OPTIONAL = (
    dict.fromkeys((*AUDIT, "stop_reason", "provider"), "VARCHAR")
    | dict.fromkeys(TOKENS[2:], "INTEGER")
    | {"only_time": "TIMESTAMP"}
)
SELF_HOSTED = re.compile(r"ollama|vllm|llama[._]?cpp|lm_?studio|local|sglang", re.IGNORECASE)


def settle_plain(db: Database) -> None:
    """Decide about the rows of a plain log that can only be told from their neighbours."""
    totals = db.value(f"""
        DELETE FROM plain WHERE task IN (
            SELECT task FROM plain GROUP BY task HAVING count(*) = 1 AND min(attempt) > 1
                AND regexp_full_match(lower(task), {literal(TOTAL.pattern)}))""")
    db.account("skipped", totals, Kind.TOTALS)
    # A bare verdict stands for its attempt's call, unless another row does.
    if db.value("SELECT count(*) FROM plain WHERE NOT is_call AND stage IS NULL"):
        db.run("""
            UPDATE plain SET is_call = true WHERE rowid IN (
                SELECT arg_max(rowid, (coalesce(latency_ms, -1), span)) FROM plain
                WHERE stage IS DISTINCT FROM 'evaluation'
                GROUP BY task, run_id, attempt HAVING NOT bool_or(is_call))""")


def create(db: Database, tables: list[str], prices: Prices) -> None:
    """Make the views ``priced``, which has the working columns too, and ``calls``."""
    selects = []
    for table in tables:
        present = {name for name, *_ in db.rows(f"DESCRIBE {table}")}
        values = _OF_TRACES | {name: f"NULL::{type}" for name, type in OPTIONAL.items()}
        values |= {name: name for name in present} | {"stage": "coalesce(stage, 'generation')"}
        selects.append(f"SELECT {', '.join(f'{values[name]} AS {name}' for name in STORED)} FROM {table}")
    db.run(f"""
        CREATE VIEW logged AS SELECT *, epoch_us(coalesce(started_at, ended_at)) // 1000000 AS second,
            coalesce(provider, '') AS seller
        FROM ({" UNION ALL ".join(selects)})""")
    tariffs = _create_rates(db, prices)
    db.run(f"""
        CREATE VIEW priced AS SELECT l.*, r.tariff,
            -- A logged cost is added to only where it is just what the rates give without the missing buckets.
            CASE WHEN uncosted > 0 THEN (abs(logged_usd - {_cost(False)}) <= 0.005 * logged_usd) IS TRUE
                ELSE false END AS completed,
            CASE WHEN NOT is_call THEN 0 WHEN logged_usd IS NOT NULL AND NOT completed THEN logged_usd
                WHEN coalesce(input_tokens, 0) + coalesce(output_tokens, 0) = 0 THEN if(failed, 0, NULL)
                WHEN input_tokens IS NOT NULL AND (output_tokens IS NOT NULL OR failed OR output_mtok = 0)
                    THEN {_cost(True)} END AS usd,
            try_cast(usd AS DECIMAL(18, 12)) AS cost_usd, cost_usd IS NULL AS unpriced
        FROM logged l LEFT JOIN steady s ON s.model = l.model AND s.seller = l.seller
        LEFT JOIN rates r ON r.name = s.name AND r.batch = l.batch
            AND r.slot = coalesce(second // s.seconds, -1)
            AND input_tokens > r.from_tokens AND input_tokens <= r.upto_tokens;
        CREATE VIEW calls AS SELECT * REPLACE (stage::VARCHAR AS stage)
        FROM (SELECT {", ".join(PUBLIC)}, cost_usd, unpriced FROM priced)""")
    _account(db, tariffs, prices)


def _cost(whole: bool) -> str:
    """SQL for a call's cost: of all its tokens, or only of those that its logged cost has a line for."""
    input, output, read, write, hour, reasoning = (SQLExpression(f"coalesce({name}, 0)") for name in TOKENS)
    hour = FunctionExpression("least", hour, write)
    if whole:
        output += SQLExpression("unexplained_tokens")
    else:
        no_read, no_write, no_reasoning = (
            SQLExpression(f"(uncosted & {bit} > 0)::INTEGER")
            for bit in (langfuse.CACHE_READS, langfuse.CACHE_WRITES, langfuse.REASONING)
        )
        input, output = input - read * no_read - write * no_write, output - reasoning * no_reasoning
        read, write = read - read * no_read, write - write * no_write
        hour, reasoning = hour - hour * no_write, reasoning - reasoning * no_reasoning
    rate = Rate._make(map(SQLExpression, Rate._fields))
    return str(charge(rate, input, output, read, write, hour, reasoning))


def _create_rates(db: Database, prices: Prices) -> list[Tariff]:
    """Look each model up once for each period in which its price cannot change. Slot -1 is today."""
    wanted = "FROM logged WHERE is_call AND model IS NOT NULL AND (logged_usd IS NULL OR uncosted > 0)"
    names = {key: _name(prices, *key) for key in db.rows(f"SELECT DISTINCT model, seller {wanted}")}
    steady = [(*key, name, prices.steady_s(name)) for key, name in names.items()]
    db.table("steady", "model VARCHAR, seller VARCHAR, name VARCHAR, seconds BIGINT", steady)
    tariffs: dict[Tariff, int] = {}
    rates = []
    for name, batch, slot, seconds in db.rows(f"""
        SELECT DISTINCT name, batch, coalesce(second // seconds, -1), seconds
        FROM (SELECT * {wanted}) JOIN steady USING (model, seller)"""):
        when = None if slot < 0 else datetime.fromtimestamp(slot * seconds, UTC)
        if tariff := prices.tariff(name, when, batch):
            key = name, batch, slot, tariffs.setdefault(tariff, len(tariffs))
            bounds = pairwise([-1, *(rate.above_tokens for rate in tariff.rates[1:]), 1e18])
            rates += [(*key, *tier, *rate) for tier, rate in zip(bounds, tariff.rates, strict=True)]
    columns = ", ".join(f"{name} DOUBLE" for name in ("from_tokens", "upto_tokens", *Rate._fields))
    db.table("rates", f"name VARCHAR, batch BOOL, slot BIGINT, tariff INTEGER, {columns}", rates)
    return list(tariffs)


def _name(prices: Prices, model: str, seller: str) -> str:
    """The model under its logged provider, if that lists it: instrumentation may name the wrong one."""
    sold = f"{seller}/{model}"
    return sold if seller and (SELF_HOSTED.search(seller) or prices.tariff(sold)) else model


def _account(db: Database, tariffs: list[Tariff], prices: Prices) -> None:
    counted = {
        "calls": "is_call",
        "outside": "attempt IS NULL",
        "open": "is_call AND ended_at IS NULL AND run_started_at IS NOT NULL",
        "logged": "logged_usd IS NOT NULL",
        "computed": "completed OR logged_usd IS NULL AND tariff IS NOT NULL AND NOT unpriced",
        "undated": "logged_usd IS NULL AND tariff IS NOT NULL AND NOT unpriced AND second IS NULL",
        "completed": "completed",
        "low": "uncosted > 0 AND logged_usd > 0 AND NOT completed",
        "unexplained": "unexplained_tokens > 0",
        "checks": "NOT is_call AND timed AND stage = 'evaluation' AND run_started_at IS NULL",
    }
    counts = ", ".join(f"count(CASE WHEN {rows} THEN 1 END) AS {name}" for name, rows in counted.items())
    groups = db.connection.execute(f"""
        SELECT model, tariff, CASE WHEN NOT unpriced THEN ''
            WHEN (input_tokens + output_tokens > 0) IS NOT TRUE THEN 'tokens'
            WHEN model IS NULL THEN 'model' ELSE 'price' END AS lacks, {counts}
        FROM priced GROUP BY ALL""").df()
    total = {name: int(groups[name].sum()) for name in counted}
    db.assume(not total["calls"], Kind.NO_CALLS)
    db.account("outside_loop", total["outside"], Kind.OUTSIDE_LOOP)
    db.account("unfinished", total["open"], Kind.NEVER_ENDED)
    for lacks, kind in {"price": Kind.UNPRICED_MODEL, "model": Kind.NO_MODEL, "tokens": Kind.NO_TOKENS}.items():
        some = groups[groups["lacks"] == lacks]
        db.account("unpriced", some["calls"].sum(), kind, models=list(some["model"].dropna()))
    own = {tariffs[int(number)].own for number in groups[groups["computed"] > 0]["tariff"]}
    lists = [prices.file_name] * (True in own) + [Prices().version] * (False in own)
    db.assume(total["computed"], Kind.PRICED_FROM_TOKENS, lists=lists)
    db.assume(total["undated"], Kind.UNDATED_CALLS)
    db.assume(total["completed"], Kind.COSTS_COMPLETED)
    db.assume(total["low"], Kind.COSTS_MAY_BE_LOW)
    db.assume(total["unexplained"], Kind.PROBABLY_THINKING)
    db.assume(total["checks"], Kind.CHECKS_IN_CODE)
    logged = groups[groups["logged"] > 0]["model"].dropna() if prices.own else ()
    overruled = [model for model in logged if (tariff := prices.tariff(model)) and tariff.own]
    db.assume(overruled, Kind.LOGGED_COST_WINS, file=prices.file_name)
