"""What happened in a log, task by task."""

from typing import Any

import numpy as np

from loopcalc.logs.log import Accounting, Log, Totals
from loopcalc.model.exits import EXITS
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.pass_rates import extend
from loopcalc.model.runs import Bools, Floats, Ints, optional
from loopcalc.model.stops import STOP_AT_CAP
from loopcalc.notes import Note
from loopcalc.results import Latency, Results

MAX_OUTSIDE = 20
UNFINISHED = -1


class ObservedTask(Totals):
    """One task. Its totals cover all its calls; tuples have an element per attempt."""

    task: str
    runs: int
    passed_runs: int
    unfinished_runs: int
    """Runs that stop unpassed before the cap, or without a verdict, and give no reason."""
    pass_rate: float | None
    """An unfinished run counts as ending like the runs that went on from where it stopped."""
    pass_rate_bounds: dict[str, float] | None
    """Where runs reached the cap with no verdict. They count as passing at the extrapolated rate."""
    exits: dict[str, float] | None
    pass_rates: tuple[float | None, ...] | None
    """``passes`` over ``verdicts``, which count the runs that had not passed before."""
    passes: tuple[int, ...]
    verdicts: tuple[int, ...]
    final_correct_rate: float | None
    """Among the runs with a checked answer, those whose last checked answer was right."""
    checked_runs: int
    correct_runs: int
    mean_attempts: float
    calls_per_attempt: float | None
    """Generation calls that did not fail."""
    cost_per_run_usd: float | None
    overhead_per_run_usd: float | None
    """The part of that which is outside the attempts."""
    latency_ms: Latency
    """Of the finished runs."""
    attempt_runs: tuple[int, ...]
    attempt_input_tokens: tuple[float | None, ...]
    """The mean over generation calls, as is ``attempt_output_tokens``."""
    attempt_output_tokens: tuple[float | None, ...]
    attempt_cost_usd: tuple[float | None, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"task": self.task} | super().to_dict()


class Observation(Results[ObservedTask]):
    totals: Totals
    """Every model call read, in a loop or not."""
    outside: tuple[tuple[str | None, Totals], ...]
    """The dearest of the trace names that hold no loop."""
    accounting: Accounting
    assumptions: tuple[Note, ...]
    warnings: tuple[Note, ...]
    """What the other commands show too."""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"outside": [{"name": name, **totals.to_dict()} for name, totals in self.outside]}


def observe(log: Log) -> Observation:
    """Describe the runs as they were logged, attempts after a pass included."""
    tasks = tuple(_task(task, log.attempts(task), log.task_totals[task]) for task in log.tasks)
    outside = [(name, totals) for name, totals in log.task_totals.items() if name not in log.readings and totals.calls]
    outside.sort(key=lambda pair: (pair[1].cost_usd is None, -(pair[1].cost_usd or 0)))
    return Observation(tasks, log.totals, tuple(outside[:MAX_OUTSIDE]), log.accounting, log.assumptions, log.warnings)


_NO_CALLS = Totals(0, None, None, None, None, None, None, 0, 0)


def exit_shares(attempts: LoggedRuns) -> dict[str, float] | None:
    """How these runs ended, as they were logged."""
    return _task("", attempts, _NO_CALLS).exits


def _task(task: str, attempts: LoggedRuns, totals: Totals) -> ObservedTask:
    first = np.flatnonzero(attempts.attempt == 1)
    last = np.append(first[1:], len(attempts.run)) - 1
    runs, longest = len(first), int(attempts.attempt.max())

    def by_attempt(keep: Bools, weights: Floats | None = None) -> Any:
        return np.bincount(attempts.attempt[keep] - 1, None if weights is None else weights[keep], longest)

    def ratios(above: Floats, below: Floats) -> tuple[float | None, ...]:
        return tuple(optional(top / count) if count else None for top, count in zip(above, below, strict=True))

    def means(values: Floats) -> tuple[float | None, ...]:
        known = ~np.isnan(values)
        return ratios(by_attempt(known, values), by_attempt(known))

    passed_on = np.minimum.reduceat(np.where(attempts.passed == 1, attempts.attempt, longest + 1), first)
    judged = ~np.isnan(attempts.passed) & (attempts.attempt <= passed_on[attempts.run])
    verdicts, passes = by_attempt(judged), by_attempt(judged & (attempts.passed == 1))
    passed = (passed_on <= longest) | (attempts.stop[last] == EXITS.index("quality"))
    has_outcomes = judged.any() or (attempts.stop >= 0).any()
    exit = _exits(attempts, last, passed)
    finished = exit != UNFINISHED if has_outcomes else np.ones(runs, dtype=bool)
    reached = np.minimum(passed_on, attempts.attempt[last] - (~finished & np.isnan(attempts.passed[last])))
    undecided = ~finished & (attempts.attempt[last] == longest) & (longest > 1) & (not verdicts[-1])
    # Where no run at the cap has a verdict, they are known to have ended there, and only their outcome is not.
    exit[undecided], reached[undecided], finished[undecided] = EXITS.index("cap"), longest, True
    exits, bounds = _shares(exit, reached) if has_outcomes and finished.any() else None, None
    if exits and undecided.any():
        share = min(exits["cap"], float(undecided.sum() / finished.sum()))
        known = verdicts > 0
        gain = (
            share * extend(longest, passes[known] / verdicts[known], verdicts[known]).rates[-1] if known.any() else 0.0
        )
        bounds = {"low": exits["quality"], "high": exits["quality"] + share}
        exits |= {"quality": exits["quality"] + gain, "cap": exits["cap"] - gain}

    checked = np.maximum.reduceat(np.where(np.isnan(attempts.correct), -1, np.arange(len(attempts.run))), first)
    correct = attempts.correct[checked[checked >= 0]]
    waits = (np.add.reduceat(attempts.stages.ms, first) + attempts.overhead.ms[first])[finished]
    waits = waits[~np.isnan(waits)]
    cost = attempts.stages.usd
    every = np.ones(len(cost), dtype=bool)
    return ObservedTask(
        **vars(totals),
        task=task,
        runs=runs,
        passed_runs=int(passed.sum()),
        unfinished_runs=int(runs - finished.sum()),
        pass_rate=exits["quality"] if exits else None,
        pass_rate_bounds=bounds,
        exits=exits,
        pass_rates=ratios(passes, verdicts) if judged.any() else None,
        passes=tuple(passes.tolist()),
        verdicts=tuple(verdicts.tolist()),
        final_correct_rate=float(correct.mean()) if len(correct) else None,
        checked_runs=len(correct),
        correct_runs=int(correct.sum()),
        mean_attempts=len(cost) / runs,
        calls_per_attempt=attempts.turns.mean(),
        cost_per_run_usd=(cost.sum() + attempts.overhead.usd.sum()) / runs,
        overhead_per_run_usd=attempts.overhead.usd.sum() / runs,
        latency_ms=Latency(float(waits.mean()), *np.quantile(waits, [0.5, 0.95, 0.99]).tolist())
        if len(waits)
        else Latency(),
        attempt_runs=tuple(by_attempt(every).tolist()),
        attempt_input_tokens=means(attempts.input_tokens),
        attempt_output_tokens=means(attempts.output_tokens),
        attempt_cost_usd=ratios(by_attempt(every, cost), by_attempt(every)),
    )


def _exits(attempts: LoggedRuns, last: Ints, passed: Bools) -> Ints:
    """Each run's index in ``EXITS``: a pass, else its logged reason, else the cap, else ``UNFINISHED``."""
    length, stop = attempts.attempt[last], attempts.stop[last]
    failed = ~passed & (attempts.passed[last] == 0) & np.isin(stop, (-1, EXITS.index("cap")))
    stopped = np.bincount(length[failed], minlength=length.max() + 1)
    went_on = len(length) - np.cumsum(np.bincount(length))
    at_cap = failed & (stopped >= STOP_AT_CAP * (stopped + went_on))[length]
    return np.select([passed, stop >= 0, at_cap], [EXITS.index("quality"), stop, EXITS.index("cap")], UNFINISHED)


def _shares(exit: Ints, reached: Ints) -> dict[str, float]:
    """Shares by exit, with each unfinished run's weight handed to the runs that got further (Kaplan-Meier).

    Leaving those runs out would flatter the loop, because they have already failed some attempts.
    """
    finished = exit != UNFINISHED
    further = len(exit) - np.cumsum(np.bincount(reached))
    censored = np.bincount(reached[~finished], minlength=len(further))
    weight = np.cumprod(1 + censored / np.maximum(further, 1))[reached[finished] - 1]
    shares = np.bincount(exit[finished], weight, len(EXITS)) / weight.sum()
    return dict(zip(EXITS, shares.tolist(), strict=True))
