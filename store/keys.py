"""Integer keys for content. One input hash, or one text, has one key for the life of the store."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.tables import Table
from lexiscope.store.writer import Transaction


def assign_keys(transaction: Transaction, table: Table, values: Iterable[str]) -> dict[str, int]:
    """Return the key of each value in `IMAGE_KEYS` or `TEXT_KEYS`, giving keys to new ones."""
    key_column, value_column = table.schema.names
    wanted = list(dict.fromkeys(values))
    known = transaction.snapshot.read(table)
    known = known.filter(pc.is_in(known[value_column], pa.array(wanted, pa.string())))
    keys = dict(zip(known[value_column].to_pylist(), known[key_column].to_pylist(), strict=True))
    new = [value for value in wanted if value not in keys]
    if new:
        new_keys = transaction.take(key_column, len(new))
        transaction.extend(table, pa.table([list(new_keys), new], schema=table.schema))
        keys.update(zip(new, new_keys, strict=True))
    return keys
