"""Multi-label concept detection. docs/concepts.md has the definitions."""
