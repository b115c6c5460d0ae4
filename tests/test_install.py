"""The installed package. ``make wheel`` sets LOOPCALC_WHEEL."""

import os
import sys
from pathlib import Path

import pytest

from loopcalc import workbook


@pytest.mark.skipif("LOOPCALC_WHEEL" not in os.environ, reason="make wheel runs this")
def test_the_code_and_the_notebooks_come_from_the_wheel():
    assert workbook.shipped().is_relative_to(Path(sys.prefix))
