"""What `embed` would do, and the disk that it would take. No model is loaded."""

from typing import Any

from lexiscope.jobs.embed.failures import FailureLedger
from lexiscope.jobs.embed.job import models_to_update
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.embed.plan import bytes_needed, make_plan, refresh_catalogue
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.writer import writing


def forecast(
    folder: StoreFolder, options: EmbedOptions, texts_to_come: int, reporter: Reporter
) -> list[dict[str, Any]]:
    """It brings the catalogue up to date, so give it a scratch copy of the store."""
    provider, rows = ModelProvider(options.encoder, reporter), []
    with writing(folder) as writer:
        names = models_to_update(writer.snapshot, options.model, provider)
        unreadable = refresh_catalogue(writer, reporter)
        snapshot = writer.snapshot
        for name in names:
            plan = make_plan(snapshot, name, unreadable, FailureLedger(snapshot, name))
            stored = stored_models(snapshot).get(name)
            dimensions = stored.dimensions if stored else provider.dimensions(name)
            images, texts = len(plan.tasks), len(plan.texts) + texts_to_come
            pairs, size = bytes_needed(snapshot, name, images, texts, dimensions)
            counts = {"images": images, "descriptors": texts, "similarities": pairs}
            rows.append({"model": name, "is_new": not stored, "counts": counts, "bytes": size})
    return rows
