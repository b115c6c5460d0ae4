"""A task together with what has been measured about it, and the table of runs that they give."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from loopcalc.errors import InputError
from loopcalc.model import guessed, selection
from loopcalc.model.attempts import Attempts
from loopcalc.model.costs import Pricing
from loopcalc.model.exits import with_profile
from loopcalc.model.judge import JudgeError, Labels
from loopcalc.model.log import Log
from loopcalc.model.logged import logged_table
from loopcalc.model.prices import Prices
from loopcalc.model.runs import Attempt, Bound, Runs, Table, or_nan
from loopcalc.model.task import MOST_ATTEMPTS, Task
from loopcalc.spreadsheet import from_text


def name_key(name: str) -> str:
    """Task names match across files whatever their case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", from_text(name)).casefold().split())


@dataclass(frozen=True, eq=False)
class Case:
    task: Task
    """As on the sheet."""
    pricing: Pricing
    logged: Attempts | None = None
    labels: Labels | None = None
    coverage: float = 1.0
    notes: tuple[str, ...] = ()

    def replace(self, **changes: Any) -> "Case":
        return replace(self, task=self.task.replace(**changes))

    def with_runs(self, logged: Attempts) -> "Case":
        if not len(logged.run):
            return replace(self, logged=None)
        recent, changed = selection.since_model_change(logged)
        if changed is None:
            return replace(self, logged=logged)
        day = datetime.fromtimestamp(changed, UTC).date()
        note = f"The model changed on {day}, so only the {recent.run[-1] + 1:,} runs since then are used."
        return replace(self, logged=recent, notes=(note,))

    def thinned(self, most: int) -> "Case":
        """The case on a sample of its runs, for sliders and searches."""
        if self.logged is None or (sample := selection.thinned(self.logged, most)) is self.logged:
            return self
        coverage = len(np.unique(sample.input)) / len(np.unique(self.logged.input))
        note = f"This view uses {most:,} of the {self.logged.run[-1] + 1:,} runs; commands and reports use all."
        return replace(self, logged=sample, coverage=self.coverage * coverage, notes=(*self.notes, note))

    def settled(self) -> tuple[Task, tuple[str, ...]]:
        """The task with its blank exits filled in, and a note on each assumption."""
        task, notes = with_profile(self.task), self.notes
        if self.task.risk and (filled := sorted(task.given().keys() - self.task.given().keys())):
            values = ", ".join(f"{name} {getattr(task, name)}".removesuffix(".0") for name in filled)
            notes += (f"Assumed from the risk {self.task.risk}: {values}.",)
        if task.evaluate != "inline":
            return task.replace(max_attempts=1, on_unpassed="deliver_last"), notes
        if task.max_attempts is None and self.logged is not None:
            cap = min(int(self.logged.attempt.max()), MOST_ATTEMPTS)
            return task.replace(max_attempts=cap), (
                *notes,
                f"The sheet has no max_attempts; {cap} is the log's most.",
            )
        return task, notes

    @property
    def judge(self) -> JudgeError:
        if self.labels is not None and any(self.labels.counts()):
            measured = JudgeError.measured(self.labels)
            if not np.isnan(measured.false_pass + measured.false_fail) or self.task.false_pass_rate is None:
                return measured
        return JudgeError(or_nan(self.task.false_pass_rate), or_nan(self.task.false_fail_rate))

    def table(self, task: Task, rows: int | None = None) -> Table:
        """The runs of the settled task, up to its cap."""
        cap = task.max_attempts or 1
        if task.evaluate != "inline":
            free = {"evaluation_cost_usd": 0} if task.evaluate == "never" else {}
            task = task.replace(evaluation_p50_ms=0, evaluation_p95_ms=0, **free)
        rows = rows or guessed.rows_for(task, cap)
        if self.logged is None:
            table = guessed.guessed_table(task, cap, self.judge, self.pricing, rows)
        else:
            table = logged_table(task, cap, self.logged, self.judge, self.pricing, rows)
        if table.sample and self.coverage < 1:
            table = replace(table, sample=replace(table.sample, coverage=self.coverage))
        return _with_ways_out(table, task)


def _with_ways_out(table: Table, task: Task) -> Table:
    """The inputs that change any table alike, whether it was guessed or logged."""
    waited = task.time_factor * (task.evaluate == "inline")
    paid = float(task.evaluate != "never")

    def changed(attempt: Attempt) -> Attempt:
        unspared = 1 - task.precheck_share * (1 - attempt.passes)
        return replace(
            attempt,
            generation_ms=attempt.generation_ms * task.time_factor,
            evaluation_ms=attempt.evaluation_ms * waited if waited else 0.0,
            generation_usd=attempt.generation_usd * task.price_factor,
            evaluation_usd=attempt.evaluation_usd * unspared if paid else 0.0,
        )

    def all_changed(runs: Runs) -> Runs:
        return Runs(tuple(map(changed, runs.attempts)), runs.share * (1 - task.cache_hit_share))

    if (task.time_factor, waited, task.price_factor, task.precheck_share, task.cache_hit_share) == (
        1,
        1,
        1,
        0,
        0,
    ):
        return table
    parts = [all_changed(runs) for runs in table.parts]
    if task.cache_hit_share:
        # A hit returns what the loop gave that item before: the same result, for no time and no money.
        free = {"generation_ms": 0.0, "evaluation_ms": 0.0, "generation_usd": 0.0, "evaluation_usd": 0.0}
        for runs in table.parts:
            hits = tuple(replace(attempt, **free) for attempt in runs.attempts)  # type: ignore[arg-type]
            parts.append(Runs(hits, runs.share * task.cache_hit_share))
    bounds = tuple(
        Bound(
            each.generation_ms * task.time_factor,
            each.evaluation_ms * waited if waited else 0.0,
            each.generation_usd * task.price_factor,
            each.evaluation_usd if paid else 0.0,
        )
        for each in table.bounds
    )
    return replace(table, parts=tuple(parts), bounds=bounds, longest=all_changed(table.longest))


def cases(
    tasks: Iterable[Task], log: Log | None = None, labels: Sequence[Labels] = (), prices: Prices | None = None
) -> list[Case]:
    """Each task with its part of the log and of the labels."""
    tasks = list(tasks)
    if len(tasks) > 1 and any(each.task is None for each in labels):
        raise InputError("The labels have no task column, and the sheet has several tasks. Add that column.")
    pricing = Pricing(prices or (log.prices if log else Prices()))
    labelled = {each.task and name_key(each.task): each for each in labels}
    found = []
    for task, name in zip(tasks, logged_names(tasks, log.tasks if log else ()), strict=True):
        case = Case(task, pricing, labels=labelled.get(name_key(task.task), labelled.get(None)))
        if log is not None and name is not None:
            case = case.with_runs(log.attempts(name))
        absent = {
            "log has no runs": log is not None and name is None,
            "labels have no rows": labels and not case.labels,
        }
        notes = (f"The {what} of this task, so the sheet's guesses stand." for what, lacks in absent.items() if lacks)
        found.append(replace(case, notes=(*case.notes, *notes)))
    return found


def logged_names(tasks: Sequence[Task], names: Iterable[str]) -> list[str | None]:
    """What a log with these names calls each task."""
    exact = set(names)
    loose = {name_key(name): name for name in sorted(exact)}
    return [task.task if task.task in exact else loose.get(name_key(task.task)) for task in tasks]
