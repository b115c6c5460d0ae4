"""From files to a ``Log``, step by step."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import duckdb

from loopcalc import formatting
from loopcalc.errors import InputError
from loopcalc.logs import attempts, calls, duplicates, fields, scans, traces
from loopcalc.logs.database import Database
from loopcalc.logs.log import Accounting, Log
from loopcalc.logs.mapping import Layout, Mapping
from loopcalc.logs.normalize import MAX_PROBLEMS, respell
from loopcalc.logs.progress import progress
from loopcalc.logs.rows import stored
from loopcalc.logs.sources import Source, find, normalized, reading, sources
from loopcalc.model.prices import Prices
from loopcalc.notes import Kind

PHOENIX_LIMIT = 1000


def load(source: Any, mapping: Mapping, prices: Prices) -> Log:
    found = find(source)
    db = Database()
    db.run(fields.SETUP + scans.SETUP)
    with progress(db) as step:
        problems: list[str] = []
        groups: dict[tuple[Layout, scans.Scan | None], list[Source]] = {}
        for one, name in zip(found, _names(found), strict=True):
            try:
                for part in sources(one, name, mapping, db):
                    groups.setdefault((part.layout, part.scan), []).append(part)
            except InputError as error:
                problems += error.problems
        loader = _Loader(db, mapping, problems)
        size = sum(part.size for group in groups.values() for part in group)
        for group in groups.values():
            step("Reading", 0.7 * sum(part.size for part in group) / size)
            loader.load(group)
        db.clear_scratch()
        problems = problems or loader.unmatched(_names(found))
        if problems:
            raise InputError(*dict.fromkeys(problems))
        db.assume(loader.formats - {"plain log"}, Kind.READ_AS, formats=loader.formats)

        step("Linking", 0.2)
        db.make_room(loader.rows.total())
        for table in sorted(loader.rows):
            duplicates.remove(db, table)
        if "spans" in loader.rows:
            traces.resolve(db, mapping, "scores" in loader.rows)
        elif "scores" in loader.rows:
            db.account("skipped", db.value("SELECT count(*) FROM scores"), Kind.ORPHAN_SCORES)
        if "plain" in loader.rows:
            calls.settle_plain(db)
        tables = [name for table, name in (("plain", "plain"), ("spans", "traced")) if table in loader.rows]
        step("Pricing", 0.1)
        calls.create(db, tables, prices)
        by_task = attempts.by_task(db)

    counts: Counter[str] = Counter()
    for reason in db.reasons:
        counts[reason.kind] += reason.rows
    read = loader.rows.total()
    used = read - counts["duplicated"] - counts["skipped"]
    accounting = Accounting(read, used, **counts, reasons=tuple(db.reasons))
    files = tuple(one for one in found if isinstance(one, Path))
    return Log(accounting, tuple(db.assumptions), files, prices, by_task, db.connection)


def _names(found: list[Any]) -> list[str]:
    """What messages call each source: a file's name, with its folder where another has the same."""
    names = Counter(one.name for one in found if isinstance(one, Path))
    return [
        "/".join(one.parts[-1 - (names[one.name] > 1) :]) if isinstance(one, Path) else f"table {number}"
        for number, one in enumerate(found, 1)
    ]


class _Loader:
    """Fills the tables ``plain``, ``spans`` and ``scores``."""

    def __init__(self, db: Database, mapping: Mapping, problems: list[str]) -> None:
        self.db, self.mapping, self.problems = db, mapping, problems
        self.rows: Counter[str] = Counter()
        self.formats: set[str] = set()
        self.tables: set[str] = set()
        self.unseen = set(mapping.columns)
        self.files = 0

    def load(self, group: Sequence[Source]) -> None:
        """Read like files in one query. If that fails, halve them until the odd one is alone."""
        layout, scan = group[0].layout, group[0].scan
        if scan:
            with suppress(duckdb.Error):
                return self._insert(scan.select([part.location for part in group], layout), layout, len(group))
        if len(group) > 1:
            self.load(group[: len(group) // 2])
            self.load(group[len(group) // 2 :])
        elif len(self.problems) < MAX_PROBLEMS:
            problems: list[str] = []
            try:
                with reading(group[0].name):
                    self._load_odd(group[0], problems)
            except InputError as error:
                problems += error.problems
            self.problems += sorted(problems, key=_row)[:MAX_PROBLEMS]
        return None

    def _load_odd(self, source: Source, problems: list[str]) -> None:
        """Normalize it and then read it like any other, or else say what is wrong with it."""
        layout, copies = source.layout, [source]
        if source.records:
            rows = takewhile(lambda _: len(problems) < MAX_PROBLEMS, source.records(problems))
            copies = normalized(source.name, ((row, layout, record) for row, record in rows), self.db)
        for scan, location in ((copy.scan, copy.location) for copy in copies if copy.scan):
            self.db.run(f"CREATE OR REPLACE TABLE texts AS {scan.select([location], layout)}")
            unspelt = respell(self.db, layout, source.separator)
            checks = ", ".join(f"if({wrong}, ('{name}', {why}), NULL)" for name, wrong, why in fields.checks(layout))
            unfit = self.db.rows(f"""
                SELECT row, found[1], found[2]
                FROM (SELECT row, unnest([{checks}]) AS found FROM ({fields.typed("FROM texts", layout)}))
                WHERE found IS NOT NULL ORDER BY ALL LIMIT {MAX_PROBLEMS}""")
            for (row, name), why in {(row, name): why for row, name, why in unfit + unspelt}.items():
                problems.append(f"{source.name}, row {row}, {layout.paths.get(name, (name,))[0]}: {why}")
            if not problems:
                self._insert("FROM texts", layout, 1)
            self.db.run("DROP TABLE texts")

    def _insert(self, texts: str, layout: Layout, files: int) -> None:
        wrong = " OR ".join(f"({wrong})" for _, wrong, _ in fields.checks(layout)) or "false"
        # The check is a part of a column, because a filter would have each field worked out twice.
        file = f"CASE WHEN {wrong} THEN error('a cell is odd') ELSE file + {self.files} END::INTEGER"
        typed = fields.typed(texts, layout)
        query = stored(f"SELECT * REPLACE ({file} AS file) FROM ({typed})", layout)
        table = layout.table
        rows = self.db.value(
            f"INSERT INTO {table} {query}" if table in self.tables else f"CREATE TABLE {table} AS {query}"
        )
        self.tables.add(table)
        self.files += files
        if rows:
            self.rows[table] += rows
            self.formats.add(layout.format)
        if layout.format == "Phoenix" and rows == PHOENIX_LIMIT * files:
            self.db.assume(PHOENIX_LIMIT, Kind.PHOENIX_LIMIT)
        if table == "spans":
            for name in sorted(self.unseen & layout.paths.keys()):
                if self.db.rows(f"SELECT 1 FROM ({texts}) WHERE t_{name} IS NOT NULL LIMIT 1"):
                    self.unseen.remove(name)

    def unmatched(self, names: list[str]) -> list[str]:
        """What is wrong with files that each read well: no calls, or a mapping that does not fit them."""
        if not self.rows.keys() & {"plain", "spans"}:
            what = "only scores. Give the spans or runs that they judge too" if self.rows else "no rows"
            return [f"{formatting.listed(sorted(names), 5) or 'The log'}: there are {what}."]
        places = {name: " or ".join(self.mapping.columns[name]) for name in sorted(self.unseen)}
        return [f"{self.mapping.name}, columns.{name}: no row has a value in {at}." for name, at in places.items()]


def _row(problem: str) -> int:
    match = re.search(r", row (\d+)[,:]", problem)
    return int(match[1]) if match else 1 << 62
