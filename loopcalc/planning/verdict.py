"""A task's verdict: its gates, what would flip or settle them, and the caps and volumes at which it passes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from loopcalc.model.agent import is_agent
from loopcalc.model.evidence import Evidence
from loopcalc.model.latency import Z95
from loopcalc.model.runs import optional
from loopcalc.model.task import MAX_ATTEMPTS, Basis, Task
from loopcalc.notes import Kind, Note
from loopcalc.planning import gates
from loopcalc.planning.gates import Gate, Gates
from loopcalc.planning.loop import Loop
from loopcalc.planning.sampling import middle
from loopcalc.results import Result, via

MIN_PILOT = 30
CALL_SPREAD = 0.5
"""The standard deviation of a call's cost, over its mean, that a pilot is sized for."""


class Verdict(Result):
    task: str
    verdict: str = via("gates.verdict")
    """``candidate``, ``rejected`` or ``incomplete``."""
    reason: str | None = via(lambda self: next(iter(self.failed_gates), None))
    failed_gates: tuple[str, ...] = via(lambda self: self.gates.named("fail"))
    unknown_gates: tuple[str, ...] = via(lambda self: self.gates.named("unknown"))
    basis: Basis = via("gates.cost.basis")
    max_latency_ms: float | None
    max_monthly_cost_usd: float | None
    if_allowance_resets: dict[str, float | None] | None
    gates: Gates
    notes: tuple[Note, ...]
    own_columns: dict[str, str]


def _flip(loop: Loop, gate: Gate) -> Note:
    cap = gates.cap_that_fits(loop, [gate.gate]) or None
    if gate.gate == "latency" and (burst := gates.burst_on_basis(loop)) and burst.limited_by:
        return Note(Kind.IF_HIGHER_LIMITS, cap=cap, limits=burst.higher_limits(loop.task) or None, wait=gate.value)
    if gate.gate == "latency":
        clock = gates.clock_that_fits(loop)
        attempt = None if cap or clock else loop.table.bounds[0].ms
        return Note(Kind.IF_FASTER, cap=cap, clock=clock, wait=gate.value, attempt=attempt)
    if (items := gates.items_that_fit(loop)) > 0:
        return Note(Kind.IF_FEWER_ITEMS, items=items, volume=loop.task.monthly_volume, cap=cap)
    return Note(Kind.IF_LOWER_CAP, cap=cap) if cap else Note(Kind.IF_MORE_BUDGET, budget=gate.value)


def _only_the_ceiling(loop: Loop, gate: Gate) -> Note | None:
    """If the forecast itself is within the limit: the pilot that would show it, should it bear the guesses out."""
    limit, measured = gate.limit or 0, bool(loop.table.measured_runs)
    if gate.gate == "cost":
        if not 0 < (bill := loop.billing.on("expected")) < limit:
            return None
        runs = Z95**2 * (loop.uncertainty.luck + CALL_SPREAD**2) / (limit / bill - 1) ** 2
        return Note(Kind.ONLY_CEILING_BILL, bill=bill, runs=None if measured else _pilot_of(runs))
    unclocked = loop if gates.clock_counts(loop) else loop.clocked(None)
    if not gates.wait_on_basis(unclocked.what_if(basis="p95"))[0] < limit or math.isnan(unclocked.outcome.wait_p95_ms):
        return None
    slower = 1 - float(unclocked.outcome.wait.share_within(np.array([limit]))[0])
    runs = Z95**2 * 0.05 * 0.95 / max(0.05 - slower, 1e-3) ** 2
    return Note(Kind.ONLY_CEILING_WAIT, runs=None if measured else _pilot_of(runs))


def _pilot_of(runs: float) -> int:
    """Rounded up to one significant figure."""
    unit = 10 ** math.floor(math.log10(runs := max(runs, MIN_PILOT)))
    return int(math.ceil(runs / unit) * unit)


def _undecided(loop: Loop, gate: Gate) -> Note | None:
    """If the limit is inside a measured range: the runs that would take the range clear of it."""
    runs, limit = loop.table.measured_runs, gate.limit
    if gate.basis == "ceiling" and gate.status == "fail":
        return _only_the_ceiling(loop, gate)
    if not runs or limit is None or gate.status == "unknown" or gate.basis == "ceiling":
        return None
    if gate.gate == "cost":
        centre, (low, high) = loop.billing.on("expected"), middle(loop.billing.draws())
        # More runs shrink the doubt about the mean, but not the luck or the volume of one month.
        lucky, unlucky = middle(loop.billing.draws(luck_only=True))
        lasting = (unlucky if centre < limit else lucky) - centre
    else:
        centre, (low, high), lasting = loop.outcome.wait_p95_ms, loop.uncertainty.latency_p95(loop.billing.runs).ends, 0
    if not low < limit < high:
        return None
    room, reach = ((end - centre) ** 2 - lasting**2 for end in (limit, high if centre < limit else low))
    if room > 0:
        return Note(Kind.MORE_RUNS, runs=max(math.ceil(runs * (reach / room - 1)), 1))
    guessed = gate.gate == "cost" and loop.table.sources.costs == "assumed" and loop.task.guess_factor > 1
    return Note(Kind.COSTS_ARE_GUESSED if guessed else Kind.TOO_CLOSE)


def clock_notes(loop: Loop) -> list[Note]:
    outcome = loop.outcome
    if outcome.clock is None:
        return []
    if loop.table.sources.times == "unknown":
        return [Note(Kind.CUT_OFF_UNKNOWN if outcome.cut_off_unknown else Kind.CLOCK_LEFT_OUT)]
    cut = outcome.exit_share("time_budget") if outcome.predictable else None
    return [Note(Kind.CLOCK, clock=outcome.clock.ms, short=not gates.clock_counts(loop), cut=cut)]


def verdict(loop: Loop) -> Verdict:
    def explained(gate: Gate) -> Gate:
        return replace(
            gate, flip=_flip(loop, gate) if gate.status == "fail" else None, undecided=_undecided(loop, gate)
        )

    task, found, resets = loop.task, Gates.of(loop), None
    found = found._replace(latency=explained(found.latency), cost=explained(found.cost))
    wait, bill = gates.ceiling_ms(loop), loop.billing.on("ceiling")
    if (task.max_runs or is_agent(task)) and task.max_attempts:
        runs = task.max_runs or task.max_attempts
        again = loop.outcome.ceiling_usd * task.admit_share * (runs - 1) * (task.monthly_volume or 0)
        resets = {"runs": runs, "max_latency_ms": optional(wait * runs), "max_monthly_cost_usd": optional(bill + again)}
    notes = (*loop.notes, *clock_notes(loop))
    return Verdict(task.task, wait, bill, resets, found, notes, dict(task.own_columns))


def screen(task: Task, evidence: Evidence) -> Verdict:
    return verdict(Loop.of(task, evidence, gates_only=True))


@dataclass(frozen=True)
class Region:
    cap: int
    volume: float
    sheet_volume: float
    stopped_by: tuple[str | None, ...]
    """For each cap from 1, the first gate that fails at any volume."""
    max_volume: tuple[float, ...]
    """For each cap, the volume up to which the bill fits the budget."""


def region(task: Task, evidence: Evidence, sheet_volume: float | None = None) -> Region | None:
    """None while a gate is unknown, since no part of the map would be a pass."""
    task = evidence.with_exits(task)[0]
    cap, volume, budget, tolerated = (
        task.max_attempts,
        task.monthly_volume,
        task.monthly_budget_usd,
        task.tolerated_latency_ms,
    )
    if cap is None or volume is None or budget is None or tolerated is None or not task.admit_share:
        return None
    widened = {"max_attempts": min(10 * (cap // 10 + 1), MAX_ATTEMPTS), "monthly_volume": volume or 1}
    top = task.what_if(**widened, hand_over_at_budget=False)
    opening = gates.deterministic(task), gates.evaluability(next(Loop.under_each_cap(top, evidence)))
    failed = next((gate.gate for gate in opening if gate.status == "fail"), None)
    if not failed and any(gate.status == "unknown" for gate in opening):
        return None
    stopped, volumes = [], []
    for loop in Loop.under_each_cap(top, evidence):
        bill, wait = loop.billing.on(), math.inf if "latency" in stopped else gates.wait_on_basis(loop)[0]
        if math.isnan(bill + wait):
            return None
        stopped.append(failed or ("latency" if wait > tolerated else None))
        volumes.append((volume or 1) * budget / bill if bill and not task.hand_over_at_budget else math.inf)
    return Region(cap, volume, sheet_volume or volume, tuple(stopped), tuple(volumes))
