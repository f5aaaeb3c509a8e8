"""A dry run. Sources and sets are really read, into a stand-in for the store; the rest is told."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lexiscope.jobs.descriptors.generation.ledger import Ledger
from lexiscope.jobs.descriptors.generation.request import DEFAULT_COUNT, make_request
from lexiscope.jobs.embed.forecast import forecast
from lexiscope.jobs.maintenance.compact import CompactOptions, compact
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.nightly import schema
from lexiscope.nightly.steps import DONE, TO_DO, UP_TO_DATE, Night, Result, by_counts
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import Writer

if TYPE_CHECKING:
    from lexiscope.api import Lexiscope


class Rehearsal(Night):
    def __init__(
        self,
        stand_in: "Lexiscope",
        writer: Writer,
        config: schema.Config,
        reporter: Reporter,
        real: StoreFolder,
    ) -> None:
        super().__init__(stand_in, writer, config, reporter)
        self._real = real
        self._texts_to_come = 0
        self._would_embed = False

    def add(self, dataset: schema.Dataset) -> Result:
        before = {file.path for file in self.writer.snapshot.files}
        result = _as_forecast(super().add(dataset))
        size = sum(file.size for file in self.writer.snapshot.files if file.path not in before)
        return replace(result, disk_bytes=size)

    def import_set(self, one: schema.DescriptorSet) -> Result:
        return _as_forecast(super().import_set(one))

    def generate(self, generation: schema.Generation) -> Result:
        names = ("subject", "classes", "positive", "count", "llm", "temperature", "max_tokens")
        prompt = Path(generation.prompt) if generation.prompt else None
        request = make_request(prompt_file=prompt, **{n: getattr(generation, n) for n in names})
        sets = len(Ledger(self.writer, generation.name, request).missing(generation.sets))
        self._texts_to_come += sets * len(request.classes) * (request.count or DEFAULT_COUNT)
        return _as_forecast(by_counts({"sets": sets}))

    def embed(self, model: str | None) -> Result:
        options = EncoderOptions(self.config.embed.device, fp32=self.config.embed.fp32)
        rows = forecast(self.writer.folder, model, options, self._texts_to_come, self.reporter)
        counts = {name: sum(row["counts"][name] for row in rows) for name in rows[0]["counts"]}
        result = _as_forecast(by_counts(counts))
        self._would_embed |= result.outcome == TO_DO
        new = [row["model"] for row in rows if row["is_new"]]
        detail = f"{new[0]} is new, and its weights may need downloading" if new else None
        return replace(result, detail=detail, disk_bytes=sum(row["bytes"] for row in rows))

    def output(self, output: schema.Output) -> Result:
        result = super().output(output)
        if result.outcome == UP_TO_DATE and self._would_embed:
            return Result(TO_DO, detail="if what is embedded bears on it")
        return result

    def write(self, output: schema.Output, step: str, inputs: str) -> Result:
        return Result(TO_DO)

    def compact(self) -> Result:
        if not self._real.latest_or_empty().number:
            return Result(UP_TO_DATE)
        options = CompactOptions(self.config.compact.keep_days, dry_run=True)
        (row,) = compact(self._real, options, self.reporter).to_pylist()
        result = by_counts({name: count for name, count in row.items() if isinstance(count, int)})
        return replace(_as_forecast(result), detail="of the store as it is now")


def _as_forecast(result: Result) -> Result:
    return replace(result, outcome=TO_DO) if result.outcome == DONE else result
