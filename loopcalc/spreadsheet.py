"""Keeps text in a CSV from being run as a formula by the spreadsheet that opens it."""

import re

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def from_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
