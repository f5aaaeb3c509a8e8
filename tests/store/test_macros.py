import shutil

import pytest
from sklearn.metrics import roc_auc_score

from lexiscope import LexiscopeError
from support.files import make_scans, rows, save, value, write, write_descriptors

COLUMNS = ["scored_class", "class", "descriptor", "score", "kept", "weight"]


def check_against_select(store, dataset, set_name, arguments="", **options):
    selected = store.select(dataset, set_name, **options)
    macro = f"descriptor_scores('{dataset}', '{set_name}'{arguments})"
    found = store.sql(f"SELECT {', '.join(COLUMNS)} FROM {macro} ORDER BY ALL")
    expected = (
        selected.select(COLUMNS).sort_by([(name, "ascending") for name in COLUMNS]).to_pylist()
    )
    assert found.to_pylist() == [pytest.approx(row) for row in expected]
    return selected.to_pylist()[0]


def test_image_scores_give_the_zero_shot_figures(embedded):
    query = "SELECT is_positive, score FROM image_scores('scans', 's*') WHERE split = 'test'"
    auc = roc_auc_score(*zip(*rows(embedded, query), strict=True))
    assert auc == pytest.approx(embedded.evaluate("scans", "signs", shots=0)["auc"][0].as_py())


def test_class_scores_keep_datasets_and_sets_apart(embedded, scans, tmp_path):
    query = "SELECT image_id, class, score FROM class_scores('scans', 'signs') ORDER BY ALL"
    before = rows(embedded, query)
    embedded.add("again", scans)
    embedded.import_descriptors(write_descriptors(tmp_path / "more.json", {"sick": ["even grey"]}))
    assert rows(embedded, query) == before
    mean = """SELECT avg(similarity) FROM set_similarities
        WHERE dataset = 'scans' AND set_name = 'signs' AND image_id = '{}' AND class = '{}'"""
    assert (len(before), before[0][2]) == (54, value(embedded, mean.format(*before[0])))
    assert len(embedded.connect().sql(query).fetchall()) == 54


def test_descriptor_scores_leave_out_what_select_does(embedded, scans):
    shutil.copy(scans / "test/SICK/00.png", scans / "train/SICK/copy.png")
    save(scans / "train/ODD/0.png")
    write(scans / "train/WELL/bad.png", "")
    patients = {"train/WELL/01.png": "p1", "test/SICK/01.png": "P1"}
    paths = [path.relative_to(scans) for path in scans.rglob("*.png")]
    lines = [f"{p},{p.parts[1]},{p.parts[0]},{patients.get(str(p), '')}" for p in paths]
    embedded.add("messy", write(scans / "m.csv", "\n".join(["path,label,split,patient", *lines])))
    embedded.embed(workers=1)

    row = check_against_select(
        embedded, "messy", "signs", ", ignore_labels := ['Odd']", ignore_labels="odd"
    )
    assert (row["leaked_images"], row["failed_images"], row["ignored_images"]) == (2, 1, 1)
    turned = ", train_split := 'test', test_split := 'train'"
    check_against_select(embedded, "messy", "signs", turned, train_split="test", test_split="train")
    query = "SELECT DISTINCT label, is_positive FROM image_scores('messy', 'signs') ORDER BY ALL"
    assert rows(embedded, query) == [("ODD", None), ("SICK", True), ("WELL", False)]
    with pytest.raises(LexiscopeError, match=r"odd.* are classes of signs"):
        embedded.sql("FROM descriptor_scores('messy', 'signs')")


def test_a_class_that_keeps_nothing_falls_back_as_in_select(embedded, tmp_path):
    selected = embedded.select("scans", "signs").to_pylist()
    for_sick = [row["descriptor"] for row in selected if row["kept"] == (row["class"] == "sick")]
    classes = {"sick": for_sick[:1], "well": for_sick[1:]}
    embedded.import_descriptors(write_descriptors(tmp_path / "lopsided.json", classes))
    check_against_select(embedded, "scans", "lopsided")
    assert value(embedded, "SELECT count_if(kept) FROM descriptor_scores('scans', 'lopsided')") == 1


@pytest.mark.parametrize("macro", ["class_scores", "image_scores", "descriptor_scores"])
def test_a_wrong_name_or_half_done_work_is_an_error(embedded, scans, macro):
    def count(arguments):
        return value(embedded, f"SELECT count(*) FROM {macro}({arguments})")

    with pytest.raises(LexiscopeError, match="unknown dataset scan"):
        count("'scan', 'signs'")
    with pytest.raises(LexiscopeError, match="no set with classes matches sign"):
        count("'scans', 'sign'")
    save(scans / "train/SICK/new.png")
    embedded.add("scans", scans)
    with pytest.raises(LexiscopeError, match="not yet embedded: 1 of the images"):
        count("'scans', 'signs'")
    embedded.embed("tiny/b", workers=1)
    with pytest.raises(LexiscopeError, match="several models"):
        count("'scans', 'signs'")


@pytest.mark.parametrize("macro", ["class_scores", "image_scores", "descriptor_scores"])
def test_nothing_embedded_is_an_error(catalogued, macro):
    with pytest.raises(LexiscopeError, match="embed"):
        catalogued.sql(f"FROM {macro}('scans', 'signs')")


@pytest.mark.parametrize("macro", ["class_scores", "image_scores", "descriptor_scores"])
def test_arguments_may_be_columns_named_like_ours(embedded, tmp_path, macro):
    embedded.add("other", make_scans(tmp_path / "other", train=(3, 4), test=(1, 1)))
    embedded.import_descriptors(
        write_descriptors(tmp_path / "b.json", {"sick": ["x"], "well": ["y"]})
    )
    embedded.embed(workers=1)
    found = rows(
        embedded,
        f"""SELECT dataset, set_name, (SELECT avg(score) FROM {macro}(dataset, set_name))
        FROM (SELECT DISTINCT dataset, set_name FROM set_similarities)""",
    )
    assert len(found) == 4
    for dataset, set_name, mean in found:
        query = f"SELECT avg(score) FROM {macro}('{dataset}', '{set_name}')"
        assert mean == pytest.approx(value(embedded, query))


@pytest.mark.parametrize("macro", ["image_scores", "descriptor_scores"])
def test_one_class_is_refused(embedded, tmp_path, macro):
    embedded.import_descriptors(write_descriptors(tmp_path / "one.json", {"sick": ["hazy patch"]}))
    with pytest.raises(LexiscopeError, match="two or more classes, unlike one"):
        embedded.sql(f"FROM {macro}('scans', 'one')")


def test_three_classes_are_each_scored_against_the_rest(three_classes):
    check_against_select(three_classes, "three", "trio")
    query = """SELECT list(is_positive), list(score) FROM image_scores('three', 'trio')
        WHERE split = 'test' GROUP BY positive"""
    aucs = [roc_auc_score(*own) for own in rows(three_classes, query)]
    evaluated = three_classes.evaluate("three", "trio", shots=0)["auc"][0].as_py()
    assert (len(aucs), sum(aucs) / 3) == (3, pytest.approx(evaluated))
