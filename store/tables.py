"""The tables of a store. A change here changes the format (docs/reference/store-format.md)."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    schema: pa.Schema
    # Integer columns that mostly rise, and float columns: each has a far smaller encoding.
    rising: tuple[str, ...] = ()
    floats: tuple[str, ...] = ()
    # Columns that files of an earlier format version lack. They are read as null.
    added: tuple[str, ...] = ()
    group_rows: int | None = None  # smaller row groups than usual, so that single rows read fast

    def from_rows(self, rows: list[dict[str, Any]]) -> pa.Table:
        return pa.Table.from_pylist(rows, schema=self.schema)


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


_TEXT = pa.string()
_KEY = pa.int32()
_TIME = pa.timestamp("us", tz="UTC")
_VECTOR = pa.list_(pa.float32())
_NUMBERS = pa.map_(_TEXT, pa.float64())

# `pads_masks` is the framing of the source's masked images. It stays until `add` changes it.
# Without `joins_series`, its DICOM files are single images, as they were before format 4.
SOURCES = Table(
    "sources",
    _schema(
        dataset=_TEXT, source=_TEXT, options=_TEXT, pads_masks=pa.bool_(), joins_series=pa.bool_()
    ),
    added=("pads_masks", "joins_series"),
)

# The fingerprint of a row of IMAGES that came from imported vectors, and has no file.
NO_FILE = "no file"

# Partitioned by dataset.
IMAGES = Table(
    "images",
    _schema(
        dataset=_TEXT,
        image_id=_TEXT,
        source=_TEXT,
        path=_TEXT,
        masks=pa.list_(_TEXT),
        margin=pa.int32(),
        label=_TEXT,
        split=_TEXT,
        group_id=_TEXT,
        metadata=pa.map_(_TEXT, _TEXT),
        fingerprint=_TEXT,
        content_hash=_TEXT,
        input_hash=_TEXT,
        image_key=_KEY,
        frame=pa.int32(),
        pad=pa.bool_(),
        volume=_TEXT,
        slice=pa.int32(),
        window=pa.list_(pa.float64()),
        orientation=pa.int32(),
    ),
    added=("frame", "pad", "volume", "slice", "window", "orientation"),
)

# The columns of IMAGES by which an export says exactly what each vector is of.
EXPORT_MARKS = ("frame", "content_hash", "input_hash")

# Partitioned by dataset. What a file's header said when it had this stamp.
HEADERS = Table(
    "headers",
    _schema(
        source=_TEXT,
        path=_TEXT,
        stamp=_TEXT,
        is_dicom=pa.bool_(),
        frames=pa.int32(),
        patient_hash=_TEXT,
        series_hash=_TEXT,
        positions=pa.list_(pa.float64()),
        orientation=pa.int32(),
        window=pa.list_(pa.float64()),
        may_be_ct=pa.bool_(),
    ),
    added=("series_hash", "positions", "orientation", "window", "may_be_ct"),
)

# Partitioned by dataset. Every split that --test-fraction has chosen, so that none ever changes.
SPLITS = Table("splits", _schema(image_id=_TEXT, content_hash=_TEXT, group_id=_TEXT, split=_TEXT))

# Partitioned by dataset. An empty list is an image annotated with no concept.
CONCEPTS = Table(
    "concepts",
    _schema(
        dataset=_TEXT, image_id=_TEXT, source=_TEXT, written_id=_TEXT, concepts=pa.list_(_TEXT)
    ),
)

# Partitioned by dataset. `inputs` is a hash of all that a prediction was made from.
PREDICTIONS = Table(
    "predictions",
    _schema(
        dataset=_TEXT,
        image_id=_TEXT,
        image_key=_KEY,
        method=_TEXT,
        model=_TEXT,
        concepts=pa.list_(_TEXT),
        scores=pa.list_(pa.float64()),
        settings=_TEXT,
        inputs=_TEXT,
        predicted_at=_TIME,
    ),
)

IMAGE_KEYS = Table("image_keys", _schema(image_key=_KEY, input_hash=_TEXT), rising=("image_key",))

TEXT_KEYS = Table("text_keys", _schema(text_key=_KEY, descriptor=_TEXT), rising=("text_key",))

SETS = Table("sets", _schema(set_name=_TEXT, positive=_TEXT, origin=_TEXT, created_at=_TIME))

DESCRIPTORS = Table(
    "descriptors",
    _schema(set_name=_TEXT, class_name=_TEXT, position=pa.int32(), descriptor=_TEXT, text_key=_KEY),
)

GENERATIONS = Table(
    "generations",
    _schema(
        set_name=_TEXT,
        attempt=pa.int32(),
        outcome=_TEXT,
        problem=_TEXT,
        llm=_TEXT,
        server=_TEXT,
        prompt=_TEXT,
        settings=_TEXT,
        reply=_TEXT,
        response=_TEXT,
        prompt_tokens=pa.int64(),
        completion_tokens=pa.int64(),
        requested_at=_TIME,
        seconds=pa.float64(),
    ),
)

# In pixels. An empty mask has a row of zeros, so that it is not measured again.
MASK_FEATURES = Table(
    "mask_features",
    _schema(
        image_key=_KEY,
        area=pa.int64(),
        perimeter=pa.float64(),
        box_width=pa.int64(),
        box_height=pa.int64(),
    ),
    rising=("image_key",),
)

# Found in the whole picture, ignoring masks, packed by jobs/images/copies/keypoints.py.
KEYPOINTS = Table(
    "keypoints", _schema(image_key=_KEY, keypoints=pa.binary()), rising=("image_key",)
)

# A row for each picture that has been compared with the others. Copies share a `cluster`.
COPIES = Table(
    "copies", _schema(content_hash=_TEXT, frame=pa.int32(), cluster=_KEY, correlation=pa.float64())
)

# `layers` lists the parts of the model's layer features, as JSON. It is null until they are wanted.
MODELS = Table(
    "models",
    _schema(
        model=_TEXT,
        architecture=_TEXT,
        weights_hash=_TEXT,
        preprocessing=_TEXT,
        dimensions=pa.int32(),
        created_at=_TIME,
        layers=_TEXT,
        revision=_TEXT,
        image_only=pa.bool_(),
    ),
    added=("layers", "revision", "image_only"),
)

RUNS = Table(
    "runs",
    _schema(
        job=_TEXT,
        target=_TEXT,
        started_at=_TIME,
        seconds=pa.float64(),
        counts=pa.map_(_TEXT, pa.int64()),
        stage_seconds=pa.map_(_TEXT, pa.float64()),
        outcome=_TEXT,
        problem=_TEXT,
    ),
    added=("outcome", "problem"),
)

# A row for each check of a nightly run. docs/reference/nightly-checks.md explains the columns.
NIGHTS = Table(
    "nights",
    _schema(
        dataset=_TEXT,
        name=_TEXT,
        checked_at=_TIME,
        alarm=pa.bool_(),
        unreported=pa.bool_(),
        new_images=pa.int64(),
        new_cases=pa.int64(),
        predicted=pa.map_(_TEXT, pa.int64()),
        test_images=pa.int64(),
        accuracy=pa.float64(),
        balanced_accuracy=pa.float64(),
        auc=pa.float64(),
        sensitivity=pa.float64(),
        specificity=pa.float64(),
        figures=_NUMBERS,
        new_figures=_NUMBERS,
        floors=_NUMBERS,
        below_floor=pa.list_(_TEXT),
        reference=_TEXT,
        compared_cases=pa.int64(),
        unfamiliar_cases=pa.int64(),
        drift_p=pa.float64(),
        drifted=pa.bool_(),
        phrases=_NUMBERS,
        classifier=_TEXT,
        model=_TEXT,
        snapshot=pa.int64(),
    ),
)

# The state of each step when it last ran, as JSON, from which a job knows what is new.
STEPS = Table("steps", _schema(step=_TEXT, state=_TEXT))

# For images and groups, `name` is a hash, as are the name as `written` and the `content`.
REMOVALS = Table(
    "removals",
    _schema(
        kind=_TEXT,
        dataset=_TEXT,
        name=_TEXT,
        written=_TEXT,
        content=_TEXT,
        removed_at=_TIME,
        erased=pa.bool_(),
    ),
)

# The rest are partitioned by model.
IMAGE_VECTORS = Table(
    "image_vectors",
    _schema(image_key=_KEY, ordinal=_KEY, vector=_VECTOR, computed_on=_TEXT),
    rising=("image_key", "ordinal"),
    floats=("vector.list.element",),
    group_rows=512,
)

# Not among `floats`, as DuckDB cannot read that encoding of half precision.
LAYER_FEATURES = Table(
    "layer_features",
    _schema(image_key=_KEY, vector=pa.list_(pa.float16())),
    rising=("image_key",),
    group_rows=128,
)

TEXT_VECTORS = Table(
    "text_vectors",
    _schema(text_key=_KEY, ordinal=_KEY, vector=_VECTOR, computed_on=_TEXT, truncated=pa.bool_()),
    rising=("text_key", "ordinal"),
    floats=("vector.list.element",),
    group_rows=128,
)

SIMILARITIES = Table(
    "similarities",
    _schema(text_key=_KEY, image_key=_KEY, similarity=pa.float32()),
    rising=("text_key", "image_key"),
    floats=("similarity",),
)

# These files are FAISS's, not Parquet. Their rows are vectors.
INDEX_FILES = Table("index_files", _schema())

# A row for each of the INDEX_FILES, which `file` names by its SHA-256. It was tuned on so many
# `texts`. A shortlist is the number of its vectors that a search must compare for that recall.
INDEXES = Table(
    "indexes",
    _schema(
        vectors=pa.int64(),
        trained_on=pa.int64(),
        image_recall=pa.float64(),
        image_shortlist=pa.int64(),
        text_recall=pa.float64(),
        text_shortlist=pa.int64(),
        built_at=_TIME,
        file=_TEXT,
        texts=pa.int64(),
    ),
    added=("file", "texts"),
)

FAILURES = Table(
    "failures",
    _schema(
        dataset=_TEXT,
        image_id=_TEXT,
        path=_TEXT,
        image_key=_KEY,
        reason=_TEXT,
        passing=pa.bool_(),
        decoder=_TEXT,
        failed_at=_TIME,
    ),
)

# Each table of keys, with the table whose rows use those keys.
KEY_USERS = {IMAGE_KEYS: IMAGES, TEXT_KEYS: DESCRIPTORS}
BY_DATASET = (SOURCES, IMAGES, HEADERS, SPLITS, CONCEPTS, PREDICTIONS)
BY_MODEL = (
    IMAGE_VECTORS,
    LAYER_FEATURES,
    TEXT_VECTORS,
    SIMILARITIES,
    INDEXES,
    INDEX_FILES,
    FAILURES,
)
