"""What the explorer shows of a dataset: a row for each image, with its place on a map."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import all_sets, embedded_sets, embedded_size
from lexiscope.queries.predict import PredictOptions, predict
from lexiscope.queries.search import EmbedText
from lexiscope.queries.tsne import quick_map
from lexiscope.store.classifier_file import SavedClassifier, read_classifier
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Dataset, Model, Names, Option, Options, PathLike, Splits
from lexiscope.store.common.reporting import Reporter, printable
from lexiscope.store.descriptor_sets import StoredSet
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS, Vectors, vectors_of

MAX_DESCRIPTORS = 50
_FROM_PREDICT = ("prediction", "probability", "score", "in_training")
# No column of the user's may take these names.
_RESERVED = ("outcome", "true_class", *_FROM_PREDICT, "nearness", "similarity", "map_x", "map_y")


@dataclass(frozen=True)
class OverviewOptions(Options):
    dataset: Dataset
    _: KW_ONLY
    classifier: Annotated[
        PathLike | None, Option("Show the scores and errors of this saved classifier.", "FILE")
    ] = None
    set: Annotated[
        str | None,
        Option(
            "Show the similarity to each descriptor of this set or pattern, up to "
            f"{MAX_DESCRIPTORS}. By default it is the first set whose classes are the dataset's.",
            "SET",
        ),
    ] = None
    descriptors: Annotated[
        Names, Option("Show the similarity to this text.", "TEXT", "--descriptor")
    ] = ()
    splits: Splits = ()
    model: Model = None


class Overview:
    """In `table`, the column `picture` numbers the rows from 0."""

    def __init__(
        self, snapshot: Snapshot, options: OverviewOptions, reporter: Reporter, embed: EmbedText
    ) -> None:
        predicted = None
        if options.classifier:
            predicted = predict(snapshot, PredictOptions.taken_from(options, explain=0), reporter)
        model = options.model if predicted is None else predicted["model"][0].as_py()
        self.images = images = DatasetImages(snapshot, model, options.dataset)
        embedded = images.embedded(options.splits)
        if not len(rows := embedded.rows):
            raise LexiscopeError(
                f"no image of {images.name!r} was embedded; see the view `failures`"
            )
        texts = dict(_text_vectors(images, options, reporter, embed))
        self._vectors = images.vectors(embedded.image_keys)
        self._columns = {
            "picture": pa.array(np.arange(len(rows), dtype=np.int32)),
            **{name: rows[name] for name in ("image_id", "label", "split")},
            "group_id": rows["group_as_written"],
        }
        if predicted is None:
            embedded.note_failures(reporter)
        else:
            saved = read_classifier(Path(str(options.classifier)))
            self._columns |= _outcomes(predicted, rows["image_id"], saved)
        directions = np.array([*texts.values()], np.float32).reshape(-1, images.model.dimensions)
        self.descriptors = list(map(self._add, texts, directions @ self._vectors.T))
        metadata = images.metadata(rows)
        self.metadata = []
        for column in map(metadata.column, metadata.names):
            values = (
                pa.array(column.numbers, from_pandas=True)
                if column.is_quantity
                else column.values.texts()
            )
            self.metadata.append(self._add(column.name, values))
        map_x, map_y = quick_map(self._vectors, reporter).T
        self.table = pa.table(self._columns | {"map_x": map_x, "map_y": map_y})

    def name_of(self, number: int) -> str:
        """The descriptors are numbered after the pictures."""
        if number < len(self.table):
            return str(self.table["image_id"][number])
        return self.descriptors[number - len(self.table)]

    def around(self, number: int) -> pa.Table:
        """With each image's `similarity` to a picture or descriptor, and its rank, `nearness`."""
        if is_picture := number < len(self.table):
            similarities = self._vectors @ self._vectors[number]
        else:
            similarities = self.table[self.name_of(number)].to_numpy()
        is_other = np.arange(len(similarities)) != number  # no copy may come before the picture
        ranks = np.lexsort((-similarities, is_other)).argsort() + (not is_picture)
        ranked = self.table.add_column(2, "nearness", [ranks.astype(np.int32)])
        return ranked.add_column(3, "similarity", [similarities])

    def _add(self, name: str, values: object) -> str:
        """SQL's names ignore case. The viewer gives some first characters a meaning."""
        name = "· " * name.startswith(("__", '"', "*")) + printable(name)
        while name.lower() in map(str.lower, (*self._columns, *_RESERVED)):
            name += " (2)"
        self._columns[name] = values
        return name


def _outcomes(
    predicted: pa.Table, image_ids: pa.ChunkedArray, saved: SavedClassifier
) -> dict[str, pa.ChunkedArray]:
    rows = predicted.take(pc.index_in(image_ids, predicted["image_id"].combine_chunks()))
    outcome = pc.if_else(pc.equal(rows["label"], rows["prediction"]), "correct", "error")
    unjudged = pc.if_else(rows["label"].is_null(), "no label", "label is no class")
    outcome = pc.if_else(pc.is_in(rows["label"], pa.array(saved.classes)), outcome, unjudged)
    # Such a classifier is judged by a column of metadata, and not by the label.
    truth = {} if saved.target is None else {"true_class": rows["label"]}
    return {"outcome": outcome} | truth | {name: rows[name] for name in _FROM_PREDICT}


def _text_vectors(
    images: DatasetImages, options: OverviewOptions, reporter: Reporter, embed: EmbedText
) -> Iterator[tuple[str, Vectors]]:
    snapshot, model = images.snapshot, images.model.model
    if options.set:
        sets = embedded_sets(snapshot, model, options.set)
    else:
        sets = [] if options.descriptors else _first_fitting_set(images, reporter)
    keys = {text: key for one in sets for text, key in one.keys_by_text.items()}
    if (count := len({*keys, *options.descriptors})) > MAX_DESCRIPTORS:
        raise LexiscopeError(
            f"the explorer shows at most {MAX_DESCRIPTORS} descriptors, and these are {count:,}; "
            "give a smaller --set, or name some with --descriptor"
        )
    for text in options.descriptors:
        yield text, embed(snapshot, images.model, text, reporter)[0]
    stored = vectors_of(snapshot, TEXT_AXIS, model, np.array(list(keys.values()), np.int32))
    yield from zip(keys, stored, strict=True)


def _first_fitting_set(images: DatasetImages, reporter: Reporter) -> list[StoredSet]:
    for one in all_sets(images.snapshot):
        fits = one.classes and set(map(fold, one.classes)) <= images.labels()
        if (
            fits
            and 0 < embedded_size(images.snapshot, images.model.model, one.name) <= MAX_DESCRIPTORS
        ):
            reporter.note(f"Showing the descriptors of {one.name!r}; --set can name others")
            return [one]
    reporter.note("To filter and rank by descriptors, give --set or --descriptor")
    return []
