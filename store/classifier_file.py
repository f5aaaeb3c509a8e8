"""A saved classifier: one readable JSON file. docs/reference/classifier-file.md has the format."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.files import check_input
from lexiscope.store.common.names import fold, tidy_descriptor
from lexiscope.store.models import LayerPart, ModelIdentity, total_width

FORMAT, VERSION = "lexiscope-classifier", 3
MAX_FILE_BYTES = 64 * 1024**2


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class SavedDescriptor(_Part):
    descriptor: Annotated[str, AfterValidator(tidy_descriptor)]
    weight: float
    typical_similarity: float


class SavedRule(_Part):
    scored_class: str
    cutoff: float
    scale: Annotated[float, Field(gt=0)]
    descriptors: list[SavedDescriptor]
    vector: list[float] | None = None  # in place of descriptors


class SavedJoinedModel(_Part):
    model: ModelIdentity
    layers: list[LayerPart]


class SavedFeatures(_Part):
    """What the rules' vectors apply to: the image's vector and these layers, standardised."""

    layers: list[LayerPart]
    joined: list[SavedJoinedModel] = []  # whose vectors and layers follow
    means: list[float]
    factors: list[float]


class SavedCalibration(_Part):
    """For each rule, the log odds from its score; for each class, its share of the draw."""

    slopes: list[float]
    intercepts: list[float]
    prevalence: list[Annotated[float, Field(gt=0)]]


class TrainingImages(_Part):
    """It names no image and no patient, since a classifier is made to be passed on."""

    have_groups: bool
    hashes: str  # the start of each file's, with spaces between


class SavedClassifier(_Part):
    format: str = FORMAT
    version: int = VERSION
    method: str
    classes: Annotated[list[str], Field(min_length=2)]
    rules: list[SavedRule]
    model: ModelIdentity
    cropped_to_masks: bool
    padded: bool | None = None  # version 1 has neither this nor `training_images`
    window: str | None = None
    fitted_on: dict[str, Any]
    training_images: TrainingImages | None = None
    features: SavedFeatures | None = None
    calibration: SavedCalibration | None = None
    target: str | None = None  # the metadata column that gave the labels

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(set(map(fold, self.classes))) < len(self.classes):
            raise ValueError("a class is named twice")
        scored = self.classes[:1] if len(self.classes) == 2 else self.classes
        if [rule.scored_class for rule in self.rules] != scored:
            raise ValueError(f"the rules must score {scored}, in that order")
        if fitted := self.calibration:
            lengths = len(fitted.slopes), len(fitted.intercepts), len(fitted.prevalence)
            if lengths != (len(scored), len(scored), len(self.classes)):
                raise ValueError(
                    "the calibration needs a line for each rule, and a share for each class"
                )
        width, features = self.model.dimensions, self.features
        if features:
            width += total_width(tuple(features.layers))
            width += sum(m.model.dimensions + total_width(tuple(m.layers)) for m in features.joined)
            if not len(features.means) == len(features.factors) == width:
                raise ValueError(f"the features need {width} means, and as many factors")
        for rule in self.rules:
            texts = [part.descriptor for part in rule.descriptors]
            if len(set(texts)) < len(texts):
                raise ValueError(f"the rule for {rule.scored_class!r} has a descriptor twice")
            if (rule.vector is not None or features) and (texts or len(rule.vector or ()) != width):
                raise ValueError(f"a vector needs {width} numbers, and no descriptors beside it")
        return self

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(p.descriptor for rule in self.rules for p in rule.descriptors))

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"


def read_classifier(path: Path) -> SavedClassifier:
    check_input(path, "classifier", MAX_FILE_BYTES, hint="`select --save` writes one")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LexiscopeError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LexiscopeError(f"{path} is not a classifier; `select --save` writes one")
    if document.get("version") not in range(1, VERSION + 1):
        raise LexiscopeError(
            f"{path} has classifier version {document.get('version')!r}, and this release of "
            f"Lexiscope reads up to version {VERSION}"
        )
    try:
        return SavedClassifier.model_validate_json(json.dumps(document))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise LexiscopeError(f"{path}{where and ', at ' + where}: {fault['msg']}") from error
