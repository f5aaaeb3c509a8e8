"""Everything that writes to a store or needs a model."""
