"""Parquet with the images inside, as Hugging Face publishes it: one file, or a folder of shards."""

import posixpath
from collections import Counter, defaultdict
from dataclasses import replace

from lexiscope.jobs.ingest.exports.image_paths import top_folder
from lexiscope.jobs.ingest.exports.listings import Record, list_records
from lexiscope.jobs.ingest.exports.parquet_shards import (
    SHARD_NAME,
    Shard,
    count_images,
    split_of_shard,
)
from lexiscope.jobs.ingest.image_files.contents import has_image_ending, unpacked_names
from lexiscope.jobs.ingest.image_files.folder_names import split_of_folder
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS
from lexiscope.jobs.ingest.tables.records import is_text, opened_parquet
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.containers import MAX_MEMBERS
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import counted


def _list_parquet(source: str, options: SourceOptions, headers: Headers) -> Listing:
    is_folder = paths.is_folder(source)
    root = source if is_folder else top_folder(source)
    names = unpacked_names(root) if is_folder else [source.removeprefix(f"{root}/")]
    files = [name for name in names if paths.ending(name) == ".parquet" or not is_folder]
    counts = {file: count for file in files if (count := count_images(f"{root}/{file}", options))}
    if not counts:
        raise LexiscopeError(f"{source} has no Parquet column with images inside")
    if sum(counts.values()) > MAX_MEMBERS:
        raise LexiscopeError(f"{source} has more than the limit of {MAX_MEMBERS:,} images")
    _check_one_version(root, list(counts))
    records: list[Record] = []
    label, mask = options.label_column, None  # a test split may have neither
    with headers.reporter.progress("Listing shards", len(counts)) as advance:
        for name in counts:
            with opened_parquet(f"{root}/{name}") as file:
                shard = Shard(root, name, file, options)
                records += shard.records()
            label, mask = shard.only_class_column() if label is None else label, mask or shard.mask
            advance(1)
    notes = [f"Parquet: {counted(len(counts), 'file')}, with the images in {shard.image!r}"]
    if shard.unused:
        notes.append(f"Skipped these columns of files: {listing(shard.unused)}")
    if skipped := [name for name in files if name not in counts]:
        notes.append(f"Skipped Parquet files without images: {listing(skipped)}")
    notes += (f"The source has {some}" for some in _missing_shards(files) if is_folder)
    options = replace(options, label_column=label, mask_column=mask or "")
    found = list_records(source, root, records, options, headers)
    return replace(found, notes=[*notes, *found.notes])


def _check_one_version(root: str, shards: list[str]) -> None:
    """A repository may hold the same images in several forms, such as `full/` and `mini/`."""
    versions = defaultdict(set)
    for name in shards:
        above = (folder for folder in name.split("/")[:-1] if not split_of_folder(folder))
        versions[split_of_shard(name)].add("/".join(above))
    for split, folders in versions.items():
        if split and len(folders) > 1:
            raise LexiscopeError(
                f"{root} has a split {split!r} in each of {listing(sorted(folders))}, which may "
                "hold the same images; give one of those folders as the source",
                fix={"source": f"{root}/{max(folders, key=lambda f: f in ('data', 'full'))}"},
            )


def _missing_shards(shards: list[str]) -> list[str]:
    found = (SHARD_NAME.match(posixpath.basename(name)) for name in shards)
    counts = Counter((one[1], int(one[2])) for one in found if one)
    return [
        f"only {count:,} of the {total:,} files of {split!r}"
        for (split, total), count in counts.items()
        if count < total
    ]


def _is_export(source: str, names: list[str], options: SourceOptions) -> bool:
    if options.root or options.layout:
        return False
    if not names:
        is_parquet = paths.ending(source) == ".parquet"
        return (
            is_parquet and count_images(source, options) > 0 and not _is_manifest(source, options)
        )
    # A repository may have a few figures too.
    files = [name for name in names if paths.ending(name) == ".parquet"]
    loose, inside = sum(map(has_image_ending, names if files else ())), 0
    for name in files:
        try:
            inside += count_images(f"{source}/{name}", options)
        except LexiscopeError:
            if not loose or SHARD_NAME.match(posixpath.basename(name)):
                raise
        if inside > loose:
            for missing in _missing_shards(files):
                raise LexiscopeError(
                    f"{source} has {missing}; download the others, or give --read-as parquet to "
                    "add only these",
                    fix={"read_as": "parquet"},
                )
            return True
    return False


def _is_manifest(path: str, options: SourceOptions) -> bool:
    """Whether it also names files that are there, so that its bytes may be only thumbnails."""
    keys = set(map(column_key, filter(None, [options.path_column, *USUAL_COLUMNS["path"]])))
    with opened_parquet(path) as file:
        columns = [
            f.name for f in file.schema_arrow if column_key(f.name) in keys and is_text(f.type)
        ]
        (first,) = next(file.iter_batches(1, columns=columns)).to_pylist() or [{}]
    return any(paths.is_file(paths.join(options.root_for(path), str(v))) for v in first.values())


SOURCE = SourceKind(
    name="Parquet with the images inside",
    list_images=_list_parquet,
    read_as="parquet",
    is_export=_is_export,
    priority=14,
    options=tuple(f"{role}_column" for role in USUAL_COLUMNS),
)
