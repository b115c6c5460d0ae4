"""A user's copy of the notebooks and sample data, and the two servers that open it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from loopcalc.errors import InputError
from loopcalc.sheets.table import StrPath

FOLDERS = ("notebooks", "data")
WORKBOOK = "notebooks/workbook.ipynb"
SETTINGS = Path(__file__).parent / "panels" / "jupyter"
"""They let a chosen file of 200 MB through, and keep Voilà's pages from fetching a font."""


def shipped() -> Path:
    """Inside the package when it was installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parent


def init(folder: StrPath) -> tuple[list[Path], list[Path]]:
    """Copy out the notebooks and sample data, overwriting nothing.

    Parameters
    ----------
    folder
        It is made if need be.

    Returns
    -------
    copied, kept : list of Path
        The files that were copied, and those that were there already.

    Examples
    --------
    >>> copied, kept = loopcalc.init("my-loops")
    """
    copied, kept = [], []
    try:
        for source in sorted(path for name in FOLDERS for path in (shipped() / name).rglob("*")):
            inner = source.relative_to(shipped())
            if source.is_dir() or any(part.startswith((".", "__")) for part in inner.parts):
                continue
            target = Path(folder, inner)
            if target.exists() or target.is_symlink():
                kept.append(target)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            copied.append(Path(shutil.copyfile(source, target)))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None
    return copied, kept


def lab(folder: StrPath = ".", *options: str) -> int:
    """Run JupyterLab on a workbook until it is stopped.

    Parameters
    ----------
    folder
        One without the workbook first gets the notebooks and sample data that it lacks.
    *options
        Passed on to JupyterLab.

    Returns
    -------
    int
        JupyterLab's exit status.

    Examples
    --------
    >>> loopcalc.lab("my-loops", "--version")
    0
    """
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    return _serve(folder, "jupyterlab", *offline, f"--LabApp.default_url=/lab/tree/{WORKBOOK}", *options)


def app(folder: StrPath = ".", *options: str) -> int:
    """Serve the workbook with no code on screen, on the loopback address and with a token, until it is stopped.

    Parameters
    ----------
    folder
        As for ``lab``.
    *options
        Passed on to Voilà.

    Returns
    -------
    int
        Voilà's exit status.

    Examples
    --------
    >>> loopcalc.app("my-loops", "--version")
    0
    """
    loopback = [] if any(option.startswith("--Voila.ip") for option in options) else ["--Voila.ip=127.0.0.1"]
    return _serve(folder, "voila", WORKBOOK, *loopback, "--Voila.auto_token=True", *options)


def _serve(folder: StrPath, *command: str) -> int:
    if not Path(folder, WORKBOOK).exists():
        init(folder)
    paths = {
        name: filter(None, [str(SETTINGS), os.environ.get(name)]) for name in ("JUPYTER_PATH", "JUPYTER_CONFIG_PATH")
    }
    environment = os.environ | {name: os.pathsep.join(folders) for name, folders in paths.items()}
    return subprocess.call([sys.executable, "-m", *command], cwd=folder, env=environment)
