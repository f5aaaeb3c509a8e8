"""Keeping a store in good order: its history, checks, repair, compaction and removals."""
