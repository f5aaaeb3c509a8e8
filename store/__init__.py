"""Schemas, Parquet files, snapshots and SQL views: the only code that knows the disk layout."""
