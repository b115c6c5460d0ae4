"""A calendar month in a time zone, and a log's money cut at its days."""

import calendar
import itertools
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

from loopcalc.errors import InputError, did_you_mean
from loopcalc.logs.log import Log
from loopcalc.model.logged_runs import LoggedRuns

if TYPE_CHECKING:
    import pandas as pd

EARLIER_MONTHS = 11


@dataclass(frozen=True)
class Period:
    first: date
    zone: ZoneInfo

    @classmethod
    def named(cls, month: object, timezone: str) -> "Period":
        if not (match := re.fullmatch(r"([12]\d{3})-(0?[1-9]|1[0-2])", str(month).strip())):
            raise InputError(f"month: {month!r} is not a month. Write it as YYYY-MM, such as 2026-11.")
        zones = {name.lower(): name for name in available_timezones()}
        if timezone.lower() not in zones:
            near = did_you_mean(timezone, zones.values()) or " Write one such as Europe/Berlin."
            raise InputError(f"timezone: there is no zone named {timezone!r}.{near}")
        return cls(date(int(match[1]), int(match[2]), 1), ZoneInfo(zones[timezone.lower()]))

    @property
    def name(self) -> str:
        return f"{self.first:%Y-%m}"

    @property
    def days(self) -> int:
        return calendar.monthrange(self.first.year, self.first.month)[1]

    def shifted(self, months: int) -> "Period":
        year, month = divmod(self.first.year * 12 + self.first.month - 1 + months, 12)
        return Period(date(year, month + 1, 1), self.zone)

    def midnight(self, day: int) -> datetime:
        """The start of a day of the month, counted from 0."""
        return datetime.combine(self.first + timedelta(day), time(), self.zone).astimezone(UTC)

    @property
    def start(self) -> datetime:
        return self.midnight(0)

    @property
    def end(self) -> datetime:
        return self.midnight(self.days)

    def runs(self, logged: LoggedRuns, months: int = 1) -> LoggedRuns:
        """The runs that began in this month, or in this many months up to it."""
        start = self.shifted(1 - months).start.timestamp()
        return logged.where((logged.started_s >= start) & (logged.started_s < self.end.timestamp()))


@dataclass(frozen=True, eq=False)
class Ledger:
    """A call belongs to the day on which it started; one without a time, to its run's first."""

    log: Log
    period: Period

    @cached_property
    def _dated(self) -> str:
        own = "coalesce(started_at, ended_at)"
        if self.log.query(f"SELECT count(*) FROM calls WHERE is_call AND {own} IS NULL").iloc[0, 0]:
            own = f"coalesce({own}, min({own}) OVER (PARTITION BY task, run_id))"
        return f"(SELECT *, epoch({own}) AS moment FROM calls)"

    @cached_property
    def span(self) -> tuple[float, float, int, float]:
        """The first and last call's times, and the number and cost of the calls that have none."""
        found = self.log.query(
            "SELECT min(moment), max(moment), count_if(moment IS NULL), "
            f"coalesce(sum(cost_usd) FILTER (moment IS NULL), 0) FROM {self._dated} WHERE is_call"
        )
        first, last, undated, usd = found.fillna(0).to_numpy(dtype=float)[0]
        if not last:
            raise InputError("The log has no times (started_at or ended_at), so it cannot be cut into months.")
        return float(first), float(last), int(undated), float(usd)

    @cached_property
    def slots(self) -> "pd.DataFrame":
        """Calls and cost by slot: days of the month from 0, and earlier months from -1 down."""
        months = {-back: self.period.shifted(-back).start for back in range(1, EARLIER_MONTHS + 1)}
        edges = months | {day: self.period.midnight(day) for day in range(self.period.days)}
        found = self.log.query(
            f"""SELECT slot, count(*) AS calls, coalesce(sum(cost_usd), 0) AS usd, count_if(unpriced) AS unpriced
            FROM (SELECT moment, cost_usd, unpriced FROM {self._dated} WHERE is_call AND moment < $3) AS calls
            ASOF JOIN (SELECT unnest($1) AS slot, unnest($2::DOUBLE[]) AS edge) AS edges ON moment >= edge
            GROUP BY slot ORDER BY slot""",
            [list(edges), [edge.timestamp() for edge in edges.values()], self.period.end.timestamp()],
        )
        return found.set_index("slot")

    @cached_property
    def covered(self) -> range:
        """The days that the log speaks for. Quiet days at an end count if as many pass between calls."""
        first, last, _, _ = self.span
        active = [int(day) for day in self.slots.index if day >= 0]
        if not active:
            start, end = (datetime.fromtimestamp(moment, self.period.zone).date() for moment in (first, last))
            raise InputError(f"The log has no calls in {self.period.name}: it runs from {start} to {end}.")
        quiet = max((after - before - 1 for before, after in itertools.pairwise(active)), default=0)
        from_start = first < self.period.start.timestamp() or active[0] <= quiet
        to_end = last >= self.period.end.timestamp() or self.period.days - 1 - active[-1] <= quiet
        return range(0 if from_start else active[0], self.period.days if to_end else active[-1] + 1)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """The month's calls by task, attempt (0 outside a loop), stage and model."""
        return self._in_month(
            """coalesce(attempt, 0) AS attempt, stage, model, count(*) AS calls, count_if(unpriced) AS unpriced,
            count_if(NOT failed AND (input_tokens IS NULL OR output_tokens IS NULL)) AS uncounted,
            coalesce(sum(input_tokens), 0) AS input, coalesce(sum(output_tokens), 0) AS output,
            coalesce(sum(cache_read_tokens), 0) AS read, coalesce(sum(cache_write_tokens), 0) AS write,
            coalesce(sum(cost_usd), 0) AS usd""",
            "is_call",
        )

    @cached_property
    def attempts(self) -> "pd.DataFrame":
        """By task and attempt: how many were made in the month, and on how many items."""
        return self._in_month(
            "attempt, count(DISTINCT run_id) AS made, count(DISTINCT coalesce(item_id, run_id)) AS items",
            "attempt IS NOT NULL",
        )

    def _in_month(self, columns: str, condition: str) -> "pd.DataFrame":
        return self.log.query(
            f"SELECT coalesce(task, '') AS task, {columns} FROM {self._dated} "
            f"WHERE {condition} AND moment >= $1 AND moment < $2 GROUP BY ALL ORDER BY ALL",
            [self.period.start.timestamp(), self.period.end.timestamp()],
        )
