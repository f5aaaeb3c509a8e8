"""The checks of `audit`: copies and leaks, suspect labels, and shortcuts."""
