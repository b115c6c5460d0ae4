"""The notebooks and sample data that ship with the package, and a user's copy of them."""

import shutil
import subprocess
import sys
from pathlib import Path

from loopcalc.errors import InputError
from loopcalc.sheets.table import StrPath

FOLDERS = ("notebooks", "data")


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
        One without notebooks gets a copy first.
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
    if not Path(folder, "notebooks").is_dir():
        init(folder)
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    first = "notebooks/1-gates.ipynb"
    opening = [f"--LabApp.default_url=/lab/tree/{first}"] if Path(folder, first).exists() else []
    return subprocess.call([sys.executable, "-m", "jupyterlab", *offline, *opening, *options], cwd=folder)
