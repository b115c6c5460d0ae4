"""A log that has been read: one table of calls, whatever format it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loopcalc import formatting
from loopcalc.errors import InputError, did_you_mean
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import Prices
from loopcalc.notes import Note
from loopcalc.results import Result

if TYPE_CHECKING:
    import duckdb
    import pandas as pd


class Reason(Result):
    kind: str
    """The count of ``Accounting`` that these rows are a part of."""
    rows: int
    why: Note


class Accounting(Result):
    """What became of every row: ``read`` is ``used + duplicated + skipped``.

    The other counts are among the rows used.
    """

    read: int = 0
    used: int = 0
    duplicated: int = 0
    skipped: int = 0
    """Spans and scores that hold no call and no verdict."""
    outside_loop: int = 0
    unfinished: int = 0
    """Calls that never ended, and the rows of runs with an attempt missing."""
    unpriced: int = 0
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged calls, counted once and priced. ``read_log`` makes one."""

    accounting: Accounting
    assumptions: tuple[Note, ...]
    files: tuple[Path, ...]
    prices: Prices
    _attempts: Mapping[str, LoggedRuns]
    _database: "duckdb.DuckDBPyConnection"

    def __repr__(self) -> str:
        return f"Log({formatting.some(self.accounting.read, 'row')} of {formatting.some(len(self.tasks), 'task')})"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that have at least one run logged from its first attempt."""
        return tuple(self._attempts)

    def attempts(self, task: str) -> LoggedRuns:
        if task not in self._attempts:
            raise InputError(f"The log has no task named {task}.{did_you_mean(task, self.tasks)}")
        return self._attempts[task]

    def query(self, sql: str, params: Sequence[object] | Mapping[str, object] = ()) -> "pd.DataFrame":
        """Run DuckDB SQL over ``calls``, which has a row per call or verdict.

        ``cost_usd`` is a DECIMAL, so that its sums do not depend on the order of the rows.
        """
        with self._database.cursor() as cursor:
            return cursor.execute(sql, params).df()
