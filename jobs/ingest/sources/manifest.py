"""Manifests: a table with a row for each image, or for each box or reader."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.findings import lesion_id, merged
from lexiscope.jobs.ingest.joining.keys import Key, KeyChooser, Kind
from lexiscope.jobs.ingest.joining.links import Join, link
from lexiscope.jobs.ingest.joining.matching import ImageFinder, loosely, prefix_and_number
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind, list_source
from lexiscope.jobs.ingest.tables.cells import Grid, column_key
from lexiscope.jobs.ingest.tables.columns import NAMES_A_PATIENT, USUAL_COLUMNS, columns_named
from lexiscope.jobs.ingest.tables.entries import Files, Table, read_table
from lexiscope.jobs.ingest.tables.reshaping import widened
from lexiscope.jobs.ingest.tables.sheet import SHEET_ENDINGS, is_table, read_grids, read_sheet
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import file_stem
from lexiscope.store.common.reporting import counted

_PATHS_TRIED = 100


def list_manifest(
    manifest: str, options: SourceOptions, reader: Reader, grids: list[Grid] | None = None
) -> Listing:
    """With the paths as they are written."""
    table = _table(manifest, options, grids)
    if "path" not in table.columns:
        raise _no_paths(table, options)
    return _listing(table, options, _as_written(table, options, reader))


def find_manifest(
    manifest: str, options: SourceOptions, headers: Headers, grids: list[Grid] | None = None
) -> Listing:
    """An image that is not where its path says is looked for at any depth under the root."""
    table, reader = _table(manifest, options, grids), headers.reader
    root = options.root_for(manifest)
    there, lost = _there_and_lost(table, root, reader)
    found = _images_below(root, there, table, headers) if lost else []
    finder = ImageFinder([Entry(entry.image_id, entry.path) for entry in found], root, loosely)
    sought = table.taking(lost)
    key = _key(sought, finder, options) if found else None
    join = key and link(manifest, sought.sheet, key, finder, None)
    used = {row.path for _, images in join.links for row in images} if join else set()
    if lost:  # the next `add` must look again
        headers.forget(entry.path for entry in found if entry.path not in used)
    if not join:
        if "path" not in table.columns:
            raise _no_paths(table, options)
        rows, count = _as_written(table, options, reader), len(table.sheet)
        return _listing(table, options, headers.reporter.each("Reading rows", rows, count))
    spare = (path for e in found for path in (e.path, *e.masks) if path not in used)
    entries = list(_as_found(sought, join, Files(root, reader, spare)))
    notes = [f"Found {counted(len(used), 'file')} under {root} by {join.describe()}"]
    if there:  # then a row with no image is a file that is missing, and becomes a failure
        entries += _as_written(
            table.taking([*there, *(lost[at] for at in join.lost)]), options, reader
        )
    else:
        notes += [f"Left out, as there is {join.describe_lost()}"] if join.lost else []
        if unused := len(found) - len(used):
            notes.append(f"Left out {counted(unused, 'image')} with no row")
    return _listing(table, options, entries, notes)


@without_collector()
def _table(manifest: str, options: SourceOptions, grids: list[Grid] | None) -> Table:
    names = (options.path_column,) if options.path_column else USUAL_COLUMNS["path"]
    keys = set(map(column_key, names))
    grids = grids or read_grids(manifest, options.sheet)
    cells = (cell for grid in grids for _, cells in grid.first_rows for cell in cells)
    if options.path_column or any(column_key(cell) in keys for cell in cells):
        needed = f"column {names[0]!r} (--path-column names the column of image files)"
        sheet = read_sheet(manifest, lambda cell: column_key(cell) in keys, needed, grids)
    else:
        sheet = read_table(manifest, options, grids)
    if options.labels and not columns_named(sheet.header, options.id_column):
        options = replace(options, id_column=options.id_column and None)  # it names their key
    if not columns_named(sheet.header, options.label_column):
        sheet = widened(sheet) or sheet
    return Table(manifest, sheet, options)


def _no_paths(table: Table, options: SourceOptions) -> LexiscopeError:
    return LexiscopeError(
        f"{table.path} has no column 'path' (--path-column names the column of image files), and "
        f"no other column matches the images under {options.root_for(table.path)} (--root names "
        f"their folder); its columns are: {listing(filter(None, table.sheet.header))}"
    )


def _there_and_lost(table: Table, root: str, reader: Reader) -> tuple[Sequence[int], Sequence[int]]:
    """The rows' positions. Where some paths are right, only a bare name can be elsewhere."""
    rows, files = range(len(table.sheet)), Files(root, reader)
    if "path" not in table.columns:
        return [], rows

    def exists(written: str) -> bool:
        path = files.locate(written)
        return reader.exists(path) or paths.is_folder(path)

    names = table.sheet.values(table.columns["path"])
    if not any(map(exists, names[:: max(1, len(names) // _PATHS_TRIED)])):
        return [], rows
    bare = [name for name in names if "/" not in name and "\\" not in name]
    reader.prefetch_stamps(map(files.locate, bare if paths.is_remote(root) else ()))
    if not (lost := {name for name in bare if not exists(name)}):
        return rows, []
    cells = table.sheet.columns[table.columns["path"]]
    return [at for at in rows if cells[at] not in lost], [at for at in rows if cells[at] in lost]


def _images_below(root: str, there: Sequence[int], table: Table, headers: Headers) -> list[Entry]:
    try:
        if not paths.is_folder(root):
            return []
        entries = list_source(root, SourceOptions(layout="unlabelled"), headers).entries
    except OSError:
        return []
    except LexiscopeError as error:  # for a manifest, the folder to give is the root
        error.fix = {"root": error.fix["source"]} if "source" in error.fix else {}
        raise
    # A folder that repeats the names of files that are there holds old copies or thumbnails.
    stems = set(map(file_stem, table.taking(there).cells("path")))
    copies = {posixpath.dirname(e.path) for e in entries if stems and file_stem(e.path) in stems}
    return [entry for entry in entries if posixpath.dirname(entry.path) not in copies]


def _key(table: Table, finder: ImageFinder, options: SourceOptions) -> Key | None:
    sheet = table.sheet
    if "path" in table.columns:
        return KeyChooser(table.path, sheet, finder, [table.columns["path"]], named=True).best()
    named = columns_named(sheet.header, options.id_column)
    return KeyChooser(table.path, sheet, finder, named or table.free, named=bool(named)).best()


def _as_written(table: Table, options: SourceOptions, reader: Reader) -> Iterator[Entry]:
    files = Files(options.root_for(table.path), reader)
    located, masks = map(files.locate, table.cells("path")), map(files.masks, table.cells("mask"))
    return table.entries(table.written_ids(), located, masks)


def _as_found(table: Table, join: Join, files: Files) -> Iterator[Entry]:
    """An id is kept if it stands for one file. Otherwise it is the file's path under the root."""
    key = join.key
    is_own = "id" in table.columns and key.kind == Kind.FILE
    is_own &= not key.is_ambiguous or key.column != table.columns.get("id")
    positions, found = [], []
    for rows, images in join.links:
        table.check_one_subject(rows, len(images))
        positions += [at for at in rows for _ in images]
        found += images * len(rows)
    table = table.taking(positions)
    ids = table.written_ids() if is_own else [image.image_id for image in found]
    masks = map(files.masks, table.cells("mask"))
    return table.entries(ids, (image.path for image in found), masks)


@without_collector()
def _listing(
    table: Table, options: SourceOptions, described: Iterable[Entry], notes: Iterable[str] = ()
) -> Listing:
    root, new_labels = options.root_for(table.path), options.new_labels
    rows = list(described)
    repeated = {name for name, uses in Counter(e.image_id for e in rows).items() if uses > 1}
    by_image = defaultdict(list)
    for entry in (entry for entry in rows if entry.image_id in repeated):
        by_image[entry.image_id, entry.path].append(entry)
    entries = []
    for entry in rows:
        if entry.image_id not in repeated:
            entries.append(entry)
        elif same := by_image.pop((entry.image_id, entry.path), None):
            lesions = merged(table.path, same, new_labels)
            for lesion in lesions if len(lesions) > 1 and "id" not in table.columns else ():
                lesion.image_id = lesion_id(lesion.image_id, lesion.masks, root)
            entries += lesions
    _set_patient_folders(entries, root)
    notes = [*table.notes(), *notes]
    if len(entries) < len(rows):
        notes.append(
            f"Some images have several rows: {len(rows):,} rows for {len(entries):,} images"
        )
    return Listing(entries, notes, root)


def _set_patient_folders(entries: list[Entry], root: str) -> None:
    folders = {entry.path.rpartition("/")[0] for entry in entries}
    patients = {folder: _patient_in(folder.removeprefix(root)) for folder in folders}
    for entry in entries if len(set(patients.values()) - {None}) > 1 else ():
        entry.patient_folder = patients[entry.path.rpartition("/")[0]]


def _patient_in(folders: str) -> str | None:
    """Such as `patient00017` or `sub-01`. `p1` may be a part."""
    for name in reversed(folders.split("/")):
        prefix, _ = prefix_and_number(name)
        if NAMES_A_PATIENT.fullmatch(prefix) and len(name) > len("p10"):
            return name
    return None


SOURCE = SourceKind(
    name="a manifest",
    list_images=find_manifest,
    endings=SHEET_ENDINGS,
    recognises=lambda source, _: is_table(source),
    options=("root", "sheet", *(f"{role}_column" for role in USUAL_COLUMNS)),
)
