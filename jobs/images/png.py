"""The pixels of the usual kinds of PNG, in half of Pillow's time. Pillow still reads the tags."""

from contextlib import suppress

from PIL import Image, ImageFile

# By Pillow's name for the stored samples: kornia's name, and the bytes of a pixel.
_KINDS = {"L": ("mono", 1), "I;16B": ("mono", 2), "RGB": ("rgb", 3), "RGBA": ("rgba", 4)}
_HEADER_BYTES = 33
_MAX_BYTES = 2**26  # of pixels, as there are several copies of them


def predecode(image: ImageFile.ImageFile, content: bytes) -> None:
    """Give `image.load` its pixels. Any other kind of PNG, and a damaged one, is left to Pillow."""
    from imagecodecs import deflate_decode, deflate_encode
    from kornia_rs import io as kornia

    is_plain = image.tile and not image.info.keys() & {"interlace", "bbox", "default_image"}
    if not is_plain or (tile := image.tile[0]).args not in _KINDS:
        return
    mode, pixel_bytes = _KINDS[str(tile.args)]
    if (size := image.height * (1 + image.width * pixel_bytes)) > _MAX_BYTES:
        return
    decode = kornia.decode_image_png_u16 if pixel_bytes == 2 else kornia.decode_image_png_u8
    with suppress(Exception):  # kornia raises no other kind
        # kornia would not check the stream's checksum, so it only undoes the rows' filters.
        rows = deflate_encode(deflate_decode(_stream(content, tile.offset), out=size), level=0)
        plain = b"".join([content[:_HEADER_BYTES], *_chunk(b"IDAT", rows), *_chunk(b"IEND", b"")])
        samples = decode(plain, image.size[::-1], mode)
        image.tile = [tile._replace(codec_name=__name__, args=(samples.data,))]


def _stream(content: bytes, start: int) -> bytes:
    """The data of the IDAT chunk that has it at `start`, and of those that follow."""
    pieces = []
    while content[start - 4 : start] == b"IDAT":
        length = int.from_bytes(content[start - 8 : start - 4])
        pieces.append(memoryview(content)[start : start + length])
        start += length + 12
    return b"".join(pieces)


def _chunk(kind: bytes, data: bytes | bytearray) -> list[bytes | bytearray]:
    from imagecodecs import deflate_crc32

    return [len(data).to_bytes(4), kind, data, deflate_crc32(data, deflate_crc32(kind)).to_bytes(4)]


class _Predecoded(ImageFile.PyDecoder):
    _pulls_fd = True  # so that Pillow feeds it nothing

    def decode(self, buffer: object) -> tuple[int, int]:
        self.set_as_raw(self.args[0], "I;16N" if self.mode == "I;16" else self.mode)
        return -1, 0


Image.register_decoder(__name__, _Predecoded)
