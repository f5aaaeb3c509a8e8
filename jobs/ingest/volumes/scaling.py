"""One black and one white for all the slices of a volume."""

from lexiscope.jobs.images.bit_depth import Window, window_ends
from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.volumes.measuring import Measurements
from lexiscope.jobs.ingest.volumes.options import centre_and_width
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import counted


def set_windows(
    kept: list[Row],
    volumes: list[list[Row]],
    options: SourceOptions,
    headers: Headers,
    measurements: Measurements,
) -> None:
    """`volumes` have all their slices, so that --slices changes no picture."""
    if options.window:
        _set_ct_window(kept, str(options.window), headers)
    # A NIfTI file holds its whole volume, so its decoder finds the range.
    wanting = {r["volume"] for r in kept if r.get("volume") and not r.get("window")}
    series = [v for v in volumes if v[0]["volume"] in wanting and headers[v[0]["path"]].is_dicom]
    own = [{headers[row["path"]].window for row in slices} for slices in series]
    shared = {at: windows.pop() for at, windows in enumerate(own) if len(windows) == 1}
    # Reading the middle slice is nearly always enough to trust the files' own window.
    windows = {at: (ends[0], ends[1]) for at, ends in shared.items() if ends}
    middles = measurements.grey_ranges([[_middle(series[at])] for at in windows])
    trusted = {at for at, ends in zip(windows, middles, strict=True) if _shows(windows[at], ends)}
    # A curve, which all the files have, is left to the decoder.
    doubtful = [at for at in range(len(series)) if at not in trusted and shared.get(at) != ()]
    for at, ends in zip(
        doubtful, measurements.grey_ranges([series[at] for at in doubtful]), strict=True
    ):
        if ends and not (at in windows and _shows(windows[at], ends)):
            windows[at] = ends
    for at, window in windows.items():
        for row in series[at]:
            row["window"] = list(window)


def _set_ct_window(rows: list[Row], name: str, headers: Headers) -> None:
    of_ct = [row for row in rows if headers[row["path"]].may_be_ct]
    if not of_ct:
        raise UsageError(
            "--window is for CT in DICOM or NIfTI files, and this source has none; give "
            '--window ""',
            fix={"window": ""},
        )
    window = list(window_ends(*centre_and_width(name)))
    for row in of_ct:
        row["window"] = window
    others = len(rows) - len(of_ct)
    but = f", but not on the {others:,} that are no CT slices" if others else ""
    headers.reporter.note(f"Window: {name}, on {counted(len(of_ct), 'image')}{but}")


def _middle(slices: list[Row]) -> Row:
    return sorted(slices, key=lambda row: row["slice"])[len(slices) // 2]


def _shows(window: Window, values: Window | None) -> bool:
    return values is not None and max(window[0], values[0]) < min(window[1], values[1])
