"""--test-fraction never silently puts one patient in both splits."""

import openpyxl
import pytest

from lexiscope import LexiscopeError
from support.files import make_lesions, noise, rows, save, value, write, write_table
from support.pictures import dicom

ACROSS = """SELECT count(*) FROM (
    SELECT 1 FROM images GROUP BY image_id[-6:-5]::INT // 3 HAVING count(DISTINCT split) > 1)"""


@pytest.fixture
def table(tmp_path):
    """Of 36 images in threes, with a column that has one value for each three."""
    for number in range(36):
        save(tmp_path / f"study/{number:02d}.png")

    def make(column, spell=str):
        records = [[f"{n:02d}.png", "ab"[n // 3 % 2], spell(n // 3)] for n in range(36)]
        return write_table(tmp_path / "study/table.csv", [["path", "label", column], *records])

    return make


@pytest.mark.parametrize("column", ["subject", "case_id", "Lesion ID", "participant_id", "MRN"])
@pytest.mark.parametrize("as_metadata", [False, True])
def test_the_usual_names_give_the_group(store, table, column, as_metadata):
    path = table(column)
    options = {"source": path.parent, "metadata": path} if as_metadata else {"source": path}
    store.add("d", test_fraction=0.4, **options)
    assert value(store, ACROSS) == 0
    assert value(store, f"SELECT count(*) FROM images WHERE group_id = metadata['{column}']") == 36


@pytest.mark.parametrize(
    ("column", "spell"),
    [
        ("StudyUID", str),
        ("animal", str),
        ("Patienten-Nr.", str),
        ("who", "P{:03d}".format),
        ("candidate_id", str),
        ("Hospital No", str),
        ("subj", str),
        ("animal_id", lambda n: n // 3),
    ],
)
@pytest.mark.parametrize("as_metadata", [False, True])
def test_another_identifier_is_named_until_the_user_decides(
    store, table, column, spell, as_metadata
):
    path = table(column, spell)
    options = {"source": path.parent, "metadata": path} if as_metadata else {"source": path}
    with pytest.raises(LexiscopeError, match=f"the column '{column}' may identify"):
        store.add("d", test_fraction=0.4, **options)
    store.add("d", test_fraction=0.4, group_column=column, **options)
    assert value(store, ACROSS) == 0
    store.add("none", test_fraction=0.4, group_column="", **options)
    assert value(store, "SELECT count(group_id) FROM images WHERE dataset = 'none'") == 0


@pytest.mark.parametrize(
    ("column", "spell"),
    [
        ("Patient Age", "{:03d}Y".format),
        ("size", str),
        ("site_id", str),
        ("view", lambda n: ("PA", "AP")[n % 2]),
        ("taken", "2020-01-{:02d}".format),
        ("note", "seen on ward {}".format),
    ],
)
def test_a_column_that_only_describes_is_no_obstacle(store, table, column, spell):
    store.add("d", table(column, spell), test_fraction=0.4)
    assert rows(store, "SELECT count(split), count(group_id) FROM images") == [(36, 0)]


def test_a_case_for_each_image_does_not_hide_the_patient(store, table):
    lines = table("pid").read_text().splitlines()
    lines = [f"{line},{number or 'case_id'}" for number, line in enumerate(lines)]
    with pytest.raises(LexiscopeError, match="the column 'pid' may identify"):
        store.add("d", write(table("pid"), "\n".join(lines)), test_fraction=0.4)


def test_nor_do_two_sources_that_each_have_a_patient_once(store, table):
    path = table("pid")
    header, *lines = path.read_text().splitlines()
    sources = [write(path.with_stem(str(n)), "\n".join([header, *lines[n::3]])) for n in range(2)]
    store.add("d", sources[0], test_fraction=0.4)
    with pytest.raises(LexiscopeError, match="the column 'pid' may identify"):
        store.add("d", sources[1], test_fraction=0.4)


def test_a_column_of_subjects_wins_over_tags_that_were_anonymised_file_by_file(store, tmp_path):
    for number in range(2):
        write(tmp_path / f"{number}.dcm", dicom(noise(number), PatientID=f"anonymous{number}"))
    store.add("d", write(tmp_path / "m.csv", "path,subject\n0.dcm,S1\n1.dcm,S1"))
    assert rows(store, "SELECT group_id FROM images") == [("S1",), ("S1",)]


def test_the_patient_wins_over_the_lesion(store, tmp_path):
    for number in range(2):
        write(tmp_path / f"{number}.dcm", dicom(noise(number), PatientID="one"))
        save(tmp_path / f"{number}.png")
    records = ["0.dcm,L0,", "1.dcm,L1,", "0.png,L2,7", "1.png,L3,7"]
    store.add("d", write(tmp_path / "m.csv", "\n".join(["path,lesion_id,MRN", *records])))
    assert rows(store, "SELECT count(*) FROM images GROUP BY group_id") == [(2,), (2,)]


@pytest.mark.parametrize(("option", "column"), [("mask", "masks[1]"), ("label", "label")])
def test_an_empty_column_name_holds_for_a_folder_too(store, tmp_path, option, column):
    store.add("d", make_lesions(tmp_path / "lesions"), **{f"{option}_column": ""})
    assert rows(store, f"SELECT count(*), count({column}) FROM images") == [(12, 0)]


@pytest.mark.parametrize("key", ["Image_filename", "picture"])
def test_metadata_is_never_read_from_a_data_dictionary(store, tmp_path, key):
    book = openpyxl.Workbook()
    for record in (["Case ID No", key, "Age", "Shape"], [1, "a.png", 57, "oval"]):
        book.active.append(record)
    dictionary = book.create_sheet("Data Dictionary")
    for name in ("type", "Case_ID", key, "Age", "Shape"):
        dictionary.append([name, "what it means"])
    book.save(tmp_path / "clinical.xlsx")
    store.add("d", save(tmp_path / "images/a.png").parent, metadata=tmp_path / "clinical.xlsx")
    assert value(store, "SELECT metadata['Age'] FROM images") == "57"
