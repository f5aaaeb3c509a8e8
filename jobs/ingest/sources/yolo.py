"""YOLO exports: a text file of boxes for each image, and the classes' names. Boxes crop nothing."""

import posixpath
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from lexiscope.jobs.ingest.exports.image_paths import Locator, shared_depth
from lexiscope.jobs.ingest.exports.listings import (
    check_one_export,
    class_folders,
    with_categories,
    with_other_images,
)
from lexiscope.jobs.ingest.image_files.contents import has_image_ending, unpacked_names
from lexiscope.jobs.ingest.image_files.folder_names import split_of_folder
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import MAX_PARALLEL_REQUESTS
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, split_name
from lexiscope.store.common.options import listed

_YAML_ENDINGS = (".yaml", ".yml")
_NAMES_FILE = re.compile(r"(.*/)?(_?classes\.txt|[^/]*\.names|_darknet\.labels)", re.IGNORECASE)
_PARALLEL_FOLDERS = re.compile(r"images?|labels?|annotations?|\.zip$", re.IGNORECASE)
# A class, and then a box or an outline in fractions of the image's sides.
_BOX = re.compile(r"(\d{1,9})(?:\.0+)?(?:\s+-?[\d.,]+(?:e[-+]?\d+)?){4,}", re.IGNORECASE)
_FRACTIONS = re.compile(r"\S+(\s+-?([01](\.\d*)?|\.\d+|[\d.]+e-\d+)){4}(\s.*)?")
_LINES_TRIED = 5
_MAX_SETTINGS_TRIED = 20

_Classes = dict[int, str]


def _list_yolo(source: str, options: SourceOptions, headers: Headers) -> Listing:
    root = source if paths.is_folder(source) else posixpath.dirname(source)
    names = unpacked_names(root)
    box_files = _box_files(names)
    if not box_files:
        raise LexiscopeError(
            f"{root} is not a YOLO export, in which images/a.png has its boxes in labels/a.txt"
        )
    settings = _all_settings(root, names if source == root else [posixpath.basename(source)])
    classes = {name: _classes(f"{root}/{name}", one["names"]) for name, one in settings.items()}
    for name in () if classes else filter(_NAMES_FILE.fullmatch, names):
        lines = paths.read_text(f"{root}/{name}").rstrip().splitlines()
        classes[name] = _classes(f"{root}/{name}", lines)
    categories = _categories(root, box_files, classes, headers)

    # YOLO takes an image without a file as one without boxes. A folder without any is unlabelled.
    annotated = {posixpath.dirname(image) for image in box_files}
    found = with_other_images(
        Listing([Entry(name, f"{root}/{name}", concepts=()) for name in box_files]),
        root,
        names,
        options,
        headers,
    )
    splits, lost = _splits(root, names, settings, [e.image_id for e in found.entries])
    entries = [replace(e, split=splits.get(e.image_id, e.split)) for e in found.entries]
    # Roboflow names a test folder even where there is none, so only an image without a split tells.
    is_told = options.split or options.split_list or options.split_column == ""
    if lost and not is_told and (stray := next((e for e in entries if not e.split), None)):
        raise LexiscopeError(
            f"{lost[0]}, but no image is there, and {stray.image_id} is in no split; correct that "
            'path, or give --split-column "" for no splits'
        )
    note = f"YOLO: {listing(classes) if classes else 'no file names the classes'}"
    return with_categories(
        Listing(entries, [note, *found.notes], root),
        (
            categories.get(e.image_id, [] if posixpath.dirname(e.image_id) in annotated else None)
            for e in entries
        ),
    )


def _box_files(names: list[str]) -> dict[str, str]:
    """For each image that has one: beside it, or in `labels/` where it is in `images/`."""

    @cache
    def place(folder: str) -> tuple[str, ...]:
        bare = (_PARALLEL_FOLDERS.sub("", name).strip("_- ") for name in folder.split("/"))
        return tuple(filter(None, bare))

    def key(name: str) -> tuple[tuple[str, ...], str]:
        folder, file = posixpath.split(name)
        return place(folder), posixpath.splitext(file)[0]

    texts = [name for name in names if paths.ending(name) == ".txt"]
    # Of two, the one in `labels/` wins.
    by_key = {key(name): name for name in sorted(texts, key=lambda name: "label" in name.lower())}
    images = filter(has_image_ending, names if by_key else ())
    return {image: text for image in images if (text := by_key.get(key(image)))}


def _lines(content: bytes) -> list[str]:
    return [line.strip() for line in content.decode("utf-8-sig", "replace").splitlines()]


def _categories(
    root: str, box_files: dict[str, str], classes: dict[str, _Classes], headers: Headers
) -> dict[str, list[str]]:
    @cache
    def nearest(folder: str) -> str:
        depths = {name: shared_depth(posixpath.dirname(name), folder) for name in classes}
        first, *others = (name for name in classes if depths[name] == max(depths.values()))
        for other in (name for name in others if classes[name] != classes[first]):
            raise LexiscopeError(
                f"{first} and {other} in {root} name the classes differently; remove one, or add "
                "the right .yaml file as the source"
            )
        return first

    def read(file: str) -> list[str]:
        found = []
        for number, line in enumerate(_lines(headers.reader.read(f"{root}/{file}")), start=1):
            if not line:
                continue
            where = f"{root}/{file}, line {number}"
            if not (box := _BOX.fullmatch(line)):
                raise LexiscopeError(f"{where}: expected a class's number and a box; correct it")
            named_in = nearest(posixpath.dirname(file)) if classes else None
            name = classes[named_in].get(int(box[1])) if named_in else str(int(box[1]))
            if not name:
                raise LexiscopeError(f"{where}: {named_in} has no name for class {box[1]}; add it")
            found.append(name)
        return found

    categories = {}
    with (
        headers.reporter.progress("Reading boxes", len(box_files)) as advance,
        ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as threads,
    ):
        each = threads.map if paths.is_remote(root) else map
        for image, found in zip(box_files, each(read, box_files.values()), strict=True):
            categories[image] = found
            advance(1)
    return categories


def _all_settings(root: str, names: list[str]) -> dict[str, dict[str, Any]]:
    yamls = [name for name in names if paths.ending(name) in _YAML_ENDINGS][:_MAX_SETTINGS_TRIED]
    return {name: one for name in yamls if (one := _settings(f"{root}/{name}"))}


def _settings(path: str) -> dict[str, Any] | None:
    """Those of a `data.yaml`; None for any other YAML file."""
    import yaml

    text = paths.read_text(path)
    if not re.search(r"""\bnames["']?\s*:""", text):
        return None
    try:
        # Every value stays text, so that a class may be named `no`.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LexiscopeError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return settings if isinstance(settings, dict) and "names" in settings else None


def _classes(path: str, names: object) -> _Classes:
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if isinstance(numbered, dict) and all(
        str(number).isdecimal() and isinstance(name, str) for number, name in numbered.items()
    ):
        return {int(number): name.strip() for number, name in numbered.items()}
    raise LexiscopeError(f"{path}: names must be a list, such as [benign, malignant]")


def _parts(names: list[str], settings: dict[str, dict[str, Any]]) -> dict[tuple[str, str], str]:
    """The split of each folder or list of images, after the file that names it. Test comes last."""
    parts: dict[tuple[str, str], str] = {}
    for split in USUAL_SPLITS:
        for file, one in settings.items():
            written = (part for key in one if split_name(key) == split for part in listed(one[key]))
            for part in (part for part in written if part and isinstance(part, str)):
                parts.setdefault((file, part), split)  # with only one split, `val` names it again
    lists = (name for name in names if not parts and name.endswith(".txt"))
    stems = {name: split_name(posixpath.basename(name).removesuffix(".txt")) for name in lists}
    return parts or {(n, n): split for split in USUAL_SPLITS for n in stems if stems[n] == split}


def _splits(
    root: str, names: list[str], settings: dict[str, dict[str, Any]], images: list[str]
) -> tuple[dict[str, str], list[str]]:
    """From lists such as `train.txt`, and for folders whose own names do not tell.

    Also says which of the folders and lists have no image.
    """
    locator = Locator(names)
    splits: dict[str, str] = {}
    lost = []
    folders = {folder: f"/{folder.lower()}" for folder in map(posixpath.dirname, images)}
    # An image that is listed for two splits is held out.
    for (file, part), split in _parts(names, settings).items():
        found: Collection[str] = ()
        if part.endswith(".txt"):
            for list_file in locator.locate(file, [part]) or ():
                lines = filter(None, _lines(paths.read_bytes(f"{root}/{list_file}")))
                found = locator.locate(list_file, list(lines)) or ()
                splits |= dict.fromkeys(found, split)
        else:
            end = posixpath.normpath("/" + part.replace("\\", "/").lower())
            found = {f for f, own in folders.items() if f"{end}/" in f"{own}/" or end.endswith(own)}
            inside = {folder for folder in found if not split_of_folder(folder)}
            splits |= {image: split for image in images if posixpath.dirname(image) in inside}
        if not found and file in settings:
            lost.append(f"{root}/{file} gives {part} for the split {split}")
    return splits, lost


def _is_export(source: str, names: list[str], options: SourceOptions) -> bool:
    """One of the first lines must be YOLO's: captions and other formats use .txt too."""
    if not names:
        return paths.ending(source) in _YAML_ENDINGS
    box_files = {} if options.layout else _box_files(names)
    if not box_files:
        return False
    if classes := class_folders(names):  # unless the settings say that those are splits
        check_one_export(source, settings := _all_settings(source, names), classes)
        if classes.isdisjoint(name for _, part in _parts([], settings) for name in part.split("/")):
            return False
    tried = (_lines(paths.read_bytes(f"{source}/{file}")) for file in box_files.values())
    lines = list(islice((line for some in tried for line in some if line), _LINES_TRIED))
    return any(_BOX.fullmatch(line) and _FRACTIONS.fullmatch(line) for line in lines)


SOURCE = SourceKind(
    name="a YOLO export",
    list_images=_list_yolo,
    read_as="yolo",
    is_export=_is_export,
    priority=11,
)
