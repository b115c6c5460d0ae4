"""A call is counted once and its usage means one thing. Expected costs are spelt out at the makers' list prices."""

import json
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from synthetic_logs import SECRET, START, otlp_batch, otlp_span, seen, write

from loopcalc import InputError, read_log
from loopcalc.model.usage import Usage, meaning

TRACES = Path(__file__).parent / "traces"
SONNET = "claude-sonnet-4-5"
# Each is the stub's usage times the price per million tokens.
GPT_5 = (928 * 1.25 + 3072 * 0.125 + 1000 * 10) / 1e6
CLAUDE = (5000 * 3 + 3000 * 0.3 + 1000 * 3.75 + 500 * 15) / 1e6
CLAUDE_1H, CLAUDE_5M = ((100 * 3 + 20_000 * rate + 100 * 15) / 1e6 for rate in (6, 3.75))


@pytest.fixture
def look(tmp_path):
    def observed(*rows, mapping="", name="log.jsonl"):
        (tmp_path / "mapping.toml").write_text(mapping)
        return seen(write(tmp_path / name, list(rows)), mapping=tmp_path / "mapping.toml")

    return observed


def generation(usage, id="g", model=SONNET, **cells):
    row = {"id": id, "traceId": "t", "type": "GENERATION", "startTime": "2026-11-02T09:00:00.000Z", "model": model}
    return row | {"usageDetails": usage} | cells


def chat(id, start, end, tokens=(1000, 100), parent="ff", trace="ab", name="chat", **attributes):
    usage = {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]}
    own = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"} | usage
    times = START + timedelta(seconds=start), START + timedelta(seconds=end)
    own |= {key.replace("__", "."): value for key, value in attributes.items()}
    return otlp_span(trace, id, parent, *times, own, name=name)


def scoped(**spans):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": name}, "spans": own} for name, own in spans.items()]}]}


@pytest.mark.parametrize(
    ("name", "costs"),
    [
        ("langfuse-sdk", {"chat": GPT_5, "responses": GPT_5, "lc claude": CLAUDE, "lc claude1h": CLAUDE_1H}),
        ("langsmith-sdk", {"lc claude": CLAUDE, "lc claude1h": CLAUDE_1H, "wrap claude5m": CLAUDE_5M}),
        ("langsmith-sdk", {"wrap chat": GPT_5, "lc flex": GPT_5 / 2}),
        ("openinference-and-anthropic", {"claude": CLAUDE, "chat": GPT_5}),
        ("pydantic-ai", {"chat": GPT_5, "claude": CLAUDE, "claude1h": CLAUDE_1H}),
    ],
)
def test_what_the_real_packages_write(name, costs):
    tasks = {each.task: each for each in seen(TRACES / f"{name}.jsonl.gz").tasks}
    assert {task: tasks[task].cost_usd for task in costs} == pytest.approx(costs, rel=1e-4)
    assert {each.calls for each in tasks.values()} == {1}


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        *((key, "input") for key in ("input", "promptTokenCount", "inputTokens", "uncached_input_tokens")),
        *((key, "output") for key in ("completion_tokens", "candidates_token_count", "llm.token_count.completion")),
        *((key, "cache_read") for key in ("cacheRead", "cached_content_token_count", "prompt_cache_hit_tokens")),
        *((key, "cache_write") for key in ("cacheWriteInputTokens", "gen_ai.usage.cache_creation.input_tokens")),
        *((key, "reasoning") for key in ("thoughtsTokenCount", "output_flex_reasoning")),
        *((key, "ignore") for key in ("prompt_cache_miss_tokens", "queue_time", "max_tokens", "gen_ai.usage.cost")),
        ("cache_creation.ephemeral_1h_input_tokens", "cache_write_1h"),
        ("input_audio", "input_part"),
        ("web_search_requests", "unknown"),
    ],
)
def test_the_meaning_of_a_key(key, kind):
    assert meaning(key).kind == kind


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 10, "output": 500, "cacheRead": 100_000, "cacheWrite": 5000, "total": 105_510},
        {"input_tokens": 10, "output_tokens": 500, "cache_read_input_tokens": 100_000, "cacheWriteInputTokens": 5000},
        {"prompt_tokens": 105_010, "completion_tokens": 500}
        | {"prompt_tokens_details": {"cached_tokens": 100_000, "cache_write_tokens": 5000, "image_tokens": 3}},
    ],
)
def test_cache_buckets_under_any_name_are_input(look, usage):
    flat = pd.json_normalize([generation(usage)])
    for totals in (look(generation(usage)).totals, look(generation(usage), name="a.csv").totals, seen(flat).totals):
        assert totals.input_tokens == 105_010
        assert totals.cost_usd == pytest.approx((10 * 3 + 100_000 * 0.3 + 5000 * 3.75 + 500 * 15) / 1e6)
    assert "input" in usage or Usage.of(usage)[:4] == (105_010, 500, 100_000, 5000)


def test_a_key_of_unknown_meaning_is_named_until_a_mapping_explains_it(look):
    call = generation({"input": 10, "output": 5, "warm": 1000, "cold": 0})
    found = look(call)
    assert (found.totals.cost_usd, found.totals.unpriced_calls) == (None, 1)
    assert "unknown kind or price: warm." in found.accounting.reasons[-1].why
    assert look(call, mapping='[usage]\ncache_read = "warm"').totals.cost_usd == pytest.approx(405e-6)
    assert look(call, mapping='[usage]\nignore = ["warm"]').totals.cost_usd == pytest.approx(105e-6)


def test_whether_input_includes_the_cache_is_decided_for_each_source(look):
    proof, other = (
        chat(f"0{n}", n, n + 1, (size, 9), gen_ai__usage__cache_read_tokens=5000) for n, size in ((1, 50), (2, 6000))
    )
    assert look(scoped(a=[proof, other])).totals.input_tokens == 5050 + 11_000
    assert look(scoped(a=[proof], b=[other])).totals.input_tokens == 5050 + 6000
    assert look(scoped(b=[other]), mapping="input_excludes_cache = true").totals.input_tokens == 11_000
    assert look(scoped(a=[proof, other]), mapping="input_excludes_cache = false").totals.input_tokens == 11_050


def test_a_plain_log_with_an_sdks_names_for_its_tokens(look):
    row = {"task": "a", "run_id": 1, "attempt": 1, "model": SONNET, "input_tokens": 6000, "completion_tokens": 200}
    for name in ("a.csv", "a.jsonl"):
        assert look(row | {"cache_read_input_tokens": 5000}, name=name).totals.cost_usd == pytest.approx(0.0225)


def test_the_vercel_sdks_cache(look):
    span = chat("01", 0, 1, (20_000, 300), ai__usage__inputTokenDetails__cacheReadTokens=18_000)
    assert look(otlp_batch([span])).totals.cost_usd == pytest.approx((2000 * 2.5 + 18_000 * 1.25 + 3000) / 1e6)


def test_a_service_tier_has_its_own_price_or_none(look, tmp_path):
    def at(tier, model="gpt-5"):
        return generation({"input": 1000, "output": 100}, model=model, modelParameters={"service_tier": tier})

    costs = [look(at(tier)).totals.cost_usd for tier in ("default", "flex", "priority")]
    assert costs == pytest.approx([0.00225, 0.001125, 0.0045])
    assert "gpt-3.5-turbo (priority)" in look(at("priority", "gpt-3.5-turbo")).accounting.reasons[-1].why
    (tmp_path / "p.csv").write_text("model,input_mtok,output_mtok,service_tier\ngpt-3.5-turbo,1,2,Priority\n")
    assert seen(tmp_path / "log.jsonl", prices=tmp_path / "p.csv").totals.cost_usd == pytest.approx(0.0012)


def test_an_embedding_with_only_a_total_is_priced_and_is_overhead(look):
    rows = [
        generation({"total": 50_000}, "e", "text-embedding-3-small", type="EMBEDDING", metadata={"task": "a"}),
        generation({"input": 1000, "output": 0}, metadata={"task": "a", "passed": True}),
    ]
    (task,) = look(*rows).tasks
    assert (task.overhead_per_run_usd, task.cost_per_run_usd, task.calls_per_attempt) == pytest.approx(
        (0.001, 0.004, 1)
    )


def test_cost_lines_without_a_total_are_added_up(look):
    call = generation({"input": 1, "output": 1}, costDetails={"input": 0.25, "output": 0.5, "cache_read": 1})
    assert look(call).totals.cost_usd == 1.75


def test_a_refused_call_costs_nothing_unless_the_provider_reported_its_usage(look):
    refused = generation({"input": 3_000_000, "output": 0}, level="ERROR", totalCost=9, providedUsageDetails={})
    assert look(refused).totals.cost_usd == 0
    assert look(refused | {"providedUsageDetails": {"input": 3_000_000}}).totals.cost_usd == 9


def test_a_logged_cost_far_from_its_tokens_price_is_pointed_out(look, shared):
    usage = {"input": 1000, "output": 0}
    assert not look(generation(usage, totalCost=0.0015)).warnings
    assert "is $3.00, where the tokens' price is $0.003" in look(generation(usage, totalCost=3)).warnings[0]
    calls = pd.read_csv(shared / "months" / "one-developer.csv.gz")
    assert "$9,990.01" in "".join(seen(calls.assign(task="a", run_id=calls.index, attempt=1)).warnings)


def test_langsmiths_query_api_and_tokens_that_stand_only_under_outputs(look):
    def run(id, *parents, type="CHAIN", **cells):
        own = {"id": id, "trace_id": "1", "parent_run_ids": list(parents), "run_type": type, "prompt_tokens": 1000}
        return own | {"completion_tokens": 100, "metadata": {"ls_model_name": "gpt-4o"}} | cells

    outputs = {"generations": [[{"text": SECRET, "message": {"kwargs": {"usage_metadata": {"input_tokens": 1000}}}}]]}
    outputs["llm_output"] = {"token_usage": {"completion_tokens": 100}}
    deep = run("3", "1", "2", type="LLM", prompt_tokens=None, completion_tokens=None, outputs=outputs)
    rows = run("1"), run("2", "1"), deep
    for totals in (look(*rows).totals, look(*rows, name="a.csv").totals, look({"items": rows}).totals):
        assert (totals.calls, totals.cost_usd) == (1, 0.0035)


def test_zoned_nanosecond_times_in_parquet(tmp_path):
    times = pd.to_datetime(["2026-11-02 10:00:00.000000123+01:00"]).as_unit("ns")
    pd.DataFrame({"task": "a", "run_id": 1, "attempt": 1, "started_at": times}).to_parquet(tmp_path / "a.parquet")
    assert str(read_log(tmp_path).query("FROM calls")["started_at"][0]) == "2026-11-02 09:00:00"


def test_two_spans_of_one_call_count_once_and_lookalikes_do_not(look):
    def calls(**spans):
        return look(scoped(**spans)).totals.calls

    assert calls(a=[chat("01", 0, 3)], b=[chat("02", 1, 2)]) == 1
    assert calls(a=[chat("01", 0, 3), chat("02", 0, 3)], b=[chat("03", 1, 2), chat("04", 1, 2)]) == 2
    assert calls(a=[chat("01", 0, 3), chat("02", 1, 2)]) == 2
    assert calls(a=[chat("01", 0, 1)], b=[chat("02", 1, 2)]) == 2
    assert calls(a=[chat("01", 0, 3)], b=[chat("02", 1, 2, trace="cd")]) == 2
    assert calls(a=[chat("01", 0, 3)], b=[chat("02", 1, 2, gen_ai__request__model="gpt-4o-mini")]) == 2
    assert calls(a=[chat("01", 0, 3)], b=[chat("02", 1, 2, gen_ai__response__model="gpt-4o-2024-08-06")]) == 1
    for id, count in (("chatcmpl-B9MBs8CjcvOU2jLn", 1), ("chatcmpl-12", 2)):
        assert calls(a=[chat(f"0{n}", n, n + 1, trace=f"a{n}", gen_ai__response__id=id) for n in (1, 5)]) == count


def test_a_gateways_row_gives_its_cost_to_the_span_of_the_same_response(tmp_path):
    id = "chatcmpl-B9MBs8CjcvOU2jLn"
    spans = write(tmp_path / "a.jsonl", [otlp_batch([chat("01", 0, 1, task="a", attempt=1, gen_ai__response__id=id)])])
    spend = write(tmp_path / "b.jsonl", [{"request_id": id, "spend": 0.003, "completion_tokens": 100}])
    found = seen([spans, spend])
    assert (found.totals.calls, found.tasks[0].cost_usd, found.accounting.duplicated) == (1, 0.003, 1)


def test_an_agents_total_beside_its_calls_is_no_call_but_alone_it_is(look):
    agent = chat("01", 0, 6, (3000, 300), gen_ai__operation__name="invoke_agent")
    assert look(otlp_batch([agent, chat("02", 1, 3), chat("03", 3, 5, (2000, 200))])).totals.input_tokens == 3000
    assert look(otlp_batch([agent, chat("02", 7, 8)])).totals.input_tokens == 4000


def test_a_summary_beside_mapped_rows_is_named_and_not_counted(look):
    results = {"summary": {"cost": 3}, "rows": [{"cost": 1, "ok": True}, {"cost": 2, "ok": False}]}
    found = look(results, mapping='task = "a"\n[columns]\ncost_usd = "cost"\npassed = "ok"')
    assert (found.totals.cost_usd, found.accounting.read, found.accounting.skipped) == (3, 3, 1)
    assert "records at summary" in found.accounting.reasons[0].why


def test_every_file_and_record_is_used_or_named(tmp_path):
    with (tmp_path / "spans.json").open("w") as file:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        with provider.get_tracer("test").start_as_current_span("job", attributes={"prompt": SECRET}) as span:
            span.set_attributes({"gen_ai.usage.cost": 2.0})
            span.add_event(
                "gen_ai.evaluation.result", {"gen_ai.evaluation.name": "q", "gen_ai.evaluation.score.label": "pass"}
            )
    write(tmp_path / "plain.csv", [{"task": "a", "run_id": 1, "attempt": 1, "cost_usd": 1}])
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": SECRET}}]}]}]}
    write(tmp_path / "others.jsonl", [logs, {"resourceMetrics": []}])
    (tmp_path / "more.log").write_text("{}")
    found = seen(tmp_path)
    assert (
        found.totals.cost_usd,
        found.accounting.skipped,
        found.tasks[0].passed_runs + found.tasks[1].passed_runs,
    ) == (3, 2, 1)
    assert "more.log" in found.warnings[0]
    write(tmp_path / "unknown.json", {"calls": 3, "tags": [], "inner": {"usd": 5}})
    with pytest.raises(InputError, match=r"unknown\.json, row 1: this is not a log"):
        read_log(tmp_path)


@pytest.mark.parametrize(
    ("metas", "missing"),
    [
        ([{"page": 1, "totalPages": 3}, {"page": 3, "totalPages": 3}], "page 2 of its 3"),
        ([{"page": 1, "totalPages": 3}], "page 2 and page 3"),
        ([{"page": 2, "totalPages": 2}], "page 1"),
        ([{"page": n, "totalPages": 2, "totalItems": items} for n, items in ((1, 3), (2, 3), (1, 4))], "page 2"),
        ([{"cursor": "a"}, {"cursor": "b"}], "its last page"),
        ([{"cursor": "a"}, {"cursor": None}], None),
        ([{"page": 1, "totalPages": 2}, {"page": 2, "totalPages": 3}, {"page": 3, "totalPages": 3}], None),
    ],
)
def test_a_missing_api_page_is_refused(tmp_path, metas, missing):
    for number, meta in enumerate(metas):
        (tmp_path / f"{number}.json").write_text(json.dumps({"data": [generation({}, number)], "meta": meta}))
    if missing:
        with pytest.raises(InputError, match=f"lacks {missing}"):
            read_log(tmp_path)
    else:
        assert seen(tmp_path).totals.calls == len(metas)


def test_a_problem_on_many_rows_is_said_once(tmp_path):
    rows = [{"task": "a", "run_id": run, "attempt": 1, "passed": f"ok{run}"} for run in range(200)]
    with pytest.raises(InputError) as raised:
        read_log(write(tmp_path / "a.csv", rows))
    assert len(str(raised.value).splitlines()) == 1
    assert "row 2, passed" in str(raised.value)
    assert "The same in 199 more rows: 3, 4, 5, ..." in str(raised.value)
