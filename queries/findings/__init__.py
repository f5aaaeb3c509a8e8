"""Everything that a report shows, from one snapshot, by the same code as the other analyses."""
