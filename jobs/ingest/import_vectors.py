"""`import-vectors`: store vectors that were made elsewhere. It commits all of them or none."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.jobs.images.copies.job import find_copies
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.ingest.options import Prune, RowOptions, SourceOptions
from lexiscope.jobs.ingest.sources import locate_source
from lexiscope.jobs.ingest.vectors.files import VectorFile
from lexiscope.jobs.ingest.vectors.importer import Importer
from lexiscope.jobs.ingest.vectors.matching import images_of_rows
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.names import check_name
from lexiscope.store.common.options import Dataset, Option, PathLike
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.tiles import extend_similarities
from lexiscope.store.writer import writing

_COUNTS = ("images", "descriptors", "similarities", "already_stored", "without_image", "checked")


@dataclass(frozen=True)
class ImportVectorsOptions(RowOptions):
    dataset: Dataset
    source: Annotated[
        PathLike,
        Option("A Parquet file, or the output folder of clip-retrieval.", is_argument=True),
    ]
    _: KW_ONLY
    model: Annotated[
        str, Option("The model that made the vectors, as for embed; or external:NAME.", "NAME")
    ]
    vector_column: Annotated[
        str | None, Option("The column that holds the vectors, if that is not clear.", "NAME")
    ] = None
    texts: Annotated[
        PathLike | None, Option("A Parquet file of descriptors and their vectors.", "FILE")
    ] = None
    check: Annotated[int, Option("How many vectors to compare with the model.", minimum=1)] = 32
    prune: Prune = False


def import_vectors(
    folder: StoreFolder, options: ImportVectorsOptions, reporter: Reporter
) -> pa.Table:
    """Store image vectors that were made elsewhere, after comparing some of them with the model.

    The options for labels, splits and groups apply where the source starts a new dataset.

    Returns
    -------
    dataset, model, images, descriptors, similarities
        One row, with the numbers that were added.
    already_stored, without_image
        The rows of the source that added nothing.
    checked, least_cosine
        How many vectors were compared with the model, and the worst agreement.

    Examples
    --------
    >>> _ = store.export("vectors", datasets="chest")
    >>> added = store.import_vectors("copy", "vectors/image_vectors.parquet", model="external:copy")
    >>> added["without_image"].to_pylist()
    [0]
    """
    dataset = options.dataset
    check_name("dataset", dataset)
    check_name("model", options.model)
    vectors = VectorFile(locate_source(os.fspath(options.source)), options.vector_column)
    texts = None if options.texts is None else VectorFile(locate_source(os.fspath(options.texts)))
    row_options = SourceOptions.taken_from(options)
    with writing(folder, reporter) as writer:
        with writer.transaction("import-vectors") as transaction:
            images = images_of_rows(
                transaction, dataset, vectors, row_options, prune=options.prune, reporter=reporter
            )
            provider = ModelProvider(EncoderOptions(), reporter)
            importer = Importer(transaction, provider, options.model, options.check, reporter)
            model, run = importer.model, importer.run
            importer.register_model(vectors)
            if texts:
                importer.add_texts(texts)
            importer.add_images(vectors, images)
            run.counts["similarities"] = extend_similarities(transaction, model, reporter)
            run.record(transaction)
        find_copies(writer, default_workers(), run, reporter)
        maintain_index(writer, model, run)
    counts = {name: run.counts[name] for name in _COUNTS}
    least = pa.array([min(importer.cosines, default=None)], pa.float64())
    row = pa.Table.from_pylist([{"dataset": dataset, "model": model, **counts}])
    return row.append_column("least_cosine", least)
