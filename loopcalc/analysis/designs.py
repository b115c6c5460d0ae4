"""Designs side by side, ranked by the items confirmed done and by what each of those took."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopcalc.analysis import gates
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.result import Result, Results, ratio
from loopcalc.model.case import Case
from loopcalc.model.exits import RISK_CAPS
from loopcalc.model.latency import Z95, sigma
from loopcalc.model.runs import optional, or_nan


@dataclass(frozen=True)
class Design(Result):
    """Counts and money are for a month."""

    task: str
    max_attempts: int | None
    time_budget_ms: float | None
    extrapolated: bool
    verdict: str
    confirmed_rate: float | None
    confirmed: float | None
    rework_attempts: float | None
    """Attempts after an item's first."""
    waiting: float | None
    """Items that stop to wait for evidence or review."""
    mean_wait_ms: float | None
    latency_p95_ms: float | None
    to_people: float | None
    monthly_cost_usd: float | None
    people_cost_usd: float | None
    cost_per_confirmed_usd: float | None
    """The loop's bill and the people's cost together."""
    max_monthly_cost_usd: float | None
    reset_ceiling_usd: float | None
    """The ceiling if each fresh run reset the allowance."""


def design(estimate: Estimate) -> Design:
    task, runs, verdict = estimate.task, estimate.runs_per_month, gates.gates(estimate)
    waits = task.wait_rate * task.waiting_state if estimate.case.logged is None else math.nan
    spread = sigma(task.wait_p50_ms, task.wait_p95_ms)
    mean_wait = (
        or_nan(task.wait_p95_ms) * math.exp(spread**2 / 2 - Z95 * spread) if task.wait_p50_ms is not None else math.nan
    )
    to_people = runs * (1 - estimate.pass_rate) if task.on_unpassed == "person" else 0.0
    people_usd = to_people * or_nan(task.person_cost_usd) if to_people else 0.0
    bill = estimate.bill("expected")
    return Design(
        task=task.task,
        max_attempts=task.max_attempts,
        time_budget_ms=task.time_budget_ms,
        extrapolated=estimate.judged and estimate.outcome.extrapolated,
        verdict=verdict.verdict,
        confirmed_rate=optional(estimate.pass_rate),
        confirmed=optional(runs * estimate.pass_rate),
        rework_attempts=optional(runs * (estimate.outcome.mean_attempts - 1)) if estimate.predictable else None,
        waiting=optional(runs * waits),
        mean_wait_ms=optional(mean_wait) if waits > 0 else None,
        latency_p95_ms=optional(estimate.wait_p95_ms),
        to_people=optional(to_people),
        monthly_cost_usd=optional(bill),
        people_cost_usd=optional(people_usd),
        cost_per_confirmed_usd=ratio(optional(bill + people_usd), optional(runs * estimate.pass_rate)),
        max_monthly_cost_usd=verdict.max_monthly_cost_usd,
        reset_ceiling_usd=(verdict.if_allowance_resets or {}).get("max_monthly_cost_usd"),
    )


def compare(cases: Sequence[Case]) -> Results[Design]:
    designs = map(design, map(Estimate.of, cases))
    return Results(tuple(sorted(designs, key=lambda each: (-(each.confirmed or 0), each.cost_per_confirmed_usd or 0))))


def under_each_risk(cases: Sequence[Case]) -> Results[Design]:
    """Each task with the exits of each risk profile in place of its own."""
    blank = {"max_attempts": None, "time_budget_ms": None, "on_unpassed": None}
    profiled = (
        case.replace(**blank, risk=risk, task=f"{case.task.task} ({risk})") for case in cases for risk in RISK_CAPS
    )
    return Results(tuple(map(design, map(Estimate.of, profiled))))
