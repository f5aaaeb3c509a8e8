"""Checking a store: its files' checksums, and then what they say."""
