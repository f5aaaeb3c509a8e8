"""Tar files as a source: WebDataset shards, or a tree of images that was packed into one."""

import posixpath
from dataclasses import replace

from lexiscope.jobs.ingest.image_files.contents import find_pictures, skipped_files, without_clutter
from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.trees import list_tree
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import cell_text, column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, named_columns
from lexiscope.jobs.ingest.tables.records import check_cell, json_record
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, split_name
from lexiscope.store.common.reporting import counted

_SIDECARS = (".cls", ".json", ".txt")
_ROLES = ("id", "label", "split", "group")
# These options name a field of the samples' sidecar files.
FIELD_OPTIONS = tuple(f"{role}_column" for role in _ROLES)

_Fields = dict[str, str]


def _list_tar(source: str, options: SourceOptions, headers: Headers) -> Listing:
    folder, name = posixpath.split(source)
    found = list_shards(folder, [name], options, headers)
    entries = [replace(e, image_id=e.image_id.removeprefix(f"{name}/")) for e in found.entries]
    return Listing(entries, found.notes)


def list_shards(root: str, shards: list[str], options: SourceOptions, headers: Headers) -> Listing:
    """An image's id is its path from `root`, which leads through its shard."""
    pictures: list[str] = []
    others: list[str] = []
    samples: dict[str, _Fields] = {}
    with headers.reporter.progress("Listing shards", len(shards)) as advance:
        for shard in shards:
            index = headers.reader.index(f"{root}/{shard}")
            names = [f"{shard}/{name}" for name in without_clutter(index)]
            found = find_pictures(root, names, headers)
            headers.inspect(f"{root}/{name}" for name in found)  # while this shard's index is kept
            rest = set(names).difference(found)
            for picture in found:
                sidecars = [n for end in _SIDECARS if (n := _sample_key(picture) + end) in rest]
                if sidecars:
                    samples[picture] = _read_fields(root, sidecars, headers.reader)
            used = {_sample_key(picture) + end for picture in found for end in _SIDECARS}
            pictures += found
            others += rest - used
            advance(1)

    columns = _assign_fields(list(dict.fromkeys(n for s in samples.values() for n in s)), options)
    has_classes = options.has_class_folders and bool(options.layout or "label" not in columns)
    tree = list_tree(
        root,
        pictures,
        options.layout,
        headers,
        _containers(shards, pictures),
        has_classes=has_classes,
    )
    entries = [_with_fields(e, samples.get(e.image_id, {}), columns) for e in tree.entries]
    roles = ", ".join(f"{role} = {name}" for role, name in columns.items())
    notes = [counted(len(shards), "shard") + (f"; fields: {roles}" if roles else "")]
    return Listing(entries, [*notes, *tree.notes, *skipped_files(root, others)])


def _containers(shards: list[str], pictures: list[str]) -> set[str]:
    """The shards, and a folder that holds all of one, as `tar cf scans.tar scans` makes."""
    containers = set(shards)
    if len(shards) == 1:
        inside = [name.removeprefix(f"{shards[0]}/").split("/") for name in pictures]
        (top, *others) = {parts[0] for parts in inside} or [""]
        if not others and split_name(top) not in USUAL_SPLITS:
            containers.add(f"{shards[0]}/{top}")
    return containers


def _sample_key(name: str) -> str:
    """WebDataset's rule: a sample's files agree up to the first dot of their names."""
    folder, _, file = name.rpartition("/")
    return f"{folder}/{file.partition('.')[0]}"


def _read_fields(root: str, sidecars: list[str], reader: Reader) -> _Fields:
    fields: _Fields = {}
    for name in sidecars:
        where, kind = f"{root}/{name}", name.rpartition(".")[2]
        content = reader.read(where)
        if kind == "json":
            fields |= {key: cell_text(value) for key, value in json_record(where, content).items()}
        else:
            fields[kind] = content.decode("utf-8-sig", "surrogateescape").strip()
        for text in (*fields, *fields.values()):
            check_cell(where, text)
    return fields


def _assign_fields(names: list[str], options: SourceOptions) -> dict[str, str]:
    by_key = {column_key(name): name for name in names}
    columns: dict[str, str] = {}
    for role, given in named_columns(options).items():
        if role not in _ROLES or given == "":
            continue
        if given and column_key(given) not in by_key:
            raise LexiscopeError(f"no sample has a field {given!r}; choose from: {listing(names)}")
        # A sample's `id` is often that of the study or report that it came from.
        usual = () if role == "id" else USUAL_COLUMNS[role] + (("cls",) if role == "label" else ())
        for key in map(column_key, [given] if given else usual):
            if key in by_key:
                columns.setdefault(role, by_key[key])
    return columns


def _with_fields(entry: Entry, fields: _Fields, columns: dict[str, str]) -> Entry:
    def value(role: str) -> str | None:
        return fields.get(columns.get(role, "")) or None

    shard = next(name for name in entry.image_id.split("/") if name.lower().endswith(".tar"))
    return replace(
        entry,
        image_id=value("id") or entry.image_id,
        label=value("label") or entry.label,
        split=value("split") or entry.split or split_in(shard),
        group_id=value("group") or entry.group_id,
        metadata={k: text or None for k, text in fields.items() if k not in columns.values()},
    )


SOURCE = SourceKind(
    name="a tar file",
    list_images=_list_tar,
    recognises=lambda source, _: paths.ending(source) == ".tar" and paths.is_file(source),
    priority=2,  # it is also a folder, but one whose samples have fields
    options=("layout", *FIELD_OPTIONS),
)
