"""Telling masks from images, and pairing them, by the names of files and folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.volumes.cases import is_nifti, without_sequence
from lexiscope.store.common.image_ids import without_ending

_MASK_WORDS = (
    r"masks?|segs?|segmentations?|gts?|ground[_ -]?truths?|labels?|annotations?|anno|manual"
)
_REGION_WORDS = r"tumou?r|lesion|nodule|polyp|roi|contour|segmented"
_IMAGE_WORDS = r"images?|imgs?|inputs?|originals?|data"
_NUMBER = r"[_ -]?(?:\d*|\(\d+\))"

_SURE_SUFFIX = re.compile(rf"[_.-](mask|seg|segmentation){_NUMBER}$", re.IGNORECASE)
# Real images have such names too, so their pixels decide.
_LIKELY_SUFFIX = re.compile(
    rf"[_. -]({_MASK_WORDS}|{_REGION_WORDS}|other){_NUMBER}$", re.IGNORECASE
)
# As in `a_mask_left`, `a_lungmask` and `aMask`.
_QUALIFIED_SUFFIX = re.compile(
    r"(?:[_. -][a-z]*(?=mask)|[_. -]|(?-i:(?=[MS])))(mask|seg|segment|segmentation|gt)"
    r"(?:[_. -][a-z\d]+)?$",
    re.IGNORECASE,
)
_LIKELY_PREFIX = re.compile(rf"^({_MASK_WORDS})(?:[_. -]|(?=\d)|$)", re.IGNORECASE)
_LIKELY = (_LIKELY_SUFFIX, _LIKELY_PREFIX, _QUALIFIED_SUFFIX)
# nnU-Net numbers an image's first channel `_0000`.
_IMAGE_AFFIX = re.compile(
    r"^(image|img|imaging|volume)([_. -]|(?=\d)|$)|[_. -](image|img|0000)$", re.IGNORECASE
)
# Neither images nor outlines of the lesion: ISIC's maps, and BrEaST's further findings.
_SURE_MAP = re.compile(r"[_.-](superpixels?|attribute_\w+)$", re.IGNORECASE)
_MAP_FOLDERS = frozenset({"superpixel", "superpixels"})
_LIKELY_MAP = "other"

_MASK_FOLDER = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])")
_IMAGE_FOLDER = re.compile(rf"(?<![a-z])({_IMAGE_WORDS})(?![a-z])")
_WORD_BREAK = re.compile(r"(?<=.)[_. -]")
_SAMPLES = 7
_RARE = 0.05

Folders = tuple[str, ...]
_Item = TypeVar("_Item")
_Index = dict[tuple[Folders, str], list[str]]


class Pairing(NamedTuple):
    masks: dict[str, list[str]]  # of every image
    unpaired: list[str]
    maps: list[str]
    # Folders such as `images/` beside `masks/`, which are not a class or split.
    image_folders: set[Folders]


class _Folder(NamedTuple):
    names: Folders
    key: Folders  # the same for `train_images/` and `train_masks/`
    mask_depths: list[int]  # of the names that have a word for masks


def pair_masks(pictures: list[str], looks_like_mask: Callable[[str], bool]) -> Pairing:
    """`looks_like_mask` opens a file. It is asked about a few for each doubtful name."""
    maps = {picture for picture in pictures if is_map(picture)}
    rest = [picture for picture in pictures if picture not in maps]
    masks = _sure_masks(rest)
    others = [picture for picture in rest if picture not in masks]
    likely = _likely_masks(others)
    by_key = _by_key(others if likely else ())
    for word, alike in likely.items():
        verdicts = list(map(looks_like_mask, spread(alike)))
        if word.endswith("/"):
            found = alike if sum(verdicts) > len(verdicts) / 2 else []
        else:
            # A word may mark the masks in one class, and ordinary scans in another.
            found = [
                picture
                for picture in (alike if any(verdicts) else ())
                if (all(verdicts) and _partners(picture, by_key)) or looks_like_mask(picture)
            ]
        (maps if word == _LIKELY_MAP else masks).update(found)
    images = [picture for picture in rest if picture not in masks and picture not in maps]
    maps |= _drawings(images, looks_like_mask) | _label_volumes(images, looks_like_mask)
    images = [picture for picture in images if picture not in maps]
    paired, unpaired = _paired(images, sorted(masks))
    return Pairing(paired, unpaired, sorted(maps), _image_folders(images, masks))


def spread(files: list[_Item]) -> list[_Item]:
    """A few to open, from all over the list."""
    return files[:: -(-len(files) // _SAMPLES)]


def shortened(stem: str) -> list[str]:
    """Without its last word, then without its last two, and so on."""
    return [stem[: found.start()] for found in _WORD_BREAK.finditer(stem)][::-1]


def named_after(masks: list[str], images: Iterable[str]) -> dict[str, list[str]]:
    """For files that are known to be masks, the images that their names point to."""
    by_key = _by_key(images if masks else ())
    return {mask: _partners(mask, by_key) for mask in masks}


def image_stems(image: str) -> set[str]:
    """The names by which a mask may point to it."""
    stems = {_stem(image), _IMAGE_AFFIX.sub("", _stem(image))}
    if is_nifti(image):  # one mask serves each MR sequence of its case
        stems.add(without_sequence(_stem(image)))
    return stems


def mask_stems(mask: str) -> tuple[str, ...]:
    """Its whole name, and then that without the usual words for a mask."""
    whole = _stem(mask)
    bare = _SURE_SUFFIX.sub("", whole)
    return (
        whole,
        bare,
        *(affix.sub("", bare) for affix in _LIKELY),
        _LIKELY_PREFIX.sub("", whole),
    )


def folder_key(picture: str) -> Folders:
    return _folder(picture).key


def is_map(picture: str) -> bool:
    folder = picture.rpartition("/")[0].rpartition("/")[2]
    return folder.lower() in _MAP_FOLDERS or bool(_SURE_MAP.search(_stem(picture)))


def _sure_masks(pictures: list[str]) -> set[str]:
    """`a_mask.png`, and all in a folder `masks/` that stands beside images or their folder."""
    parents = {_folder(picture).names for picture in pictures}
    with_images = parents | {
        names[:depth]
        for names in parents
        for depth, name in enumerate(names)
        if name.lower() in ("images", "image")
    }
    of_masks = {
        names
        for names in parents
        for depth, name in enumerate(names)
        if name.lower() in ("masks", "mask") and names[:depth] in with_images
    }
    return {p for p in pictures if _folder(p).names in of_masks or _SURE_SUFFIX.search(_stem(p))}


def _likely_masks(pictures: list[str]) -> dict[str, list[str]]:
    """By the word in their name, or else by the folders that have a word for masks."""
    by_word, by_folder = defaultdict(list), defaultdict(list)
    for picture in pictures:
        stem, folder = _stem(picture), _folder(picture)
        if found := next(filter(None, (affix.search(stem) for affix in _LIKELY)), None):
            by_word[found[1].lower()].append(picture)
        elif folder.mask_depths:
            # With the folders below, as `segmentation/` may hold both scans and masks.
            names = folder.names[folder.mask_depths[-1] :]
            by_folder[re.sub(r"\d+", "", "/".join(names)) + "/"].append(picture)
    if by_word:
        images = _by_key(pictures)
        for word, alike in list(by_word.items()):
            # `left_tumor.png` is a scan unless there is an image for it to be the mask of.
            if not any(
                _folder(p).mask_depths or is_nifti(p) or _partners(p, images) for p in alike
            ):
                del by_word[word]
    return by_word | by_folder


def _drawings(pictures: list[str], looks_like_mask: Callable[[str], bool]) -> set[str]:
    """Those that add any words to an image's name, and look like a mask where that does not."""
    stems = list(map(_stem, pictures))
    by_stem, by_words = dict(zip(stems, pictures, strict=True)), defaultdict(list)
    for stem, picture in zip(stems, pictures, strict=True):
        if base := next(filter(by_stem.__contains__, shortened(stem)), None):
            by_words[re.sub(r"[\W\d_]", "", stem[len(base) :])].append((picture, by_stem[base]))
    return {
        picture
        for words, pairs in by_words.items()
        if words
        and all(looks_like_mask(own) and not looks_like_mask(image) for own, image in spread(pairs))
        for picture, _ in pairs
        if looks_like_mask(picture)
    }


def _label_volumes(pictures: list[str], looks_like_mask: Callable[[str], bool]) -> set[str]:
    """NIfTI files that end in the same word, such as `wmh`, and hold labels where others do not."""
    volumes, by_word = list(filter(is_nifti, pictures)), defaultdict(list)
    for volume in volumes:
        by_word["".join(re.findall(r"[a-z]+", _stem(volume).lower())[-1:])].append(volume)
    # Each word costs the inflating of a volume, so rare ones are passed over.
    common = [some for some in by_word.values() if _RARE * len(volumes) <= len(some) < len(volumes)]
    found = {v for some in common if all(map(looks_like_mask, spread(some))) for v in some}
    return found if len(found) < len(volumes) else set()


def _paired(images: list[str], masks: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    paired: dict[str, list[str]] = {image: [] for image in images}
    partners = named_after(masks, images)
    # A folder of masks may be named quite unlike that of its images. Then a name must be unique.
    settled = {_folder(mask).names for mask in masks if partners[mask]}
    served = {image for found in partners.values() for image in found}
    strays = [m for m in masks if _folder(m).mask_depths and _folder(m).names not in settled]
    tops = {_above_masks(mask) for mask in strays}
    by_name = defaultdict(list)
    for image in images if strays else ():
        names = _folder(image).names
        for top in tops.intersection(names[:depth] for depth in range(len(names) + 1)):
            for stem in image_stems(image) if is_nifti(image) else [_stem(image)]:
                by_name[top, stem].append(image)
    for mask in strays:
        found = _first(by_name, _above_masks(mask), mask)
        partners[mask] = found if len(found) == 1 and found[0] not in served else []
    for mask, found in partners.items():
        for image in found:
            paired[image].append(mask)
    return paired, [mask for mask, found in partners.items() if not found]


def _by_key(images: Iterable[str]) -> _Index:
    index = defaultdict(list)
    for image in images:
        for stem in image_stems(image):
            index[_folder(image).key, stem].append(image)
    return index


def _partners(mask: str, images: _Index) -> list[str]:
    found = _first(images, _folder(mask).key, mask)
    return [image for image in found if _folder(image).names == _folder(mask).names] or found


def _first(images: _Index, folder_key: Folders, mask: str) -> list[str]:
    """The images that have the mask's name, after removing as few of its words as possible."""
    stems = mask_stems(mask)
    candidates = (
        [image for image in images.get((folder_key, stem), ()) if image != mask] for stem in stems
    )
    return next(filter(None, candidates), [])


def _above_masks(mask: str) -> Folders:
    """The folder that holds the folder of masks, however many levels that has."""
    folder = _folder(mask)
    depth = folder.mask_depths[-1]
    while depth - 1 in folder.mask_depths:
        depth -= 1
    return folder.names[:depth]


def _image_folders(images: list[str], masks: set[str]) -> set[Folders]:
    mask_folders = {_folder(mask).names: _folder(mask).mask_depths for mask in masks}
    beside_masks = {names[:depth] for names, depths in mask_folders.items() for depth in depths}
    parents = {_folder(image).names for image in images} if beside_masks else set()
    twins = {
        names[: depth + 1]
        for names in parents
        for depth in range(len(names))
        if names[:depth] in beside_masks
    }
    siblings = Counter(twin[:-1] for twin in twins)
    # `benign_images/` beside `malignant_images/` still tells the two apart.
    return {
        twin
        for twin in twins
        if (_IMAGE_FOLDER.search if siblings[twin[:-1]] == 1 else _IMAGE_FOLDER.fullmatch)(
            _words(twin[-1])
        )
    }


def _stem(picture: str) -> str:
    return without_ending(picture.rpartition("/")[2], image_endings())


def _folder(picture: str) -> _Folder:
    return _read_folder(picture.rpartition("/")[0])


@lru_cache(4096)  # the files come folder by folder
def _read_folder(path: str) -> _Folder:
    names = tuple(path.split("/")) if path else ()
    words = [_words(name) for name in names]
    bare = (_IMAGE_FOLDER.sub("", _MASK_FOLDER.sub("", name)).strip("_.- ") for name in words)
    depths = [depth for depth, name in enumerate(words) if _MASK_FOLDER.search(name)]
    return _Folder(names, tuple(filter(None, bare)), depths)


def _words(name: str) -> str:
    """`labelsTr` is two words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
