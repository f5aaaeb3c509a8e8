"""Reading a source of either kind into checked catalogue rows."""

from collections import Counter
from pathlib import Path
from typing import Any, get_args

from lexiscope.jobs.sources.annotations import attach_metadata
from lexiscope.jobs.sources.folders import list_folder
from lexiscope.jobs.sources.listing import DEFAULT_MARGIN, Entry, Layout, Listing, SourceOptions
from lexiscope.jobs.sources.manifest import MANIFEST_ENDINGS, list_manifest
from lexiscope.store.errors import LexiscopeError, UsageError, listing
from lexiscope.store.names import split_name, tidy
from lexiscope.store.reporting import Reporter

_LARGEST_MARGIN = 100_000


def locate_source(source: Path) -> Path:
    """The absolute path that identifies a source."""
    source = source.expanduser()
    if not source.exists():
        raise LexiscopeError(f"the source {source} does not exist or cannot be reached")
    # A linked manifest's paths are relative to the link, not to the file behind it.
    return source.resolve() if source.is_dir() else source.parent.resolve() / source.name


def read_source(source: Path, options: SourceOptions, reporter: Reporter) -> list[dict[str, Any]]:
    margin = DEFAULT_MARGIN if options.margin is None else options.margin
    if not 0 <= margin <= _LARGEST_MARGIN:
        raise UsageError(f"--margin must be from 0 to {_LARGEST_MARGIN:,} pixels, not {margin}")
    found = _list(source, options)
    for note in found.notes:
        reporter.note(note)
    if not found.entries:
        raise LexiscopeError(f"the source {source} holds no images; nothing was changed")
    _check_ids(source, found.entries)

    split = split_name(options.split or "") or None
    own_splits = {split_name(entry.split or "") for entry in found.entries} - {""}
    if split and own_splits - {split}:
        raise LexiscopeError(
            f"{source} has splits of its own ({listing(sorted(own_splits))}), which --split "
            f"{split} would overwrite; leave the option out, or add one split's folder"
        )
    rows = [
        {
            "image_id": entry.image_id,
            "source": str(source),
            "path": entry.path,
            "masks": list(entry.masks),
            "margin": margin if entry.masks else 0,
            "label": tidy(entry.label or "") or None,
            "split": split or split_name(entry.split or "") or None,
            "group_id": entry.group_id,
            "metadata": list(entry.metadata.items()),
        }
        for entry in found.entries
    ]
    attach_metadata(rows, options.metadata or [], reporter)
    return rows


def _list(source: Path, options: SourceOptions) -> Listing:
    if source.is_dir():
        misplaced = sorted(
            options.given().keys() - {"split", "layout", "margin", "concepts", "metadata"}
        )
        if misplaced:
            option = misplaced[0].replace("_", "-")
            raise UsageError(f"--{option} is for a manifest, and {source} is a folder")
        if options.layout not in (None, *get_args(Layout)):
            choices = listing(get_args(Layout))
            raise UsageError(f"unknown layout {options.layout!r}; choose from: {choices}")
        return list_folder(source, options.layout)
    if options.layout:
        raise UsageError(f"--layout is for a folder, and {source} is a file")
    if source.suffix.lower() not in MANIFEST_ENDINGS:
        raise LexiscopeError(
            f"{source} is neither a folder nor a manifest ({listing(MANIFEST_ENDINGS)})"
        )
    return list_manifest(source, options)


def _check_ids(source: Path, entries: list[Entry]) -> None:
    repeated = [name for name, n in Counter(entry.image_id for entry in entries).items() if n > 1]
    if repeated:
        raise LexiscopeError(
            f"{source} gives several rows the same id ({listing(repeated)}); remove the repeats, "
            "or name a column of unique ids with --id-column"
        )
    for entry in entries:
        try:
            "".join([entry.path, *entry.masks]).encode()
        except UnicodeEncodeError:
            raise LexiscopeError(f"the name {entry.path!a} is not UTF-8; rename it") from None
