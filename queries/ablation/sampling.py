"""Seeded random subsets."""

import numpy as np

from lexiscope.queries.draws import Stream, generator_for
from lexiscope.queries.metrics import NO_CLASS, Indices


def random_subsets(sides: Indices, size: int, numbers: range, seed: int) -> Indices:
    """Subsets × size, in the order picked. Where there is room, each has every class.

    A subset depends on its number, and not on the others that are asked for with it.
    """
    generator = generator_for(seed, Stream.SUBSETS, size)
    assert isinstance(generator.bit_generator, np.random.PCG64)
    generator.bit_generator.advance(numbers.start * size)
    uniform = generator.random((len(numbers), size))

    classes = [np.flatnonzero(sides == side) for side in np.unique(sides[sides != NO_CLASS])]
    if len(classes) > size:
        classes = []
    # Fisher and Yates's shuffle, cut short. Its first places each hold, and pick from, one class.
    firsts = np.array([members[0] for members in classes], np.intp)
    start = np.concatenate([firsts, np.setdiff1d(np.arange(len(sides)), firsts)])
    place_of = np.argsort(start)
    orders = np.tile(start.astype(np.min_scalar_type(len(sides))), (len(numbers), 1))
    rows = np.arange(len(numbers))
    for step in range(size):
        choices = place_of[classes[step]] if step < len(classes) else np.arange(step, len(sides))
        picks = choices[(uniform[:, step] * len(choices)).astype(np.intp)]
        orders[rows, picks], orders[:, step] = orders[:, step].copy(), orders[rows, picks]
    return orders[:, :size].astype(np.intp)
