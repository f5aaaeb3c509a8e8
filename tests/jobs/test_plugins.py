"""A new image format, source or model back end is one new file, and nothing else is edited."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from lexiscope import LexiscopeError
from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest import sources
from lexiscope.jobs.models import backends
from lexiscope.store.common.image_ids import without_ending
from support.files import noise, rows, save, value, write
from support.nights import assert_sound

TOY_FORMAT = '''
"""`TOY`, then a byte each for the frames, height and width, then the pixels."""

import numpy as np
from PIL import Image

from lexiscope.jobs.images.faults import frame_index
from lexiscope.jobs.images.formats import Format, Frame, Header


def _read_frame(content, frame, is_mask):
    stack = np.frombuffer(content, np.uint8, offset=6).reshape(tuple(content[3:6]))
    index = frame_index(frame, len(stack), is_mask=is_mask)
    return Frame(Image.fromarray(stack[index]), len(stack))


FORMAT = Format(
    names=["TOY"],
    endings=[".toy"],
    recognises=lambda start: start.startswith(b"TOY"),
    read_frame=_read_frame,
    read_header=lambda stream: Header(frames=stream.read(4)[3]),
)
'''
TOY_BACKEND = '''
"""`toy:N` describes an image by its N first pixels, and a text by its N first letters."""

from lexiscope.jobs.models.backends import Backend
from lexiscope.store.models import ModelIdentity, Preprocessing


class ToyModel:
    def __init__(self, name):
        self.size = int(name.removeprefix("toy:"))
        preprocessing = Preprocessing(8, 8, "squash", "bicubic", 0, [-1.0] * 3, [1.0] * 3)
        self.identity = ModelIdentity(name, "toy", "no weights", preprocessing, self.size)

    def image_forward(self, device, dtype):
        return lambda images: images.flatten(1)[:, : self.size].to(dtype)

    def text_forward(self, device):
        return lambda tokens: tokens.float()

    def tokenize(self, texts):
        import torch

        return torch.tensor([list(text.encode().ljust(self.size)[: self.size]) for text in texts])

    def truncated(self, texts):
        return [len(text.encode()) > self.size for text in texts]


BACKEND = Backend(prefix="toy:", load=lambda name, reporter: ToyModel(name))
'''
TOY_SOURCE = '''
"""A folder with `toys.txt`, which has a file name and a label on each line."""

from pathlib import Path

from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind


def _list_toys(source, options, headers):
    lines = map(str.split, Path(source, "toys.txt").read_text().splitlines())
    return Listing([Entry(name, f"{source}/{name}", label=label) for name, label in lines])


SOURCE = SourceKind(
    name="a toy box",
    list_images=_list_toys,
    recognises=lambda source, options: Path(source, "toys.txt").is_file(),
    priority=2,
    options=["sheet"],
)
'''
ADD_AND_EMBED = """
import sys
import lexiscope
from lexiscope.jobs.embed import job
from support.encoder import TinyModels
job.ModelProvider = TinyModels()
store = lexiscope.open(sys.argv[1])
store.add("toys", sys.argv[2], metadata=sys.argv[3])
store.embed(workers=1)
"""


def save_toy(path, *frames):
    stack = np.stack(frames)
    path.write_bytes(b"TOY" + bytes(stack.shape) + stack.tobytes())


@pytest.mark.slow
def test_a_new_image_format_is_one_new_file(store, repository, tmp_path):
    # A copy of the package, because the decoding processes must find the file too.
    package = shutil.copytree(repository / "app", tmp_path / "copy/lexiscope")
    for folder in ("store", "jobs", "queries"):
        shutil.copytree(repository / folder, package / folder)
    (package / "jobs/images/formats/toy.py").write_text(TOY_FORMAT)
    scans, mask = tmp_path / "toys", np.zeros((20, 30), np.uint8)
    mask[4:9, 5:15] = 255
    save(scans / "twin.png", noise(2, (20, 30)))
    save_toy(scans / "stack.toy", noise(1, (20, 30)), noise(2, (20, 30)))
    save_toy(scans / "lesion.toy", noise(3, (20, 30)))
    save_toy(scans / "lesion_mask.toy", mask)
    (scans / "cut.toy").write_bytes(b"TOY\x01\x09\x09")
    ages = write(tmp_path / "ages.csv", "id,age\nlesion,61\ntwin,47\n")
    paths = os.pathsep.join([str(package.parent), str(repository / "tests")])
    subprocess.run(
        [sys.executable, "-P", "-c", ADD_AND_EMBED, store.path, scans, ages],
        env=os.environ | {"PYTHONPATH": paths},
        check=True,
    )
    vectors = dict(rows(store, "SELECT image_id, vector FROM image_vectors"))
    assert sorted(vectors) == ["lesion.toy", "stack.toy#1", "stack.toy#2", "twin.png"]
    assert vectors["stack.toy#2"] == vectors["twin.png"] != vectors["stack.toy#1"]
    assert value(store, "SELECT metadata['age'] FROM images WHERE image_id = 'lesion.toy'") == "61"
    assert rows(store, "SELECT image_id, area FROM mask_features") == [("lesion.toy", 50)]
    assert rows(store, "SELECT image_id, reason[:13] FROM failures") == [
        ("cut.toy", "damaged image")
    ]


def add_plugin(package, text, tmp_path, monkeypatch, request):
    write(tmp_path / "plugins/toy.py", text)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / "plugins")])
    request.addfinalizer(lambda: sys.modules.pop(f"{package.__name__}.toy"))


def test_a_new_source_is_one_new_file(store, tmp_path, monkeypatch, request):
    add_plugin(sources, TOY_SOURCE, tmp_path, monkeypatch, request)
    box, labels = tmp_path / "box", "SELECT image_id, label, group_id FROM images ORDER BY ALL"
    for name in ("a1.png", "b2.png"):
        save(box / name)
    store.add("toys", box)
    assert rows(store, labels) == [("a1.png", None, None), ("b2.png", None, None)]
    with pytest.raises(LexiscopeError, match=r"--sheet is for .* a toy box, but .* is a folder"):
        store.add("toys", box, sheet="first")

    write(box / "toys.txt", "a1.png doll\nb2.png ball")
    store.add("toys", box, sheet="first", group_pattern=r"\d")
    assert rows(store, labels) == [("a1.png", "doll", "1"), ("b2.png", "ball", "2")]
    with pytest.raises(LexiscopeError, match=r"--layout is for a folder .* is a toy box"):
        store.add("toys", box, layout="class")


@pytest.mark.parametrize("name", ["scans.csv", "scans.tar", "scans.npz"])
def test_a_folder_is_a_folder_whatever_its_ending(store, tmp_path, name):
    save(tmp_path / name / "a.png")
    assert store.add("scans", tmp_path / name)["images"].to_pylist() == [1]


def test_a_quick_command_imports_no_analysis():
    script = """
import sys
import lexiscope.cli
assert not [name for name in sys.modules if name.startswith(("lexiscope.queries.", "pandas"))]
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_adding_a_folder_imports_no_library_of_another_source(store, scans):
    script = """
import sys
import lexiscope
lexiscope.open(sys.argv[1]).add("scans", sys.argv[2])
assert not {"openpyxl", "pydicom", "tifffile", "matplotlib", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", script, store.path, scans], check=True)


@pytest.mark.slow
def test_a_new_model_back_end_is_one_new_file(catalogued, tmp_path, monkeypatch, request):
    add_plugin(backends, TOY_BACKEND, tmp_path, monkeypatch, request)
    (done,) = catalogued.embed("toy:5", device="cpu", workers=1).to_pylist()
    assert (done["model"], done["images"], done["similarities"]) == ("toy:5", 27, 27 * 7)
    assert value(catalogued, "SELECT dimensions FROM models") == 5
    for text, vector in rows(catalogued, "SELECT descriptor, vector FROM text_vectors"):
        letters = np.array(list(text.encode().ljust(5)[:5]))
        np.testing.assert_allclose(vector, letters / np.linalg.norm(letters), atol=1e-6)
    assert_sound(catalogued)
    assert catalogued.embed()["images"].to_pylist() == [0]


@pytest.mark.parametrize("ending", [".png", ".jpeg", ".gif", ".tif", ".dcm"])
def test_a_usual_ending_marks_an_image_and_may_be_left_out_of_an_id(ending):
    assert ending in image_endings()
    assert without_ending(f"scan{ending}") == "scan"


def test_finding_the_formats_and_back_ends_imports_none_of_their_libraries():
    script = """
import sys
from lexiscope.jobs.images import formats, worker
formats.image_endings()
assert "pyarrow" not in sys.modules
from lexiscope.jobs.models import names
names.stored_name("ViT-B-32/openai", [])
assert not {"pydicom", "tifffile", "imagecodecs", "torch", "open_clip"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
