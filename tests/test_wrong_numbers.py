"""Seventeen ways in which tools that add up LLM usage have gone wrong. Prices are test inputs."""

import time
from datetime import timedelta

import pytest
from synthetic_logs import START, otlp_batch, otlp_span, seen, write

RATES = """model,input_mtok,output_mtok,cache_read_mtok,cache_write_mtok,cache_write_1h_mtok,above_tokens
cached,2,0,0.2,,,
writer,5,25,,6.25,10,
thinker,0.3,2.5,,,,
long,1.25,0,,,,
long,2.5,0,,,,200000
longer,5,0,0,,,
longer,10,0,0,,,272000
"""


@pytest.fixture
def look(tmp_path):
    (tmp_path / "rates.csv").write_text(RATES)
    return lambda *rows: seen(write(tmp_path / "log.jsonl", rows), prices=tmp_path / "rates.csv")


def plain(run=1, attempt=1, **cells):
    return {"task": "a", "run_id": run, "attempt": attempt} | cells


def langfuse(usage=None, **cells):
    row = {"id": "g", "traceId": "t", "type": "GENERATION", "startTime": "2026-11-02T09:00:00.000Z"}
    return row | {"usageDetails": usage or {}, "metadata": {"attempt": "1"}} | cells


def span(id="1", parent="", **usage):
    attributes = {"gen_ai.usage." + key.replace("__", "."): count for key, count in usage.items()}
    return otlp_span("1", id, parent, START, START + timedelta(seconds=1), attributes)


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 17_903, "input_cached_tokens": 17_817, "output": 10, "total": 17_913},
        {"input": 86, "input_cached_tokens": 17_817, "output": 10, "total": 17_913},
        {"input": "86", "input_cached_tokens": "17817", "output": "10"},
        {"input": 17_903, "prompt_details.cache_read": 17_817, "output": 10, "total": 35_730},
        {"input": 80, "input_audio": 6, "input_cached_tokens": 17_817, "output": 10, "total": 17_913},
    ],
)
def test_cached_tokens_are_not_added_to_an_input_that_has_them(look, usage):
    totals = look(langfuse(usage)).totals
    assert (totals.input_tokens, totals.cache_read_tokens) == (17_903, 17_817)


@pytest.mark.parametrize("logged", [130_213, 5])
def test_anthropics_cache_counts_are_in_the_input_once(look, logged):
    call = span(
        input_tokens=logged,
        output_tokens=1,
        cache_read__input_tokens=128_955,
        cache_creation__input_tokens=1253,
    )
    assert look(otlp_batch([call])).totals.input_tokens == 130_213


@pytest.mark.parametrize(
    ("costs", "right"), [({}, 0.0038), ({"input": 0.002, "total": 0.002}, 0.0038), ({"total": 0.003}, 0.003)]
)
def test_cached_tokens_are_not_free(look, costs, right):
    call = langfuse({"input": 1000, "cache_read_input_tokens": 9000, "output": 0}, model="cached", costDetails=costs)
    assert look(call).totals.cost_usd == pytest.approx(right)


@pytest.mark.parametrize("also", [{}, {"input_cache_creation": 344_139}])
def test_one_hour_cache_writes_have_their_own_rate(look, also):
    call = langfuse({"input": 0, "output": 0, "input_cache_creation_1h": 344_139} | also, model="writer")
    assert look(call).totals.cost_usd == pytest.approx(3.44139)


def test_reasoning_is_not_left_out_of_output(look):
    assert look(langfuse({"input": 9, "output": 104, "thoughts_token_count": 989})).totals.output_tokens == 1093
    assert look(plain(input_tokens=9, output_tokens=104, reasoning_tokens=989)).totals.output_tokens == 1093
    unnamed = plain(model="thinker", input_tokens=0, output_tokens=104, total_tokens=1093)
    assert look(unnamed).totals.cost_usd == pytest.approx(1093 * 2.5e-6)


def test_reasoning_is_not_charged_twice(look):
    call = plain(model="thinker", input_tokens=9, output_tokens=22, reasoning_tokens=21)
    assert look(call).totals.cost_usd == pytest.approx(0.0000577)


def test_the_long_context_rate_applies_to_a_whole_call_and_never_to_a_sum(look):
    assert look(plain(model="long", input_tokens=300_000, output_tokens=0)).totals.cost_usd == 0.75
    assert look(*[plain(model="long", input_tokens=150_000, output_tokens=0)] * 2).totals.cost_usd == 0.375


def test_the_long_context_threshold_is_on_the_whole_prompt(look):
    call = langfuse({"input": 270_540, "input_cached_tokens": 7936, "output": 0}, model="longer")
    assert look(call).totals.cost_usd == pytest.approx(2.7054)


def test_a_model_without_a_price_is_not_free(look):
    observed = look(langfuse(totalCost=0.01), langfuse({"input": 5, "output": 5}, id="h", model="new", totalCost=0))
    assert (observed.totals.cost_usd, observed.totals.unpriced_calls, observed.totals.calls) == (0.01, 1, 2)
    assert observed.tasks[0].cost_per_run_usd is None


def test_a_parent_is_not_added_to_its_children(look):
    spans = [span(input_tokens=124), span("2", "1", input_tokens=61), span("3", "1", input_tokens=63)]
    assert look(otlp_batch(spans)).totals.input_tokens == 124


def test_milliseconds_are_not_taken_for_seconds(look):
    assert look(langfuse(endTime="2026-11-02T09:00:01.509Z", latency=1509)).tasks[0].latency_ms.p50 == 1509


def test_a_time_without_a_zone_is_utc_wherever_it_is_read(look):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        observed = look(plain(started_at="2026-11-02 09:00", ended_at="2026-11-02T18:00:02+09:00"))
    time.tzset()
    assert observed.tasks[0].latency_ms.p50 == 2000


def test_only_the_latest_version_of_an_observation_counts(look):
    versions = [langfuse(totalCost=cost, updatedAt=f"2026-11-02T09:00:0{n}Z") for n, cost in ((2, 0.01), (1, 0.02))]
    assert look(*versions).totals.cost_usd == look(*reversed(versions)).totals.cost_usd == 0.01


def test_a_join_does_not_repeat_a_cost(look):
    assert look(*(plain(call_id="c", item_id=item, cost_usd=1.463) for item in range(163))).totals.cost_usd == 1.463


def test_fetching_a_stored_response_is_not_new_spend(look):
    kinds = enumerate(["aresponses", "aget_responses", "aget_responses"])
    assert (
        look(*({"request_id": id, "call_type": kind, "spend": 0.0023} for id, kind in kinds)).totals.cost_usd == 0.0023
    )


def test_every_attempt_counts_and_not_only_the_last(look):
    assert look(*(plain(attempt=n, input_tokens=50 + 50 * n) for n in (1, 2, 3))).tasks[0].input_tokens == 450


def test_the_p95_of_a_small_sample_is_not_its_maximum(look):
    assert look(*(plain(ms, latency_ms=ms) for ms in range(20))).tasks[0].latency_ms.p95 == pytest.approx(18.05)
