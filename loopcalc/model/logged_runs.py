"""One task's logged attempts as arrays: what a log hands to the forecast."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import numpy as np

from loopcalc.model.prices import DAY_S
from loopcalc.model.runs import Bools, Floats, Ints, Stage, Stages
from loopcalc.model.steady import steady_from

RECENT_RUNS = 9
MIN_RUNS_BEFORE = 10
PURITY = 0.9
MIN_DAYS_SEEN, MIN_RUNS_SINCE = 14, 20


@dataclass(frozen=True, eq=False)
class LoggedRuns:
    """An element per attempt, sorted by run and then attempt; NaN is unknown.

    The runs of one ``item_id`` are joined into one run, in time order. Runs are numbered from 0 in
    the order of their ids, so the order of a file's rows changes nothing. Attempts after a pass
    are kept, because a stricter ``min_score`` needs them.
    """

    run: Ints
    attempt: Ints
    """From 1, without gaps."""
    input: Ints
    """Shared by runs with one ``input_id``; a run without one has a number of its own."""
    started_s: Floats
    """When the run began, in seconds since 1970 UTC."""
    stages: Stages[Floats]
    """A stage's time runs from the end of the one before, so gaps count. Its cost is NaN if a call is unpriced."""
    overhead: Stage[Floats]
    """On a run's first attempt, its calls outside any attempt; 0 on the others."""
    evaluated: Bools
    """Whether the attempt has an evaluation row with a time, tokens or a cost. If not, that stage is 0."""
    turns: Floats
    """Generation calls that did not fail. The two token counts are summed over these."""
    input_tokens: Floats
    output_tokens: Floats
    models: Ints
    """Shared by attempts that have the same generation model and the same evaluation model."""
    model: Ints
    """The generation's place in ``model_names``, or -1."""
    model_names: tuple[str, ...]
    evaluation_load: tuple[float, float]
    """The mean tokens and calls of an attempt's evaluation."""
    passed: Floats
    score: Floats
    correct: Floats
    stop: Ints
    """On a run's last attempt, the index in ``EXITS`` of its logged stop reason; otherwise -1."""
    row: Ints
    """Its place among all the task's attempts."""
    repriced: Callable[[datetime, str | None, bool], LoggedRuns | None] | None
    """All the task's attempts at the prices of a day, and as ``priced_on`` asks; None if nothing would change."""

    @property
    def runs(self) -> int:
        return int(self.run[-1]) + 1 if len(self.run) else 0

    @property
    def has_truth(self) -> bool:
        return bool(np.isfinite(self.correct).any())

    def where(self, keep: Bools | Ints | slice) -> Self:
        """The chosen attempts, with their runs numbered from 0 again."""
        columns: dict[str, Any] = {
            name: each[keep] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        stages = Stages({name: Stage(stage.ms[keep], stage.usd[keep]) for name, stage in self.stages.items()})
        overhead = Stage(self.overhead.ms[keep], self.overhead.usd[keep])
        return replace(
            self, **columns | {"run": np.cumsum(columns["attempt"] == 1) - 1}, stages=stages, overhead=overhead
        )

    def priced_on(self, day: datetime, model: str | None = None, batch: bool = False) -> Self:
        """With the costs of the same calls on this day, perhaps with another model for the generation."""
        if not (whole := self.repriced and self.repriced(day, model, batch)):
            return self
        stages = Stages(
            {name: Stage(stage.ms, whole.stages[name].usd[self.row]) for name, stage in self.stages.items()}
        )
        return replace(self, stages=stages, overhead=Stage(self.overhead.ms, whole.overhead.usd[self.row]))

    def thinned(self, runs: int) -> Self:
        """At most this many of the runs, evenly spaced by length, verdict and cost, so that their means hold."""
        if self.runs <= runs:
            return self
        keys = (self.stages.usd, self.passed, np.ones(len(self.run)))
        order = np.lexsort([np.bincount(self.run, np.nan_to_num(key)) for key in keys])
        chosen = np.zeros(self.runs, dtype=bool)
        chosen[order[((np.arange(runs) + 0.5) * self.runs / runs).astype(int)]] = True
        return self.where(chosen[self.run])

    def model_changed_at(self) -> float | None:
        """When the first attempt's models changed, if they did.

        A change means that the models of the latest runs serve nine in ten runs after some moment and
        at most one in ten before it. A fallback, an outage or a steady mix of models is no change.
        """
        answered = (self.attempt == 1) & (self.turns > 0)
        started, models = self.started_s[answered], self.models[answered]
        order = np.argsort(started, kind="stable")[: np.isfinite(started).sum()]
        if len(order) <= MIN_RUNS_BEFORE:
            return None
        recent, counts = np.unique(models[order[-RECENT_RUNS:]], return_counts=True)
        current = models[order] == recent[counts.argmax()]
        split = int(np.cumsum(2 * current[::-1] - 1)[::-1].argmax())
        if split < MIN_RUNS_BEFORE or len(order) - split <= RECENT_RUNS // 2:
            return None
        before = current[max(0, split - 20 * MIN_RUNS_BEFORE) : split]
        is_change = current[split:].mean() >= PURITY and before.mean() <= 1 - PURITY
        return float(started[order[split]]) if is_change else None

    def shifted_at(self) -> float | None:
        """The start of the day on which a run's cost or its attempts last moved beyond noise, if enough runs follow."""
        days = np.floor(self.started_s[self.attempt == 1] / DAY_S)
        if np.isnan(days).any() or len(np.unique(days)) < MIN_DAYS_SEEN:
            return None
        runs = np.bincount(day := (days - days.min()).astype(int))
        sums = (np.bincount(day[self.run], each) for each in (np.nan_to_num(self.stages.usd), None))
        shifts = (steady_from(each / np.maximum(runs, 1), runs.astype(float)) for each in sums)
        latest = max((each for each in shifts if each and runs[each:].sum() >= MIN_RUNS_SINCE), default=None)
        return latest and float(days.min() + latest) * DAY_S
