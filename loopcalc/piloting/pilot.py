"""Runs the user's own loop under the four exits, and writes a plain log as it goes."""

import inspect
import itertools
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from numbers import Real
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from loopcalc import formatting
from loopcalc.errors import InputError, InputWarning, did_you_mean
from loopcalc.model.exits import EXITS, AttemptOutcome, Clock, Exits, apply_exits, passes, stalls, with_profile
from loopcalc.model.prices import Prices
from loopcalc.model.runs import Attempt, Cells, Runs, Stage, Stages, or_nan
from loopcalc.model.task import Task
from loopcalc.model.usage import Usage
from loopcalc.notes import Kind, Note
from loopcalc.piloting.log import PilotLog, Row, SpendingLimit, fingerprint
from loopcalc.results import Result
from loopcalc.sheets.prices import as_prices
from loopcalc.sheets.table import StrPath

MAX_BROKEN_ITEMS = 5
"""After this many items in a row on which every attempt raised, the fault is not the items'."""


@dataclass(frozen=True)
class Call:
    """What ``generate`` or ``evaluate`` may return to say more than an answer or a verdict.

    Parameters
    ----------
    answer
        From ``generate``, for ``evaluate``.
    passed, score, feedback
        From ``evaluate``. The feedback goes to the item's next attempt, and is not logged.
    correct
        The truth about the answer, which is logged and decides nothing.
    model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd
        The call's usage. A cost wins over the price of the tokens.
    usage
        An SDK's own usage record, as an object or a dict, in place of the token counts.

    Examples
    --------
    >>> call = loopcalc.Call("an answer", model="gpt-4o-mini", input_tokens=120, output_tokens=30)
    """

    answer: Any = None
    passed: bool | None = None
    score: float | None = None
    feedback: Any = None
    correct: bool | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    usage: Any = None


FIELDS = tuple(field.name for field in fields(Call))
USAGE = FIELDS[FIELDS.index("model") :]


class Pilot(Result):
    """The items' runs as the log now has them, those from before a resumption included."""

    task: str
    log: str
    items: int
    finished: int
    exits: dict[str, int]
    cost_usd: float | None
    """Of all the task's calls in the log."""
    errors: int
    last_error: str | None
    stopped: str | None
    """Why items are left: ``spending_limit`` or ``errors``."""


def pilot(
    items: Iterable[Any],
    generate: Callable[[Any, Any], Any],
    evaluate: Callable[[Any, Any], Any],
    exits: Exits | Task | Mapping[str, Any],
    log: StrPath,
    *,
    task: str | None = None,
    key: Callable[[Any], object] | None = None,
    max_cost_usd: float | None = None,
    prices: Prices | StrPath | None = None,
    progress: bool = True,
) -> Pilot:
    """Take each item through the loop, one at a time. Called again, it goes on where it stopped.

    The clock never stops a call. Under ``interrupt`` a call that returns late is billed, its result
    is dropped, and no other starts.

    Parameters
    ----------
    items
        Any iterable, or a DataFrame, whose rows come as dicts.
    generate
        ``generate(item, feedback)`` returns an answer or a ``Call``. The first feedback is None.
    evaluate
        ``evaluate(item, answer)`` returns a bool or a score, that and feedback as a pair, or a ``Call``.
    exits
        An ``Exits``, a ``Task``, or a dict of their fields.
    log, task
        A ``.csv`` or ``.jsonl`` file, which is appended to, and the task's name in it.
    key
        Gives an item's id for the log. Without it, the id is a fingerprint of the item.
    max_cost_usd
        For all the task's calls in the log. An attempt starts only if the dearest so far would fit.
    prices, progress
        Your own prices, and whether to show a bar on standard error.

    Returns
    -------
    Pilot
        How many items ended on each exit, and what they cost.

    Examples
    --------
    >>> shout, is_loud = (lambda item, feedback: item.upper()), (lambda item, answer: answer.isupper())
    >>> loopcalc.pilot(["a", "b"], shout, is_loud, {"max_attempts": 2}, "shouts.csv", progress=False).finished
    2
    """
    from rich.console import Console
    from rich.progress import Progress

    name, exits = _settled(exits, task)
    named, spending = _named(items, key), SpendingLimit(max_cost_usd, as_prices(prices) or Prices())
    runner = _Runner(name, exits, generate, evaluate, PilotLog(Path(log).expanduser()), spending)
    stopped, broken = None, 0
    left = [each for each in named if not runner.exit_of(each[0])]
    with Progress(console=Console(stderr=True), redirect_stdout=False, disable=not progress) as bar:
        for run_id, input_id, item in bar.track(left, description="Pilot"):
            if broken == MAX_BROKEN_ITEMS:
                stopped = "errors"
            elif not runner.run(run_id, input_id, item):
                stopped = "spending_limit"
            if stopped:
                why = runner.last_error if stopped == "errors" else f"the limit is {formatting.usd(max_cost_usd)}"
                warnings.warn(f"The pilot stopped early ({why}). Run it again to go on.", InputWarning, 2)
                break
            rows = runner.runs[run_id]
            broken = broken + 1 if sum(bool(row.error) for row in rows) == rows[-1].attempt else 0
    fired = Counter(runner.exit_of(run_id) for run_id, _, _ in named)
    return Pilot(
        task=name,
        log=str(log),
        items=len(named),
        finished=len(named) - fired[None],
        exits={exit: fired[exit] for exit in EXITS},
        cost_usd=None if spending.unpriced else spending.spent_usd,
        errors=sum(bool(row.error) for run_id, _, _ in named for row in runner.runs[run_id]),
        last_error=runner.last_error,
        stopped=stopped,
    )


def _settled(exits: Exits | Task | Mapping[str, Any], name: str | None) -> tuple[str, Exits]:
    if not isinstance(exits, Exits | Task | Mapping):
        raise InputError(f"exits: {exits!r} is no Exits, Task or dict. Write Exits(max_attempts=3).")
    given = exits.given() if isinstance(exits, Task) else vars(exits) if isinstance(exits, Exits) else exits
    task = with_profile(Task(task="pilot").replace(**given))
    name = " ".join((name or task.task).split()) or "pilot"
    return name, Exits(**{field.name: getattr(task, field.name) for field in fields(Exits)})


def _named(items: Iterable[Any], key: Callable[[Any], object] | None) -> list[tuple[str, str, Any]]:
    """Each item's run id and input id. An item that is listed twice has two runs on one input."""
    if isinstance(items, str | bytes):
        raise InputError("items: this is one text. Pass a list of items.")
    seen: Counter[str] = Counter()
    named: list[tuple[str, str, Any]] = []
    table: Any = items
    for item in table.to_dict("records") if hasattr(table, "iterrows") else items:
        if not (name := " ".join(str(key(item)).split()) if key else fingerprint(item)):
            raise InputError(f"Item {len(named) + 1} has nothing to know it by. Pass a key that gives its id.")
        seen[name] += 1
        named.append((f"{name}#{seen[name]}", name, item))
    return named


def _call(value: Any, stage: str, exits: Exits) -> Call:
    """What a function returned, as a ``Call``."""
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise InputError("the work is not done yet. Await it, or read the stream, inside your function.")
    # A dict is also a common answer, so it is a Call only if it has an answer and usage, or nothing else.
    if isinstance(value, Mapping) and (
        stage == "evaluation"
        or ("answer" in value and (len(value) == 1 or value.keys() & {*USAGE, "correct", "cost", "tokens"}))
    ):
        if odd := [str(name) for name in value if name not in FIELDS]:
            raise InputError(f"a Call has no {odd[0]}.{did_you_mean(odd[0], FIELDS)}")
        value = Call(**value)
    if isinstance(value, Call):
        return value
    if stage == "generation":
        return Call(value)
    verdict, feedback = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    flag = isinstance(verdict, bool | np.bool_) or (
        exits.min_score is None and isinstance(verdict, Real) and verdict in (0, 1)
    )
    return Call(passed=bool(verdict), feedback=feedback) if flag else Call(score=verdict, feedback=feedback)


def _with_usage(row: Row, call: Call, prices: Prices) -> Row:
    row = row.with_(**{name: getattr(call, name) for name in USAGE if name != "usage"})
    if call.usage is None:
        return row
    record = call.usage.model_dump() if hasattr(call.usage, "model_dump") else call.usage
    if not isinstance(record := getattr(record, "__dict__", None) or record, Mapping):
        raise InputError(f"usage is a {type(record).__name__}. Give the SDK's usage record, or a dict.")
    counts = Usage.of(record)._asdict()
    details = {name: counts.pop(name) for name in ("cache_write_1h_tokens", "service_tier")}
    if unknown := counts.pop("unknown_keys"):
        warnings.warn(Note(Kind.UNKNOWN_USAGE_IN_PILOT, keys=unknown), InputWarning, stacklevel=1)
        return row
    row = row.with_(**{name: count for name, count in counts.items() if getattr(row, name) is None})
    if not any(details.values()):
        return row
    # The log has no column for these, so it gets their price or else stays unpriced.
    usd = row.usd(prices, **details)
    return row.with_(cost_usd=usd) if usd is not None else row.with_(output_tokens=None)


def _verdict(call: Call, row: Row, exits: Exits) -> Row:
    row = row.with_(passed=call.passed, score=call.score)
    passed = passes(or_nan(row.passed), or_nan(row.score), exits.min_score)
    if math.isnan(passed):
        raise InputError("there is no verdict. Return True or False, or a score with min_score in the exits.")
    return row.with_(passed=bool(passed))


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
class _Runner:
    task: str
    exits: Exits
    generate: Callable[[Any, Any], Any]
    evaluate: Callable[[Any, Any], Any]
    file: PilotLog
    spending: SpendingLimit
    last_error: str | None = None

    def __post_init__(self) -> None:
        self.runs: dict[str, list[Row]] = defaultdict(list)
        for row in self.file.resume():
            if row.task == self.task:
                self.runs[row.run_id].append(row)
                self.spending.add(row)

    def exit_of(self, run_id: str) -> str | None:
        return rows[-1].stop_reason if (rows := self.runs[run_id]) else None

    def run(self, run_id: str, input_id: str, item: Any) -> bool:
        """Take the item to an exit, unless the money runs out first."""
        rows, feedback = self.runs[run_id], None
        if rows:
            self._close_attempt(rows)
        while not self.exit_of(run_id):
            if not self.spending.allows_attempt():
                return False
            attempt = rows[-1].attempt + 1 if rows else 1
            ids = {"task": self.task, "run_id": run_id, "input_id": input_id, "attempt": attempt}
            made = self._call(ids | {"stage": "generation"}, self.generate, item, feedback)
            if made and not self.exit_of(run_id):
                judged = self._call(ids | {"stage": "evaluation"}, self.evaluate, item, made.answer)
                feedback = judged.feedback if judged else feedback
        return True

    def _close_attempt(self, rows: list[Row]) -> None:
        """End what an interruption left: an answer that was never judged, or a run past tighter exits."""
        last = rows[-1]
        ids = last.model_dump(include={"task", "run_id", "input_id", "attempt"})
        row = Row.timed(last.ended, 0, **ids, stage="evaluation")
        if last.stage == "generation" and not last.error:
            self._record(row.with_(error="Interrupted", passed=False))
        elif _with_exit(row := row.with_(passed=last.passed, score=last.score), rows, self.exits).stop_reason:
            self._record(row)

    def _call(self, ids: dict[str, Any], function: Callable[[Any, Any], Any], *args: Any) -> Call | None:
        """Time one call and log it. None if it raised."""
        # A run's calls follow one another without gaps, so a pause before resuming is no part of its wait.
        rows = self.runs[ids["run_id"]]
        started, began = rows[-1].ended if rows else datetime.now(UTC), perf_counter()
        try:
            value = function(*args)
        except Exception as error:
            self.last_error = repr(error)
            self._record(Row.timed(started, perf_counter() - began, **ids, error=type(error).__name__, passed=False))
            return None
        row = Row.timed(started, perf_counter() - began, **ids)
        try:
            call = _call(value, row.stage, self.exits)
            row = _with_usage(row, call, self.spending.prices).with_(correct=call.correct)
            if row.stage == "evaluation":
                row = _verdict(call, row, self.exits)
            elif call.answer is not None:
                row = row.with_(answer_hash=fingerprint(call.answer))
        except InputError as error:
            self._record(row.with_(error="InputError", passed=False))
            raise InputError(f"The {row.stage} of {row.run_id} cannot be used: {error}") from None
        self._record(row)
        return call

    def _record(self, row: Row) -> None:
        row = _with_exit(row, self.runs[row.run_id], self.exits)
        self.file.append(row)
        self.runs[row.run_id].append(row)
        self.spending.add(row)
