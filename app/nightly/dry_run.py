"""A dry run. Sources and sets are really read, into a scratch copy. The rest is forecast."""

from dataclasses import replace

from lexiscope.jobs.descriptors.generation.record import GenerationRecord
from lexiscope.jobs.descriptors.generation.request import DEFAULT_COUNT, make_request
from lexiscope.jobs.embed.job import forecast
from lexiscope.nightly.config import Config, Entry
from lexiscope.nightly.steps import TO_DO, UP_TO_DATE, Result, Steps, as_forecast, by_counts, totals
from lexiscope.store.writer import Writer
from lexiscope.wrapper import OpenStore


class DryRunSteps(Steps):
    def __init__(self, real: OpenStore, scratch: Writer, config: Config) -> None:
        super().__init__(OpenStore(scratch.folder, real.reporter), scratch, config)
        self._real = real
        self._texts_to_come = 0
        self._would_embed = False

    def add(self, entry: Entry) -> Result:
        before = self.writer.snapshot
        options = replace(entry.options, preview=None, preview_count=None)
        result = as_forecast(super().add(entry._replace(options=options)))
        return replace(result, disk_bytes=self.writer.snapshot.size(since=before))

    def import_set(self, entry: Entry) -> Result:
        return as_forecast(super().import_set(entry))

    def generate(self, entry: Entry) -> Result:
        options, request = entry.options, make_request(entry.options)
        sets = len(GenerationRecord(self.writer, options.name, request).missing(options.sets))
        self._texts_to_come += sets * len(request.classes) * (request.count or DEFAULT_COUNT)
        return as_forecast(by_counts({"sets": sets}))

    def embed(self, entry: Entry) -> Result:
        rows = forecast(self.store.folder, entry.options, self._texts_to_come, self.store.reporter)
        counts = {name: sum(row["counts"][name] for row in rows) for name in rows[0]["counts"]}
        result = as_forecast(by_counts(counts))
        self._would_embed |= result.outcome == TO_DO
        new = [row["model"] for row in rows if row["is_new"]]
        detail = f"{new[0]} is new, and its weights may need downloading" if new else None
        return replace(result, detail=detail, disk_bytes=sum(row["bytes"] for row in rows))

    def update(self, entry: Entry) -> Result:
        return self._unless_vectors_change(super().update(entry))

    def check(self, entry: Entry, dataset: str) -> Result:
        return self._unless_vectors_change(super().check(entry, dataset))

    def _unless_vectors_change(self, result: Result) -> Result:
        if result.outcome == UP_TO_DATE and self._would_embed:
            return Result(TO_DO, detail="only if the new vectors change it")
        return result

    def call(self, entry: Entry, counted_as: str = "rows") -> Result:
        return Result(TO_DO)

    def compact(self, entry: Entry) -> Result:
        if not self._real.folder.latest_or_empty().number:
            return Result(UP_TO_DATE)
        counts = totals(entry.verb.table(self._real, replace(entry.options, dry_run=True)))
        return replace(as_forecast(by_counts(counts)), detail="for the store as it is now")
