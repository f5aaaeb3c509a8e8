"""Stored layer features as one matrix."""

import numpy as np

from lexiscope.store.layers import layer_batches
from lexiscope.store.models import layer_parts, total_width


def layers_of(snapshot, model, keys):
    """The features of these keys, in the order asked for."""
    distinct, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
    features = np.empty((len(keys), total_width(layer_parts(snapshot, model))), np.float32)
    for some, batch in layer_batches(snapshot, model, distinct):
        features[firsts[np.searchsorted(distinct, some)]] = batch
    # Only a repeated key is copied, so that the matrix is never held twice.
    repeats = np.setdiff1d(np.arange(len(keys)), firsts)
    features[repeats] = features[firsts[positions[repeats]]]
    return features
