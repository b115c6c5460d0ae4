"""One task in play: what happens in its runs, how sure we are of that, and what is billed for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from loopcalc.model.agent import is_agent
from loopcalc.model.evidence import Evidence, Inputs
from loopcalc.model.exits import Clock
from loopcalc.model.guessed import widest
from loopcalc.model.outcome import Outcome
from loopcalc.model.replay import Replay
from loopcalc.model.runs import QUICK_ROWS, SMALL_ROWS, RunTable
from loopcalc.model.task import Task
from loopcalc.notes import Doubt, Kind, Note
from loopcalc.planning import burst, ways_out
from loopcalc.planning.billing import Billing
from loopcalc.planning.uncertainty import Uncertainty
from loopcalc.progress import counted

LIMIT_COLUMNS = ("evaluator_agreement", "min_agreement", "tolerated_latency_ms", "monthly_budget_usd")
VOLUMES = ("monthly_volume", "monthly_volume_p05", "monthly_volume_p95")
OUTSIDE_THE_RUN = {
    *LIMIT_COLUMNS,
    *VOLUMES,
    *burst.LIMITS,
    "burst_items",
    "bypass_cost_usd",
    "hand_over_at_budget",
    "basis",
}
_BLANK = dict.fromkeys(OUTSIDE_THE_RUN)
NARROW_SIGMA = 1.2
"""About a p95 of seven times the p50. A sum of such lognormals has its p95 well under the sum of their p95s."""


@lru_cache(maxsize=4)
def _runs(task: Task, evidence: Evidence, rows: int | None) -> Uncertainty:
    """What happens in a run, and how sure that is. A table takes megabytes, so only the last few are kept."""
    table = ways_out.table_of(task, evidence, rows)
    outcome = Outcome(table, task.max_attempts, Clock.of(task), task.on_unpassed == "deliver_last")
    return Uncertainty(outcome, task.guess_factor, evidence.doubts)


@lru_cache(maxsize=1)
def _each_cap(task: Task, evidence: Evidence) -> list[Uncertainty]:
    """Kept apart from the other tables, which a search would push it out with."""
    top = _runs(task, evidence, SMALL_ROWS)
    return [replace(top, outcome=top.outcome.capped(cap)) for cap in range(1, task.cap + 1)]


def _in_the_run(task: Task) -> Task:
    """Without the columns that leave its runs as they are."""
    return task.what_if(**_BLANK, **{} if task.admitted_pass_rates else {"admit_share": 1.0})


def forget_tables() -> None:
    """The tables that are kept also keep their log in memory."""
    for kept in (_runs, _each_cap, ways_out.plain_table, Replay.of):
        kept.cache_clear()


def _needs_no_times(task: Task, evidence: Evidence) -> bool:
    """Whether the formulas for the ceilings decide the gates, so that any table of runs would do."""
    measured = evidence.logged is not None or task.passed_on_attempt or task.basis not in (None, "ceiling")
    waits = task.time_budget_ms or task.wait_rate or task.batch or task.samples_per_attempt > 1
    return not (measured or waits or is_agent(task) or widest(task) > NARROW_SIGMA)


@dataclass(frozen=True, eq=False)
class Loop:
    """It holds a table of some megabytes, so keep ``Inputs`` and make loops one at a time."""

    task: Task
    """With its blank exits filled in."""
    evidence: Evidence
    uncertainty: Uncertainty
    assumed: tuple[Note, ...]
    rows: int | None

    @classmethod
    def of(cls, task: Task, evidence: Evidence, rows: int | None = None, gates_only: bool = False) -> Loop:
        """``rows`` asks for a smaller table than full accuracy needs. The gates often need hardly any."""
        task, assumed = evidence.with_exits(task)
        rows = QUICK_ROWS if gates_only and _needs_no_times(task, evidence) else rows
        return cls(task, evidence, _runs(_in_the_run(task), evidence, rows), assumed, rows)

    @classmethod
    def under_each_cap(cls, task: Task, evidence: Evidence) -> Iterator[Loop]:
        """On a small table, from a cap of 1 to the task's own."""
        task, assumed = evidence.with_exits(task)
        for cap, runs in enumerate(_each_cap(_in_the_run(task), evidence), 1):
            yield cls(task.what_if(max_attempts=cap), evidence, runs, assumed, SMALL_ROWS)
            # The waits of so many caps would take much memory, and their p95 is kept anyway.
            vars(runs.outcome).pop("wait", None)

    def what_if(self, rows: int | None = None, gates_only: bool = False, /, **changes: Any) -> Loop:
        """The loop with these columns changed."""
        if changes.keys() <= OUTSIDE_THE_RUN:
            return replace(self, task=self.task.what_if(**changes))
        return Loop.of(self.task.what_if(**changes), self.evidence, rows, gates_only)

    def capped(self, cap: int) -> Loop:
        """The same runs, stopped at a lower cap."""
        return self._with(self.task.what_if(max_attempts=cap), self.outcome.capped(cap))

    def clocked(self, ms: float | None) -> Loop:
        """The same runs under another clock."""
        task = self.task.what_if(time_budget_ms=ms)
        return self._with(task, self.outcome.clocked(Clock.of(task)))

    def _with(self, task: Task, outcome: Outcome) -> Loop:
        return Loop(task, self.evidence, replace(self.uncertainty, outcome=outcome), self.assumed, self.rows)

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """Those about the volume can turn a gate, but are in no range: every figure is for the task's own volume."""
        volume = self.evidence.volume
        return self.evidence.doubts + (volume.doubts_about(self.task) if volume else ())

    @property
    def warnings(self) -> tuple[Note, ...]:
        return tuple(each.note for each in self.doubts)

    @property
    def notes(self) -> tuple[Note, ...]:
        admitted = [Note(Kind.PART_ADMITTED, share=self.task.admit_share)] * (self.task.admit_share < 1)
        return *self.warnings, *admitted, *self.evidence.notes, *self.assumed, *self.table.notes

    @property
    def outcome(self) -> Outcome:
        return self.uncertainty.outcome

    @property
    def table(self) -> RunTable:
        return self.outcome.table

    @cached_property
    def billing(self) -> Billing:
        return Billing(self.task, self.uncertainty)


def loops(inputs: Inputs) -> Iterator[Loop]:
    return (Loop.of(task, evidence) for task, evidence in counted(inputs))
