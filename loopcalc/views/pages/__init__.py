"""Each result as a list of blocks."""

from collections.abc import Callable
from typing import Any

from loopcalc.analysis.audit import TaskAudit
from loopcalc.analysis.backtest import Backtest
from loopcalc.analysis.designs import Design
from loopcalc.analysis.forecast import Forecast, Forecasts
from loopcalc.analysis.gates import Verdict
from loopcalc.analysis.judge import Judgement
from loopcalc.analysis.observe import Observation
from loopcalc.analysis.plan import Plan
from loopcalc.analysis.result import Results
from loopcalc.analysis.sensitivity import Sensitivity
from loopcalc.views.blocks import Block
from loopcalc.views.pages import choices, evidence, outlook, verdicts

WHOLE: dict[type, Callable[[Any], list[Block]]] = {
    Forecast: outlook.one_forecast,
    Forecasts: outlook.forecasts,
    Plan: choices.plan,
    Observation: evidence.observation,
    Backtest: evidence.backtest,
}
BY_TASK: dict[type, Callable[[Any], list[Block]]] = {
    Verdict: verdicts.verdicts,
    Judgement: evidence.judgements,
    TaskAudit: evidence.audits,
    Sensitivity: outlook.sensitivities,
    Design: choices.designs,
}


def page(result: object) -> list[Block]:
    if type(result) in WHOLE:
        return WHOLE[type(result)](result)
    entries = list(result) if isinstance(result, Results) else [result]
    return BY_TASK[type(entries[0])](entries) if entries else []
