"""From pixels and text to vectors, with open_clip."""
