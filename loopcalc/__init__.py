"""Plan the cost and latency of LLM generate-evaluate-retry loops."""

from loopcalc.api import audit, backtest, compare, forecast, gates, judge, observe, plan, read_log, sensitivity
from loopcalc.errors import InputError, InputWarning
from loopcalc.model.exits import Exits
from loopcalc.model.task import Task
from loopcalc.piloting.call import Call
from loopcalc.piloting.pilot import pilot
from loopcalc.reporting import report
from loopcalc.sheets.labels import read_labels
from loopcalc.sheets.prices import read_prices
from loopcalc.sheets.tasks import read_tasks, write_tasks
from loopcalc.workbook import app, init, lab

__all__ = [
    "Call",
    "Exits",
    "InputError",
    "InputWarning",
    "Task",
    "app",
    "audit",
    "backtest",
    "compare",
    "forecast",
    "gates",
    "init",
    "judge",
    "lab",
    "observe",
    "pilot",
    "plan",
    "read_labels",
    "read_log",
    "read_prices",
    "read_tasks",
    "report",
    "sensitivity",
    "write_tasks",
]
