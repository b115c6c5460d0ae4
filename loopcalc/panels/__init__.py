"""The notebooks' slider panels. Each takes what the function of the same name in ``loopcalc`` takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import ipywidgets as ipw

from loopcalc import api, formatting
from loopcalc.display.blocks import Block, Bullets, Text, grid
from loopcalc.display.pages import choices, outlook, verdicts
from loopcalc.errors import InputError
from loopcalc.model.evidence import Evidence, Inputs
from loopcalc.model.runs import SMALL_ROWS, STAGES
from loopcalc.model.task import Task
from loopcalc.panels.editor import SLIDER_RUNS, Editor, Saver, View
from loopcalc.panels.widgets import Below, Control, Screen, Sliders, box, stops
from loopcalc.planning import plan, ways_out
from loopcalc.planning.compare import Design, design
from loopcalc.planning.forecast import Forecast
from loopcalc.planning.forecast import forecast as forecast_of
from loopcalc.planning.loop import Loop
from loopcalc.planning.sensitivity import sensitivity as sensitivity_of
from loopcalc.planning.shared_budget import SharedBudget
from loopcalc.planning.verdict import region, screen, verdict
from loopcalc.sheets import cells

ROWS_SHOWN = 30
FIRST_GATES = ("deterministic_alternative", "evaluator_agreement", "min_agreement")
LIMITS = ("tolerated_latency_ms", "monthly_budget_usd", "monthly_volume", "max_attempts")
P95S, P50S = (("generation_p95_ms", "evaluation_p95_ms"), ("generation_p50_ms", "evaluation_p50_ms"))
COSTS = ("generation_cost_usd", "evaluation_cost_usd")
TOKENS = (
    *(f"{stage}_{name}" for stage in STAGES for name in ("model", "input_tokens", "output_tokens")),
    "context_growth_tokens",
    "cached_share",
)
TURNS = ("turns_p50", "turns_p95", "max_turns", "turn_growth_tokens")
AGENT_TIMES = ("turn_p50_ms", "turn_p95_ms", "tool_p50_ms", "tool_p95_ms", "wait_p50_ms", "wait_p95_ms")
WAY_OUT_COLUMNS = [column for way in ways_out.WAYS_OUT for column in way.columns]
CLOCK = ("time_budget_ms", "time_budget_mode")


def _panel(view: View, columns: Sequence[str], more: Sequence[str] = ()) -> Callable[..., Editor]:
    def panel(
        tasks: api.Sheet = None,
        log: api.LogSource = None,
        *,
        labels: api.LabelSource = None,
        prices: api.PriceSource = None,
        start: str | None = None,
    ) -> Editor:
        """Sliders for one task at a time, beside the answer that they move.

        Parameters
        ----------
        tasks, log, labels, prices
            As for ``loopcalc.gates``. Without a sheet, the log's tasks are shown.
        start
            The name of the task to open on.

        Returns
        -------
        ipywidgets.VBox

        Examples
        --------
        >>> loopcalc.panels.gates("data/tasks.csv", start="nightly summaries")
        Run this notebook to use the sliders.
        """
        read = None if log is None else api.read_log(log, prices=prices)
        rows = api.as_tasks(tasks, read)
        if not rows:
            raise InputError("There is nothing to show: give a task sheet, or a log that holds a loop.")
        return Editor(rows, lambda each: api.read_inputs(each, read, labels, prices), view, columns, more, start)

    return panel


def _near(inputs: Inputs, at: int) -> Inputs:
    start = at // ROWS_SHOWN * ROWS_SHOWN
    return inputs[start : start + ROWS_SHOWN]


_verdict = lru_cache(maxsize=4 * ROWS_SHOWN)(screen)


def _gates(inputs: Inputs, at: int, on_sheet: Task) -> Iterator[Block | Below]:
    yield verdicts.region(region(*inputs[at], on_sheet.monthly_volume))
    yield from verdicts.explanation(found := _verdict(*inputs[at]))
    yield Bullets(found.notes, "note")
    yield Below([verdicts.matrix([_verdict(*each) for each in _near(inputs, at)]), verdicts.KEY])


def _loop(task: Task, evidence: Evidence) -> Loop:
    """Past a cap of 10 the full table is too slow for a slider."""
    return Loop.of(task, evidence, SMALL_ROWS if task.cap > 10 else None)


def _of_forecast(page: Callable[[Forecast], list[Block]]) -> View:
    return lambda inputs, at, _: page(forecast_of(_loop(*inputs[at])))


def _sensitivity(inputs: Inputs, at: int, _: Task) -> list[Block]:
    return outlook.tornadoes(sensitivity_of(*inputs[at], quick=True))


def _policy(inputs: Inputs, at: int, _: Task) -> list[Block]:
    best = plan.plan([inputs[at]], with_rescues=False)[0]
    return [*choices.advice(best), *choices.frontier(best)]


@lru_cache(maxsize=8)
def _with_rescues(task: Task, evidence: Evidence) -> tuple[Loop, tuple[ways_out.Rescue, ...]]:
    return (loop := Loop.of(task, evidence)), ways_out.rescues(loop)


def _rescues(inputs: Inputs, at: int, on_sheet: Task) -> Iterator[Block | Below]:
    yield verdicts.region(region(*inputs[at], on_sheet.monthly_volume))
    after = Loop.of(*inputs[at])
    before, ways = _with_rescues(on_sheet, after.evidence)
    yield from verdicts.explanation(verdict(after))
    yield Below([grid([ways_out.compared("the sliders", before, after, {}), *ways], choices.RESCUES)])


@lru_cache(maxsize=4 * ROWS_SHOWN)
def _design(task: Task, evidence: Evidence) -> Design:
    return design(_loop(task, evidence))


def _compare(inputs: Inputs, at: int, _: Task) -> list[Block]:
    return choices.designs([_design(*each) for each in _near(inputs, at)])


gates = _panel(
    _gates,
    (*FIRST_GATES, *LIMITS, *P95S, *COSTS, "admit_share", "swap_model"),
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
rescues = _panel(_rescues, WAY_OUT_COLUMNS)
compare = _panel(
    _compare,
    ("max_attempts", "pass_rates", *TURNS, "cached_share", "wait_rate", "waiting_state", "person_cost_usd"),
    (*AGENT_TIMES, "evaluation_cost_usd", "evaluation_p50_ms", "evaluation_p95_ms", "max_runs", "swap_model"),
)


class Budget(Sliders):
    """One slider for the budget that all tasks share.

    Parameters
    ----------
    tasks, log, labels, prices, budget
        As for ``loopcalc.plan``.

    Examples
    --------
    >>> loopcalc.panels.Budget("data/tasks.csv", budget=40)
    Run this notebook to use the sliders.
    """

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
        self._inputs = api.read_inputs(tasks, log, labels, prices)
        self._shared: dict[str, SharedBudget] = {}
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

    def _on_basis(self) -> Inputs:
        return [(task.replace(basis=self.basis or task.basis), evidence) for task, evidence in self._inputs]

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
            if self.basis not in self._shared:
                self._shared[self.basis] = plan.shared_budget(
                    [(task, each.thinned(SLIDER_RUNS)) for task, each in self._on_basis()]
                )
            shared = self._shared[self.basis].share(budget)
            left_out = formatting.some(len(self._inputs) - len(shared.funded), "task")
            self.screen.show(
                [
                    *choices.budget(shared),
                    grid(shared.funded[:ROWS_SHOWN], choices.FUNDED),
                    Text(f"Without money: {left_out}.", "note"),
                ]
            )
        except InputError as error:
            self.screen.show([Text(str(error), "alert")])
        self.saver.say()
        self.controls["budget"].show(budget, lambda: stops("usd", budget))
