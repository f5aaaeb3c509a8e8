"""Joining the files of --labels and --metadata to a source's images."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, repeat

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.findings import lesion_id, merged
from lexiscope.jobs.ingest.joining.keys import KeyChooser, Kind
from lexiscope.jobs.ingest.joining.links import Join, link
from lexiscope.jobs.ingest.joining.matching import ImageFinder, loosely
from lexiscope.jobs.ingest.joining.split_lists import apply_split_lists
from lexiscope.jobs.ingest.joining.table_files import TableFile
from lexiscope.jobs.ingest.joining.table_roles import Joined, Said, check_same, set_roles
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key, whole
from lexiscope.jobs.ingest.tables.entries import Files
from lexiscope.jobs.ingest.tables.label_columns import labels_by_name
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import counted


@without_collector()
def join_tables(
    rows: list[Entry], base: str, files: list[TableFile], options: SourceOptions, headers: Headers
) -> tuple[list[Entry], list[str]]:
    """Return the images, and the columns by which one row of labels found several files."""
    joiner = _Joiner(ImageFinder(rows, base, loosely, headers), options, headers)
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

    def join(self, files: list[TableFile]) -> None:
        files = [self._keyed(file) for file in files]
        self._take_labels_from_metadata(files)
        tables: dict[TableFile, Joined] = {}
        for file, join in self._joins(files):
            described = self._describe(file, join)
            if "mask" in file.table.columns:
                self._set_masks(file, join, described, list(tables.values()))
            tables[file] = Joined(file, described)
        set_roles(
            self.finder.rows,
            [tables[file] for file in files],
            self._options,
            self._headers.reporter,
        )

    def _keyed(self, file: TableFile) -> TableFile:
        if file.wide and not self._chooser(file).best():
            wide = replace(file, table=file.wide)
            return wide if self._chooser(wide).best() else file
        return file

    def _take_labels_from_metadata(self, files: list[TableFile]) -> None:
        """Only where nothing else gives any."""
        name, rows = self._options.label_column, self.finder.rows
        if not self._options.labels and not any(row.label or row.concepts for row in rows):
            for table in (file.table for file in files):
                table.labels = labels_by_name(table.path, table.sheet, name, is_named=bool(name))

    def _joins(self, files: list[TableFile]) -> Iterator[tuple[TableFile, Join]]:
        """The finest key goes first, so that a table can use the columns of any finer one."""
        waiting = {file: self._chooser(file) for file in files}
        while waiting:
            keys = {file: key for file, chooser in waiting.items() if (key := chooser.best())}
            if not keys:
                raise next(iter(waiting.values())).no_key(self.finder.rows[0].image_id)
            file = min(keys, key=lambda f: (keys[f].kind != Kind.FILE, -len(keys[f].places)))
            table, finder = file.table, self.finder
            frame = table.columns.get("frame")
            yield file, link(table.path, table.sheet, keys[file], finder, frame)
            del waiting[file]
            if self.finder is not finder:
                waiting = {file: self._chooser(file) for file in waiting}

    def _chooser(self, file: TableFile) -> KeyChooser:
        table, columns = file.table, file.keys or file.table.free
        return KeyChooser(table.path, table.sheet, self.finder, columns, named=bool(file.keys))

    def _describe(self, file: TableFile, join: Join) -> list[Said]:
        """Give the images their metadata, and return what else the table says of them."""
        table, key, new_labels = file.table, join.key, self._options.new_labels
        table.others = _metadata_columns(file, join)
        names = _metadata_names(file, join)
        linked = table.taking([line for lines, _ in join.links for line in lines])
        masks = map(self._mask_files(file, join).masks, linked.cells("mask"))
        rows = linked.entries(linked.sheet.columns[key.column], repeat(""), masks)
        described = []
        links = self._headers.reporter.each(f"Joining {file.name}", join.links, len(join.links))
        for lines, images in links:
            table.check_one_subject(lines, len(images))
            entries = list(islice(rows, len(lines)))
            if not file.is_metadata:
                entries = merged(table.path, entries, new_labels)
            for e in entries:
                own = images if len(entries) == 1 or file.is_metadata else self._lesion(images, e)
                described.append(Said(own, e.masks, e.label, e.concepts, e.split, e.group_id))
                for row in own:
                    row.metadata = _joined_metadata(file, row, e.metadata, names)
        if key.kind != Kind.FILE and (table.labels or not file.is_metadata):
            self.shared_keys.append(key.name)
        for note in _notes(file, join):
            self._headers.reporter.note(note)
        return described

    def _mask_files(self, file: TableFile, join: Join) -> Files:
        spare: list[str] = []
        if "mask" in file.table.columns:
            used = {row.path for _, images in join.links for row in images}
            files = (path for row in self.finder.rows for path in (row.path, *row.masks))
            spare = [path for path in files if path not in used]
        return Files(self.finder.base, self._headers.reader, spare)

    def _lesion(self, images: list[Entry], entry: Entry) -> list[Entry]:
        base = self.finder.base
        return [replace(row, image_id=lesion_id(row.image_id, entry.masks, base)) for row in images]

    def _set_masks(
        self, file: TableFile, join: Join, described: list[Said], earlier: list[Joined]
    ) -> None:
        """A file with several lesions gives way to them, and a mask is no image."""
        masks = {mask for said in described for mask in said.masks}
        linked = {row for _, images in join.links for row in images}
        rows = [r for r in self.finder.rows if r not in linked and r.path not in masks]
        lesions: dict[tuple[str, int | None], list[Entry]] = {}
        for said in described:
            for row in said.images:
                if any("mask" in one.file.table.columns for one in earlier):
                    check_same(file, row, "mask", "&".join(row.masks), "&".join(said.masks))
                row.masks = said.masks or row.masks
                lesions.setdefault((row.path, row.frame), []).append(row)
            rows += said.images

        def now(row: Entry) -> list[Entry]:
            return lesions[row.path, row.frame] if row in linked else [row]

        for one in earlier:
            one.described = [
                s._replace(images=[*chain(*map(now, s.images))]) for s in one.described
            ]
        self._headers.do_not_store(masks)
        self.finder = self.finder.among(rows)


def _notes(file: TableFile, join: Join) -> Iterator[str]:
    table = file.table
    split = f"split = {file.split} (by its name)" if file.split else ""
    roles = ", ".join(filter(None, [f"key = {join.describe()}", table.describe(), split]))
    yield f"{file.name}: {roles}; metadata: {listing(table.others)}"
    rows = counted(len(table.sheet) - len(join.lost), "row")
    found = counted(sum(len(images) for _, images in join.links), "image")
    lost = join.describe_lost() if join.lost else "0 rows found no image"
    yield f"{file.name}: joined {rows} to {found}; {lost}"
    yield from table.remarks()


def _metadata_columns(file: TableFile, join: Join) -> dict[str, int]:
    """The groups stay, as another table may use them. A file's name or one label need not."""
    table = file.table
    columns = dict(table.others)
    if "group" in table.columns:
        columns[table.sheet.header[table.columns["group"]]] = table.columns["group"]
    dropped = [join.key.column] if join.key.kind == Kind.FILE else []
    if table.labels and len(table.labels.positions) == 1 and not file.is_metadata:
        dropped += table.labels.positions
    return {
        name: at for name, at in sorted(columns.items(), key=lambda c: c[1]) if at not in dropped
    }


def _metadata_names(file: TableFile, join: Join) -> dict[str, str]:
    """For the table's columns that the images already have in another spelling, that spelling."""
    spellings = {name for _, images in join.links for row in images for name in row.metadata}
    known = {column_key(name): name for name in sorted(spellings)}
    return {n: own for n in file.table.others if (own := known.get(column_key(n), n)) != n}


def _joined_metadata(
    file: TableFile, row: Entry, metadata: dict[str, str | None], names: dict[str, str]
) -> dict[str, str | None]:
    if not row.metadata and not names:
        return metadata
    values = dict(row.metadata)
    for name, value in metadata.items():
        earlier = values.get(known := names.get(name, name))
        if file.is_metadata:
            check_same(file, row, known, earlier, value)
        if earlier and value and earlier != value and whole(earlier) != whole(value):
            values[f"{name} ({file.name})"] = value
        else:
            values[known] = earlier or value
    return values
