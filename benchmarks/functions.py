"""Each Python function, warm, on a small and a large input."""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import loopcalc
from benchmarks import inputs
from benchmarks.inputs import timed
from benchmarks.logs import write_plain_log
from loopcalc.api import read_inputs
from loopcalc.planning.policy import Search

# The least that a user's own script does with a log. It parses no times, prices nothing and checks nothing.
BY_PANDAS = (
    "import pandas; pandas.read_csv({!r}).groupby(['task', 'run_id']).agg({{'attempt': 'max', 'input_tokens': 'sum'}})"
)


def write_labels(path, rows):
    rng = np.random.default_rng(rows)
    truth = rng.random(rows) < 0.6
    pd.DataFrame({"judge_pass": truth ^ (rng.random(rows) < 0.1), "human_pass": truth}).to_csv(path, index=False)


def engine(seed):
    for cap in (3, 50):
        tasks = inputs.tasks(5, cap, seed)
        loopcalc.forecast(tasks)
        ours, theirs = (
            sum(timed(partial(work, task)) for task in tasks) / 5 for work in (loopcalc.forecast, inputs.simulate)
        )
        off = max(
            abs(loopcalc.forecast(task).latency_ms.p95 / inputs.simulate(task, 10**7)[0][1] - 1) for task in tasks
        )
        yield f"a forecast, cap {cap}", ours, theirs, f"simulation of 10^6 runs; p95 within {off:.2%} of 10^7 runs"
    tasks = inputs.tasks(30, 5, seed)
    budget = sum(task.monthly_budget_usd for task in tasks) / 4
    policies = sum(len(Search.of(*each, 5, shared=True).policies) for each in read_inputs(tasks)) / 30
    ours, theirs = timed(lambda: loopcalc.plan(tasks, budget=budget)), timed(lambda: [*map(inputs.simulate, tasks)])
    yield (f"plan, 30 tasks x {policies:.0f} policies, shared budget", ours, theirs, "30 simulations")
    log = loopcalc.read_log(inputs.paired_log(10, 500, 5, seed))
    ours = timed(lambda: loopcalc.plan(tasks[0].replace(monthly_budget_usd=None, tolerated_latency_ms=None), log))
    yield "plan, ladders of 10 models on 500 inputs, cap 5", ours, theirs, "30 simulations"


def pilot(seed):
    """Against a stub that takes 250 ms, with one worker as the baseline."""

    def plain(item, feedback):
        time.sleep(0.25)

    async def awaited(item, feedback):
        await asyncio.sleep(0.25)

    for generate in (plain, awaited):
        seconds, waits = [], []
        for workers in (16, 1):
            with tempfile.TemporaryDirectory() as folder:
                log, items = Path(folder, "log.csv"), range(seed, seed + 64)
                run = partial(loopcalc.pilot, items, generate, lambda *_: True, {"max_attempts": 1}, log)
                seconds.append(timed(partial(run, concurrency=workers, progress=False), most=1))
                waits.append(loopcalc.observe(log)[0].latency_ms.p95)
        yield f"pilot, 16 workers, {generate.__name__}", *seconds, "one worker; p95 {:.1f} and {:.1f} ms".format(*waits)


def on_sheets(seed):
    for count, cap in ((5, 3), (5, 50), (100, 3), (1000, 3)):
        tasks = inputs.tasks(count, cap, seed)
        each = timed(lambda tasks=tasks: [*map(inputs.simulate, tasks[:5])]) / 5
        budget = sum(task.monthly_budget_usd for task in tasks) / 4
        works = {name: getattr(loopcalc, name) for name in ("gates", "forecast", "compare", "sensitivity", "plan")}
        for name, work in (works | {"plan with a budget": partial(loopcalc.plan, budget=budget)}).items():
            yield (
                f"{name}, {count:,} tasks, cap {cap}, per task",
                timed(partial(work, tasks)) / count,
                each,
                "one simulation",
            )


def on_logs(seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for rows in (1000, 200_000, 2_000_000):
            write_plain_log(path, rows, 5, seed)
            theirs, log, tasks = (
                timed(partial(exec, BY_PANDAS.format(str(path)))),
                loopcalc.read_log(path),
                inputs.tasks(5, 3, seed),
            )
            works = {"read_log": partial(loopcalc.read_log, path)}
            works |= {name: partial(getattr(loopcalc, name), log) for name in ("observe", "audit", "backtest")}
            works |= {
                name: partial(getattr(loopcalc, name), tasks, log)
                for name in ("gates", "forecast", "sensitivity", "plan")
            }
            for name, work in works.items():
                yield f"{name}, {rows:,} rows", timed(work), theirs, "pandas reads and groups the file"
        for rows in (1000, 200_000):
            write_labels(path, rows)
            theirs = timed(lambda: pd.read_csv(path).value_counts())
            yield (
                f"judge, {rows:,} labels",
                timed(partial(loopcalc.judge, path)),
                theirs,
                "pandas reads and counts the file",
            )
