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

from loopcalc import words
from loopcalc.model.log import Reason

MEMORY_GB = 0.9
MOST_MEMORY_GB = 2.0


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[object], most: int = 5) -> str:
    """Names for a sentence, in order, cut short if there are many."""
    return words.listed(sorted(set(map(str, names))), most)


@dataclass
class Database:
    """In memory up to a limit, then in a private temporary folder that goes when the log does."""

    folder: Path = field(default_factory=lambda: Path(tempfile.mkdtemp(prefix="loopcalc-")))
    reasons: list[Reason] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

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
        self.run(f"SET memory_limit = '{min(max(MEMORY_GB, rows / 3e6), MOST_MEMORY_GB)}GB'")

    def filled(self, table: str, columns: Sequence[str]) -> dict[str, int]:
        """How many values each column has. Most logs leave most empty, and work on those is saved."""
        counts = self.rows(f"SELECT {', '.join(f'count({name})' for name in columns)} FROM {table}")[0]
        return dict(zip(columns, counts, strict=True))

    def account(self, kind: str, rows: int | None, why: str) -> None:
        if rows:
            self.reasons.append(Reason(kind, int(rows), why))

    def assume(self, applies: object, sentence: str) -> None:
        if applies and sentence not in self.assumptions:
            self.assumptions.append(sentence)
