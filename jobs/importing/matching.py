"""Which catalogued image each row of a file of vectors belongs to."""

import posixpath
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.jobs.add import stored_options, update_source
from lexiscope.jobs.catalogue import NO_FILE, identify, without_identities
from lexiscope.jobs.locations import paths
from lexiscope.jobs.locations.reader import Reader
from lexiscope.jobs.sources.finder import Finder
from lexiscope.jobs.sources.listing import SourceOptions
from lexiscope.jobs.sources.manifest import records, written_id
from lexiscope.jobs.sources.vector_files import VectorFile, id_columns
from lexiscope.store.errors import LexiscopeError, UsageError
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.tables import IMAGES
from lexiscope.store.writer import Transaction

_PATHS_TRIED = 100
_NO_IMAGE = -1


def images_of_rows(
    transaction: Transaction,
    dataset: str,
    vectors: VectorFile,
    options: SourceOptions,
    *,
    prune: bool,
    reporter: Reporter,
) -> pa.Table:
    """A catalogue row for each vector, with a null `image_key` where there is no readable image.

    A file whose images are not in the dataset becomes a source of it.
    """
    source = vectors.source
    earlier = stored_options(transaction, dataset, source)
    ids, files = _written(vectors, SourceOptions(**earlier.given() | options.given()))
    images = transaction.snapshot.read(IMAGES, dataset)
    is_source = source in pc.unique(images["source"]).to_pylist()
    if is_source or not len(images) or _is_further_part(images, ids):
        base = options.root or posixpath.dirname(source)
        if is_source:
            has_files = earlier.vectors_only is None
        else:
            has_files = not len(images) and _are_at_hand(files, paths.absolute(base))
        if not has_files:
            options = replace(options, vectors_only=vectors.column)
        update_source(transaction, dataset, source, options, prune=prune, reporter=reporter)
        images = transaction.snapshot.read(IMAGES, dataset)
    else:
        for name in sorted(options.given().keys() - {"id_column", "path_column"}):
            raise UsageError(
                f"--{name.replace('_', '-')} is for a file that starts a dataset, and {dataset!r} "
                "already has its images"
            )
    current, faults = identify(transaction, images, reporter)
    if not current.equals(images):
        transaction.overwrite(IMAGES, current, dataset)
    places = _places(source, images, ids, files, reporter)
    # A file that is there and cannot be hashed may no longer be what its key stands for.
    with Reader() as reader:
        doubtful = [at for at in faults if reader.exists(images["path"][at].as_py())]
    return without_identities(current, doubtful).take(pa.array(places, mask=places == _NO_IMAGE))


def _written(vectors: VectorFile, options: SourceOptions) -> tuple[list[str], list[str]]:
    """Each row's id, and its path if the file has paths."""
    sheet = vectors.sheet()
    columns = id_columns(vectors.source, sheet, options)
    ids, files = [], []
    for _, value, _ in records(vectors.source, sheet, columns):
        ids.append(written_id(value))
        if "path" in value:
            files.append(value["path"])
    return ids, files


def _is_further_part(images: pa.Table, ids: list[str]) -> bool:
    """As `test.parquet` is after `train.parquet`, in a dataset known only by its vectors."""
    without_files = pc.all(pc.equal(images["fingerprint"].fill_null(""), NO_FILE)).as_py()
    return without_files and not pc.any(pc.is_in(pa.array(ids), images["image_id"])).as_py()


def _are_at_hand(files: list[str], base: str) -> bool:
    tried = files[:: max(1, len(files) // _PATHS_TRIED)]
    with Reader() as reader:
        return any(reader.exists(paths.join(base, path.replace("\\", "/"))) for path in tried)


def _places(
    source: str, images: pa.Table, ids: list[str], files: list[str], reporter: Reporter
) -> NDArray[np.int64]:
    exact = pc.index_in(pa.array(ids), images["image_id"])
    places: NDArray[np.int64] = exact.fill_null(_NO_IMAGE).to_numpy().astype(np.int64)
    if exact.null_count:
        # Beside paths, ids that match nothing are those of another program.
        written = files if files and exact.null_count == len(ids) else ids
        rows = images.select(["image_id", "path", "frame", "split"]).to_pylist()
        for place, row in enumerate(rows):
            row["place"] = place
        matched = Finder(rows, reporter).match(source, written, "vector")
        for at, name in enumerate(written):
            if len(own := matched.get(name, [])) > 1:
                raise LexiscopeError(
                    f"{source}: {name!r} has {counted(len(own), 'frame')}; name one, as in "
                    f"{own[0]['image_id']!r}"
                )
            places[at] = own[0]["place"] if own else _NO_IMAGE
    taken, counts = np.unique(places[places != _NO_IMAGE], return_counts=True)
    for place in taken[counts > 1]:
        raise LexiscopeError(f"{source} has several rows for {images['image_id'][place].as_py()!r}")
    return places
