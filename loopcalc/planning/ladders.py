"""Which model at which attempt? Every ladder is replayed on every input, and the choice is cross-validated."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loopcalc.model.exits import passes
from loopcalc.model.ladders import MIN_SHARED, Paired
from loopcalc.model.replay import MIN_CHECKED
from loopcalc.model.runs import Bools, Floats, Ints, or_nan, spread
from loopcalc.planning.loop import Loop
from loopcalc.planning.sampling import SAME_COST, WITHIN, beyond_noise

MAX_MODELS, MAX_STEPS, MAX_CAP, MAX_INPUTS = 12, 3, 8, 2000
FOLDS, REPEATS = 5, 4
WORTH_A_MODEL = 0.05
"""A further model has to save at least this share of the cost."""
ON_THE_FRONTIER = 20
CHUNK = 2000
COST, RIGHT, PASSED, LATE = range(4)

type Ladder = tuple[int, ...]
"""A model's number for each attempt."""


class Optimism(NamedTuple):
    """How much better a chosen ladder looks on the inputs that chose it than on others."""

    passed: float = 0.0
    right: float = 0.0
    cost_factor: float = 1.0


def comparable(paired: Paired) -> list[int]:
    """The models to search: those that keep the shared inputs at half or more of what the best pair has."""
    models, most = [0], max(len(paired.rows([0, other])) for other in range(1, len(paired.models)))
    for other in sorted(range(1, len(paired.models)), key=lambda each: -len(paired.rows([0, each]))):
        models += [other] if len(paired.rows([*models, other])) >= max(most / 2, MIN_SHARED) else []
    return models[:MAX_MODELS]


@dataclass(frozen=True, eq=False)
class Ladders:
    today: Loop
    paired: Paired
    cap: int
    correct: bool
    """Whether results are correct ones, and not merely passed ones."""
    priced: bool
    """Whether wrong answers have a price, so that there may be more of them than today."""

    @cached_property
    def _rows(self) -> Ints:
        rows = self.paired.rows(comparable(self.paired))
        return rows[:: math.ceil(len(rows) / MAX_INPUTS)]

    @cached_property
    def _steps(self) -> tuple[list[Ladder], Floats]:
        """Each run of attempts on one model and, on each input, its cost, right answer, pass and time.

        The first is empty. A model whose cost is unknown is left out.
        """
        task, logged = self.today.task, self.paired.logged.priced_on(self.today.evidence.pricing.day)
        passed = spread(passes(logged.passed, logged.score, task.min_score), len(logged.run)) == 1
        # A stage that the log lacks is the sheet's.
        unlogged = np.zeros(2) if logged.evaluated.any() else np.nan_to_num(self.today.table.bounds[0]["evaluation"])
        usd, ms = logged.stages.usd + unlogged[1], np.nan_to_num(logged.stages.ms) + unlogged[0]
        steps: list[Ladder] = [()]
        figures = [np.zeros((4, len(self._rows)))]
        for model in comparable(self.paired):
            sofar = figures[0]
            for k in range(min(int(self.paired.lengths[model].max()), self.cap, MAX_CAP)):
                at = self.paired.at(model, self._rows, k)
                if np.isnan(usd[at]).any():
                    break
                going = sofar[PASSED] == 0
                right = passed[at] * self._right(logged.correct[at], passed[at], going)
                sofar = sofar + going * np.array([usd[at], right, passed[at], ms[at]])
                steps, figures = [*steps, (model,) * (k + 1)], [*figures, sofar]
        return steps, np.array(figures)

    def _right(self, correct: Floats, passed: Bools, going: Bools) -> Floats | float:
        """The chance that a pass is right: as checked, else as this model's checked ones, else by the judge's error."""
        if not self.correct:
            return 1.0
        checked = correct[passed & going & np.isfinite(correct)]
        rate = float(passed[going].mean()) if going.any() else 0.0
        judged = self.today.evidence.judge_error(self.today.task).right_if(rate)[0]
        usual = checked.mean() if len(checked) >= MIN_CHECKED or (len(checked) and math.isnan(judged)) else judged
        return np.where(np.isnan(correct), np.nan_to_num(usual), correct)

    @cached_property
    def _all(self) -> Ints:
        """Every ladder, as the numbers of its steps."""
        steps, most = self._steps[0], min(self.cap, MAX_CAP)
        found: list[tuple[int, ...]] = []
        shorter: list[tuple[int, ...]] = [()]
        for count in range(1, MAX_STEPS + 1):
            shorter = [
                (*ladder, new)
                for ladder in shorter
                for used in [[model for step in ladder for model in steps[step]]]
                for new in range(1, len(steps))
                if steps[new][0] not in used and len(used) + len(steps[new]) <= most
            ]
            found += [ladder + (0,) * (MAX_STEPS - count) for ladder in shorter]
        return np.array(found, dtype=np.int64).reshape(-1, MAX_STEPS)

    def _replayed(self, ladders: Ints) -> Floats:
        """By ladder, figure and input. A pass after the clock or the tolerated wait is none."""
        figures, task = self._steps[1], self.today.task
        whole = figures[ladders[:, 0]]
        for step in ladders.T[1:]:
            whole = whole + (whole[:, [PASSED]] == 0) * figures[step]
        slow = whole[:, LATE] > or_nan(task.tolerated_latency_ms)
        cut = (whole[:, LATE] > or_nan(task.time_budget_ms)) | (slow & (slow.mean(axis=1, keepdims=True) > 0.05))
        whole[:, [RIGHT, PASSED]] *= ~cut[:, None]
        return whole[:, :LATE]

    @cached_property
    def _folds(self) -> Floats:
        """Which inputs each fold holds out, and last of all a fold with none. Repeats of an input stay together."""
        _, inputs = np.unique(self.paired.logged.input[self.paired.starts[0, self._rows]], return_inverse=True)
        orders = (np.random.default_rng(seed).permutation(inputs.max() + 1)[inputs] % FOLDS for seed in range(REPEATS))
        return np.array([*(order == fold for order in orders for fold in range(FOLDS)), inputs < 0], dtype=float)

    @cached_property
    def _means(self) -> Floats:
        """By ladder, figure and fold, on the inputs that the fold keeps."""
        kept = (1 - self._folds) / (1 - self._folds).sum(axis=1, keepdims=True)
        chunks = np.array_split(self._all, len(self._all) // CHUNK + 1)
        return np.concatenate([self._replayed(chunk) @ kept.T for chunk in chunks])

    @cached_property
    def beyond_the_log(self) -> float:
        """The results that the sheet's own models are expected to add, in attempts that the log has none of."""
        if not self.today.evidence.ladder(self.today.task):
            return 0.0
        passed = self.today.outcome.sum(lambda step: step.mean(step.passed, step.attempt.extrapolated))
        return passed * (
            self.today.outcome.correct_rate / self.today.outcome.pass_rate if self.correct and passed else 1
        )

    def _choose(self, fold: int, min_pass_rate: float | None) -> int:
        """The cheapest ladder that does as well as the best one-model loop, with as few models as will do."""
        cost, right, passed = self._means[:, :, fold].T
        models, kept = (self._all > 0).sum(axis=1), self._folds[fold] == 0
        today = self._today
        allowed = passed - right <= (passed - right)[today] + 1e-9 if today is not None else np.ones(len(cost), bool)
        allowed |= passed - right <= (math.inf if self.priced else self.today.task.search_wrong_rate or 0)
        if min_pass_rate is None:
            aim = right[allowed & (models == 1)].max()
            if today is not None:
                # The very best ladder owes about a standard error to luck.
                most = right[allowed].max()
                within_reach = most - math.sqrt(max(most * (1 - most), 0) / kept.sum())
                aim = max(aim, min(right[today] + self.beyond_the_log, within_reach))
            enough = right >= aim - WITHIN * (models == 1) - 1e-9
        else:
            enough = passed >= min(min_pass_rate, passed[allowed].max()) - 1e-9
        chosen = None
        for count in range(1, MAX_STEPS + 1):
            if len(able := np.flatnonzero(allowed & enough & (models == count))):
                best = int(able[cost[able].argmin()])
                if chosen is None or (
                    cost[best] < (1 - WORTH_A_MODEL) * cost[chosen]
                    and beyond_noise(-self._gains(best, chosen, kept)[COST])
                ):
                    chosen = best
        as_cheap = np.flatnonzero(allowed & enough & (cost <= cost[chosen or 0] * (1 + SAME_COST)))
        better = int(as_cheap[right[as_cheap].argmax()]) if len(as_cheap) else 0
        return better if beyond_noise(self._gains(better, chosen or 0, kept)[RIGHT]) else chosen or 0

    def _gains(self, one: int, other: int, kept: Floats) -> Floats:
        """By figure and input."""
        new, old = self._replayed(self._all[[one, other]])[:, :, kept > 0]
        return np.asarray(new - old)

    def _ladder(self, number: int) -> Ladder:
        return tuple(model for step in self._all[number] for model in self._steps[0][step])

    @cached_property
    def _today(self) -> int | None:
        own = self.today.evidence.ladder(self.today.task) or [0]
        steps = [own[min(k, len(own) - 1)] for k in range(self.today.task.cap)]
        blocks = [tuple(group) for _, group in itertools.groupby(steps)]
        numbers = [
            max((at for at, step in enumerate(self._steps[0]) if step == block[: len(step)])) for block in blocks
        ]
        found = np.flatnonzero((self._all == (numbers + [0] * MAX_STEPS)[:MAX_STEPS]).all(axis=1))
        return int(found[0]) if len(found) else None

    def _validated(self, min_pass_rate: float | None) -> tuple[int, Optimism]:
        chosen = [self._choose(fold, min_pass_rate) for fold in range(len(self._folds))]
        folds = np.arange(len(chosen) - 1)
        seen = self._means[chosen[:-1], :, folds].mean(axis=0)
        held_out = np.einsum("fsi,fi->s", self._replayed(self._all[chosen[:-1]]), self._folds[:-1]) / self._folds.sum()
        gaps = np.maximum(seen - held_out, 0)
        factor = max(held_out[COST] / seen[COST], 1.0) if seen[COST] else 1.0
        return chosen[-1], Optimism(float(gaps[PASSED]), float(gaps[RIGHT]), float(factor))

    @cached_property
    def best(self) -> tuple[Ladder, Optimism] | None:
        """None if no model has a known cost. A minimum pass rate has to hold on other inputs too."""
        if not len(self._all):
            return None
        least = aim = self.today.task.min_pass_rate
        while True:
            number, optimism = self._validated(aim)
            rate = self._means[number, PASSED, -1]
            if not (least and aim) or rate < aim - 1e-9 or rate - optimism.passed >= least - 1e-9:
                return self._ladder(number), optimism
            aim = least + optimism.passed

    def shortlist(self) -> list[Ladder]:
        """Each one-model loop, the best ladder, and some from along the frontier of cost against results."""
        if not self.best:
            return []
        cost, right, _ = self._means[:, :, -1].T
        order = np.lexsort(((self._all > 0).sum(axis=1), -right, cost))
        rising = order[right[order] > np.append(-1, np.maximum.accumulate(right[order])[:-1]) + 1e-9]
        spaced = rising[np.unique(np.linspace(0, len(rising) - 1, ON_THE_FRONTIER).round().astype(int))]
        singles = {step[0]: step for step in self._steps[0][1:]}
        return list(dict.fromkeys([*singles.values(), self.best[0], *map(self._ladder, spaced)]))
