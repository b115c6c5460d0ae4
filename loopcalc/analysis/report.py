"""Everything in a report: the sheet's gates, forecast and plan or, with a month, its statement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopcalc.analysis import gates, plan
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.forecast import Forecasts, forecast, total_of
from loopcalc.analysis.result import Result, Results, flat
from loopcalc.analysis.statement import Statement
from loopcalc.model.case import Case
from loopcalc.model.log import Log

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1


@dataclass(frozen=True)
class Prospect(Result):
    verdicts: Results[gates.Verdict]
    forecasts: Forecasts
    plan: plan.Plan

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Prospect":
        verdicts, forecasts = zip(
            *((gates.gates(each), forecast(each)) for each in map(Estimate.of, cases)), strict=True
        )
        return cls(Results(verdicts), Forecasts(forecasts, total_of(forecasts)), plan.plan(cases))

    def to_dict(self) -> dict[str, Any]:
        entries = zip(self.verdicts, self.forecasts, self.plan, strict=True)
        tasks = [verdict.to_dict() | ahead.to_dict() | {"plan": best.to_dict()} for verdict, ahead, best in entries]
        return {"tasks": tasks, "total": self.forecasts.to_dict()["total"]}


@dataclass(frozen=True)
class Report(Result):
    body: Statement | Prospect
    log: Log | None
    inputs: tuple[tuple[str, str], ...]
    """Each file's name, without its folder, and its SHA-256."""
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        inputs = [{"file": name, "sha256": digest} for name, digest in self.inputs]
        checked = {"budget_check_failed": self.budget_check_failed}
        return {
            "format": FORMAT,
            **self.body.to_dict(),
            **checked,
            "inputs": inputs,
            "versions": self.versions,
        }

    @property
    def budget_check_failed(self) -> list[str]:
        """The tasks that have a budget, and are not known to be within it."""
        if isinstance(self.body, Statement):
            return [
                each.task for each in self.body if each.monthly_budget_usd is not None and each.over_budget is not False
            ]
        return [
            each.task
            for each in self.body.verdicts
            if each.gates[3].limit is not None and each.gates[3].status != "pass"
        ]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        whole = self.to_dict()

        def under(key: str) -> list[dict[str, Any]]:
            return [{"task": entry["task"], **row} for entry in whole["tasks"] for row in entry[key]]

        rows = {"tasks": whole["tasks"], "gates": under("gates")}
        if isinstance(self.body, Statement):
            days = [
                {"day": f"{whole['month']}-{day:02}", "cost_usd": usd} for day, usd in enumerate(whole["daily_usd"], 1)
            ]
            rows |= {"daily": days, "actions": whole["actions"]}
        else:
            rows["attempts"] = under("attempts")
        return {
            name: pd.DataFrame([dict(flat(row)) for row in each], dtype=object) for name, each in rows.items() if each
        }
