"""A folder that stands for its images, as that of a DICOM series does in a manifest."""

import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.contents import file_names, find_pictures, has_image_ending
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.trees import list_tree
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.io import paths

_LEVELS = 3  # of series, study and patient


def expand_folders(entries: list[Entry], headers: Headers) -> list[Entry]:
    """Each image's id is that of the row, followed by its path inside the folder."""
    doubtful = [
        e.path
        for e in entries
        if not (e.vector_hash or has_image_ending(e.path) or e.path in headers)
    ]
    headers.reader.prefetch_stamps(doubtful)
    folders = [
        p for p in dict.fromkeys(doubtful) if not headers.reader.exists(p) and paths.is_folder(p)
    ]
    if not folders:
        return entries
    headers.read_again_next_time()  # a new file would not change the manifest
    inside = {}
    with headers.reporter.progress("Listing folders", len(folders)) as advance:
        for folder in folders:
            pictures = find_pictures(folder, file_names(folder), headers)
            inside[folder] = list_tree(folder, pictures, "unlabelled", headers, ()).entries
            advance(1)
    return [image for entry in entries for image in _images(entry, inside.get(entry.path))]


def _images(row: Entry, found: list[Entry] | None) -> list[Entry]:
    """A folder without images stays a row, and becomes a failure."""
    return [
        replace(
            row,
            image_id=f"{row.image_id}/{image.image_id}",
            path=image.path,
            masks=row.masks or image.masks,
            patient_folder=row.patient_folder or row.image_id,
        )
        for image in found or ()
    ] or [row]


def series_folders(files: Collection[str], headers: Headers) -> dict[str, list[str]]:
    """The folders that hold just one DICOM series, with its slices. Scouts do not count."""
    headers.inspect(files)
    slices = defaultdict(list)
    for path in files:
        if headers[path].series_hash and headers[path].frames == 1:
            slices[headers[path].series_hash].append(path)
    held = defaultdict(list)
    for series in (series for series in slices.values() if len(series) > 1):
        folder = posixpath.commonprefix(series)
        for _ in range(_LEVELS):
            folder = posixpath.dirname(folder)
            held[folder].append(series)
    return {folder: found[0] for folder, found in held.items() if len(found) == 1}
