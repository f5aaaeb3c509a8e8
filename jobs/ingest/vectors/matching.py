"""Which catalogued image each row of a file of vectors belongs to."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.jobs.images.loader import INPUT_COLUMNS
from lexiscope.jobs.ingest.catalogue.hashing import IDENTITY_COLUMNS, identify, without_identities
from lexiscope.jobs.ingest.catalogue.rows import entries_of
from lexiscope.jobs.ingest.catalogue.update import stored_options, update_source
from lexiscope.jobs.ingest.joining.matching import ImageFinder
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.vectors.files import VectorFile, id_table
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.image_ids import IdMatcher, file_stem
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.tables import IMAGES, NO_FILE
from lexiscope.store.transaction import Transaction

_PATHS_TRIED = 100
_NO_IMAGE = -1
_COLUMNS = ["image_id", *IDENTITY_COLUMNS, *INPUT_COLUMNS]


def images_of_rows(
    transaction: Transaction,
    dataset: str,
    vectors: VectorFile,
    options: SourceOptions,
    *,
    prune: bool,
    reporter: Reporter,
) -> pa.Table:
    """The catalogue's files and keys for each vector, with nulls where no image can be read.

    A file whose images are not in the dataset becomes a source of it.
    """
    source = vectors.source
    previous = stored_options(transaction.snapshot, dataset, source)
    ids, files, input_hashes = _written(vectors, options.with_defaults(previous))
    images = read_images(transaction.snapshot, dataset)
    is_source = source in pc.unique(images["source"]).to_pylist()
    if is_source or not len(images) or _is_further_part(images, ids, files):
        base = options.root_for(source)
        if is_source:
            has_files = previous.vectors_only is None
        else:
            # An export's vectors may be of crops or frames, which its paths alone do not tell.
            is_manifest = not len(images) and not vectors.is_export
            has_files = is_manifest and _files_exist(files, paths.absolute(base))
        if not has_files:
            options = replace(options, vectors_only=vectors.column)
        del images  # so that the old catalogue is not held twice
        update_source(transaction, dataset, source, options, prune=prune, reporter=reporter)
        images = read_images(transaction.snapshot, dataset)
    else:
        for name in sorted(options.given().keys() - {"id_column", "path_column"}):
            raise UsageError(
                f"--{name.replace('_', '-')} is for a file that starts a dataset, but {dataset!r} "
                "already has its images; leave the option out"
            )
    current, faults = identify(transaction, images, reporter)
    if not current.equals(images):
        transaction.overwrite(IMAGES, current, dataset)
    positions = _positions(source, images, ids, files, reporter)
    # A file that is there and cannot be hashed may no longer be what its key stands for.
    with Reader() as reader:
        doubtful = [at for at in faults if reader.exists(images["path"][at].as_py())]
    current = without_identities(current.select(_COLUMNS), doubtful)
    rows = current.take(pa.array(positions, mask=positions == _NO_IMAGE))
    if input_hashes:
        _check_same_inputs(source, rows, input_hashes)
    return rows


def _check_same_inputs(source: str, rows: pa.Table, input_hashes: pa.Array) -> None:
    differs = pc.not_equal(rows["input_hash"], input_hashes)
    has_file = pc.not_equal(rows["fingerprint"], NO_FILE)
    for image_id in rows["image_id"].filter(pc.and_(differs, has_file)):
        raise LexiscopeError(
            f"{source}: the vector of {image_id.as_py()!r} does not fit the dataset's image; it "
            "was made from another file, or with another mask, margin or padding; "
            "nothing was changed"
        )


def _written(vectors: VectorFile, options: SourceOptions) -> list[pa.Array]:
    """The rows' ids and, if the file has them, their paths and input hashes."""
    table = id_table(vectors.source, vectors.sheet(), options)
    files = table.cells("path") if "path" in table.columns else []
    input_hashes = table.sheet.columns[table.others["input_hash"]] if vectors.is_export else []
    return [pa.array(texts, pa.string()) for texts in (table.written_ids(), files, input_hashes)]


def _is_further_part(images: pa.Table, ids: pa.Array, files: pa.Array) -> bool:
    """Whether the file adds new ids to a dataset that has only vectors, as `test.parquet` may."""
    without_files = pc.all(pc.equal(images["fingerprint"].fill_null(""), NO_FILE)).as_py()
    if not without_files:
        return False
    known = IdMatcher(images["image_id"].to_pylist())
    return not any(
        known.find(name, "the file of vectors") for name in ids.to_pylist() + files.to_pylist()
    )


def _files_exist(files: pa.Array, base: str) -> bool:
    tried = files[:: max(1, len(files) // _PATHS_TRIED)].to_pylist()
    with Reader() as reader:
        return any(reader.exists(paths.join(base, path.replace("\\", "/"))) for path in tried)


def _positions(
    source: str, images: pa.Table, ids: pa.Array, files: pa.Array, reporter: Reporter
) -> NDArray[np.int64]:
    exact = pc.index_in(ids, images["image_id"])
    positions: NDArray[np.int64] = exact.fill_null(_NO_IMAGE).to_numpy().astype(np.int64)
    if exact.null_count:
        # Beside paths, ids that match nothing are those of another program.
        written = (files if files and exact.null_count == len(ids) else ids).to_pylist()
        rows = list(entries_of(images, "frame", "split"))
        position_of = {row: at for at, row in enumerate(rows)}
        matched = ImageFinder(rows).match(source, written, "vector", reporter)
        for at, name in enumerate(written):
            if len(found := matched.get(name, [])) > 1:
                raise LexiscopeError(
                    f"{source}: {name!r} has {counted(len(found), 'frame')}; name one, as in "
                    f"{found[0].image_id!r}"
                )
            positions[at] = position_of[found[0]] if found else _NO_IMAGE
    _check_paths_agree(source, images, positions, files)
    taken, counts = np.unique(positions[positions != _NO_IMAGE], return_counts=True)
    for position in taken[counts > 1]:
        raise LexiscopeError(
            f"{source} has several rows for {images['image_id'][position].as_py()!r}; keep only one"
        )
    return positions


def _check_paths_agree(
    source: str, images: pa.Table, positions: NDArray[np.int64], files: pa.Array
) -> None:
    """Row numbers under the name `id` may happen to be the dataset's ids too."""
    stored = images["path"].to_pylist() if files else []
    differing = [
        (at, file)
        for at, file in zip(positions.tolist(), files.to_pylist(), strict=False)
        if at != _NO_IMAGE and file != stored[at] and file_stem(file) != file_stem(stored[at])
    ]
    stems = set(map(file_stem, stored)) if differing else set()
    for position, file in differing:
        if file_stem(file) in stems:
            raise LexiscopeError(
                f"{source} gives the id {images['image_id'][position].as_py()!r} to {file}, but "
                f"the dataset gives it to {stored[position]}; to match the rows by their paths, "
                'add --id-column ""'
            )
