"""The steps that a file declares, in the order in which they depend on one another."""

import fnmatch
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from lexiscope.jobs.ingest.add import add
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.models.names import stored_name
from lexiscope.nightly.checks import alarm_text, check_night
from lexiscope.nightly.config import Config, Entry
from lexiscope.render.output import Destination
from lexiscope.store import VERSION
from lexiscope.store.common.files import hash_file
from lexiscope.store.common.options import listed, parameters
from lexiscope.store.descriptor_sets import set_names
from lexiscope.store.models import EXTERNAL_PREFIX, stored_models
from lexiscope.store.nights import add_night, unreported_alarms
from lexiscope.store.predictions import count_predictions
from lexiscope.store.runs import (
    analysis_inputs,
    digest,
    last_run_counts,
    save_step_state,
    step_state,
)
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.upkeep.removals import Kind, Removals
from lexiscope.store.writer import Writer
from lexiscope.verbs import NEW_FAILURES
from lexiscope.wrapper import OpenStore

DONE, UP_TO_DATE, SKIPPED, FAILED, TO_DO = "done", "up to date", "skipped", "failed", "to do"
ALARM = "alarm"
_WRITTEN_WHEN_NEW = {"predict": "predictions", "evaluate": "evaluations", "report": "reports"}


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


def as_forecast(result: Result) -> Result:
    return replace(result, outcome=TO_DO) if result.outcome == DONE else result


def totals(rows: pa.Table) -> dict[str, int]:
    """Of the columns that are counts."""
    names = (field.name for field in rows.schema if pa.types.is_integer(field.type))
    return {name: sum(rows[name].drop_null().to_pylist()) for name in names}


def _step(kind: str, target: str, carry_out: Callable[[], Result], skip: str | None) -> Step:
    return Step(kind, target, partial(Result, SKIPPED, detail=skip) if skip else carry_out)


class Steps:
    """Each public method is one kind of step. The store's lock is held throughout."""

    def __init__(self, store: OpenStore, writer: Writer, config: Config) -> None:
        self.store = store
        self.writer = writer
        self.config = config
        self._failed_datasets: set[str] = set()

    def __iter__(self) -> Iterator[Step]:
        sections = self.config.sections
        for night in unreported_alarms(self.writer.snapshot):
            when = night["checked_at"].astimezone().isoformat(timespec="seconds")
            detail = f"found at {when} by a run that was stopped: {alarm_text(night)}"
            target = f"{night['dataset']} {night['name']}"
            yield Step("check", target, partial(Result, ALARM, detail=detail))
        for entry in sections["datasets"]:
            name = entry.options.dataset
            yield _step("add", name, partial(self.add, entry), self._removed("dataset", name))
        for entry in sections["sets"]:
            name = entry.options.set_name
            yield _step("import", name, partial(self.import_set, entry), self._removed("set", name))
        for entry in sections["generations"]:
            yield Step("generate", entry.options.name, partial(self.generate, entry))
        (embed,) = sections["embed"]
        for model in self.config.models:
            entry = embed._replace(options=replace(embed.options, model=model))
            yield _step("embed", model, partial(self.embed, entry), self._removed("model", model))
        if not self.config.models:
            yield _step("embed", "", partial(self.embed, embed), self._why_no_model())
        for kind, section in _WRITTEN_WHEN_NEW.items():
            for entry in (one for one in sections[section] if one.output):
                skip = self._why_not(entry)
                yield _step(kind, str(entry.output), partial(self.update, entry), skip)
        for entry in sections["commands"]:
            skip = self._why_not(entry) if entry.verb.reads_snapshot and _datasets(entry) else None
            target = str(entry.output or "")
            yield _step(entry.verb.command, target, partial(self.call, entry), skip)
        for (dataset, name), (entry, *_) in self.config.checks().items():
            check = partial(self.check, entry, dataset)
            yield _step("check", f"{dataset} {name}", check, self._why_not(entry))
        for entry in sections["compact"]:
            yield Step("compact", "", partial(self.compact, entry))

    def _removed(self, kind: Kind, name: str) -> str | None:
        """The notice, if that name or glob stands only for what was removed."""
        snapshot = self.writer.snapshot
        removed = Removals(snapshot).names(kind)
        if kind == "model":
            name = stored_name(name, removed) or name
        if kind == "set" and not fnmatch.filter(set_names(snapshot), name):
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

    def _why_not(self, entry: Entry) -> str | None:
        for dataset in self._failed_datasets.intersection(_datasets(entry)):
            return f"the `add` of {dataset!r} failed, so this would be out of date"
        reasons = [self._removed("dataset", dataset) for dataset in _datasets(entry)]
        reasons += [self._removed("set", str(name)) for name in listed(entry.given.get("set", ()))]
        if models := listed(entry.given.get("model") or ()):
            reasons += [self._removed("model", str(name)) for name in models]
        elif not stored_models(self.writer.snapshot):
            reasons.append(self._why_no_model())
        return next(filter(None, reasons), None)

    @contextmanager
    def _noting_failure(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not entry.verb.reads_snapshot:
                self._failed_datasets.update(_datasets(entry))
            raise

    def add(self, entry: Entry) -> Result:
        options, named = entry.options, entry.given.keys() & parameters(SourceOptions)
        step = f"add {digest(options.dataset, options.source)}"
        # An option that leaves the file is dropped; one that was given by hand stays.
        forget = set(step_state(self.writer.snapshot, step) or ()) - named
        with self._noting_failure(entry):
            rows = add(self.store.folder, options, self.store.reporter, forget)
        if options.dry_run:
            return Result(TO_DO, totals(rows), "dry_run is set, so nothing was added")
        counts = last_run_counts(self.writer.snapshot)
        self._remember(step, sorted(named))
        return by_counts(counts)

    def import_set(self, entry: Entry) -> Result:
        before = self.writer.snapshot.number
        sizes = entry.verb.table(self.store, entry.options)
        is_new = self.writer.snapshot.number != before
        return by_counts({"descriptors": is_new * sum(sizes["descriptors"].to_pylist())})

    def generate(self, entry: Entry) -> Result:
        rows = entry.verb.table(self.store, entry.options).to_pylist()
        return by_counts({"sets": len({row["set_name"] for row in rows if row["new"]})})

    def embed(self, entry: Entry) -> Result:
        return by_counts(totals(entry.verb.table(self.store, entry.options)))

    def update(self, entry: Entry) -> Result:
        """Write an output, unless it is up to date."""
        snapshot, step, command = self.writer.snapshot, f"write {entry.output}", entry.verb.command
        inputs = _inputs_hash(snapshot, entry)
        if step_state(snapshot, step) == [inputs, _output_hash(snapshot, entry)]:
            return Result(UP_TO_DATE)
        result = self.call(entry, {"report": "files", "evaluate": "rows"}.get(command, "images"))
        if result.outcome == DONE:
            self._remember(step, [inputs, _output_hash(self.writer.snapshot, entry)])
        return result

    def call(self, entry: Entry, counted_as: str = "rows") -> Result:
        verb = entry.verb
        if entry.output:
            entry.output.parent.mkdir(parents=True, exist_ok=True)
        with self._noting_failure(entry):
            if entry.output and verb.takes_destination:
                rows = verb.write(self.store, entry.options, Destination(None, entry.output))
            else:
                rows = verb.table(self.store, entry.options)
        if status := verb.exit_status and verb.exit_status(rows):
            if status == NEW_FAILURES:
                return by_counts(totals(rows))
            return Result(FAILED, detail=f"it found a fault; `lexiscope {verb.command}` shows it")
        return Result(DONE, {counted_as: len(rows)} if isinstance(rows, pa.Table) else {})

    def check(self, entry: Entry, dataset: str) -> Result:
        """Add a row to `nights`, unless nothing has changed since the last."""
        assert entry.check
        snapshot, step = self.writer.snapshot, f"check {digest(dataset, entry.check.name)}"
        inputs = digest(_inputs_hash(snapshot, entry), entry.check)
        earlier_inputs, had_failed, state = step_state(snapshot, step) or (None, None, None)
        if inputs == earlier_inputs:
            again = "a figure is still missing; `lexiscope evaluate --classifier` shows why"
            return Result(FAILED, detail=again) if had_failed else Result(UP_TO_DATE)
        if self.store.folder.is_scratch:
            return Result(TO_DO)
        reporter = self.store.reporter
        found = check_night(snapshot, entry.check, entry.options, dataset, state, reporter)
        # One commit, so that no image counts as seen unless its alarm is stored.
        with self.writer.transaction("run") as transaction:
            add_night(transaction, found.row)
            save_step_state(transaction, step, [inputs, found.has_failed, found.state])
        outcome = ALARM if found.row["alarm"] else FAILED if found.has_failed else DONE
        return Result(outcome, {"new_images": found.row["new_images"]}, found.detail)

    def compact(self, entry: Entry) -> Result:
        result = by_counts(totals(entry.verb.table(self.store, entry.options)))
        return as_forecast(result) if entry.options.dry_run else result

    def _remember(self, step: str, state: object) -> None:
        with self.writer.transaction("run") as transaction:
            save_step_state(transaction, step, state)


def _datasets(entry: Entry) -> list[str]:
    keys = ("dataset", "test_dataset", "among", "datasets")
    return [str(name) for key in keys for name in listed(entry.given.get(key, ()))]


def _inputs_hash(snapshot: Snapshot, entry: Entry) -> str:
    """Compaction and other datasets do not change it."""
    files = [hash_file(path) for path in entry.reads if path.is_file()]
    return digest(
        VERSION,
        entry.given | {"output": str(entry.output)},
        files,
        *analysis_inputs(snapshot, _datasets(entry)),
    )


def _output_hash(snapshot: Snapshot, entry: Entry) -> str:
    """Of its files, and of how many predictions it has stored."""
    stored = count_predictions(snapshot, entry.options.dataset, entry.given.get("method"))
    return digest([hash_file(path) for path in sorted(entry.writes) if path.is_file()], stored)
