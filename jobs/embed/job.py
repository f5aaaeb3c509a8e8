"""The verb `embed`: which models to update, its steps in order, and what it tells the user."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.embed.masks import ensure_shape_set, measure_masks
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.embed.outdated import drop_outdated
from lexiscope.jobs.embed.pipeline import Pipeline
from lexiscope.jobs.embed.plan import awaiting_layers, make_plan, refresh_catalogue
from lexiscope.jobs.images.copies.job import find_copies
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.models.encoder import CPU_BF16
from lexiscope.jobs.models.names import check_can_run
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.models import EXTERNAL_PREFIX, stored_layers, stored_models, total_width
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import bytes_needed
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import writing

_COUNTS = ("images", "descriptors", "similarities", "masks", "truncated", "failed", "new_failures")
_FAILURES_SHOWN = 5
# Only a loaded model knows the width of its layer features. For ViT-B, this is a little too much.
_LAYER_VALUES_PER_DIMENSION = 8


def embed(folder: StoreFolder, options: EmbedOptions, reporter: Reporter) -> pa.Table:
    """Embed every new image and descriptor, and extend the similarities.

    A file that cannot be read stops nothing. If it had not failed before, the exit status is 3. In
    Python it raises nothing, so look at the column new_failures.

    Returns
    -------
    model, images, descriptors, similarities, masks, seconds
        There is one row for each model, with the numbers that were added.
    truncated
        The descriptors that were too long for the model.
    failed, new_failures
        All images that cannot be read, and those among them that failed for the first time.
    layers
        The images that had a vector already, and have now got layer features.

    Examples
    --------
    >>> store.embed()["new_failures"].to_pylist()
    [0]
    """
    folder.latest()  # a mistyped --store must not start a new one
    workers = options.workers or default_workers()
    provider = ModelProvider(options.encoder, reporter)
    rows: list[dict[str, Any]] = []
    unreachable: set[str] = set()
    with writing(folder, reporter) as writer:
        names = _models_to_update(writer.snapshot, options.model, provider)
        unreadable = refresh_catalogue(writer, reporter)
        drop_outdated(writer, unreadable, workers)
        ensure_shape_set(writer)
        for name in names:
            run = Run("embed", name)
            plan = make_plan(writer.snapshot, name, unreadable, layers=options.layers)
            bf16 = max(_in_bf16(writer.snapshot, name), default=None) if len(plan.tasks) else None
            provider = ModelProvider(replace(options.encoder, bf16=bf16), reporter)
            Pipeline(writer, plan, provider, options, run).execute()
            failures = plan.failures
            unreachable |= plan.unreachable
            del plan  # the search for copies needs the room
            measure_masks(writer, name, unreadable, workers, run)
            find_copies(writer, workers, run, reporter)
            maintain_index(writer, name, run, rebuild=options.reindex)
            run.counts.update(dict.fromkeys(_COUNTS, 0))
            run.counts.update(failed=len(failures), new_failures=len(failures.new))
            with writer.transaction("embed") as transaction:
                run.record(transaction)
            _report(run, failures.new, reporter)
            if run.counts["images"] and len(_in_bf16(writer.snapshot, name)) > 1:
                reporter.note(
                    f"Only some vectors of {name} are in bf16, and a classifier may learn which; "
                    "to avoid that, embed all the images in one way, into a new store"
                )
            _report_layers(writer.snapshot, name, options.layers, reporter)
            counts = {count: run.counts[count] for count in _COUNTS}
            seconds, layers = round(run.seconds, 2), run.counts["layers"]
            rows.append({"model": name, **counts, "seconds": seconds, "layers": layers})
    if unreachable:
        raise LexiscopeError(
            f"no file of {listing(sorted(unreachable))} can be read, so its images still await "
            "`embed`; everything else is done, so make the files available and run it again"
        )
    return pa.Table.from_pylist(rows)


def forecast(
    folder: StoreFolder, options: EmbedOptions, texts_to_come: int, reporter: Reporter
) -> list[dict[str, Any]]:
    """What `embed` would add, and the disk space that it would take. No model is loaded.

    This brings the catalogue up to date, so give it a scratch copy of the store.
    """
    provider, rows = ModelProvider(options.encoder, reporter), []
    with writing(folder) as writer:
        names = _models_to_update(writer.snapshot, options.model, provider)
        unreadable = refresh_catalogue(writer, reporter)
        snapshot = writer.snapshot
        for name in names:
            plan = make_plan(snapshot, name, unreadable, layers=options.layers)
            stored = stored_models(snapshot).get(name)
            dimensions = stored.dimensions if stored else provider.dimensions(name)
            if (parts := stored_layers(snapshot).get(name)) is not None:
                width = total_width(parts)
            else:
                width = _LAYER_VALUES_PER_DIMENSION * dimensions * (options.layers or not stored)
            layers, texts = len(plan.layers_only), len(plan.texts) + texts_to_come
            images, values = len(plan.tasks) - layers, len(plan.tasks) * width
            texts = 0 if stored and stored.image_only else texts
            pairs, size = bytes_needed(snapshot, name, images, texts, dimensions, values)
            counts = {"images": images, "descriptors": texts, "similarities": pairs}
            counts["layers"] = layers
            rows.append({"model": name, "is_new": not stored, "counts": counts, "bytes": size})
    return rows


def _models_to_update(snapshot: Snapshot, model: str | None, provider: ModelProvider) -> list[str]:
    stored = stored_models(snapshot)
    if model is None:
        if runnable := [name for name in stored if not name.startswith(EXTERNAL_PREFIX)]:
            return runnable
        for name in stored:
            check_can_run(name)
    check_can_run(model or "")
    name = provider.default_name() if model is None else provider.full_name(model, stored)
    Removals(snapshot).refuse("model", name)
    if name in stored:
        provider.check_local_weights(stored[name])
    return [name]


def _in_bf16(snapshot: Snapshot, model: str) -> set[bool]:
    """Whether the stored vectors are.

    bf16 shifts all vectors alike, so in a mixture a classifier could learn which are newer.
    """
    stored = snapshot.column(IMAGE_AXIS.table, "computed_on", model).unique().to_pylist()
    return {one == CPU_BF16 for one in stored}


def _report(run: Run, new_failures: list[dict[str, Any]], reporter: Reporter) -> None:
    if truncated := run.counts["truncated"]:
        reporter.note(
            f"Truncated to fit the model: {counted(truncated, 'descriptor')}; "
            "see `SELECT * FROM descriptors WHERE truncated`"
        )
    for failure in new_failures[:_FAILURES_SHOWN]:
        reporter.note(f"Failed: {failure['path']}: {failure['reason']}")
    if new_failures:
        reporter.note(
            f"{counted(len(new_failures), 'new failure')}; `SELECT * FROM failures` lists them all"
        )


def _report_layers(snapshot: Snapshot, model: str, asked: bool, reporter: Reporter) -> None:
    if asked and not stored_layers(snapshot)[model]:
        reporter.note(f"{model} has no layer features, as it is not a plain vision transformer")
    elif len(keys := awaiting_layers(snapshot, model, asked=asked)):
        rows = read_images(snapshot, columns=["image_key", "path"])
        if left := rows.filter(pc.field("image_key").isin(keys)):
            reporter.note(
                f"Warning: {model} has no layer features for {counted(len(left), 'image')} whose "
                f"files cannot be used, such as {left['path'][0]}; put the files back and run "
                "`embed --layers`, or remove those images"
            )
