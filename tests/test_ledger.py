"""Every logged dollar reaches the forecast, verdicts are read as the loop read them, and doubts travel."""

import random
from datetime import timedelta

import pandas as pd
import pytest
import synthetic_logs as made
from helpers import bare, command, log_of, write_csv
from synthetic_logs import START, write

import loopcalc
from loopcalc import InputError, forecast, gates, observe, read_log
from loopcalc.model.prices import Prices

RATES = {"gpt-4o": (2.5, 1.25, 10), "gpt-4o-mini": (0.15, 0.075, 0.6)}
NEEDED = {"all": 3, "majority": 2, "any": 1}
# 100 runs at a cap of 3: 164 attempts, and 82 runs pass.
STORY = ["P"] * 58 + ["FP"] * 20 + ["FFP"] * 4 + ["FFF"] * 18


def story(verdict=lambda run, k: run[k] == "P", **columns):
    rows = [
        {"task": "base", "run_id": number, "attempt": k + 1, "passed": verdict(run, k), "cost_usd": 1}
        | {"started_at": START + timedelta(hours=number, seconds=2 * k, milliseconds=7), "latency_ms": 900}
        for number, run in enumerate(random.Random(0).sample(STORY, 100))
        for k in range(len(run))
    ]
    return pd.DataFrame(rows).assign(**columns)


def figures(log, **columns):
    found = forecast(bare(max_attempts=3, **columns), log)
    return pytest.approx((found.mean_attempts, found.pass_rate, found.cost_per_run_usd))


def mapping(tmp_path, text):
    (tmp_path / "mapping.toml").write_text(text)
    return tmp_path / "mapping.toml"


def untidy_loop(draw, rule):
    """Runs with retrieval before, three judges, a translation after a pass, and the task's name in any case."""
    runs = []
    for number in range(60):
        task, now, calls = draw.choice(["reply", "reply", "Reply", "REPLY "]), START + timedelta(minutes=number), []

        def call(attempt, stage, model, passed=None):
            nonlocal now
            start, now = now, now + timedelta(milliseconds=draw.randint(100, 2000))
            tokens = draw.randint(1000, 3000), draw.randint(10, 500), draw.choice([0, 512])
            own = task, f"{number + 1:032x}", attempt, stage, start, now, model, *tokens, passed, len(calls)  # noqa: B023
            calls.append(made.Call(*own))  # noqa: B023

        call(1, "overhead", "gpt-4o-mini")
        for attempt in (1, 2, 3):
            call(attempt, "generation", "gpt-4o")
            votes = [draw.random() < {"all": 0.75, "majority": 0.45, "any": 0.2}[rule] for _ in range(3)]
            for vote in votes:
                call(attempt, "evaluation", "gpt-4o-mini", vote)
            if sum(votes) >= NEEDED[rule]:
                call(attempt, "overhead", "gpt-4o")
                break
        runs.append(calls)
    return runs


def files_of(format, runs):
    rows = getattr(made, format)(runs)
    return rows if isinstance(rows, tuple) else (rows,)


@pytest.mark.parametrize("format", ["plain", "langfuse", "otlp", "phoenix", "langsmith", "litellm"])
@pytest.mark.parametrize(("seed", "rule"), list(enumerate(NEEDED)))
def test_the_forecast_of_a_logs_own_month_is_its_spend(tmp_path, format, seed, rule):
    runs = untidy_loop(random.Random(seed), rule)
    calls = [call for run in runs for call in run]
    for number, rows in enumerate(files_of(format, runs)):
        rows = rows + rows[: len(rows) // 3]
        if format == "phoenix":
            pd.DataFrame(rows).to_csv(tmp_path / f"{number}.csv")
        else:
            write(tmp_path / f"{number}.jsonl", rows)
    spent = sum(
        fresh * (call.input_tokens - call.cache_read_tokens) + read * call.cache_read_tokens + out * call.output_tokens
        for call in calls
        for fresh, read, out in [RATES[call.model]]
    )
    log, task = read_log(tmp_path), bare("reply", max_attempts=3, monthly_volume=len(runs))
    found, (seen,) = forecast(task, log), observe(log).tasks
    assert (seen.cost_usd, found.monthly_cost_usd.expected) == pytest.approx((spent / 1e6, spent / 1e6), rel=1e-9)
    assert found.pass_rate == pytest.approx(sum(run[-1].stage == "overhead" for run in runs) / len(runs))
    waits = [(run[-1].end - run[0].start) / timedelta(milliseconds=1) for run in runs]
    assert (found.latency_ms.mean, seen.latency_ms.mean) == pytest.approx([sum(waits) / len(runs)] * 2)
    swapped = forecast(task.replace(swap_model="gpt-4o"), log).to_dict()
    assert swapped | {"notes": None} == found.to_dict() | {"notes": None}
    assert not any(finding.count for finding in loopcalc.audit(log)[0].findings if finding.kind == "after_pass")


@pytest.mark.parametrize(
    "log",
    [
        story(),
        story().assign(attempt=lambda rows: rows["attempt"] - 1),
        story(task=lambda rows: ["base", "BASE", " Base"] * 54 + ["base"] * 2),
        story(lambda run, k: run[k] == "P" or None),
        story(lambda run, k: None if run[k] == "P" else False),
        story(lambda run, k: "P" in run),
        story(run_id=lambda rows: rows["run_id"] % 40),
        pd.concat([story(), story()]),
        pd.concat([story(), story()[:50]]),
        story().drop_duplicates("run_id", keep="last"),
    ],
    ids=[
        "tidy",
        "from-0",
        "spellings",
        "only-passes",
        "only-failures",
        "outcome",
        "ids-again",
        "twice",
        "overlap",
        "only-last",
    ],
)
def test_one_story_however_it_is_logged(log):
    assert figures(log) == (1.64, 0.82, 1.64)
    assert not [each for each in loopcalc.audit(log)[0].findings if each.count]


def test_equal_rows_without_times_are_counted_and_doubted():
    rows = story().drop(columns="started_at")
    found = forecast(bare(max_attempts=3), pd.concat([rows, rows]))
    assert found.cost_per_run_usd == pytest.approx(3.28)
    assert "stands 2 times" in found.warnings[0]


def test_the_best_of_several_scores_counts_where_the_loop_stopped_on_it():
    best = story(lambda run, k: 0.9 if run[k] == "P" else 0.5).rename(columns={"passed": "score"})
    log = pd.concat([best, best.assign(score=[0.1, 0.2, 0.3, 0.4] * 41)])
    assert figures(log, min_score=0.8) == (1.64, 0.82, 3.28)


def test_votes_that_no_rule_explains_are_refused_until_a_mapping_decides(tmp_path):
    log = pd.concat([story(passed=True), story(passed=False)])
    with pytest.raises(InputError, match="base, passed: attempts have several verdicts"):
        read_log(log)
    assert observe(read_log(log, mapping=mapping(tmp_path, 'votes = "any"'))).tasks[0].pass_rate == 1


def test_a_mapping_says_which_words_mean_pass(tmp_path):
    log = write_csv(
        tmp_path / "a.csv", story(lambda run, k: {"P": "Ship it", "F": "revise"}[run[k]]).to_dict("records")
    )
    words = mapping(tmp_path, '[words]\npassed = ["ship it"]\nfailed = "Revise"')
    assert figures(read_log(log, mapping=words)) == (1.64, 0.82, 1.64)


def test_a_step_that_is_never_judged_is_overhead_and_one_that_is_a_retry(tmp_path):
    def trace(id, *names):
        times = (made.zoneless(START + timedelta(seconds=second)) for second in range(99))
        row = {"trace_id": id, "type": "GENERATION", "trace_name": "memo", "total_cost": 1}
        return [
            row | {"id": f"{id}{n}", "name": name, "start_time": next(times), "end_time": next(times)}
            for n, name in enumerate(names)
        ]

    rows = trace("a", "draft", "judge", "format") + trace("b", "draft", "judge", "draft")
    (task,) = observe(write(tmp_path / "a.jsonl", rows)).tasks
    assert (task.mean_attempts, task.overhead_per_run_usd, task.cost_per_run_usd) == (1.5, 0.5, 3)


def test_overhead_after_a_pass_follows_the_pass_and_stays_outside_the_clock():
    rows = story()
    after = rows[rows["passed"]].assign(stage="overhead", attempt=None, passed=None, cost_usd=10, latency_ms=5000)
    log = pd.concat([rows, after]).drop(columns="started_at")
    task = bare(max_attempts=1, time_budget_ms=1000, tolerated_latency_ms=2000)
    found = forecast(task, log)
    assert (found.pass_rate, found.cost_per_run_usd, found.latency_ms.p95) == pytest.approx((0.58, 6.8, 5900))
    assert gates(task, log).failed_gates == ("latency",)


@pytest.fixture
def prices(tmp_path):
    def save(*rows):
        header = "model,input_mtok,output_mtok,from_date,cache_write_1h_mtok"
        (tmp_path / "prices.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "prices.csv"

    return save


TOKENS = {"model": "ours", "input_tokens": 1e6, "output_tokens": 1e6}


@pytest.mark.parametrize(("logged", "spent"), [(None, 3), (1.5, 1.5)])
def test_spent_money_keeps_its_price_and_a_forecast_takes_todays(prices, logged, spent):
    log = read_log(story(**TOKENS, cost_usd=logged), prices=prices("ours,1,2,,", "ours,2,4,2026-12-01,"))
    assert observe(log).tasks[0].cost_per_run_usd == pytest.approx(1.64 * spent)
    assert figures(log) == (1.64, 0.82, 1.64 * spent * 2)


def test_prices_apply_to_a_log_that_was_already_read(prices):
    log, task = read_log(story(**TOKENS, cost_usd=None)), bare(max_attempts=3)
    assert forecast(task, log, prices=prices("ours,1,2,,")).cost_per_run_usd == pytest.approx(1.64 * 3)
    assert forecast(task, log).cost_per_run_usd is None


def test_a_swap_keeps_thinking_and_cache_writes(prices):
    log = story(**TOKENS, cost_usd=None, total_tokens=3e6, cache_write_1h_tokens=5e5)
    log = read_log(log, prices=prices("ours,1,2,,4", "other,10,100,,1000"))
    assert figures(log, swap_model="ours") == (1.64, 0.82, 1.64 * (0.5 + 2 + 4))
    assert figures(log, swap_model="ours > other") == (1.64, 0.82, 6.5 + 0.64 * (5 + 500 + 200))


def test_a_few_trial_runs_do_not_stand_for_next_month():
    def after(trials):
        rows = log_of(*[[1]] * 200, started_at=None, model="usual", cost_usd=1.0)
        rows["started_at"] = [START + timedelta(hours=hour) for hour in range(200)]
        rows.loc[200 - trials :, ["model", "cost_usd"]] = "trial", 0.5
        return forecast(bare(max_attempts=1), rows)

    assert (after(5).cost_per_run_usd, after(20).cost_per_run_usd) == pytest.approx((0.9875, 0.5))
    assert "The last 5 runs used another model" in after(5).warnings[0]


@pytest.mark.parametrize(("budget", "status"), [(100, "fail"), (150, "unknown"), (200, "unknown"), (260, "pass")])
def test_a_doubt_that_could_turn_a_gate_makes_it_unknown(budget, status):
    """Of the $164, $64 is for attempts that were not logged."""
    task = bare(max_attempts=3, monthly_volume=100, monthly_budget_usd=budget - 0.5, basis="expected")
    assert gates(task, story().drop_duplicates("run_id", keep="last")).gates.cost.status == status


def test_money_in_no_run_widens_the_range():
    stray = story()[:1].assign(run_id="none", attempt=None, stage="overhead", passed=None, cost_usd=164)
    found = forecast(bare(max_attempts=3, monthly_volume=1000), pd.concat([story(), stray]))
    assert found.monthly_cost_usd.expected == pytest.approx(1640)
    assert found.monthly_cost_usd.p95 > 1.8 * 1640


def test_every_command_shows_what_observe_warns_of(tmp_path, prices):
    log = write_csv(tmp_path / "log.csv", story(**TOKENS | {"model": "gpt-4o"}, cost_usd=None).to_dict("records"))
    loopcalc.write_tasks([bare(max_attempts=3, monthly_volume=10, monthly_budget_usd=100)], sheet := tmp_path / "a.csv")
    rates, warning = prices("gpt4o,1,1,,"), "The row gpt4o in prices.csv does not apply"
    assert warning in command("observe", log, "--prices", rates).stdout
    for name in ("gates", "forecast", "plan", "compare", "sensitivity"):
        assert warning in getattr(loopcalc, name)(sheet, log, prices=rates)._repr_html_(), name
    assert gates(sheet, log, prices=rates)[0].gates.cost.status == "unknown"
    loopcalc.report(sheet, log, prices=rates, month="2026-11", out=tmp_path / "report")
    assert warning in (tmp_path / "report" / "report.html").read_text()


def test_the_price_list_says_how_recent_it_is():
    assert START.year - 1 <= Prices().version.values["day"].year
    assert "with models up to 20" in Prices().version
