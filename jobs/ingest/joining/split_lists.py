"""The splits that --split-list gives, by bare lists of files, folders or patients."""

import posixpath
from collections.abc import Mapping

from lexiscope.jobs.ingest.joining.keys import KeyChooser
from lexiscope.jobs.ingest.joining.links import link
from lexiscope.jobs.ingest.joining.matching import ImageFinder
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.concept_files import read_ids
from lexiscope.jobs.ingest.tables.reshaping import names_a_file
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted


def apply_split_lists(finder: ImageFinder, lists: Mapping[str, str], reporter: Reporter) -> None:
    """A list replaces the split that a folder or a column gave."""
    listed: dict[Entry, str] = {}
    for split, path in lists.items():
        sheet = _read(path)
        chooser = KeyChooser(path, sheet, finder, [0], named=True)
        if not (key := chooser.best()):
            raise chooser.no_key(finder.rows[0].image_id)
        join = link(path, sheet, key, finder, split=split)
        rows = [row for _, images in join.links for row in images]
        notes = [f"{counted(len(rows), 'image')} for the split {split}, by {key.matches}"]
        if moved := sum(row.split not in (None, split) for row in rows):
            notes.append(f"{moved:,} of them had another split")
        for row in rows:
            if (other := listed.setdefault(row, split)) != split:
                raise LexiscopeError(
                    f"{row.image_id} is in the lists for both {other} and {split}; take it out "
                    f"of {lists[other]} or of {path}"
                )
            row.split = split
        notes += [join.describe_lost()] if join.lost else []
        reporter.note(f"{posixpath.basename(path)}: {'; '.join(notes)}")
    if lists and len(listed) < len(finder.rows):
        reporter.note(f"In no split list: {counted(len(finder.rows) - len(listed), 'image')}")


def _read(path: str) -> Sheet:
    if not paths.is_file(path):
        raise LexiscopeError(f"the split list {path} does not exist")
    return Sheet.of([""], [(n, [_name(line)]) for n, line in enumerate(read_ids(path), start=1)])


def _name(line: str) -> str:
    """Many lists have more beside the file's name, as in `a.png 1` or `17 a.png normal site2`."""
    words = line.split()
    return next(filter(names_a_file, [words[0], *words[1:-2]]), line)
