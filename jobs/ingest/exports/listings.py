"""From what an export says of its images to a listing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lexiscope.jobs.ingest.image_files.contents import find_pictures, has_image_ending
from lexiscope.jobs.ingest.image_files.folder_names import is_usual_class, split_of_folder
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.layouts import read_folders
from lexiscope.jobs.ingest.image_files.mask_folders import outside_masks
from lexiscope.jobs.ingest.image_files.trees import list_tree
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing
from lexiscope.jobs.ingest.sources.manifest import list_manifest
from lexiscope.jobs.ingest.tables.cells import Grid, cell_text
from lexiscope.jobs.ingest.tables.entries import Table
from lexiscope.jobs.ingest.tables.label_columns import from_names
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import distinct
from lexiscope.store.common.reporting import counted

# One image: its name inside the export, the split that its file is for, and its own fields.
# A field that is None or absent is not known, which is not the same as a blank.
Record = tuple[str, str | None, Mapping[str, str | None]]

BOXES = "objects"  # Hugging Face's column of boxes
_CATEGORY_KEYS = ("category", "categories", "label", "labels", "category_id")
_PATH = "(file)"


def box_classes(row: dict[str, Any]) -> dict[str, Any]:
    """With the boxes' categories, as a column that may give the labels, instead of the boxes."""
    boxes = row.get(BOXES)
    found: list[object] = []
    for some in boxes if isinstance(boxes, list) else [boxes]:
        if not isinstance(some, dict) or some.keys().isdisjoint(_CATEGORY_KEYS):
            return row
        named = next(some[key] for key in _CATEGORY_KEYS if key in some)
        found += named if isinstance(named, list) else [named]
    others = {name: value for name, value in row.items() if name != BOXES}
    return {"classes": distinct(map(cell_text, found))} | others


def class_folders(names: list[str]) -> set[str]:
    """The classes, if the folders alone would give several. Boxes then say something else."""
    images = filter(has_image_ending, names)
    folders = Counter(tuple(paths.as_unpacked(name).split("/")[:-1]) for name in images)
    try:
        meanings, _ = read_folders("", folders, None, has_classes=True, is_dicom=False)
    except LexiscopeError:
        return set()
    classes = {meaning.label for meaning in meanings.values() if meaning.label}
    return classes if len(classes) > 1 else set()


def check_one_export(root: str, files: Iterable[str], classes: set[str]) -> None:
    """Folders that each have their own `files` may be several exports, and not classes."""
    for file in () if all(map(is_usual_class, classes)) else files:
        folders = file.split("/")[:-1]
        for depth in (n for n, name in enumerate(folders, start=1) if name in classes):
            raise LexiscopeError(
                f"the folders {listing(sorted(classes))} of {root} may be classes, or exports of "
                "their own; add one of them as the source, or give --layout if they are classes",
                fix={"source": "/".join([root, *folders[:depth]])},
            )


def list_records(
    source: str, root: str, records: Sequence[Record], options: SourceOptions, headers: Headers
) -> Listing:
    """The fields are read as a manifest's columns are."""
    columns = list(dict.fromkeys(name for *_, fields in records for name in fields))
    rows = [
        (number, [name, *(fields.get(column) or "" for column in columns)])
        for number, (name, _, fields) in enumerate(records, start=1)
    ]
    grid = Grid([(0, [_PATH, *columns])], lambda _: iter(rows), is_named=True)
    # A field `id` usually starts again in each split.
    options = replace(options, root=root, path_column=_PATH, id_column=options.id_column or "")
    found = list_manifest(source, options, headers.reader, [grid])
    splits = {paths.join(root, name): split for name, split, _ in records}
    entries = [replace(e, split=e.split or splits.get(e.path)) for e in found.entries]
    labels = Table(source, Sheet.of([_PATH, *columns], rows), options).labels
    named = [columns[at - 1] for at in labels.positions] if labels else []
    withheld = {
        paths.join(root, name)
        for name, _, fields in (records if named else ())
        if all(fields.get(column) is None for column in named)
    }
    entries = [replace(e, label=None, concepts=None) if e.path in withheld else e for e in entries]
    notes = (note.replace(f"path = {_PATH}, ", "") for note in found.notes)
    return Listing(entries, [note for note in notes if _PATH not in note], root)


def with_categories(found: Listing, categories: Iterable[Sequence[str] | None]) -> Listing:
    """`categories` has those of each entry's boxes, or None where it is not annotated."""
    pairs = zip(found.entries, categories, strict=True)
    entries = [e if own is None else replace(e, **from_names(own)._asdict()) for e, own in pairs]
    notes = list(found.notes)
    if blanks := sum(entry.label == "" and not entry.concepts for entry in entries):
        notes.append(
            f"No box on {counted(blanks, 'image')}; that is a blank label, which "
            "--relabel =NAME makes a class"
        )
    return replace(found, entries=entries, notes=notes)


def with_other_images(
    found: Listing, root: str, names: list[str], options: SourceOptions, headers: Headers
) -> Listing:
    """Add what the folder itself gives: masks, splits, and the images that nothing describes."""
    is_labelled = any(e.label is not None or e.concepts is not None for e in found.entries)
    masks = {mask for entry in found.entries for mask in entry.masks}
    pictures = [n for n in find_pictures(root, names, headers) if f"{root}/{n}" not in masks]
    pictures = outside_masks(root, pictures, options)
    has_classes = options.has_class_folders and not is_labelled
    tree = list_tree(root, pictures, options.layout, headers, has_classes=has_classes)
    in_tree = {entry.path: entry for entry in tree.entries}
    described = {entry.path for entry in found.entries}
    others = [entry for entry in tree.entries if entry.path not in described]
    notes = [*found.notes, *tree.notes]
    if others:
        notes.append(
            f"Not described: {counted(len(others), 'image')}, such as {others[0].image_id}"
        )

    def filled(entry: Entry) -> Entry:
        own = in_tree.get(entry.path, entry)
        folder = entry.path.removeprefix(f"{root}/").rpartition("/")[0]
        return replace(
            entry,
            masks=entry.masks or own.masks,
            label=entry.label if is_labelled else own.label,
            split=entry.split or own.split or split_of_folder(folder),
            group_id=entry.group_id or own.group_id,
            patient_folder=own.patient_folder,
        )

    return Listing(list(map(filled, found.entries + others)), notes, root)
