"""Dropping damaged files, and rebuilding what can be rebuilt without a model."""

import json
from collections.abc import Collection

import pyarrow as pa

from lexiscope.jobs.ingest.catalogue.update import update_source
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tiles import extend_similarities
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.purging import drop_index, keep_vectors
from lexiscope.store.upkeep.remedies import REMEDIES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS
from lexiscope.store.writer import Writer, writing


def repair(folder: StoreFolder, damaged: Collection[DataFile], reporter: Reporter) -> None:
    with writing(folder, reporter) as writer:
        _repair(writer, damaged, reporter)


def _repair(writer: Writer, damaged: Collection[DataFile], reporter: Reporter) -> None:
    """Files of other tables than those in `REMEDIES` are left as they are."""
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
            _restore_keys(transaction, tables.IMAGE_KEYS, tables.IMAGES)
            _restore_keys(transaction, tables.TEXT_KEYS, tables.DESCRIPTORS)
        for dataset in partitions(tables.IMAGES, tables.CONCEPTS, tables.HEADERS):
            _add_again(transaction, dataset, reporter)
        for model in stored_models(transaction.snapshot):
            if keys_lost or model in partitions(tables.IMAGE_VECTORS, tables.TEXT_VECTORS):
                known = transaction.snapshot.read(tables.IMAGE_KEYS)["image_key"].to_numpy()
                keep_vectors(transaction, model, known, reporter)
            held = [(axis.held(writer.snapshot, model), axis) for axis in (IMAGE_AXIS, TEXT_AXIS)]
            if lost := sum(had - axis.held(transaction.snapshot, model) for had, axis in held):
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


def _add_again(transaction: Transaction, dataset: str, reporter: Reporter) -> None:
    for row in transaction.snapshot.read(tables.SOURCES, dataset).to_pylist():
        options = SourceOptions(**json.loads(row["options"]))
        update_source(transaction, dataset, row["source"], options, prune=False, reporter=reporter)
