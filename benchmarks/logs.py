"""``observe`` on large synthetic logs, beside a lean pandas script that gets the same per-task totals."""

import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

Row = tuple[str, float, float, str]

RATES = {"gpt-4o": (2.5, 10), "gpt-4o-mini": (0.15, 0.6), "claude-sonnet-4-5": (3, 15)}
TURNS = 3
CHUNK_ROWS = 50_000
TOTALS = ("runs", "calls", "input_tokens", "output_tokens", "cost_usd")

# A run has up to three attempts, each a generation and an evaluation. Every draw is a hash of the seed.
_CALLS = """
CREATE MACRO draw(a, b) AS (hash(a * 16 + b + {seed} * 1000000007::BIGINT) % 1000003 + 0.5) / 1000003;
CREATE MACRO attribute(name, type, content) AS {{key: name, value: json_object(type::VARCHAR, content)}};
CREATE VIEW calls AS SELECT *,
    began + to_milliseconds((4000 * attempt - 4000 + 2800 * judging::INTEGER)) AS started_at,
    (CASE WHEN judging THEN 150 ELSE 500 END * exp(1.7 * draw(run, 4 + step)))::INTEGER AS latency_ms,
    (900 + 400 * attempt + 600 * draw(run, 10 + step))::INTEGER AS input_tokens,
    (CASE WHEN judging THEN 20 ELSE 300 END * (1 + draw(run, 4 + step)))::INTEGER AS output_tokens,
    CASE WHEN judging THEN 'gpt-4o-mini' WHEN attempt < 3 THEN 'gpt-4o' ELSE 'claude-sonnet-4-5' END AS model,
    CASE WHEN judging THEN 'evaluation' ELSE 'generation' END AS stage,
    CASE WHEN judging THEN attempt = passes_on END AS passed
FROM (
    SELECT *, step // 2 + 1 AS attempt, step % 2 = 1 AS judging FROM (
        SELECT *, unnest(range({first}, 2 * least(passes_on, 3))) AS step FROM (
            SELECT range AS run, 'task ' || range % {tasks} AS task,
                TIMESTAMP '2026-11-01' + to_seconds((draw(range, 0) * 29.9 * 86400)::BIGINT) AS began,
                CASE WHEN draw(range, 1) < 0.6 THEN 1 WHEN draw(range, 2) < 0.4 THEN 2
                    WHEN draw(range, 3) < 0.25 THEN 3 ELSE 4 END AS passes_on
            FROM range({rows}))))
LIMIT {rows};
"""

# Step -1 is the trace's root span.
_OBSERVATIONS = """
SELECT left(md5(run || '/' || step), 16) AS id, md5(run::VARCHAR) AS trace_id, 'synthetic' AS project_id,
    'production' AS environment, CASE WHEN step < 0 THEN 'SPAN' ELSE 'GENERATION' END AS type,
    CASE WHEN step < 0 THEN '' ELSE left(md5(run || '/-1'), 16) END AS parent_observation_id,
    CASE WHEN step < 0 THEN began ELSE started_at END AS start_time,
    CASE WHEN step < 0 THEN began + to_milliseconds(4000 * least(passes_on, 3))
        ELSE started_at + to_milliseconds(latency_ms) END AS end_time,
    CASE WHEN step < 0 THEN task ELSE stage END AS name, task AS trace_name,
    CASE WHEN step < 0 THEN MAP {'task': task}
        WHEN judging THEN
            MAP {'task': task, 'attempt': attempt::VARCHAR, 'stage': stage, 'passed': passed::VARCHAR}
        ELSE MAP {'task': task, 'attempt': attempt::VARCHAR, 'stage': stage} END AS metadata,
    'DEFAULT' AS level, '' AS status_message, CASE WHEN step >= 0 THEN model END AS provided_model_name,
    CASE WHEN step < 0 THEN MAP {} ELSE
        MAP {'input': input_tokens, 'output': output_tokens, 'total': input_tokens + output_tokens}
        END AS usage_details,
    CASE WHEN step < 0 THEN MAP {} ELSE MAP {'input': input_tokens / 4e5, 'output': output_tokens / 1e5,
        'total': round(input_tokens / 4e5 + output_tokens / 1e5, 12)} END AS cost_details,
    coalesce(cost_details['total'], 0) AS total_cost, end_time AS created_at, end_time AS updated_at,
    repeat('synthetic prompt ', 13) || run AS input, repeat('synthetic answer ', 8) || run AS output
FROM calls
"""


# A line for each batch of about 512 spans, as the collector's file exporter writes them.
_SPANS = """
WITH spans AS (SELECT run, {
    traceId: md5(run::VARCHAR), spanId: left(md5(run || '/' || step), 16),
    parentSpanId: if(step < 0, '', left(md5(run || '/-1'), 16)), name: if(step < 0, task, 'chat ' || model), kind: 3,
    startTimeUnixNano: epoch_ns(if(step < 0, began, started_at))::VARCHAR,
    endTimeUnixNano: epoch_ns(if(step < 0, began + to_milliseconds(4000 * least(passes_on, 3)),
        started_at + to_milliseconds(latency_ms)))::VARCHAR,
    attributes: [attribute('task', 'stringValue', task)] || if(step < 0, [], [
        attribute('attempt', 'intValue', attempt::VARCHAR), attribute('stage', 'stringValue', stage),
        attribute('gen_ai.operation.name', 'stringValue', 'chat'),
        attribute('gen_ai.request.model', 'stringValue', model),
        attribute('gen_ai.response.id', 'stringValue', md5(run || '+' || step)),
        attribute('gen_ai.usage.input_tokens', 'intValue', input_tokens::VARCHAR),
        attribute('gen_ai.usage.output_tokens', 'intValue', output_tokens::VARCHAR),
        attribute('gen_ai.input.messages', 'stringValue', repeat('synthetic prompt ', 13) || run)
    ]) || if(judging AND step > 0, [attribute('passed', 'boolValue', passed)], []),
    status: {code: 1}} AS span FROM calls)
SELECT [{resource: {attributes: [attribute('service.name', 'stringValue', 'synthetic')]},
    scopeSpans: [{scope: {name: 'loop'}, spans: list(span)}]}] AS resourceSpans
FROM spans GROUP BY run // 120
"""


def _write(path: Path, query: str, rows: int, tasks: int, seed: int, first: int) -> None:
    import duckdb

    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.execute(_CALLS.format(rows=rows, tasks=tasks, seed=seed, first=first))
        db.execute(f"COPY ({query}) TO $1", [str(path)])


def write_plain_log(path: Path, rows: int, tasks: int, seed: int) -> None:
    """A synthetic plain log of November 2026, as CSV, JSON Lines or Parquet by the path's ending."""
    columns = "attempt, stage, started_at, latency_ms, model, input_tokens, output_tokens, passed"
    _write(path, f"SELECT task, 'run-' || run AS run_id, {columns} FROM calls", rows, tasks, seed, 0)


def write_langfuse(path: Path, rows: int, tasks: int, seed: int) -> None:
    """A synthetic blob-storage export, of about 1 KB a row in JSON Lines."""
    _write(path, _OBSERVATIONS, rows, tasks, seed, -1)


def write_otlp(path: Path, rows: int, tasks: int, seed: int) -> None:
    """Synthetic OTLP/JSON with GenAI attributes."""
    _write(path, _SPANS, rows, tasks, seed, -1)


def with_loopcalc(path: str) -> dict[str, list[float]]:
    from loopcalc import read_log
    from loopcalc.logs.observe import observe

    return {task.task: [getattr(task, name) for name in TOTALS] for task in observe(read_log(path)).tasks}


def _otlp_calls(path: str) -> Iterator[tuple[str, str, str, int, int]]:
    with Path(path).open() as file:
        for group in (group for line in file for group in json.loads(line)["resourceSpans"]):
            for span in (span for scope in group["scopeSpans"] for span in scope["spans"]):
                values = {each["key"]: each["value"] for each in span["attributes"]}
                if model := values.get("gen_ai.request.model"):
                    tokens = (int(values[f"gen_ai.usage.{side}_tokens"]["intValue"]) for side in ("input", "output"))
                    yield values["task"]["stringValue"], span["traceId"], model["stringValue"], *tokens


def with_pandas(path: str) -> dict[str, list[float]]:
    """Only the totals: no attempts, latencies or checks."""
    import pandas as pd

    if path.endswith(".csv"):
        calls = pd.read_csv(path, usecols=["task", "run_id", "model", "input_tokens", "output_tokens"])
    elif "otlp" in Path(path).name:
        calls = pd.DataFrame(_otlp_calls(path), columns=["task", "run_id", "model", "input_tokens", "output_tokens"])
    else:
        parts = []
        for chunk in pd.read_json(path, lines=True, chunksize=CHUNK_ROWS, dtype=False):
            chunk = chunk[chunk["type"] == "GENERATION"]
            part = chunk[["id", "trace_id", "total_cost"]].set_axis(["id", "run_id", "cost_usd"], axis=1)
            part["task"] = chunk["metadata"].str.get("task")
            for side in ("input", "output"):
                part[f"{side}_tokens"] = chunk["usage_details"].str.get(side)
            parts.append(part)
        calls = pd.concat(parts).drop_duplicates(["run_id", "id"])
    if "model" in calls:
        input, output = (calls["model"].map({name: rate[side] for name, rate in RATES.items()}) for side in (0, 1))
        calls["cost_usd"] = (calls["input_tokens"] * input + calls["output_tokens"] * output) / 1e6
    sums = {name: (name, "sum") for name in TOTALS[2:]}
    totals = calls.groupby("task").agg(runs=("run_id", "nunique"), calls=("run_id", "size"), **sums)
    return {task: [float(value) for value in row] for task, *row in totals.itertuples()}


def _measure(function: str, path: Path) -> tuple[float, float, dict[str, list[float]]]:
    """Seconds and peak gigabytes of a whole process, imports included, and its totals."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, __file__, function, path], stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - began, *json.loads(done.stdout)


def _against_pandas(what: str, path: Path) -> Row:
    """The two take turns, and each has its median run."""
    turns = [[_measure(function, path) for function in ("with_loopcalc", "with_pandas")] for _ in range(TURNS)]
    medians = (sorted(runs, key=itemgetter(0))[TURNS // 2] for runs in zip(*turns, strict=True))
    (seconds, peak, ours), (baseline, its_peak, theirs) = medians
    pairs = (pair for task in ours.keys() | theirs.keys() for pair in zip(ours[task], theirs[task], strict=True))
    if not all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
        raise AssertionError(f"{what}: loopcalc and pandas disagree")
    return what, seconds, baseline, f"{peak:.2f} GB; pandas {its_peak:.2f} GB"


def run(sizes: tuple[float, ...] = (0, 1)) -> Iterator[Row]:
    """Each size is a share of the largest log, and at least 1,000 rows."""
    for write, name, title, most in (
        (write_plain_log, "log.csv", "plain CSV", 2_000_000),
        (write_otlp, "otlp.jsonl", "OTLP", 400_000),
        (write_langfuse, "log.jsonl", "Langfuse JSONL", 2_000_000),
    ):
        for rows in (max(int(size * most), 1000) for size in sizes):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name), rows, tasks=30, seed=1)
                yield _against_pandas(f"observe, {rows:,} rows of {title}", path)


def huge() -> Iterator[Row]:
    """The baseline is ten times what a tenth of the rows takes."""
    import duckdb

    measured = []
    for rows in (2_000_000, 20_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_langfuse(path := Path(folder, "log.parquet"), rows, tasks=30, seed=2)
            measured.append(_measure("with_loopcalc", path))
            calls, tokens = duckdb.execute(
                "SELECT count(*), sum(usage_details['input']) FROM read_parquet($1) WHERE type <> 'SPAN'",
                [str(path)],
            ).fetchall()[0]
            if [sum(task[index] for task in measured[-1][2].values()) for index in (1, 2)] != [calls, tokens]:
                raise AssertionError(f"{rows:,} rows: loopcalc and a bare sum disagree")
    (small_s, small_gb, _), (seconds, peak, _) = measured
    yield (
        "observe, 20,000,000 rows of Langfuse Parquet",
        seconds,
        10 * small_s,
        f"{peak:.2f} GB; a tenth {small_gb:.2f} GB",
    )


def _peak_gb() -> float:
    # On Linux, ru_maxrss starts from the peak of the parent process.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


if __name__ == "__main__":
    result = {"with_loopcalc": with_loopcalc, "with_pandas": with_pandas}[sys.argv[1]](sys.argv[2])
    print(json.dumps([_peak_gb(), result]))
