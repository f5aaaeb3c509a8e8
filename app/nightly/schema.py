"""The keys of lexiscope.toml. They are the API's options, and docs/nightly.md lists them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from lexiscope.jobs.descriptors.builtin_sets import PREFIX
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.ingest.listing import Layout
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.names import absolute_name
from lexiscope.render.output import format_for
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.upkeep.history import KEEP_DAYS, MAX_KEEP_DAYS


def _from_the_file(path: str, info: ValidationInfo) -> str:
    if "://" in path or path.startswith(PREFIX):
        return path
    return str(Path(str(info.context), Path(path).expanduser()))


def _model_from_the_file(name: str, info: ValidationInfo) -> str:
    return absolute_name(name, Path(str(info.context)))


_Path = Annotated[str, Field(min_length=1), AfterValidator(_from_the_file)]
_Model = Annotated[str, AfterValidator(_model_from_the_file)]
_Names = str | list[str] | None


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    def options(self, *without: str) -> dict[str, Any]:
        """Those that the file gives."""
        return self.model_dump(exclude_unset=True, exclude=set(without))


class Dataset(Section):
    name: str
    source: _Path
    prune: bool = False
    root: _Path | None = None
    sheet: str | None = None
    path_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    mask_column: str | None = None
    group_column: str | None = None
    frame_column: str | None = None
    group_pattern: str | None = None
    split: str | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: int | None = None
    layout: Layout | None = None
    margin: int | None = None
    pad: bool | None = None
    relabel: dict[str, str] | None = None
    ignore_labels: _Names = None
    concepts: _Path | list[_Path] | None = None
    metadata: _Path | list[_Path] | None = None


class DescriptorSet(Section):
    source: _Path
    name: str | None = None
    positive: str | None = None

    @property
    def set_name(self) -> str:
        builtin = self.source.startswith(PREFIX)
        return self.name or (
            self.source.removeprefix(PREFIX) if builtin else Path(self.source).stem
        )


class Generation(Section):
    name: str
    classes: str | list[str]
    subject: str | None = None
    sets: int = 50
    count: int | Literal["any"] | None = None
    positive: str | None = None
    prompt: _Path | None = None
    llm: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    concurrency: int | None = None
    attempts: int | None = None
    timeout: float | None = None


class Embedding(Section):
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    device: str | None = None
    batch_size: int | None = None
    workers: int | None = None
    fp32: bool = False

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        try:
            encoder = EncoderOptions(self.device, self.batch_size)
            EmbedOptions(encoder, self.workers, engine=self.engine, ray_address=self.ray_address)
        except UsageError as error:
            as_keys = re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
            raise ValueError(as_keys) from None
        return self


class Output(Section):
    dataset: str
    output: _Path
    model: _Model | None = None

    @property
    def datasets(self) -> list[str]:
        return [self.dataset, *filter(None, [self.options().get("test_dataset")])]


class Prediction(Output):
    """By a saved classifier, or of concepts by a method."""

    classifier: _Path | None = None
    explain: int | None = None
    splits: _Names = None
    method: Literal["frequent", "knn", "ridge", "cnn"] | None = None
    order: _Path | None = None
    by_modality: bool | None = None
    train_split: str | None = None
    test_split: str | None = None
    seed: int | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.classifier) == bool(self.method):
            raise ValueError("give either `classifier`, or a `method` of concept detection")
        for_classifier = {"classifier", "explain", "splits"}
        for key in sorted(self.model_fields_set - {"dataset", "output", "model"}):
            if (key in for_classifier) != bool(self.classifier):
                raise ValueError(f"`{key}` needs `{'method' if self.classifier else 'classifier'}`")
        try:
            format_for(Path(self.output))
        except LexiscopeError:
            raise ValueError("`output` must end in .parquet, .csv, .json or .txt") from None
        return self


class Report(Output):
    set: _Names = None
    shots: str | list[int | Literal["all"]] | None = None
    runs: int | None = None
    bootstrap: int | None = None
    sample: int | None = None
    figures: _Path | None = None
    figure_format: _Names = None
    thumbnails: bool | None = None
    show_paths: bool | None = None
    positive: str | None = None
    train_split: str | None = None
    test_split: str | None = None
    test_dataset: str | None = None
    separate_groups: bool | None = None
    ignore_labels: _Names = None
    seed: int | None = None
    replace: bool | None = None
    phrases: int | None = None
    sensitivity: float | None = None
    specificity: float | None = None

    @model_validator(mode="after")
    def _is_a_page(self) -> Self:
        if not self.output.lower().endswith((".html", ".htm")):
            raise ValueError("`output` must end in .html")
        return self


class Compaction(Section):
    enabled: bool = True
    keep_days: Annotated[float, Field(ge=0, le=MAX_KEEP_DAYS)] = KEEP_DAYS


class Config(Section):
    store: _Path | None = None
    models: list[_Model] = []
    datasets: list[Dataset] = []
    sets: list[DescriptorSet] = []
    generations: list[Generation] = []
    embed: Embedding = Embedding()
    predictions: list[Prediction] = []
    reports: list[Report] = []
    compact: Compaction = Compaction()
