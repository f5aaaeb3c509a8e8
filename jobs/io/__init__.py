"""Reading bytes from local files, archives and S3."""
