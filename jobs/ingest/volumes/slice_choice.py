"""Which slices become images, and whether their masks crop them.

Where only some slices are cropped, the model can see which ones had a mask. So slices are either
all whole or all cropped, unless there are no labels to give away.
"""

from collections import Counter, defaultdict

from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.volumes.cases import is_nifti
from lexiscope.jobs.ingest.volumes.measurements import Measurements
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.reporting import counted


def choose_slices(
    rows: list[Entry],
    volumes: list[list[Entry]],
    options: SourceOptions,
    headers: Headers,
    measurements: Measurements,
) -> list[Entry]:
    choice, reporter = options.slices, headers.reporter
    stacks = _stacks(volumes + (_other_stacks(rows) if choice else []))
    if choice and not stacks:
        raise UsageError(
            "--slices is for volumes and files of several frames, and this source has none; give "
            '--slices ""',
            fix={"slices": ""},
        )
    areas = _marked_areas(stacks, measurements)
    slices = [row for stack in stacks for row in stack]
    if any(area == 0 for area in areas.values()) or choice not in (None, "", "all"):
        headers.read_again_next_time()  # some files will be in no row of the catalogue
    for row in slices:
        if areas.get(row) == 0:
            row.masks, row.margin, row.pad = (), 0, options.pad or None
    if choice in ("masked", "largest"):
        return _with_masks(rows, stacks, areas, choice, headers)
    if not choice and _may_crop(slices):
        return rows
    whole = [row for row in slices if row.masks]
    for row in whole:
        row.margin, row.pad = None, options.pad or None
    if whole and not choice:
        reporter.note(
            f"Masks mark {counted(len(whole), 'slice')} but crop none, as a crop would show which "
            "slices have one; to keep and crop only those, give --slices masked or largest"
        )
    if choice != "middle":
        return rows
    left_out = set()
    for stack in stacks:
        numbers = sorted(set(map(_number, stack)))
        left_out |= {row for row in stack if _number(row) != numbers[len(numbers) // 2]}
    reporter.note(f"Slices: the middle one of each volume, leaving out {len(left_out):,}")
    return [row for row in rows if row not in left_out]


def _other_stacks(rows: list[Entry]) -> list[list[Entry]]:
    """Such as a TIFF stack or an ultrasound clip."""
    files = defaultdict(list)
    for row in rows:
        if row.frame and not row.volume and not row.vector_hash:
            files[row.path].append(row)
    return list(files.values())


def _stacks(volumes: list[list[Entry]]) -> list[list[Entry]]:
    """A manifest may list a volume once for each lesion, and then each gets its own slices."""
    stacks = defaultdict(list)
    seen: Counter[tuple[str, int | None]] = Counter()
    for at, slices in enumerate(volumes):
        for row in slices:
            seen[row.path, row.frame] += 1
            stacks[at, seen[row.path, row.frame]].append(row)
    return list(stacks.values())


def _number(row: Entry) -> int:
    return row.slice or row.frame or 0


def _marked_areas(
    stacks: list[list[Entry]], measurements: Measurements
) -> dict[Entry, float | None]:
    """For each row that has masks. With None it stays, and fails in `embed`."""
    masked = list(filter(None, ([row for row in stack if row.masks] for stack in stacks)))
    return {
        row: area
        for stack, areas in zip(masked, measurements.marked_areas(masked), strict=True)
        for row, area in zip(stack, areas, strict=True)
    }


def _may_crop(slices: list[Entry]) -> bool:
    """Without --slices, a DICOM slice is cropped like any image where that gives nothing away."""
    if any(is_nifti(path) for row in slices for path in (row.path, *row.masks)):
        return False
    is_labelled = any(row.label or row.concepts for row in slices)
    return not is_labelled or all(row.masks for row in slices)


def _with_masks(
    rows: list[Entry],
    stacks: list[list[Entry]],
    areas: dict[Entry, float | None],
    choice: str,
    headers: Headers,
) -> list[Entry]:
    smaller, unmarked = set(), []
    for stack in stacks:
        if not (marked := [row for row in stack if row.masks]):
            unmarked.append(stack[0])
        elif choice == "largest":
            largest = min(marked, key=lambda row: (-(areas[row] or 0), _number(row)))
            smaller |= {row for row in marked if _number(row) != _number(largest)}
    if len(unmarked) == len(stacks):
        raise UsageError(
            f"--slices {choice} needs masks, and no slice of this source has one that marks "
            "anything; give --masks, or --slices all or middle",
            fix={"slices": "middle" if choice == "largest" else "all"},
        )
    kept = [row for row in rows if row.masks and row not in smaller]
    note = headers.reporter.note
    note(f"Slices: {len(kept):,} of {len(rows):,}, cropped to their masks")
    if unmarked:
        names = listing(row.file_id for row in unmarked)
        note(
            f"Left out {counted(len(unmarked), 'volume')} in which no mask marks anything: {names}"
        )
    if lost := {row.label for row in rows if row.label is not None} - {row.label for row in kept}:
        note(f"Warning: no image is left with these labels: {listing(sorted(lost))}")
    return kept
