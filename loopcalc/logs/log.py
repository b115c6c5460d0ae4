"""A log that has been read: one table of calls, whatever format it came in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loopcalc import formatting
from loopcalc.errors import InputError, did_you_mean
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import Prices
from loopcalc.notes import Doubt, Kind, Note
from loopcalc.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from loopcalc.logs.database import Database

UNNAMED = "unnamed"
"""The task of calls that nothing names."""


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
    """Calls that never ended."""
    unpriced: int = 0
    reasons: tuple[Reason, ...] = ()


class Totals(Result):
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    """Of the priced calls, so a lower bound where some are unpriced."""
    unpriced_calls: int
    failed_calls: int


class Reading(NamedTuple):
    """How a task's verdicts are read."""

    needed: float
    """The share of an attempt's votes that passes it."""
    of_run: bool
    """Whether each row has its run's outcome, so that only the last attempt can have passed."""


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged calls, counted once and priced. ``read_log`` makes one."""

    accounting: Accounting
    totals: Totals
    task_totals: Mapping[str, Totals]
    """Also of the trace names that hold no loop."""
    assumptions: tuple[Note, ...]
    doubts: tuple[Doubt, ...]
    files: tuple[Path, ...]
    prices: Prices
    readings: Mapping[str, Reading]
    under: Callable[[Prices], Log]
    """The same calls under other prices."""
    _attempts: Mapping[str, LoggedRuns]
    _database: Database
    _on_day: Callable[[datetime], Database]
    _lock: Lock = field(default_factory=Lock)

    def __repr__(self) -> str:
        return f"Log({formatting.some(self.accounting.read, 'row')} of {formatting.some(len(self.tasks), 'task')})"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that have at least one run."""
        return tuple(self._attempts)

    @cached_property
    def end_s(self) -> float:
        """When its last run began, in seconds since 1970; NaN without times."""
        return float(
            np.fmax.reduce([np.fmax.reduce(each.started_s) for each in self._attempts.values()], initial=np.nan)
        )

    def attempts(self, task: str) -> LoggedRuns:
        if task not in self._attempts:
            raise InputError(f"The log has no task named {task}.{did_you_mean(task, self.tasks)}")
        return self._attempts[task]

    def priced_on(self, day: datetime) -> Log:
        """With ``calls`` at the prices of this day."""
        database = self._on_day(day)
        return self if database is self._database else replace(self, _database=database)

    def query(self, sql: str, params: Sequence[object] | Mapping[str, object] = ()) -> pd.DataFrame:
        """Run DuckDB SQL over ``calls``, which has a row per call or verdict.

        ``cost_usd`` is a DECIMAL, so that its sums do not depend on the order of the rows.
        """
        with self._lock:
            return self._database.connection.execute(sql, params).df()

    def records(self, sql: str) -> list[dict[str, Any]]:
        """As ``query``, without waiting for pandas to be imported."""
        with self._lock:
            return self._database.records(sql)

    def doubts_of(self, task: str | None) -> tuple[Doubt, ...]:
        return tuple(doubt for doubt in self.doubts if doubt.task in (None, task))

    @property
    def warnings(self) -> tuple[Note, ...]:
        """Each doubt once, after the tasks that it concerns."""
        tasks: dict[Note, list[str]] = {}
        for doubt in self.doubts:
            tasks.setdefault(doubt.note, []).extend(filter(None, [doubt.task]))
        return tuple(Note(Kind.OF_TASKS, tasks=names, note=note) if names else note for note, names in tasks.items())
