"""What matters: how far each input moves the bill and the wait, and where it flips the verdict."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from loopcalc.analysis import gates, ranges
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.result import Result
from loopcalc.errors import InputError
from loopcalc.model.case import Case
from loopcalc.model.runs import SMALL_ROWS, optional
from loopcalc.model.task import COLUMNS, LIMITS, Task

SWING = 0.25
MOST_RUNS = 2**14
SHARED_SLOWNESS = 0.8
WIDEST = 1000
"""A flip is looked for between a thousandth and a thousand times today's value."""
LIMIT_COLUMNS = ("evaluator_agreement", "min_agreement", "tolerated_latency_ms", "monthly_budget_usd")
GUESSED_COLUMNS = (
    *(column for column in COLUMNS if column.endswith(("_p95_ms", "ion_cost_usd", "_tokens"))),
    *("cached_share", "turns_p95", "max_turns", "wait_rate", "pass_rates", "stall_rate"),
)
SAME_TABLE = (*LIMIT_COLUMNS, "monthly_volume", "time_budget_ms", "bypass_cost_usd")
OTHER_COLUMNS = ("monthly_volume", "max_attempts", "time_budget_ms", "admit_share", "bypass_cost_usd")


@dataclass(frozen=True)
class Swing:
    """One input, moved down and up with the others held."""

    input: str
    value: float | None
    tried: tuple[float | None, float | None]
    monthly_cost_usd: tuple[float | None, float | None]
    latency_p95_ms: tuple[float | None, float | None]
    flips_at: float | None
    """The last value that passes the gates. For ``pass_rates``, the first rate, with the others in step."""

    def reach(self, figure: str) -> float:
        down, up = getattr(self, figure)
        return 0.0 if down is None or up is None else round(abs(up - down), 9)


@dataclass(frozen=True)
class Sensitivity(Result):
    task: str
    verdict: str
    monthly_cost_usd: float | None
    latency_p95_ms: float | None
    swings: tuple[Swing, ...]
    undecided: tuple[str, ...]

    def biggest(self, figure: str) -> list[Swing]:
        """The swings that move ``monthly_cost_usd`` or ``latency_p95_ms``, the largest first."""
        moving = (swing for swing in self.swings if swing.reach(figure))
        return sorted(moving, key=lambda swing: -swing.reach(figure))


def value_of(task: Task, column: str) -> float | None:
    value: float | tuple[float, ...] | None = getattr(task, column)
    return value[0] if isinstance(value, tuple) else value


def moved(task: Task, column: str, value: float) -> dict[str, Any]:
    """The changes that set an input. Its p50, or the rest of its list or range, keeps in proportion."""
    factor = value / (value_of(task, column) or math.inf)
    if COLUMNS[column] == "share list":
        return {column: (value, *(round(min(rate * factor, 1.0), 3) for rate in getattr(task, column)[1:]))}
    partners: tuple[str, ...] = ("monthly_volume_p05", "monthly_volume_p95") if column == "monthly_volume" else ()
    partners += (column.replace("p95", "p50"),) * ("p95" in column)
    least = {"turns_p50": 1, "monthly_volume_p05": 1e-9}
    scaled = {name: max(was * factor, least.get(name, 0)) for name in partners if (was := getattr(task, name))}
    return {**scaled, column: value}


def _span(column: str, value: float) -> tuple[float, float]:
    if COLUMNS[column].startswith("share"):
        return 0.0, 1.0
    return (1, LIMITS[column]) if column in LIMITS else (value / WIDEST, min(value * WIDEST, 1e11))


def margin(estimate: Estimate) -> float:
    """The least headroom of any gate, as a share of its limit. Negative means rejected."""
    found = gates.four_gates(estimate)
    shares = [
        gate.headroom / (gate.limit or 1) for gate in found if gate.headroom is not None and gate.status != "unknown"
    ]
    stuck = any(gate.status == "fail" and (gate.headroom is None or gate.headroom >= 0) for gate in found)
    return -1.0 if stuck else min(shares, default=1.0)


def crossing(margin_at: Callable[[float], float], start: float, end: float, whole: bool = False) -> float | None:
    """The last value, to four figures, with a margin of 0 or more, if the two ends differ in that."""
    from scipy.optimize import brentq

    def rounded(value: float) -> float:
        return round(value) if whole else float(f"{value:.6g}")

    at = cache(margin_at)
    if (at(start) >= 0) == (at(end) >= 0):
        return None
    passing = start if at(start) >= 0 else end
    # The nudge makes a margin of exactly 0 a pass, also where it is 0 over a stretch.
    root = brentq(
        lambda value: at(rounded(value)) + 1e-12,
        start,
        end,
        xtol=0.4 if whole else 1e-12,
        rtol=1e-5,
        maxiter=500,
    )
    unit = 1 if whole else 10.0 ** (math.floor(math.log10(max(root, 1e-12))) - 3)
    toward = 1 if passing > root else -1
    nearby = (rounded((round(root / unit) + toward * step) * unit) for step in range(-1, 3))
    return next((value for value in nearby if min(start, end) <= value <= max(start, end) and at(value) >= 0), passing)


def _with(estimate: Estimate, column: str, value: float, rows: int | None) -> Estimate:
    changes = moved(estimate.task, column, value)
    return estimate.under(**changes) if column in SAME_TABLE else Estimate.of(estimate.case.replace(**changes), rows)


def flip(estimate: Estimate, column: str) -> float | None:
    """The value of one input at which the verdict turns."""
    today = value_of(estimate.task, column) or 0.0

    @cache
    def margin_at(value: float) -> float:
        return margin(_with(estimate, column, value, SMALL_ROWS))

    low, high = _span(column, today)
    if column in ("max_attempts", "max_turns"):
        high = min(high, max(4 * today, 20))
    whole = column in ("max_attempts", "max_turns") or (column == "monthly_volume" and today >= 100)
    found = (crossing(margin_at, today, round(end) if whole else end, whole) for end in (low, high))
    return next((value for value in found if value is not None), None)


def measured_columns(estimate: Estimate) -> set[str]:
    """The sheet's guesses that move nothing, because the log or the labels have measured them."""
    case, table = estimate.case, estimate.table
    columns = {"pass_rates"} if table.pass_source == "measured" else set()
    if case.logged is not None:
        stages = ("generation", "evaluation") if case.logged.evaluated.any() else ("generation",)
        endings = ("_ms",) * (table.time_source == "measured")
        endings += ("_usd", "_model", "_tokens") * (table.cost_source == "measured")
        columns |= {column for column in COLUMNS if column.startswith(stages) and column.endswith(endings)}
    return columns | ({"evaluator_agreement", "false_pass_rate", "false_fail_rate"} if case.labels else set())


def _columns(estimate: Estimate) -> Iterator[str]:
    guessed = estimate.case.logged is None or "measured" not in (
        estimate.table.time_source,
        estimate.table.cost_source,
    )
    columns = [
        *OTHER_COLUMNS,
        *GUESSED_COLUMNS,
        *(() if guessed else ("price_factor", "time_factor")),
        *LIMIT_COLUMNS,
    ]
    unmoved = measured_columns(estimate)
    return (column for column in columns if value_of(estimate.task, column) and column not in unmoved)


def _figures(estimate: Estimate) -> tuple[float | None, float | None]:
    return optional(estimate.bill("expected")), optional(estimate.wait_p95_ms)


def _swing(estimate: Estimate, column: str, rows: int | None) -> Swing:
    today = value_of(estimate.task, column) or 0.0
    low, high = _span(column, today)
    if column == "shared_slowness":
        tried = 0.0, max(SHARED_SLOWNESS, today)
    else:
        step = max(round(today * SWING), 1) if column in ("max_attempts", "max_turns") else today * SWING
        tried = max(today - step, low), min(today + step, high)
    try:
        ends = [_figures(_with(estimate, column, value, rows)) for value in tried]
        turn = None if rows else flip(estimate, column)
    except InputError:  # the value is at the edge of what a sheet may hold
        ends, turn = [(None, None)] * 2, None
    return Swing(column, today, tried, (ends[0][0], ends[1][0]), (ends[0][1], ends[1][1]), turn)


def sensitivity(case: Case, quick: bool = False) -> Sensitivity:
    """``quick`` is for sliders: a small table, and no flips."""
    rows = SMALL_ROWS if quick else None
    estimate = Estimate.of(case.thinned(MOST_RUNS), rows)
    bill, wait = _figures(estimate)
    columns = [*_columns(estimate), *["shared_slowness"] * (estimate.table.time_source == "assumed")]
    swings = [_swing(estimate, column, rows) for column in columns if not (quick and column in LIMIT_COLUMNS)]
    if estimate.runs:
        cost, waits = ranges.cost_per_run(estimate), ranges.latency_p95(estimate)
        bills = [
            None if usd is None or bill is None else bill + (usd - estimate.cost_per_run) * estimate.runs_per_month
            for usd in (cost.p05, cost.p95)
        ]
        swings.append(Swing("sampling noise", None, (None, None), (bills[0], bills[1]), (waits.p05, waits.p95), None))

    def reach(swing: Swing) -> tuple[float, ...]:
        return swing.reach("monthly_cost_usd"), swing.reach("latency_p95_ms")

    verdict = gates.gates(estimate)
    kept = (
        swing for swing in swings if any(reach(swing)) or swing.flips_at is not None or swing.input == "shared_slowness"
    )
    undecided = tuple(f"{gate.gate}: {gate.undecided}" for gate in verdict.gates if gate.undecided)
    return Sensitivity(
        case.task.task, verdict.verdict, bill, wait, tuple(sorted(kept, key=reach, reverse=True)), undecided
    )
