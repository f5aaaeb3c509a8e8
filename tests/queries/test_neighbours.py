import shutil

import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.encoder import text_vector
from support.files import rows, save, value, write

QUERY = "train/SICK/03.png"


def found(table, name="image_id"):
    return table[name].to_pylist(), pytest.approx(table["similarity"].to_pylist(), abs=1e-6)


@pytest.mark.parametrize("top", [1, 5, 1000])
def test_faiss_numpy_and_sql_give_the_same_neighbours(embedded, scans, top):
    for copy in ("test/SICK/a copy.png", "train/WELL/z copy.png"):
        shutil.copy(scans / "train/SICK/05.png", scans / copy)
    embedded.add("scans", scans)
    by_sql = rows(
        embedded,
        f"""SELECT a.image_id, list_dot_product(a.vector::DOUBLE[], b.vector::DOUBLE[]) AS s
        FROM image_vectors a, image_vectors b
        WHERE b.image_id = '{QUERY}' AND a.image_id != b.image_id
        ORDER BY s DESC, a.image_id LIMIT {top}""",
    )
    vectors = dict(rows(embedded, "SELECT image_id, vector FROM image_vectors"))
    query = vectors.pop(QUERY)
    by_numpy = sorted(vectors, key=lambda name: (-np.dot(vectors[name], query), name))[:top]
    ids, similarities = found(embedded.neighbours("scans", QUERY, top=top))
    assert ids == by_numpy == [name for name, _ in by_sql]
    assert similarities == [similarity for _, similarity in by_sql]
    assert len(ids) == min(top, 28)


def test_results_are_limited_to_a_dataset_split_and_label(embedded, scans):
    everything = embedded.neighbours("scans", QUERY, top=99)["image_id"].to_pylist()
    limited = embedded.neighbours("scans", "train/SICK/03", top=3, splits="Test", labels="well")
    assert found(limited)[0] == [name for name in everything if "test/WELL" in name][:3]
    embedded.add("other", scans / "train")
    assert found(embedded.neighbours("scans", QUERY, among="other", top=1)) == (
        ["SICK/03.png"],
        [1],
    )
    embedded.add("one", save(scans / "valid/ODD/a.png").parent)
    embedded.add("scans", scans)
    embedded.embed(workers=1)
    assert len(embedded.neighbours("one", "a")) == 0
    assert len(embedded.search("scans", "even grey", splits="test", labels="odd")) == 0


def test_a_removed_or_changed_image_is_never_returned_as_it_was(embedded, scans):
    first, second, *_ = embedded.neighbours("scans", QUERY)["image_id"].to_pylist()
    (scans / first).unlink()
    save(scans / second)
    embedded.add("scans", scans)
    with pytest.raises(LexiscopeError, match="1 image not yet embedded"):
        embedded.neighbours("scans", QUERY)
    write(scans / second, "spoilt")
    embedded.embed(workers=1)
    table = embedded.neighbours("scans", QUERY, top=99)
    assert (len(table), table["failed_images"][0].as_py()) == (24, 1)
    assert not {first, second} & set(table["image_id"].to_pylist())
    with pytest.raises(LexiscopeError, match="has no vector; the view `failures` says why"):
        embedded.neighbours("scans", second)


def test_descriptors_like_a_descriptor_or_an_image(embedded):
    texts = dict(rows(embedded, "SELECT descriptor, vector FROM text_vectors"))
    query = texts.pop("even grey")
    expected = sorted(texts, key=lambda text: -np.dot(texts[text], query))
    assert found(embedded.neighbours(descriptor=" even grey"), "descriptor")[0] == expected
    by_sql = f"SELECT descriptor FROM similarities WHERE image_id = '{QUERY}' ORDER BY -similarity"
    table = embedded.neighbours("scans", QUERY, set="signs")
    assert found(table, "descriptor")[0] == [text for (text,) in rows(embedded, by_sql)]


def test_search_embeds_only_a_new_text_and_writes_nothing(embedded, models, capsys):
    files = {path: path.stat().st_mtime_ns for path in embedded.path.rglob("*")}
    best = "SELECT max(similarity) FROM similarities WHERE descriptor = 'even grey'"
    assert found(embedded.search("scans", "even grey", top=1))[1] == [value(embedded, best)]
    assert models.loads == []
    text = "'; DROP TABLE images; -- " + "word " * 12
    vectors = dict(rows(embedded, "SELECT image_id, vector FROM image_vectors"))
    query = text_vector("tiny/a", text.strip())
    expected = sorted(vectors, key=lambda name: -np.dot(vectors[name], query))[:10]
    assert found(embedded.search("scans", text))[0] == expected
    assert "its end was ignored" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in embedded.path.rglob("*")} == files
    models.weights_hash = "retrained"
    with pytest.raises(LexiscopeError, match="not the one that made this store's vectors"):
        embedded.search("scans", "new")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["neighbours", "scans", "03"], 1, "could be any of"),
        (["neighbours", "scans", "nothing"], 1, "unknown image 'nothing'"),
        (["neighbours", "scans"], 2, "a dataset and an image id"),
        (["neighbours", "--descriptor", "nothing"], 1, "unknown descriptor"),
        (["neighbours", "scans", QUERY, "--set", "signs", "--split", "test"], 2, "for images"),
        (["search", "scans", " "], 2, "is empty"),
        (["search", "scans", "x", "--top", 0], 2, "--top must be"),
        (["search", "scans", "x", "--label", "odd"], 1, "unknown label"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(cli, embedded, models, arguments, status, message):
    outcome = cli(*arguments)
    assert (outcome.status, models.loads) == (status, [])
    assert message in outcome.err
