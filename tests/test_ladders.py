"""Which model at which attempt, against a replay in plain Python and on inputs that the plan never saw."""

import random
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, answer, bare

from loopcalc import forecast, plan, read_tasks, write_tasks
from loopcalc.notes import Kind

PAIRED, PRICES = ROOT / "data" / "paired", ROOT / "data" / "prices.csv"


def priced(rows, prices):
    """With each row's cost, from a price file. Tokens beyond input and output are thinking."""
    rates = pd.read_csv(prices).set_index("model").loc[rows["model"]].reset_index()
    output = np.fmax(rows["output_tokens"], rows.get("total_tokens", np.nan) - rows["input_tokens"]).to_numpy()
    usd = (rows["input_tokens"].to_numpy() * rates["input_mtok"] + output * rates["output_mtok"]) / 1e6
    return rows.assign(cost_usd=usd.to_numpy())


def replayed(rows, models):
    """The pass rate and the cost of a run. Each model starts from its own first attempt."""
    logged = {(row.input_id, row.model, row.attempt): row for row in rows.itertuples()}
    inputs, passed, usd = set(rows["input_id"]), 0, 0
    for each in inputs:
        for k, model in enumerate(models):
            row = logged[each, model, models[:k].count(model) + 1]
            usd += row.cost_usd
            if row.passed:
                passed += 1
                break
    return passed / len(inputs), usd / len(inputs)


@pytest.fixture(scope="module")
def rows():
    return priced(pd.read_csv(PAIRED / "log.csv"), PRICES).assign(task="base")


def free_check(**fields):
    return bare(**{"evaluation_cost_usd": 0, "evaluation_p50_ms": 0, "evaluation_p95_ms": 0} | fields)


@pytest.mark.parametrize("seed", range(8))
def test_any_ladder_is_a_replay(rows, seed):
    models = random.Random(seed).choices(sorted(set(rows["model"])), k=seed % 3 + 1)
    task = free_check(swap_model=" > ".join(models), max_attempts=len(models))
    found = forecast(task, rows.sample(frac=1, random_state=seed))
    assert (found.pass_rate, found.cost_per_run_usd) == pytest.approx(replayed(rows, models))
    assert not found.extrapolated


def test_without_shared_inputs_a_swap_says_that_it_assumes_equal_quality(rows):
    own = rows[rows["model"] == "example-large"]
    found = forecast(free_check(swap_model="example-small"), own, prices=PRICES)
    assert found.pass_rate == pytest.approx(replayed(own, ["example-large"] * 3)[0])
    assert Kind.SWAP_AT_EQUAL_QUALITY in [note.kind for note in (*found.notes, *found.warnings)]


def test_the_plan_reaches_the_minimum_for_less_and_saves_its_ladder(rows, tmp_path):
    found = plan(free_check(max_attempts=3, min_pass_rate=0.92, monthly_volume=1000), rows)
    models = list(found[0].models)
    rate, usd = replayed(rows, models)
    assert 0.92 <= found[0].pass_rate <= rate + 1e-9
    assert usd < replayed(rows, ["example-large"] * 3)[1] / 2
    assert {each.models[0] for each in found[0].one_model_loops} == set(rows["model"])
    write_tasks(found.sheet, tmp_path / "plan.csv")
    again = forecast(read_tasks(tmp_path / "plan.csv"), rows)[0]
    assert (again.pass_rate, again.cost_per_run_usd) == pytest.approx((rate, usd))


def test_a_cheap_models_passed_mistakes_do_not_count(rows):
    small = rows["model"] == "example-small"
    fooled = rows[~small | (rows["attempt"] == 1)].assign(passed=rows["passed"].where(~small, 1))
    task = free_check(max_attempts=3, swap_model="example-large")
    assert plan(task, fooled.drop(columns="correct"))[0].models[0] == "example-small"
    assert "example-small" not in plan(task, fooled)[0].models


def test_a_second_model_that_is_no_better_is_left_out(rows):
    own = rows[rows["model"] == "example-large"]
    twin = own.assign(model="twin", run_id=own["run_id"] + "t", cost_usd=own["cost_usd"] * 1.001)
    assert set(plan(free_check(max_attempts=3), pd.concat([own, twin]))[0].models) == {"example-large"}


def test_too_few_shared_inputs_name_the_pilot_that_would_do(rows):
    found = plan(free_check(max_attempts=3), rows[rows["input_id"] < 12])[0]
    (caution,) = [each for each in found.cautions if each.kind is Kind.TOO_FEW_SHARED]
    assert found.models is None
    assert "only 12 inputs" in caution and "models=['example-" in caution


def test_the_shipped_log_is_its_generators_and_gives_a_ladder():
    made = runpy.run_path(PAIRED / "generate.py")["rows"](random.Random(15))
    assert list(made) == list(pd.read_csv(PAIRED / "log.csv").itertuples(index=False, name=None))
    (found,) = answer("plan", PAIRED / "tasks.csv", "--log", PAIRED / "log.csv", "--prices", PRICES)["tasks"]
    assert len(set(found["models"])) > 1


def held_out(rows, cap, splits):
    """Means over the splits: the cost and pass rate of the best one-model loop and of the plan, and its promise."""
    inputs, longest, figures = sorted(set(rows["input_id"])), min(rows["attempt"].max(), cap), []
    for seed in range(splits):
        seen = rows["input_id"].isin(random.Random(seed).sample(inputs, len(inputs) // 2))
        loops = {model: replayed(own, [model] * longest) for model, own in rows[seen].groupby("model")}
        best = max(loops, key=lambda model: (loops[model][0], -loops[model][1]))
        found = plan(free_check(max_attempts=cap), rows[seen].assign(task="base"))[0]
        unseen = rows[~seen]
        figures.append((*replayed(unseen, [best] * longest), *replayed(unseen, list(found.models)), found.pass_rate))
    return np.mean(figures, axis=0)


def on_real_logs(shared, splits):
    """For each task: how many times cheaper, the passes gained, and the promise less what happened."""
    for name, cap in (("self-repair", 5), ("tool-calling", 3)):
        rows = priced(pd.read_csv(shared / "paired" / f"{name}.csv.gz"), shared / "paired" / "prices.csv")
        for task, own in rows.groupby("task"):
            one_rate, one_usd, rate, usd, promised = held_out(own, cap, splits)
            yield task, (one_usd / usd, rate - one_rate, promised - rate)


def test_on_unseen_inputs_of_real_logs_the_plan_is_far_cheaper_and_keeps_its_promise(shared):
    cheaper, gained, overpromised = np.array(list(dict(on_real_logs(shared, 20)).values())).T
    assert np.exp(np.log(cheaper).mean()) >= 5
    assert gained.mean() >= -0.015
    assert np.abs(overpromised).mean() <= 0.015


def test_a_ladder_is_matched_with_the_sheets_retries_that_the_log_lacks():
    """The dear model passes 70% at once. Two cheap ones pass as much, and three 90%."""
    solves = {"dear": range(70), "a": range(50), "b": range(25, 70), "c": range(60, 90)}
    rows = [
        {"task": "base", "run_id": f"{model}{item}", "input_id": item, "attempt": 1, "model": model}
        | {"passed": item % 100 in items, "cost_usd": 1 if model == "dear" else 0.01}
        for model, items in solves.items()
        for item in range(400)
    ]
    (found,) = plan([free_check(generation_model="dear", max_attempts=3)], pd.DataFrame(rows))
    assert found.pass_rate >= found.today.pass_rate > 0.78 and "dear" not in found.models
