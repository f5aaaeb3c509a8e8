"""The ablations that a report shows."""

import pyarrow.compute as pc

from lexiscope.queries.ablation.ablate import ablate_studies
from lexiscope.queries.ablation.digest import Digest, digests
from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.draws import Shots
from lexiscope.queries.study import Study
from lexiscope.store.common.names import CONTROL_SET
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.tables import DESCRIPTORS
from lexiscope.store.vectors import TEXT_AXIS

_SIZES = (2, 5, 10, 20, 30)
_MOST_TO_LEAVE_OUT = 1000  # its time grows with the square of the set's size


def reported_ablations(study: Study, reporter: Reporter) -> dict[str, Digest]:
    """By design; fitted on the whole training split or, with none, at zero shots."""
    shots: Shots = "all" if len(study.train) else 0
    total = len(study.task.sides)
    sizes = [size for size in _SIZES if len(study.task.classes) <= size < total]
    wanted = [AblationOptions("single", shots)]
    if 1 < total <= _MOST_TO_LEAVE_OUT:
        wanted.append(AblationOptions("leave-one-out", shots))
    if sizes:
        wanted.append(AblationOptions("subsets", shots, sizes=sizes))
    if len(study.train):
        wanted.append(AblationOptions("forward", shots))
    if total <= embedded_size(study, CONTROL_SET):
        wanted.append(AblationOptions("control", shots))
    else:
        reporter.note(
            f"Left out the control of {study.task.name}: it needs an embedded set "
            f"{CONTROL_SET!r} at least as large, such as builtin:{CONTROL_SET}"
        )
    return {own.design: digests(ablate_studies([study], own, reporter))[0] for own in wanted}


def embedded_size(study: Study, name: str) -> int:
    """0 for a set that is absent, or awaits `embed`."""
    keys = study.snapshot.read(DESCRIPTORS).filter(pc.field("set_name") == name)["text_key"]
    distinct = set(keys.to_pylist())
    embedded = TEXT_AXIS.embedded_keys(study.snapshot, study.model.model)
    return len(distinct) if distinct.issubset(embedded.tolist()) else 0
