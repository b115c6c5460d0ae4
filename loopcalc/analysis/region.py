"""Where a task passes, over caps and volumes."""

import math
from dataclasses import dataclass

from loopcalc.analysis import gates
from loopcalc.analysis.estimate import Estimate
from loopcalc.model.case import Case
from loopcalc.model.runs import SMALL_ROWS
from loopcalc.model.task import MOST_ATTEMPTS


@dataclass(frozen=True)
class Region:
    cap: int
    volume: float
    sheet_volume: float
    stopped_by: tuple[str | None, ...]
    """For each cap from 1, the first gate that fails at any volume."""
    most_volume: tuple[float, ...]
    """For each cap, the volume up to which the bill fits the budget."""


def region(case: Case, sheet_volume: float | None = None) -> Region | None:
    """None while a gate is unknown, since no part of the map would be a pass."""
    task = case.settled()[0]
    if task.max_attempts is None or task.monthly_volume is None:
        return None
    caps = min(10 * (task.max_attempts // 10 + 1), MOST_ATTEMPTS)
    top = Estimate.of(case.replace(max_attempts=caps, monthly_volume=task.monthly_volume or 1), SMALL_ROWS)
    opening = gates.deterministic(top.task), gates.evaluability(top)
    barred = next((gate.gate for gate in opening if gate.status == "fail"), None)
    stopped, most = [], []
    for cap in range(1, top.cap + 1):
        estimate = top.under(max_attempts=cap, hand_over_at_budget=False)
        bill, budget, tolerated = (
            estimate.bill(estimate.basis),
            task.monthly_budget_usd,
            task.tolerated_latency_ms,
        )
        wait = math.inf if "latency" in stopped else gates.wait_on_basis(estimate)[0]
        if (
            budget is None
            or tolerated is None
            or math.isnan(bill + wait)
            or (not barred and any(gate.status == "unknown" for gate in opening))
        ):
            return None
        stopped.append(barred or ("latency" if wait > tolerated else None))
        most.append(
            (top.task.monthly_volume or 1) * budget / bill if bill and not task.hand_over_at_budget else math.inf
        )
    return Region(
        task.max_attempts,
        task.monthly_volume,
        sheet_volume or task.monthly_volume,
        tuple(stopped),
        tuple(most),
    )
