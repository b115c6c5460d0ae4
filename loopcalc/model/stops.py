"""The exits that a loop ran under, from its logged stop reasons."""

import math
from typing import Any

import numpy as np

from loopcalc.formatting import four_figures
from loopcalc.model.exits import EXITS
from loopcalc.model.logged_runs import MIN_RUNS_SINCE, LoggedRuns
from loopcalc.model.prices import DAY_S
from loopcalc.model.runs import Bools, Floats, known

QUALITY, NO_PROGRESS, CAP, TIME_BUDGET = map(EXITS.index, ("quality", "no_progress", "cap", "time_budget"))
FEW_EXCEPTIONS = 0.005
"""A clock fits a log if at most this share of the runs went past it."""
STOP_AT_CAP = 0.9
"""No log says what the cap was. It is where at least this share of the failing runs stop."""
FEW_STRAYS, STRAY_SHARE = 10, 0.01


def is_cap(stopped: Bools, went_on: Bools) -> bool:
    """Whether an attempt at which these failing runs stopped was the cap, and those that went on were strays."""
    stops, strays = int(stopped.sum()), int(went_on.sum())
    return stops >= STOP_AT_CAP * (stops + strays) and strays < max(FEW_STRAYS, STRAY_SHARE * stops)


def logged_cap(logged: LoggedRuns) -> int:
    """The most attempts that a run made, but for strays and for runs from before the cap was lowered."""
    last = np.append(logged.attempt[1:] == 1, True)
    lengths, started = logged.attempt[last], logged.started_s[last]
    failed = (logged.passed[last] == 0) & np.isin(logged.stop[last], (-1, CAP))
    for cap in np.unique(lengths[failed]).tolist():
        stopped, went_on = failed & (lengths == cap), lengths > cap
        since = started[stopped & (started > np.fmax.reduce(started[went_on], initial=np.nan))]
        if is_cap(stopped, went_on) or _lasts(since, started[logged.passed[last] == 1]):
            return int(cap)
    return int(lengths.max())


def _lasts(stops_s: Floats, passes_s: Floats) -> bool:
    """Whether runs have been stopping for a day or so while others passed, unlike in an outage or a killed batch."""
    if len(stops_s) < MIN_RUNS_SINCE:
        return False
    middle = np.median(stops_s)
    return bool(stops_s.max() - middle >= DAY_S / 2 and (passes_s > middle).any())


def logged_clock(logged: LoggedRuns) -> dict[str, Any] | None:
    """The clock that stopped the runs that ran out of time. None if other runs went on for longer."""
    if not ((late := logged.stop == TIME_BUDGET).any() and known(logged.stages.ms)):
        return {}
    elapsed = np.cumsum(logged.stages.ms)
    elapsed -= (elapsed - logged.stages.ms)[logged.attempt == 1][logged.run]
    clock, interrupts = math.floor(elapsed[late].min()), np.isnan(logged.passed[late]).mean() > 0.5
    read_at = elapsed if interrupts else elapsed - logged.stages.ms
    if not clock or (read_at[~late] > clock).sum() > FEW_EXCEPTIONS * logged.runs:
        return None
    return {"time_budget_ms": clock, "time_budget_mode": "interrupt" if interrupts else "between_attempts"}


def gains(logged: LoggedRuns) -> Floats:
    """How far each attempt's score is above that of the one before."""
    return np.where(logged.attempt > 1, logged.score - np.roll(logged.score, 1), np.nan)


def logged_min_gain(logged: LoggedRuns) -> float | None:
    """The least gain that parts the runs which stalled from those which went on, if one does."""
    if not (stalled := logged.stop == NO_PROGRESS).any():
        return None
    went_on, gained = np.append(logged.attempt[1:] > 1, False), gains(logged)
    low, high = np.fmax.reduce(gained[stalled]), np.fmin.reduce(gained[went_on], initial=np.nan)
    return four_figures(float(low + high) / 2) if low < high else None


def logged_exits(logged: LoggedRuns) -> dict[str, Any]:
    """The clock and the least gain that the runs' stop reasons show, where the other runs kept to them."""
    min_gain = logged_min_gain(logged)
    return (logged_clock(logged) or {}) | ({} if min_gain is None else {"min_gain": min_gain})
