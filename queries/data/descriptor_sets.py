"""Finding the descriptors and sets that an analysis names, and checking that they are embedded."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.names import counting_order, fold
from lexiscope.store.common.reporting import counted
from lexiscope.store.descriptor_sets import (
    DescriptorSet,
    Member,
    StoredSet,
    read_sets,
    set_names,
    text_keys,
)
from lexiscope.store.models import image_only_models, no_text_encoder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS, Keys, Vectors, vectors_of


def all_sets(snapshot: Snapshot) -> list[StoredSet]:
    return read_sets(snapshot, sorted(set_names(snapshot), key=counting_order))


def matching_sets(snapshot: Snapshot, pattern: str) -> list[StoredSet]:
    stored = set_names(snapshot)
    names = sorted((name for name in stored if fnmatchcase(name, pattern)), key=counting_order)
    if not names:
        if any(name.startswith(f"{pattern}/") for name in stored):
            raise LexiscopeError(f"{pattern!r} is several sets; name them as {pattern + '/*'!r}")
        raise unknown("set", pattern, stored, hint="run `lexiscope descriptors import`")
    return read_sets(snapshot, names)


def embedded_sets(
    snapshot: Snapshot,
    model: str,
    pattern: str,
    *,
    with_classes: bool = False,
    reads_text: bool = True,
) -> list[StoredSet]:
    """`with_classes` skips sets that have no classes, such as `shape`, if others match.

    Without `reads_text` only their classes are used, so they need no vectors.
    """
    if reads_text:
        _refuse_image_only(snapshot, model)
    sets = matching_sets(snapshot, pattern)
    if with_classes:
        sets = [one for one in sets if one.classes] or sets
    embedded = _embedded_keys(snapshot, model)
    for one in sets if reads_text else ():
        _refuse_pending(f"set {one.name!r}", one.keys_by_text.values(), embedded)
    return sets


def embedded_size(snapshot: Snapshot, model: str, name: str) -> int:
    """A set's number of distinct descriptors, or 0 if it is absent or not wholly embedded."""
    keys = {member.text_key for one in read_sets(snapshot, [name]) for member in one.members}
    return len(keys) if keys <= _embedded_keys(snapshot, model) else 0


def embedded_text_keys(
    snapshot: Snapshot, model: str, texts: Sequence[str], *, user: str, file: str
) -> Keys:
    """For the errors, `user` says what needs the texts, and `file` where to import them from."""
    if texts:
        _refuse_image_only(snapshot, model)
    keys = text_keys(snapshot, texts)
    if absent := [text for text in dict.fromkeys(texts) if text not in keys]:
        raise LexiscopeError(
            f"the store lacks {counted(len(absent), 'descriptor')} that {user} needs, such as "
            f"{absent[0]!r}; give {file} to `lexiscope descriptors import`, then run "
            "`lexiscope embed`"
        )
    _refuse_pending(user, keys.values(), _embedded_keys(snapshot, model))
    return np.array([keys[text] for text in texts], np.int32)


def descriptor_vector(snapshot: Snapshot, model: str, text: str) -> Vectors:
    _refuse_image_only(snapshot, model)
    if not (keys := text_keys(snapshot, [text])):
        raise unknown("descriptor", text, text_keys(snapshot))
    return vectors_of(snapshot, TEXT_AXIS, model, np.array([keys[text]], np.int32))


def union(name: str, sets: Sequence[DescriptorSet]) -> DescriptorSet:
    """A phrase takes its first spelling, so that "Round" and "round" count once."""
    firsts: dict[tuple[str, str], Member] = {}
    members = [
        firsts.setdefault((fold(member.class_name or ""), fold(member.descriptor)), member)
        for one in sets
        for member in one.members
    ]
    return DescriptorSet(name, members)


def common_positive(pattern: str, sets: Sequence[StoredSet]) -> str | None:
    positives = {fold(one.positive): one.positive for one in sets if one.positive}
    if len(positives) > 1:
        raise LexiscopeError(
            f"the sets in {pattern!r} have different positive classes; "
            f"choose with --positive: {listing(positives.values())}"
        )
    return next(iter(positives.values()), None)


def _embedded_keys(snapshot: Snapshot, model: str) -> set[int]:
    return set(TEXT_AXIS.embedded_keys(snapshot, model).tolist())


def _refuse_image_only(snapshot: Snapshot, model: str) -> None:
    if model in image_only_models(snapshot):
        raise no_text_encoder(model)


def _refuse_pending(user: str, keys: Iterable[int], embedded: set[int]) -> None:
    if pending := set(keys) - embedded:
        raise LexiscopeError(
            f"{user} has {counted(len(pending), 'descriptor')} not yet embedded; "
            "run `lexiscope embed`"
        )
