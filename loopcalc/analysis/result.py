"""What every result can do: become JSON, and become a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def tidy(value: float) -> float:
    """The value without binary rounding noise, so that 3,000 x 3 x $0.012 is exactly $108."""
    return float(f"{value:.13g}")


def unlisted() -> Any:
    """A field that views use and JSON leaves out."""
    return field(repr=False, compare=False)


def plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return tidy(value) + 0.0 if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def flat(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An entry as one row: nested keys are joined by dots, lists become text, inner tables are left out."""
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, value
        elif not any(isinstance(each, dict) for each in value):
            yield prefix + key, " ".join(map(str, value))


class Result:
    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = plain(self)
        return entry

    def to_frame(self) -> "pd.DataFrame":
        """A row per task."""
        import pandas as pd

        whole = self.to_dict()
        return pd.DataFrame([dict(flat(entry)) for entry in whole.get("tasks", [whole])])


Entry = TypeVar("Entry", bound=Result)


@dataclass(frozen=True)
class Results(Result, Sequence[Entry], Generic[Entry]):
    """A result for each task."""

    tasks: tuple[Entry, ...]

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | Sequence[Entry]:
        return self.tasks[index]

    def __len__(self) -> int:
        return len(self.tasks)


@dataclass(frozen=True)
class Range:
    """The middle 90%."""

    p05: float | None = None
    p95: float | None = None


@dataclass(frozen=True)
class Latency:
    mean: float | None = None
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def product(*factors: float | None) -> float | None:
    return None if None in factors else math.prod(factor for factor in factors if factor is not None)


def sum_known(values: Sequence[float | None]) -> float | None:
    """The sum, which is unknown if any part is."""
    return None if None in values else math.fsum(value for value in values if value is not None)
