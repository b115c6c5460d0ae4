"""Synthetic inputs, and the simulation that a user would otherwise write."""

import statistics
import time

import numpy as np
import pandas as pd

from loopcalc import Task


def tasks(count, cap, seed):
    rng = np.random.default_rng(seed)
    found = []
    for number in range(count):
        generation, evaluation = round(rng.uniform(300, 3000)), round(rng.uniform(100, 800))
        volume, usd = int(rng.integers(200, 20_000)), round(rng.uniform(0.001, 0.03), 4)
        found.append(
            Task(
                task=f"task {number}",
                deterministic_alternative=False,
                evaluator_agreement=0.9,
                tolerated_latency_ms=round(generation * cap * rng.uniform(2, 8)),
                monthly_budget_usd=round(volume * usd * cap * rng.uniform(0.7, 3)),
                monthly_volume=volume,
                max_attempts=cap,
                generation_p50_ms=generation,
                generation_p95_ms=round(generation * rng.uniform(1.5, 3)),
                evaluation_p50_ms=evaluation,
                evaluation_p95_ms=round(evaluation * rng.uniform(1.5, 3)),
                generation_cost_usd=usd,
                evaluation_cost_usd=round(usd / 4, 5),
                pass_rates=tuple((rng.uniform(0.4, 0.8) / np.arange(1, cap + 1) ** rng.uniform(0.5, 1.5)).round(3)),
            )
        )
    return found


def paired_log(models, items, cap, seed):
    """Dearer models pass more often, and all find the same items hard."""
    rng, rows = np.random.default_rng(seed), []
    for item, difficulty in enumerate(rng.normal(0, 2, items)):
        for model in range(models):
            chance = 1 / (1 + np.exp(difficulty + rng.normal() - model / 4))
            for attempt in range(1, min(rng.geometric(chance), cap + 1) + 1):
                usd, ms = rng.lognormal(np.log([0.0005 * 1.6**model, 1000]), 0.4)
                rows.append([f"{item}@{model}", item, attempt, f"model {model}", usd, ms, 0])
            rows[-1][-1] = 1
    log = pd.DataFrame(rows, columns=["run_id", "input_id", "attempt", "model", "cost_usd", "latency_ms", "passed"])
    return log[log["attempt"] <= cap].assign(task="task 0")


def simulate(task, runs=10**6, seed=0):
    """A forecast by vectorised NumPy. It draws only for the runs that are still going."""
    rng = np.random.default_rng(seed)
    wait, attempts, live = np.zeros(runs), np.zeros(runs), np.arange(runs)
    for rate in task.pass_rates[: task.max_attempts]:
        stages = (task.generation_p50_ms, task.generation_p95_ms), (task.evaluation_p50_ms, task.evaluation_p95_ms)
        wait[live] += sum(rng.lognormal(np.log(p50), np.log(p95 / p50) / 1.64485, len(live)) for p50, p95 in stages)
        attempts[live] += 1
        live = live[rng.random(len(live)) >= rate]
    usd = attempts.mean() * (task.generation_cost_usd + task.evaluation_cost_usd)
    return np.quantile(wait, [0.5, 0.95, 0.99]), usd, 1 - len(live) / runs


def timed(work, most=5, patience=2.0):
    """The median seconds of up to ``most`` calls; slow work is timed once."""
    seconds = []
    while len(seconds) < most and sum(seconds) < patience:
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
