"""The notebooks' slider panels. Each takes what the function of the same name in ``loopcalc`` takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import ipywidgets as ipw

from loopcalc import api, words
from loopcalc.analysis import designs, plan, portfolio
from loopcalc.analysis import forecast as forecasting
from loopcalc.analysis import gates as gating
from loopcalc.analysis import rescues as rescuing
from loopcalc.analysis import sensitivity as varying
from loopcalc.analysis.estimate import Estimate
from loopcalc.analysis.region import region
from loopcalc.editor import SLIDER_RUNS, Editor, Saver, View
from loopcalc.errors import InputError
from loopcalc.model.case import Case
from loopcalc.model.runs import SMALL_ROWS
from loopcalc.model.task import COLUMNS, Task
from loopcalc.readers import cells
from loopcalc.views.blocks import Block, Bullets, Text, grid
from loopcalc.views.pages import choices, outlook, verdicts
from loopcalc.views.widgets import Below, Control, Screen, Sliders, box, stops

ROWS_SHOWN = 30
LIMITS = ("tolerated_latency_ms", "monthly_budget_usd", "monthly_volume", "max_attempts")
P95S, P50S = (("generation_p95_ms", "evaluation_p95_ms"), ("generation_p50_ms", "evaluation_p50_ms"))
COSTS = ("generation_cost_usd", "evaluation_cost_usd")
TOKENS = (
    *(column for column in COLUMNS if column.endswith(("ion_model", "put_tokens"))),
    "context_growth_tokens",
    "cached_share",
)
CLOCK = ("time_budget_ms", "time_budget_mode")


def _panel(view: View, columns: Sequence[str], more: Sequence[str] = ()) -> Callable[..., Editor]:
    def panel(
        tasks: api.Sheet | None = None,
        log: api.LogSource = None,
        *,
        labels: api.LabelSource = None,
        prices: api.PriceSource = None,
        start: str | None = None,
    ) -> Editor:
        """``start`` names the task to open on. Without a sheet, the log's tasks are shown."""
        read = None if log is None else api.read_log(log, prices=prices)
        rows = [Task(task=name) for name in (read.tasks if read else ())] if tasks is None else api.as_tasks(tasks)
        if not rows:
            raise InputError("There is nothing to show: give a task sheet, or a log that holds a loop.")
        return Editor(rows, lambda each: api.read_cases(each, read, labels, prices), view, columns, more, start)

    return panel


def _near(cases: Sequence[Case], at: int) -> Sequence[Case]:
    start = at // ROWS_SHOWN * ROWS_SHOWN
    return cases[start : start + ROWS_SHOWN]


@lru_cache(maxsize=4 * ROWS_SHOWN)
def _verdict(case: Case) -> gating.Verdict:
    return gating.screen(case)


def _gates(cases: Sequence[Case], at: int, sheet: Case) -> Iterator[Block | Below]:
    yield verdicts.region(region(cases[at], sheet.task.monthly_volume))
    yield from verdicts.explanation(_verdict(cases[at]))
    yield Bullets(_verdict(cases[at]).notes, "note")
    yield Below([verdicts.matrix([_verdict(case) for case in _near(cases, at)]), verdicts.KEY])


def _estimate(case: Case) -> Estimate:
    """Past a cap of 10 the full table is too slow for a slider."""
    return Estimate.of(case, SMALL_ROWS if (case.task.max_attempts or 0) > 10 else None)


def _of_forecast(page: Callable[[forecasting.Forecast], list[Block]]) -> View:
    return lambda cases, at, _: page(forecasting.forecast(_estimate(cases[at])))


def _sensitivity(cases: Sequence[Case], at: int, _: Case) -> list[Block]:
    return outlook.tornadoes(varying.sensitivity(cases[at], quick=True))


def _policy(cases: Sequence[Case], at: int, _: Case) -> list[Block]:
    best = plan.plan([cases[at]], with_rescues=False)[0]
    return [*choices.advice(best), *choices.frontier(best)]


@lru_cache(maxsize=8)
def _on_sheet(case: Case) -> tuple[Estimate, tuple[rescuing.Rescue, ...]]:
    estimate = Estimate.of(case)
    return estimate, rescuing.rescues(estimate)


def _rescues(cases: Sequence[Case], at: int, sheet: Case) -> Iterator[Block | Below]:
    yield verdicts.region(region(cases[at], sheet.task.monthly_volume))
    (before, ways), after = _on_sheet(sheet), Estimate.of(cases[at])
    yield from verdicts.explanation(gating.gates(after))
    yield Below([grid([rescuing.compared("the sliders", {}, before, after), *ways], choices.RESCUES)])


@lru_cache(maxsize=4 * ROWS_SHOWN)
def _design(case: Case) -> designs.Design:
    return designs.design(_estimate(case))


def _compare(cases: Sequence[Case], at: int, _: Case) -> list[Block]:
    return choices.designs([_design(case) for case in _near(cases, at)])


gates = _panel(
    _gates,
    (
        "deterministic_alternative",
        "evaluator_agreement",
        "min_agreement",
        *LIMITS,
        *P95S,
        *COSTS,
        "admit_share",
        "swap_model",
    ),
    (*P50S, *CLOCK, "risk", "basis", "pass_rates", "bypass_cost_usd", *TOKENS),
)
forecast = _panel(
    _of_forecast(outlook.one_forecast),
    ("max_attempts", "monthly_volume", "pass_rates", *P50S, *P95S, *COSTS, "swap_model"),
    ("monthly_volume_p05", "monthly_volume_p95", *LIMITS[:2], *CLOCK, "shared_slowness", *TOKENS, "batch"),
)
exits = _panel(
    _of_forecast(outlook.exits),
    ("max_attempts", *CLOCK, "stall_rate", "min_score", "min_gain", "pass_rates", "risk", "monthly_volume"),
)
judge = _panel(
    _of_forecast(outlook.correctness),
    ("false_pass_rate", "false_fail_rate", "max_attempts", "pass_rates", "on_unpassed", "person_cost_usd"),
)
sensitivity = _panel(
    _sensitivity,
    ("max_attempts", "monthly_volume", "pass_rates", "time_budget_ms", *P95S, *COSTS, "shared_slowness"),
)
policy = _panel(_policy, (*LIMITS, "worth_usd", "person_cost_usd", "wrong_cost_usd", "pass_rates", "basis"))
rescues = _panel(
    _rescues,
    (
        "max_attempts",
        "time_budget_ms",
        "admit_share",
        "admitted_pass_rates",
        "bypass_cost_usd",
        "precheck_share",
        "cache_hit_share",
        "evaluate",
        "price_factor",
        "swap_model",
        "batch",
        "hand_over_at_budget",
    ),
)
compare = _panel(
    _compare,
    (
        "max_attempts",
        "pass_rates",
        "turns_p50",
        "turns_p95",
        "max_turns",
        "turn_growth_tokens",
        "cached_share",
        "wait_rate",
        "waiting_state",
        "person_cost_usd",
    ),
    (
        "turn_p50_ms",
        "turn_p95_ms",
        "tool_p50_ms",
        "tool_p95_ms",
        "wait_p50_ms",
        "wait_p95_ms",
        "evaluation_cost_usd",
        "evaluation_p50_ms",
        "evaluation_p95_ms",
        "max_runs",
        "swap_model",
    ),
)


class Budget(Sliders):
    """One slider for the budget that all tasks share."""

    def __init__(
        self,
        tasks: api.Sheet,
        log: api.LogSource = None,
        *,
        budget: float,
        labels: api.LabelSource = None,
        prices: api.PriceSource = None,
    ) -> None:
        super().__init__()
        self._cases = api.read_cases(tasks, log, labels, prices)
        self._markets: dict[str, portfolio.Market] = {}
        self.budget, self.basis, self.screen = float(budget), "", Screen()
        self.controls = {
            "budget": Control("budget", self._slid, self._typed),
            "basis": Control("basis", self._slid, self._chose, ["ceiling", "p95", "expected"], slides=False),
        }
        self.saver = Saver("my-plan.csv", lambda: plan.plan(self._on_basis(), self.budget, with_rescues=False).sheet)
        self.arrange(
            *(control.widget for control in self.controls.values()),
            box([self.saver.name, self.saver.button]),
            self.saver.message,
            ipw.HBox([self.screen.widget]),
        )
        self._slid(self.budget)

    def _on_basis(self) -> list[Case]:
        return [case.replace(basis=self.basis) if self.basis else case for case in self._cases]

    def _typed(self, text: str) -> None:
        try:
            self._slid(max(cells.number(text, "usd"), 0.0))
        except ValueError as error:
            self.saver.say(f"budget: {error}")

    def _chose(self, basis: str) -> None:
        self.basis = basis
        self._slid(self.budget)

    def _slid(self, budget: Any) -> None:
        self.budget = budget
        try:
            if self.basis not in self._markets:
                self._markets[self.basis] = plan.market([case.thinned(SLIDER_RUNS) for case in self._on_basis()])
            shared = self._markets[self.basis].share(budget)
            left_out = words.some(len(self._cases) - len(shared.grants), "task")
            self.screen.show(
                [
                    *choices.budget(shared),
                    grid(shared.grants[:ROWS_SHOWN], choices.GRANTS),
                    Text(f"Without money: {left_out}.", "note"),
                ]
            )
        except InputError as error:
            self.screen.show([Text(str(error), "alert")])
        self.saver.say()
        self.controls["budget"].show(budget, lambda: stops("usd", budget))
