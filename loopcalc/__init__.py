"""Plan the cost and latency of LLM generate-evaluate-retry loops."""

from loopcalc.api import (
    backtest,
    compare,
    forecast,
    gates,
    judge,
    observe,
    plan,
    read_log,
    read_prices,
    sensitivity,
)
from loopcalc.errors import InputError, InputWarning
from loopcalc.model.exits import Exits
from loopcalc.model.task import Task
from loopcalc.readers.labels import read_labels
from loopcalc.readers.sheet import read_tasks, write_tasks

__all__ = [
    "Exits",
    "InputError",
    "InputWarning",
    "Task",
    "backtest",
    "compare",
    "forecast",
    "gates",
    "judge",
    "observe",
    "plan",
    "read_labels",
    "read_log",
    "read_prices",
    "read_tasks",
    "sensitivity",
    "write_tasks",
]
