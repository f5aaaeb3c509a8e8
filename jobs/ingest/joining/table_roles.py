"""Giving images the labels, splits and groups of the tables that were joined to them."""

from dataclasses import dataclass

from lexiscope.jobs.ingest.catalogue import Row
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

Described = list[tuple[Entry, list[Row]]]


@dataclass
class Joined:
    file: TableFile
    described: Described

    def column(self, role: str) -> str | None:
        """The name of what gives the role."""
        table = self.file.table
        if role == "label":
            return table.labels.description if table.labels else None
        if role in table.columns:
            return table.sheet.header[table.columns[role]]
        return "its name" if role == "split" and self.file.split else None


def set_roles(
    rows: list[Row], tables: list[Joined], options: SourceOptions, reporter: Reporter
) -> None:
    _set_groups(tables, reporter)
    _set_splits(tables, reporter)
    if not (tables := [one for one in tables if one.column("label") or not one.file.is_metadata]):
        return
    chosen = _set_labels(tables, reporter)
    found = {id(row) for one in chosen or tables for _, images in one.described for row in images}
    without = [row["image_id"] for row in rows if id(row) not in found]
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
    taken: dict[int, Joined] = {}
    for one in sorted(offers, key=lambda t: [*usual, names[id(t)]].index(names[id(t)])):
        rows = [id(row) for _, images in one.described for row in images]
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
        for entry, images in one.described:
            for row in images if entry.group_id else ():
                check_same(one.file, row, "group", row["group_id"], entry.group_id)
                row["group_id"] = row["group_id"] or entry.group_id


def _set_splits(tables: list[Joined], reporter: Reporter) -> None:
    splits: dict[int, str] = {}
    moved = 0
    for one in _chosen(tables, "split", reporter):
        for entry, images in one.described:
            if split := split_name(entry.split or one.file.split or ""):
                for row in images:
                    check_same(one.file, row, "split", splits.get(id(row)), split)
                    moved += row["split"] not in (None, split)
                    row["split"] = splits[id(row)] = split
    if moved:
        reporter.note(f"The tables move {counted(moved, 'image')} out of the source's own split")


def _set_labels(tables: list[Joined], reporter: Reporter) -> list[Joined]:
    chosen = _chosen(tables, "label", reporter)
    labelled: dict[int, Row] = {}
    for one in chosen:
        for entry, images in one.described:
            for row in images:
                if id(row) in labelled and (earlier := _findings(row["label"], row["concepts"])):
                    now = _findings(entry.label, entry.concepts)
                    check_same(one.file, row, "label", earlier, now)
                    continue
                row.update(label=entry.label and tidy(entry.label), concepts=entry.concepts)
                labelled[id(row)] = row
    for one in tables:
        if not one.file.is_metadata and not any(one is other for other in chosen):
            _keep_labels_as_metadata(one)
    spread_concepts(labelled.values())
    return chosen


def _keep_labels_as_metadata(one: Joined) -> None:
    labels = one.file.table.labels
    if labels and len(labels.positions) == 1:
        for entry, images in one.described:
            names = as_concepts(entry.label, entry.concepts) or ()
            pair = (labels.description, "|".join(names) or None)
            for row in images:
                row["metadata"] = list(dict([*row["metadata"], pair]).items())


def _findings(label: str | None, concepts: tuple[str, ...] | None) -> str:
    return "|".join(sorted(map(label_key, as_concepts(label, concepts) or ())))


def check_same(
    file: TableFile, row: Row, name: str, earlier: str | None, value: str | None
) -> None:
    if earlier and value and earlier != value and whole(fold(earlier)) != whole(fold(value)):
        raise LexiscopeError(
            f"{file.table.path}: for {row['image_id']}, the {name} is {earlier!r} elsewhere and "
            f"{value!r} here; correct one of them"
        )
