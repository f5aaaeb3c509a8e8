"""Joining the files of --labels and --metadata to a source's images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.findings import as_concepts, lesion_id, merged
from lexiscope.jobs.ingest.joining.keys import KeyChooser, Kind
from lexiscope.jobs.ingest.joining.links import Join, link
from lexiscope.jobs.ingest.joining.matching import ImageFinder, loosely
from lexiscope.jobs.ingest.joining.split_lists import apply_split_lists
from lexiscope.jobs.ingest.joining.table_files import TableFile
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key, label_key, whole, without_collector
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, columns_named
from lexiscope.jobs.ingest.tables.entries import Files
from lexiscope.jobs.ingest.tables.label_columns import FURTHER_NAMES
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import fold, split_name, tidy
from lexiscope.store.common.reporting import counted

_Described = list[tuple[Entry, list[Row]]]


@dataclass
class _Joined:
    file: TableFile
    described: _Described

    def column(self, role: str) -> str | None:
        """The name of what gives the role."""
        table = self.file.table
        if role == "label":
            return table.labels.description if table.labels else None
        if role in table.columns:
            return table.sheet.header[table.columns[role]]
        return "its name" if role == "split" and self.file.split else None


@without_collector()
def join_tables(
    rows: list[Row], base: str, files: list[TableFile], options: SourceOptions, headers: Headers
) -> tuple[list[Row], list[str]]:
    """Return the images, and the columns by which one row of labels found several files."""
    joiner = _Joiner(ImageFinder(rows, base, loosely), options, headers)
    if files:
        joiner.join(files)
    apply_split_lists(joiner.finder, options.split_files, headers.reporter)
    return joiner.finder.rows, joiner.shared_keys


class _Joiner:
    def __init__(self, finder: ImageFinder, options: SourceOptions, headers: Headers) -> None:
        self.finder = finder
        self.shared_keys: list[str] = []
        self._options = options
        self._headers = headers
        self._note = headers.reporter.note

    def join(self, files: list[TableFile]) -> None:
        joined = {
            file: _Joined(file, self._describe(file, join)) for file, join in self._joins(files)
        }
        tables = [joined[file] for file in files]
        self._set_groups(tables)
        self._set_splits(tables)
        self._set_labels([table for table in tables if not table.file.is_metadata])

    def _joins(self, files: list[TableFile]) -> Iterator[tuple[TableFile, Join]]:
        """The finest key goes first, so that a table can use the columns of any finer one."""
        waiting = {file: self._chooser(file) for file in files}
        with self._headers.reporter.progress("Joining tables", len(files)) as advance:
            while waiting:
                keys = {file: key for file, chooser in waiting.items() if (key := chooser.best())}
                if not keys:
                    raise next(iter(waiting.values())).no_key(self.finder.rows[0]["image_id"])
                file = min(keys, key=lambda f: (keys[f].kind != Kind.FILE, -len(keys[f].places)))
                table, finder = file.table, self.finder
                yield (
                    file,
                    link(table.path, table.sheet, keys[file], finder, table.columns.get("frame")),
                )
                del waiting[file]
                if self.finder is not finder:
                    waiting = {file: self._chooser(file) for file in waiting}
                advance(1)

    def _chooser(self, file: TableFile) -> KeyChooser:
        table, columns = file.table, file.keys or file.table.free
        return KeyChooser(table.path, table.sheet, self.finder, columns, named=bool(file.keys))

    def _describe(self, file: TableFile, join: Join) -> _Described:
        """Make one entry for each image, and give the images their masks and metadata."""
        table, key, new_labels = file.table, join.key, self._options.new_labels
        table.others = _metadata_columns(file, join)
        masks = self._mask_files(file, join)
        described = []
        for lines, images in join.links:
            table.check_one_subject(lines, len(images))
            entries = [
                table.entry(line, line[1][key.column], "", masks.masks(table.cell(line, "mask")))
                for line in lines
            ]
            lesions = merged(table.path, entries, new_labels) if not file.is_metadata else entries
            if len(lesions) > 1 and not file.is_metadata:
                described += [(entry, self._lesion(images, entry)) for entry in lesions]
            else:
                described += [(entry, images) for entry in lesions]
        _set_metadata(file, described)
        if file.is_metadata and key.kind == Kind.FOLDER:
            self._label_folders(file, described)
        if key.kind != Kind.FILE and not file.is_metadata:
            self.shared_keys.append(key.name)
        roles = ", ".join(filter(None, [f"key = {join.describe()}", table.describe()]))
        roles += f", split = {file.split} (by its name)" if file.split else ""
        self._note(f"{file.name}: {roles}; metadata: {listing(table.others)}")
        rows = counted(len(table.sheet.rows) - len(join.lost), "row")
        found = counted(sum(len(images) for _, images in join.links), "image")
        lost = join.describe_lost() if join.lost else "0 rows found no image"
        for note in (f"{file.name}: joined {rows} to {found}; {lost}", *table.remarks()):
            self._note(note)
        if "mask" in table.columns:
            self._set_masks(join, described)
        return described

    def _label_folders(self, file: TableFile, described: _Described) -> None:
        """A table of patients or series labels a source that gets no labels in any other way."""
        usual = columns_named(file.table.sheet.header, ",".join(USUAL_COLUMNS["label"]))
        is_settled = self._options.labels or self._options.label_column is not None
        if usual and not is_settled and not any(row["label"] for row in self.finder.rows):
            name = file.table.sheet.header[usual[0]]
            self._note(f"{file.name}: label = {name}, as the images have no other")
            for entry, images in described:
                for row in images:
                    row["label"] = row["label"] or tidy(entry.metadata.get(name) or "") or None

    def _mask_files(self, file: TableFile, join: Join) -> Files:
        spare: list[str] = []
        if "mask" in file.table.columns:
            used = {row["path"] for _, images in join.links for row in images}
            files = (path for row in self.finder.rows for path in (row["path"], *row["masks"]))
            spare = [path for path in files if path not in used]
        return Files(self.finder.base, self._headers.reader, spare)

    def _lesion(self, images: list[Row], entry: Entry) -> list[Row]:
        base = self.finder.base
        return [row | {"image_id": lesion_id(row["image_id"], entry.masks, base)} for row in images]

    def _set_masks(self, join: Join, described: _Described) -> None:
        """A file with several lesions gives way to them, and a mask is no image."""
        masks = {mask for entry, _ in described for mask in entry.masks}
        linked = {id(row) for _, images in join.links for row in images}
        rows = [r for r in self.finder.rows if id(r) not in linked and r["path"] not in masks]
        for entry, images in described:
            for row in images:
                row["masks"] = list(entry.masks) or row["masks"]
            rows += images
        self._headers.do_not_store(masks)
        self.finder = self.finder.among(rows)

    def _chosen(self, tables: list[_Joined], role: str) -> list[_Joined]:
        """Where tables give the same images a role by different columns, the usual name wins."""
        usual = [*map(column_key, USUAL_COLUMNS[role]), *FURTHER_NAMES]
        names = {id(one): column_key(name) for one in tables if (name := one.column(role))}
        offers = [one for one in tables if id(one) in names]
        if len(set(names.values())) < 2:
            return offers
        chosen: list[_Joined] = []
        taken: dict[int, _Joined] = {}
        for one in sorted(offers, key=lambda t: [*usual, names[id(t)]].index(names[id(t)])):
            rows = [id(row) for _, images in one.described for row in images]
            rivals = (taken[row] for row in rows if row in taken)
            if rival := next((r for r in rivals if names[id(r)] != names[id(one)]), None):
                self._note(
                    f"The {role} is from {rival.column(role)} in {rival.file.name}, not from "
                    f"{one.column(role)} in {one.file.name}; --{role}-column can choose"
                )
            else:
                chosen.append(one)
                taken |= dict.fromkeys(rows, one)
        return chosen

    def _set_groups(self, tables: list[_Joined]) -> None:
        for one in self._chosen(tables, "group"):
            for entry, images in one.described:
                for row in images if entry.group_id else ():
                    _check_same(one.file, row, "group", row["group_id"], entry.group_id)
                    row["group_id"] = row["group_id"] or entry.group_id

    def _set_splits(self, tables: list[_Joined]) -> None:
        splits: dict[int, str] = {}
        moved = 0
        for one in self._chosen(tables, "split"):
            for entry, images in one.described:
                if split := split_name(entry.split or one.file.split or ""):
                    for row in images:
                        _check_same(one.file, row, "split", splits.get(id(row)), split)
                        moved += row["split"] not in (None, split)
                        row["split"] = splits[id(row)] = split
        if moved:
            self._note(f"The tables move {counted(moved, 'image')} out of the source's own split")

    def _set_labels(self, tables: list[_Joined]) -> None:
        chosen = self._chosen(tables, "label")
        labelled: dict[int, Row] = {}
        for one in chosen:
            for entry, images in one.described:
                for row in images:
                    if id(row) in labelled and (
                        earlier := _findings(row["label"], row["concepts"])
                    ):
                        now = _findings(entry.label, entry.concepts)
                        _check_same(one.file, row, "label", earlier, now)
                        continue
                    row["label"], row["concepts"] = (
                        entry.label and tidy(entry.label),
                        entry.concepts,
                    )
                    labelled[id(row)] = row
        for one in tables:
            if not any(one is other for other in chosen):
                _keep_labels_as_metadata(one)
        if any(row["concepts"] is not None for row in labelled.values()):
            # A test table may happen to have one finding in each row.
            has_lists = any(
                t.file.table.labels and t.file.table.labels.are_concepts for t in chosen
            )
            for row in labelled.values():
                row["concepts"] = as_concepts(row["label"], row["concepts"])
                row["label"] = None if has_lists else row["label"]
        if tables:
            self._report(chosen, tables)

    def _report(self, chosen: list[_Joined], tables: list[_Joined]) -> None:
        found = {id(r) for one in chosen or tables for _, rows in one.described for r in rows}
        without = [row["image_id"] for row in self.finder.rows if id(row) not in found]
        such = f", such as {without[0]}" if without else ""
        self._note(
            f"{len(without):,} of {counted(len(self.finder.rows), 'image')} found no row{such}"
        )
        if not chosen and self._options.label_column is None:
            self._note("No column of the tables has a usual name for labels; give --label-column")


def _metadata_columns(file: TableFile, join: Join) -> dict[str, int]:
    """The groups stay, as another table may use them. A file's name or one label need not."""
    table = file.table
    columns = dict(table.others)
    if "group" in table.columns:
        columns[table.sheet.header[table.columns["group"]]] = table.columns["group"]
    dropped = [join.key.column] if join.key.kind == Kind.FILE else []
    if table.labels and len(table.labels.positions) == 1:
        dropped += table.labels.positions
    return {
        name: at for name, at in sorted(columns.items(), key=lambda c: c[1]) if at not in dropped
    }


def _set_metadata(file: TableFile, described: _Described) -> None:
    spellings = {n for _, images in described for row in images for n, _ in row["metadata"]}
    known = {column_key(name): name for name in sorted(spellings)}
    names = {name: known.get(column_key(name), name) for name in file.table.others}
    for entry, images in described:
        for row in images:
            values = dict(row["metadata"])
            for name, value in entry.metadata.items():
                earlier = values.get(names[name])
                if file.is_metadata:
                    _check_same(file, row, names[name], earlier, value)
                if earlier and value and whole(earlier) != whole(value):
                    values[f"{name} ({file.name})"] = value
                else:
                    values[names[name]] = earlier or value
            row["metadata"] = list(values.items())


def _keep_labels_as_metadata(one: _Joined) -> None:
    labels = one.file.table.labels
    if labels and len(labels.positions) == 1:
        for entry, images in one.described:
            pair = (
                labels.description,
                "|".join(as_concepts(entry.label, entry.concepts) or ()) or None,
            )
            for row in images:
                row["metadata"] = list(dict([*row["metadata"], pair]).items())


def _findings(label: str | None, concepts: tuple[str, ...] | None) -> str:
    return "|".join(sorted(map(label_key, as_concepts(label, concepts) or ())))


def _check_same(file: TableFile, row: Row, name: str, earlier: Any, value: Any) -> None:
    if earlier and value and earlier != value and whole(fold(earlier)) != whole(fold(value)):
        raise LexiscopeError(
            f"{file.table.path}: for {row['image_id']}, the {name} is {earlier!r} elsewhere and "
            f"{value!r} here; correct one of them"
        )
