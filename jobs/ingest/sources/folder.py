"""A folder of images, of zip files or of tar shards, on disk or on S3."""

import shlex

from lexiscope.jobs.ingest.image_files.contents import (
    file_names,
    find_pictures,
    skipped_files,
    with_zips,
)
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_folders import outside_masks
from lexiscope.jobs.ingest.image_files.trees import list_tree
from lexiscope.jobs.ingest.image_files.unused_tables import likely_labels, with_other_splits
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind
from lexiscope.jobs.ingest.sources.tar import FIELD_OPTIONS, list_shards
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing


def _list_folder(root: str, options: SourceOptions, headers: Headers) -> Listing:
    names = with_zips(root, file_names(root), only_zips=options.read_as == "zips")
    pictures = find_pictures(root, names, headers)
    shards = [name for name in names if paths.ending(name) == ".tar"]
    # Beside loose images, a tar file is most likely the download that they were unpacked from.
    if shards and not pictures:
        found, used = list_shards(root, shards, options, headers), shards
    else:
        found, used = _list_pictures(root, names, pictures, options, headers), pictures
    unused = sorted(set(names) - set(used))
    return Listing(found.entries, [*found.notes, *skipped_files(root, unused)])


def _list_pictures(
    root: str, names: list[str], pictures: list[str], options: SourceOptions, headers: Headers
) -> Listing:
    images, has_classes = outside_masks(root, pictures, options), options.has_class_folders
    tables = likely_labels(root, sorted(set(names).difference(pictures)), images, options)
    try:
        found = list_tree(root, images, options.layout, headers, has_classes=has_classes)
        SOURCE.refuse(FIELD_OPTIONS, root, options)
    except LexiscopeError as error:
        # With a table, no folder need be a class, and the options that name columns have a use.
        if tables and error.fix.keys() & {"layout", *FIELD_OPTIONS}:
            error.fix = {"labels": with_other_splits(tables)}
        raise
    if not tables:
        return found
    named = listing(table.removeprefix(f"{root}/") for table in tables)
    given = " ".join(f"--labels {shlex.quote(table)}" for table in with_other_splits(tables))
    note = (
        f"Not used, but about these images: {named}; to take the labels from such a table, add "
        f"{given}"
    )
    return Listing(found.entries, [*found.notes, note])


SOURCE = SourceKind(
    name="a folder",
    list_images=_list_folder,
    recognises=lambda source, _: paths.is_folder(source),
    priority=1,  # a folder may have a file's ending; a special kind of folder needs more than this
    options=("layout", *FIELD_OPTIONS),
)
