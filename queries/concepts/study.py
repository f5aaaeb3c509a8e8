"""The images of a concept study, and which of them each model is trained on."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import DatasetImages, units_of
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Indices
from lexiscope.store import views
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.tables import CONCEPTS, IMAGES

POOLED = "all modalities"
_FEWEST_FOR_OWN_MODEL = 10
_NO_MODALITY = "none given"


class Part(NamedTuple):
    """One model's images, as places in the study's two tables."""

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

    def parts(self, *, by_modality: bool) -> Iterator[Part]:
        """A modality with too few annotated training images is left to the pooled model."""
        trained, tested = (rows["modality"].to_numpy() for rows in (self.train, self.test))
        has_concepts = pc.list_value_length(self.train["concepts"]).to_numpy() > 0
        rest = np.ones(len(tested), np.bool_)
        for name in np.unique(tested) if by_modality else ():
            if has_concepts[trained == name].sum() >= _FEWEST_FOR_OWN_MODEL:
                rest &= tested != name
                yield Part(name, np.flatnonzero(trained == name), np.flatnonzero(tested == name))
        if rest.any():
            yield Part(POOLED, np.arange(len(trained)), np.flatnonzero(rest))

    def in_test_order(self, parts: list[Part], predicted: list[pa.Table]) -> pa.Table:
        """The parts' predictions as one table, with each image's id and key."""
        rows = pa.concat_tables(predicted).take(np.argsort(np.concatenate([p.test for p in parts])))
        for name in ("image_key", "image_id"):
            rows = rows.add_column(0, name, self.test[name])
        return rows

    def inputs(self, *settings: object) -> str:
        """Changes with anything that a prediction may depend on."""
        train = self.train.select(["image_id", "image_key", "modality", "group_id", "concepts"])
        train = train.append_column("unit", [units_of(self.train)])
        test = self.test.select(["image_id", "image_key", "modality"])
        return hashlib.sha256(
            repr((settings, train.to_pydict(), test.to_pydict())).encode()
        ).hexdigest()


def load_study(
    images: DatasetImages, train_split: str, test_split: str, reporter: Reporter
) -> ConceptStudy:
    train_split, test_split = split_name(train_split), split_name(test_split)
    if train_split == test_split:
        raise UsageError(
            f"--train-split and --test-split are both {test_split!r}; nothing may be fitted on "
            "test images"
        )
    if not images.snapshot.files_of(CONCEPTS, images.name):
        raise LexiscopeError(
            f"{images.name!r} has no concepts; give them to `lexiscope add --concepts`"
        )
    training, testing = images.embedded([train_split]), images.embedded([test_split])
    images.check_copies_are_known(reporter)
    train, test = (annotated(images, found.rows) for found in (training, testing))
    known = train["concepts"].is_valid().to_numpy()
    leaked = known & images.identities([test_split]).tied_to(train)
    train = train.filter(known & ~leaked)
    if not len(pc.list_flatten(train["concepts"])):
        raise LexiscopeError(
            f"split {train_split!r} of {images.name!r} has no usable image with a concept "
            f"({int((~known).sum()):,} have no annotation, and {int(leaked.sum()):,} share bytes "
            "or a group with a test image, or are copies of one)"
        )
    if not len(test):
        raise LexiscopeError(f"every image of split {test_split!r} failed; see `failures`")
    provenance = {
        "train_images": len(train),
        "leaked_images": int(leaked.sum()),
        "failed_images": training.failed + testing.failed,
        "unannotated_images": int((~known).sum()),
        "modality_is_label": pc.any(test["modality_is_label"]).as_py(),
        "train_split": train_split,
        "test_split": test_split,
    }
    return ConceptStudy(images, train, test, provenance | images.provenance())


def annotated(images: DatasetImages, rows: pa.Table) -> pa.Table:
    """The rows, each with its modality and any annotation, and that one's place in its file."""
    snapshot = images.snapshot
    concepts = snapshot.read(CONCEPTS, images.name, ["image_id", "written_id", "concepts"])
    with views.querying(snapshot, images.model.model) as connection:
        connection.register("chosen", rows)
        connection.register("catalogue", snapshot.read(IMAGES, images.name))
        connection.register(
            "annotations", concepts.append_column("position", [np.arange(len(concepts))])
        )
        return connection.sql(
            f"""SELECT chosen.*, coalesce(modality, '{_NO_MODALITY}') AS modality,
                stated IS NULL AND modality IS NOT NULL AS modality_is_label,
                concepts, written_id, position
            FROM chosen JOIN (
                SELECT image_id, {views.MODALITY} AS modality, {views.STATED_MODALITY} AS stated
                FROM catalogue
            ) USING (image_id)
            LEFT JOIN annotations USING (image_id) ORDER BY image_id"""
        ).to_arrow_table()
