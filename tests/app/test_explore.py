"""The explorer's server, and its page in Chromium."""

import csv
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import webbrowser
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from lexiscope import LexiscopeError, UsageError
from lexiscope.explore import opening
from lexiscope.queries import overview
from support.files import rows, save, write, write_descriptors, write_table

pytestmark = pytest.mark.usefixtures("explorer_is_closed")

MARKUP = '<img src="http://127.0.0.1:9/x" onerror="document.title=1"><b>x</b>'
ODD_TEXTS = [
    MARKUP,
    "'); DROP TABLE dataset; --",
    "=1+1 {{ 7 }} *a* $filter",
    "http://127.0.0.1:9/",
]


def opened(store, dataset="scans", **options):
    return store.explore(dataset, browser=False, **options)["url"][0].as_py()


def ask(url, body=None, **headers):
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc)
    try:
        connection.request(
            "POST" if body else "GET", address.path, body and json.dumps(body), headers
        )
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def selected(url, query):
    status, body = ask(f"{url}data/query", {"sql": query})
    assert status == 200, body
    return pa.ipc.open_stream(body).read_all().to_pydict()


def test_its_figures_are_those_of_the_commands(embedded, tmp_path):
    embedded.select("scans", "signs", save=(saved := tmp_path / "saved.json"))
    url = opened(embedded, classifier=saved, descriptors="any new text")
    shown = selected(url, "FROM dataset")
    predicted = embedded.predict("scans", saved).to_pydict()
    assert all(shown[name] == predicted[name] for name in ("image_id", "score", "prediction"))
    pairs = zip(predicted["label"], predicted["prediction"], strict=True)
    assert shown["outcome"] == ["correct" if a == b else "error" for a, b in pairs]
    for number, listed in (
        (3, embedded.neighbours("scans", shown["image_id"][3])),
        (27, embedded.search("scans", "any new text")),
    ):
        query = "FROM dataset WHERE nearness BETWEEN 1 AND 10 ORDER BY nearness"
        ranked = selected(f"{url}near/{number}/", query)
        assert ranked["image_id"] == listed["image_id"].to_pylist()
        assert ranked["similarity"] == pytest.approx(listed["similarity"].to_pylist(), abs=1e-6)


def test_only_its_own_page_with_the_secret_gets_an_answer(embedded, tmp_path):
    url = opened(embedded)
    address, picture = urlsplit(url), f"{url}pictures/0"
    assert address.hostname == "127.0.0.1"
    assert ask(picture, Origin=f"http://{address.netloc}")[1].startswith(b"\x89PNG")
    for status, _ in (
        ask(f"http://{address.netloc}/"),
        ask(picture.replace(address.path, "/guess/")),
        ask(picture, Host=f"127.0.0.1.example:{address.port}"),
        ask(picture, Origin="http://127.0.0.1:9"),
        ask(picture, Origin="null"),
    ):
        assert status == 403
    for path in ("../__init__.py", "pictures/27", "near/99/data/metadata.json"):
        assert ask(url + path)[0] == 404

    private, new = write(tmp_path / "private.csv", "a\n1"), tmp_path / "new.csv"
    for query in (
        f"FROM '{private}'",
        f"FROM glob('{tmp_path}/*')",
        f"COPY dataset TO '{new}'",
        f"SELECT 1; ATTACH '{new}'",
        "SET enable_external_access = true",
        "DELETE FROM dataset",
    ):
        assert ask(f"{url}data/query", {"sql": query})[0] == 400
    sneaked = {"format": "csv", "predicate": f"EXISTS (FROM read_text('{private}'))"}
    assert ask(f"{url}data/selection", sneaked)[0] == 400
    assert not new.exists()
    assert ask(f"{url}data/query", {"sql": None})[0] == 400


def test_the_browser_is_started_without_the_secret(embedded, monkeypatch):
    started, addresses = threading.Event(), []
    monkeypatch.setattr(webbrowser, "open", lambda page: (addresses.append(page), started.set()))
    url = embedded.explore("scans")["url"][0].as_py()
    assert started.wait(60)
    page = Path(urlsplit(addresses[0]).path)
    assert urlsplit(url).path.strip("/") not in addresses[0]
    assert url in page.read_text()
    assert page.parent.stat().st_mode & 0o077 == 0
    opening.running.close()
    assert not page.exists()


def test_a_selection_corrects_some_labels_and_removes_its_images(embedded, scans, cli, tmp_path):
    url, count = opened(embedded), "SELECT count(*), count(label) FROM images"
    for format in ("parquet", "jsonl", "csv"):
        wanted = {"format": format, "predicate": "split = 'test' AND label = 'SICK'"}
        (table := tmp_path / f"selection.{format}").write_bytes(
            ask(f"{url}data/selection", wanted)[1]
        )
        if format == "parquet":  # the other images must not lose their folders' labels
            assert "--layout split-class" in cli("add", "scans", scans, "--labels", table).err
        embedded.add("scans", scans, labels=table, layout="split-class")
        assert rows(embedded, count) == [(27, 27)]
    embedded.add("scans", scans, labels=write(table, table.read_text().replace(",SICK", ",WELL")))
    assert rows(embedded, "SELECT DISTINCT label FROM images WHERE split = 'test'") == [("WELL",)]
    assert "--table" in cli("remove", "images", "scans", table).err
    removed = embedded.remove("images", "scans", table=table)["name"].to_pylist()
    assert removed == sorted(f"test/SICK/{file.name}" for file in scans.glob("test/SICK/*"))


def test_what_cannot_work_is_refused(embedded, tmp_path, monkeypatch):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(LexiscopeError, match="port"),
    ):
        opened(embedded, port=taken.getsockname()[1])
    with pytest.raises(UsageError, match="command must be one of"):
        embedded.run(write(tmp_path / "night.toml", '[[commands]]\ncommand = "explore"'))
    monkeypatch.setattr(overview, "MAX_DESCRIPTORS", 6)
    with pytest.raises(LexiscopeError, match="at most 6 descriptors, and these are 7"):
        opened(embedded, set="signs")
    monkeypatch.setitem(sys.modules, "embedding_atlas", None)
    with pytest.raises(LexiscopeError, match=r"pip install '\.\[explore\]'"):
        opened(embedded)


@pytest.fixture
def odd_store(store, models, embed_quickly, tmp_path):
    """Odd ids, labels, metadata and descriptors. The last image has no label."""
    lines = [("id", "path", "label", "split", MARKUP, "Score")]
    for number in range(17):
        text, label = ODD_TEXTS[number % 4], (MARKUP, "well")[number % 2] * (number < 16)
        path = save(tmp_path / f"odd/{number}.png").name
        lines.append((f"{text}{number}", path, label, ("train", "test")[number > 7], text, number))
    store.add(MARKUP, write_table(tmp_path / "odd/manifest.csv", lines))
    phrases = {MARKUP: ODD_TEXTS[:2], "well": ODD_TEXTS[2:]}
    store.import_descriptors(write_descriptors(tmp_path / "odd.json", phrases))
    embed_quickly(store)
    store.select(MARKUP, "odd", save=tmp_path / "saved.json")
    return store


@pytest.fixture
def address_from_the_command(odd_store, tmp_path):
    command = [sys.executable, "-m", "lexiscope", "--store", odd_store.path, "explore", MARKUP]
    command += ["--no-browser", "--classifier", tmp_path / "saved.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.fixture
def browser():
    from playwright.sync_api import expect, sync_playwright

    patience = 180_000  # in milliseconds; every step waits for what it needs
    expect.set_options(timeout=patience)
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        context = chromium.new_context(viewport={"width": 1400, "height": 1000})
        context.set_default_timeout(patience)
        yield context
        chromium.close()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_from_the_errors_to_neighbours_and_a_saved_selection(
    odd_store, address_from_the_command, browser, tmp_path
):
    from playwright.sync_api import expect

    url, requests, complaints = address_from_the_command, [], []
    browser.on("request", lambda request: requests.append(request.url))
    # A request that the page's policy blocks is reported here.
    browser.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    predicted = odd_store.predict(MARKUP, tmp_path / "saved.json").to_pylist()
    errors = [row for row in predicted if row["label"] not in (None, row["prediction"])]
    ids = [row["image_id"] for row in errors]
    assert ids

    page = browser.new_page()
    page.goto(url)
    names = ".card p:first-of-type"
    expect(page.locator(names)).to_have_text([row["image_id"] for row in predicted])
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 8)
    expect(page.locator("svg circle")).to_have_count(2 * len(predicted))
    page.get_by_title("error", exact=True).click()
    expect(page.locator(names)).to_have_text(ids)
    expect(page.locator("svg circle")).to_have_count(len(predicted) + len(errors))

    with browser.expect_page() as new:
        page.get_by_role("link", name="Neighbours").first.click()
    nearest = odd_store.neighbours(MARKUP, ids[0], top=20)["image_id"].to_pylist()
    expect(new.value.locator(names)).to_have_text([ids[0], *nearest])
    expect(new.value.locator("details a")).to_have_text(ODD_TEXTS)
    new.value.close()

    page.get_by_title("Export Selection", exact=True).click()
    page.locator("select", has_text="Parquet").select_option(label="CSV")
    with page.expect_download() as download:
        page.get_by_title("Export the selected points").click()
    download.value.save_as(table := tmp_path / "selection.csv")
    assert not any(row[0].startswith("=") for row in csv.reader(table.read_text().splitlines()))

    page.get_by_title("Clear filters").click()
    page.get_by_title("Table view").click()
    for text in ODD_TEXTS:
        expect(page.locator("td").get_by_text(text, exact=True).first).to_be_attached()
    expect(page.locator("td a, td b, [onerror]")).to_have_count(0)
    assert [request for request in requests if not request.startswith(url)] == []
    assert complaints == []

    odd_store.add(MARKUP, tmp_path / "odd/manifest.csv", labels=table)
    assert odd_store.remove("images", MARKUP, table=table)["name"].to_pylist() == ids
