"""What the words in a name suggest: a split, a patient, a class, or only structure."""

import re
from collections.abc import Collection
from functools import lru_cache

from lexiscope.jobs.ingest.option_values import Role
from lexiscope.store.common.names import USUAL_SPLITS, split_name

_STRUCTURE = (
    r"images?|imgs?|pics?|pictures?|photos?|files?|folders?|data|datasets?|database|sets?|subset"
    r"|parts?|batch|chunk|shard|archive|downloads?|zip|disc|disk|fold|stage(?= \d+ [a-z])|inputs?"
    r"|png|jpe?g|tiff?|bmp|dicoms?|dcm|nifti|nii|px|(?<=\d )x"
    r"|(volumes?|images?|data) pt"
)
# Alone they say what all the images are, but `CT` beside `MRI` may be classes.
_MEDIUM = re.compile(r"scans?|slices?|frames?|volumes?|patches|tiles|ct|mri?|cxr|xrays?|us|fundus")
# The same images in another form, which are no classes and had better not be added twice.
_VERSION = re.compile(
    r"v|version|originals?|raw|(pre)?processed|aug|augmented|cropped|resized|copy|backup|old|new"
    r"|thumbnails?|thumbs|previews?|overlays?|samples|examples|figures|docs|results"
)
_STRUCTURE_WORD = re.compile(rf"\b({_STRUCTURE})\b")
_PART = re.compile(rf"\b({_STRUCTURE}) (\d+|[a-e]|[iv]+)( of \d+)?$")
_SUBJECT = re.compile(
    r"\b(patient(en)?|pat|pt|pid|id|subject|subj|sub|person|participant|volunteer|donor|animal|mouse"
    r"|rat|case|lesion|study|exam|series|scan|volume|video|slide|specimen|sample)( id| no)? \d"
    r"|^(patient|subject|subj|participant|case) [a-z]$|^p \d+$"
)
_GRADE = re.compile(
    r"\b(class|label|category|cat|grade|stage|level|type|score|severity|kl|rads|birads|gleason"
    r"|isup|cin|dr) \d"
)
_PLACE = re.compile(
    r"\b(site|cent(er|re)|hospital|scanner|device|reader|run|day|week|visit|ses|session) \d"
)
# Three digits that are not a year, a UID or a hash.
_CODE = re.compile(r"(?<!\d)(?!(19|20)\d\d(?!\d))\d{3}|(\d+\.){3}\d|^(?=.*\d)[\da-f-]{8,}$", re.I)
_CLASS = re.compile(r"benign|malignant|normal|abnormal|healthy|sick|positive|negative|control")
_FINDING = re.compile(
    r"\w{3,}(oma|itis|osis|pathy|megaly|plasia)s?|tumou?rs?|cancer|pneumo\w+|covid|tb|cysts?"
    r"|nev(us|i)|polyps?|fractured?|effusion|o?edema|ha?emorrhage|stroke|cataract"
)
_OTHER_SPLIT = re.compile(r"\b(external|internal|h[eo]ld ?out|eval(uation)?|tune|tuning|ood)\b")
# Where every folder has such a word, they are more likely sources or people than classes.
_WHOLE = re.compile(r"\b(sets?|datasets?|database|part|chunk|batch|patient|subject)\b")
FOR_ANNOTATIONS = ("annotations", "annotation", "labels", "json")
_NNUNET_SPLITS = {"images tr": "train", "images ts": "test"}
_MAY_BE_SPLIT = re.compile(r"tr|ts|test|val|dev", re.I)
_MAX_GRADE_FROM_ONE = 5  # beyond it, folders that count from 1 are as likely patients


@lru_cache(4096)
def _spaced(name: str) -> str:
    """`TrainingData2` is `training data 2`."""
    return " ".join(
        re.findall(
            r"[^\W\d_]+|\d+",
            re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).lower(),
        )
    )


def stem(name: str) -> str:
    """The same for folders that differ only in their numbers."""
    return re.sub(r"\d+", "#", name)


@lru_cache(4096)
def split_in(name: str) -> str | None:
    """The split in a name such as `Training`, `test_images` or `chest_val_3`."""
    if not _MAY_BE_SPLIT.search(name):  # for speed, as a tree may have a folder for each study
        return None
    words = re.sub(r"(?<=[a-z])(set|data)\b", "", _spaced(name))
    found = set(map(split_name, words.split())).intersection(USUAL_SPLITS)
    return found.pop() if len(found) == 1 else _NNUNET_SPLITS.get(words)


@lru_cache(4096)
def split_of_folder(folder: str) -> str | None:
    """The split of `images/train2017` or `obj_train_data`. `test_tube` may be a class."""
    plain = (n for n in folder.split("/")[::-1] if set(own_words(n)) <= {"obj", *FOR_ANNOTATIONS})
    return next(filter(None, map(split_in, plain)), None)


def split_of_file(name: str) -> str | None:
    """The split of `instances_val2017.json` or `train/boxes.json`."""
    folder, file = name.rpartition("/")[::2]
    return split_in(file) or split_of_folder(folder)


def own_words(name: str) -> tuple[str, ...]:
    """The words that are not about splits or structure."""
    if _spaced(name) in _NNUNET_SPLITS:
        return ()
    words = _STRUCTURE_WORD.sub("", _PART.sub("", _spaced(name))).split()
    return tuple(word for word in words if not word.isdecimal() and not split_in(word))


def topic(name: str) -> tuple[str, ...]:
    """The same for `ISIC_Training_Data` and `ISIC_Test_v2_Data`."""
    return tuple(w for w in own_words(name) if not _MEDIUM.fullmatch(w) and len(w) > 1)


def is_structure(name: str) -> bool:
    """Such as `images`, `train_images` and `HAM10000_images_part_1`."""
    return bool(_PART.search(_spaced(name))) or (has_structure_word(name) and not own_words(name))


def has_structure_word(name: str) -> bool:
    return bool(_STRUCTURE_WORD.search(_spaced(name))) or _spaced(name) in _NNUNET_SPLITS


def is_plain(name: str) -> bool:
    """It says nothing about the kind of files."""
    return not has_structure_word(name) and not any(map(_MEDIUM.fullmatch, own_words(name)))


def is_subject(name: str) -> bool:
    return bool(_SUBJECT.search(_spaced(name)))


def is_code(name: str) -> bool:
    return bool(_CODE.search(name))


def is_usual_class(name: str) -> bool:
    return bool(_CLASS.fullmatch(_spaced(name)))


def has_class_word(name: str) -> bool:
    return any(map(_CLASS.fullmatch, _spaced(name).split()))


def names_a_finding(name: str) -> bool:
    return has_class_word(name) or any(map(_FINDING.fullmatch, _spaced(name).split()))


def is_other_split(name: str) -> bool:
    return bool(_OTHER_SPLIT.search(_spaced(name)))


def is_unlabelled(name: str) -> bool:
    return _spaced(name) in ("unlabelled", "unlabeled", "pred")


def likely_role(names: Collection[str]) -> tuple[Role, bool]:
    """What the several folders of one level are, and whether their names make that sure."""
    if all(_GRADE.search(_spaced(name)) and not is_subject(name) for name in names):
        return "class", True
    if subjects := sum(map(is_subject, names)):
        return "group" if subjects > len(names) / 2 else "class", subjects == len(names)
    if odd := sum(map(_is_no_class, names)):
        return "class" if odd < len(names) / 2 else "skip", False
    if all(stem(name).count("#") > 1 for name in names) and any(map(is_code, names)):
        return "group", True
    if all(map(is_code, names)):
        # `001_cyst` and `002_mass` may be numbered classes, or patients with their names.
        return "group", len(set(map(own_words, names))) < len(names)
    if len({stem(name).lower() for name in names}) == 1:
        return _numbered_role(names)
    # As with `normal_01`, `normal_02` and `tumour_01`.
    numbered = len({stem(name) for name in names}) <= len(names) / 2
    if numbered or all(re.fullmatch(r"[\da-f]{2}", name) for name in names):
        return "group", False
    are_wholes = all(_WHOLE.search(_spaced(name)) for name in names)
    return "class", not are_wholes or any(map(has_class_word, names))


def _is_no_class(name: str) -> bool:
    words = own_words(name)
    is_version = bool(words) and all(map(_VERSION.fullmatch, words))
    is_split = not words and bool(split_in(name))
    return is_structure(name) or is_split or is_version or bool(_PLACE.search(_spaced(name)))


def _numbered_role(names: Collection[str]) -> tuple[Role, bool]:
    """`0` to `4` are grades, but `01` to `40` may be patients."""
    numbers = [number for name in names for number in re.findall(r"\d+", name)]
    if any(len(number) > 1 for number in numbers):
        return "group", False
    values, is_bare = set(map(int, numbers)), not any(map(own_words, names))
    return "class", 0 in values or (is_bare and max(values, default=0) <= _MAX_GRADE_FROM_ONE)
