"""What analyses read from a store: cohorts of images, descriptor sets and matrices."""
