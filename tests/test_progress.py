"""Slow work shows a bar on a terminal's standard error, and nowhere else."""

import io
import sys
import time

import pytest
from helpers import SAMPLE

import loopcalc
from loopcalc import progress


@pytest.fixture
def terminal(monkeypatch):
    def attach(is_terminal=True):
        monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "_job", progress._Job())
        screen.isatty = lambda: is_terminal
        return screen

    return attach


@pytest.mark.parametrize(("quiet_s", "is_terminal", "shows"), [(0, True, True), (0, False, False), (60, True, False)])
def test_a_slow_function_shows_how_far_it_is(terminal, monkeypatch, quiet_s, is_terminal, shows):
    screen, screened = terminal(is_terminal), loopcalc.api.screen
    monkeypatch.setattr(progress, "QUIET_S", quiet_s)
    monkeypatch.setattr(loopcalc.api, "screen", lambda *each: time.sleep(0.3) or screened(*each))
    assert len(loopcalc.gates(SAMPLE)) == 5
    assert ("Testing the gates" in screen.getvalue(), "0%" in screen.getvalue()) == (shows, shows)


def test_an_error_ends_the_bar(terminal):
    terminal()
    with pytest.raises(loopcalc.InputError):
        loopcalc.plan("no such sheet.csv")
    assert not progress._job.running
