"""A scikit-learn estimator whose X is image ids."""

from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from lexiscope.api import Lexiscope
from lexiscope.queries.classify.given_labels import (
    Array,
    GivenFit,
    cases_of,
    class_names,
    image_ids,
    whole_labels,
)
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.select import SelectOptions
from lexiscope.store.common.options import Names, PathLike
from lexiscope.wrapper import stored_model_name, with_stored_model_names


class DescriptorClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Any of Lexiscope's methods, fitted on the image ids X and the labels y.

    A fit sees only X and `unlabelled`. If other images that you ask about share a patient, a file
    or a copy with those, they are scored by a new fit without them, as in `evaluate`.

    Parameters
    ----------
    store : path or store, optional
        By default it is the one that `lexiscope.open()` gives.
    dataset : str
        The dataset whose ids X has.
    method, set, pool, phrases, positive, sensitivity, specificity, model, join
        As for `select`.
    shots, seed
        How many images of each class to draw from X, as in the first draw of `evaluate`. The rest
        of X then count as unlabelled.
    unlabelled : list of image ids, optional
        More images for probe, sparse and propagated to learn from, without labels.

    Attributes
    ----------
    classes_ : array
        The sorted values of y. Of two, `decision_function` is positive for the second.

    Examples
    --------
    >>> from lexiscope import DescriptorClassifier
    >>> X, y = store.sql("SELECT image_id, label FROM images WHERE split = 'train'").columns
    >>> DescriptorClassifier(store, "chest", set="chest-xray").fit(X, y).classes_.tolist()
    ['NORMAL', 'PNEUMONIA']
    """

    def __init__(
        self,
        store: Lexiscope | PathLike | None = None,
        dataset: str | None = None,
        method: str | None = None,
        set: Names | None = None,
        *,
        pool: bool = False,
        phrases: int | None = None,
        positive: object = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
        model: str | None = None,
        join: Names | None = None,
        shots: int | str = "all",
        seed: int = 0,
        unlabelled: Any = None,
    ) -> None:
        self.store = store
        self.dataset = dataset
        self.method = method
        self.set = set
        self.pool = pool
        self.phrases = phrases
        self.positive = positive
        self.sensitivity = sensitivity
        self.specificity = specificity
        self.model = model
        self.join = join
        self.shots = shots
        self.seed = seed
        self.unlabelled = unlabelled

    def fit(self, X: Any, y: Any) -> Self:
        """The labels are those of y, whatever the store has."""
        ids, labels = image_ids(X), column_or_1d(whole_labels(y), warn=True)
        check_consistent_length(ids, labels)
        check_classification_targets(labels)
        images = self._images(self.model)
        names = class_names(images, self._options().set, ids, labels, self.positive)
        given: list[tuple[str, str | None]] = [
            (one, names[label]) for one, label in zip(ids, labels.tolist(), strict=True)
        ]
        if self.unlabelled is not None:
            given += [(one, None) for one in set(image_ids(self.unlabelled)) - set(ids)]
        options = self._options(positive=names.get(self.positive, self.positive))
        options = with_stored_model_names(options, images.snapshot)
        self.fit_ = GivenFit(images, options, list(names.values()), given)
        self.classes_: Array = unique_labels(labels)
        return self

    def predict(self, X: Any) -> Array:
        """It follows the cut-off, so it may differ from the most probable class."""
        asked = self._asked(X)
        return self.classes_[self.fit_.predictions(*asked)]

    def decision_function(self, X: Any) -> Array:
        """How far each score is from its cut-off, as the `margins` of the verb `predict`."""
        asked = self._asked(X)
        return self.fit_.margins(*asked)

    def predict_proba(self, X: Any) -> Array:
        """Calibrated, for classes that are as common as among the labels that were fitted on."""
        asked = self._asked(X)
        return self.fit_.probabilities(*asked)

    def groups(self, X: Any) -> Array:
        """For a splitter: a number that is equal for images that share a patient, file or copy."""
        return cases_of(self._images(self.model), image_ids(X))

    def _asked(self, X: Any) -> tuple[DatasetImages, list[str]]:
        check_is_fitted(self)
        return self._images(self.fit_.model.model), image_ids(X)

    def _options(self, positive: object = None) -> SelectOptions:
        given = self.get_params(deep=False) | {"positive": positive}
        del given["store"], given["unlabelled"]
        return SelectOptions.parse(given)

    def _images(self, model: str | None) -> DatasetImages:
        dataset, store = self._options().dataset, self.store
        opened = store if isinstance(store, Lexiscope) else Lexiscope(store)
        snapshot = opened._store.folder.latest()
        return DatasetImages(snapshot, model and stored_model_name(snapshot, model), dataset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = tags.input_tags.string = True
        return tags
