"""``python -m benchmarks [GROUP ...]`` prints a Markdown table for each group. SEED chooses the inputs."""

import os
import sys

from benchmarks import commands, functions, logs, sliders

SEED = int(os.environ.get("SEED", "2027"))
GROUPS = {
    "engine": lambda: functions.engine(SEED),
    "pilot": lambda: functions.pilot(SEED),
    "sheet-functions": lambda: functions.on_sheets(SEED),
    "log-functions": lambda: functions.on_logs(SEED),
    "sheet-commands": lambda: commands.on_sheets(SEED),
    "log-commands": lambda: commands.on_logs(SEED),
    "sliders": lambda: sliders.run(SEED),
    "logs": logs.run,
    "huge": logs.huge,
}


def written(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


for group in sys.argv[1:] or GROUPS:
    print(f"\n| {group} | loopcalc | baseline | times as fast | baseline, and notes |\n|---|--:|--:|--:|---|")
    for what, ours, theirs, note in GROUPS[group]():
        print(f"| {what} | {written(ours)} | {written(theirs)} | {theirs / ours:.2f} | {note} |", flush=True)
