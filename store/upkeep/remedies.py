"""How what a damaged file held can be had again."""

from lexiscope.store import tables

_REPAIR = "`lexiscope verify --repair`"
_BY_TABLE = {
    (tables.SIMILARITIES,): f"{_REPAIR} computes its similarities again from the vectors",
    (tables.INDEXES, tables.INDEX_CODES): f"{_REPAIR} builds the index again from the vectors",
    (tables.IMAGE_VECTORS, tables.TEXT_VECTORS): (
        f"{_REPAIR} drops its vectors, and `embed` or `import-vectors` then makes them again"
    ),
    (tables.IMAGE_KEYS, tables.TEXT_KEYS): (
        f"{_REPAIR} takes the keys from the images and sets, and drops the vectors that none uses"
    ),
    (tables.IMAGES, tables.CONCEPTS, tables.HEADERS): (
        f"{_REPAIR} reads the dataset's sources again, which needs no embedding"
    ),
    (tables.FAILURES, tables.MASK_FEATURES, tables.KEYPOINTS, tables.COPIES): (
        f"{_REPAIR} drops it, and `embed` makes it again"
    ),
    (tables.PREDICTIONS, tables.STEPS): f"{_REPAIR} drops it, and the next `run` predicts again",
    (tables.RUNS,): f"{_REPAIR} drops it, and with it those rows of `runs`",
}
REMEDIES = {table.name: remedy for group, remedy in _BY_TABLE.items() for table in group}
# Files never change, so a backup of any age that has the file will do.
FROM_BACKUP = "copy the file from any backup that has it"
