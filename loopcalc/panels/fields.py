"""The sheet's columns as inputs: their labels and groups, what a change takes along, and why one cannot act."""

from typing import Any, get_args

import numpy as np

from loopcalc.errors import did_you_mean
from loopcalc.formatting import four_figures
from loopcalc.model import costs
from loopcalc.model.agent import is_agent
from loopcalc.model.evidence import Evidence
from loopcalc.model.runs import STAGES, mean, optional
from loopcalc.model.task import AT_LEAST, COLUMNS, Task
from loopcalc.planning.gates import evaluability
from loopcalc.planning.loop import Loop
from loopcalc.planning.sensitivity import measured_columns, moved, value_of


def _times(prefix: str, what: str) -> dict[str, str]:
    return {f"{prefix}_p50_ms": f"{what}, usual (p50, ms)", f"{prefix}_p95_ms": f"{what}, slow (p95, ms)"}


def _tokens(stage: str) -> dict[str, str]:
    labels = {"model": "Model", "input_tokens": "Input tokens", "output_tokens": "Output tokens"}
    return {f"{stage}_{name}": label for name, label in (labels | {"reasoning_tokens": "Thinking tokens"}).items()}


GROUPS = {
    "Limits": {
        "monthly_volume": "Items a month",
        "monthly_budget_usd": "Budget a month (USD)",
        "tolerated_latency_ms": "Tolerated wait (ms)",
        "basis": "What the gates test",
    },
    "Exits": {
        "max_attempts": "Most attempts (cap)",
        "time_budget_ms": "Clock (ms)",
        "time_budget_mode": "When the clock stops a run",
        "stall_rate": "Share of retries that stall",
        "min_score": "Score that passes",
        "min_gain": "Least gain in score",
        "on_unpassed": "If a run never passes",
        "risk": "Risk, for blank exits",
    },
    "Passing": {
        "pass_rates": "Pass rate of each attempt",
        "passed_on_attempt": "Pilot: passes on each attempt",
        "never_passed": "Pilot: runs that never passed",
        "deterministic_alternative": "Plain code can do it",
        "evaluator_agreement": "Evaluator agrees with people",
        "min_agreement": "Least agreement",
        "false_pass_rate": "Share of bad answers passed",
        "false_fail_rate": "Share of good answers failed",
    },
    "Generation": {
        "generation_cost_usd": "Cost of an attempt (USD)",
        **_times("generation", "Time"),
        **_tokens("generation"),
        "context_growth_tokens": "Tokens added by each retry",
        "cached_share": "Share of input from the cache",
        "samples_per_attempt": "Candidates side by side",
    },
    "Evaluation": {
        "evaluation_cost_usd": "Cost of a check (USD)",
        **_times("evaluation", "Time"),
        **_tokens("evaluation"),
    },
    "Once a run": {"overhead_cost_usd": "Overhead (USD)", **_times("overhead", "Overhead")},
    "Ways out": {
        "admit_share": "Share of items admitted",
        "bypass_cost_usd": "Cost of any other item (USD)",
        "admitted_pass_rates": "Pass rates of the admitted",
        "precheck_share": "Share of failures that code catches",
        "cache_hit_share": "Share answered from a cache",
        "evaluate": "When to evaluate",
        "swap_model": "Another model, or a ladder",
        "batch": "Batch prices",
        **_times("batch_wait", "Batch queue"),
        "price_factor": "Price, times",
        "time_factor": "Time, times",
        "hand_over_at_budget": "Stop when the budget is spent",
    },
    "What the plan aims for": {
        "min_pass_rate": "Least pass rate",
        "worth_usd": "Worth of a result (USD)",
        "person_cost_usd": "Cost of a person, an item (USD)",
        "wrong_cost_usd": "Cost of a wrong answer (USD)",
        "must_serve": "Serve every item",
        "search_max_attempts": "Highest cap to try",
        "search_time_budget_ms": "A further clock to try (ms)",
        "search_admit_share": "Largest share to try",
        "search_wrong_rate": "Highest share of wrong answers",
    },
    "Bursts": {
        "burst_items": "Items that arrive together",
        "tokens_per_minute": "Limit: tokens a minute",
        "requests_per_minute": "Limit: requests a minute",
        "concurrency": "Workers",
    },
    "Agent": {
        "turns_p50": "Turns, usual (p50)",
        "turns_p95": "Turns, many (p95)",
        "max_turns": "Most turns",
        "turn_growth_tokens": "Tokens added by each turn",
        **_times("turn", "A turn"),
        **_times("tool", "A tool call"),
        "max_runs": "Most fresh runs",
        "wait_rate": "Share of items that must wait",
        "waiting_state": "Such items wait, then go on",
        **_times("wait", "That wait"),
    },
    "Uncertainty": {
        "guess_factor": "Guesses hold within a factor of",
        "monthly_volume_p05": "Items in a quiet month (p05)",
        "monthly_volume_p95": "Items in a busy month (p95)",
        "shared_slowness": "Slow runs are slow throughout (0 to 1)",
    },
}
PRICED_BY_TOKENS = {
    "generation": (*_tokens("generation"), "context_growth_tokens", "cached_share", "turn_growth_tokens"),
    "evaluation": tuple(_tokens("evaluation")),
}
TYPICAL = {"monthly_budget_usd": 100, "worth_usd": 1, "person_cost_usd": 2, "wrong_cost_usd": 5}
TYPICAL |= {"turns_p50": 10, "turns_p95": 30, "concurrency": 20, "tokens_per_minute": 200_000}


def choices(column: str) -> list[str]:
    if COLUMNS[column] == "flag":
        return ["yes", "no"]
    kinds = get_args(Task.model_fields[column].annotation)
    return [word for kind in kinds for word in (get_args(kind) or [kind]) if isinstance(word, str)]


def slid(task: Task, column: str, value: float | None) -> Any:
    """A list's slider moves its first rate, and the later ones in proportion."""
    if value is None or COLUMNS[column] != "share list":
        return value
    return moved(task, column, value)[column] if value_of(task, column) else (value,)


def changed(task: Task, column: str, value: Any) -> Task:
    """A p50 or p95 that is in the way is pushed along, and dollars give way to a model with its tokens."""
    changes = {column: value}
    for high, low in (*AT_LEAST.items(), *AT_LEAST.items()):
        top, bottom = (changes.get(name, getattr(task, name)) for name in (high, low))
        if top is not None and bottom is not None and top < bottom:
            changes = {low: top, high: bottom} | changes
    # A pilot's two counts only make sense together.
    if column in (pilot := {"passed_on_attempt": (0,), "never_passed": 0}):
        (other,) = pilot.keys() - {column}
        changes[other] = None if value is None else getattr(task, other) or pilot[other]
    for stage, columns in PRICED_BY_TOKENS.items():
        if column in columns and _has_tokens(task.what_if(**changes), stage):
            changes[f"{stage}_cost_usd"] = None
    return task.replace(**changes)


def _has_tokens(task: Task, stage: str) -> bool:
    return all(getattr(task, f"{stage}_{name}") is not None for name in ("model", "input_tokens", "output_tokens"))


def measured(loop: Loop) -> dict[str, Any]:
    """The value in use of each input that a log, labels or a pilot's counts have measured."""
    logged, judge = loop.evidence.logged, loop.evidence.judge_error(loop.task)
    values: dict[str, Any] = {"false_pass_rate": judge.false_pass, "false_fail_rate": judge.false_fail}
    values["evaluator_agreement"] = evaluability(loop).value
    if loop.table.pilot:
        values["pass_rates"] = tuple(loop.table.pilot[0].round(3).tolist())
    if logged is not None:
        judged = np.isfinite(logged.passed)
        tried, passed = (np.bincount(logged.attempt[judged], each) for each in (None, logged.passed[judged]))
        values["pass_rates"] = tuple((passed[tried > 0] / tried[tried > 0]).round(3).tolist())
        values["generation_model"] = ", ".join(logged.model_names[each] for each in set(logged.model.tolist()) - {-1})
        values |= {f"generation_{name}": mean(getattr(logged, name)) for name in ("input_tokens", "output_tokens")}
        for stage in STAGES:
            ms, usd = logged.stages[stage]
            values |= {
                f"{stage}_p{level}_ms": np.nanpercentile(ms, level) for level in (50, 95) if np.isfinite(ms).any()
            }
            values[f"{stage}_cost_usd"] = mean(usd)
    values = {name: optional(four_figures(each)) if isinstance(each, float) else each for name, each in values.items()}
    return {column: values.get(column) for column in measured_columns(loop)}


def why_idle(task: Task, evidence: Evidence, column: str) -> str:
    """Why the value in this column does nothing, or else empty."""
    logged, prices = evidence.logged, evidence.pricing.prices
    if column not in task.given():
        return ""
    if column.endswith("_model") and not evidence.ladder(task):
        for name in costs.generation_models(task.what_if(swap_model=getattr(task, column))):
            if prices.tariff(name) is None:
                return f"No price is known for {name}.{did_you_mean(name, prices.models())}"
    for stage, columns in PRICED_BY_TOKENS.items():
        if column in columns and not (logged or task.swap_model):
            if not _has_tokens(task, stage):
                return "Not used until the model and both token counts are given."
            if getattr(task, f"{stage}_cost_usd") is not None:
                return "Not used while a cost in dollars is given."
    tokens = logged or None not in (task.generation_input_tokens, task.generation_output_tokens)
    needs = {
        "a log with scores": (("min_score", "min_gain"), logged and np.isfinite(logged.score).any()),
        "a clock": (("time_budget_mode",), task.time_budget_ms or task.risk),
        "token counts": (("swap_model", "batch"), tokens),
        "batch prices": (("batch_wait_p50_ms", "batch_wait_p95_ms"), task.batch),
        "an admitted share below 1": (("bypass_cost_usd", "admitted_pass_rates"), task.admit_share < 1),
        "a share of items that wait": (("waiting_state", "wait_p50_ms", "wait_p95_ms"), task.wait_rate),
        "the agent's turns": ((*_times("turn", ""), *_times("tool", "")), is_agent(task)),
    }
    return next(
        (f"Not used without {what}." for what, (names, met) in needs.items() if column in names and not met), ""
    )
