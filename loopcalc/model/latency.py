"""Durations: lognormals through p50 and p95 at the points of a fixed lattice, and quantiles of weighted runs."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopcalc.model.runs import Floats, Ints, spread

Z95 = 1.6448536269514722
SHORTEST_MS = np.float64(2**-10)
KOROBOV = 17797
"""The multiplier of a Korobov lattice. ``benchmarks.accuracy`` measures how well it does."""
BLOCK = 32
"""The lattice's dimensions. Further blocks of them are shuffled, so that blocks are independent."""
type Scores = NDArray[np.floating]
"""Standard normal values, in single or double precision."""


@cache
def _square_free() -> Ints:
    kept = np.ones(10_000, dtype=bool)
    for root in range(2, 100):
        kept[:: root**2] = False
    return np.flatnonzero(kept)[1:]


@lru_cache(maxsize=256)
def uniforms(rows: int, dimension: int) -> Floats:
    """Evenly spaced values from 0 to 1, for any number of rows. Each dimension has its own well-mixed order."""
    # The roots of numbers without a square factor have nothing in common.
    step = math.sqrt(_square_free()[dimension])
    values = np.empty(rows)
    values[np.argsort(np.arange(1, rows + 1) * step % 1)] = (np.arange(rows) + 0.5) / rows
    return values


@lru_cache(maxsize=16)
def even_scores(count: int) -> Floats:
    """Normal scores at evenly spaced levels, in rising order."""
    return np.fromiter(map(NormalDist().inv_cdf, ((np.arange(count) + 0.5) / count).tolist()), float)


@lru_cache(maxsize=1024)
def normals(rows: int, dimension: int) -> Scores:
    """Standard normal values, the same on every call. ``rows`` is a power of two."""
    block, power = divmod(dimension, BLOCK)
    # With its bits reversed, any first part of the rows is spread evenly too.
    points = np.arange(rows).reshape([2] * int(math.log2(rows))).T.ravel()
    points = np.random.default_rng(block).permutation(points) if block else points
    shift = np.random.default_rng(dimension).integers(rows)
    values = even_scores(rows)[(points * pow(KOROBOV, power, rows) + shift) % rows].astype(np.float32)
    values.flags.writeable = False
    return values


@lru_cache(maxsize=64)
def mixed_normals(rows: int, dimension: int) -> Floats:
    """For any number of rows, and independent of ``normals``: for what is added to a table once it is filled."""
    return even_scores(rows)[(uniforms(rows, dimension) * rows).astype(np.int64)]


def sigma(p50: float | None, p95: float | None) -> float:
    """The lognormal's spread. A p50 of 0 under a p95 above 0 is read as a twentieth of the p95."""
    return math.log(p95 / (p50 or p95 / 20)) / Z95 if p95 and p50 is not None else 0.0


def lognormal(p50: float | None, p95: float | None, z: Scores) -> Floats | float:
    """The values at the normal scores ``z``; NaN unless both quantiles are known, or p95 is 0."""
    if p95 is None or (p50 is None and p95 > 0):
        return math.nan
    width = sigma(p50, p95)
    if not width:
        return p95
    # Seven digits are plenty, and in single precision the exponential is five times as quick.
    values = np.multiply(z, width, dtype=np.float32)
    values -= Z95 * width
    return np.asarray(np.multiply(np.exp(values, out=values), p95, dtype=np.float64))


def quantile(ordered: Floats, level: float) -> float:
    """As ``np.quantile``, of values that are sorted already."""
    below, part = divmod(level * (len(ordered) - 1), 1)
    low, *above = ordered[int(below) : int(below) + 2].tolist()
    return float(low + part * (above[0] - low) if above else low)


def _bin_of(values: Floats) -> Ints:
    """A positive float's leading bits rise with it, so they put values in order without a sort."""
    bins = np.maximum(values, SHORTEST_MS).view(np.int64)
    bins -= SHORTEST_MS.view(np.int64)
    bins >>= 44
    return bins


class Distribution:
    """Values with weights. With whole weights, quantiles interpolate linearly as NumPy's do."""

    def __init__(self, parts: Sequence[tuple[Floats, Floats | float]]) -> None:
        self.values = np.concatenate([values for values, _ in parts])
        self.weights = np.concatenate([spread(weight, len(values)) for values, weight in parts])

    @cached_property
    def mean(self) -> float:
        return float(np.einsum("i,i", self.values, self.weights) / self.weights.sum())

    @cached_property
    def _sample(self) -> Floats | None:
        if self.weights[0] % 1:
            return None
        kept = self.weights == 1
        return np.sort(self.values[kept]) if (kept | (self.weights == 0)).all() else None

    @cached_property
    def _bins(self) -> tuple[Any, Floats]:
        """Each value's bin, and the weight up to the end of each bin."""
        bins = _bin_of(self.values)
        return bins.astype(np.uint16), np.bincount(bins, self.weights).cumsum()

    def quantile(self, level: float) -> float:
        if self._sample is not None:
            return quantile(self._sample, level)
        bins, below = self._bins
        target = below[-1] * min(max(level, 1e-9), 1 - 1e-9)
        found = int(below.searchsorted(target))
        (inside,) = (bins == found).nonzero()
        inside = inside[self.values[inside].argsort()]
        reached = self.weights[inside].cumsum() + (below[found - 1] if found else 0)
        return float(self.values[inside[min(int(reached.searchsorted(target)), len(inside) - 1)]])

    def share_within(self, limits: Floats) -> Floats:
        """The share of the weight at or below each limit, which is taken up to 0.4% higher."""
        below = self._bins[1]
        return np.asarray(below.take(_bin_of(limits), mode="clip") / below[-1])
