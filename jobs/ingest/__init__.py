"""Bringing images into the catalogue: `add` and `import-vectors`."""
