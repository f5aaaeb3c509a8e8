"""Multi-label concept detection, with the verbs `evaluate`, `predict` and `score`."""
