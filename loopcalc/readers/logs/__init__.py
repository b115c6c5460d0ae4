"""Logs and traces, in every format, as one table of calls.

``sources`` opens the files and ``mapping`` says which column is what. ``loading`` puts their rows into
DuckDB, by way of ``scans`` or, if a file needs mending, ``records``, ``picking`` and ``staging``;
``fields`` types and checks them and ``rows`` shapes them. ``duplicates``, ``traces``, ``calls`` and
``attempts`` then each take one step towards the ``Log``.
"""

from typing import Any

from loopcalc.model.log import Log
from loopcalc.model.prices import Prices
from loopcalc.readers.table import StrPath


def read_log(source: Any, *, mapping: StrPath | None = None, prices: Prices | StrPath | None = None) -> Log:
    """Read plain logs and traces, count each call once, and price it.

    Parameters
    ----------
    source
        A file, folder, glob, DataFrame or Arrow table, or a sequence of these.
    mapping
        A TOML file that says which column is what, or the name of a format. Known formats need none.
    prices
        Your own prices, or the file that holds them. genai-prices covers the other models.
    """
    # Imported here, so that only a command that reads a log waits for DuckDB.
    from loopcalc.readers.logs.loading import load
    from loopcalc.readers.logs.mapping import read_mapping
    from loopcalc.readers.prices import read_prices

    if not isinstance(prices, Prices):
        prices = Prices() if prices is None else read_prices(prices)
    return load(source, read_mapping(mapping), prices)
