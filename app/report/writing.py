"""The verb `report`: its options, and the files that it writes."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from PIL.Image import Image

from lexiscope.jobs.concepts import job as concept_jobs
from lexiscope.jobs.images.previews import thumbnails
from lexiscope.jobs.images.sizes import picture_sizes
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.findings.checks import Jobs
from lexiscope.queries.findings.gather import Findings, gather
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.files import check_target, replacing
from lexiscope.store.common.options import Names, Option, PathLike, words
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot

FIGURE_FORMATS = ("png", "svg", "pdf")
_PAGE_DPI, _PRINT_DPI = 200, 300


@dataclass(frozen=True)
class ReportOptions(FindingsOptions):
    output: Annotated[PathLike, Option("The HTML file to write.", "FILE", is_output=True)] = (
        "report.html"
    )
    _: KW_ONLY
    figures: Annotated[PathLike | None, Option("Also save each figure in this folder.", "DIR")] = (
        None
    )
    figure_format: Annotated[
        Names,
        Option(
            "png, svg or pdf; or several, with commas. By default it is png.", "NAME", parse=words
        ),
    ] = ()
    thumbnails: Annotated[
        bool,
        Option(
            "Show some of the images, with any text that is burnt into them. By default "
            "none is shown.",
            flag="--thumbnails/--no-thumbnails",
        ),
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if Path(self.output).suffix.lower() not in (".html", ".htm", ""):
            raise UsageError(f"a report is HTML, and {self.output} must end in .html")
        for ending in self.figure_format:
            if ending not in FIGURE_FORMATS:
                raise UsageError(
                    f"unknown figure format {ending!r}; choose from: {listing(FIGURE_FORMATS)}"
                )
        if self.figure_format and self.figures is None:
            raise UsageError("--figure-format needs --figures DIR")


def report(
    snapshot: Snapshot, folder: StoreFolder, options: ReportOptions, reporter: Reporter
) -> pa.Table:
    """Write one self-contained HTML file with every analysis that applies to a dataset.

    It opens with a summary, and ends with the commands that give its figures. It shows no image,
    path or id unless you ask. The default shots are 0, 1, 2, 3, 5, 10, 15, 20 and all.

    Returns
    -------
    file, bytes
        There is one row for each file that was written.

    Examples
    --------
    >>> store.report("chest", "chest.html", set="chest-xray", shots=0)["file"].to_pylist()
    ['chest.html']
    """
    jobs = Jobs(picture_sizes, concept_jobs, folder)
    page, saved_in = (
        Path(options.output),
        None if options.figures is None else Path(options.figures),
    )
    check_target(page)
    if saved_in and saved_in.exists() and not saved_in.is_dir():
        raise LexiscopeError(f"--figures takes a folder, and {saved_in} is a file")
    findings = gather(snapshot, options, jobs, reporter)
    contents = _contents(findings, options, saved_in, reporter)
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, binary=True) as stream:
            stream.write(content)
    if saved_in and not options.thumbnails:
        _remove_contact_sheets(findings, saved_in, reporter)
    reporter.note(
        f"Wrote {page}" + (f", and the figures in {saved_in}" if len(contents) > 1 else "")
    )
    return pa.table({"file": list(map(str, contents)), "bytes": list(map(len, contents.values()))})


def _contents(
    findings: Findings, options: ReportOptions, folder: Path | None, reporter: Reporter
) -> dict[Path, bytes]:
    # A nightly run with nothing new only reads the options, and must not wait for matplotlib.
    from lexiscope.report.charts import rendered, report_style
    from lexiscope.report.figure_list import figure_list
    from lexiscope.report.figures import contact_sheet
    from lexiscope.report.page import render_page

    pictures: Mapping[str, Image] = {}
    of_errors = None
    if options.thumbnails:
        ends = [ends for found in findings.by_set for _, ends in found.matches]
        matched = {match.image_id for one in ends for match in one.best + one.worst}
        pictures = _thumbnails(findings.images, matched, reporter)
        wrong = (
            {error.image_id for error in findings.validation.errors}
            if findings.validation
            else set()
        )
        of_errors = _thumbnails(findings.datasets.test, wrong, reporter)
    wanted = figure_list(findings)
    for number, found in enumerate(findings.by_set, start=1):
        if folder and found.matches and pictures:
            wanted[number, "matches"] = partial(contact_sheet, found.matches, pictures)
    in_page, files = {}, {}
    with report_style(), reporter.progress("Drawing figures", len(wanted)) as advance:
        for (number, name), draw in wanted.items():
            figure = draw()
            if name != "matches":  # the page lays thumbnails out itself, to fit any width
                in_page[number, name] = rendered(figure, "svg", _PAGE_DPI)
            if folder:
                for ending in options.figure_format or ["png"]:
                    path = folder / _file_name(findings, number, name, ending)
                    files[path] = rendered(figure, ending, _PRINT_DPI)
            advance(1)
    page = render_page(findings, in_page, pictures, of_errors)
    return {Path(options.output): page.encode()} | files


def _file_name(findings: Findings, number: int, name: str, ending: str) -> str:
    stem = f"{number}-{findings.by_set[number - 1].name[:40]}-{name}" if number else name
    return re.sub(r"\W+", "-", stem) + f".{ending}"


def _remove_contact_sheets(findings: Findings, folder: Path, reporter: Reporter) -> None:
    """Those of an earlier report would be passed on with the folder."""
    for number, ending in product(range(1, len(findings.by_set) + 1), FIGURE_FORMATS):
        path = folder / _file_name(findings, number, "matches", ending)
        if path.is_file():
            path.unlink()
            reporter.note(f"Removed {path}, which shows images; --thumbnails writes it again")


def _thumbnails(
    images: DatasetImages, image_ids: set[str], reporter: Reporter
) -> Mapping[str, Image]:
    if not image_ids:
        return {}
    pictures = thumbnails(images.snapshot, images.model, images.name, sorted(image_ids), reporter)
    if missing := len(image_ids) - len(pictures):
        reporter.note(f"Left out {counted(missing, 'thumbnail')}: the files are missing or changed")
    return pictures
