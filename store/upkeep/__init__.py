"""Keeping the files of a store sound: history, checksums, merging, removals and migration."""
