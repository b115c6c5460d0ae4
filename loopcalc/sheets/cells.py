"""Cells as people type them: ``88%``, ``$1,200``, ``1.234,5``, ``TRUE``.

Each parser raises ``ValueError`` with a message that can follow the cell's position.
"""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

BLANK = frozenset({"", "-", "\u2013", "\u2014", "?", "n/a", "na", "nan", "null", "tbd", "unknown"})
YES = frozenset({"yes", "y", "true", "t", "1", "1.0", "pass", "passed", "ja", "wahr", "oui", "vrai", "はい"})
NO = frozenset({"no", "n", "false", "f", "0", "0.0", "fail", "failed", "nein", "falsch", "non", "faux", "いいえ"})

# For each kind of quantity, what a unit typed beside the number multiplies it by.
UNITS: dict[str, dict[str, str]] = {
    "share": {"%": "0.01"},
    "usd": {"$": "1", "us$": "1", "usd": "1"},
    "ms": {"ms": "1", "s": "1000", "sec": "1000", "min": "60000", "h": "3600000"},
    "count": {"k": "1000", "tokens": "1"},
    "number": {},
}

_QUANTITY = re.compile(r"([+-]?)(\$|us\$|usd|[€£¥])? ?([+-]?[.,]?\d(?:[\d.,' ]*\d)?\.?)(e[+-]?\d{1,3})? ?(\D*)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}


def folded(text: str) -> str:
    """Text without the differences that nobody means: case, width, minus signs and spacing."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    return " ".join(text.casefold().split())


def identifier(text: str) -> str:
    """A header or a keyword as this package spells it: ``Budget (USD)`` is ``budget_usd``."""
    return re.sub(r"[\W_]+", "_", folded(text)).strip("_")


def is_blank(text: str) -> bool:
    return folded(text) in BLANK


def _marks(digits: str) -> list[str]:
    """The decimal marks under which these digits are a number."""
    return [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits)]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: ``0,88`` proves a comma, ``1,200`` nothing."""
    found = (_QUANTITY.fullmatch(folded(cell)) for cell in cells if "." in cell or "," in cell)
    possible = (_marks(match[3]) for match in found if match)
    return {marks[0] for marks in possible if len(marks) == 1}


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that these cells prove, else the custom beside this separator; None if that leaves it open."""
    marks = decimal_marks(cells) or ({"."} if separator in (",", "") else set())
    return marks.pop() if len(marks) == 1 else None


def number(text: str, kind: str = "number", mark: str | None = ".", whole_expected: bool = False) -> float:
    """The number in a cell. ``mark`` is the file's decimal mark, or None if that is not known."""
    match = _QUANTITY.fullmatch(folded(text))
    marks = _marks(match[3]) if match else []
    if not match or not marks:
        raise ValueError(f"{text!r} is not a number.")
    sign, before, digits, exponent, after = match.groups("")
    units = {"": "1", **UNITS[kind]}
    if (before and after) or (unit := before or after) not in units:
        allowed = f" or with {', '.join(UNITS[kind])}" if UNITS[kind] else ""
        raise ValueError(f"{text!r} has a unit that does not fit here. Write the number alone{allowed}.")
    if _EITHER.fullmatch(digits):
        # Nobody means three decimals of an item or a millisecond, whatever the rest of the file does.
        if mark is None or (whole_expected and mark in digits and not unit):
            whole = re.sub("[.,]", "", digits)
            raise ValueError(f"{text!r} could be a fraction or {whole}. Write {whole}, or {digits}0 for the fraction.")
        marks = [mark]
    plain = re.sub(rf"[^\d{marks[0]}+-]", "", digits).replace(",", ".")
    return float(Decimal(plain + exponent) * Decimal(units[unit]) * (-1 if sign == "-" else 1))


def amount(text: str, mark: str) -> float:
    """The number in a cell, whatever its unit; NaN if there is none."""
    for kind in UNITS:
        with contextlib.suppress(ValueError):
            return number(text, kind, mark)
    return math.nan


def unambiguous(digits: str) -> str:
    """A fraction written so that it cannot be taken for thousands: 1.234 becomes 1.2340."""
    return digits + "0" if _EITHER.fullmatch(digits) else digits


def numbers(text: str, kind: str, mark: str | None = ".") -> tuple[float, ...]:
    """A list in one cell, such as ``0.6 0.4``, ``60%, 40%``, ``0,6 0,4`` or ``[0.6,0.4]``."""
    plain = folded(text).strip("[]() ").replace(" %", "%")
    parts = re.split(r",? +|[;/|] *", plain)
    if len(parts) == 1 and kind == "count" and _EITHER.fullmatch(plain):
        raise ValueError(f"{text!r} could be one count or two. Put a space between counts, and nothing inside one.")
    if len(parts) == 1 and (kind == "count" or not _marks(plain.removesuffix("%"))):
        parts = plain.split(",")
    return tuple(number(part, kind, mark) for part in parts)


def flag(text: str) -> bool:
    word = folded(text)
    if word not in YES | NO:
        if word[:1].isdigit() and word[-1].isdigit() and (value := amount(word, ".")) in (0, 1):
            return value == 1
        raise ValueError(f"{text!r} is neither yes nor no.")
    return word in YES
