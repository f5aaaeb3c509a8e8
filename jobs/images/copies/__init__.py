"""Finding cropped, resized, recompressed or marked copies of a picture, by its pixels."""
