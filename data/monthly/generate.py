"""Write three months of SYNTHETIC traces for the tasks beside this file. No model made these calls.

    python data/monthly/generate.py [FOLDER]

The months follow the sheet, but for these changes:
ticket triage's volume jumps in November; contract review's pass rates slide from October on;
product descriptions moves to a dearer model on 10 November; release notes sometimes retries
after a pass in November; and some experiments are on nobody's sheet.
"""

import calendar
import csv
import gzip
import io
import math
import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

import loopcalc

HERE = Path(__file__).parent
COLUMNS = "task,run_id,attempt,stage,started_at,latency_ms,model,input_tokens,output_tokens,cache_read_tokens,passed"


def around(rng, mean):
    return round(mean * rng.lognormvariate(-(0.25**2) / 2, 0.25))


def run(rng, task, run_id, at):
    slide = {10: 0.93, 11: 0.62}.get(at.month, 1) if task.task == "contract review" else 1
    swapped = task.task == "product descriptions" and at >= datetime(2026, 11, 10)
    goes_on = task.task == "release notes" and at.month == 11 and rng.random() < 0.08
    for attempt, rate in enumerate(task.pass_rates[: task.max_attempts], 1):
        passed = rng.random() < rate * slide
        for stage in ("generation", "evaluation"):
            p50, p95, model, tokens_in, tokens_out = (
                getattr(task, f"{stage}_{name}")
                for name in ("p50_ms", "p95_ms", "model", "input_tokens", "output_tokens")
            )
            generates = stage == "generation"
            ms = round(rng.lognormvariate(math.log(p50), math.log(p95 / p50) / 1.645))
            tokens_in = around(rng, tokens_in + generates * (attempt - 1) * task.context_growth_tokens)
            yield [
                *(task.task, run_id, attempt, stage, at.isoformat(timespec="milliseconds") + "Z", ms),
                "example-large" if swapped and generates else model,
                *(tokens_in, around(rng, tokens_out), round(tokens_in * task.cached_share * generates)),
                "" if generates else int(passed),
            ]
            at += timedelta(milliseconds=ms)
        if passed and not goes_on:
            return
        goes_on = goes_on and not passed


def month(rng, tasks, number):
    seconds = calendar.monthrange(2026, number)[1] * 86_400 - 600
    for task in tasks:
        volume = task.monthly_volume * (2.8 if task.task == "ticket triage" and number == 11 else 1)
        starts = sorted(rng.randrange(seconds) for _ in range(round(rng.gauss(volume, math.sqrt(volume)))))
        for count, start in enumerate(starts):
            yield from run(
                rng, task, f"synthetic-{number}-{count}", datetime(2026, number, 1) + timedelta(seconds=start)
            )


def write(folder):
    rng, tasks = random.Random(2026), loopcalc.read_tasks(HERE / "tasks.csv")
    tasks.append(tasks[-1].replace(task="prompt experiments", monthly_volume=25, max_attempts=1))
    for number in (9, 10, 11):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([COLUMNS.split(","), *month(rng, tasks, number)])
        Path(folder, f"synthetic-2026-{number:02}.csv.gz").write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


if __name__ == "__main__":
    write(sys.argv[1] if sys.argv[1:] else HERE / "traces")
