"""Working out what a model still lacks, without loading it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.catalogue import NO_FILE, identify, iterate, without_identities
from lexiscope.jobs.decoding.inputs import INPUT_COLUMNS, ImageFault, ImageInput
from lexiscope.jobs.decoding.pool import DecodeTask
from lexiscope.jobs.embedding.failures import FailureLedger, ImageRow
from lexiscope.jobs.locations.reader import Reader
from lexiscope.store.errors import LexiscopeError
from lexiscope.store.reporting import Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import FAILURES, IMAGES, SIMILARITIES, TEXT_KEYS
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis
from lexiscope.store.writer import Transaction, Writer

_BYTES_PER_PAIR = 4.5
_TASK_COLUMNS = [*ImageRow._fields, "input_hash", *INPUT_COLUMNS]
_WITHOUT_FILE = ImageFault("has no image file, only another model's imported vector")


@dataclass(frozen=True)
class Unreadable:
    # By dataset and image id.
    images: dict[tuple[str, str], ImageFault]
    # Datasets and sources of which no file at all can be read, as on an unmounted disk.
    sources: set[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class ImageTask(DecodeTask):
    image_key: int
    rows: list[ImageRow]  # every catalogue row with this content


@dataclass(frozen=True)
class Plan:
    texts: pa.Table
    images: pa.Table
    image_count: int
    # Sources whose images have to wait, because none of their files can be read.
    unreachable: set[str]

    def image_tasks(self) -> Iterator[ImageTask]:
        for key, group in groupby(iterate(self.images, _TASK_COLUMNS), key=lambda row: row[3]):
            copies = list(group)
            input_hash, *fields = copies[0][4:]
            rows = [ImageRow(*copy[:4]) for copy in copies]
            yield ImageTask(ImageInput(*fields), input_hash, key, rows)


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
    images = snapshot.read(IMAGES, columns=[*dict.fromkeys(_TASK_COLUMNS), "source", "fingerprint"])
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
    images = images.filter(pa.array(to_decode, pa.bool_())).sort_by("image_key")
    return Plan(
        texts=_lacking_vectors(snapshot, TEXT_AXIS, model, snapshot.read(TEXT_KEYS)),
        images=images,
        image_count=pc.count_distinct(images["image_key"]).as_py(),
        unreachable=unreachable,
    )


def check_disk(
    transaction: Transaction, model: str, new_images: int, new_texts: int, dimensions: int
) -> None:
    snapshot = transaction.snapshot
    images = IMAGE_AXIS.count(snapshot, model) + new_images
    texts = TEXT_AXIS.count(snapshot, model) + new_texts
    pairs = images * texts - sum(file.rows for file in snapshot.files_of(SIMILARITIES, model))
    needed = pairs * _BYTES_PER_PAIR + (new_images + new_texts) * dimensions * 4
    free = transaction.folder.free_bytes()
    if needed > free:
        raise LexiscopeError(
            f"{model} needs about {needed / 1e6:,.0f} MB for {pairs:,} new similarities and their "
            f"vectors, and the disk of {snapshot.root} has {free / 1e6:,.0f} MB free"
        )


def _lacking_vectors(snapshot: Snapshot, axis: Axis, model: str, rows: pa.Table) -> pa.Table:
    embedded = pc.is_in(rows[axis.key], pa.array(axis.embedded_keys(snapshot, model)))
    return rows.filter(pc.invert(embedded))
