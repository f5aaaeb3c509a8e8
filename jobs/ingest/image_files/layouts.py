"""Which of an image's folders are its split, its class and its patient."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lexiscope.jobs.ingest.image_files import folder_names as words
from lexiscope.jobs.ingest.image_files.mask_pairing import Folders
from lexiscope.jobs.ingest.option_values import USUAL_LAYOUTS, Role, layout_roles
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, fold, split_name

# With more folders than this, and fewer images in each, they are likely to be patients.
_MAX_SMALL_CLASSES = 20

_Children = dict[Folders, set[str]]


class Meaning(NamedTuple):
    split: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass
class Reading:
    """One way to read a tree. A folder is known by its whole path, and is skipped by default."""

    images: Mapping[Folders, int]  # how many each folder holds
    roles: dict[Folders, Role] = field(default_factory=dict)
    splits: dict[Folders, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # about the classes
    unsure: set[Folders] = field(default_factory=set)  # whose role is only the likeliest

    def meaning(self, path: Folders) -> Meaning:
        """Of several folders with one role, the deepest counts."""
        found = {self.roles.get(folder): folder for folder in _down_to(path)}
        split, label, group = (found.get(role) for role in ("split", "class", "group"))
        return Meaning(
            (split and self.splits.get(split, split[-1])) or None,
            label[-1] if label else None,
            group[-1] if group else None,
        )

    def drop(self, role: Role) -> None:
        self.roles = {folder: own for folder, own in self.roles.items() if own != role}

    @property
    def layout(self) -> str:
        """The --layout that reads most of the images in this way."""
        shapes: Counter[tuple[Role, ...]] = Counter()
        for path, count in self.images.items():
            roles = [self.roles.get(folder, "skip") for folder in _down_to(path)]
            shapes[tuple("skip" if r in roles[n + 1 :] else r for n, r in enumerate(roles))] += (
                count
            )
        best = max(shapes, key=lambda roles: ("class" in roles, shapes[roles], roles))
        layout = "-".join(best)
        while layout.endswith("-skip"):
            layout = layout.removesuffix("-skip")
        return "unlabelled" if layout in ("", "skip") else layout


def read_folders(
    root: str,
    images: Mapping[Folders, int],
    layout: str | None,
    *,
    has_classes: bool,
    is_dicom: bool,
) -> tuple[dict[Folders, Meaning], list[str]]:
    """What each folder of images means, and a note on a layout that was guessed."""
    if not images:
        return {}, []
    reading = _follow(images, layout) if layout else _guess(images)
    likely = reading.layout
    if reading.doubts and has_classes and not is_dicom:
        raise LexiscopeError(
            f"cannot tell which folders of {root} are classes ({reading.doubts[0]}); give a table "
            f"with --labels, or choose with --layout: {USUAL_LAYOUTS}, or another order of "
            "split, class, group and skip",
            fix={"layout": likely},
        )
    # The folders of DICOM files are patients, studies and series, under any name.
    if not has_classes or (is_dicom and not layout):
        reading.drop("class")
    has_splits = "train" in reading.splits.values() or all(reading.meaning(p).split for p in images)
    if is_dicom and not layout and not has_splits:  # a series may be named Test
        reading.drop("split")
    reading.roles.update(dict.fromkeys(reading.unsure, "skip"))
    meanings = {path: reading.meaning(path) for path in images}
    hint = _hint(reading, likely) if has_classes else ""
    return meanings, [] if layout else [f"Layout: {reading.layout}{hint}"]


def _hint(reading: Reading, likely: str) -> str:
    """How to get labels from folders that gave none, unless they are plainly no classes."""
    if "class" in reading.layout or ("group" in reading.layout and "class" not in likely):
        return ""
    if "class" not in likely:
        likely = "split-class" if "split" in likely else "class"
    labels = (
        meaning.label for meaning in map(_follow(reading.images, likely).meaning, reading.images)
    )
    if all(words.has_structure_word(name) or words.split_in(name) for name in labels if name):
        return ""
    return f"; if the folders are classes, give --layout {likely}"


def _follow(images: Mapping[Folders, int], layout: str) -> Reading:
    """The roles go to the folders in order, from the first that does not merely wrap the rest."""
    roles, children = layout_roles(layout), _children(images)
    reading = Reading(images, splits=_split_folders(children))
    top = _below_wrappers(roles[0], children, reading) if roles else ()
    for path in images:
        reading.roles.update(zip(_down_to(path)[len(top) :], roles, strict=False))
    return reading


def _below_wrappers(role: Role, children: _Children, reading: Reading) -> Folders:
    """The deepest lone folder whose own folders plainly have the role, or else the top."""
    top: Folders = ()
    found = top
    while role != "skip" and len(children.get(top, ())) == 1 and top not in reading.images:
        top = (*top, *children[top])
        if top in reading.splits or top in reading.images or words.is_usual_class(top[-1]):
            break
        inside = children[top]
        if any((*top, name) in reading.splits for name in inside):
            found = top if role == "split" else found
        elif len(inside) > 1 and words.likely_role(inside) == (role, True):
            found = top
    return found


def _guess(images: Mapping[Folders, int]) -> Reading:
    """First the splits and the structure, and then what is left, level by level."""
    children = _children(images)
    reading = Reading(images, splits=_split_folders(children))
    for parent in children:
        _read_siblings(parent, children, reading)
    left = {path: [f for f in _down_to(path) if f not in reading.roles] for path in images}
    for depth in range(max(map(len, left.values()), default=0)):
        level = {path: folders[depth] for path, folders in left.items() if len(folders) > depth}
        is_last = all(len(left[path]) == depth + 1 for path in level)
        _read_level(level, reading, is_last=is_last)
    reading.roles.update({f: "skip" for f in reading.roles if words.is_unlabelled(f[-1])})
    return reading


def _down_to(path: Folders) -> list[Folders]:
    return [path[:depth] for depth in range(1, len(path) + 1)]


def _children(paths: Collection[Folders]) -> _Children:
    children = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    return dict(children)


def _split_folders(children: _Children) -> dict[Folders, str]:
    """`train` is always one, but `train_images` only if the tree has another split."""
    worded, of_patients = {}, set()
    for parent, names in sorted(children.items()):
        stems = Counter(map(words.stem, names))
        for name in names:
            # `BraTS_Training_001` is a patient, and `test1` beside `test2` is not simply `test`.
            is_numbered = stems[words.stem(name)] > 1 and not words.has_structure_word(name)
            is_patient = is_numbered and (words.is_subject(name) or words.is_code(name))
            if is_patient or parent in of_patients:
                of_patients.add((*parent, name))
            elif not is_numbered and (split := words.split_in(name)):
                worded[*parent, name] = split
    by_topic = defaultdict(set)
    for folder, split in worded.items():
        by_topic[words.topic(folder[-1])].add(split)
        by_topic[()].add(split)
    return {
        folder: split
        for folder, split in worded.items()
        if split_name(folder[-1]) in USUAL_SPLITS or len(by_topic[words.topic(folder[-1])]) > 1
    }


def _read_siblings(parent: Folders, children: _Children, reading: Reading) -> None:
    """Give a role to the splits and to the structure in one folder."""
    splits = {name for name in children[parent] if (*parent, name) in reading.splits}
    others = children[parent] - splits
    reading.roles.update({(*parent, name): "split" for name in splits})
    if len(set(filter(None, map(words.topic, splits)))) > 1:
        reading.doubts.append(f"{listing(sorted(splits))} are more than splits")
    is_structure = all(map(words.is_structure, others))
    if is_structure and len(set(filter(None, map(words.own_words, others)))) <= 1:
        reading.roles.update({(*parent, name): "skip" for name in others})
        return
    for name in others if len(children[parent]) == 1 else ():
        # As unpacked: `benign/benign`, or `validation/prelim_test_data`.
        if parent[-1:] == (name,) or (words.split_in(name) and words.has_structure_word(name)):
            reading.roles[*parent, name] = "skip"
    classes = {name for split in splits for name in children.get((*parent, split), ())}
    classes = {name for name in classes if not words.is_structure(name)}
    beside_train = any(reading.splits[*parent, split] == "train" for split in splits)
    for name in sorted(others) if splits else ():
        holds_classes = not classes.isdisjoint(children.get((*parent, name), ()))
        if beside_train and (name in classes or words.is_usual_class(name)):
            reading.doubts.append(f"{name} is beside the splits, but looks like a class")
        elif words.is_subject(name) or words.is_structure(name):
            continue
        elif beside_train or holds_classes or words.is_other_split(name):
            reading.roles[*parent, name] = "split"
        elif fold(name) == "control" or (
            len(others) == 1 and (*parent, name) not in children and words.is_plain(name)
        ):
            reading.doubts.append(f"{listing(sorted(children[parent]))} may be splits or classes")


def _read_level(level: dict[Folders, Folders], reading: Reading, *, is_last: bool) -> None:
    """`level` has, for the paths that go so deep, the next folder that has no role yet."""
    folders = set(level.values())
    names = sorted({fold(folder[-1]): folder[-1] for folder in sorted(folders)}.values())
    above = {f: reading.roles.get(f) for folder in folders for f in _down_to(folder[:-1])}
    if len(names) == 1:
        in_splits = is_last and set(above.values()) - {"skip"} == {"split"}
        # By itself, a folder is more often named after the dataset than after a class.
        is_likely = in_splits or (is_last and not above and words.names_a_finding(names[0]))
        is_class = words.is_usual_class(names[0]) or (is_likely and words.is_plain(names[0]))
        role: Role = "class" if is_class and not words.is_subject(names[0]) else "skip"
        is_sure = True
    else:
        role, is_sure = _role_of_several(level, names, reading)

    if "group" in above.values() and role != "class":
        # Studies lie inside a patient, but `p10` only holds the patients `p10…`.
        is_patient = all(
            len(f) > 1 and f[-1].removeprefix(f[-2]).isdecimal() and f[-1].startswith(f[-2])
            for f in folders
        )
        role = "group" if is_patient and role == "group" else "skip"
        is_sure = not any(map(words.has_class_word, names))  # as in `study1_negative`
    elif role == "class" and "group" in above.values():
        is_sure = all(map(words.is_usual_class, names))
    elif role == "class" and (upper := [f for f in above if above[f] == "class"]):
        reading.doubts.append(f"there are two levels of them, with {listing(names)} in the second")
        if any(words.is_usual_class(folder[-1]) for folder in upper):
            role = "skip"
    divided = {folder for path, folder in level.items() if _has_split_below(folder, path, reading)}
    if role == "class" and divided and divided != folders:
        reading.doubts.append(f"{min(divided)[-1]} holds splits, and the folders beside it do not")
    if not is_sure:
        reading.doubts.append(f"{listing(names)} may be classes, patients or neither")
        reading.unsure.update(folders)
    reading.roles.update(dict.fromkeys(folders, role))
    # Only a split may hold images that are in no class.
    loose = (path for path in reading.images if path not in level)
    if role != "group" and "group" not in above.values():
        for path in (path for path in loose if not reading.meaning(path).split):
            inside = next(iter(level))
            reading.doubts.append(f"it has images at {_glob(path)} and at {_glob(inside)}")
            break


def _has_split_below(folder: Folders, path: Folders, reading: Reading) -> bool:
    return any(inner in reading.splits for inner in _down_to(path)[len(folder) :])


def _role_of_several(
    level: dict[Folders, Folders], names: list[str], reading: Reading
) -> tuple[Role, bool]:
    role, is_sure = words.likely_role(names)
    by_split = defaultdict(set)
    for path, folder in level.items():
        by_split[reading.meaning(path).split].add(fold(folder[-1]))
    if len(by_split) > 1 and role != "skip" and not any(map(words.is_subject, names)):
        # Classes come again in each split, and patients do not.
        if all(len(some) == len(names) for some in by_split.values()):
            return ("class", True) if role == "class" or not is_sure else ("class", False)
        if sum(map(len, by_split.values())) == len(names) and role == "class":
            return ("class", True) if any(map(words.is_usual_class, names)) else ("group", False)
    in_each = sum(reading.images[path] for path in level) / len(names)
    if role == "class" and len(names) > max(_MAX_SMALL_CLASSES, in_each):
        return "group", False
    return role, is_sure


def _glob(path: Folders) -> str:
    return "/".join((*path, "*"))
