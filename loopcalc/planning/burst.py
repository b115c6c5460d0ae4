"""Items that arrive together, and how long the last of them waits under the task's rate limits and workers."""

import bisect
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loopcalc.model import agent, costs
from loopcalc.model.latency import Z95
from loopcalc.model.runs import mean, or_nan
from loopcalc.model.samples import holds_samples
from loopcalc.model.task import Basis, Task
from loopcalc.model.volume import DAYS_IN_MONTH
from loopcalc.results import Result, unlisted

if TYPE_CHECKING:
    from loopcalc.planning.loop import Loop

MINUTE_MS = 60_000
MONTH_MS = DAYS_IN_MONTH * 24 * 60 * MINUTE_MS
LIMITS = ("tokens_per_minute", "requests_per_minute", "concurrency")


class Burst(Result):
    """On the gate's basis. The last three are what it needs to finish within the tolerated wait."""

    items: float | None
    finish_ms: float | None
    limited_by: str | None
    """One of the sheet's three limits, or None if the items only wait for their own runs."""
    tokens_per_minute: float | None
    requests_per_minute: float | None
    concurrency: int | None
    at_ceiling: bool = unlisted()

    def higher_limits(self, task: Task) -> dict[str, float]:
        """What it needs, where the task's limit is lower."""
        needs = {name: getattr(self, name) or 0 for name in LIMITS}
        return {name: need for name, need in needs.items() if need > (getattr(task, name) or math.inf)}


class _Work(NamedTuple):
    """Of one run."""

    tokens: float
    requests: float
    ms: float


def _attempt(loop: Loop, k: int, most: bool) -> tuple[float, float]:
    """The tokens and the requests of one attempt: on average, or with every turn used."""
    task, logged = loop.task, loop.evidence.logged
    if logged is not None and np.isfinite(logged.input_tokens).any():
        like = (logged.attempt == min(k + 1, logged.attempt.max())) & np.isfinite(logged.input_tokens)
        like = like if like.any() else np.isfinite(logged.input_tokens)
        tokens, calls = mean((logged.input_tokens + logged.output_tokens)[like]), mean(logged.turns[like])
        samples = 1 if holds_samples(calls, task.samples_per_attempt) else task.samples_per_attempt
        return samples * (tokens + logged.evaluation_load[0]), samples * (calls + logged.evaluation_load[1])
    turns = costs.turn_weights(task) if agent.is_agent(task) else np.ones(1)
    turns = np.ones(len(turns)) if most else turns
    growth = k * task.context_growth_tokens + np.arange(len(turns)) * task.turn_growth_tokens
    tokens, calls = float(turns @ (_tokens(task, "generation") + growth)), float(turns.sum())
    # An evaluation that costs nothing and names no tokens is a check in code.
    if task.evaluate != "never" and (task.evaluation_cost_usd != 0 or task.evaluation_input_tokens):
        tokens, calls = tokens + _tokens(task, "evaluation"), calls + 1
    return task.samples_per_attempt * tokens, task.samples_per_attempt * calls


def _tokens(task: Task, stage: str) -> float:
    return sum(or_nan(getattr(task, f"{stage}_{kind}_tokens")) for kind in ("input", "output", "reasoning"))


def burst(loop: Loop, basis: Basis, wait_ms: float) -> Burst | None:
    """``wait_ms`` is one run's, on that basis. Without a burst, the month's items at least have to get through."""
    task, outcome = loop.task, loop.outcome
    limits = {name: limit for name in LIMITS if (limit := getattr(task, name))}
    if not task.burst_items and not (limits and task.monthly_volume):
        return None
    items = math.ceil((task.burst_items or task.monthly_volume or 0) * task.admit_share * loop.table.looped_share)
    at_most = basis == "ceiling"
    reached = np.ones(task.cap) if at_most else np.array(outcome.shares("started"))
    tokens, requests = reached @ np.array([_attempt(loop, k, at_most) for k in range(len(reached))])
    luck = 1 + Z95 * math.sqrt(loop.uncertainty.luck / max(items, 1)) if basis == "p95" else 1.0
    each = _Work(tokens * luck, requests * luck, wait_ms if at_most else outcome.wait.mean * luck)

    def slowest_ms(runs: float) -> float:
        """The mean of the longest of so many runs."""
        return wait_ms if at_most else outcome.wait_ms(math.exp(-np.euler_gamma / max(runs, 1)))

    def with_workers(workers: float) -> float:
        queued = math.ceil(items / workers) - 1 if at_most else max(items - workers, 0) / workers
        return queued * each.ms + slowest_ms(min(items, workers))

    times = {
        "tokens_per_minute": items * each.tokens * MINUTE_MS / (task.tokens_per_minute or math.inf) + each.ms,
        "requests_per_minute": items * each.requests * MINUTE_MS / (task.requests_per_minute or math.inf) + each.ms,
        "concurrency": with_workers(task.concurrency) if task.concurrency else 0.0,
    }
    unlimited = slowest_ms(items) if task.burst_items else wait_ms
    times = {name: times[name] - (0 if task.burst_items else MONTH_MS) for name in limits}
    binding = max(times, key=lambda name: (math.isnan(times[name]), times[name]), default=None)
    finish = float(np.maximum(times[binding], unlimited)) if binding else unlimited
    window = or_nan(task.tolerated_latency_ms) if task.burst_items else MONTH_MS
    per_minute = items * MINUTE_MS / (window - each.ms) if window > each.ms else math.nan
    workers = range(1, items + 1) if unlimited <= window else range(0)
    enough = bisect.bisect(workers, False, key=lambda count: with_workers(count) <= window) + 1
    return Burst(
        items=task.burst_items and items,
        finish_ms=finish,
        limited_by=binding if not finish <= unlimited else None,
        tokens_per_minute=float(np.ceil(per_minute * each.tokens)),
        requests_per_minute=float(np.ceil(per_minute * each.requests)),
        concurrency=enough if workers else None,
        at_ceiling=at_most,
    )
