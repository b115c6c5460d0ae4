"""The four gates. A value exactly at its limit passes, and a gate that lacks an input is unknown."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from loopcalc import words
from loopcalc.analysis import ranges
from loopcalc.analysis.estimate import Estimate, middle
from loopcalc.analysis.judge import Judgement, judge
from loopcalc.analysis.result import Result, product, tidy
from loopcalc.model.agent import is_agent
from loopcalc.model.case import Case
from loopcalc.model.guessed import widest
from loopcalc.model.runs import optional
from loopcalc.model.task import Basis, Task

Status = Literal["pass", "fail", "unknown"]

NARROW_SIGMA = 1.2
"""About a p95 of seven times the p50. A sum of such lognormals has its p95 well under the sum of their p95s."""
WAYS_OUT = {
    "deterministic": "write it as plain code",
    "evaluability": "check the hard constraints in code, and let a person pick among the candidates",
    "latency": "generate once and filter by rule, cache, or evaluate offline",
    "cost": "admit fewer items, pre-check in code, or hand over to people once the budget is spent",
}


@dataclass(frozen=True)
class Gate:
    gate: str
    status: Status
    detail: str
    value: float | None = None
    limit: float | None = None
    headroom: float | None = None
    """How far the value is on the right side of its limit; negative on the wrong side."""
    basis: str | None = None
    flip: str | None = None
    way_out: str | None = None
    undecided: str | None = None
    """Where more runs or labels could change the answer, how many."""


@dataclass(frozen=True)
class Verdict(Result):
    task: str
    verdict: Literal["candidate", "rejected", "incomplete"]
    reason: str | None
    failed_gates: tuple[str, ...]
    unknown_gates: tuple[str, ...]
    basis: Basis
    max_latency_ms: float | None
    max_monthly_cost_usd: float | None
    if_allowance_resets: dict[str, float | None] | None
    gates: tuple[Gate, ...]
    notes: tuple[str, ...]
    own_columns: dict[str, str]


def _lacks(task: Task, *columns: str) -> list[str]:
    return [column for column in columns if getattr(task, column) is None]


def _limited(name: str, value: float, limit: float | None, basis: str, detail: str, lacks: list[str]) -> Gate:
    if math.isnan(value) or limit is None:
        return Gate(name, "unknown", f"needs {words.listed(lacks)}", optional(value), limit, basis=basis)
    over = f" ({value / limit:.2g}x)" if value >= 1.1 * limit > 0 else ""
    return Gate(name, "pass" if value <= limit else "fail", detail + over, value, limit, tidy(limit - value), basis)


def deterministic(task: Task) -> Gate:
    if task.deterministic_alternative is None:
        return Gate("deterministic", "unknown", "needs deterministic_alternative")
    if task.deterministic_alternative:
        return Gate(
            "deterministic",
            "fail",
            "plain code can do it",
            True,
            False,
            flip="passes only if it needs a model",
        )
    return Gate("deterministic", "pass", "it needs a model", False, False)


def evaluability(estimate: Estimate) -> Gate:
    task, case = estimate.task, estimate.case
    labelled = judge(case.labels) if case.labels else None
    rejects = case.logged is not None and bool((case.logged.passed == 0).any())
    # If the log shows rejections that the labels lack, only passed answers were labelled.
    if labelled and (labelled.agreement is None or (labelled.passed_only and rejects)):
        labelled = None
    value, least = labelled.agreement if labelled else task.evaluator_agreement, task.min_agreement
    if value is None:
        return Gate(
            "evaluability",
            "unknown",
            "needs evaluator_agreement, or labels on passed and failed answers",
            limit=least,
        )
    headroom = round(value - least, 12)
    detail = f"agreement {words.percent(value)}, minimum {words.percent(least)}"
    flip = f"passes with {words.points(-headroom)} more agreement" if headroom < 0 else None
    gate = Gate("evaluability", "fail" if flip else "pass", detail, value, least, headroom, "assumed", flip)
    if labelled.better_than_chance is False if labelled else case.judge.false_pass + case.judge.false_fail >= 1:
        flip = "passes only with an evaluator that fails bad answers more often than good ones"
        gate = replace(gate, status="fail", detail=f"{detail}, but no better than chance", flip=flip)
    return _on_labels(gate, labelled, least) if labelled else gate


def _on_labels(gate: Gate, labelled: Judgement, least: float) -> Gate:
    interval = labelled.intervals["agreement"]
    low, high = interval.p05 or 0, interval.p95 or 1
    detail = f"{gate.detail} ({words.some(labelled.labels, 'label')}: {words.percent(low)} to {words.percent(high)})"
    gate = replace(gate, detail=detail, basis="measured")
    if labelled.better_than_chance is False or high < least or (labelled.better_than_chance and low >= least):
        return gate
    more = labelled.labels_to_settle(least)
    settle = f"about {words.some(more, 'more label')} would settle it" if more else "label more answers, good and bad"
    return replace(gate, status="unknown", flip=None, detail=f"too few labels to tell: {detail}", undecided=settle)


def wait_on_basis(estimate: Estimate) -> tuple[float, Basis]:
    """The wait that the latency gate tests."""
    if estimate.task.time_budget_ms is not None and not estimate.clock_counts:
        estimate = estimate.under(time_budget_ms=None)
    if estimate.basis == "ceiling" or math.isnan(estimate.wait_p95_ms):
        return estimate.ceiling_ms, "ceiling"
    return min(tidy(estimate.wait_p95_ms), estimate.ceiling_ms), "p95"


def latency(estimate: Estimate) -> Gate:
    task, (value, basis) = estimate.task, wait_on_basis(estimate)
    ceiling = f"ceiling {words.ms(estimate.ceiling_ms)}"
    detail = ceiling if basis == "ceiling" else f"p95 {words.ms(value)} ({ceiling})"
    lacks = _lacks(task, "tolerated_latency_ms", "max_attempts")
    if math.isnan(estimate.table.bounds[0].generation_ms):
        lacks += _lacks(task, "max_turns", "turn_p95_ms") if is_agent(task) else ["generation_p95_ms"]
    lacks += ["evaluation_p95_ms"] * math.isnan(estimate.table.bounds[0].evaluation_ms)
    lacks += ["wait_p95_ms"] * math.isnan(estimate.table.wait_p95_ms)
    detail += f", tolerated {words.ms(task.tolerated_latency_ms)}"
    return _limited("latency", value, task.tolerated_latency_ms, basis, detail, lacks or ["tool_p95_ms"])


def cost(estimate: Estimate) -> Gate:
    task, basis = estimate.task, estimate.basis
    value, ceiling = estimate.bill(basis), f"ceiling {words.usd(optional(estimate.bill('ceiling')))}"
    detail = f"{ceiling} a month" if basis == "ceiling" else f"{basis} {words.usd(optional(value))} a month ({ceiling})"
    lacks = _lacks(task, "monthly_budget_usd", "monthly_volume", "max_attempts")
    for stage in ("generation", "evaluation"):
        if any(math.isnan(getattr(bound, f"{stage}_usd")) for bound in estimate.table.bounds):
            lacks.append(f"{stage}_cost_usd (or tokens and a model with a price)")
    detail += f", budget {words.usd(task.monthly_budget_usd)}"
    gate = _limited("cost", value, task.monthly_budget_usd, basis, detail, lacks)
    if estimate.table.unpriced and gate.status != "fail":
        return replace(gate, status="unknown", headroom=None, detail="needs a price for every model in the log")
    return gate


def items_that_fit(estimate: Estimate, budget: float) -> int:
    """The most items that can enter the loop within the budget; -1 if bypassing all is too dear."""
    volume = estimate.task.monthly_volume or 1
    counts = range(int(volume * estimate.task.admit_share) + 1)
    return bisect.bisect(counts, budget, key=lambda items: estimate.bill(estimate.basis, items / volume)) - 1


def cap_that_fits(estimate: Estimate, *names: str) -> int:
    """The highest cap below today's at which these gates pass; 0 if none does."""
    checks = [{"latency": latency, "cost": cost}[name] for name in names]

    def fails(cap: int) -> bool:
        lower = estimate.under(max_attempts=cap)
        return any(check(lower).status == "fail" for check in checks)

    return bisect.bisect(range(1, estimate.cap), False, key=fails)


def clock_that_fits(estimate: Estimate) -> float | None:
    """The longest clock that bounds the wait at the tolerated one, if it leaves time for an attempt."""
    clock = (estimate.task.tolerated_latency_ms or 0) - estimate.overshoot_ms
    return tidy(clock) if clock >= estimate.table.bounds[0].p95_ms and clock > 0 else None


def _flip(estimate: Estimate, gate: Gate) -> str:
    ways = [f"at cap {cap}"] if (cap := cap_that_fits(estimate, gate.gate)) else []
    if gate.gate == "latency":
        ways += [f"with a clock of {words.ms(clock)}"] if (clock := clock_that_fits(estimate)) else []
        ways.append(f"if a wait of {words.ms(math.ceil(gate.value or 0))} is tolerated")
        lone = "" if cap or clock else f" (one attempt alone takes {words.ms(estimate.table.bounds[0].p95_ms)})"
        return f"fits {', or '.join(ways)}{lone}"
    if (items := items_that_fit(estimate, gate.limit or 0)) > 0:
        ways.insert(0, f"if at most {items:,} of {words.count(estimate.task.monthly_volume)} items enter the loop")
    return f"fits {', or '.join(ways or [f'only with a budget of {words.usd(gate.value)}'])}"


def _undecided(estimate: Estimate, gate: Gate) -> str | None:
    """If the limit is inside a measured range: the runs that would take the range clear of it."""
    if not estimate.runs or gate.limit is None or gate.status == "unknown" or gate.basis == "ceiling":
        return None
    if gate.gate == "cost":
        centre = estimate.bill("expected")
        # More runs shrink the doubt about the mean, but not the luck or the volume of one month.
        (low, high), luck = (middle(estimate.bill_draws(estimate.task.admit_share, sure)) for sure in (False, True))
        lasting = luck[centre < gate.limit] - centre
    else:
        found = ranges.latency_p95(estimate)
        centre, low, high, lasting = estimate.wait_p95_ms, found.p05 or 0, found.p95 or 0, 0
    if not low < gate.limit < high:
        return None
    room = (gate.limit - centre) ** 2 - lasting**2
    if room <= 0:
        return "too close to call: the limit is within one month's luck, so more runs would not settle it"
    more = estimate.runs * ((((high if centre < gate.limit else low) - centre) ** 2 - lasting**2) / room - 1)
    return f"the limit is inside the 90% range: about {words.some(max(math.ceil(more), 1), 'more run')} would settle it"


def four_gates(estimate: Estimate) -> tuple[Gate, ...]:
    return deterministic(estimate.task), evaluability(estimate), latency(estimate), cost(estimate)


def clock_notes(estimate: Estimate) -> tuple[str, ...]:
    if estimate.task.time_budget_ms is None:
        return ()
    if estimate.clock_bites_unseen:
        return ("The clock cuts runs off. Without p50 times it is unknown how many, and so are pass rate and cost.",)
    if estimate.clock_unseen:
        return ("Without p50 and p95 times, the figures are those of runs that the clock does not cut off.",)
    cut = f" It cuts off {words.percent(estimate.outcome.exits['time_budget'])} of runs." * estimate.predictable
    short = "" if estimate.clock_counts else ", shorter than one attempt's p95, so it cannot clear the latency gate"
    return (f"The clock is {words.ms(estimate.task.time_budget_ms)}{short}.{cut}",)


def _truth_notes(estimate: Estimate) -> tuple[str, ...]:
    """A log's checked answers are seldom a fair sample, so they warn and do not decide."""
    logged = estimate.case.logged
    if logged is None or estimate.case.labels is not None:
        return ()
    checked = np.isfinite(logged.passed + logged.correct)
    if (
        not checked.any()
        or (agreement := (logged.passed == logged.correct)[checked].mean()) >= estimate.task.min_agreement
    ):
        return ()
    found = f"{words.percent(agreement)} of the log's {words.some(checked.sum(), 'checked answer')}"
    return (f"The evaluator was right on only {found}. Give a fair sample of them as labels to test its gate.",)


def screen(case: Case) -> Verdict:
    """The verdict, from a table of one row where the formulas alone decide it. That spares importing SciPy."""
    task = case.settled()[0]
    measured = case.logged is not None or task.passed_on_attempt or task.basis not in (None, "ceiling")
    needs_times = measured or task.time_budget_ms or task.wait_rate or is_agent(task) or widest(task) > NARROW_SIGMA
    return gates(Estimate.of(case, None if needs_times else 1))


def gates(estimate: Estimate) -> Verdict:
    found = []
    for gate in four_gates(estimate):
        if gate.gate in ("latency", "cost"):
            flip = _flip(estimate, gate) if gate.status == "fail" else None
            gate = replace(gate, flip=flip, undecided=_undecided(estimate, gate))
        found.append(replace(gate, way_out=WAYS_OUT[gate.gate]) if gate.status == "fail" else gate)
    failed, unknown = (tuple(gate.gate for gate in found if gate.status == status) for status in ("fail", "unknown"))
    task, resets = estimate.task, None
    if (task.max_runs or is_agent(task)) and task.max_attempts:
        runs = task.max_runs or task.max_attempts
        per_item = estimate.ceiling_per_run * task.admit_share
        extra = optional(per_item * (runs - 1) * (task.monthly_volume or 0))
        ceiling = optional(estimate.bill("ceiling"))
        resets = {
            "runs": runs,
            "max_latency_ms": product(optional(estimate.ceiling_ms), runs),
            "max_monthly_cost_usd": None if ceiling is None or extra is None else ceiling + extra,
        }
    return Verdict(
        task=task.task,
        verdict="rejected" if failed else "incomplete" if unknown else "candidate",
        reason=failed[0] if failed else None,
        failed_gates=failed,
        unknown_gates=unknown,
        basis=estimate.basis,
        max_latency_ms=optional(estimate.ceiling_ms),
        max_monthly_cost_usd=optional(estimate.bill("ceiling")),
        if_allowance_resets=resets,
        gates=tuple(found),
        notes=(*estimate.notes, *clock_notes(estimate), *_truth_notes(estimate)),
        own_columns=dict(task.own_columns),
    )
