"""The exits that a loop ran under, from its logged stop reasons."""

import math
from typing import Any

import numpy as np

from loopcalc.formatting import four_figures
from loopcalc.model.exits import EXITS
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import known

QUALITY, NO_PROGRESS, TIME_BUDGET = map(EXITS.index, ("quality", "no_progress", "time_budget"))
FEW_EXCEPTIONS = 0.005
"""A clock fits a log if at most this share of the runs went past it."""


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


def logged_exits(logged: LoggedRuns) -> dict[str, Any]:
    """The clock and the least gain that the runs' stop reasons show, where the other runs kept to them."""
    exits = logged_clock(logged) or {}
    if (stalled := logged.stop == NO_PROGRESS).any():
        gains = np.where(logged.attempt > 1, logged.score - np.roll(logged.score, 1), np.nan)
        went_on = np.append(logged.attempt[1:] > 1, False)
        low, high = np.fmax.reduce(gains[stalled]), np.fmin.reduce(gains[went_on], initial=np.nan)
        exits |= {"min_gain": four_figures((low + high) / 2)} if low < high else {}
    return exits
