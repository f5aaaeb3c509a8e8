"""--labels and --split-list: which column is the key, and what its rows say."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.image_files.headers import FileHeader
from lexiscope.jobs.ingest.joining.relabelling import choose_labels
from lexiscope.jobs.ingest.joining.table_files import read_table_files
from lexiscope.jobs.ingest.joining.table_joins import join_tables
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.image_ids import IdMatcher
from lexiscope.store.common.reporting import SILENT
from support.files import write, write_table


class NoHeaders:
    reader, reporter = Reader(), SILENT

    def __getitem__(self, path):
        return FileHeader()


def joined(folder, names, tables, column="label", **options):
    """A column of the images, as text. A table's lines are separated by spaces."""
    tables = tables if isinstance(tables, dict) else {"labels.csv": tables}
    files = [
        write(folder / name, text.replace(" ", "\n") if isinstance(text, str) else text)
        for name, text in tables.items()
    ]
    options = SourceOptions(labels=files, **options)
    images = []
    for name in names.split():
        file, _, frame = name.partition("#")
        images.append(Entry(name, f"{folder}/{file}", frame=int(frame) if frame else None))
    headers = NoHeaders()
    images, _ = join_tables(
        images, str(folder), read_table_files(str(folder), options), options, headers
    )
    images, _ = choose_labels(images, options, SourceOptions(), SILENT)
    cells = [getattr(row, column) for row in images]
    return " ".join(
        "-" if c is None else c if isinstance(c, str) else f"[{'|'.join(c)}]" for c in cells
    )


@pytest.mark.parametrize(
    ("names", "tables", "labels"),
    [
        ("x/a1.png x/y/b2.png c3.png", "scan,label a1,p y\\b2.jpg,q lost,r", "p q -"),
        ("A1.JPG b2.png", "anything,label a1.jpg,p /old/place/b2.png,q", "p q"),
        ("007.png 12.png", "id,label 7.0,p 12.0,q", "p q"),
        ("007.png 7.png", "id,label 7,p 007,q", "q p"),
        ("7.png 8.png", "id,label 7,p 007,q 8,r", "p r"),
        ("v.nii.gz#1 v.nii.gz#2 w.nii.gz#1", "case,label v,p w.nii.gz,q", "p p q"),
        ("P1/s1/a.png P2/s1/a.png", "data/P1/s1/,1 data/P2/s1/,0", "1 0"),
        ("a.png b.png", {"list.txt": b"a.png 1\nb.png 0"}, "1 0"),
        ("p/a1.png q/b2.png", "file,label a1,p a1,q b2,q", "- q"),
        ("a.png b.png", {"list.txt": b"my a.png 1\nb.png 0"}, "- 0"),
        ("a.png b.png", "TRAIN,a.png,1 VALIDATION,b.png,0", "1 0"),
        ("01_2/7.png 01_2/8.png 02_1/7.png", "file,label 01_2_7.png,p 02_1_7.png,q", "p - q"),
        ("a.png b.png", {"1.csv": "image,level a,p", "2.csv": "image,level,usage b,q,x"}, "p q"),
        # Long tables, and one that only looks so.
        ("a.png b.png", "ID,Label a_p,1 a_q,0 b_p,0 b_q,1", "p q"),
        ("a_p.png a_q.png", "ID,Label a_p,1 a_q,0 b_p,0 b_q,1", "1 0"),
        ("a.png b.png", "image,finding,present a,p,1 a,q,0 b,p,0 b,q,1", "p q"),
        ("a.png b.png", "image,diagnosis,label a,p,1 b,q,0", "1 0"),
        # Small numbers that are not the key.
        ("1.png 2.png", ",age,id,label 1,1,2,p 2,2,1,q", "q p"),
        ("1.png 2.png", "id,filename,label 1,2.png,p 2,1.png,q", "q p"),
        ("1.png 2.png", "id,patient_id,image_id,label 1,1,2,p 2,2,1,q", "q p"),
        ("0/a1.png 1/b2.png", "id,name,covid,label 0,b2,0,p 1,a1,1,q", "q p"),
        ("p2/1.png p1/2.png", "patient,label 1,p 2,q", "q p"),
        # Folders.
        ("1/1/1.dcm 1/1/2.dcm 2/1/1.dcm", "patient_id,label 1,p 2,q", "p p q"),
        ("1/2/a.dcm 1/3/b.dcm 2/1/c.dcm", "series_id,label 1,p 2,q 3,r", "q r p"),
        ("00005/T1/a.dcm 00005/T2/a.dcm 00012/T1/a.dcm", "BraTS21ID,label 5,p 12,q", "p p q"),
        ("patient1/study1/a.png patient2/study1/a.png", "patient,label 1,p 2,q", "p q"),
        ("CT/P1/a.png PET/P1/a.png CT/P2/P2/a.png", "patient,label P1,p P2,q", "p p q"),
        ("P1/s1/a.png P1/s2/a.png P2/s1/a.png", "x,label P1/s1/,p P1/s2/,q P2/s1/,r", "p q r"),
        # Two columns together.
        ("train/1.png test/1.png", "id,set,label 1,Test.,p 1,training,q", "q p"),
        ("cat/1.png dog/1.png", "file,label 1.png,dog 1.png,cat", "cat dog"),
        (
            "049/1.jpg 049/2.jpg 050/1.jpg",
            "PatientNumber,SliceNumber,label 49,1,p 49,2,q 50,1,r",
            "p q r",
        ),
        ("P1/1/a.png P1/2/b.png P2/1/c.png", "patient,visit,label P1,1,p P1,2,q P2,1,r", "p q r"),
        ("1/1/a 1/2/b 2/1/c 3/1/d", "patient,visit,label 1,1,p 1,2,q 2,1,r 3,1,s", "p q r s"),
        ("P1/1.dcm P1/2.dcm P1/3.dcm", "patient,lesion_no,label P1,1,p P1,2,p", "p p p"),
        ("P1/a.png P2/b.png", "patient,label,note P1,p, P1,q,odd P2,q,", "- q"),
        # Several tables.
        ("train/1.png test/1.png", {"train.csv": "id,y 1,p", "test.csv": "id,y 1,q"}, "p q"),
        (
            "train/1.png train/2.png test/2.png test/3.png",
            {"train.csv": "id,y 1,p 2,q 3,r"},
            "p q - -",
        ),
        ("a/1.png b/1.png", {"a/l.csv": "file,y 1.png,p", "b/l.csv": "file,y 1.png,q"}, "p q"),
        (
            "a1.png b2.png",
            {"1.csv": "file,target a1,0 b2,1", "2.csv": "file,class a1,p b2,q"},
            "p q",
        ),
        ("a1.png b2.png", {"1.csv": "file,target a1,0", "2.csv": "file,class b2,q"}, "0 q"),
        (
            "a1.png b2.png c3.png",
            {
                "patients.csv": "age,Patient,dx 1,2,p 2,1,q",
                "studies.csv": "study_id,patient_id 1,1 2,1 3,2",
                "images.csv": "file,study_id a1,3.0 b2,1.0 c3,2.0",
            },
            "p q q",
        ),
    ],
)
def test_the_key_is_found(tmp_path, names, tables, labels):
    assert joined(tmp_path, names, tables) == labels


@pytest.mark.parametrize(
    ("names", "tables", "cause"),
    [
        ("1.png 2.png", "age,label 1,p 2,q", "'age' match file names, but that may be an accident"),
        ("0/a.png 1/b.png", "id,label 0,p 1,q 2,r 3,s 4,t", "may be an accident"),
        ("1.png 2.png", "id,file,label 1,x.png,p 2,y.png,q", "may be an accident"),
        ("part_1/a.png part_2/b.png", "id,label 1,p 2,q", "no id in .* matches an image"),
        ("p/a.png q/b.png", "image,label x,p y,q", "no id in .* first row has image 'x'"),
        ("1/2.png 2/1.png", "id,label 1,p 2,q", "matches both file names and folder names"),
        ("a1.png b2.png", "left,right,label a1,b2,p", "'left' and 'right' both match"),
        ("train/1.png test/1.png", "id,label 1,p", "'1' could be any of"),
        ("train/P1/a.png test/P1/b.png", "patient,label P1,p", "'P1' could be any of"),
        ("1.png", "file,label a/1.png,p b/1.png,q", "no id in"),
        ("train/1.png train/2.png", {"test.csv": "id,label 1,p"}, "named for the split test"),
        ("P1/a.png P2/b.png", "P1,p,5 P2,q,6", "has no header"),
        ("a.png", "file,p,q a,1,0 b,0,1 c,0,1 d,#REF!,0", "line 5: the column 'p' holds '#REF!'"),
        ("a.png", f"file,label a,{'x' * 5000}", "limit of 4,096 characters"),
        ("a1.png", "file,label", "no rows"),
        ("P1/a.png P1/b.png", "patient,side,label P1,L,p P1,R,q", "the labels differ by 'side'"),
        ("v1.tif#1 v1.tif#2", "file,slice,label v1,1,p v1,2,q", "--frame-column"),
        ("a1.png", {"1.csv": "file,label a1,p", "2.csv": "file,label a1,q"}, "label is 'p' else"),
        ("a1.png", {"train.csv": "file a1", "test.csv": "file a1"}, "split is 'train' elsewhere"),
        ("a1.png", "file,patient,label a1,7,p a1,8,p", "the group '7' and also '8'"),
        ("a1.png", "file,dx a1,#N/A", "line 2: the label is #N/A"),
        ("a1.png", {"l.csv.gz": gzip.compress(b"file\na1")[:-9]}, "damaged gzip"),
    ],
)
def test_a_doubtful_join_is_refused(tmp_path, names, tables, cause):
    with pytest.raises(LexiscopeError, match=cause):
        joined(tmp_path, names, tables)


def test_options_settle_the_doubt(tmp_path):
    assert joined(tmp_path, "1.png 2.png", "age,label 1,p 2,q", id_column="age") == "p q"
    table = {"l.txt": b"7 a.png p site1\n8 b.png q site1"}
    assert joined(tmp_path, "a.png b.png", table) == "- -"
    assert joined(tmp_path, "a.png b.png", table, label_column="column 3") == "p q"
    table = "ID,Label a_p,1 a_any,1 b_p,0 b_any,0"
    assert joined(tmp_path, "a.png b.png", table, label_column="any") == "1 0"
    table = "file,slice,label v1,2,q v1,1,p"
    assert joined(tmp_path, "v1.tif#1 v1.tif#2 v1.tif#3", table, frame_column="slice") == "p q -"


@pytest.mark.parametrize(
    ("table", "options", "labels", "concepts"),
    [
        ("file,label a,1.0 b,1 c,", {}, "1 1 - -", None),
        (
            "file,label a,1.0 b,-1.0 c,",
            {"relabel": ["=0.0", "1.0=p"], "ignore_labels": -1},
            "p 0 -",
            None,
        ),
        ("file,p,q,sex a,1,0,1 b,0,1,1 c,0,0,0", {}, "p q - -", None),
        ("file,p,q a,TRUE, b,,TRUE c,,", {"relabel": "=r"}, "p q r -", None),
        ("file,p,q,old a,x,,1 b,,yes,1", {"label_column": "p, q"}, "p q - -", None),
        ("file,p,q a,1,1 b,0,1 c,0,0", {}, None, "[p|q] [q] [] -"),
        ("file,p,q,r a,1,, b,0,1,", {}, None, "[p] [q] - -"),
        ("file,p,q a,-1,1 b,0,0", {"relabel": "=0"}, None, "[q] [] - -"),
        ("file,p,q a,1,0 a,0,1 b,0,1 b,0,1", {}, "- q - -", "[p|q] [q] - -"),
        ("file,label a,p a,P a, b,q", {}, "p q - -", None),
        ("file,label a,p a,q b,r", {"relabel": "q=p"}, "p r - -", None),
        ("file,p,q,r a,1e0,NaN,0 b,0,1.00,0 c,0,0,", {}, "p q - -", None),
        ("file,p,q,lesions a,1,0,1 b,0,1,2 c,0,1,1 d,0,1,0", {}, "p q q q", None),
        ("image,level a,0 b,4", {}, "0 4 - -", None),
        ("file,exudate,lesion,visit a,1,0,1 b,0,1,1", {}, "exudate lesion - -", None),
        ("file,label a,1 a, b,", {"relabel": "=0"}, "- 0 - -", "[1|0] [0] - -"),
        ("file,findings a,p|q b,p;r c,", {}, None, "[p|q] [p|r] [] -"),
        ("file,labels a,\"['p','q']\" b,[] c,['q']", {"relabel": "q="}, "p - - -", "[p] [] [] -"),
        ('file,label a,"p,q" b,p c,q', {"ignore_labels": "p"}, "q -", "[q] -"),
        ("file,dx a,p|q b,q c,", {"relabel": "=r"}, "- q r -", "[p|q] [q] [r] -"),
        ("file,dx a,p|q a,q b,q b,q c,p|q c,p|q", {}, "- q - -", "[p|q] [q] [p|q] -"),
        ("file,dx a,p|q b,q c,", {"label_column": "dx"}, "p|q q - -", "[p|q] [q] [] -"),
        ("file,dx a,p|q b,q", {"label_column": "dx", "ignore_labels": "q"}, "p|q - -", "[p|q] - -"),
        (
            "file,dx a,p|q b,q",
            {"label_column": "dx", "relabel": "p|q=r"},
            "r q - -",
            "[p|q] [q] - -",
        ),
        ('file,label a,"p,q" b,"p,r"', {}, "p,q p,r - -", None),
        ("file,label a,=cmd|x b,[bold]", {}, "=cmd|x [bold] - -", None),
        ("file,smoker,site a,1,0 b,0,1", {}, None, None),
        ("file,scanner_ge,scanner_canon a,1,0 b,0,1", {}, None, None),
        ("file,label a,p b,q Total,2 ```", {"label_column": ""}, None, None),
    ],
)
def test_labels_in_their_usual_shapes(tmp_path, table, options, labels, concepts):
    names = "a.png b.png c.png d.png"
    assert joined(tmp_path, names, table, **options) == (labels or "- - - -")
    found = joined(tmp_path, names, table, "concepts", **options)
    assert found == concepts if concepts else "[" not in found


@pytest.mark.parametrize(
    ("train", "test", "labels"),
    [("file,labels a,p|q", "file,labels b,p", "- p"), ("file,p,q a,1,1", "file,p,q b,1,0", "- -")],
)
def test_a_test_table_with_one_finding_in_each_row_gives_concepts_too(
    tmp_path, train, test, labels
):
    tables = {"train.csv": train, "test.csv": test}
    found = [joined(tmp_path, "a.png b.png", tables, c) for c in ("label", "concepts", "split")]
    assert found == [labels, "[p|q] [p]", "train test"]


def test_spaces_separate_only_findings_that_also_stand_alone(tmp_path):
    table = {"l.csv": b"Id,Target\na,16 0\nb,0\nc,16"}
    assert joined(tmp_path, "a.png b.png", table, "concepts") == "[16|0] [0]"
    table = {"l.csv": b"Id,labels\na,no finding\nb,finding"}
    assert joined(tmp_path, "a.png b.png", table) == "no finding finding"


def test_the_arms_of_a_study_are_not_groups(tmp_path):
    table = "participant_id,group sub-01,control sub-02,patient"
    assert joined(tmp_path, "sub-01/a.png sub-02/a.png", table, "group_id") == "- -"


CLEAN = "Scan,Befund,age\na1,p,5\nb2,q,6\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("5", "5,5"),
        "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "Labels by scan, second reading\n\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("Scan", "Aufnahme") + "Total,,11\n",
        ",Scan,Befund\n0,a1,p\n1,b2,q\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    table = {"l.csv": text.encode()}
    assert joined(tmp_path, "a1.png b2.png", table, label_column="befund") == "p q"


@pytest.mark.parametrize("ending", [".xlsx", ".parquet", ".jsonl"])
def test_a_table_with_types(tmp_path, ending):
    path = write_table(tmp_path / f"l{ending}", [("id", "p", "q"), (7.0, True, 0), (8.0, False, 1)])
    assert joined(tmp_path, "007.png 008.png", {path.name: path.read_bytes()}) == "p q"


@pytest.mark.parametrize(
    ("names", "train", "test", "splits"),
    [
        ("x/a1.png x/b2.png c3.png", "name\nx/a1.png 0\nlost", "b2\r\n\r\n", "train test -"),
        ("P1/a.png P1/b.png P2/a.png", "P1", "P2", "train train test"),
        ("train/1.png test/1.png", "1", "1", "train test"),
        ("a1.png b2.png c3.png", "7", "8", "train test train"),
    ],
)
def test_split_lists(tmp_path, names, train, test, splits):
    lists = {"training": write(tmp_path / "1.txt", train), "test": write(tmp_path / "2.txt", test)}
    tables = "file,patient a1,7 b2,8 c3,7" if train == "7" else {}
    assert joined(tmp_path, names, tables, "split", split_list=lists) == splits


def test_an_image_is_in_one_split_list(tmp_path):
    names = write(tmp_path / "1.txt", "a1")
    with pytest.raises(LexiscopeError, match="in the lists for both train and valid"):
        joined(tmp_path, "a1.png", {}, split_list=[f"train={names}", f"dev={names}"])


paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join)


@given(st.sets(paths, min_size=1), paths)
def test_the_index_of_ids_finds_what_a_scan_finds(ids, written):
    def is_alike(one):
        pairs = zip(one.split("/")[::-1], written.split("/")[::-1], strict=False)
        return all(a == b for a, b in pairs)

    assert sorted(IdMatcher(ids).alike(written)) == sorted(filter(is_alike, ids))


@settings(max_examples=40)
@given(
    st.permutations(range(6)), st.permutations(range(5)), st.sampled_from(["{}", "{}.0", "{}.png"])
)
def test_no_order_of_rows_or_columns_changes_the_join(tmp_path_factory, numbers, order, spelling):
    header = ["", "age", "image_id", "label", "patient_id"]
    records = [
        [str(at), str(5 - n), spelling.format(n), f"c{n}", str(n // 2)]
        for at, n in enumerate(numbers)
    ]
    table = " ".join(",".join(record[at] for at in order) for record in [header, *records])
    names = " ".join(f"{n % 2}/{n}.png" for n in range(6))
    assert joined(tmp_path_factory.getbasetemp(), names, table) == "c0 c1 c2 c3 c4 c5"
