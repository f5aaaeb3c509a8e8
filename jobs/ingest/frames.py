"""A file of several frames is several images."""

from collections import Counter
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.listing import Entry, Listing
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import counted


def with_frames(found: Listing, headers: Headers) -> Listing:
    headers.inspect(entry.path for entry in found.entries if not entry.vector_hash)
    whole = [e for e in found.entries if e.frame is None and headers[e.path].frames > 1]
    for (path, _), rows in Counter((entry.path, entry.masks) for entry in whole).items():
        if rows > 1:
            raise LexiscopeError(
                f"{path} has {headers[path].frames:,} frames and {rows:,} rows, each of which "
                "would stand for every frame; name the column of frames with --frame-column"
            )
    entries = [frame for entry in found.entries for frame in _frames(entry, headers)]
    notes = found.notes
    if whole:
        frames = sum(headers[entry.path].frames for entry in whole)
        notes = [*notes, f"Frames: {frames:,} images from {counted(len(whole), 'file')}"]
    if segmentations := [entry for entry in found.entries if not headers[entry.path].frames]:
        headers.do_not_keep(entry.path for entry in segmentations)
        names = listing(entry.image_id for entry in segmentations)
        notes = [*notes, f"Passed over segmentations, which are masks and not images: {names}"]
    return Listing(entries, notes)


def _frames(entry: Entry, headers: Headers) -> list[Entry]:
    count = headers[entry.path].frames
    if count == 1:
        # The only frame of a file is that file, and must share its vector.
        return [replace(entry, frame=None) if entry.frame == 1 else entry]
    if entry.frame and count:
        return [entry]
    return [replace(entry, image_id=f"{entry.image_id}#{n}", frame=n) for n in range(1, count + 1)]
