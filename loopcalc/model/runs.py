"""The table of runs: a row per run and, for each attempt, its time, its cost and its chance to pass."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from loopcalc.model.attempts import Floats, Ints

Cells = Floats | float
"""A value for each row, or one for all of them. NaN is unknown."""

SMALL_ROWS = 2**12
"""A table that is enough for a picture, or to screen policies: its p95 is within about 1%."""

Source = Literal["assumed", "measured", "unknown"]


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attempt of the first ``rows`` runs; the other runs have passed before it."""

    rows: int
    generation_ms: Cells
    evaluation_ms: Cells
    generation_usd: Cells
    evaluation_usd: Cells
    passes: Cells
    stalls: Cells = 0.0
    """The chance that a failure here fires ``no_progress``."""
    right_if_passed: Cells = math.nan
    right_if_failed: Cells = math.nan
    doubtful: Cells = 0.0
    """1 where the judge's error rates cannot explain a pass, so it may be right or wrong."""
    extrapolated: Cells = 0.0
    passes_range: tuple[Cells, Cells] | None = None
    """A low and a high value for ``passes``, where it is extrapolated."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Equally likely runs that together stand for a share of the task's items."""

    attempts: tuple[Attempt, ...]
    share: float = 1.0

    @property
    def rows(self) -> int:
        return self.attempts[0].rows


@dataclass(frozen=True)
class Bound:
    """What the gates count for one attempt: each call at its p95, each turn used."""

    generation_ms: float
    evaluation_ms: float
    generation_usd: float
    evaluation_usd: float

    @property
    def p95_ms(self) -> float:
        return self.generation_ms + self.evaluation_ms


@dataclass(frozen=True, eq=False)
class Sample:
    """The logged runs behind a table. Each has the same number of rows, one after another."""

    inputs: Ints
    months: Ints
    coverage: float = 1.0
    """The share of the log's inputs that is here; below 1 only under sliders."""

    @cached_property
    def clusters(self) -> Ints:
        """The inputs, numbered from 0. If all runs had one input, each run counts on its own."""
        inputs, numbers = np.unique(self.inputs, return_inverse=True)
        return numbers if len(inputs) > 1 else np.arange(len(numbers))


@dataclass(frozen=True, eq=False)
class Table:
    """A task's runs up to a cap. The table for a lower cap is its first attempts."""

    parts: tuple[Runs, ...]
    bounds: tuple[Bound, ...]
    longest: Runs
    """Runs that use every attempt."""
    pass_source: Source
    time_source: Source
    cost_source: Source
    wait_p95_ms: float = 0.0
    sample: Sample | None = None
    unpriced: bool = False
    """The sheet's cost may stand in for a model with no price in a forecast, but cannot pass a gate."""
    notes: tuple[str, ...] = ()
    longest_p95_ms: dict[int, float] = field(default_factory=dict)
    unclocked_p95_ms: dict[int, float] = field(default_factory=dict)
    """Both by cap, kept because every clock that a plan tries asks again."""


def first(cells: Cells, rows: int) -> Cells:
    return cells[:rows] if isinstance(cells, np.ndarray) else cells


def total(cells: Cells, rows: int) -> float:
    return float(cells.sum() if isinstance(cells, np.ndarray) else cells * rows)


def spread(cells: Cells, rows: int) -> Floats:
    return cells if isinstance(cells, np.ndarray) else np.full(rows, cells)


def known(cells: Cells) -> bool:
    return not math.isnan(total(cells, 1))


def optional(value: float) -> float | None:
    """NaN is how arithmetic says unknown; None is how results do."""
    return None if math.isnan(value) else float(value)


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
