"""The pilot on synthetic loops. Most run on a clock that only their own calls move."""

import asyncio
import csv
import importlib
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import loopcalc
from loopcalc import Call, Exits, InputError, InputWarning, Task, pilot

MODULE = importlib.import_module("loopcalc.piloting.runner")
THREE = Exits(max_attempts=3)
both_formats = pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])


def rows_of(path):
    with path.open(newline="") as file:
        rows = csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)
        return [{name: cell for name, cell in row.items() if cell not in ("", None)} for row in rows]


def endings(path):
    return [(int(row["attempt"]), row["stop_reason"]) for row in rows_of(path) if "stop_reason" in row]


def echo(item, feedback):
    return item


def never(item, answer):
    return False


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


def scripted(runs, exits, path):
    """Pilot runs whose attempts are (generation ms, evaluation ms, score in tenths, stage that raises)."""
    now, made = [0.0], Counter()

    def generate(item, feedback):
        made[item] += 1
        took, _, _, raises = attempt = runs[item][made[item] - 1]
        now[0] += took / 1000
        if raises == "generation":
            raise OSError
        return Call(attempt, cost_usd=1)

    def evaluate(item, attempt):
        now[0] += attempt[1] / 1000
        if attempt[3] == "evaluation":
            raise OSError
        return Call(score=attempt[2] / 10, cost_usd=0.25)

    with mock.patch.object(MODULE, "perf_counter", lambda: now[0]):
        return pilot(range(len(runs)), generate, evaluate, exits, log=path, progress=False)


def walked(attempts, exits):
    """The attempt on which a run ends, and why, straight from the definitions."""
    clock, before = exits["time_budget_ms"] or float("inf"), None
    cuts, elapsed = exits["time_budget_mode"] == "interrupt", 0
    for k, (generation, evaluation, score, raises) in enumerate(attempts, 1):
        elapsed += generation
        if raises != "generation":
            if cuts and elapsed >= clock:
                return k, "time_budget"
            elapsed += evaluation
        score = None if raises else score
        if cuts and elapsed > clock:
            return k, "time_budget"
        if score is not None and score >= exits["min_score"] * 10 - 1e-9:
            return k, "quality"
        if None not in (score, before, exits["min_gain"]) and score - before < round(exits["min_gain"] * 10):
            return k, "no_progress"
        if k == exits["max_attempts"]:
            return k, "cap"
        if elapsed >= clock:
            return k, "time_budget"
        before = score


TIMES = st.sampled_from([100, 200, 300])
ATTEMPT = st.tuples(TIMES, TIMES, st.integers(0, 9), st.sampled_from([None] * 8 + ["generation", "evaluation"]))
EXITS = st.fixed_dictionaries(
    {
        "max_attempts": st.integers(1, 4),
        "time_budget_ms": st.sampled_from([None, 300, 500, 650, 800, 1000]),
        "min_score": st.sampled_from([0.7, 0.9]),
        "min_gain": st.sampled_from([None, 0.0, 0.1, 0.3]),
    }
)


@pytest.mark.parametrize("mode", ["interrupt", "between_attempts"])
@settings(max_examples=10, phases=[Phase.generate])
@given(runs=st.lists(st.tuples(*[ATTEMPT] * 4), min_size=5, max_size=5), exits=EXITS)
def test_the_pilot_and_the_replay_fire_the_same_exit_on_the_same_attempt(tmp_path_factory, mode, runs, exits):
    runs, exits = [[(100, 100, 9, None)], *runs], exits | {"time_budget_mode": mode}
    path = tmp_path_factory.mktemp("pilot") / "log.csv"
    scripted(runs, exits, path)
    expected = [walked(run, exits) for run in runs]
    assert endings(path) == expected

    # Each run is also replayed on its own, beside the easy one: a log needs a verdict to have exits.
    frame = pd.read_csv(path)
    easy, *others = frame["run_id"].unique()
    pairs = [frame[frame["run_id"].isin([easy, run_id])].assign(task=run_id) for run_id in others]
    log = loopcalc.read_log(pd.concat([frame, *pairs]))
    for run_id, (attempt, fired) in zip(others, expected[1:], strict=True):
        replay = loopcalc.forecast(Task(task=run_id, **exits), log).to_dict()
        assert replay["mean_attempts"] == (1 + attempt) / 2
        assert replay["exits"][fired] == (1 if fired == "quality" else 0.5)
    whole = loopcalc.forecast(Task(task="pilot", **exits), log).to_dict()
    shares = {name: sum(fired == name for _, fired in expected) / len(runs) for name in whole["exits"]}
    assert whole["exits"] == pytest.approx(shares)
    assert whole["cost_per_run_usd"] == pytest.approx(frame["cost_usd"].sum() / len(runs))


@both_formats
def test_feedback_reaches_the_next_attempt_and_no_text_reaches_the_log(tmp_path, name, capsys):
    heard = []

    def generate(item, feedback):
        heard.append(feedback)
        if len(heard) == 2:
            raise TimeoutError("secret message")
        return f"secret answer {len(heard)}"

    def evaluate(item, answer):
        return np.bool_(answer.endswith("3")), f"secret hint on {answer[-1]}"

    done = pilot(["secret question"], generate, evaluate, THREE, log=tmp_path / name)
    assert heard == [None, "secret hint on 1", "secret hint on 1"]
    assert (done.exits["quality"], done.errors, done.cost_usd) == (1, 1, None)
    assert [row.get("error") for row in rows_of(tmp_path / name)] == [None, None, "TimeoutError", None, None]
    assert "secret" not in (tmp_path / name).read_text()
    assert loopcalc.observe(tmp_path / name).tasks[0].pass_rates == (0, 0, 1)
    printed = capsys.readouterr()
    assert (printed.out, "100%" in printed.err) == ("", True)


def test_a_dict_is_a_call_only_if_it_looks_like_one(log):
    returned = [{"model": "Civic"}, {"answer": 1, "why": "so"}, {"answer": 2}, {"answer": 3, "cost_usd": 0.5}]
    judged = []

    def evaluate(item, answer):
        judged.append(answer)
        return {"passed": True, "correct": False}

    pilot(range(4), lambda item, _: returned[item], evaluate, Task(task="cars", risk="low"), log=log)
    assert judged == [*returned[:2], 2, 3]
    assert [(row["task"], row["cost_usd"]) for row in rows_of(log) if "cost_usd" in row] == [("cars", "0.5")]


@pytest.mark.parametrize(
    ("answer", "verdict", "message"),
    [
        ("a", 0.9, "min_score"),
        ("a", None, "no verdict"),
        ("a", "FAIL", "score 'FAIL' does not fit"),
        ("a", float("nan"), "score nan does not fit"),
        ("a", {"pased": True}, "Did you mean passed"),
        ({"answer": "a", "cost": 1}, True, "Did you mean cost_usd"),
        (Call("a", cost_usd=-1), True, "cost_usd -1 does not fit"),
        ((word for word in "ab"), True, "read the stream"),
    ],
)
def test_a_result_that_cannot_be_used_is_refused_and_is_no_pass(log, answer, verdict, message):
    with pytest.raises(InputError, match=message):
        pilot([1], lambda *_: answer, lambda *_: verdict, THREE, log=log)
    assert (rows_of(log)[-1]["error"], rows_of(log)[-1]["passed"]) == ("InputError", "0")


@pytest.mark.parametrize(
    "change",
    [{"exits": 3}, {"exits": {}}, {"exits": {"max_atempts": 3}}, {"items": "text"}, {"items": [object()]}]
    + [{"max_cost_usd": amount} for amount in (-1, float("nan"), "5")],
)
def test_bad_arguments_are_refused_before_anything_is_written(log, change):
    with pytest.raises(InputError):
        pilot(**{"items": [1], "generate": echo, "evaluate": never, "exits": THREE, "log": log} | change)
    assert not log.exists()


def test_the_spending_limit_holds_across_resumptions(log):
    def generate(item, feedback):
        return Call(item, model="gpt-4o-mini", input_tokens=np.int64(400_000), output_tokens=50_000)

    def run(limit):
        evaluate = lambda *_: Call(passed=False, cost_usd=0.01)  # noqa: E731
        return pilot(range(3), generate, evaluate, THREE, log=log, max_cost_usd=limit)

    # An attempt is 0.4 x $0.15 + 0.05 x $0.60 + $0.01.
    for limit, spent in (0.45, 0.4), (0.45, 0.4), (0.7, 0.7):
        with pytest.warns(InputWarning, match="stopped early"):
            done = run(limit)
        assert (done.stopped, done.cost_usd) == ("spending_limit", pytest.approx(spent))
    assert (run(0.9).stopped, endings(log)) == (None, [(3, "cap")] * 3)
    assert loopcalc.observe(log).totals.cost_usd == pytest.approx(0.9)


@pytest.mark.parametrize("answer", ["bare", Call("a", model="nobody's", input_tokens=5, output_tokens=5)])
def test_a_limit_is_not_void_when_costs_are_unknown(log, answer):
    for _ in range(2):
        with pytest.raises(InputError, match="max_cost_usd cannot be kept"):
            pilot(range(9), lambda *_: answer, lambda *_: Call(passed=0, cost_usd=0), THREE, log, max_cost_usd=5)
    assert len(rows_of(log)) == 2


def test_a_judge_of_unknown_cost_cannot_run_under_a_limit(log):
    def run(evaluate):
        return pilot([1, 2], lambda *_: Call(1, cost_usd=1), evaluate, THREE, log, max_cost_usd=9)

    with pytest.raises(InputError, match="evaluate reports no cost"):
        run(never)
    assert len(rows_of(log)) == 2
    assert run(lambda *_: Call(passed=False, cost_usd=0)).finished == 2


def test_an_outage_does_not_use_up_every_item(log):
    with pytest.warns(InputWarning, match="ZeroDivisionError"):
        done = pilot(range(50), lambda *_: 1 / 0, never, THREE, log=log)
    assert (done.stopped, done.finished, done.errors) == ("errors", 5, 15)
    assert pilot(range(50), echo, lambda *_: True, THREE, log=log).exits["quality"] == 45


@dataclass
class Plain:
    text: str
    __repr__ = object.__repr__


def test_items_are_known_by_content_and_not_by_position(log):
    def items():
        arrays = [np.insert(np.zeros(5000), 2500, middle) for middle in (1, 2)]
        return ["a", "a", {"x": 1, "y": {"p", "q"}}, Plain("a"), Plain("b"), *arrays]

    generate = mock.Mock(return_value="answer")
    pilot(items(), generate, never, Exits(1), log=log)
    assert len({row["input_id"] for row in rows_of(log)}) == 6
    generate.reset_mock()
    assert pilot(["new", *reversed(items())], generate, never, Exits(1), log=log).finished == 8
    pilot(["a"], generate, never, Exits(1), log=log, task="another")
    pilot(pd.DataFrame({"q": ["why"]}), generate, never, Exits(1), log=log)
    assert [call.args[0] for call in generate.call_args_list] == ["new", "a", {"q": "why"}]


def test_ids_stay_text_in_a_spreadsheet_and_still_resume(log):
    for _ in range(2):
        pilot(['=1+1,"é"\n'], echo, never, Exits(1), log=log, key=str)
    assert [row["run_id"] for row in rows_of(log)] == ['\'=1+1,"é"#1'] * 2


def test_a_lower_cap_on_resuming_makes_no_further_attempt(log):
    generate = mock.Mock(side_effect=["a", "b", KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        pilot([1], generate, never, THREE, log=log)
    pilot([1], generate, never, Exits(2), log=log)
    assert (endings(log), generate.call_count) == ([(2, "cap")], 3)


@both_formats
def test_a_log_cut_at_any_byte_resumes_to_the_same_exits(tmp_path, name):
    path = tmp_path / name
    pilot([1], echo, never, Exits(2), log=path, progress=False)
    whole = path.read_bytes()
    ends = {at + step for at, byte in enumerate(whole) if byte == 10 for step in (-2, -1, 0, 1, 2)}
    for cut in sorted(ends | set(range(0, len(whole), 53))):
        path.write_bytes(whole[:cut])
        pilot([1], echo, never, Exits(2), log=path, progress=False)
        assert path.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, cut + 1) + 1])
        assert [int(row["attempt"]) for row in rows_of(path)] == [1, 1, 2, 2]
        assert endings(path) == [(2, "cap")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tasks.csv", b"task,max_attempts\nmine,3"),
        ("notes.csv", b"one line"),
        ("notes.jsonl", b"one line"),
        ("other.jsonl", b'{"task": "mine", "run_id": 1, "attempt": 1}'),
        ("book.xlsx", b""),
    ],
)
def test_another_file_is_left_alone(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError):
        pilot([1], echo, never, THREE, log=tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


HANGS = """
import sys
from loopcalc import pilot

def evaluate(item, answer):
    if (item, answer) == ("b", "second"):
        print("judging", flush=True)
        sys.stdin.read()
    return item == "a", "second"

pilot(["a", "b", "c"], lambda item, feedback: feedback, evaluate, {"max_attempts": 3}, log=sys.argv[1])
"""


def test_a_killed_pilot_loses_no_finished_attempt_and_keeps_its_allowance(log):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HANGS, log], **pipes) as process:
        assert process.stdout.readline().strip() == b"judging"
        process.kill()
    before = log.read_bytes()
    assert [row.get("passed") for row in rows_of(log)] == [None, "1", None, "0", None]

    generate = mock.Mock(return_value="answer")
    pilot(["a", "b", "c"], generate, never, THREE, log=log)
    assert [call.args[0] for call in generate.call_args_list] == ["b", "c", "c", "c"]
    assert log.read_bytes().startswith(before)
    assert endings(log) == [(1, "quality"), (3, "cap"), (3, "cap")]
    rows = rows_of(log)
    assert (rows[5]["error"], rows[6]["started_at"]) == ("Interrupted", rows[4]["ended_at"])


@pytest.mark.parametrize(("name", "exits"), [("log.csv", {}), ("fresh.csv", {"max_attempts": 2, "min_score": 0.163})])
def test_the_recorded_logs_replay_to_the_exits_that_fired(name, exits):
    folder = Path(__file__).parent.parent / "data" / "pilot"
    (task,) = loopcalc.read_tasks(folder / "tasks.csv")
    attempts, fired = zip(*endings(folder / name), strict=True)
    replay = loopcalc.forecast(task.replace(**exits), folder / name)
    assert replay.mean_attempts == pytest.approx(np.mean(attempts))
    assert replay.exits == pytest.approx({each: fired.count(each) / len(fired) for each in replay.exits})


ANTHROPIC = {"input_tokens": 50, "output_tokens": 200, "cache_read_input_tokens": 5000}
WRITES = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}


@pytest.mark.parametrize(
    ("fields", "usd"),
    [
        ({"input_tokens": 50, "output_tokens": 200, "cache_read_tokens": 5000}, 0.00465),
        ({"usage": ANTHROPIC | {"service_tier": "standard"}}, 0.00465),
        ({"usage": ANTHROPIC | {"input_tokens": 6000}}, 0.0225),
        ({"usage": ANTHROPIC | WRITES}, 0.01065),
        ({"usage": ANTHROPIC | {"service_tier": "batch"}}, 0.002325),
        ({"usage": {"prompt_tokens": 5050, "completion_tokens": 200, "prompt_cache_hit_tokens": 5000}}, 0.00465),
    ],
)
def test_the_limit_and_the_log_price_a_providers_usage_alike(log, fields, usd):
    """Claude Sonnet 4.5 is $3 in, $15 out, $0.30 read and $6 written for an hour, and half in a batch."""

    def generate(item, feedback):
        return Call(item, model="claude-sonnet-4-5", **fields)

    with pytest.warns(InputWarning, match="stopped early"):
        done = pilot(range(9), generate, lambda *_: Call(passed=True, cost_usd=0), THREE, log, max_cost_usd=3.5 * usd)
    assert (done.finished, done.cost_usd) == (3, pytest.approx(3 * usd))
    assert loopcalc.observe(log).totals.cost_usd == pytest.approx(3 * usd)


def test_usage_of_unknown_meaning_is_named_and_stops_a_pilot_under_a_limit(log):
    def generate(item, feedback):
        return Call(item, model="gpt-4o", usage=ANTHROPIC | {"searches": 2})

    with pytest.warns(InputWarning, match="searches"), pytest.raises(InputError, match="no known cost"):
        pilot(range(3), generate, lambda *_: Call(passed=True, cost_usd=0), THREE, log, max_cost_usd=1)


# The fields of each SDK's own response object, as its model_dump gives them, less those that were empty.
RESPONSES = [
    (
        {"choices": [], "model": "gpt-4o-2024-08-06"}
        | {
            "usage": {"completion_tokens": 100, "prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1024}}
        },
        976 * 2.5 + 1024 * 1.25 + 1000,
    ),
    (
        {"output": [], "model": "gpt-5", "service_tier": "flex", "usage": {"input_tokens": 1000, "output_tokens": 100}},
        1125,
    ),
    ({"content": [], "model": "claude-sonnet-4-5", "usage": ANTHROPIC | WRITES}, 150 + 3000 + 1500 + 6000),
    (
        {"model_version": "gemini-2.5-flash"}
        | {"usage_metadata": {"prompt_token_count": 4000, "candidates_token_count": 800, "thoughts_token_count": 600}},
        4000 * 0.3 + 1400 * 2.5,
    ),
]


@pytest.mark.parametrize(("response", "millionths"), RESPONSES)
def test_usage_is_read_from_a_response(log, response, millionths):
    done = pilot([1], lambda *_: Call("an answer", response=response), lambda *_: True, THREE, log)
    assert done.cost_usd == loopcalc.observe(log).totals.cost_usd == pytest.approx(millionths / 1e6)


def test_each_item_runs_under_each_model(log):
    def generate(item, feedback, model):
        return Call(model, input_tokens=10, output_tokens=1)

    for models, runs in ((["small"], 3), (["small", "large"], 6)):
        done = pilot(["a", "b", "c"], generate, lambda _, answer: answer == "large", THREE, log, models=models)
        assert done.finished == runs
    rows = pd.read_csv(log).query("stage == 'generation'")
    assert rows.groupby("model")["input_id"].agg(["nunique", "size"]).to_numpy().tolist() == [[3, 3], [3, 9]]


@pytest.mark.parametrize("is_async", [False, True])
def test_workers_run_side_by_side_also_inside_a_running_event_loop(log, is_async):
    together = (asyncio if is_async else threading).Barrier(8)

    def plain(item, feedback):
        together.wait(30)

    async def awaited(item, feedback):
        await asyncio.wait_for(together.wait(), 30)

    async def as_in_a_notebook():
        return pilot(range(24), awaited if is_async else plain, lambda *_: True, THREE, log, concurrency=8)

    done = asyncio.run(as_in_a_notebook())
    assert (done.exits["quality"], done.errors, len(rows_of(log))) == (24, 0, 48)


def test_time_in_the_queue_is_no_latency_and_calls_in_flight_count_against_the_limit(log):
    def generate(item, feedback):
        time.sleep(0.02)
        return Call(item, cost_usd=1)

    with pytest.warns(InputWarning, match="stopped early"):
        done = pilot(
            range(99), generate, lambda *_: Call(passed=True, cost_usd=0), THREE, log, concurrency=4, max_cost_usd=22
        )
    assert (done.cost_usd, done.finished) == (22, 22)
    rows = pd.read_csv(log, parse_dates=["started_at"])
    # The last item began long after the first, and none of that is in its time.
    assert rows["latency_ms"].median() < (rows["started_at"].max() - rows["started_at"].min()).total_seconds() * 500


def test_a_spending_limit_finishes_the_items_that_it_starts(tmp_path):
    def generate(item, feedback):
        time.sleep(0.005)
        return Call(feedback, cost_usd=0.01)

    def evaluate(item, answer):
        return Call(passed=answer == "hint", feedback="hint", cost_usd=0)

    with pytest.warns(InputWarning, match="stopped early"):
        found = pilot(range(40), generate, evaluate, Exits(2), tmp_path / "log.csv", max_cost_usd=0.35, concurrency=32)
    started = {row["run_id"] for row in rows_of(tmp_path / "log.csv")}
    assert (found.finished, len(started), found.cost_usd) == (17, 18, 0.35)


def test_one_models_outage_stops_the_pilot_and_is_a_warning(tmp_path):
    def generate(item, feedback, model):
        if model == "down" and item >= 10:
            raise ConnectionError
        return Call(item, model=model, cost_usd=0.01)

    with pytest.warns(InputWarning, match="ConnectionError"):
        found = pilot(range(50), generate, lambda *_: True, THREE, tmp_path / "log.csv", models=["down", "up"])
    assert (found.stopped, found.errors) == ("errors", 15)
    assert "15 attempts of down ended in an error" in loopcalc.observe(found.log).warnings[0]
