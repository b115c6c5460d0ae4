"""The DuckDB database behind a log, and the notes kept while it is filled."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from loopcalc.model.log import Reason

MEMORY_LIMIT = "2GB"


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[object], most: int = 5) -> str:
    """Names for a sentence, in order, cut short if there are many."""
    ordered = sorted(set(map(str, names)))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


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
                "memory_limit": MEMORY_LIMIT,
                "preserve_insertion_order": False,
            }
        )
        weakref.finalize(self.connection, shutil.rmtree, self.folder, ignore_errors=True)
        self.run(
            "SET GLOBAL TimeZone = 'UTC'; SET python_enable_replacements = false;"
            "SET enable_progress_bar_print = false"
        )

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def account(self, kind: str, rows: int | None, why: str) -> None:
        if rows:
            self.reasons.append(Reason(kind, int(rows), why))

    def assume(self, applies: object, sentence: str) -> None:
        if applies and sentence not in self.assumptions:
            self.assumptions.append(sentence)
