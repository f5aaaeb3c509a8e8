"""A folder as a source, on disk or on S3."""

import os
from collections.abc import Iterator
from pathlib import Path

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.trees import (
    find_pictures,
    is_clutter,
    list_tree,
    passed_over,
    without_clutter,
)
from lexiscope.jobs.ingest.listing import Listing
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources.tar import list_shards
from lexiscope.jobs.io import paths
from lexiscope.store.folder import MARKER_NAME


def list_folder(root: str, options: SourceOptions, headers: Headers) -> Listing:
    names = file_names(root)
    pictures = find_pictures(root, names, headers)
    shards = [name for name in names if paths.ending(name) == ".tar"]
    # Beside loose images, a tar file is most likely the download that they were unpacked from.
    if shards and not pictures:
        found, used = list_shards(root, shards, options, headers), shards
    else:
        found, used = list_tree(root, pictures, options.layout, headers, ()), pictures
    return Listing(found.entries, found.notes + passed_over(root, sorted(set(names) - set(used))))


def file_names(root: str) -> list[str]:
    """Of the files at any depth, in order, less hidden and system files."""
    if paths.is_remote(root):
        from lexiscope.jobs.io.s3 import list_objects

        return sorted(without_clutter(list_objects(root)))
    return sorted(_walk(Path(root), "", frozenset()))


def _walk(root: Path, inside: str, above: frozenset[Path]) -> Iterator[str]:
    """Follow linked folders, but not round a loop or into a store. An unreadable folder raises."""
    folder = (root / inside).resolve()
    if folder in above or (inside and (folder / MARKER_NAME).exists()):
        return
    for entry in list(os.scandir(folder)):
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(root, f"{inside}{entry.name}/", above | {folder})
        else:
            yield inside + entry.name
