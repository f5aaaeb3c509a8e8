"""Choosing, naming and loading models for a job. torch is imported only when it is needed."""

from collections.abc import Collection
from dataclasses import replace

from lexiscope.jobs.models import names
from lexiscope.jobs.models.backends import backend_of
from lexiscope.jobs.models.encoder import Encoder, EncoderOptions
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.files import hash_file
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, check_identity

# bigG's image tower in half precision, its text tower in fp32, and room for a batch.
_PUBLISHED_MODEL_GPU_BYTES = 10 * 1024**3
_USUAL_DIMENSIONS = 1024


class ModelProvider:
    def __init__(self, options: EncoderOptions, reporter: Reporter) -> None:
        self._options = options
        self._reporter = reporter

    @without_collector()
    def default_name(self) -> str:
        from lexiscope.jobs.models.devices import choose_device, free_gpu_bytes

        needed = _PUBLISHED_MODEL_GPU_BYTES * (1.5 if self._options.fp32 else 1)
        if free_gpu_bytes(choose_device(self._options.device)) >= needed:
            name, why = names.PUBLISHED_MODEL, "the published model (a 10 GB download)"
        else:
            name, why = names.SMALL_MODEL, f"as {names.PUBLISHED_MODEL} needs a large GPU"
        self._reporter.note(f"Using {name}, {why}. Later runs use it too; --model adds another.")
        return name

    @without_collector()
    def full_name(self, name: str, stored: Collection[str]) -> str:
        """The one name under which the store keeps this model."""
        if known := names.stored_name(name, stored):
            return known
        name = names.absolute_name(name)
        return backend_of(name).checked_name(name, stored, self._reporter)

    def dimensions(self, name: str) -> int:
        """Without loading or downloading the model, so it may be a guess."""
        return backend_of(name).dimensions(name) or _USUAL_DIMENSIONS

    def check_local_weights(self, stored: ModelIdentity) -> None:
        """Refuse a checkpoint that was overwritten, even when there is nothing to embed."""
        if weights := backend_of(stored.model).local_weights(stored.model):
            check_identity(stored, replace(stored, weights_hash=hash_file(weights)))

    @without_collector()
    def load(self, name: str, revision: str | None = None) -> Encoder:
        """`revision` is that of the store's model of this name."""
        from lexiscope.jobs.models.devices import choose_device
        from lexiscope.jobs.models.torch_encoder import TorchEncoder

        device = choose_device(self._options.device, self._reporter)
        self._reporter.note(f"Loading {name} on {device}")
        backend = backend_of(name)
        if revision and backend.load_revision:
            model = backend.load_revision(name, self._reporter, revision)
        else:
            model = backend.load(name, self._reporter)
        return TorchEncoder(model, device, self._options, self._reporter)
