"""Fitting classifiers on draws of training images, and testing them."""
