"""Finding copies among a store's pictures: keypoints, then a shortlist, then alignment."""

from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image
from threadpoolctl import threadpool_limits

from lexiscope.jobs.images.copies.alignment import Alignment, align, copy_correlation
from lexiscope.jobs.images.copies.keypoints import KEYPOINT, MAX_KEYPOINTS, Keypoints
from lexiscope.jobs.images.copies.shortlist import Positions, best_of_each, shortlist
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import TASK_COLUMNS, iterate, save_outcomes, tasks_of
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

_FILE_COLUMNS = ["dataset", "group_id", "volume", "fingerprint"]
_COLUMNS = [*_FILE_COLUMNS, "content_hash", *TASK_COLUMNS]
# Each slice of a series aligns with several others, and comparing pixels takes far longer.
_MAX_COMPARED = 3
_BATCH_ALIGNED, _BATCH_COMPARED = 64, 256  # pairs
# This many agreeing keypoints prove a copy, if they are identical or a file has gone.
_SURE_MATCHES = 40
# Two positions in the table of pictures, and the fields of their `Alignment`.
_PAIR = np.dtype(
    [("new", "i8"), ("earlier", "i8"), ("scale", "f8", 2), ("shift", "f8", 2), ("matches", "i8")]
)
_Pairs = NDArray[np.void]


class Clusters:
    """Files that are copies of one another. Pictures are given as rows of `pictures`."""

    def __init__(self, pictures: pa.Table) -> None:
        self._frames = pictures["frame"]
        self._files = pictures["content_hash"].to_pylist()
        self._correlations = pictures["correlation"].to_pylist()
        # Each member's cluster. Members are files, and the numbers of the stored clusters.
        # SciPy has such a class, but importing it would keep a GPU waiting for a second.
        self._sets: dict[str | int, set[str | int]] = {}
        self.linked: set[int] = set()
        for file, number in zip(self._files, pictures["cluster"].to_pylist(), strict=True):
            if number is not None:
                self._merge(file, number)

    def are_joined(self, first: int, second: int) -> bool:
        return self._files[second] in self._sets.get(self._files[first], ())

    def link(self, new: int, earlier: int, correlation: float | None = None) -> None:
        self._merge(self._files[new], self._files[earlier])
        self.linked.add(new)
        for position in (new, earlier) if correlation else ():
            self._correlations[position] = max(self._correlations[position] or 0, correlation or 0)

    def save(self, transaction: Transaction) -> None:
        """A picture that left the catalogue loses its row, and is compared again if it returns."""
        numbers: dict[str | int, int] = {}
        for member, members in self._sets.items():
            if member in numbers:
                continue
            stored = [member for member in members if isinstance(member, int)]
            numbers |= dict.fromkeys(members, min(stored or transaction.take("cluster", 1)))
        clusters = list(map(numbers.get, self._files))
        columns = [self._files, self._frames, clusters, self._correlations]
        transaction.overwrite(COPIES, pa.table(columns, schema=COPIES.schema))

    def _merge(self, *members: str | int) -> None:
        small, large = sorted((self._sets.setdefault(one, {one}) for one in members), key=len)
        if small is not large:
            large |= small
            self._sets.update(dict.fromkeys(small, large))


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
        pictures = _distinct_pictures(writer.snapshot, images)
        del images  # the keypoints need the room
        first_new = pc.sum(pictures["is_compared"], min_count=0).as_py()
        if first_new == len(pictures):  # none of the new ones could be read
            return
        files, pictures = _files(pictures), pictures.drop_columns(_FILE_COLUMNS)
        keypoints, counts = _keypoints_of(writer.snapshot, pictures)
        candidates = shortlist(keypoints["code"], counts, files, first_new, reporter)
        clusters = Clusters(pictures)
        pairs = _aligned(*candidates, keypoints, counts, clusters, reporter)
        del keypoints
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


def _distinct_pictures(snapshot: Snapshot, images: pa.Table) -> pa.Table:
    """One row for each, with the new ones last."""
    positions = pc.index_in(images["image_key"], keys_with_keypoints(snapshot))
    # A picture whose keypoints were lost and whose file has gone still keeps its cluster.
    is_kept = pc.field("position").is_valid() | pc.field("is_compared")
    rows = images.select(["content_hash", "frame", "is_compared", "image_key"])
    rows = rows.append_column("source_row", [np.arange(len(rows))])
    rows = rows.append_column("position", positions).filter(is_kept).sort_by("position")
    rows = rows.append_column("row", [np.arange(len(rows))])
    firsts = rows.group_by(["content_hash", "frame"]).aggregate([("row", "min")])["row_min"]
    rows = rows.take(firsts).sort_by([("is_compared", "descending"), ("image_key", "ascending")])
    return images.take(rows["source_row"]).combine_chunks()


def _keypoints_of(snapshot: Snapshot, pictures: pa.Table) -> tuple[Keypoints, Positions]:
    """A row for each picture, and how many keypoints it begins with."""
    pa.default_memory_pool().release_unused()
    keypoints = np.zeros((len(pictures), MAX_KEYPOINTS), KEYPOINT)
    rows, lengths = keypoints.view(np.uint8), np.zeros(len(pictures), np.int64)
    keys = pictures["image_key"].to_numpy()
    positions = np.full(keys.max() + 1, -1)
    positions[keys] = np.arange(len(keys))
    for stored in read_keypoints(snapshot):
        for key, packed in iterate(stored, KEYPOINTS.schema.names):
            if key < len(positions) and (at := positions[key]) >= 0:
                rows[at, : len(packed)], lengths[at] = memoryview(packed), len(packed)
    return keypoints, lengths // KEYPOINT.itemsize


def _aligned(
    new: Positions,
    earlier: Positions,
    keypoints: Keypoints,
    counts: Positions,
    clusters: Clusters,
    reporter: Reporter,
) -> _Pairs:
    """The pairs to compare. A picture that was only saved again is linked at once."""
    resaved = set()
    first_codes = keypoints["code"][:, 0]
    may_be_same = (counts[new] >= _SURE_MATCHES) & (first_codes[new] == first_codes[earlier])
    for position, other in zip(
        new[may_be_same].tolist(), earlier[may_be_same].tolist(), strict=True
    ):
        if keypoints[position].tobytes() == keypoints[other].tobytes() and position not in resaved:
            clusters.link(position, other)
            resaved.add(position)
    candidates = np.column_stack([new, earlier])[~np.isin(new, list(resaved))]

    def align_batch(batch: Positions) -> _Pairs:
        lengths = counts[batch]
        steps = np.minimum(np.arange(max(lengths.max(), 2)), lengths[..., None] - 1)
        rows = keypoints[batch[..., None], steps]
        found = zip(batch.tolist(), align(rows[:, 0], rows[:, 1], lengths[:, 0]), strict=True)
        return np.array([(*pair, *alignment) for pair, alignment in found if alignment], _PAIR)

    parts = [np.empty(0, _PAIR)]
    batches = [
        candidates[at : at + _BATCH_ALIGNED] for at in range(0, len(candidates), _BATCH_ALIGNED)
    ]
    with reporter.progress("Aligning similar images", len(candidates)) as advance:
        aligned = in_parallel(partial(align_batch, batch) for batch in batches)
        for batch, found in zip(batches, aligned, strict=True):
            parts.append(found)
            advance(len(batch))
    pairs = np.concatenate(parts)
    return pairs[best_of_each(pairs["new"], pairs["matches"], _MAX_COMPARED)]


def _confirm(
    pairs: _Pairs, pictures: pa.Table, clusters: Clusters, workers: int, reporter: Reporter
) -> None:
    batches = [pairs[at : at + _BATCH_COMPARED] for at in range(0, len(pairs), _BATCH_COMPARED)]
    needed = [np.union1d(batch["new"], batch["earlier"]) for batch in batches]
    tasks = (task for positions in needed for task in tasks_of(pictures.take(positions)))
    unread = set()
    with (
        reporter.progress("Comparing similar images", len(pairs)) as advance,
        closing(decode_all(tasks, Request("grey"), workers)) as outcomes,
        threadpool_limits(1, "blas"),  # the products are too small to share out
    ):
        for batch, positions in zip(batches, needed, strict=True):
            greys = {}
            for position, (task, outcome) in zip(positions.tolist(), outcomes, strict=False):
                if isinstance(outcome, ImageFault):
                    unread.add(task.image_input.path)
                else:
                    greys[position] = Image.fromarray(outcome.pixels)
            apart = [pair for pair in batch.tolist() if not clusters.are_joined(*pair[:2])]
            verdicts = in_parallel(
                partial(_compare, greys.get(new), greys.get(earlier), Alignment(*fields))
                for new, earlier, *fields in apart
            )
            for (new, earlier, *_), (is_copy, correlation) in zip(apart, verdicts, strict=True):
                if is_copy and not clusters.are_joined(new, earlier):
                    clusters.link(new, earlier, correlation)
            advance(len(batch))
    if unread:
        reporter.note(
            f"Cannot read {counted(len(unread), 'image')} now, such as {min(unread)}; only nearly "
            "identical copies of them could be found"
        )


def _compare(
    new: Image.Image | None, earlier: Image.Image | None, alignment: Alignment
) -> tuple[bool, float | None]:
    """Whether it is a copy, and the correlation if both files could be read."""
    if new is None or earlier is None:
        return alignment.matches >= _SURE_MATCHES, None
    correlation = copy_correlation(new, earlier, alignment)
    return bool(correlation), correlation
