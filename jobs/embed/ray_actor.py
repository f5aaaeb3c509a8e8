"""What runs on a Ray cluster's nodes. It never sees the store."""

import platform
import weakref
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.engine import Done, Failed, Outcomes, decoders_for, embed_here
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import Decoders
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store import VERSION
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import LayerParts, ModelIdentity, check_identity, total_width

# A row for each batch of vectors, each failure, or an error that ends the job.
_SCHEMA = pa.schema(
    {
        "keys": pa.list_(pa.int32()),
        "vectors": pa.binary(),
        "layers": pa.binary(),
        "computed_on": pa.string(),
        "keypoints": pa.list_(pa.binary()),
        "reason": pa.string(),
        "transient": pa.bool_(),
        "error": pa.string(),
        "node": pa.string(),
    }
)


@dataclass(eq=False)
class Embedder:
    provider: ModelProvider
    identity: ModelIdentity
    workers: int
    release: str  # of the job
    parts: LayerParts = ()

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = self.provider.load(self.identity.model, self.identity.revision)
        check_identity(self.identity, encoder.identity)
        return encoder

    @cached_property
    def _decoders(self) -> Decoders:
        """They serve every block. If the actor is killed, they end as their input closes."""
        decoders = decoders_for(self.identity, self.workers)
        weakref.finalize(self, decoders.close)
        return decoders

    def __call__(self, tasks: pa.Table) -> pa.Table:
        try:
            if self.release != VERSION:
                raise LexiscopeError(
                    f"it has Lexiscope {VERSION}, and the job {self.release}; "
                    "install the same release on every node"
                )
            outcomes = embed_here(
                tasks, self._decoders, self.parts, lambda: self._encoder, defaultdict(float)
            )
            rows = list(map(_as_row, outcomes))
        except LexiscopeError as error:  # as a row, so that Ray neither retries nor hides it
            rows = [{"error": str(error)}]
        return pa.Table.from_pylist([row | {"node": platform.node()} for row in rows], _SCHEMA)


def _as_row(outcome: Done | Failed) -> dict[str, object]:
    if isinstance(outcome, Failed):
        fault = outcome.fault
        return {"keys": [outcome.key], "reason": fault.reason, "transient": fault.transient}
    packed = {"vectors": outcome.vectors.tobytes(), "layers": outcome.layers.tobytes()}
    return outcome._asdict() | packed


def outcomes_of(rows: pa.Table, dimensions: int, parts: LayerParts = ()) -> Outcomes:
    for row in rows.to_pylist():
        if row["error"]:
            raise LexiscopeError(f"on the node {row['node']}: {row['error']}")
        if row["reason"]:
            yield Failed(row["keys"][0], ImageFault(row["reason"], transient=row["transient"]))
        else:
            vectors = np.frombuffer(row["vectors"], np.float32).reshape(-1, dimensions)
            shape = (len(vectors), total_width(parts))
            layers = np.frombuffer(row["layers"], np.float16).reshape(shape)
            yield Done(row["keys"], vectors, layers, row["computed_on"], row["keypoints"])
