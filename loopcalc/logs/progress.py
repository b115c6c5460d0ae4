"""A progress bar on standard error, once a read has taken a while and only on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loopcalc.logs.database import Database

QUIET_S = 2.0


@contextmanager
def progress(db: Database) -> Iterator[Callable[[str, float], None]]:
    """Gives a function to call before each step, with its name and its share of the whole work."""
    over = threading.Event()
    name, done, share = "Opening", 0.0, 0.0

    def step(next_name: str, next_share: float) -> None:
        nonlocal name, done, share
        name, done, share = next_name, done + share, next_share

    def draw() -> None:
        if over.wait(QUIET_S):
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task, shown = bar.add_task(name, total=1), 0.0
            while not over.wait(0.1):
                shown = max(shown, done + share * max(db.connection.query_progress(), 0) / 100)
                bar.update(task, description=name, completed=shown)

    thread = threading.Thread(target=draw, daemon=True)
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    db.run(f"SET enable_progress_bar = {on_terminal}; SET enable_progress_bar_print = false")
    if on_terminal:
        thread.start()
    try:
        yield step
    finally:
        over.set()
        if on_terminal:
            thread.join()
