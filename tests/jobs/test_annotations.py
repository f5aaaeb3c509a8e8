import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.tables.concept_files import read_concepts
from lexiscope.render.output import Destination
from lexiscope.store.common.image_ids import IdMatcher
from support.files import rows, save, write

A, B = "C0000001", "C0000002"
EXPECTED = {"x1": [A, B], "x2": [], "x3": [B]}


@pytest.mark.parametrize(
    "text",
    [
        f"ID,CUIs\nx1,{A};{B}\nx2,\nx3,{B}\n",
        f"ID\tcuis\nx1\t{A};{B}\nx2\t\nx3\t{B}",
        f"x1\t{A};{B}\nx2\nx3\t{B}",
        f"x1\t{A},{B}\nx2\t\nx3\t{B}",
        f"x1\t\t{A}\t{B}\t\nx2\t\t\nx3\t\t{B}\t",
        f"x1,{A},{B}\nx2,,\nx3,{B},",
        f"x1,{A};{B}\nx2\nx3,{B};{B.lower()}",
        f"x1|{A};{B}\nx2|\nx3|{B}",
        f'\ufeffConcepts by image name;\r\n\r\nID;CUIs\r\nx1;"{A}; {B};"\r\n;\r\nx2;\r\nx3;{B}\r\n',
        f"ID;CUIs\nx1;{A};{B}\nx2\nID;CUIs\nx3;{B}",
        f'caption,Image ID,concepts\n"a, b",x1,{A}|{B}\nc,x2,\nd,x3,{B}',
        f"Image Index,Finding Labels,Patient Age\nx1,{A}|{B},54\nx2,,3\nx3,{B},7",
        f"ROCO_ID,CUIs\nx1,{A};{B}\nx2,\nx3,{B}",
        f"Figure,Findings\nx1,{A};{B}\nx2,\nx3,{B}",
        f"id,filename,label,concept_ids\n3,x1,ct,{A};{B}\n2,x2,ct,\n1,x3,mr,{B}",
        f",ID,CUIs\n0,x1,\"['{A}', '{B}']\"\n1,x2,[]\n2,x3,['{B}']",
        f"id,concept 1,concept 2\nx1,{A},{B}\nx2,,\nx3,{B},",
        f"image_id,concept\nx1,{A}\nx2,\nx3,{B}\nx1,{B}",
    ],
)
def test_every_layout_gives_the_same_annotations(tmp_path, text):
    assert read_concepts(write(tmp_path / "c.csv", text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no images"),
        ("ID,CUIs\n,a", "line 2: there is no id"),
        ("ID,CUIs\nx,a;b\nx,a", "line 3: 'x' has other concepts"),
        ("ID,lung,heart\nx,0,1", "needs one column"),
        ("ID,concept1,concept2\nx,-1,1", "columns of 0 and 1"),
        ("ID,Caption\nx,A chest film", "needs one column"),
        ("ID,concept,present\nx,a,0", "needs one column"),
        ('ID,CUIs\nx,"mass, edema"', "a comma may join two concepts"),
        ("ID,CUIs\nx,[a b]", "cannot read the list"),
        ("ID,CUIs,modality\nx,a,b,ct", "line 2: the row has more cells"),
        ('ID,CUIs\nx,"a\ny,b', "check its quotes"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    with pytest.raises(LexiscopeError, match=cause):
        read_concepts(write(tmp_path / "c.csv", text))


names = st.from_regex(r"[a-z=@\-'\"]([a-z ,\"=]{0,3}[a-z])?", fullmatch=True).filter(
    lambda name: (
        "  " not in name and not name.startswith("'") and name not in ("id", "name", "file")
    )
)


@given(st.dictionaries(names, st.lists(names, max_size=3, unique=True), min_size=1, max_size=5))
def test_a_submission_reads_back_as_it_was_written(tmp_path_factory, annotations):
    path = tmp_path_factory.getbasetemp() / "submission.csv"
    columns = {
        "ID": list(annotations),
        "CUIs": [";".join(own) + ";" for own in annotations.values()],
    }
    Destination(path=path).write(pa.table(columns))
    assert read_concepts(path) == annotations


def test_ids_match_with_or_without_folders_and_endings():
    matcher = IdMatcher(
        ["train/ct/a.png", "valid/ct/a.png", "train/b.JPG", "1.2.3", "c.png", "c.tif"]
    )
    for written, expected in {
        "b": "train/b.JPG",
        "data\\train\\b.png": "train/b.JPG",
        "valid/ct/a": "valid/ct/a.png",
        "1.2.3.dcm": "1.2.3",
        "x/c.tif": "c.tif",
        "1.2": None,
        "valid/b": None,
    }.items():
        assert matcher.find(written, "here") == expected
    for written in ("a", "ct/a.png", "c"):
        with pytest.raises(LexiscopeError, match="could be any of"):
            matcher.find(written, "here")


@pytest.fixture
def images(tmp_path):
    for name in ("CT/x1.png", "CT/x2.png", "MR/x3.png", "MR/x4.png"):
        save(tmp_path / "images" / name)
    return tmp_path / "images"


VIEW = "SELECT image_id, concept, modality FROM concepts ORDER BY ALL"


def test_a_file_for_each_modality_and_the_modality_from_folders(store, images, tmp_path, capsys):
    write(tmp_path / "files/ct.csv", f"x1,{A},{B}\nx2\nlost,{A}")
    write(tmp_path / "files/mr.csv", f"x3.png,{B.lower()}\nx4,{B}")
    store.add("d", images, concepts=tmp_path / "files")
    assert rows(store, VIEW) == [
        *(("CT/x1.png", concept, "ct") for concept in (A, B)),
        *((f"MR/x{n}.png", B, "mr") for n in (3, 4)),
    ]
    said = capsys.readouterr().err
    assert "ct.csv: no image for 1 annotation: lost" in said
    assert "2 distinct, on 4 of 4 images, of which 1 have none" in said


def test_metadata_gives_the_modality_and_both_files_are_read_again(store, images, tmp_path):
    concepts = write(tmp_path / "c.csv", f"ID,CUIs\nx1,{A}")
    metadata = write(tmp_path / "m.csv", "Modality;ID;age\nPET;x1;007")
    store.add("d", images, concepts=concepts, metadata=metadata)
    write(concepts, f"ID,CUIs\nx1,{B}\nx3,{A}")
    store.add("d", images)
    assert rows(store, VIEW) == [("CT/x1.png", B, "pet"), ("MR/x3.png", A, "mr")]
    assert rows(store, "SELECT max(metadata['age']) FROM images") == [("007",)]


def test_annotations_are_not_lost_or_mixed_unasked(store, images, tmp_path):
    first, second = write(tmp_path / "1.csv", f"x1,{A}"), write(tmp_path / "2.csv", f"x3,{B}")
    store.add("d", images, concepts=first)
    store.add(
        "d", save(tmp_path / "more/x9.png").parent, concepts=write(tmp_path / "9.csv", "x9,z")
    )
    before = rows(store, VIEW)
    for options, message in [
        ({"concepts": second}, "would lose their concepts"),
        ({"concepts": [first, write(tmp_path / "3.csv", f"x1.png,{B}")]}, "has other concepts"),
        ({"concepts": write(tmp_path / "4.csv", f"y,{A}")}, "no id in .* matches an image"),
        ({"concepts": tmp_path / "absent.csv"}, "does not exist"),
        (
            {"metadata": write(tmp_path / "m.csv", "ID,age\nx1,5\nx1,6")},
            "age is '5' elsewhere and '6' here",
        ),
    ]:
        with pytest.raises(LexiscopeError, match=message):
            store.add("d", images, **options)
    assert rows(store, VIEW) == before
    store.add("d", images, concepts=second, prune=True)
    assert [row[0] for row in rows(store, VIEW)] == ["MR/x3.png", "x9.png"]


def test_metadata_gives_groups_and_no_column_goes_unasked(store, images, tmp_path):
    manifest = write(images / "m.csv", "id,path,Modality\na,CT/x1.png,\nb,MR/x3.png,")
    first = write(tmp_path / "1.csv", "filename,modality,Patient ID\nx1.png,us,P4")
    store.add("d", manifest, metadata=first, concepts=write(tmp_path / "c.csv", "a,z"))
    assert rows(store, "SELECT group_id FROM images ORDER BY image_id") == [("P4",), (None,)]
    assert rows(store, VIEW) == [("a", "z", "us")]
    with pytest.raises(
        LexiscopeError, match="would lose their metadata in the columns Modality, Patient ID"
    ):
        store.add("d", manifest, metadata=write(tmp_path / "2.csv", "id,age\na,5"))


def test_an_id_in_another_splits_folder_does_not_match(store, tmp_path, capsys):
    folder = save(tmp_path / "test/1.png").parent
    concepts = write(tmp_path / "c.csv", "train/1,a\ntest/1,b")
    store.add("d", folder, concepts=concepts)
    assert rows(store, "SELECT concept FROM concepts") == [("b",)]
    store.add("d", folder, concepts=write(concepts, "test/1,c"))
    assert "Annotations: 1 changed, 0 removed" in capsys.readouterr().err
