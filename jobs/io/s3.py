"""S3 and servers like it, through Arrow's client and AWS's usual variables and files."""

import io
import os
from functools import cache
from typing import IO

from pyarrow import fs

# A request costs about as much time as reading this many bytes.
_READ_AHEAD_BYTES = 1024**2


class _Buffered(io.BufferedReader):
    name = ""  # pydicom asks for it, and Arrow's files have none


def is_folder(url: str) -> bool:
    return bool(_info(url).type == fs.FileType.Directory)


def size_and_time(url: str) -> tuple[int, int]:
    info = _info(url)
    if info.type != fs.FileType.File:
        raise FileNotFoundError(f"there is no object {url}")
    return info.size, info.mtime_ns


def open_object(url: str) -> IO[bytes]:
    client, key = _client_and_key(url)
    return _Buffered(client.open_input_file(key), _READ_AHEAD_BYTES)


def list_objects(url: str) -> list[str]:
    """The names below a folder, at any depth."""
    client, key = _client_and_key(url)
    found = client.get_file_info(fs.FileSelector(key, recursive=True))
    return [info.path.removeprefix(f"{key}/") for info in found if info.is_file]


def _info(url: str) -> fs.FileInfo:
    client, key = _client_and_key(url)
    try:
        return client.get_file_info(key)
    except ValueError as error:  # Arrow's word for a malformed key
        raise OSError(str(error)) from error


def _client_and_key(url: str) -> tuple[fs.S3FileSystem, str]:
    key = url.partition("://")[2]
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return _client(key.partition("/")[0], endpoint), key


@cache
def _client(bucket: str, endpoint: str | None) -> fs.S3FileSystem:
    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint)
    return fs.S3FileSystem(region=fs.resolve_s3_region(bucket))
