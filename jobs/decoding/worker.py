"""A decoding process. It reads requests from standard input until that closes.

A request is one line of JSON that lists files. Each file is answered with a line of JSON, followed
by its pixels if it has any. A request with no framing asks for the features of the masks instead.
"""

import contextlib
import faulthandler
import json
import os
import signal
import sys
from typing import Any

from lexiscope.jobs.decoding.framing import Framing, Pixels
from lexiscope.jobs.decoding.inputs import ImageFault, ImageInput
from lexiscope.jobs.decoding.mask_features import MaskFeatures, measure_mask
from lexiscope.jobs.decoding.pictures import decode_picture, decode_with_mask

READY = b"ready\n"


def decode(
    image_input: ImageInput, input_hash: str, framing: Framing | None
) -> Pixels | MaskFeatures:
    """Decode the very bytes that `input_hash` stands for, or fail."""
    contents = image_input.read()
    if image_input.hashes(contents)[1] != input_hash:
        raise ImageFault("changed during the run; the next run embeds it", passing=True)
    try:
        if framing is None:
            return measure_mask(decode_with_mask(image_input, contents)[1])
        return framing.apply(decode_picture(image_input, contents))
    except MemoryError:
        raise ImageFault("ran out of memory while decoding", passing=True) from None


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the job, which then stops us
    # Replies get a descriptor of their own, where no library's chatter can mix with them.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, sys.stdout.fileno())
    os.dup2(silence, sys.stderr.fileno())
    with contextlib.suppress(BrokenPipeError), replies:
        replies.write(READY)
        replies.flush()
        for line in sys.stdin.buffer:
            request = json.loads(line)
            framing = Framing(**request["framing"]) if request["framing"] else None
            for path, masks, margin, input_hash in request["files"]:
                # This ends the process even inside C code, and even if the job has been killed.
                faulthandler.dump_traceback_later(request["timeout"], file=silence, exit=True)
                header, body = _answer(ImageInput(path, masks, margin), input_hash, framing)
                faulthandler.cancel_dump_traceback_later()
                replies.write(json.dumps(header).encode() + b"\n" + body)
                replies.flush()


def _answer(
    image_input: ImageInput, input_hash: str, framing: Framing | None
) -> tuple[dict[str, Any], bytes]:
    try:
        outcome = decode(image_input, input_hash, framing)
    except ImageFault as fault:
        return {"reason": fault.reason, "passing": fault.passing}, b""
    except Exception as error:  # one odd file must not stop the job
        return {"reason": f"cannot be decoded: {error!r}", "passing": False}, b""
    if isinstance(outcome, MaskFeatures):
        return {"features": outcome}, b""
    return {"shape": outcome.shape}, outcome.tobytes()


if __name__ == "__main__":
    serve()
