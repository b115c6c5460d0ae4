"""Logs on which a plain reading gives a wrong bill. Prices are test inputs, or those of genai-prices."""

import gc
import weakref
from datetime import UTC, datetime, timedelta

import pytest
from helpers import BASE, bare
from synthetic_logs import write

import loopcalc
from loopcalc.reporting import contents

START = datetime(2026, 9, 1, 9, tzinfo=UTC)


def daily(costs, runs=10, start=START):
    """So many runs a day, at that day's cost, give or take a tenth."""
    return [
        {"task": "base", "run_id": f"{day}-{run}", "attempt": 1, "passed": True, "latency_ms": 900}
        | {"started_at": (start + timedelta(day, minutes=run)).isoformat(), "cost_usd": usd * (0.9 + run % 2 / 5)}
        for day, usd in enumerate(costs)
        for run in range(runs)
    ]


@pytest.fixture
def log(tmp_path):
    return lambda rows, name="log.jsonl": write(tmp_path / name, rows)


def test_a_log_that_is_busier_than_the_sheet_does_not_pass_a_budget_that_it_breaks(log):
    busy, task = log(daily([0.1] * 30)), bare(monthly_budget_usd=20, max_attempts=1)
    assert loopcalc.gates(task.replace(monthly_volume=100), busy).gates.cost.status == "unknown"
    ahead = loopcalc.forecast(task.replace(monthly_volume=100), busy)
    assert ahead.monthly_cost_usd.expected == pytest.approx(10)
    assert "ran at 300, which costs 3 times as much" in ahead.warnings[0]
    assert loopcalc.gates(task, busy).gates.cost.status == "fail"
    assert loopcalc.gates(task.replace(monthly_volume=100, monthly_volume_p95=120), busy).gates.cost.status == "pass"
    for volume in (290, 5000):
        assert loopcalc.forecast(task.replace(monthly_volume=volume), busy).warnings == ()


def test_a_change_that_has_lasted_a_month_leaves_the_older_runs_out(log):
    ahead = loopcalc.forecast(bare(monthly_volume=300), log(daily([0.1] * 50 + [0.2] * 40)))
    assert (ahead.cost_per_run_usd, ahead.runs, ahead.warnings) == (pytest.approx(0.2), 400, ())


def test_a_younger_change_is_a_doubt(log):
    task, changed = bare(monthly_volume=300, monthly_budget_usd=60), log(daily([0.1] * 80 + [0.2] * 10))
    bill = loopcalc.forecast(task, changed).monthly_cost_usd
    assert bill.expected == pytest.approx(300 * (20 * 0.1 + 10 * 0.2) / 30)
    assert 60 <= bill.p95 < 70
    assert loopcalc.gates(task, changed).gates.cost.status == "unknown"


def test_a_drafted_sheet_has_the_model_in_use(log):
    rows = [row | {"model": "old" if at < 200 else "new"} for at, row in enumerate(daily([0.1] * 30))]
    loopcalc.observe(path := log(rows), save=path.with_suffix(".csv"))
    assert loopcalc.read_tasks(path.with_suffix(".csv"))[0].generation_model == "new"


def test_next_months_range_allows_for_a_job_that_runs_once_a_month(log):
    found = contents(None, log(daily([0.1] * 27 + [1.0] * 3, start=START.replace(month=11))), month="2026-11")
    bill = found.body.total.next_month.monthly_cost_usd
    assert bill.p05 < 57 * 31 / 30 < bill.expected == pytest.approx(310)


def test_a_negotiated_rate_keeps_the_lists_discounts(tmp_path):
    """OpenAI halves the price of gpt-4o for the cache and for a batch."""
    (tmp_path / "own.csv").write_text("model,input_mtok,output_mtok,cache_read_mtok\ngpt-4o,2,8,\ngpt-4.1,1,4,1\n")
    cost = loopcalc.read_prices(tmp_path / "own.csv").cost
    assert cost("gpt-4o", 1e6, 1e6) == 10
    assert cost("gpt-4o", 1e6, 0, cache_read_tokens=1e6) == pytest.approx(1)
    assert cost("gpt-4o", 1e6, 1e6, batch=True) == pytest.approx(5)
    assert cost("gpt-4.1", 1e6, 0, cache_read_tokens=1e6) == 1


def test_run_ids_that_start_again_in_another_file_are_other_runs(log):
    def rows(usd, runs=range(30)):
        return [{"task": "base", "run_id": run, "attempt": 1, "cost_usd": usd, "passed": True} for run in runs]

    (seen,) = loopcalc.observe([log(rows(0.010), "a.jsonl"), log(rows(0.012), "b.jsonl")])
    assert (seen.runs, seen.cost_per_run_usd) == (60, pytest.approx(0.011))
    (cut,) = loopcalc.observe([log(rows(0.010), "c.jsonl"), log(rows(0.012, range(29, 60)), "d.jsonl")])
    assert cut.runs == 60
    unjudged = [row | {"passed": None} for row in rows(0.012)]
    assert loopcalc.observe([log(rows(0.010), "judge.jsonl"), log(unjudged, "writer.jsonl")])[0].runs == 30
    twice = rows(0.010) + rows(0.012)
    (overlapping,) = loopcalc.observe([log(twice, "e.jsonl"), log(twice, "f.jsonl")])
    assert (overlapping.runs, overlapping.cost_usd) == (30, pytest.approx(0.66))


def spoken(audio):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"audio_tokens": audio}}
    return [{"task": "base", "run_id": 1, "attempt": 1, "model": "gpt-4o", "usage": usage}]


def test_a_plain_log_may_hold_a_usage_record(log):
    found = loopcalc.observe(log(spoken(0)))
    assert (found.totals.cost_usd, found.warnings) == (pytest.approx(0.0026), ())


def test_audio_is_not_priced_as_text(log, tmp_path):
    found = loopcalc.observe(path := log(spoken(900)))
    assert (found.totals.cost_usd, found.totals.input_tokens) == (None, 1000)
    assert "audio_tokens" in found.accounting.reasons[0].why
    (tmp_path / "as-text.toml").write_text('[usage]\nignore = "audio_tokens"')
    assert loopcalc.observe(loopcalc.read_log(path, mapping=tmp_path / "as-text.toml")).totals.cost_usd > 0


def test_a_call_that_timed_out_may_have_been_billed(log):
    def with_failures(ms):
        failed = {"cost_usd": None, "error": "Timeout", "latency_ms": ms, "passed": False}
        rows = [row | failed if at % 4 > 1 else row for at, row in enumerate(daily([0.1] * 10, 12))]
        return loopcalc.gates(bare(monthly_volume=1000, monthly_budget_usd=80), log(rows)).gates.cost.status

    assert (with_failures(60_000), with_failures(80)) == ("unknown", "pass")


def test_a_swap_on_guesses_says_that_it_keeps_the_pass_rates():
    task = BASE.replace(swap_model="gpt-4o-mini", generation_input_tokens=100, generation_output_tokens=10)
    assert any("equal quality" in note for note in loopcalc.forecast(task).notes)


CALLS = [["timestamp", "model", "prompt_tokens", "completion_tokens"]]
CALLS += [[f"2026-11-0{day} 09:00:00", "gpt-4o", f"{day}823", "20"] for day in (1, 2, 3)]
AS_TYPED = {
    **{f"thousands {mark!r}": [[*row[:2], f'"{row[2][0]}{mark}823"', row[3]] for row in CALLS[1:]] for mark in ",. "},
    "wide digits": [[*row[:3], "２０"] for row in CALLS[1:]],
    "a row of totals": [*CALLS[1:], ["Total", "", "8469", "60"]],
    "an empty row": [CALLS[1], [""] * 4, *CALLS[2:]],
}


@pytest.mark.parametrize("how", AS_TYPED)
@pytest.mark.parametrize("first", [0, 1])
def test_a_log_of_calls_as_people_type_it(tmp_path, how, first):
    rows = [["id", *CALLS[0]], *([f"call-{at}" * bool(row[1]) or row[0], *row] for at, row in enumerate(AS_TYPED[how]))]
    rows = [[row[0], "", *row[2:]] if row[0] == "Total" and not first else row[first:] for row in rows]
    (tmp_path / "calls.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    totals = loopcalc.observe(tmp_path / "calls.csv").totals
    assert (totals.calls, totals.input_tokens, totals.output_tokens) == (3, 8469, 60)


def test_a_log_is_let_go_once_another_is_read(log):
    first = loopcalc.read_log(path := log(daily([0.1])))
    kept = weakref.ref(first.attempts("base"))
    loopcalc.forecast(BASE, first)
    del first
    loopcalc.forecast(BASE, path)
    gc.collect()
    assert kept() is None


@pytest.mark.parametrize(
    ("typed", "tokens"), [("1200.000", 1200), ("1.203.823", 1_203_823), ('"20,000"', 20_000), ("823.000", None)]
)
def test_three_zeros_after_a_point_never_multiply_a_count(tmp_path, typed, tokens):
    (tmp_path / "calls.csv").write_text(f"model,prompt_tokens,completion_tokens\ngpt-4o,{typed},2\n")
    assert loopcalc.observe(tmp_path / "calls.csv").totals.input_tokens == tokens


@pytest.mark.parametrize(("own", "footer"), [("5", ""), ("internal", ""), ("", "Total,all runs,,,1000,0,\n")])
def test_a_plain_log_keeps_its_own_usage_column_and_footer(tmp_path, own, footer):
    text = f"task,run_id,attempt,model,input_tokens,output_tokens,usage\na,1,1,gpt-4o,1000,0,{own}\n{footer}"
    (tmp_path / "log.csv").write_text(text)
    assert loopcalc.observe(tmp_path / "log.csv").totals.cost_usd == pytest.approx(0.0025)


def test_audio_in_a_column_of_its_own_is_not_priced_as_text(tmp_path):
    (tmp_path / "calls.csv").write_text("model,prompt_tokens,completion_tokens,input_audio_tokens\ngpt-4o,800,2,500\n")
    totals = loopcalc.observe(tmp_path / "calls.csv").totals
    assert (totals.input_tokens, totals.cost_usd) == (800, None)
