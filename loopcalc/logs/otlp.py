"""OTLP/JSON, flattened to a record per span or evaluation. Attributes are in ``mappings/otlp.toml``."""

import base64
import re
from collections.abc import Iterator
from typing import Any

ROOTS = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
EVALUATION = "gen_ai.evaluation.result"
_OPENINFERENCE = re.compile(r"(trace\.)?(?:evaluations\.(\d+)\.evaluation|annotations\.(\d+)\.annotation)\.name")

Record = dict[str, Any]


def records(batch: Record) -> Iterator[Record]:
    """Spans have ``otlp_span`` as their id, and evaluations ``otlp_evaluation`` as their name."""
    for group in _each(batch, *ROOTS):
        resource = _attributes(group.get("resource") or {})
        for scope in _each(group, "scopeSpans", "scope_spans", "instrumentationLibrarySpans"):
            for span in _each(scope, "spans"):
                yield from _span(span, resource)
        for scope in _each(group, "scopeLogs", "scope_logs"):
            for event in _each(scope, "logRecords", "log_records"):
                yield from _evaluation(event, event)


def _span(span: Record, resource: Record) -> Iterator[Record]:
    attributes = _attributes(span)
    trace, own = _ids(span)
    yield {
        "otlp_span": own,
        "trace_id": trace,
        "parent_id": _hex(span.get("parentSpanId") or span.get("parent_span_id")),
        "name": span.get("name"),
        "start_time": _time(span.get("startTimeUnixNano") or span.get("start_time_unix_nano")),
        "end_time": _time(span.get("endTimeUnixNano") or span.get("end_time_unix_nano")),
        "status_code": (span.get("status") or {}).get("code"),
        "attributes": attributes,
        "resource": resource,
    }
    for event in _each(span, "events"):
        yield from _evaluation(event, span)
    for key in attributes:
        if key.endswith("tion.name") and (match := _OPENINFERENCE.fullmatch(key)):
            # Feedback given later has a span of its own, whose one link is to the span judged.
            links = list(_each(span, "links"))
            judged_trace, judged = _ids(links[0]) if len(links) == 1 else (trace, own)
            yield {
                "otlp_evaluation": attributes[key],
                "trace_id": judged_trace,
                "span_id": None if match[1] else judged,
                "value": attributes.get(key.removesuffix("name") + "score"),
                "label": attributes.get(key.removesuffix("name") + "label"),
            }


def _evaluation(event: Record, judged: Record) -> Iterator[Record]:
    attributes = _attributes(event)
    if EVALUATION in (
        event.get("eventName"),
        event.get("event_name"),
        event.get("name"),
        attributes.get("event.name"),
    ):
        trace, span = _ids(judged)
        yield {
            "otlp_evaluation": attributes.get("gen_ai.evaluation.name", ""),
            "trace_id": trace,
            "span_id": span,
            "response_id": attributes.get("gen_ai.response.id"),
            "value": attributes.get("gen_ai.evaluation.score.value"),
            "label": attributes.get("gen_ai.evaluation.score.label"),
        }


def _each(parent: Record, *keys: str) -> Iterator[Record]:
    for key in keys:
        yield from parent.get(key) or ()


def _attributes(owner: Record) -> Record:
    return {pair["key"]: _value(pair.get("value")) for pair in owner.get("attributes") or ()}


def _value(typed: Record | None) -> Any:
    for kind, value in (typed or {}).items():
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes({"attributes": value.get("values")})
        if value is not None:
            return value
    return None


def _ids(owner: Record) -> tuple[str | None, str | None]:
    return _hex(owner.get("traceId") or owner.get("trace_id")), _hex(owner.get("spanId") or owner.get("span_id"))


def _hex(id: str | None) -> str | None:
    """The specification asks for hex; protobuf's own JSON encoder writes base64."""
    if id and id.endswith("="):
        id = base64.b64decode(id).hex()
    return id.lower() if id and id.strip("0") else None


def _time(nanoseconds: Any) -> Any:
    """Microseconds, which a float holds exactly. Zero is OTLP's unset."""
    return (int(nanoseconds) // 1000 or None) if str(nanoseconds).isdecimal() else nanoseconds
