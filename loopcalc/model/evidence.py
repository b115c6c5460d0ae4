"""What has been measured about a task, and the table of runs that it gives together with the sheet's guesses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from loopcalc.model import costs, guessed
from loopcalc.model.costs import Pricing
from loopcalc.model.exits import with_profile
from loopcalc.model.judge import JudgeError, Labels
from loopcalc.model.ladders import Paired
from loopcalc.model.logged import logged_table
from loopcalc.model.logged_runs import MIN_RUNS_SINCE, LoggedRuns
from loopcalc.model.prices import DAY_S
from loopcalc.model.runs import QUICK_ROWS, Attempt, RunTable, mean
from loopcalc.model.samples import holds_samples, side_by_side
from loopcalc.model.stops import logged_cap, logged_exits, logged_min_gain
from loopcalc.model.task import MAX_ATTEMPTS, Task
from loopcalc.model.volume import BEYOND_LUCK, DAYS_IN_MONTH, Volume
from loopcalc.notes import Doubt, Kind, Note


@dataclass(frozen=True, eq=False)
class Evidence:
    pricing: Pricing
    logged: LoggedRuns | None = None
    labels: Labels | None = None
    coverage: float = 1.0
    """The share of the log's inputs that ``logged`` holds."""
    notes: tuple[Note, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    paired: Paired | None = None
    """Where several models ran on the same inputs. ``logged`` then has the runs of the first of them."""
    volume: Volume | None = None

    def priced_on(self, day: datetime) -> Evidence:
        return replace(self, pricing=replace(self.pricing, when=day))

    def with_runs(self, logged: LoggedRuns) -> Evidence:
        return self._with_current_runs(logged)._with_labels_in_mix()

    def _with_labels_in_mix(self) -> Evidence:
        """Labels with another share of passes than the log's were picked by verdict, which biases their rates."""
        if not (self.labels and self.logged) or not (judged := np.isfinite(self.logged.passed)).any():
            return self
        counts, passed = self.labels.counts(), self.logged.passed
        if not 0 < (own := sum(counts[:2]) / max(sum(counts), 1)) < 1:
            return self
        # A random sample may be of first attempts alone.
        shares = [mean(passed[rows]) for rows in (judged, judged & (self.logged.attempt == 1)) if rows.any()]
        usual = min(max(own, min(shares)), max(shares))
        luck = math.sqrt(usual * (1 - usual) * (1 / sum(counts) + 1 / judged.sum()))
        if not 0 < BEYOND_LUCK * luck < abs(own - usual):
            return self
        labels = self.labels.in_mix(shares[0])
        note = Note(Kind.LABELS_BY_VERDICT, own=own, usual=shares[0], used=len(labels.votes))
        return replace(self, labels=labels, doubts=(*self.doubts, Doubt(note)))

    def _with_current_runs(self, logged: LoggedRuns) -> Evidence:
        """With these runs or, if their model or their cost has changed, those since, once they are enough."""
        if not logged.runs:
            return replace(self, logged=None)
        if paired := Paired.of(logged):
            return replace(self, logged=paired.own_runs(0), paired=paired)
        found = replace(self, logged=logged)
        if swapped := logged.model_changed_at():
            enough = logged.where(logged.started_s >= swapped).runs >= MIN_RUNS_SINCE
            return (
                found._since(swapped, kind=Kind.MODEL_CHANGED)
                if enough
                else found._unless(swapped, kind=Kind.FEW_ON_NEW_MODEL)
            )
        if shifted := logged.priced_on(self.pricing.day).shifted_at():
            # Less than a month of dearer runs may be a passing spell.
            last_month = (logged.started_s.max() // DAY_S + 1 - DAYS_IN_MONTH) * DAY_S
            if (start := min(shifted, last_month)) > logged.started_s.min():
                found = found._since(start, kind=Kind.RUNS_CHANGED)
            return found._unless(shifted, kind=Kind.RUNS_CHANGED_LATELY) if shifted > start else found
        return found

    def _since(self, moment: float, kind: Kind) -> Evidence:
        """With only the runs from this moment on."""
        assert self.logged
        recent = self.logged.where(self.logged.started_s >= moment)
        note = Note(kind, day=datetime.fromtimestamp(moment, UTC).date(), runs=recent.runs)
        return replace(self, logged=recent, notes=(note,))

    def _unless(self, moment: float, kind: Kind) -> Evidence:
        """With the doubt that the runs from this moment on may be the ones that stand for next month."""
        assert self.logged
        every = self.logged.priced_on(self.pricing.day)
        recent = every.where(every.started_s >= moment)
        new, old = (float(np.nansum(each.stages.usd)) / each.runs for each in (recent, every))
        change = new / old - 1 if old else 0.0
        note = Note(kind, day=datetime.fromtimestamp(moment, UTC).date(), runs=recent.runs, new=new, old=old)
        return replace(self, doubts=(*self.doubts, Doubt(note, None, max(-change, 0), max(change, 0))))

    def with_volume(self, logged: LoggedRuns, end_s: float, in_use: bool = True) -> Evidence:
        """Its doubts count only where it is ``in_use``, for want of the sheet's."""
        volume = Volume.of(self.logged if self.paired and self.logged else logged, end_s)
        return replace(self, volume=volume, doubts=(*self.doubts, *(volume.doubts() if volume and in_use else ())))

    def thinned(self, max_runs: int) -> Evidence:
        """With a sample of the runs, for sliders and searches."""
        if self.logged is None or self.logged.runs <= max_runs or self.paired:
            return self
        sample = self.logged.thinned(max_runs)
        coverage = len(np.unique(sample.input)) / len(np.unique(self.logged.input))
        note = Note(Kind.THINNED, used=max_runs, runs=self.logged.runs)
        return replace(self, logged=sample, coverage=self.coverage * coverage, notes=(*self.notes, note))

    def with_exits(self, task: Task) -> tuple[Task, tuple[Note, ...]]:
        """The task with its blank exits and volume filled in, and a note on each assumption."""
        filled, notes = with_profile(task), []
        if task.risk and (columns := sorted(filled.given().keys() - task.given().keys())):
            notes.append(Note(Kind.FROM_RISK, risk=task.risk, exits={name: getattr(filled, name) for name in columns}))
        if task.evaluate != "inline":
            # Without a verdict in time there is nothing to retry on.
            filled = filled.what_if(max_attempts=1, on_unpassed="deliver_last")
        elif filled.max_attempts is None and self.logged is not None:
            most = max(logged_cap(self.logged), len(self.ladder(task) or ()))
            # A sheet without a cap has said nothing of its exits, unless it gives another one.
            others = {} if filled.time_budget_ms or filled.min_gain is not None else logged_exits(self.logged)
            filled = filled.what_if(max_attempts=min(most, MAX_ATTEMPTS), **others)
            notes.append(Note(Kind.CAP_FROM_LOG, cap=filled.max_attempts, others=others or None))
        elif self.logged is not None and filled.min_gain is None and (gain := logged_min_gain(self.logged)) is not None:
            notes.append(Note(Kind.STALLS_GO_ON, gain=gain))
        if filled.monthly_volume is None and self.volume:
            filled = filled.what_if(monthly_volume=self.volume.runs)
            notes.append(Note(Kind.VOLUME_FROM_LOG, volume=self.volume.runs, days=self.volume.days))
        return filled, tuple(notes)

    def judge_error(self, task: Task) -> JudgeError:
        """From the labels where they give both error rates, or where the sheet gives none."""
        if self.labels is not None and any(self.labels.counts()):
            measured = JudgeError.measured(self.labels)
            if not np.isnan(measured.false_pass + measured.false_fail) or task.false_pass_rate is None:
                return measured
        return task.judge_error

    def table(self, task: Task, rows: int | None = None) -> RunTable:
        """The task's runs up to its cap."""
        judge, rows = self.judge_error(task), rows or guessed.rows_for(task)
        if self.logged is None:
            table = guessed.guessed_table(task, judge, self.pricing, rows)
        elif self.paired and (ladder := self.ladder(task)):
            runs = self.paired.replay(ladder, task.cap, task.min_score, self.pricing.day)
            table = logged_table(task.what_if(swap_model=None), runs, judge, self.pricing, rows)
            note = Note(Kind.REPLAYED, models=[self.paired.models[each] for each in ladder], runs=runs.runs)
            table = replace(table, notes=(note, *table.notes))
        else:
            drawn = task.samples_per_attempt > 1 and holds_samples(mean(self.logged.turns), task.samples_per_attempt)
            task = task.what_if(samples_per_attempt=1) if drawn else task
            table = logged_table(task, self.logged, judge, self.pricing, rows)
            table = replace(table, notes=(*self._of_models(), *table.notes))
        passes, checked = table.parts[0].attempts[0].passes, self.logged is not None and self.logged.has_truth
        first_rate = mean(passes) if table.sample else float(np.max(passes))
        return replace(
            guessed.with_overhead(side_by_side(table, task.samples_per_attempt), task),
            sample=table.sample and replace(table.sample, coverage=self.coverage),
            contradiction=None if checked else judge.contradiction(first_rate),
            bypassed=self._bypassed(task, judge),
        )

    def ladder(self, task: Task) -> list[int] | None:
        """The task's models among those that ran on the same inputs, if they all did."""
        if not self.paired:
            return None
        whole = task.swap_model or task.generation_model or ""
        return self.paired.numbers([whole]) or self.paired.numbers(costs.generation_models(task))

    def _of_models(self) -> list[Note]:
        return (
            [Note(Kind.ALTERNATIVES, models=len(self.paired.models), used=self.paired.models[0])] if self.paired else []
        )

    def _bypassed(self, task: Task, judge: JudgeError) -> tuple[float, float]:
        """The items that a screen lets by are what is left of all first attempts without the admitted ones."""
        if not task.screened_rates:
            return 0.0, 0.0
        everyone = self.table(task.what_if(admit_share=1.0, max_attempts=1), QUICK_ROWS)
        if everyone.sources.pass_rates == "unknown":
            return math.nan, math.nan
        opening, rate = everyone.parts[0].attempts[0], task.screened_rates[0]
        admitted = Attempt(1, opening.stages, rate, 0.0, *judge.right_if(rate))
        rest = (
            (mean(figure(opening)) - task.admit_share * mean(figure(admitted))) / (1 - task.admit_share)
            for figure in (lambda attempt: attempt.passes, Attempt.right)
        )
        passes, right = (float(np.clip(each, 0, 1)) for each in rest)
        return passes, right


type Inputs = Sequence[tuple[Task, Evidence]]
"""Each task as it is on the sheet, with what has been measured about it."""
