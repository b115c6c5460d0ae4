"""The chosen task's inputs, in groups, and those of the shared budget."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as ipw

from loopcalc.errors import InputError
from loopcalc.formatting import typed
from loopcalc.model.task import COLUMNS, LIMITS, Task, TaskError
from loopcalc.panels import fields
from loopcalc.panels.state import SLIDER_RUNS, State
from loopcalc.panels.tabs import BUDGET, Tab, shared_usd
from loopcalc.panels.widgets import Control, stops
from loopcalc.planning.loop import Loop
from loopcalc.planning.sensitivity import value_of
from loopcalc.sheets.tasks import parse

LABELS = {column: label for group in fields.GROUPS.values() for column, label in group.items()}
SHARED = {"budget": "monthly_budget_usd", "shared_basis": "basis"}
"""The shared budget's inputs, and the column that each is read as."""


class Form:
    def __init__(self, state: State, redraw: Callable[[bool], bool]) -> None:
        """``redraw`` is told whether a slider was dragged, and says whether the answer changed."""
        self.state, self._redraw, self.widget = state, redraw, ipw.VBox().add_class("lc-form")
        self.controls: dict[str, Control] = {}
        self.columns: list[str] = []
        self.show_all = ipw.Checkbox(description="Show all inputs", indent=False)
        self.show_all.observe(lambda _: self.restart(self._tab), "value")
        self._headings = {title: ipw.Label(title).add_class("lc-group") for title in fields.GROUPS}
        self._idle: str | None = None

    def _control(self, name: str) -> Control:
        if name not in self.controls:
            column = SHARED.get(name, name)
            slides = COLUMNS[column] not in ("text", "flag", "choice", "count list")
            self.controls[name] = Control(
                name,
                "Budget for all tasks, a month (USD)" if name == "budget" else LABELS[column],
                partial(self._slid, name) if slides else None,
                partial(self._typed, name),
                fields.choices(column),
                self.state.chosen[1].pricing.prices.models() if column.endswith("_model") else (),
            )
        return self.controls[name]

    def restart(self, tab: Tab) -> None:
        """For another task, tab or file: fresh scales, and no errors."""
        for control in self.controls.values():
            control.stops, control.error = [], ""
        self._tab, self._idle, self.columns = tab, None, []
        self._arrange()
        self._measure()
        self.show()

    def _arrange(self) -> None:
        """The inputs that move this tab's answer, with any that has been changed and any way out that is in use."""
        tab, task = self._tab, self.state.task
        saved = self.state.sheet.saved[self.state.sheet.at] or task
        wanted = {
            *tab.columns,
            *self.columns,
            *(name for name in LABELS if getattr(task, name) != getattr(saved, name)),
        }
        wanted |= {name for name in fields.GROUPS["Ways out"] if getattr(task, name) != Task.model_fields[name].default}
        self.columns = list(SHARED) * (tab is BUDGET)
        children = [self._control(name).widget for name in self.columns]
        for title, group in fields.GROUPS.items() if tab.columns else ():
            if own := [column for column in group if self.show_all.value or column in wanted]:
                children += [self._headings[title], *(self._control(column).widget for column in own)]
                self.columns += own
        self.widget.children = [*children, *[self.show_all] * bool(tab.columns)]
        self.widget.layout.display = None if children else "none"

    def _measure(self) -> None:
        try:
            self._measured = fields.measured(Loop.of(*self.state.chosen, SLIDER_RUNS))
        except InputError:
            self._measured = {}

    @property
    def errors(self) -> list[str]:
        return [control.entry.description for control in self.controls.values() if control.error]

    def _slid(self, name: str, value: float | None) -> None:
        before = self.state.before(f"{name} slider")
        self._set(name, lambda: value if name in SHARED else fields.slid(before, name, value), dragged=True)

    def _typed(self, name: str, text: str) -> None:
        self._set(name, lambda: parse(SHARED.get(name, name), text), dragged=False)

    def _set(self, name: str, value: Callable[[], Any], dragged: bool) -> None:
        control, state = self.controls[name], self.state
        try:
            if name in SHARED:
                checked = Task(task="all", **{SHARED[name]: value()})
                setattr(state, name.removeprefix("shared_"), getattr(checked, SHARED[name]))
            else:
                editing = f"{name} {'slider' if dragged else 'box'}"
                state.put(fields.changed(state.before(editing), name, value()), editing)
        except ValueError as error:
            why = " ".join(why for _, why in error.faults) if isinstance(error, TaskError) else str(error)
            # A slider goes back to its last good value. What was typed stays, to be mended.
            control.error = "" if dragged else why
            self.show({name: why})
            return
        control.error, self._idle = "", None if self._redraw(dragged) else name
        # An input that appeared in the middle of a drag would push the slider away.
        if not dragged:
            self._arrange()
        if not dragged or name == "never_passed":
            self._measure()
        self.show()

    def _hint(self, column: str) -> str:
        task, evidence = self.state.chosen
        saved = self.state.sheet.saved[self.state.sheet.at]
        if why := fields.why_idle(task, evidence, column):
            return why
        was = saved and getattr(saved, column) != getattr(task, column)
        idle = " That moves nothing on this tab." * (column == self._idle)
        return ((f"Was {typed(getattr(saved, column)) or 'not given'}." if was else "") + idle).strip()

    def show(self, hints: dict[str, str] | None = None) -> None:
        task = self.state.task
        for name in self.columns:
            control, hint = self.controls[name], (hints or {}).get(name, "")
            if name in SHARED:
                value = shared_usd(self.state) if name == "budget" else self.state.basis
                control.show(value, lambda: stops("usd", shared_usd(self.state)), hint)
            elif name in self._measured:
                control.show(self._measured[name], partial(_positions, task, name), "Measured, so fixed.", fixed=True)
            else:
                control.show(getattr(task, name), partial(_positions, task, name), hint or self._hint(name))


def _positions(task: Task, column: str) -> list[float]:
    value, kind = value_of(task, column), COLUMNS[column].split()[0]
    whole_to = LIMITS[column] if "max_" in column or column == "samples_per_attempt" else None
    found = stops(kind, value or fields.TYPICAL.get(column, value), whole_to)
    # Where 0 is the default or the present value, the slider has to be able to get back to it.
    return sorted({*found, *[0.0] * (0 in (value, Task.model_fields[column].default))})
