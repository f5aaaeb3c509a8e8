"""For each new picture, the few earlier ones whose keypoints are most like its own.

This is locality-sensitive hashing: two codes collide if they agree in some chosen bits. Several
choices of bits give a copy's slightly different codes several chances.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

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

Codes = NDArray[np.uint64]
Positions = NDArray[np.int64]
_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


class _Votes(NamedTuple):
    pairs: Positions  # the later picture in the upper 32 bits, and the earlier one in the lower
    votes: NDArray[np.float32]


def shortlist(
    codes: Codes, starts: Positions, files: Positions, first_new: int, reporter: Reporter
) -> tuple[Positions, Positions]:
    """Pairs of a new picture and an earlier one of another file, in order, the likeliest first.

    `starts` is where each picture's codes begin. The pictures from `first_new` on are new.
    """
    tally = _Votes(np.empty(0, np.int64), np.empty(0, np.float32))
    first_new_code = starts[first_new]
    choices = [_bit_choice(lookup) for lookup in range(_LOOKUPS)]

    def vote(pieces: list[Codes], tried: list[np.uint64]) -> _Votes:
        entries = np.sort(np.concatenate(pieces))
        *pair, votes = _collisions(codes, entries, first_new_code, tried)
        later, earlier = (np.searchsorted(starts, at, "right") - 1 for at in pair)
        apart = files[later] != files[earlier]
        return _Votes((later << 32 | earlier)[apart], votes[apart])

    with reporter.progress("Looking for copies", _LOOKUPS) as advance:
        for lookup, bits in enumerate(choices):
            parts, batches = [tally], _batches_by_bits(codes, bits, first_new_code)
            for votes in in_parallel(partial(vote, batch, choices[:lookup]) for batch in batches):
                parts.append(votes)
                unsummed = sum(len(part.pairs) for part in parts[1:])
                if unsummed > len(parts[0].pairs) + _MAX_UNSUMMED_VOTES:
                    parts = [_best_pairs(parts, _MAX_RUNNERS_UP)]
            tally = _best_pairs(parts, _MAX_RUNNERS_UP)
            advance(1)
    best = _best_pairs([tally], _MAX_CANDIDATES)
    pairs = best.pairs[best.votes >= _MIN_VOTES]
    return pairs >> 32, pairs & (2**32 - 1)


def _bit_choice(lookup: int) -> np.uint64:
    bits = sorted(range(64), key=lambda bit: hashlib.sha256(bytes([lookup, bit])).digest())
    return np.uint64(sum(1 << bit for bit in bits[:_LOOKUP_BITS]))


def _batches_by_bits(codes: Codes, bits: np.uint64, first_new: int) -> Iterator[list[Codes]]:
    """Entries, each a code's hash above its position, in pieces. Equal hashes share a batch."""

    def hashes(start: int) -> Codes:
        return (codes[start : start + _BATCH_CODES] & bits) * np.uint64(0x9E3779B97F4A7C15) >> _HALF

    # Usually few pictures are new, and only the codes that may collide with theirs need sorting.
    width = min(28, int(len(codes) - first_new).bit_length() + 4)
    is_needed, shift = np.zeros(2**width, bool), np.uint64(32 - width)
    for start in range(first_new, len(codes), _BATCH_CODES) if first_new else ():
        is_needed[hashes(start) >> shift] = True

    def sorted_entries(start: int) -> Codes:
        batch = hashes(start)
        numbered = batch << _HALF | np.arange(start, start + len(batch), dtype=np.uint64)
        return np.sort(numbered[is_needed[batch >> shift]] if first_new else numbered)

    # No sort takes all the entries, so that every core has a share.
    starts = range(0, len(codes), _BATCH_CODES)
    parts = list(in_parallel(partial(sorted_entries, start) for start in starts))
    count = sum(map(len, parts)) // _BATCH_CODES + 1
    edges = np.arange(1, count, dtype=np.uint64) * np.uint64(2**32 // count) << _HALF
    cuts = [np.r_[0, np.searchsorted(part, edges), len(part)] for part in parts]
    for at in range(count if parts else 0):
        yield [part[cut[at] : cut[at + 1]] for part, cut in zip(parts, cuts, strict=True)]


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
    later = pairs >> 32
    order = np.lexsort((-votes, later))
    kept = order[np.arange(len(order)) - np.searchsorted(later, later) < count]
    return _Votes(pairs[kept], votes[kept])
