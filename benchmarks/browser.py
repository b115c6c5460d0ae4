"""JupyterLab on a workbook, in headless Chromium. The browser test and the slider benchmark share it."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def page(width=1280, height=900):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        yield browser.new_page(viewport={"width": width, "height": height})
        browser.close()


@contextlib.contextmanager
def lab(folder):
    """Start ``loopcalc lab`` on loopback with settings of its own, and give a function from notebook to address."""
    home, token = Path(folder, ".jupyter"), secrets.token_hex()
    settings = home / "settings" / "@jupyterlab" / "notebook-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    (settings.parent / "apputils-extension").mkdir(exist_ok=True)
    (settings.parent / "apputils-extension" / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    places = {
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
    }
    options = ["--no-browser", "--ip=127.0.0.1", "--allow-root", "--expose-app-in-browser"]
    server = subprocess.Popen(
        [sys.executable, "-m", "loopcalc", "lab", str(folder), *options],
        env=os.environ | {"JUPYTER_TOKEN": token} | {name: str(home / place) for name, place in places.items()},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 90
        while not (found := [each for each in home.glob("runtime/jpserver-*.json") if each.stat().st_size]):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        time.sleep(0.5)
        port = json.loads(found[0].read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/notebooks/{name}.ipynb?token={token}&reset"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def run_all(tab, address, sliders=1):
    tab.goto(address)
    tab.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'",
        timeout=120_000,
    )
    tab.evaluate("jupyterapp.shell.collapseLeft()")
    tab.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(tab.locator(".noUi-handle").nth(sliders - 1)).to_be_attached(timeout=60_000)
