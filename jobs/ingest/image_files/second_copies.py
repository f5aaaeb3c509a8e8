"""Finding a tree that holds its images twice, as many downloads do."""

from collections import Counter, defaultdict
from itertools import pairwise

from lexiscope.jobs.ingest.image_files import folder_names
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_pairing import spread
from lexiscope.store.common.errors import LexiscopeError

_MIN_SHARE = 0.25  # of the files; a few repeated ones are for `audit`

_Twins = tuple[str, str]


def case_twins(root: str, pictures: list[str], headers: Headers) -> set[str]:
    """`Part_1/a.jpg` and an equal `part_1/a.jpg` are one file, once unpacked on Windows."""
    twins = _twins({picture: picture.lower() for picture in pictures})
    twins = [(a, b) for a, b in twins if a.rpartition("/")[2] == b.rpartition("/")[2]]
    if len(twins) < _MIN_SHARE * len(pictures) or not twins:
        return set()
    copies: set[str] = set()
    with headers.reporter.progress("Comparing files", len(twins)) as advance:
        for pair in twins:
            copies.update(pair[1:] if _are_equal(root, pair, headers) else ())
            advance(1)
    return copies


def refuse_second_copy(root: str, pictures: list[str], headers: Headers) -> None:
    keys = {picture: _key(f"{root}/{picture}") for picture in pictures}
    twins = [pair for pair in _twins(keys) if _may_be_copy(pair)]
    if len(twins) < _MIN_SHARE * len(pictures) or not twins:
        return
    samples = spread(twins)
    equal = [pair for pair in samples if _are_equal(root, pair, headers)]
    if len(equal) <= len(samples) / 2:
        return
    # Of the folders that have every image, the highest with the fewest files.
    top, fix, fewest = equal[0][1], None, len(keys) - 1
    while top := top.rpartition("/")[0]:
        inside = [key for picture, key in keys.items() if picture.startswith(f"{top}/")]
        if len(keys) - len(twins) <= len(inside) <= fewest and set(inside) == set(keys.values()):
            fix, fewest = {"source": f"{root}/{top}"}, len(inside)
    raise LexiscopeError(
        f"{root} holds a second copy of its images, such as {equal[0][1]} of {equal[0][0]}, so "
        "each would count twice; give a folder that holds them once as the source, or take one "
        "copy away",
        fix=fix,
    )


def _key(path: str) -> str:
    """The file's name, with that of its folder."""
    return "/".join(path.rsplit("/", 2)[1:])


def _twins(keys: dict[str, str]) -> list[_Twins]:
    """Of the files with one key, those whose paths end most alike. The less deep one is first."""
    uses, alike = Counter(keys.values()), defaultdict(list)
    for picture, key in keys.items():
        if uses[key] > 1:
            alike[key].append(picture)
    twins = []
    for some in alike.values():
        pairs = list(pairwise(sorted(some, key=lambda picture: picture[::-1])))
        shared = [a.count("/") - len(_tops((a, b))[0]) for a, b in pairs]
        most = max(shared)
        twins += [pair for pair, count in zip(pairs, shared, strict=True) if count == most]
    return [(a, b) if (a.count("/"), a) < (b.count("/"), b) else (b, a) for a, b in twins]


def _tops(pair: _Twins) -> tuple[list[str], list[str]]:
    """The two folders below which the paths agree."""
    first, second = (picture.split("/") for picture in pair)
    while first and second and first[-1] == second[-1]:
        first, second = first[:-1], second[:-1]
    return first, second


def _may_be_copy(pair: _Twins) -> bool:
    """Splits and patients often name their files alike. If those are equal too, `audit` says so."""
    first, second = _tops(pair)
    return len(first) != len(second) or not any(
        folder_names.split_in(name) or folder_names.is_subject(name) for name in second[-1:]
    )


def _are_equal(root: str, pair: _Twins, headers: Headers) -> bool:
    try:
        return len({headers.reader.read(f"{root}/{name}") for name in pair}) == 1
    except OSError:
        return False  # as an image it gets a failure, with the cause
