"""The steps that a file declares, in the order in which they depend on one another."""

import fnmatch
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lexiscope.arguments import listed
from lexiscope.jobs.ingest.add import add
from lexiscope.jobs.models.names import stored_name
from lexiscope.nightly import schema
from lexiscope.nightly.inputs import inputs_of, products_of
from lexiscope.render.output import Destination, Format
from lexiscope.source_options import AddOptions, source_options
from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import EXTERNAL_PREFIX, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.steps import digest, recall, remember
from lexiscope.store.upkeep.removals import Kind, Removals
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


def _step(kind: str, target: str, carry_out: Callable[[], Result], skip: str | None) -> Step:
    return Step(kind, target, partial(Result, SKIPPED, detail=skip) if skip else carry_out)


def _set_names(snapshot: Snapshot) -> list[str]:
    names: list[str] = snapshot.read(tables.SETS)["set_name"].to_pylist()
    return names


class Night:
    """Each method is one step. The store's lock is held throughout."""

    def __init__(
        self, store: "Lexiscope", writer: Writer, config: schema.Config, reporter: Reporter
    ) -> None:
        self.store = store
        self.writer = writer
        self.config = config
        self.reporter = reporter
        self._behind: set[str] = set()

    def steps(self) -> Iterator[Step]:
        config = self.config
        for dataset in config.datasets:
            skip = self._removed("dataset", dataset.name)
            yield _step("add", dataset.name, partial(self.add, dataset), skip)
        for one in config.sets:
            skip = self._removed("set", one.set_name)
            yield _step("import", one.set_name, partial(self.import_set, one), skip)
        for generation in config.generations:
            yield Step("generate", generation.name, partial(self.generate, generation))
        for model in config.models:
            yield _step("embed", model, partial(self.embed, model), self._removed("model", model))
        if not config.models:
            yield _step("embed", "", partial(self.embed, None), self._why_no_model())
        for kind, outputs in (("predict", config.predictions), ("report", config.reports)):
            for output in outputs:
                skip = self._why_not(output)
                yield _step(kind, output.output, partial(self.output, output), skip)
        if config.compact.enabled:
            yield Step("compact", "", self.compact)

    def _removed(self, kind: Kind, name: str) -> str | None:
        """The notice, if that name or glob stands only for what was removed."""
        snapshot = self.writer.snapshot
        removed = Removals(snapshot).names(kind)
        if kind == "model":
            name = stored_name(name, removed) or name
        if kind == "set" and not fnmatch.filter(_set_names(snapshot), name):
            name = next(iter(fnmatch.filter(removed, name)), name)
        return Removals.notice(kind, name) if name in removed else None

    def _why_no_model(self) -> str | None:
        """The default model must not take a removed one's place unasked."""
        models = stored_models(self.writer.snapshot)
        if any(not name.startswith(EXTERNAL_PREFIX) for name in models):
            return None
        if models:
            return "the store's vectors are all imported; `models` can name one to run"
        removed = Removals(self.writer.snapshot).names("model")
        return Removals.notice("model", removed[-1]) if removed else None

    def _why_not(self, output: schema.Output) -> str | None:
        for dataset in self._behind.intersection(output.datasets):
            return f"the `add` of {dataset!r} failed, so this would be out of date"
        reasons = [self._removed("dataset", dataset) for dataset in output.datasets]
        reasons += [self._removed("set", name) for name in listed(output.options().get("set"))]
        if output.model:
            reasons.append(self._removed("model", output.model))
        elif not stored_models(self.writer.snapshot):
            reasons.append(self._why_no_model())
        return next(filter(None, reasons), None)

    def add(self, dataset: schema.Dataset) -> Result:
        options = dataset.options("name", "source", "prune")
        step = f"add {digest(dataset.name, dataset.source)}"
        # An option that leaves the file is dropped; one that was given by hand stays.
        forget = set(recall(self.writer.snapshot, step) or ()) - options.keys()
        own = source_options(options, AddOptions)
        arguments = (self.writer.folder, dataset.name, dataset.source, own)
        try:
            add(*arguments, prune=dataset.prune, reporter=self.reporter, forget=forget)
        except Exception:
            self._behind.add(dataset.name)
            raise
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

    def output(self, output: schema.Output) -> Result:
        snapshot, step = self.writer.snapshot, f"write {output.output}"
        inputs = inputs_of(snapshot, output)
        if recall(snapshot, step) == [inputs, products_of(snapshot, output)]:
            return Result(UP_TO_DATE)
        return self.write(output, step, inputs)

    def write(self, output: schema.Output, step: str, inputs: str) -> Result:
        path = Path(output.output)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(output, schema.Report):
            counts = {"files": len(self.store.report(**output.options()))}
        else:
            destination = Destination(None, path)
            if "classifier" in output.options():
                rows = self.store.predict(**output.options("output"))
            else:
                self.store.concepts.check_output(path)
                rows = self.store.concepts.predict(**output.options("output"))
                rows = rows.select(["ID", "CUIs"]) if destination.format == Format.csv else rows
            destination.write(rows)
            counts = {"images": len(rows)}
        self._remember(step, [inputs, products_of(self.writer.snapshot, output)])
        return Result(DONE, counts)

    def _remember(self, step: str, state: object) -> None:
        with self.writer.transaction("run") as transaction:
            remember(transaction, step, state)

    def compact(self) -> Result:
        (row,) = self.store.compact(keep_days=self.config.compact.keep_days).to_pylist()
        return by_counts({name: count for name, count in row.items() if isinstance(count, int)})
