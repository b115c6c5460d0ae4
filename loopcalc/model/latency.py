"""Durations: lognormals through p50 and p95 at fixed Sobol points, and quantiles of weighted runs."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from statistics import NormalDist

import numpy as np

from loopcalc.model.runs import Floats, Ints

Z95 = 1.6448536269514722
QUICK_ROWS = 2**10
"""A table this small is filled without SciPy, which is slow to import."""
MIXED = 1100
"""Past any dimension that a table of runs uses itself."""
BLOCK = 24
"""Sobol dimensions drawn together. Further blocks are shuffled, so that blocks are independent."""


@lru_cache(maxsize=4)
def _block(rows: int, block: int) -> Floats:
    from scipy.stats import qmc

    rng = np.random.default_rng(block)
    points = qmc.Sobol(BLOCK, rng=rng).random(rows) + 2.0**-31
    return rng.permutation(points) if block else points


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


@lru_cache(maxsize=4)
def even_scores(count: int) -> Floats:
    """Normal scores at evenly spaced levels, in rising order."""
    return np.array([NormalDist().inv_cdf((at + 0.5) / count) for at in range(count)])


@lru_cache(maxsize=256)
def normals(rows: int, dimension: int) -> Floats:
    """Standard normal values, the same on every call. ``rows`` is a power of two."""
    if rows <= QUICK_ROWS:
        return even_scores(rows)[(uniforms(rows, dimension) * rows).astype(np.int64)]
    from scipy.special import ndtri

    values: Floats = ndtri(_block(rows, dimension // BLOCK)[:, dimension % BLOCK])
    values.flags.writeable = False
    return values


@lru_cache(maxsize=64)
def mixed_normals(rows: int, dimension: int) -> Floats:
    """For any number of rows, and independent of ``normals``: for what is added to a table once it is filled."""
    levels = uniforms(rows, dimension + MIXED)
    if rows <= QUICK_ROWS:
        return even_scores(rows)[(levels * rows).astype(np.int64)]
    from scipy.special import ndtri

    return np.asarray(ndtri(levels))


def sigma(p50: float | None, p95: float | None) -> float:
    """The lognormal's spread. A p50 of 0 under a p95 above 0 is read as a twentieth of the p95."""
    return math.log(p95 / (p50 or p95 / 20)) / Z95 if p95 and p50 is not None else 0.0


def lognormal(p50: float | None, p95: float | None, z: Floats) -> Floats | float:
    """The values at the normal scores ``z``; NaN unless both quantiles are known, or p95 is 0."""
    if p95 is None or (p50 is None and p95 > 0):
        return math.nan
    spread = sigma(p50, p95)
    if not spread:
        return p95
    values = z * spread
    values += math.log(p95) - Z95 * spread
    return np.asarray(np.exp(values, out=values))


class Distribution:
    """Values with weights. With whole weights, quantiles interpolate linearly as NumPy's do."""

    def __init__(self, parts: Sequence[tuple[Floats, Floats | float]]) -> None:
        self.values = np.concatenate([values for values, _ in parts])
        self.weights = np.concatenate([np.broadcast_to(weight, len(values)) for values, weight in parts])

    @cached_property
    def mean(self) -> float:
        return float(np.einsum("i,i", self.values, self.weights) / self.weights.sum())

    @cached_property
    def _sample(self) -> Floats | None:
        kept = self.weights == 1
        return self.values[kept] if (kept | (self.weights == 0)).all() else None

    @cached_property
    def _bins(self) -> tuple[Ints, Floats]:
        # A positive float's leading bits rise with it, so they bin the values without a sort.
        bins = np.maximum(self.values, 1e-3).view(np.int64) >> 44
        bins -= bins.min()
        return bins, np.bincount(bins, self.weights).cumsum()

    def quantile(self, level: float) -> float:
        if self._sample is not None:
            return float(np.quantile(self._sample, level))
        bins, below = self._bins
        target = below[-1] * min(max(level, 1e-9), 1 - 1e-9)
        found = int(np.searchsorted(below, target))
        inside = np.flatnonzero(bins == found)
        inside = inside[np.argsort(self.values[inside])]
        reached = self.weights[inside].cumsum() + (below[found - 1] if found else 0)
        return float(self.values[inside[min(int(np.searchsorted(reached, target)), len(inside) - 1)]])

    def share_within(self, limits: Floats) -> Floats:
        """The share of the weight at or below each of the rising limits."""
        weights = np.bincount(np.searchsorted(limits, self.values), self.weights, len(limits) + 1)
        return np.asarray(weights.cumsum()[:-1] / weights.sum())
