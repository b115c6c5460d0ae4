"""A task: one row of the sheet. Its fields are the sheet's columns, and None is unknown."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from loopcalc.errors import InputError, did_you_mean

Basis = Literal["ceiling", "p95", "expected"]
ClockMode = Literal["interrupt", "between_attempts"]
Risk = Literal["critical", "standard", "low"]

MOST_ATTEMPTS = 100
LARGEST = 1e12
LIMITS = {
    "max_attempts": MOST_ATTEMPTS,
    "max_turns": 1_000,
    "max_runs": 1_000,
    "turns_p50": 1_000,
    "turns_p95": 10_000,
}
POSITIVE = ("time_budget_ms", "time_factor", "monthly_volume_p05")
AT_LEAST = {
    **{f"{stage}_p95_ms": f"{stage}_p50_ms" for stage in ("generation", "evaluation", "turn", "tool", "wait")},
    "turns_p95": "turns_p50",
    "monthly_volume": "monthly_volume_p05",
    "monthly_volume_p95": "monthly_volume",
}


def _column(kind: str, default: object = None) -> Any:
    return Field(default, json_schema_extra={"kind": kind})


class Task(BaseModel):
    """A candidate for a loop. ``docs/columns.md`` explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    task: str = _column("text", ...)
    deterministic_alternative: bool | None = _column("flag")
    evaluator_agreement: float | None = _column("share")
    min_agreement: float = _column("share", 0.8)
    tolerated_latency_ms: float | None = _column("ms")
    monthly_budget_usd: float | None = _column("usd")
    monthly_volume_p05: float | None = _column("count")
    monthly_volume: float | None = _column("count")
    monthly_volume_p95: float | None = _column("count")
    basis: Basis | None = _column("choice")

    generation_p50_ms: float | None = _column("ms")
    generation_p95_ms: float | None = _column("ms")
    evaluation_p50_ms: float | None = _column("ms")
    evaluation_p95_ms: float | None = _column("ms")
    shared_slowness: float = _column("share", 0.0)
    generation_cost_usd: float | None = _column("usd")
    evaluation_cost_usd: float | None = _column("usd")
    generation_model: str | None = _column("text")
    generation_input_tokens: float | None = _column("count")
    generation_output_tokens: float | None = _column("count")
    evaluation_model: str | None = _column("text")
    evaluation_input_tokens: float | None = _column("count")
    evaluation_output_tokens: float | None = _column("count")
    context_growth_tokens: float = _column("count", 0.0)
    cached_share: float = _column("share", 0.0)

    pass_rates: tuple[float, ...] | None = _column("share list")
    passed_on_attempt: tuple[int, ...] | None = _column("count list")
    never_passed: int | None = _column("count")
    false_pass_rate: float | None = _column("share")
    false_fail_rate: float | None = _column("share")

    risk: Risk | None = _column("choice")
    max_attempts: int | None = _column("count")
    time_budget_ms: float | None = _column("ms")
    time_budget_mode: ClockMode = _column("choice", "interrupt")
    stall_rate: float = _column("share", 0.0)
    min_score: float | None = _column("number")
    min_gain: float | None = _column("number")
    on_unpassed: Literal["discard", "deliver_last", "person"] = _column("choice", "discard")

    admit_share: float = _column("share", 1.0)
    admitted_pass_rates: tuple[float, ...] | None = _column("share list")
    bypass_cost_usd: float = _column("usd", 0.0)
    precheck_share: float = _column("share", 0.0)
    cache_hit_share: float = _column("share", 0.0)
    evaluate: Literal["inline", "offline", "never"] = _column("choice", "inline")
    swap_model: str | None = _column("text")
    batch: bool = _column("flag", False)
    price_factor: float = _column("factor", 1.0)
    time_factor: float = _column("factor", 1.0)
    hand_over_at_budget: bool = _column("flag", False)

    worth_usd: float | None = _column("usd")
    person_cost_usd: float | None = _column("usd")
    wrong_cost_usd: float | None = _column("usd")
    must_serve: bool = _column("flag", False)

    turns_p50: float | None = _column("count")
    turns_p95: float | None = _column("count")
    max_turns: int | None = _column("count")
    turn_p50_ms: float | None = _column("ms")
    turn_p95_ms: float | None = _column("ms")
    tool_p50_ms: float | None = _column("ms")
    tool_p95_ms: float | None = _column("ms")
    turn_growth_tokens: float = _column("count", 0.0)
    max_runs: int | None = _column("count")
    wait_rate: float = _column("share", 0.0)
    waiting_state: bool = _column("flag", True)
    wait_p50_ms: float | None = _column("ms")
    wait_p95_ms: float | None = _column("ms")

    own_columns: tuple[tuple[str, str], ...] = ()
    """The user's own columns, carried along untouched."""

    @field_validator("*")
    @classmethod
    def _check(cls, value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if value is None or name not in COLUMNS or COLUMNS[name] in ("text", "flag", "choice"):
            return value
        numbers = value if isinstance(value, tuple) else (value,)
        if not 1 <= len(numbers) <= MOST_ATTEMPTS:
            raise ValueError(f"the list needs 1 to {MOST_ATTEMPTS} values.")
        for number in numbers:
            _check_number(name, number)
        if (lower := info.data.get(AT_LEAST.get(name, ""))) is not None and value < lower:
            raise ValueError(f"{value:g} is below {AT_LEAST[name]} ({lower:g}). Are the columns swapped?")
        return value

    def given(self) -> dict[str, Any]:
        """The fields that were filled in, in the sheet's order."""
        filled = self.model_fields_set
        return {name: value for name, value in vars(self).items() if name in filled and value is not None}

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed; None empties one."""
        try:
            return type(self)(**{name: value for name, value in (self.given() | changes).items() if value is not None})
        except ValidationError as error:
            raise InputError(*(f"{self.task}, {name}: {why}" for name, why in explained(error))) from None

    def __repr__(self) -> str:
        return f"Task({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"


COLUMNS: dict[str, str] = {
    name: str(field.json_schema_extra["kind"])
    for name, field in Task.model_fields.items()
    if isinstance(field.json_schema_extra, dict)
}
"""Each column of the sheet, and the kind of value that it holds."""


def _check_number(name: str, number: float) -> None:
    kind, most = COLUMNS[name], LIMITS.get(name, LARGEST)
    if not math.isfinite(number):
        raise ValueError(f"{number} is not a number.")
    if kind.startswith("share") and not 0 <= number <= 1:
        fix = f" Write {number / 100:g} or {number:g}%." if 1 < number <= 100 else ""
        raise ValueError(f"{number:g} is outside 0 to 1.{fix}")
    if name in LIMITS and number < 1:
        raise ValueError(f"{number:g} is below 1.")
    if name in POSITIVE and number <= 0:
        raise ValueError(f"{number:g} is not above 0. Leave the cell empty for none.")
    if kind != "number" and number < 0:
        raise ValueError(f"{number:g} is negative.")
    if abs(number) > most:
        raise ValueError(f"{number:g} is past the limit of {most:,.0f}.")


def explained(error: ValidationError) -> list[tuple[str, str]]:
    """Each refused field, and why."""
    problems = []
    for found in error.errors():
        name = str(found["loc"][0])
        if found["type"] == "value_error":
            why = str(found["ctx"]["error"])
        elif found["type"] == "missing":
            why = "this cell is empty."
        elif found["type"] == "extra_forbidden":
            why = f"there is no such column.{did_you_mean(name, COLUMNS)}"
        else:
            why = f"{found['input']!r} does not fit. {found['msg']}."
        problems.append((name, why))
    return problems
