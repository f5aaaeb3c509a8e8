"""Analyses laid out for reading. The other formats carry every column."""
