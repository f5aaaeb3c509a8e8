import io
import json
import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

import lexiscope
from lexiscope.cli import main
from lexiscope.explore import opening
from lexiscope.jobs.embed import job
from lexiscope.jobs.images import pool, worker
from lexiscope.jobs.images.loader import Loader
from lexiscope.jobs.ingest import import_vectors as importing
from lexiscope.jobs.models import query_text
from lexiscope.store.common import clock
from support.bucket import Bucket
from support.clinic import DATA
from support.encoder import TinyModels
from support.files import TRIO, make_figures, make_lesions, make_scans, save, write_descriptors
from support.llm_server import LlmServer
from support.simulated import import_patients

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_OF_PROCESSES = tuple(f"tests/jobs/test_{name}.py" for name in ("pool", "embed", "plugins", "zip"))
_OFFLINE_AWS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_more = {"real_model", "real_data", "cuda"} & {
            mark.name for mark in item.iter_markers()
        }
        if needs_more or "bucket" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power, and flushing takes a tenth of their time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_real_keys(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEXISCOPE_KEYS", str(tmp_path_factory.mktemp("keys")))
        yield


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """A folder for the secret keys of this test alone."""
    monkeypatch.setenv("LEXISCOPE_KEYS", str(tmp_path / "keys"))
    return tmp_path / "keys"


@pytest.fixture(autouse=True)
def _no_real_store_or_service(monkeypatch):
    monkeypatch.delenv("LEXISCOPE_STORE", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-for-tests")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, setting in _OFFLINE_AWS.items():
        monkeypatch.setenv(name, setting)


@pytest.fixture(scope="session")
def _s3_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(_no_real_store_or_service, _s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", _s3_server)
    return Bucket(_s3_server)


@pytest.fixture
def llm(monkeypatch):
    with LlmServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def models(monkeypatch):
    tiny = TinyModels()
    for module in (job, query_text, importing):
        monkeypatch.setattr(module, "ModelProvider", tiny)
    return tiny


def _answer_in_process(decoder, tasks):
    """Starting a decoding process is most of the time of a small `embed`."""
    replies = io.BytesIO()
    with Loader() as loader:
        for task in tasks:
            head, body = worker._answer(task.image_input, task.input_hash, decoder._request, loader)
            replies.write(json.dumps(head).encode() + b"\n" + body)
    replies.seek(0)
    return replies


@pytest.fixture
def decoding_in_process(monkeypatch):
    monkeypatch.setattr(pool._Decoder, "_send", _answer_in_process)


@pytest.fixture(autouse=True)
def _no_decoding_process_in_most_quick_tests(request):
    name = request.node.nodeid
    is_quick = not request.node.get_closest_marker("slow") and not name.startswith(_OF_PROCESSES)
    if is_quick or name.startswith(("tests/queries/", "tests/store/")):
        request.getfixturevalue("decoding_in_process")


@pytest.fixture(scope="session")
def embed_quickly():
    """For the fixtures of any test."""

    def embed(store):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pool._Decoder, "_send", _answer_in_process)
            store.embed(workers=1)

    return embed


@pytest.fixture(scope="session")
def embed_tiny(embed_quickly):
    """For a fixture that several tests share, and that so cannot use `models`."""

    def embed(store):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(job, "ModelProvider", TinyModels())
            embed_quickly(store)

    return embed


@pytest.fixture
def store(tmp_path):
    return lexiscope.open(tmp_path / "store")


@pytest.fixture
def scans(tmp_path):
    return make_scans(tmp_path / "scans")


@pytest.fixture
def catalogued(store, scans, tmp_path):
    """27 images as the dataset `scans`, and 7 descriptors as the set `signs`."""
    store.add("scans", scans)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    return store


@pytest.fixture
def embedded(catalogued, models, embed_quickly):
    embed_quickly(catalogued)
    models.forget()
    return catalogued


@pytest.fixture
def lesions(store, models, embed_quickly, tmp_path):
    """12 masked images as the dataset `lesions`, with the set `signs`."""
    store.add("lesions", make_lesions(tmp_path / "lesions"))
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    embed_quickly(store)
    models.forget()
    return store


@pytest.fixture
def three_classes(store, models, embed_quickly, tmp_path):
    """39 images of three classes as the dataset `three`, with the set `trio`."""
    root = make_scans(tmp_path / "three")
    for number in range(12):
        save(root / ("train" if number < 8 else "test") / "ODD" / f"{number:02d}.png")
    store.add("three", root)
    store.import_descriptors(write_descriptors(tmp_path / "trio.json", TRIO))
    embed_quickly(store)
    return store


@pytest.fixture
def annotated(store, models, embed_quickly, tmp_path):
    """64 images with concepts as the dataset `figures`; its truth is in test.csv."""
    store.add("figures", tmp_path / "figures", concepts=make_figures(tmp_path / "figures"))
    embed_quickly(store)
    return store


@pytest.fixture
def explorer_is_closed():
    yield
    opening.running.close()


@pytest.fixture
def days_pass(monkeypatch):
    def wait(days):
        then = clock.now() + timedelta(days=days)
        monkeypatch.setattr(clock, "now", lambda: then)

    return wait


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(store, capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(["--store", str(store.path), *map(str, arguments)])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LEXISCOPE_TEST_DATA"):
        pytest.skip("LEXISCOPE_TEST_DATA is not set")
    return Path(os.environ["LEXISCOPE_TEST_DATA"])


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    store = lexiscope.open(tmp_path_factory.mktemp("clinic") / "store", quiet=True)
    for name, columns in DATA.items():
        import_patients(store, name, columns)
    return store
