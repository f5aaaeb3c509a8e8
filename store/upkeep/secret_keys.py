"""The secrets that key a store's hashes of patient ids and of removed ids.

They are kept outside the store, so that a copy of it lets nobody guess those ids. The snapshot
has only their names. A name is made from the key itself, so a key's file may have any name.
"""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.folder import StoreFolder, flush
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction

KEYS_VARIABLE = "LEXISCOPE_KEYS"
Purpose = Literal["patients", "removals"]
_WITHOUT_IT = {
    "patients": "one patient would be counted as two",
    "removals": "removed images could be added again",
}


def key_folder() -> Path:
    """The folder that holds the secret keys of this user's stores."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(os.environ.get(KEYS_VARIABLE) or config / "lexiscope" / "keys").expanduser()


def key_name(key: bytes) -> str:
    return hmac.digest(key, b"", "sha256").hex()[:16]


def stored_key(snapshot: Snapshot, purpose: Purpose) -> bytes | None:
    """Return None if the store has never had this key."""
    name = snapshot.keys.get(purpose)
    if name is None:
        return None
    folder = key_folder()
    for path in (*folder.glob(f"{name}*.key"), *snapshot.root.glob("*.key"), *folder.glob("*.key")):
        with suppress(OSError):  # a shared folder has other users' keys
            if key_name(key := path.read_bytes().strip()).startswith(name):
                return key
    raise LexiscopeError(
        f"the store's secret key for {purpose}, {name}, is not in {folder}, and without it "
        f"{_WITHOUT_IT[purpose]}; put its .key file there, or set {KEYS_VARIABLE} to its folder"
    )


def ensure_key(transaction: Transaction, purpose: Purpose) -> bytes:
    key = stored_key(transaction.snapshot, purpose)
    if key is None:
        key = secrets.token_hex(32).encode()
        path = save_key(transaction.folder, key)
        record_key(transaction, purpose, key_name(key))
        if not transaction.folder.is_scratch:
            transaction.reporter.note(f"Made the secret key for {purpose}; back up {path}")
    return key


def record_key(transaction: Transaction, purpose: Purpose, name: str) -> None:
    """A store keeps its first key permanently."""
    transaction.update(keys={purpose: name, **transaction.snapshot.keys})


def save_key(store: StoreFolder, key: bytes) -> Path:
    folder = store.root if store.is_scratch else key_folder()
    path = folder / f"{key_name(key)}.key"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, staged = tempfile.mkstemp(dir=folder)  # only its owner can read it
        with os.fdopen(descriptor, "wb") as file:
            file.write(key + b"\n")
        flush(Path(staged))
        Path(staged).replace(path)
        flush(folder)
    except OSError as error:
        raise LexiscopeError(
            f"cannot keep the store's secret key in {folder}: {error.strerror}; set "
            f"{KEYS_VARIABLE} to a permanent folder outside the store"
        ) from error
    return path
