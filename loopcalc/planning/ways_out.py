"""The ways out for a task rejected on latency or cost: what each does to the runs, and what to propose for it.

A way out only sets columns of the sheet, so they combine, and the exits know nothing of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from loopcalc.model.costs import evaluation_calls, generation_calls
from loopcalc.model.evidence import Evidence
from loopcalc.model.latency import lognormal, mixed_normals, uniforms
from loopcalc.model.runs import QUICK_ROWS, SMALL_ROWS, STAGES, Attempt, Cells, Runs, RunTable, Stage, Stages, mean
from loopcalc.model.samples import holds_samples
from loopcalc.model.task import MAX_ATTEMPTS, Task
from loopcalc.notes import Kind, Note
from loopcalc.planning import gates
from loopcalc.planning.gates import Gates
from loopcalc.results import Result

if TYPE_CHECKING:
    from loopcalc.planning.loop import Loop

type Proposal = tuple[dict[str, Any], Note | None] | None
"""The columns to set and a note on them; None where the way out does not suit the task."""


@dataclass(frozen=True)
class WayOut:
    name: str
    helps: tuple[str, ...]
    """The gates that it may pass."""
    columns: tuple[str, ...]
    """Those that it adds to the sliders."""
    propose: Callable[[Loop], Proposal]


MAX_BEST = 3
LATENCY, COST, EITHER = ("latency",), ("cost",), ("latency", "cost")
WAYS_OUT: list[WayOut] = []


def _way_out(name: str, helps: tuple[str, ...], *columns: str) -> Callable[[Callable[[Loop], Proposal]], None]:
    return lambda propose: WAYS_OUT.append(WayOut(name, helps, columns, propose))


def _each_attempt(table: RunTable, change: Callable[[Attempt], Stages[Any]]) -> RunTable:
    def changed(runs: Runs) -> Runs:
        return replace(runs, attempts=tuple(replace(attempt, stages=change(attempt)) for attempt in runs.attempts))

    return replace(table, parts=tuple(map(changed, table.parts)), longest=changed(table.longest))


def _each_stage(table: RunTable, change: Callable[[Stages[Any]], Stages[Any]]) -> RunTable:
    """A change that holds for the ceiling as it does for the runs."""
    return replace(_each_attempt(table, lambda each: change(each.stages)), bounds=tuple(map(change, table.bounds)))


def _assumed(loop: Loop, column: str, value: float, best: float, same_quality: bool = False) -> Proposal:
    """A starting point for what the user has yet to measure, and the value that would be enough alone."""
    evidence = loop.evidence.thinned(SMALL_ROWS)

    def margin(tried: float, evidence: Evidence = evidence, rows: int | None = SMALL_ROWS) -> float:
        changed = loop.of(loop.task.what_if(**{column: tried}), evidence, rows, gates_only=True)
        return gates.margin([gates.latency(changed), gates.cost(changed)], if_unknown=-1.0)

    enough = gates.last_passing(
        margin, getattr(loop.task, column), best, holds=lambda tried: margin(tried, loop.evidence, None) >= 0
    )
    return {column: value}, Note(
        Kind.NEVER_ENOUGH if enough is None else Kind.ENOUGH_ALONE, value=enough, quality=same_quality
    )


@_way_out("fewer attempts", EITHER, "max_attempts")
def _fewer_attempts(loop: Loop) -> Proposal:
    if loop.task.cap <= 2:
        return None
    return {"max_attempts": max(gates.cap_that_fits(loop, Gates.of(loop).named("fail")), 2)}, None


@_way_out("no loop", EITHER)
def _no_loop(loop: Loop) -> Proposal:
    return ({"max_attempts": 1}, Note(Kind.STILL_EVALUATED)) if loop.task.cap > 1 else None


@_way_out("a clock", LATENCY, "time_budget_ms")
def _clock(loop: Loop) -> Proposal:
    if clock := gates.clock_that_fits(loop):
        return {"time_budget_ms": clock}, None
    return {"time_budget_ms": loop.task.tolerated_latency_ms or 1.0}, Note(Kind.CLOCK_TOO_SHORT)


@_way_out("run the attempts at once", LATENCY, "samples_per_attempt")
def _at_once(loop: Loop) -> Proposal:
    samples, logged = loop.task.cap * loop.task.samples_per_attempt, loop.evidence.logged
    known = loop.outcome.judged and loop.table.sources.times != "unknown" and not loop.evidence.paired
    plain = logged is None or not holds_samples(mean(logged.turns), samples)
    able = known and plain and loop.task.cap > 1 and samples <= MAX_ATTEMPTS
    return ({"samples_per_attempt": samples, "max_attempts": 1}, Note(Kind.NO_FEEDBACK)) if able else None


@_way_out("higher limits", LATENCY)
def _higher_limits(loop: Loop) -> Proposal:
    limits = (burst := gates.burst_on_basis(loop)) and burst.higher_limits(loop.task)
    return (limits, None) if limits else None


@_way_out("admit a share at random", COST, "admit_share")
def _random_share(loop: Loop) -> Proposal:
    if loop.task.must_serve or not loop.task.monthly_volume or (items := gates.items_that_fit(loop)) <= 0:
        return None
    return {"admit_share": math.floor(items / loop.task.monthly_volume * 1e6) / 1e6}, Note(
        Kind.ITEMS_A_MONTH, items=items
    )


@_way_out("admit the likely failures", COST, "admitted_pass_rates", "bypass_cost_usd")
def _likely_failures(loop: Loop) -> Proposal:
    if not (loop.outcome.judged and loop.task.monthly_volume and gates.items_that_fit(loop) > 0):
        return None
    measured, shares = (
        loop.task.admitted_pass_rates,
        zip(loop.outcome.shares("passed"), loop.outcome.shares("started"), strict=True),
    )
    opening, *later = (round(passed / started, 4) for passed, started in shares if started)

    # No screen can foresee the evaluator's own slips.
    least = math.ceil(np.nan_to_num(loop.evidence.judge_error(loop.task).false_pass) * 1e4) / 1e4

    def screened(share: float) -> dict[str, Any]:
        """Unless its rates were measured, a perfect screen: the items left out would all pass at once."""
        rate = round(max(1 - (1 - opening) / share, least), 4) if share else least
        return {"admit_share": share} | ({} if measured else {"admitted_pass_rates": (rate, *later)})

    def headroom(share: float, rows: int | None = SMALL_ROWS) -> float:
        return gates.cost(loop.what_if(rows, True, **screened(share))).headroom or 0

    share = gates.last_passing(headroom, loop.task.admit_share, 0, holds=lambda tried: headroom(tried, None) >= 0)
    return (screened(share), None if measured else Note(Kind.PERFECT_SCREEN)) if share else None


def _prechecked(table: RunTable, task: Task) -> RunTable:
    """Code rejects a share of the failing answers, which then neither pay nor wait for their evaluation."""
    if not (share := task.precheck_share):
        return table

    def checked(k: int, attempt: Attempt) -> Attempt:
        chance, evaluation = share * (1 - attempt.passes), attempt.stages["evaluation"]
        evaluated = 1.0 * (uniforms(attempt.rows, 3 * k + 3) >= chance)
        stages = attempt.stages.changed("evaluation", ms=evaluation.ms * evaluated, usd=evaluation.usd * (1 - chance))
        # The answers that get to the evaluator hold all the passes.
        reaching = 1 - chance if isinstance(chance, np.ndarray) else mean(evaluated)
        return replace(attempt.passing(evaluated / np.maximum(reaching, 1e-12)), stages=stages)

    # At the ceiling, the one answer that passes is still evaluated.
    usd = [bound["evaluation"].usd for bound in table.bounds]
    spared_usd = tuple(share * (sum(usd[:cap]) - max(usd[:cap])) for cap in range(1, len(usd) + 1))
    parts = (replace(runs, attempts=tuple(starmap(checked, enumerate(runs.attempts)))) for runs in table.parts)
    return replace(table, parts=tuple(parts), spared_usd=spared_usd)


@_way_out("a code pre-check", COST, "precheck_share")
def _precheck(loop: Loop) -> Proposal:
    return _assumed(loop, "precheck_share", loop.task.precheck_share + (1 - loop.task.precheck_share) / 2, best=0.999)


def _cached(table: RunTable, task: Task) -> RunTable:
    """A hit returns what the loop gave that item before: the same result, for no time and no money."""
    if not (share := task.cache_hit_share):
        return table
    parts = [replace(runs, share=runs.share * (1 - share)) for runs in table.parts]
    parts += [replace(runs, share=runs.share * share, cached=True) for runs in table.parts]
    return replace(table, parts=tuple(parts), looped_share=1 - share)


@_way_out("a response cache", EITHER, "cache_hit_share")
def _cache(loop: Loop) -> Proposal:
    return _assumed(
        loop, "cache_hit_share", loop.task.cache_hit_share + (1 - loop.task.cache_hit_share) / 5, best=0.999
    )


def _on_another_model(table: RunTable, task: Task) -> RunTable:
    if task.price_factor == task.time_factor == 1:
        return table

    def scaled(stages: Stages[Any]) -> Stages[Any]:
        timed = Stages(stages | {name: Stage(stages[name].ms * task.time_factor, stages[name].usd) for name in STAGES})
        return timed.changed("generation", usd=stages["generation"].usd * task.price_factor)

    return _each_stage(table, scaled)


@_way_out("a cheaper model", COST, "price_factor", "swap_model")
def _cheaper_model(loop: Loop) -> Proposal:
    return _assumed(loop, "price_factor", loop.task.price_factor / 2, best=0.0, same_quality=True)


def can_batch(loop: Loop) -> bool:
    return bool(generation_calls(loop.task, 0)) and loop.table.sources.costs == "assumed" and not loop.task.batch


def _queued(table: RunTable, task: Task) -> RunTable:
    """Each call at batch rates waits in the provider's queue. A log's own times have that wait already."""
    if not task.batch or (table.sources.times == "measured" and not task.swap_model):
        return table
    judged = task.evaluate == "inline" and table.sources.times != "measured" and bool(evaluation_calls(task))
    p50, p95 = min(task.batch_wait_p50_ms, task.batch_wait_p95_ms), task.batch_wait_p95_ms

    def with_queue(stages: Stages[Any], generation_ms: Cells, evaluation_ms: Cells) -> Stages[Any]:
        queued = {"generation": stages["generation"], "queue": Stage(generation_ms, 0.0)}
        return Stages(queued | stages.changed("evaluation", ms=stages["evaluation"].ms + evaluation_ms))

    def waiting(runs: Runs) -> Runs:
        attempts = []
        for k, each in enumerate(runs.attempts):
            first, second = (lognormal(p50, p95, mixed_normals(each.rows, 3 * k + n)) for n in (1, 2))
            turns = each.turns.used if each.turns else 1
            attempts.append(replace(each, stages=with_queue(each.stages, first * turns, second * judged)))
        return replace(runs, attempts=tuple(attempts))

    bounds = tuple(with_queue(bound, p95 * (task.max_turns or 1), p95 * judged) for bound in table.bounds)
    return replace(table, parts=tuple(map(waiting, table.parts)), longest=waiting(table.longest), bounds=bounds)


@_way_out("batch prices", COST, "batch")
def _batch(loop: Loop) -> Proposal:
    cheaper = can_batch(loop) and loop.what_if(QUICK_ROWS, batch=True).outcome.ceiling_usd < loop.outcome.ceiling_usd
    return ({"batch": True}, Note(Kind.BATCH_WAITS, wait=loop.task.batch_wait_p95_ms)) if cheaper else None


UNAWAITED = {"inline": {}, "offline": {"ms": 0.0}, "never": {"ms": 0.0, "usd": 0.0}}
"""What ``evaluate`` makes of the evaluation stage."""


def _unawaited(table: RunTable, task: Task) -> RunTable:
    zeros = UNAWAITED[task.evaluate]
    return _each_stage(table, lambda stages: stages.changed("evaluation", **zeros)) if zeros else table


@_way_out("evaluate offline", EITHER, "evaluate")
def _offline(loop: Loop) -> Proposal:
    return ({"evaluate": "offline"}, Note(Kind.DELIVERED_UNCHECKED)) if loop.task.evaluate == "inline" else None


@_way_out("hand over to people", COST, "hand_over_at_budget")
def _hand_over(loop: Loop) -> Proposal:
    return None if loop.task.must_serve else ({"hand_over_at_budget": True}, None)


def _hand_over_note(loop: Loop) -> Note | None:
    if day := loop.billing.hand_over_day:
        return Note(Kind.PEOPLE_TAKE_OVER, day=day)
    return (
        Note(Kind.CAP_MAY_BE_REACHED, chance=loop.billing.chance_of_hand_over)
        if loop.task.hand_over_at_budget
        else None
    )


EFFECTS = (_unawaited, _on_another_model, _queued, _prechecked, _cached)
"""In this order, so that a faster model leaves a queue alone, and a pre-check spares only what is still to pay."""
_APPLIED_LATER = dict.fromkeys(("price_factor", "time_factor", "precheck_share", "cache_hit_share", "time_budget_ms"))
plain_table = lru_cache(maxsize=4)(Evidence.table)


def table_of(task: Task, evidence: Evidence, rows: int | None) -> RunTable:
    """The task's table of runs, under every way out that its columns set."""
    if task.evaluate != "inline":
        # What nobody waits or pays for need not be known.
        free = {"evaluation_cost_usd": 0.0} if task.evaluate == "never" else {}
        task = task.what_if(evaluation_p50_ms=0.0, evaluation_p95_ms=0.0, **free)
    table = plain_table(evidence, task.what_if(**_APPLIED_LATER), rows)
    for effect in EFFECTS:
        table = effect(table, task)
    return table


class Rescue(Result):
    """A way out, tried on one task."""

    rescue: str
    settings: dict[str, Any]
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
    more_wrong: float | None
    """A month: wrong answers where the judge's error is known, else answers delivered that would not pass."""
    people: float | None
    """The further items a month that go to people, if any. They cost ``people_usd``."""
    people_usd: float | None
    note: Note | None


def compared(name: str, before: Loop, after: Loop, settings: dict[str, Any], note: Note | None = None) -> Rescue:
    found, checked = Gates.of(after), not math.isnan(before.outcome.correct_rate + after.outcome.correct_rate)
    return Rescue(
        rescue=name,
        settings=settings,
        passes=all(gate.status == "pass" for gate in found),
        failed_gates=found.named("fail"),
        monthly_cost_usd=found.cost.value,
        latency_ms=found.latency.value,
        saves_usd=before.billing.on("expected") - after.billing.on("expected"),
        saves_ms=gates.wait_on_basis(before)[0] - gates.wait_on_basis(after)[0],
        results_lost=before.billing.results(checked) - after.billing.results(checked),
        more_wrong=after.billing.wrong(checked) - before.billing.wrong(checked),
        **after.billing.more_for_people(before.billing),
        note=note or _hand_over_note(after),
    )


def rescues(loop: Loop) -> tuple[Rescue, ...]:
    """Empty unless latency or cost is the reason why the task is rejected."""
    failed = set(Gates.of(loop).named("fail"))
    if not failed.issubset(EITHER):
        return ()
    proposed = ((way.name, way.propose(loop)) for way in WAYS_OUT if failed.intersection(way.helps))
    return tuple(compared(name, loop, loop.what_if(**each[0]), *each) for name, each in proposed if each)


def best_of(found: Sequence[Rescue], task: Task) -> tuple[Rescue, ...]:
    """The few that pass and lose the fewest results. Those that rest on something yet to be measured come last."""

    def rank(each: Rescue) -> tuple[bool, float, float]:
        assumed = each.note is not None and each.note.kind in (
            Kind.ENOUGH_ALONE,
            Kind.NEVER_ENOUGH,
            Kind.PERFECT_SCREEN,
        )
        return assumed, round(each.results_lost or 0), -(each.saves_usd or 0)

    harmless = (each for each in found if (each.more_wrong or 0) < 0.5 or task.wrong_cost_usd is not None)
    return tuple(sorted((each for each in harmless if each.passes), key=rank)[:MAX_BEST])
