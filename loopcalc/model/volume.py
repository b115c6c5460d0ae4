"""The runs a month that a log shows, and the doubts about them."""

import math
from typing import NamedTuple

import numpy as np

from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import DAY_S
from loopcalc.model.runs import Ints
from loopcalc.model.steady import steady_from
from loopcalc.model.task import Task
from loopcalc.notes import Doubt, Kind, Note

DAYS_IN_MONTH, MIN_DAYS = 30, 7
BUSIER = 1.1
BEYOND_LUCK = 3
"""In standard errors."""


class Volume(NamedTuple):
    runs: float
    """A month, at the rate of the last ``days``."""
    days: int
    earlier: Ints
    """The runs on each day of the month before those."""

    @classmethod
    def of(cls, logged: LoggedRuns, end_s: float) -> Volume | None:
        """From the last month of a log that ends at this time, or the week or more since its rate last changed."""
        days = np.floor(logged.started_s[logged.attempt == 1] / DAY_S)
        if np.isnan(days).any():
            return None
        daily = np.bincount((days - days.min()).astype(int), minlength=int(end_s // DAY_S - days.min()) + 1)
        steady = len(daily) - (steady_from(np.sqrt(daily), np.ones(len(daily))) or 0)
        seen = min(steady if steady >= MIN_DAYS else len(daily), DAYS_IN_MONTH)
        return cls(float(round(daily[-seen:].sum() * DAYS_IN_MONTH / seen)), seen, daily[:-seen][-DAYS_IN_MONTH:])

    def doubts(self) -> list[Doubt]:
        """A few days say little of a month. A volume that has moved may do so again, to twice or half."""
        if (off := MIN_DAYS / self.days) > 1:
            return [Doubt(Note(Kind.FEW_DAYS, days=self.days), None, 1 - 1 / off, off - 1)]
        if len(self.earlier) < 2 * MIN_DAYS or not (self.runs and self.earlier.any()):
            return []
        was = self.earlier.mean() * DAYS_IN_MONTH
        luck = math.sqrt(DAYS_IN_MONTH / (self.runs * self.days) + 1 / self.earlier.sum())
        if abs(math.log(self.runs / was)) <= max(math.log(BUSIER), BEYOND_LUCK * luck):
            return []
        change = min(max(self.runs / was, 0.5), 2) - 1
        return [Doubt(Note(Kind.VOLUME_IS_MOVING, was=was, now=self.runs), None, max(-change, 0), max(change, 0))]

    def doubts_about(self, task: Task) -> tuple[Doubt, ...]:
        """A log that is busier than the sheet, beyond noise, puts the sheet's volume in doubt."""
        if not task.monthly_volume or self.days < MIN_DAYS:
            return ()
        at_least = self.runs - 2 * math.sqrt(self.runs * DAYS_IN_MONTH / self.days)
        if at_least <= BUSIER * (task.monthly_volume_p95 or task.monthly_volume):
            return ()
        times = self.runs / task.monthly_volume
        note = Note(Kind.LOG_IS_BUSIER, logged=self.runs, days=self.days, volume=task.monthly_volume, times=times)
        # A sheet with a range of its own has said how far the volume may go.
        return (Doubt(note, higher=0.0 if task.monthly_volume_p95 else times - 1),)
