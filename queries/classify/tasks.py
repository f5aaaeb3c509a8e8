"""What a classifier is to tell apart, and the descriptors that it may use for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.data.descriptor_sets import common_positive
from lexiscope.queries.stats.metrics import NO_CLASS, Indices
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.names import fold
from lexiscope.store.descriptor_sets import DescriptorSet, StoredSet
from lexiscope.store.vectors import Keys


@dataclass(frozen=True)
class Task:
    name: str | None  # of the set
    classes: list[str]  # of two, the positive first
    descriptors: list[str]
    text_keys: Keys
    descriptor_labels: Indices  # each one's index in `classes`, or NO_CLASS for them all

    @property
    def size(self) -> int:
        return len(self.descriptors)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def descriptors_have_classes(self) -> bool:
        return bool((self.descriptor_labels != NO_CLASS).any())

    @property
    def targets(self) -> range:
        """The classes that each get a one-against-the-rest score."""
        return range(1 if self.is_binary else len(self.classes))

    def provenance(self) -> dict[str, object]:
        positive, negative = self.classes if self.is_binary else (None, None)
        return {"positive": positive, "negative": negative, "classes": self.classes}


def classed_task(source: DescriptorSet, positive: str | None) -> Task:
    """The set's own classes, with the descriptors that have one."""
    if len(source.classes) < 2:
        raise LexiscopeError(
            f"this analysis needs a set of two or more classes, and {source.name!r} has "
            f"{len(source.classes)}: {listing(source.classes.values())}"
        )
    classes = positive_first(list(source.classes.values()), positive)
    labels = {fold(name): label for label, name in enumerate(classes)}
    keys = {(labels[fold(name)], text): key for name, text, key in source.members if name}
    return Task(
        name=source.name,
        classes=classes,
        descriptors=[text for _, text in keys],
        text_keys=np.array(list(keys.values()), np.int32),
        descriptor_labels=np.array([label for label, _ in keys], np.intp),
    )


def classless_task(name: str | None, keys_by_text: dict[str, int], classes: list[str]) -> Task:
    keys = np.array(list(keys_by_text.values()), np.int32)
    return Task(name, classes, list(keys_by_text), keys, np.full(len(keys), NO_CLASS, np.intp))


def classes_of_sets(
    sets: Sequence[StoredSet], labels: Sequence[str], positive: str | None
) -> list[str] | None:
    """The classes of those sets that fit the labels, if there are any and they agree."""
    labelled = set(map(fold, labels))
    related = [one for one in sets if len(one.classes) > 1 and one.classes.keys() & labelled]
    if len({frozenset(one.classes) for one in related}) != 1:
        return None
    classes = list(related[0].classes.values())
    if len(classes) == 2:
        positive = positive or common_positive("--set", related)
    return positive_first(classes, positive)


def labels_as_classes(labels: Sequence[str], positive: str | None) -> list[str]:
    """Of two labels, the later in the alphabet is positive, such as 1 or yes."""
    return positive_first(sorted(labels, key=fold, reverse=len(labels) == 2), positive)


def positive_first(classes: list[str], positive: str | None) -> list[str]:
    if positive is None:
        return classes
    if fold(positive) not in map(fold, classes):
        raise unknown("class", positive, classes)
    return sorted(classes, key=lambda name: fold(name) != fold(positive))
