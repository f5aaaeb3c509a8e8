"""A Parquet file of vectors that `import-vectors` made a source, or clip-retrieval's folder."""

import hashlib
from itertools import chain, repeat

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind, manifest
from lexiscope.jobs.ingest.vectors.files import VectorFile, id_table, is_clip_retrieval_folder
from lexiscope.store.common.collector import without_collector
from lexiscope.store.tables import EXPORT_MARKS


def _list_vectors(source: str, options: SourceOptions, headers: Headers) -> Listing:
    """List the image files that the rows name or, if those are not available, the vectors."""
    vectors = VectorFile(source, options.vectors_only)
    if options.vectors_only is None:
        return manifest.list_manifest(source, options, headers.reader, [vectors.grid])
    table = id_table(source, vectors.sheet(), options)
    ids = table.written_ids()
    files = table.cells("path") if "path" in table.columns else ids
    with without_collector():
        entries = list(table.entries(ids, files, repeat(())))
    rows = headers.reporter.each("Hashing vectors", chain.from_iterable(vectors.blocks()), len(ids))
    for entry, row in zip(entries, rows, strict=True):
        entry.vector_hash = hashlib.sha256(row).hexdigest()
    # An export tells which images were copies, or frames of one file.
    for entry in entries if vectors.is_export else ():
        marks = {name: entry.metadata.pop(name) for name in EXPORT_MARKS}
        if (written := marks["frame"] or "").isdecimal():
            entry.frame = int(written)
        entry.content_hash = marks["content_hash"]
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
