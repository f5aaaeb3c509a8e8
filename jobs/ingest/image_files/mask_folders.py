"""--masks: folders in which every picture is a mask, to be paired with the images by name."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from lexiscope.jobs.ingest.image_files import mask_pairing as names
from lexiscope.jobs.ingest.image_files.contents import find_pictures, unpacked_names
from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_pairing import Folders
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.volumes.cases import is_nifti
from lexiscope.jobs.ingest.volumes.folders import series_folders
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.reporting import counted

_File = TypeVar("_File")


class _Match(NamedTuple):
    mask: str
    images: list[str]
    shared_folders: int
    is_loose: bool  # the mask's name had to lose words that are not usual for masks


def outside_masks(root: str, pictures: list[str], options: SourceOptions) -> list[str]:
    return _outside(pictures, lambda name: f"{root}/{name}", options)


def _outside(
    files: list[_File], path: Callable[[_File], str], options: SourceOptions
) -> list[_File]:
    """Those in no folder of --masks. If that leaves none, the masks are beside their images."""
    inside = tuple(f"{folder}/" for folder in options.mask_folders)
    return [file for file in files if not path(file).startswith(inside)] or files


def attach_masks(entries: list[Entry], options: SourceOptions, headers: Headers) -> list[Entry]:
    """They take the place of any masks that the source itself gives."""
    if not options.mask_folders or not entries:
        return entries
    if options.mask_column is not None:
        raise UsageError(
            "give --masks or --mask-column, not both",
            fix={"mask_column": None},
        )
    entries = _outside(entries, lambda entry: entry.path, options)
    images = dict.fromkeys(entry.path for entry in entries)
    masks: dict[str, str] = {}  # with the folder that was given
    for folder in options.mask_folders:
        masks |= {mask: folder for mask in _masks_in(folder, headers) if mask not in images}
    headers.do_not_store(masks)
    paired = _pair(images, masks, headers)
    used = {mask for some in paired.values() for mask in some}
    for folder in sorted(set(options.mask_folders) - {masks[mask] for mask in used}):
        mask = next((mask for mask in masks if masks[mask] == folder), "")
        found = f"it has masks such as {posixpath.basename(mask)}" if mask else "it has no masks"
        raise LexiscopeError(
            f"no mask in {folder} is named after an image: {found}, and the images have names such "
            f"as {posixpath.basename(entries[0].path)}; check --masks, or pair them in a manifest"
        )
    note = (
        f"Masks: {len(used):,} from --masks, for {len(paired):,} of {counted(len(images), 'file')}"
    )
    if others := {mask for entry in entries for mask in entry.masks} - used:
        note += f", in place of {len(others):,} that the source has"
    headers.reporter.note(note)
    if unpaired := [mask.removeprefix(f"{masks[mask]}/") for mask in masks if mask not in used]:
        headers.reporter.note(f"Skipped masks that match no image: {listing(unpaired)}")
    return [replace(entry, masks=tuple(paired.get(entry.path, ()))) for entry in entries]


def _masks_in(folder: str, headers: Headers) -> list[str]:
    if not paths.is_folder(folder):
        raise LexiscopeError(f"--masks takes a folder, but {folder} is none or cannot be reached")
    pictures = find_pictures(folder, unpacked_names(folder), headers)
    return [f"{folder}/{picture}" for picture in pictures if not names.is_map(picture)]


def _pair(
    images: Collection[str], masks: Collection[str], headers: Headers
) -> dict[str, list[str]]:
    """The NIfTI mask of a DICOM series is named after a folder, and not after one slice."""
    volumes = list(filter(is_nifti, masks))
    if not volumes or not (series := series_folders(images, headers)):
        return pair_by_name(images, masks)
    paired = pair_by_name(images, [mask for mask in masks if not is_nifti(mask)])
    files = {image: [image] for image in set(images).difference(*series.values())}
    files |= {f"{folder}.nii": slices for folder, slices in series.items()}
    for name, found in pair_by_name(sorted(files), volumes).items():
        for image in files[name]:
            paired.setdefault(image, []).extend(found)
    return paired


def pair_by_name(images: Collection[str], masks: Iterable[str]) -> dict[str, list[str]]:
    """The masks of each image that has any. Where names repeat, the folders decide."""
    matches = list(_matches(images, sorted(masks)))
    # `test/1.png` is not the mask of `train/1.png`, if there are masks in a `train` too.
    closest: defaultdict[str, int] = defaultdict(int)
    for match in matches:
        for folder in map(posixpath.dirname, match.images):
            closest[folder] = max(closest[folder], match.shared_folders)
    # Nor is `a_1.png` a second mask of `a.png`, as it may be that of an image that is missing.
    served = {image for match in matches if not match.is_loose for image in match.images}
    paired = defaultdict(list)
    for match in matches:
        found = [i for i in match.images if closest[posixpath.dirname(i)] == match.shared_folders]
        found = [image for image in found if not (match.is_loose and image in served)]
        if len(set(map(posixpath.basename, found))) < len(found):
            raise LexiscopeError(
                f"{match.mask} could be the mask of any of {listing(found)}; put the masks in "
                "folders that are named like those of the images, or pair them in a manifest"
            )
        for image in found:
            paired[image].append(match.mask)
    return dict(paired)


def _matches(images: Collection[str], masks: list[str]) -> Iterator[_Match]:
    keys = {path: names.folder_key(path) for path in (*images, *masks)}
    shared = len(posixpath.commonprefix(list(set(keys.values()))))
    index: defaultdict[Folders, defaultdict[str, list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for image in images:
        stems = {stem.lower() for stem in names.image_stems(image)}
        # As in `21_training.tif`, whose mask is `21_manual1.gif`.
        bare = {b for s in stems for b in names.shortened(s)[:1] if split_in(s[len(b) :])}
        for stem in stems | bare:
            for ending in _endings(keys[image][shared:]):
                index[ending][stem].append(image)
    known = {name for ending in index for name in ending}
    for mask in masks:
        key = tuple(name for name in keys[mask][shared:] if name in known)
        ending = next(filter(index.__contains__, _endings(key)))
        usual = [stem.lower() for stem in names.mask_stems(mask)]
        for stem in (*usual, *names.shortened(usual[0])):
            if found := index[ending].get(stem):
                yield _Match(mask, found, len(ending), is_loose=stem not in usual)
                break


def _endings(folders: Folders) -> list[Folders]:
    """From the whole path down to none of it."""
    return [folders[start:] for start in range(len(folders) + 1)]
