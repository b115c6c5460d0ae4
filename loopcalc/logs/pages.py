"""Notices from what an API's pages say of themselves that one of them is missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loopcalc import formatting

MAX_PAGES = 1_000_000


@dataclass
class Pages:
    """The pages seen, for each kind of row. Several exports may be among them, each numbered from 1."""

    numbered: dict[str, set[tuple[int, int, str]]] = field(default_factory=lambda: defaultdict(set))
    cursors: dict[str | None, list[bool]] = field(default_factory=lambda: defaultdict(list))

    def add(self, page: dict[str, Any], rows: str | None) -> None:
        """``rows`` is ``spans`` or ``scores``, or None for an empty page."""
        meta = page.get("meta") if isinstance(page.get("meta"), dict) else page.get("cursors")
        meta = meta if isinstance(meta, dict) else {"next": page["next_cursor"]} if "next_cursor" in page else None
        if meta is None:
            return
        number, total = meta.get("page"), meta.get("totalPages")
        if rows and type(number) is int and type(total) is int:
            self.numbered[rows].add((number, min(total, MAX_PAGES), str(meta.get("totalItems"))))
        else:
            self.cursors[rows].append(bool(meta.get("cursor") or meta.get("next")))

    def problems(self) -> Iterator[str]:
        for rows, pages in self.numbered.items():
            have = Counter(number for number, _, _ in pages)
            lead_on = Counter(number for number, total, _ in pages if number < total)
            last = max(total for _, total, _ in pages)
            missing = [n for n in range(1, last + 1) if have[n] < max(lead_on[n - 1], have[n + 1], 1)]
            if missing:
                which = formatting.listed((f"page {number}" for number in missing[:1000]), 5)
                yield f"The export of {rows} lacks {which} of its {last:,}. Fetch every page."
        for kind, more in self.cursors.items():
            if kind and all(more) and all(self.cursors.get(None, [True])):
                yield f"The export of {kind} lacks its last page: every page has a cursor to another. Fetch them all."
