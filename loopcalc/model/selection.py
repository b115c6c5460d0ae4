"""Which of a task's logged runs a forecast stands on."""

import numpy as np

from loopcalc.model.attempts import Attempts

RECENT_RUNS = 9
FEWEST_BEFORE = 10
PURITY = 0.9


def since_model_change(logged: Attempts) -> tuple[Attempts, float | None]:
    """The runs since the first attempt's models changed, and when that was; all of them if never.

    A change means that the models of the latest runs serve nine in ten runs after some moment and
    at most one in ten before it. A fallback or a steady mix of models is no change.
    """
    opening = logged.attempt == 1
    started, models = logged.started_s[opening], logged.models[opening]
    order = np.argsort(started, kind="stable")[: np.isfinite(started).sum()]
    if len(order) <= FEWEST_BEFORE:
        return logged, None
    recent, counts = np.unique(models[order[-RECENT_RUNS:]], return_counts=True)
    current = models[order] == recent[counts.argmax()]
    split = int(np.cumsum(2 * current[::-1] - 1)[::-1].argmax())
    if split < FEWEST_BEFORE or len(order) - split <= RECENT_RUNS // 2:
        return logged, None
    before = current[max(0, split - 20 * FEWEST_BEFORE) : split]
    if current[split:].mean() < PURITY or before.mean() > 1 - PURITY:
        return logged, None
    moment = float(started[order[split]])
    return logged.where(logged.started_s >= moment), moment


def thinned(logged: Attempts, most: int) -> Attempts:
    """At most this many runs, evenly spaced by length, verdict and cost, so that their means hold."""
    runs = int(logged.run[-1]) + 1
    if runs <= most:
        return logged
    keys = (logged.generation_usd + logged.evaluation_usd, logged.passed, np.ones(len(logged.run)))
    order = np.lexsort([np.bincount(logged.run, np.nan_to_num(key)) for key in keys])
    chosen = np.zeros(runs, dtype=bool)
    chosen[order[((np.arange(most) + 0.5) * runs / most).astype(int)]] = True
    return logged.where(chosen[logged.run])
