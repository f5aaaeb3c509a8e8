"""Volumes: which images are their slices, how those are shown, and which of them are kept."""
