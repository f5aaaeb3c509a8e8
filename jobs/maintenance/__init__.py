"""Jobs that keep a store fit: compaction, removal and erasure, pins, and repair."""
