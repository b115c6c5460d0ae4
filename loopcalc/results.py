"""What every result can do: become JSON, become a table, and draw itself."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, dataclass_transform

import numpy as np
lazy import pandas as pd

lazy from loopcalc.display import html, pages

MAX_REPR = 240
ROW_NAMES = ("gate", "input", "rescue", "kind")
"""The keys that name a row of an inner table."""


def tidy(value: float) -> float:
    """The value without binary rounding noise, so that 3,000 x 3 x $0.012 is exactly $108."""
    return float(f"{value:.13g}")


def unlisted() -> Any:
    """A field that pages use and JSON leaves out."""
    return field(repr=False, compare=False)


def via(source: str | Callable[[Any], Any], *, init: Literal[False] = False) -> Any:
    """A field that is not stored, but read from the others by a dotted path or a function. A path stops at None."""

    names = source.split(".") if isinstance(source, str) else []

    def along_the_path(value: Any) -> Any:
        for name in names:
            value = None if value is None else getattr(value, name)
        return value

    return field(init=init, default=property(source if callable(source) else along_the_path))


@dataclass_transform(frozen_default=True, field_specifiers=(unlisted, via))
class Result:
    """Every subclass is a frozen dataclass. Arithmetic says unknown with NaN, which a result holds as None."""

    ROWS: ClassVar[str | None] = None
    """The inner table whose rows are those of ``to_frame``, where a row for each task would be too wide."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(frozen=True, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float):
                vars(self)[name] = None if math.isnan(value) else float(value)

    def to_dict(self) -> dict[str, Any]:
        """The command's JSON."""
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self) if each.repr}  # type: ignore[arg-type]

    def to_frame(self) -> pd.DataFrame:
        """Every figure of ``to_dict``, under dotted names such as ``gates.cost.value``.

        There is a row for each task; for each of its findings in an audit, and of its inputs in a sensitivity.
        What holds for all tasks, such as ``total``, stands in every row.
        """
        whole = self.to_dict()
        entries = whole.pop("tasks", None) or [{}]
        inner = (self[0] if isinstance(self, Results) and self else self).ROWS
        rows = []
        for entry in entries:
            row = entry | {f"all_tasks.{key}" if key in entry else key: value for key, value in whole.items()}
            rows += [dict(flat(row | _apart(each, row))) for each in row.pop(inner, None) or [{}]]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        figures = (
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in flat(self.to_dict())
        )
        return f"{type(self).__name__}({textwrap.shorten(', '.join(figures), MAX_REPR, placeholder=' ...')})"

    def _repr_html_(self) -> str:
        return html.with_pictures(pages.page(self))


class Results[Entry: Result](Result, Sequence[Entry]):
    """A result for each task."""

    tasks: tuple[Entry, ...]

    def __getitem__(self, index: int) -> Entry:  # type: ignore[override]
        return self.tasks[index]

    def __len__(self) -> int:
        return len(self.tasks)

    def __repr__(self) -> str:
        names = ", ".join(repr(getattr(each, "task", None)) for each in self.tasks)
        return f"{type(self).__name__}({textwrap.shorten(names, MAX_REPR, placeholder=' ...')})"


def _plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return tidy(value) + 0.0 if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else str(value) if isinstance(value, str) else value


def _apart(inner: dict[str, Any], outer: dict[str, Any]) -> dict[str, Any]:
    """The inner row, with the names that the outer one has too marked as those tried."""
    return {f"tried_{key}" if key in outer else key: value for key, value in inner.items()}


def flat(entry: dict[str, Any], prefix: str = "", tables: bool = True) -> Iterator[tuple[str, Any]]:
    """An entry as one row. Nested keys are joined by dots, and the rows of inner tables go by name or number."""
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.", tables)
        elif not isinstance(value, list):
            yield prefix + key, value
        elif not any(isinstance(each, dict) for each in value):
            is_text = not tables or all(isinstance(each, str) for each in value)
            yield prefix + key, " ".join(map(str, value)) if is_text else value
        elif tables:
            names = [next((row[name] for name in ROW_NAMES if name in row), None) for row in value]
            labels = names if all(names) and len(set(names)) == len(names) else range(1, len(names) + 1)
            yield from flat(dict(zip(map(str, labels), value, strict=True)), f"{prefix}{key}.")


class Range(Result):
    """The middle 90%."""

    p05: float | None = None
    p95: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return math.nan if self.p05 is None else self.p05, math.nan if self.p95 is None else self.p95


class Latency(Result):
    mean: float | None = None
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def product(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one * other


def sum_known(values: Sequence[float | None]) -> float | None:
    """The sum, which is unknown if any part is."""
    return None if None in values else math.fsum(value for value in values if value is not None)
