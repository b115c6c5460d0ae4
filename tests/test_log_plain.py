import gzip
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_logs import SECRET, assert_same_attempts, loop, plain, seen, write

from loopcalc import read_log
from loopcalc.errors import InputError
from loopcalc.logs import records

NAN = float("nan")
ROWS = plain(loop())


@pytest.fixture
def typed(tmp_path):
    def save(text, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read_log(write(tmp_path_factory.mktemp("clean") / "log.csv", ROWS))


def problems(source):
    with pytest.raises(InputError) as raised:
        read_log(source)
    return raised.value.problems


def same(values, expected):
    np.testing.assert_allclose(values, expected)


def test_attempts_against_the_loop_that_made_them(clean):
    """gpt-4o is $2.50 in, $1.25 cached and $10 out."""
    runs = [run for run in loop() if run[0].task == "reply"]
    attempts = clean.attempts("reply")
    answers, verdicts = ([call for run in runs for call in run[start::2]] for start in (0, 1))
    same(attempts.run, [number for number, run in enumerate(runs) for _ in run[::2]])
    same(attempts.attempt, [call.attempt for call in answers])
    same(attempts.passed, [call.passed for call in verdicts])
    same(
        attempts.stages["generation"].usd,
        [(2.5 * call.input_tokens - 1.25 * call.cache_read_tokens + 10 * call.output_tokens) / 1e6 for call in answers],
    )
    same(
        attempts.stages["evaluation"].ms,
        [(v.end - a.end).total_seconds() * 1e3 for a, v in zip(answers, verdicts, strict=True)],
    )
    waits = np.bincount(attempts.run, attempts.stages.ms)
    same(waits, [(run[-1].end - run[0].start).total_seconds() * 1e3 for run in runs])
    same(attempts.started_s[attempts.attempt == 1], [run[0].start.timestamp() for run in runs])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv.gz", "a.jsonl.gz", "it's [1]*.csv"])
def test_every_container_gives_the_same(tmp_path, clean, name):
    assert_same_attempts(read_log(write(tmp_path / name, ROWS)), clean)


def test_frames_arrow_parquet_and_workbooks_give_the_same(tmp_path, clean):
    frame = pd.DataFrame(ROWS)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame["started_at"] = pd.to_datetime(frame["started_at"], utc=True).dt.tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (
        frame.set_index("task"),
        pa.Table.from_pandas(frame),
        tmp_path / "a.parquet",
        tmp_path / "a.xlsx",
    ):
        assert_same_attempts(read_log(source), clean)


def test_row_order_and_overlapping_files_change_nothing(tmp_path, clean):
    rows = random.Random(1).sample(ROWS, len(ROWS))
    write(tmp_path / "a.csv", rows[:60])
    write(tmp_path / "deep" / "b.jsonl", rows[40:])
    write(tmp_path / ".ipynb_checkpoints" / "a.csv", [rows[0] | {"task": "stale"}])
    log = read_log(tmp_path)
    assert_same_attempts(log, clean)
    assert (log.accounting.read, log.accounting.duplicated, log.accounting.used) == (
        len(ROWS) + 20,
        20,
        len(ROWS),
    )
    sums = "SELECT sum(cost_usd)::VARCHAR FROM calls"
    assert log.query(sums).equals(clean.query(sums))
    assert read_log([tmp_path / "*.csv", tmp_path / "a.csv"]).accounting.read == 60


NAMES = st.text("aZé日 ,;\"'\n$%\\", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=15)
@given(
    st.dictionaries(
        st.tuples(NAMES, NAMES),
        st.lists(st.integers(0, 10**9), min_size=1, max_size=3),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["log.csv", "log.jsonl", "log.json"]),
)
def test_what_is_written_is_read_back(runs, name):
    rows = [
        {"task": task, "run_id": run, "attempt": attempt, "cost_usd": cost / 1e7}
        for (task, run), costs in runs.items()
        for attempt, cost in enumerate(costs, 1)
    ]
    with tempfile.TemporaryDirectory() as folder:
        calls = read_log(write(Path(folder, name), rows)).query("SELECT task, run_id, attempt, cost_usd FROM calls")
    assert sorted(calls.itertuples(index=False)) == sorted(tuple(row.values()) for row in rows)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Task;Run ID;Attempt;Started at;Latency (ms);Cost (USD);Passed\n"
         "要約;1;1;30.11.2026 14:05;1.234;0,25;WAHR\n", "utf-16"),
        ("Calls,,,\n\ntask,runId,attempt,started_at,latency_s,cost_usd,passed\n"
         " 要約 ,1,1.0,11/30/2026 2:05 PM,1.234,$0.25,yes\n,,,\nTotal,,1,,1.234,$0.25,\n", "utf-8"),
        ('task,run_id,attempt,started_at,latency_ms,cost_usd,passed\r\n要約,1,1,2026-11-30T23:05+09:00,"1,234",0.25,1\r\n'
         "Total,1,4,,1234,0.25,1\r\n", "utf-8-sig"),
        ("task\trun_id\tattempt\tended_at\tlatency_ms\tcost_usd\tpassed\n"
         "要約\t1\t1\t1796047501234\t1234\t0.25\tpass\n", "utf-8"),
    ],
)  # fmt: skip
def test_a_log_as_people_save_it(typed, text, encoding):
    log = read_log(typed(text, encoding=encoding))
    calls = log.query("SELECT task, run_id, attempt, started_at, latency_ms, cost_usd, passed FROM calls")
    assert list(calls.itertuples(index=False)) == [("要約", "1", 1, pd.Timestamp("2026-11-30 14:05"), 1234, 0.25, True)]


def test_a_task_may_be_named_sum(typed):
    assert read_log(typed("task;run_id;attempt\nsum;1;1\nsum;1;2\ntotal;1;1\n")).tasks == ("sum", "total")


def test_problems_come_together_by_row_and_column(typed):
    found = problems(
        typed(
            "task,run_id,attempt,stage,started_at,ended_at,input_tokens,cost_usd,passed\n"
            "a,1,-1\n\na,,1\na,2,1,review\na,3,1,,01/02/2026 10:00\na,4,1,,2026-11-02,2026-11-01\n"
            "a,5,1,,,,1.5\na,6,1,,,,,-1\na,7,1,,,,,,maybe\na,8,20000\na,9,1,,2026-11-02 10:00 CST\n"
        )
    )
    columns = [
        "attempt",
        "run_id",
        "stage",
        "started_at",
        "ended_at",
        "input_tokens",
        "cost_usd",
        "passed",
        "attempt",
        "started_at",
    ]
    expected = [f"log.csv, row {row}, {column}" for row, column in zip([2, *range(4, 13)], columns, strict=True)]
    assert [problem.partition(":")[0] for problem in found] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "task,run,attempt\na,1,1\n", "no column is named run_id. Did you mean run?"),
        ("a.csv", "task,run_id,attempt,imput_tokens\na,1,1,5\n", "Did you mean input_tokens?"),
        ("a.csv", "task,run_id,attempt,score,Score\na,1,1,5,6\n", "two columns have this name"),
        ("a.csv", "task;run_id;attempt;latency_ms\na;1;1;1.234\n", "could be a fraction or 1234"),
        ("a.csv", "task,run_id,attempt,cost_usd\na,1,1,0,25\n", "row 2: 5 cells under 4 columns"),
        (
            "a.csv",
            "task,run_id,attempt,model,cost_usd\na,1,1,m,1\na,2,1,m",
            "row 3: the file ends in the middle",
        ),
        ("a.csv", 'task,run_id,attempt,model\na,1,1,"m\na,2,1,m\n', "row 2: a quote opens here"),
        ("a.csv", "task,run_id,attempt\n", "there are no rows"),
        ("a.csv", "", "there are no rows"),
        ("a.csv", "x,y\n1,2\n", "not a log that loopcalc knows"),
        ("a.csv", "task,run_id,attempt,call_id,cost_usd\na,1,1,c1,1\na,2,1,c1,2\n", "share an id"),
        (
            "a.jsonl",
            '{"task":"a","run_id":1,"attempt":1}\n\n{"task":"a","prompt":"' + SECRET,
            "row 3: this is not valid JSON",
        ),
        ("a.jsonl", '{"task":"a","run_id":1,"attempt":1}\n7\n', "row 2: this is not a JSON object"),
        ("a.json", '[{"task":"a","run_id":1,"attempt":1},\n{"task":"a"', "row 2: this is not valid JSON"),
        ("a.json", '[{"task":"a","run_id":1,"attempt":1},\n', "not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.parquet", "PAR1 and no more", "cut short"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_with_its_fault(typed, name, text, message):
    found = "\n".join(problems(typed(text, name)))
    assert message in found
    assert SECRET not in found


def test_a_missing_file_and_a_cut_gzip_are_named(tmp_path):
    whole = gzip.compress("".join(json.dumps(row) + "\n" for row in ROWS * 40).encode())
    (tmp_path / "cut.jsonl.gz").write_bytes(whole[:-8])
    assert "cut.jsonl.gz: the compressed file is cut short" in problems(tmp_path)[0]
    assert "no such file" in problems(tmp_path / "*.csv")[0]


def test_a_huge_last_line_is_not_dropped(typed):
    text = "task,run_id,attempt,prompt\n" + "a,1,1,\n" * 40_000 + "b,1,1," + "x" * 40_000_000
    assert read_log(typed(text)).tasks == ("a", "b")


def test_a_line_past_the_limit_is_refused(typed, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE_BYTES", 100)
    assert "row 2: the line is over the limit" in problems(typed(f"task;run_id;attempt\n{'a' * 150};1;1\n"))[0]


def test_equal_rows_are_two_calls_unless_they_share_an_id(typed):
    header = "task,run_id,attempt,cost_usd,call_id\n"
    assert seen(typed(header + "a,1,1,1,\na,1,1,1,\n")).totals.cost_usd == 2
    assert seen(typed(header + "a,1,1,1,c\na,1,1,1,c\n")).totals.cost_usd == 1
    assert seen([typed(header + "a,1,1,1,\n" * 2), typed(header + "a,1,1,1,\n", "b.csv")]).totals.cost_usd == 2


def test_a_retried_call_is_no_attempt_and_parallel_calls_are_not_summed(typed):
    log = read_log(
        typed(
            "task,run_id,attempt,stage,started_at,latency_s,input_tokens,output_tokens,cost_usd,error,passed\n"
            "a,1,1,,2026-11-01 10:00:00,1,,,,429,\n"
            "a,1,1,,2026-11-01 10:00:03,4,10,1,1,,\n"
            "a,1,1,,2026-11-01 10:00:03,5,20,2,2,,\n"
            "a,1,1,evaluation,2026-11-01 10:00:08,2,,,,,yes\n"
        )
    )
    one = log.attempts("a")
    same(
        [one.turns, one.input_tokens, one.stages["generation"].usd, one.stages["evaluation"].usd], [[2], [30], [3], [0]]
    )
    same([one.stages["generation"].ms, one.stages["evaluation"].ms, one.passed], [[8000], [2000], [1]])
    assert log.accounting.unpriced == 0


def test_a_date_alone_does_not_make_calls_parallel(typed):
    text = "task,run_id,attempt,started_at,latency_ms\na,1,1,2026-11-01,500\na,1,2,2026-11-01,300\n"
    same(read_log(typed(text)).attempts("a").stages["generation"].ms, [500, 300])


def test_what_is_not_logged_is_unknown(typed):
    attempts = read_log(typed("task,run_id,attempt,passed\na,1,1,no\na,1,2,\n")).attempts("a")
    same(
        [attempts.stages["generation"].ms, attempts.stages["generation"].usd, attempts.input_tokens],
        np.full((3, 2), NAN),
    )
    same([attempts.passed, attempts.stages["evaluation"].usd, attempts.turns], [[0, NAN], [0, 0], [1, 1]])


def test_a_bare_verdict_beside_a_call_is_not_another_call(typed):
    totals = seen(typed("task,run_id,attempt,cost_usd,passed\na,1,1,0.5,\na,1,1,,yes\n")).totals
    assert (totals.calls, totals.unpriced_calls) == (1, 0)


def test_an_attempt_that_is_missing_is_taken_to_be_like_the_next(typed):
    path = typed("task,run_id,attempt,cost_usd\na,1,2,1\na,2,1,2\na,3,1,4\na,3,3,8\nb,1,2,16\n")
    log, observed = read_log(path), seen(path)
    same(log.attempts("a").stages["generation"].usd, [1, 1, 2, 4, 8, 8])
    assert (observed.tasks[0].cost_usd, observed.totals.cost_usd) == (15, 31)
    assert "a: The log skips 2 attempts." in "".join(log.warnings)


def test_the_runs_of_an_item_are_joined_in_time_order(typed):
    attempts = read_log(
        typed(
            "task,run_id,attempt,item_id,input_id,started_at,latency_s,stop_reason\n"
            "a,r1,1,x,same,2026-11-02 10:00:00,3,Passed\n"
            "a,r2,1,,same,2026-11-01 09:00:00,4,end_turn\n"
            "a,r3,1,x,,2026-11-01 10:00:00,1,\na,r3,2,,,2026-11-01 10:00:01,2,max attempts\n"
            "a,r4,1,,,2026-11-01 09:00:00,5,TIMEOUT\n"
        )
    ).attempts("a")
    same([attempts.run, attempts.attempt], [[0, 0, 0, 1, 2], [1, 2, 3, 1, 1]])
    same(
        [attempts.stages["generation"].ms / 1000, attempts.stop, attempts.input],
        [[1, 2, 3, 4, 5], [-1, -1, 0, -1, 3], [0, 0, 0, 0, 1]],
    )


def test_reading_prints_nothing_and_leaves_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (tmp_path / "a.csv").write_text("task;run_id;attempt\na;1;1\n")
    assert read_log("a.csv").tasks == ("a",)
    assert capfd.readouterr() == ("", "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.csv", "scratch"]
