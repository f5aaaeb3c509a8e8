"""Descriptor sets: reading their files and storing them."""
