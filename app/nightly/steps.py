"""The steps that a file declares, in the order in which they depend on one another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lexiscope.jobs.add import add
from lexiscope.jobs.encoding.names import stored_name
from lexiscope.nightly import schema
from lexiscope.nightly.inputs import file_hash, inputs_of
from lexiscope.output import Destination, Format
from lexiscope.source_options import AddOptions, source_options
from lexiscope.store import tables
from lexiscope.store.removals import Kind, Removals
from lexiscope.store.reporting import Reporter
from lexiscope.store.steps import digest, recall, remember
from lexiscope.store.writer import Writer

if TYPE_CHECKING:
    from lexiscope.api import Lexiscope

DONE, UP_TO_DATE, SKIPPED, FAILED, TO_DO = "done", "up to date", "skipped", "failed", "to do"


@dataclass(frozen=True)
class Result:
    outcome: str
    counts: dict[str, int] = field(default_factory=dict)
    detail: str | None = None
    disk_bytes: int = 0


class Step(NamedTuple):
    kind: str
    target: str
    carry_out: Callable[[], Result]


def by_counts(counts: dict[str, int]) -> Result:
    counts = {name: count for name, count in counts.items() if count}
    return Result(DONE if counts.keys() - {"unchanged", "failed"} else UP_TO_DATE, counts)


class Night:
    """Each method is one step. The store's lock is held throughout."""

    def __init__(
        self, store: "Lexiscope", writer: Writer, config: schema.Config, reporter: Reporter
    ) -> None:
        self.store = store
        self.writer = writer
        self.config = config
        self.reporter = reporter

    def steps(self) -> Iterator[Step]:
        config = self.config
        for dataset in config.datasets:
            yield self._step("add", dataset.name, partial(self.add, dataset), dataset=dataset.name)
        for one in config.sets:
            yield self._step(
                "import", one.set_name, partial(self.import_set, one), set=one.set_name
            )
        for generation in config.generations:
            yield self._step("generate", generation.name, partial(self.generate, generation))
        for model in config.models or [None]:  # type: ignore[list-item]
            yield self._step("embed", model or "", partial(self.embed, model), model=model)
        for kind, outputs in (("predict", config.predictions), ("report", config.reports)):
            for output in outputs:
                step = partial(self.output, output)
                yield self._step(
                    kind, output.output, step, dataset=output.dataset, model=output.model
                )
        if config.compact.enabled:
            yield Step("compact", "", self.compact)

    def _step(
        self, kind: str, target: str, carry_out: Callable[[], Result], **needs: str | None
    ) -> Step:
        removals = Removals.of(self.writer.snapshot)
        for row in removals.rows:
            removed: Kind = row["kind"]
            if (name := needs.get(removed)) and row["dataset"] is None:
                is_model = removed == "model" and stored_name(name, [row["name"]])
                if name == row["name"] or is_model:
                    notice = removals.notice(removed, row["name"])
                    return Step(kind, target, partial(Result, SKIPPED, detail=notice))
        return Step(kind, target, carry_out)

    def add(self, dataset: schema.Dataset) -> Result:
        options = dataset.options("name", "source", "prune")
        step = f"add {digest(dataset.name, dataset.source)}"
        # An option that leaves the file is dropped; one that was given by hand stays.
        forget = set(recall(self.writer.snapshot, step) or ()) - options.keys()
        own = source_options(options, AddOptions)
        arguments = (self.writer.folder, dataset.name, dataset.source, own)
        add(*arguments, prune=dataset.prune, reporter=self.reporter, forget=forget)
        counts = dict(self.writer.snapshot.read(tables.RUNS)["counts"][-1].as_py())
        self._remember(step, sorted(options))
        return by_counts(counts)

    def import_set(self, one: schema.DescriptorSet) -> Result:
        before = self.writer.snapshot.number
        sizes = self.store.import_descriptors(one.source, one.name, positive=one.positive)
        is_new = self.writer.snapshot.number != before
        return by_counts({"descriptors": is_new * sum(sizes["descriptors"].to_pylist())})

    def generate(self, generation: schema.Generation) -> Result:
        rows = self.store.generate_descriptors(**generation.options()).to_pylist()
        return by_counts({"sets": len({row["set_name"] for row in rows if row["new"]})})

    def embed(self, model: str | None) -> Result:
        rows = self.store.embed(model, **self.config.embed.options()).to_pylist()
        names = [name for name in rows[0] if name not in ("model", "seconds")]
        return by_counts({name: sum(row[name] for row in rows) for name in names})

    def output(self, output: schema.Prediction | schema.Report) -> Result:
        path, step = Path(output.output), f"write {output.output}"
        inputs = self.inputs(output)
        if recall(self.writer.snapshot, step) == [inputs, file_hash(path)]:
            return Result(UP_TO_DATE)
        return self.write(output, step, inputs)

    def inputs(self, output: schema.Prediction | schema.Report) -> str:
        options = output.options()
        datasets = [output.dataset, *filter(None, [options.get("test_dataset")])]
        files = filter(None, map(options.get, ("classifier", "order")))
        return inputs_of(self.writer.snapshot, datasets, options, files)

    def write(self, output: schema.Prediction | schema.Report, step: str, inputs: str) -> Result:
        path = Path(output.output)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(output, schema.Report):
            counts = {"files": len(self.store.report(**output.options()))}
        else:
            destination = Destination(None, path)
            if output.classifier:
                rows = self.store.predict(**output.options("output"))
            else:
                self.store.concepts.check_output(path)
                rows = self.store.concepts.predict(**output.options("output"))
                rows = rows.select(["ID", "CUIs"]) if destination.format == Format.csv else rows
            destination.write(rows)
            counts = {"images": len(rows)}
        self._remember(step, [inputs, file_hash(path)])
        return Result(DONE, counts)

    def _remember(self, step: str, state: object) -> None:
        with self.writer.transaction("run") as transaction:
            remember(transaction, step, state)

    def compact(self) -> Result:
        (row,) = self.store.compact(keep_days=self.config.compact.keep_days).to_pylist()
        return by_counts({name: count for name, count in row.items() if isinstance(count, int)})
