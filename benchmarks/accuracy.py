"""The tests' witnesses on many more cases: ``PYTHONPATH=tests python -m benchmarks.accuracy``."""

from pathlib import Path

import numpy as np
import test_agents
import test_forecast
import test_ladders
import test_plan
import test_replay
import test_shapes

import loopcalc
from benchmarks import inputs

errors = []
for seed in range(1000, 1300):
    task = test_forecast.spread_task(seed)
    found = loopcalc.forecast(task).latency_ms
    errors.append(
        np.array([found.p50, found.p95, found.p99]) / test_forecast.convolved_quantiles(task, [0.5, 0.95, 0.99]) - 1
    )
print("Worst error of p50, p95 and p99 against a convolution, %:", (100 * np.abs(errors).max(axis=0)).round(2))

tasks = inputs.tasks(80, 3, 1000)
exact = np.array([test_forecast.convolved_quantiles(task, [0.5, 0.95, 0.99]) for task in tasks])
forecasts = [[wait.p50, wait.p95, wait.p99] for wait in (each.latency_ms for each in loopcalc.forecast(tasks))]
simulations = [inputs.simulate(task, seed=seed)[0] for seed, task in enumerate(tasks)]
for name, found in (("a forecast", forecasts), ("the timed simulation", simulations)):
    print(
        f"The same as a root mean square at cap 3, {name}:",
        (100 * np.hypot.reduce(found / exact - 1) / 80**0.5).round(2),
    )

for pilot in (30, 100, 1000):
    covered = [test_replay.coverage(pilot, sigma, 10_000, 1000) for sigma in (0, 0.5, 0.9)]
    print(f"Coverage of the bill's range, pilots of {pilot}, sigma 0, 0.5 and 0.9:", *covered)

for task in (test_agents.ONE_SHOT, test_agents.REVISION, test_agents.WAITING):
    wait, cost, _ = test_agents.simulated(task, 200_000)
    ahead = loopcalc.forecast(task, prices=test_agents.PRICES)
    off = ahead.cost_per_run_usd / cost.mean() - 1, ahead.latency_ms.p95 / np.quantile(wait, 0.95) - 1
    print(f"Against SimPy, {task.task}: cost {off[0]:+.2%}, p95 {off[1]:+.2%}")

shares = []
for seed in range(1000, 1100):
    rng = np.random.default_rng(seed)
    tasks, basis = [test_plan.random_task(rng, f"t{k}") for k in range(4)], ("ceiling", "expected")[seed % 2]
    budget = rng.uniform(0.05, 1.2) * loopcalc.forecast(tasks).total.monthly_cost_usd.expected
    results = loopcalc.plan(tasks, budget=budget, basis=basis).portfolio.results
    shares.append(results / test_plan.best_by_enumeration(tasks, budget, basis))
print(f"Worst shortfall of a shared budget against enumeration: {1 - min(shares):.2%}")

off = [
    loopcalc.forecast(task).burst.finish_ms / np.mean([test_shapes.queued(task, seed) for seed in range(100, 160)]) - 1
    for task in (test_shapes.burst_of(limits) for limits, _ in test_shapes.BURSTS)
]
print("A burst's time against SimPy, %:", (100 * np.array(off)).round(1))

if (shared := Path("../shared/data")).is_dir():
    print("Four samples from the first two, points:", (100 * np.array([*test_shapes.four_from_two(shared)])).round(1))
    for task, (cheaper, gained, overpromised) in test_ladders.on_real_logs(shared, 20):
        print(f"Ladders, {task}: {cheaper:.1f} times cheaper, passes {gained:+.1%}, promised {overpromised:+.1%} more")
