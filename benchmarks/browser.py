"""JupyterLab and the app on a workbook, in headless Chromium. The browser tests and the slider benchmark share it."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def page(width=1280, height=720):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        yield browser.new_page(viewport={"width": width, "height": height})
        browser.close()


@contextlib.contextmanager
def lab(folder):
    """Start ``loopcalc lab`` on loopback with settings of its own, and give a function from notebook to address."""
    home = Path(folder, ".jupyter")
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
    options = ["--ip=127.0.0.1", "--allow-root", "--expose-app-in-browser"]
    environment = {name: str(home / place) for name, place in places.items()}
    with _server("lab", folder, options, environment) as (port, token):
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/notebooks/{name}.ipynb?token={token}&reset"


@contextlib.contextmanager
def app(folder, *options):
    with _server("app", folder, options, {}) as (port, token):
        yield f"http://127.0.0.1:{port}/?token={token}"


@contextlib.contextmanager
def _server(command, folder, options, environment):
    """Give the port, and the token that the server prints."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    printed = Path(folder, f".{command}.log")
    with printed.open("w") as file:
        server = subprocess.Popen(
            [sys.executable, "-m", "loopcalc", command, str(folder), "--no-browser", f"--port={port}", *options],
            env=os.environ | environment,
            stderr=file,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 90
        while not (found := re.search(r"token=(\w+)\s", printed.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, printed.read_text()
            time.sleep(0.2)
        time.sleep(1)
        yield port, found[1]
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def run_all(tab, address, sliders=1):
    tab.goto(address)
    tab.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'",
        timeout=120_000,
    )
    tab.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(tab.locator(".noUi-handle").nth(sliders - 1)).to_be_attached(timeout=60_000)
