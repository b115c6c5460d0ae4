"""The table of runs: a row per run and, for each attempt, its stages and its chance to pass."""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopcalc.notes import Note

if TYPE_CHECKING:
    from loopcalc.model.judge import Labels

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Cells = Floats | float
"""A value for each row, or one for all of them. NaN is unknown."""
type Source = Literal["assumed", "measured", "unknown"]

STAGES = ("generation", "evaluation")
SMALL_ROWS = 2**12
"""A table that is enough for a picture, or to screen policies: its p95 is within about 1%."""
QUICK_ROWS = 2**10
"""A table for figures that do not depend on its times."""


class Stage[Value: (float, Floats, Cells)](NamedTuple):
    """A part of an attempt, such as its generation: how long it takes and what it costs."""

    ms: Value
    usd: Value


NO_OVERHEAD, ALL_GUESSED = Stage(0.0, 0.0), Stage(1.0, 1.0)


class Stages[Value: (float, Floats, Cells)](dict[str, Stage[Value]]):
    """An attempt's stages by name, in the order in which they run."""

    @property
    def ms(self) -> Value:
        return reduce(operator.add, (stage.ms for stage in self.values()))

    @property
    def usd(self) -> Value:
        return reduce(operator.add, (stage.usd for stage in self.values()))

    def changed(self, name: str, **changes: Any) -> Stages[Value]:
        return Stages(self | {name: self[name]._replace(**changes)})


class Turns(NamedTuple):
    """An agent's generation, which a clock can stop part of the way."""

    used: Ints
    running: Floats
    """What has been spent after each turn, in any unit."""

    def billed(self, done: Cells) -> Cells:
        """The share of the cost in the turns that have started once this share of the time is up."""
        started = np.clip(np.ceil(done * self.used - 1e-9), 1, self.used).astype(np.int64)
        return np.asarray(self.running[started - 1] / np.maximum(self.running[self.used - 1], 1e-300))


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attempt of the first ``rows`` runs; the other runs have passed before it."""

    rows: int
    stages: Stages[Cells]
    passes: Cells = 0.0
    stalls: Cells = 0.0
    """The chance that a failure here fires ``no_progress``."""
    right_if_passed: Cells = math.nan
    right_if_failed: Cells = math.nan
    doubtful: Cells = 0.0
    """1 where the judge's error rates cannot explain a pass, so it may be right or wrong."""
    extrapolated: Cells = 0.0
    passes_range: tuple[Cells, Cells] | None = None
    """A low and a high value for ``passes``, where it is extrapolated."""
    turns: Turns | None = None

    def right(self) -> Cells:
        """The chance that its answer is right, whatever the verdict."""
        passed = np.where(self.passes > 0, self.passes * self.right_if_passed, 0)
        return np.asarray(passed + np.where(self.passes < 1, (1 - self.passes) * self.right_if_failed, 0))

    def passing(self, factor: Cells) -> Attempt:
        """With each row's chance to pass multiplied."""
        ends = self.passes_range and (self.passes_range[0] * factor, self.passes_range[1] * factor)
        return replace(self, passes=self.passes * factor, passes_range=ends)


class Overhead(NamedTuple):
    """What a run does once, outside its attempts and their clock. It may do more once it has passed."""

    if_unpassed: Stage[Cells]
    if_passed: Stage[Cells]


@dataclass(frozen=True, eq=False)
class Runs:
    """Equally likely runs that together stand for a share of the task's items."""

    attempts: tuple[Attempt, ...]
    share: float = 1.0
    overhead: Overhead | None = None
    cached: bool = False
    """Whether a cache gives these runs' results, for no time and no money."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The logged runs behind a table. Each has the same number of rows, one after another."""

    inputs: Ints
    months: Ints
    coverage: float = 1.0
    """The share of the log's inputs that is here; below 1 only for sliders and searches."""

    @cached_property
    def clusters(self) -> Ints:
        """The inputs, numbered from 0. If all runs had one input, each run counts on its own."""
        inputs, numbers = np.unique(self.inputs, return_inverse=True)
        return numbers if len(inputs) > 1 else np.arange(len(numbers))

    def by_run(self, rows: Floats) -> Floats:
        return rows if len(rows) == len(self.inputs) else rows.reshape(len(self.inputs), -1).mean(axis=1)


class Sources(NamedTuple):
    pass_rates: Source
    times: Source
    costs: Source


@dataclass(frozen=True, eq=False)
class RunTable:
    """A task's runs up to a cap. The table for a lower cap is its first attempts."""

    parts: tuple[Runs, ...]
    bounds: tuple[Stages[float], ...]
    """What a ceiling counts for each attempt: every call at its p95, and every turn used."""
    longest: Runs
    """Runs that use every attempt."""
    sources: Sources
    notes: tuple[Note, ...]
    waiting_p95_ms: float = 0.0
    """Of the time that an item waits for evidence or a review."""
    overhead: Stage[float] = NO_OVERHEAD
    """What a ceiling counts for it."""
    sample: Sample | None = None
    pilot: tuple[Floats, Floats] | None = None
    """Where the pass rates are a pilot's counts on the sheet: each rate, and the runs behind it."""
    unpriced: bool = False
    """The sheet's cost may stand in for a model with no price in a forecast, but cannot pass a gate."""
    contradiction: Note | None = None
    """Why the judge's error rates cannot give the first attempt's pass rate."""
    guessed: Stage[float] = ALL_GUESSED
    """The shares of an attempt's time and cost that come from the sheet."""
    checked: Labels | None = None
    """The log's verdicts beside the truth, where it has both."""
    bypassed: tuple[float, float] = (0.0, 0.0)
    """Of the items that a screen keeps out of the loop, the shares whose one answer would pass, and is right."""
    looped_share: float = 1.0
    """The share of items that a response cache does not answer."""
    spared_usd: tuple[float, ...] = ()
    """For each cap, what a pre-check takes off the ceiling."""
    longest_p95_ms: dict[int, float] = field(default_factory=dict, init=False)
    unclocked_p95_ms: dict[int, float] = field(default_factory=dict, init=False)
    """Both by cap, kept because every clock that a plan tries asks again."""

    @property
    def measured_runs(self) -> float | None:
        if self.sample is not None:
            return len(self.sample.inputs) / self.sample.coverage
        return None if self.pilot is None else float(self.pilot[1][0])

    @cached_property
    def _attempt_bounds(self) -> tuple[list[float], list[float]]:
        return [bound.ms for bound in self.bounds], [bound.usd for bound in self.bounds]

    def ceiling_usd(self, cap: int) -> float:
        """The cost of a run that uses every attempt."""
        spared = self.spared_usd[cap - 1] if self.spared_usd else 0
        return sum(self._attempt_bounds[1][:cap]) - spared + self.overhead.usd

    def sum_of_p95s_ms(self, cap: int) -> float:
        return sum(self._attempt_bounds[0][:cap]) + self.waiting_p95_ms + self.overhead.ms

    def p95_of_longest_ms(self, cap: int) -> float:
        if cap not in self.longest_p95_ms:
            rows = self.longest.attempts[0].rows
            waits, rank = np.zeros(rows), int(0.95 * rows)
            for stage in (stage for each in self.longest.attempts[:cap] for stage in each.stages.values()):
                waits += stage.ms
            waits.partition(rank)
            self.longest_p95_ms[cap] = float(waits[rank]) + self.overhead.ms
        return self.longest_p95_ms[cap]


def first(cells: Cells, rows: int) -> Cells:
    return cells[:rows] if isinstance(cells, np.ndarray) else cells


def total(cells: Cells, rows: int) -> float:
    return float(cells.sum() if isinstance(cells, np.ndarray) else cells * rows)


def mean(cells: Cells) -> float:
    return float(cells.sum() / cells.size if isinstance(cells, np.ndarray) else cells)


def spread(cells: Cells, rows: int) -> Floats:
    return cells if isinstance(cells, np.ndarray) else np.full(rows, cells)


def known(cells: Cells) -> bool:
    return not math.isnan(total(cells, 1))


def optional(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
