"""One task in play: what happens in its runs, how sure we are of that, and what is billed for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from loopcalc.model.evidence import Evidence, Inputs
from loopcalc.model.exits import Clock
from loopcalc.model.outcome import Outcome
from loopcalc.model.runs import RunTable
from loopcalc.model.task import Task
from loopcalc.notes import Note
from loopcalc.planning import burst, ways_out
from loopcalc.planning.billing import Billing
from loopcalc.planning.uncertainty import Uncertainty

LIMITS = {"evaluator_agreement", "min_agreement", "tolerated_latency_ms", "monthly_budget_usd"}
VOLUMES = ("monthly_volume", "monthly_volume_p05", "monthly_volume_p95")
OUTSIDE_THE_RUN = {*LIMITS, *VOLUMES, "bypass_cost_usd", "hand_over_at_budget", "basis", "burst_items", *burst.LIMITS}


def _outcome(table: RunTable, task: Task) -> Outcome:
    return Outcome.of(table, task.max_attempts, Clock.of(task), task.on_unpassed == "deliver_last")


@dataclass(frozen=True, eq=False)
class Loop:
    """It holds a table of some megabytes, so keep ``Inputs`` and make loops one at a time."""

    task: Task
    """With its blank exits filled in."""
    evidence: Evidence
    outcome: Outcome
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, task: Task, evidence: Evidence, rows: int | None = None) -> "Loop":
        """``rows`` asks for a smaller table than full accuracy needs."""
        task, assumed = evidence.with_exits(task)
        table = ways_out.table_of(task, evidence, rows)
        return cls(
            task,
            evidence,
            _outcome(table, task),
            (*(each.note for each in evidence.doubts), *evidence.notes, *assumed, *table.notes),
        )

    def what_if(self, rows: int | None = None, /, **changes: Any) -> "Loop":
        """The loop with these columns changed. Only what depends on them is worked out again."""
        task = self.task.what_if(**changes)
        unscreened = () if task.admitted_pass_rates else ("admit_share",)
        if changes.keys() <= {*OUTSIDE_THE_RUN, *unscreened}:
            return replace(self, task=task)
        if changes.keys() == {"time_budget_ms"}:
            return replace(self, task=task, outcome=_outcome(self.table, task))
        return Loop.of(task, self.evidence, rows)

    def capped(self, cap: int) -> "Loop":
        """The same runs, stopped at a lower cap."""
        return replace(self, task=self.task.what_if(max_attempts=cap), outcome=self.outcome.capped(cap))

    @property
    def table(self) -> RunTable:
        return self.outcome.table

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.outcome, self.task.guess_factor, self.evidence.doubts)

    @cached_property
    def billing(self) -> Billing:
        return Billing(self.task, self.outcome, self.uncertainty)


def loops(inputs: Inputs) -> Iterator[Loop]:
    return (Loop.of(task, evidence) for task, evidence in inputs)
