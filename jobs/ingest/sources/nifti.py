"""One NIfTI file as a source."""

import posixpath

from lexiscope.jobs.images.formats.nifti import FORMAT
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind


def _list_file(source: str, *_: object) -> Listing:
    folder, name = posixpath.split(source)
    return Listing([Entry(name, source)], root=folder)


SOURCE = SourceKind(name="a NIfTI file", list_images=_list_file, endings=FORMAT.endings)
