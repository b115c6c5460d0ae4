"""From each call's usage record to token counts that mean the same in every format."""

import json
from collections import defaultdict

from loopcalc.errors import InputError
from loopcalc.logs.database import Database, literal, literals
from loopcalc.logs.fields import MAX_TOKENS, TOKENS
from loopcalc.logs.mapping import Mapping
from loopcalc.model.usage import TIERS, Meaning, leaves, meaning
from loopcalc.notes import Kind

MAX_SHAPES = 5000
PROOF = 0.05
"""A source leaves a detail out of its counts if this share of its calls show it. Fewer may be glitches."""

ADDED = {"unread_key": "VARCHAR", "cache_bucket": "BOOL", "reasoning_bucket": "BOOL"}
"""The columns that ``with_tokens`` adds."""


def _keys(db: Database, table: str, mapping: Mapping) -> dict[tuple[str, ...], Meaning]:
    """Every key that any usage record has, and that is not to be ignored."""
    records = db.rows(f"SELECT any_value(usage) FROM {table} WHERE shape NOTNULL GROUP BY shape LIMIT {MAX_SHAPES + 1}")
    if len(records) > MAX_SHAPES:
        raise InputError(f"The usage records have over {MAX_SHAPES:,} different sets of keys, which is the limit.")
    mapped = {name: kind for kind, names in mapping.usage.items() for name in names}
    keys = {}
    for path in sorted({path for (text,) in records for path, _ in leaves(json.loads(text))}):
        own = next((kind for name, kind in mapped.items() if f".{'.'.join(path)}".endswith(f".{name}")), None)
        keys[path] = meaning(*path)._replace(kind=own, audio=False) if own else meaning(*path)
    return {path: key for path, key in keys.items() if key.kind != "ignore" or key.tier or key.audio}


def with_tokens(db: Database, table: str, rows: str, mapping: Mapping) -> str:
    """Over rows with the ``usage`` of this table: its counts in the token columns, where those are empty."""
    keys = _keys(db, table, mapping)
    if not keys:
        return f"SELECT *, {', '.join(f'NULL::{type} AS {name}' for name, type in ADDED.items())} FROM ({rows})"
    pointers = ("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) for path in keys)
    counts, of_kind, tiers, unread = [], defaultdict(list), [], []
    for number, (path, key) in enumerate(keys.items(), 1):
        text, count = f"texts[{number}]", f"key_{number}"
        counts.append(f"try_cast({text} AS DOUBLE) AS {count}")
        fits = f"({count} BETWEEN 0 AND {MAX_TOKENS} AND {count} = floor({count})) IS TRUE"
        if key.kind == "tier":
            tiers.append(f"WHEN lower({text}) IN ({literals(TIERS)}) THEN lower({text})")
        elif key.kind != "ignore":
            odd = f"{count} > 0" if key.kind == "unknown" else f"{text} NOTNULL AND NOT {fits}"
            unread.append(f"WHEN {odd} THEN {literal(path[-1][-60:])}")
            of_kind[key.kind].append((f"CASE WHEN {fits} THEN {count} END", key))
        unread += [f"WHEN {count} > 0 THEN {literal(path[-1][-60:])}"] * key.audio
        tiers += [f"WHEN {count} > 0 THEN '{key.tier}'"] if key.tier else []

    def largest(*kinds: str, only: str | None = None) -> str:
        """Keys of one kind are other names for one count."""
        found = [count for kind in kinds for count, key in of_kind[kind] if not only or getattr(key, only)]
        return f"greatest({', '.join(found)})" if found else "NULL::DOUBLE"

    def summed(*counts: str) -> str:
        return "(" + " + ".join(["0", *(f"coalesce({count}, 0)" for count in counts)]) + ")"

    def parts(side: str) -> str:
        """The likes of audio are added where they are buckets or the total has room for them."""
        whole = summed(*(count for count, _ in of_kind[f"{side}_part"]))
        return f"if(coalesce(room >= {whole}, {largest(f'{side}_part', only='bucket')} NOTNULL), {whole}, 0)"

    twice = summed(*(count for found in list(of_kind.values()) for count, key in found if key.in_total_twice))
    by_duration = summed(largest("cache_write_5m"), largest("cache_write_1h"))
    cache = largest("cache_read", "cache_write", "cache_write_5m", "cache_write_1h", only="bucket")
    values = {f"{kind}_tokens": largest(kind) for kind in ("cache_read", "cache_write_1h", "reasoning")} | {
        "input_tokens": f"{largest('input')} + {parts('input')}",
        "output_tokens": f"{largest('output')} + {parts('output')}",
        "total_tokens": f"{largest('total')} - if(room >= {twice}, {twice}, 0)",
        # The plain key is the sum of the two by duration, or else 0.
        "cache_write_tokens": f"greatest({largest('cache_write')}, nullif({by_duration}, 0))",
    }
    replaced = ", ".join(f"coalesce({name}, {value})::BIGINT AS {name}" for name, value in values.items())
    return f"""
        SELECT * REPLACE ({replaced}, CASE WHEN tier NOTNULL THEN tier {" ".join(tiers)} END AS tier),
            CASE WHEN false THEN '' {" ".join(unread)} END AS unread_key,
            {cache} NOTNULL AND {largest("input", only="inclusive")} ISNULL AS cache_bucket,
            {largest("reasoning", only="bucket")} NOTNULL AND {largest("output", only="inclusive")} ISNULL
                AS reasoning_bucket
        FROM (
            SELECT *, {largest("total")} - {summed(largest("input"), largest("output"))} AS room
            FROM (
                SELECT *, {", ".join(counts)}
                FROM (SELECT *, json_extract_string(usage, [{literals(pointers)}]) AS texts FROM ({rows}))))"""


def read_plain(db: Database, mapping: Mapping) -> None:
    """A plain log may have an SDK's names for its token columns."""
    if db.filled("plain", ["shape"])["shape"]:
        columns = ", ".join([*db.columns("plain"), *ADDED])
        tokens = with_tokens(db, "plain", "FROM plain", mapping)
        db.run(f"CREATE OR REPLACE TABLE plain AS SELECT {columns} FROM ({tokens})")


def reconcile(db: Database, table: str, mapping: Mapping) -> None:
    """Make input include the cache and output the reasoning, and keep what a total has beyond them.

    Whether a count leaves its detail out is decided for each source, since one call seldom shows it.
    """
    if not any(db.filled(table, ["total_tokens", *TOKENS[2:]]).values()):
        return
    db.add_columns(table, ADDED | dict.fromkeys([*TOKENS, "total_tokens", "unexplained_tokens"], "BIGINT"))
    has = db.columns(table)
    source = ", ".join(name for name in ("emitter", "provider") if name in has) or "0"
    family = "regexp_extract(lower(model), '([a-z]+)[^/]*$', 1)" if "model" in has else "0"
    stated = {True: "true", False: "cached > input_tokens", None: None}[mapping.input_excludes_cache]

    def apart(detail: str, shown: str, bucket: str) -> str:
        share = f"avg({shown}::INTEGER) FILTER ({detail} > 0) OVER (PARTITION BY source, {bucket}, excess = 0)"
        return f"{shown} OR {share} >= {PROOF} OR {bucket} AND coalesce(excess >= cached + reasoned, true)"

    db.run(f"""
        CREATE TABLE reconciled AS SELECT position, excess, written,
            if({stated or apart("cached", "cache_shown", "cache_bucket")}, cached, 0) AS cached_apart,
            if({apart("reasoned", "reasoning_shown", "reasoning_bucket")}, reasoned, 0) AS reasoned_apart,
            cached_apart > 0 AND NOT (cache_shown OR cache_bucket IS TRUE) AS by_source
        FROM (
            SELECT rowid AS position, hash({source}, {family}) AS source, cache_bucket, reasoning_bucket, input_tokens,
                greatest(cache_write_tokens, cache_write_1h_tokens) AS written,
                coalesce(cache_read_tokens, 0) + coalesce(written, 0) AS cached,
                coalesce(reasoning_tokens, 0) AS reasoned, total_tokens - input_tokens - output_tokens AS excess,
                (cached > input_tokens OR excess = cached + reasoned OR excess = cached AND excess <> reasoned)
                    IS TRUE AS cache_shown,
                (reasoned > output_tokens OR excess IN (reasoned, cached + reasoned)) IS TRUE AS reasoning_shown
            FROM {table} WHERE cached > 0 OR reasoned > 0 OR excess > 0);
        UPDATE {table} SET input_tokens = input_tokens + cached_apart, output_tokens = output_tokens + reasoned_apart,
            cache_write_tokens = written, unexplained_tokens = greatest(excess - cached_apart - reasoned_apart, 0)
        FROM reconciled WHERE {table}.rowid = position
            AND (cached_apart + reasoned_apart > 0 OR excess > 0 OR written IS DISTINCT FROM cache_write_tokens)""")
    db.assume(not stated and db.value("SELECT count(*) FROM reconciled WHERE by_source"), Kind.INPUT_EXCLUDES_CACHE)
    db.run("DROP TABLE reconciled")
