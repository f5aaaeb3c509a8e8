"""A row of a manifest whose path is a folder, such as a DICOM series, stands for its images."""

from dataclasses import replace

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.trees import file_names, find_pictures, list_tree
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.io import paths


def expand_folders(entries: list[Entry], headers: Headers) -> list[Entry]:
    """Each image's id is that of the row, followed by its path inside the folder."""
    endings = image_endings()
    doubtful = [
        e.path
        for e in entries
        if not (e.vector_hash or paths.ending(e.path) in endings or e.path in headers)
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
            patient_folder=row.image_id,
        )
        for image in found or ()
    ] or [row]
