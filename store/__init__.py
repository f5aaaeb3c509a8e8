"""Schemas, Parquet files, snapshots and SQL views: the only code that knows the disk layout."""

VERSION = "0.2.0"
