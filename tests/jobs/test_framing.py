import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from open_clip import image_transform
from PIL import Image

from lexiscope.jobs.images.framing import Framing
from support.files import noise


@given(
    shape=st.tuples(st.integers(3, 90), st.integers(3, 90)),
    channels=st.sampled_from([(), (3,)]),
    size=st.sampled_from([(24, 24), (17, 17), (16, 28)]),
    mode=st.sampled_from(["shortest", "longest", "squash"]),
    interpolation=st.sampled_from(["bicubic", "bilinear"]),
    fill=st.sampled_from([0, 114]),
)
def test_framing_equals_open_clips_transform(shape, channels, size, mode, interpolation, fill):
    picture = Image.fromarray(noise(shape, shape + channels))
    theirs = image_transform(size, False, (0,) * 3, (1,) * 3, mode, interpolation, fill_color=fill)(
        picture.convert("RGB")
    )
    ours = Framing(*size, mode, interpolation, fill).apply(picture)
    np.testing.assert_array_equal(np.broadcast_to(ours, theirs.shape), (theirs * 255).round())
