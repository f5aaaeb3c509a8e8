"""The import-vectors job: match vectors made elsewhere to images, check them, and store them."""
