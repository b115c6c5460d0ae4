"""The table of runs, filled from the sheet's guesses."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loopcalc.model import agent, costs, pass_rates
from loopcalc.model.attempts import Floats
from loopcalc.model.costs import Pricing
from loopcalc.model.judge import JudgeError
from loopcalc.model.latency import lognormal, normals, sigma
from loopcalc.model.pass_rates import Rates
from loopcalc.model.runs import Attempt, Bound, Cells, Runs, Source, Table, known, or_nan
from loopcalc.model.task import Task

MOST_CELLS = 2**22


def widest(task: Task) -> float:
    """The largest sigma among the task's lognormals."""
    pairs = [(task.generation_p50_ms, task.generation_p95_ms), (task.evaluation_p50_ms, task.evaluation_p95_ms)]
    return max(sigma(*pair) for pair in [*pairs, (task.turns_p50, task.turns_p95)])


def rows_for(task: Task, cap: int) -> int:
    """Enough rows to hold p95 within 0.5%: a wide lognormal needs more than a narrow one."""
    rows: int = 2 ** (15 + int(np.searchsorted([0.7, 1.05, 1.4], widest(task))))
    while rows * cap > MOST_CELLS:
        rows //= 2
    return rows


def scores(task: Task, rows: int) -> Iterator[Floats]:
    """A normal score for each call of each run, with the share of it that a run's calls have in common."""
    own = (normals(rows, dimension) for dimension in itertools.count())
    if not task.shared_slowness:
        return own
    common = math.sqrt(task.shared_slowness) * next(own)
    return (common + math.sqrt(1 - task.shared_slowness) * z for z in own)


def sheet_rates(task: Task, cap: int) -> tuple[Rates | None, Source]:
    if task.admitted_pass_rates and task.admit_share < 1:
        return pass_rates.extend(np.array(task.admitted_pass_rates), cap), "assumed"
    if task.passed_on_attempt and task.never_passed is not None and sum(task.passed_on_attempt) + task.never_passed:
        rates, runs = pass_rates.from_counts(task.passed_on_attempt, task.never_passed)
        return pass_rates.extend(rates, cap, runs), "measured"
    if task.pass_rates:
        return pass_rates.extend(np.array(task.pass_rates), cap), "assumed"
    return None, "unknown"


def at_rates(attempt: Attempt, k: int, rates: Rates | None, task: Task, judge: JudgeError) -> Attempt:
    """The attempt with the same chance to pass, to stall and to be right in every row."""
    if rates is None:
        return attempt
    rate, later = float(rates.rates[k]), k >= rates.known
    right_if_passed, right_if_failed = judge.right_if(rate)
    return replace(
        attempt,
        passes=rate,
        stalls=task.stall_rate if k else 0.0,
        right_if_passed=right_if_passed,
        right_if_failed=right_if_failed,
        doubtful=float(rate < judge.false_pass),
        extrapolated=float(later),
        passes_range=(float(rates.low[k]), float(rates.high[k])) if later else None,
    )


def rate_notes(rates: Rates | None) -> list[str]:
    if rates is None or rates.known == len(rates.rates):
        return []
    later = rates.rates[rates.known :]
    shown = ", ".join(f"{rate:.0%}" for rate in later[:4]) + (", ..." if len(later) > 4 else "")
    return [f"From attempt {rates.known + 1} the pass rates are extrapolated ({shown}): the items left are harder."]


def _timed_by_turn(task: Task) -> bool:
    return agent.is_agent(task) and (task.turn_p95_ms is not None or task.generation_p95_ms is None)


def generation(task: Task, running_usd: Floats, z: Iterator[Floats]) -> tuple[Cells, Cells]:
    """One generation's time and cost. An agent's both follow from its turns, so they rise together."""
    ms_scores = next(z)
    used = agent.turns(task, next(z) if _timed_by_turn(task) else ms_scores) if agent.is_agent(task) else None
    if _timed_by_turn(task):
        ms = agent.duration_ms(task, used, ms_scores)
    else:
        ms = lognormal(task.generation_p50_ms, task.generation_p95_ms, ms_scores)
    if len(running_usd) == 1:
        return ms, float(running_usd[0])
    return ms, math.nan if used is None else running_usd[used - 1]


def guessed_table(task: Task, cap: int, judge: JudgeError, pricing: Pricing, rows: int) -> Table:
    rates, pass_source = sheet_rates(task, cap)
    z = scores(task, rows)
    waits = task.wait_rate > 0 and task.waiting_state
    wait_ms = lognormal(task.wait_p50_ms, task.wait_p95_ms, next(z)) if waits else 0.0
    evaluation_usd = costs.evaluation_usd(task, pricing)
    p95_ms = agent.longest_ms(task) if _timed_by_turn(task) else or_nan(task.generation_p95_ms)
    attempts, bounds = [], []
    for k in range(cap):
        running_usd = costs.generation_usd(task, k, pricing)
        generation_ms, generation_usd = generation(task, running_usd, z)
        evaluation_ms = lognormal(task.evaluation_p50_ms, task.evaluation_p95_ms, next(z))
        attempt = Attempt(rows, generation_ms, evaluation_ms, generation_usd, evaluation_usd, passes=0.0)
        attempts.append(at_rates(attempt, k, rates, task, judge))
        bounds.append(Bound(p95_ms, or_nan(task.evaluation_p95_ms), float(running_usd[-1]), evaluation_usd))

    parts = [Runs(tuple(attempts), 1 - task.wait_rate)]
    if waits:
        held = replace(attempts[0], evaluation_ms=attempts[0].evaluation_ms + wait_ms)
        parts.append(Runs((held, *attempts[1:]), task.wait_rate))
    elif task.wait_rate:
        parts.append(Runs(tuple(replace(each, passes=0.0, passes_range=None) for each in attempts), task.wait_rate))
    timed = known(attempts[0].generation_ms) and known(attempts[0].evaluation_ms) and known(wait_ms)
    priced = all(known(each.generation_usd) for each in attempts) and known(evaluation_usd)
    return Table(
        tuple(parts),
        tuple(bounds),
        longest=parts[-1],
        pass_source=pass_source,
        time_source="assumed" if timed else "unknown",
        cost_source="assumed" if priced else "unknown",
        wait_p95_ms=or_nan(task.wait_p95_ms) if waits else 0.0,
        notes=(*rate_notes(rates), *costs.price_notes(task, cap, pricing)),
    )
