"""Everything in a report: the sheet's gates, forecast and plan or a month against its plan."""

from typing import TYPE_CHECKING, Any

from loopcalc.logs.log import Log
from loopcalc.model.evidence import Inputs
from loopcalc.planning import plan
from loopcalc.planning.forecast import Forecasts, forecast, total_of
from loopcalc.planning.loop import loops
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.reporting.month import Month
from loopcalc.results import Result, Results, flat

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1


class Prospect(Result):
    verdicts: Results[Verdict]
    forecasts: Forecasts
    plan: plan.Plan

    @classmethod
    def of(cls, inputs: Inputs) -> "Prospect":
        verdicts, forecasts = zip(*((verdict(loop), forecast(loop)) for loop in loops(inputs)), strict=True)
        return cls(Results(verdicts), Forecasts(forecasts, total_of(forecasts)), plan.plan(inputs))

    def to_dict(self) -> dict[str, Any]:
        entries = zip(self.verdicts, self.forecasts, self.plan, strict=True)
        tasks = [verdict.to_dict() | ahead.to_dict() | {"plan": best.to_dict()} for verdict, ahead, best in entries]
        return {"tasks": tasks, "total": self.forecasts.to_dict()["total"]}


class Report(Result):
    body: Month | Prospect
    log: Log | None
    inputs: tuple[tuple[str, str], ...]
    """Each file's name, without its folder, and its SHA-256."""
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        inputs = [{"file": name, "sha256": digest} for name, digest in self.inputs]
        about = {"budget_check_failed": self.budget_check_failed, "inputs": inputs, "versions": self.versions}
        return {"format": FORMAT, **self.body.to_dict(), **about}

    @property
    def budget_check_failed(self) -> list[str]:
        """The tasks that have a budget, and are not known to be within it."""
        if isinstance(self.body, Month):
            return [
                each.task for each in self.body if each.monthly_budget_usd is not None and each.over_budget is not False
            ]
        return [
            each.task
            for each in self.body.verdicts
            if each.gates.cost.limit is not None and each.gates.cost.status != "pass"
        ]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        whole = self.to_dict()

        def under(key: str) -> list[dict[str, Any]]:
            return [{"task": entry["task"], **row} for entry in whole["tasks"] for row in entry[key]]

        rows = {"tasks": whole["tasks"], "gates": under("gates")}
        if isinstance(self.body, Month):
            days = [
                {"day": f"{whole['month']}-{day:02}", "cost_usd": usd} for day, usd in enumerate(whole["daily_usd"], 1)
            ]
            rows |= {"daily": days, "actions": whole["actions"]}
        else:
            rows["attempts"] = under("attempts")
        return {
            name: pd.DataFrame([dict(flat(row, tables=False)) for row in each], dtype=object)
            for name, each in rows.items()
            if each
        }
