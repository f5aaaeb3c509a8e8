"""Dropping damaged files, and rebuilding what can be rebuilt without a model."""

from collections.abc import Callable, Collection

import pyarrow as pa

from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile
from lexiscope.store.index import drop_index, maintain_index
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tiles import extend_similarities
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.purging import keep_vectors
from lexiscope.store.vectors import vector_count
from lexiscope.store.writer import Writer

_REPAIR = "`lexiscope verify --repair`"
_BY_TABLE = {
    (tables.SIMILARITIES,): f"{_REPAIR} computes its similarities again from the vectors",
    (tables.INDEXES, tables.INDEX_CODES): f"{_REPAIR} builds the index again from the vectors",
    (tables.IMAGE_VECTORS, tables.TEXT_VECTORS): (
        f"{_REPAIR} drops its vectors, and `embed` or `import-vectors` then makes them again"
    ),
    (tables.IMAGE_KEYS, tables.TEXT_KEYS): (
        f"{_REPAIR} takes the keys from the images and sets, and drops the vectors that none uses"
    ),
    (tables.IMAGES, tables.CONCEPTS, tables.HEADERS): (
        f"{_REPAIR} reads the dataset's sources again, which needs no embedding"
    ),
    (tables.FAILURES, tables.MASK_FEATURES, tables.KEYPOINTS, tables.COPIES): (
        f"{_REPAIR} drops it, and `embed` makes it again"
    ),
    (tables.PREDICTIONS, tables.STEPS): f"{_REPAIR} drops it, and the next `run` predicts again",
    (tables.RUNS,): f"{_REPAIR} drops it, and with it those rows of `runs`",
}
REMEDIES = {table.name: remedy for group, remedy in _BY_TABLE.items() for table in group}


def repair_store(
    writer: Writer,
    damaged: Collection[DataFile],
    add_again: Callable[[Transaction, str, Reporter], None],
    reporter: Reporter,
) -> None:
    """`add_again` reads a dataset's sources. A file of a table not in `REMEDIES` is left alone."""
    files = [file for file in damaged if file.table in REMEDIES and file in writer.snapshot.files]
    if damaged and not files:
        return

    def partitions(*some: tables.Table) -> set[str]:
        return {file.partition or "" for file in files if file.table in {t.name for t in some}}

    run = Run("repair", "")
    run.counts["files"] = len(files)
    with writer.transaction("repair") as transaction:
        transaction.drop(files)
        for model in partitions(tables.INDEXES, tables.INDEX_CODES):
            drop_index(transaction, model)
        if keys_lost := partitions(tables.IMAGE_KEYS, tables.TEXT_KEYS):
            for keys, users in tables.KEY_USERS.items():
                _restore_keys(transaction, keys, users)
        for dataset in partitions(tables.IMAGES, tables.CONCEPTS, tables.HEADERS):
            add_again(transaction, dataset, reporter)
        for model in stored_models(transaction.snapshot):
            if keys_lost or model in partitions(tables.IMAGE_VECTORS, tables.TEXT_VECTORS):
                known = transaction.snapshot.read(tables.IMAGE_KEYS)["image_key"].to_numpy()
                keep_vectors(transaction, model, known, reporter)
            lost = vector_count(writer.snapshot, model) - vector_count(transaction.snapshot, model)
            if lost:
                reporter.note(
                    f"{model} has lost {counted(lost, 'vector')}; `embed` makes them again, and "
                    "those that were imported need `import-vectors`"
                )
            run.counts["similarities"] += extend_similarities(transaction, model, reporter)
        run.record(transaction)
    for model in stored_models(writer.snapshot):
        maintain_index(writer, model, run, reporter, rebuild=False)


def _restore_keys(transaction: Transaction, keys: tables.Table, users: tables.Table) -> None:
    names, snapshot = keys.schema.names, transaction.snapshot
    rows = pa.concat_tables([snapshot.read(keys), snapshot.read(users, columns=names).drop_null()])
    transaction.overwrite(keys, rows.group_by(names).aggregate([]).sort_by(names[0]))
