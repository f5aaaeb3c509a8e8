"""Finding a key of `metadata` whatever its case, as SQL finds a column.

DuckDB compares a map's keys with their case, and gives NULL for a key that it does not find. No
collation changes that, so the map is given the other spelling as a further key.
"""

import re
from collections.abc import Sequence

import duckdb

from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.scan import literal

_TEXT = r"\s*'((?:[^']|'')*)'\s*"
_MAP = r'\bmetadata"?\s*'
# metadata['age'], metadata.age, and element_at(metadata, 'age') with its like.
_LOOKUP = re.compile(
    rf"""{_MAP}\[{_TEXT}\] | {_MAP}\.(?:"([^"]+)"|(\w+)\b(?![(']))
        | \b(?:map_\w+|element_at)\s*\([\w."\s]*{_MAP},{_TEXT}\)""",
    re.IGNORECASE | re.VERBOSE,
)
_ANY_SUBSCRIPT = re.compile(rf"\[{_TEXT}\]")  # a query may give the map another name


def further_spellings(spellings: Sequence[str] | None = None) -> str:
    """SQL after which the views' keys also have these spellings; by default, lower case."""
    keys = "map_keys(metadata)"
    lowered = f"list_transform({keys}, lambda key: lower(key))"
    wanted = lowered if spellings is None else f"[{', '.join(map(literal, spellings))}]"
    added = f"""list_filter(list_distinct({wanted}), lambda name:
        list_contains({lowered}, lower(name)) AND NOT list_contains({keys}, name))"""
    entries = f"""list_transform(list_sort({added}), lambda name:
        {{key: name, value: map_values(metadata)[list_position({lowered}, lower(name))]}})"""
    return f"""ALTER VIEW stored.images RENAME TO images_as_written;
        CREATE VIEW stored.images AS SELECT * REPLACE (
        CASE WHEN metadata IS NOT NULL THEN map_from_entries(map_entries(metadata) || {entries}) END
        AS metadata) FROM stored.images_as_written"""


def find_keys(connection: duckdb.DuckDBPyConnection, query: str, reporter: Reporter) -> None:
    """Let the keys that the query looks up have any case, and name those that no image has."""
    if "metadata" not in query.lower():
        return
    named = ["".join(groups).replace("''", "'") for groups in _LOOKUP.findall(query)]
    spellings = named + [text.replace("''", "'") for text in _ANY_SUBSCRIPT.findall(query)]
    if not spellings:
        return
    keys = connection.sql("SELECT DISTINCT unnest(map_keys(metadata)) FROM stored.images")
    known = sorted(key for (key,) in keys.fetchall())
    for name in dict.fromkeys(named):
        if name.lower() not in map(str.lower, known):
            reporter.note(f"No image has the metadata {name!r}; the columns are: {listing(known)}")
    if any(key != name and key.lower() == name.lower() for key in known for name in spellings):
        connection.execute(further_spellings(spellings))
