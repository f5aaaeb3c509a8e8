"""Adding what is known from elsewhere to a source's images: metadata, concepts and groups."""
