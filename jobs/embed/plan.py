"""Working out what a model still lacks, without loading it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.embed.failures import ImageRow, ModelFailures
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.tasks import TASK_COLUMNS, iterate
from lexiscope.jobs.ingest.catalogue.hashing import identify, without_identities
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.catalogue import dataset_names, read_failures, read_images
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import texts_to_embed
from lexiscope.store.layers import keys_without_layers
from lexiscope.store.models import stored_layers
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, NO_FILE
from lexiscope.store.vectors import IMAGE_AXIS, Keys, imported_keys
from lexiscope.store.writer import Writer

_WITHOUT_FILE = ImageFault("has no image file, only another model's imported vector")


@dataclass(frozen=True)
class Unreadable:
    # By dataset and image id.
    images: dict[tuple[str, str], ImageFault]
    # Datasets and sources of which no file at all can be read, as on an unmounted disk.
    sources: set[tuple[str, str]]

    def readable(self, rows: pa.Table) -> pa.Table:
        """Those rows of the catalogue whose files can be read."""
        ids = iterate(rows, ["dataset", "image_id"])
        return rows.filter(pa.array([image not in self.images for image in ids], pa.bool_()))


@dataclass(frozen=True)
class Plan:
    model: str
    texts: pa.Table
    # The catalogue's rows that lack a vector, in key order.
    images: pa.Table
    # One for each key that lacks a vector or layer features, in key order.
    tasks: pa.Table
    # The keys among them that have a vector, which stays as it is.
    layers_only: Keys
    # Sources whose images have to wait, because none of their files can be read.
    unreachable: set[str]
    # It starts with the images that are known to fail without decoding them.
    failures: ModelFailures

    def rows_of(self, key: int) -> list[ImageRow]:
        first, last = np.searchsorted(self.images["image_key"].to_numpy(), [key, key + 1])
        return [ImageRow(*row) for row in iterate(self.images[first:last], ImageRow._fields)]

    def without_layers(self) -> "Plan":
        tasks = self.tasks.filter(~pc.field("image_key").isin(self.layers_only))
        return replace(self, tasks=tasks, layers_only=self.layers_only[:0])


def refresh_catalogue(writer: Writer, reporter: Reporter) -> Unreadable:
    """Give new keys to files that have changed. Images that have gone keep their vectors."""
    unreadable = Unreadable({}, set())
    failed = read_failures(writer.snapshot, columns=["path", "passing"])
    suspect = set(failed.filter(failed["passing"])["path"].to_pylist())
    with writer.transaction("embed") as transaction, Reader() as reader:
        for dataset in dataset_names(transaction.snapshot):
            images = read_images(transaction.snapshot, dataset)
            current, faults = identify(transaction, images, reporter, suspect)
            readable: Counter[str] = Counter()
            outdated = []
            rows = iterate(images, ["image_id", "source", "path"])
            for position, (image_id, source, path) in enumerate(rows):
                readable[source] += position not in faults
                if position in faults:
                    unreadable.images[dataset, image_id] = faults[position]
                    # The file exists but cannot be hashed, so its vector may be out of date.
                    if reader.exists(path):
                        outdated.append(position)
            current = without_identities(current, outdated)
            if not current.equals(images):
                transaction.overwrite(IMAGES, current, dataset)
            unreadable.sources.update((dataset, source) for source, n in readable.items() if not n)
    return unreadable


def make_plan(snapshot: Snapshot, model: str, unreadable: Unreadable, *, layers: bool) -> Plan:
    """`layers` is the option of `embed`."""
    failures = ModelFailures(snapshot, model)
    catalogue = read_images(
        snapshot, columns=["dataset", "image_id", "source", "fingerprint", *TASK_COLUMNS]
    )
    key = pc.field("image_key")
    images = catalogue.filter(~key.isin(IMAGE_AXIS.embedded_keys(snapshot, model)))
    # Only these need a closer look.
    named = [image_id for _, image_id in unreadable.images] + failures.earlier_ids()
    is_named = pc.is_in(images["image_id"], pa.array(named, pa.string()))
    has_no_file = pc.equal(images["fingerprint"], NO_FILE).fill_null(False)
    doubtful = np.flatnonzero(pc.or_(is_named, has_no_file))
    to_decode, unreachable = np.ones(len(images), bool), set()
    looked_at = iterate(images.take(doubtful), [*ImageRow._fields, "source", "fingerprint"])
    for position, (*fields, source, fingerprint) in zip(doubtful, looked_at, strict=True):
        row = ImageRow(*fields)
        failed_before = failures.carry_over(row)
        fault = unreadable.images.get((row.dataset, row.image_id))
        fault = _WITHOUT_FILE if fingerprint == NO_FILE else fault
        if fault and not failed_before and (row.dataset, source) in unreadable.sources:
            unreachable.add(source)
        elif fault and not failures.is_final(row):
            failures.record(row, fault)
        to_decode[position] = not fault and not failures.is_final(row)
    images = images.filter(to_decode).sort_by("image_key").combine_chunks()
    awaiting = key.isin(awaiting_layers(snapshot, model, asked=layers))
    again = unreadable.readable(catalogue.filter(awaiting & (pc.field("fingerprint") != NO_FILE)))
    rows = pa.concat_tables([images, again]).select(TASK_COLUMNS)
    _, firsts = np.unique(rows["image_key"].to_numpy(), return_index=True)
    texts, layers_only = texts_to_embed(snapshot, model), np.unique(again["image_key"].to_numpy())
    return Plan(model, texts, images, rows.take(firsts), layers_only, unreachable, failures)


def awaiting_layers(snapshot: Snapshot, model: str, *, asked: bool) -> Keys:
    """Unasked, only work that was begun goes on. Vectors are imported to spare the model's time."""
    if not stored_layers(snapshot).get(model, asked):
        return np.empty(0, np.int32)
    keys = keys_without_layers(snapshot, model)
    return keys if asked or not len(keys) else np.setdiff1d(keys, imported_keys(snapshot, model))
