"""SQL that gives each field of a clean file as text, in ``t_`` columns."""

import glob
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopcalc.logs.database import Database, literal, literals, quoted
from loopcalc.logs.fields import OBJECTS
from loopcalc.logs.mapping import Layout, branches, is_index, squashed
from loopcalc.sheets.table import TOTAL, Header

SETUP = """
CREATE MACRO object_in(x) AS CASE WHEN prefix(x, '{') THEN nullif(x, '{}')
    WHEN prefix(x, '"{') THEN error('quoted twice, which only normalizing undoes') END;
CREATE MACRO list_in(x) AS CASE WHEN prefix(x, '[') THEN x END;
CREATE MACRO as_json(x) AS CASE WHEN x = '{}' THEN NULL WHEN prefix(x, '{') THEN x
    WHEN contains(x, '{') THEN object_in(x) ELSE to_json(x)::VARCHAR END;
CREATE MACRO keys_under(x, pattern) AS to_json(map_from_entries([
    pair FOR pair IN map_entries(json_transform(x, '"MAP(VARCHAR, VARCHAR)"')) IF regexp_matches(pair.key, pattern)]));
"""


class Texts(NamedTuple):
    query: str
    present: tuple[str, ...]
    """The fields that the file has a place for."""


@dataclass(frozen=True)
class Scan:
    """How DuckDB reads a file. Files with equal scans are read together."""

    function: str
    """``read_csv``, ``read_json``, ``read_parquet``, or the name of a registered table."""
    columns: tuple[str, ...]
    texts: tuple[str, ...] = ()
    """SQL for each column as text. JSON has none, as it may hold keys that its opening does not show."""
    options: str = ""

    def select(self, locations: Sequence[str], layout: Layout) -> Texts:
        flat_usage = [column for column in self.columns if layout.holds_usage(column)]
        columns, options = self._columns([*layout.keys, *flat_usage])
        file = "file_index" if locations[0] else "0"
        if self.function == "read_csv" and (odd := _typed_by_hand(layout, columns)):
            file = f"CASE WHEN {odd} THEN error('a row is odd') ELSE {file} END"
        query = f"SELECT *, {file} AS _file FROM {self.source(locations, options)}"
        found: dict[str, list[str]] = {key: columns[key] for key in flat_usage if key not in layout.keys}
        # Each object is parsed once, and the objects inside it in the next round.
        places = [(key, text, inside) for key, inside in layout.keys.items() for text in columns[key]]
        for depth in itertools.count():
            for path, text, _ in places:
                # An export fills an unused column with '', but leaves an unused key out.
                found.setdefault(path, []).append(
                    text if depth or self.function == "read_csv" else f"nullif({text}, '')"
                )
            parsed: list[str] = []
            deeper = []
            for path, text, inside in (place for place in places if branches(place[2])):
                name, keys = f"_object_{depth}_{len(parsed)}", {key.lower(): key for key in branches(inside)}
                shape = literal(json.dumps(dict.fromkeys(keys.values(), "VARCHAR")))
                parsed.append(f"json_transform(object_in({text}), {shape}) AS {name}")
                for key, rest in branches(inside).items():
                    inner = f"(list_in({text}) ->> {key})" if is_index(key) else f"{name}.{quoted(key)}"
                    deeper.append((f"{path}.{key}", inner, rest))
            if not parsed:
                break
            query, places = f"SELECT *, {', '.join(parsed)} FROM ({query})", deeper
        fields = {}
        for name, paths in layout.paths.items():
            texts = [text for path in paths for text in found.get(path, ())]
            fields[name] = _in_standard_words(f"coalesce({', '.join(texts)})", name, layout) if texts else ""
        fields["usage"] = _usage(layout, found, flat_usage)
        listed = ", ".join(f"{text or 'NULL::VARCHAR'} AS t_{name}" for name, text in fields.items())
        query = f"SELECT _file AS file, {'_row AS row, ' * ('_row' in self.columns)}{listed} FROM ({query})"
        present = tuple(filter(fields.get, fields))
        nested = [name for name in present if "." in "".join(layout.paths.get(name, ())) and name not in OBJECTS]
        # In a step of its own, since nullif works its argument out twice.
        emptied = ", ".join(f"nullif(t_{name}, '') AS t_{name}" for name in nested)
        return Texts(f"SELECT * REPLACE ({emptied}) FROM ({query})" if nested else query, present)

    def records(self, db: Database, location: str, layout: Layout) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows of a typed table, in order, to be normalized."""
        wanted = {
            name: text
            for name, text in zip(self.columns, self.texts, strict=True)
            if squashed(name) in layout.columns or layout.holds_usage(name)
        }
        db.run("SET preserve_insertion_order = true")
        rows = db.connection.execute(f"SELECT {', '.join(wanted.values())} FROM {self.source([location], '')}")
        for number, row in enumerate(itertools.chain.from_iterable(iter(lambda: rows.fetchmany(10_000), [])), 1):
            yield number, dict(zip(wanted, row, strict=True))
        db.run("SET preserve_insertion_order = false")

    def source(self, locations: Sequence[str], options: str) -> str:
        if not locations[0]:
            return self.function
        files = literals(map(glob.escape, locations))
        return f"{self.function}([{files}], hive_partitioning = false{self.options}{options})"

    def _columns(self, starts: Iterable[str]) -> tuple[dict[str, list[str]], str]:
        """SQL for the columns that may have each of these names, and the option that declares them."""
        if self.texts:
            pairs = list(zip(map(squashed, self.columns), self.texts, strict=True))
            return {start: [text for name, text in pairs if name == squashed(start)][:1] for start in starts}, ""
        declared = {"_row": "_row"} if "_row" in self.columns else {}
        columns = {}
        for start in starts:
            keys = [key for key in self.columns if squashed(key) == squashed(start) and key != "_row"]
            if not keys and ("." not in start or any("." in key for key in self.columns)):
                keys = [start, re.sub("_([a-z])", lambda match: match[1].upper(), start)]
            columns[start] = [quoted(declared.setdefault(key.lower(), key)) for key in dict.fromkeys(keys)]
        return columns, f", columns = {_all_text(declared.values())}"


def _typed_by_hand(layout: Layout, columns: dict[str, list[str]]) -> str:
    """SQL for the rows of a CSV that need normalizing, though no field's check would say so."""
    counts = [text for key, texts in columns.items() if layout.holds_count(key) for text in texts]
    odd = [f"NOT regexp_full_match({text}, '\\d*(\\.0)?')" for text in counts]
    if layout.table != "plain":
        read = [text for texts in columns.values() for text in texts]
        odd += [f"regexp_full_match(lower(c0), {literal(TOTAL.pattern)})", f"coalesce({', '.join(read)}) ISNULL"]
    return " OR ".join(odd)


def _in_standard_words(text: str, name: str, layout: Layout) -> str:
    if not layout.words or name not in ("passed", "correct", "label", "value"):
        return text
    words = " ".join(f"WHEN {literal(word)} THEN '{str(passed).lower()}'" for word, passed in layout.words.items())
    return f"CASE lower(trim({text})) {words} ELSE {text} END"


def _usage(layout: Layout, found: dict[str, list[str]], flat: list[str]) -> str:
    """Whatever the row says of its tokens, as one JSON object in which each value stands under its place."""

    # A plain log's column named usage may be the user's own, unless it holds an object.
    macros = dict.fromkeys(layout.paths["usage"] if layout.table == "plain" else (), "object_in")

    def gathered(places: Iterable[str]) -> list[str]:
        texts = ((place, text) for place in dict.fromkeys(places) for text in found.get(place, ()))
        return [
            f"{literal(json.dumps(place) + ':')} || {macros.get(place, 'as_json')}({text})" for place, text in texts
        ]

    usage = gathered([*layout.paths.get("usage", ()), *flat])
    inside = [
        place.removeprefix("attributes.") + "." for place in layout.paths.get("usage", ()) if "attributes." in place
    ]
    for text in found.get("attributes", ()) if inside else ():
        usage.append(
            f"""'"":' || keys_under(object_in({text}), {literal("^(" + "|".join(map(re.escape, inside)) + ")")})"""
        )
    older = gathered(layout.paths.get("older_usage", ()))

    def joined(pairs: list[str]) -> str:
        inside = f"nullif(concat_ws(',', {', '.join(pairs)}), '')" if pairs[1:] else pairs[0]
        return f"'{{' || {inside} || '}}'"

    return f"coalesce({', '.join(map(joined, filter(None, (usage, older))))})" if usage or older else ""


def _all_text(names: Iterable[str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names) + "}"


def of_csv(header: Header, zipped: bool) -> Scan:
    names = [f"c{index}" for index in range(len(header.names))]
    options = (
        f", auto_detect = false, header = true, delim = {literal(header.separator)}"
        f""", quote = '"', escape = '"', columns = {_all_text(names)}{_compression(zipped)}"""
    )
    return Scan("read_csv", header.names, tuple(names), options)


def of_json(keys: Iterable[str], lines: bool = True, zipped: bool = False) -> Scan:
    options = f", records = true, format = '{'newline_delimited' if lines else 'array'}'{_compression(zipped)}"
    return Scan("read_json", tuple(sorted(set(keys))), options=options)


def _compression(zipped: bool) -> str:
    return f", compression = '{'gzip' if zipped else 'uncompressed'}'"


def of_parquet(location: str, db: Database) -> Scan:
    return _described("read_parquet", Scan("read_parquet", ()).source([location], ""), db)


def of_table(table: Any, db: Database) -> Scan:
    """A DataFrame or an Arrow table."""
    if hasattr(table, "reset_index"):
        table = table.reset_index(drop=all(name is None or name in table.columns for name in table.index.names))
        # DuckDB would take the type of a column of objects from a sample of it.
        for index in (index for index, dtype in enumerate(table.dtypes) if dtype == "object"):
            table.isetitem(index, table.iloc[:, index].map(_as_text, na_action="ignore").astype("string"))
    name = f"table_{id(table)}"
    db.connection.register(name, table)
    return _described(name, name, db)


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def _described(function: str, relation: str, db: Database) -> Scan:
    columns = [(name, type) for name, type, *_ in db.rows(f"DESCRIBE FROM {relation}")]

    def text(column: str, type: str) -> str:
        if type.startswith(("STRUCT", "MAP")) or type.endswith("]"):
            return f"to_json({column})::VARCHAR"
        if type.startswith("TIMESTAMP") and type.endswith("_NS"):
            return f"make_timestamp(epoch_ns({column}) // 1000)::VARCHAR"
        if type.startswith("TIMESTAMP"):
            return f"make_timestamp(epoch_us({column}))::VARCHAR"
        return f"decode({column})" if type == "BLOB" else f"{column}::VARCHAR"

    return Scan(function, tuple(name for name, _ in columns), tuple(text(quoted(name), type) for name, type in columns))
