"""Read-only analyses: a snapshot in, Arrow tables out. Nothing here loads a model."""
