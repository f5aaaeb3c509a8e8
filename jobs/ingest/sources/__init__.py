"""Kinds of source. Each file here defines `SOURCE`.

`add` imports them all to choose one, so each imports a heavy library only inside its functions.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.sheet import check_readable_workbook
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.image_ids import file_id
from lexiscope.store.common.options import parameters
from lexiscope.store.common.plugins import Plugins

_COMPRESSED_ENDINGS = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z")


@dataclass(slots=True, eq=False)
class Entry:
    """One image, as its source describes it. The later steps of reading fill it in.

    Entries may share their `metadata`, so replace it, and never change it.
    """

    image_id: str
    path: str
    masks: tuple[str, ...] = ()
    label: str | None = None  # "" is a blank, which --relabel can name
    split: str | None = None
    group_id: str | None = None
    metadata: dict[str, str | None] = field(default_factory=dict)
    frame: int | None = None
    concepts: tuple[str, ...] | None = None  # None if it is not annotated
    patient_folder: str | None = None  # its group, if no table or tag gives one
    # For an image that is known only by its vector.
    vector_hash: str | None = None
    content_hash: str | None = None
    # How it is shown, which a source does not say. These are columns of the catalogue too.
    margin: int | None = 0
    pad: bool | None = None
    volume: str | None = None
    slice: int | None = None
    window: Sequence[float] | None = None
    orientation: int | None = None

    @property
    def file_id(self) -> str:
        return file_id(self.image_id, self.frame)


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    notes: Sequence[str] = ()  # tell the user how the source was understood
    root: str | None = None  # where the images' paths start, if not at the source itself


@dataclass(frozen=True)
class SourceKind:
    """Each function is given the source's absolute path first."""

    name: str  # for messages, such as "a manifest"
    list_images: Callable[[str, SourceOptions, Headers], Listing]
    # A source is of this kind if it has one of the endings, or if the function says so.
    endings: Sequence[str] = ()
    recognises: Callable[[str, SourceOptions], bool] = lambda *_: False
    priority: int = 0  # where several kinds fit a source, the highest wins
    # Every kind that does not list one of these refuses it. An option that no kind lists is common.
    options: Sequence[str] = ()
    # An export is chosen by this value of --read-as, which a source's first `add` sets if the
    # function says so. That is given the names in a folder, and none for a file.
    read_as: str | None = None
    is_export: Callable[[str, list[str], SourceOptions], bool] = lambda *_: False

    def refuse(self, names: Iterable[str], source: str, options: SourceOptions) -> None:
        for name in sorted(names):
            if getattr(options, name) not in (None, ""):
                usual = (k for k in source_kinds() if k is not self and not k.read_as)
                others = (k.name for k in usual if name in k.options)
                raise UsageError(
                    f"{parameters(SourceOptions)[name].spelling} is for "
                    f"{' or '.join(sorted(others))}, but {source} is {self.name}",
                    fix={name: None},
                )


def locate_source(source: str) -> str:
    """The absolute path that identifies a source."""
    if "://" in source and not paths.is_remote(source):
        raise UsageError(f"cannot read {source}; a source must be on disk or at s3://")
    located = paths.absolute(source)
    if not paths.exists(located):
        raise LexiscopeError(f"the source {source} does not exist or cannot be reached")
    return located


def list_source(source: str, options: SourceOptions, headers: Headers) -> Listing:
    kinds, ending = source_kinds(), paths.ending(source)
    for kind in kinds:
        is_named = kind.read_as is not None and kind.read_as == options.read_as
        if is_named or ending in kind.endings or kind.recognises(source, options):
            special = {name for other in kinds for name in other.options}
            kind.refuse(special.difference(kind.options), source, options)
            return kind.list_images(source, options, headers)
    check_readable_workbook(source)
    names = (f"{k.name} ({listing(k.endings)})" if k.endings else k.name for k in kinds)
    advice = "unpack it first" if ending in _COMPRESSED_ENDINGS else f"give {', or '.join(names)}"
    raise LexiscopeError(f"{source} is not a kind of source that can be read; {advice}")


def source_kinds() -> list[SourceKind]:
    return sorted(Plugins[SourceKind](__name__, "SOURCE").values(), key=lambda k: -k.priority)
