"""The vector of a text to search by. Nothing is written to the store."""

from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.names import check_can_run
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import distinct_pairs, stored_text
from lexiscope.store.models import ModelIdentity, check_identity, no_text_encoder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Vectors, is_unit


def text_vector(snapshot: Snapshot, model: ModelIdentity, text: str, reporter: Reporter) -> Vectors:
    """The vector, as one row. The model is loaded only for a text that the store lacks."""
    if model.image_only:
        raise no_text_encoder(model.model)
    if not text.strip():
        raise UsageError("the text to search by is empty")
    ((_, text),) = distinct_pairs("the text to search by", [(None, text)])
    if stored := stored_text(snapshot, model.model, text):
        vectors, truncated = stored
    else:
        check_can_run(model.model)
        # For one text, the CPU is done before the weights would reach a GPU.
        encoder = ModelProvider(EncoderOptions(device="cpu"), reporter).load(
            model.model, model.revision
        )
        check_identity(model, encoder.identity)
        embedded, truncated = encoder.embed_texts([text])
        vectors = embedded.vectors
    if not is_unit(vectors).all():
        raise LexiscopeError(f"{model.model} gave a vector that is zero or not finite")
    if any(truncated):
        reporter.note("The text is too long for the model, so its end was ignored")
    return vectors
