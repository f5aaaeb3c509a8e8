"""The verbs that hand the store's tables over as they are."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import duckdb
import pyarrow as pa

from lexiscope.api.opened import OpenedStore
from lexiscope.arguments import Names, PathLike, listed, stored_model, words
from lexiscope.queries import sql


class Tables(OpenedStore):
    def status(self, *, model: str | None = None) -> pa.Table:
        """How much of each dataset and set is embedded, pending or failed, for each model."""
        from lexiscope.queries.status import status

        snapshot = self._folder.latest()
        megabytes = sum(file.size for file in snapshot.files) / 1e6
        self._reporter.note(f"{self.path}: snapshot {snapshot.number}, {megabytes:,.1f} MB")
        return status(snapshot, stored_model(snapshot, model))

    def sql(
        self, query: str, *, model: str | None = None, tables: Mapping[str, PathLike] | None = None
    ) -> pa.Table:
        """Run a query over the views. `tables` names files to query beside them."""
        with self.stream_sql(query, model=model, tables=tables) as batches:
            return batches.read_all()

    def stream_sql(
        self, query: str, *, model: str | None = None, tables: Mapping[str, PathLike] | None = None
    ) -> AbstractContextManager[pa.RecordBatchReader]:
        """Like `sql`, for results larger than memory: `with store.stream_sql(q) as batches`."""
        files = {name: Path(path) for name, path in (tables or {}).items()}
        snapshot = self._folder.latest()
        return sql.run_sql(snapshot, query, stored_model(snapshot, model), files, self._reporter)

    def connect(self, *, model: str | None = None) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection with the views in place, fixed at the present snapshot."""
        snapshot = self._folder.latest()
        return sql.connect(snapshot, stored_model(snapshot, model), self._reporter)

    def export(
        self,
        folder: PathLike,
        *,
        datasets: Names = None,
        set: Names = None,
        only: Names = None,
        format: str = "parquet",
        model: str | None = None,
    ) -> pa.Table:
        """Write vectors, similarities and the views' SQL to a folder. Returns the files written."""
        from lexiscope.exporting import PARTS, export

        snapshot = self._folder.latest()
        return export(
            snapshot,
            Path(folder).expanduser(),
            model=stored_model(snapshot, model),
            datasets=listed(datasets),
            sets=listed(set),
            parts=words(only) or PARTS,
            format=format,
            reporter=self._reporter,
        )
