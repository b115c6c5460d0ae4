"""Everything in a report: the sheet's gates, forecast and plan or a month against its plan."""

from itertools import zip_longest
from typing import Any

lazy import pandas as pd

from loopcalc.formatting import in_cents, number
from loopcalc.logs.log import Log
from loopcalc.model.evidence import Inputs
from loopcalc.notes import Kind
from loopcalc.planning import plan
from loopcalc.planning.forecast import Forecasts, forecast, total_of
from loopcalc.planning.loop import loops
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.reporting.month import Line, Month
from loopcalc.results import Result, Results, flat

FORMAT = 1


class Prospect(Result):
    verdicts: Results[Verdict]
    forecasts: Forecasts
    plan: plan.Plan

    @classmethod
    def of(cls, inputs: Inputs) -> Prospect:
        verdicts, forecasts = zip(*((verdict(loop), forecast(loop)) for loop in loops(inputs)), strict=True)
        return cls(Results(verdicts), Forecasts(forecasts, total_of(forecasts)), plan.plan(inputs))

    def to_dict(self) -> dict[str, Any]:
        entries = zip(self.verdicts, self.forecasts, self.plan, strict=True)
        tasks = [verdict.to_dict() | ahead.to_dict() | {"plan": best.to_dict()} for verdict, ahead, best in entries]
        return {"tasks": tasks, "total": self.forecasts.to_dict()["total"]}


def _tied(line: Line, entry: dict[str, Any] | None, month: Month) -> dict[str, Any]:
    """A task's entry, or one for the spend outside any, with the page's amounts."""
    entry = entry or {"drift": [], "next_month_cost_usd": month.outside and month.outside.monthly_cost_usd.to_dict()}
    amounts = line.to_dict() | {"variance_usd": dict.fromkeys(month.waterfall or (), 0.0) | line.variance_usd}
    ahead = entry["next_month_cost_usd"] | {"expected": amounts.pop("next_month_usd")}
    drift = "; ".join(
        f"{one['figure']} from {number(one['before'])} to {number(one['after'])}" for one in entry["drift"]
    )
    return {"task": line.task} | entry | amounts | {"next_month_cost_usd": ahead, "drift": drift}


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
        """What has a budget and is not known to be within it: tasks, and a month's whole spend or invoice."""
        if isinstance(self.body, Month):
            budget = self.body.total.monthly_budget_usd
            sums = {"all spend": self.body.total.actual_cost_usd, "the invoice": self.body.trust.invoice_usd}
            over = [name for name, usd in sums.items() if budget is not None and round(usd or 0, 9) > budget]
            limited = (each for each in self.body if each.monthly_budget_usd is not None)
            return [*(each.task for each in limited if each.over_budget is not False), *over]
        gates = {each.task: each.gates.cost for each in self.body.verdicts if each.gates.cost.limit is not None}
        return [
            task
            for task, gate in gates.items()
            if gate.status != "pass" and gate.detail.kind is not Kind.NO_RUNS_TO_TEST
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        whole = self.to_dict()

        def under(key: str) -> list[dict[str, Any]]:
            return [{"task": entry["task"], **row} for entry in whole["tasks"] for row in entry[key]]

        rows = {"tasks": whole["tasks"], "gates": under("gates")}
        if isinstance(self.body, Month):
            daily = enumerate(in_cents(self.body.daily_usd, self.body.total.actual_cost_usd), 1)
            days = [{"day": f"{whole['month']}-{day:02}", "cost_usd": usd} for day, usd in daily]
            tasks = [_tied(line, entry, self.body) for line, entry in zip_longest(self.body.lines, whole["tasks"])]
            rows |= {"tasks": tasks, "daily": days, "actions": whole["actions"]}
        else:
            rows["attempts"] = under("attempts")
        return {
            name: pd.DataFrame([dict(flat(row, tables=False)) for row in each], dtype=object)
            for name, each in rows.items()
            if each
        }
