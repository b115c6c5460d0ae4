"""Runs the user's own loop under the four exits, and writes a plain log as it goes."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

from loopcalc import formatting
from loopcalc.errors import InputError, InputWarning
from loopcalc.model.exits import EXITS, Exits, with_profile
from loopcalc.model.prices import Prices
from loopcalc.model.task import Task
from loopcalc.piloting.log import PilotLog, SpendingLimit, fingerprint
from loopcalc.piloting.runner import Runner
from loopcalc.results import Result
from loopcalc.sheets.prices import as_prices
from loopcalc.sheets.table import StrPath

MAX_CONCURRENCY = 1000
MAX_BROKEN_ITEMS = 5
"""After this many items in a row on which one model's every attempt raised, the fault is not the items'."""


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
    generate: Callable[..., Any],
    evaluate: Callable[..., Any],
    exits: Exits | Task | Mapping[str, Any],
    log: StrPath,
    *,
    task: str | None = None,
    key: Callable[[Any], object] | None = None,
    max_cost_usd: float | None = None,
    prices: Prices | StrPath | None = None,
    progress: bool = True,
    concurrency: int = 1,
    models: Sequence[str] | None = None,
) -> Pilot:
    """Take each item through the loop. Called again, it goes on where it stopped.

    The clock never stops a call. Under ``interrupt`` a call that returns late is billed, its result
    is dropped, and no other starts.

    Parameters
    ----------
    items
        Any iterable, or a DataFrame, whose rows come as dicts.
    generate
        Plain or async, as is ``evaluate``. ``generate(item, feedback)`` returns an answer or a ``Call``.
        The first feedback is None.
    evaluate
        ``evaluate(item, answer)`` returns a bool or a score, that and feedback as a pair, or a ``Call``.
    exits
        An ``Exits``, a ``Task``, or a dict of their fields.
    log, task
        A ``.csv`` or ``.jsonl`` file, which is appended to, and the task's name in it.
    key
        Gives an item's id for the log. Without it, the id is a fingerprint of the item.
    max_cost_usd
        For all the task's calls in the log. An attempt starts only if it and those in flight would fit.
    prices, progress
        Your own prices, and whether to show a bar on standard error.
    concurrency
        How many items are in the loop at once. Plain functions are then called from that many threads.
    models
        Each item runs under each of these, which ``generate`` gets as the keyword ``model``.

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
    name, exits = _settled(exits, task)
    if not (isinstance(concurrency, int) and 1 <= concurrency <= MAX_CONCURRENCY):
        raise InputError(f"concurrency: {concurrency!r} is not a whole number from 1 to {MAX_CONCURRENCY:,}.")
    if models is not None and (
        isinstance(models, str) or not models or not all(isinstance(each, str) for each in models)
    ):
        raise InputError(f"models: {models!r} is not a list of names.")
    named = [
        (f"{run_id}@{model}" if model else run_id, input_id, item, model)
        for run_id, input_id, item in _named(items, key)
        for model in (dict.fromkeys(models) if models else [None])
    ]
    spending = SpendingLimit(max_cost_usd, as_prices(prices) or Prices())
    runner = Runner(name, exits, generate, evaluate, PilotLog(Path(log).expanduser()), spending)
    left = [each for each in named if not runner.exit_of(each[0])]
    with Progress(console=Console(stderr=True), redirect_stdout=False, disable=not progress) as bar:
        stopped = _run_all(runner, left, concurrency, partial(bar.advance, bar.add_task("Pilot", total=len(left))))
    if stopped:
        why = runner.last_error if stopped == "errors" else f"the limit is {formatting.usd(max_cost_usd)}"
        warnings.warn(f"The pilot stopped early ({why}). Run it again to go on.", InputWarning, 2)
    fired = Counter(runner.exit_of(run_id) for run_id, *_ in named)
    return Pilot(
        task=name,
        log=str(log),
        items=len(named),
        finished=len(named) - fired[None],
        exits={exit: fired[exit] for exit in EXITS},
        cost_usd=None if spending.unpriced else spending.spent_usd,
        errors=sum(bool(row.error) for run_id, *_ in named for row in runner.runs[run_id]),
        last_error=runner.last_error,
        stopped=stopped,
    )


def _run_all(runner: Runner, runs: list[Any], concurrency: int, done: Callable[[], None]) -> str | None:
    """Gives the reason if runs are left. With one worker, the calling thread does the work."""
    waiting, reasons = deque(runs), []
    broken = {model: 0 for *_, model in runs}

    def work() -> None:
        try:
            while not runner.stopping and (run := _next(waiting)):
                failing = max(broken.values()) >= MAX_BROKEN_ITEMS
                if failing or not runner.run(*run):
                    reasons.append("errors" if failing else "spending_limit")
                    return
                rows, model = runner.runs[run[0]], run[-1]
                broken[model] = broken[model] + 1 if sum(bool(row.error) for row in rows) == rows[-1].attempt else 0
                done()
        except BaseException:
            runner.stopping = True
            raise

    if concurrency == 1:
        work()
    else:
        with ThreadPoolExecutor(concurrency) as pool:
            try:
                for worker in [pool.submit(copy_context().run, work) for _ in range(min(concurrency, len(runs)))]:
                    worker.result()
            finally:
                runner.stopping = True
    return next(iter(reasons), None)


def _next(waiting: deque[Any]) -> Any:
    with suppress(IndexError):
        return waiting.popleft()
    return None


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
