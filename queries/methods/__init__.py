"""Ways to fit a classifier, one to a file."""
