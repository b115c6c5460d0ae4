"""A progress bar on standard error, once the work has taken two seconds, and only on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.progress import Progress

QUIET_S = 2.0
PAUSE_S = 1.0
"""Work that begins so soon after other work ended is a further step of one job."""


@dataclass
class _Job:
    began: float = 0.0
    ended: float = -PAUSE_S
    running: bool = False
    done: Callable[[], float | None] = lambda: None


_job = _Job()


def follow(done: Callable[[], float | None]) -> None:
    """Say how to find the share of the present step that is done. None is unknown."""
    if _job.running:
        _job.done = done


def counted[Item](items: Sequence[Item]) -> Iterator[Item]:
    at = 0
    follow(lambda: at / len(items) if items else None)
    for item in items:
        yield item
        at += 1


@contextmanager
def shown(step: str) -> Iterator[None]:
    """Also a decorator. Inside another, it does nothing."""
    if _job.running or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    now, over = time.monotonic(), threading.Event()
    _job.began, _job.running = _job.began if now - _job.ended < PAUSE_S else now, True
    thread = threading.Thread(target=_draw, args=(step, over), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        _job.ended, _job.running, _job.done = time.monotonic(), False, lambda: None


def _draw(step: str, over: threading.Event) -> None:
    if over.wait(max(_job.began + QUIET_S - time.monotonic(), 0.1)):
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(step, total=None)
        while not over.wait(0.1):
            if (done := _job.done()) is not None:
                bar.update(task, total=1, completed=done)
