"""Each result as a list of blocks."""

from collections.abc import Callable
from typing import Any

from loopcalc.display.blocks import Block, Grid, Heading, Text
from loopcalc.display.pages import choices, evidence, outlook, report, verdicts
from loopcalc.formatting import UNKNOWN, number
from loopcalc.logs.audit import TaskAudit
from loopcalc.logs.backtest import Backtest
from loopcalc.logs.observe import Observation
from loopcalc.planning.compare import Design
from loopcalc.planning.forecast import Forecast, Forecasts
from loopcalc.planning.judge import Judgement
from loopcalc.planning.plan import Plan, TaskPlan
from loopcalc.planning.sensitivity import Sensitivity
from loopcalc.planning.shared_budget import Portfolio
from loopcalc.planning.verdict import Verdict
from loopcalc.reporting.figures import Report
from loopcalc.results import Result, Results, flat

WHOLE: dict[type, Callable[[Any], list[Block]]] = {
    Forecast: outlook.one_forecast,
    Forecasts: outlook.forecasts,
    Plan: choices.plan,
    TaskPlan: choices.task_plan,
    Portfolio: choices.budget,
    Observation: evidence.observation,
    Backtest: evidence.backtest,
    Report: report.whole,
}
BY_TASK: dict[type, Callable[[Any], list[Block]]] = {
    Verdict: verdicts.verdicts,
    Judgement: evidence.judgements,
    TaskAudit: evidence.audits,
    Sensitivity: outlook.sensitivities,
    Design: choices.designs,
}


def page(result: Result) -> list[Block]:
    """A result without a page of its own is a list of its figures."""
    if type(result) in WHOLE:
        return WHOLE[type(result)](result)
    entries = list(result) if isinstance(result, Results) else [result]
    if not entries:
        return [Text("There is no task to show.")]
    if type(entries[0]) in BY_TASK:
        return BY_TASK[type(entries[0])](entries)
    rows = [
        [name, UNKNOWN if value is None else number(value) if isinstance(value, float) else str(value)]
        for name, value in flat(result.to_dict(), tables=False)
    ]
    return [Heading(type(result).__name__), Grid(["figure", "value"], rows)]
