"""One model's rows in `failures`, as a run changes them."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

import pyarrow as pa

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.store import VERSION
from lexiscope.store.catalogue import read_failures
from lexiscope.store.common import clock
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import FAILURES

# A bad file is tried again when this changes, because a later release may be able to read it.
_DECODER = f"lexiscope {VERSION}, pillow {version('pillow')}, pydicom {version('pydicom')}"


class ImageRow(NamedTuple):
    """An image of the catalogue. Its failure counts only while all four fields stay the same."""

    dataset: str
    image_id: str
    path: str
    image_key: int | None


class ModelFailures:
    def __init__(self, snapshot: Snapshot, model: str) -> None:
        self._earlier: dict[ImageRow, dict[str, Any]] = {
            ImageRow(*(row[name] for name in ImageRow._fields)): row
            for row in read_failures(snapshot, model).to_pylist()
        }
        self._current: dict[ImageRow, dict[str, Any]] = {}
        self._carried: dict[int | None, list[ImageRow]] = {}
        self._saved = self._earlier
        self.new: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self._current)

    def earlier_ids(self) -> list[str]:
        return [row.image_id for row in self._earlier]

    def carry_over(self, row: ImageRow) -> bool:
        """Keep the failure of a row that still has no vector. Return whether it had one."""
        if row in self._earlier:
            self._current[row] = self._earlier[row]
            self._carried.setdefault(row.image_key, []).append(row)
        return row in self._earlier

    def is_final(self, row: ImageRow) -> bool:
        """Whether the image would fail again, so that it need not be tried."""
        failure = self._earlier.get(row)
        return failure is not None and not failure["passing"] and failure["decoder"] == _DECODER

    def record(self, row: ImageRow, fault: ImageFault) -> None:
        earlier = self._earlier.get(row)
        failure = row._asdict() | {
            "reason": fault.reason,
            "passing": fault.transient,
            "decoder": _DECODER,
            "failed_at": earlier["failed_at"] if earlier else clock.now(),
        }
        self._current[row] = failure
        if not earlier:
            self.new.append(failure)

    def clear(self, keys: Iterable[int]) -> None:
        """Forget the earlier failures of images that have now been embedded."""
        for key in keys:
            for row in self._carried.pop(key, ()):
                self._current.pop(row, None)

    def unsaved(self) -> pa.Table | None:
        """The whole table, if it has changed since this was last asked."""
        if self._current == self._saved:
            return None
        self._saved = dict(self._current)
        return FAILURES.from_rows(list(self._saved.values()))
