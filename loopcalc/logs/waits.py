"""How long each stage of an attempt took by the clock, where a log's times can tell."""

import numpy as np

from loopcalc.logs.sums import Columns, of_run
from loopcalc.model.runs import Bools, Floats

EDGE_US = 200_000
"""A run that begins or ends this long away from its attempts does other work there."""
TOGETHER_US = 50_000
"""Rows that are written in one go are stamped this close together."""
GRAINS_US = (86_400e6, 3600e6, 60e6, 1e6)
ZONE_US, NEAR_A_ZONE_US = 1800e6, 20e6


def measure(columns: Columns, new_run: Bools) -> None:
    """Replace the sums of latencies by wall time, in the runs whose calls all have a start and an end."""
    run, evaluated = columns["run"], columns["evaluated"]
    start, end, generated, run_start, run_end, first_stamp, last_stamp = map(
        columns.pop, ("start", "end", "generated", "run_start", "run_end", "first_stamp", "last_stamp")
    )
    grain = _grain(first_stamp, last_stamp)
    untrue = _stamped_together(columns, new_run, first_stamp, last_stamp, grain)
    columns["clocks_differ"] = _zones_apart(columns, end - start)
    last, firsts = np.append(new_run[1:], True), np.flatnonzero(new_run)
    end = _running_max(end, new_run)
    # Time at either end of a run is overhead, unless it is only a moment in which no such call ran.
    overhead_start, overhead_end = (columns.pop(name)[firsts[run]] for name in ("overhead_start", "overhead_end"))
    early = new_run * np.fmax(start - np.fmin(run_start, overhead_start), 0)
    late = last * np.fmax(np.fmax(run_end, overhead_end) - end, 0)
    head, tail = (
        early * ((overhead_start < start) | (early > EDGE_US)),
        late * ((overhead_end > end) | (late > EDGE_US)),
    )
    start, end, overhead = start - early + head, end + late - tail, head + tail
    before = np.roll(end, 1)
    skipped = np.diff(columns["attempt"], prepend=0) > 1
    since = np.where(new_run | skipped | np.isnan(before), start, before)
    whole = end - since
    generation = np.where(evaluated, np.clip(generated - since, 0, whole), whole)
    wall = ~np.isnan(generation) & ~of_run(untrue | columns["clocks_differ"], new_run)
    if grain:
        # Latencies are exact, and a gap under the grain of the times may be only their rounding.
        gaps = whole - 1000 * (columns["generation_ms"] + columns["evaluation_ms"])
        wall &= ~(abs(np.add.reduceat(gaps, firsts)) < grain)[run]
    columns["generation_ms"] = np.where(wall, generation / 1000, columns["generation_ms"])
    columns["evaluation_ms"] = np.where(wall, (whole - generation) / 1000, columns["evaluation_ms"])
    timed_overhead = wall & (~np.isnan(overhead_end) | (overhead > 0))
    columns["overhead_ms"] = np.where(timed_overhead, overhead / 1000, columns["overhead_ms"])
    began: Floats = np.fmin(columns["started_s"], run_start / 1e6)
    columns["started_s"] = np.fmin.reduceat(began, firsts)[run]


def _grain(*stamps: Floats) -> float:
    """The day, hour, minute or second that these times are rounded to, or else 0."""
    some = np.concatenate([each[:: len(each) // 500 + 1] for each in stamps])
    some = some[~np.isnan(some)]
    return next((grain for grain in GRAINS_US if len(some) and not (some % grain).any()), 0.0)


def _stamped_together(columns: Columns, new_run: Bools, first: Floats, last: Floats, grain: float) -> Bools:
    """Where calls that must follow one another bear one time, it is their run's or that of their writing."""

    def together(apart: Floats, earlier_ms: Floats, within_us: float) -> Bools:
        return (abs(apart) <= within_us) & (1000 * earlier_ms > grain + 5 * abs(apart))

    generation, evaluation, evaluated = (columns[name] for name in ("generation_ms", "evaluation_ms", "evaluated"))
    retry = first - np.roll(last, 1), np.roll(np.where(evaluated, evaluation, generation), 1)
    # A guardrail starts just after its generation too, but only rows that are saved together put retries so close.
    saved_together = 2 * (~new_run & together(*retry, TOGETHER_US)).sum() > (~new_run).sum()
    within_us = TOGETHER_US if saved_together else 0
    judged_at_once = evaluated & (evaluation > 0) & together(last - first, generation, within_us)
    return np.asarray(judged_at_once | ~new_run & together(*retry, within_us))


def _zones_apart(columns: Columns, spans: Floats) -> Bools:
    """The attempts whose two stages are whole half hours apart, if most are."""
    gaps = spans - 1000 * (columns["generation_ms"] + columns["evaluation_ms"])
    apart = (gaps > ZONE_US - NEAR_A_ZONE_US) & columns["evaluated"]
    apart[apart] = (gaps[apart] + NEAR_A_ZONE_US) % ZONE_US < 2 * NEAR_A_ZONE_US
    return np.asarray(apart & (2 * apart.sum() > columns["evaluated"].sum()))


def _running_max(values: Floats, first: Bools) -> Floats:
    """Within each run. An unknown stays unknown."""
    values = values.copy()
    while (behind := np.flatnonzero(~first[1:] & (values[1:] < values[:-1]))).size:
        values[behind + 1] = values[behind]
    return values
