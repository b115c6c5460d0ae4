"""Samples side by side, overhead, thinking and rate limits, each against a witness."""

import random

import numpy as np
import pandas as pd
import pytest
import simpy
from helpers import BASE, bare, draw

from loopcalc import forecast, gates, plan
from loopcalc.model.costs import generation_models
from loopcalc.model.prices import OwnPrice, Prices, rate

TOKENS = {"generation_input_tokens": 1500, "generation_output_tokens": 500}
JUDGE_TOKENS = {"evaluation_input_tokens": 900, "evaluation_output_tokens": 100}


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_samples_and_overhead_against_a_simulator(samples):
    rates = (0.5, 0.35, 0.3, 0.2, 0.15, 0.1)
    overhead = {"overhead_cost_usd": 0.003, "overhead_p50_ms": 300, "overhead_p95_ms": 900}
    found = forecast(BASE.replace(max_attempts=2, samples_per_attempt=samples, pass_rates=rates, **overhead))
    rng, runs = np.random.default_rng(samples), 200_000
    wait, cost, going = draw(rng, 300, 900, runs), np.full(runs, 0.003), np.ones(runs, bool)
    for attempt in range(2):
        wait += going * (draw(rng, 600, 1400, (samples, runs)) + draw(rng, 200, 450, (samples, runs))).max(axis=0)
        cost += going * samples * 0.012
        for chance in rates[attempt * samples : (attempt + 1) * samples]:
            going &= rng.random(runs) >= chance
    assert found.pass_rate == pytest.approx(1 - going.mean(), abs=0.004)
    assert (found.cost_per_run_usd, found.latency_ms.mean, found.latency_ms.p95) == pytest.approx(
        (cost.mean(), wait.mean(), np.quantile(wait, 0.95)), rel=0.01
    )


def test_thinking_is_billed_as_output():
    models = {"generation_model": "ours", "evaluation_model": "ours"}
    task = BASE.replace(generation_cost_usd=None, evaluation_cost_usd=None, **models, **TOKENS, **JUDGE_TOKENS)
    task = task.replace(max_attempts=1, generation_reasoning_tokens=4000, evaluation_reasoning_tokens=300)
    found = forecast(task, prices=Prices((OwnPrice("ours", rate(input_mtok=2, output_mtok=16)),)))
    assert found.cost_per_run_usd == pytest.approx((2400 * 2 + 4900 * 16) / 1e6)


def test_running_the_attempts_at_once_keeps_a_loop_that_is_too_slow():
    task = BASE.replace(tolerated_latency_ms=2900)
    found = plan(task)[0]
    (way,) = [each for each in found.rescues if each.rescue == "run the attempts at once"]
    assert gates(task).failed_gates == ("latency",)
    assert way.passes and way.results_lost == pytest.approx(0, abs=1e-6)
    assert way.saves_usd == pytest.approx(12 * (1 + 0.4 + 0.24) - 12 * 3)
    assert found.best_rescues[0] == way.rescue
    assert "costs $16.32 more a month" in found._repr_html_()


def four_from_two(shared):
    """For each prover, the predicted less the true share of problems that one of four samples solves."""
    for _, own in pd.read_csv(shared / "long" / "proof-samples.csv.gz").groupby("task"):
        first = own[own["passed"] == 1].groupby("run_id")["attempt"].min()
        seen = own[own["attempt"] <= own["run_id"].map(first).fillna(2).clip(upper=2)].assign(task="base")
        found = forecast(bare(max_attempts=1, samples_per_attempt=4), seen)
        yield found.pass_rate - (first <= 4).sum() / own["run_id"].nunique()


def test_four_real_samples_from_the_first_two(shared):
    assert np.abs(list(four_from_two(shared))).mean() <= 0.03


def queued(task, seed):
    """When the last item is done, in SimPy. A call waits its turn for as long as the calls before it use a limit."""
    rng, world = np.random.default_rng(seed), simpy.Environment()
    workers, turn = simpy.Resource(world, int(task.concurrency or task.burst_items)), simpy.Resource(world)

    def admitted(request, tokens):
        minutes = max(tokens / (task.tokens_per_minute or np.inf), 1 / (task.requests_per_minute or np.inf))
        yield world.timeout(minutes * 60_000)
        turn.release(request)

    def item():
        with workers.request() as worker:
            yield worker
            for chance in task.pass_rates:
                for tokens, p50, p95 in ((2000, 600, 1400), (1000, 200, 450)):
                    yield (request := turn.request())
                    world.process(admitted(request, tokens))
                    yield world.timeout(draw(rng, p50, p95))
                if rng.random() < chance:
                    return

    for _ in range(int(task.burst_items)):
        world.process(item())
    world.run()
    return world.now


BURSTS = [
    ({"tokens_per_minute": 200_000}, "tokens_per_minute"),
    ({"requests_per_minute": 300, "tokens_per_minute": 2_000_000}, "requests_per_minute"),
    ({"concurrency": 8}, "concurrency"),
    ({"concurrency": 100}, "concurrency"),
    ({"concurrency": 20, "tokens_per_minute": 500_000}, "tokens_per_minute"),
    ({}, None),
]


def burst_of(limits):
    return BASE.replace(burst_items=400, basis="expected", **TOKENS, **JUDGE_TOKENS, **limits)


@pytest.mark.parametrize(("limits", "binding"), BURSTS)
def test_a_burst_against_a_simpy_queue(limits, binding):
    task = burst_of(limits)
    found = forecast(task).burst
    assert found.finish_ms == pytest.approx(np.mean([queued(task, seed) for seed in range(12)]), rel=0.05)
    assert found.limited_by == binding
    assert gates(task).gates.latency.value == pytest.approx(found.finish_ms, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_what_a_burst_needs_is_just_enough(seed):
    rng = random.Random(seed)
    task = burst_of({}).replace(burst_items=rng.randint(200, 5000), tolerated_latency_ms=rng.randint(30, 300) * 1000)
    task = task.replace(basis=rng.choice(["ceiling", "p95", "expected"]))
    needs = forecast(task).burst
    for name in ("tokens_per_minute", "requests_per_minute", "concurrency"):
        enough = getattr(needs, name)
        tried = [gates(task.replace(**{name: each})).gates.latency.status for each in (enough, int(enough * 0.95))]
        assert tried == ["pass", "fail"], name


@pytest.mark.parametrize(
    ("typed", "models"),
    [
        ("small large", ["small", "large"]),
        ("GPT-4o-mini Qwen/Qwen3-32B", ["GPT-4o-mini", "Qwen/Qwen3-32B"]),
        ("Claude Sonnet 4.5", ["Claude Sonnet 4.5"]),
        ("claude haiku 4.5 -> gpt-4o,o3", ["claude haiku 4.5", "gpt-4o", "o3"]),
    ],
)
def test_models_as_people_type_them(typed, models):
    assert generation_models(BASE.replace(generation_model=typed)) == models
