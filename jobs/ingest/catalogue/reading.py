"""Turning what a source lists into checked and complete entries."""

from collections import Counter
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_folders import attach_masks
from lexiscope.jobs.ingest.joining.findings import spread_concepts
from lexiscope.jobs.ingest.joining.groups import fill_groups, group_by_pattern
from lexiscope.jobs.ingest.joining.table_files import left_for_source, read_table_files
from lexiscope.jobs.ingest.joining.table_joins import join_tables
from lexiscope.jobs.ingest.options import DEFAULT_MARGIN, SourceOptions
from lexiscope.jobs.ingest.sources import Entry, list_source
from lexiscope.jobs.ingest.tables.cells import MAX_NAME_CHARACTERS, UNSTORABLE
from lexiscope.jobs.ingest.tables.sheet import is_table
from lexiscope.jobs.ingest.volumes.folders import expand_folders
from lexiscope.jobs.ingest.volumes.slices import arrange_volumes
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import split_name, tidy
from lexiscope.store.common.reporting import counted


def read_source(
    source: str, options: SourceOptions, headers: Headers, *, pads_masks: bool
) -> list[Entry]:
    if options.group_pattern and options.group_column:
        raise UsageError(
            'give --group-pattern or --group-column, not both; to clear a stored one, give ""',
            fix={"group_pattern": ""},
        )
    tables = read_table_files(source, options)
    found = list_source(source, left_for_source(source, tables, options), headers)
    _check_texts(source, found.entries)
    for note in found.notes:
        headers.reporter.note(note)
    entries = attach_masks(expand_folders(found.entries, headers), options, headers)
    entries = _expand_frames(entries, headers)
    if not entries:
        raise LexiscopeError(f"the source {source} holds no images; nothing was changed")
    _check_ids(source, entries)

    base = found.root or source
    _tidy(entries, options)
    spread_concepts(entries)
    if options.group_pattern:
        group_by_pattern(entries, options.group_pattern, base)
    has_folders = any(entry.patient_folder for entry in entries)
    folders = {entry.path: entry.patient_folder for entry in entries if has_folders}
    entries, keys = join_tables(entries, base, tables, options, headers)
    _set_split(source, entries, options)
    _set_framing(entries, options, pads_masks)
    entries = arrange_volumes(entries, source, options, headers)
    fill_groups(entries, source, options, headers, folders, keys)
    return entries


def _expand_frames(entries: list[Entry], headers: Headers) -> list[Entry]:
    """A file of several frames is several images, and a DICOM segmentation is none."""
    headers.inspect(entry.path for entry in entries if not entry.vector_hash)
    others = [entry for entry in entries if entry.frame or headers[entry.path].frames != 1]
    if not others:
        return entries
    stacks = [e for e in others if e.frame is None and headers[e.path].frames > 1]
    for (path, _), rows in Counter((entry.path, entry.masks) for entry in stacks).items():
        if rows > 1:
            raise LexiscopeError(
                f"{path} has {headers[path].frames:,} frames and {rows:,} rows, but the rows do "
                "not say which frame they mean; name the column of frames with --frame-column"
            )
    if stacks:
        frames = sum(headers[entry.path].frames for entry in stacks)
        headers.reporter.note(f"Frames: {frames:,} images from {counted(len(stacks), 'file')}")
    if segmentations := [entry for entry in others if not headers[entry.path].frames]:
        headers.do_not_store(entry.path for entry in segmentations)
        names = listing(entry.image_id for entry in segmentations)
        headers.reporter.note(f"Skipped segmentations, which are masks and not images: {names}")
    return [frame for entry in entries for frame in _frames(entry, headers[entry.path].frames)]


def _frames(entry: Entry, count: int) -> list[Entry]:
    if count == 1:
        # The only frame of a file is that file, and must share its vector.
        return [replace(entry, frame=None) if entry.frame == 1 else entry]
    if entry.frame and count:
        return [entry]
    return [replace(entry, image_id=f"{entry.image_id}#{n}", frame=n) for n in range(1, count + 1)]


def _tidy(entries: list[Entry], options: SourceOptions) -> None:
    # An empty name also drops the splits, labels or masks that come from folder and file names.
    used = {role: vars(options)[f"{role}_column"] != "" for role in ("split", "label", "mask")}
    splits = {s: split_name(s or "") or None for s in {e.split for e in entries} if used["split"]}
    labels = {s: s and tidy(s) for s in {e.label for e in entries} if used["label"]}
    for entry in entries:
        entry.split, entry.label = splits.get(entry.split), labels.get(entry.label)
        entry.concepts = entry.concepts if used["label"] else None
        entry.masks = entry.masks if used["mask"] else ()


def _set_split(source: str, rows: list[Entry], options: SourceOptions) -> None:
    if not (split := split_name(options.split or "")):
        return
    if (listed := {row.split for row in rows if row.split}) - {split}:
        raise LexiscopeError(
            f"{source} already has splits ({listing(sorted(listed))}), which --split {split} would "
            'overwrite; leave out --split, or add --split-column "" to ignore them',
            fix={"split": None},
        )
    for row in rows:
        row.split = split


def _set_framing(rows: list[Entry], options: SourceOptions, pads_masks: bool) -> None:
    margin = DEFAULT_MARGIN if options.margin is None else options.margin
    for row in rows:
        row.margin = margin if row.masks else 0
        row.pad = (pads_masks if row.masks else options.pad) or None


def _check_ids(source: str, entries: list[Entry]) -> None:
    repeated = [name for name, n in Counter(entry.image_id for entry in entries).items() if n > 1]
    if repeated:
        raise LexiscopeError(
            f"{source} gives several rows the same id ({listing(repeated)}); remove the repeats, "
            'or name a column of unique ids with --id-column ("" for the paths)',
            fix={"id_column": ""}
            if is_table(source) and len({e.path for e in entries}) == len(entries)
            else {},
        )


def _check_texts(source: str, entries: list[Entry]) -> None:
    for entry in entries:
        names = (entry.image_id, entry.path, entry.label, entry.split, entry.group_id, *entry.masks)
        joined = "".join(filter(None, names))
        if not joined.isprintable() and UNSTORABLE.search(joined):
            raise LexiscopeError(f"the name {entry.path!a} is not UTF-8; rename the file")
        for name in names if len(joined) > MAX_NAME_CHARACTERS else ():
            if name and len(name) > MAX_NAME_CHARACTERS:
                raise LexiscopeError(
                    f"{source}: {name[:40]!r}… is longer than the limit of {MAX_NAME_CHARACTERS:,} "
                    "characters for an id, path, label, split or group"
                )
