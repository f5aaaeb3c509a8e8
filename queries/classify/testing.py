"""Measuring classifiers on test images: for everyone, for each subgroup and for each class."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from lexiscope.queries.classify.classifier import Classifier
from lexiscope.queries.classify.options import FigureOptions, TrialOptions
from lexiscope.queries.classify.prevalence import class_shares, prevalence_columns
from lexiscope.queries.classify.tally import COUNTS, Tally
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.data.columns import NO_VALUE
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.data.units import MIXED, Unit, Units, check_has_groups
from lexiscope.queries.stats.bootstrap import MIN_CASES, RECOMMENDED_CASES, Resamples, Weightings
from lexiscope.queries.stats.few_errors import Limits, Proportion, as_proportion
from lexiscope.queries.stats.figures import (
    CALIBRATION_FLOOR,
    CLINICAL_METRICS,
    METRICS,
    Figures,
    Measure,
    Outcomes,
    mean_of_known,
)
from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Floats, Indices
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import counted

MAX_SUBGROUPS = 50
GAP = "_gap"  # ends the name of a subgroup's figure less that of the other images
# Each fold's images also train the other folds' classifiers, which resampling does not see. With no
# widening, only 88% of a weak classifier's intervals held the truth.
_FOLD_STRETCH = 0.15
_VALUES_PER_BATCH = 8_000_000
_FIGURES = len(METRICS) + len(CLINICAL_METRICS)
_NO_ONE_VALUE = {NO_CLASS: NO_VALUE, MIXED: "(mixed)"}

# One run: each fold's classifier, with the scores that it gave that fold's images.
Scored = Sequence[tuple[Classifier, Floats]]
# Is shown the test images and each run, for what is no column of a result, such as a curve.
Watcher = Callable[[Cohort, Scored, Outcomes], None]


@dataclass(frozen=True)
class Trial:
    """One classifier or study at one number of shots, for one subgroup and class or for all."""

    heading: Row
    provenance: Row
    by_run: dict[str, Floats]  # NaN where a run has no such figure
    resampled: dict[str, Floats]  # each metric's mean over the runs, in each resample
    counts: Row
    least_limits: dict[str, Limits] = field(default_factory=dict)  # where resamples vary too little


class _Subgroup(NamedTuple):
    column: str | None
    name: str | None
    members: Flags  # of the units


class Testing:
    """The test images of some classes. Without `wanted`, only the five basic metrics are found."""

    def __init__(
        self,
        images: DatasetImages,
        folds: Sequence[Cohort],
        classes: list[str],
        options: TrialOptions,
        seed: int,
        unit: Unit,
        wanted: FigureOptions | None,
        watch: Watcher | None = None,
    ) -> None:
        test = Cohort.joined(folds)
        self._watch = watch and partial(watch, test)
        if unit == "group":
            check_has_groups(test.rows, images.name)
        self._unit, self._classes, self._bootstrap = unit, classes, options.bootstrap
        self._units_by_fold = [Units(fold.rows, unit) for fold in folds]
        self._units = Units(test.rows, unit)
        self._folds = np.repeat(np.arange(len(folds)), list(map(len, self._units_by_fold)))
        self._labels = self._units.labels(test.labels)
        self._cases = np.unique(test.cases[self._units.firsts], return_inverse=True)[1]
        self._resamples = Resamples(self._labels, self._cases, options.bootstrap, seed)
        self._subgroups = [_Subgroup(None, None, np.ones(len(self._units), np.bool_))]
        self._measure = Measure(len(classes))
        if wanted:
            shares = class_shares(wanted.prevalence, classes)
            self._measure = Measure(len(classes), True, wanted.per_class, shares)
            for column in dict.fromkeys(wanted.by):
                self._subgroups += self._subgroups_of(images, test, column)

    def note_limits(self, note: Callable[[str], None]) -> None:
        resamples, sizes = self._resamples, self._cases_by_class(self._subgroups[0].members)
        if absent := [name for name, size in zip(self._classes, sizes, strict=True) if not size]:
            note(
                f"No test image is {listing(absent)}, so the figures that need every class are "
                "empty; see --per-class"
            )
        if self._bootstrap and resamples.smallest_class < RECOMMENDED_CASES:
            outcome = "The intervals may be too narrow"
            if resamples.smallest_class < MIN_CASES:
                outcome = f"Left out the intervals{' that need every class' * bool(resamples)}"
            cases = counted(resamples.smallest_class, "independent test case")
            note(f"{outcome}: the smallest class has only {cases} (groups or images)")
        elif resamples and (
            small := [
                f"{column} = {name}"
                for column, name, members in self._subgroups[1:]
                if min(self._cases_by_class(members)) < RECOMMENDED_CASES
            ]
        ):
            note(
                f"With under {RECOMMENDED_CASES} cases of a class, the intervals may be too narrow "
                f"for {listing(small)}"
            )

    def trials(
        self, runs: int, scored: Iterable[Scored], heading: Row, provenance: Row
    ) -> Iterator[Trial]:
        """The first is for everyone and all classes."""
        classes = len(self._classes)
        tallies = [Tally(runs, len(self._resamples), classes) for _ in self._subgroups]
        shares, some = self._resamples.run_shares(runs), slice(0, 0)
        assumed: list[list[Floats]] = []

        def outcomes() -> Iterator[Outcomes]:
            for fitted in scored:
                said = self._outcomes(fitted)
                if self._watch:
                    self._watch(fitted, said)
                if said.probabilities is not None:
                    assumed.append([c.calibration.prevalence for c, _ in fitted if c.calibration])
                yield said

        for said in self._in_batches(outcomes()):
            some = slice(some.stop, some.stop + len(said.predicted))
            for subgroup, tally in zip(self._subgroups, tallies, strict=True):
                tally.add(some, self._figures(said, subgroup), shares[some])
                tally.count(self._labels[subgroup.members], said.predicted[:, subgroup.members])
        heading = heading | {"runs": runs}
        prevalence = self._measure.prevalence
        if prevalence is None and assumed:
            prevalence = np.mean(assumed[0], axis=0)
        provenance = (
            provenance
            | prevalence_columns(prevalence, self._classes)
            | {
                "prevalence_given": self._measure.prevalence is not None,
                "unit": self._unit,
                "calibrated_runs": len(assumed),
                "resamples": len(self._resamples),
            }
        )
        for subgroup, tally in zip(self._subgroups, tallies, strict=True):
            for label in (None, *(range(classes) if self._measure.per_class else ())):
                trial = self._trial(subgroup, label, tally, heading, provenance)
                least = self._least_limits(trial, subgroup, label, tally, tallies[0])
                yield replace(trial, least_limits=dict(least))

    def _in_batches(self, runs: Iterator[Outcomes]) -> Iterator[Outcomes]:
        """Several runs share each pass over the resamples."""
        values = len(self._classes) * (len(self._units) + _FIGURES * len(self._resamples))
        for is_calibrated, alike in groupby(runs, lambda said: said.probabilities is not None):
            size = max(1, _VALUES_PER_BATCH // (values * (1 + is_calibrated)))
            while batch := list(islice(alike, size)):
                yield Outcomes.of_runs(batch)

    def _outcomes(self, fitted: Scored) -> Outcomes:
        scores, predicted, chances = [], [], []
        for (classifier, of_images), units in zip(fitted, self._units_by_fold, strict=True):
            scores.append(units.mean(of_images))
            predicted.append(classifier.decide(scores[-1]))
            if calibration := classifier.calibration:
                chances.append(calibration.probabilities(scores[-1], self._measure.prevalence))
        probabilities = np.hstack(chances) if len(chances) == len(fitted) else None
        return Outcomes(np.hstack(scores), np.hstack(predicted), probabilities)

    def _trial(
        self, subgroup: _Subgroup, label: int | None, tally: Tally, heading: Row, provenance: Row
    ) -> Trial:
        own, rest = (self._cases_by_class(rows) for rows in (subgroup.members, ~subgroup.members))
        by_run, stretch = tally.by_run(label), _FOLD_STRETCH * bool(self._folds.any())
        resampled = {
            name: values + stretch * (values - np.nan_to_num(mean_of_known(by_run[name])))
            for name, values in tally.resampled(label).items()
            # Chance gives a small subgroup a larger calibration error than the rest.
            if name != "calibration_error" + GAP
            and _has_enough_cases(name.removesuffix(GAP), label, own)
            and (not name.endswith(GAP) or _has_enough_cases(name.removesuffix(GAP), label, rest))
        }
        members = subgroup.members & (label is None or self._labels == label)
        name = None if label is None else self._classes[label]
        sizes = {
            "test_images": int(self._units.sizes[members].sum()),
            "test_units": self._case_count(members),
            "predictions": int(members.sum()),
        }
        return Trial(
            heading | {"by": subgroup.column, "subgroup": subgroup.name, "class": name},
            provenance | sizes,
            by_run,
            resampled,
            dict.fromkeys(COUNTS) if label is None else tally.counts(label, self._classes),
        )

    def _least_limits(
        self, trial: Trial, subgroup: _Subgroup, label: int | None, own: Tally, everyone: Tally
    ) -> Iterator[tuple[str, Limits]]:
        def share(metric: str, value: Floats, members: Flags, counts: Floats) -> Proportion | None:
            in_cases = counts * self._case_count(members) / counts.sum()
            return as_proportion(metric, label, float(value), in_cases, self._measure.prevalence)

        # A mean over many draws is smooth, so resamples fail only at the very edge.
        few = MIN_CASES if trial.heading["runs"] == 1 else 1
        means = {name: mean_of_known(values) for name, values in trial.by_run.items()}
        for name in trial.resampled:
            metric = name.removesuffix(GAP)
            if not (ours := share(metric, means[metric], subgroup.members, own.confusion)):
                continue
            if name == metric and ours.rarer_cases < few:
                yield name, ours.wilson()
            elif name != metric:
                others = ~subgroup.members, everyone.confusion - own.confusion
                rest = share(metric, (means[metric] - means[name]).clip(0, 1), *others)
                if rest and min(ours.rarer_cases, rest.rarer_cases) < few:
                    yield name, ours.newcombe(rest)

    def _figures(self, said: Outcomes, subgroup: _Subgroup) -> Figures:
        own = self._figures_among(subgroup.members, said)
        if subgroup.column is None:
            return own
        rest = self._figures_among(~subgroup.members, said)
        return own | {(name + GAP, at): own[name, at] - rest[name, at] for name, at in own}

    def _figures_among(self, members: Flags, said: Outcomes) -> Figures:
        def only(rows: Flags) -> tuple[Weightings, Outcomes, Indices]:
            taken = said if rows.all() else said.take(rows)
            return self._resamples.weightings.take(rows), taken, self._labels[rows]

        # Each fold has its own classifier, and their scores cannot be ranked together.
        by_fold = [
            self._measure.rankings(*only(members & (self._folds == fold)))
            for fold in range(len(self._units_by_fold))
        ]
        ranked = {key: mean_of_known([figures[key] for figures in by_fold]) for key in by_fold[0]}
        pooled = only(members)
        return ranked | self._measure.decisions(*pooled) | self._measure.probabilities(*pooled)

    def _case_count(self, members: Flags) -> int:
        return int(np.count_nonzero(np.bincount(self._cases[members])))

    def _cases_by_class(self, members: Flags) -> list[int]:
        flags = (members & (self._labels == label) for label in range(len(self._classes)))
        return [self._case_count(rows) for rows in flags]

    def _subgroups_of(self, images: DatasetImages, test: Cohort, written: str) -> list[_Subgroup]:
        column = images.metadata(test.rows).column(written)
        names, codes = column.categories
        if len(names) > MAX_SUBGROUPS:
            raise LexiscopeError(
                f"the column {column.name!r} has {len(names):,} values, and --by takes at most "
                f"{MAX_SUBGROUPS}; choose a column with fewer"
            )
        codes = self._units.shared(codes)
        named = dict(enumerate(names)) | _NO_ONE_VALUE
        return [_Subgroup(written, named[at], codes == at) for at in named if at in codes]


def _has_enough_cases(metric: str, label: int | None, cases_by_class: list[int]) -> bool:
    """For an interval: enough of each kind of case that the metric rests on."""
    own, total = cases_by_class[label or 0], sum(cases_by_class)
    if metric in ("accuracy", "brier", "calibration_error", CALIBRATION_FLOOR):
        return total >= MIN_CASES
    if metric in ("sensitivity", "specificity"):
        return (own if metric == "sensitivity" else total - own) >= MIN_CASES
    return min(cases_by_class if label is None else (own, total - own)) >= MIN_CASES
