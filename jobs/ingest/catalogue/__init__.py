"""Turning a source into rows of the catalogue, and keeping those rows up to date.

A source is read as one `Entry` for each image. From then on the images are an Arrow table.
"""
