"""The work of `verify --repair`: drop damaged files, and rebuild what needs no model."""

import json
from collections.abc import Collection

from lexiscope.jobs.ingest.catalogue.update import update_source
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.python_tables import is_python_table
from lexiscope.store import tables
from lexiscope.store.catalogue import read_sources
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import drop_index, maintain_index
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tiles import extend_similarities
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.checks import REMEDIES
from lexiscope.store.upkeep.purging import keep_vectors
from lexiscope.store.vectors import all_keys, restore_keys, vector_count
from lexiscope.store.writer import writing


def repair(folder: StoreFolder, damaged: Collection[DataFile], reporter: Reporter) -> None:
    """A file of a table that is not in `REMEDIES` is left alone."""
    with writing(folder, reporter) as writer:
        files = [f for f in damaged if f.table in REMEDIES and f in writer.snapshot.files]
        if damaged and not files:
            return
        run = Run("repair", "")
        run.counts["files"] = len(files)
        with writer.transaction("repair") as transaction:
            _rebuild(transaction, files, run, reporter)
            run.record(transaction)
        for model in stored_models(writer.snapshot):
            maintain_index(writer, model, run)


def _rebuild(transaction: Transaction, files: list[DataFile], run: Run, reporter: Reporter) -> None:
    def partitions(*some: tables.Table) -> set[str]:
        return {file.partition or "" for file in files if file.table in {t.name for t in some}}

    before = transaction.snapshot
    transaction.drop(files)
    for model in partitions(tables.INDEXES, tables.INDEX_FILES):
        drop_index(transaction, model)
    if keys_lost := partitions(tables.IMAGE_KEYS, tables.TEXT_KEYS):
        restore_keys(transaction)
    for dataset in partitions(tables.IMAGES, tables.CONCEPTS, tables.HEADERS):
        for row in read_sources(transaction.snapshot, dataset):
            source, options = row["source"], SourceOptions(**json.loads(row["options"]))
            if any(map(is_python_table, (source, *options.label_files, *options.metadata_files))):
                reporter.note(
                    f"{source} of dataset {dataset!r} cannot be read again, as it came with a "
                    "table from Python; its images and concepts may be missing until you repeat "
                    "that `store.add`, which needs no embedding"
                )
                continue
            update_source(transaction, dataset, source, options, prune=False, reporter=reporter)
    for model in stored_models(transaction.snapshot):
        if keys_lost or model in partitions(tables.IMAGE_VECTORS, tables.TEXT_VECTORS):
            keep_vectors(transaction, model, all_keys(transaction.snapshot, tables.IMAGE_KEYS))
        if lost := vector_count(before, model) - vector_count(transaction.snapshot, model):
            reporter.note(
                f"{model} has lost {counted(lost, 'vector')}; `embed` makes them again, and "
                "those that were imported need `import-vectors`"
            )
        if model in partitions(tables.LAYER_FEATURES):
            reporter.note(f"{model} has lost layer features; `embed --layers` makes them again")
        run.counts["similarities"] += extend_similarities(transaction, model, reporter)
