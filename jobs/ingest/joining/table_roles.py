"""Giving images the labels, splits and groups of the tables that were joined to them."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from lexiscope.jobs.ingest.joining.findings import as_concepts, spread_concepts
from lexiscope.jobs.ingest.joining.table_files import TableFile
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key, label_key, whole
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS
from lexiscope.jobs.ingest.tables.label_columns import LABEL_NAMES
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import fold, split_name, tidy
from lexiscope.store.common.reporting import Reporter, counted


class Said(NamedTuple):
    """What a table says of some images, besides their metadata."""

    images: list[Entry]
    masks: tuple[str, ...]
    label: str | None
    concepts: tuple[str, ...] | None
    split: str | None
    group_id: str | None


@dataclass
class Joined:
    file: TableFile
    described: list[Said]

    def column(self, role: str) -> str | None:
        """The name of what gives the role."""
        table = self.file.table
        if role == "label":
            return table.labels.description if table.labels else None
        if role in table.columns:
            return table.sheet.header[table.columns[role]]
        return "its name" if role == "split" and self.file.split else None


def set_roles(
    rows: list[Entry], tables: list[Joined], options: SourceOptions, reporter: Reporter
) -> None:
    _set_groups(tables, reporter)
    _set_splits(tables, reporter)
    if not (tables := [one for one in tables if one.column("label") or not one.file.is_metadata]):
        return
    chosen = _set_labels(tables, reporter)
    found = {row for one in chosen or tables for said in one.described for row in said.images}
    without = [row.image_id for row in rows if row not in found]
    kind = " in a table with labels" if 0 < len(chosen) < len(tables) else ""
    such = f", such as {without[0]}" if without else ""
    reporter.note(f"{len(without):,} of {counted(len(rows), 'image')} found no row{kind}{such}")
    if not chosen and options.label_column is None:
        reporter.note("No column of the tables has a usual name for labels; give --label-column")


def _chosen(tables: list[Joined], role: str, reporter: Reporter) -> list[Joined]:
    """Where tables give the same images a role by different columns, the usual name wins."""
    usual = [*map(column_key, LABEL_NAMES if role == "label" else USUAL_COLUMNS[role])]
    names = {id(one): column_key(name) for one in tables if (name := one.column(role))}
    offers = [one for one in tables if id(one) in names]
    if len(set(names.values())) < 2:
        return offers
    chosen: list[Joined] = []
    taken: dict[Entry, Joined] = {}
    for one in sorted(offers, key=lambda t: [*usual, names[id(t)]].index(names[id(t)])):
        rows = [row for said in one.described for row in said.images]
        rivals = (taken[row] for row in rows if row in taken)
        if rival := next((r for r in rivals if names[id(r)] != names[id(one)]), None):
            reporter.note(
                f"The {role} is from {rival.column(role)} in {rival.file.name}, not from "
                f"{one.column(role)} in {one.file.name}; --{role}-column can choose"
            )
        else:
            chosen.append(one)
            taken |= dict.fromkeys(rows, one)
    return chosen


def _set_groups(tables: list[Joined], reporter: Reporter) -> None:
    for one in _chosen(tables, "group", reporter):
        for said in one.described:
            for row in said.images if said.group_id else ():
                check_same(one.file, row, "group", row.group_id, said.group_id)
                row.group_id = row.group_id or said.group_id


def _set_splits(tables: list[Joined], reporter: Reporter) -> None:
    splits: dict[Entry, str] = {}
    moved, spelling = 0, cache(split_name)
    for one in _chosen(tables, "split", reporter):
        for said in one.described:
            if split := spelling(said.split or one.file.split or ""):
                for row in said.images:
                    check_same(one.file, row, "split", splits.get(row), split)
                    moved += row.split not in (None, split)
                    row.split = splits[row] = split
    if moved:
        reporter.note(f"The tables move {counted(moved, 'image')} out of the source's own split")


def _set_labels(tables: list[Joined], reporter: Reporter) -> list[Joined]:
    chosen = _chosen(tables, "label", reporter)
    labelled: dict[Entry, None] = {}
    spelling = cache(tidy)
    for one in chosen:
        for said in one.described:
            for row in said.images:
                if row in labelled and (earlier := _findings(row.label, row.concepts)):
                    now = _findings(said.label, said.concepts)
                    check_same(one.file, row, "label", earlier, now)
                    continue
                row.label, row.concepts = said.label and spelling(said.label), said.concepts
                labelled[row] = None
    for one in tables:
        if not one.file.is_metadata and not any(one is other for other in chosen):
            _keep_labels_as_metadata(one)
    spread_concepts(labelled)
    return chosen


def _keep_labels_as_metadata(one: Joined) -> None:
    labels = one.file.table.labels
    if labels and len(labels.positions) == 1:
        for said in one.described:
            names = as_concepts(said.label, said.concepts) or ()
            kept = {labels.description: "|".join(names) or None}
            for row in said.images:
                row.metadata = row.metadata | kept


def _findings(label: str | None, concepts: tuple[str, ...] | None) -> str:
    return "|".join(sorted(map(label_key, as_concepts(label, concepts) or ())))


def check_same(
    file: TableFile, row: Entry, name: str, earlier: str | None, value: str | None
) -> None:
    if earlier and value and earlier != value and whole(fold(earlier)) != whole(fold(value)):
        raise LexiscopeError(
            f"{file.table.path}: for {row.image_id}, the {name} is {earlier!r} elsewhere and "
            f"{value!r} here; correct one of them"
        )
