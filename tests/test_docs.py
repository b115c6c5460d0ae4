"""The manual's commands and examples, run page by page in a fresh workbook."""

import doctest
import inspect
import re
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT
from typer.testing import CliRunner

import loopcalc
from loopcalc import notebook, panels, reporting
from loopcalc.cli import app
from loopcalc.model.task import COLUMNS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|csv|toml)(?: (\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A block whose fence names a file, such as ```csv calls.csv, is saved under that name first."""
    loopcalc.init(tmp_path)
    monkeypatch.chdir(tmp_path)
    blocks, names = BLOCK.findall(page.read_text()), {"loopcalc": loopcalc}
    for _, name, text in blocks:
        if name:
            (tmp_path / name).write_text(text)
    for language, _, text in blocks:
        if language == "python":
            exec(text, names)
        for program, *arguments in (
            shlex.split(line, comments=True) or [""] for line in text.splitlines() if language == "sh"
        ):
            if program == "papermill":
                subprocess.run([sys.executable, "-m", program, *arguments], check=True, capture_output=True)
            elif program == "loopcalc" and arguments[0] not in ("lab", "app"):
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (result.exit_code, bool(result.stdout)) == (0, True), arguments


PUBLIC = {name: getattr(loopcalc, name) for name in loopcalc.__all__ if not name.startswith("Input")} | {
    "contents": reporting.contents,
    "save_tables": reporting.save_tables,
    "show": notebook.show,
    "panel": panels.gates,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_explains_its_parameters_and_its_example_runs(name, tmp_path, monkeypatch):
    loopcalc.init(tmp_path)
    monkeypatch.chdir(tmp_path)
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    listed = re.findall(r"^\S.*", re.split(r"\n\n(?:Returns|Examples)", text.split("Parameters\n")[1])[0], re.MULTILINE)
    assert name == "Task" or set(signature.parameters) <= set(re.findall(r"\w+", " ".join(listed)))
    assert "Returns\n" in text or inspect.isclass(PUBLIC[name]) or signature.return_annotation is None
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {"loopcalc": loopcalc}, name, "", 0))
    assert result.attempted and not result.failed


def test_every_column_is_documented():
    text = (ROOT / "docs" / "columns.md").read_text()
    assert [column for column in COLUMNS if f"`{column}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
