"""The table of runs, filled from the sheet's guesses."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from loopcalc.model import agent, costs, pass_rates
from loopcalc.model.costs import Pricing
from loopcalc.model.judge import JudgeError
from loopcalc.model.latency import Scores, lognormal, mixed_normals, normals, sigma
from loopcalc.model.pass_rates import Rates
from loopcalc.model.runs import (
    Attempt,
    Cells,
    Floats,
    Overhead,
    Runs,
    RunTable,
    Sources,
    Stage,
    Stages,
    Turns,
    known,
    or_nan,
)
from loopcalc.model.task import Task
from loopcalc.notes import Kind, Note

MAX_CELLS = 2**22


def widest(task: Task) -> float:
    """The largest sigma among the task's lognormals."""
    pairs = [(task.generation_p50_ms, task.generation_p95_ms), (task.evaluation_p50_ms, task.evaluation_p95_ms)]
    return max(sigma(*pair) for pair in [*pairs, (task.turns_p50, task.turns_p95)])


def rows_for(task: Task) -> int:
    """Enough to hold p95 within 0.5%. A wide lognormal needs more than a narrow one, and a sum of many fewer."""
    rows: int = 2 ** ((13 if task.cap > 20 else 14) + bisect.bisect_left((0.7, 1.05, 1.4), widest(task)))
    while rows * task.cap * task.samples_per_attempt > MAX_CELLS:
        rows //= 2
    return rows


def scores(task: Task, rows: int) -> Iterator[Scores]:
    """A normal score for each call of each run, with the share of it that a run's calls have in common."""
    own = (normals(rows, dimension) for dimension in itertools.count())
    if not task.shared_slowness:
        return own
    common = math.sqrt(task.shared_slowness) * next(own)
    return (common + math.sqrt(1 - task.shared_slowness) * z for z in own)


def pilot_counts(task: Task) -> tuple[Floats, Floats] | None:
    """Each pass rate and the runs behind it, where the sheet's rates are a pilot's counts."""
    counts = task.passed_on_attempt or (), task.never_passed or 0
    return pass_rates.from_counts(*counts) if not task.screened_rates and any([*counts[0], counts[1]]) else None


def sheet_rates(task: Task) -> Rates | None:
    if counted := pilot_counts(task):
        return pass_rates.extend(task.cap * task.samples_per_attempt, *counted)
    guessed = task.screened_rates or task.pass_rates
    return pass_rates.extend(task.cap * task.samples_per_attempt, np.array(guessed)) if guessed else None


def chances(k: int, rates: Rates | None, task: Task, judge: JudgeError) -> dict[str, Any]:
    """The fields of an ``Attempt`` that has the same chance to pass, to stall and to be right in every row."""
    if rates is None:
        return {}
    rate, later = float(rates.rates[k]), k >= rates.known
    right_if_passed, right_if_failed = judge.right_if(rate)
    return {
        "passes": rate,
        "stalls": task.stall_rate if k else 0.0,
        "right_if_passed": right_if_passed,
        "right_if_failed": right_if_failed,
        "doubtful": float(rate < judge.false_pass),
        "extrapolated": float(later),
        "passes_range": (float(rates.low[k]), float(rates.high[k])) if later else None,
    }


def rate_notes(rates: Rates | None) -> list[Note]:
    if rates is None or rates.known == len(rates.rates):
        return []
    return [Note(Kind.EXTRAPOLATED_RATES, attempt=rates.known + 1, rates=rates.rates[rates.known :].tolist())]


def _timed_by_turn(task: Task) -> bool:
    return agent.is_agent(task) and (task.turn_p95_ms is not None or task.generation_p95_ms is None)


def generation(task: Task, running_usd: Floats, z: Iterator[Scores]) -> tuple[Stage[Cells], Turns | None, Cells]:
    """One generation's time and cost, its turns, and whether it finishes. An agent's all follow from its turns."""
    ms_scores, by_turn = next(z), _timed_by_turn(task)
    needed = agent.turns_needed(task, next(z) if by_turn else ms_scores) if agent.is_agent(task) else None
    used = agent.turns_used(task, needed)
    if by_turn:
        ms = agent.duration_ms(task, used, ms_scores)
    else:
        ms = lognormal(task.generation_p50_ms, task.generation_p95_ms, ms_scores)
    if used is None or needed is None:
        return Stage(ms, float(running_usd[0]) if len(running_usd) == 1 else math.nan), None, 1.0
    if len(running_usd) == 1:
        return Stage(ms, float(running_usd[0])), Turns(used, np.arange(1.0, used.max() + 1)), 1.0 * (needed == used)
    return Stage(ms, running_usd[used - 1]), Turns(used, running_usd), 1.0 * (needed == used)


def guessed_table(task: Task, judge: JudgeError, pricing: Pricing, rows: int) -> RunTable:
    """With an attempt for each candidate, which ``side_by_side`` then groups."""
    rates, counted, z = sheet_rates(task), pilot_counts(task), scores(task, rows)
    waits = task.wait_rate > 0 and task.waiting_state
    wait_ms = lognormal(task.wait_p50_ms, task.wait_p95_ms, next(z)) if waits else 0.0
    evaluation_bound = Stage(or_nan(task.evaluation_p95_ms), costs.evaluation_usd(task, pricing))
    p95_ms = agent.longest_ms(task) if _timed_by_turn(task) else or_nan(task.generation_p95_ms)
    attempts, bounds = [], []
    for k in range(task.cap * task.samples_per_attempt):
        running_usd = costs.generation_usd(task, k // task.samples_per_attempt, pricing)
        generated, turns, finishes = generation(task, running_usd, z)
        evaluated = Stage(lognormal(task.evaluation_p50_ms, task.evaluation_p95_ms, next(z)), evaluation_bound.usd)
        stages: Stages[Cells] = Stages(generation=generated, evaluation=evaluated)
        attempt = Attempt(rows, stages, turns=turns, **chances(k, rates, task, judge))
        # A pilot's counts already have the runs that ran out of turns among their failures.
        if turns and not counted:
            attempt = replace(attempt.passing(finishes), right_if_failed=attempt.right_if_failed * finishes)
        attempts.append(attempt)
        bounds.append(Stages(generation=Stage(p95_ms, float(running_usd[-1])), evaluation=evaluation_bound))

    parts, opening = [Runs(tuple(attempts), 1 - task.wait_rate)], attempts[0].stages
    if waits:
        held = replace(attempts[0], stages=Stages(opening | {"waiting": Stage[Cells](wait_ms, 0.0)}))
        parts.append(Runs((held, *attempts[1:]), task.wait_rate))
    elif task.wait_rate:
        parts.append(Runs(tuple(replace(each, passes=0.0, passes_range=None) for each in attempts), task.wait_rate))
    sources = Sources(
        pass_rates="measured" if counted else "assumed" if rates else "unknown",
        times="assumed" if known(opening.ms) and known(wait_ms) else "unknown",
        costs="assumed" if all(known(each.stages.usd) for each in attempts) else "unknown",
    )
    notes = (*rate_notes(rates), *costs.price_notes(task, pricing))
    waiting_p95_ms = or_nan(task.wait_p95_ms) if waits else 0.0
    return RunTable(tuple(parts), tuple(bounds), parts[-1], sources, notes, waiting_p95_ms, pilot=counted)


def with_overhead(table: RunTable, task: Task) -> RunTable:
    """The sheet's overhead, unless a log has measured one."""
    timed = task.overhead_p50_ms is not None or task.overhead_p95_ms is not None
    if table.parts[0].overhead or not (timed or task.overhead_cost_usd):
        return table
    scores = mixed_normals(table.parts[0].attempts[0].rows, 0)
    ms = lognormal(task.overhead_p50_ms, task.overhead_p95_ms, scores) if timed else 0.0
    stage = Stage[Cells](ms, task.overhead_cost_usd)
    return replace(
        table,
        parts=tuple(replace(runs, overhead=Overhead(stage, stage)) for runs in table.parts),
        overhead=Stage(or_nan(task.overhead_p95_ms) if timed else 0.0, task.overhead_cost_usd),
        sources=table.sources if known(ms) else table.sources._replace(times="unknown"),
    )
