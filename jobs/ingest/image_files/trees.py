"""What the names in a tree of files say: which are images, their masks, and their folders."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lexiscope.jobs.images.decoding import shows_mask
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.layouts import read_folders
from lexiscope.jobs.ingest.image_files.mask_pairing import Folders, pair_masks
from lexiscope.jobs.ingest.image_files.second_copies import case_twins, refuse_second_copy
from lexiscope.jobs.ingest.sources import Entry, Listing
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import listing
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


def may_be_picture(name: str) -> bool:
    return paths.ending(name) not in _NOT_DICOM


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
    layout: str | None,
    headers: Headers,
    containers: Collection[str],
    *,
    has_classes: bool = True,
) -> Listing:
    """`containers` are paths, such as those of tar files, that are neither a split nor a class."""
    notes = []
    if copies := case_twins(root, pictures, headers):
        notes.append(
            f"Skipped {counted(len(copies), 'file')}, such as {min(copies)}, as each is also "
            "in a folder whose name differs only in upper and lower case"
        )
        pictures = [name for name in pictures if name not in copies]
    headers.inspect(f"{root}/{name}" for name in pictures)
    segmentations = [name for name in pictures if not headers[f"{root}/{name}"].frames]
    others = [name for name in pictures if headers[f"{root}/{name}"].frames]
    pairing = pair_masks(others, lambda name: _shows_mask(f"{root}/{name}", headers))
    images = {name: _folders_of(name, pairing.image_folders, containers) for name in pairing.masks}
    headers.do_not_store(f"{root}/{name}" for name in pictures if name not in images)
    refuse_second_copy(root, list(images), headers)
    is_dicom = sum(headers[f"{root}/{name}"].is_dicom for name in images) > len(images) / 2
    meanings, layout_notes = read_folders(
        root, Counter(images.values()), layout, has_classes=has_classes, is_dicom=is_dicom
    )
    notes += layout_notes
    if pairing.unpaired:
        notes.append(f"Skipped masks that match no image: {listing(pairing.unpaired)}")
    if pairing.maps:
        notes.append(
            f"Skipped maps of superpixels or other findings: {listing(pairing.maps)}; "
            "if they are masks, name their folder with --masks"
        )
    if segmentations:
        from lexiscope.jobs.ingest.image_files.segmentations import attach_segmentations

        notes += attach_segmentations(root, segmentations, pairing.masks, headers)

    entries, originals = [], _originals(images)
    for image, folders in images.items():
        split, label, group = meanings[folders]
        masks = tuple(f"{root}/{mask}" for mask in pairing.masks[image])
        # A group that was only guessed gives way to those in tables and tags.
        sure, guessed = (group, None) if layout else (None, group)
        guessed = guessed or originals.get(image)
        entries.append(
            Entry(image, f"{root}/{image}", masks, label, split, sure, patient_folder=guessed)
        )
    return Listing(entries, notes)


def _originals(images: Iterable[str]) -> dict[str, str]:
    """For the altered versions of one picture, which Roboflow names alike, a name for that."""
    found = {image: image.rpartition(".rf.")[0] for image in images if ".rf." in image}
    uses = Counter(found.values())
    return {image: original for image, original in found.items() if uses[original] > 1}


def _shows_mask(path: str, headers: Headers) -> bool:
    try:
        return shows_mask(headers.reader.read(path), frame=(headers[path].frames + 1) // 2)
    except (ImageFault, OSError):
        return False  # as an image it gets a failure, with the cause


def _folders_of(image: str, image_folders: set[Folders], containers: Collection[str]) -> Folders:
    """The folders that may be the image's split and class."""
    names = tuple(image.split("/")[:-1])
    kept = (
        name
        for depth, name in enumerate(names, start=1)
        if names[:depth] not in image_folders and "/".join(names[:depth]) not in containers
    )
    return tuple(paths.as_unpacked("".join(f"{name}/" for name in kept)).split("/")[:-1])
