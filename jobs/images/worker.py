"""A decoding process. It reads requests from standard input until that closes.

A request is one line of JSON that lists files. Each file is answered with a line of JSON, followed
by its pixels if it has any.
"""

import contextlib
import json
import os
import signal
import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from lexiscope.jobs.images.copies.keypoints import find_keypoints
from lexiscope.jobs.images.decoding import (
    decode_picture,
    decode_whole_and_cropped,
    decode_with_region,
    marked_area,
)
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing, Pixels
from lexiscope.jobs.images.loader import ImageInput, Loader
from lexiscope.jobs.images.masks import MaskFeatures, measure_mask

READY = b"ready\n"
_GREY_SIDE = 384


class Request(NamedTuple):
    """What to compute for each file."""

    # "grey" is the whole picture, small and grey, as height × width. "pixels" need a framing.
    # A "grey range" is of a DICOM slice, and comes as the bytes of two floats.
    # A "size" is the whole picture's width and height, as the bytes of two integers.
    output: Literal[
        "pixels",
        "pixels and keypoints",
        "keypoints",
        "grey",
        "mask features",
        "marked area",
        "grey range",
        "size",
    ]
    framing: Framing | None = None
    timeout: float = 120.0  # in seconds, for each file


class Decoded(NamedTuple):
    """Whatever was not requested is empty."""

    pixels: Pixels = np.empty(0, np.uint8)
    keypoints: bytes = b""
    features: MaskFeatures = MaskFeatures()


def decode(image_input: ImageInput, input_hash: str, request: Request, loader: Loader) -> Decoded:
    """Decode exactly the bytes that were hashed, or fail. Before hashing, the hash is empty."""
    output, framing, _ = request
    contents, digests = loader.load(image_input)
    if input_hash and image_input.input_hash(digests) != input_hash:
        raise ImageFault("changed during the run; the next run embeds it", transient=True)
    if output == "marked area":
        return Decoded(features=MaskFeatures(marked_area(image_input, contents)))
    if output == "grey range":
        from lexiscope.jobs.images.dicom.frames import grey_range

        return Decoded(np.array(grey_range(contents[0], image_input.frame), float).view(np.uint8))
    if output == "mask features":
        _, (inside, is_inverted) = decode_with_region(image_input, contents)
        return Decoded(features=measure_mask(inside)._replace(is_inverted=is_inverted))
    if framing:
        whole, cropped = decode_whole_and_cropped(image_input, contents)
        framing = framing.padded() if image_input.pad else framing
        pixels = framing.apply(cropped)
        return Decoded(pixels, b"" if output == "pixels" else find_keypoints(whole).tobytes())
    whole = decode_picture(image_input._replace(masks=()), contents)
    if output == "size":
        return Decoded(np.array(whole.size, np.int64).view(np.uint8))
    if output == "keypoints":
        return Decoded(keypoints=find_keypoints(whole).tobytes())
    grey = whole.convert("L")
    grey.thumbnail((_GREY_SIDE, _GREY_SIDE))
    return Decoded(np.asarray(grey))


def serve() -> None:
    # These signals often reach every process of a job. The job handles them, and stops its workers.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    # Replies get their own file descriptor, where nothing that a library prints can mix in.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, sys.stdout.fileno())
    os.dup2(silence, sys.stderr.fileno())
    with contextlib.suppress(BrokenPipeError), replies, Loader() as loader:
        replies.write(READY)
        replies.flush()
        for line in sys.stdin.buffer:
            (output, framing, timeout), files, loader.spans = json.loads(line)
            request = Request(output, framing and Framing(*framing), timeout)
            for fields, input_hash in files:
                # The alarm ends the process even inside C code, and even if the job was killed.
                signal.setitimer(signal.ITIMER_REAL, timeout)
                header, body = _answer(ImageInput(*fields), input_hash, request, loader)
                signal.setitimer(signal.ITIMER_REAL, 0)
                replies.write(json.dumps(header).encode() + b"\n" + body)
                replies.flush()


def _answer(
    image_input: ImageInput, input_hash: str, request: Request, loader: Loader
) -> tuple[dict[str, Any], bytes]:
    try:
        pixels, keypoints, features = decode(image_input, input_hash, request, loader)
    except ImageFault as fault:
        return {"reason": fault.reason, "transient": fault.transient}, b""
    except MemoryError:
        return {"reason": "ran out of memory while decoding", "transient": True}, b""
    except ImportError as error:
        return {"reason": f"a decoder is not installed: {error.name}", "transient": True}, b""
    except Exception as error:  # one odd file must not stop the job
        return {"reason": f"cannot be decoded: {error!r}", "transient": False}, b""
    header = {"shape": pixels.shape, "keypoints": keypoints.hex(), "features": features}
    return header, pixels.tobytes()


if __name__ == "__main__":
    serve()
