"""Inputs for tests, and a plain simulator that shares no code with the engine."""

import csv
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from loopcalc import Task

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "data" / "tasks.csv"
Z95 = 1.6448536

BASE = Task(
    task="base",
    deterministic_alternative=False,
    evaluator_agreement=0.9,
    tolerated_latency_ms=10_000,
    monthly_budget_usd=100,
    monthly_volume=1000,
    max_attempts=3,
    generation_p50_ms=600,
    generation_p95_ms=1400,
    evaluation_p50_ms=200,
    evaluation_p95_ms=450,
    generation_cost_usd=0.01,
    evaluation_cost_usd=0.002,
    pass_rates=(0.6, 0.4, 0.25),
)


def bare(name="base", **fields):
    """A task whose times, costs and pass rates must all come from a log."""
    return Task(task=name, **{"deterministic_alternative": False, "evaluator_agreement": 0.9} | fields)


def command(*args, cwd=None):
    return subprocess.run([sys.executable, "-m", "loopcalc", *map(str, args)], capture_output=True, text=True, cwd=cwd)


def answer(*args):
    done = command(*args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write_csv(path, rows):
    columns = dict.fromkeys(name for row in rows for name in row)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
    return path


def through_libreoffice(path, kind):
    """The file as LibreOffice saves it after opening it."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not on PATH")
    out = path.parent / f"saved-from-{path.suffix[1:]}"
    profile, read = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}", "--infilter=CSV:44,34,76"
    options = [profile, "--headless", *[read] * (path.suffix == ".csv"), "--convert-to", kind, "--outdir", out]
    subprocess.run(["soffice", *options, path], check=True, capture_output=True)
    return out / f"{path.stem}.{kind.partition(':')[0]}"


def draw(rng, p50, p95, size=None):
    return rng.lognormal(math.log(p50), math.log(p95 / p50) / Z95, size)


def simulate(task, runs, seed=0):
    """Draw every call and every verdict. Gives each run's wait, cost, attempts and exit."""
    rng = np.random.default_rng(seed)
    clock = task.time_budget_ms or math.inf
    interrupts = task.time_budget_mode == "interrupt"
    wait, cost, attempts = np.zeros(runs), np.zeros(runs), np.zeros(runs)
    exit = np.full(runs, "", dtype="U11")
    live = np.arange(runs)

    def stop(which, name):
        nonlocal live
        exit[live[which]] = name
        live = live[~which]

    for attempt in range(1, task.max_attempts + 1):
        attempts[live] += 1
        for stage in ("generation", "evaluation"):
            cost[live] += getattr(task, f"{stage}_cost_usd")
            wait[live] += draw(rng, getattr(task, f"{stage}_p50_ms"), getattr(task, f"{stage}_p95_ms"), len(live))
            if interrupts:
                stop(wait[live] > clock, "time_budget")
        stop(rng.random(len(live)) < task.pass_rates[attempt - 1], "quality")
        stop(rng.random(len(live)) < task.stall_rate * (attempt > 1), "no_progress")
        stop(np.full(len(live), attempt == task.max_attempts), "cap")
        stop(wait[live] >= clock, "time_budget")
    return np.minimum(wait, clock) if interrupts else wait, cost, attempts, exit


def log_of(*runs, task="base", **columns):
    """A plain log from each run's attempts, given as verdicts or as dicts of columns."""
    rows = [
        {
            "task": task,
            "run_id": f"r{run:05}",
            "attempt": attempt,
            **columns,
            **(row if isinstance(row, dict) else {"passed": row}),
        }
        for run, attempts in enumerate(runs)
        for attempt, row in enumerate(attempts, 1)
    ]
    return pd.DataFrame(rows)


def random_runs(rng, runs, rates, sigma=0.5):
    """Attempts with lognormal costs and times, for ``log_of``."""
    found = []
    for _ in range(runs):
        found.append([])
        for rate in rates:
            passed = int(rng.random() < rate)
            found[-1].append(
                {
                    "passed": passed,
                    "cost_usd": round(0.01 * rng.lognormal(0, sigma), 8),
                    "latency_ms": round(draw(rng, 800, 2000)),
                }
            )
            if passed:
                break
    return found
