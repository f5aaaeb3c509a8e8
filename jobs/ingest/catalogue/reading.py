"""Reading a source of any kind into checked catalogue rows."""

import posixpath
from collections import Counter
from dataclasses import replace

from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.jobs.ingest.frames import with_frames
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.groups import fill_groups, group_by_pattern
from lexiscope.jobs.ingest.joining.metadata import attach_metadata, read_metadata
from lexiscope.jobs.ingest.listing import Entry, Listing
from lexiscope.jobs.ingest.options import DEFAULT_MARGIN, SourceOptions
from lexiscope.jobs.ingest.sources.folder import list_folder
from lexiscope.jobs.ingest.sources.manifest import list_manifest
from lexiscope.jobs.ingest.sources.tar import list_shards
from lexiscope.jobs.ingest.tables.cells import UNSTORABLE
from lexiscope.jobs.ingest.tables.sheet import SHEET_ENDINGS, check_readable_workbook
from lexiscope.jobs.ingest.vectors.files import is_clip_retrieval_folder, list_vector_file
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import split_name, tidy
from lexiscope.store.tables import NO_FILE

MAX_NAME_CHARACTERS = 4096
_FOR_MANIFESTS = {"root", "sheet", "path_column", "mask_column", "frame_column"}
_FOR_FIELDS = {"id_column", "label_column", "split_column", "group_column"}


def locate_source(source: str) -> str:
    """The absolute path that identifies a source."""
    if "://" in source and not paths.is_remote(source):
        raise UsageError(f"a source is on disk or at s3://, unlike {source}")
    located = paths.absolute(source)
    if not paths.exists(located):
        raise LexiscopeError(f"the source {source} does not exist or cannot be reached")
    return located


def read_source(
    source: str, options: SourceOptions, headers: Headers, *, pads_masks: bool
) -> list[Row]:
    margin = DEFAULT_MARGIN if options.margin is None else options.margin
    if options.group_pattern and options.group_column:
        raise UsageError('groups come from --group-pattern or --group-column; give the other as ""')
    # A --metadata file may be what has the column of groups.
    tables = read_metadata(options)
    elsewhere = options.group_column and any(table.group is not None for table in tables)
    own = replace(options, group_column="") if elsewhere else options
    found, base = _list(source, own, headers)
    _check_texts(source, found.entries)
    found = with_frames(found, headers)
    for note in found.notes:
        headers.reporter.note(note)
    if not found.entries:
        raise LexiscopeError(f"the source {source} holds no images; nothing was changed")
    _check_ids(source, found.entries)

    rows = _rows(source, found.entries, options, margin, pads_masks)
    if options.group_pattern:
        group_by_pattern(rows, options.group_pattern, base)
    attach_metadata(rows, tables, headers.reporter)
    fill_groups(rows, options, headers)
    return rows


def _list(source: str, options: SourceOptions, headers: Headers) -> tuple[Listing, str]:
    """The source's images, and the folder from which their paths start."""

    def refuse(names: set[str], kind: str) -> None:
        for name in sorted(name for name in names if options.given().get(name)):
            meant_for = "a folder" if name == "layout" else "a manifest"
            option = name.replace("_", "-")
            raise UsageError(f"--{option} is for {meant_for}, and {source} is {kind}")

    ending, (folder, name) = paths.ending(source), posixpath.split(source)
    if options.vectors_only is not None or is_clip_retrieval_folder(source):
        refuse({"layout"}, "a table of vectors")
        return list_vector_file(source, options, headers.reader), options.root_folder or folder
    if paths.is_folder(source):
        refuse(_FOR_MANIFESTS, "a folder")
        found = list_folder(source, options, headers)
        if not any(headers.reader.split(entry.path)[1] for entry in found.entries[:1]):
            refuse(_FOR_FIELDS, "a folder")
        return found, source
    if ending == ".tar":
        refuse(_FOR_MANIFESTS, "a tar file")
        found = list_shards(folder, [name], options, headers)
        entries = [replace(e, image_id=e.image_id.removeprefix(f"{name}/")) for e in found.entries]
        return Listing(entries, found.notes), source
    if ending == ".npz":
        from lexiscope.jobs.ingest.sources.npz import list_arrays

        refuse(_FOR_MANIFESTS | _FOR_FIELDS | {"layout"}, "an .npz file")
        return list_arrays(source, headers), source
    check_readable_workbook(source)
    if ending not in SHEET_ENDINGS:
        packed = ending in (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip", ".7z")
        raise LexiscopeError(
            f"{source} is not a folder, a manifest ({listing(SHEET_ENDINGS)}), a .tar or an .npz"
            + ("; unpack it first" if packed else "")
        )
    refuse({"layout"}, "a manifest")
    return list_manifest(source, options, headers.reader), options.root_folder or folder


def _rows(
    source: str, entries: list[Entry], options: SourceOptions, margin: int, pads_masks: bool
) -> list[Row]:
    # These also hold for a source whose folders or file names stand in for columns.
    if options.split_column == "":
        entries = [replace(entry, split=None) for entry in entries]
    if options.label_column == "":
        entries = [replace(entry, label=None) for entry in entries]
    if options.mask_column == "":
        entries = [replace(entry, masks=()) for entry in entries]
    splits = {written: split_name(written or "") or None for written in {e.split for e in entries}}
    labels = {written: tidy(written or "") or None for written in {e.label for e in entries}}
    split, own_splits = split_name(options.split or ""), set(filter(None, splits.values()))
    if split and own_splits - {split}:
        raise LexiscopeError(
            f"{source} has splits of its own ({listing(sorted(own_splits))}), which --split "
            f'{split} would overwrite; leave the option out, or add --split-column ""'
        )
    return [
        {
            "image_id": entry.image_id,
            "source": source,
            "path": entry.path,
            "masks": list(entry.masks),
            "margin": margin if entry.masks else 0,
            "frame": entry.frame,
            "pad": (pads_masks if entry.masks else options.pad) or None,
            "label": labels[entry.label],
            "split": split or splits[entry.split],
            "group_id": entry.group_id,
            "metadata": list(entry.metadata.items()),
            "fingerprint": entry.vector_hash and NO_FILE,
            "content_hash": entry.content_hash or entry.vector_hash,
            "input_hash": entry.vector_hash,
        }
        for entry in entries
    ]


def _check_ids(source: str, entries: list[Entry]) -> None:
    repeated = [name for name, n in Counter(entry.image_id for entry in entries).items() if n > 1]
    if repeated:
        raise LexiscopeError(
            f"{source} gives several rows the same id ({listing(repeated)}); remove the repeats, "
            "or name a column of unique ids with --id-column"
        )


def _check_texts(source: str, entries: list[Entry]) -> None:
    for entry in entries:
        names = (entry.image_id, entry.path, entry.label, entry.split, entry.group_id, *entry.masks)
        joined = "".join(filter(None, names))
        if not joined.isprintable() and UNSTORABLE.search(joined):
            raise LexiscopeError(f"the name {entry.path!a} is not UTF-8; rename it")
        for name in names if len(joined) > MAX_NAME_CHARACTERS else ():
            if name and len(name) > MAX_NAME_CHARACTERS:
                raise LexiscopeError(
                    f"{source}: {name[:40]!r}… is past the limit of {MAX_NAME_CHARACTERS:,} "
                    "characters for an id, path, label, split or group"
                )
