"""A sheet under sliders: load it, change it, see what differs, reset it, and save it under a new name."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import ipywidgets as ipw

from loopcalc.display.blocks import Block, Bullets, Text
from loopcalc.display.html import markup
from loopcalc.errors import InputError
from loopcalc.formatting import typed
from loopcalc.model.evidence import Inputs
from loopcalc.model.task import AT_LEAST, COLUMNS, LIMITS, Task, check_names
from loopcalc.panels.widgets import Below, Control, Screen, Sliders, box, label, stops
from loopcalc.planning.loop import Loop
from loopcalc.planning.sensitivity import measured_columns, moved, value_of
from loopcalc.sheets.tasks import parse, read_tasks, write_tasks

SLIDER_RUNS = 2**11
TYPICAL = {
    "monthly_budget_usd": 100,
    "worth_usd": 1,
    "person_cost_usd": 2,
    "wrong_cost_usd": 5,
    "turns_p50": 10,
    "turns_p95": 30,
}

View = Callable[[Inputs, int, Task], Iterable[Block | Below]]
"""From all the tasks as they are now, the chosen one's number, and that one as it is on the sheet."""


def _choices(column: str) -> list[str] | None:
    if COLUMNS[column] == "flag":
        return ["yes", "no"]
    kinds = get_args(Task.model_fields[column].annotation)
    words = [word for kind in kinds for word in (get_args(kind) or [kind]) if isinstance(word, str)]
    return words or None


class Saver:
    """A file name, a button, and a line that says what happened."""

    def __init__(self, name: str, tasks: Callable[[], Iterable[Task]]) -> None:
        self.name, self.message = ipw.Text(name, layout={"width": "170px"}), ipw.HTML()
        self.button = ipw.Button(description="Save as new sheet")
        self.button.on_click(lambda _: self._save(tasks))

    def say(self, text: str = "", style: str = "alert") -> None:
        self.message.value = markup([Text(text, style)]) if text else ""

    def _save(self, tasks: Callable[[], Iterable[Task]]) -> None:
        try:
            write_tasks(tasks(), self.name.value)
            self.say(f"Saved {self.name.value} in the notebook's folder.", "note")
        except InputError as error:
            self.say(str(error))


class Editor(Sliders):
    def __init__(
        self,
        tasks: Sequence[Task],
        read_inputs: Callable[[Sequence[Task]], Inputs],
        view: View,
        columns: Sequence[str],
        more: Sequence[str] = (),
        start: str | None = None,
    ) -> None:
        super().__init__()
        self._read_inputs, self.view = read_inputs, view
        self.screen, self.differences = Screen(), ipw.HTML()
        self.saver = Saver("my-tasks.csv", lambda: self.tasks)
        self.chosen = ipw.Dropdown(layout={"width": "300px"})
        self.reset_button = ipw.Button(description="Reset all", layout={"width": "90px"})
        self.upload = ipw.FileUpload(
            description="Load a sheet", accept=".csv,.tsv,.txt,.xlsx,.xls,.ods", layout={"width": "150px"}
        )
        self._read(tasks)
        models = self.evidence[0].pricing.prices.models
        self.controls = {
            column: Control(
                column,
                partial(self._slid, column),
                partial(self._typed, column),
                _choices(column),
                slides=COLUMNS[column] not in ("text", "flag", "choice"),
                suggestions=models() if column.endswith("_model") else (),
            )
            for column in (*columns, *more)
        }
        folded = (
            [ipw.Accordion([ipw.VBox([self.controls[column].widget for column in more])], titles=["More inputs"])]
            if more
            else []
        )
        inputs = ipw.VBox(
            [*(self.controls[column].widget for column in columns), *folded, self.differences],
            layout={"width": "466px", "flex": "none", "margin": "0 10px 0 0"},
        )
        bar = box(
            [
                label("task", "40px"),
                self.chosen,
                self.reset_button,
                self.upload,
                self.saver.name,
                self.saver.button,
            ]
        )
        self.arrange(
            bar,
            self.saver.message,
            box([inputs, self.screen.widget], align_items="flex-start"),
            self.screen.below,
        )
        self.chosen.index = next((at for at, task in enumerate(tasks) if task.task == start), 0)
        self.chosen.observe(lambda _: self._choose(), "index")
        self.reset_button.on_click(lambda _: self.reset())
        self.upload.observe(self._uploaded, "value")
        self._choose()

    def _read(self, tasks: Sequence[Task]) -> None:
        check_names(tasks)
        self.evidence = [evidence.thinned(SLIDER_RUNS) for _, evidence in self._read_inputs(tasks)]
        self.sheet, self.tasks = list(tasks), list(tasks)
        self.chosen.options = [task.task for task in tasks]

    @property
    def at(self) -> int:
        return int(self.chosen.index or 0)

    def _uploaded(self, change: dict[str, Any]) -> None:
        for file in change["new"]:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, Path(file["name"]).name)
                path.write_bytes(file["content"])
                try:
                    self._read(read_tasks(path))
                except InputError as error:
                    return self.saver.say(str(error))
            self.chosen.index = 0
            self._choose()
        return None

    def reset(self) -> None:
        self.tasks = list(self.sheet)
        self._choose()

    def _choose(self) -> None:
        self._fixed = measured_columns(Loop.of(self.tasks[self.at], self.evidence[self.at], SLIDER_RUNS))
        self.saver.say()
        self._show(fresh=True)

    def _slid(self, column: str, value: float | None) -> None:
        task = self.tasks[self.at]
        if value is not None and COLUMNS[column] == "share list":
            # The later rates keep the sheet's proportion to the first.
            base = next((each for each in (self.sheet[self.at], task) if (getattr(each, column) or [0])[0]), None)
            self.set(**(moved(base, column, value) if base else {column: (value,)}))
        else:
            self.set(**{column: value})

    def _typed(self, column: str, text: str) -> None:
        try:
            value = parse(column, text)
        except ValueError as error:
            return self.saver.say(f"{column}: {error}")
        return self.set(**{column: value})

    def set(self, **changes: Any) -> None:
        """Change the chosen task. A p50 or p95 that is in the way is pushed along."""
        task = self.tasks[self.at]
        for high, low in (*AT_LEAST.items(), *AT_LEAST.items()):
            top, bottom = (changes.get(name, getattr(task, name)) for name in (high, low))
            if top is not None and bottom is not None and top < bottom:
                changes = {low: top, high: bottom} | changes
        try:
            self.tasks[self.at] = task.replace(**changes)
            self.saver.say()
        except InputError as error:
            self.saver.say(str(error))
        self._show()

    def _show(self, fresh: bool = False) -> None:
        task = self.tasks[self.at]
        try:
            self.screen.show(self.view(list(zip(self.tasks, self.evidence, strict=True)), self.at, self.sheet[self.at]))
        except InputError as error:
            self.screen.show([Text(str(error), "alert")])
        for column, control in self.controls.items():
            control.show(getattr(task, column), partial(_positions, task, column), column not in self._fixed, fresh)
        changes = [line for was, now in zip(self.sheet, self.tasks, strict=True) for line in _changes(was, now)]
        greyed = " Greyed inputs are measured." * bool(self._fixed & self.controls.keys())
        self.differences.value = markup(
            [
                Text(("Differs from the sheet:" if changes else "As on the sheet.") + greyed, "note"),
                Bullets(changes, "note"),
            ]
        )


def _changes(was: Task, now: Task) -> Iterator[str]:
    for column in COLUMNS if now is not was else ():
        before, after = (typed(getattr(task, column)) or "not given" for task in (was, now))
        if before != after:
            yield f"{now.task}: {column} {before} \u2192 {after}"


def _positions(task: Task, column: str) -> list[float]:
    value, kind = value_of(task, column), COLUMNS[column].split()[0]
    whole_to = LIMITS[column] if column.startswith(("max_", "samples_")) else None
    found = stops(kind, value or TYPICAL.get(column, value), whole_to)
    # Where 0 is the default or the present value, the slider has to be able to get back to it.
    return sorted({*found, *[0.0] * (0 in (value, Task.model_fields[column].default))})
