"""Candidates that are generated and judged side by side, from the table of those that follow one another.

All are billed and the wait is the slowest one's. They pass and fail as that many retries would, since what makes
retries fail together is the item.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loopcalc.model.runs import Attempt, Cells, Runs, RunTable, Stage, Stages, spread


def holds_samples(calls: float, samples: int) -> bool:
    """Whether logged attempts with this mean number of generation calls have that many candidates already."""
    return calls > 0.75 * samples


def _slowest(candidates: Sequence[Attempt]) -> Stages[Cells]:
    """Each stage ends when the last candidate is through it."""
    stages: Stages[Cells] = Stages()
    ends: list[Cells] = [0.0] * len(candidates)
    before: Cells = 0.0
    for name in candidates[0].stages:
        own = [each.stages.get(name, Stage(0.0, 0.0)) for each in candidates]
        ends = [end + stage.ms for end, stage in zip(ends, own, strict=True)]
        end = np.max(np.broadcast_arrays(*ends), axis=0)[()]
        stages[name], before = Stage(end - before, sum((stage.usd for stage in own), 0.0)), end
    return stages


def _together(candidates: Sequence[Attempt]) -> Attempt:
    """The first candidate that passes is delivered."""
    unpassed: list[Cells] = [1.0] * 3
    right: Cells = 0.0
    for each in candidates:
        right = right + np.where(each.passes > 0, unpassed[0] * each.passes * each.right_if_passed, 0)[()]
        chances = each.passes, *(each.passes_range or (each.passes, each.passes))
        unpassed = [left * (1 - chance) for left, chance in zip(unpassed, chances, strict=True)]
    passes, low, high = (1 - left for left in unpassed)
    last = candidates[-1]
    return replace(
        last,
        stages=_slowest(candidates),
        passes=passes,
        passes_range=last.passes_range and (low, high),
        stalls=candidates[0].stalls,
        right_if_passed=right / np.maximum(passes, 1e-300),
        turns=None,
    )


def side_by_side(table: RunTable, samples: int) -> RunTable:
    def grouped(runs: Runs) -> Runs:
        groups = (runs.attempts[at : at + samples] for at in range(0, len(runs.attempts), samples))
        return replace(runs, attempts=tuple(map(_together, groups)))

    if samples == 1:
        return table
    longest, bounds = grouped(table.longest), []
    for attempt, bound in zip(longest.attempts, table.bounds[::samples], strict=True):
        # The slowest of several passes one call's p95 often, so a ceiling takes each stage's own.
        slowest = {name: float(np.quantile(spread(attempt.stages[name].ms, 1), 0.95)) for name in bound}
        ms = {name: math.nan if math.isnan(each) else max(each, bound[name].ms) for name, each in slowest.items()}
        bounds.append(Stages({name: Stage(ms[name], stage.usd * samples) for name, stage in bound.items()}))
    pilot = table.pilot and (
        np.array([1 - np.prod(1 - table.pilot[0][at : at + samples]) for at in range(0, len(table.pilot[0]), samples)]),
        table.pilot[1][::samples],
    )
    return replace(table, parts=tuple(map(grouped, table.parts)), longest=longest, bounds=tuple(bounds), pilot=pilot)
