import math

import numpy as np
import pytest
from helpers import BASE, Z95, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import loopcalc
from loopcalc import Task, forecast


def convolved_quantiles(task, levels, cells=2**17):
    """Quantiles of the wait from the distributions themselves, added up on a fine grid."""
    top = 1.5 * np.quantile(simulate(task, 20_000)[0], 0.995)
    step = top / cells
    edges = (np.arange(cells + 1) - 0.5) * step

    def mass(p50, p95):
        return np.diff(stats.lognorm.cdf(edges, math.log(p95 / p50) / Z95, scale=p50))

    one = signal.fftconvolve(
        mass(task.generation_p50_ms, task.generation_p95_ms),
        mass(task.evaluation_p50_ms, task.evaluation_p95_ms),
    )
    times, clock = np.arange(cells) * step, task.time_budget_ms or math.inf
    live, ended = np.eye(1, cells)[0], np.zeros(cells)
    for attempt, rate in enumerate(task.pass_rates, 1):
        live = signal.fftconvolve(live, one[:cells])[:cells]
        goes_on = live * (1 - rate) * (times < clock) * (attempt < task.max_attempts)
        ended, live = ended + live - goes_on, goes_on
    found = np.interp(levels, ended.cumsum(), times + step / 2)
    return np.minimum(found, clock) if task.time_budget_mode == "interrupt" else found


def spread_task(seed):
    rng = np.random.default_rng(seed)
    cap = seed % 10 + 1
    generation, evaluation = rng.uniform(200, 3000), rng.uniform(50, 1000)
    wide, other = 20 if seed % 7 == 0 else 20 ** rng.uniform(0.01, 1), 20 ** rng.uniform(0.01, 1)
    p95s = generation * wide + evaluation * other
    return BASE.replace(
        max_attempts=cap,
        pass_rates=tuple(rng.uniform(0.05, 0.7, cap)),
        generation_p50_ms=generation,
        generation_p95_ms=generation * wide,
        evaluation_p50_ms=evaluation,
        evaluation_p95_ms=evaluation * other,
        time_budget_ms=p95s * rng.uniform(0.7, 1 + cap / 2) if seed % 3 else None,
        time_budget_mode="between_attempts" if seed % 3 == 1 else "interrupt",
    )


def test_the_worked_example():
    found = forecast(BASE)
    assert found.mean_attempts == pytest.approx(1 + 0.4 + 0.4 * 0.6)
    assert found.pass_rate == pytest.approx(1 - 0.4 * 0.6 * 0.75)
    assert [found.latency_ms.p50, found.latency_ms.p95] == pytest.approx([1188, 3267], rel=0.002)
    assert found.latency_ms.p99 == pytest.approx(4108, rel=0.005)
    assert found.monthly_cost_usd.expected == pytest.approx(1000 * 1.64 * 0.012)
    assert found.single_call.monthly_cost_usd == pytest.approx(10)
    assert found.max_monthly_cost_usd == 36
    assert [lap.ended for lap in found.attempts] == pytest.approx([0.6, 0.16, 0.24])
    assert found.attempts[2].cost_per_pass_usd == pytest.approx(0.012 / 0.25)
    assert not found.extrapolated


@pytest.mark.parametrize("seed", range(30))
def test_quantiles_against_convolution(seed):
    task = spread_task(seed)
    p50, p95, p99 = convolved_quantiles(task, [0.5, 0.95, 0.99])
    found = forecast(task).latency_ms
    assert [found.p50, found.p95] == pytest.approx([p50, p95], rel=0.005)
    assert found.p99 == pytest.approx(p99, rel=0.015)


@pytest.mark.parametrize("seed", [1, 2, 4, 5, 8, 13, 17])
def test_exits_and_cost_against_simulation(seed):
    task, runs = spread_task(seed).replace(stall_rate=0.2), 200_000
    _, cost, attempts, exit = simulate(task, runs)
    found = forecast(task)
    for name, share in found.exits.items():
        assert share == pytest.approx((exit == name).mean(), abs=4 * 0.5 / math.sqrt(runs))
    assert found.cost_per_run_usd == pytest.approx(cost.mean(), abs=4 * cost.std() / math.sqrt(runs))
    assert found.mean_attempts == pytest.approx(attempts.mean(), abs=4 * attempts.std() / math.sqrt(runs))


@pytest.mark.parametrize(("rate", "cap"), [(0.3, 7), (0.9, 2), (0.05, 50)])
def test_attempts_against_truncated_geometric(rate, cap):
    found = forecast(BASE.replace(pass_rates=(rate,) * cap, max_attempts=cap))
    assert found.mean_attempts == pytest.approx((1 - (1 - rate) ** cap) / rate)


def test_fully_shared_slowness_makes_quantiles_add():
    task = BASE.replace(pass_rates=(0, 0, 0), shared_slowness=1)
    assert forecast(task).latency_ms.p95 == pytest.approx(3 * (1400 + 450), rel=0.001)


FIXED = BASE.replace(generation_p50_ms=1000, generation_p95_ms=1000, evaluation_p50_ms=500, evaluation_p95_ms=500)


@pytest.mark.parametrize(
    ("clock", "mode", "wait", "cost", "passed"),
    [
        (1, "interrupt", 1, 0.01, 0),  # shorter than any call: the generation is still billed
        (1000, "interrupt", 1000, 0.01, 0),  # the evaluation never starts
        (1200, "interrupt", 1200, 0.012, 0),
        (1500, "interrupt", 1500, 0.012, 0.6),  # an attempt that ends on the budget has finished
        (1600, "interrupt", 1600, 0.012 + 0.4 * 0.01, 0.6),
        (1, "between_attempts", 1500, 0.012, 0.6),
        (1600, "between_attempts", 3000, 0.012 * 1.4, 0.76),
    ],
)
def test_clock_edges(clock, mode, wait, cost, passed):
    found = forecast(FIXED.replace(time_budget_ms=clock, time_budget_mode=mode))
    assert (found.latency_ms.p99, found.cost_per_run_usd, found.pass_rate) == pytest.approx((wait, cost, passed))
    assert found.exits["time_budget"] == pytest.approx(1 - passed)


def test_extremes_give_sensible_answers():
    never, always = (forecast(BASE.replace(pass_rates=(rate,))) for rate in (0, 1))
    assert (never.mean_attempts, never.pass_rate, never.cost_per_passed_usd) == (3, 0, None)
    assert (always.mean_attempts, always.pass_rate, always.extrapolated) == (1, 1, False)
    idle = forecast(BASE.replace(monthly_volume=0))
    assert idle.to_dict()["monthly_cost_usd"] == {"expected": 0, "p05": 0, "p95": 0}
    instant = forecast(
        BASE.replace(generation_p50_ms=0, generation_p95_ms=0, evaluation_p50_ms=None, evaluation_p95_ms=0)
    )
    assert instant.latency_ms.p99 == 0


def test_unknown_is_never_zero():
    nothing = forecast(Task(task="empty")).to_dict()
    assert {nothing[key] for key in ("mean_attempts", "pass_rate", "correct_rate", "cost_per_run_usd")} == {None}
    assert set(nothing["latency_ms"].values()) == set(nothing["monthly_cost_usd"].values()) == {None}
    no_times = forecast(BASE.replace(generation_p50_ms=None))
    assert no_times.latency_ms.p95 is None
    assert no_times.monthly_cost_usd.expected == pytest.approx(19.68)
    assert forecast(BASE.replace(evaluation_cost_usd=None)).cost_per_run_usd is None
    assert forecast([BASE, Task(task="empty")]).total.monthly_cost_usd.expected is None


def test_a_clock_without_a_p50_is_not_taken_as_harmless():
    vague = BASE.replace(generation_p50_ms=None)
    assert forecast(vague.replace(time_budget_ms=2000)).pass_rate is None
    generous = forecast(vague.replace(time_budget_ms=9000))
    assert (generous.pass_rate, generous.exits["time_budget"]) == (pytest.approx(0.82), None)
    assert loopcalc.plan(vague.replace(tolerated_latency_ms=4000))[0].max_attempts == 2


def test_pilot_counts_are_rates():
    found = forecast(BASE.replace(pass_rates=None, passed_on_attempt=(60, 16, 6), never_passed=18, guess_factor=1))
    assert [lap.pass_rate for lap in found.attempts] == pytest.approx([0.6, 0.4, 0.25])
    assert found.runs == 100
    assert found.monthly_cost_usd.p95 > 1.03 * forecast(BASE.replace(guess_factor=1)).monthly_cost_usd.p95


def test_one_rate_does_not_mean_independent_retries():
    found = forecast(BASE.replace(pass_rates=(0.6,), max_attempts=5, guess_factor=1))
    assert found.extrapolated
    assert 0.7 < found.pass_rate < 0.9 < 1 - 0.4**5
    assert any("extrapolated (30%" in note for note in found.notes)
    known = forecast(found.inputs.replace(pass_rates=tuple(lap.pass_rate for lap in found.attempts)))
    assert found.ranges["pass_rate"].p05 < known.ranges["pass_rate"].p05 - 0.05
    assert found.monthly_cost_usd.p95 > known.monthly_cost_usd.p95 * 1.05


def test_says_when_the_loop_buys_nothing():
    assert "The loop buys nothing" in forecast(BASE.replace(pass_rates=(0.6, 0, 0))).advice
    assert "Attempt 3 buys nothing" in forecast(BASE.replace(pass_rates=(0.6, 0.4, 0))).advice


def test_tokens_growth_cache_and_escalation(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("model,input_mtok,output_mtok,cache_read_mtok\nsmall,1,2,0.1\nlarge,10,20,1\n")
    task = BASE.replace(
        generation_cost_usd=None, generation_model="small large", generation_input_tokens=1000,
        generation_output_tokens=100, context_growth_tokens=500, cached_share=0.4,
    )  # fmt: skip
    each = [(600 + 40 + 200) / 1e6, (9000 + 600 + 2000) / 1e6, (12_000 + 800 + 2000) / 1e6]
    found = forecast(task, prices=prices)
    assert found.cost_per_run_usd == pytest.approx(np.dot([1, 0.4, 0.24], np.add(each, 0.002)))
    assert found.max_monthly_cost_usd == pytest.approx(1000 * (sum(each) + 0.006))
    assert any("prices.csv" in note for note in found.notes)
    unpriced = task.replace(swap_model="nobody-lists-this")
    assert forecast(unpriced, prices=prices).cost_per_run_usd is None
    assert loopcalc.gates(unpriced, prices=prices).unknown_gates == ("cost",)


@st.composite
def tasks(draw):
    share = st.sampled_from([0, 0.05, 0.3, 0.5, 0.9, 1])
    return BASE.replace(
        max_attempts=draw(st.integers(1, 9)),
        pass_rates=tuple(draw(st.lists(share, min_size=1, max_size=6))),
        generation_p95_ms=draw(st.floats(600, 1800)),
        time_budget_ms=draw(st.none() | st.floats(1, 9000)),
        time_budget_mode=draw(st.sampled_from(["interrupt", "between_attempts"])),
        **{
            name: draw(share)
            for name in ("stall_rate", "admit_share", "precheck_share", "cache_hit_share", "bypass_cost_usd")
        },
    )


@given(tasks())
def test_shares_sum_to_one_and_exact_costs_stay_under_the_ceiling(task):
    found = forecast(task.replace(guess_factor=1))
    assert sum(found.exits.values()) == pytest.approx(1)
    assert sum(lap.ended for lap in found.attempts) == pytest.approx(1)
    bill = found.monthly_cost_usd
    assert bill.p05 <= bill.expected <= bill.p95 <= found.max_monthly_cost_usd * (1 + 1e-9)


@given(tasks())
def test_raising_the_cap_never_lowers_cost_or_pass_rate(task):
    lower, higher = forecast(task), forecast(task.replace(max_attempts=task.max_attempts + 1))
    assert higher.cost_per_run_usd >= lower.cost_per_run_usd - 1e-12
    assert higher.pass_rate >= lower.pass_rate - 1e-12
