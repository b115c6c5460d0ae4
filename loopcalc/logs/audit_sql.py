"""The audit's SQL: what each task logs, and the runs that each check finds.

An *item* is an ``item_id``, else a run. Its *source* is its ``source_id``, else the item itself.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from loopcalc.logs.log import Log
from loopcalc.model.exits import RISK_CLOCK_MS
from loopcalc.model.task import Task

MAX_EXAMPLES = 5
MAX_ODD_STATES = 3

STATES = (
    # In the order in which they follow one another, which settles rows that have one time.
    r"new|open|created|queued|pending|ready|to ?do|backlog|scheduled|released|unclaimed|requeued",
    r"claimed|in ?progress|in ?flight|running|started|active|working|processing|assigned|leased|locked"
    r"|resumed|retry(ing)?|revising|verifying|evaluating|generating|wip",
    r"(a?wait(ing)?|blocked|paused|parked|needs|pending)( .*)?|on hold|(in |under )?review"
    r"|deferred|suspended",
    r"fail(ed|ure)?|error(ed)?|cancell?ed|rejected|aborted|escalated|expired|timed? ?out|exhausted"
    r"|skipped|discarded|dropped|gave up|handed (off|over)|abandoned",
    r"completed?|done|finished|succe(ss|ssful|eded)|resolved|closed|passed|accepted|approved|verified"
    r"|delivered|merged",
)
QUEUED, CLAIMED, WAITING, FAILED, COMPLETE, UNKNOWN = range(len(STATES) + 1)

_SUCCESS = "(?i)^(quality|min.score|pass|succe|accepted|approved)"
_GENERATES = """stage = 'generation' AND is_call AND (item_state IS NULL OR NOT unpriced
    OR model IS NOT NULL OR input_tokens IS NOT NULL OR answer_hash IS NOT NULL)"""

type Sheet = Mapping[str, Task | None]
"""Each logged task, and its row of the sheet."""


def _state(text: str) -> int:
    plain = " ".join(re.split(r"[\W_]+", unicodedata.normalize("NFKC", text).casefold())).strip()
    return next((state for state, names in enumerate(STATES) if re.fullmatch(names, plain)), UNKNOWN)


def facts(log: Log, sheet: Sheet) -> dict[str, dict[str, Any]]:
    """For each task, which kinds of evidence its rows hold."""
    frame = log.query(
        f"""SELECT task, count(passed) > 0 AS verdicts, count(score) > 0 AS scores,
            count(source_id) > 0 AS sources, count(item_id) + count(source_id) > 0 AS items,
            count(answer_hash) > 0 AS hashes, count(criteria_version) > 0 AS criteria,
            count(item_state) > 0 AS states, states OR count(stop_reason) > 0 AS claims,
            count(started_at) + count(ended_at) > 0 AS times, bool_or({_GENERATES}) AS generates,
            coalesce(list(DISTINCT item_state) FILTER (item_state IS NOT NULL), []) AS spellings
        FROM calls WHERE attempt IS NOT NULL AND task IN (SELECT unnest($1::VARCHAR[])) GROUP BY task""",
        [list(sheet)],
    )
    found = {row["task"]: {str(key): value for key, value in row.items()} for row in frame.to_dict("records")}
    for name, has in found.items():
        task = sheet[name]
        has["spellings"] = {text: _state(text) for text in sorted(has["spellings"])}
        has["odd_states"] = [text for text, state in has["spellings"].items() if state == UNKNOWN]
        del has["odd_states"][MAX_ODD_STATES:]
        has["verdicts"] |= has["scores"] and task is not None and task.min_score is not None
        has["outcomes"] = has["verdicts"] or has["claims"]
    return found


# An unknown cost is NaN, which survives every sum.
_ATTEMPTS = f"""
sheet AS (
    SELECT unnest($tasks::VARCHAR[]) AS task, unnest(range(len($tasks::VARCHAR[]))) AS t,
        unnest($listed::BOOLEAN[]) AS listed, unnest($caps::INTEGER[]) AS cap,
        unnest($clocks::DOUBLE[]) / 1000 AS clock, unnest($min_scores::DOUBLE[]) AS min_score,
        unnest($generates::BOOLEAN[]) AS generates, unnest($completes::BOOLEAN[]) AS completes,
        unnest($needed::DOUBLE[]) AS needed, unnest($of_run::BOOLEAN[]) AS of_run),
spellings AS (SELECT unnest($spellings::VARCHAR[]) AS item_state, unnest($states::INTEGER[]) AS state),
attempts AS MATERIALIZED (
    SELECT t, run_id, attempt, min(item_id) AS item_id, min(source_id) AS source_id,
        epoch(min(coalesce(started_at, ended_at))) AS began, epoch(max(moment)) AS ended,
        CASE WHEN bool_or(unpriced) THEN 'NaN'::DOUBLE ELSE coalesce(sum(cost_usd), 0)::DOUBLE END AS usd,
        -- A change of state, or a check of an answer from an earlier run, is no attempt.
        bool_or(NOT generates OR {_GENERATES} OR stage = 'generation' AND passed IS NOT NULL) AS made,
        avg(coalesce(passed AND score >= min_score, passed, score >= min_score)::INTEGER) >= min(needed) AS passed,
        bool_or(of_run) AS last_only,
        count(passed) + count(score) > 0 AS judged,
        -- NULL without a stop reason.
        max(regexp_matches(stop_reason, '{_SUCCESS}')) AS met_quality,
        max((coalesce(epoch_ms(moment), 0) * 2 + (stage = 'evaluation')::INTEGER) * 8 + state) % 8
            AS state,
        min(criteria_version) AS version, min(criteria_version) <> max(criteria_version) AS mixed,
        arg_max(hash(answer_hash), (coalesce(epoch_ms(moment), 0)::HUGEINT << 64) + hash(answer_hash))
            FILTER (answer_hash IS NOT NULL) AS answer
    FROM (SELECT *, coalesce(ended_at, started_at) AS moment FROM calls WHERE attempt IS NOT NULL)
        JOIN sheet USING (task) LEFT JOIN spellings USING (item_state)
    GROUP BY t, run_id, attempt)"""

_RUNS = f"""
bare AS (
    SELECT t, run_id, min(item_id) AS item_id, min(source_id) AS source_id, min(began) AS began,
        max(ended) AS ended, sum(usd) AS usd, min(attempt) AS opening, count_if(made)::BIGINT AS made,
        max(attempt) FILTER (made) AS highest,
        if(bool_or(last_only), max(attempt) FILTER (passed), min(attempt) FILTER (passed)) AS passed_at,
        max(attempt) FILTER (judged) AS judged_at, max(met_quality) AS met_quality,
        arg_max(state, attempt) AS state, bool_or(state = {WAITING}) AS waited,
        arg_min(version, attempt) AS version, bool_or(mixed) OR min(version) <> max(version) AS mixed
    FROM attempts GROUP BY t, run_id),
keyed AS MATERIALIZED (
    SELECT *, hash(t, item_id IS NULL, coalesce(item_id, run_id)) AS item,
        coalesce(state = {COMPLETE} OR (passed_at IS NOT NULL OR met_quality)
            AND (state IS NULL OR state < {WAITING} AND NOT completes), false) AS done
    FROM bare JOIN sheet USING (t)),
sourced AS (
    SELECT *, coalesce(source_name, item_id, run_id) AS name,
        CASE WHEN source_name IS NULL THEN item ELSE hash(t, source_name) END AS source
    FROM keyed LEFT JOIN (
        SELECT item, min(source_id) AS source_name FROM keyed WHERE source_id IS NOT NULL GROUP BY item
    ) USING (item)),
-- Runs that neither times nor attempt numbers put in order are taken in the order that gives the fewest findings.
placed AS (
    SELECT *, row_number() OVER w AS place, count(*) OVER whole AS places, sum(made) OVER w - made AS used,
        count_if(done) OVER w AS completions, lag(state) OVER w AS found_in
    FROM sourced
    WINDOW w AS (PARTITION BY source ORDER BY began, opening, done, state, passed_at IS NOT NULL, run_id
            ROWS UNBOUNDED PRECEDING),
        whole AS (PARTITION BY source ORDER BY began, opening, done, state, passed_at IS NOT NULL, run_id
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)),
runs AS MATERIALIZED (
    SELECT t, run_id, item_id, item, name, place, places, used, completions, found_in, began, ended, usd,
        made, highest, passed_at, judged_at, met_quality, state, waited, version, mixed, done, cap,
        completes, listed
    FROM placed),
items AS MATERIALIZED (
    SELECT t, item, min(began) AS item_began, max(ended) AS item_ended, max(place) AS last_place,
        min(place) FILTER (passed_at IS NOT NULL) AS passed_in, arg_min(version, place) AS first_version,
        coalesce(max([place, judged_at]) FILTER (judged_at IS NOT NULL)
            >= coalesce(max([place, highest]) FILTER (made > 0), []), false) AS verified,
        bool_or(done OR state = {FAILED} OR met_quality IS NOT NULL)
            AND bool_or(waited) IS NOT true AS straight
    FROM runs GROUP BY t, item)"""

# Versions that differ only in their numbers are ordered by those, and others by first use. A version
# is stale once most of the items begun since a newer one appeared are on that newer one.
_STALE = r"""
versions AS (
    SELECT t, first_version,
        row_number() OVER (PARTITION BY t ORDER BY numbers, since, first_version) AS age
    FROM (
        SELECT t, first_version, min(item_began) AS since,
            CASE WHEN count(DISTINCT regexp_replace(first_version, '[\d.]+', '', 'g'))
                OVER (PARTITION BY t) = 1
            THEN regexp_extract_all(first_version, '\d+')::DOUBLE[] END AS numbers
        FROM items WHERE first_version IS NOT NULL AND item_began IS NOT NULL GROUP BY t, first_version)
    QUALIFY count(*) OVER (PARTITION BY t) > 1),
stale AS (
    SELECT item FROM (
        SELECT t, item, item_began, age,
            max(age) OVER (PARTITION BY t ORDER BY item_began, age, item ROWS UNBOUNDED PRECEDING) AS newest
        FROM items JOIN versions USING (t, first_version) WHERE item_began IS NOT NULL)
    WINDOW whole AS (PARTITION BY t, newest), so_far AS (whole ORDER BY item_began)
    QUALIFY age < newest AND avg((age = newest)::INTEGER) OVER so_far > 0.5
        AND avg((age = newest)::INTEGER) OVER whole > 0.5)"""

_FINDINGS = f"""
patience AS (
    SELECT t, (SELECT max(ended) FROM keyed) - coalesce(greatest(clock, nullif(2 * usual, 0)), $fallback_s)
        AS silent_since
    FROM sheet LEFT JOIN (
        SELECT t, quantile_disc(item_ended - item_began, 0.99) AS usual FROM items WHERE straight GROUP BY t
    ) USING (t)),
whole_runs AS (
    SELECT t, run_id AS id, began, usd, unnest(list_filter([
        CASE WHEN done AND completions > 1 THEN 'duplicate_work' END,
        CASE WHEN mixed OR version <> first_version OR item IN (FROM stale) THEN 'criteria_changed' END,
        CASE WHEN state = {CLAIMED} AND NOT done AND (completes OR met_quality IS NULL)
            AND place = CASE WHEN item_id IS NULL THEN places ELSE last_place END
            AND coalesce(ended < silent_since, true) THEN 'abandoned' END,
        CASE WHEN found_in = {WAITING} AND state = {WAITING} AND place IS DISTINCT FROM passed_in
            THEN 'polling' END,
        CASE WHEN (state = {COMPLETE} OR met_quality) AND passed_in IS NULL AND NOT verified
            THEN 'unverified' END,
        CASE WHEN NOT listed THEN 'out_of_scope' END
    ], lambda kind: kind IS NOT NULL)) AS kind
    FROM runs JOIN items USING (t, item) JOIN patience USING (t)),
retried AS MATERIALIZED (
    SELECT t, run_id, attempt, attempts.usd, answer, attempts.state, runs.* EXCLUDE (t, run_id, usd, state)
    FROM attempts JOIN (FROM runs WHERE highest > 1 OR places > 1) AS runs USING (t, run_id)
    WHERE attempts.made),
found AS (
    FROM whole_runs
    UNION ALL
    SELECT t, name, began, usd, 'over_cap' FROM retried WHERE used + made > cap OR highest > cap
    QUALIFY greatest(attempt, used + row_number() OVER (PARTITION BY t, run_id ORDER BY attempt)) > cap
    UNION ALL
    SELECT t, run_id, began, usd, 'after_pass' FROM retried JOIN items USING (t, item)
    WHERE attempt > passed_at OR place > passed_in
    UNION ALL
    -- An item that resumes after a wait may well offer the answer that it had.
    SELECT t, run_id, began, usd, 'oscillation' FROM retried WHERE answer IS NOT NULL
    WINDOW w AS (PARTITION BY item, answer ORDER BY place, attempt)
    QUALIFY row_number() OVER w > 1 AND lag(state) OVER w IS DISTINCT FROM {WAITING})
SELECT task, kind, count(*) AS count, sum(usd) AS usd, min(id, {MAX_EXAMPLES}) AS examples
FROM (
    SELECT t, kind, id, sum(usd) AS usd FROM found
    WHERE $start::DOUBLE IS NULL OR began >= $start AND began < $end::DOUBLE GROUP BY t, kind, id
) JOIN sheet USING (t) GROUP BY task, kind"""


def findings(
    log: Log, sheet: Sheet, has: Mapping[str, Mapping[str, Any]], window: tuple[datetime, datetime] | None
) -> dict[tuple[str, str], dict[Any, Any]]:
    """By task and kind: the ``count``, the ``usd`` (NaN if unknown) and the ``examples``."""
    states = {text: state for name in sheet for text, state in has[name]["spellings"].items()}
    start, end = (moment.timestamp() for moment in window) if window else (None, math.inf)
    frame = log.query(
        f"WITH {_ATTEMPTS}, {_RUNS}, {_STALE}, {_FINDINGS}",
        {
            "tasks": list(sheet),
            "listed": [task is not None for task in sheet.values()],
            "caps": [task and task.max_attempts for task in sheet.values()],
            "clocks": [task and task.time_budget_ms for task in sheet.values()],
            "min_scores": [task and task.min_score for task in sheet.values()],
            "generates": [has[name]["generates"] for name in sheet],
            "completes": [COMPLETE in has[name]["spellings"].values() for name in sheet],
            "needed": [log.readings[name].needed for name in sheet],
            "of_run": [log.readings[name].of_run for name in sheet],
            "spellings": list(states),
            "states": list(states.values()),
            "fallback_s": RISK_CLOCK_MS / 1000,
            "start": start,
            "end": end,
        },
    )
    return {(row["task"], row["kind"]): row for row in frame.to_dict("records")}
