"""An image's findings, from one row or from several, as a label or as concepts.

An image with several findings has them as concepts, and a blank label. Where a table has a column
for each finding, the label is None, as even one finding gives none.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import label_key
from lexiscope.jobs.ingest.tables.label_columns import Findings
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import distinct, fold, split_name


def spread_concepts(rows: Collection[Entry]) -> None:
    """Where some images have concepts, the label of any other is its one concept."""
    if annotated := [row for row in rows if row.concepts is not None]:
        # A test table may happen to have a single 1 in each row.
        has_labels = all(row.label is not None for row in annotated)
        for row in rows:
            row.concepts = as_concepts(row.label, row.concepts)
            row.label = row.label if has_labels else None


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


def _agreed(entries: list[Entry], new_labels: Mapping[str, str]) -> Findings:
    """What the rows say if they agree, and otherwise all their findings."""
    # A blank says nothing, unless --relabel gives it a meaning.
    said = [e for e in entries if e.label or e.concepts or "" in new_labels] or entries
    names = [n for e in said for n in e.concepts or [e.label or new_labels.get("", "")]]
    if said[0].label is None:
        concepts = (name for entry in said for name in entry.concepts or ())
        return Findings(None, None if said[0].concepts is None else tuple(distinct(concepts)))
    keys = [label_key(entry.label or "") for entry in said]
    meanings = {label_key(new_labels.get(key, key)) for key in keys}
    if len(meanings) > 1 or any(entry.concepts and not entry.label for entry in said):
        return Findings("", tuple(distinct(names)))
    # The label that --relabel names must stay, or that option would name none.
    kept = next((e for e, key in zip(said, keys, strict=True) if key in new_labels), said[0])
    return Findings(kept.label, kept.concepts)
