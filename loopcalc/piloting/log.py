"""The pilot's books: a line in the log for each call, with fingerprints for text, and the money spent."""

import csv
import hashlib
import io
import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Set
from datetime import datetime, timedelta
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from loopcalc.errors import InputError, explained
from loopcalc.formatting import escape_formula, unescape_formula
from loopcalc.model.prices import Prices
from loopcalc.results import tidy

TIME = "%Y-%m-%dT%H:%M:%S.%fZ"


class Row(BaseModel):
    """A row of the plain log. ``ended_at`` comes last, so that a row cut short does not pass for whole."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    task: str
    run_id: str
    attempt: int
    stage: str
    input_id: str
    model: str | None = None
    input_tokens: int | None = Field(None, ge=0)
    output_tokens: int | None = Field(None, ge=0)
    cache_read_tokens: int | None = Field(None, ge=0)
    cache_write_tokens: int | None = Field(None, ge=0)
    cost_usd: float | None = Field(None, ge=0)
    passed: bool | None = None
    score: float | None = None
    correct: bool | None = None
    answer_hash: str | None = None
    error: str | None = None
    stop_reason: str | None = None
    latency_ms: float
    started_at: str
    ended_at: str

    @classmethod
    def timed(cls, started: datetime, seconds: float, **cells: Any) -> Row:
        took = timedelta(seconds=seconds)
        times = {"started_at": started.strftime(TIME), "ended_at": (started + took).strftime(TIME)}
        return cls(**cells | times, latency_ms=took / timedelta(milliseconds=1))

    def with_(self, **cells: Any) -> Row:
        try:
            return Row(**dict(self) | cells)
        except ValidationError as error:
            raise InputError(*(f"{name} {why}" for name, why in explained(error, Row.model_fields))) from None

    @field_validator("model")
    @classmethod
    def _on_one_line(cls, model: str | None) -> str | None:
        return " ".join((model or "").split()) or None

    @property
    def ended(self) -> datetime:
        return datetime.strptime(self.ended_at, TIME)

    @property
    def reports_usage(self) -> bool:
        return (self.model, self.input_tokens, self.output_tokens, self.cost_usd) != (None,) * 4

    @property
    def cached(self) -> int:
        return (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    def usd(self, prices: Prices, cache_apart: bool = False, **details: Any) -> float | None:
        """As the log reader has it: a call that raised, and a check that reports no usage, are free."""
        if self.cost_usd is not None:
            return self.cost_usd
        if (self.error and self.input_tokens is None) or (not self.reports_usage and self.stage == "evaluation"):
            return 0.0
        input_tokens = (self.input_tokens or 0) + self.cached * cache_apart
        if self.model is None or not input_tokens or self.output_tokens is None:
            return None
        usd = prices.cost(
            self.model,
            input_tokens,
            self.output_tokens,
            cache_read_tokens=self.cache_read_tokens or 0,
            cache_write_tokens=self.cache_write_tokens or 0,
            when=self.ended,
            **details,
        )
        return None if usd is None else float(usd)


class SpendingLimit:
    """What a task's rows have cost, against its limit."""

    def __init__(self, limit_usd: float | None, prices: Prices) -> None:
        if limit_usd is not None and not (isinstance(limit_usd, Real) and limit_usd >= 0):
            raise InputError(f"max_cost_usd: {limit_usd!r} is not an amount of 0 or more.")
        self.spent_usd = 0.0
        self._dearest_usd: dict[str | None, float] = {}
        self.unpriced: Row | None = None
        self.limit_usd, self.prices = limit_usd, prices
        self._held_usd: dict[str, float] = {}
        self._attempts: dict[tuple[str, int], float] = defaultdict(float)
        self._rows: list[Row] = []
        self._cache_apart: set[str | None] = set()

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if row.model in self._cache_apart or row.cached <= (row.input_tokens or 0):
            return self._count(row)
        # This call shows that its model's input leaves the cache out, and so did the earlier ones'.
        self._cache_apart.add(row.model)
        self.spent_usd, self._attempts = 0.0, defaultdict(float)
        for each in self._rows:
            self._count(each)
        return None

    def _count(self, row: Row) -> None:
        if (usd := row.usd(self.prices, row.model in self._cache_apart)) is None:
            self.unpriced = row
            return
        self.spent_usd = tidy(self.spent_usd + usd)
        self._attempts[row.run_id, row.attempt] += usd
        if row.stage == "evaluation" or row.error or row.stop_reason:
            model = row.run_id.rpartition("#")[2].partition("@")[2] or None
            self._dearest_usd[model] = max(self._dearest_usd.get(model, 0), self._attempts[row.run_id, row.attempt])

    @property
    def in_flight(self) -> bool:
        return bool(self._held_usd)

    def release(self, run_id: str) -> None:
        self._held_usd.pop(run_id, None)

    def hold(self, run_id: str, model: str | None, attempts: int) -> bool:
        """Set aside so many of this model's dearest attempt. Its first attempt has to run alone.

        An item that is cut off loses its feedback, so only one that runs alone may start on the money for one attempt.
        """
        if self.limit_usd is None:
            return True
        if row := self.unpriced:
            fix = (
                f"Add {row.model} to a price file and pass it as prices."
                if row.model and row.input_tokens and row.output_tokens is not None
                else "Return a Call with cost_usd, or the model and both token counts, and start a new log."
            )
            raise InputError(f"max_cost_usd cannot be kept: a {row.stage} call has no known cost. {fix}")
        committed = tidy(self.spent_usd + sum(self._held_usd.values()))
        needed = self._dearest_usd.get(model, 0) * (attempts if self.in_flight else 1)
        if committed >= self.limit_usd or tidy(committed + needed) > self.limit_usd:
            return False
        self._held_usd[run_id] = self._dearest_usd.get(model, math.inf) * attempts
        return True


class PilotLog:
    """A file that only a pilot has written to, or none yet."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl", ".ndjson"):
            raise InputError(f"{path}: a pilot's log ends in .csv or .jsonl.")
        self.path, self._csv = path, path.suffix.lower() == ".csv"

    def resume(self) -> list[Row]:
        """The rows so far. The file is left ready for the next, less any part of a row at its end."""
        header = (",".join(Row.model_fields) + "\n").encode() if self._csv else b""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(0)
                data = file.read()
                if header.startswith(data):
                    file.write(header[len(data) :])
                    return []
                *lines, last = data.split(b"\n")
                if self._csv and (not lines or lines.pop(0).strip() != header.strip()):
                    raise self._foreign()
                rows = [self._row(line) for line in lines if line.strip()]
                ending = self._row(last)
                if None in rows or not (ending or self._csv or _is_torn_json(last)):
                    raise self._foreign()
                if ending:
                    file.write(b"\n")
                elif last:
                    file.truncate(len(data) - len(last))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}.") from None
        return [row for row in (*rows, ending) if row]

    def append(self, row: Row) -> None:
        cells = row.model_dump()
        line = io.StringIO()
        if self._csv:
            csv.writer(line, lineterminator="\n").writerow(
                escape_formula(cell) if isinstance(cell, str) else int(cell) if isinstance(cell, bool) else cell
                for cell in cells.values()
            )
        else:
            print(json.dumps(cells), file=line)
        with self.path.open("ab") as file:
            file.write(line.getvalue().encode())
            file.flush()
            os.fsync(file.fileno())

    def _row(self, line: bytes) -> Row | None:
        try:
            if self._csv:
                cells = zip(Row.model_fields, next(csv.reader([line.decode()])), strict=True)
                row = Row.model_validate({name: unescape_formula(cell) for name, cell in cells if cell})
            else:
                row = Row.model_validate_json(line)
            return row if row.ended else None
        except ValueError, csv.Error:
            return None

    def _foreign(self) -> InputError:
        return InputError(
            f"{self.path} is not as a pilot wrote it, and has been left alone. Log to another file; "
            "read_log takes several."
        )


def _is_torn_json(line: bytes) -> bool:
    return b'{"task": '.startswith(line[:9]) and not line.rstrip().endswith(b"}")


def fingerprint(value: Any) -> str | None:
    """The same for equal content in any process; None for a value that does not show its content."""
    try:
        # The letter keeps a spreadsheet from reading 12e345 as a number.
        return "h" + hashlib.sha256(_content(value).encode()).hexdigest()[:16]
    except TypeError, RecursionError:
        return None


def _content(value: Any) -> str:
    if isinstance(value, Mapping | Set):
        return ascii(sorted(map(_content, value.items() if isinstance(value, Mapping) else value)))
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_content, value))})"
    # Tables and arrays print only their edges.
    for whole in ("model_dump", "to_dict", "tolist", "tobytes"):
        if callable(getattr(value, whole, None)):
            return _content(getattr(value, whole)())
    if isinstance(value, str | bytes) or " at 0x" not in repr(value):
        return ascii(value)
    if not vars(value):
        raise TypeError("nothing but its address tells this value from another")
    return _content(vars(value))
