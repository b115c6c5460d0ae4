"""Changes from one month to the next that are beyond noise."""

import math
from collections.abc import Iterator

import numpy as np
lazy from scipy.special import stdtrit

from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.runs import Floats, Sample
from loopcalc.planning.sampling import Noise
from loopcalc.results import Result

FALSE_ALARMS = 0.02
"""The chance that a report on steady tasks flags anything at all, however many tasks it has."""
MIN_RUNS = 20
SMALLEST = {"pass_rate": 0.01, "latency_ms": math.log(1.05), "tokens": math.log(1.05)}
"""Large logs can prove changes that are too small to matter."""


class Drift(Result):
    figure: str
    """``pass_rate``; ``latency_ms`` of a run; or ``tokens`` of a first attempt. The last two are geometric means."""
    before: float
    after: float


def _figures(logged: LoggedRuns) -> Iterator[tuple[str, Floats]]:
    """A value for each run. Times and tokens are compared as logarithms, which tames their tails."""
    starts = np.flatnonzero(logged.attempt == 1)
    passed = np.fmax.reduceat(logged.passed, starts)
    yield "pass_rate", passed
    with np.errstate(divide="ignore"):
        yield "latency_ms", np.log(np.add.reduceat(logged.stages.ms, starts))
        yield "tokens", np.log((logged.input_tokens + logged.output_tokens)[starts])


def _noise(values: Floats, logged: LoggedRuns) -> Noise | None:
    known = np.isfinite(values)
    if known.sum() < MIN_RUNS:
        return None
    inputs = logged.input[logged.attempt == 1][known]
    return Noise.of(values[known], Sample(inputs, np.zeros_like(inputs)))


def drift(before: LoggedRuns, after: LoggedRuns, tasks: int) -> tuple[Drift, ...]:
    if not len(before.run) or not len(after.run):
        return ()
    found = []
    for (figure, earlier), (_, later) in zip(_figures(before), _figures(after), strict=True):
        old, new = _noise(earlier, before), _noise(later, after)
        if old is None or new is None:
            continue
        variance = old.variance + new.variance
        if figure == "pass_rate":  # a month in which every run passed still has noise
            runs = old.sizes.sum(), new.sizes.sum()
            pooled = np.average([old.mean, new.mean], weights=runs)
            variance = max(variance, pooled * (1 - pooled) * (1 / runs[0] + 1 / runs[1]))
        bar = stdtrit(min(len(old.sizes), len(new.sizes)) - 1, 1 - FALSE_ALARMS / 2 / len(SMALLEST) / tasks)
        if abs(new.mean - old.mean) > max(bar * math.sqrt(variance), SMALLEST[figure]):
            shown = float if figure == "pass_rate" else math.exp
            found.append(Drift(figure, shown(old.mean), shown(new.mean)))
    return tuple(found)
