"""A task's logged attempts, judged again under the sheet's thresholds and cut at the first pass."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from loopcalc.model.exits import passes, stalls
from loopcalc.model.judge import Labels
from loopcalc.model.latency import quantile
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import Bools, Floats, Ints, Stage, spread
from loopcalc.model.stops import NO_PROGRESS, QUALITY, TIME_BUDGET, gains, logged_clock, logged_min_gain

MIN_FOR_P95 = 20
MIN_CHECKED = 10
MIN_TO_LEND = 10


def _after_first(happened: Bools, logged: LoggedRuns) -> Bools:
    """The attempts of each run that come after the first one on which this happened."""
    before: Ints = np.cumsum(happened) - happened
    return np.asarray(before > before[logged.attempt == 1][logged.run])


@dataclass(frozen=True, eq=False)
class Replay:
    logged: LoggedRuns
    """``passed`` holds the verdicts under the sheet's ``min_score``."""
    stalls: Floats | None
    """1 where a failure fires ``no_progress``; None if the log cannot say."""
    timeouts: int
    """Runs that ran out of time, though no one clock explains it. They stay stopped, as a stall does."""

    @staticmethod
    @lru_cache(maxsize=1)
    def of(logged: LoggedRuns, min_score: float | None = None, min_gain: float | None = None) -> Replay:
        # Every stop reason but the clock implies a verdict.
        clocked = logged_clock(logged) is not None
        implied = np.where((logged.stop == -1) | (logged.stop == TIME_BUDGET) & clocked, np.nan, logged.stop == QUALITY)
        verdicts = np.where(np.isnan(logged.passed), implied, logged.passed)
        passed = spread(passes(verdicts, logged.score, min_score), len(logged.run))
        if np.isfinite(passed).any():
            # An attempt that another follows has failed, whether or not the log says so.
            passed = np.where(np.isnan(passed) & np.append(logged.attempt[1:] > 1, False), 0, passed)
        needless = _after_first(passed == 1, logged)
        # What the loop itself did after its own pass is no attempt, but it is paid and waited for.
        if (wasted := needless & _after_first(logged.passed == 1, logged)).any():
            spent = (
                np.bincount(logged.run, np.where(wasted, each, 0)) for each in (logged.stages.ms, logged.stages.usd)
            )
            ms, usd = (np.where(logged.attempt == 1, each[logged.run], 0) for each in spent)
            logged = replace(logged, overhead=Stage(logged.overhead.ms + np.nan_to_num(ms), logged.overhead.usd + usd))
        logged = replace(logged, passed=passed).where(~needless)
        timed_out = (logged.stop == TIME_BUDGET) & (not clocked)
        stalled, gained = logged.stop == NO_PROGRESS, gains(logged)
        by_gain = min_gain is not None and np.isfinite(logged.score).any()
        # A stall is the sheet's to change only where a least gain explains it.
        explained = np.isfinite(gained) & (by_gain or logged_min_gain(logged) is not None)
        stopped = timed_out | stalled & ~explained
        if by_gain:
            stopped |= stalls(gained, min_gain) == 1
        return Replay(logged, stopped * 1.0 if by_gain or stopped.any() else None, int(timed_out.sum()))

    @cached_property
    def judged(self) -> bool:
        return bool(np.isfinite(self.logged.passed).any())

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(self.logged.attempt == 1)

    @cached_property
    def lengths(self) -> Ints:
        return np.bincount(self.logged.run)

    @cached_property
    def finished(self) -> Bools:
        return np.isfinite(self.logged.passed) if self.judged else np.ones(len(self.logged.run), dtype=bool)

    @cached_property
    def pools(self) -> list[Ints]:
        """For each attempt that any run finished, where those attempts are."""
        where = np.flatnonzero(self.finished)
        numbers = self.logged.attempt[where]
        ordered = where[np.argsort(numbers.astype(np.int16), kind="stable")]
        return np.split(ordered, np.bincount(numbers).cumsum()[1:-1])

    def pool(self, k: int) -> Ints:
        return self.pools[min(k, len(self.pools) - 1)]

    def depths(self, cap: int) -> Ints:
        """How many attempts each run can make."""
        ended = (self.logged.passed[self.starts + self.lengths - 1] == 1) | (not self.judged)
        return np.where(ended, np.minimum(self.lengths, cap), cap)

    def measured_rates(self) -> tuple[Floats, Floats]:
        """The pass rate at each attempt among the runs with a verdict there, and how many those are."""
        rates = [self.logged.passed[pool].mean() for pool in self.pools]
        return np.array(rates), np.array([len(pool) for pool in self.pools], dtype=float)

    def telling_rates(self) -> tuple[Floats, Floats]:
        """Without the last attempts, if a handful of runs made them and most that failed were stopped before."""
        rates, runs = self.measured_rates()
        unpassed = self.logged.runs - np.cumsum([0, *(rates * runs)[:-1]])
        last = max(np.flatnonzero((runs >= MIN_TO_LEND) | (2 * runs >= unpassed)), default=0)
        return rates[: last + 1], runs[: last + 1]

    def checked(self) -> Labels | None:
        """The verdicts of the answers that were checked against the truth."""
        cells = 3 - 2 * self.logged.passed - self.logged.correct
        known = cells[np.isfinite(cells)].astype(np.int64)
        return Labels.counted(tuple(np.bincount(known, minlength=4).tolist())) if len(known) else None

    def right_share(self, k: int, verdict: float, otherwise: float) -> float:
        """Of the checked answers with this verdict, the share that is right: at this attempt, if there are enough."""
        pool, everywhere = self.pool(k), self._checked[verdict]
        if not len(everywhere):
            return otherwise
        for answers in (self.logged.correct[pool][self.logged.passed[pool] == verdict], everywhere):
            if np.isfinite(answers).sum() >= MIN_CHECKED:
                return float(np.nanmean(answers))
        return float(everywhere.mean()) if math.isnan(otherwise) else otherwise

    @cached_property
    def _checked(self) -> dict[float, Floats]:
        checked, verdicts = np.isfinite(self.logged.correct), np.nan_to_num(self.logged.passed)
        return {verdict: self.logged.correct[checked & (verdicts == verdict)] for verdict in (0.0, 1.0)}


@lru_cache(maxsize=256)
def _shuffled(seed: int, rows: int, among: int) -> Ints:
    """For each row one of so many places, which are used equally often."""
    return np.random.default_rng(seed).permutation(((np.arange(rows) + 0.5) * among / max(rows, 1)).astype(np.int64))


@dataclass(frozen=True, eq=False)
class Measure:
    """One stage's time or cost in the log, and what to put where the log has none."""

    replay: Replay
    values: Floats

    @cached_property
    def logged(self) -> bool:
        return bool(np.isfinite(self.values[self.replay.finished]).any())

    @cached_property
    def _growth(self) -> float:
        """What a further attempt adds, from neighbouring attempts of one run on the same models.

        Comparing all first attempts with all second ones would mistake hard items for a trend.
        """
        logged = self.replay.logged
        steps = np.diff(self.values)[
            (logged.attempt[1:] > 1) & self.replay.finished[1:] & (np.diff(logged.models) == 0)
        ]
        steps = steps[np.isfinite(steps)]
        beyond_noise = len(steps) > 1 and steps.mean() > 2 * steps.std(ddof=1) / math.sqrt(len(steps))
        return float(steps.mean()) if beyond_noise else 0.0

    @cached_property
    def _pools(self) -> list[Floats]:
        own = (values[np.isfinite(values)] for values in map(self.values.take, self.replay.pools))
        return [each if len(each) else self.values[np.isfinite(self.values) & self.replay.finished] for each in own]

    def like(self, k: int) -> Floats:
        """The finished values of attempt k; past the log's last attempt, that one's, grown by the trend."""
        beyond = k + 1 - len(self._pools)
        return self._pools[-1] + self._growth * beyond if beyond > 0 else self._pools[k]

    @cached_property
    def means(self) -> Floats:
        """By attempt, with the unfinished attempts' values too."""
        known = np.isfinite(self.values)
        numbers = self.replay.logged.attempt[known] - 1
        return np.asarray(np.bincount(numbers, self.values[known]) / np.maximum(np.bincount(numbers), 1))

    def borrowed(self, k: int, rows: int) -> Floats:
        """Values like attempt k's, each used equally often. Both stages borrow from the same attempts."""
        like = self.like(k)
        return like.take(_shuffled(k, rows, len(like)))

    def p95(self, k: int) -> float:
        like = self.like(k)
        own = quantile(np.sort(like), 0.95)
        return own if len(like) >= MIN_FOR_P95 else max(own, self._pooled_p95)

    @cached_property
    def _pooled_p95(self) -> float:
        return float(np.nanquantile(self.values[self.replay.finished], 0.95))
