"""How a source is to be read. The store remembers these options for each source.

None means not given, so that a later `add` keeps the stored value. The empty text clears a
column or a pattern.
"""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from lexiscope.jobs.ingest import option_values as values
from lexiscope.jobs.ingest.tables.cells import label_key, whole
from lexiscope.jobs.ingest.tables.python_tables import DataFrame, is_python_table
from lexiscope.store.common.names import tidy
from lexiscope.store.common.options import Names, Option, Options, PathLike

DEFAULT_MARGIN = 20

Prune = Annotated[
    bool,
    Option(
        "Accept that the source has moved, or that it has lost over a tenth of its images or "
        "annotations."
    ),
]
_Paths = PathLike | Sequence[PathLike]
_Tables = PathLike | DataFrame | Sequence[PathLike | DataFrame]


def _column(holds: str) -> Option:
    return Option(f"The column that holds {holds}, if its name is not a usual one.", "NAME")


@dataclass(frozen=True, kw_only=True)
class RowOptions(Options):
    """What the rows of a table mean, whether they hold paths or vectors."""

    root: Annotated[
        PathLike | None,
        Option("Where the table's paths start. By default it is the table's folder.", "DIR"),
    ] = None
    path_column: Annotated[str | None, _column("the paths")] = None
    id_column: Annotated[str | None, _column("the image ids, or the key of --labels")] = None
    label_column: Annotated[str | None, _column("the labels")] = None
    split_column: Annotated[str | None, _column("the splits")] = None
    group_column: Annotated[str | None, _column("the patients or other groups")] = None
    group_pattern: Annotated[
        str | None, Option("A regular expression that finds the group in a file's name.", "REGEX")
    ] = None
    split: Annotated[
        str | None,
        Option("Put every image in this split. The source must name no other split.", "NAME"),
    ] = None
    test_fraction: Annotated[
        float | None, Option("Make a split with this share of test images.", above=0, below=1)
    ] = None
    seed: Annotated[int | None, Option("The seed for that split. By default it is 0.")] = None


@dataclass(frozen=True, kw_only=True)
class ImageOptions(RowOptions):
    """The options that only a source of images has."""

    labels: Annotated[
        _Tables | None,
        Option(
            "A table of labels, splits or groups to join to the images.",
            "FILE",
            parse=partial(values.tables, "labels"),
        ),
    ] = None
    layout: Annotated[
        str | None,
        Option(
            "What the levels of folders mean: unlabelled, or split, class, group and skip in their "
            "order, as in split-class.",
            parse=values.layout,
        ),
    ] = None
    split_list: Annotated[
        Mapping[str, PathLike] | None,
        Option(
            "Put the images or patients that a file lists in this split.",
            "NAME=FILE",
            parse=values.split_lists,
        ),
    ] = None
    read_as: Annotated[
        Literal["auto", "plain", "zips", "coco", "yolo", "imagefolder", "parquet"] | None,
        Option("The kind of export. By default it is recognised when the source is first added."),
    ] = None
    sheet: Annotated[str | None, Option("The sheet to read from a workbook.", "NAME")] = None
    masks: Annotated[
        _Paths | None,
        Option(
            "A folder of masks, which are named after their images.", "FOLDER", parse=values.folders
        ),
    ] = None
    mask_column: Annotated[str | None, _column("the masks")] = None
    frame_column: Annotated[str | None, _column("the frames, counted from 1")] = None
    relabel: Annotated[
        Mapping[str, str] | Names | None,
        Option(
            "Rename a class, or merge it with another. =NEW names the blanks.",
            "OLD=NEW",
            parse=values.renamings,
        ),
    ] = None
    ignore_labels: Annotated[
        Names | None,
        Option(
            "Leave out the images with this label.",
            "LABEL",
            "--ignore-label",
            parse=lambda labels: list(filter(None, labels)),
        ),
    ] = None
    margin: Annotated[
        int | None,
        Option(
            f"The pixels to keep around a mask's bounding box. By default it is {DEFAULT_MARGIN}.",
            minimum=0,
            maximum=100_000,
        ),
    ] = None
    pad: Annotated[
        bool | None,
        Option(
            "Show the model the whole image, or only its central square. By default, images with "
            "a mask are shown whole.",
            flag="--pad/--no-pad",
        ),
    ] = None
    window: Annotated[
        str | tuple[float, float] | None,
        Option(
            "Show CT in this window: lung, bone, soft-tissue, brain, or CENTRE,WIDTH in Hounsfield "
            "units.",
            "WINDOW",
            parse=values.window,
        ),
    ] = None
    slices: Annotated[
        str | None,
        Option(
            "The slices to take from each volume: all, which is the default; masked; largest, "
            "where the mask is largest; or middle. With masked and largest, the masks crop them.",
            "CHOICE",
            parse=values.slices,
        ),
    ] = None
    concepts: Annotated[
        _Paths | None,
        Option("A file of each image's concepts, or a folder of them.", "FILE", parse=values.files),
    ] = None
    metadata: Annotated[
        _Tables | None,
        Option(
            "A table with further columns for each image id.",
            "FILE",
            parse=partial(values.tables, "metadata"),
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ImageOptions):
    """The options that the store remembers for each source."""

    vectors_only: Annotated[
        str | None, Option("The column of vectors, in a source whose images are not available.")
    ] = None

    def with_defaults(self, defaults: "SourceOptions") -> "SourceOptions":
        if self.masks or self.mask_column is not None:  # each takes the other's place
            defaults = replace(defaults, masks=None, mask_column=None)
        return SourceOptions(**defaults.given() | self.given())

    def root_for(self, table: str) -> str:
        """The folder from which the paths in a table start."""
        return os.fspath(
            self.root or (Path.cwd() if is_python_table(table) else posixpath.dirname(table))
        )

    @property
    def has_class_folders(self) -> bool:
        """Whether the names of folders may give labels."""
        are_asked_for = "class" in (self.layout or "")
        return (are_asked_for or not self.labels) and self.label_column != ""

    @property
    def new_labels(self) -> dict[str, str]:
        """By the `label_key` of the old ones."""
        pairs = values.renamings(self.relabel or {}).items()
        return {label_key(old): whole(tidy(new)) for old, new in pairs}

    @property
    def split_files(self) -> dict[str, str]:
        return values.split_lists(self.split_list or {})

    @property
    def mask_folders(self) -> list[str]:
        return values.files(self.masks or ())

    @property
    def label_files(self) -> list[str]:
        return values.tables("labels", self.labels or ())

    @property
    def concept_files(self) -> list[str]:
        return values.files(self.concepts or ())

    @property
    def metadata_files(self) -> list[str]:
        return values.tables("metadata", self.metadata or ())
