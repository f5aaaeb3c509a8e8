"""Where the embed job gets its models. torch is imported only when one is really needed."""

from collections.abc import Collection
from dataclasses import replace

from lexiscope.jobs.models import names
from lexiscope.jobs.models.encoder import Encoder, EncoderOptions
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, check_identity
from lexiscope.store.upkeep.integrity import hash_file

# bigG's image tower in half precision, its text tower in fp32, and room for a batch.
_PUBLISHED_MODEL_GPU_BYTES = 10 * 1024**3
_USUAL_DIMENSIONS = 1024


class ModelProvider:
    def __init__(self, options: EncoderOptions, reporter: Reporter) -> None:
        self._options = options
        self._reporter = reporter

    def default_name(self) -> str:
        from lexiscope.jobs.models.devices import choose_device, free_gpu_bytes

        needed = _PUBLISHED_MODEL_GPU_BYTES * (1.5 if self._options.fp32 else 1)
        if free_gpu_bytes(choose_device(self._options.device)) >= needed:
            name, why = names.PUBLISHED_MODEL, "the published model (a 10 GB download)"
        else:
            name, why = names.SMALL_MODEL, f"as {names.PUBLISHED_MODEL} needs a GPU that holds it"
        self._reporter.note(f"Using {name}, {why}. The store keeps to it; --model adds another.")
        return name

    def full_name(self, name: str, stored: Collection[str]) -> str:
        """The one name under which the store files this model."""
        if known := names.stored_name(name, stored):
            return known
        from lexiscope.jobs.models.loading import checked_name

        return checked_name(names.absolute_name(name), stored, self._reporter)

    def dimensions(self, name: str) -> int:
        """Without loading or downloading the model; at a guess for one with its own config."""
        import open_clip

        architecture = names.parts_of(name)[0]
        if architecture not in open_clip.list_models():
            return _USUAL_DIMENSIONS
        return int(open_clip.get_model_config(architecture)["embed_dim"])

    def check_local_weights(self, stored: ModelIdentity) -> None:
        """Refuse a checkpoint that was overwritten, even when there is nothing to embed."""
        weights = names.local_weights(stored.model)
        if weights:
            check_identity(stored, replace(stored, weights_hash=hash_file(weights)))

    def load(self, name: str) -> Encoder:
        from lexiscope.jobs.models.checkpoints import note_doubtful_preprocessing
        from lexiscope.jobs.models.clip import ClipEncoder
        from lexiscope.jobs.models.devices import choose_device
        from lexiscope.jobs.models.loading import load_model

        if names.is_checkpoint(name):
            note_doubtful_preprocessing(name, self._reporter)
        device = choose_device(self._options.device, self._reporter)
        self._reporter.note(f"Loading {name} on {device}")
        return ClipEncoder(load_model(name), device, self._options, self._reporter)
