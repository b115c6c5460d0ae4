"""Dates as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

lazy from dateutil import parser

from loopcalc.sheets import cells

_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.+Z-]+")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)(?!\d)")


def day_first(texts: Iterable[str]) -> bool | None:
    """The order that some date proves: 25/11/2026 proves the day first, 01/02/2026 nothing."""
    found = filter(None, map(_YEAR_LAST.search, texts))
    orders = {int(match[1]) > 12 for match in found if max(int(match[1]), int(match[3])) > 12}
    return orders.pop() if len(orders) == 1 else None


def moment(text: str, day_first: bool | None) -> datetime:
    """A date and time in UTC, which is also what a time without a zone is in."""
    if re.fullmatch(r"[3-7]\d{4}(\.\d+)?", text):
        return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(days=float(text))  # a spreadsheet's day number
    if _ISO.fullmatch(text):
        with suppress(ValueError, OverflowError):
            written = datetime.fromisoformat(text)
            return written.astimezone(UTC) if written.tzinfo else written.replace(tzinfo=UTC)
    plain = re.sub("[年月]", "-", cells.folded(text)).replace("日", " ").upper()
    # dateutil reads GMT+9 as POSIX does, nine hours behind.
    plain = re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \(.*\)$", "", plain)
    match = _YEAR_LAST.search(plain)
    if match and day_first is None:
        first, second = int(match[1]), int(match[3])
        if first != second and max(first, second) <= 12 and match[2] != ".":
            raise ValueError(f"{text!r} could have the day or the month first. Write it like 2026-11-30.")
        day_first = first > 12 or match[2] == "."
    try:
        # What the text leaves out is taken from the default, so two defaults reveal it.
        one, other = (
            parser.parse(plain, default=default, dayfirst=bool(match and day_first), tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one == other:
            return datetime.fromtimestamp(one.timestamp(), UTC)
    except ValueError, ArithmeticError:
        pass
    raise ValueError(f"{text!r} is not a date and time. Write it like 2026-11-30 14:05:00+09:00.")


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("names of zones are ambiguous")
    return offset or 0
