"""`add`: put the images of a source in the catalogue."""

import os
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.previews import write_preview
from lexiscope.jobs.ingest.catalogue.update import update_source
from lexiscope.jobs.ingest.options import ImageOptions, Prune, SourceOptions
from lexiscope.jobs.ingest.sources import locate_source
from lexiscope.jobs.ingest.suggestions import suggesting
from lexiscope.jobs.ingest.tables.python_tables import (
    DataFrame,
    PythonTable,
    from_data_frame,
    is_data_frame,
)
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.files import check_target
from lexiscope.store.common.names import check_name, split_name
from lexiscope.store.common.options import Dataset, Option, PathLike
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder, scratch_copy
from lexiscope.store.writer import writing

_PREVIEW_COUNT = 64


def _source(given: Any) -> Any:
    if is_data_frame(given):
        return from_data_frame("table", given)
    return os.path.expanduser(given)  # noqa: PTH111 - a Path would spoil s3://


@dataclass(frozen=True)
class AddOptions(ImageOptions):
    dataset: Dataset
    source: Annotated[
        PathLike | DataFrame,
        Option(
            "A folder, a manifest, an export, or a .zip, .tar or .npz file, here or on s3://. In "
            "Python, a manifest may be a pandas, Polars or Arrow table.",
            is_argument=True,
            parse=_source,
        ),
    ]
    _: KW_ONLY
    preview: Annotated[
        PathLike | None,
        Option("Also draw some images as the model will see them.", "FILE.png", is_output=True),
    ] = None
    preview_count: Annotated[
        int | None,
        Option(
            f"How many images to draw. By default it is {_PREVIEW_COUNT}.", minimum=1, maximum=1000
        ),
    ] = None
    prune: Prune = False
    dry_run: Annotated[
        bool, Option("Say how the source is understood, and change nothing in the store.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preview is None:
            if self.preview_count is not None:
                raise UsageError("--preview-count is for --preview")
        elif Path(self.preview).suffix.lower() != ".png":
            raise UsageError(f"--preview takes a .png file, not {self.preview}")
        elif Path(self.preview).resolve().is_relative_to(Path(str(self.source)).resolve()):
            raise UsageError(
                f"{self.preview} is inside the source, so the next `add` would read it as a scan; "
                "write the preview to another folder"
            )


def add(
    folder: StoreFolder, options: AddOptions, reporter: Reporter, forget: Collection[str] = ()
) -> pa.Table:
    """Put the images of a source in the catalogue, or bring a source up to date.

    A source keeps the options that it was added with, and options given again replace those. The
    empty text "" clears a column, a pattern or a list of labels. Given as the label, split or mask
    column, it adds the images without labels, splits or masks, also from a folder.

    Returns
    -------
    dataset, split, label, images, with_mask
        The dataset's number of images for each split and label.

    Examples
    --------
    >>> store.add("chest", "xrays")["split"].to_pylist()
    ['test', 'test', 'train', 'train']
    """
    check_name("dataset", options.dataset)
    if options.preview is not None:
        check_target(Path(options.preview))
    with suggesting(options, folder.copy_of or folder.root):
        if not options.dry_run:
            return _add(folder, options, reporter, forget)
        reporter.note("This is a dry run, which changes nothing in the store")
        with scratch_copy(folder) as scratch:
            return _add(scratch, options, reporter, forget)


def _add(
    folder: StoreFolder, options: AddOptions, reporter: Reporter, forget: Collection[str]
) -> pa.Table:
    dataset = options.dataset
    source, given = _located(options), SourceOptions.taken_from(options)
    with writing(folder, reporter) as writer, writer.transaction("add") as transaction:
        update_source(
            transaction,
            dataset,
            source,
            given,
            prune=options.prune,
            reporter=reporter,
            forget=forget,
            counts_only=options.dry_run and options.preview is None,
        )
    if options.preview is not None:
        count = options.preview_count or _PREVIEW_COUNT
        write_preview(writer.snapshot, dataset, source, count, Path(options.preview), reporter)
    return _summary(read_images(writer.snapshot, dataset, ["dataset", "split", "label", "masks"]))


def _located(options: AddOptions) -> str:
    """A dataset has one table from Python, and one more for each --split."""
    if not isinstance(options.source, PythonTable):
        return locate_source(str(options.source))
    name = f"table/{split_name(options.split)}" if options.split else "table"
    return PythonTable.of(name, options.source.grid)


def _summary(images: pa.Table) -> pa.Table:
    keys = ["dataset", "split", "label"]
    masked = pc.greater(pc.list_value_length(images["masks"]), 0).cast(pa.int64())
    counts = (
        images.select(keys)
        .append_column("masked", masked)
        .group_by(keys)
        .aggregate([("masked", "count"), ("masked", "sum")])
        .rename_columns({"masked_count": "images", "masked_sum": "with_mask"})
    )
    return counts.select([*keys, "images", "with_mask"]).sort_by([(k, "ascending") for k in keys])
