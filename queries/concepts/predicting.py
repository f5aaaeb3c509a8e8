"""Predicting the test images' concepts from the stored vectors."""

import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.draws import check_seed
from lexiscope.queries.concepts import frequent, knn, ridge
from lexiscope.queries.concepts.examples import ConceptMethod, Examples, label_matrix
from lexiscope.queries.concepts.study import ConceptStudy, Part
from lexiscope.queries.concepts.tuning import Cut, tune
from lexiscope.queries.data.cohorts import units_of
from lexiscope.queries.stats.metrics import Indices
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.vectors import IMAGE_AXIS, Vectors, vectors_of

STORE_METHODS = {"frequent": frequent.METHOD, "knn": knn.METHOD, "ridge": ridge.METHOD}
MAX_NEIGHBOURS = 1000


@dataclass(frozen=True)
class Choices:
    """What the user has fixed. The rest is tuned."""

    seed: int = 0
    threshold: float | None = None
    top: int | None = None
    neighbours: int | None = None
    unweighted: bool = False
    device: str | None = field(default=None, repr=False)  # it changes no prediction

    def __post_init__(self) -> None:
        check_seed(self.seed)
        Cut(self.threshold, self.top)
        if self.neighbours is not None and not 1 <= self.neighbours <= MAX_NEIGHBOURS:
            raise UsageError(
                f"--neighbours must be from 1 to {MAX_NEIGHBOURS:,}, not {self.neighbours}"
            )

    @property
    def cut(self) -> Cut | None:
        return Cut(self.threshold, self.top) if self.threshold or self.top else None

    def narrowed(self, method: ConceptMethod) -> ConceptMethod:
        fixed = {"neighbours": self.neighbours, "decay": 0 if self.unweighted else None}
        if self.neighbours:  # so that they are the ones that the command `neighbours` lists
            fixed["whitened"] = False
        grid = [
            {name: value if fixed.get(name) is None else fixed[name] for name, value in own.items()}
            for own in method.grid
        ]
        return method._replace(grid=list({repr(own): own for own in grid}.values()))


def predict_concepts(
    study: ConceptStudy, name: str, choices: Choices, reporter: Reporter, *, by_modality: bool
) -> pa.Table:
    """Each test image's `concepts`, `scores`, `settings` and `neighbours`."""
    parts = list(study.parts(by_modality=by_modality))
    return study.in_test_order(parts, [_predict(study, p, name, choices, reporter) for p in parts])


def _predict(
    study: ConceptStudy, part: Part, name: str, choices: Choices, reporter: Reporter
) -> pa.Table:
    def vectors(rows: pa.Table) -> Vectors:
        images = study.images
        keys = rows["image_key"].to_numpy()
        return vectors_of(images.snapshot, IMAGE_AXIS, images.model.model, keys)

    rows, method = study.train.take(part.train), choices.narrowed(STORE_METHODS[name])
    labels, concepts = label_matrix(rows["concepts"])
    train = Examples(vectors(rows), labels, choices.device)
    progress = reporter, f"Tuning {name} for {part.name}"
    settings, cut, f1 = tune(method, choices.cut, train, units_of(rows), choices.seed, progress)
    (ranked,) = method.rank(train, vectors(study.test.take(part.test)), [settings])

    lengths = cut.lengths(ranked.scores)
    kept = np.arange(ranked.scores.shape[1]) < lengths[:, None]
    chosen = {"threshold": cut.threshold, "top": cut.top, "held_out_f1": f1}
    record = (
        {"trained_on": part.name} | settings | {k: v for k, v in chosen.items() if v is not None}
    )
    near = np.empty((len(lengths), 0), np.intp) if ranked.neighbours is None else ranked.neighbours
    ids = rows["image_id"].combine_chunks().take(near.ravel())
    return pa.table(
        {
            "concepts": _lists(concepts.take(ranked.concepts[kept]), lengths),
            "scores": _lists(pa.array(ranked.scores[kept]), lengths),
            "settings": pa.repeat(json.dumps(record), len(lengths)),
            "neighbours": _lists(ids, np.full(len(near), near.shape[1])),
        }
    )


def _lists(values: pa.Array, lengths: Indices) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.cumsum([0, *lengths]), pa.int32()), values)
