"""The table of runs, filled from a log. The sheet's guesses stand in for what the log never measured."""

import math
from dataclasses import dataclass, replace

import numpy as np

from loopcalc import words
from loopcalc.model import costs, guessed, pass_rates
from loopcalc.model.attempts import Attempts, Bools, Floats, Ints
from loopcalc.model.costs import Pricing
from loopcalc.model.judge import JudgeError
from loopcalc.model.pass_rates import Rates
from loopcalc.model.replay import NO_PROGRESS, TIME_BUDGET, Measure, Replay
from loopcalc.model.runs import SMALL_ROWS, Attempt, Bound, Cells, Runs, Sample, Source, Table, known
from loopcalc.model.task import Task

FIELDS = ("generation_ms", "evaluation_ms", "generation_usd", "evaluation_usd")
FEW_CENSORED = 0.01
"""Every live log has some runs in flight. Up to this share, filling them in is not called extrapolation."""


@dataclass(frozen=True, eq=False)
class _Filler:
    """Times and costs for any attempt: the log's own, else like the log's, else the sheet's."""

    measures: dict[str, Measure]
    guess: Table

    def guessed(self, name: str, k: int, rows: int) -> Cells:
        cells: Cells = getattr(self.guess.parts[0].attempts[k], name)
        return np.resize(cells, rows) if isinstance(cells, np.ndarray) else cells

    def level(self, name: str, k: int) -> float:
        """The mean cost of attempt k. Past the log it rises at least as the sheet says that it does."""
        measure, costs_ = self.measures[name], [getattr(bound, name) for bound in self.guess.bounds]
        last = min(k, len(measure.replay.pools) - 1)
        grown = measure.like(last).mean() + costs_[k] - costs_[last]
        return float(np.nanmax([measure.like(k).mean(), grown, *measure.means[k : k + 1]]))

    def borrowed(self, name: str, k: int, rows: int) -> Cells:
        if name not in self.measures:
            return self.guessed(name, k, rows)
        values = self.measures[name].borrowed(k, rows)
        if name.endswith("_ms") or not rows:
            return values
        # The mean is exact, however few rows borrow.
        return values * (self.level(name, k) / values.mean()) if values.any() else self.level(name, k)

    def cells(self, name: str, k: int, at: Ints) -> Cells:
        """``at`` is where each row's attempt k stands in the log, or -1."""
        if name not in self.measures:
            return self.guessed(name, k, len(at))
        values = np.where(at >= 0, self.measures[name].values[at], np.nan)
        missing = np.isnan(values)
        if missing.any():
            values[missing] = self.borrowed(name, k, int(missing.sum()))
        return values

    def bound(self, name: str, k: int) -> float:
        if name not in self.measures:
            return float(getattr(self.guess.bounds[k], name))
        return self.measures[name].p95(k) if name.endswith("_ms") else self.level(name, k)


def _measures(replay: Replay, task: Task, guess: Table, pricing: Pricing) -> tuple[dict[str, Measure], list[str]]:
    """The times and costs that the log gives, and a note on each that it does not."""
    logged, notes = replay.logged, []
    values: dict[str, Floats] = {name: getattr(logged, name) for name in FIELDS}
    if task.swap_model:
        values["generation_usd"] = _repriced(logged, task, pricing)
        notes += [pricing.note(model) for model in costs.generation_models(task)]
    guessed_too = [name for name in FIELDS[1::2] if getattr(guess.bounds[0], name) > 0]
    # An evaluation that the log shows as free and instant was not measured, if the sheet says otherwise.
    unlogged = [
        name for name in guessed_too if not np.nan_to_num(values[name]).any() and not np.isnan(values[name]).all()
    ]
    if not logged.evaluated.any():
        unlogged, values["evaluation_ms"] = guessed_too, np.zeros(len(logged.run))
        then = "the sheet supplies them" if unlogged else "none is counted"
        notes.append(f"The log has no evaluation calls, so {then}.")
    else:
        # An attempt that broke off before its evaluation would still have needed one.
        unevaluated = ~replay.finished & ~logged.evaluated
        values |= {name: np.where(unevaluated, np.nan, values[name]) for name in FIELDS[1::2]}
    values = {name: column for name, column in values.items() if name not in unlogged}
    for name in set(FIELDS[2:]) & set(values):
        unpriced = np.isnan(values[name]) & replay.finished
        if unpriced.any():
            sheet = np.array([getattr(bound, name) for bound in guess.bounds])
            values[name] = np.where(unpriced, sheet[np.minimum(logged.attempt, len(sheet)) - 1], values[name])
            stand_in = not np.isnan(values[name][unpriced]).any()
            then = "the sheet's cost stands in" if stand_in else "the cost is unknown. Add the model to a price file"
            notes.append(f"The {name[:-4]} has no price in {words.some(unpriced.sum(), 'logged attempt')}, so {then}.")
            if unpriced.sum() == replay.finished.sum() or not stand_in:
                del values[name]
    measures = {name: Measure(replay, column) for name, column in values.items()}
    return {name: measure for name, measure in measures.items() if measure.logged}, sorted(notes)


def _has_unpriced_model(replay: Replay, task: Task) -> bool:
    """Whether the log has tokens with no price, as against a log that says nothing of cost."""
    logged = replay.logged
    generation = np.isnan(logged.generation_usd) & (task.swap_model is None)
    return bool(((generation | np.isnan(logged.evaluation_usd)) & (logged.input_tokens > 0) & replay.finished).any())


def _repriced(logged: Attempts, task: Task, pricing: Pricing) -> Floats:
    """The logged generation tokens at other models' prices."""
    models, calls = costs.generation_models(task), np.maximum(logged.turns, 1)
    each = [
        tokens / calls
        for tokens in (logged.input_tokens, logged.output_tokens, np.nan_to_num(logged.cache_read_tokens))
    ]
    usd = [calls * pricing.cost(model, each[0], each[1], each[2], task.batch) for model in models]
    return np.asarray(np.array(usd)[np.minimum(logged.attempt, len(models)) - 1, np.arange(len(calls))])


def _replayed(replay: Replay, filler: _Filler, rates: Rates | None, task: Task, judge: JudgeError, runs: Ints) -> Runs:
    """The logged runs. One that stopped unpassed goes on with attempts like the other runs'."""
    logged, cap = replay.logged, len(filler.guess.bounds)
    starts, lengths = replay.starts[runs], replay.lengths[runs]
    stops = logged.stop[starts + lengths - 1]
    # Runs that a clock or no_progress stopped were the hard ones: between never and like the others.
    hard = (stops == NO_PROGRESS) | (stops == TIME_BUDGET)
    depths = _depths(replay, cap)[runs]
    censored = (lengths < np.minimum(depths, len(replay.pools))) | ~replay.finished[starts + lengths - 1]
    many_censored = (censored & ~hard).mean() > FEW_CENSORED
    attempts = []
    for k in range(int(depths[0])):
        rows = int(np.searchsorted(-depths, -k))
        at = np.where(k < lengths[:rows], starts[:rows] + k, -1)
        cells = {name: filler.cells(name, k, at) for name in FIELDS}
        done = (at >= 0) & replay.finished[at]
        cut_off = (at >= 0) & ~done & (stops[:rows] == TIME_BUDGET)
        if cut_off.any():
            # An interrupted duration is only a lower bound.
            rest = (filler.borrowed(FIELDS[0], k, rows) + filler.borrowed(FIELDS[1], k, rows)) / 2 * cut_off
            cells["generation_ms"] = cells["generation_ms"] + rest * ~logged.evaluated[at]
            cells["evaluation_ms"] = cells["evaluation_ms"] + rest * logged.evaluated[at]
        model = _modelled(Attempt(rows, **cells, passes=0.0), k, replay, rates, task, judge)  # type: ignore[arg-type]
        verdicts, audited = logged.passed[at], done & np.isfinite(logged.correct[at])
        low, high = model.passes_range or (model.passes, model.passes)
        marked = ~done & (hard[:rows] | many_censored | bool(model.extrapolated))
        attempts.append(
            replace(
                model,
                passes=np.where(done, verdicts == 1, model.passes * (1 - hard[:rows] / 2)),
                passes_range=(np.where(done, verdicts, low * ~hard[:rows]), np.where(done, verdicts, high))
                if marked.any()
                else None,
                stalls=_stalls(replay, model, at, lengths[:rows] == k + 1),
                right_if_passed=np.where(audited, logged.correct[at], model.right_if_passed),
                right_if_failed=np.where(audited, logged.correct[at], model.right_if_failed),
                doubtful=~audited * 1.0 if model.doubtful else 0.0,
                extrapolated=marked * 1.0 if marked.any() else 0.0,
            )
        )
    return Runs(tuple(attempts))


def _stalls(replay: Replay, model: Attempt, at: Ints, last: Bools) -> Cells:
    if not replay.judged:
        return last * 1.0
    if replay.stalls is None:
        return model.stalls
    return np.where((at >= 0) & replay.finished[at], replay.stalls[at], model.stalls)


def _modelled(attempt: Attempt, k: int, replay: Replay, rates: Rates | None, task: Task, judge: JudgeError) -> Attempt:
    """The attempt at the mean rates. Audited answers come before constant error rates."""
    attempt = guessed.at_rates(attempt, k, rates, task, judge)
    right_if_passed = replay.right_share(k, 1.0, float(attempt.right_if_passed))
    stalls = attempt.stalls
    if replay.stalls is not None and k:
        failed = replay.pool(k)[replay.logged.passed[replay.pool(k)] == 0]
        stalls = float(replay.stalls[failed].mean()) if len(failed) else 0.0
    return replace(
        attempt,
        stalls=stalls,
        right_if_passed=right_if_passed,
        right_if_failed=replay.right_share(k, 0.0, float(attempt.right_if_failed)),
        doubtful=attempt.doubtful if math.isnan(replay.right_share(k, 1.0, math.nan)) else 0.0,
    )


def _depths(replay: Replay, cap: int) -> Ints:
    """How many attempts each run can make."""
    ended = (replay.logged.passed[replay.starts + replay.lengths - 1] == 1) | (not replay.judged)
    return np.where(ended, np.minimum(replay.lengths, cap), cap)


def logged_table(task: Task, cap: int, logged: Attempts, judge: JudgeError, pricing: Pricing, rows: int) -> Table:
    replay = Replay.of(logged, task)
    screened = bool(task.admitted_pass_rates) and task.admit_share < 1
    # A log without verdicts lends its times and costs to the sheet's pass rates, unless it is the whole story.
    whole = task.max_attempts == 1 or np.isfinite(logged.correct).any() or not guessed.sheet_rates(task, 1)[0]
    replayed = not screened and (replay.judged or whole)
    timed = np.isfinite(logged.generation_ms).any() and (
        np.nansum(logged.evaluation_ms) > 0 or not task.evaluation_p95_ms
    )
    # The log has measured the waiting and the blocked items along with the rest.
    guess = guessed.guessed_table(task.replace(wait_rate=None), cap, judge, pricing, 1 if timed else rows)
    measures, notes = _measures(replay, task, guess, pricing)
    filler = _Filler(measures, guess)
    rates, pass_source = guessed.sheet_rates(task, cap)
    if replayed and replay.judged:
        measured, counts = replay.measured_rates()
        rates, pass_source = pass_rates.extend(measured, cap, counts), "measured"
    elif replayed:
        rates, pass_source = None, "unknown"
        notes.append("The log has no verdicts: each run is replayed as it was, and its last answer is delivered.")

    def like_the_log(k: int) -> Attempt:
        size = min(rows, SMALL_ROWS) if replayed and timed else rows
        cells = [filler.borrowed(name, k, size) for name in FIELDS]
        return Attempt(size, cells[0], cells[1], cells[2], cells[3], passes=0.0)

    longest = Runs(tuple(like_the_log(k) for k in range(cap)))
    if replayed:
        order = np.argsort(-_depths(replay, cap).astype(np.int16), kind="stable")
        # Guessed durations need more rows than a small log has, so its runs are repeated.
        drawn = not timed and (guess.time_source != "unknown" or "generation_ms" in measures)
        runs = _replayed(replay, filler, rates, task, judge, np.repeat(order, -(-rows // len(order)) if drawn else 1))
        months = logged.started_s[logged.attempt == 1][order].astype("datetime64[s]").astype("datetime64[M]")
        sample = Sample(logged.input[logged.attempt == 1][order], months.astype(np.int64))
    else:
        runs = Runs(tuple(_modelled(each, k, replay, rates, task, judge) for k, each in enumerate(longest.attempts)))
        sample = None

    def source(names: tuple[str, ...]) -> Source:
        if not all(known(getattr(each, name)) for each in longest.attempts for name in names):
            return "unknown"
        return "measured" if names[0] in measures else "assumed"

    if "generation_usd" not in measures:
        notes += costs.price_notes(task, cap, pricing)
    return Table(
        (runs,),
        tuple(Bound(*(filler.bound(name, k) for name in FIELDS)) for k in range(cap)),
        longest,
        pass_source,
        source(FIELDS[:2]),
        source(FIELDS[2:]),
        sample=sample,
        unpriced=_has_unpriced_model(replay, task),
        notes=tuple(dict.fromkeys([*guessed.rate_notes(rates), *notes])),
    )
