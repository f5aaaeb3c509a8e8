"""Working out what a model still lacks, without loading it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.embed.engine import TASK_COLUMNS
from lexiscope.jobs.embed.failures import FailureLedger, ImageRow
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.ingest.catalogue.hashing import identify, without_identities
from lexiscope.jobs.ingest.catalogue.rows import iterate
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import FAILURES, IMAGES, NO_FILE, TEXT_KEYS
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis
from lexiscope.store.writer import Writer

_WITHOUT_FILE = ImageFault("has no image file, only another model's imported vector")


@dataclass(frozen=True)
class Unreadable:
    # By dataset and image id.
    images: dict[tuple[str, str], ImageFault]
    # Datasets and sources of which no file at all can be read, as on an unmounted disk.
    sources: set[tuple[str, str]]


@dataclass(frozen=True)
class Plan:
    texts: pa.Table
    # The catalogue's rows that lack a vector, and one task for each content; both in key order.
    images: pa.Table
    tasks: pa.Table
    # Sources whose images have to wait, because none of their files can be read.
    unreachable: set[str]

    def rows_of(self, key: int) -> list[ImageRow]:
        first, last = np.searchsorted(self.images["image_key"].to_numpy(), [key, key + 1])
        return [ImageRow(*row) for row in iterate(self.images[first:last], ImageRow._fields)]


def refresh_catalogue(writer: Writer, reporter: Reporter) -> Unreadable:
    """Give new keys to files that have changed. Images that have gone keep their vectors."""
    unreadable = Unreadable({}, set())
    failures = writer.snapshot.read(FAILURES, columns=["path", "passing"])
    suspect = set(failures.filter(failures["passing"])["path"].to_pylist())
    with writer.transaction("embed") as transaction, Reader() as reader:
        for dataset in transaction.snapshot.partitions(IMAGES):
            images = transaction.snapshot.read(IMAGES, dataset)
            current, faults = identify(transaction, images, reporter, suspect)
            readable: Counter[str] = Counter()
            outdated = []
            rows = iterate(images, ["image_id", "source", "path"])
            for position, (image_id, source, path) in enumerate(rows):
                readable[source] += position not in faults
                if position in faults:
                    unreadable.images[dataset, image_id] = faults[position]
                    # It is still there but cannot be hashed, so its vector may be of other pixels.
                    if reader.exists(path):
                        outdated.append(position)
            current = without_identities(current, outdated)
            if not current.equals(images):
                transaction.overwrite(IMAGES, current, dataset)
            unreadable.sources.update((dataset, source) for source, n in readable.items() if not n)
    return unreadable


def make_plan(
    snapshot: Snapshot, model: str, unreadable: Unreadable, ledger: FailureLedger
) -> Plan:
    """Also enters in the ledger the images that are known to fail without decoding."""
    images = snapshot.read(
        IMAGES, columns=["dataset", "image_id", "source", "fingerprint", *TASK_COLUMNS]
    )
    images = _lacking_vectors(snapshot, IMAGE_AXIS, model, images)
    to_decode, unreachable = [], set()
    for *fields, source, fingerprint in iterate(
        images, [*ImageRow._fields, "source", "fingerprint"]
    ):
        row = ImageRow(*fields)
        failed_before = ledger.carry_over(row)
        fault = unreadable.images.get((row.dataset, row.image_id))
        fault = _WITHOUT_FILE if fingerprint == NO_FILE else fault
        if fault and not failed_before and (row.dataset, source) in unreadable.sources:
            unreachable.add(source)
        elif fault and not ledger.is_final(row):
            ledger.record(row, fault)
        to_decode.append(not fault and not ledger.is_final(row))
    images = images.filter(pa.array(to_decode, pa.bool_())).sort_by("image_key").combine_chunks()
    _, firsts = np.unique(images["image_key"].to_numpy(), return_index=True)
    return Plan(
        texts=_lacking_vectors(snapshot, TEXT_AXIS, model, snapshot.read(TEXT_KEYS)),
        images=images,
        tasks=images.select(TASK_COLUMNS).take(firsts),
        unreachable=unreachable,
    )


def _lacking_vectors(snapshot: Snapshot, axis: Axis, model: str, rows: pa.Table) -> pa.Table:
    embedded = pc.is_in(rows[axis.key], pa.array(axis.embedded_keys(snapshot, model)))
    return rows.filter(pc.invert(embedded))
