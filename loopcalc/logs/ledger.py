"""A calendar month in a time zone, and a log's money cut at its days."""

import calendar
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
lazy import pandas as pd

from loopcalc.errors import InputError, did_you_mean
from loopcalc.logs.log import UNNAMED, Log
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import DAY_S
from loopcalc.model.runs import Floats, Ints
from loopcalc.notes import Doubt, Kind

EARLIER_MONTHS = 11
BUSY = 12
"""Silence is missing data if at least this many runs would have been expected in it."""


class Days(NamedTuple):
    """A figure for each day, from the first of the earliest month to the last of this one."""

    calls: Floats
    runs: Floats
    usd: Floats
    unpriced: Floats


@dataclass(frozen=True)
class Period:
    first: date
    zone: ZoneInfo

    @classmethod
    def named(cls, month: object, timezone: str) -> Period:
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

    def shifted(self, months: int) -> Period:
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
    stopped: bool = False
    """Whether spending caps stopped every task, so that the log's early end is no missing data."""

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
    def next_prices(self) -> Ledger:
        """The same calls at the prices of next month's first day."""
        log = self.log.priced_on(datetime.combine(self.period.shifted(1).first, time(), UTC))
        return self if log is self.log else Ledger(log, self.period)

    @cached_property
    def months(self) -> dict[str, slice]:
        """Each month's days, up to this one's."""
        periods = [self.period.shifted(-back) for back in range(EARLIER_MONTHS, -1, -1)]
        ends = itertools.accumulate(each.days for each in periods)
        return {each.name: slice(end - each.days, end) for each, end in zip(periods, ends, strict=True)}

    @property
    def month(self) -> slice:
        return self.months[self.period.name]

    def day(self, number: int) -> date:
        return self.period.first + timedelta(number - self.month.start)

    @cached_property
    def _edges(self) -> Floats:
        days = range(-self.month.start, self.period.days + 1)
        return np.array([self.period.midnight(day).timestamp() for day in days])

    def day_of(self, seconds: Floats) -> Ints:
        return np.searchsorted(self._edges, seconds, "right") - 1

    @cached_property
    def _by_day(self) -> pd.DataFrame:
        return self.log.query(
            f"""SELECT coalesce(task, '') AS task, day, count(*) AS calls,
                count(DISTINCT run_id) + count_if(run_id ISNULL) AS runs,
                coalesce(sum(cost_usd), 0) AS usd, count_if(unpriced) AS unpriced
            FROM (SELECT task, run_id, moment, cost_usd, unpriced FROM {self._dated} WHERE is_call AND moment < $2)
            ASOF JOIN (SELECT unnest($1::DOUBLE[]) AS edge, generate_subscripts($1, 1) - 1 AS day) ON moment >= edge
            GROUP BY ALL ORDER BY ALL""",
            [self._edges.tolist(), self._edges[-1]],
        )

    @cached_property
    def tasks(self) -> list[str]:
        """Those with a call in this month or an earlier one. Calls of no task have an empty name."""
        return list(self._by_day["task"].unique())

    @cached_property
    def names_tasks(self) -> bool:
        """If not, any call may be any task's."""
        return bool(set(self.tasks) - {"", UNNAMED})

    def days(self, tasks: Collection[str]) -> Days:
        own = self._by_day[self._by_day["task"].isin(tasks)]
        day = own["day"].to_numpy(np.int64)
        return Days(*(np.bincount(day, own[name].to_numpy(float), self.month.stop) * 1.0 for name in Days._fields))

    def doubts(self, task: str | None) -> list[Doubt]:
        """Those about what the task spent, but for amounts that are too large to be this month's."""
        of_forecasts = (Kind.IN_NO_RUN, Kind.MAY_HAVE_GIVEN_UP)
        own = [doubt for doubt in self.log.doubts_of(task) if doubt.note.kind not in of_forecasts]
        if task is None or task not in self.log.task_totals:
            return own
        whole, month = self.log.task_totals[task].cost_usd or 0, self.days([task]).usd[self.month].sum()
        return [doubt for doubt in own if doubt.lower * whole <= month]

    def price_change(self, task: str) -> float:
        """By what share next month's prices change the cost of this task's last day."""
        now, then = (ledger.days([task]).usd[self.month] for ledger in (self, self.next_prices))
        return float(then[now > 0][-1] / now[now > 0][-1] - 1) if now.any() else 0.0

    def _silences(self, runs: Floats, first: int, last: int) -> Iterator[range]:
        """Silent days between these two, where the same weekdays in the weeks on both sides were busy."""
        for before, after in itertools.pairwise([first - 1, *np.flatnonzero(runs).tolist(), last + 1]):
            silent, expected = range(max(before + 1, first), min(after, last + 1)), 0.0
            for day in silent:
                earlier = [each for each in range(day, first - 1, -7) if each <= before][:2]
                later = [each for each in range(day, last + 1, 7) if each >= after][:2]
                expected += min(runs[earlier + later], default=0)
            if expected >= BUSY:
                yield silent

    def _part_of(self, day: int, moment: float, before: bool) -> float:
        """The share of the other days' calls that came before this time of day, or after it."""
        others = self.log.query(
            f"SELECT avg(((moment - $1 + 400 * {DAY_S}) % {DAY_S} {'<=' if before else '>='} $3)::INTEGER) "
            f"FROM {self._dated} WHERE is_call AND (moment < $1 OR moment >= $2) AND abs(moment - $1) < 28 * {DAY_S}",
            [self._edges[day], self._edges[day + 1], moment - self._edges[day]],
        )
        return float(others.fillna(1).to_numpy(float)[0, 0])

    @cached_property
    def seen(self) -> Floats:
        """How much of each day the log speaks for. Quiet days at an end count if as many pass between calls."""
        runs, month, (start_s, end_s, _, _) = self.days(self.tasks).runs, self.month, self.span
        if not runs[month].any():
            start, end = (datetime.fromtimestamp(moment, self.period.zone).date() for moment in (start_s, end_s))
            raise InputError(f"The log has no calls in {self.period.name}: it runs from {start} to {end}.")
        begins, ends = self.day_of(np.array([start_s, end_s])).tolist()
        first, last, seen = max(begins, 0), min(ends, month.stop - 1), np.zeros(month.stop)
        seen[first : last + 1] = 1
        for silent in self._silences(runs, first, last):
            seen[silent] = 0
        active = np.flatnonzero(runs[month]) + month.start
        quiet = max((seen[before + 1 : after].sum() for before, after in itertools.pairwise(active)), default=0)
        seen[month.start : first] = first - month.start <= quiet
        seen[last + 1 :] = self.stopped or month.stop - 1 - last <= quiet
        usual = np.median(runs[active])
        for day, moment, before in ((begins, start_s, False), (ends, end_s, True)):
            if month.start <= day < month.stop and usual >= BUSY / 2 and not (before and self.stopped):
                part = max(self._part_of(day, moment, before), runs[day] / usual)
                seen[day] = part if usual * (1 - part) >= BUSY / 2 else 1
        return seen

    @property
    def share(self) -> float:
        """Of this month, that the log speaks for."""
        return float(self.seen[self.month].mean())

    @cached_property
    def cells(self) -> pd.DataFrame:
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
    def attempts(self) -> pd.DataFrame:
        """By task and attempt: how many were made in the month, and on how many items."""
        return self._in_month(
            "attempt, count(DISTINCT run_id) AS made, count(DISTINCT coalesce(item_id, run_id)) AS items",
            "attempt IS NOT NULL",
        )

    def _in_month(self, columns: str, condition: str) -> pd.DataFrame:
        return self.log.query(
            f"SELECT coalesce(task, '') AS task, {columns} FROM {self._dated} "
            f"WHERE {condition} AND moment >= $1 AND moment < $2 GROUP BY ALL ORDER BY ALL",
            [self.period.start.timestamp(), self.period.end.timestamp()],
        )
