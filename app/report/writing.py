"""Drawing a report's figures, and writing its files."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import pyarrow as pa
from matplotlib.figure import Figure
from PIL.Image import Image

from lexiscope.jobs.images.thumbnails import thumbnails
from lexiscope.queries.findings.classification import Classification
from lexiscope.queries.findings.gather import Findings, SetFindings
from lexiscope.report import figures, study_figures
from lexiscope.report.charts import house_style, rendered
from lexiscope.report.page import render_page
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.files import check_target, replacing
from lexiscope.store.common.reporting import Reporter, counted

FIGURE_FORMATS = ("png", "svg", "pdf")
_PAGE_DPI, _PRINT_DPI = 200, 300

_Drawings = Iterator[tuple[str, Callable[[], Figure]]]


@dataclass(frozen=True)
class ReportFiles:
    """It is made before the work, so that a mistake here costs none of it."""

    page: Path
    figure_folder: Path | None
    figure_formats: list[str]
    with_thumbnails: bool
    show_paths: bool

    def __post_init__(self) -> None:
        if self.page.suffix.lower() not in (".html", ".htm", ""):
            raise UsageError(f"a report is HTML, and {self.page} must end in .html")
        check_target(self.page)
        for ending in self.figure_formats:
            if ending not in FIGURE_FORMATS:
                raise UsageError(
                    f"unknown figure format {ending!r}; choose from: {listing(FIGURE_FORMATS)}"
                )
        if self.figure_formats and not self.figure_folder:
            raise UsageError("--figure-format needs --figures DIR")
        if self.figure_folder and self.figure_folder.exists() and not self.figure_folder.is_dir():
            raise LexiscopeError(f"--figures takes a folder, and {self.figure_folder} is a file")


def write_report(findings: Findings, files: ReportFiles, reporter: Reporter) -> pa.Table:
    """Return the files written."""
    pictures = _thumbnails(findings, reporter) if files.with_thumbnails else {}
    wanted = {(0, name): draw for name, draw in _shape_drawings(findings)}
    for number, found in enumerate(findings.by_set, start=1):
        wanted |= {(number, name): draw for name, draw in _set_drawings(found)}
        if files.figure_folder and found.matches and pictures:
            wanted[number, "matches"] = partial(figures.contact_sheet, found.matches, pictures)

    in_page, contents = {}, {}
    with house_style(), reporter.progress("Drawing figures", len(wanted)) as advance:
        for (number, name), draw in wanted.items():
            figure = draw()
            if name != "matches":  # the page lays thumbnails out itself, to fit any width
                in_page[number, name] = rendered(figure, "svg", _PAGE_DPI)
            if files.figure_folder:
                for ending in files.figure_formats or ["png"]:
                    path = files.figure_folder / _file_name(findings, number, name, ending)
                    contents[path] = rendered(figure, ending, _PRINT_DPI)
            advance(1)
    page = render_page(findings, in_page, pictures, show_paths=files.show_paths)
    contents = {files.page: page.encode()} | contents

    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, binary=True) as stream:
            stream.write(content)
    if files.figure_folder and not files.with_thumbnails:
        _remove_contact_sheets(findings, files.figure_folder, reporter)
    return pa.table({"file": list(map(str, contents)), "bytes": list(map(len, contents.values()))})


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


def _thumbnails(findings: Findings, reporter: Reporter) -> Mapping[str, Image]:
    image_ids = {
        match.image_id
        for found in findings.by_set
        for _, ends in found.matches
        for match in ends.best + ends.worst
    }
    images = findings.images
    pictures = thumbnails(images.snapshot, images.model, images.name, sorted(image_ids), reporter)
    if missing := len(image_ids) - len(pictures):
        reporter.note(f"Left out {counted(missing, 'thumbnail')}: the files have gone or changed")
    return pictures


def _set_drawings(found: SetFindings) -> _Drawings:
    if found.classification:
        yield from _classification_drawings(found.classification)
    if found.tsne is not None:
        yield "tsne", partial(figures.tsne, found.tsne, _classes(found))
    if found.variability is not None:
        yield "auc-by-set", partial(figures.auc_by_set, found.variability)
        yield "growth", partial(figures.growth, found.variability)


def _classification_drawings(task: Classification) -> _Drawings:
    if task.evaluation is not None:
        evaluation = task.evaluation
        if len(set(evaluation["shots"].to_pylist()) - {"all"}) > 1:
            yield "auc", partial(figures.by_shots, evaluation, "auc", "AUC")
            yield "accuracy", partial(figures.by_shots, evaluation, "accuracy", "Accuracy")
            if len(task.classes) == 2:
                yield "kept", partial(figures.kept_by_shots, evaluation)
        if task.roc:
            yield "roc", partial(figures.roc, task.roc, evaluation)
    if task.weights is not None:
        weighted = {row["class"] for row in task.weights.to_pylist() if row["weight"]}
        for place, name in enumerate(task.classes):
            if name in weighted:
                yield f"weights-{place + 1}", partial(figures.weights, task.weights, place)
    if task.comparison:
        yield "methods", partial(study_figures.methods, task.comparison.evaluation)
        yield "differences", partial(study_figures.differences, task.comparison.differences)
    if task.ablations.keys() & {"subsets", "forward", "control"}:
        yield "subsets", partial(study_figures.by_size, task.ablations)
    if "forward" in task.ablations:  # there are training AUCs
        yield "single", partial(study_figures.alone, task.ablations["single"], task.classes)


def _shape_drawings(findings: Findings) -> _Drawings:
    if findings.shape:
        classes = _classes(findings.by_set[0]) if findings.by_set else []
        for at, row in enumerate(findings.shape.correlations.to_pylist()):
            yield f"shape {row['descriptor']}", partial(figures.shape, findings.shape, at, classes)


def _classes(found: SetFindings) -> list[str]:
    """The positive class first, so that it has one colour in every figure."""
    if found.classification:
        return found.classification.classes
    return list(found.sets[0].classes.values())
