"""Finding the volumes among a source's images, and numbering their slices."""

import re
from collections import defaultdict

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.volumes.cases import is_nifti
from lexiscope.jobs.ingest.volumes.measurements import Measurements
from lexiscope.jobs.ingest.volumes.slice_choice import choose_slices
from lexiscope.jobs.ingest.volumes.windows import set_windows
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import counted


def arrange_volumes(
    rows: list[Entry], source: str, options: SourceOptions, headers: Headers
) -> list[Entry]:
    """Give each slice its volume, number and display. Return the rows that --slices keeps."""
    volumes = _find_volumes(rows, headers)
    series = [name for name, slices in volumes.items() if headers[slices[0].path].is_dicom]
    if series and not headers.joins_series(source, options):
        headers.reporter.note(
            "This dataset was added before DICOM series were read as volumes, so their slices stay "
            "single images; to change that, and embed them again, give --slices all"
        )
        for name in series:
            del volumes[name]
    if options.frame_column and (files := list(filter(is_nifti, volumes))):
        _check_frame_order(files, headers)
    for slices in volumes.values():
        _number_slices(slices, headers)
    if volumes:
        count = sum(map(len, volumes.values()))
        headers.reporter.note(f"Volumes: {len(volumes):,}, with {counted(count, 'slice')}")
    elif not (options.window or options.slices):
        return rows
    measurements = Measurements(source, headers)
    kept = choose_slices(rows, list(volumes.values()), options, headers, measurements)
    set_windows(kept, list(volumes.values()), options, headers, measurements)
    return kept


def _find_volumes(rows: list[Entry], headers: Headers) -> dict[str, list[Entry]]:
    """By a DICOM series' hash, or a NIfTI file's path. A volume has slices in several places."""
    found = defaultdict(list)
    for row in rows:
        if (header := headers[row.path]).series_hash or header.positions:
            found[header.series_hash or row.path].append(row)
    return {name: slices for name, slices in found.items() if len(_places(slices, headers)) > 1}


def _check_frame_order(files: list[str], headers: Headers) -> None:
    """A table would count a NIfTI file's slices as they are stored, and not as they are turned."""
    from lexiscope.jobs.images.nifti.parsing import read_grid
    from lexiscope.jobs.images.nifti.slices import Slicing

    for path in files:
        with headers.reader.opened(path) as stream:
            if Slicing.of(read_grid(stream)).axes[0] != (2, False):
                raise LexiscopeError(
                    f"--frame-column is unclear for {path}, whose slices are stored in another "
                    "order than they are shown; save it in RAS orientation, and count from the feet"
                )


_Place = tuple[float, tuple[str | int, ...]]


def _places_in(path: str, headers: Headers) -> list[_Place]:
    """Of a file's frames. A slice that does not say where it lies is ordered by its name."""
    if positions := headers[path].positions:
        return [(round(position, 2), ()) for position in positions]
    parts = re.split(r"(\d{1,18})", path)
    return [(0, tuple(int(part) if at % 2 else part for at, part in enumerate(parts)))]


def _places(slices: list[Entry], headers: Headers) -> set[_Place]:
    files = {row.path for row in slices}
    return {place for path in files for place in _places_in(path, headers)}


def _number_slices(slices: list[Entry], headers: Headers) -> None:
    """Images at one place, such as the echoes or times of an MR scan, share a number."""
    numbers = {place: at for at, place in enumerate(sorted(_places(slices, headers)), start=1)}
    places = {path: _places_in(path, headers) for path in {row.path for row in slices}}
    for row in slices:
        header, own, index = headers[row.path], places[row.path], (row.frame or 1) - 1
        row.volume = header.series_hash or row.file_id
        # A manifest may name a frame that the file lacks, which `embed` reports.
        row.slice = numbers[own[min(index, len(own) - 1)]]
        row.orientation = header.orientation
