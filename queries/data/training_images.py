"""Which images a saved classifier was fitted on, and which others are related to them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import Cohort, Identities, among
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.stats.metrics import Flags
from lexiscope.store.catalogue import read_images, with_copies
from lexiscope.store.classifier_file import SavedClassifier, TrainingImages
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot

_HASH_DIGITS = 16
_LAST_FORMAT_OF_VERSION_1 = 2
_ORIGIN = ("dataset", "snapshot", "train_split")
_COUNTS = ("train", "background", "leaked", "failed", "unlabelled", "ignored")


def record_training(dataset: DatasetImages, split: str, train: Cohort) -> TrainingImages:
    rows = dataset.rows([split] if len(train) else ())
    return _record(rows.filter(pc.field("image_key").isin(pa.array(train.image_keys))))


@dataclass(frozen=True)
class TrainingRecord:
    """What the store of `images` knows of a saved classifier's training images."""

    images: DatasetImages
    saved: SavedClassifier

    @cached_property
    def dataset(self) -> DatasetImages | None:
        """The training dataset as it was at the fitting, if the store still has that snapshot."""
        saved = self.saved
        name, number, split = (str(saved.fitted_on.get(key)) for key in _ORIGIN)
        try:
            snapshot = StoreFolder(self.images.snapshot.root).find(number)
            dataset = DatasetImages(snapshot, self.images.model.model, name)
            if saved.version > 1:
                return dataset
            # Another store may have a snapshot of that number, and a dataset of that name.
            counts = {name: saved.fitted_on.get(f"{name}_images", 0) for name in _COUNTS}
            total = max(counts.pop("train"), counts.pop("background")) + sum(counts.values())
            is_same = not total or len(dataset.rows([split])) == total
            return dataset if is_same and snapshot.format <= _LAST_FORMAT_OF_VERSION_1 else None
        except LexiscopeError:
            return None

    def includes(self, rows: pa.Table) -> Flags:
        """Which rows are the very files that the classifier was fitted on."""
        return among(_hash_prefixes(rows), self._hashes)

    def stored_rows(self) -> pa.Table | None:
        """Those that are embedded, from the dataset of the fitting or else that with the most."""
        snapshot, saved = self.images.snapshot, self.saved
        held = _images_with(snapshot, pa.array(self._hashes, pa.string()))
        if not (sizes := Counter(held["dataset"].to_pylist())):
            return None
        name = max(sizes, key=lambda one: (one == saved.fitted_on.get("dataset"), sizes[one]))
        dataset = DatasetImages(snapshot, self.images.model.model, name)
        if saved.target is not None:
            dataset.label_by(saved.target, if_present=True)
        rows = dataset.rows().filter(pc.field("status") == "embedded")
        return rows.filter(self.includes(rows))

    @cached_property
    def _hashes(self) -> list[str]:
        return self._recorded.hashes.split() if self._recorded else []

    @cached_property
    def _recorded(self) -> TrainingImages | None:
        saved = self.saved
        if saved.training_images or saved.fitted_on.get("shots") == "0" or not self.dataset:
            return saved.training_images
        # Version 1 names only its snapshot and split.
        return _record(self.dataset.rows([str(saved.fitted_on.get("train_split"))]))

    def related(
        self, rows: pa.Table, reporter: Reporter, *, separate_groups: bool = False
    ) -> pa.Array:
        """Whether each row is related to a training image; null where the store cannot tell."""
        images, fitted_on, training = self.images, self.saved.fitted_on, self._recorded
        if fitted_on.get("shots") == "0":
            return pa.repeat(False, len(rows))
        if training is None:
            return pa.nulls(len(rows), pa.bool_())
        images.check_copies_are_known(reporter)
        wanted = pa.array(self._hashes, pa.string())
        # The file has no groups or copies. The store knows those of the images with these hashes.
        known = present = _images_with(images.snapshot, wanted)
        if self.dataset:
            known = pa.concat_tables([present, _images_with(self.dataset.snapshot, wanted)])
        known = with_copies(images.snapshot, known)
        # Another dataset may number its patients from 1 too, so its groups are the last resort.
        is_involved = pc.field("dataset").isin([images.name, str(fitted_on.get("dataset"))])
        hashes = known.filter(is_involved)["content_hash"].combine_chunks()
        groups = Identities.of(
            known.filter(is_involved | ~pc.field("content_hash").isin(hashes))
        ).groups
        related = (
            Identities.of(known)._replace(groups=[] if separate_groups else groups).related(rows)
        )
        held, found = (
            pc.count_distinct(table["content_hash"]).as_py() for table in (present, known)
        )
        if 0 < held < len(wanted):
            reporter.note(
                f"The store lacks {len(wanted) - held:,} of the classifier's training images, so "
                "`in_training` cannot mark their copies"
            )
        is_uncertain = np.full(len(rows), not held)
        if training.have_groups and not separate_groups and found < len(wanted):
            is_uncertain |= rows["group_id"].is_valid().to_numpy()
        return pa.array(related, mask=is_uncertain & ~related)


def _record(rows: pa.Table) -> TrainingImages:
    hashes = sorted(_hash_prefixes(rows).unique().drop_null().to_pylist())
    return TrainingImages(
        have_groups=rows["group_id"].null_count < len(rows), hashes=" ".join(hashes)
    )


def _images_with(snapshot: Snapshot, hash_prefixes: pa.Array) -> pa.Table:
    rows = read_images(snapshot, columns=["dataset", "content_hash", "frame", "group_id"])
    rows = rows.filter(pc.is_in(_hash_prefixes(rows), hash_prefixes))
    return rows.set_column(3, "group_id", pc.utf8_lower(rows["group_id"]))


def _hash_prefixes(rows: pa.Table) -> pa.ChunkedArray:
    return pc.utf8_slice_codeunits(rows["content_hash"], 0, _HASH_DIGITS)
