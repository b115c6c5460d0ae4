"""What became of the runs that stop short of the cap and do not say why.

One that the log's end may have cut off is unfinished. One that stopped long before that had ended.
"""

import numpy as np

from loopcalc.logs.database import Database
from loopcalc.logs.sums import Columns
from loopcalc.model.runs import Bools, Floats, Ints
from loopcalc.model.stops import NO_PROGRESS, is_cap
from loopcalc.notes import Kind

MIN_RUNS, MIN_SHARE = 5, 0.01
"""Fewer runs than this are crashes or lost rows, and no part of how the loop works."""
MIN_UNJUDGED = 0.05
"""A loop judges only some of its answers if this share of its runs end on one that it has not."""
UNTIMED_RUN_S = 3600


def read(db: Database, task: str, own: Columns) -> None:
    """Set ``passed`` and ``stop`` on those runs' last attempts."""
    if np.isnan(own["passed"]).all() or own["in_stages"].any():
        return
    first = np.flatnonzero(own["attempt"] == 1)
    last = np.append(first[1:], len(own["run"])) - 1
    length, verdict, started = (own[name][last] for name in ("attempt", "passed", "started_s"))
    silent = (verdict != 1) & (own["stop"][last] < 0)
    if silent.sum() < MIN_RUNS:
        return
    blank = silent & np.isnan(verdict) & np.isnan(own["score"][last])
    failed = silent & (verdict == 0) | blank & own["error"][last]
    # A log that has lost attempts in the middle of runs has lost some at their ends too.
    over = _long_over(own, first) & ~own["filled"].any()

    def usual(runs: Bools, share: float = MIN_SHARE) -> Bools:
        return runs & (runs.sum() >= max(MIN_RUNS, share * len(runs)))

    short = (failed | blank) & (length < length.max())
    short &= ~_at_a_cap(short, length, started, own["model"][first])
    gave_up, delivered = usual(short & failed & over), short & ~failed & over
    # A run that is left out of a sample ends on its first answer. One that breaks off before its judge, on any.
    unevaluated = delivered & ~own["evaluated"][last] & own["evaluated"].any()
    delivered = usual(delivered & ~(unevaluated & usual(unevaluated & (length > 1)).any()), MIN_UNJUDGED)
    own["passed"][last[failed & over]] = 0
    own["passed"][last[delivered]] = 1
    own["stop"][last[gave_up]] = NO_PROGRESS
    db.doubt(int(gave_up.sum()), Kind.GAVE_UP, task)
    db.doubt(int(delivered.sum()), Kind.UNJUDGED_DELIVERED, task)
    if (unclear := usual(short & ~(gave_up | delivered) & (over | np.isnan(started)))).any():
        db.doubt(int(unclear.sum()), Kind.MAY_HAVE_GIVEN_UP, task, lower=_share_of_going_on(own, length[unclear]))


def _long_over(own: Columns, first: Ints) -> Bools:
    """The runs that had twice the time of a slow run before the last one began."""
    seconds = np.add.reduceat(own["generation_ms"] + own["evaluation_ms"], first) / 1000
    slow = UNTIMED_RUN_S if np.isnan(seconds).all() else np.nanquantile(seconds, 0.99)
    started: Floats = own["started_s"][first]
    return np.asarray(started < np.fmax.reduce(started) - 2 * slow)


def _at_a_cap(short: Bools, length: Ints, started: Floats, model: Ints) -> Bools:
    """Those that stopped where nearly all runs did at that time, or on that model."""
    capped = np.zeros(len(short), bool)
    for cap, one in set(zip(length[short].tolist(), model[short].tolist(), strict=True)):
        stopped = short & (length == cap) & (model == one)
        # Strays apart. Without times, both are unknown and every run counts.
        since, until = np.quantile(started[stopped], [0.02, 0.98])
        went_on = (length > cap) & (model == one) & ~(started < since) & ~(started > until)
        capped |= stopped & (stopped.sum() >= MIN_RUNS and is_cap(stopped, went_on))
    return capped


def _share_of_going_on(own: Columns, lengths: Ints) -> float:
    """What share of a forecast's bill comes of continuing runs of these lengths like the others."""
    usd = np.nan_to_num(own["generation_usd"] + own["evaluation_usd"])
    made, spent, failed = (np.bincount(own["attempt"] - 1, each) for each in (None, usd, own["passed"] != 1))
    further = np.zeros(len(made) + 1)
    for k in reversed(range(len(made))):
        further[k] = (spent[k] + failed[k] * further[k + 1]) / made[k]
    more = further[lengths].sum()
    return float(more / (more + usd.sum())) if more else 0.0
