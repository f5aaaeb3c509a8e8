"""A Parquet file of vectors that `import-vectors` made a source, or clip-retrieval's folder."""

import hashlib
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind, manifest
from lexiscope.jobs.ingest.vectors.files import VectorFile, id_table, is_clip_retrieval_folder
from lexiscope.store.tables import EXPORT_MARKS


def _list_vectors(source: str, options: SourceOptions, headers: Headers) -> Listing:
    """List the image files that the rows name or, if those are not available, the vectors."""
    vectors = VectorFile(source, options.vectors_only)
    if options.vectors_only is None:
        return manifest.list_manifest(source, options, headers.reader, [vectors.grid])
    table = id_table(source, vectors.sheet(), options)
    hashes = (hashlib.sha256(row).hexdigest() for block in vectors.blocks() for row in block)
    entries = []
    for line, digest in zip(table.sheet.rows, hashes, strict=True):
        image_id = table.written_id(line)
        entry = table.entry(line, image_id, table.cell(line, "path") or image_id)
        # An export tells which images were copies, or frames of one file.
        marks = (
            {name: entry.metadata.pop(name) for name in EXPORT_MARKS} if vectors.is_export else {}
        )
        frame = int(written) if (written := marks.get("frame") or "").isdecimal() else entry.frame
        entries.append(
            replace(entry, frame=frame, vector_hash=digest, content_hash=marks.get("content_hash"))
        )
    return Listing(entries, table.notes(), options.root_for(source))


def _has_vectors(source: str, options: SourceOptions) -> bool:
    return options.vectors_only is not None or is_clip_retrieval_folder(source)


SOURCE = SourceKind(
    name="a table of vectors",
    list_images=_list_vectors,
    recognises=_has_vectors,
    priority=100,  # it is also a folder or a manifest, and must never be read as one
    options=manifest.SOURCE.options,
)
