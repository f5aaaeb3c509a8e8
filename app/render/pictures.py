"""`--pictures`: the rows of any verb that lists images, as a captioned sheet."""

from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.previews import caption, pictures
from lexiscope.jobs.images.sheets import Tile, write_sheet
from lexiscope.queries.data.cohorts import picture_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.render.text import grouped
from lexiscope.store.catalogue import read_sources
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.files import check_target
from lexiscope.store.common.options import MAX_PICTURES
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot

# Two more lines of a caption, from whichever of these columns a row has.
_WORDS = {"finding": "{}"} | {name: name + " {}" for name in ("rank", "cluster", "group")}
_WORDS |= {"prediction": "predicted {}"}
_FIGURES = {name: name + " {:.3f}" for name in ("similarity", "probability", "score", "margin")}

_Row = dict[str, Any]


class PictureSheet:
    """It is made before the work, so that a mistake in its path costs none of it."""

    def __init__(self, snapshot: Snapshot, command: str, options: Any, reporter: Reporter) -> None:
        self._snapshot, self._options, self._reporter = snapshot, options, reporter
        self._path = Path(options.pictures)
        asked = getattr(options, "text", None)
        self._title = f"{command} {options.dataset}" + (f" {asked!r}" if asked else "")
        check_target(self._path)
        for source in read_sources(snapshot):
            if self._path.resolve().is_relative_to(source["source"]):
                raise UsageError(
                    f"{self._path} is inside a source of {source['dataset']!r}, so the next `add` "
                    "would read it as a scan; write the pictures to another folder"
                )

    def draw(self, table: pa.Table) -> None:
        if "image_ids" in table.column_names:
            table = _by_image(table)
        table, order = _urgent_first(table.filter(pc.field("image_id").is_valid()))
        groups: list[list[Tile]] = []
        count = counted(len(table), "image")
        if len(table) > MAX_PICTURES:
            count = f"{MAX_PICTURES} of {count}"
        if len(table):
            dataset, model = (table[name][0].as_py() for name in ("dataset", "model"))
            images = DatasetImages(self._snapshot, model, dataset)
            groups = self._start(model) + self._tiles(images, _side_by_side(table, images))
            order += f", as given to {model}"
        write_sheet(f"{self._title}: {count}{order}", groups, self._path)
        self._reporter.note(f"Drew {count} in {self._path}")

    def _start(self, model: str) -> list[list[Tile]]:
        """The image whose neighbours these are."""
        if not (written := getattr(self._options, "image_id", None)):
            return []
        images = DatasetImages(self._snapshot, model, self._options.dataset)
        (row,) = images.rows().filter(pc.field("image_id") == images.find(written)[0]).to_pylist()
        return self._tiles(images, [[row | {"finding": "the image asked about", "cluster": None}]])

    def _tiles(self, images: DatasetImages, groups: list[list[_Row]]) -> list[list[Tile]]:
        ids = sorted({row["image_id"] for row in chain(*groups)})
        framing = Framing.for_model(images.model.preprocessing)
        with self._reporter.progress("Drawing pictures", len(ids)) as advance:
            shown = pictures(self._snapshot, images.name, ids, framing, advance)
        return [[Tile(shown[row["image_id"]], _caption(row)) for row in rows] for rows in groups]


def _by_image(groups: pa.Table) -> pa.Table:
    """Each group's row, once for each of its images."""
    ids = groups["image_ids"].combine_chunks()
    rows = groups.drop_columns("image_ids").take(pc.list_parent_indices(ids))
    return rows.append_column("image_id", ids.flatten()).append_column("group", rows["group_id"])


def _urgent_first(table: pa.Table) -> tuple[pa.Table, str]:
    """So that the limit does not hide them. Also the words that say so."""
    if "conflicting_labels" in table.column_names:
        name = "conflicts and leaks"
        is_urgent = pc.field("conflicting_labels") | pc.field("crosses_splits")
    elif "prediction" in table.column_names:
        name, is_urgent = "errors", pc.field("label") != pc.field("prediction")
    else:
        return table, ""
    urgent, others = table.filter(is_urgent), table.filter(~is_urgent | is_urgent.is_null())
    return pa.concat_tables([urgent, others]), f", {name} first" if len(urgent) else ""


def _side_by_side(table: pa.Table, images: DatasetImages) -> list[list[_Row]]:
    """The first rows, in their clusters or groups if they have any, or else with their copies."""
    rows, catalogue = table.slice(0, MAX_PICTURES).to_pylist(), images.rows()
    copies = dict(zip(catalogue["image_id"].to_pylist(), picture_numbers(catalogue), strict=True))
    for row in rows:
        if row.get("size") == 1:  # a caption has no room for a cluster of one
            row["cluster"] = None
        named = row.get("cluster") or row.get("group")
        row["together"] = (row.get("finding"), named, named or copies[row["image_id"]])
    return list(grouped(rows, "together").values())


def _caption(row: _Row) -> list[str]:
    words, figures = (
        [form.format(row[name]) for name, form in forms.items() if row.get(name) is not None]
        for forms in (_WORDS, _FIGURES)
    )
    return [*caption(row), " · ".join(words), " · ".join(figures)]
