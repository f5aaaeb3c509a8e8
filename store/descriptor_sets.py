"""The built-in set `shape`, which jobs store and the shape analysis looks for."""

SHAPE_SET = "shape"

# Each mask feature with the phrases that Byra, Rachmadi and Skibbe (2023) compare it with.
SHAPE_PHRASES = {
    "roundness": (
        "round",
        "round object",
        "round shape",
        "an object, which has round shape",
        "a photo of a round object",
        "a circle",
    ),
    "rectangularity": ("rectangular shape",),
}
