"""The table of runs, filled from a log. The sheet's guesses stand in for what the log never measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loopcalc.model import costs, guessed, pass_rates
from loopcalc.model.costs import Pricing
from loopcalc.model.judge import JudgeError
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.pass_rates import Rates
from loopcalc.model.replay import Measure, Replay
from loopcalc.model.runs import (
    NO_OVERHEAD,
    SMALL_ROWS,
    STAGES,
    Attempt,
    Cells,
    Ints,
    Overhead,
    Runs,
    RunTable,
    Sample,
    Source,
    Sources,
    Stage,
    Stages,
    known,
    mean,
)
from loopcalc.model.stops import NO_PROGRESS, TIME_BUDGET
from loopcalc.model.task import Task
from loopcalc.notes import Kind, Note

FEW_CENSORED = 0.01
"""Every live log has some runs in flight. Up to this share, filling them in is not called extrapolation."""

type Figure = tuple[str, str]
"""A stage, and ``ms`` or ``usd``."""


def _stages(value: Callable[[Figure], Any]) -> Stages[Any]:
    return Stages({name: Stage(value((name, "ms")), value((name, "usd"))) for name in STAGES})


def _figure(stages: Stages[Any], figure: Figure) -> Any:
    return getattr(stages[figure[0]], figure[1])


@dataclass(frozen=True, eq=False)
class _Filler:
    """Times and costs for any attempt: the log's own, else like the log's, else the sheet's."""

    measures: dict[Figure, Measure]
    guess: RunTable

    def _mean_cost(self, figure: Figure, k: int) -> float:
        """Past the log's last attempt, the cost rises at least as the sheet says that it does."""
        measure = self.measures[figure]
        last = min(k, len(measure.replay.pools) - 1)
        growth = _figure(self.guess.bounds[k], figure) - _figure(self.guess.bounds[last], figure)
        grown = mean(measure.like(last)) + growth if growth > 0 else 0.0
        return float(max(mean(measure.like(k)), grown, *measure.means[k : k + 1]))

    def borrowed(self, figure: Figure, k: int, rows: int) -> Cells:
        if figure not in self.measures:
            cells: Cells = _figure(self.guess.parts[0].attempts[k].stages, figure)
            return np.resize(cells, rows) if isinstance(cells, np.ndarray) else cells
        values = self.measures[figure].borrowed(k, rows)
        if figure[1] == "ms":
            return values
        # The mean is exact, however few rows borrow.
        return values * (self._mean_cost(figure, k) / own) if (own := mean(values)) else self._mean_cost(figure, k)

    def like_the_log(self, k: int, rows: int, candidate: int = 0) -> Attempt:
        """Each further candidate has the same values in other rows."""

        def cells(figure: Figure) -> Cells:
            own = self.borrowed(figure, k, rows)
            return np.roll(own, candidate) if candidate and isinstance(own, np.ndarray) else own

        return Attempt(rows, _stages(cells))

    def as_logged(self, k: int, at: Ints) -> Stages[Cells]:
        """``at`` is where each row's attempt k stands in the log, or -1."""

        def cells(figure: Figure) -> Cells:
            if figure not in self.measures:
                return self.borrowed(figure, k, len(at))
            values = np.where(at >= 0, self.measures[figure].values[at], np.nan)
            if (missing := np.isnan(values)).any():
                values[missing] = self.borrowed(figure, k, int(missing.sum()))
            return values

        return _stages(cells)

    def bounds(self, k: int) -> Stages[float]:
        def bound(figure: Figure) -> float:
            if figure not in self.measures:
                return float(_figure(self.guess.bounds[k], figure))
            return self.measures[figure].p95(k) if figure[1] == "ms" else self._mean_cost(figure, k)

        return _stages(bound)


def _measures(
    replay: Replay, task: Task, guess: RunTable, pricing: Pricing
) -> tuple[dict[Figure, Measure], list[Note]]:
    """The times and costs that the log gives, and a note on each that it does not."""
    logged, notes = replay.logged, []
    values = {(name, unit): _figure(logged.stages, (name, unit)) for name in STAGES for unit in Stage._fields}
    if task.swap_model:
        notes.append(Note(Kind.SWAP_AT_EQUAL_QUALITY))
        notes += [pricing.note(model) for model in costs.generation_models(task)]
    evaluation = [("evaluation", unit) for unit in Stage._fields]
    unlogged = [figure for figure in evaluation if _figure(guess.bounds[0], figure) > 0]
    if logged.evaluated.any():
        # An evaluation that the log shows as free and instant was not measured, if the sheet says otherwise.
        unlogged = [
            each for each in unlogged if not np.nan_to_num(values[each]).any() and known(np.fmin.reduce(values[each]))
        ]
        # An attempt that broke off before its evaluation would still have needed one.
        values |= {each: np.where(~replay.finished & ~logged.evaluated, np.nan, values[each]) for each in evaluation}
    else:
        notes.append(Note(Kind.EVALUATION_FROM_SHEET if unlogged else Kind.NO_EVALUATION))
    for name in STAGES:
        usd = values[name, "usd"]
        if (name, "usd") not in unlogged and (unpriced := np.isnan(usd) & replay.finished).any():
            sheet = np.array([bound[name].usd for bound in guess.bounds])
            values[name, "usd"] = np.where(unpriced, sheet[np.minimum(logged.attempt, len(sheet)) - 1], usd)
            stands_in = known(values[name, "usd"][unpriced])
            kind = Kind.COST_FROM_SHEET if stands_in else Kind.COST_UNKNOWN
            notes.append(Note(kind, stage=name, attempts=unpriced.sum()))
            if unpriced.sum() == replay.finished.sum() or not stands_in:
                unlogged.append((name, "usd"))
    measures = {figure: Measure(replay, column) for figure, column in values.items() if figure not in unlogged}
    return {figure: measure for figure, measure in measures.items() if measure.logged}, sorted(notes)


def _has_unpriced_model(replay: Replay) -> bool:
    """Whether the log has tokens with no price, as against a log that says nothing of cost."""
    return bool((np.isnan(replay.logged.stages.usd) & (replay.logged.input_tokens > 0) & replay.finished).any())


def _repriced(logged: LoggedRuns, task: Task, pricing: Pricing) -> tuple[LoggedRuns, list[Note]]:
    """The logged calls at the forecast's prices, with each attempt's generation on the model swapped in for it."""
    ahead = logged.priced_on(pricing.day)
    changed = ahead is not logged and not np.allclose(ahead.stages.usd, logged.stages.usd, 1e-9, 0, equal_nan=True)
    if task.swap_model:
        models = costs.generation_models(task)
        usd = np.array([logged.priced_on(pricing.day, each, task.batch).stages["generation"].usd for each in models])
        own = usd[np.minimum(logged.attempt, len(models)) - 1, np.arange(len(logged.attempt))]
        ahead = replace(ahead, stages=ahead.stages.changed("generation", usd=own))
    return ahead, [Note(Kind.REPRICED, day=pricing.day.date())] * changed


def _overhead(replay: Replay, runs: Ints) -> tuple[Overhead | None, Stage[float]]:
    """Of these runs, and at the ceiling. A run that now ends the other way takes the mean of those that did."""
    own = [column[replay.starts] for column in replay.logged.overhead]
    if not any(column.any() for column in own):
        return None, NO_OVERHEAD
    passed = replay.logged.passed[replay.starts + replay.lengths - 1] == 1
    stages, bounds = [], []
    for side in (~passed, passed):
        like = side if side.any() else ~side
        stages.append(Stage[Cells](*(np.where(like, column, column[like].mean())[runs] for column in own)))
        bounds.append((np.quantile(own[0][like], 0.95), own[1][like].mean()))
    return Overhead(*stages), Stage(*np.max(bounds, axis=0).tolist())


def _replayed(replay: Replay, filler: _Filler, rates: Rates | None, task: Task, judge: JudgeError, runs: Ints) -> Runs:
    """The logged runs. One that stopped unpassed goes on with attempts like the other runs'."""
    logged, starts, lengths = replay.logged, replay.starts[runs], replay.lengths[runs]
    stops, depths = logged.stop[starts + lengths - 1], replay.depths(task.cap)[runs]
    # Runs that a clock or no_progress stopped were the hard ones: between never and like the others.
    hard = (stops == NO_PROGRESS) | (stops == TIME_BUDGET)
    censored = (lengths < np.minimum(depths, len(replay.pools))) | ~replay.finished[starts + lengths - 1]
    many_censored = (censored & ~hard).mean() > FEW_CENSORED
    attempts = []
    for k in range(int(depths[0])):
        rows = int(np.searchsorted(-depths, -k))
        at = np.where(k < lengths[:rows], starts[:rows] + k, -1)
        stages, done = filler.as_logged(k, at), (at >= 0) & replay.finished[at]
        if (cut_off := (at >= 0) & ~done & (stops[:rows] == TIME_BUDGET)).any():
            # An interrupted duration is only a lower bound, so the stage that was cut off gets half an attempt more.
            rest = filler.like_the_log(k, rows).stages.ms / 2 * cut_off
            for name, was_cut in (("generation", ~logged.evaluated[at]), ("evaluation", logged.evaluated[at])):
                stages = stages.changed(name, ms=stages[name].ms + rest * was_cut)
        model = _at_mean_rates(Attempt(rows, stages), k, replay, rates, task, judge)
        verdicts, checked = logged.passed[at], done & np.isfinite(logged.correct[at])
        low, high = model.passes_range or (model.passes, model.passes)
        # An attempt that was made, but whose verdict no run shows, may have gone either way.
        blind = (at >= 0) & (k >= len(replay.pools))
        passes_range = (
            np.where(done, verdicts, low * ~(hard[:rows] | blind)),
            np.where(done, verdicts, np.maximum(high, blind)),
        )
        extrapolated = ~done & (hard[:rows] | many_censored | bool(model.extrapolated))
        stalls = model.stalls if replay.stalls is None else np.where(done, replay.stalls[at], model.stalls)
        attempts.append(
            replace(
                model,
                passes=np.where(done, verdicts == 1, model.passes * (1 - hard[:rows] / 2)),
                passes_range=passes_range if extrapolated.any() else None,
                # Without verdicts, a run ends where the log ends it.
                stalls=stalls if replay.judged else (lengths[:rows] == k + 1) * 1.0,
                right_if_passed=np.where(checked, logged.correct[at], model.right_if_passed),
                right_if_failed=np.where(checked, logged.correct[at], model.right_if_failed),
                doubtful=~checked * 1.0 if model.doubtful else 0.0,
                extrapolated=extrapolated * 1.0 if extrapolated.any() else 0.0,
            )
        )
    return Runs(tuple(attempts))


def _at_mean_rates(
    attempt: Attempt, k: int, replay: Replay, rates: Rates | None, task: Task, judge: JudgeError
) -> Attempt:
    """Answers that were checked against the truth come before the judge's error rates."""
    attempt = replace(attempt, **guessed.chances(k, rates, task, judge))
    if replay.stalls is not None and k:
        failed = replay.pool(k)[replay.logged.passed[replay.pool(k)] == 0]
        attempt = replace(attempt, stalls=float(replay.stalls[failed].mean()) if len(failed) else 0.0)
    return replace(
        attempt,
        right_if_passed=replay.right_share(k, 1.0, float(attempt.right_if_passed)),
        right_if_failed=replay.right_share(k, 0.0, float(attempt.right_if_failed)),
        doubtful=attempt.doubtful if math.isnan(replay.right_share(k, 1.0, math.nan)) else 0.0,
    )


def logged_table(task: Task, logged: LoggedRuns, judge: JudgeError, pricing: Pricing, rows: int) -> RunTable:
    logged, price_notes = _repriced(logged, task, pricing)
    replay, rates = Replay.of(logged, task.min_score, task.min_gain), guessed.sheet_rates(task)
    # A log without verdicts lends its times and costs to the sheet's pass rates, unless it is the whole story.
    whole_story = task.max_attempts == 1 or logged.has_truth or rates is None
    samples = task.samples_per_attempt
    replayed = not task.screened_rates and (replay.judged or whole_story) and samples == 1
    generation, evaluation = logged.stages["generation"], logged.stages["evaluation"]
    timed = np.isfinite(generation.ms).any() and (np.nansum(evaluation.ms) > 0 or not task.evaluation_p95_ms)
    # The log has measured the waiting and the blocked items along with the rest.
    guess = guessed.guessed_table(
        task.what_if(wait_rate=0.0, samples_per_attempt=1), judge, pricing, 1 if timed else rows
    )
    measures, notes = _measures(replay, task, guess, pricing)
    notes += [Note(Kind.TIMEOUTS_STAY, runs=replay.timeouts)] * bool(replay.timeouts)
    filler, pass_source = _Filler(measures, guess), guess.sources.pass_rates
    pilot = guess.pilot
    if replay.judged and not task.screened_rates:
        pilot = replay.measured_rates()
        rates, pass_source = pass_rates.extend(task.cap * samples, *replay.telling_rates()), "measured"
    elif replayed:
        rates, pass_source = None, "unknown"
        notes.append(Note(Kind.NO_VERDICTS))

    size = min(rows, SMALL_ROWS) if replayed and timed else rows
    longest, sample = (
        tuple(filler.like_the_log(k, size, seed) for k in range(task.cap) for seed in range(samples)),
        None,
    )
    if replayed:
        order = np.argsort(-replay.depths(task.cap).astype(np.int16), kind="stable")
        # Guessed durations need more rows than a small log has, so its runs are repeated.
        drawn = not timed and (guess.sources.times != "unknown" or ("generation", "ms") in measures)
        chosen = np.repeat(order, -(-rows // len(order)) if drawn else 1)
        runs = _replayed(replay, filler, rates, task, judge, chosen)
        months = logged.started_s[logged.attempt == 1][order].astype("datetime64[s]").astype("datetime64[M]")
        sample = Sample(logged.input[logged.attempt == 1][order], months.astype(np.int64))
    else:
        runs = Runs(tuple(_at_mean_rates(each, k, replay, rates, task, judge) for k, each in enumerate(longest)))
        chosen = np.resize(np.arange(logged.runs), size)
    overhead, overhead_bound = _overhead(replay, chosen)
    if overhead:
        ms, usd = (column.sum() / logged.runs for column in replay.logged.overhead)
        notes.append(Note(Kind.OVERHEAD, usd=usd, ms=ms if timed else None))

    def source(unit: str) -> Source:
        if not all(known(getattr(each.stages, unit)) for each in longest):
            return "unknown"
        return "measured" if ("generation", unit) in measures else "assumed"

    def guessed_share(unit: str) -> float:
        own = {name: getattr(stage, unit) for name, stage in bounds[0].items()}
        return sum(value for name, value in own.items() if (name, unit) not in measures) / (sum(own.values()) or 1)

    bounds = tuple(bound for bound in map(filler.bounds, range(task.cap)) for _ in range(samples))
    if ("generation", "usd") not in measures:
        notes += costs.price_notes(task, pricing)
    return RunTable(
        (replace(runs, overhead=overhead),),
        bounds,
        Runs(longest),
        Sources(pass_source, source("ms"), source("usd")),
        notes=tuple(dict.fromkeys([*guessed.rate_notes(rates), *notes, *price_notes])),
        overhead=overhead_bound,
        sample=sample,
        guessed=Stage(guessed_share("ms"), guessed_share("usd")),
        checked=replay.checked(),
        pilot=pilot,
        unpriced=_has_unpriced_model(replay),
    )
