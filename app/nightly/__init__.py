"""The `run` command: one file declares what a store should hold, and a run makes it so."""
