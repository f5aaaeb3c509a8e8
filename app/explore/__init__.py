"""The explorer: Embedding Atlas, on a server of our own that only its user can reach."""
