"""What the reader of a source returns."""

from dataclasses import dataclass, field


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
