"""Bringing a store of an older format up to date, as part of the next commit to it."""

from contextlib import suppress

from lexiscope.store.data_files import MIN_BYTES_FOR_CRC_FILE, crc_path, damage_to, running_crcs
from lexiscope.store.snapshot import FORMAT_VERSION, Snapshot
from lexiscope.store.tables import HEADERS, INDEXES, REMOVALS
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import keyed
from lexiscope.store.upkeep.secret_keys import ensure_key, key_name, record_key, save_key

_OLD_IMAGE_KEYS = "image_keys_before_format_3"


def old_image_keys(snapshot: Snapshot) -> range:
    """The keys that were given out before format 3, whose vectors `embed` checks."""
    return range(snapshot.counters.get(_OLD_IMAGE_KEYS, 0))


def migrate(transaction: Transaction) -> None:
    _copy_patient_key_out(transaction)
    if transaction.snapshot.format < 3:
        _record_lost_patient_key(transaction)
        _key_removals(transaction)
        if not transaction.folder.is_scratch:  # a dry run must write nothing beside the real files
            _write_crc_files(transaction)
        counters = transaction.snapshot.counters
        counters = {**counters, _OLD_IMAGE_KEYS: counters.get("image_key", 0)}
        transaction.update(counters=counters)
    if transaction.snapshot.format < 5:  # format 4 only adds columns
        # The next job that keeps the index up builds that of format 5, from the stored vectors.
        old_index = (INDEXES.name, "index_codes")
        transaction.drop(file for file in transaction.snapshot.files if file.table in old_index)
        transaction.update(format=FORMAT_VERSION)


def _copy_patient_key_out(transaction: Transaction) -> None:
    """The writer deletes the one in the store once it has committed."""
    inside = transaction.folder.patient_key_file
    if inside.exists():
        key = inside.read_bytes().strip()
        path = save_key(transaction.folder, key)
        record_key(transaction, "patients", key_name(key))
        if not transaction.folder.is_scratch:
            transaction.reporter.note(f"The store's {inside.name} moves to {path}; back it up")


def _record_lost_patient_key(transaction: Transaction) -> None:
    """A patient's hash begins with the start of its key's name."""
    snapshot = transaction.snapshot
    for file in snapshot.files_of(HEADERS):
        if not damage_to(snapshot.root, file):
            hashes = snapshot.read_files(HEADERS, [file], ["patient_hash"])[0].drop_null()
            if len(hashes):
                record_key(transaction, "patients", hashes[0].as_py().partition("-")[0])


def _key_removals(transaction: Transaction) -> None:
    rows = transaction.snapshot.read(REMOVALS).to_pylist()
    if hashed := [row for row in rows if row["dataset"]]:
        key = ensure_key(transaction, "removals")
        for row in hashed:
            row |= {
                name: keyed(key, row[name]) for name in ("name", "written", "content") if row[name]
            }
        transaction.overwrite(REMOVALS, REMOVALS.from_rows(rows))


def _write_crc_files(transaction: Transaction) -> None:
    root = transaction.snapshot.root
    files = [file for file in transaction.snapshot.files if file.size >= MIN_BYTES_FOR_CRC_FILE]
    with transaction.reporter.progress("Adding checksums", len(files)) as advance:
        for file in files:
            # They only speed up reading, which reports a damaged file itself.
            with suppress(OSError):
                crc_path(root / file.path).write_bytes(running_crcs(root / file.path, file.sha256))
            advance(1)
