"""The API's arguments, in the forms that the analyses take."""

import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from lexiscope.jobs.models.names import stored_name
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.names import split_name
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot

if TYPE_CHECKING:
    from lexiscope.queries.classify.draws import Shots
    from lexiscope.queries.classify.options import StudyOptions
    from lexiscope.queries.classify.trials import Effort

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike] | None
Names = str | Sequence[str] | None
Counts = int | str | Iterable[int | str]


class ImageOptions(TypedDict, total=False):
    """Which images a study uses, named as on the command line."""

    positive: str | None
    train_split: str
    test_split: str
    test_dataset: str | None
    separate_groups: bool
    ignore_labels: Sequence[str] | None
    seed: int
    replace: bool


class FittingOptions(ImageOptions, total=False):
    phrases: int | None
    sensitivity: float | None
    specificity: float | None


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def absolute_paths(paths: Paths) -> list[str] | None:
    if paths is None:
        return None
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return list(dict.fromkeys(str(Path(path).expanduser().absolute()) for path in given))


def words(names: Names) -> list[str]:
    """Of a list, or of text with commas."""
    found = (word.strip().lower() for item in listed(names) for word in item.split(","))
    return list(dict.fromkeys(found))


def split_names(names: Names) -> list[str]:
    return list(dict.fromkeys(map(split_name, listed(names))))


def stored_model(snapshot: Snapshot, model: str | None) -> str | None:
    return model and (stored_name(model, stored_models(snapshot)) or model)


def one_count(shots: Counts) -> "Shots":
    from lexiscope.queries.classify.draws import parse_shots

    count, *others = parse_shots(shots)
    if others:
        raise UsageError(f"--shots takes one number here, or 'all', not {shots!r}")
    return count


def effort(shots: Counts | None, runs: int, bootstrap: int) -> "Effort":
    from lexiscope.queries.classify.draws import parse_shots
    from lexiscope.queries.classify.trials import Effort

    counts = None if shots is None else parse_shots(shots)
    return Effort(counts, operator.index(runs), operator.index(bootstrap))


def study_options(
    snapshot: Snapshot,
    dataset: str,
    sets: Names,
    methods: Names,
    model: str | None,
    options: ImageOptions,
    *,
    pool: bool = False,
) -> "StudyOptions":
    from lexiscope.queries.classify.options import StudyOptions

    given: dict[str, Any] = {**options, "ignore_labels": listed(options.get("ignore_labels"))}
    chosen = stored_model(snapshot, model)
    return StudyOptions(dataset, listed(sets), words(methods), model=chosen, pool=pool, **given)
