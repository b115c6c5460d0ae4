"""Notes, cautions and reasons as values. ``display/sentences.py`` has the wording of each kind."""

from typing import Any, NamedTuple, Self

from loopcalc.display.sentences import Kind, in_words

__all__ = ["Doubt", "Kind", "Note"]


class Note(str):
    """A kind and its figures. To the user it is a sentence; code looks only at ``kind`` and ``values``."""

    kind: Kind
    values: dict[str, Any]

    def __new__(cls, kind: Kind, /, **values: Any) -> Self:
        note = super().__new__(cls, in_words(kind, values))
        note.kind, note.values = kind, values
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[Kind], dict[str, Any]]:
        return (self.kind,), self.values


class Doubt(NamedTuple):
    """Something about the data that every command shows, and how far it could move a task's figures."""

    note: Note
    task: str | None = None
    """None if it concerns every task."""
    lower: float = 0.0
    higher: float = 0.0
    """By how much the true figure could be lower or higher, as shares of it."""
    gates: tuple[str, ...] = ("cost",)
