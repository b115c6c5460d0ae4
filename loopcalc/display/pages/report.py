"""A report's sections, by name, so that a notebook can reorder or drop them."""

from loopcalc.display.blocks import Block, Bullets, Heading, Text
from loopcalc.display.pages import evidence, health, money, prospect
from loopcalc.errors import InputError, did_you_mean
from loopcalc.formatting import some
from loopcalc.reporting.figures import Report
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
    if name in ("gates", "exits") and isinstance(report.body, Month) and not report.body.tasks:
        return []
    if name == "trust":
        return _trust(report)
    return (
        MONTHLY[name](report.body)
        if isinstance(report.body, Month)
        else prospect.SECTIONS.get(name, lambda _: [])(report.body)
    )


def whole(report: Report) -> list[Block]:
    return [block for name in SECTIONS for block in section(report, name)]
