"""Plan the cost and latency of LLM generate-evaluate-retry loops."""

lazy from loopcalc.api import audit, backtest, compare, forecast, gates, judge, observe, plan, read_log, sensitivity
lazy from loopcalc.errors import InputError, InputWarning
lazy from loopcalc.model.exits import Exits
lazy from loopcalc.model.task import Task
lazy from loopcalc.piloting.call import Call
lazy from loopcalc.piloting.pilot import pilot
lazy from loopcalc.reporting import report
lazy from loopcalc.sheets.labels import read_labels
lazy from loopcalc.sheets.prices import read_prices
lazy from loopcalc.sheets.tasks import read_tasks, write_tasks
lazy from loopcalc.workbook import app, init, lab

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
