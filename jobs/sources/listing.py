"""What a source reader is given, and what it returns."""

from dataclasses import dataclass, field
from typing import Literal

Layout = Literal["unlabelled", "class", "split-class"]
DEFAULT_MARGIN = 20


@dataclass(frozen=True)
class SourceOptions:
    """None means not given. A column named by the empty string is not used."""

    split: str | None = None
    layout: Layout | None = None
    margin: int | None = None
    root: str | None = None
    path_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    mask_column: str | None = None
    group_column: str | None = None
    concepts: list[str] | None = None
    metadata: list[str] | None = None

    def given(self) -> dict[str, object]:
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


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    # How the source was understood, in words for the user.
    notes: list[str]
