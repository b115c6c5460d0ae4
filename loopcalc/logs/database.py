"""The DuckDB database behind a log, and the notes kept while it is filled."""

import json
import shutil
import tempfile
import uuid
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from loopcalc.logs.log import Reason
from loopcalc.logs.pages import Pages
from loopcalc.notes import Doubt, Kind, Note

MEMORY_GB = 1.2
MAX_MEMORY_GB = 2.0


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass
class Database:
    connection: duckdb.DuckDBPyConnection
    folder: Path
    reasons: list[Reason] = field(default_factory=list)
    assumptions: list[Note] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    pages: Pages = field(default_factory=Pages)
    passed_over: Counter[Note] = field(default_factory=Counter)
    root: duckdb.DuckDBPyConnection | None = None
    """Of a fork, which keeps the folder alive."""

    @classmethod
    def new(cls) -> Database:
        """In memory up to a limit, then in a private temporary folder that goes when the log does."""
        folder = Path(tempfile.mkdtemp(prefix="loopcalc-"))
        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "temp_directory": str(folder / "spill"),
                "memory_limit": f"{MEMORY_GB}GB",
                "preserve_insertion_order": False,
                # It turns each list of words into a join, which is then made for every row.
                "disabled_optimizers": "in_clause",
            }
        )
        weakref.finalize(connection, shutil.rmtree, folder, ignore_errors=True)
        connection.execute("SET GLOBAL TimeZone = 'UTC'; SET python_enable_replacements = false")
        connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
        return cls(connection, folder)

    def fork(self) -> Database:
        """The same rows and the notes so far, with temporary tables of its own: one for each way to price them."""
        connection = self.connection.cursor()
        connection.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
        notes = [*self.reasons], [*self.assumptions], [*self.doubts]
        return Database(connection, self.folder, *notes, root=self.connection)

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def records(self, sql: str) -> list[dict[str, Any]]:
        found = self.rows(sql)
        names = [name for name, *_ in self.connection.description]
        return [dict(zip(names, row, strict=True)) for row in found]

    def arrays(self, sql: str) -> dict[str, Any]:
        return self.connection.execute(sql).fetchnumpy()

    def repeats(self, key: str, rows: str) -> bool:
        """Whether two of these rows have one key. A sort in NumPy tells far sooner than a ``GROUP BY``."""
        keys = np.sort(self.arrays(f"SELECT {key} AS key FROM {rows}")["key"])
        return bool((keys[1:] == keys[:-1]).any())

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def table(self, name: str, columns: dict[str, str], rows: Sequence[Sequence[Any]]) -> None:
        """A temporary table. The rows go in as JSON, since DuckDB imports pandas to look at Python values."""
        records = json.dumps([dict(zip(columns, row, strict=True)) for row in rows])
        self.run(f"""CREATE OR REPLACE TEMP TABLE {name} AS
            SELECT unnest(json_transform({literal(records)}, {literal(json.dumps([columns]))}), max_depth := 2)""")

    def columns(self, table: str) -> dict[str, str]:
        """Each column's type."""
        return {name: type for name, type, *_ in self.rows(f"DESCRIBE {table}")}

    def add_columns(self, table: str, columns: dict[str, str]) -> None:
        """A column that no file has is stored only once some step needs it."""
        for name in sorted(columns.keys() - self.columns(table).keys()):
            self.run(f"ALTER TABLE {table} ADD COLUMN {name} {columns[name]}")

    def scratch(self) -> Path:
        """A name for a file that ``clear_scratch`` removes."""
        return self.folder / f"{uuid.uuid4()}.jsonl"

    def clear_scratch(self) -> None:
        """Let go of the scratch files and of the user's own tables, prompts and all."""
        for path in self.folder.glob("*.jsonl"):
            path.unlink()
        for (view,) in self.rows("SELECT view_name FROM duckdb_views WHERE temporary AND NOT internal"):
            self.connection.unregister(view)

    def make_room(self, rows: int) -> None:
        """Joins of many rows need more memory than reading them does."""
        self.run(f"SET memory_limit = '{min(max(MEMORY_GB, rows / 3e6), MAX_MEMORY_GB)}GB'")

    def filled(self, table: str, columns: Sequence[str]) -> dict[str, int]:
        """How many values each column has. Most logs leave most empty, and work on those is saved."""
        has = self.columns(table)
        counts = ", ".join(f"count({name if name in has else 'NULL'})" for name in columns)
        return dict(zip(columns, self.rows(f"SELECT {counts} FROM {table}")[0], strict=True))

    def account(self, count: str, rows: int | None, kind: Kind, **values: Any) -> None:
        """Add rows to one of the counts of ``Accounting``, with the reason."""
        if rows:
            self.reasons.append(Reason(count, int(rows), Note(kind, **values)))

    def assume(self, found: object, kind: Kind, **values: Any) -> None:
        """Note an assumption, if anything was ``found`` that it applies to."""
        if found and (note := Note(kind, found=found, **values)) not in self.assumptions:
            self.assumptions.append(note)

    def doubt(
        self,
        found: object,
        kind: Kind,
        task: str | None = None,
        lower: float = 0.0,
        higher: float = 0.0,
        gates: tuple[str, ...] = ("cost",),
        **values: Any,
    ) -> None:
        """As ``assume``, for what every command has to show."""
        if found and (doubt := Doubt(Note(kind, found=found, **values), task, lower, higher, gates)) not in self.doubts:
            self.doubts.append(doubt)

    def pass_over(self, records: int, kind: Kind, **values: Any) -> None:
        """Count records that are left out before they reach a table."""
        self.passed_over[Note(kind, **values)] += records
