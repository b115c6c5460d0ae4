"""A report's files: its contents, its JSON and CSV, and the notebook that papermill turns into HTML."""

import hashlib
import json
import logging
import math
import tempfile
from importlib.metadata import version
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

lazy import nbformat
lazy import papermill
lazy from jupyter_client.kernelspec import KernelSpecManager
lazy from jupyter_client.manager import AsyncKernelManager
lazy from nbconvert import HTMLExporter

from loopcalc import api, progress, workbook
from loopcalc.display.html import STYLE
from loopcalc.errors import InputError
from loopcalc.formatting import escape_formula
from loopcalc.logs.ledger import Ledger, Period
from loopcalc.model.prices import Prices
from loopcalc.model.task import Basis, check_names
from loopcalc.notes import Kind, Note
from loopcalc.planning.forecast import Bill
from loopcalc.reporting.figures import Prospect, Report
from loopcalc.reporting.month import Month, Previous, month_of
from loopcalc.sheets.prices import as_prices
from loopcalc.sheets.table import StrPath

TABLES = ("tasks", "gates", "attempts", "daily", "actions")
FILE_PARAMETERS = ("tasks", "log", "labels", "prices", "mapping", "previous")
PARAMETERS = (*FILE_PARAMETERS, "basis", "month", "timezone", "invoice")
WRITTEN = "loopcalc_report"
"""The metadata key of a notebook that is a report's output, and so may be replaced."""


def _previous(path: StrPath, period: Period) -> Previous:
    try:
        last = json.loads(Path(path).read_bytes())
        tasks = {entry["task"]: Bill(**entry["next_month_cost_usd"]) for entry in last["tasks"]}
        total, month = Bill(**last["total"]["next_month"]["monthly_cost_usd"]), last["month"]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError, KeyError, TypeError:
        raise InputError(f"{Path(path).name}: this is not the report.json of a monthly report.") from None
    if month != period.shifted(-1).name:
        raise InputError(f"{Path(path).name} is the report for {month}. Give the one for {period.shifted(-1).name}.")
    return Previous(total, tasks, "outside" in last)


def _fingerprint(path: Path) -> tuple[str, str]:
    with path.open("rb") as file:
        return path.name, hashlib.file_digest(file, "sha256").hexdigest()


@progress.shown("Working out the report")
def contents(
    tasks: api.Sheet = None,
    log: api.LogSource = None,
    *,
    labels: api.LabelSource = None,
    prices: api.PriceSource = None,
    mapping: StrPath | None = None,
    basis: Basis | None = None,
    month: str | None = None,
    timezone: str = "UTC",
    previous: StrPath | None = None,
    invoice: float | None = None,
) -> Report:
    """Work out a report without writing it.

    Parameters
    ----------
    tasks, log, labels, prices, basis
        As for ``gates``.
    mapping
        As for ``read_log``.
    month, timezone
        A month of the log to set against the sheet, such as ``"2026-11"``, and the zone in which it is cut.
    previous, invoice
        Last month's ``report.json``, to see whether its range held, and the provider's total in USD.

    Returns
    -------
    Report
        For ``notebook.show`` and ``save_tables``.

    Examples
    --------
    >>> loopcalc.reporting.contents("data/tasks.csv").budget_check_failed
    ['search suggestions', 'nightly summaries']
    """
    period = None if month is None else Period.named(month, str(timezone))
    if period is None and (previous is not None or invoice is not None):
        raise InputError("previous and invoice belong to a monthly report. Give a month too.")
    if period is not None and log is None:
        raise InputError("A monthly report needs a log.")
    if invoice is not None and not (isinstance(invoice, int | float) and 0 <= invoice < math.inf):
        raise InputError(Note(Kind.NOT_MONEY, name="invoice", value=repr(invoice)))
    rates = as_prices(prices)
    rows = None if tasks is None else api.as_tasks(tasks)
    read = None if log is None else api.read_log(log, mapping=mapping, prices=rates)
    # A month of calls in no task still has its spend.
    rows = [] if period and read and rows is None and not read.tasks else api.as_tasks(rows, read)
    sheet = api.read_inputs(rows, None, labels, rates or (read.prices if read else None), basis)
    check_names(rows)
    body: Month | Prospect
    if period and read:
        body = month_of(sheet, Ledger(read, period), _previous(previous, period) if previous else None, invoice)
    else:
        body = Prospect.of(api.read_inputs([task for task, _ in sheet], read, labels, rates))
    named = [Path(each) for each in (tasks, labels, prices, mapping, previous) if isinstance(each, str | PathLike)]
    inputs = (
        *(_fingerprint(path) for path in named if path.is_file()),
        *sorted(_fingerprint(path) for path in (read.files if read else ()) if path.is_file()),
    )
    return Report(body, read, inputs, {"loopcalc": version("loopcalc"), "prices": str((rates or Prices()).version)})


def save_tables(found: Report, out: StrPath | None) -> None:
    """Write ``report.json`` and the CSV tables.

    Parameters
    ----------
    found, out
        What ``contents`` gave, and the folder to write into. With None, nothing is written. An earlier report there
        is replaced, its page too.

    Examples
    --------
    >>> loopcalc.reporting.save_tables(loopcalc.reporting.contents("data/tasks.csv"), "reports/tables")
    """
    if out is None:
        return
    texts = {"report.json": json.dumps(found.to_dict(), indent=2, ensure_ascii=False) + "\n"}
    for name, table in found.tables().items():
        safe = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
        texts[f"report-{name}.csv"] = "\ufeff" + safe.to_csv(index=False, lineterminator="\n")
    _replace_report(Path(out), {name: text.encode() for name, text in texts.items()})


def _replace_report(folder: Path, written: dict[str, bytes]) -> None:
    """Nothing of an earlier report stays beside the new files, and none of those is ever half written."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = (folder / "report.ipynb").exists() and _is_replaceable(folder / "report.ipynb")
    for name, content in written.items():
        (folder / "report.part").write_bytes(content)
        (folder / "report.part").replace(folder / name)
    for stale in {*(f"report-{name}.csv" for name in TABLES), *["report.html", "report.ipynb"] * ours} - written.keys():
        (folder / stale).unlink(missing_ok=True)


def _executed(notebook: Path, parameters: dict[str, Any]) -> Any:
    class ThisPython(AsyncKernelManager):
        """The kernel of the interpreter that has loopcalc, whatever kernels the user has registered."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        return papermill.execute_notebook(
            notebook, None, parameters, kernel_name="python3", progress_bar=False, kernel_manager_class=ThisPython,
            shutdown_kernel="immediate",
            extra_arguments=["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.hist_file=:memory:"],
        )  # fmt: skip
    except papermill.PapermillExecutionError as error:
        where = "" if error.ename == "InputError" else f"{notebook.name}, cell {error.exec_count}: {error.ename}: "
        raise InputError(where + error.evalue) from None
    except ValueError as error:
        raise InputError(f"{notebook.name}: this cannot be run as a notebook ({str(error)[:80]}).") from None


def _without_the_machine(notebook: Any, parameters: dict[str, Any]) -> None:
    """Drop folders, timings and warnings, which describe the machine and not the month."""

    def name(value: Any) -> Any:
        return [name(each) for each in value] if isinstance(value, list) else Path(value).name

    shown = {key: name(value) if key in FILE_PARAMETERS else value for key, value in parameters.items() if key != "out"}
    notebook.metadata.pop("papermill", None)
    notebook.metadata[WRITTEN] = True
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{number}", {"tags": cell.metadata.get("tags", [])}
        if "injected-parameters" in cell.metadata["tags"]:
            cell.source = "# Parameters\n" + "\n".join(f"{key} = {value!r}" for key, value in shown.items())
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]


def _html(notebook: Any, title: str) -> str:
    template = files("loopcalc.display").joinpath("report.html.j2").read_text("utf-8")
    page, _ = HTMLExporter(raw_template=template, template_name="base", exclude_anchor_links=True).from_notebook_node(
        notebook, {"style": STYLE, "title": title}
    )
    return str(page)


def _is_replaceable(path: Path) -> bool:
    return not path.exists() or f'"{WRITTEN}": true'.encode() in path.read_bytes()


@progress.shown("Writing the report")
def report(
    tasks: StrPath | None = None, log: Any = None, *, out: StrPath, notebook: StrPath | None = None, **options: Any
) -> dict[str, Any]:
    """Run the report notebook and write its files. Earlier output is replaced only once the new report is whole.

    Parameters
    ----------
    tasks, log, **options
        As for ``reporting.contents``, but always files, which the report names and fingerprints.
    out
        The folder to write into.
    notebook
        Your own copy of ``notebooks/report.ipynb``.

    Returns
    -------
    dict
        What ``report.json`` holds.

    Examples
    --------
    >>> loopcalc.report("data/tasks.csv", out="reports/plan")["format"]
    1
    """

    def located(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [located(each) for each in value]
        if not isinstance(value, str | PathLike):
            raise InputError("A report is made from files, so that it can name and fingerprint them.")
        # Absolute, so that the notebook never looks for it one folder up. A shipped mapping is a bare name.
        path = Path(value)
        return str(path if value == options.get("mapping") and not path.suffix else path.absolute())

    given = {key: value for key, value in {"tasks": tasks, "log": log, **options}.items() if value is not None}
    parameters = {key: located(value) if key in FILE_PARAMETERS else value for key, value in given.items()}
    # Every parameter is set, so that none that was saved in the notebook enters the report.
    unset = dict.fromkeys(PARAMETERS) | {"timezone": "UTC"}
    folder, source = Path(out), Path(notebook or workbook.shipped() / "notebooks" / "report.ipynb")
    try:
        if not _is_replaceable(folder / "report.ipynb"):
            raise InputError(
                f"{folder / 'report.ipynb'} is not an earlier report, and would be lost. Choose another folder."
            )
        with tempfile.TemporaryDirectory() as draft:
            executed = _executed(source, unset | parameters | {"out": draft})
            if not Path(draft, "report.json").exists():
                raise InputError(f"{source.name} wrote no report.json. Keep its cell that calls save_tables.")
            found: dict[str, Any] = json.loads(Path(draft, "report.json").read_bytes())
            _without_the_machine(executed, parameters)
            nbformat.write(executed, Path(draft, "report.ipynb"))
            Path(draft, "report.html").write_text(_html(executed, f"LLM loops: {found.get('month', 'plan')}"), "utf-8")
            _replace_report(folder, {path.name: path.read_bytes() for path in Path(draft).iterdir() if path.is_file()})
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror or error}.") from None
    return found
