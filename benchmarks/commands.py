"""Each command as a whole process, on a small and a large input."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

import loopcalc
from benchmarks import inputs
from benchmarks.functions import write_labels
from benchmarks.inputs import timed
from benchmarks.logs import write_plain_log
from loopcalc.workbook import shipped

BIN = Path(sys.executable).parent
# A fresh small process starts the command, because a child's peak memory begins at its parent's.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def process(*command):
    """Seconds, and a note of the peak memory."""
    peaks = []
    run = [sys.executable, "-S", "-c", PEAK, *map(os.fspath, command)]
    seconds = timed(lambda: peaks.append(int(subprocess.check_output(run, stderr=subprocess.DEVNULL))), patience=4)
    return seconds, f"{max(peaks) / 1024:,.0f} MB"


def run(seed):
    imports = process(sys.executable, "-c", "import pandas, matplotlib.pyplot")[0]

    def row(what, *arguments, baseline=imports, against="importing pandas and pyplot"):
        seconds, peak = process(BIN / "loopcalc", *arguments)
        return f"loopcalc {what}", seconds, baseline, f"{against}; {peak}"

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, out = folder / "log.csv", folder / "out"
        yield row("gates, the sample", "gates", shipped() / "data" / "tasks.csv")
        yield row("init", "init", folder / "workbook")
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()]), folder / "empty.ipynb")
        empty = process(
            BIN / "papermill", "-k", "python3", "-l", "python", folder / "empty.ipynb", folder / "ran.ipynb"
        )[0]
        empty += process(BIN / "jupyter-nbconvert", "--to", "html", folder / "ran.ipynb")[0]
        notebook = {"baseline": empty, "against": "an empty notebook through papermill and nbconvert"}
        sheets = {
            size: folder / f"tasks-{size[0]}-{size[1]}.csv" for size in ((5, 3), (5, 50), (30, 3), (100, 3), (1000, 3))
        }
        for (count, cap), sheet in sheets.items():
            loopcalc.write_tasks(inputs.tasks(count, cap, seed), sheet)
            if count != 30:
                for command in ("gates", "forecast", "compare", "sensitivity", "plan"):
                    yield row(f"{command}, {count:,} tasks, cap {cap}", command, sheet)
                yield row(f"report, {count:,} tasks, cap {cap}", "report", sheet, "--out", out, **notebook)
        month = ["--log", log, "--month", "2026-11", "--out", out]
        write_plain_log(log, 100_000, 30, seed)
        yield row("report --month, 30 tasks, 100,000 rows", "report", sheets[30, 3], *month, **notebook)
        for rows in (1000, 200_000, 2_000_000):
            write_plain_log(log, rows, 5, seed)
            script = "import sys; from benchmarks.functions import totals_by_pandas as run; run(sys.argv[1])"
            pandas = {
                "baseline": process(sys.executable, "-c", script, log)[0],
                "against": "pandas reads and groups the file",
            }
            for command in ("observe", "audit", "backtest"):
                yield row(f"{command}, {rows:,} rows", command, log, **pandas)
            for command in ("gates", "forecast", "plan"):
                yield row(f"{command} --log, {rows:,} rows", command, sheets[5, 3], "--log", log, **pandas)
            yield row(f"report --month, {rows:,} rows", "report", sheets[5, 3], *month, **notebook)
        for rows in (1000, 200_000):
            write_labels(log, rows)
            yield row(f"judge, {rows:,} labels", "judge", log)
