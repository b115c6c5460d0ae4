"""The DuckDB database behind a log, and the notes kept while it is filled."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from loopcalc.logs.log import Reason
from loopcalc.notes import Kind, Note

MEMORY_GB = 0.9
MAX_MEMORY_GB = 2.0


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass
class Database:
    """In memory up to a limit, then in a private temporary folder that goes when the log does."""

    folder: Path = field(default_factory=lambda: Path(tempfile.mkdtemp(prefix="loopcalc-")))
    reasons: list[Reason] = field(default_factory=list)
    assumptions: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "temp_directory": str(self.folder / "spill"),
                "memory_limit": f"{MEMORY_GB}GB",
                "preserve_insertion_order": False,
                # It turns each list of words into a join, which is then made for every row.
                "disabled_optimizers": "in_clause",
            }
        )
        weakref.finalize(self.connection, shutil.rmtree, self.folder, ignore_errors=True)
        self.run(
            "SET GLOBAL TimeZone = 'UTC'; SET python_enable_replacements = false;SET enable_progress_bar_print = false"
        )

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def table(self, name: str, columns: str, rows: Sequence[Sequence[Any]]) -> None:
        self.run(f"CREATE TABLE {name} ({columns})")
        if rows:
            self.connection.from_df(pd.DataFrame(rows)).insert_into(name)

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
        counts = self.rows(f"SELECT {', '.join(f'count({name})' for name in columns)} FROM {table}")[0]
        return dict(zip(columns, counts, strict=True))

    def account(self, count: str, rows: int | None, kind: Kind, **values: Any) -> None:
        """Add rows to one of the counts of ``Accounting``, with the reason."""
        if rows:
            self.reasons.append(Reason(count, int(rows), Note(kind, **values)))

    def assume(self, found: object, kind: Kind, **values: Any) -> None:
        """Note an assumption, if anything was ``found`` that it applies to."""
        if found and (note := Note(kind, found=found, **values)) not in self.assumptions:
            self.assumptions.append(note)
