"""Folder trees: `split/class/*`, `class/*` or flat, with or without masks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lexiscope.jobs.sources.listing import Entry, Layout, Listing
from lexiscope.store.errors import LexiscopeError, listing
from lexiscope.store.folder import MARKER_NAME
from lexiscope.store.image_ids import IMAGE_ENDINGS
from lexiscope.store.names import USUAL_SPLITS, split_name
from lexiscope.store.reporting import counted

_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})
_MASK_SUFFIX = re.compile(r"[_-](mask|seg|segmentation)[_ -]?(\d*|\(\d+\))$", re.IGNORECASE)
_IMAGE_FOLDERS = ("images", "image")
_MASK_FOLDERS = ("masks", "mask")

_Stem = tuple[str, ...]


def list_folder(root: Path, layout: Layout | None) -> Listing:
    files = sorted(_walk(root, PurePosixPath(), frozenset()))
    pictures = [file for file in files if file.suffix.lower() in IMAGE_ENDINGS]
    images, masks = _separate_masks(pictures)
    paired = {stem for stem, _ in images.values()}
    notes = []
    if images:
        layout = layout or _guess_layout(root, [folders for _, folders in images.values()])
        notes.append(f"Layout: {layout}")
    others = Counter(
        file.suffix or ("no ending" if (root / file).exists() else f"broken link {file}")
        for file in files
        if file.suffix.lower() not in IMAGE_ENDINGS
    )
    if others:
        endings = listing(f"{ending} ({count:,})" for ending, count in others.most_common())
        notes.append(f"Passed over {counted(others.total(), 'other file')}: {endings}")
    unpaired = [str(mask) for stem in masks.keys() - paired for mask in masks[stem]]
    if unpaired:
        notes.append(f"Passed over masks that match no image: {listing(sorted(unpaired))}")

    entries = []
    for image, (stem, folders) in images.items():
        names = iter(folders)
        split = next(names, None) if layout == "split-class" else None
        label = next(names, None) if layout != "unlabelled" else None
        own_masks = tuple(str(root / mask) for mask in masks.get(stem, ()))
        entries.append(Entry(str(image), str(root / image), own_masks, label, split))
    return Listing(entries, notes)


def _walk(root: Path, inside: PurePosixPath, above: frozenset[Path]) -> Iterator[PurePosixPath]:
    """Follow linked folders, but not round a loop or into a store. An unreadable folder raises."""
    folder = (root / inside).resolve()
    if folder in above or (inside.parts and (folder / MARKER_NAME).exists()):
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if entry.is_dir():
            yield from _walk(root, inside / entry.name, above | {folder})
        else:
            yield inside / entry.name


def _separate_masks(
    pictures: list[PurePosixPath],
) -> tuple[dict[PurePosixPath, tuple[_Stem, tuple[str, ...]]], dict[_Stem, list[PurePosixPath]]]:
    """Give each image its stem and the folders that describe it; give each stem its masks.

    An image and its masks have one stem: their path with no ending, no `_mask`, and neither
    `images/` nor `masks/` where a folder of masks stands beside images or their folder.
    """
    parents = {picture.parts[:-1] for picture in pictures}
    folders = {(p[:depth], name.lower()) for p in parents for depth, name in enumerate(p)}
    with_images = parents | {above for above, name in folders if name in _IMAGE_FOLDERS}
    twins = with_images & {above for above, name in folders if name in _MASK_FOLDERS}
    images, masks = {}, defaultdict(list)
    for picture in pictures:
        parent = picture.parts[:-1]
        roles = {
            depth: name.lower()
            for depth, name in enumerate(parent)
            if parent[:depth] in twins and name.lower() in _IMAGE_FOLDERS + _MASK_FOLDERS
        }
        describing = tuple(name for depth, name in enumerate(parent) if depth not in roles)
        name, mask_suffixes = _MASK_SUFFIX.subn("", picture.stem)
        if mask_suffixes or any(role in _MASK_FOLDERS for role in roles.values()):
            masks[(*describing, name)].append(picture)
        else:
            images[picture] = ((*describing, name), describing)
    return images, masks


def _guess_layout(root: Path, folders: list[tuple[str, ...]]) -> Layout:
    depths = {len(names) for names in folders}
    has_splits = any(split_name(names[0]) in USUAL_SPLITS for names in folders if names)
    if depths == {0}:
        return "unlabelled"
    if has_splits and depths <= {1, 2}:
        return "split-class"
    if depths == {1}:
        return "class"
    shapes = {len(names): "/".join((*names, "*")) for names in folders}
    raise LexiscopeError(
        f"cannot tell which folders of {root} are classes (it has images at "
        f"{listing(sorted(shapes.values()))}); choose with --layout: unlabelled, class, split-class"
    )
