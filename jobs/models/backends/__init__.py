"""Kinds of model, a file each."""
