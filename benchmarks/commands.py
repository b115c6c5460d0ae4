"""Each command as a whole process, on a small and a large input."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

import loopcalc
from benchmarks import inputs
from benchmarks.functions import BY_PANDAS, write_labels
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


def _imports():
    return process(sys.executable, "-c", "import pandas, matplotlib.pyplot")[0], "importing pandas and pyplot"


def _empty_notebook(folder):
    empty, ran = folder / "empty.ipynb", folder / "ran.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()]), empty)
    seconds = process(BIN / "papermill", "-k", "python3", "-l", "python", empty, ran)[0]
    return seconds + process(BIN / "jupyter-nbconvert", "--to", "html", ran)[0], "papermill and nbconvert on nothing"


def _sheet(folder, count, cap, seed):
    path = folder / f"tasks-{count}-{cap}.csv"
    loopcalc.write_tasks(inputs.tasks(count, cap, seed), path)
    return path


def _row(size, baseline, command, *arguments):
    seconds, peak = process(BIN / "loopcalc", command, *arguments)
    return f"{command}, {size}", seconds, baseline[0], f"{baseline[1]}; {peak}"


def many_tasks(seed):
    with tempfile.TemporaryDirectory() as name:
        sheet = _sheet(Path(name), 300, 3, seed)
        forecast = process(BIN / "loopcalc", "forecast", sheet)[0], "the forecast command on the same"
        for command in ("plan", "sensitivity"):
            yield _row("300 tasks", forecast, command, sheet)


def on_sheets(seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        imports, notebook = _imports(), _empty_notebook(folder)
        yield _row("the sample", imports, "gates", shipped() / "data" / "tasks.csv")
        yield _row("the sample", imports, "init", folder / "workbook")
        for count, cap in ((5, 3), (5, 50), (100, 3), (1000, 3)):
            sheet, size = _sheet(folder, count, cap, seed), f"{count:,} tasks, cap {cap}"
            for command in ("gates", "forecast", "compare", "sensitivity", "plan"):
                yield _row(size, imports, command, sheet)
            yield _row(size, notebook, "report", sheet, "--out", folder / "out")
        for rows in (1000, 200_000):
            write_labels(folder / "labels.csv", rows)
            yield _row(f"{rows:,} labels", imports, "judge", folder / "labels.csv")


def on_logs(seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, notebook, sheet = folder / "log.csv", _empty_notebook(folder), _sheet(folder, 5, 3, seed)
        month = ["--log", log, "--month", "2026-11", "--out", folder / "out"]
        write_plain_log(log, 100_000, 30, seed)
        yield _row("a month of 30 tasks and 100,000 rows", notebook, "report", _sheet(folder, 30, 3, seed), *month)
        for rows in (1000, 200_000, 2_000_000):
            write_plain_log(log, rows, 5, seed)
            size = f"{rows:,} rows"
            pandas = process(sys.executable, "-c", BY_PANDAS.format(str(log)))[0], "pandas reads and groups the file"
            for command in ("observe", "audit", "backtest"):
                yield _row(size, pandas, command, log)
            for command in ("gates", "forecast", "plan"):
                yield _row(size, pandas, command, sheet, "--log", log)
            yield _row(size, notebook, "report", sheet, *month)
