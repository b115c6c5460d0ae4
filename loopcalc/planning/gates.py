"""The four gates, and what would pass them. A value at its limit passes, and a gate that lacks an input is unknown."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

lazy from scipy.optimize import brentq

from loopcalc.model.agent import is_agent
from loopcalc.model.runs import STAGES, known, mean, or_nan
from loopcalc.model.task import Basis, Task
from loopcalc.notes import Doubt, Kind, Note
from loopcalc.planning.billing import Billing
from loopcalc.planning.burst import Burst, burst
from loopcalc.planning.judge import judge
from loopcalc.planning.uncertainty import doubted
from loopcalc.results import Result, tidy, via

if TYPE_CHECKING:
    from loopcalc.planning.loop import Loop

type Status = Literal["pass", "fail", "unknown"]

TABLE_ERROR = 0.002
"""The table's p95 has to beat the formula by more than its own error to replace it."""
NO_INTERVAL = dict.fromkeys(("labels", "low", "high", "unsure"))
INSTEAD = {
    "deterministic": Kind.INSTEAD_CODE,
    "evaluability": Kind.INSTEAD_PEOPLE,
    "latency": Kind.INSTEAD_FASTER,
    "cost": Kind.INSTEAD_CHEAPER,
}


class Gate(Result):
    gate: str
    status: Status
    detail: Note
    value: float | None = None
    limit: float | None = None
    headroom: float | None = None
    """How far the value is on the right side of its limit; negative on the wrong side."""
    basis: str | None = None
    flip: Note | None = None
    way_out: Note | None = via(lambda gate: Note(INSTEAD[gate.gate]) if gate.status == "fail" else None)
    undecided: Note | None = None
    """Where more runs or labels could change the answer, how many."""


class Gates(NamedTuple):
    deterministic: Gate
    evaluability: Gate
    latency: Gate
    cost: Gate

    @classmethod
    def of(cls, loop: Loop) -> Gates:
        return cls(**{name: gate(loop) for name, gate in BY_NAME.items()})

    @property
    def verdict(self) -> str:
        statuses = [gate.status for gate in self]
        return "rejected" if "fail" in statuses else "incomplete" if "unknown" in statuses else "candidate"

    def named(self, status: Status) -> tuple[str, ...]:
        return tuple(gate.gate for gate in self if gate.status == status)


def margin(gates: Iterable[Gate], if_unknown: float) -> float:
    """The least headroom of any of these gates, as a share of its limit. Negative means that one fails."""
    known = [gate for gate in gates if gate.status != "unknown"]
    if any(gate.status == "fail" and (gate.headroom is None or gate.headroom >= 0) for gate in known):
        return -1.0
    return min((gate.headroom / (gate.limit or 1) for gate in known if gate.headroom is not None), default=if_unknown)


def deterministic(task: Task) -> Gate:
    if task.deterministic_alternative is None:
        return Gate("deterministic", "unknown", Note(Kind.NEEDS, columns=["deterministic_alternative"]))
    if task.deterministic_alternative:
        return Gate("deterministic", "fail", Note(Kind.CODE_CAN_DO_IT), True, False, flip=Note(Kind.IF_MODEL_NEEDED))
    return Gate("deterministic", "pass", Note(Kind.NEEDS_A_MODEL), False, False)


def evaluability(loop: Loop) -> Gate:
    """From the labels, else from the log's answers that were checked against the truth, else from the sheet."""
    evidence, least = loop.evidence, loop.task.min_agreement
    for labelled in map(judge, filter(None, (evidence.labels, loop.table.checked))):
        # If the log shows rejections that the labels lack, only passed answers were labelled.
        one_sided = labelled.passed_only and evidence.logged and mean(loop.table.parts[0].attempts[0].passes) < 1
        if (value := labelled.agreement) is not None and not one_sided:
            status, detail, undecided = labelled.status(least), labelled.detail(least), labelled.unsettled(least)
            basis, chance = "measured", labelled.better_than_chance is False
            break
    else:
        if (value := loop.task.evaluator_agreement) is None:
            return Gate("evaluability", "unknown", Note(Kind.NEEDS_AGREEMENT), limit=least)
        error = evidence.judge_error(loop.task)
        basis, chance, undecided = "assumed", error.false_pass + error.false_fail >= 1, None
        status = "fail" if chance or round(value - least, 12) < 0 else "pass"
        detail = Note(Kind.AGREEMENT, value=value, limit=least, chance=chance, **NO_INTERVAL)
    flip = Note(Kind.IF_BETTER_THAN_CHANCE) if chance else Note(Kind.IF_MORE_AGREEMENT, more=least - value)
    headroom = round(value - least, 12)
    return Gate(
        "evaluability", status, detail, value, least, headroom, basis, flip if status == "fail" else None, undecided
    )


def clock_counts(loop: Loop) -> bool:
    """A clock shorter than one attempt's p95 bounds the wait only by failing ordinary runs."""
    return loop.task.time_budget_ms is not None and loop.task.time_budget_ms >= tidy(loop.table.bounds[0].ms)


def _overshoot_ms(loop: Loop) -> float:
    """How far a run can go past its clock: by its overhead, and by an attempt that the clock does not interrupt."""
    if loop.task.time_budget_mode == "interrupt":
        return loop.table.overhead.ms
    return (
        max(bound.ms for bound in loop.table.bounds[: loop.task.cap])
        + loop.table.waiting_p95_ms
        + loop.table.overhead.ms
    )


def _run_ceiling_ms(loop: Loop) -> float:
    """A run's wait if every attempt runs and each call takes its p95, or more where stalls make it so."""
    table, cap = loop.table, loop.task.max_attempts
    if cap is None:
        return math.nan
    ceiling = table.sum_of_p95s_ms(cap)
    if table.sources.times != "unknown" and table.p95_of_longest_ms(cap) > ceiling * (1 + TABLE_ERROR):
        ceiling = table.p95_of_longest_ms(cap)
    if loop.task.time_budget_ms and clock_counts(loop):
        ceiling = min(ceiling, loop.task.time_budget_ms + _overshoot_ms(loop))
    return tidy(max(ceiling, loop.outcome.wait_p95_ms) if table.sources.times == "measured" else ceiling)


def ceiling_ms(loop: Loop) -> float:
    """The ceiling of a run's wait or, in a burst, of the last item's."""
    wait = _run_ceiling_ms(loop)
    return tidy(or_nan(found.finish_ms)) if (found := burst(loop, "ceiling", wait)) else wait


def _run_wait(loop: Loop) -> tuple[Loop, Basis, float]:
    if loop.task.time_budget_ms and not clock_counts(loop):
        loop = loop.clocked(None)
    if loop.billing.basis == "ceiling" or math.isnan(loop.outcome.wait_p95_ms):
        return loop, "ceiling", _run_ceiling_ms(loop)
    return loop, loop.billing.basis, min(tidy(loop.outcome.wait_p95_ms), _run_ceiling_ms(loop))


def burst_on_basis(loop: Loop) -> Burst | None:
    return burst(*_run_wait(loop))


def wait_on_basis(loop: Loop) -> tuple[float, Basis]:
    """The wait that the latency gate tests."""
    loop, basis, wait = _run_wait(loop)
    found = burst(loop, basis, wait)
    return tidy(or_nan(found.finish_ms)) if found else wait, "ceiling" if basis == "ceiling" else "p95"


def _blank(task: Task, *columns: str) -> list[str]:
    return [column for column in columns if getattr(task, column) is None]


def _against_limit(name: str, kind: Kind, value: float, limit: float, basis: Basis, ceiling: float) -> Gate:
    value = min(value, limit) if value == tidy(limit) else value
    times = value / limit if value >= 1.1 * limit > 0 else None
    detail = Note(kind, value=value, limit=limit, basis=basis, ceiling=ceiling, times=times)
    return Gate(name, "pass" if value <= limit else "fail", detail, value, limit, tidy(limit - value), basis)


def in_doubt(gate: Gate, doubts: Sequence[Doubt], firm: Callable[[], float]) -> Gate:
    """Unknown if the doubts about the log could turn it. ``firm`` gives its value without them."""
    (lower, higher), limit = doubted(doubts, gate.gate), gate.limit or 0
    if not (lower or higher) or not (
        firm() * (1 + higher) > limit if gate.status == "pass" else firm() * (1 - lower) <= limit
    ):
        return gate
    own = (doubt for doubt in doubts if gate.gate in doubt.gates)
    largest = max(own, key=lambda doubt: doubt.lower + doubt.higher)
    return replace(gate, status="unknown", detail=Note(Kind.IN_DOUBT, detail=gate.detail, doubt=largest.note))


def latency(loop: Loop) -> Gate:
    task, limit, (value, basis) = loop.task, loop.task.tolerated_latency_ms, wait_on_basis(loop)
    if limit is not None and not math.isnan(value):
        kind = Kind.CEILING_WAIT if basis == "ceiling" else Kind.P95_WAIT
        gate = _against_limit("latency", kind, value, limit, basis, ceiling_ms(loop))
        if (found := burst_on_basis(loop)) and (found.items or found.limited_by):
            gate = replace(
                gate, detail=Note(Kind.IN_A_BURST, detail=gate.detail, items=found.items, limit=found.limited_by)
            )
        return in_doubt(gate, loop.doubts, lambda: value)
    needs = _blank(task, "tolerated_latency_ms") + lacks_for_wait(loop, "p95")
    tokens = (f"{stage}_{side}_tokens" for stage in STAGES for side in ("input", "output"))
    needs = needs or (lacks_for_wait(loop, "p50") if task.samples_per_attempt > 1 else []) or _blank(task, *tokens)
    return Gate("latency", "unknown", Note(Kind.NEEDS, columns=needs), value, limit, basis=basis)


def lacks_for_wait(loop: Loop, quantile: str) -> list[str]:
    """The blank cells that keep the ceiling unknown, with ``p95``, or the distribution, with ``p50``."""
    task, needs = loop.task, _blank(loop.task, "max_attempts")
    stages = loop.table.bounds[0] if quantile == "p95" else loop.table.longest.attempts[0].stages
    for name in (name for name in STAGES if not known(stages[name].ms)):
        if name == "generation" and is_agent(task) and task.generation_p95_ms is None:
            turns = ("max_turns", *(("turns_p50", "turns_p95") if quantile == "p50" else ()))
            needs += _blank(task, *turns, f"turn_{quantile}_ms") or [f"tool_{quantile}_ms"]
        else:
            needs += _blank(task, f"{name}_{quantile}_ms")
    waits = task.wait_rate and task.waiting_state and loop.evidence.logged is None
    timed = task.overhead_p50_ms is not None or task.overhead_p95_ms is not None
    return needs + _blank(task, *[f"wait_{quantile}_ms"] * bool(waits), *[f"overhead_{quantile}_ms"] * timed)


def lacks_for_bill(loop: Loop) -> list[str]:
    """The blank cells and the models without a price that keep the ceiling unknown."""
    task, needs = loop.task, _blank(loop.task, "monthly_volume", "max_attempts")
    unpriced = [note.values["model"] for note in loop.notes if note.kind is Kind.NO_PRICE]
    unpriced += [model for note in loop.notes if note.kind is Kind.UNPRICED_CALLS for model in note.values["models"]]
    if unpriced and (loop.table.unpriced or math.isnan(loop.outcome.ceiling_usd)):
        return [*needs, Note(Kind.PRICE_FOR, models=unpriced)]
    unknown = [name for name in STAGES if any(math.isnan(bound[name].usd) for bound in loop.table.bounds)]
    needs += _blank(task, "max_turns") if is_agent(task) and "generation" in unknown else []
    needs += [Note(Kind.STAGE_COST, stage=name) for name in unknown]
    return needs or [Note(Kind.EVERY_COST)] * (loop.table.unpriced or math.isnan(loop.table.overhead.usd))


def cost(loop: Loop) -> Gate:
    value, limit, basis = loop.billing.on(), loop.task.monthly_budget_usd, loop.billing.basis
    if not loop.task.admit_share and not value > or_nan(limit):
        return Gate("cost", "unknown", Note(Kind.NO_RUNS_TO_TEST), None, limit, basis=basis)
    if limit is not None and not math.isnan(value) and (value > limit or not loop.table.unpriced):
        kind = Kind.CEILING_BILL if basis == "ceiling" else Kind.BILL
        gate = _against_limit("cost", kind, value, limit, basis, loop.billing.on("ceiling"))
        firm = Billing(loop.task, replace(loop.uncertainty, doubts=()))
        return gate if loop.task.hand_over_at_budget else in_doubt(gate, loop.doubts, firm.on)
    needs = _blank(loop.task, "monthly_budget_usd") + lacks_for_bill(loop)
    return Gate("cost", "unknown", Note(Kind.NEEDS, columns=needs), value, limit, basis=basis)


BY_NAME: dict[str, Callable[[Loop], Gate]] = {
    "deterministic": lambda loop: deterministic(loop.task),
    "evaluability": evaluability,
    "latency": latency,
    "cost": cost,
}


def items_that_fit(loop: Loop) -> int:
    return loop.billing.most_admitted(loop.task.monthly_budget_usd or 0, loop.task.monthly_volume or 1)


def cap_that_fits(loop: Loop, names: Iterable[str]) -> int:
    """The highest cap below today's at which none of these gates fails; 0 if there is none."""

    def fails(cap: int) -> bool:
        lower = loop.capped(cap)
        return any(BY_NAME[name](lower).status == "fail" for name in names)

    return bisect.bisect(range(1, loop.task.cap), False, key=fails)


def clock_that_fits(loop: Loop) -> float | None:
    """The longest clock that bounds the wait at the tolerated one, if it leaves time for an attempt."""
    clock = (loop.task.tolerated_latency_ms or 0) - _overshoot_ms(loop)
    return float(math.floor(tidy(clock))) if clock >= 1 and math.floor(tidy(clock)) >= loop.table.bounds[0].ms else None


def last_passing(
    margin_at: Callable[[float], float],
    start: float,
    end: float,
    whole: bool = False,
    holds: Callable[[float], bool] = lambda _: True,
) -> float | None:
    """The last value, to four figures, with a margin of 0 or more, if the two ends differ in that.

    Where the margin comes from a small table, ``holds`` checks the value on the full one.
    """

    def rounded(value: float) -> float:
        return round(value) if whole else float(f"{value:.6g}")

    at = cache(margin_at)
    if (at(start) >= 0) == (at(end) >= 0):
        return None
    passing, tolerance = start if at(start) >= 0 else end, 0.4 if whole else 1e-12
    # The nudge makes a margin of exactly 0 a pass, also where it is 0 over a stretch.
    root = brentq(lambda value: at(rounded(value)) + 1e-12, start, end, xtol=tolerance, rtol=1e-5, maxiter=500)
    unit = 1 if whole else 10.0 ** (math.floor(math.log10(max(root, 1e-12))) - 3)
    toward = 1 if passing > root else -1
    steps = (-1, 0, 1, *(2**power for power in range(1, 11)))
    nearby = (rounded((round(root / unit) + toward * step) * unit) for step in steps)
    inside = (value for value in nearby if min(start, end) <= value <= max(start, end))
    return next((value for value in inside if at(value) >= 0 and holds(value)), passing)
