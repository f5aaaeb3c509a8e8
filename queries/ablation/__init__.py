"""Ablations: the AUCs of many subsets of a set's descriptors."""
