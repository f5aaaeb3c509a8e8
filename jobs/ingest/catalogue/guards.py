"""Checks that stop `add` from silently losing images, or counting them twice."""

from collections import defaultdict
from dataclasses import replace

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.concept_files import same_concepts
from lexiscope.jobs.ingest.tables.python_tables import is_python_table
from lexiscope.jobs.ingest.tables.sheet import is_table
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.reporting import Reporter, counted

_MAX_GONE_WITHOUT_PRUNE = 0.1
_ROLES = {"label": "label", "split": "split", "group_id": "group"}  # by column
_LEVELS = {"split": "split", "label": "class"}  # their names in --layout
# A user who changes one of these asks for other labels or splits.
_NAMING_OPTIONS = (
    "layout",
    "labels",
    "relabel",
    "label_column",
    "split",
    "split_column",
    "test_fraction",
)


def input_files(row: Row) -> tuple[object, ...]:
    return (row["path"], row["frame"], *row["masks"])


def check_reachable(source: str, rows: list[Row], faults: dict[int, ImageFault]) -> None:
    if len(faults) == len(rows):
        start = "the current folder" if is_python_table(source) else "the manifest's folder"
        hint = f"; paths start from {start}, or from --root" if is_table(source) else ""
        raise LexiscopeError(
            f"none of the images of {source} can be read, such as {rows[0]['path']} "
            f"({faults[0].reason}){hint}"
        )


def moved_sources(others: list[Row], rows: list[Row]) -> list[str]:
    """The sources that no longer exist, and most of whose content is among `rows`."""
    contents = {row["content_hash"] for row in rows}
    files, found = set(map(input_files, rows)), defaultdict(list)
    for row in others:
        if is_python_table(row["source"]):  # it never exists, so copies of its files show no move
            found[row["source"]].append(input_files(row) in files)
        elif row["content_hash"]:
            found[row["source"]].append(row["content_hash"] in contents)
    return [s for s, here in found.items() if sum(here) > len(here) / 2 and not paths.exists(s)]


def check_no_clash(others: list[Row], rows: list[Row]) -> None:
    ids, files = {row["image_id"] for row in rows}, set(map(input_files, rows))
    for row in others:
        if row["image_id"] in ids or input_files(row) in files:
            clash = f"the id {row['image_id']!r}" if row["image_id"] in ids else row["path"]
            raise LexiscopeError(
                f"{clash} is already in dataset {row['dataset']!r}, from {row['source']}; "
                "add this source to another dataset, or put all the images in one source"
            )


def check_few_gone(source: str, old_rows: list[Row], rows: list[Row]) -> None:
    """An image has gone if neither its id nor, under another name, its content is still there."""
    # Any table from Python takes the place of the last, and its ids may count from 0 again.
    key = "path" if is_python_table(source) else "image_id"
    hint = "to keep both, join the tables into one; " if is_python_table(source) else ""
    readable = [row for row in rows if row["content_hash"]]
    was_readable = [row for row in old_rows if row["content_hash"]]
    for kind, before, after in (
        ("images", was_readable, readable),
        # Without its mask a crop would quietly become the whole image.
        ("masks", [r for r in was_readable if r["masks"]], [r for r in readable if r["masks"]]),
    ):
        ids, contents = ({row[name] for row in after} for name in (key, "content_hash"))
        gone = [r for r in before if r[key] not in ids and r["content_hash"] not in contents]
        if len(gone) > _MAX_GONE_WITHOUT_PRUNE * len(was_readable):
            raise LexiscopeError(
                f"{len(gone):,} of the {len(before):,} {kind} of {source} are missing, such as for "
                f"{gone[0]['image_id']}; nothing was changed; {hint}"
                "if the loss is intended, add --prune",
                fix={"prune": True},
            )


def check_annotations_stay(
    old_rows: list[Row], annotated: list[Row], images: list[Row], reporter: Reporter, *, prune: bool
) -> None:
    """A second `--concepts` replaces the first, which the user may not expect."""
    present = {row["image_id"] for row in images}
    now = {row["image_id"]: row["concepts"] for row in annotated}
    before = {row["image_id"]: row["concepts"] for row in old_rows if row["image_id"] in present}
    gone = [image_id for image_id in before if image_id not in now]
    if not prune and len(gone) > _MAX_GONE_WITHOUT_PRUNE * len(before):
        raise LexiscopeError(
            f"{len(gone):,} of {len(before):,} images would lose their concepts, such as "
            f"{gone[0]}; nothing was changed; repeat --concepts for every file, or add --prune",
            fix={"prune": True},
        )
    changed = sum(not same_concepts(old, now.get(name, old)) for name, old in before.items())
    if gone or changed:
        reporter.note(f"Annotations: {changed:,} changed, {len(gone):,} removed")


def check_columns_stay(old_rows: list[Row], rows: list[Row]) -> None:
    """A second `--metadata` replaces the first too."""
    before, now = (
        {column_key(name): name for row in some for name, value in row["metadata"] if value}
        for some in (old_rows, rows)
    )
    if gone := [name for key, name in before.items() if key not in now]:
        raise LexiscopeError(
            f"the images would lose their metadata in the columns {listing(gone)}; nothing was "
            "changed; repeat --metadata for every file, or add --prune",
            fix={"prune": True},
        )


def check_folders_mean_the_same(
    old_rows: list[Row], rows: list[Row], options: SourceOptions, previous: SourceOptions
) -> None:
    """A new folder, or a new version of Lexiscope, can change what a folder's name is taken for."""
    if options.labels or any(vars(options)[n] != vars(previous)[n] for n in _NAMING_OPTIONS):
        return
    pairs = _then_and_now(old_rows, rows)
    for role in ("label", "split"):
        changed = [
            (old, new)
            for old, new in pairs
            if old[role] and fold(old[role]) != fold(new[role] or "")
            if _is_from_folder(old, role) or _is_from_folder(new, role)
        ]
        if changed:
            old, new = changed[0]
            layout = None if options.layout else _layout_of(old)
            outcome = f"get {new[role]!r}" if new[role] else "have none"
            raise LexiscopeError(
                f"the folders are now read in another way, so {len(changed):,} of "
                f"{counted(len(pairs), 'image')} would lose their {role}, such as "
                f"{old['image_id']}, which has {old[role]!r} and would {outcome}; nothing was "
                "changed; add --prune to accept that, or give --layout to keep what they have",
                fix={"layout": layout} if layout else {"prune": True},
            )


def _then_and_now(old_rows: list[Row], rows: list[Row]) -> list[tuple[Row, Row]]:
    now = {row["image_id"]: row for row in rows}
    return [(old, now[old["image_id"]]) for old in old_rows if old["image_id"] in now]


def _layout_of(row: Row) -> str:
    return "-".join(_LEVELS[n] for n in _LEVELS if _is_from_folder(row, n)) or "unlabelled"


def _is_from_folder(row: Row, role: str) -> bool:
    name = dict(row["metadata"]).get(f"original_{role}") or row[role] or ""
    return split_name(name) in map(split_name, row["image_id"].split("/")[:-1])


def describe_new_roles(old_rows: list[Row], rows: list[Row], reporter: Reporter) -> None:
    pairs = _then_and_now(old_rows, rows)
    for column, role in _ROLES.items():
        if changed := [(old, new) for old, new in pairs if old[column] != new[column]]:
            old, new = changed[0]
            reporter.note(
                f"The {role} of {counted(len(changed), 'image')} has changed, such as that of "
                f"{old['image_id']}, from {old[column] or 'none'} to {new[column] or 'none'}"
            )


def asks_for_same_roles(options: SourceOptions, previous: SourceOptions) -> bool:
    """`--labels` replaces the folders' labels or the last table's, which the user may not expect.

    A second `--split-list` replaces the first too.
    """
    lists = ["labels"] * bool(options.labels)
    lists += ["split_list"] * bool(options.split_list and previous.split_list)
    return replace(options, **{name: vars(previous)[name] for name in lists}) == previous


def check_roles_stay(old_rows: list[Row], rows: list[Row]) -> None:
    """A new folder can change which layout is guessed, and a renamed column is not recognised."""
    pairs = _then_and_now(old_rows, rows)
    for column, role in _ROLES.items():
        before = [new for old, new in pairs if old[column]]
        lost = [new["image_id"] for new in before if not new[column]]
        if len(lost) > max(1, _MAX_GONE_WITHOUT_PRUNE * len(before)):
            old = next(old for old, _ in pairs if old["image_id"] == lost[0])
            layout = _layout_of(old) if role == "label" and _is_from_folder(old, role) else None
            raise LexiscopeError(
                f"{len(lost):,} of {len(before):,} images would lose their {role}, such as "
                f"{lost[0]}; nothing was changed; give --layout or --{role}-column, repeat "
                "--labels or --split-list for every file, or add --prune",
                fix={"layout": layout} if layout else {"prune": True},
            )
