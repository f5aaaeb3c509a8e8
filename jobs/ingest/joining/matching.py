"""Finding a dataset's images by the ids or file names that another file uses."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher, file_id, without_ending
from lexiscope.store.common.names import USUAL_SPLITS, split_name
from lexiscope.store.common.reporting import Reporter, counted


class ImageFinder:
    def __init__(self, rows: list[Row], reporter: Reporter) -> None:
        # A file's id stands for each of its frames.
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        for row in rows:
            for name in {row["image_id"], file_id(row)}:
                self._rows[name].append(row)
        self._ids = IdMatcher(self._rows, image_endings())
        self._reporter = reporter

    @cached_property
    def _by_path(self) -> tuple[IdMatcher, dict[str, list[str]]]:
        ids = defaultdict(list)
        for image_id, (row, *_) in self._rows.items():
            if image_id == file_id(row):
                ids[row["path"]].append(image_id)
        return IdMatcher(ids, image_endings()), ids

    def _find(self, written: str, where: str) -> str | None:
        image_id = self._ids.find(written, where)
        if image_id is None and without_ending(written, image_endings()) != written:
            paths, ids = self._by_path
            sharing = ids.get(paths.find(written, where) or "", [])
            image_id = sharing[0] if len(sharing) == 1 else None
        if image_id is None or image_id == written:
            return image_id
        # A source that is one split's folder has ids without it, and names may recur in another.
        named = set(map(split_name, re.split(r"[/\\]", written)[:-1])) & set(USUAL_SPLITS)
        row = self._rows[image_id][0]
        splits = {row["split"], *map(split_name, row["path"].split("/"))}
        return image_id if not named or named & splits or not splits & set(USUAL_SPLITS) else None

    def match(self, path: Path | str, written_ids: list[str], kind: str) -> dict[str, list[Row]]:
        """The rows for each written id. An id that matches no image is reported."""
        found = {written: self._find(written, str(path)) for written in written_ids}
        unmatched = [written for written, image_id in found.items() if image_id is None]
        if len(unmatched) == len(found):
            example = min(self._rows)
            raise LexiscopeError(
                f"no id in {path} matches an image; it has ids such as {listing(unmatched[:3])}, "
                f"but the source has ids such as {example!r}"
            )
        if unmatched:
            some = f"{counted(len(unmatched), kind)}: {listing(unmatched)}"
            self._reporter.note(f"{Path(path).name}: no image for {some}")
        return {written: self._rows[image_id] for written, image_id in found.items() if image_id}
