"""Which subsets each design scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.ablation.scoring import Scorer
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.tasks import Task, classless_task
from lexiscope.queries.data.descriptor_sets import embedded_sets, union
from lexiscope.queries.stats.metrics import NO_CLASS, Indices
from lexiscope.queries.stats.sampling import Stream, generator_for
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import CONTROL_SET
from lexiscope.store.common.threads import in_parallel
from lexiscope.store.descriptor_sets import set_names

DEFAULT_SIZES = (5, 10, 20)
DEFAULT_FORWARD_SIZE = 10
_MAX_BLOCK_SUBSETS = 8192
_MAX_BLOCK_VALUES = 8_000_000
_MAX_BLOCK_MEMBERS = 500_000


def random_subsets(labels: Indices, size: int, numbers: range, seed: int) -> Indices:
    """Subsets × size, in the order picked. Where there is room, each has every class.

    A subset depends on its number, and not on the others that are asked for with it.
    """
    generator = generator_for(seed, Stream.SUBSETS, size)
    assert isinstance(generator.bit_generator, np.random.PCG64)
    generator.bit_generator.advance(numbers.start * size)
    uniform = generator.random((len(numbers), size))

    classes = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != NO_CLASS])]
    if len(classes) > size:
        classes = []
    # Fisher and Yates's shuffle, cut short. Each of its first positions picks from one class.
    firsts = np.array([members[0] for members in classes], np.intp)
    start = np.concatenate([firsts, np.setdiff1d(np.arange(len(labels)), firsts)])
    position_of = np.argsort(start)
    orders = np.tile(start.astype(np.min_scalar_type(len(labels))), (len(numbers), 1))
    rows = np.arange(len(numbers))
    for step in range(size):
        rest = np.arange(step, len(labels))
        choices = position_of[classes[step]] if step < len(classes) else rest
        picks = choices[(uniform[:, step] * len(choices)).astype(np.intp)]
        orders[rows, picks], orders[:, step] = orders[:, step].copy(), orders[rows, picks]
    return orders[:, :size].astype(np.intp)


@dataclass(frozen=True)
class Block:
    members: Indices  # subsets × size, as indices in the task
    varied: Indices | None = None  # the descriptor that each subset leaves out, isolates or adds


Blocks = Iterator[Callable[[], Block]]  # each is made on the thread that scores it


@dataclass(frozen=True)
class Design:
    task: Task  # whose descriptors the subsets hold
    count: int  # subsets for each draw
    blocks: Callable[[Scorer], Blocks]


def make_design(study: Study, options: AblationOptions) -> Design:
    makers = {
        "leave-one-out": _leave_one_out,
        "single": _single,
        "subsets": _subsets,
        "forward": _forward,
        "control": _control,
    }
    return makers[options.design](study, options)


def _leave_one_out(study: Study, options: AblationOptions) -> Design:
    total = study.task.size
    if total < 2:
        raise LexiscopeError(f"set {study.task.name!r} has too few descriptors to leave one out")

    def block(numbers: range) -> Block:
        left_out, others = np.array(numbers), np.arange(total - 1)
        return Block(others + (others >= left_out[:, None]), left_out)

    return Design(study.task, total, lambda _: _in_blocks(block, total, total - 1, total))


def _single(study: Study, options: AblationOptions) -> Design:
    total = study.task.size

    def block(numbers: range) -> Block:
        return Block(np.array(numbers)[:, None], np.array(numbers))

    return Design(study.task, total, lambda _: _in_blocks(block, total, 1, 1))


def _subsets(study: Study, options: AblationOptions) -> Design:
    labels, count = study.task.descriptor_labels, options.subset_count
    defaults = [size for size in DEFAULT_SIZES if size < len(labels)] or [max(1, len(labels) // 2)]
    sizes = _checked(options.subset_sizes or defaults, study.task)

    def block(size: int, numbers: range) -> Block:
        return Block(np.sort(random_subsets(labels, size, numbers, study.options.seed), axis=1))

    def blocks(_: Scorer) -> Blocks:
        for size in sizes:
            yield from _in_blocks(partial(block, size), count, size, len(labels))

    return Design(study.task, count * len(sizes), blocks)


def _forward(study: Study, options: AblationOptions) -> Design:
    total = study.task.size
    steps = max(_checked(options.subset_sizes or [min(DEFAULT_FORWARD_SIZE, total)], study.task))

    def blocks(scorer: Scorer) -> Blocks:
        chosen = np.empty(0, np.intp)
        for _ in range(steps):
            chosen = np.append(chosen, _best_addition(scorer, chosen))
            yield partial(Block, chosen[None], chosen[-1:])

    return Design(study.task, steps, blocks)


def _best_addition(scorer: Scorer, chosen: Indices) -> int:
    """By training AUC; a tie goes to the strongest descriptor, and then to the first."""
    candidates = np.setdiff1d(np.arange(scorer.task.size), chosen)
    members = np.column_stack([np.tile(chosen, (len(candidates), 1)), candidates])
    parts = np.array_split(members, -(-len(members) // 256))
    found = in_parallel(partial(scorer.aucs, part, scorer.train) for part in parts)
    aucs = np.concatenate([part for (part,) in found]).round(12)
    return int(candidates[np.lexsort((-scorer.strengths[candidates], -aucs))[0]])


def _control(study: Study, options: AblationOptions) -> Design:
    """Each descriptor of the set is replaced by a meaningless string, which takes its class."""
    real, name = study.task, CONTROL_SET if options.control_set is None else options.control_set
    snapshot = study.dataset.snapshot
    if name == CONTROL_SET and name not in set_names(snapshot):
        raise LexiscopeError(
            "the design control needs a set of meaningless strings; run `lexiscope "
            f"descriptors import builtin:{CONTROL_SET}`, then `lexiscope embed`"
        )
    pooled = union(name, embedded_sets(snapshot, study.model, name))
    strings = classless_task(name, pooled.keys_by_text, real.classes)
    size, total = real.size, strings.size
    if size > total:
        raise LexiscopeError(
            f"set {real.name!r} has {size:,} descriptors, and the control {name!r} only {total:,}; "
            "name a larger one with --control-set"
        )
    labels = np.unique(real.descriptor_labels)
    in_every_class = replace(
        strings,
        descriptors=strings.descriptors * len(labels),
        text_keys=np.tile(strings.text_keys, len(labels)),
        descriptor_labels=np.repeat(labels, total),
    )
    offsets = np.where(real.descriptor_labels == NO_CLASS, 0, real.descriptor_labels * total)

    def block(numbers: range) -> Block:
        picked = random_subsets(strings.descriptor_labels, size, numbers, study.options.seed)
        return Block(offsets + picked)

    count = options.subset_count
    return Design(in_every_class, count, lambda _: _in_blocks(block, count, size, total))


def _checked(sizes: list[int], task: Task) -> list[int]:
    if max(sizes) > task.size:
        raise LexiscopeError(
            f"size {max(sizes):,} is more than the {task.size:,} descriptors of {task.name!r}; "
            "give smaller --sizes"
        )
    return sizes


def _in_blocks(block: Callable[[range], Block], count: int, size: int, width: int) -> Blocks:
    """`width` is how many values it takes to make one subset."""
    step = max(1, min(_MAX_BLOCK_SUBSETS, _MAX_BLOCK_MEMBERS // size, _MAX_BLOCK_VALUES // width))
    for first in range(0, count, step):
        yield partial(block, range(first, min(first + step, count)))
