"""An agent's run, reduced to the number of turns and the duration of one generation."""

import math
from functools import lru_cache
from itertools import accumulate

import numpy as np
lazy from scipy.special import ndtr

from loopcalc.model.latency import Scores, lognormal, normals
from loopcalc.model.runs import Cells, Floats, Ints, or_nan, spread
from loopcalc.model.task import Task

LEVELS = 2**12
type Pair = tuple[float | None, float | None]


def is_agent(task: Task) -> bool:
    return task.turns_p50 is not None or task.turns_p95 is not None or task.max_turns is not None


def turns_needed(task: Task, z: Scores) -> Floats | None:
    """Lognormal through p50 and p95, rounded, and at least 1. A run that needs more than the limit does not finish."""
    if task.max_turns is None or task.turns_p50 is None or task.turns_p95 is None:
        return None
    return np.maximum(np.rint(spread(lognormal(task.turns_p50, task.turns_p95, z), len(z))), 1)


def turns_used(task: Task, needed: Floats | None) -> Ints | None:
    return None if needed is None else np.minimum(needed, task.max_turns or 1).astype(np.int64)


def _tool(task: Task) -> Pair:
    """An agent with no tool times calls no tools."""
    no_tools = task.tool_p50_ms is None and task.tool_p95_ms is None
    return (0.0, 0.0) if no_tools else (task.tool_p50_ms, task.tool_p95_ms)


def longest_ms(task: Task) -> float:
    """Every turn used, and each model call and tool call at its p95."""
    return or_nan(task.max_turns) * (or_nan(task.turn_p95_ms) + or_nan(_tool(task)[1]))


@lru_cache(maxsize=8)
def _durations(turn: Pair, tool: Pair, most: int) -> Floats:
    """Row n - 1 holds the quantiles of the time that n turns take, each with its tool call."""
    each = (
        lognormal(*turn, normals(LEVELS, 2 * n)) + lognormal(*tool, normals(LEVELS, 2 * n + 1)) for n in range(most)
    )
    return np.sort([spread(ms, LEVELS) for ms in accumulate(each)], axis=1)


def duration_ms(task: Task, used: Ints | None, z: Scores) -> Cells:
    """The time of runs with these numbers of turns, at the normal scores ``z``."""
    if used is None or task.max_turns is None:
        return math.nan
    table = _durations((task.turn_p50_ms, task.turn_p95_ms), _tool(task), task.max_turns)
    return table[used - 1, np.minimum(ndtr(z) * LEVELS, LEVELS - 1).astype(np.int64)]
