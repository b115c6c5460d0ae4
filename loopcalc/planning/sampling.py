"""How far a mean over logged runs may be from next month's: sampling error and drift."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from loopcalc.model.latency import Z95, even_scores
from loopcalc.model.runs import Floats, Sample

DRAWS = 2000
WITHIN = 0.01
"""A policy within this share of the most results is good enough."""
BEYOND_NOISE = 2.33
"""Standard errors. A gain that comes from five runs or fewer never gets there."""
SAME_COST = 0.005
"""A smaller saving is not worth a change."""
MAX_GROUPS = 64
MIN_TO_RESAMPLE = 8
MIN_IN_MONTH = 10
UNDATED = np.iinfo(np.int64).min


@cache
def scores(purpose: int) -> Floats:
    """Evenly spaced normal scores in a fixed order; different purposes are independent."""
    return np.random.default_rng(purpose).permutation(even_scores(DRAWS))


@lru_cache(maxsize=32)
def _resamples(groups: int) -> Floats:
    picks = np.random.default_rng(groups).integers(groups, size=(DRAWS, groups)) + groups * np.arange(DRAWS)[:, None]
    return np.bincount(picks.ravel(), minlength=DRAWS * groups).reshape(DRAWS, groups).T.astype(float, order="C")


def middle(draws: Floats) -> tuple[float, float]:
    """The draws' p05 and p95."""
    ordered, edge = np.sort(draws), len(draws) // 20
    return float(ordered[edge - 1] + ordered[edge]) / 2, float(ordered[-edge - 1] + ordered[-edge]) / 2


def beyond_noise(gains: Floats) -> bool:
    """Whether gains that are given input by input, in one row or in any of several, add up to more than luck."""
    return bool((gains.sum(axis=-1) > BEYOND_NOISE * np.sqrt((gains**2).sum(axis=-1)) + 1e-12).any())


def wilson(share: float, runs: float) -> tuple[float, float]:
    """The 90% score interval of a share seen in this many runs."""
    pull = Z95**2 / runs
    half = math.sqrt(max(pull * share * (1 - share) + pull**2 / 4, 0))
    return max((share + pull / 2 - half) / (1 + pull), 0.0), min((share + pull / 2 + half) / (1 + pull), 1.0)


@dataclass(frozen=True, eq=False)
class Noise:
    mean: float
    variance: float
    """Of the mean, with the runs on one input counted as one observation."""
    drift: float
    """The variance of a further month's mean that sampling does not explain."""
    gaps: Floats
    """Each input's summed distance from the mean."""
    sizes: Floats
    coverage: float

    @classmethod
    def of(cls, rows: Floats, sample: Sample) -> Noise:
        values = sample.by_run(rows)
        mean, inputs = float(values.mean()), sample.clusters
        gaps, sizes = np.bincount(inputs, values - mean).astype(float), np.bincount(inputs).astype(float)
        variance = float((gaps**2).sum() / len(values) ** 2 * len(gaps) / max(len(gaps) - 1, 1))
        return cls(mean, variance * sample.coverage, _drift(values, sample), gaps, sizes, sample.coverage)

    def runs_worth(self) -> float:
        """For a share: how many independent runs would pin it down as well."""
        runs, variance = self.sizes.sum() / self.coverage, self.variance + self.drift
        if variance < 1e-18:
            return float(len(self.sizes) / self.coverage)
        return float(min(runs, max(self.mean * (1 - self.mean), 1e-9) / variance))

    def relative_draws(self, worst: float) -> Floats:
        """Values that next month's mean may take, as multiples of this one.

        Inputs are resampled and studentised, because costs are skewed and a plain bootstrap of a
        small pilot is too narrow. A small log may also hold no long run at all, so the error is widened
        by half of what one more run at the ``worst`` cost would add.
        """
        if self.mean <= 0:
            return np.ones(DRAWS)
        runs, inputs = self.sizes.sum(), len(self.sizes)
        unseen = 0.5 * (max(worst - self.mean, 0) * self.coverage / runs) ** 2
        error = math.sqrt(self.variance + unseen)
        drift = np.exp(math.sqrt(self.drift) / self.mean * scores(1))
        if inputs < MIN_TO_RESAMPLE:
            sigma = max(math.sqrt(math.log1p((error / self.mean) ** 2)), 0.7 / math.sqrt(inputs))
            return np.asarray(np.exp(sigma * scores(2)) * drift)
        # Many inputs are dealt into groups: the resamples only have to give the error's shape.
        groups = np.arange(inputs) % MAX_GROUPS
        gaps, sizes = np.bincount(groups, self.gaps), np.bincount(groups, self.sizes)
        # einsum, because a threaded BLAS is many times slower on so small a product when the machine is busy.
        sums = np.array([gaps, sizes, gaps**2, gaps * sizes, sizes**2])
        gap, size, gap2, both, size2 = np.einsum("sg,gd->sd", sums, _resamples(len(gaps)))
        shift = gap / size
        variance = np.maximum(gap2 - 2 * shift * both + shift**2 * size2, 0) / size**2
        floor = unseen + self.variance / 100 + (1e-9 * self.mean) ** 2
        student = (shift + math.sqrt(unseen) * scores(2)) / np.sqrt(variance + floor)
        return np.asarray(np.maximum(1 - student * error / self.mean, 0) * drift)


def _drift(values: Floats, sample: Sample) -> float:
    dated = sample.months != UNDATED
    if sample.months.min() == sample.months.max():
        return 0.0
    months, values = sample.months[dated] - sample.months[dated].min(), values[dated]
    runs = np.bincount(months)
    full = runs >= MIN_IN_MONTH
    if full.sum() < 2:
        return 0.0
    means = np.bincount(months, values) / np.maximum(runs, 1)
    within = ((values - means[months]) ** 2).mean()
    return float(max(means[full].var(ddof=1) - (within / runs[full]).mean(), 0) * (1 + 1 / full.sum()))
