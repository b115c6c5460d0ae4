"""The workbook's buttons for files: open one of any kind, save the sheet, and download the report."""

import tempfile
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as ipw

from loopcalc import api
from loopcalc.display.html import with_pictures
from loopcalc.display.pages import page
from loopcalc.errors import InputError
from loopcalc.logs.draft import draft
from loopcalc.logs.mapping import read_mapping
from loopcalc.logs.reading import load
from loopcalc.model.prices import Prices
from loopcalc.model.task import Task
from loopcalc.notebook import located
from loopcalc.panels.state import Files, State
from loopcalc.panels.widgets import Action, Message, button
from loopcalc.reporting import contents
from loopcalc.sheets.labels import read_labels
from loopcalc.sheets.prices import read_prices
from loopcalc.sheets.tasks import read_tasks

KINDS = {
    "a task sheet": "sheet",
    "a log, for these tasks": "log",
    "a log, and its tasks": "log and tasks",
    "labels": "labels",
    "prices": "prices",
    "a mapping, for the next log": "mapping",
}
DOCUMENT = (
    '<!doctype html><meta charset="utf-8"><title>LLM loops: plan</title><body style="max-width:60em;margin:auto">'
)


class FileButtons:
    def __init__(self, state: State, message: Message, do: Callable[[Callable[[], object]], None]) -> None:
        """``do`` makes a change and shows what came of it."""
        self.state, self.message, self._do, self._mapping = state, message, do, read_mapping(None)
        self.kind = ipw.Dropdown(options=KINDS, tooltip="The kind of file", layout={"width": "200px"})
        self.path = ipw.Text(placeholder="a path, folder or glob", layout={"width": "230px"})
        self.upload = ipw.FileUpload(description="Or choose a file", icon="", layout={"width": "150px"})
        self.upload.observe(self._uploaded, "value")
        self.name = ipw.Text("my-tasks.csv", tooltip="The name to save under", layout={"width": "130px"})
        self.open_button, self.report_button = (
            button("Open\u2026", self._ask),
            button("Report", partial(do, self._report)),
        )

    def _ask(self) -> None:
        def typed() -> None:
            text = self.path.value.strip().strip('"')
            self._open(text and located(str(Path(text).expanduser())))

        self.message.ask("Open", {"Open this path": partial(self._do, typed)}, self.kind, self.path, self.upload)

    def _uploaded(self, change: dict[str, Any]) -> None:
        """The copy is deleted once it is read, since a log may hold prompts."""
        for file in change["new"]:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, Path(file["name"]).name)
                path.write_bytes(file["content"])
                self._do(partial(self._open, str(path)))
        self.upload.value = ()

    def _open(self, path: str) -> None:
        """An empty path closes the file of that kind."""
        kind, state, name = self.kind.value, self.state, Path(path).name
        if not path and kind in ("sheet", "log and tasks"):
            raise InputError("Type a path, or choose a file.")
        if kind == "sheet":
            return self._replace(read_tasks(path), state.with_file(kind, name))
        read: dict[str, Any] = {}
        if kind == "mapping":
            self._mapping = read_mapping(path or None)
        elif kind == "labels":
            read = {"labels": read_labels(path) if path else ()}
        elif kind == "prices":
            prices = read_prices(path) if path else Prices()
            read = {"prices": prices, "log": state.files.log and api.read_log(state.files.log, prices=prices)}
        else:
            read = {"log": load(path, self._mapping, state.files.prices or Prices()) if path else None}
        files = state.with_file(kind.split()[0], name, **read)
        if kind == "log and tasks":
            files.names["sheet"] = "drafted from the log"
            return self._replace(api.as_tasks(None, files.log) and draft(read["log"]), files)
        state.use(files)
        return self.message.say(f"Opened {name}." if path else f"Closed the {kind}.")

    def _replace(self, tasks: Sequence[Task], files: Files) -> None:
        if self.state.unsaved:
            answers = {"Discard them and open": partial(self._do, partial(self.state.open, tasks, files))}
            self.message.ask("The tasks have unsaved changes.", answers)
        else:
            self.state.open(tasks, files)

    def save(self, advice: Action | None) -> None:
        """With advice on screen that has not been applied, ask which is meant."""
        if not advice:
            return self._save()

        def applied() -> None:
            self.state.apply(advice.tasks())
            self._save()

        answers = {"Apply it and save": applied, "Save without it": self._save}
        return self.message.ask("Save with this tab's advice?", {k: partial(self._do, v) for k, v in answers.items()})

    def _save(self, confirmed: bool = False) -> None:
        name = self.name.value.strip()
        if not name or Path(name).suffix.lower() in (".xlsx", ".xls", ".ods", ".tsv"):
            raise InputError("Sheets are saved as CSV. Give a name such as my-tasks.csv.")
        path = Path(name if name.lower().endswith(".csv") else f"{name}.csv").expanduser().absolute()
        if not confirmed and self.state.would_overwrite(path):
            return self.message.ask(f"{path} exists.", {"Replace it": partial(self._do, partial(self._save, True))})
        self.state.save(path)
        return self.message.say(f"Saved {path}.")

    def _report(self) -> None:
        self.message.say("Writing the report\u2026")
        files = self.state.files
        found = contents(self.state.tasks, files.log, labels=files.labels, prices=files.prices)
        html = b64encode((DOCUMENT + with_pictures(page(found))).encode()).decode()
        link = f'<a class="lc-link" download="report.html" href="data:text/html;base64,{html}">Download report.html</a>'
        self.message.say("The report has the tasks as they are on screen.", "note", ipw.HTML(link))
