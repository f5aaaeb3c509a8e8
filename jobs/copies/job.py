"""Comparing a store's new pictures with all its others, and recording which are copies."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image
from threadpoolctl import threadpool_limits

from lexiscope.jobs.catalogue import iterate
from lexiscope.jobs.copies.alignment import Alignment, align, copy_correlation
from lexiscope.jobs.copies.keypoints import KEYPOINT, Keypoints
from lexiscope.jobs.copies.shortlist import Places, shortlist
from lexiscope.jobs.decoding.inputs import INPUT_COLUMNS, ImageFault, ImageInput
from lexiscope.jobs.decoding.pool import DecodeTask, describe_all, grey_all
from lexiscope.jobs.runs import Run
from lexiscope.store.copies import with_copies
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import COPIES, IMAGE_VECTORS, IMAGES, KEYPOINTS, NO_FILE
from lexiscope.store.writer import Transaction, Writer

_COLUMNS = ["content_hash", "image_key", "input_hash", "fingerprint", *INPUT_COLUMNS]
_KEYPOINTS_PER_COMMIT = 8192
# Each slice of a series aligns with several others, and comparing pixels takes far longer.
_MAX_COMPARED = 3
_BATCH_PAIRS = 256
# Where a file has gone, so many agreeing keypoints stand in for its pixels.
_SURE_MATCHES = 40

# Two places in the table of pictures, and their correlation.
_Link = tuple[int, int, float | None]


class _Pair(NamedTuple):
    """Places in the table of pictures."""

    new: int
    earlier: int
    alignment: Alignment


def find_copies(writer: Writer, workers: int, run: Run, reporter: Reporter) -> None:
    """It needs no model, and is done once for all of them."""
    images = writer.snapshot.read(IMAGES, columns=_COLUMNS)
    embedded = writer.snapshot.read(IMAGE_VECTORS, columns=["image_key"])[0].combine_chunks()
    images = images.filter(pc.field("fingerprint") != NO_FILE)
    images = with_copies(writer.snapshot, images)
    images = images.filter(pc.field("is_compared") | pc.field("image_key").isin(embedded))
    if pc.all(images["is_compared"], min_count=0).as_py():
        return
    with run.stage("copies"):
        _describe_the_rest(writer, images, workers, reporter)
        pictures, keypoints, starts = _described(writer.snapshot, images)
        first_new = pc.sum(pictures["is_compared"], min_count=0).as_py()
        if first_new == len(pictures):
            return
        files = pictures["content_hash"].combine_chunks().dictionary_encode().indices.to_numpy()
        candidates = shortlist(keypoints["code"], starts[:-1], files, first_new, reporter)
        pairs = _aligned(*candidates, keypoints, starts, reporter)
        links = list(_confirmed(pairs, pictures, workers, reporter))
        with writer.transaction("embed") as transaction:
            transaction.overwrite(COPIES, _clustered(transaction, pictures, links))
    if copies := len({new for new, _, _ in links}):
        reporter.note(
            f"Found to be copies of other images: {counted(copies, 'image')}; "
            "`lexiscope audit` lists them"
        )


def _describe_the_rest(writer: Writer, images: pa.Table, workers: int, reporter: Reporter) -> None:
    """Those that got a vector and no keypoints: in an older format, or by `import-vectors`."""
    described = writer.snapshot.read(KEYPOINTS, columns=["image_key"])[0].combine_chunks()
    rows = images.filter(~pc.field("image_key").isin(described))
    rows = rows.take(np.unique(rows["image_key"].to_numpy(), return_index=True)[1])
    faults = []
    with (
        reporter.progress("Describing images", len(rows)) as advance,
        closing(describe_all(_tasks(rows), workers)) as outcomes,
    ):
        keyed = zip(rows["image_key"].to_pylist(), outcomes, strict=True)
        for _ in range(0, len(rows), _KEYPOINTS_PER_COMMIT):
            found = []
            for key, (task, outcome) in islice(keyed, _KEYPOINTS_PER_COMMIT):
                if isinstance(outcome, ImageFault):
                    faults.append(f"{task.image_input.path} ({outcome.reason})")
                else:
                    found.append({"image_key": key, "keypoints": outcome})
                advance(1)
            with writer.transaction("embed") as transaction:
                transaction.extend(KEYPOINTS, KEYPOINTS.from_rows(found))
    if faults:
        reporter.note(
            f"Not searched for copies: {counted(len(faults), 'image')}, such as {faults[0]}; "
            "the next run tries again"
        )


def _described(snapshot: Snapshot, images: pa.Table) -> tuple[pa.Table, Keypoints, Places]:
    """The pictures that have keypoints, new ones last; their keypoints; and the offsets."""
    stored = snapshot.read(KEYPOINTS)
    places = pc.index_in(images["image_key"], stored["image_key"].combine_chunks())
    rows = images.append_column("place", places).filter(places.is_valid())
    rows = rows.append_column("row", [np.arange(len(rows))])
    firsts = rows.group_by(["content_hash", "frame"]).aggregate([("row", "min")])["row_min"]
    rows = rows.take(firsts).sort_by([("is_compared", "descending"), ("image_key", "ascending")])
    packed = stored["keypoints"].cast(pa.large_binary()).combine_chunks()
    del stored
    packed = packed.take(rows["place"].combine_chunks())
    _, offsets, values = packed.buffers()
    starts = np.frombuffer(offsets, np.int64, len(rows) + 1) // KEYPOINT.itemsize
    return rows, np.frombuffer(values, KEYPOINT, starts[-1]), starts


def _aligned(
    new: Places, earlier: Places, keypoints: Keypoints, starts: Places, reporter: Reporter
) -> list[_Pair]:
    pairs: list[_Pair] = []
    with reporter.progress("Aligning like images", len(new)) as advance:
        for _, candidates in groupby(
            zip(new.tolist(), earlier.tolist(), strict=True), itemgetter(0)
        ):
            own = []
            for pair in candidates:
                if alignment := align(*(keypoints[starts[at] : starts[at + 1]] for at in pair)):
                    own.append(_Pair(*pair, alignment))
                advance(1)
            pairs += sorted(own, key=lambda one: -one.alignment.matches)[:_MAX_COMPARED]
    return pairs


def _confirmed(
    pairs: list[_Pair], pictures: pa.Table, workers: int, reporter: Reporter
) -> Iterator[_Link]:
    batches = [pairs[at : at + _BATCH_PAIRS] for at in range(0, len(pairs), _BATCH_PAIRS)]
    needed = [sorted({at for pair in batch for at in pair[:2]}) for batch in batches]
    tasks = (task for places in needed for task in _tasks(pictures.take(places)))
    unread = set()
    with (
        reporter.progress("Comparing like images", len(pairs)) as advance,
        closing(grey_all(tasks, workers)) as outcomes,
        threadpool_limits(1, "blas"),  # the products are too small to share out
    ):
        for batch, places in zip(batches, needed, strict=True):
            greys = {}
            for place, (task, outcome) in zip(places, outcomes, strict=False):
                if isinstance(outcome, ImageFault):
                    unread.add(task.image_input.path)
                else:
                    greys[place] = Image.fromarray(outcome)
            for new, earlier, alignment in batch:
                if new in greys and earlier in greys:
                    if correlation := copy_correlation(greys[new], greys[earlier], alignment):
                        yield new, earlier, correlation
                elif alignment.matches >= _SURE_MATCHES:
                    yield new, earlier, None
            advance(len(batch))
    if unread:
        reporter.note(
            f"Only close copies were looked for of {counted(len(unread), 'image')} that cannot be "
            f"read now, such as {min(unread)}"
        )


def _clustered(transaction: Transaction, pictures: pa.Table, links: list[_Link]) -> pa.Table:
    """The table `copies`. A picture that has left the catalogue is new again if it returns."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most nights need none

    hashes, numbers, correlations = (
        pictures[name].to_pylist() for name in ("content_hash", "cluster", "correlation")
    )
    # Its members are files, and the numbers of the clusters that there already are.
    clusters = DisjointSet()
    ties = [
        (own, number) for own, number in zip(hashes, numbers, strict=True) if number is not None
    ]
    for tie in ties + [(hashes[new], hashes[earlier]) for new, earlier, _ in links]:
        for member in tie:
            clusters.add(member)
        clusters.merge(*tie)
    for *places, correlation in links:
        for place in places:
            correlations[place] = max(
                filter(None, [correlations[place], correlation]), default=None
            )
    number_of: dict[str | int, int] = {}
    for members in clusters.subsets():
        known = [member for member in members if isinstance(member, int)]
        number_of |= dict.fromkeys(members, min(known or transaction.take("cluster", 1)))
    columns = [hashes, pictures["frame"], list(map(number_of.get, hashes)), correlations]
    return pa.table(columns, schema=COPIES.schema)


def _tasks(rows: pa.Table) -> Iterator[DecodeTask]:
    for input_hash, *fields in iterate(rows, ["input_hash", *INPUT_COLUMNS]):
        yield DecodeTask(ImageInput(*fields), input_hash)
