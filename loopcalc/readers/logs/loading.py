"""From files to a ``Log``, step by step."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from loopcalc.errors import InputError
from loopcalc.model.log import Accounting, Log
from loopcalc.model.prices import Prices
from loopcalc.readers.logs import attempts, calls, duplicates, fields, scans, scores, traces
from loopcalc.readers.logs.database import Database, listed, literal
from loopcalc.readers.logs.mapping import Layout, Mapping
from loopcalc.readers.logs.progress import progress
from loopcalc.readers.logs.rows import stored
from loopcalc.readers.logs.sources import Source, find, reading, sources
from loopcalc.readers.logs.staging import MOST_PROBLEMS, column_of, stage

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
        db.assume(loader.formats - {"plain log"}, f"Read as {listed(loader.formats)}.")

        step("Linking", 0.2)
        db.make_room(loader.rows.total())
        for table in sorted(loader.rows):
            duplicates.remove(db, table)
        if "spans" in loader.rows:
            traces.resolve(db, mapping, "scores" in loader.rows)
        elif "scores" in loader.rows:
            db.account("skipped", db.value("SELECT count(*) FROM scores"), scores.ORPHANS)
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
        """Read like files in one query. If that fails, halve them until the one to mend is alone."""
        layout, scan = group[0].layout, group[0].scan
        try:
            if scan:
                self._insert(scan.select([part.location for part in group], layout), layout, len(group))
            elif group[0].separator or not self._staged(group, mend=False):
                self._halve(group)
        except duckdb.Error:
            self._halve(group)

    def _halve(self, group: Sequence[Source]) -> None:
        if len(group) > 1:
            self.load(group[: len(group) // 2])
            self.load(group[len(group) // 2 :])
        elif len(self.problems) < MOST_PROBLEMS:
            self._staged(group, mend=True)

    def _staged(self, group: Sequence[Source], mend: bool) -> bool:
        """Whether the rows went in. With ``mend``, the problems that kept them out are reported."""
        layout, path = group[0].layout, self.db.scratch()
        columns = {"file": "INTEGER", "row": "BIGINT"} | {f"t_{name}": "VARCHAR" for name in layout.paths}
        texts = f"FROM read_json({literal(path)}, format = 'newline_delimited', columns = {columns})"
        problems: list[str] = []
        try:
            with path.open("w", encoding="utf-8") as out:
                for number, part in enumerate(group):
                    stage(part, number, out, problems, mend)
            with reading(group[0].name):
                problems += self._wrong_cells(texts, group[0]) if mend else []
                if not problems:
                    self._insert(texts, layout, len(group))
        except InputError as error:
            problems += error.problems
        if mend:
            self.problems += sorted(problems, key=_row)
        return not problems

    def _wrong_cells(self, texts: str, source: Source) -> list[str]:
        checks = ", ".join(
            f"CASE WHEN {wrong} THEN {literal(column_of(source.layout, name) + ': ')} || {message} END"
            for name, wrong, message in fields.checks(source.layout)
        )
        found = self.db.rows(f"""
            FROM (SELECT row, unnest([{checks}]) AS problem FROM ({fields.typed(texts, source.layout)}))
            WHERE problem IS NOT NULL ORDER BY ALL LIMIT {MOST_PROBLEMS}""")
        return [f"{source.name}, row {row}, {problem}" for row, problem in found]

    def _insert(self, texts: str, layout: Layout, files: int) -> None:
        wrong = " OR ".join(f"({wrong})" for _, wrong, _ in fields.checks(layout)) or "false"
        # The check is a part of a column, because a filter would have each field worked out twice.
        file = f"CASE WHEN {wrong} THEN error('a cell needs mending') ELSE file + {self.files} END::INTEGER"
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
            self.db.assume(True, f"A Phoenix export stops at {PHOENIX_LIMIT:,} rows, its default limit.")
        if table == "spans":
            for name in sorted(self.unseen & layout.paths.keys()):
                if self.db.rows(f"SELECT 1 FROM ({texts}) WHERE t_{name} IS NOT NULL LIMIT 1"):
                    self.unseen.remove(name)

    def unmatched(self, names: list[str]) -> list[str]:
        """What is wrong with files that each read well: no calls, or a mapping that does not fit them."""
        if not self.rows.keys() & {"plain", "spans"}:
            what = "only scores. Give the spans or runs that they judge too" if self.rows else "no rows"
            return [f"{listed(names) or 'The log'}: there are {what}."]
        places = {name: " or ".join(self.mapping.columns[name]) for name in sorted(self.unseen)}
        return [f"{self.mapping.name}, columns.{name}: no row has a value in {at}." for name, at in places.items()]


def _row(problem: str) -> int:
    match = re.search(r", row (\d+)[,:]", problem)
    return int(match[1]) if match else 1 << 62
