"""Takes items through the loop, from any number of threads."""

import asyncio
import inspect
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from time import perf_counter
from typing import Any

from loopcalc.errors import InputError
from loopcalc.model.exits import EXITS, AttemptOutcome, Clock, Exits, apply_exits, stalls
from loopcalc.model.runs import Attempt, Cells, Runs, Stage, Stages, or_nan
from loopcalc.notes import Kind, Note
from loopcalc.piloting.call import Call, as_call, with_usage, with_verdict
from loopcalc.piloting.log import PilotLog, Row, SpendingLimit, fingerprint

_STARTING = threading.Lock()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="loopcalc pilot", daemon=True).start()
    return loop


def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all async functions, beside a notebook's own. It stays, since clients keep connections on it."""
    with _STARTING:
        return _started_loop()


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _last_step(rows: Sequence[Row], exits: Exits) -> AttemptOutcome:
    """Replay a run's rows as a table of one run, so that the forecast's own rules decide."""
    attempts, before = [], math.nan
    for _, group in itertools.groupby(rows, lambda row: row.attempt):
        calls = list(group)
        score = or_nan(calls[-1].score)
        stages: Stages[Cells] = Stages({row.stage: Stage(row.latency_ms, 0.0) for row in calls[:2]})
        attempts.append(Attempt(1, stages, float(bool(calls[-1].passed)), stalls(score - before, exits.min_gain)))
        before = score
    *_, step = apply_exits(Runs(tuple(attempts)), Clock.of(exits))
    return step


def _with_exit(row: Row, earlier: Sequence[Row], exits: Exits) -> Row:
    """The row with the exit that it fires, if any."""
    step = _last_step([*earlier, row], exits)
    answered = row.stage == "generation" and not row.error
    if step.interrupted or (answered and exits.time_budget_mode == "interrupt" and not step.continued):
        return row.with_(passed=None, score=None, stop_reason="time_budget")
    fired = (step.passed, step.stalled, row.attempt >= exits.max_attempts, not step.continued)
    return row if answered else row.with_(stop_reason=next(itertools.compress(EXITS, fired), None))


@dataclass
class Runner:
    task: str
    exits: Exits
    generate: Callable[..., Any]
    evaluate: Callable[..., Any]
    file: PilotLog
    spending: SpendingLimit
    last_error: str | None = None

    def __post_init__(self) -> None:
        self.stopping = False
        """Once set, no further attempt starts."""
        self._books = threading.Condition()
        self._begun: set[str] = set()
        """The items that wait for the money for a retry."""
        self.runs: dict[str, list[Row]] = defaultdict(list)
        for row in self.file.resume():
            if row.task == self.task:
                self.runs[row.run_id].append(row)
                self.spending.add(row)

    def exit_of(self, run_id: str) -> str | None:
        return rows[-1].stop_reason if (rows := self.runs[run_id]) else None

    def run(self, run_id: str, input_id: str, item: Any, model: str | None) -> bool:
        """Take the item to an exit, unless the money runs out or the pilot is stopped first."""
        rows, feedback = self.runs[run_id], None
        generate = partial(self.generate, model=model) if model else self.generate
        if rows:
            self._close_attempt(rows)
        try:
            while not self.exit_of(run_id):
                attempt = rows[-1].attempt + 1 if rows else 1
                ids = {"task": self.task, "run_id": run_id, "input_id": input_id, "attempt": attempt}
                if not self._funded(run_id, model, attempt):
                    return False
                made = self._call(ids | {"stage": "generation", "model": model}, generate, item, feedback)
                if made and not self.exit_of(run_id):
                    judged = self._call(ids | {"stage": "evaluation"}, self.evaluate, item, made.answer)
                    feedback = judged.feedback if judged else feedback
            return True
        finally:
            with self._books:
                self.spending.release(run_id)
                self._books.notify_all()

    def _funded(self, run_id: str, model: str | None, attempt: int) -> bool:
        """Hold the money for an item's remaining attempts. Others may leave some over, so it waits for those.

        Items that have begun come before new ones.
        """
        left = max(self.exits.max_attempts - attempt + 1, 1)
        with self._books:
            self.spending.release(run_id)
            self._begun |= {run_id} if attempt > 1 else set()
            try:
                while not self.stopping:
                    behind = attempt == 1 and bool(self._begun)
                    if not behind and self.spending.hold(run_id, model, left):
                        return True
                    if not (behind or self.spending.in_flight):
                        break
                    self._books.wait()
                return False
            finally:
                self._begun.discard(run_id)
                self._books.notify_all()

    def _close_attempt(self, rows: list[Row]) -> None:
        """End what an interruption left: an answer that was never judged, or a run past tighter exits."""
        last = rows[-1]
        ids = last.model_dump(include={"task", "run_id", "input_id", "attempt"})
        row = Row.timed(last.ended, 0, **ids, stage="evaluation")
        if last.stage == "generation" and not last.error:
            self._record(row.with_(error="Interrupted", passed=False))
        elif _with_exit(row := row.with_(passed=last.passed, score=last.score), rows, self.exits).stop_reason:
            self._record(row)

    def _call(self, ids: dict[str, Any], function: Callable[..., Any], *args: Any) -> Call | None:
        """Time one call and log it. None if it raised."""
        # A run's calls follow one another without gaps, so a pause before resuming is no part of its wait.
        rows = self.runs[ids["run_id"]]
        started, began = rows[-1].ended if rows else datetime.now(UTC), perf_counter()
        try:
            value = function(*args)
            if inspect.isawaitable(value):
                value = asyncio.run_coroutine_threadsafe(_awaited(value), _event_loop()).result()
        except Exception as error:
            self.last_error = repr(error)
            self._record(Row.timed(started, perf_counter() - began, **ids, error=type(error).__name__, passed=False))
            return None
        row = Row.timed(started, perf_counter() - began, **ids)
        try:
            call = as_call(value, row.stage, self.exits)
            row = with_usage(row, call, self.spending.prices).with_(correct=call.correct)
            if row.stage == "evaluation":
                row = with_verdict(call, row, self.exits)
            elif call.answer is not None:
                row = row.with_(answer_hash=fingerprint(call.answer))
        except InputError as error:
            self._record(row.with_(error="InputError", passed=False))
            raise InputError(f"The {row.stage} of {row.run_id} cannot be used: {error}") from None
        self._record(row)
        if row.stage == "evaluation" and self.spending.limit_usd is not None and not row.reports_usage:
            raise InputError(Note(Kind.JUDGE_OF_UNKNOWN_COST))
        return call

    def _record(self, row: Row) -> None:
        row = _with_exit(row, self.runs[row.run_id], self.exits)
        with self._books:
            self.file.append(row)
            self.runs[row.run_id].append(row)
            self.spending.add(row)
