"""Where bytes lie: on disk, on S3, or inside an archive. Every fault here is an `OSError`."""
