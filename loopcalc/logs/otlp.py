"""OTLP/JSON as two flat tables, of spans and of evaluations. Attributes are in ``mappings/otlp.toml``."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopcalc.logs.database import Database, literal
from loopcalc.logs.mapping import Layout, Mapping
from loopcalc.logs.scans import Scan
from loopcalc.notes import Kind

ROOTS = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
EVALUATION = "gen_ai.evaluation.result"
_ALIASES = {"batches": "resourceSpans", "instrumentationLibrarySpans": "scopeSpans", "instrumentationLibrary": "scope"}
_OPENINFERENCE = r"(trace\.)?(evaluations\.\d+\.evaluation|annotations\.\d+\.annotation)\."

_VALUE = "STRUCT(stringValue TEXT, intValue TEXT, doubleValue TEXT, boolValue TEXT, arrayValue TEXT, kvlistValue JSON)"
_PAIRS = f"attributes STRUCT(key TEXT, value {_VALUE})[]"
_RECORD = f"""STRUCT(traceId TEXT, spanId TEXT, parentSpanId TEXT, name TEXT, eventName TEXT, startTimeUnixNano TEXT,
    endTimeUnixNano TEXT, status STRUCT(code TEXT), {_PAIRS}, events STRUCT(name TEXT, {_PAIRS})[],
    links STRUCT(traceId TEXT, spanId TEXT)[])[]"""


def _groups(scopes: str, records: str) -> str:
    scope = f"STRUCT(scope STRUCT(name TEXT, version TEXT), {records} {_RECORD})"
    return f"STRUCT(resource STRUCT({_PAIRS}), {scopes} {scope}[])[]"


SETUP = """
-- The specification asks for hex; protobuf's own JSON encoder writes base64.
CREATE MACRO hex_id(id) AS CASE WHEN trim(id, '0') <> '' THEN lower(if(suffix(id, '='), hex(from_base64(id)), id)) END;
-- Microseconds, which a float holds exactly. Zero is OTLP's unset.
CREATE MACRO microseconds(ns) AS nullif(coalesce((try_cast(ns AS UBIGINT) // 1000)::VARCHAR, ns), '0');
CREATE MACRO unquoted(x) AS CASE WHEN prefix(x, '"') AND json_valid(x) THEN x ->> '$' ELSE x END;
CREATE MACRO wanted(pairs, pattern) AS [
    {key: pair.key, text: CASE WHEN pair.value.kvlistValue NOTNULL THEN error('an object, to be normalized') ELSE
        coalesce(unquoted(pair.value.stringValue), pair.value.intValue, pair.value.doubleValue, pair.value.boolValue,
            pair.value.arrayValue)
    END} FOR pair IN pairs IF regexp_matches(pair.key, pattern)];
CREATE MACRO text_of(pairs, name) AS [pair.text FOR pair IN pairs IF pair.key = name][1];
"""

type Record = dict[str, Any]


def is_batch(record: Record) -> bool:
    """Or a span as the SDK's console exporter and ``to_json`` write it."""
    return any(root in record for root in ROOTS) or record.keys() >= {"context", "kind", "attributes", "resource"}


def layouts(mapping: Mapping) -> tuple[Layout, Layout]:
    spans, scores = (layout for layout in mapping.layouts if layout.format == "OTLP")
    return spans, scores


def wanted(layout: Layout) -> str:
    """A pattern for the attributes that are read. Prompts are not among them."""
    keys = {key.partition(".")[2] for key in layout.keys if key.startswith(("attributes.", "resource."))}
    below = [re.escape(place.removeprefix("attributes.")) + r"\." for place in layout.paths["usage"]]
    starts = [*below, r"gen_ai\.evaluation\.(name|score)", _OPENINFERENCE + "(name|score|label)"]
    return f"^(({'|'.join(map(re.escape, sorted({*keys, 'event.name'})))})$|{'|'.join(starts)})"


def standard(record: Record, wanted: re.Pattern[str]) -> Record:
    """A batch in the specification's own spelling, with only the wanted attributes."""

    def plain(typed: Any) -> Any:
        for kind, value in typed.items() if isinstance(typed, dict) else ():
            if kind in ("kvlistValue", "kvlist_value"):
                return {pair["key"]: plain(pair.get("value")) for pair in value.get("values") or ()}
            if value is not None:
                return value
        return None

    def attributes(given: Any) -> list[Record]:
        pairs = given if isinstance(given, dict) else {each["key"]: plain(each.get("value")) for each in given}
        return [{"key": key, "value": {"stringValue": value}} for key, value in pairs.items() if wanted.match(key)]

    def respelt(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(respelt, value))
        if not isinstance(value, dict):
            return value
        camel = {re.sub("_([a-z])", lambda match: match[1].upper(), key): inner for key, inner in value.items()}
        return {
            _ALIASES.get(key, key): attributes(inner or ()) if key == "attributes" else respelt(inner)
            for key, inner in camel.items()
            if key not in ("body", "message")
        }

    return dict(respelt(record if any(root in record for root in ROOTS) else _from_console(record)))


def _from_console(span: Record) -> Record:
    def ids(context: Record) -> Record:
        return {key: context[key].removeprefix("0x") for key in ("trace_id", "span_id")}

    own = {name: span.get(name) for name in ("name", "attributes", "events")} | ids(span["context"])
    own |= {
        "parentSpanId": (span.get("parent_id") or "").removeprefix("0x"),
        "startTimeUnixNano": span.get("start_time"),
        "endTimeUnixNano": span.get("end_time"),
        "status": {"code": (span.get("status") or {}).get("status_code")},
        "links": [ids(link["context"]) for link in span.get("links") or ()],
    }
    resource = span["resource"] if "attributes" in span["resource"] else {"attributes": span["resource"]}
    scope = {"scope": span.get("instrumentation_scope"), "spans": [own]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}


@contextmanager
def flattened(db: Database, scan: Scan, files: Sequence[str], mapping: Mapping) -> Iterator[list[tuple[Layout, Scan]]]:
    """The spans and the evaluations in files that have a standard batch on each line."""
    spans, scores = layouts(mapping)
    pattern = literal(wanted(spans))
    of_spans, of_logs = map(literal, (_groups("scopeSpans", "spans"), _groups("scopeLogs", "logRecords")))
    lines = scan.source(files, f", columns = {{resourceSpans: {of_spans}, resourceLogs: {of_logs}}}")
    db.run(f"""
        CREATE OR REPLACE TABLE otlp AS SELECT is_log, resource, scope, hex_id(one.traceId) AS trace_id,
            hex_id(one.spanId) AS span_id, hex_id(one.parentSpanId) AS parent_id,
            coalesce(one.eventName, one.name) AS name, one.status.code AS status_code,
            microseconds(one.startTimeUnixNano) AS start_time, microseconds(one.endTimeUnixNano) AS end_time,
            wanted(one.attributes, {pattern}) AS attributes, if(len(one.links) = 1, one.links[1], NULL) AS link,
            [wanted(event.attributes, {pattern}) FOR event IN one.events IF event.name = '{EVALUATION}'] AS events
        FROM (
            SELECT is_log, resource, scoped.scope.name || coalesce(scoped.scope.version, '') AS scope,
                unnest(scoped.spans) AS one
            FROM (
                SELECT is_log, wanted(each.resource.attributes, {pattern}) AS resource,
                    unnest(each.scopeSpans) AS scoped
                FROM (
                    SELECT resourceSpans ISNULL AS is_log, unnest(CASE
                        WHEN (resourceSpans ISNULL) = (resourceLogs ISNULL) THEN error('not a standard batch')
                        WHEN resourceLogs ISNULL THEN resourceSpans
                        ELSE [{{resource: log.resource, scopeSpans: [
                            {{scope: inside.scope, spans: inside.logRecords}} FOR inside IN log.scopeLogs
                        ]}} FOR log IN resourceLogs] END) AS each
                    FROM {lines})))""")
    columns = {name: name for name in ("span_id", "trace_id", "parent_id", "name", "scope", "status_code")}
    columns |= {"start_time": "start_time", "end_time": "end_time"}
    for owner in ("attributes", "resource"):
        keys = db.rows(f"SELECT DISTINCT pair.key FROM (SELECT unnest({owner}) AS pair FROM otlp) ORDER BY 1")
        columns |= {f"{owner}.{key}": f"text_of({owner}, {literal(key)})" for (key,) in keys}
    is_evaluation = f"'{EVALUATION}' IN (name, text_of(attributes, 'event.name'))"
    events = (
        f"SELECT *, unnest(if(is_log, [attributes], events)) AS pairs FROM otlp WHERE NOT is_log OR {is_evaluation}"
    )
    names = ("evaluation.name", "response.id", "evaluation.score.value", "evaluation.score.label")
    texts = ", ".join(f"text_of(pairs, 'gen_ai.{name}')" for name in names)
    evaluations = [f"SELECT trace_id, span_id, {texts} FROM ({events})"]
    for match in filter(None, (re.fullmatch(rf"attributes\.({_OPENINFERENCE})name", key) for key in columns)):
        name, score, label = (f"text_of(attributes, {literal(match[1] + end)})" for end in ("name", "score", "label"))
        # Feedback given later has a span of its own, whose one link is to the span judged.
        judged = "NULL" if match[2] else "coalesce(hex_id(link.spanId), span_id)"
        evaluations.append(f"""SELECT coalesce(hex_id(link.traceId), trace_id), {judged}, {name}, NULL, {score}, {label}
            FROM otlp WHERE {name} NOTNULL""")
    own = ("trace_id", "span_id", "name", "response_id", "value", "label")
    others = db.value(f"SELECT count(*) FROM otlp WHERE is_log AND ({is_evaluation}) IS NOT TRUE")
    db.pass_over(others, Kind.OTHER_LOG_RECORDS)
    yield [
        (spans, Scan("(FROM otlp WHERE NOT is_log)", tuple(columns), tuple(columns.values()))),
        (scores, Scan(f"({' UNION ALL '.join(evaluations)}) AS evaluations({', '.join(own)})", own, own)),
    ]
    db.run("DROP TABLE otlp")
