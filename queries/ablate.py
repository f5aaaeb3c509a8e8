"""Running an ablation, as a stream of rows that need never all be in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from lexiscope.queries.ablation.designs import Block, Design, make_design
from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.ablation.scoring import Scorer, scorers
from lexiscope.queries.ablation.summary import effects_table, summarise
from lexiscope.queries.classify.options import Sets, SplitOptions, StudyOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.queries.data.result_rows import list_column, with_constants
from lexiscope.queries.stats.metrics import NO_CLASS
from lexiscope.store.common.options import Model, Pool
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.common.threads import in_parallel
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True)
class AblateOptions(AblationOptions, SplitOptions):
    set: Sets
    _: KW_ONLY
    pool: Pool = False
    model: Model = None


def ablate(snapshot: Snapshot, options: AblateOptions, reporter: Reporter) -> pa.RecordBatchReader:
    """Score many subsets of a set's descriptors, to see which descriptors matter.

    At 0 shots and with all shots there is only one run, as nothing is drawn.

    A million subsets of 20 descriptors take about 1 GB as one table. In Python, stream_ablation
    takes the same options and scores the subsets as they are read.

    Returns
    -------
    subset, run, size, members, member_classes
        There is one row for each subset in each draw.
    class, descriptor
        The descriptor that was left out, used alone or added last, where the design has one.
    train_auc, test_auc, set_train_auc, set_test_auc
        The AUCs of the subset, and those of the whole set.

    Examples
    --------
    >>> subsets = store.ablate("chest", "chest-xray", design="subsets", sizes=5, subsets=100)
    >>> len(subsets)
    100
    """
    options.check_draws([options.shots])
    study_options = StudyOptions.taken_from(options)
    datasets = open_datasets(snapshot, study_options)
    # At zero shots nothing is fitted, so the training split only adds a column of AUCs.
    unusable = options.tests_on_training_split or datasets.lack_default_training_split(options)
    train = not unusable or options.shots != 0 or options.design == "forward"
    studies = load_studies(datasets, study_options, train=train, test=True, reporter=reporter)
    rows = ablate_studies(studies, options, reporter)
    return effects_table(summarise(rows)).to_reader() if options.effects else rows


def ablate_studies(
    studies: Iterable[Study], options: AblationOptions, reporter: Reporter
) -> pa.RecordBatchReader:
    plans = []
    for study in studies:
        study.check_shots(options.shots, options.runs)
        plans.append((study, make_design(study, options)))
    batches = (
        batch
        for study, design in plans
        for rows in _rows(study, design, options, reporter)
        for batch in rows.to_batches()
    )
    first = next(batches)
    return pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))


def _rows(
    study: Study, design: Design, options: AblationOptions, reporter: Reporter
) -> Iterator[pa.Table]:
    shots, runs = options.shots, options.runs
    provenance = study.provenance(shots, trains=True)
    for name in ("phrases", "background_images", "cutoff_rule"):
        del provenance[name]
    about = {"set_name": study.task.name, "design": options.design, "shots": str(shots)}
    about["classes_from"] = "set" if study.task.descriptors_have_classes else "draw"
    whole_set = np.arange(study.task.size)[None]
    others = None if design.task is study.task else scorers(study, design.task, shots, runs)
    activity = f"Ablating {study.task.name} ({options.design})"
    with reporter.progress(activity, design.count * runs) as advance:
        for run, real in enumerate(scorers(study, study.task, shots, runs), start=1):
            train, test = real.aucs(whole_set, real.train, real.test)
            constants = {
                "set_train_auc": None if train is None else train.item(),
                "set_test_auc": None if test is None else test.item(),
                "run": run,
            }
            scorer = next(others) if others else real
            score = partial(_scored, scorer, pa.array(design.task.descriptors))
            done = 0
            for rows in in_parallel(partial(score, block) for block in design.blocks(scorer)):
                numbered = rows.add_column(0, "subset", [np.arange(len(rows)) + done + 1])
                done += len(rows)
                advance(len(rows))
                yield with_constants(numbered, constants | about | provenance)


def _scored(scorer: Scorer, texts: pa.Array, make: Callable[[], Block]) -> pa.Table:
    block = make()
    count, size = block.members.shape
    train, test = scorer.aucs(block.members, scorer.train, scorer.test)
    labels = scorer.descriptor_labels
    classes = pa.array(scorer.task.classes).take(pa.array(labels, mask=labels == NO_CLASS))
    members, sizes = block.members.ravel(), np.full(count, size)
    no_text, no_auc = pa.nulls(count, pa.string()), pa.nulls(count, pa.float64())
    return pa.table(
        {
            "size": sizes,
            "class": no_text if block.varied is None else classes.take(block.varied),
            "descriptor": no_text if block.varied is None else texts.take(block.varied),
            "members": list_column(texts.take(members), sizes),
            "member_classes": list_column(classes.take(members), sizes),
            "train_auc": no_auc if train is None else train,
            "test_auc": no_auc if test is None else test,
        }
    )
