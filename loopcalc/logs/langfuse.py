"""Langfuse's token buckets. The rest of the format is in ``mappings/langfuse.toml``."""

CACHE_READS, CACHE_WRITES, REASONING = 1, 2, 4
"""The bits of ``uncosted``: buckets that the logged cost has no line for."""


def with_buckets_added(rows: str) -> str:
    """Input and output with their cache, reasoning and other buckets inside, as in every other format.

    Langfuse keeps the buckets apart, unless the caller's own total shows that they overlap. Dotted keys
    such as ``completion_details.reasoning`` are passed through from the caller and are always inside.
    """

    def others(side: str) -> str:
        return f"""CASE WHEN surplus > 0 THEN coalesce(list_sum([
            try_cast(bucket.value AS INTEGER)
            FOR bucket IN map_entries(json_transform(_usage, '"MAP(VARCHAR, VARCHAR)"'))
            IF regexp_matches(bucket.key, '^{side}_')
                AND NOT regexp_matches(bucket.key, 'cach|reason|^{side}_tokens$')
        ]), 0)::INTEGER ELSE 0 END"""

    def uncosted(tokens: str, line: str, bit: int) -> str:
        return f"CASE WHEN apart AND {tokens} > 0 AND NOT regexp_matches(_costs, '{line}') THEN {bit} ELSE 0 END"

    return f"""
        SELECT * REPLACE (
            input_tokens + CASE WHEN apart THEN reads + writes + other_input ELSE 0 END AS input_tokens,
            output_tokens + CASE WHEN apart THEN thoughts + other_output ELSE 0 END AS output_tokens,
            total_tokens - CASE WHEN surplus - other_input - other_output = inside THEN inside ELSE 0 END
                AS total_tokens,
            coalesce(cache_read_tokens, _inside_read_tokens) AS cache_read_tokens,
            coalesce(nullif(writes, 0), cache_write_tokens, _inside_write_tokens) AS cache_write_tokens,
            coalesce(reasoning_tokens, _inside_reasoning_tokens) AS reasoning_tokens),
            {uncosted("reads", "cached|cache_read", CACHE_READS)}
                + {uncosted("writes", "creation|write", CACHE_WRITES)}
                + {uncosted("thoughts", "reason|thought", REASONING)} AS uncosted
        FROM (
            SELECT *, coalesce(cache_read_tokens, 0) AS reads, coalesce(reasoning_tokens, 0) AS thoughts,
                coalesce(_write_5m_tokens, 0) + coalesce(cache_write_1h_tokens, 0) AS by_duration,
                total_tokens - input_tokens - coalesce(output_tokens, 0) - reads - thoughts AS left_over,
                -- The plain key may be the sum of the two by duration, or what they leave.
                CASE WHEN cache_write_tokens + by_duration = left_over AND cache_write_tokens <> by_duration
                    THEN left_over ELSE greatest(cache_write_tokens, by_duration) END AS writes,
                coalesce(_inside_read_tokens, 0) + coalesce(_inside_write_tokens, 0)
                    + coalesce(_inside_reasoning_tokens, 0) AS inside,
                CASE WHEN total_tokens IS NOT NULL THEN left_over - writes
                    WHEN input_tokens IS NOT NULL THEN 1 END AS surplus,
                coalesce(surplus >= 0, false) AS apart,
                {others("input")} AS other_input, {others("output")} AS other_output
            FROM ({rows}))"""
