"""Finding cropped, resized, recompressed or marked copies of a picture, by its pixels.

`keypoints` describes each picture, `shortlist` pairs those with like keypoints, `alignment` lays
one over the other and compares their pixels, and `job` does this for a store's new pictures.
"""
