"""Turning a source into rows of the catalogue, and keeping those rows up to date."""
