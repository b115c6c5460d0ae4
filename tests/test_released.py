"""What users stored with release 0.1.0. It wrote the plan, pilots and report in ``released/``; all synthetic."""

import shutil

import pytest
from helpers import ROOT, command

import loopcalc
from loopcalc import reporting

RELEASED = ROOT / "tests" / "released"


def test_a_saved_plan_keeps_its_verdicts_and_bills():
    assert [each.verdict for each in loopcalc.gates(RELEASED / "plan.csv")] == ["rejected"] * 3 + ["candidate"] * 2
    bills = [each.monthly_cost_usd.expected for each in loopcalc.forecast(RELEASED / "plan.csv")]
    assert bills == pytest.approx([0, 0, 0, 36, 1.90908])


@pytest.mark.parametrize("name", ["pilot.csv", "pilot.jsonl"])
def test_a_pilot_resumes(name, tmp_path):
    log, asked = shutil.copy(RELEASED / name, tmp_path), []

    def generate(item, feedback):
        asked.append(item)
        return loopcalc.Call(item, cost_usd=0.01)

    loopcalc.pilot(["EXTRA", "read all", "new"], generate, lambda *_: True, {"max_attempts": 3}, log, progress=False)
    (seen,) = loopcalc.observe(log)
    assert (asked, seen.runs, seen.passes, seen.cost_usd) == (["new"], 3, (2, 1), pytest.approx(0.04))


def test_a_mapping_prices_and_last_months_report():
    files = {"mapping": RELEASED / "jobs.toml", "prices": RELEASED / "rates.csv", "previous": RELEASED / "report.json"}
    found = reporting.contents([loopcalc.Task(task="triage")], RELEASED / "jobs.csv", month="2026-11", **files).body
    assert (found[0].actual_cost_usd, found.trust.outside_tasks_usd) == pytest.approx((2 * (0.18 + 0.072), 16.2))
    # That report's range was for the sheet's tasks alone.
    assert (found[0].last_forecast.held, found.total.last_forecast.held) == (True, True)


def test_the_command_gives_its_version():
    assert f'version = "{command("--version").stdout.split()[-1]}"' in (ROOT / "pyproject.toml").read_text()
