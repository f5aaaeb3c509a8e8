"""Noticing that a folder holds a table about its images, which no option names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from lexiscope.jobs.ingest.image_files.folder_names import own_words
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.sheet import is_table, read_grids
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import file_stem

# With more, such as a report or a file of boxes for each image, only the least deep are opened.
_MAX_OPENED = 8
_ROWS = 30


def likely_labels(
    root: str, others: list[str], pictures: list[str], options: SourceOptions
) -> list[str]:
    """Those of the other files in whose first rows a column names images or their folders."""
    if options.labels:
        return []
    used = (*options.metadata_files, *options.concept_files, *options.split_files.values())
    # A contest's sample submission names the test images, with made-up labels.
    tables = [f"{root}/{n}" for n in others if is_table(n) and "submission" not in n.lower()]
    tables = sorted((t for t in tables if not t.startswith(used)), key=lambda t: t.count("/"))
    if not tables:
        return []
    folders = {name for picture in pictures for name in picture.split("/")[:-1]}
    names = set(map(file_stem, pictures)) | {name for name in folders if re.search(r"\d\d", name)}
    return [table for table in tables[:_MAX_OPENED] if any(_naming_columns(table, names))]


def with_other_splits(tables: list[str]) -> list[str]:
    """The first, and those whose paths differ from it only in their split."""
    return [table for table in tables if own_words(table) == own_words(tables[0])]


def _naming_columns(table: str, names: set[str]) -> Iterator[bool]:
    def is_name(cell: str) -> bool:
        return not names.isdisjoint(map(file_stem, cell.split("/")))

    with suppress(LexiscopeError, OSError):  # then it is no use as --labels either
        for grid in read_grids(table):
            rows = islice(grid.rows_after(0), _ROWS) if grid.is_named else grid.first_rows
            for column in zip(*(cells for _, cells in rows if len(cells) > 1), strict=False):
                yield sum(map(is_name, set(column))) > max(1, len(column) / 4)
