"""A report's sections, by name, so that a notebook can reorder or drop them."""

from loopcalc import words
from loopcalc.analysis.report import Prospect, Report
from loopcalc.analysis.statement import Statement
from loopcalc.errors import InputError, did_you_mean
from loopcalc.views.blocks import Block, Bullets, Heading, Text, Tiles
from loopcalc.views.pages import choices, evidence, monthly, outlook, verdicts
from loopcalc.words import usd

SECTIONS = ("summary", "variance", "actions", "gates", "exits", "outlook", "trust")


def _prospect(found: Prospect, name: str) -> list[Block]:
    total, planned = found.forecasts.total, found.plan.total.monthly_cost_usd
    tiles = [
        (
            "Every task as on the sheet",
            usd(total.monthly_cost_usd.expected),
            f"a month; 90% range {outlook.span(total.monthly_cost_usd)}",
        ),
        (
            "Its ceiling",
            usd(total.max_monthly_cost_usd),
            f"if every run used every attempt; budgets {usd(total.monthly_budget_usd)}",
        ),
        ("As recommended", usd(planned.expected), f"a month; 90% range {outlook.span(planned)}"),
    ]
    match name:
        case "summary":
            return [
                Heading("Which tasks deserve a loop", 1),
                verdicts.tally(found.verdicts),
                Tiles(tiles),
                verdicts.matrix(found.verdicts),
                verdicts.KEY,
            ]
        case "actions":
            return [Heading("What to run", 2), *choices.plan(found.plan)]
        case "gates":
            return [Heading("What stops each task", 2), *verdicts.verdicts(found.verdicts)[3:]]
        case "outlook":
            return [Heading("The forecast, as on the sheet", 2), *outlook.forecasts(found.forecasts)]
    return []


def _trust(report: Report) -> list[Block]:
    if report.log is None:
        lines = ["No log was given: the figures come from the sheet."]
    elif isinstance(report.body, Statement):
        lines = monthly.trust(report.body, report.log.accounting)
    else:
        lines = [*evidence.rows_read(report.log.accounting), *report.log.assumptions]
    made = f"Made by loopcalc {report.versions['loopcalc']}. Prices: {report.versions['prices']}."
    shown = [f"{digest[:16]}  {name}" for name, digest in report.inputs[:12]]
    more = [f"and {words.some(len(report.inputs) - len(shown), 'more file')}"] * (
        len(report.inputs) > len(shown)
    )
    return [
        Heading("Can this be trusted?", 2),
        Bullets([*lines, made]),
        Text("Input files, by the start of their SHA-256; report.json has each in full:", "note"),
        Text("\n".join(shown + more), "code"),
    ]


def section(report: Report, name: str) -> list[Block]:
    """Empty for a section that only a month has."""
    if name not in SECTIONS:
        raise InputError(f"A report has no section named {name}.{did_you_mean(name, SECTIONS)}")
    if name == "trust":
        return _trust(report)
    blocks: list[Block] = (
        getattr(monthly, name)(report.body)
        if isinstance(report.body, Statement)
        else _prospect(report.body, name)
    )
    return blocks
