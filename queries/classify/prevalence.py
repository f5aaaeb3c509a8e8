"""How common each class is where a classifier is to be used."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any

import numpy as np

from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.common.errors import UsageError, listing, unknown
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Names, Option, as_text, listed

_ROUNDING = 0.011  # by which shares such as 0.33 may miss a sum of 1
_POSITIVE = ""

Shares = float | Names | Mapping[str, float]


def _parse(given: Any) -> dict[str, float]:
    """By class. A share with no class is that of the positive one."""
    if isinstance(given, Mapping):
        pairs = [(as_text(name), share) for name, share in given.items()]
    else:
        pairs = [as_text(one).rpartition("=")[::2] for one in listed(given)]
    shares = {}
    for name, written in pairs:
        try:
            share = float(written if isinstance(written, str | Real) else "")
        except ValueError:
            share = 0
        if not 0 < share < 1:
            raise UsageError(
                f"--prevalence takes a share above 0 and below 1, such as 0.1 or benign=0.9, not "
                f"{written!r}"
            )
        shares[fold(name)] = share
    if len(shares) < len(pairs):
        raise UsageError("--prevalence gives one class two shares; give each class once")
    return shares


Prevalence = Annotated[
    Shares | None,
    Option(
        "How common the positive class is where the classifier will be used, such as 0.1. With "
        "more classes, give CLASS=SHARE for each; one may be left out.",
        "SHARE",
        parse=_parse,
    ),
]


def class_shares(given: Shares | None, classes: list[str]) -> Floats | None:
    if not given:
        return None
    names, shares = list(map(fold, classes)), np.zeros(len(classes))
    for name, share in _parse(given).items():
        if name == _POSITIVE and len(classes) > 2:
            raise UsageError(f"give --prevalence CLASS=SHARE for each of: {listing(classes)}")
        if name not in (*names, _POSITIVE):
            raise unknown("class", name, classes)
        shares[names.index(name) if name else 0] = share
    if (shares == 0).sum() == 1:
        shares[shares == 0] = 1 - shares.sum()
    if shares.min() <= 0 or abs(shares.sum() - 1) > _ROUNDING:
        raise UsageError(f"--prevalence needs shares that add up to 1, for: {listing(classes)}")
    exact: Floats = shares / shares.sum()
    return exact


def prevalence_columns(shares: Floats | None, classes: list[str]) -> Row:
    """What a result's probabilities assume."""
    if shares is None:
        return {"prevalence": None, "class_shares": None}
    positive = float(shares[0]) if len(classes) == 2 else None
    return {"prevalence": positive, "class_shares": list(zip(classes, shares, strict=True))}
