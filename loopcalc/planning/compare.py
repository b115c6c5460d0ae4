"""Designs side by side, ranked by the items confirmed done and by what each of those took."""

import math

from loopcalc.model.evidence import Inputs
from loopcalc.model.exits import RISK_CAPS
from loopcalc.model.latency import Z95, sigma
from loopcalc.model.task import Task
from loopcalc.notes import Note
from loopcalc.planning.forecast import Forecast, forecast
from loopcalc.planning.loop import Loop, loops
from loopcalc.planning.verdict import Verdict, verdict
from loopcalc.progress import counted
from loopcalc.results import Result, Results, product, ratio, sum_known, unlisted, via


class Design(Result):
    """Counts and money are for a month."""

    task: str = via("forecast.task")
    max_attempts: int | None = via("forecast.max_attempts")
    time_budget_ms: float | None = via("forecast.inputs.time_budget_ms")
    extrapolated: bool = via("forecast.extrapolated")
    verdict: str = via("screening.verdict")
    confirmed_rate: float | None = via("forecast.pass_rate")
    confirmed: float | None = via("forecast.passed_per_month")
    rework_attempts: float | None
    """Attempts after an item's first."""
    waiting: float | None
    """Items that stop to wait for evidence or review."""
    mean_wait_ms: float | None
    latency_p95_ms: float | None = via("forecast.latency_ms.p95")
    to_people: float | None = via("forecast.to_people_per_month")
    monthly_cost_usd: float | None = via("forecast.monthly_cost_usd.expected")
    people_cost_usd: float | None = via(
        lambda self: self.to_people and product(self.to_people, self.forecast.person_cost_usd)
    )
    cost_per_confirmed_usd: float | None = via(
        lambda self: ratio(sum_known([self.monthly_cost_usd, self.people_cost_usd]), self.confirmed)
    )
    max_monthly_cost_usd: float | None = via("forecast.max_monthly_cost_usd")
    reset_ceiling_usd: float | None = via(
        lambda self: (self.screening.if_allowance_resets or {}).get("max_monthly_cost_usd")
    )
    """The ceiling if each fresh run reset the allowance."""
    warnings: tuple[Note, ...] = via("forecast.warnings")
    forecast: Forecast = unlisted()
    screening: Verdict = unlisted()
    variant_of: str = unlisted()
    """The task whose exits a risk profile has replaced; empty for a design of the user's own."""

    @property
    def confirmed_share(self) -> float | None:
        """Of all items, admitted or not."""
        volume = self.forecast.inputs.monthly_volume
        return ratio(self.confirmed, volume) if volume else self.confirmed_rate


def design(loop: Loop, variant_of: str = "") -> Design:
    task, runs, ahead = loop.task, loop.billing.runs, forecast(loop)
    waits = task.wait_rate * task.waiting_state if loop.evidence.logged is None else math.nan
    spread = sigma(task.wait_p50_ms, task.wait_p95_ms)
    mean_wait = product(task.wait_p95_ms, math.exp(spread**2 / 2 - Z95 * spread))
    return Design(
        rework_attempts=product(runs, sum_known([ahead.mean_attempts, -1])),
        waiting=runs * waits,
        mean_wait_ms=mean_wait if waits > 0 and task.wait_p50_ms is not None else None,
        forecast=ahead,
        screening=verdict(loop),
        variant_of=variant_of,
    )


def compare(inputs: Inputs) -> Results[Design]:
    designs = map(design, loops(inputs))
    return Results(tuple(sorted(designs, key=lambda each: (-(each.confirmed or 0), each.cost_per_confirmed_usd or 0))))


def _under(task: Task, risk: str) -> Task:
    """With the profile's exits in place of its own. Only ``critical`` sets ``on_unpassed``."""
    blank = dict.fromkeys(["max_attempts", "time_budget_ms", *["on_unpassed"] * (risk == "critical")])
    return task.replace(**blank, risk=risk, task=f"{task.task} ({risk})")


def under_each_risk(inputs: Inputs) -> Results[Design]:
    return Results(
        tuple(
            design(Loop.of(_under(task, risk), evidence), variant_of=task.task)
            for task, evidence in counted(inputs)
            for risk in RISK_CAPS
        )
    )
