import shutil
import subprocess
import sys

import pytest

import lexiscope
from lexiscope import LexiscopeError, UsageError
from lexiscope.jobs.embed.ray_actor import Embedder, outcomes_of
from lexiscope.jobs.embed.ray_engine import Actors, plan_actors
from lexiscope.jobs.images import pool
from lexiscope.store import VERSION
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import find_model
from lexiscope.store.tables import IMAGES
from support.encoder import PARTS
from support.files import make_scans, write, write_descriptors, write_zip
from support.layers import layers_of
from support.nights import assert_sound, contents
from support.ray_job import offline_environment
from support.volumes import body, lesion, nifti

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["own", "cluster"])
def test_ray_gives_what_the_local_engine_does_even_if_a_node_is_killed(
    store, models, bucket, scans, tmp_path, kind
):
    store.add("remote", bucket.upload(scans, "scans"))
    many = make_scans(tmp_path / "many", train=(70, 60))
    write(many / "test/SICK/bad.png", "no image")
    store.add("many", many)
    packed = {"a.nii": nifti(body()), "a_seg.nii": nifti(lesion())}
    store.add("packed", write_zip(tmp_path / "a.zip", packed), window="lung", slices="masked")
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    on_ray = lexiscope.open(shutil.copytree(store.path, tmp_path / "on ray"))
    store.embed(workers=1)

    done = subprocess.run(
        [sys.executable, "-m", "support.ray_job", on_ray.path, kind],
        env=offline_environment(tmp_path / "home"),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 3, done.stderr
    assert "DeprecationWarning" not in done.stderr
    if kind == "cluster":
        assert "Ray: 2 CPU actors" in done.stderr
        assert "Ray lost an actor" in done.stderr
    assert contents(on_ray) == contents(store)
    assert_sound(on_ray)


@pytest.mark.parametrize(
    ("nodes", "device", "actors"),
    [
        ([{"CPU": 64, "GPU": 8}], None, Actors("gpu", 8, 8)),
        ([{}, {"CPU": 96, "GPU": 2}, {"CPU": 4}], None, Actors("gpu", 2, 48)),
        ([{"CPU": 32, "GPU": 1}, {"CPU": 4}], "cpu", Actors("cpu", 9, 4)),
    ],
)
def test_each_gpu_or_every_few_cores_get_an_actor(nodes, device, actors):
    assert plan_actors(nodes, device) == actors


@pytest.mark.parametrize(
    ("weights", "release", "message"),
    [("other", VERSION, "weights_hash is other"), ("original", "0.0.1", "the job 0.0.1")],
)
def test_a_node_with_other_weights_or_code_is_refused(embedded, models, weights, release, message):
    snapshot = StoreFolder(embedded.path).latest()
    identity, models.weights_hash = find_model(snapshot, None), weights
    rows = Embedder(models, identity, 1, release)(snapshot.read(IMAGES)[:2])
    with pytest.raises(LexiscopeError, match=f"on the node .*{message}"):
        list(outcomes_of(rows, identity.dimensions))


@pytest.mark.parametrize("parts", [(), PARTS])
def test_an_actors_rows_carry_the_layer_features(embedded, models, parts):
    snapshot = StoreFolder(embedded.path).latest()
    identity = find_model(snapshot, None)
    rows = Embedder(models, identity, 1, VERSION, parts)(snapshot.read(IMAGES)[:3])
    (done,) = outcomes_of(rows, identity.dimensions, parts)
    stored = layers_of(snapshot, identity.model, done.keys)
    assert done.layers.tolist() == (stored.tolist() if parts else [[]] * 3)


def test_an_actor_keeps_its_workers_between_blocks_and_ends_them(embedded, models, monkeypatch):
    started, start = [], pool._Decoder._start
    monkeypatch.setattr(pool._Decoder, "_start", lambda d: started.append(start(d)) or started[-1])
    snapshot = StoreFolder(embedded.path).latest()
    actor = Embedder(models, find_model(snapshot, None), 1, VERSION)
    for block in (snapshot.read(IMAGES)[:2], snapshot.read(IMAGES)[2:4]):
        assert actor(block)["keys"].to_pylist() == [block["image_key"].to_pylist()]
    assert [process.poll() for process in started] == [None]
    del actor
    assert started[0].poll() is not None


def test_an_address_without_the_engine_is_refused(catalogued):
    with pytest.raises(UsageError, match="needs --engine ray"):
        catalogued.embed(ray_address="127.0.0.1:9")
