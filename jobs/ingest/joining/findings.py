"""An image's findings, from one row or from several, as a label or as concepts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import label_key
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import distinct, fold, split_name


def labels_or_concepts(entries: Iterable[Entry]) -> list[Entry]:
    """Turn the `concepts` into labels if no image has several. Repeats count once."""
    entries = [
        replace(e, concepts=tuple(distinct(e.concepts))) if e.concepts else e for e in entries
    ]
    if any(len(entry.concepts or ()) > 1 for entry in entries):
        return entries
    return [
        e if e.concepts is None else replace(e, label="".join(e.concepts), concepts=None)
        for e in entries
    ]


def merged(table: str, same: list[Entry], new_labels: Mapping[str, str]) -> list[Entry]:
    """The rows for one image, such as one for each box or reader, as one.

    Rows with different masks stay apart, as each shows another lesion.
    """
    if len(same) == 1:
        return same
    by_masks: dict[tuple[str, ...], list[Entry]] = {}
    for entry in same:
        by_masks.setdefault(entry.masks, []).append(entry)
    return [_merged(table, entries, new_labels) for entries in by_masks.values()]


def lesion_id(image_id: str, masks: Sequence[str], base: str) -> str:
    """For one of several lesions in a file."""
    names = (without_ending(mask.removeprefix(f"{base}/")) for mask in masks)
    return "@".join([image_id, *names])


def as_concepts(label: str | None, concepts: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Where some images have concepts, the label of any other is its one concept."""
    return concepts if concepts is not None or label is None else tuple(filter(None, [label]))


def _merged(table: str, entries: list[Entry], new_labels: Mapping[str, str]) -> Entry:
    first = entries[0]
    for role, spelling in (("split", split_name), ("group_id", fold)):
        values = {spelling(value): value for e in entries if (value := getattr(e, role))}
        if len(values) > 1:
            one, other, *_ = values.values()
            raise LexiscopeError(
                f"{table}: the rows for {first.image_id!r} give it the {role.removesuffix('_id')} "
                f"{one!r} and also {other!r}; correct one of them"
            )
    metadata = {}
    for name in first.metadata:
        cells = [entry.metadata[name] or "" for entry in entries]
        filled = set(filter(None, cells))
        metadata[name] = "|".join(cells) if len(filled) > 1 else min(filled, default=None)
    label, concepts = _agreed(entries, new_labels)
    return replace(
        first,
        label=label,
        concepts=concepts,
        split=next((entry.split for entry in entries if entry.split), None),
        group_id=next((entry.group_id for entry in entries if entry.group_id), None),
        metadata=metadata,
    )


def _agreed(
    entries: list[Entry], new_labels: Mapping[str, str]
) -> tuple[str | None, tuple[str, ...] | None]:
    """The label if the rows agree, and otherwise the concepts."""
    if entries[0].concepts is not None:
        return None, tuple(distinct(name for entry in entries for name in entry.concepts or ()))
    # A blank says nothing, unless --relabel gives it a meaning.
    labels = [e.label for e in entries if e.label or (e.label == "" and "" in new_labels)]
    if len({label_key(new_labels.get(label_key(label), label)) for label in labels}) > 1:
        return None, tuple(distinct(label or new_labels[""] for label in labels))
    renamed = (label for label in labels if label_key(label) in new_labels)
    return next(renamed, next(iter(labels), entries[0].label)), None
