import re

import numpy as np
import pytest
from helpers import BASE, SAMPLE, log_of, simulate

import loopcalc
from loopcalc import Task, gates


def test_the_sample_verdicts():
    found = [(each.failed_gates, each.max_latency_ms, each.max_monthly_cost_usd) for each in gates(SAMPLE)]
    assert found == [
        (("deterministic",), 1340, 24),
        (("latency", "cost"), 1000, 80),
        (("evaluability",), 12_000, 14.4),
        (("cost",), 7200, 108),
        ((), 2850, 3.6),
    ]
    nightly = gates(SAMPLE)[3].gates[3]
    assert (nightly.value, nightly.limit, nightly.headroom) == (108, 40, -68)
    assert "at most 1,111 of 3,000 items" in nightly.flip
    assert "admit fewer items" in nightly.way_out


def test_a_value_at_its_limit_passes():
    task = BASE.replace(
        generation_cost_usd=0.1,
        evaluation_cost_usd=0.2,
        monthly_budget_usd=900,
        tolerated_latency_ms=5550,
        evaluator_agreement=0.8,
    )
    assert 1000 * 3 * (0.1 + 0.2) > 900
    assert gates(task).verdict == "candidate"
    just_over = task.replace(monthly_budget_usd=899.999999, tolerated_latency_ms=5549.99, evaluator_agreement=0.7999)
    assert gates(just_over).failed_gates == ("evaluability", "latency", "cost")


@pytest.mark.parametrize(
    ("column", "unknown"),
    [
        ("deterministic_alternative", ("deterministic",)),
        ("evaluator_agreement", ("evaluability",)),
        ("evaluation_p95_ms", ("latency",)),
        ("evaluation_cost_usd", ("cost",)),
        ("monthly_volume", ("cost",)),
        ("max_attempts", ("latency", "cost")),
    ],
)
def test_a_missing_input_is_never_a_pass(column, unknown):
    found = gates(BASE.replace(**{column: None}))
    assert (found.verdict, found.unknown_gates) == ("incomplete", unknown)
    assert all(column in gate.detail for gate in found.gates if gate.status == "unknown")


def test_a_failure_outranks_an_unknown():
    assert gates(Task(task="x", deterministic_alternative=True)).verdict == "rejected"


def test_a_heavy_tail_raises_the_latency_ceiling():
    task = BASE.replace(
        max_attempts=5,
        pass_rates=(0,) * 5,
        generation_p50_ms=10,
        generation_p95_ms=2000,
        evaluation_p50_ms=1,
        evaluation_p95_ms=1,
    )
    true = np.quantile(simulate(task, 400_000)[0], 0.95)
    assert true > 1.3 * 5 * 2001
    assert gates(task).max_latency_ms == pytest.approx(true, rel=0.04)
    assert gates(task.replace(generation_p50_ms=None)).max_latency_ms == 5 * 2001


@pytest.mark.parametrize(
    ("clock", "mode", "ceiling"),
    [
        (3000, "interrupt", 3000),
        (3000, "between_attempts", 4850),
        (9000, "interrupt", 5550),
        (1849, "interrupt", 5550),
    ],
)
def test_a_clock_bounds_the_wait_unless_it_is_shorter_than_an_attempt(clock, mode, ceiling):
    found = gates(BASE.replace(time_budget_ms=clock, time_budget_mode=mode))
    assert found.max_latency_ms == ceiling
    assert "cuts off" in found.notes[-1]


@pytest.mark.parametrize("cap", [1, 2, 5, 20])
@pytest.mark.parametrize("ratio", [1.01, 3, 7.1])
def test_the_formula_bounds_a_narrow_tail(cap, ratio):
    task = BASE.replace(
        max_attempts=cap, pass_rates=(0,) * cap, generation_p95_ms=600 * ratio, evaluation_p95_ms=200 * ratio
    )
    assert np.quantile(simulate(task, 20_000)[0], 0.95) < gates(task).max_latency_ms == pytest.approx(cap * 800 * ratio)


def test_a_short_clock_cannot_clear_the_gate_on_measured_runs_either():
    task = BASE.replace(time_budget_ms=500, tolerated_latency_ms=600, passed_on_attempt=(60, 16, 6), never_passed=18)
    assert gates(task).failed_gates == ("latency",)


def test_measurement_moves_the_basis():
    tight = BASE.replace(monthly_budget_usd=25, tolerated_latency_ms=4000, guess_factor=1)
    assert (gates(tight).basis, gates(tight).failed_gates) == ("ceiling", ("latency", "cost"))
    piloted = gates(tight.replace(passed_on_attempt=(60, 16, 6), never_passed=18))
    assert (piloted.basis, piloted.verdict, piloted.max_monthly_cost_usd) == ("p95", "candidate", 36)
    assert gates(tight, basis="expected").gates[3].value == pytest.approx(19.68)
    assert gates(tight.replace(pass_rates=None), basis="expected").basis == "ceiling"


def test_a_pilots_counts_never_make_the_cost_gate_harder():
    task = BASE.replace(max_attempts=1, monthly_budget_usd=12, passed_on_attempt=(60,), never_passed=40)
    assert (gates(task).basis, gates(task).verdict) == ("p95", "candidate")


def test_the_ceiling_sums_each_attempts_own_cost():
    log = log_of(
        *[[{"passed": 1, "cost_usd": 0.001}]] * 9,
        [{"passed": 0, "cost_usd": 0.001}, {"passed": 1, "cost_usd": 0.05}],
    )
    assert gates(BASE.replace(max_attempts=2, evaluation_cost_usd=None), log).max_monthly_cost_usd == pytest.approx(51)


def test_bypassed_items_count_towards_the_budget():
    task = BASE.replace(monthly_budget_usd=20, bypass_cost_usd=0.01)
    assert "at most 384 of" in gates(task).gates[3].flip  # (20 - 10) / (0.036 - 0.01)
    assert gates(task.replace(admit_share=0.384)).verdict == "candidate"
    assert gates(task.replace(admit_share=0.385)).verdict == "rejected"


def test_more_runs_settle_an_undecided_gate():
    def piloted(times):
        task = BASE.replace(
            monthly_volume=100_000,
            monthly_budget_usd=2050,
            guess_factor=1,
            passed_on_attempt=(30 * times, 8 * times, 3 * times),
            never_passed=9 * times,
        )
        return gates(task).gates[3]

    more = int(piloted(1).undecided.split("about ")[1].split()[0].replace(",", ""))
    assert piloted(1).status == piloted((50 + more) // 100).status == "fail"
    assert (piloted((50 + more) // 40).status, piloted((50 + more) // 40).undecided) == ("pass", None)


def test_risk_fills_only_blank_exits():
    blank = BASE.replace(max_attempts=None, tolerated_latency_ms=4000)
    critical, standard, low = loopcalc.compare(blank, risks=True)
    assert [(each.max_attempts, each.time_budget_ms) for each in (critical, standard, low)] == [
        (5, None),
        (3, 4000),
        (2, 4000),
    ]
    assert (critical.extrapolated, standard.extrapolated) == (True, False)
    assert critical.to_people == pytest.approx(1000 - critical.confirmed)
    assert loopcalc.forecast(BASE.replace(risk="critical")).max_attempts == 3
    assert "max_attempts 2" in gates(blank.replace(risk="low")).notes[0]


def test_sensitivity_against_arithmetic():
    swings = {swing.input: swing for swing in loopcalc.sensitivity(BASE)[0].swings}
    assert swings["monthly_volume"].monthly_cost_usd == pytest.approx((19.68 * 0.75, 19.68 * 1.25))
    assert swings["monthly_volume"].flips_at == 2777  # 100 / 0.036
    assert swings["generation_cost_usd"].flips_at == 0.03133  # 100 / 3000 - 0.002
    assert swings["generation_p95_ms"].flips_at == 2883  # 10,000 / 3 - 450
    assert (swings["max_attempts"].flips_at, swings["evaluator_agreement"].flips_at) == (5, 0.8)
    assert swings["pass_rates"].flips_at is None
    independent, shared = swings["shared_slowness"].latency_p95_ms
    assert shared > 1.05 * independent


def test_risk_profiles_are_compared_within_each_task():
    page = loopcalc.compare([BASE.replace(task="cheap"), BASE.replace(task="dear", generation_cost_usd=1)], risks=True)
    assert re.findall(r"costs least under (\w+)", page._repr_html_()) == ["cheap", "dear"]


def test_risk_profiles_keep_what_the_sheet_sends_to_people():
    *_, low = loopcalc.compare(BASE.replace(on_unpassed="person", person_cost_usd=4), risks=True)
    assert low.people_cost_usd == pytest.approx(1000 * 0.4 * 0.6 * 4)


def test_a_task_that_admits_nothing_is_no_candidate():
    idle = BASE.replace(admit_share=0, monthly_budget_usd=0)
    assert (gates(idle).verdict, gates(idle.replace(bypass_cost_usd=0.01)).verdict) == ("incomplete", "rejected")
    assert loopcalc.reporting.contents([idle]).budget_check_failed == []
    assert "25% of the items enter" in "".join(loopcalc.forecast(BASE.replace(admit_share=0.25)).notes)


@pytest.mark.parametrize("name", ["GPT-4o mini", "gpt-5 nano", "gemini-2.5 flash lite", "o3 mini"])
def test_a_space_before_a_models_variant_starts_no_other_model(name):
    tokens = {"generation_cost_usd": None, "generation_input_tokens": 2000, "generation_output_tokens": 500}
    spaced, joined = (BASE.replace(generation_model=each, **tokens) for each in (name, name.lower().replace(" ", "-")))
    assert gates(spaced).max_monthly_cost_usd == gates(joined).max_monthly_cost_usd > 0
