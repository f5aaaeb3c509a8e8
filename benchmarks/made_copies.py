"""Copies of a picture, as they come about when images are passed on."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont


def cropped(picture, generator):
    area = generator.uniform(0.7, 1)
    across = area ** generator.uniform(0, 1)
    size = np.array([across, area / across]) * picture.size
    corner = generator.uniform(0, 1, 2) * (picture.size - size)
    return picture.crop(np.rint([*corner, *(corner + size)]).astype(int).tolist())


def scaled(picture, generator):
    size = np.rint(np.array(picture.size) * 2 ** generator.uniform(-1, 1)).astype(int)
    return picture.resize(size.tolist(), generator.choice([1, 2, 3]))  # Lanczos, bilinear, bicubic


def brightened(picture, generator):
    return ImageEnhance.Brightness(picture).enhance(generator.uniform(0.8, 1.3))


def marked(picture, generator):
    """With two pairs of callipers and a line of text."""
    picture = picture.copy()
    draw, arm = ImageDraw.Draw(picture), max(3, min(picture.size) // 50)
    ink, width = generator.choice(["white", "yellow"]), max(1, arm // 4)
    for ends in generator.uniform(0.2, 0.8, (2, 2, 2)) * picture.size:
        for x, y in ends:
            draw.line([x - arm, y, x + arm, y], ink, width)
            draw.line([x, y - arm, x, y + arm], ink, width)
        draw.point(np.linspace(*ends, 30).ravel().tolist(), ink)
    place = generator.uniform([0, 0], [0.5, 0.9]) * picture.size
    text = f"LT {generator.integers(1, 13)}:00 {generator.uniform(0.5, 4):.2f} cm"
    draw.text(place.tolist(), text, ink, ImageFont.load_default(3 * arm))
    return picture


def recompressed(picture, generator):
    picture.save(buffer := io.BytesIO(), "JPEG", quality=int(generator.integers(50, 96)))
    return Image.open(buffer)


CHANGES = (cropped, scaled, brightened, marked, recompressed)


def made_copy(picture, changes, generator):
    picture = picture.convert("RGB")
    for change in changes:
        picture = change(picture, generator)
    return picture
