"""The latest steady stretch of a daily figure: the days since it last moved beyond noise."""

import numpy as np

from loopcalc.model.runs import Floats

LOOKED_BACK = 92
MIN_DAYS = 2
BEYOND_NOISE = 4.0
"""In standard errors. Every day is tried as the day of the change, so the bar is high."""
SMALLEST = 0.03
"""A large log can prove a change that is too small to matter."""


def steady_from(values: Floats, weights: Floats) -> int | None:
    """The day of the latest change, if there was one. A day without weight says nothing.

    The days are split where two levels fit best, and then the later part again, for as long as the levels differ.
    """
    days, found = np.flatnonzero(weights > 0), None
    days = days[days >= len(values) - LOOKED_BACK]
    while len(days) > 2 * MIN_DAYS:
        value, weight = values[days], weights[days]
        level = np.average(value, weights=weight)
        before, excess = weight.cumsum()[:-1], (weight * (value - level)).cumsum()[:-1]
        step = excess * weight.sum() / (before * (weight.sum() - before))
        split = MIN_DAYS - 1 + int((step * excess)[MIN_DAYS - 1 : len(days) - MIN_DAYS].argmax())
        explained = step[split] * excess[split]
        noise = (weight @ (value - level) ** 2 - explained) / (len(days) - 2)
        if explained <= BEYOND_NOISE**2 * noise or abs(step[split]) <= SMALLEST * level:
            break
        days = days[split + 1 :]
        found = int(days[0])
    return found
