"""Readers that list the images of a folder tree or a manifest."""
