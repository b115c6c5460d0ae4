"""Pass rates at attempts that nobody measured.

Items differ in difficulty, so the runs that reach a later attempt are the harder ones. With
Beta-distributed difficulty the rate at attempt k is a / (s + k - 1), where a small s means that
items differ a lot. That alone is too hopeful, so a share of the unpassed items never passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loopcalc.model.runs import Floats

NEVER_SHARE = 0.5
"""Of the items unpassed after the last known attempt, those that no attempt will pass.

It is the least-squares fit to 27 public loops with caps of 4 to 24, which ``loopcalc backtest`` repeats.
"""
MOST_ALIKE = 3.0
"""The largest s. It keeps a level or rising rate from being carried on for ever."""
SECOND_TO_FIRST = 0.5
"""With one rate alone, the second is taken as half of it: the median of the public logs."""


@dataclass(frozen=True, eq=False)
class Rates:
    """The chance that each attempt passes, given that the run got there."""

    rates: Floats
    low: Floats
    high: Floats
    known: int
    """How many were given or measured. ``low`` and ``high`` differ only after these."""


def from_counts(passed: Sequence[int], never: int) -> tuple[Floats, Floats]:
    """A pilot's rates, and how many runs stand behind each, for the attempts that any run reached."""
    reached = float(sum(passed) + never) - np.cumsum([0, *passed[:-1]])
    return np.asarray(passed)[reached > 0] / reached[reached > 0], reached[reached > 0]


def extend(cap: int, given: Floats, runs: Floats | None = None, never: float = NEVER_SHARE) -> Rates:
    """Keep the given rates as they are and predict the rest, up to the cap."""
    if len(given) >= cap:
        return Rates(given[:cap], given[:cap], given[:cap], cap)
    known = given if len(given) > 1 else np.array([given[0], given[0] * SECOND_TO_FIRST])
    fall = known[0] - known[1]
    alike = min(known[1] / fall, MOST_ALIKE) if fall > 0 else MOST_ALIKE
    # The last two retries set the level: one alone is noisy, and early ones are out of date.
    recent = np.arange(max(1, len(known) - 2), len(known))
    weight = runs[recent] if runs is not None and len(given) > 1 else np.ones(len(recent))
    level = (weight * known[recent]).sum() / (weight / (alike + recent)).sum()
    hopeful = np.minimum(level / (alike + np.arange(len(known), cap)), 1)
    unpassed = never + (1 - never) * np.cumprod([1, *(1 - hopeful)])
    rates = np.concatenate([known, 1 - unpassed[1:] / np.maximum(unpassed[:-1], 1e-300)])
    later = np.arange(cap) >= len(given)
    # A handful of runs with no pass does not prove a rate of 0.
    unseen = 0 if runs is None else len(known) / (runs[-1] + 1) / np.arange(1, cap + 1)
    high = np.minimum(np.concatenate([2 * known, hopeful]) + unseen, 1)
    return Rates(rates, np.where(later, rates / 4, rates), np.where(later, high, rates), len(given))
