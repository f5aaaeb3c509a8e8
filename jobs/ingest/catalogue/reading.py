"""Turning what a source lists into checked rows of the catalogue."""

from collections import Counter
from dataclasses import replace

from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.annotations import attach_metadata, read_metadata
from lexiscope.jobs.ingest.joining.groups import fill_groups, group_by_pattern
from lexiscope.jobs.ingest.options import DEFAULT_MARGIN, SourceOptions, renamings
from lexiscope.jobs.ingest.sources import Entry, list_source
from lexiscope.jobs.ingest.tables.cells import UNSTORABLE
from lexiscope.jobs.ingest.volumes.arranging import arrange_volumes
from lexiscope.jobs.ingest.volumes.folders import expand_folders
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing, unknown
from lexiscope.store.common.names import fold, split_name, tidy
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.tables import NO_FILE

MAX_NAME_CHARACTERS = 4096
ORIGINAL_LABEL = "original_label"


def read_source(
    source: str, options: SourceOptions, headers: Headers, *, pads_masks: bool
) -> list[Row]:
    if options.group_pattern and options.group_column:
        raise UsageError(
            'give --group-pattern or --group-column, not both; to clear a stored one, give ""',
            fix={"group_pattern": ""},
        )
    tables = read_metadata(options)
    # The column of groups may be in a --metadata file, and then the source need not have it.
    in_metadata = options.group_column and any(table.group is not None for table in tables)
    found = list_source(
        source, replace(options, group_column="") if in_metadata else options, headers
    )
    _check_texts(source, found.entries)
    for note in found.notes:
        headers.reporter.note(note)
    entries = _expand_frames(expand_folders(found.entries, headers), headers)
    if not entries:
        raise LexiscopeError(f"the source {source} holds no images; nothing was changed")
    _check_ids(source, entries)

    rows = _rows(source, entries, options, pads_masks)
    if options.group_pattern:
        group_by_pattern(rows, options.group_pattern, found.root or source)
    attach_metadata(rows, tables, headers.reporter)
    rows = arrange_volumes(rows, source, options, headers)
    fill_groups(rows, options, headers, {e.path: e.patient_folder for e in entries})
    return rows


def choose_labels(
    rows: list[Row], options: SourceOptions, previous: SourceOptions, reporter: Reporter
) -> tuple[list[Row], set[str]]:
    """Apply --relabel and --ignore-label. Return the rows that stay, and the ids of the others."""
    if not options.relabel and not options.ignore_labels:
        return rows, set()
    renamed = {fold(old): tidy(new) for old, new in renamings(options.relabel or {}).items()}
    ignored = set(map(fold, options.ignore_labels or ()))
    labels = {row["label"] for row in rows} - {None}
    # A class may vanish from a source in time, but a new option that names no class is a mistake.
    known = set(map(fold, [*labels, *(previous.relabel or ()), *(previous.ignore_labels or ())]))
    for name in [*renamed.keys() - known, *ignored - known - set(map(fold, renamed.values()))]:
        raise unknown("label", name, labels)

    kept, left_out = [], set()
    for row in rows:
        old = row["label"] or ""
        new = renamed.get(fold(old), old)
        if ignored & {fold(old), fold(new)}:
            left_out.add(row["image_id"])
            continue
        if renamed:
            row["metadata"] = list((dict(row["metadata"]) | {ORIGINAL_LABEL: old or None}).items())
            row["label"] = new or None
        kept.append(row)
    if left_out:
        reporter.note(f"Left out by label: {counted(len(left_out), 'image')}")
    return kept, left_out


def _expand_frames(entries: list[Entry], headers: Headers) -> list[Entry]:
    """A file of several frames is several images, and a DICOM segmentation is none."""
    headers.inspect(entry.path for entry in entries if not entry.vector_hash)
    stacks = [e for e in entries if e.frame is None and headers[e.path].frames > 1]
    for (path, _), rows in Counter((entry.path, entry.masks) for entry in stacks).items():
        if rows > 1:
            raise LexiscopeError(
                f"{path} has {headers[path].frames:,} frames and {rows:,} rows, but the rows do "
                "not say which frame they mean; name the column of frames with --frame-column"
            )
    if stacks:
        frames = sum(headers[entry.path].frames for entry in stacks)
        headers.reporter.note(f"Frames: {frames:,} images from {counted(len(stacks), 'file')}")
    if segmentations := [entry for entry in entries if not headers[entry.path].frames]:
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


def _rows(source: str, entries: list[Entry], options: SourceOptions, pads_masks: bool) -> list[Row]:
    # An empty name also drops the splits, labels or masks that come from folder and file names.
    used = {role: vars(options)[f"{role}_column"] != "" for role in ("split", "label", "mask")}
    splits = {s: split_name(s or "") or None for s in {e.split for e in entries} if used["split"]}
    labels = {s: tidy(s or "") or None for s in {e.label for e in entries} if used["label"]}
    if not used["mask"]:
        entries = [replace(entry, masks=()) for entry in entries]
    split, listed_splits = split_name(options.split or ""), set(filter(None, splits.values()))
    if split and listed_splits - {split}:
        raise LexiscopeError(
            f"{source} already has splits ({listing(sorted(listed_splits))}), which --split "
            f'{split} would overwrite; leave out --split, or add --split-column "" to ignore them',
            fix={"split": None},
        )
    margin = DEFAULT_MARGIN if options.margin is None else options.margin
    return [
        {
            "image_id": entry.image_id,
            "source": source,
            "path": entry.path,
            "masks": list(entry.masks),
            "margin": margin if entry.masks else 0,
            "frame": entry.frame,
            "pad": (pads_masks if entry.masks else options.pad) or None,
            "label": labels.get(entry.label),
            "concepts": entry.concepts,
            "split": split or splits.get(entry.split),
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
            raise LexiscopeError(f"the name {entry.path!a} is not UTF-8; rename the file")
        for name in names if len(joined) > MAX_NAME_CHARACTERS else ():
            if name and len(name) > MAX_NAME_CHARACTERS:
                raise LexiscopeError(
                    f"{source}: {name[:40]!r}… is longer than the limit of {MAX_NAME_CHARACTERS:,} "
                    "characters for an id, path, label, split or group"
                )
