"""Telling that a new source is an export. The answer is stored, so it never changes unasked."""

from dataclasses import replace

from lexiscope.jobs.ingest.image_files.contents import (
    check_mostly_unpacked,
    file_names,
    has_image_ending,
    with_zips,
)
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import source_kinds
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError


def with_kind(source: str, options: SourceOptions) -> SourceOptions:
    """With --read-as set for an export, and cleared for any other source."""
    options, is_folder = replace(options, read_as=None), paths.is_folder(source)
    outside = file_names(source) if is_folder else []
    if options.vectors_only is not None or (is_folder and not outside):
        return options
    names = with_zips(source, outside)
    for kind in source_kinds():
        try:
            if kind.is_export(source, names, options):
                return SourceOptions.taken_from(options, read_as=kind.read_as)
        except LexiscopeError as error:
            if not error.fix and any(map(has_image_ending, names)):
                error.args = (f"{error}; to add the images without it, give --read-as plain",)
            raise
    check_mostly_unpacked(source, outside)
    return options
