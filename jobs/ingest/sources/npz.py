"""An `.npz` file as a source, with MedMNIST's arrays: `train_images`, `train_labels` and so on."""

import io
from typing import IO

import numpy as np

from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault
from lexiscope.jobs.images.formats.npy import count_frames
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import cell_text
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.containers import MAX_FILE_BYTES, MAX_MEMBERS
from lexiscope.jobs.io.containers.npz import ArrayStream, array_names
from lexiscope.store.common.errors import LexiscopeError, listing


def _list_npz(source: str, _: SourceOptions, headers: Headers) -> Listing:
    try:
        with paths.open_file(source) as stream:
            return _list_arrays(source, stream, headers)
    except (OSError, ImageFault) as error:
        raise LexiscopeError(f"cannot read {source}: {error}") from error


def _list_arrays(source: str, stream: IO[bytes], headers: Headers) -> Listing:
    names = array_names(stream)
    prefixes = sorted(name.removesuffix("images") for name in names if name.endswith("images"))
    if not prefixes:
        raise OSError(f"it needs arrays such as train_images, but has only: {listing(names)}")
    entries, notes = [], set()
    for prefix in prefixes:
        images = ArrayStream(stream, f"{prefix}images")
        frames, count = count_frames(images.shape[1:]), images.shape[0]
        if count * frames > MAX_MEMBERS or frames > MAX_FRAMES:
            raise OSError(
                f"{prefix}images is over the limit of {MAX_MEMBERS:,} images, or of "
                f"{MAX_FRAMES:,} frames in each"
            )
        labels = _labels(stream, f"{prefix}labels", count) if f"{prefix}labels" in names else None
        masks = f"{prefix}masks" if f"{prefix}masks" in names else None
        for index in range(count):
            # Padded, so that the order of the ids is the order in which the file reads fastest.
            image_id = f"{prefix}images/{index:07d}"
            classes = labels[index] if labels else []
            if len(classes) > 1:
                notes.add("Each image has several labels, so they are stored in metadata['labels']")
            entries.append(
                Entry(
                    image_id,
                    f"{source}/{image_id}",
                    masks=(f"{source}/{masks}/{index:07d}",) if masks else (),
                    label=classes[0] if len(classes) == 1 else None,
                    split=prefix.rstrip("_-") or None,
                    metadata={"labels": ",".join(classes)} if len(classes) > 1 else {},
                )
            )
            headers.assume(entries[-1].path, frames)
    used = {prefix + kind for prefix in prefixes for kind in ("images", "labels", "masks")}
    if unused := [name for name in names if name not in used]:
        notes.add(f"Skipped these arrays: {listing(unused)}")
    return Listing(entries, sorted(notes))


def _labels(stream: IO[bytes], name: str, count: int) -> list[list[str]]:
    array = ArrayStream(stream, name)
    if array.shape[:1] != (count,) or len(array.shape) > 2:
        raise OSError(f"{name} has the shape {array.shape}, but there are {count:,} images")
    if count * array.item_bytes > MAX_FILE_BYTES:
        raise OSError(f"{name} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    values = np.load(io.BytesIO(array.whole()), allow_pickle=False)
    values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
    return [list(map(cell_text, row)) for row in np.atleast_2d(values.T).T.tolist()]


SOURCE = SourceKind(name="a NumPy archive", list_images=_list_npz, endings=[".npz"])
