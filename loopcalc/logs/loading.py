"""Puts files into the tables ``plain``, ``spans`` and ``scores``, or says what is wrong with them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import duckdb

from loopcalc import formatting
from loopcalc.errors import MAX_PROBLEMS, InputError
from loopcalc.logs import fields, otlp, scans
from loopcalc.logs.database import Database
from loopcalc.logs.mapping import CALLS, Layout, Mapping
from loopcalc.logs.normalize import respell
from loopcalc.logs.records import NOT_A_LOG, nested
from loopcalc.logs.rows import stored
from loopcalc.logs.sources import Source, normalized, of_table, reading
from loopcalc.notes import Kind

PHOENIX_LIMIT = 1000


class Loader:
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
        if scan and layout.format == "OTLP" and group[0].location:
            files, name = [part.location for part in group], formatting.listed([part.name for part in group], 1)
            with suppress(duckdb.Error), otlp.flattened(self.db, scan, files, self.mapping) as tables:
                for kind, flat in tables:
                    self.load([of_table(name, kind, flat, self.db)])
                return None
        elif scan:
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
        if layout.format == "OTLP" and source.location:
            if not source.records:
                raise InputError(f"{source.name}: {NOT_A_LOG}")
            batches = nested(source.name, source.records, self.mapping, problems, self.db)
            for copy in normalized(source.name, batches, self.db):
                if not problems:
                    self.load([copy])
            return
        if source.records:
            rows = takewhile(lambda _: len(problems) < MAX_PROBLEMS, source.records(problems))
            copies = normalized(source.name, ((row, layout, record) for row, record in rows), self.db)
        for scan, location in ((copy.scan, copy.location) for copy in copies if copy.scan):
            texts = scan.select([location], layout)
            self.db.run(f"CREATE OR REPLACE TABLE texts AS {texts.query}")
            texts = texts._replace(query="FROM texts")
            unspelt = respell(self.db, layout, source.separator)
            checks = ", ".join(
                f"if({wrong}, ['{name}', {why}], NULL)" for name, wrong, why in fields.checks(texts, layout)
            )
            unfit = self.db.rows(f"""
                SELECT row, found[1], found[2]
                FROM (SELECT row, unnest([{checks}]) AS found FROM ({fields.typed(texts, layout)}))
                WHERE found IS NOT NULL ORDER BY ALL LIMIT {MAX_PROBLEMS}""")
            for (row, name), why in {(row, name): why for row, name, why in unfit + unspelt}.items():
                problems.append(f"{source.name}, row {row}, {layout.paths.get(name, (name,))[0]}: {why}")
            if not problems:
                self._insert(texts, layout, 1)
            self.db.run("DROP TABLE texts")

    def _insert(self, texts: scans.Texts, layout: Layout, files: int) -> None:
        wrong = " OR ".join(f"({wrong})" for _, wrong, _ in fields.checks(texts, layout)) or "false"
        # The check is a part of a column, because a filter would have each field worked out twice.
        file = f"CASE WHEN {wrong} THEN error('a cell is odd') ELSE file + {self.files} END::INTEGER"
        typed = fields.typed(texts, layout)
        query = stored(f"SELECT * REPLACE ({file} AS file) FROM ({typed})", layout, texts.present)
        table = layout.table
        if table in self.tables:
            self.db.add_columns(table, self.db.columns(f"({query})"))
        rows = self.db.value(
            f"INSERT INTO {table} BY NAME {query}" if table in self.tables else f"CREATE TABLE {table} AS {query}"
        )
        self.tables.add(table)
        self.files += files
        if rows:
            self.rows[table] += rows
            self.formats.add(layout.format)
        if rows and layout.format == CALLS and not self._has(texts, "run_id") and not self._has(texts, "trace_id"):
            self.db.doubt(True, Kind.ONLY_CALLS)
        if layout.format == "Phoenix" and rows == PHOENIX_LIMIT * files:
            self.db.doubt(PHOENIX_LIMIT, Kind.PHOENIX_LIMIT)
        if table == "spans":
            self.unseen -= {name for name in self.unseen & layout.paths.keys() if self._has(texts, name)}

    def _has(self, texts: scans.Texts, field: str) -> bool:
        return bool(self.db.rows(f"SELECT 1 FROM ({texts.query}) WHERE t_{field} IS NOT NULL LIMIT 1"))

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
