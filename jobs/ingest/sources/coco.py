"""COCO exports: one JSON file, or a folder with one for each split. Boxes crop nothing."""

import json
import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from lexiscope.jobs.ingest.exports.image_paths import Locator, top_folder
from lexiscope.jobs.ingest.exports.listings import (
    check_one_export,
    class_folders,
    list_records,
    with_categories,
    with_other_images,
)
from lexiscope.jobs.ingest.image_files.contents import unpacked_names
from lexiscope.jobs.ingest.image_files.folder_names import split_of_file, split_of_folder
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import cell_text
from lexiscope.jobs.ingest.tables.records import check_cell
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing

_SIGNATURE_BYTES = 65_536
_SIGNATURES = (
    re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{'),
    re.compile(rb'"(file_name|image_id|supercategory)"'),
)
_TELLING_NAME = re.compile("coco|annotation|instances|train|val|test", re.IGNORECASE)
_SURE_NAME = re.compile(r"\.coco\.json$|(^|/)instances_[^/]*$")  # so that damage is reported
# These come beside `instances_…`, for the same images.
_FURTHER_TASK = re.compile(r"(^|/)(captions|person_keypoints|panoptic|stuff)_[^/]*$")
_MAX_FILES_TRIED = 100
_SHAPES = ("segmentation", "bbox", "keypoints", "area")
_ABOUT_THE_FILE = frozenset(
    {"id", "file_name", "width", "height", "license", "date_captured", "coco_url", "flickr_url"}
)


class _Image(NamedTuple):
    name: str
    categories: list[str] | None  # None in a file that has no annotations, as for a contest
    fields: dict[str, str]
    split: str | None = None
    file: str = ""


def _list_coco(source: str, options: SourceOptions, headers: Headers) -> Listing:
    is_folder = paths.is_folder(source)
    if is_folder:
        SOURCE.refuse(["root"], source, options)
        root, names = source, unpacked_names(source)
        files = _coco_files(root, names)
        images, unused = _located(root, files, names)
    else:
        top = top_folder(source)
        root, files = str(options.root or top), [source.removeprefix(f"{top}/")]
        # The folder above may be a large one of downloads.
        own = "" if options.root else posixpath.dirname(files[0])
        for folder in dict.fromkeys([own, ""]):
            names = [posixpath.join(folder, n) for n in unpacked_names(paths.join(root, folder))]
            images, unused = _located(top, files, names)
            if images:
                break
    if not images:
        raise LexiscopeError(
            f"{source} is not a COCO export, or none of its images is in {root}; give a COCO "
            "file, and name the folder of its images with --root"
        )
    records = [(image.name, image.split, image.fields) for image in images]
    fields_only = replace(options, label_column=options.label_column or "")
    found = list_records(source, root, records, fields_only, headers)
    if not options.label_column:
        categories = {f"{root}/{image.name}": image.categories for image in images}
        found = with_categories(found, (categories[entry.path] for entry in found.entries))
    notes = [f"COCO: {listing(file for file in files if file not in unused)}", *found.notes]
    if unused:
        notes.append(f"Skipped JSON files that list none of these images: {listing(unused)}")
    found = replace(found, notes=notes)
    return with_other_images(found, root, names, options, headers) if is_folder else found


def _located(root: str, files: list[str], names: list[str]) -> tuple[list[_Image], list[str]]:
    """Each image once, as one of `names`; and the files none of whose images is there."""
    locator, unused = Locator(names), []
    images: dict[str, _Image] = {}
    for file in files:
        listed = _read(paths.join(root, file))
        located = locator.locate(file, [image.name for image in listed])
        if located is None:
            unused.append(file)
            continue
        own: dict[str, _Image] = {}
        for name, image in zip(located, listed, strict=True):
            split = split_of_file(file) or split_of_folder(posixpath.dirname(name))
            # Some exports list an image again for each of its boxes.
            if name in own and image.categories is not None:
                image.categories.extend(own[name].categories or ())
            own[name] = image._replace(name=name, split=split, file=file)
        for name, image in own.items():
            images[name] = _agreed(root, images.get(name, image), image)
    return sorted(images.values()), unused


def _agreed(root: str, first: _Image, second: _Image) -> _Image:
    """Several files may list an image, as `train.json` and `all.json` do."""
    splits = {split_of_file(image.file) for image in (first, second)} - {None}
    findings = {frozenset(i.categories) for i in (first, second) if i.categories is not None}
    if len(splits) > 1 or len(findings) > 1:
        raise LexiscopeError(
            f"{first.file} and {second.file} give {first.name} different "
            f"{'splits' if len(splits) > 1 else 'categories'}; add each file that you want as a "
            "source of its own",
            fix={"source": f"{root}/{first.file}", "read_as": None},
        )
    return (second if split_of_file(second.file) else first)._replace(
        categories=second.categories if first.categories is None else first.categories,
        fields=first.fields | second.fields,
    )


def _read(path: str) -> list[_Image]:
    """No image, for JSON of any other kind."""
    try:
        document = json.loads(paths.read_text(path), object_hook=_without_shapes)
    except (ValueError, RecursionError) as error:
        raise LexiscopeError(f"{path} is not valid JSON ({error}); download it again") from error
    keys = set(document) if isinstance(document, dict) else set()
    if "images" not in keys or keys.isdisjoint(("annotations", "categories")):
        return []
    try:
        categories = _categories(path, document)
        ids = [cell_text(image["id"]) for image in document["images"]]
        images = [
            _Image(
                cell_text(image["file_name"]),
                categories.get(image_id, []) if categories else None,
                {key: cell_text(v) for key, v in image.items() if key not in _ABOUT_THE_FILE},
            )
            for image_id, image in zip(ids, document["images"], strict=True)
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise LexiscopeError(
            f"{path} is not valid COCO, in which each image has an id and a file_name, and each "
            "annotation an image_id and a category_id; export it again"
        ) from error
    if len(set(ids)) < len(ids):
        raise LexiscopeError(f"{path} gives several images the same id; export it again")
    if categories and categories.keys().isdisjoint(ids):
        raise LexiscopeError(f"no annotation in {path} is for one of its images; export it again")
    for text in {text for image in images for pair in image.fields.items() for text in pair}:
        check_cell(path, text)
    return images


def _categories(path: str, document: dict[str, Any]) -> dict[str, list[str]]:
    """By the image's id."""
    names: dict[str, str] = {}
    for category in document.get("categories") or ():
        number, name = cell_text(category["id"]), cell_text(category["name"])
        check_cell(path, name)
        if names.setdefault(number, name) != name:
            raise LexiscopeError(f"{path} gives category {number} two names; export it again")
    found = defaultdict(list)
    for annotation in document.get("annotations") or ():
        for part in (
            [] if "caption" in annotation else annotation.get("segments_info", [annotation])
        ):
            if not names.get(number := cell_text(part["category_id"])):
                raise LexiscopeError(f"{path} uses category {number}, but does not name it; add it")
            found[cell_text(annotation["image_id"])].append(names[number])
    return dict(found)


def _without_shapes(record: dict[str, Any]) -> dict[str, Any]:
    """Outlines would take most of the memory."""
    for name in _SHAPES if "category_id" in record else ():
        record.pop(name, None)
    return record


def _coco_files(root: str, names: list[str]) -> list[str]:
    """Only the start of a few files is read, as a dataset may have one for each image."""
    files = [name for name in names if paths.ending(name) == ".json"]
    if len(files) > _MAX_FILES_TRIED:
        telling = (name for name in files if _TELLING_NAME.search(posixpath.basename(name)))
        files = sorted(telling, key=lambda name: (name.count("/"), len(name)))[:_MAX_FILES_TRIED]
    files = [f for f in sorted(files) if _SURE_NAME.search(f) or _begins_like_coco(f"{root}/{f}")]
    return [name for name in files if not _FURTHER_TASK.search(name)] or files


def _begins_like_coco(path: str) -> bool:
    try:
        with paths.open_file(path) as stream:
            start = stream.read(_SIGNATURE_BYTES)
    except FileNotFoundError:  # a broken link
        return False
    return all(signature.search(start) for signature in _SIGNATURES)


def _is_export(source: str, names: list[str], options: SourceOptions) -> bool:
    if not names:
        return paths.ending(source) == ".json"
    files = [] if options.layout else _coco_files(source, names)
    if files and (classes := class_folders(names)):
        check_one_export(source, files, classes)
        return False
    locator = Locator(names if files else ())
    return any(locator.locate(f, [i.name for i in _read(f"{source}/{f}")]) for f in files)


SOURCE = SourceKind(
    name="a COCO export",
    list_images=_list_coco,
    read_as="coco",
    is_export=_is_export,
    priority=12,
    options=("root", "id_column", "label_column", "split_column", "group_column"),
)
