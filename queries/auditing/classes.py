"""The images whose labels, or else concepts, are common enough to be audited."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.columns import Categories, Column
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Indices
from lexiscope.store.catalogue import read_concepts
from lexiscope.store.common.reporting import Reporter, counted

MIN_CASES = 5  # one for each fold
MAX_VALUES = 100
_NO_CONCEPT = "(no concept)"


@dataclass(frozen=True)
class Labelled:
    rows: pa.Table
    cases: Indices
    names: list[str]
    members: Flags  # images × classes
    are_concepts: bool

    def labels(self, concepts: Sequence[int] = ()) -> Indices:
        """Each image's class. With concepts, it is the combination of these that the image has."""
        if not self.are_concepts:
            return np.asarray(self.members.argmax(axis=1))
        labels = np.zeros(len(self.members), np.intp)
        for eight in np.packbits(self.members[:, list(concepts)], axis=1).T:
            labels = np.unique(labels * 256 + eight, return_inverse=True)[1]
        return labels


def labelled_images(
    images: DatasetImages, rows: pa.Table, cases: Indices, reporter: Reporter
) -> Labelled | None:
    """Concepts stand in where the labels are of one class, or most annotated images have none."""
    labels = Column("label", rows["label"].combine_chunks(), cut_points=()).values
    has_label = labels.codes != NO_CLASS
    annotations = read_concepts(images.snapshot, images.name, ["image_id", "concepts"])
    positions = pc.index_in(rows["image_id"], annotations["image_id"].combine_chunks())
    concepts = annotations["concepts"].take(positions).combine_chunks()
    annotated = concepts.is_valid().to_numpy(zero_copy_only=False)
    are_concepts = bool(annotated.sum() > 2 * has_label.sum() * (len(labels.names) > 1))
    if are_concepts:
        owners, (names, codes) = _concept_pairs(concepts)
    else:
        owners, names, codes = np.flatnonzero(has_label), labels.names, labels.codes[has_label]
    common = common_values(codes, cases[owners])
    if len(common) < 2:
        reporter.note(
            "Did not look for suspect labels or shortcuts; that needs two labels or concepts, each "
            f"with {MIN_CASES} or more images from different patients"
        )
        return None
    is_common = np.isin(codes, common)
    members = np.zeros((len(rows), len(common)), np.bool_)
    members[owners[is_common], np.searchsorted(common, codes[is_common])] = True
    if are_concepts:
        reporter.note("Did not look for suspect labels, as the images have concepts in their place")
    elif rare := int((~is_common).sum()):
        reporter.note(f"Did not check the labels of {counted(rare, 'image')} in the rarest classes")
    used = annotated if are_concepts else members.any(axis=1)
    kept = [names[code] for code in common]
    return Labelled(rows.filter(used), cases[used], kept, members[used], are_concepts)


def common_values(codes: Indices, cases: Indices) -> Indices:
    """In order, the commonest of the values that enough cases have."""
    size = np.int64(cases.max(initial=0) + 1)
    pairs = np.sort(codes * size + cases)
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // size)
    commonest = np.argsort(-counts, kind="stable")[:MAX_VALUES]
    return np.sort(commonest[counts[commonest] >= MIN_CASES])


def _concept_pairs(concepts: pa.ListArray) -> tuple[Indices, Categories]:
    """Each concept of each image, with the image's position. Having none counts as a concept."""
    is_empty = pc.equal(pc.list_value_length(concepts), 0)
    filled = pc.if_else(is_empty, pa.scalar([_NO_CONCEPT], concepts.type), concepts)
    owners = pc.list_parent_indices(filled).to_numpy()
    return owners, Column("concept", pc.list_flatten(filled), cut_points=()).values
