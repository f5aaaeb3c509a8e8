"""What the names in a tree of files say: which pictures are masks, and what the folders mean."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache

from lexiscope.jobs.images.decoding import shows_mask
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.layouts import read_folders
from lexiscope.jobs.ingest.image_files.mask_pairing import Folders, pair_masks
from lexiscope.jobs.ingest.image_files.second_copies import case_twins, refuse_second_copy
from lexiscope.jobs.ingest.sources import Entry, Listing
from lexiscope.jobs.io import paths
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import counted

_MANY_PICTURES = 100_000  # their names take some seconds


def list_tree(
    root: str,
    pictures: list[str],
    layout: str | None,
    headers: Headers,
    containers: Collection[str] = (),
    *,
    has_classes: bool = True,
) -> Listing:
    """`containers` are paths, such as those of tar files, that are neither a split nor a class."""
    notes = []
    if len(pictures) > _MANY_PICTURES:
        headers.reporter.note(f"Found {len(pictures):,} pictures; reading their names and folders")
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
    folders_of = cache(lambda folder: _folders_of(folder, pairing.image_folders, containers))
    images = {name: folders_of(name.rpartition("/")[0]) for name in pairing.masks}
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
    with without_collector():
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


def _folders_of(folder: str, image_folders: set[Folders], containers: Collection[str]) -> Folders:
    """The folders that may be the split and class of a folder's images."""
    names = tuple(folder.split("/")) if folder else ()
    kept = (
        name
        for depth, name in enumerate(names, start=1)
        if names[:depth] not in image_folders and "/".join(names[:depth]) not in containers
    )
    return tuple(paths.as_unpacked("".join(f"{name}/" for name in kept)).split("/")[:-1])
