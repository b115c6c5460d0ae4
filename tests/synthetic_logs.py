"""One synthetic loop, and writers that put it in each maker's documented shape."""

import csv
import dataclasses
import gzip
import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np

from loopcalc import read_log
from loopcalc.logs.observe import observe

SECRET = "the customer's private prompt"
START = datetime(2026, 11, 2, 9, tzinfo=UTC)


@dataclasses.dataclass(frozen=True)
class Call:
    task: str
    run_id: str
    attempt: int
    stage: str
    start: datetime
    end: datetime
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    passed: bool | None
    number: int | None = None

    @property
    def id(self):
        own = f"{self.attempt}{self.stage[0] == 'e':d}" if self.number is None else f"{self.number:02}"
        return self.run_id[-14:] + own

    @property
    def labels(self):
        return {"task": self.task, "attempt": self.attempt, "stage": self.stage}


def loop(runs=24, seed=0):
    """Runs of up to three attempts, as lists of calls."""
    draw, made = random.Random(seed), []
    for number in range(runs):
        task, now, calls = ("reply", "summary")[number % 2], START + timedelta(minutes=number), []
        for attempt in (1, 2, 3):
            passed = draw.random() < 0.45
            for stage, model, verdict in (
                ("generation", "gpt-4o", None),
                ("evaluation", "gpt-4o-mini", passed),
            ):
                end = now + timedelta(milliseconds=draw.randint(100, 2000))
                tokens = draw.randint(1000, 3000), draw.randint(10, 500), draw.choice([0, 512])
                calls.append(Call(task, f"{number + 1:032x}", attempt, stage, now, end, model, *tokens, verdict))
                now = end + timedelta(milliseconds=draw.randint(1, 50))
            if passed:
                break
        made.append(calls)
    return made


def zoneless(moment):
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds")


def plain(runs):
    rows = [{key: cell for key, cell in vars(call).items() if key != "number"} for run in runs for call in run]
    return [row | {"started_at": zoneless(row.pop("start")), "ended_at": zoneless(row.pop("end"))} for row in rows]


def langfuse(runs, labelled=True):
    """Blob-storage observations and scores."""
    observations, scores = [], []
    for run in runs:
        root = {"trace_id": run[0].run_id, "trace_name": run[0].task, "level": "DEFAULT", "input": SECRET}
        root |= {"id": f"root{run[0].id}", "parent_observation_id": "", "type": "SPAN", "name": run[0].task}
        root |= {"start_time": zoneless(run[0].start), "end_time": zoneless(run[-1].end), "metadata": {}}
        root |= {"provided_model_name": "", "usage_details": {}, "cost_details": {}, "total_cost": 0}
        observations.append(root)
        for call in run:
            usage = {"input": call.input_tokens - call.cache_read_tokens, "output": call.output_tokens}
            usage |= {"input_cached_tokens": call.cache_read_tokens}
            observations.append(
                root
                | {"id": call.id, "parent_observation_id": root["id"], "type": "GENERATION"}
                | {
                    "name": "judge" if call.stage == "evaluation" else "answer",
                    "provided_model_name": call.model,
                }
                | {"start_time": zoneless(call.start), "end_time": zoneless(call.end)}
                | {"metadata": {key: str(value) for key, value in call.labels.items() if labelled}}
                | {"usage_details": usage | {"total": sum(usage.values())}}
            )
            if call.passed is not None:
                scores.append(
                    {
                        "id": f"s{call.id}",
                        "trace_id": call.run_id,
                        "observation_id": call.id,
                        "name": "passed",
                    }
                    | {"timestamp": zoneless(call.end), "value": int(call.passed), "data_type": "BOOLEAN"}
                    | {"string_value": str(call.passed), "comment": SECRET}
                )
    return observations, scores


def camel(rows):
    """Langfuse rows as the UI and the API spell them."""

    def key(name):
        first, *rest = name.replace("provided_model_name", "model").split("_")
        return first + "".join(map(str.title, rest))

    def value(name, cell):
        return cell[:-3].replace(" ", "T") + "Z" if name.endswith(("_time", "timestamp")) else cell

    return [{key(name): value(name, cell) for name, cell in row.items()} for row in rows]


def otlp_span(trace, id, parent, start, end, attributes, **more):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return {
        "traceId": trace,
        "spanId": id,
        "parentSpanId": parent,
        "name": "span",
        "startTimeUnixNano": str(round(start.timestamp() * 1e3) * 10**6),
        "endTimeUnixNano": str(round(end.timestamp() * 1e3) * 10**6),
        "attributes": [
            {"key": key, "value": {kinds[type(value)]: str(value) if type(value) is int else value}}
            for key, value in attributes.items()
        ],
    } | more


def otlp_batch(spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}


def openinference(call):
    return {
        "openinference.span.kind": "LLM",
        "llm.model_name": call.model,
        "llm.token_count.prompt": call.input_tokens,
        "llm.token_count.completion": call.output_tokens,
        "llm.token_count.prompt_details.cache_read": call.cache_read_tokens,
        "input.value": SECRET,
    }


def otlp(runs):
    """A batch per run, children first, with OpenInference attributes and evaluations."""
    batches = []
    for run in runs:
        root, spans = f"f{run[0].id[1:]}", []
        for call in run:
            attributes = openinference(call) | {"metadata": json.dumps(call.labels)}
            if call.passed is not None:
                attributes["evaluations.0.evaluation.name"] = "quality"
                attributes["evaluations.0.evaluation.label"] = "pass" if call.passed else "fail"
            spans.append(otlp_span(call.run_id, call.id, root, call.start, call.end, attributes))
        batches.append(otlp_batch([*spans, otlp_span(run[0].run_id, root, "", run[0].start, run[-1].end, {})]))
    return batches


def phoenix(runs):
    """The rows of the spans and the annotations dataframes."""
    calls = [call for run in runs for call in run]
    spans = [
        {"name": "llm", "span_kind": "LLM", "parent_id": None, "start_time": call.start, "end_time": call.end}
        | {"status_code": "OK", "context.span_id": call.id, "context.trace_id": call.run_id}
        | {f"attributes.{key}": value for key, value in (openinference(call) | {"metadata": call.labels}).items()}
        for call in calls
    ]
    annotations = [
        {"span_id": call.id, "annotation_name": "quality", "result.label": "pass" if call.passed else "fail"}
        for call in calls
        if call.passed is not None
    ]
    return spans, annotations


def langsmith(runs):
    """Runs whose root shows the sum of its children."""
    rows = []
    for run in runs:
        root = {"id": run[0].run_id, "trace_id": run[0].run_id, "parent_run_id": None, "run_type": "chain"}
        root |= {"name": run[0].task, "start_time": zoneless(run[0].start), "end_time": zoneless(run[-1].end)}
        root |= {"status": "success", "error": None, "inputs": {"text": SECRET}, "total_cost": None}
        root |= {"prompt_tokens": sum(call.input_tokens for call in run)}
        root |= {"completion_tokens": sum(call.output_tokens for call in run)}
        rows.append(root)
        rows += [
            root
            | {"id": call.id, "parent_run_id": call.run_id, "run_type": "llm", "name": "ChatOpenAI"}
            | {"start_time": zoneless(call.start), "end_time": zoneless(call.end)}
            | {"prompt_tokens": call.input_tokens, "completion_tokens": call.output_tokens}
            | {"prompt_token_details": {"cache_read": call.cache_read_tokens}}
            | {"extra": {"metadata": call.labels | {"ls_model_name": call.model, "ls_provider": "openai"}}}
            | {"feedback_stats": {} if call.passed is None else {"passed": {"n": 1, "avg": float(call.passed)}}}
            for call in run
        ]
    return rows


def litellm(runs):
    """Spend logs, and the plain log that holds their verdicts."""
    calls = [call for run in runs for call in run]
    spend = [
        {
            "request_id": call.id,
            "call_type": "acompletion",
            "model": call.model,
            "custom_llm_provider": "openai",
        }
        | {"spend": 0.0, "prompt_tokens": call.input_tokens, "completion_tokens": call.output_tokens}
        | {
            "startTime": zoneless(call.start),
            "endTime": zoneless(call.end),
            "cache_hit": "None",
            "status": "success",
        }
        | {"session_id": f"generated-{call.id}"}
        | {
            "metadata": json.dumps(
                {
                    "spend_logs_metadata": call.labels | {"run_id": call.run_id},
                    "usage_object": {"prompt_tokens_details": {"cached_tokens": call.cache_read_tokens}},
                }
            )
        }
        for call in calls
    ]
    verdicts = [
        {
            "task": call.task,
            "run_id": call.run_id,
            "attempt": call.attempt,
            "stage": call.stage,
            "passed": call.passed,
            "call_id": call.id,
        }
        for call in calls
        if call.passed is not None
    ]
    return spend, verdicts


def write(path, rows):
    """As CSV, JSON Lines or one JSON value, gzipped or not, by the path's ending."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        if ".csv" in path.suffixes:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(
                {key: json.dumps(cell) if isinstance(cell, dict | list) else cell for key, cell in row.items()}
                for row in rows
            )
        elif ".jsonl" in path.suffixes:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            json.dump(rows, file, indent=1)
    return path


def seen(source, **options):
    return observe(read_log(source, **options))


def assert_same_attempts(log, expected):
    assert log.tasks == expected.tasks
    for task in log.tasks:
        ours, theirs = (vars(one.attempts(task)) for one in (log, expected))
        assert ours["model_names"] == theirs["model_names"]
        for name in ours.keys() - {"repriced", "model_names"}:
            values = (list(each[name].values()) if name == "stages" else each[name] for each in (ours, theirs))
            np.testing.assert_allclose(*values, rtol=1e-12, err_msg=f"{task}: {name}")
