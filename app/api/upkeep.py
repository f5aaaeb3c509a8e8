"""The verbs that keep a store fit."""

import pyarrow as pa

from lexiscope.api.opened import OpenedStore
from lexiscope.arguments import Names, listed
from lexiscope.store.common.errors import UsageError
from lexiscope.store.upkeep.history import KEEP_DAYS
from lexiscope.store.upkeep.removals import Kind
from lexiscope.store.writer import writing


class Upkeep(OpenedStore):
    def verify(self, *, repair: bool = False) -> pa.Table:
        """A row for each fault, or for a check that found none. Faults raise nothing."""
        from lexiscope.jobs.maintenance.repair import repair as repair_files
        from lexiscope.queries.verify import verify

        verdict = verify(self._folder, self._reporter)
        faults = [row for row in verdict.rows.to_pylist() if row["outcome"] == "failed"]
        if not repair or not faults:
            return verdict.rows
        for row in faults:
            self._reporter.note(f"Found: {row['file'] or row['check']}: {row['detail']}")
        with writing(self._folder, self._reporter) as writer:
            repair_files(writer, verdict.damaged, self._reporter)
        self._reporter.note("Repaired what could be")
        return verify(self._folder, self._reporter).rows

    def compact(
        self, *, keep_days: float = KEEP_DAYS, erase: bool = False, dry_run: bool = False
    ) -> pa.Table:
        """Merge small files, and free those that no retained snapshot needs."""
        from lexiscope.jobs.maintenance.compact import CompactOptions, compact

        return compact(self._folder, CompactOptions(keep_days, erase, dry_run), self._reporter)

    def pin(
        self, name: str | None = None, *, snapshot: int | str | None = None, remove: bool = False
    ) -> pa.Table:
        """Keep a snapshot, by default the newest, for good. Returns every pin."""
        from lexiscope.jobs.maintenance.pin import list_pins, pin, unpin

        if name is None and (remove or snapshot is not None):
            raise UsageError("give the pin a name")
        if remove and snapshot is not None:
            raise UsageError("--remove takes only the pin's name; leave out --snapshot")
        if name is not None and remove:
            unpin(self._folder, name)
        elif name is not None:
            pin(self._folder, name, snapshot)
        return list_pins(self._folder)

    def remove(
        self, kind: Kind, name: str, members: Names = None, *, undo: bool = False
    ) -> pa.Table:
        """Take out a dataset, set or model, or the `members` of a dataset: images or groups."""
        from lexiscope.jobs.maintenance.remove import remove

        return remove(self._folder, kind, name, listed(members), undo=undo, reporter=self._reporter)
