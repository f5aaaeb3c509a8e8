"""What a source reader is given, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

Layout = Literal["unlabelled", "class", "split", "split-class"]
DEFAULT_MARGIN = 20

# A row of the catalogue.
Row = dict[str, Any]


@dataclass(frozen=True)
class SourceOptions:
    """None means not given. A column or pattern given as the empty string is not used."""

    split: str | None = None
    layout: Layout | None = None
    margin: int | None = None
    pad: bool | None = None
    root: str | None = None
    sheet: str | None = None
    path_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    mask_column: str | None = None
    group_column: str | None = None
    frame_column: str | None = None
    group_pattern: str | None = None
    relabel: dict[str, str] | None = None
    ignore_labels: list[str] | None = None
    test_fraction: float | None = None
    seed: int | None = None
    concepts: list[str] | None = None
    metadata: list[str] | None = None
    # The source is a file of vectors whose images are not at hand; this is their column.
    vectors_only: str | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, slots=True)
class Entry:
    image_id: str
    path: str
    masks: tuple[str, ...] = ()
    label: str | None = None
    split: str | None = None
    group_id: str | None = None
    metadata: dict[str, str | None] = field(default_factory=dict)
    frame: int | None = None
    # For an image that is known only by its vector.
    vector_hash: str | None = None
    content_hash: str | None = None


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    # How the source was understood, in words for the user.
    notes: list[str]
