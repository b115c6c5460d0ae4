"""``python -m benchmarks [GROUP ...]`` prints a Markdown table for each group. SEED chooses the inputs.

Without a group it times the targets, in about five minutes. ``all`` adds every command, function and size.
"""

import os
import sys

from benchmarks import commands, functions, logs, sliders

SEED = int(os.environ.get("SEED", "2027"))
QUICK = 4
GROUPS = {
    "engine": lambda: functions.engine(SEED),
    "many-tasks": lambda: commands.many_tasks(SEED),
    "large-logs": lambda: logs.run(sizes=(0.25,)),
    "small-sliders": lambda: sliders.run(SEED, ["5 tasks, cap 3"]),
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


for group in GROUPS if sys.argv[1:] == ["all"] else sys.argv[1:] or list(GROUPS)[:QUICK]:
    print(f"\n| {group} | loopcalc | baseline | times as fast | baseline, and notes |\n|---|--:|--:|--:|---|")
    for what, ours, theirs, note in GROUPS[group]():
        print(f"| {what} | {written(ours)} | {written(theirs)} | {theirs / ours:.2f} | {note} |", flush=True)
