"""The images of a concept study, and which of them each model is trained on."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.concepts.options import MAX_SCORED, MAX_TRAINED, ConceptOptions
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.records import check_has_concepts, with_concepts
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Indices
from lexiscope.queries.stats.sampling import shuffles
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.vectors import Keys

POOLED = "all modalities"
_MIN_IMAGES_PER_MODALITY = 10


class ModalityGroup(NamedTuple):
    """One model's images, as row numbers in the study's two tables."""

    name: str
    train: Indices
    test: Indices


@dataclass(frozen=True)
class ConceptStudy:
    """Both tables have the catalogue's columns, `modality`, `concepts` and `written_id`."""

    images: DatasetImages
    train: pa.Table
    test: pa.Table  # `concepts` is null where there is no annotation
    provenance: Row
    is_train_sampled: bool

    @property
    def image_keys(self) -> Keys:
        """Of the training images, and then of the test images."""
        return np.concatenate([rows["image_key"].to_numpy() for rows in (self.train, self.test)])

    def modality_groups(self, *, by_modality: bool) -> Iterator[ModalityGroup]:
        """A modality with too few annotated training images is left to the pooled model."""
        trained, tested = (rows["modality"].to_numpy() for rows in (self.train, self.test))
        has_concepts = pc.list_value_length(self.train["concepts"]).to_numpy() > 0
        rest = np.ones(len(tested), np.bool_)
        for name in np.unique(tested) if by_modality else ():
            train, test = np.flatnonzero(trained == name), np.flatnonzero(tested == name)
            if has_concepts[train].sum() >= _MIN_IMAGES_PER_MODALITY:
                rest[test] = False
                yield ModalityGroup(name, train, test)
        if rest.any():
            yield ModalityGroup(POOLED, np.arange(len(trained)), np.flatnonzero(rest))

    def in_test_order(self, groups: list[ModalityGroup], predicted: list[pa.Table]) -> pa.Table:
        """The groups' predictions as one table, with each image's id and key."""
        order = np.argsort(np.concatenate([group.test for group in groups]))
        rows = pa.concat_tables(predicted).take(order)
        for name in ("image_key", "image_id"):
            rows = rows.add_column(0, name, self.test[name])
        return rows

    def test_split_rows(self) -> pa.Table:
        """Like `test`, but with the images that failed too."""
        return _annotated(self.images, self.images.rows([self.provenance["test_split"]]))

    def inputs(self, *settings: object) -> str:
        """A hash of everything that a prediction may depend on."""
        train = self.train.select(["image_id", "image_key", "modality", "group_id", "concepts"])
        train = train.append_column("unit", [case_numbers(self.train)])  # the name is hashed
        test = self.test.select(["image_id", "image_key", "modality"])
        return hashlib.sha256(
            repr((settings, train.to_pydict(), test.to_pydict())).encode()
        ).hexdigest()


def load_study(
    images: DatasetImages, options: ConceptOptions, reporter: Reporter, *, samples_test: bool
) -> ConceptStudy:
    train_split, test_split = split_name(options.train_split), split_name(options.test_split)
    if train_split == test_split:
        raise UsageError(
            f"--train-split and --test-split are both {test_split!r}, and nothing may be fitted "
            "on test images; choose two different splits"
        )
    check_has_concepts(images.snapshot, images.name)
    training, testing = images.embedded([train_split]), images.embedded([test_split])
    images.check_copies_are_known(reporter)
    train, test = (_annotated(images, found.rows) for found in (training, testing))
    known = train["concepts"].is_valid().to_numpy()
    leaked = known & images.identities([test_split]).related(train)
    train = train.filter(known & ~leaked)
    if not len(pc.list_flatten(train["concepts"])):
        raise LexiscopeError(
            f"split {train_split!r} of {images.name!r} has no usable image with a concept "
            f"({int((~known).sum()):,} have no annotation, and {int(leaked.sum()):,} share a "
            "file or a group with a test image, or are copies of one)"
        )
    if not len(test):
        raise LexiscopeError(f"every image of split {test_split!r} failed; see the view `failures`")

    def sampled(rows: pa.Table, size: int, role: str) -> pa.Table:
        if options.all_images or len(rows) <= size:
            return rows
        reporter.note(
            f"Using a random {size:,} of the {len(rows):,} {role} images; `concepts` uses them all "
            "with --all-images"
        )
        return rows.take(np.sort(next(shuffles(len(rows), options.seed))[:size]))

    usable_train, usable_test = len(train), len(test)
    train = sampled(train, MAX_TRAINED, "training")
    test = sampled(test, MAX_SCORED, "test") if samples_test else test
    provenance = {
        "train_images": len(train),
        "unsampled_images": usable_train - len(train) + usable_test - len(test),
        "leaked_images": int(leaked.sum()),
        "failed_images": training.failed + testing.failed,
        "unannotated_images": int((~known).sum()),
        "modality_is_label": pc.any(test["modality_is_label"]).as_py(),
        "train_split": train_split,
        "test_split": test_split,
    }
    return ConceptStudy(
        images, train, test, provenance | images.provenance(), len(train) < usable_train
    )


def _annotated(images: DatasetImages, rows: pa.Table) -> pa.Table:
    return with_concepts(images.snapshot, images.model.model, images.name, rows)
