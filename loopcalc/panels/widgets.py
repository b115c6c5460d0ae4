"""The workbook's parts: a control for one input, a screen that shows blocks, and a line that tells or asks."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any, NamedTuple

import ipywidgets as ipw

from loopcalc.display.blocks import Block, Text
from loopcalc.display.canvas import Canvas
from loopcalc.display.frame import HEIGHT_PX, WIDTH_PX
from loopcalc.display.html import markup, stretches
from loopcalc.formatting import typed
from loopcalc.model.task import Task

TYPICAL = {"ms": 2000.0, "usd": 0.01, "count": 1000.0, "factor": 1.0}
STEPS = (1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2, 2.2, 2.5, 2.8, 3, 3.3, 3.6, 4, 4.5, 5, 5.5, 6, 7, 8, 9)


def stops(kind: str, value: float | None, whole_to: int | None = None) -> list[float]:
    """Round values for a slider, a twentieth to twenty times this one, with the value itself among them."""
    if whole_to:
        values = [float(step) for step in range(1, min(max(10, 2 * int(value or 0)), whole_to) + 1)]
    elif kind in ("share", "number"):
        most = 1 if kind == "share" else 10 ** math.ceil(math.log10(max(abs(value or 0), 1)))
        values = [round(step * most / 100, 10) for step in range(101)]
    else:
        centre = value or TYPICAL[kind]
        decades = range(math.floor(math.log10(centre)) - 2, math.floor(math.log10(centre)) + 3)
        values = [float(f"{step}e{decade}") for decade in decades for step in STEPS]
        values = [each for each in values if centre / 20 <= each <= centre * 20 and (kind != "count" or each % 1 == 0)]
    return sorted({*values, *([] if value is None else [float(value)])})


def button(text: str, clicked: Callable[[], object], style: str = "") -> Any:
    made = ipw.Button(description=text, button_style=style, layout={"width": "auto"})
    made.on_click(lambda _: clicked())
    return made


def _close(control: Any) -> None:
    for widget in (control, control.layout, control.style):
        widget.close()


def row(*children: Any) -> Any:
    return ipw.Box(children).add_class("lc-row")


class Control:
    """One input: a box to type in above a slider, or a list to choose from. Empty means not given."""

    def __init__(
        self,
        column: str,
        label: str,
        moved: Callable[[float | None], None] | None,
        entered: Callable[[str], None],
        choices: Sequence[str] = (),
        suggestions: Sequence[str] = (),
    ) -> None:
        self._quiet, self.error = False, ""
        self.stops: list[float | None] = []
        named = {"description": label, "tooltip": column}
        self.entry = (
            ipw.Dropdown(options=["", *choices], **named)
            if choices
            else ipw.Combobox(options=list(suggestions), placeholder="not given", continuous_update=False, **named)
        )
        self.entry.observe(lambda change: None if self._quiet else entered(change["new"]), "value")
        self.slider: Any = None
        self._moved, self.hint = moved, ipw.HTML().add_class("lc-hint")
        self.widget = ipw.VBox([self.entry, self.hint])
        self.widget.add_class("lc-control").add_class(f"lc-{column}").add_class("lc-slides" if moved else "lc-words")

    def _fit_slider(self, moved: Callable[[float | None], None]) -> None:
        """A slider's End key keeps to the range that it was drawn with, so another range needs another slider."""
        if (old := self.slider) and old.max == len(self.stops) - 1:
            return
        self.slider = ipw.IntSlider(max=len(self.stops) - 1, readout=False, tooltip=self.entry.tooltip)
        self.slider.observe(lambda change: None if self._quiet else moved(self.stops[change["new"]]), "value")
        self.widget.children = [self.entry, self.slider, self.hint]
        if old:
            _close(old)

    def show(self, value: Any, positions: Callable[[], list[float]], hint: str = "", fixed: bool = False) -> None:
        """Show a value without reporting it as a change. A slider keeps its scale while the value is on it."""
        self._quiet = True
        try:
            self.entry.value, self.entry.disabled = self.entry.value if self.error else typed(value), fixed
            if self._moved:
                at = next(iter(value), None) if isinstance(value, tuple) else value
                if at not in self.stops:
                    self.stops = [None, *positions()] if at is None else [*sorted({*positions(), at})]
                    self._fit_slider(self._moved)
                self.slider.value, self.slider.disabled = self.stops.index(at), fixed
        finally:
            self._quiet = False
        alert = ' role="alert"' * bool(self.error)
        self.hint.value = f"<span{alert}>{escape(self.error or hint)}</span>" if self.error or hint else ""


class Action(NamedTuple):
    """A button that puts these tasks in the place of those with their names."""

    label: str
    tasks: Callable[[], Sequence[Task]]
    advised: bool = False

    def changes(self, tasks: Sequence[Task]) -> bool:
        return not set(self.tasks()) <= set(tasks)


type Part = Block | Action
LATER = Text("")
"""Marks where the slow part of an answer begins. While a slider is on the move, that part waits."""


class Pane:
    """Shows blocks in widgets that are kept, so that a change sends only what differs."""

    def __init__(self) -> None:
        self.widget = ipw.VBox()
        self.blocks: list[Block] = []
        self._slots: list[tuple[Any, Any, Canvas]] = []

    def show(self, blocks: Iterable[Block]) -> None:
        """Each picture is sent as soon as it is drawn, before the blocks after it are worked out."""
        shown: list[Any] = []
        self.blocks = []
        for at, (run, picture) in enumerate(stretches(blocks)):
            if at == len(self._slots):
                image = ipw.Image(format="png", width=WIDTH_PX, height=HEIGHT_PX).add_class("lc-picture")
                self._slots.append((ipw.HTML(), image, Canvas()))
            text, image, canvas = self._slots[at]
            if picture:
                image.value = canvas.png(picture)
                # The kernel sends from another thread, which would otherwise wait its turn behind the next block.
                time.sleep(0.001)
            text.value = markup(run)
            shown += [text, image] if picture else [text]
            self.blocks += run
        self.widget.children = shown


class Screen:
    """An answer and its buttons. A part that waits keeps its place, dimmed, so that nothing jumps."""

    def __init__(self, act: Callable[[Action], None]) -> None:
        self._act, self.bar, self._first, self._rest = act, row(), Pane(), Pane()
        self.widget = ipw.VBox([self.bar, self._first.widget, self._rest.widget]).add_class("lc-screen")
        self.actions: list[Action] = []
        self.waiting = False

    @property
    def blocks(self) -> list[Block]:
        return self._first.blocks + self._rest.blocks

    @property
    def shown(self) -> list[str | bytes]:
        return [part.value for pane in (self._first, self._rest) for part in pane.widget.children]

    def _until_later(self, parts: Iterator[Part]) -> Iterator[Block]:
        self.waiting = False
        for each in parts:
            if each is LATER:
                self.waiting = True
                return
            if isinstance(each, Action):
                self.actions.append(each)
            else:
                yield each

    def show(self, answer: Iterable[Part], hurried: bool = False) -> None:
        parts, self.actions, waited = iter(answer), [], self.waiting
        self._first.show(self._until_later(parts))
        if not (self.waiting and hurried):
            self._rest.show(self._until_later(parts))
        if not self.waiting:
            self._offer(anew=not waited)
        (self.widget.add_class if self.waiting else self.widget.remove_class)("lc-waiting")

    def _offer(self, anew: bool) -> None:
        """With new buttons, a click on its way to an old one cannot apply an answer that nobody has seen."""
        old = self.bar.children
        kept = () if anew else old[: len(self.actions)]
        buttons = [*kept, *(button("", partial(self._clicked, at)) for at in range(len(kept), len(self.actions)))]
        for each, action in zip(buttons, self.actions, strict=True):
            each.description, each.button_style = action.label, "primary" * action.advised
        self.bar.children = buttons
        for each in old[len(kept) :]:
            _close(each)

    def _clicked(self, at: int) -> None:
        if not self.waiting:
            self._act(self.actions[at])


class Message:
    def __init__(self) -> None:
        self.text, self.widget = ipw.HTML(), row()

    def say(self, text: str = "", style: str = "note", *beside: Any) -> None:
        self.text.value = markup([Text(text, style)]) if text else ""
        self.widget.children = [self.text, *beside] if text else []
        self.widget.layout.visibility = None

    def hide(self) -> None:
        """It keeps its room, so that a slider stays under the pointer."""
        self.widget.layout.visibility = "hidden" if self.widget.children else None

    def ask(self, question: str, answers: Mapping[str, Callable[[], object]], *inputs: Any) -> None:
        buttons = (button(label, then, "primary") for label, then in answers.items())
        self.say(question, "lead", *inputs, *buttons, button("Cancel", self.say))
