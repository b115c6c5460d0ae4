"""The user's own price file: negotiated rates and self-hosted models."""

from datetime import date
from typing import Any

from loopcalc.errors import InputError, did_you_mean
from loopcalc.model.prices import OwnPrice, Prices, rate
from loopcalc.model.usage import TIERS
from loopcalc.sheets import cells, dates
from loopcalc.sheets.table import StrPath, read_table

REQUIRED = ("model", "input_mtok", "output_mtok")
RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
COLUMNS = ("model", *RATES, "above_tokens", "from_date", "batch", "service_tier")


def as_prices(prices: Prices | StrPath | None) -> Prices | None:
    return prices if prices is None or isinstance(prices, Prices) else read_prices(prices)


def read_prices(path: StrPath) -> Prices:
    """Read your own prices, which come before those of genai-prices.

    Parameters
    ----------
    path
        A CSV or XLSX file of USD per million tokens.

    Returns
    -------
    Prices
        To pass as ``prices``, or to ask for a ``cost``.

    Examples
    --------
    >>> float(loopcalc.read_prices("data/prices.csv").cost("example-small", 1_000_000, 0))
    0.5
    """
    table = read_table(path, COLUMNS, REQUIRED)
    mark = table.decimal_mark((*RATES, "above_tokens"))
    day_first = dates.day_first(row.get("from_date", "") for _, row in table.rows)
    # A misspelt optional column would otherwise pass for one of the user's own, and its rate be lost.
    absent = [column for column in COLUMNS if column not in table.columns]
    problems = [
        f"{table.name}: {column} is not a column of a price file.{hint}"
        for column in table.columns
        if column not in COLUMNS and (hint := _near(column, absent))
    ]

    def parsed(column: str, text: str) -> Any:
        if column == "model":
            return text
        if column == "batch":
            return cells.flag(text)
        if column == "service_tier":
            if text.lower() not in TIERS:
                raise ValueError(f"{text} is not one of {', '.join(TIERS)}. Leave it empty for the usual rate.")
            return text.lower()
        if column == "from_date":
            return dates.moment(text, day_first).date()
        number = cells.number(text, "count" if column == "above_tokens" else "usd", mark)
        if not 0 <= number < 1e9:
            raise ValueError(f"{text} is outside 0 to 1,000,000,000.")
        return number

    prices: dict[tuple[str, date, str | None, float], tuple[int, OwnPrice]] = {}
    for number, row in table.rows:
        values, known = {}, len(problems)
        for column in COLUMNS:
            try:
                if not cells.is_blank(text := row.get(column, "")):
                    values[column] = parsed(column, text)
                elif column in REQUIRED:
                    raise ValueError("this is empty." + " Write 0 if it is free." * (column in RATES))
            except ValueError as error:
                problems.append(table.problem(number, column, error))
        if len(problems) > known:
            continue
        model, start, tier = values.pop("model"), values.pop("from_date", date.min), values.pop("service_tier", None)
        tier = "batch" if values.pop("batch", False) else tier
        price = OwnPrice(model, rate(**values), start, tier, tuple(name for name in RATES if name not in values))
        first, same = prices.setdefault((model.lower(), start, tier, price.rate.above_tokens), (number, price))
        if same.rate != price.rate:
            message = f"{model} has another price in row {first}. Give the later one a from_date."
            problems.append(table.problem(number, "model", message))
    problems = problems or [
        table.problem(number, "above_tokens", f"{price.model} also needs a row for shorter calls, from the same date.")
        for key, (number, price) in prices.items()
        if (*key[:3], 0) not in prices
    ]
    if problems:
        raise InputError(*problems)
    return Prices(
        tuple(price for _, price in prices.values()),
        table.name,
        tuple(name for name in table.columns if name and name not in COLUMNS),
    )


def _near(column: str, absent: list[str]) -> str:
    name = cells.identifier(column)
    suspect = any(word in name for word in ("tok", "cach", "from", "batch"))
    return did_you_mean(name, absent) if suspect else ""
