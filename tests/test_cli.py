import gzip
import json
import re
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT, SAMPLE, answer, bare, command, write_csv

import loopcalc
from loopcalc import reporting
from loopcalc.display.html import markup
from loopcalc.display.pages.report import SECTIONS, section

HOSTILE = [
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    "[bold red]$5 (10%) to $6[/x]",
    "\x1b[2Jwipe",
    "{{ 7*7 }} 問い合わせ",
]
MONTHLY = [
    ROOT / "data/monthly/tasks.csv",
    "--log",
    ROOT / "data/monthly/traces",
    "--prices",
    ROOT / "data/prices.csv",
    "--month",
    "2026-11",
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheet") / "tasks.csv"
    tasks = [
        task.replace(task=name, own_columns=(("owner", name),))
        for task, name in zip(loopcalc.read_tasks(SAMPLE), HOSTILE, strict=True)
    ]
    loopcalc.write_tasks(tasks, path)
    return path


def test_json_is_what_python_gives():
    assert answer("forecast", SAMPLE)["tasks"][3] == loopcalc.forecast(loopcalc.read_tasks(SAMPLE)[3]).to_dict()


def test_exit_statuses(tmp_path):
    assert command("gates", SAMPLE).returncode == 0
    assert command("gates", SAMPLE, "--check").returncode == 1
    loopcalc.write_tasks(loopcalc.read_tasks(SAMPLE)[4:], tmp_path / "good.csv")
    assert command("gates", tmp_path / "good.csv", "--check").returncode == 0
    bad = command("gates", write_csv(tmp_path / "bad.csv", [{"task": "a", "max_attempts": 0}]), "--json")
    assert (bad.returncode, bad.stdout, bad.stderr) == (
        2,
        "",
        "bad.csv, row 2, max_attempts: 0 is below 1.\n",
    )


def test_names_stay_text_in_the_terminal(hostile):
    printed = command("plan", hostile).stdout
    assert "\x1b" not in printed
    assert all(name.replace("\x1b", r"\x1b") in printed for name in HOSTILE)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "tasks.csv").write_text("mine")
    assert "left 1" in command("init", tmp_path).stdout
    assert (tmp_path / "data" / "tasks.csv").read_text() == "mine"
    assert (tmp_path / "notebooks" / "report.ipynb").exists()


def test_importing_loads_nothing_heavy():
    heavy = {"pandas", "matplotlib", "duckdb", "scipy", "genai_prices"}
    code = f"import sys, loopcalc.cli; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_report_is_self_contained_and_keeps_names_as_text(hostile, tmp_path):
    assert command("report", hostile, "--out", tmp_path).returncode == 0
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "{{ 7*7 }} 問い合わせ" in page
    assert not re.search(r"<script|<link|https?:|url\(|notebook\.show", page)
    assert set(re.findall(r'src="(.{5})', page)) == {"data:"}
    assert "\n'=cmd" in (tmp_path / "report-tasks.csv").read_text()
    entries = json.loads((tmp_path / "report.json").read_text())["tasks"]
    assert [(entry["task"], entry["own_columns"]["owner"]) for entry in entries] == [(name, name) for name in HOSTILE]


def test_a_monthly_report_repeats_holds_no_paths_and_survives_a_failure(tmp_path):
    def written(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    first, second = tmp_path / "first", tmp_path / "second"
    assert command("report", *MONTHLY, "--out", first).returncode == 0
    over = command("report", *MONTHLY, "--out", second, "--check")
    assert (over.returncode, "ticket triage" in over.stderr) == (1, True)
    before = written(first)
    assert before == written(second)
    assert not any(str(folder).encode() in data for data in before.values() for folder in (ROOT, tmp_path))
    failed = command("report", *MONTHLY[:-1], "2025-01", "--out", first)
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)
    assert "no calls in 2025-01" in failed.stderr
    assert written(first) == before


def test_a_users_own_notebook_runs_and_is_never_overwritten(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "report.ipynb", 4)
    notebook.cells[4:] = [nbformat.v4.new_markdown_cell("Sent by **finance operations**")]
    nbformat.write(notebook, tmp_path / "report.ipynb")
    assert command("report", SAMPLE, "--notebook", tmp_path / "report.ipynb", "--out", tmp_path / "out").returncode == 0
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<strong>finance operations</strong>" in page and "Can this be trusted" not in page
    assert "would be lost" in command("report", SAMPLE, "--out", tmp_path).stderr


def test_plain_papermill(tmp_path):
    def papermill(*parameters):
        run = [
            sys.executable,
            "-m",
            "papermill",
            "notebooks/report.ipynb",
            tmp_path / "out.ipynb",
            *parameters,
        ]
        return subprocess.run(run, cwd=ROOT, capture_output=True, text=True)

    assert papermill("-p", "out", tmp_path).returncode == 0
    assert json.loads((tmp_path / "report.json").read_text())["tasks"][3]["max_monthly_cost_usd"] == 108
    misspelt = papermill("-p", "mnth", "2026-11")
    assert misspelt.returncode
    assert "no parameter named mnth. Did you mean month?" in misspelt.stderr


@pytest.mark.parametrize("name", ["humaneval-strategies", "self-repair", "swe-bench-aider"])
def test_reports_on_the_real_logs(shared, name):
    log = loopcalc.read_log(shared / "logs" / f"{name}.csv")
    found = reporting.contents([bare(task, max_attempts=5, monthly_volume=1000) for task in log.tasks], log)
    assert [entry["runs"] for entry in found.to_dict()["tasks"]] == [each.runs for each in loopcalc.observe(log).tasks]
    page = markup(block for part in SECTIONS for block in section(found, part))
    assert all(task in page for task in log.tasks)
    assert not re.search(r"\b(nan|None|inf)\b", page)


def test_the_synthetic_traces_are_what_their_generator_makes(tmp_path):
    subprocess.run([sys.executable, ROOT / "data/monthly/generate.py", tmp_path], check=True)
    made, shipped = (
        {path.name: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}
        for folder in (tmp_path, ROOT / "data/monthly/traces")
    )
    assert made == shipped
