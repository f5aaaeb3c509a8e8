"""The values of --window and --slices."""

import math
import re
from typing import Any

from lexiscope.store.common.errors import UsageError, listing

# The centre and the width, in Hounsfield units.
WINDOWS = {"lung": (-600, 1500), "bone": (400, 1800), "soft-tissue": (40, 400), "brain": (40, 80)}
SLICES = ("all", "masked", "largest", "middle")


def centre_and_width(window: str) -> tuple[float, float]:
    if window in WINDOWS:
        return WINDOWS[window]
    try:
        centre, width = map(float, window.replace("\N{MINUS SIGN}", "-").split(","))
    except ValueError:
        centre = width = math.nan
    if not (math.isfinite(centre + width) and width > 1):
        raise UsageError(
            f"--window takes {listing(WINDOWS)}, or CENTRE,WIDTH such as -600,1500 with a width "
            f"above 1, not {window!r}"
        )
    return centre, width


def window_name(given: Any) -> str:
    """One spelling for each window."""
    text = given if isinstance(given, str) else ",".join(map(str, given))
    if not text:
        return text
    numbers = centre_and_width(re.sub(r"(?<=[a-z])[ _]", "-", text.strip().lower()))
    named = (name for name, usual in WINDOWS.items() if usual == numbers)
    return next(named, "{:.10g},{:.10g}".format(*numbers))


def slice_choice(given: str) -> str:
    if given and given not in SLICES:
        raise UsageError(f"unknown slices {given!r}; choose from: {listing(SLICES)}")
    return given
