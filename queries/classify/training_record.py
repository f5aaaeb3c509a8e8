"""Which images a saved classifier was fitted on, and which others are tied to them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import Cohort, DatasetImages, Identities
from lexiscope.store.catalogue import with_copies
from lexiscope.store.classifier_file import SavedClassifier, TrainingImages
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES

_HASH_DIGITS = 16
_LAST_FORMAT_OF_VERSION_1 = 2
_PLACE = ("dataset", "snapshot", "train_split")
_COUNTS = ("train", "background", "leaked", "failed", "unlabelled", "ignored")


def record_training(dataset: DatasetImages, split: str, train: Cohort) -> TrainingImages:
    rows = dataset.rows([split] if len(train) else ())
    return _record(rows.filter(pc.field("image_key").isin(pa.array(train.image_keys))))


def fitted_dataset(images: DatasetImages, saved: SavedClassifier) -> DatasetImages | None:
    """As it was at the fitting, if this store still has that snapshot."""
    name, number, split = (str(saved.fitted_on.get(key)) for key in _PLACE)
    try:
        snapshot = StoreFolder(images.snapshot.root).find(number)
        then = DatasetImages(snapshot, images.model.model, name)
        if saved.version > 1:
            return then
        # Another store may have a snapshot of that number, and a dataset of that name.
        counts = {name: saved.fitted_on.get(f"{name}_images", 0) for name in _COUNTS}
        total = max(counts.pop("train"), counts.pop("background")) + sum(counts.values())
        is_same = not total or len(then.rows([split])) == total
        return then if is_same and snapshot.format <= _LAST_FORMAT_OF_VERSION_1 else None
    except LexiscopeError:
        return None


def mark_training(
    images: DatasetImages, rows: pa.Table, saved: SavedClassifier, reporter: Reporter
) -> pa.Array:
    """Whether each row is tied to a training image; null where this store cannot tell."""
    if saved.fitted_on.get("shots") == "0":
        return pa.repeat(False, len(rows))
    then = fitted_dataset(images, saved)
    training = saved.training_images or _recovered(then, saved)
    if training is None:
        return pa.nulls(len(rows), pa.bool_())
    images.check_copies_are_known(reporter)
    wanted = pa.array(training.hashes.split(), pa.string())
    # The file has no groups or copies. The store knows those of the images with these bytes.
    present = _holding(images.snapshot, wanted)
    known = pa.concat_tables([present, _holding(then.snapshot, wanted)]) if then else present
    known = with_copies(images.snapshot, known)
    # Another dataset may number its patients from 1 too, so its groups are the last resort.
    is_own = pc.field("dataset").isin([images.name, str(saved.fitted_on.get("dataset"))])
    in_own = pc.field("content_hash").isin(known.filter(is_own)["content_hash"].combine_chunks())
    groups = Identities.of(known.filter(is_own | ~in_own)).groups
    tied = Identities.of(known)._replace(groups=groups).tied_to(rows)
    held, found = (pc.count_distinct(own["content_hash"]).as_py() for own in (present, known))
    if 0 < held < len(wanted):
        reporter.note(
            f"The store lacks {len(wanted) - held:,} of the classifier's training images, so "
            "`in_training` cannot mark their copies"
        )
    may_be_tied = np.full(len(rows), not held)
    if training.have_groups and found < len(wanted):
        may_be_tied |= rows["group_id"].is_valid().to_numpy()
    return pa.array(tied, mask=may_be_tied & ~tied)


def _record(rows: pa.Table) -> TrainingImages:
    hashes = sorted(_hash_starts(rows).unique().drop_null().to_pylist())
    return TrainingImages(
        have_groups=rows["group_id"].null_count < len(rows), hashes=" ".join(hashes)
    )


def _recovered(then: DatasetImages | None, saved: SavedClassifier) -> TrainingImages | None:
    """A classifier of version 1 names only its snapshot and split."""
    split = str(saved.fitted_on.get("train_split"))
    return _record(then.rows([split])) if then else None


def _holding(snapshot: Snapshot, hash_starts: pa.Array) -> pa.Table:
    rows = snapshot.read(IMAGES, columns=["dataset", "content_hash", "frame", "group_id"])
    rows = rows.filter(pc.is_in(_hash_starts(rows), hash_starts))
    return rows.set_column(3, "group_id", pc.utf8_lower(rows["group_id"]))


def _hash_starts(rows: pa.Table) -> pa.ChunkedArray:
    return pc.utf8_slice_codeunits(rows["content_hash"], 0, _HASH_DIGITS)
