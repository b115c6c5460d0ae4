"""A report's sections, by name, so that a notebook can reorder or drop them."""

from loopcalc.display.blocks import Block, Bullets, Heading, Text, Tiles
from loopcalc.display.pages import choices, evidence, health, money, outlook, verdicts
from loopcalc.errors import InputError, did_you_mean
from loopcalc.formatting import some, usd
from loopcalc.reporting.figures import Prospect, Report
from loopcalc.reporting.month import Month

MONTHLY = {
    "summary": money.summary,
    "variance": money.variance,
    "actions": money.actions,
    "gates": health.gates,
    "exits": health.exits,
    "outlook": health.outlook,
}
SECTIONS = (*MONTHLY, "trust")
MAX_FILES = 12


def _prospect(found: Prospect, name: str) -> list[Block]:
    match name:
        case "summary":
            total, planned = found.forecasts.total, found.plan.total.known_cost_usd
            bill = total.known_cost_usd
            tiles = [
                ("Every task as on the sheet", usd(bill.expected), f"a month; 90% range {outlook.span(bill)}"),
                ("Its ceiling", usd(total.max_monthly_cost_usd), "if every run used every attempt"),
                ("As recommended", usd(planned.expected), f"a month; 90% range {outlook.span(planned)}"),
            ]
            guessed = any("assumed" in each.sources.values() for each in found.forecasts)
            caveat = Text("These figures rest on guesses, which their ranges allow for." * guessed, "note")
            return [
                Heading("Which tasks deserve a loop", 1),
                Tiles(tiles),
                Text(outlook.left_out(total)),
                caveat,
                *verdicts.overview(found.verdicts),
            ]
        case "actions":
            return [Heading("What to run", 2), *choices.plan(found.plan)]
        case "gates":
            return [Heading("What stops each task", 2), *verdicts.details(found.verdicts)]
        case "outlook":
            return [Heading("The forecast, as on the sheet", 2), *outlook.forecasts(found.forecasts)]
    return []


def _trust(report: Report) -> list[Block]:
    lines = health.trust(report.body) if isinstance(report.body, Month) else []
    if report.log is None:
        lines.append("No log was given: the figures come from the sheet.")
    else:
        rows, *reasons = evidence.rows_read(report.log.accounting)
        lines += [f"In the whole log, {rows}", *reasons, *report.log.warnings, *report.log.assumptions]
    lines.append(f"Made by loopcalc {report.versions['loopcalc']}. Prices: {report.versions['prices']}.")
    files = [f"{digest[:16]}  {name}" for name, digest in report.inputs]
    if len(files) > MAX_FILES:
        files[MAX_FILES:] = [f"and {some(len(files) - MAX_FILES, 'more file')}"]
    return [
        Heading("Can this be trusted?", 2),
        Bullets(lines),
        Text("Input files, by the start of their SHA-256; report.json has each in full:", "note"),
        Text("\n".join(files), "code"),
    ]


def section(report: Report, name: str) -> list[Block]:
    """Empty for a section that only a month has."""
    if name not in SECTIONS:
        raise InputError(f"A report has no section named {name}.{did_you_mean(name, SECTIONS)}")
    if name == "trust":
        return _trust(report)
    return MONTHLY[name](report.body) if isinstance(report.body, Month) else _prospect(report.body, name)


def whole(report: Report) -> list[Block]:
    return [block for name in SECTIONS for block in section(report, name)]
