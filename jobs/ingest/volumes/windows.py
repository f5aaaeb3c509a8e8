"""One black and one white for all the slices of a volume."""

from collections.abc import Sequence

from lexiscope.jobs.images.bit_depth import Window, window_ends
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.option_values import centre_and_width
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.volumes.measurements import Measurements
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import counted


def set_windows(
    kept: list[Entry],
    volumes: list[list[Entry]],
    options: SourceOptions,
    headers: Headers,
    measurements: Measurements,
) -> None:
    """`volumes` have all their slices, so that --slices changes no picture."""
    if options.window:
        _set_ct_window(kept, str(options.window), headers)
    # A NIfTI file holds its whole volume, so its decoder finds the range.
    wanting = {r.volume for r in kept if r.volume and not r.window}
    series = [v for v in volumes if v[0].volume in wanting and headers[v[0].path].is_dicom]
    # Reading the middle slice is nearly always enough to trust the files' own window.
    windowed = [(slices, own) for slices in series if (own := _own_window(slices, headers))]
    middles = measurements.grey_ranges([[_middle(slices)] for slices, _ in windowed])
    for (slices, own), values in zip(windowed, middles, strict=True):
        if _shows(own, values):
            _set_window(slices, own)
    # A curve that all the files have is left to the decoder.
    rest = [s for s in series if not s[0].window and _own_window(s, headers) != ()]
    for slices, values in zip(rest, measurements.grey_ranges(rest), strict=True):
        own = _own_window(slices, headers)
        _set_window(slices, own if own and _shows(own, values) else values)


def _own_window(slices: list[Entry], headers: Headers) -> Sequence[float] | None:
    """The window of the series' files, as `Place` has it, if they agree."""
    windows = {headers[row.path].window for row in slices}
    return windows.pop() if len(windows) == 1 else None


def _set_window(rows: list[Entry], window: Sequence[float] | None) -> None:
    for row in rows:
        row.window = window


def _set_ct_window(rows: list[Entry], name: str, headers: Headers) -> None:
    of_ct = [row for row in rows if headers[row.path].may_be_ct]
    if not of_ct:
        raise UsageError(
            "--window is for CT in DICOM or NIfTI files, and this source has none; give "
            '--window ""',
            fix={"window": ""},
        )
    _set_window(of_ct, window_ends(*centre_and_width(name)))
    others = len(rows) - len(of_ct)
    but = f", but not on the {others:,} that are no CT slices" if others else ""
    headers.reporter.note(f"Window: {name}, on {counted(len(of_ct), 'image')}{but}")


def _middle(slices: list[Entry]) -> Entry:
    return sorted(slices, key=lambda row: row.slice or 0)[len(slices) // 2]


def _shows(window: Sequence[float], values: Window | None) -> bool:
    return values is not None and max(window[0], values[0]) < min(window[1], values[1])
