"""The 90% ranges of next month's figures. They cover sampling, luck and drift, but not wrong guesses."""

import math
from collections.abc import Callable

from loopcalc.analysis.estimate import Estimate, middle
from loopcalc.analysis.noise import Noise, wilson
from loopcalc.analysis.result import Range
from loopcalc.model.exits import Step
from loopcalc.model.latency import Z95
from loopcalc.model.outcome import Outcome, ending
from loopcalc.model.runs import Cells


def _runs_worth(estimate: Estimate, share: Callable[[Step, bool], Cells]) -> float:
    """One sample size for the doubt in a share, from the runs measured and the runs of the month."""
    sample = estimate.table.sample
    measured = Noise.of(estimate.outcome.per_row(share), sample).runs_worth() if sample else estimate.runs
    doubt = sum(1 / max(runs, 1) for runs in (measured, estimate.runs_per_month) if runs and runs > 0)
    return 1 / doubt if doubt else math.inf


def _widened(estimate: Estimate, figure: Callable[[Outcome], float], centre: float, low: float, high: float) -> Range:
    """The range, with the doubt about extrapolated pass rates added to each side."""
    ends = [centre, *map(figure, estimate.extremes or ())]
    return Range(
        max(centre - math.hypot(centre - low, centre - min(ends)), 0.0),
        centre + math.hypot(high - centre, max(ends) - centre),
    )


def pass_rate(estimate: Estimate) -> Range:
    if not estimate.judged:
        return Range()
    low, high = wilson(estimate.pass_rate, _runs_worth(estimate, lambda step, _: step.passed))
    found = _widened(estimate, lambda outcome: outcome.pass_rate, estimate.pass_rate, low, high)
    return Range(found.p05, min(found.p95 or 0.0, 1.0))


def latency_p95(estimate: Estimate) -> Range:
    p95 = estimate.wait_p95_ms
    if math.isnan(p95):
        return Range()
    runs = _runs_worth(estimate, lambda step, last: ending(step, last) * (step.elapsed_ms > p95))
    over_low, over_high = wilson(0.05, runs)
    low, high = estimate.wait_ms(1 - over_high), estimate.wait_ms(1 - over_low)
    if estimate.table.time_source == "measured" and runs < 100:
        # So few runs may not reach the true p95 at all, so a lognormal tail sets the least upper end.
        # 2.11 is the standard error of a normal p95, in sigmas, times the root of the sample size.
        sigma = max(math.log(p95 / max(estimate.wait_ms(0.5), p95 / 20)) / Z95, 0.1) if p95 else 0
        high = max(high, p95 * math.exp(Z95 * 2.11 * sigma / math.sqrt(runs)))
    found = _widened(estimate, lambda outcome: outcome.wait.quantile(0.95), p95, low, high)
    clock = estimate.task.time_budget_ms if estimate.task.time_budget_mode == "interrupt" else None
    return Range(found.p05, min(found.p95 or 0.0, clock or math.inf))


def cost_per_run(estimate: Estimate) -> Range:
    """The mean cost of a month's runs."""
    cost = estimate.cost_per_run
    if math.isnan(cost):
        return Range()
    runs = estimate.runs_per_month
    low, high = middle(estimate.per_run_draws(runs if runs > 0 else math.inf))
    return Range(min(low, cost), max(high, cost))
