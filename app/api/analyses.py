"""The verbs that analyse a dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from lexiscope.api.opened import OpenedStore
from lexiscope.arguments import (
    Counts,
    FittingOptions,
    ImageOptions,
    Names,
    PathLike,
    effort,
    listed,
    one_count,
    split_names,
    stored_model,
    study_options,
    words,
)
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.files import check_target, replacing

if TYPE_CHECKING:
    from lexiscope.concepts import Concepts
    from lexiscope.queries.data.cohorts import DatasetImages

MAP_SAMPLE = 10_000
BOOTSTRAP = 1000


class Analyses(OpenedStore):
    @property
    def concepts(self) -> "Concepts":
        """The verbs `evaluate`, `predict` and `score` of concept detection."""
        from lexiscope.concepts import Concepts

        return Concepts(self._folder, self._reporter)

    def evaluate(
        self,
        dataset: str,
        set: Names = None,
        *,
        method: Names = "selection",
        shots: Counts | None = None,
        runs: int = 100,
        bootstrap: int = BOOTSTRAP,
        pool: bool = False,
        model: str | None = None,
        **options: Unpack[FittingOptions],
    ) -> pa.Table:
        """Zero-shot and n-shot figures on the test split, over `runs` seeded draws."""
        from lexiscope.queries.evaluate import evaluate

        snapshot = self._folder.latest()
        study = study_options(snapshot, dataset, set, method, model, options, pool=pool)
        return evaluate(snapshot, study, effort(shots, runs, bootstrap), self._reporter)

    def compare(
        self,
        dataset: str,
        set: Names = None,
        *,
        method: Names = "selection",
        model: Names = None,
        shots: Counts | None = None,
        runs: int = 100,
        bootstrap: int = BOOTSTRAP,
        pool: bool = False,
        **options: Unpack[FittingOptions],
    ) -> pa.Table:
        """Paired differences from the first method, set and model, on the same draws."""
        from lexiscope.queries.compare import compare

        snapshot = self._folder.latest()
        studies = [
            study_options(snapshot, dataset, set, method, name or None, options, pool=pool)
            for name in listed(model) or [""]
        ]
        return compare(snapshot, studies, effort(shots, runs, bootstrap), self._reporter)

    def select(
        self,
        dataset: str,
        set: Names = None,
        *,
        method: str = "selection",
        shots: int | str = "all",
        save: PathLike | None = None,
        pool: bool = False,
        model: str | None = None,
        **options: Unpack[FittingOptions],
    ) -> pa.Table:
        """Each descriptor's weight, and the cut-off, from one draw. `save` keeps the classifier."""
        from lexiscope.queries.select import select, select_to_save

        snapshot = self._folder.latest()
        study = study_options(snapshot, dataset, set, method, model, options, pool=pool)
        if len(study.methods) > 1:
            raise UsageError(f"select takes one method, not {method!r}")
        count = one_count(shots)
        study.check_draws([count])
        if save is None:
            return select(snapshot, study, count, self._reporter)
        path = Path(save).expanduser()
        check_target(path)
        table, classifier = select_to_save(snapshot, study, count, self._reporter)
        with replacing(path, binary=False) as stream:
            stream.write(classifier.to_json())
        return table

    def predict(
        self,
        dataset: str,
        classifier: PathLike,
        *,
        explain: int = 5,
        splits: Names = None,
        model: str | None = None,
    ) -> pa.Table:
        """Each image's class by a saved classifier, with the descriptors that drove it."""
        from lexiscope.queries.data.cohorts import DatasetImages
        from lexiscope.queries.predict import model_for, predict
        from lexiscope.store.classifier_file import read_classifier

        saved = read_classifier(Path(classifier).expanduser())
        snapshot = self._folder.latest()
        own_model = model_for(snapshot, saved, stored_model(snapshot, model))
        images = DatasetImages(snapshot, own_model, dataset)
        return predict(images, saved, split_names(splits), explain, self._reporter)

    def ablate(self, dataset: str, set: Names, **options: Any) -> pa.Table:
        """Each subset's members, with its AUCs. It takes the options of `stream_ablation`."""
        return self.stream_ablation(dataset, set, **options).read_all()

    def stream_ablation(
        self,
        dataset: str,
        set: Names,
        *,
        design: str,
        shots: int | str = 0,
        runs: int = 1,
        subsets: int | None = None,
        sizes: Counts | None = None,
        effects: bool = False,
        control_set: str | None = None,
        pool: bool = False,
        model: str | None = None,
        **options: Unpack[ImageOptions],
    ) -> pa.RecordBatchReader:
        """Like `ablate`, for results larger than memory. Subsets are scored as they are read."""
        from lexiscope.queries.ablate import ablate
        from lexiscope.queries.ablation.options import AblationOptions, parse_sizes

        for name in FittingOptions.__annotations__.keys() - ImageOptions.__annotations__.keys():
            if options.get(name) is not None:
                raise UsageError(
                    f"{name} has no effect on an ablation, which gives only the AUCs of selection"
                )
        snapshot = self._folder.latest()
        study = study_options(snapshot, dataset, set, "selection", model, options, pool=pool)
        own_sizes = None if sizes is None else parse_sizes(sizes)
        own = AblationOptions(
            design, one_count(shots), runs, subsets, own_sizes, control_set, effects
        )
        return ablate(snapshot, study, own, self._reporter)

    def variability(
        self,
        dataset: str,
        set: str,
        *,
        positive: str | None = None,
        splits: Names = None,
        ignore_labels: Names = None,
        top: int = 10,
        seed: int = 0,
        model: str | None = None,
    ) -> pa.Table:
        """How the zero-shot scores of the matching sets differ, as one row for each figure."""
        from lexiscope.queries.variability import variability

        images = self._images(dataset, model, ignore_labels)
        return variability(
            images,
            set,
            self._reporter,
            positive=positive,
            splits=split_names(splits),
            seed=seed,
            top=top,
        )

    def shape(
        self,
        dataset: str,
        set: str | None = None,
        *,
        descriptors: Names = None,
        model: str | None = None,
    ) -> pa.Table:
        """Spearman's correlation of similarities with the masks' roundness and rectangularity."""
        from lexiscope.queries.shape import study_shape

        return study_shape(self._images(dataset, model), listed(descriptors), set).correlations

    def tsne(
        self,
        dataset: str,
        set: str,
        *,
        pool: bool = False,
        splits: Names = None,
        ignore_labels: Names = None,
        perplexity: float | None = None,
        sample: int = MAP_SAMPLE,
        seed: int = 0,
        model: str | None = None,
    ) -> pa.Table:
        """Each image's place on a map of its similarities to the set's descriptors."""
        from lexiscope.queries.data.descriptor_sets import embedded_sets, union
        from lexiscope.queries.tsne import tsne

        images = self._images(dataset, model, ignore_labels)
        sets = embedded_sets(images.snapshot, images.model.model, set)
        return pa.concat_tables(
            tsne(
                images,
                one,
                self._reporter,
                splits=split_names(splits),
                seed=seed,
                perplexity=perplexity,
                sample=sample,
            )
            for one in ([union(set, sets)] if pool else sets)
        )

    def neighbours(
        self,
        dataset: str | None = None,
        image_id: str | None = None,
        *,
        descriptor: str | None = None,
        set: str | None = None,
        among: str | None = None,
        top: int = 10,
        splits: Names = None,
        labels: Names = None,
        exact: bool = False,
        model: str | None = None,
    ) -> pa.Table:
        """Images like an image; with `set` or `descriptor`, descriptors like it."""
        from lexiscope.queries.neighbours import Scope, neighbours

        snapshot = self._folder.latest()
        return neighbours(
            snapshot,
            stored_model(snapshot, model),
            Scope(split_names(splits), listed(labels), top, exact),
            image=(dataset, image_id),
            descriptor=descriptor,
            set_pattern=set,
            among=among,
        )

    def search(
        self,
        dataset: str,
        text: str,
        *,
        top: int = 10,
        splits: Names = None,
        labels: Names = None,
        exact: bool = False,
        model: str | None = None,
    ) -> pa.Table:
        """The images that best match any text. One that the store lacks is embedded, not kept."""
        from lexiscope.jobs.models.query_text import text_vector
        from lexiscope.queries.neighbours import ImageSearch, Scope

        images = self._images(dataset, model)
        search = ImageSearch(images, Scope(split_names(splits), listed(labels), top, exact))
        return search.like_text(text_vector(images.snapshot, images.model, text, self._reporter))

    def audit(
        self, dataset: str, *, similarity: float | None = None, model: str | None = None
    ) -> pa.Table:
        """Identical and near-identical images, and groups that cross splits."""
        from lexiscope.queries.audit import audit

        return audit(self._images(dataset, model), similarity, self._reporter)

    def report(
        self,
        dataset: str,
        output: PathLike = "report.html",
        *,
        set: Names = None,
        shots: Counts | None = None,
        runs: int = 100,
        bootstrap: int = BOOTSTRAP,
        sample: int = MAP_SAMPLE,
        figures: PathLike | None = None,
        figure_format: Names = None,
        thumbnails: bool = False,
        show_paths: bool = False,
        model: str | None = None,
        **options: Unpack[FittingOptions],
    ) -> pa.Table:
        """Write one HTML file with every analysis that applies. Returns the files written."""
        from lexiscope.queries.findings.classification import reported_methods
        from lexiscope.queries.findings.gather import Depth, gather
        from lexiscope.report.writing import ReportFiles, write_report

        files = ReportFiles(
            page=Path(output).expanduser(),
            figure_folder=None if figures is None else Path(figures).expanduser(),
            figure_formats=words(figure_format),
            with_thumbnails=thumbnails,
            show_paths=show_paths,
        )
        depth = Depth(effort(shots, runs, bootstrap), sample)
        snapshot = self._folder.latest()
        study = study_options(snapshot, dataset, set, reported_methods(), model, options)
        findings = gather(snapshot, study, depth, self._reporter)
        return write_report(findings, files, self._reporter)

    def _images(
        self, dataset: str, model: str | None, ignore_labels: Names = None
    ) -> "DatasetImages":
        from lexiscope.queries.data.cohorts import DatasetImages

        snapshot = self._folder.latest()
        images = DatasetImages(snapshot, stored_model(snapshot, model), dataset)
        images.ignore(listed(ignore_labels))
        return images
