"""The work of `verify --repair`, which may have to read the sources of a dataset again."""

import json
from collections.abc import Collection

from lexiscope.jobs.ingest.catalogue.update import update_source
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.store.catalogue import read_sources
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import DataFile
from lexiscope.store.folder import StoreFolder
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.repair import repair_store
from lexiscope.store.writer import writing


def repair(folder: StoreFolder, damaged: Collection[DataFile], reporter: Reporter) -> None:
    with writing(folder, reporter) as writer:
        repair_store(writer, damaged, _add_again, reporter)


def _add_again(transaction: Transaction, dataset: str, reporter: Reporter) -> None:
    for row in read_sources(transaction.snapshot, dataset):
        options = SourceOptions(**json.loads(row["options"]))
        update_source(transaction, dataset, row["source"], options, prune=False, reporter=reporter)
