"""A task sheet drafted from a log: what was measured is filled in, and what only the user knows is left blank."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from loopcalc.formatting import four_figures
from loopcalc.logs.database import literal
from loopcalc.logs.log import Log
from loopcalc.model.costs import Pricing
from loopcalc.model.evidence import Evidence
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.replay import Replay
from loopcalc.model.runs import SMALL_ROWS, STAGES, Floats, mean, optional
from loopcalc.model.stops import logged_cap, logged_exits
from loopcalc.model.task import MAX_ATTEMPTS, Task

CLOSE = 0.03
"""Models and tokens stand alone if they give the measured cost within this share. Otherwise dollars are added."""


def draft(log: Log) -> list[Task]:
    evidence = {name: Evidence(Pricing(log.prices)).with_runs(log.attempts(name)) for name in log.tasks}
    # After a change, only the runs since then describe a task.
    changed = {name: each.logged for name, each in evidence.items() if each.logged and each.notes}
    since = "".join(f"WHEN {literal(name)} THEN {runs.started_s.min()} " for name, runs in changed.items())
    calls = log.records(f"""
        SELECT task, stage, model, count(*) AS calls, sum(input_tokens) AS input,
            sum(output_tokens) AS output, coalesce(sum(cache_read_tokens), 0) AS cached, attempt
        FROM calls WHERE is_call AND attempt NOTNULL
            AND (epoch(coalesce(started_at, ended_at)) < CASE task {since} WHEN '' THEN 0 END) IS NOT TRUE
        GROUP BY ALL ORDER BY attempt, calls, model""")
    by_task: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in calls:
        by_task[row["task"]].append(row)
    return [
        _task(
            name, own.with_volume(log.attempts(name), log.end_s), changed.get(name, log.attempts(name)), by_task[name]
        )
        for name, own in evidence.items()
    ]


def _task(name: str, evidence: Evidence, in_use: LoggedRuns, calls: list[dict[str, Any]]) -> Task:
    replay = Replay.of((evidence.logged or in_use).priced_on(evidence.pricing.day))
    logged = replay.logged
    columns: dict[str, Any] = {
        "monthly_volume": evidence.volume and evidence.volume.runs,
        "max_attempts": min(logged_cap(logged), MAX_ATTEMPTS),
        "pass_rates": tuple(replay.measured_rates()[0][:MAX_ATTEMPTS].round(3).tolist()) if replay.judged else None,
        **logged_exits(logged),
    }
    for stage in STAGES:
        columns |= _times(stage, logged.stages[stage].ms)
        columns |= _tokens(stage, [row for row in calls if row["stage"] == stage], in_use)
    if evidence.paired:
        columns["generation_model"] = evidence.paired.models[0]
    if any(each.any() for each in logged.overhead):
        ms, usd = (each[logged.attempt == 1] for each in logged.overhead)
        columns |= _times("overhead", ms) | {"overhead_cost_usd": optional(four_figures(mean(usd)))}
    task = Task(task=name, **columns)
    priced = Evidence(evidence.pricing).table(task, SMALL_ROWS).bounds
    for stage in STAGES:
        measured = mean(logged.stages[stage].usd)
        shares = np.bincount(np.minimum(logged.attempt, task.cap) - 1) / len(logged.attempt)
        from_tokens = shares @ [bound[stage].usd for bound in priced]
        if not math.isnan(measured) and not abs(from_tokens - measured) <= CLOSE * measured:
            columns[f"{stage}_cost_usd"] = four_figures(measured)
    return Task(task=name, **columns)


def _times(stage: str, ms: Floats) -> dict[str, float]:
    known = ms[np.isfinite(ms)]
    levels = (50, 95) if len(known) else ()
    return {f"{stage}_p{level}_ms": four_figures(float(np.percentile(known, level))) for level in levels}


def _tokens(stage: str, rows: list[dict[str, Any]], logged: LoggedRuns) -> dict[str, Any]:
    """The commonest model of each attempt, and the mean tokens of an attempt."""
    models = list({row["attempt"]: row["model"] for row in rows if row["model"]}.values())
    while len(models) > 1 and models[-1] == models[-2]:
        models.pop()
    columns: dict[str, Any] = {f"{stage}_model": " > ".join(models if stage == "generation" else models[:1]) or None}
    if not rows or any(row["input"] is None or row["output"] is None for row in rows):
        return columns
    input, output, cached = (sum(row[name] for row in rows) for name in ("input", "output", "cached"))
    attempts, opening = len(logged.attempt), input / len(logged.attempt)
    if stage == "generation":
        first = sum(row["input"] for row in rows if row["attempt"] == 1) / logged.runs
        growth = round((input - first * attempts) / max(int((logged.attempt - 1).sum()), 1))
        opening = first if growth > 0 else opening
        columns |= {
            "context_growth_tokens": growth if growth > 0 else None,
            "cached_share": round(cached / (input or 1), 3) or None,
        }
    return columns | {f"{stage}_input_tokens": round(opening), f"{stage}_output_tokens": round(output / attempts)}
