"""The command line. Exit status 0 is an answer, 1 a failed check, and 2 input that cannot be used."""

import json
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopcalc.errors import InputError
from loopcalc.model.task import Basis
lazy from loopcalc import api, formatting, reporting, workbook
lazy from loopcalc.display import terminal
lazy from loopcalc.display.pages import page
lazy from loopcalc.sheets.tasks import write_tasks

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Tasks = Annotated[
    Path | None, Argument(help="The task sheet: CSV, TSV or XLSX. Without one, the log's tasks.", show_default=False)
]
Logs = Annotated[list[str], Argument(metavar="LOG...", help="Files, folders or globs.", show_default=False)]
Log = Annotated[list[str] | None, Option(help="A log, whose measurements replace guesses. Repeatable.")]
Labels = Annotated[Path | None, Option(help="The evaluator's verdicts beside people's.")]
Prices = Annotated[Path | None, Option(help="Your own prices, which come before genai-prices.")]
Mapping = Annotated[str | None, Option(help="A TOML file, or a shipped name, that says how to read the log.")]
BasisOption = Annotated[
    Basis | None, Option(help="Which bill and wait must fit. Default: ceiling on guesses, p95 once measured.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Detail = Annotated[bool, Option("--detail", help="Print every table and reason.")]


def _answer(result: Any, as_json: bool, detail: bool = False) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        terminal.write(page(result), detail)


def _log(paths: list[str] | None, mapping: str | None, prices: Path | None) -> Any:
    return api.read_log(paths, mapping=mapping, prices=prices) if paths else None


def _version(asked: bool) -> None:
    if asked:
        print(f"loopcalc {version('loopcalc')}")
        raise typer.Exit


@app.callback()
def _options(_: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Plan the cost and latency of LLM generate-evaluate-retry loops."""


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Copy out the notebooks and sample data, overwriting nothing."""
    copied, kept = workbook.init(folder)
    left = f" and left {len(kept)} that were there" if kept else ""
    text = f"Copied {formatting.some(len(copied), 'file')}{left}. Next: loopcalc app {folder}"
    print(json.dumps({"copied": list(map(str, copied)), "kept": list(map(str, kept))}) if as_json else text)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context, folder: Annotated[str, Argument(metavar="[DIR]")] = ".") -> None:
    """Open the workbook in JupyterLab. Further options are passed on to it."""
    raise typer.Exit(workbook.lab(*["."] * folder.startswith("-"), folder, *context.args))


@app.command("app", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def serve(context: typer.Context, folder: Annotated[str, Argument(metavar="[DIR]")] = ".") -> None:
    """Open the workbook with no code on screen. Further options are passed on to Voilà."""
    raise typer.Exit(workbook.app(*["."] * folder.startswith("-"), folder, *context.args))


@app.command()
def gates(
    tasks: Tasks = None,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    basis: BasisOption = None,
    check: Annotated[bool, Option("--check", help="Exit 1 unless every task is a candidate.")] = False,
    as_json: Json = False,
) -> None:
    """Which gate does each task fail?"""
    verdicts = api.gates(tasks, _log(log, mapping, prices), labels=labels, prices=prices, basis=basis)
    _answer(verdicts, as_json)
    raise typer.Exit(int(check and any(each.verdict != "candidate" for each in verdicts)))


@app.command()
def forecast(
    tasks: Tasks = None,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    as_json: Json = False,
) -> None:
    """What will it cost, and how long will it take?"""
    _answer(api.forecast(tasks, _log(log, mapping, prices), labels=labels, prices=prices), as_json)


@app.command()
def observe(
    logs: Logs,
    save: Annotated[Path | None, Option(help="Draft a task sheet (CSV) from the logs.")] = None,
    prices: Prices = None,
    mapping: Mapping = None,
    as_json: Json = False,
) -> None:
    """What happened in these logs?"""
    _answer(api.observe(_log(logs, mapping, prices), save=save), as_json)
    if save:
        print(terminal.printable(f"Wrote {save}. Its blank columns are yours to fill in."), file=sys.stderr)


@app.command()
def judge(
    labels: Annotated[Path, Argument(help="A row per judged answer.")],
    min_agreement: Annotated[float, Option(min=0, max=1, help="What the gate asks for.")] = 0.8,
    as_json: Json = False,
) -> None:
    """Can the evaluator be trusted?"""
    _answer(api.judge(labels, min_agreement=min_agreement), as_json)


@app.command()
def sensitivity(
    tasks: Tasks = None,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    basis: BasisOption = None,
    detail: Detail = False,
    as_json: Json = False,
) -> None:
    """Which inputs move the bill and the wait, and where does each flip the verdict?"""
    _answer(
        api.sensitivity(tasks, _log(log, mapping, prices), labels=labels, prices=prices, basis=basis), as_json, detail
    )


@app.command()
def plan(
    tasks: Tasks = None,
    budget: Annotated[
        float | None, Option(metavar="USD", help="One monthly budget, in place of the tasks' own.")
    ] = None,
    max_attempts: Annotated[int | None, Option(min=1, help="Search caps up to this, not up to the sheet's.")] = None,
    save: Annotated[Path | None, Option(help="Save the plan as a new task sheet (CSV).")] = None,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    basis: BasisOption = None,
    detail: Detail = False,
    as_json: Json = False,
) -> None:
    """Which exits, and who gets the money?"""
    read = _log(log, mapping, prices)
    found = api.plan(tasks, read, budget=budget, labels=labels, prices=prices, basis=basis, max_attempts=max_attempts)
    if save:
        write_tasks(found.sheet, save)
    _answer(found, as_json, detail)


@app.command()
def compare(
    tasks: Tasks = None,
    risks: Annotated[bool, Option("--risks", help="Compare each task under the three risk profiles.")] = False,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    as_json: Json = False,
) -> None:
    """Which design confirms the most items, and at what cost? Each row is a design."""
    _answer(api.compare(tasks, _log(log, mapping, prices), labels=labels, prices=prices, risks=risks), as_json)


@app.command()
def audit(
    logs: Logs,
    tasks: Annotated[Path | None, Option(help="The task sheet, for allowances and scope.")] = None,
    prices: Prices = None,
    mapping: Mapping = None,
    as_json: Json = False,
) -> None:
    """Is the loop misbehaving?"""
    _answer(api.audit(_log(logs, mapping, prices), tasks), as_json)


@app.command()
def backtest(logs: Logs, prices: Prices = None, mapping: Mapping = None, as_json: Json = False) -> None:
    """How well would forecasts from part of these logs have predicted the rest?"""
    _answer(api.backtest(_log(logs, mapping, prices)), as_json)


@app.command()
def report(
    tasks: Tasks = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder. Default: reports/MONTH or reports/plan.")
    ] = None,
    month: Annotated[str | None, Option(metavar="YYYY-MM", help="Set this month of the log against the plan.")] = None,
    timezone: Annotated[str, Option(help="The zone in which months are cut.")] = "UTC",
    previous: Annotated[Path | None, Option(help="Last month's report.json, to see whether its range held.")] = None,
    invoice: Annotated[
        float | None, Option(metavar="USD", help="The invoice's total, to check the log against.")
    ] = None,
    notebook: Annotated[Path | None, Option(help="Your own copy of notebooks/report.ipynb.")] = None,
    check: Annotated[
        bool,
        Option("--check", help="Exit 1 if a budget is exceeded, or cannot be checked for want of data."),
    ] = False,
    log: Log = None,
    labels: Labels = None,
    prices: Prices = None,
    mapping: Mapping = None,
    basis: BasisOption = None,
    as_json: Json = False,
) -> None:
    """Write report.html, report.ipynb, report.json and CSV tables."""
    out = out or Path("reports", month or "plan")
    found = reporting.report(
        tasks, log, out=out, notebook=notebook, labels=labels, prices=prices, mapping=mapping, basis=basis,
        month=month, timezone=timezone, previous=previous, invoice=invoice,
    )  # fmt: skip
    print(json.dumps(found, indent=2) if as_json else f"Wrote {out / 'report.html'}")
    if check and (over := found["budget_check_failed"]):
        print(
            terminal.printable(f"Over budget, or not known to be within it: {', '.join(over)}"),
            file=sys.stderr,
        )
        raise typer.Exit(1)


def main() -> None:
    # A terminal that cannot show a task's name still gets the answer.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {terminal.printable(str(message))}\n"
    try:
        app()
    except InputError as error:
        print(terminal.printable(str(error)), file=sys.stderr)
        sys.exit(2)
