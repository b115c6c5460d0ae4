"""From files to a ``Log``, step by step."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from loopcalc import progress
from loopcalc.errors import InputError
from loopcalc.logs import (
    attempts,
    calls,
    copies,
    duplicates,
    fields,
    otlp,
    overlaps,
    price_notes,
    pricing,
    restated,
    run_ids,
    runs,
    scans,
    scores,
    tally,
    traces,
    usage,
)
from loopcalc.logs.database import Database
from loopcalc.logs.loading import Loader
from loopcalc.logs.log import Accounting, Log, Reason
from loopcalc.logs.mapping import Layout, Mapping
from loopcalc.logs.numbering import number_attempts
from loopcalc.logs.sources import Source, find, sources
from loopcalc.logs.sums import Calls
from loopcalc.model.logged_runs import LoggedRuns
from loopcalc.model.prices import Prices
from loopcalc.notes import Kind


@progress.shown("Reading the log")
def load(source: Any, mapping: Mapping, prices: Prices) -> Log:
    others: list[Path] = []
    found = find(source, others)
    db = Database.new()
    db.run(fields.SETUP + scans.SETUP + otlp.SETUP)
    db.doubt([file.name for file in others if file not in found], Kind.FILES_NOT_READ)
    problems: list[str] = []
    groups: dict[tuple[Layout, scans.Scan | None], list[Source]] = {}
    for one, name in zip(found, _names(found), strict=True):
        try:
            for part in sources(one, name, mapping, db):
                groups.setdefault((part.layout, part.scan), []).append(part)
        except InputError as error:
            problems += error.problems
    loader = Loader(db, mapping, problems)
    size = sum(part.size for group in groups.values() for part in group)
    done = 0.0
    for group in groups.values():
        _follow(db, done, share := 0.7 * sum(part.size for part in group) / size)
        loader.load(group)
        done += share
    db.clear_scratch()
    problems = problems or [*db.pages.problems(), *loader.unmatched(_names(found))]
    if problems:
        raise InputError(*dict.fromkeys(problems))
    db.assume(loader.formats - {"plain log"}, Kind.READ_AS, formats=loader.formats)
    db.reasons += [Reason("skipped", rows, why) for why, rows in db.passed_over.items() if rows]

    _follow(db, 0.7, 0)
    db.make_room(loader.rows.total())
    _link(db, mapping, set(loader.rows), loader.files)
    _follow(db, 0.85, 0)
    files = tuple(one for one in found if isinstance(one, Path))
    return _Linked(db, mapping, loader.rows.total() + db.passed_over.total(), files).log(prices)


def _follow(db: Database, done: float, share: float) -> None:
    """Before a step that is this share of the work."""
    progress.follow(lambda: done + share * max(db.connection.query_progress(), 0) / 100)


def _link(db: Database, mapping: Mapping, loaded: set[str], files: int) -> None:
    """From the rows as they were read to ``logged``, which has each call once, in its run and attempt.

    ``loaded`` has each table that holds rows.
    """
    if may_be_copies := "plain" in loaded and files > 1:
        copies.tell_apart(db)
    for table in sorted(loaded):
        duplicates.remove(db, table)
    if may_be_copies:
        copies.merge(db)
    for table in sorted(loaded - {"scores"}):
        runs.place_stamps(db, table)
    if "spans" in loaded:
        traces.resolve(db, mapping, "scores" in loaded)
    elif "scores" in loaded:
        db.account("skipped", db.value("SELECT count(*) FROM scores"), Kind.ORPHAN_SCORES)
    if "plain" in loaded:
        restated.drop_footers(db)
        usage.read_plain(db, mapping)
        usage.reconcile(db, "plain", mapping)
    tables = [name for table, name in (("plain", "plain"), ("spans", "traced")) if table in loaded]
    runs.unify_tasks(db, tables)
    if "plain" in tables:
        restated.blank_repeated_calls(db)
        restated.blank_run_totals(db)
    if "traced" in tables:
        overlaps.merge_origins(db, tables)
    calls.settle_bare_verdicts(db, tables)
    for table in tables:
        run_ids.split(db, table)
    if "spans" in loaded:
        number_attempts(db)
        scores.turn_over_faults(db)
    calls.create_logged(db, tables)


@dataclass(frozen=True, eq=False)
class _Linked:
    """Calls that are ready to be priced, as often as is asked."""

    db: Database
    mapping: Mapping
    read: int
    files: tuple[Path, ...]

    def log(self, prices: Prices) -> Log:
        db = self.db.fork()
        lookups = pricing.as_spent(db, prices)
        fetched = Calls(db)
        # The database has a core to itself while NumPy works.
        with ThreadPoolExecutor() as pool:
            tallied = pool.submit(tally.groups, db)
            in_runs = attempts.in_runs(fetched)
        price_notes.account(db, groups := tallied.result(), prices)
        found = attempts.judged(db, in_runs, self.mapping.votes)
        # Users' queries then give their rows in one order.
        db.run("SET preserve_insertion_order = true")

        def on_day(day: datetime, task: str | None = None, swap: str | None = None, batch: bool = False) -> Database:
            if not swap and not pricing.changed_by(day, lookups, prices):
                return db
            pricing.to_be_spent(fork := self.db.fork(), prices, day, task, swap, batch)
            return fork

        @lru_cache(maxsize=64)
        def ahead(day: datetime, task: str | None, swap: str | None, batch: bool) -> dict[str, Any]:
            if (fork := on_day(day, task, swap, batch)) is db:
                return {}
            changed = attempts.judged(fork, attempts.in_runs(Calls(fork)), self.mapping.votes)
            return {name: logged for name, (logged, _) in changed.items()}

        def repriced(task: str, day: datetime, swap: str | None, batch: bool) -> LoggedRuns | None:
            return ahead(day, task if swap else None, swap, batch and bool(swap)).get(task)

        counts: Counter[str] = Counter()
        for reason in db.reasons:
            counts[reason.kind] += reason.rows
        used = self.read - counts["duplicated"] - counts["skipped"]
        return Log(
            accounting=Accounting(self.read, used, **counts, reasons=tuple(db.reasons)),
            totals=tally.totals(groups),
            task_totals={task: tally.totals(some) for task, some in tally.by_task(groups).items()},
            assumptions=tuple(db.assumptions),
            doubts=tuple(db.doubts),
            files=self.files,
            prices=prices,
            readings={task: reading for task, (_, reading) in found.items()},
            under=self.log,
            _attempts={task: replace(logged, repriced=partial(repriced, task)) for task, (logged, _) in found.items()},
            _database=db,
            _on_day=on_day,
        )


def _names(found: list[Any]) -> list[str]:
    """What messages call each source: a file's name, with its folder where another has the same."""
    names = Counter(one.name for one in found if isinstance(one, Path))
    return [
        "/".join(one.parts[-1 - (names[one.name] > 1) :]) if isinstance(one, Path) else f"table {number}"
        for number, one in enumerate(found, 1)
    ]
