"""What the names in a tree of files say: `split/class/*`, `class/*` or flat, and masks."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lexiscope.jobs.images.decoding import decode_picture
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.images.loader import ImageInput
from lexiscope.jobs.images.masks import looks_like_mask
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_pairing import Folders, pair_masks
from lexiscope.jobs.ingest.options import Layout
from lexiscope.jobs.ingest.sources import Entry, Listing
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, split_name
from lexiscope.store.common.reporting import counted
from lexiscope.store.folder import MARKER_NAME

_SYSTEM_NAMES = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir"}
)
# A file with any other ending, or none, is opened to see whether it is DICOM.
_NOT_DICOM = frozenset(
    {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".cls", ".xlsx", ".parquet"}
    | {".pdf", ".html", ".py", ".npy", ".npz", ".gz", ".zip", ".tar"}
)


def file_names(root: str) -> list[str]:
    """The sorted names of the files at any depth, without hidden and system files."""
    if not Path(root).is_dir():
        return sorted(without_clutter(paths.names_below(root)))
    return sorted(_walk(Path(root), "", frozenset()))


def _walk(root: Path, inside: str, above: frozenset[Path]) -> Iterator[str]:
    """Follow linked folders, but not round a loop or into a store. An unreadable folder raises."""
    folder = (root / inside).resolve()
    if folder in above or (inside and (folder / MARKER_NAME).exists()):
        return
    for entry in list(os.scandir(folder)):
        if _is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(root, f"{inside}{entry.name}/", above | {folder})
        else:
            yield inside + entry.name


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def without_clutter(names: Iterable[str]) -> list[str]:
    return [name for name in names if not any(map(_is_clutter, name.split("/")))]


def find_pictures(root: str, names: list[str], headers: Headers) -> list[str]:
    known = image_endings() | _NOT_DICOM
    unknown = [name for name in names if paths.ending(name) not in known]
    headers.inspect(f"{root}/{name}" for name in unknown)
    dicom = {name for name in unknown if headers[f"{root}/{name}"].is_dicom}
    return [name for name in names if name in dicom or paths.ending(name) in image_endings()]


def skipped_files(root: str, names: Collection[str]) -> list[str]:
    kinds = Counter(
        paths.ending(name)
        or (f"broken link {name}" if paths.is_broken_link(f"{root}/{name}") else "no ending")
        for name in names
    )
    endings = listing(f"{ending} ({count:,})" for ending, count in kinds.most_common())
    return [f"Skipped {counted(len(names), 'other file')}: {endings}"] if names else []


def list_tree(
    root: str,
    pictures: list[str],
    layout: Layout | None,
    headers: Headers,
    containers: Collection[str],
) -> Listing:
    """`containers` are paths, such as those of tar files, that are neither a split nor a class."""
    headers.inspect(f"{root}/{name}" for name in pictures)
    segmentations = [name for name in pictures if not headers[f"{root}/{name}"].frames]
    others = [name for name in pictures if headers[f"{root}/{name}"].frames]
    pairing = pair_masks(others, lambda name: _shows_mask(f"{root}/{name}", headers))
    images = {name: _folders_of(name, pairing.image_folders, containers) for name in pairing.masks}
    headers.do_not_store(f"{root}/{name}" for name in pictures if name not in images)
    notes = []
    if images and not layout:
        is_dicom = sum(headers[f"{root}/{name}"].is_dicom for name in images) > len(images) / 2
        folders = set(images.values())
        layout = _dicom_layout(folders) if is_dicom else _guess_layout(root, folders)
        hint = "; if the folders are classes, give --layout" if is_dicom and any(folders) else ""
        notes.append(f"Layout: {layout}{hint}")
    if pairing.unpaired:
        notes.append(f"Skipped masks that match no image: {listing(pairing.unpaired)}")
    if pairing.maps:
        notes.append(f"Skipped maps of superpixels or other findings: {listing(pairing.maps)}")
    if segmentations:
        from lexiscope.jobs.ingest.image_files.segmentations import attach_segmentations

        notes += attach_segmentations(root, segmentations, pairing.masks, headers)

    entries = []
    for image, folder_names in images.items():
        names = iter(folder_names)
        split = next(names, None) if layout in ("split", "split-class") else None
        label = next(names, None) if layout in ("class", "split-class") else None
        masks = tuple(f"{root}/{mask}" for mask in pairing.masks[image])
        entries.append(Entry(image, f"{root}/{image}", masks, label, split))
    return Listing(entries, notes)


def _shows_mask(path: str, headers: Headers) -> bool:
    middle_frame = ImageInput(path, (), 0, (headers[path].frames + 1) // 2)
    try:
        return looks_like_mask(decode_picture(middle_frame, [headers.reader.read(path)]))
    except (ImageFault, OSError):
        return False  # as an image it gets a failure, with the cause


def _folders_of(image: str, image_folders: set[Folders], containers: Collection[str]) -> Folders:
    """The folders that may be the image's split and class."""
    names = tuple(image.split("/")[:-1])
    return tuple(
        name
        for depth, name in enumerate(names, start=1)
        if names[:depth] not in image_folders and "/".join(names[:depth]) not in containers
    )


def _dicom_layout(folders: set[Folders]) -> Layout:
    """The folders of DICOM files are usually patients and studies, not classes."""
    only_splits = all(names and split_name(names[0]) in USUAL_SPLITS for names in folders)
    return "split" if only_splits else "unlabelled"


def _guess_layout(root: str, folders: set[Folders]) -> Layout:
    depths = {len(names) for names in folders}
    has_splits = any(split_name(names[0]) in USUAL_SPLITS for names in folders if names)
    if depths == {0}:
        return "unlabelled"
    if has_splits and depths <= {1, 2}:
        return "split-class"
    if depths == {1}:
        return "class"
    shapes = {len(names): "/".join((*names, "*")) for names in sorted(folders)}
    raise LexiscopeError(
        f"cannot tell which folders of {root} are classes (it has images at "
        f"{listing(sorted(shapes.values()))}); choose with --layout: unlabelled, class, "
        "split-class, split"
    )
