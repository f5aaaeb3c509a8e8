import numpy as np

from lexiscope.queries.stats.bootstrap import Weightings
from lexiscope.queries.stats.figures import Outcomes


def figures_of(measure, said, labels, counts=None):
    """Of one run: on the images, and then for each column of `counts`, which has a row for each."""
    counts = np.empty((len(labels), 0)) if counts is None else counts
    weightings = Weightings(counts.astype(np.uint8), np.arange(len(labels)))
    given = weightings, Outcomes.of_runs([said]), labels
    found = measure.decisions(*given) | measure.rankings(*given) | measure.probabilities(*given)
    return {key: values for key, (values,) in found.items()}
