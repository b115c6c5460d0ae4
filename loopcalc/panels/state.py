"""All that a workbook knows: its files, its tasks, the chosen one and the unsaved changes. It holds no widget."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from loopcalc import api
from loopcalc.errors import InputError
from loopcalc.logs.log import Log
from loopcalc.model.evidence import Evidence, Inputs
from loopcalc.model.judge import Labels
from loopcalc.model.prices import Prices
from loopcalc.model.task import Basis, Task, check_names, name_key
from loopcalc.planning.plan import shared_budget
from loopcalc.planning.shared_budget import SharedBudget
from loopcalc.planning.verdict import Verdict, screen
from loopcalc.sheets.tasks import write_tasks

SLIDER_RUNS = 2**11
MAX_UNDO = 200


@dataclass(frozen=True, eq=False)
class Files:
    log: Log | None = None
    labels: Sequence[Labels] = ()
    prices: Prices | None = None
    names: dict[str, str] = field(default_factory=dict)
    """What to call each kind of file on screen."""


class Sheet(NamedTuple):
    tasks: tuple[Task, ...]
    saved: tuple[Task | None, ...]
    """Each task as it was last opened or saved; None for a new one."""
    at: int = 0


def _sought(task: Task) -> tuple[str, bool]:
    """What the files are read for: the task's name, and whether it needs a volume."""
    return task.task, task.monthly_volume is None


class State:
    def __init__(self, tasks: Sequence[Task], files: Files, start: str | None = None) -> None:
        self.budget: float | None = None
        self.basis: Basis | None = None
        self.moving = False
        """Whether a slider has yet to come to rest."""
        self.sheet, self.files = Sheet((), ()), files
        self._screened: dict[int, tuple[Task, Verdict]] = {}
        self._shared: tuple[object, Inputs, SharedBudget] | None = None
        self.open(tasks, files)
        self.choose(next((at for at, task in enumerate(tasks) if task.task == start), 0))

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.sheet.tasks

    @property
    def task(self) -> Task:
        return self.tasks[self.sheet.at]

    @property
    def chosen(self) -> tuple[Task, Evidence]:
        return self.task, self.evidence[self.sheet.at]

    @property
    def inputs(self) -> list[tuple[Task, Evidence]]:
        return list(zip(self.tasks, self.evidence, strict=True))

    @property
    def unsaved(self) -> bool:
        return self.tasks != self._on_disk

    def verdict(self, at: int) -> Verdict:
        """A task is screened again only once it has changed."""
        task, known = self.tasks[at], self._screened.get(at)
        if not known or known[0] is not task:
            known = self._screened[at] = task, screen(task, self.evidence[at])
        return known[1]

    def shared_budget(self) -> tuple[Inputs, SharedBudget]:
        """The tasks under the shared budget's basis, and their policies, which hold for every budget."""
        if self._shared is None or self._shared[0] != (self.tasks, self.files, self.basis):
            inputs = [(task.what_if(basis=self.basis) if self.basis else task, own) for task, own in self.inputs]
            self._shared = (self.tasks, self.files, self.basis), inputs, shared_budget(inputs)
        return self._shared[1:]

    def _take(self, sheet: Sheet, files: Files) -> None:
        """Nothing changes unless the tasks and the files fit together."""
        changed = ((old, new) for old, new in zip(self.tasks, sheet.tasks, strict=False) if old is not new)
        same_tasks = len(self.tasks) == len(sheet.tasks) and all(_sought(old) == _sought(new) for old, new in changed)
        if files is not self.files or not same_tasks:
            check_names(sheet.tasks)
            inputs = api.read_inputs(sheet.tasks, files.log, files.labels, files.prices)
            self.evidence = [evidence.thinned(SLIDER_RUNS) for _, evidence in inputs]
            self._screened = {}
        self.sheet, self.files = sheet, files

    def open(self, tasks: Sequence[Task], files: Files) -> None:
        if not tasks:
            raise InputError("There is nothing to show: give a task sheet, or a log that holds a loop.")
        self._take(Sheet(tuple(tasks), tuple(tasks)), files)
        self._on_disk = self.tasks
        self._written: dict[Path, bytes] = {}
        self.history: list[Sheet] = []
        self._editing: str | None = None

    def use(self, files: Files) -> None:
        self._take(self.sheet, files)

    def choose(self, at: int) -> None:
        self.sheet, self._editing = self.sheet._replace(at=at), None

    def _step(self, sheet: Sheet, editing: str | None = None) -> None:
        before = self.sheet
        self._take(sheet, self.files)
        if not editing or editing != self._editing:
            self.history = [*self.history[-MAX_UNDO:], before]
        self._editing = editing

    def before(self, editing: str) -> Task:
        """Edits of one slider or box in a row are one change, each from the task as it was before the first."""
        return self.history[-1].tasks[self.sheet.at] if self._editing == editing else self.task

    def put(self, task: Task, editing: str | None = None) -> None:
        tasks, at = self.tasks, self.sheet.at
        self._step(self.sheet._replace(tasks=(*tasks[:at], task, *tasks[at + 1 :])), editing)

    def apply(self, changed: Sequence[Task]) -> None:
        by_name = {task.task: task for task in changed}
        self._step(self.sheet._replace(tasks=tuple(by_name.get(task.task, task) for task in self.tasks)))

    def add(self, name: str, **columns: Any) -> None:
        taken = {name_key(task.task) for task in self.tasks}
        names = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
        task = Task(**columns | {"task": next(each for each in names if name_key(each) not in taken)})
        self._step(Sheet((*self.tasks, task), (*self.sheet.saved, None), len(self.tasks)))

    def delete(self) -> None:
        tasks, saved, at = self.sheet
        if len(tasks) == 1:
            raise InputError("A sheet needs a task. Add another before you delete this one.")
        self._step(Sheet(tasks[:at] + tasks[at + 1 :], saved[:at] + saved[at + 1 :], min(at, len(tasks) - 2)))

    def undo(self) -> None:
        self._take(self.history[-1], self.files)
        self.history, self._editing = self.history[:-1], None

    def would_overwrite(self, path: Path) -> bool:
        """Whether there is a file other than the one that this sheet was last saved as there."""
        return path.exists() and (not path.is_file() or path.read_bytes() != self._written.get(path))

    def save(self, path: Path) -> None:
        """An earlier file is replaced only once the new one is whole."""
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                write_tasks(self.tasks, draft := Path(folder, "draft.csv"))
                self._written[path] = draft.replace(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Choose another name.") from None
        saved = {task.task: task for task in self.tasks}
        self.history = [each._replace(saved=tuple(saved.get(one.task) for one in each.tasks)) for each in self.history]
        self.sheet, self._on_disk, self._editing = self.sheet._replace(saved=self.tasks), self.tasks, None
        self.files.names["sheet"] = path.name

    def with_file(self, kind: str, name: str | None, **read: Any) -> Files:
        names = {key: value for key, value in (self.files.names | {kind: name}).items() if value}
        return replace(self.files, names=names, **read)
