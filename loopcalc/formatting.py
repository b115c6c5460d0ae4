"""Figures as people read them, and text as a spreadsheet may hold it. None is "unknown" everywhere."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

UNKNOWN = "unknown"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def usd(value: float | None) -> str:
    """Cents from ten cents up, and three significant figures below that."""
    if value is None:
        return UNKNOWN
    size = abs(value)
    places = 2 if size >= 0.1 or size < 1e-9 else 2 - math.floor(math.log10(size))
    whole, _, fraction = f"{size:,.{places}f}".partition(".")
    return f"{'-' if value <= -1e-9 else ''}${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def cents(value: float | None) -> str:
    return UNKNOWN if value is None else f"{'-' if round(value, 2) < 0 else ''}${abs(value):,.2f}"


def signed(value: float | None) -> str:
    return ("+" if value is not None and round(value, 2) > 0 else "") + cents(value)


def four_figures(value: float) -> float:
    return float(f"{value:.4g}")


def typed(value: object) -> str:
    """A value as it is typed into a sheet."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return " ".join(map(typed, value))
    return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def ms(value: float | None, beside: float | None = None) -> str:
    """Beside another time, both take the smaller one's unit."""
    if value is None:
        return UNKNOWN
    if (size := min(abs(value), beside or math.inf)) < 100_000:
        return f"{value:,.0f} ms"
    return f"{value / 60_000:,.1f} min" if size < 7_200_000 else f"{value / 3_600_000:,.1f} h"


def rounded(value: float, step: float, up: bool) -> float:
    return (math.ceil(value / step - 1e-9) if up else math.floor(value / step + 1e-9)) * step


def ms_rounded(value: float, up: bool) -> str:
    """For a limit that has to hold as it is printed."""
    return ms(rounded(value, 1 if value < 100_000 else 6_000 if value < 7_200_000 else 360_000, up))


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value * 100:.1f}".removesuffix(".0") + "%"


def whole_parts(parts: Sequence[float], total: int | None = None) -> list[int]:
    """Rounded so that they sum to the total, by default their own rounded sum. The largest remainders go up."""
    exact = [round(part, 6) for part in parts]
    missing = (round(math.fsum(exact)) if total is None else total) - sum(map(math.floor, exact))
    order = sorted((at for at, part in enumerate(exact) if part), key=lambda at: -(exact[at] % 1)) or [0]
    each, extra = divmod(missing, len(order))
    return [math.floor(part) + each * (at in order) + (at in order[:extra]) for at, part in enumerate(exact)]


def in_cents(amounts: Sequence[float | None], total: float | None = None) -> list[float | None]:
    """Amounts that add up to their total as all are printed."""
    total = round(math.fsum(filter(None, amounts)) if total is None else total, 2)
    parts = whole_parts([100 * (usd or 0) for usd in amounts], round(100 * total))
    return [None if usd is None else part / 100 for usd, part in zip(amounts, parts, strict=True)]


def percents(shares: Mapping[str, float | None]) -> dict[str, str]:
    """Parts of a whole, which sum to it as they are printed."""
    parts = dict(zip(shares, whole_parts([1000 * (share or 0) for share in shares.values()]), strict=True))
    return {name: percent(None if share is None else parts[name] / 1000) for name, share in shares.items()}


def chance(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


def points(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value * 100:.1f}".removesuffix(".0") + " points"


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value):,}"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return count(value) if abs(value) >= 1000 else f"{value:.3g}"


def some(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'' if round(amount) == 1 else 's'}"


def listed(items: Iterable[str], most: int | None = None) -> str:
    """``a, b and c``; past ``most`` items, ``a, b and 7 more``."""
    names = list(items) or [""]
    if most and len(names) > most:
        names[most:] = [f"{len(names) - most:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def escape_formula(text: str) -> str:
    """Text for a CSV, which the spreadsheet that opens it will not run."""
    return "'" + text if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
