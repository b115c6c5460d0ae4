"""One state on screen: the tasks with their verdicts, the chosen one's inputs, and the open tab."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import ipywidgets as ipw

from loopcalc.display.blocks import Block, Heading, Text
from loopcalc.display.html import NO_MATHS, SIGNS, STYLE, status_line, with_pictures
from loopcalc.display.pages.verdicts import STATUS, outcome
from loopcalc.display.terminal import as_text
from loopcalc.errors import InputError
from loopcalc.formatting import some
from loopcalc.panels.files import FileButtons
from loopcalc.panels.form import Form
from loopcalc.panels.state import State
from loopcalc.panels.tabs import Tab
from loopcalc.panels.widgets import Message, Screen, button, row

LAYOUT = f"<style>{files(__package__).joinpath('workbook.css').read_text('utf-8')}</style>"
REST_S = 0.3
"""A slider has come to rest after so long."""
NOT_RUNNING = "Run this notebook to use the sliders."


class Workbook(ipw.VBox):  # type: ignore[misc]
    def __init__(self, state: State, tabs: Sequence[Tab], at: int = 0) -> None:
        super().__init__()
        self.state, self._tabs, self._quiet = state, tabs, False
        self._resting: asyncio.TimerHandle | None = None
        self.message, self.status, self.form = Message(), ipw.HTML(), Form(state, self._moved)
        self.screen = Screen(
            lambda action: self.do(lambda: state.apply(action.tasks()), "Applied. Undo takes it back.")
        )
        self.files = FileButtons(state, self.message, self.do)
        self.tab = ipw.ToggleButtons(options=[tab.title for tab in tabs], index=at).add_class("lc-tabs")
        self.tab.observe(lambda _: self._open_tab(), "index")
        # The style sheet shows the list where there is room for it, and the dropdown otherwise.
        self.lists = ipw.Dropdown(tooltip="The chosen task").add_class("lc-narrow"), ipw.Select().add_class("lc-wide")
        for each in self.lists:
            each.observe(self._chose, "index")
        edits = {
            "Add": lambda: self.do(partial(state.add, "new task")),
            "Copy": lambda: self._named_anew(partial(state.add, f"{state.task.task} copy", **state.task.given())),
            "Rename": self._rename,
            "Delete": lambda: self.do(state.delete, f"Deleted {state.task.task}. Undo brings it back."),
            "Undo": lambda: self.do(state.undo),
        }
        self.buttons = {text: button(text, clicked) for text, clicked in (edits | {"Save": self._save}).items()}
        *editing, save = self.buttons.values()
        self.children = [
            ipw.HTML(STYLE + LAYOUT, layout={"display": "none"}),
            row(self.lists[0], *editing, self.files.open_button, self.files.name, save, self.files.report_button),
            self.message.widget,
            self.status,
            *[self.tab] * (len(tabs) > 1),
            ipw.HBox([self.lists[1], self.form.widget, self.screen.widget]).add_class("lc-body"),
        ]
        for name in ("lc-workbook", *NO_MATHS):
            self.add_class(name)
        self._open_tab()

    def do(self, change: Callable[[], object], done: str = "") -> None:
        """Make a change, and show the state that comes of it or why it was refused."""
        before = self.state.sheet, self.state.files
        self.message.say(done)
        try:
            change()
        except InputError as error:
            self.message.say(str(error), "alert")
        if before != (self.state.sheet, self.state.files):
            self._draw()
            self.form.restart(self._tabs[self.tab.index])
        self._tell()

    def _chose(self, change: dict[str, Any]) -> None:
        if not self._quiet:
            self.do(partial(self.state.choose, change["new"]))

    def _named_anew(self, change: Callable[[], object]) -> None:
        """A log and labels know a task by its name."""
        task, before = self.state.chosen
        self.do(change)
        after = self.state.chosen[1]
        if (before.logged and not after.logged) or (before.labels and not after.labels):
            self.message.say(
                f"What was measured belongs to the name {task.task}, so this one has only guesses.", "alert"
            )

    def _rename(self) -> None:
        name = ipw.Text(self.state.task.task)
        renamed = partial(self._named_anew, lambda: self.state.put(self.state.task.replace(task=name.value.strip())))
        self.message.ask("New name", {"Rename it": renamed}, name)

    def _save(self) -> None:
        if self.form.errors:
            return self.message.say(f"Not saved. First mend: {', '.join(self.form.errors)}.", "alert")
        advised = (each for each in self.screen.actions if each.advised and each.changes(self.state.tasks))
        return self.do(partial(self.files.save, next(advised, None)))

    def _open_tab(self) -> None:
        self._draw()
        self.form.restart(self._tabs[self.tab.index])
        self._tell()

    def _moved(self, dragged: bool) -> bool:
        before = self.screen.shown
        self._draw(dragged)
        (self.message.hide if self.state.moving else self.message.say)()
        self._tell(one_task=dragged)
        return before != self.screen.shown or self.screen.waiting

    def _draw(self, dragged: bool = False) -> None:
        if self._resting:
            self._resting.cancel()
        events = None
        with suppress(RuntimeError):
            events = asyncio.get_running_loop() if dragged else None
        self.state.moving = bool(events)
        try:
            self.screen.show(self._tabs[self.tab.index].answer(self.state), hurried=self.state.moving)
        except InputError as error:
            self.screen.show([Text(str(error), "alert")])
        self._resting = events.call_later(REST_S, self._draw) if events and self.screen.waiting else None

    def _list_tasks(self) -> None:
        state = self.state
        self._statuses = [STATUS[state.verdict(at).verdict] for at in range(len(state.tasks))]
        names = tuple(f"{SIGNS[status]} {task.task}" for status, task in zip(self._statuses, state.tasks, strict=True))
        self._quiet = True
        for each in self.lists:
            if each.options != names:
                each.options = names
            each.index = state.sheet.at
        self._quiet = False

    def _tell(self, one_task: bool = False) -> None:
        """The verdicts, the files in use, and whether all is saved. With ``one_task``, only the chosen has changed."""
        state, own = self.state, self.state.verdict(self.state.sheet.at)
        if not (one_task and self._statuses[state.sheet.at] == STATUS[own.verdict]):
            self._list_tasks()
        facts = [f"{self._statuses.count('pass'):,} of {some(len(state.tasks), 'task')} can go on to a pilot"]
        facts += [f"{kind}: {name}" for kind, name in state.files.names.items()] + ["unsaved changes"] * state.unsaved
        self.status.value = status_line(own.task, outcome(own.verdict, own.failed_gates), facts)
        # The app's page looks for this class, to ask before it is left.
        (self.status.add_class if state.unsaved else self.status.remove_class)("lc-unsaved")
        self.buttons["Undo"].disabled = not state.history

    def __repr__(self) -> str:
        return NOT_RUNNING

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Where widgets cannot run, as on GitHub, the open tab stands in for them."""
        own = self.state.verdict(self.state.sheet.at)
        heading = Heading(f"{own.task}: {outcome(own.verdict, own.failed_gates).text}")
        blocks: list[Block] = [Text(NOT_RUNNING, "note"), *[heading] * bool(self._tabs[self.tab.index].columns)]
        blocks += self.screen.blocks
        still = {"text/plain": as_text(blocks), "text/html": with_pictures(blocks)}
        return dict(super()._repr_mimebundle_(**options) or {}) | still
