"""The verb `descriptors generate`: its options, and what it tells the user."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.jobs.descriptors.generation.pool import RequestPool
from lexiscope.jobs.descriptors.generation.record import GenerationRecord
from lexiscope.jobs.descriptors.generation.request import RequestOptions, make_request
from lexiscope.jobs.descriptors.generation.server import Server
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.options import Option
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.descriptor_sets import Pair, check_set_name
from lexiscope.store.folder import StoreFolder
from lexiscope.store.runs import Run
from lexiscope.store.writer import writing


@dataclass(frozen=True)
class GenerateOptions(RequestOptions):
    name: Annotated[
        str,
        Option("The sets are named NAME/001 and so on. NAME may not contain /.", is_argument=True),
    ]
    _: KW_ONLY
    sets: Annotated[int, Option("How many sets NAME should have.", minimum=1, maximum=10_000)] = 50
    base_url: Annotated[
        str | None,
        Option("A compatible server. By default it is $OPENAI_BASE_URL, or else OpenAI.", "URL"),
    ] = None
    api_key_env: Annotated[
        str | None, Option("The environment variable that holds the server's key.", "NAME")
    ] = None
    concurrency: Annotated[int, Option("The requests to send at once.", minimum=1, maximum=64)] = 4
    attempts: Annotated[
        int, Option("How many replies to try for each set.", minimum=1, maximum=100)
    ] = 3
    timeout: Annotated[
        float, Option("The seconds to wait for a reply.", above=0, maximum=86_400)
    ] = 600


def generate_descriptors(
    folder: StoreFolder, options: GenerateOptions, reporter: Reporter
) -> pa.Table:
    """Ask an LLM for descriptor sets. Running it again asks only for the sets still missing.

    Only text is sent to the LLM, and never an image.

    Returns
    -------
    set_name, class, descriptors, is_positive
        The number of descriptors in each class of each set.
    llm, new
        The LLM that wrote the set, and whether this call made it.

    Examples
    --------
    >>> classes = ["pneumonia", "normal"]
    >>> sets = store.generate_descriptors("gpt", classes=classes, subject="chest X-rays", sets=3)
    >>> sorted(set(sets["set_name"].to_pylist()))
    ['gpt/001', 'gpt/002', 'gpt/003']
    """
    name, request = options.name, make_request(options)
    check_set_name(name)
    if "/" in name:  # or `--set 'NAME/*'` could match the sets of another generation
        raise UsageError(f"the name {name!r} must not contain a /; its sets are named NAME/001…")
    server = Server(options.base_url, options.api_key_env, options.timeout, reporter)
    run = Run("generate", name)
    # The lock comes first, so that nobody pays for a reply that cannot be saved.
    with writing(folder, reporter) as writer:
        record = GenerationRecord(writer, name, request)
        pool = RequestPool(server, record, options.attempts, reporter)
        wanted, expected = record.missing(options.sets), len(record.set_names(options.sets))
        if expected < options.sets:
            removed = counted(options.sets - expected, "set")
            reporter.note(f"Skipping {removed} that you removed; `remove set --undo` allows them")
        if wanted:
            with server:
                reporter.note(f"Asking {server.address} for {counted(len(wanted), 'set')}")
                pool.run(wanted, options.concurrency)
        if pool.counts:
            run.counts.update(pool.counts)
            with writer.transaction("descriptors generate") as transaction:
                run.record(transaction)
        sets = record.stored_sets(options.sets)

    _report_cost(pool, reporter)
    if len(sets) < expected:
        if pool.error and not isinstance(pool.error, LexiscopeError):
            raise pool.error
        raise LexiscopeError(
            f"{pool.error or _commonest_problem(pool)}. {len(sets):,} of the {expected:,} sets of "
            f"{name!r} are stored; running this again asks only for the rest"
        )
    llms = sorted(set(map(record.llm_of, sets)))
    follow_up = "; `lexiscope embed` embeds them" if wanted else ""
    reporter.note(
        f"{name}: {counted(len(sets), 'set')} by {listing(llms)}, {len(wanted):,} new{follow_up}"
    )
    _report_unusual_sets(sets, request.count, reporter)
    return pa.Table.from_pylist(
        [
            {
                "set_name": set_name,
                "class": class_name,
                "descriptors": size,
                "is_positive": class_name == request.positive,
                "llm": record.llm_of(set_name),
                "new": set_name in wanted,
            }
            for set_name, pairs in sets.items()
            for class_name, size in _sizes(pairs).items()
        ]
    )


def _sizes(pairs: list[Pair]) -> Counter[str | None]:
    return Counter(class_name for class_name, _ in pairs)


def _commonest_problem(pool: RequestPool) -> str:
    ((outcome, _),) = Counter(fault.outcome for fault in pool.unusable).most_common(1)
    return str(next(fault for fault in pool.unusable if fault.outcome == outcome))


def _report_cost(pool: RequestPool, reporter: Reporter) -> None:
    counts = pool.counts
    if not counts:
        return
    faults = Counter(fault.outcome for fault in pool.unusable)
    unusable = listing(f"{count:,} {outcome}" for outcome, count in faults.items())
    reporter.note(
        f"Replies saved in `generations`: {counts['replies']:,}{f' ({unusable})' if faults else ''}"
        f"; tokens: {counts['prompt_tokens']:,} in, {counts['completion_tokens']:,} out"
    )


def _report_unusual_sets(
    sets: dict[str, list[Pair]], count: int | None, reporter: Reporter
) -> None:
    miscounted = [n for n, pairs in sets.items() if count and {*_sizes(pairs).values()} != {count}]
    if miscounted:
        reporter.note(f"Not exactly {count} descriptors in each class: {listing(miscounted)}")
    repeats = len(sets) - len({frozenset(pairs) for pairs in sets.values()})
    if repeats:
        reporter.note(
            f"Sets that repeat an earlier one: {repeats:,}; for variety, set --temperature near 1"
        )
