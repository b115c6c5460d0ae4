"""What is declared and what is installed. ``make lowest`` sets LOOPCALC_LOWEST."""

import os
import re
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import ROOT

from loopcalc import workbook

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FLOORS = dict(dependency.split(">=") for dependency in PROJECT["dependencies"])
CONDA_NAMES = {"matplotlib-base": "matplotlib", "nbconvert-core": "nbconvert", "python-duckdb": "duckdb"}

lowest = pytest.mark.skipif("LOOPCALC_LOWEST" not in os.environ, reason="make lowest runs this")


def test_conda_is_given_the_same_floors():
    listed = re.findall(r"^  - ([\w-]+)>=(\S+)$", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    floors = {CONDA_NAMES.get(name, name): floor for name, floor in listed}
    assert f">={floors.pop('python')}" == PROJECT["requires-python"]
    assert floors == {name: FLOORS[name] for name in floors}


@lowest
def test_the_code_and_the_notebooks_come_from_the_wheel():
    assert workbook.shipped().is_relative_to(Path(sys.prefix))


@lowest
def test_each_floor_is_what_was_installed():
    """A floor that another package or a test tool overrides has not been tested."""

    def release(text):
        return [*map(int, re.findall(r"\d+", text)), 0, 0][:3]

    assert {name: version(name) for name, floor in FLOORS.items() if release(version(name)) != release(floor)} == {}
