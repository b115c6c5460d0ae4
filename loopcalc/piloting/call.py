"""What the user's two functions return, and what that puts in the log."""

import inspect
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
lazy from genai_prices import extract_usage

from loopcalc.errors import InputError, InputWarning, did_you_mean
from loopcalc.model.exits import Exits, passes
from loopcalc.model.prices import Prices
from loopcalc.model.runs import or_nan
from loopcalc.model.usage import TIERS, Usage
from loopcalc.notes import Kind, Note
from loopcalc.piloting.log import Row


@dataclass(frozen=True)
class Call:
    """What ``generate`` or ``evaluate`` may return to say more than an answer or a verdict.

    Parameters
    ----------
    answer
        From ``generate``, for ``evaluate``.
    passed, score, feedback
        From ``evaluate``. The feedback goes to the item's next attempt, and is not logged.
    correct
        The truth about the answer, which is logged and decides nothing.
    model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd
        The call's usage. A cost wins over the price of the tokens.
    usage
        An SDK's own usage record, as an object or a dict, in place of the token counts.
    response
        An OpenAI, Anthropic or Gemini response, as an object or a dict, in place of the model and the usage.

    Examples
    --------
    >>> call = loopcalc.Call("an answer", model="gpt-4o-mini", input_tokens=120, output_tokens=30)
    """

    answer: Any = None
    passed: bool | None = None
    score: float | None = None
    feedback: Any = None
    correct: bool | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    usage: Any = None
    response: Any = None


FIELDS = tuple(field.name for field in fields(Call))
USAGE = FIELDS[FIELDS.index("model") :]


def as_call(value: Any, stage: str, exits: Exits) -> Call:
    """What a function returned, as a ``Call``."""
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise InputError("the work is not done yet. Await it, or read the stream, inside your function.")
    # A dict is also a common answer, so it is a Call only if it has an answer and usage, or nothing else.
    if isinstance(value, Mapping) and (
        stage == "evaluation"
        or ("answer" in value and (len(value) == 1 or value.keys() & {*USAGE, "correct", "cost", "tokens"}))
    ):
        if odd := [str(name) for name in value if name not in FIELDS]:
            raise InputError(f"a Call has no {odd[0]}.{did_you_mean(odd[0], FIELDS)}")
        value = Call(**value)
    if isinstance(value, Call):
        return value
    if stage == "generation":
        return Call(value)
    verdict, feedback = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    flag = isinstance(verdict, bool | np.bool_) or (
        exits.min_score is None and isinstance(verdict, Real) and verdict in (0, 1)
    )
    return Call(passed=bool(verdict), feedback=feedback) if flag else Call(score=verdict, feedback=feedback)


def _as_dict(value: Any, what: str) -> Mapping[str, Any]:
    record = value.model_dump(mode="json") if hasattr(value, "model_dump") else value
    if not isinstance(record := getattr(record, "__dict__", None) or record, Mapping):
        raise InputError(f"{what} is a {type(record).__name__}. Give the SDK's own, or a dict.")
    return record


def _camel(value: Any) -> Any:
    """Gemini's SDK has snake_case where its API has camelCase."""
    if isinstance(value, Mapping):
        return {re.sub("_([a-z])", lambda match: match[1].upper(), key): _camel(each) for key, each in value.items()}
    return list(map(_camel, value)) if isinstance(value, list) else value


def _of_response(response: Mapping[str, Any]) -> tuple[str | None, Usage]:
    """The model and the usage. genai-prices needs the provider and the API, which the shape of the usage tells."""
    usage, gemini = response.get("usage") or {}, response.get("usage_metadata") or response.get("usageMetadata")
    api = ("openai", "chat") if "prompt_tokens" in usage else ("openai", "responses")
    api = ("google", "default") if gemini else ("anthropic", "default") if "content" in response else api
    try:
        # Without its model, which genai-prices would have to know.
        body = {"usageMetadata": _camel(gemini)} if gemini else {"usage": usage}
        counts = vars(extract_usage(body, provider_id=api[0], api_flavor=api[1]).usage)
    except ValueError:
        raise InputError("response has no usage that is known. Give the model and the tokens instead.") from None
    tokens = (counts.get(f"{kind}_tokens") for kind in ("input", "output", "cache_read", "cache_write"))
    tier = next((each for each in (response.get("service_tier"), usage.get("service_tier")) if each in TIERS), None)
    others = tuple(name for name, count in counts.items() if count and ("audio" in name or "_tokens" not in name))
    model = response.get("model") or response.get("model_version") or response.get("modelVersion")
    return model, Usage._make((*tokens, counts.get("cache_write_1h_tokens") or 0, tier, others))


def with_usage(row: Row, call: Call, prices: Prices) -> Row:
    given = {name: value for name in USAGE if name in Row.model_fields and (value := getattr(call, name)) is not None}
    if call.response is not None:
        model, usage = _of_response(_as_dict(call.response, "response"))
        row = row.with_(**{"model": model or row.model} | given)
    elif call.usage is not None:
        row, usage = row.with_(**given), Usage.of(_as_dict(call.usage, "usage"))
    else:
        return row.with_(**given)
    counts = usage._asdict()
    details = {name: counts.pop(name) for name in ("cache_write_1h_tokens", "service_tier")}
    if unknown := counts.pop("unknown_keys"):
        warnings.warn(Note(Kind.UNKNOWN_USAGE_IN_PILOT, keys=unknown), InputWarning, stacklevel=1)
        return row
    row = row.with_(**{name: count for name, count in counts.items() if getattr(row, name) is None})
    if not any(details.values()):
        return row
    # The log has no column for these, so it gets their price or else stays unpriced.
    usd = row.usd(prices, **details)
    return row.with_(cost_usd=usd) if usd is not None else row.with_(output_tokens=None)


def with_verdict(call: Call, row: Row, exits: Exits) -> Row:
    row = row.with_(passed=call.passed, score=call.score)
    passed = passes(or_nan(row.passed), or_nan(row.score), exits.min_score)
    if math.isnan(passed):
        raise InputError("there is no verdict. Return True or False, or a score with min_score in the exits.")
    return row.with_(passed=bool(passed))
