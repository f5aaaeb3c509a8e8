"""What `add` must know of slices' pixels. They are decoded again only when their files change."""

import math
from contextlib import closing
from itertools import islice
from typing import Literal

from lexiscope.jobs.images.bit_depth import Window
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.loader import ImageInput, Loader
from lexiscope.jobs.images.pool import DecodeTask, Outcome, decode_all
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.store.runs import digest

_Output = Literal["marked area", "grey range"]
# A number for each slice, with None where its mask cannot be read; or the two ends of a range.
_Measured = list[float | None]


class Measurements:
    """Each method is given volumes, or parts of them, and answers for each in turn."""

    def __init__(self, source: str, headers: Headers) -> None:
        self._headers = headers
        self._stored = headers.stored_measurements(source)

    def marked_areas(self, volumes: list[list[Entry]]) -> list[_Measured]:
        return self._measure(volumes, "marked area", "Reading masks")

    def grey_ranges(self, volumes: list[list[Entry]]) -> list[Window | None]:
        """None if no slice can be read."""
        ranges = self._measure(volumes, "grey range", "Measuring grey ranges")
        return [(ends[0] or 0.0, ends[1] or 0.0) if ends else None for ends in ranges]

    def _measure(self, volumes: list[list[Entry]], output: _Output, doing: str) -> list[_Measured]:
        inputs = [[_input(row, output) for row in slices] for slices in volumes]
        with Loader() as loader:
            loader.prefetch_stamps(path for some in inputs for one in some for path in one.files)
            keys = [digest(output, some, _stamps(some, loader)) for some in inputs]
        found = {key: self._stored[key] for key in keys if key in self._stored}
        unsure = set()
        if stale := {key: some for key, some in zip(keys, inputs, strict=True) if key not in found}:
            tasks = [DecodeTask(one, "", 0) for some in stale.values() for one in some]
            with (
                self._headers.reporter.progress(doing, len(tasks)) as advance,
                closing(decode_all(tasks, Request(output))) as decoded,
            ):
                for key, some in stale.items():
                    outcomes = [outcome for _, outcome in islice(decoded, len(some))]
                    found[key] = _areas(outcomes) if output == "marked area" else _range(outcomes)
                    if any(isinstance(one, ImageFault) and one.transient for one in outcomes):
                        self._headers.read_again_next_time()
                        unsure.add(key)
                    advance(len(some))
        for key, some in zip(keys, inputs, strict=True):
            if key not in unsure:
                self._headers.measurements[key] = some[0].path, found[key]
        return [found[key] for key in keys]


def _input(row: Entry, output: _Output) -> ImageInput:
    return ImageInput(row.path, tuple(row.masks) * (output == "marked area"), 0, row.frame)


def _stamps(inputs: list[ImageInput], loader: Loader) -> list[str]:
    stamps = []
    for path in dict.fromkeys(path for one in inputs for path in one.files):
        try:
            stamps.append(loader.settled_fingerprint(ImageInput(path, (), 0)))
        except ImageFault as fault:
            stamps.append(fault.reason)
    return stamps


def _areas(outcomes: list[Outcome]) -> _Measured:
    return [None if isinstance(one, ImageFault) else one.features.area for one in outcomes]


def _range(outcomes: list[Outcome]) -> _Measured:
    ranges = [
        one.pixels.view(float).tolist() for one in outcomes if not isinstance(one, ImageFault)
    ]
    low = min((low for low, _ in ranges), default=math.inf)
    return [low, max(high for _, high in ranges)] if math.isfinite(low) else []
