import json
import random
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import synthetic_logs as made
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from synthetic_logs import SECRET, START, assert_same_attempts, camel, seen, write

from loopcalc import Task, forecast, read_log
from loopcalc.errors import InputError

RUNS = made.loop()
OBSERVATIONS, SCORES = made.langfuse(RUNS)


@pytest.fixture(scope="module")
def plain():
    return read_log(pd.DataFrame(made.plain(RUNS)))


def at(seconds):
    return START + timedelta(seconds=seconds)


def observation(id, start, end, parent="", trace="t", **more):
    times = {"start_time": made.zoneless(at(start)), "end_time": end and made.zoneless(at(end))}
    return {"id": id, "trace_id": trace, "parent_observation_id": parent, "type": "SPAN", "name": id} | times | more


def generation(id, start, end, parent="root", cost=1, **more):
    return observation(id, start, end, parent, type="GENERATION", total_cost=cost, **more)


def score(name, value, on=None, kind="NUMERIC", **more):
    return {
        "id": f"{name}{on}",
        "trace_id": "t",
        "observation_id": on,
        "name": name,
        "value": value,
        "data_type": kind,
    } | more


def mapping(tmp_path, text):
    (tmp_path / "mapping.toml").write_text(text)
    return tmp_path / "mapping.toml"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "langfuse-pydantic-ai-tools",
            {"calls": 4, "input_tokens": 1315, "output_tokens": 209, "cost_usd": 0.00032265},
        ),
        ("langfuse-microsoft-agent", {"calls": 2, "cost_usd": 0.00028525}),
        ("langfuse-google-gemini", {"output_tokens": 2055}),
        ("langfuse-openai-agents", {"calls": 2, "cost_usd": 0.000632}),
        ("otlp-rag-agent", {"input_tokens": 629, "output_tokens": 19}),
    ],
)
def test_real_traces_against_their_published_totals(shared, name, expected):
    totals = seen(shared / "traces" / f"{name}.json").to_dict()["totals"]
    assert {key: totals[key] for key in expected} == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("ending", ["jsonl.gz", "json", "csv"])
def test_a_langfuse_blob_export_with_overlapping_windows(tmp_path, plain, ending):
    rows = random.Random(2).sample(OBSERVATIONS, len(OBSERVATIONS))
    write(tmp_path / "observations_v2" / f"1.{ending}", rows[:50])
    write(tmp_path / "observations_v2" / f"2.{ending}", rows[45:])
    write(tmp_path / "observations_v2" / f"3.{ending}", [])
    write(tmp_path / "scores" / f"1.{ending}", SCORES)
    write(tmp_path / "manifests" / "1.json", {"version": 1, "files": [{"key": "1"}]})
    log = read_log(tmp_path)
    assert_same_attempts(log, plain)
    counts = log.accounting
    assert (counts.read, counts.duplicated, counts.skipped) == (len(rows) + 5 + len(SCORES), 5, len(RUNS))
    assert SECRET not in log.query("FROM calls").to_csv() + repr(log)


def test_langfuse_parquet_with_maps_and_timestamps(tmp_path, plain):
    types = {
        "metadata": pa.map_(pa.string(), pa.string()),
        "usage_details": pa.map_(pa.string(), pa.uint64()),
    }
    types["cost_details"] = pa.map_(pa.string(), pa.decimal128(18, 12))
    columns = {name: pa.array([row[name] for row in OBSERVATIONS], types.get(name)) for name in OBSERVATIONS[0]}
    columns["start_time"] = columns["start_time"].cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
    pq.write_table(pa.table(columns), tmp_path / "observations.parquet")
    assert_same_attempts(read_log([tmp_path, pd.DataFrame(SCORES)]), plain)


def test_langfuse_api_pages(tmp_path, plain):
    for number, rows in enumerate([OBSERVATIONS[:40], OBSERVATIONS[40:], [], SCORES]):
        write(tmp_path / f"{number}.json", {"data": camel(rows), "meta": {"page": number}})
    assert_same_attempts(read_log(tmp_path), plain)


def test_langfuse_trace_downloads(tmp_path, plain):
    for number, run in enumerate(RUNS):
        observations, scores = map(camel, made.langfuse([run]))
        trace = {
            "id": run[0].run_id,
            "name": "x",
            "timestamp": "",
            "tags": [],
            "scores": scores,
            "observations": observations,
        }
        shapes = (
            {"trace": trace, "observations": observations},
            {"observations": observations, "scores": scores},
            trace,
        )
        write(tmp_path / f"{number}.json", shapes[number % 3])
    assert_same_attempts(read_log(tmp_path), plain)


def test_a_langfuse_ui_csv_with_cells_encoded_twice_and_a_column_of_scores(tmp_path, plain):
    verdicts = {row["observation_id"]: [row["value"]] for row in SCORES}
    rows = [row | {"passed": verdicts.get(row["id"], "")} for row in camel(OBSERVATIONS)]
    assert_same_attempts(
        read_log(write(tmp_path / "a.csv", [{k: json.dumps(v) for k, v in row.items()} for row in rows])),
        plain,
    )


def test_without_labels_the_traces_name_and_the_order_of_spans_are_used(tmp_path, plain):
    observations, scores = made.langfuse(RUNS, labelled=False)
    legacy = [
        {name: cell for name, cell in row.items() if name not in ("trace_name", "name") or cell == "judge"}
        for row in observations
    ]
    traces = [{"id": run[0].run_id, "timestamp": "", "name": run[0].task, "metadata": {}} for run in RUNS]
    log = read_log([write(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate([legacy, scores, traces])])
    assert_same_attempts(log, plain)
    assert "Spans named judge are taken to be the evaluator." in log.assumptions


def test_plain_langfuse_and_otlp_give_the_same_forecast(tmp_path, plain):
    task = Task(task="reply", max_attempts=2, time_budget_ms=4000, monthly_volume=1000)
    langfuse = [write(tmp_path / "a.jsonl", OBSERVATIONS), write(tmp_path / "b.jsonl", SCORES)]
    logs = plain, read_log(langfuse), read_log(write(tmp_path / "c.jsonl", made.otlp(RUNS)))
    first, *others = (forecast(task, log).to_dict() for log in logs)
    assert 0 < first["exits"]["time_budget"] < 1
    assert others == [first, first]


def test_a_call_without_usage_is_unpriced_even_with_a_span_below_it(tmp_path):
    rows = [observation("root", 0, 3), generation("g", 1, 2, cost=0), observation("http", 1, 2, "g")]
    totals = seen(write(tmp_path / "a.jsonl", rows)).totals
    assert (totals.calls, totals.unpriced_calls, totals.cost_usd) == (1, 1, None)


def test_otlp_lines_with_a_batch_sent_twice(tmp_path, plain):
    batches = made.otlp(RUNS)
    write(tmp_path / "a.jsonl", batches + batches[:2]).rename(tmp_path / "collector.json")
    assert_same_attempts(read_log(tmp_path), plain)


def test_phoenix_as_dataframes_and_as_their_csv(tmp_path, plain):
    spans, annotations = map(pd.DataFrame, made.phoenix(RUNS))
    frames = [spans.set_index("context.span_id", drop=False), annotations.set_index("span_id")]
    for number, frame in enumerate(frames):
        frame.to_csv(tmp_path / f"{number}.csv")
    assert_same_attempts(read_log(frames), plain)
    assert_same_attempts(read_log(tmp_path, mapping="phoenix"), plain)


def test_phoenix_rest_spans(tmp_path, plain):
    spans, annotations = made.phoenix(RUNS)
    rows = [
        {
            "id": "not the span's",
            "context": {"trace_id": row["context.trace_id"], "span_id": row["context.span_id"]},
        }
        | {
            "span_kind": "LLM",
            "start_time": row["start_time"].isoformat(),
            "end_time": row["end_time"].isoformat(),
        }
        | {"attributes": {key.removeprefix("attributes."): cell for key, cell in row.items() if "attributes" in key}}
        for row in spans
    ]
    assert_same_attempts(read_log([write(tmp_path / "a.jsonl", rows), pd.DataFrame(annotations)]), plain)


def test_langsmith_runs_flat_and_nested_with_feedback(tmp_path, plain):
    log = read_log(write(tmp_path / "flat.jsonl", made.langsmith(RUNS)))
    assert_same_attempts(log, plain)
    assert log.accounting.duplicated == len(RUNS)
    trees = [made.langsmith([run]) for run in RUNS]
    nested = [
        root | {"child_runs": [child | {"feedback_stats": None} for child in children]} for root, *children in trees
    ]
    feedback = [
        {"id": row["id"], "run_id": row["observation_id"], "key": "ok", "score": bool(row["value"])} for row in SCORES
    ]
    assert_same_attempts(read_log([write(tmp_path / "a.jsonl", nested), write(tmp_path / "b.json", feedback)]), plain)


@pytest.mark.parametrize("name", ["spend.csv", "spend.json"])
def test_litellm_spend_with_verdicts_from_a_plain_log(tmp_path, plain, name):
    spend, verdicts = made.litellm(RUNS)
    assert_same_attempts(read_log([write(tmp_path / name, spend), write(tmp_path / "verdicts.csv", verdicts)]), plain)


def test_litellm_cache_hits_and_failures_cost_nothing(tmp_path):
    first, second, *_ = made.litellm(RUNS)[0]
    rows = [
        first | {"cache_hit": "True"},
        second | {"status": "failure", "prompt_tokens": 0, "completion_tokens": 0, "metadata": ""},
    ]
    totals = seen(write(tmp_path / "a.csv", rows)).totals
    assert (totals.calls, totals.cost_usd, totals.unpriced_calls, totals.failed_calls) == (2, 0, 0, 1)


def test_a_loop_under_the_opentelemetry_sdk(tmp_path):
    """Labels are on the spans round the calls, and a refused call is tried again."""
    exporter, provider, draw, verdicts = InMemorySpanExporter(), TracerProvider(), random.Random(5), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("test").start_as_current_span
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}

    def call(tokens):
        with span("chat gpt-4o", attributes=chat) as current:
            if not tokens:
                raise ConnectionError("429")
            current.set_attributes({"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 10})

    for run in range(12):
        with span("handle", attributes={"task": "reply", "run_id": f"{run:02}"}) as root:
            for attempt in range(3):
                with span("attempt", attributes={"attempt": attempt}):
                    with pytest.raises(ConnectionError):
                        call(0)
                    call(100 * (attempt + 1))
                    with span("check", attributes={"stage": "evaluation"}) as check:
                        call(7)
                        verdicts.append((attempt + 1, passed := draw.random() < 0.4))
                        event = {
                            "gen_ai.evaluation.name": "tone",
                            "gen_ai.evaluation.score.label": "pass" if passed else "fail",
                        }
                        check.add_event("gen_ai.evaluation.result", event)
                if passed:
                    break
            root.set_attribute("stop_reason", "quality" if passed else "cap")

    spans = exporter.get_finished_spans()
    for snake_case in (False, True):
        encoded = MessageToDict(encode_spans(spans), preserving_proto_field_name=snake_case)
        attempts = read_log(write(tmp_path / "spans.json", encoded)).attempts("reply")
        assert list(zip(attempts.attempt, attempts.passed, strict=True)) == verdicts
        assert attempts.stages["generation"].usd == pytest.approx((250 * attempts.attempt + 100) / 1e6)
        assert attempts.stages["evaluation"].usd == pytest.approx((7 * 2.5 + 100) / 1e6)
        assert attempts.stop.tolist() == [0 if passed else 2 if number == 3 else -1 for number, passed in verdicts]
        waits = [(one.end_time - one.start_time) / 1e6 for one in spans if one.parent is None]
        assert np.bincount(attempts.run, attempts.stages.ms) == pytest.approx(waits, abs=0.002)


def test_otlp_log_records_judge_by_span_or_by_response(tmp_path):
    def record(label, **link):
        keys = {
            "gen_ai.evaluation.name": "q",
            "gen_ai.evaluation.score.label": label,
            "gen_ai.response.id": "r2",
        }
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in keys.items()]
        return {"eventName": "gen_ai.evaluation.result", "attributes": attributes} | link

    usage = {"gen_ai.usage.cost": 1.0}
    spans = [
        made.otlp_span("AB", f"0{n}", "", at(n), at(n + 1), usage | {"gen_ai.response.id": f"r{n}"}) for n in (1, 2)
    ]
    logs = {
        "resourceLogs": [{"scopeLogs": [{"logRecords": [record("fail", traceId="ab", spanId="01"), record("pass")]}]}]
    }
    log = read_log(write(tmp_path / "a.jsonl", [made.otlp_batch(spans), logs]))
    assert log.attempts("span").passed.tolist() == [0, 1]


def test_usage_on_three_nested_spans_counts_once_and_on_a_parent_alone_counts(tmp_path):
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    usage = chat | {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 1}
    nest = {"a": [usage, {}, usage, usage], "b": [usage, chat], "c": [chat, usage]}
    spans = [
        made.otlp_span(trace, str(depth + 1), str(depth), at(0), at(1), attributes)
        for trace, chain in nest.items()
        for depth, attributes in enumerate(chain)
    ]
    observed = seen(write(tmp_path / "a.json", made.otlp_batch(spans)))
    assert (observed.totals.calls, observed.totals.input_tokens, observed.totals.unpriced_calls) == (
        3,
        300,
        0,
    )
    assert (observed.tasks, observed.accounting.outside_loop, observed.outside[0][1].calls) == ((), 3, 3)


LOOP = [
    observation("root", 0, 9),
    generation("g1", 1, 2),
    observation("e1", 2, 3, "root", type="EVALUATOR"),
    generation("g2", 4, 5),
    observation("e2", 5, 6, "root", type="EVALUATOR"),
]


def test_a_verdict_of_the_whole_trace_is_that_of_its_last_attempt(tmp_path):
    copied = write(tmp_path / "copied.jsonl", [row | {"passed": [1]} for row in LOOP])
    scored = [write(tmp_path / "a.jsonl", LOOP), write(tmp_path / "b.jsonl", [score("passed", 1)])]
    for source in (copied, scored):
        attempts = read_log(source).attempts("root")
        assert attempts.passed.tolist() == [0, 1]
        stages = *attempts.stages.values(), attempts.overhead
        assert [each.ms.tolist() for each in stages] == [[1000, 2000], [1000, 1000], [4000, 0]]


def test_a_score_is_a_verdict_only_if_it_says_so_or_the_mapping_does(tmp_path):
    scores = [
        score("toxic", 1, "g1", "BOOLEAN"),
        score("grade", 0.5, "g1"),
        score("grade", 0.9, "g2"),
        score("x", 1, "gone"),
    ]
    files = [write(tmp_path / "a.jsonl", LOOP), write(tmp_path / "b.jsonl", scores)]
    assert np.isnan(read_log(files).attempts("root").passed).all()
    attempts = read_log(files, mapping=mapping(tmp_path, '[scores]\nscore = "grade"\npass_at = 0.9')).attempts("root")
    assert (attempts.passed.tolist(), attempts.score.tolist()) == ([0, 1], [0.5, 0.9])
    write(
        files[1],
        [score("review", 0, on, "CATEGORICAL", string_value=label) for on, label in (("g1", "fail"), ("g2", "pass"))],
    )
    assert read_log(files).attempts("root").passed.tolist() == [0, 1]


def test_a_call_after_the_pass_is_outside_the_loop_and_an_open_one_is_unfinished(tmp_path):
    passing = [*LOOP[:-1], LOOP[-1] | {"metadata": {"passed": "true"}}, generation("format", 7, 8)]
    cut = [observation("root", 0, None, trace="u"), generation("g", 1, None, trace="u", cost=4)]
    observed = seen(write(tmp_path / "a.jsonl", passing + cut))
    (task,) = observed.tasks
    assert (task.runs, task.unfinished_runs, task.pass_rate, task.mean_attempts, task.cost_usd) == (
        2,
        1,
        1,
        1.5,
        7,
    )
    assert (observed.accounting.outside_loop, observed.accounting.unfinished, task.latency_ms.p99) == (
        1,
        1,
        9000,
    )


def test_metadata_that_means_something_else_is_ignored_and_said(tmp_path):
    metadata = {"stage": "production", "task": SECRET * 10, "score": "high"}
    log = read_log(write(tmp_path / "a.jsonl", [row | {"metadata": metadata} for row in LOOP]))
    assert log.tasks == ("root",)
    assert any("was ignored" in sentence for sentence in log.warnings)


def test_a_huge_prompt_in_a_csv_cell_is_passed_over(tmp_path):
    rows = [row | {"input": "word,\n" * 500_000} for row in LOOP[:2]]
    assert seen(write(tmp_path / "a.csv", rows)).totals.cost_usd == 1


def test_spans_in_a_circle_are_refused_but_a_root_may_name_itself(tmp_path):
    assert seen(write(tmp_path / "a.jsonl", [generation("a", 0, 1, "a")])).totals.cost_usd == 1
    with pytest.raises(InputError, match="their own ancestors"):
        read_log(write(tmp_path / "a.jsonl", [generation("a", 0, 1, "b"), generation("b", 0, 1, "a")]))


def test_a_table_without_attempts_is_numbered_by_time(tmp_path):
    frame = pd.DataFrame({"job": 1, "started_at": [at(2), at(0)], "latency_s": 1, "ok": [True, False]})
    path = mapping(tmp_path, 'task = "x"\n[columns]\nrun_id = "job"\npassed = "ok"')
    attempts = read_log(frame, mapping=path).attempts("x")
    assert (attempts.passed.tolist(), attempts.stages["generation"].ms.tolist()) == ([0, 1], [1000, 2000])


def test_rarer_shapes(tmp_path):
    span = made.otlp_span("1", "2", "", at(0), at(1), {"gen_ai.usage.cost": 2.0}) | {
        "endTimeUnixNano": 1793610001 * 10**9
    }
    tempo = {"batches": [{"instrumentationLibrarySpans": [{"spans": [span]}]}]}
    callback = {"id": "c", "response_cost": 4, "startTime": 1793610000.5, "endTime": 1793610001.5, "cache_hit": False}
    subject = {"kind": "observation", "id": "g2", "traceId": "t"}
    scores = {"data": [{"id": "s", "name": "passed", "dataType": "BOOLEAN", "value": True, "subject": subject}]}
    log = read_log([write(tmp_path / f"{n}.json", one) for n, one in enumerate([tempo, callback, scores, LOOP])])
    calls = log.query("SELECT cost_usd, latency_ms, passed IS TRUE FROM calls WHERE is_call ORDER BY ALL")
    assert calls.to_numpy().tolist() == [[1, 1000, False], [1, 1000, True], [2, 1000, False], [4, 1000, False]]


def test_a_mapping_overrides_labels_and_stages(tmp_path, plain):
    def renamed(row):
        labels = {
            "flow's name": row["metadata"].get("task"),
            "loop": json.dumps({"try": row["metadata"].get("attempt")}),
        }
        return row | {
            "metadata": labels,
            "trace_name": "other",
            "name": row["name"].replace("judge", "step (2) b"),
        }

    files = [
        write(tmp_path / "a.jsonl", map(renamed, OBSERVATIONS)),
        pd.DataFrame(SCORES).assign(name="it's ok"),
    ]
    text = """[columns]\ntask = "metadata.flow's name"\nattempt = "metadata.loop.try"
        [stages]\nevaluation = "Step (2)*"\n[scores]\npassed = "it's ok" """
    assert_same_attempts(read_log(files, mapping=mapping(tmp_path, text)), plain)


def test_any_flat_table_through_a_mapping(tmp_path, plain):
    names = {
        "task": "Use case",
        "run_id": "job",
        "attempt": "try",
        "input_tokens": "tokens.in",
        "passed": "ok",
    }
    frame = pd.DataFrame(made.plain(RUNS)).rename(columns=names)
    path = mapping(tmp_path, "[columns]\n" + "".join(f'{ours} = "{theirs}"\n' for ours, theirs in names.items()))
    frame.to_csv(tmp_path / "a.csv")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.jsonl"):
        assert_same_attempts(read_log(source, mapping=path), plain)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[columns\n", "not valid TOML"),
        ('format = "langfuze"', "Did you mean langfuse?"),
        ('[colums]\ntask = "a"', "Did you mean columns?"),
        ('[columns]\natempt = "a"', "Did you mean attempt?"),
        ("[columns]\ntask = 3", "write a name in quotes"),
        ('[columns]\ntask = "metadata.nowhere"', "no row has a value in metadata.nowhere"),
        ('[columns]\nattempt = "name"', "row 1, name: 'reply' is not a number"),
        ('[scores]\npassed = "pased"', "Did you mean passed?"),
        ('[when]\nfailed = "error"', "write a column and its values"),
    ],
)
def test_a_mappings_faults_are_named(tmp_path, text, message):
    files = [write(tmp_path / "a.jsonl", OBSERVATIONS[:3]), write(tmp_path / "b.jsonl", SCORES[:1])]
    with pytest.raises(InputError, match=message.replace("?", r"\?")):
        read_log(files, mapping=mapping(tmp_path, text))


def test_a_broken_line_of_a_trace_is_named_and_not_quoted(tmp_path):
    for name, rows in (("langfuse.jsonl", OBSERVATIONS[:3]), ("otlp.jsonl", made.otlp(RUNS[:3]))):
        lines = write(tmp_path / name, rows).read_text().splitlines()
        (tmp_path / name).write_text("\n".join([lines[0], lines[1][:-20], lines[2]]))
    with pytest.raises(InputError) as raised:
        read_log(tmp_path)
    assert sorted(problem.partition(":")[0] for problem in raised.value.problems) == [
        "langfuse.jsonl, row 2",
        "otlp.jsonl, row 2",
    ]
    assert SECRET not in str(raised.value)
