"""Checks that stop `add` from silently losing images, or counting them twice."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.ingest.catalogue.rows import (
    ThenAndNow,
    among,
    counts,
    filled,
    input_files,
    mapped,
    where,
)
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.concept_files import same_concepts
from lexiscope.jobs.ingest.tables.python_tables import is_python_table
from lexiscope.jobs.ingest.tables.sheet import is_table
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.reporting import Reporter, counted

_MAX_GONE_WITHOUT_PRUNE = 0.1
_ROLES = {"label": "label", "split": "split", "group_id": "group"}  # by column
_LEVELS = {"split": "split", "label": "class"}  # their names in --layout
_OF_FOLDERS = (*_LEVELS, "metadata")  # the columns that show what a folder was taken for
# A user who changes one of these asks for other labels or splits.
_NAMING_OPTIONS = (
    "layout",
    "labels",
    "relabel",
    "label_column",
    "split",
    "split_column",
    "test_fraction",
)


def check_reachable(source: str, rows: pa.Table, faults: dict[int, ImageFault]) -> None:
    if len(faults) == len(rows):
        start = "the current folder" if is_python_table(source) else "the manifest's folder"
        hint = f"; paths start from {start}, or from --root" if is_table(source) else ""
        raise LexiscopeError(
            f"none of the images of {source} can be read, such as {rows['path'][0]} "
            f"({faults[0].reason}){hint}"
        )


def moved_sources(others: pa.Table, rows: pa.Table) -> list[str]:
    """The sources that no longer exist, and most of whose content is among `rows`."""
    if not len(others):
        return []
    # A table from Python never exists, so copies of its files show no move.
    tables = list(filter(is_python_table, counts(others["source"])))
    by_files = among(others["source"], pa.array(tables, pa.string()))
    is_here = among(others["content_hash"], rows["content_hash"])
    if tables:
        is_here = np.where(by_files, among(input_files(others), input_files(rows)), is_here)
    here = counts(others["source"].filter(is_here))
    known = counts(others["source"].filter(by_files | filled(others["content_hash"])))
    return [s for s, count in known.items() if here.get(s, 0) > count / 2 and not paths.exists(s)]


def check_no_clash(others: pa.Table, rows: pa.Table) -> None:
    if not len(others):
        return
    has_id = among(others["image_id"], rows["image_id"])
    for at in np.flatnonzero(has_id | among(input_files(others), input_files(rows))):
        (row,) = others.slice(at, 1).to_pylist()
        clash = f"the id {row['image_id']!r}" if has_id[at] else row["path"]
        raise LexiscopeError(
            f"{clash} is already in dataset {row['dataset']!r}, from {row['source']}; "
            "add this source to another dataset, or put all the images in one source"
        )


def check_few_gone(source: str, old_rows: pa.Table, rows: pa.Table, ignored: set[str]) -> None:
    """An image has gone if neither its id nor, under another name, its content is still there."""
    # Any table from Python takes the place of the last, and its ids may count from 0 again.
    key = "path" if is_python_table(source) else "image_id"
    hint = "to keep both, join the tables into one; " if is_python_table(source) else ""
    readable, was_readable = filled(rows["content_hash"]), filled(old_rows["content_hash"])
    was_readable &= ~among(old_rows["image_id"], pa.array(ignored, pa.string()))
    masked, was_masked = (pc.list_value_length(t["masks"]).to_numpy() > 0 for t in (rows, old_rows))
    for kind, before, after in (
        ("images", was_readable, readable),
        # Without its mask a crop would quietly become the whole image.
        ("masks", was_readable & was_masked, readable & masked),
    ):
        gone = before.copy()
        for name in (key, "content_hash"):
            if gone.any():
                gone &= ~among(old_rows[name], where(rows.select([name]), after)[name])
        if gone.sum() > _MAX_GONE_WITHOUT_PRUNE * was_readable.sum():
            raise LexiscopeError(
                f"{gone.sum():,} of the {before.sum():,} {kind} of {source} are missing, such as "
                f"for {old_rows['image_id'][gone.argmax()]}; nothing was changed; {hint}"
                "if the loss is intended, add --prune",
                fix={"prune": True},
            )


def check_annotations_stay(
    old_rows: pa.Table, annotated: pa.Table, images: pa.Table, reporter: Reporter, *, prune: bool
) -> None:
    """A second `--concepts` replaces the first, which the user may not expect."""
    if not len(old_rows):
        return
    before = old_rows.filter(among(old_rows["image_id"], images["image_id"]))
    gone = before["image_id"].filter(~among(before["image_id"], annotated["image_id"]))
    if not prune and len(gone) > _MAX_GONE_WITHOUT_PRUNE * len(before):
        raise LexiscopeError(
            f"{len(gone):,} of {len(before):,} images would lose their concepts, such as "
            f"{gone[0]}; nothing was changed; repeat --concepts for every file, or add --prune",
            fix={"prune": True},
        )
    pairs = ThenAndNow(before, annotated)
    differs = pairs.changed("concepts")
    old, new = (lists.filter(differs).to_pylist() for lists in pairs.column("concepts"))
    changed = len(old) - sum(map(same_concepts, old, new))
    if gone or changed:
        reporter.note(f"Annotations: {changed:,} changed, {len(gone):,} removed")


def check_columns_stay(old_rows: pa.Table, rows: pa.Table) -> None:
    """A second `--metadata` replaces the first too."""
    if not len(old_rows):
        return
    before, now = map(_filled_columns, (old_rows, rows))
    if gone := [name for key, name in before.items() if key not in now]:
        raise LexiscopeError(
            f"the images would lose their metadata in the columns {listing(gone)}; nothing was "
            "changed; repeat --metadata for every file, or add --prune",
            fix={"prune": True},
        )


def _filled_columns(rows: pa.Table) -> dict[str, str]:
    """The names of the metadata that has any value, by their `column_key`."""
    pair = pa.struct([pa.field("key", pa.string(), nullable=False), ("value", pa.string())])
    names, values = pc.list_flatten(rows["metadata"].cast(pa.list_(pair))).flatten()
    return {column_key(name): name for name in counts(names.filter(filled(values)))}


def check_folders_mean_the_same(
    pairs: ThenAndNow, options: SourceOptions, previous: SourceOptions
) -> None:
    """A new folder, or a new version of Lexiscope, can change what a folder's name is taken for."""
    if options.labels or any(vars(options)[n] != vars(previous)[n] for n in _NAMING_OPTIONS):
        return
    for role in ("label", "split"):
        before, now = (mapped(column, fold).fill_null("") for column in pairs.column(role))
        differs = filled(before) & np.asarray(pc.not_equal(before, now))
        changed = (
            (old, new)
            for old, new in pairs.entries(differs, *_OF_FOLDERS)
            if _is_from_folder(old, role) or _is_from_folder(new, role)
        )
        for old, new in changed:
            layout = None if options.layout else _layout_of(old)
            outcome = f"get {name!r}" if (name := getattr(new, role)) else "have none"
            count = 1 + sum(1 for _ in changed)
            raise LexiscopeError(
                f"the folders are now read in another way, so {count:,} of "
                f"{counted(len(pairs), 'image')} would lose their {role}, such as "
                f"{old.image_id}, which has {getattr(old, role)!r} and would {outcome}; nothing "
                "was changed; add --prune to accept that, or give --layout to keep what they have",
                fix={"layout": layout} if layout else {"prune": True},
            )


def _layout_of(row: Entry) -> str:
    return "-".join(_LEVELS[n] for n in _LEVELS if _is_from_folder(row, n)) or "unlabelled"


def _is_from_folder(row: Entry, role: str) -> bool:
    name = row.metadata.get(f"original_{role}") or getattr(row, role) or ""
    return split_name(name) in map(split_name, row.image_id.split("/")[:-1])


def describe_new_roles(pairs: ThenAndNow, reporter: Reporter) -> None:
    for column, role in _ROLES.items():
        if (changed := pairs.changed(column)).any():
            old, new = next(pairs.entries(changed, column))
            was, now = (getattr(entry, column) or "none" for entry in (old, new))
            reporter.note(
                f"The {role} of {counted(int(changed.sum()), 'image')} has changed, such as that "
                f"of {old.image_id}, from {was} to {now}"
            )


def asks_for_same_roles(options: SourceOptions, previous: SourceOptions) -> bool:
    """`--labels` replaces the folders' labels or the last table's, which the user may not expect.

    A second `--split-list` replaces the first too.
    """
    lists = ["labels"] * bool(options.labels)
    lists += ["split_list"] * bool(options.split_list and previous.split_list)
    return replace(options, **{name: vars(previous)[name] for name in lists}) == previous


def check_roles_stay(pairs: ThenAndNow) -> None:
    """A new folder can change which layout is guessed, and a renamed column is not recognised."""
    for column, role in _ROLES.items():
        before, now = map(filled, pairs.column(column))
        lost = before & ~now
        if lost.sum() > max(1, _MAX_GONE_WITHOUT_PRUNE * before.sum()):
            old, _ = next(pairs.entries(lost, *_OF_FOLDERS))
            layout = _layout_of(old) if role == "label" and _is_from_folder(old, role) else None
            raise LexiscopeError(
                f"{lost.sum():,} of {before.sum():,} images would lose their {role}, such as "
                f"{old.image_id}; nothing was changed; give --layout or --{role}-column, repeat "
                "--labels or --split-list for every file, or add --prune",
                fix={"layout": layout} if layout else {"prune": True},
            )
