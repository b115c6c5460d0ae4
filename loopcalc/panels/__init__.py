"""The workbook, and each of its tabs alone. They take what the functions in ``loopcalc`` take."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from loopcalc import api
from loopcalc.logs.draft import draft
from loopcalc.panels.state import Files, State
from loopcalc.panels.tabs import TABS
from loopcalc.panels.window import Workbook
from loopcalc.sheets.prices import as_prices


def _panel(*names: str, opening: int = 0) -> Callable[..., Workbook]:
    def panel(
        tasks: api.Sheet = None,
        log: api.LogSource = None,
        *,
        labels: api.LabelSource = None,
        prices: api.PriceSource = None,
        start: str | None = None,
        budget: float | None = None,
    ) -> Workbook:
        """Sliders for one task at a time, beside the answer that they move.

        Parameters
        ----------
        tasks, log, labels, prices, budget
            As for ``loopcalc.plan``. Without a sheet, one is drafted from the log.
        start
            The name of the task to open on.

        Returns
        -------
        ipywidgets.VBox

        Examples
        --------
        >>> loopcalc.panels.workbook("data/tasks.csv", start="nightly summaries")
        Run this notebook to use the sliders.
        """
        read = None if log is None else api.read_log(log, prices=prices)
        rows = api.as_tasks(tasks, read)
        given = {"sheet": tasks, "log": read and read.files and read.files[0], "labels": labels, "prices": prices}
        called = {kind: Path(path).name for kind, path in given.items() if isinstance(path, str | PathLike)}
        called |= {"log": f"{len(read.files):,} files"} if read and len(read.files) > 1 else {}
        files = Files(read, api.as_labels(labels), as_prices(prices) or (read.prices if read else None), called)
        state = State(draft(read) if read and tasks is None else rows, files, start)
        state.budget = budget
        return Workbook(state, [TABS[name] for name in names], opening)

    return panel


workbook = _panel(*TABS, opening=1)
gates = _panel("gates")
forecast = _panel("forecast")
exits = _panel("exits")
judge = _panel("judge")
sensitivity = _panel("sensitivity")
policy = _panel("policy")
rescues = _panel("rescues")
compare = _panel("compare")
Budget = _panel("budget")
