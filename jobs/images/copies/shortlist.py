"""For each new picture, the few earlier ones whose keypoints are most like its own.

This is locality-sensitive hashing: two codes collide if they agree in some chosen bits. Several
choices of bits give a copy's slightly different codes several chances.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexiscope.store.common.reporting import Reporter
from lexiscope.store.common.threads import in_parallel

_LOOKUPS, _LOOKUP_BITS = 10, 29
_MAX_DIFFERING_BITS = 12
# A code is paired with this many that it collides with; a common one, such as a logo's, with one.
_MAX_COLLISIONS, _COMMON = 16, 256
_MAX_CANDIDATES, _MAX_RUNNERS_UP = 6, 32
_MIN_VOTES = 1.0
_BATCH_CODES = 2**18
_MAX_UNSUMMED_VOTES = 2**20
# These bound the memory: many codes are sorted in several passes, and votes are summed in groups.
_PASS_CODES, _MAX_PASSES, _GROUP_PICTURES = 2**25, 4, 2**13

Codes = NDArray[np.uint64]
Positions = NDArray[np.int64]
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


class _Votes(NamedTuple):
    pairs: Positions  # the later picture in the upper 32 bits, and the earlier one in the lower
    votes: NDArray[np.float32]


def shortlist(
    codes: Codes, counts: Positions, files: Positions, first_new: int, reporter: Reporter
) -> tuple[Positions, Positions]:
    """Pairs of a new picture and an earlier one of another file, in order, the likeliest first.

    Each picture has a row of `codes`, which begins with `counts` of them. Those from `first_new`
    on are new.
    """
    tally, width = _Tally(len(codes)), codes.shape[1]
    choices = [_bit_choice(lookup) for lookup in range(_LOOKUPS)]

    def vote(entries: Codes, tried: list[np.uint64]) -> _Votes:
        entries.sort()
        *pair, votes = _collisions(codes.reshape(-1), entries, first_new * width, tried)
        later, earlier = (at // width for at in pair)
        apart = np.flatnonzero(files[later] != files[earlier])
        apart = apart[np.argsort(later[apart], kind="stable")]
        return _Votes((later << 32 | earlier)[apart], votes[apart])

    with reporter.progress("Looking for copies", _LOOKUPS) as advance:
        for lookup, bits in enumerate(choices):
            batches = _batches_by_bits(codes, counts, bits, first_new)
            for votes in in_parallel(partial(vote, batch, choices[:lookup]) for batch in batches):
                tally.add(votes)
            tally.keep_best(_MAX_RUNNERS_UP)
            advance(1)
    tally.keep_best(_MAX_CANDIDATES)
    pairs = np.concatenate([best.pairs[best.votes >= _MIN_VOTES] for (best,) in tally.groups])
    return pairs >> 32, pairs & (2**32 - 1)


class _Tally:
    """For each group of later pictures, the votes that are summed and then those that are not."""

    def __init__(self, pictures: int) -> None:
        self._edges = np.arange(0, pictures + _GROUP_PICTURES, _GROUP_PICTURES) << 32
        # In lasting arrays, as many small ones would leave the freed memory in unusable pieces.
        shape = len(self._edges) - 1, min(pictures, _GROUP_PICTURES) * _MAX_RUNNERS_UP
        self._pairs, self._votes = np.empty(shape, np.int64), np.empty(shape, np.float32)
        self.groups = [[_Votes(self._pairs[0, :0], self._votes[0, :0])] for _ in self._pairs]
        self._room = _MAX_UNSUMMED_VOTES

    def add(self, votes: _Votes) -> None:
        """They are in the order of the later pictures."""
        cuts = pairwise(np.searchsorted(votes.pairs, self._edges))
        for group, (start, stop) in zip(self.groups, cuts, strict=True):
            if start < stop:
                group.append(_Votes(votes.pairs[start:stop], votes.votes[start:stop]))
        self._room -= len(votes.pairs)
        if self._room < 0:
            self.keep_best(_MAX_RUNNERS_UP)

    def keep_best(self, count: int) -> None:
        summed = in_parallel(partial(_best_pairs, group, count) for group in self.groups)
        for number, best in enumerate(summed):
            place = number, slice(len(best.pairs))
            self._pairs[place], self._votes[place] = best
            self.groups[number][:] = [_Votes(self._pairs[place], self._votes[place])]
        self._room = _MAX_UNSUMMED_VOTES + sum(len(best.pairs) for (best,) in self.groups)


def _bit_choice(lookup: int) -> np.uint64:
    bits = sorted(range(64), key=lambda bit: hashlib.sha256(bytes([lookup, bit])).digest())
    return np.uint64(sum(1 << bit for bit in bits[:_LOOKUP_BITS]))


def _batches_by_bits(
    codes: Codes, counts: Positions, bits: np.uint64, first_new: int
) -> Iterator[Codes]:
    """Entries, each a code's hash above its position. Equal hashes share a batch."""
    width = codes.shape[1]
    step, new_codes = _BATCH_CODES // width, int(counts[first_new:].sum())

    def hashes(start: int) -> Codes:
        """In the upper half."""
        batch = codes[start : start + step].ravel() & bits
        batch *= np.uint64(0x9E3779B97F4A7C15)
        return batch

    # Usually few pictures are new, and only the codes that may collide with theirs need sorting.
    kept_bits = min(28, new_codes.bit_length() + 4)
    is_needed, shift = np.zeros(2**kept_bits, bool), np.uint64(64 - kept_bits)
    for start in range(first_new, len(codes), step) if first_new else ():
        is_needed[hashes(start) >> shift] = True

    def sorted_entries(start: int, low: int, high: int) -> Codes:
        batch = hashes(start)
        at = np.flatnonzero((batch >= low << 32) & (batch < high << 32))
        at = at[is_needed[batch[at] >> shift]] if first_new else at
        at = at[(np.arange(width) < counts[start : start + step, None]).ravel()[at]]
        return np.sort(batch[at] & ~_LOW | (at + start * width).astype(np.uint64))

    passes = min(new_codes // _PASS_CODES + 1, _MAX_PASSES)
    starts = range(0, len(codes), step)
    entries = np.empty(codes.size, np.uint64)  # only the part that is filled takes memory
    for low, high in pairwise(2**32 * number // passes for number in range(passes + 1)):
        # No sort takes all the entries, so that every core has a share.
        parts, filled = [], 0
        for part in in_parallel(partial(sorted_entries, start, low, high) for start in starts):
            parts.append(entries[filled : filled + len(part)])
            parts[-1][:], filled = part, filled + len(part)
        count = filled // _BATCH_CODES + 1
        edges = (low + np.arange(1, count, dtype=np.uint64) * ((high - low) // count)) << _HALF
        cuts = [np.r_[0, np.searchsorted(part, edges), len(part)] for part in parts]
        for at in range(count):
            yield np.concatenate(
                [p[cut[at] : cut[at + 1]] for p, cut in zip(parts, cuts, strict=True)]
            )


def _collisions(
    codes: Codes, entries: Codes, first_new: int, tried: list[np.uint64]
) -> tuple[Positions, Positions, NDArray[np.float32]]:
    """The positions of similar codes that are not yet paired. A common code counts less."""
    # Most codes collide with none, and dropping those first saves most of the work.
    collides = np.zeros(len(entries) + 1, bool)
    collides[1:-1] = (entries[1:] ^ entries[:-1]) <= _LOW
    entries = entries[collides[:-1] | collides[1:]]
    positions, hashes = (entries & _LOW).astype(np.int64), entries >> _HALF
    firsts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
    sizes = np.diff(firsts, append=len(entries))
    size, before = np.repeat(sizes, sizes), np.arange(len(entries)) - np.repeat(firsts, sizes)
    reach = np.minimum(before, np.where(size > _COMMON, 1, _MAX_COLLISIONS)) * (
        positions >= first_new
    )
    values, at, found = codes[positions], np.arange(len(entries)), []
    for step in range(1, _MAX_COLLISIONS + 1):
        at = at[reach[at] >= step]
        differing = values[at] ^ values[at - step]
        is_new = np.bitwise_count(differing) <= _MAX_DIFFERING_BITS
        for bits in tried:
            is_new &= differing & bits != 0
        found.append((at[is_new], at[is_new] - step))
    later, earlier = map(np.concatenate, zip(*found, strict=True))
    return positions[later], positions[earlier], (size[later] ** -0.5).astype(np.float32)


def _best_pairs(parts: list[_Votes], count: int) -> _Votes:
    """The votes summed by pair, for each later picture's best few pairs."""
    pairs, inverse = np.unique(np.concatenate([p.pairs for p in parts]), return_inverse=True)
    votes = np.bincount(inverse, np.concatenate([p.votes for p in parts])).astype(np.float32)
    kept = best_of_each(pairs >> 32, votes, count)
    return _Votes(pairs[kept], votes[kept])


def best_of_each(owners: Positions, scores: NDArray[Any], count: int) -> Positions:
    """The positions of each owner's highest scores, the highest first. Owners must be sorted."""
    # One key sorts far faster than two. The bits of a positive float rise with its value.
    order = np.argsort((owners << 32) - scores.astype(np.float32).view(np.int32), kind="stable")
    return order[np.arange(len(order)) - np.searchsorted(owners, owners) < count]
