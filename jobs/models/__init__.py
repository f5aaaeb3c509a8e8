"""From pixels and text to vectors: back ends, devices and precision."""
