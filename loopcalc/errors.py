"""The one exception and the one warning that loopcalc raises about input."""

from collections.abc import Collection
from difflib import get_close_matches

from pydantic import ValidationError

MAX_SHOWN = 50


class InputError(ValueError):
    """Input that cannot be used. Each problem says where it is and how to mend it."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        more = [f"... and {len(problems) - MAX_SHOWN:,} more"] if len(problems) > MAX_SHOWN else []
        super().__init__("\n".join([*problems[:MAX_SHOWN], *more]))

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return f"InputError: {self}".splitlines()


class InputWarning(UserWarning):
    """Input that is usable but doubtful."""


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence, with a leading space, naming the nearest known word; empty if none is near."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(word, known, n=1))


def explained(error: ValidationError, known: Collection[str]) -> list[tuple[str, str]]:
    """Each field that pydantic refused, and why."""
    problems = []
    for found in error.errors():
        name, why = str(found["loc"][0]), f"{found['input']!r} does not fit. {found['msg']}."
        if found["type"] == "missing":
            why = "this cell is empty."
        elif found["type"] == "extra_forbidden":
            why = f"there is no such column.{did_you_mean(name, known)}"
        problems.append((name, why))
    return problems
