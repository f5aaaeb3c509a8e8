"""What the names in a tree of files say: `split/class/*`, `class/*` or flat, and masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from lexiscope.jobs.locations import paths
from lexiscope.jobs.sources.headers import Headers
from lexiscope.jobs.sources.listing import Entry, Layout, Listing
from lexiscope.store.errors import LexiscopeError, listing
from lexiscope.store.image_ids import IMAGE_ENDINGS, without_ending
from lexiscope.store.names import USUAL_SPLITS, split_name
from lexiscope.store.reporting import counted

_SYSTEM_NAMES = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir"}
)
# A file with any other ending, or none, is opened to see whether it is DICOM.
_NOT_DICOM = frozenset(
    {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".cls", ".xlsx", ".parquet"}
    | {".pdf", ".html", ".py", ".npy", ".npz", ".nii", ".gz", ".zip", ".tar"}
)
_MASK_SUFFIX = re.compile(r"[_.-](mask|seg|segmentation)[_ -]?(\d*|\(\d+\))$", re.IGNORECASE)
_IMAGE_FOLDERS = ("images", "image")
_MASK_FOLDERS = ("masks", "mask")

_Folders = tuple[str, ...]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def without_clutter(names: Iterable[str]) -> list[str]:
    return [name for name in names if not any(map(is_clutter, name.split("/")))]


def find_pictures(root: str, names: list[str], headers: Headers) -> list[str]:
    known = IMAGE_ENDINGS | _NOT_DICOM
    unknown = [name for name in names if paths.ending(name) not in known]
    headers.inspect(f"{root}/{name}" for name in unknown)
    dicom = {name for name in unknown if headers[f"{root}/{name}"].is_dicom}
    return [name for name in names if name in dicom or paths.ending(name) in IMAGE_ENDINGS]


def passed_over(root: str, names: Collection[str]) -> list[str]:
    kinds = Counter(
        paths.ending(name)
        or (f"broken link {name}" if paths.is_broken_link(f"{root}/{name}") else "no ending")
        for name in names
    )
    endings = listing(f"{ending} ({count:,})" for ending, count in kinds.most_common())
    return [f"Passed over {counted(len(names), 'other file')}: {endings}"] if names else []


def list_tree(
    root: str,
    pictures: list[str],
    layout: Layout | None,
    headers: Headers,
    packing: Collection[str],
) -> Listing:
    """`packing` are paths, such as those of tar files, that say nothing of what is in them."""
    images, masks = _separate_masks(pictures, packing)
    notes = []
    if images and not layout:
        headers.inspect(f"{root}/{name}" for name in images)
        is_dicom = sum(headers[f"{root}/{name}"].is_dicom for name in images) > len(images) / 2
        folders = {names for _, names in images.values()}
        layout = _dicom_layout(folders) if is_dicom else _guess_layout(root, folders)
        why = "; DICOM folders are classes only with --layout" if is_dicom and any(folders) else ""
        notes.append(f"Layout: {layout}{why}")
    paired = {stem for stem, _ in images.values()}
    unpaired = [mask for stem in masks.keys() - paired for mask in masks[stem]]
    if unpaired:
        notes.append(f"Passed over masks that match no image: {listing(sorted(unpaired))}")

    entries = []
    for image, (stem, describing) in images.items():
        names = iter(describing)
        split = next(names, None) if layout in ("split", "split-class") else None
        label = next(names, None) if layout in ("class", "split-class") else None
        own_masks = tuple(f"{root}/{mask}" for mask in masks.get(stem, ()))
        entries.append(Entry(image, f"{root}/{image}", own_masks, label, split))
    return Listing(entries, notes)


def _separate_masks(
    pictures: list[str], packing: Collection[str]
) -> tuple[dict[str, tuple[_Folders, _Folders]], dict[_Folders, list[str]]]:
    """Give each image its stem and the folders that describe it; give each stem its masks.

    An image and its masks have one stem: their path with no ending, no `_mask`, and neither
    `images/` nor `masks/` where a folder of masks stands beside images or their folder.
    """
    above = {name.rpartition("/")[0] for name in pictures}
    parents = {tuple(folder.split("/")) if folder else () for folder in above}
    folders = {(p[:depth], name.lower()) for p in parents for depth, name in enumerate(p)}
    with_images = parents | {above for above, name in folders if name in _IMAGE_FOLDERS}
    twins = with_images & {above for above, name in folders if name in _MASK_FOLDERS}
    meanings = {"/".join(parent): _meaning(parent, twins, packing) for parent in parents}
    images, masks = {}, defaultdict(list)
    for picture in pictures:
        parent, _, file = picture.rpartition("/")
        place, describing, holds_masks = meanings[parent]
        name, mask_suffixes = _MASK_SUFFIX.subn("", without_ending(file))
        if mask_suffixes or holds_masks:
            masks[(*place, name)].append(picture)
        else:
            images[picture] = ((*place, name), describing)
    return images, masks


def _meaning(
    parent: _Folders, twins: set[_Folders], packing: Collection[str]
) -> tuple[_Folders, _Folders, bool]:
    """The folders that place a picture, those that describe it, and whether it is a mask."""
    roles = {
        depth: name.lower()
        for depth, name in enumerate(parent)
        if parent[:depth] in twins and name.lower() in _IMAGE_FOLDERS + _MASK_FOLDERS
    }
    place = tuple(name for depth, name in enumerate(parent) if depth not in roles)
    describing = tuple(
        name
        for depth, name in enumerate(parent)
        if depth not in roles and "/".join(parent[: depth + 1]) not in packing
    )
    return place, describing, any(role in _MASK_FOLDERS for role in roles.values())


def _dicom_layout(folders: set[_Folders]) -> Layout:
    """Such folders are patients and studies."""
    only_splits = all(names and split_name(names[0]) in USUAL_SPLITS for names in folders)
    return "split" if only_splits else "unlabelled"


def _guess_layout(root: str, folders: set[_Folders]) -> Layout:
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
