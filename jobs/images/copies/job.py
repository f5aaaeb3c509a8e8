"""Finding copies among a store's pictures: keypoints, then a shortlist, then alignment."""

from contextlib import closing
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image
from threadpoolctl import threadpool_limits

from lexiscope.jobs.images.copies.alignment import Alignment, align, copy_correlation
from lexiscope.jobs.images.copies.keypoints import KEYPOINT, Keypoints
from lexiscope.jobs.images.copies.shortlist import Positions, shortlist
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import TASK_COLUMNS, save_outcomes, tasks_of
from lexiscope.jobs.images.worker import Request
from lexiscope.store.catalogue import keys_with_keypoints, read_images, read_keypoints, with_copies
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.common.threads import in_parallel
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import COPIES, KEYPOINTS, NO_FILE
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import Writer

_COLUMNS = ["dataset", "group_id", "volume", "content_hash", "fingerprint", *TASK_COLUMNS]
# Each slice of a series aligns with several others, and comparing pixels takes far longer.
_MAX_COMPARED = 3
_BATCH_ALIGNED, _BATCH_COMPARED = 64, 256  # pairs
# This many agreeing keypoints prove a copy, if they are identical or a file has gone.
_SURE_MATCHES = 40


class Clusters:
    """Files that are copies of one another. Pictures are given as rows of `pictures`."""

    def __init__(self, pictures: pa.Table) -> None:
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most runs need none

        self._frames = pictures["frame"]
        self._files = pictures["content_hash"].to_pylist()
        self._correlations = pictures["correlation"].to_pylist()
        # Its members are files, and the numbers of the stored clusters.
        self._sets = DisjointSet()
        self.linked: set[int] = set()
        for file, number in zip(self._files, pictures["cluster"].to_pylist(), strict=True):
            if number is not None:
                self._merge(file, number)

    def are_joined(self, first: int, second: int) -> bool:
        files = self._files[first], self._files[second]
        return all(file in self._sets for file in files) and self._sets.connected(*files)

    def link(self, new: int, earlier: int, correlation: float | None = None) -> None:
        self._merge(self._files[new], self._files[earlier])
        self.linked.add(new)
        for position in (new, earlier) if correlation else ():
            self._correlations[position] = max(self._correlations[position] or 0, correlation or 0)

    def save(self, transaction: Transaction) -> None:
        """A picture that left the catalogue loses its row, and is compared again if it returns."""
        numbers: dict[str | int, int] = {}
        for members in self._sets.subsets():
            stored = [member for member in members if isinstance(member, int)]
            numbers |= dict.fromkeys(members, min(stored or transaction.take("cluster", 1)))
        clusters = list(map(numbers.get, self._files))
        columns = [self._files, self._frames, clusters, self._correlations]
        transaction.overwrite(COPIES, pa.table(columns, schema=COPIES.schema))

    def _merge(self, *members: str | int) -> None:
        for member in members:
            self._sets.add(member)
        self._sets.merge(*members)


class _Pair(NamedTuple):
    """Positions in the table of pictures."""

    new: int
    earlier: int
    alignment: Alignment


def find_copies(writer: Writer, workers: int, run: Run, reporter: Reporter) -> None:
    """Compare each new picture with the others. This needs no model, and serves every model."""
    images = read_images(writer.snapshot, columns=_COLUMNS)
    embedded = IMAGE_AXIS.embedded_keys(writer.snapshot)
    images = images.filter(pc.field("fingerprint") != NO_FILE)
    images = with_copies(writer.snapshot, images)
    images = images.filter(pc.field("is_compared") | pc.field("image_key").isin(embedded))
    if pc.all(images["is_compared"], min_count=0).as_py():
        return
    with run.stage("copies"):
        _find_missing_keypoints(writer, images, workers, reporter)
        pictures, keypoints, starts = _with_keypoints(writer.snapshot, images)
        first_new = pc.sum(pictures["is_compared"], min_count=0).as_py()
        if first_new == len(pictures):  # none of the new ones could be read
            return
        candidates = shortlist(
            keypoints["code"], starts[:-1], _files(pictures), first_new, reporter
        )
        clusters = Clusters(pictures)
        pairs = _aligned(*candidates, keypoints, starts, clusters, reporter)
        _confirm(pairs, pictures, clusters, workers, reporter)
        with writer.transaction("embed") as transaction:
            clusters.save(transaction)
    if clusters.linked:
        reporter.note(
            f"Found to be copies of other images: {counted(len(clusters.linked), 'image')}; "
            "`lexiscope audit` lists them"
        )


def _files(pictures: pa.Table) -> Positions:
    """A series counts as one file: its slices are alike, but no copies, and share their group."""
    names = (pictures[name] for name in ("dataset", "group_id", "volume"))
    files = pc.coalesce(pc.binary_join_element_wise(*names, "\n"), pictures["content_hash"])
    return np.asarray(files.combine_chunks().dictionary_encode().indices)


def _find_missing_keypoints(
    writer: Writer, images: pa.Table, workers: int, reporter: Reporter
) -> None:
    """Keypoints are missing after an upgrade, an import or a repair."""
    rows = images.filter(~pc.field("image_key").isin(keys_with_keypoints(writer.snapshot)))
    keys, firsts = np.unique(rows["image_key"].to_numpy(), return_index=True)
    with reporter.progress("Finding keypoints", len(keys)) as advance:
        outcomes = decode_all(tasks_of(rows.take(firsts)), Request("keypoints"), workers)
        faults = save_outcomes(
            writer, KEYPOINTS, outcomes, lambda _, found: {"keypoints": found.keypoints}, advance
        )
    if faults:
        reporter.note(
            f"Not searched for copies: {counted(len(faults), 'image')}, such as {faults[0]}; "
            "the next run tries again"
        )


def _with_keypoints(snapshot: Snapshot, images: pa.Table) -> tuple[pa.Table, Keypoints, Positions]:
    """The distinct pictures with new ones last, all their keypoints, and where each one's start."""
    stored = read_keypoints(snapshot)
    positions = pc.index_in(images["image_key"], stored["image_key"].combine_chunks())
    # A picture whose keypoints were lost and whose file has gone still keeps its cluster.
    is_kept = pc.field("position").is_valid() | pc.field("is_compared")
    rows = images.append_column("position", positions).filter(is_kept).sort_by("position")
    rows = rows.append_column("row", [np.arange(len(rows))])
    firsts = rows.group_by(["content_hash", "frame"]).aggregate([("row", "min")])["row_min"]
    rows = rows.take(firsts).sort_by([("is_compared", "descending"), ("image_key", "ascending")])
    packed = stored["keypoints"].cast(pa.large_binary()).combine_chunks()
    del stored
    packed = packed.take(rows["position"].combine_chunks())
    _, offsets, values = packed.buffers()
    starts = np.frombuffer(offsets, np.int64, len(rows) + 1) // KEYPOINT.itemsize
    return rows, np.frombuffer(values, KEYPOINT, starts[-1]), starts


def _aligned(
    new: Positions,
    earlier: Positions,
    keypoints: Keypoints,
    starts: Positions,
    clusters: Clusters,
    reporter: Reporter,
) -> list[_Pair]:
    """The pairs to compare. A picture that was only saved again is linked at once."""
    resaved = set()
    for position, other in zip(new.tolist(), earlier.tolist(), strict=True):
        ours, theirs = (keypoints[starts[at] : starts[at + 1]] for at in (position, other))
        is_same = len(ours) >= _SURE_MATCHES and ours.tobytes() == theirs.tobytes()
        if is_same and position not in resaved:
            clusters.link(position, other)
            resaved.add(position)
    candidates = np.column_stack([new, earlier])[~np.isin(new, list(resaved))]

    def align_batch(batch: Positions) -> list[_Pair]:
        counts = starts[batch + 1] - starts[batch]
        steps = np.minimum(np.arange(max(counts.max(), 2)), counts[..., None] - 1)
        rows = keypoints[starts[batch][..., None] + steps]
        found = zip(batch.tolist(), align(rows[:, 0], rows[:, 1], counts[:, 0]), strict=True)
        return [_Pair(ours, theirs, alignment) for (ours, theirs), alignment in found if alignment]

    pairs: list[_Pair] = []
    batches = [
        candidates[at : at + _BATCH_ALIGNED] for at in range(0, len(candidates), _BATCH_ALIGNED)
    ]
    with reporter.progress("Aligning similar images", len(candidates)) as advance:
        aligned = in_parallel(partial(align_batch, batch) for batch in batches)
        for batch, found in zip(batches, aligned, strict=True):
            pairs += found
            advance(len(batch))
    pairs.sort(key=lambda pair: (pair.new, -pair.alignment.matches))
    by_picture = groupby(pairs, key=lambda pair: pair.new)
    return [pair for _, found in by_picture for pair in islice(found, _MAX_COMPARED)]


def _confirm(
    pairs: list[_Pair], pictures: pa.Table, clusters: Clusters, workers: int, reporter: Reporter
) -> None:
    batches = [pairs[at : at + _BATCH_COMPARED] for at in range(0, len(pairs), _BATCH_COMPARED)]
    needed = [sorted({at for pair in batch for at in pair[:2]}) for batch in batches]
    tasks = (task for positions in needed for task in tasks_of(pictures.take(positions)))
    unread = set()
    with (
        reporter.progress("Comparing similar images", len(pairs)) as advance,
        closing(decode_all(tasks, Request("grey"), workers)) as outcomes,
        threadpool_limits(1, "blas"),  # the products are too small to share out
    ):
        for batch, positions in zip(batches, needed, strict=True):
            greys = {}
            for position, (task, outcome) in zip(positions, outcomes, strict=False):
                if isinstance(outcome, ImageFault):
                    unread.add(task.image_input.path)
                else:
                    greys[position] = Image.fromarray(outcome.pixels)
            apart = [pair for pair in batch if not clusters.are_joined(pair.new, pair.earlier)]
            verdicts = in_parallel(partial(_compare, pair, greys) for pair in apart)
            for (new, earlier, _), (is_copy, correlation) in zip(apart, verdicts, strict=True):
                if is_copy and not clusters.are_joined(new, earlier):
                    clusters.link(new, earlier, correlation)
            advance(len(batch))
    if unread:
        reporter.note(
            f"Cannot read {counted(len(unread), 'image')} now, such as {min(unread)}; only nearly "
            "identical copies of them could be found"
        )


def _compare(pair: _Pair, greys: dict[int, Image.Image]) -> tuple[bool, float | None]:
    """Whether it is a copy, and the correlation if both files could be read."""
    if pair.new not in greys or pair.earlier not in greys:
        return pair.alignment.matches >= _SURE_MATCHES, None
    correlation = copy_correlation(greys[pair.new], greys[pair.earlier], pair.alignment)
    return bool(correlation), correlation
