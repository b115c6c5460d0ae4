"""The ways out for a task rejected on latency or cost. Each one only sets columns of the sheet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from loopcalc import words
from loopcalc.analysis import gates
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.sensitivity import crossing
from loopcalc.model.costs import generation_calls
from loopcalc.model.runs import SMALL_ROWS, optional

ASSUMED = {"precheck_share": 0.5, "cache_hit_share": 0.2, "price_factor": 0.5}
"""Starting points for what the user has yet to measure."""

Changes = dict[str, Any]


@dataclass(frozen=True)
class Rescue:
    rescue: str
    settings: Changes
    passes: bool
    failed_gates: tuple[str, ...]
    monthly_cost_usd: float | None
    """On the gate's basis, as is ``latency_ms``."""
    latency_ms: float | None
    saves_usd: float | None
    """Of the expected bill."""
    saves_ms: float | None
    results_lost: float | None
    """A month: correct results where the judge's error is known, else passed ones."""
    note: str | None


def _headroom(estimate: Estimate) -> float:
    found = gates.latency(estimate), gates.cost(estimate)
    return min((gate.headroom / (gate.limit or 1) for gate in found if gate.headroom is not None), default=-1.0)


def _needed(estimate: Estimate, changes: Callable[[float], Changes], start: float, end: float) -> float | None:
    small = estimate.case.thinned(SMALL_ROWS)
    return crossing(lambda value: _headroom(Estimate.of(small.replace(**changes(value)), SMALL_ROWS)), start, end)


def _likely_failures(estimate: Estimate, share: float) -> Changes:
    """A perfect screen: the items left out are ones whose first attempt would pass."""
    if estimate.task.admitted_pass_rates:
        return {"admit_share": share}
    each = estimate.outcome.by_attempt
    passed, started = each(lambda step: step.shares["passed"]), each(lambda step: step.shares["started"])
    rates = [round(part / whole, 4) for part, whole in zip(passed, started, strict=True) if whole]
    rates[0] = round(max(1 - (1 - rates[0]) / share, 0.0), 4) if share else 0.0
    return {"admit_share": share, "admitted_pass_rates": tuple(rates)}


def _ways(estimate: Estimate, failed: list[str]) -> Iterator[tuple[str, Changes, str | None]]:
    task = estimate.task
    if estimate.cap > 2:
        yield "fewer attempts", {"max_attempts": max(gates.cap_that_fits(estimate, *failed), 2)}, None
    if estimate.cap > 1:
        yield "no loop", {"max_attempts": 1}, "One attempt, still evaluated."
    if "latency" in failed:
        clock = gates.clock_that_fits(estimate)
        note = None if clock else "One attempt takes longer than this."
        yield "a clock", {"time_budget_ms": clock or task.tolerated_latency_ms or 1.0}, note
    if "cost" in failed and task.monthly_volume:
        if (items := gates.items_that_fit(estimate, task.monthly_budget_usd or 0)) > 0:
            share = math.floor(items / task.monthly_volume * 1e6) / 1e6
            yield "admit a share at random", {"admit_share": share}, f"{words.some(items, 'item')} a month."
        if estimate.judged and items > 0:

            def cost_headroom(admit: float) -> float:
                screened = estimate.case.replace(**_likely_failures(estimate, admit))
                return gates.cost(Estimate.of(screened, SMALL_ROWS)).headroom or 0

            if admit := crossing(cost_headroom, task.admit_share, 0):
                note = "Assumes a perfect screen; put its measured rates in admitted_pass_rates."
                yield (
                    "admit the likely failures",
                    _likely_failures(estimate, admit),
                    None if task.admitted_pass_rates else note,
                )
    names = {
        "precheck_share": "a code pre-check",
        "cache_hit_share": "a response cache",
        "price_factor": "a cheaper model",
    }
    for column, name in names.items():
        if "cost" in failed or column == "cache_hit_share":
            today, best = getattr(task, column), 0.0 if column == "price_factor" else 0.999
            value = today * ASSUMED[column] if column == "price_factor" else today + (1 - today) * ASSUMED[column]
            enough = _needed(estimate, lambda value, column=column: {column: value}, today, best)  # type: ignore[misc]
            note = "No value is enough alone." if enough is None else f"Enough alone at {words.number(enough)}."
            yield (
                name,
                {column: value},
                f"Assumed{', at the same quality' * (column == 'price_factor')}. {note}",
            )
    if "cost" in failed and not task.batch and generation_calls(task, 0) and estimate.table.cost_source == "assumed":
        yield (
            "batch prices",
            {"batch": True},
            "Only for work that can wait hours: the wait shown leaves the queue out.",
        )
    if task.evaluate == "inline":
        yield "evaluate offline", {"evaluate": "offline"}, "The first answer is delivered unchecked."
    if "cost" in failed:
        yield "hand over to people", {"hand_over_at_budget": True}, None


def _results(estimate: Estimate, correct: bool) -> float:
    return estimate.runs_per_month * (estimate.correct_rate if correct else estimate.pass_rate)


def compared(name: str, settings: Changes, before: Estimate, after: Estimate, note: str | None = None) -> Rescue:
    checks = gates.four_gates(after)
    correct = not math.isnan(before.correct_rate + after.correct_rate)
    if after.task.hand_over_at_budget:
        day = after.hand_over_day
        note = (
            f"People take over on day {day} of an ordinary month." if day else "An ordinary month never needs people."
        )
    return Rescue(
        rescue=name,
        settings=settings,
        passes=all(gate.status == "pass" for gate in checks),
        failed_gates=tuple(gate.gate for gate in checks if gate.status == "fail"),
        monthly_cost_usd=checks[3].value,
        latency_ms=checks[2].value,
        saves_usd=optional(before.bill("expected") - after.bill("expected")),
        saves_ms=optional(gates.wait_on_basis(before)[0] - gates.wait_on_basis(after)[0]),
        results_lost=optional(_results(before, correct) - _results(after, correct)),
        note=note,
    )


def rescues(estimate: Estimate) -> tuple[Rescue, ...]:
    """Empty unless latency or cost is the reason why the task is rejected."""
    failed = [gate.gate for gate in gates.four_gates(estimate) if gate.status == "fail"]
    if not failed or failed[0] not in ("latency", "cost"):
        return ()
    return tuple(
        compared(name, changes, estimate, Estimate.of(estimate.case.replace(**changes)), note)
        for name, changes, note in _ways(estimate, failed)
    )
