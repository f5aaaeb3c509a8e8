"""Model identities. A name is bound to one architecture, weights hash and preprocessing."""

import json
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import MODELS

if TYPE_CHECKING:  # it imports pyarrow.compute, which is slow, and `status` does not need it
    from lexiscope.store.transaction import Transaction


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    resize_mode: str  # open_clip's names: shortest, longest or squash
    interpolation: str
    fill: int
    mean: list[float]
    std: list[float]
    # Only for transformers: the height and width to resize to, before a centre crop to the above.
    resized: list[int] | None = None


# How both default models frame a picture. It is used when there is no model to ask.
USUAL_PREPROCESSING = Preprocessing(224, 224, "shortest", "bicubic", 0, mean=[], std=[])


@dataclass(frozen=True)
class ModelIdentity:
    model: str
    architecture: str
    weights_hash: str
    preprocessing: Preprocessing
    dimensions: int
    revision: str | None = None  # the hub's commit, which is loaded again whatever comes after it
    image_only: bool = False  # it has no text encoder, so no text vectors and no similarities


@dataclass(frozen=True)
class LayerPart:
    """A part of a model's layer features: the tokens that one block gives, pooled in one way."""

    block: int  # the first is 1
    pooling: str
    width: int

    @property
    def name(self) -> str:
        return f"{self.pooling}_{self.block}"


LayerParts = tuple[LayerPart, ...]

# A model that is known only by its imported vectors.
EXTERNAL_PREFIX = "external:"


def stored_models(snapshot: Snapshot) -> dict[str, ModelIdentity]:
    columns = [field.name for field in fields(ModelIdentity)]
    return {
        row["model"]: ModelIdentity(
            **_stated(row | {"preprocessing": Preprocessing(**json.loads(row["preprocessing"]))})
        )
        for row in snapshot.read(MODELS, columns=columns).to_pylist()
    }


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def image_only_models(snapshot: Snapshot) -> set[str]:
    return {name for name, model in stored_models(snapshot).items() if model.image_only}


def no_text_encoder(model: str) -> LexiscopeError:
    return LexiscopeError(
        f"{model} is an image-only model, and cannot read descriptors or other text; choose "
        "another with --model, or use what needs no text, such as --method probe"
    )


def find_model(snapshot: Snapshot, name: str | None) -> ModelIdentity:
    """The model of that name or, with no name, the store's only one."""
    models = stored_models(snapshot)
    if name is not None:
        if name not in models:
            raise unknown("model", name, models, hint="run `lexiscope embed`")
        return models[name]
    if not models:
        raise LexiscopeError("nothing has been embedded yet; run `lexiscope embed`")
    if len(models) > 1:
        raise several_models(list(models))
    return next(iter(models.values()))


def several_models(names: list[str]) -> LexiscopeError:
    return LexiscopeError(f"the store has several models; choose with --model: {listing(names)}")


def check_identity(stored: ModelIdentity, offered: ModelIdentity) -> None:
    for part, value in vars(offered).items():
        if value != vars(stored)[part]:
            raise LexiscopeError(
                f"the model {stored.model} is not the one that made this store's vectors: its "
                f"{part} is {value}, not {vars(stored)[part]}; restore it, or embed the new "
                "one under another name"
            )


def bind_model(transaction: "Transaction", identity: ModelIdentity) -> None:
    """Record a new model, or refuse one whose name already stands for something else."""
    stored = stored_models(transaction.snapshot).get(identity.model)
    if stored:
        check_identity(stored, identity)
        return
    row = vars(identity) | {
        "preprocessing": json.dumps(_stated(asdict(identity.preprocessing))),
        "created_at": clock.now(),
    }
    transaction.append(MODELS, [MODELS.from_rows([row])])


def stored_layers(snapshot: Snapshot) -> dict[str, LayerParts]:
    """For each model whose layer features were asked for. One with no blocks has no parts."""
    return {
        row["model"]: tuple(LayerPart(**part) for part in json.loads(row["layers"]))
        for row in snapshot.read(MODELS, columns=["model", "layers"]).drop_null().to_pylist()
    }


def layer_parts(snapshot: Snapshot, model: str) -> LayerParts:
    return stored_layers(snapshot).get(model, ())


def total_width(parts: LayerParts) -> int:
    return sum(part.width for part in parts)


def bind_layers(transaction: "Transaction", model: str, parts: LayerParts) -> None:
    """From now on, the model keeps these parts for every image."""
    rows = transaction.snapshot.read(MODELS).to_pylist()
    for row in rows:
        if row["model"] == model:
            row["layers"] = json.dumps(list(map(asdict, parts)))
    transaction.overwrite(MODELS, MODELS.from_rows(rows))
