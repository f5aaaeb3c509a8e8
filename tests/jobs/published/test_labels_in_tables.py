"""Likenesses of public datasets whose labels are in tables. Each goes in with one `add`."""

import gzip
import shutil
from collections import Counter

import pytest

from support.files import noise, rows, save, value, write
from support.pictures import dicom

ROLES = "SELECT label, split, group_id FROM images WHERE dataset = '{}' ORDER BY path, image_id"
CONCEPTS = """SELECT list(concept ORDER BY concept) FILTER (concept IS NOT NULL)
    FROM images LEFT JOIN concepts USING (dataset, image_id)
    WHERE dataset = '{}' GROUP BY path ORDER BY path"""


def table(path, header, lines):
    text = "\n".join([header, *lines, ""]).lstrip("\n").encode()
    return write(path, gzip.compress(text) if path.suffix == ".gz" else text)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "download"


@pytest.fixture
def added(store):
    """Each image's label, split and group, in the order of their paths."""

    def add(source, name="d", **options):
        store.add(name, source, **options)
        return rows(store, ROLES.format(name))

    return add


def concepts(store, name="d"):
    return [own or [] for (own,) in rows(store, CONCEPTS.format(name))]


def test_ham10000(store, added, out):
    for n in range(20):
        save(out / f"HAM10000_images_part_{n % 2 + 1}/ISIC_{n:07d}.jpg")
    labels = table(
        out / "HAM10000_metadata.csv",
        "lesion_id,image_id,dx,dx_type,age,sex",
        (
            f"HAM_{n // 2:07d},ISIC_{n:07d},{('nv', 'mel')[n // 2 % 2]},histo,50.0,male"
            for n in range(20)
        ),
    )
    found = added(out, labels=labels, test_fraction=0.4)
    assert found == added(labels, "manifest", test_fraction=0.4)
    assert [(label, group) for label, _, group in found] == 2 * [
        (("nv", "mel")[n % 2], f"HAM_{n:07d}") for n in range(10)
    ]
    assert found[:10] == found[10:]
    assert Counter(split for _, split, _ in found) == {"train": 12, "test": 8}
    assert value(store, "SELECT count(*) FROM images WHERE metadata['sex'] = 'male'") == 40
    assert found == added(out, "metadata", metadata=labels, test_fraction=0.4)
    assert value(store, "SELECT count(*) FROM images WHERE metadata['dx'] = label") == 40
    for name, label in (("dx_type", "histo"), ("", None)):
        found = added(out, f"by {name}.", metadata=labels, label_column=name)
        assert {one[0] for one in found} == {label}


def test_isic_2019_and_2017(added, out):
    for n in range(6):
        save(out / f"ISIC_Training_Input/ISIC_{n:07d}.jpg")
    hot = ["1.0,0.0,0.0", "0.0,1.0,0.0", "0.0,0.0,1.0"]
    truth = table(
        out / "ISIC_Training_GroundTruth.csv",
        "image,MEL,NV,BCC,UNK",
        (f"ISIC_{n:07d},{hot[n % 3]},0.0" for n in range(6)),
    )
    expected = [(label, None, None) for label in ("MEL", "NV", "BCC") * 2]
    assert added(out, labels=truth) == expected
    assert added(truth, "manifest", root=out / "ISIC_Training_Input") == expected
    lines = (f"ISIC_{n:07d},{hot[n % 3][:7]}" for n in range(6))
    truth = table(truth, "image_id,melanoma,seborrheic_keratosis", lines)
    found = added(out, "2017", labels=truth, relabel="=nevus")
    assert [label for label, *_ in found] == ["melanoma", "seborrheic_keratosis", "nevus"] * 2


def test_chexpert(store, added, out):
    tables = []
    for split, first, cells in (("train", 1, ["1.0", "0.0", "-1.0", ""]), ("valid", 9, ["1.0"])):
        names = [
            f"CheXpert-v1.0-small/{split}/patient{first + n // 2:05d}/study{n % 2 + 1}/view1.jpg"
            for n in range(len(cells))
        ]
        for name in names:
            save(out / name, noise(name))
        header = "Path,Sex,Age,No Finding,Edema,Pleural Effusion,Fracture"
        lines = (f"{name},Female,50,,1.0,{cell}," for name, cell in zip(names, cells, strict=True))
        tables.append(table(out / f"CheXpert-v1.0-small/{split}.csv", header, lines))
    choice = {"label_column": "Pleural Effusion", "ignore_labels": "-1.0", "relabel": "=0"}
    expected = [("1", "patient00001"), ("0", "patient00001"), ("0", "patient00002")]
    assert added(out / "CheXpert-v1.0-small", labels=tables, **choice) == [
        *((label, "train", group) for label, group in expected),
        ("1", "valid", "patient00009"),
    ]
    assert added(tables[0], "manifest", root=out, **choice) == [(a, None, b) for a, b in expected]
    assert {label for label, *_ in added(out, "all", labels=tables, relabel="-1=1")} == {None}
    both = ["Edema", "Pleural Effusion"]
    assert concepts(store, "all") == [both, ["Edema"], both, ["Edema"], both]


@pytest.mark.parametrize("order", [1, -1])
def test_mimic(added, out, order):
    studies, images = [], []
    for n, split in enumerate(["train", "train", "validate", "test"]):
        subject, study = 19000000 + max(n, 1), 59000000 + n
        studies.append(f"{subject},{study},,{('1.0', '0.0')[n % 2]}")
        for view in "ab":
            save(out / f"files/p19/p{subject}/s{study}/{view}{n}0-bbbb0000.jpg")
            images.append(f"{view}{n}0-bbbb0000,{study},{subject},{split}")
    tables = [
        table(out / "chexpert.csv.gz", "subject_id,study_id,Edema,Pleural Effusion", studies),
        table(out / "split.csv.gz", "dicom_id,study_id,subject_id,split", images),
    ]
    found = added(out / "files", labels=tables[::order], label_column="Pleural Effusion")
    assert (
        found[::2]
        == found[1::2]
        == [
            ("1", "train", "19000001"),
            ("0", "train", "19000001"),
            ("1", "valid", "19000002"),
            ("0", "test", "19000003"),
        ]
    )
    assert added(tables[1], "manifest", labels=tables[0], label_column="Pleural Effusion") == found


def test_nih(store, added, out):
    findings = ["No Finding", "Effusion", "Cardiomegaly|Effusion", "Mass", "Mass", "Effusion"]
    names = [f"{n // 2 + 1:08d}_{n % 2:03d}.png" for n in range(6)]
    for n, name in enumerate(names):
        save(out / f"images_{n // 4 + 1:03d}/images/{name}")
    entries = table(
        out / "Data_Entry_2017.csv",
        "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],",
        (f"{name},{findings[n]},{n % 2},{n // 2 + 1},2500,2048," for n, name in enumerate(names)),
    )
    lists = {
        "train": table(out / "train_val_list.txt", "", names[:4]),
        "test": table(out / "test_list.txt", "", names[4:]),
    }
    expected = [(findings[n], "test" if n > 3 else "train", str(n // 2 + 1)) for n in range(6)]
    columns = {"path_column": "Image Index", "label_column": "Finding Labels"}
    assert added(entries, "manifest", split_list=lists, **columns) == expected
    expected[2] = (None, "train", "2")
    assert added(out, labels=entries, split_list=lists) == expected
    assert concepts(store) == concepts(store, "manifest") == [own.split("|") for own in findings]


def test_rsna_boxes(store, added, out):
    names, lines = [f"0000000{n}-aaaa-bbbb" for n in range(4)], []
    for n, name in enumerate(names):
        write(out / f"stage_2_train_images/{name}.dcm", dicom(noise(n), PatientID=name))
        lines += [f"{name},{box}" for box in (["10.0,9,1", "50.0,9,1"] if n % 2 else [",,0"])]
    boxes = table(out / "stage_2_train_labels.csv", "patientId,x,y,Target", lines)
    assert added(out, labels=boxes) == [(str(n % 2), None, name) for n, name in enumerate(names)]
    assert rows(store, "SELECT max(metadata['x']), max(metadata['y']) FROM images") == [
        ("10.0|50.0", "9")
    ]
    found = added(boxes, "manifest", path_column="patientId", root=out / "stage_2_train_images")
    assert [label for label, *_ in found] == ["0", "1", "0", "1"]
    assert len({group for *_, group in found}) == 4


def test_vindr(store, added, out):
    seen = [["No finding"] * 3, ["Nodule", "Cardiomegaly", "Nodule"], ["Nodule"] * 2]
    for n in range(4):
        write(out / ("test" if n == 3 else "train") / f"{n}a5c3.dicom", dicom(noise(n)))
    boxes = (
        f"{n}a5c3,{name},{len(name)},R{reader},"
        for n, own in enumerate(seen)
        for reader, name in enumerate(own)
    )
    tables = [
        table(out / "annotations_train.csv", "image_id,class_name,class_id,rad_id,x_min", boxes),
        table(out / "annotations_test.csv", "image_id,class_name,x_min", ["3a5c3,Nodule,7"]),
    ]
    assert [one[:2] for one in added(out, labels=tables)] == [
        ("Nodule", "test"),
        *((label, "train") for label in ("No finding", None, "Nodule")),
    ]
    assert concepts(store) == [["Nodule"], ["No finding"], ["Cardiomegaly", "Nodule"], ["Nodule"]]


def test_mura(added, out):
    studies = [f"train/XR_HAND/patient0000{n // 2}/study{n % 2 + 1}/" for n in range(4)]
    for study in studies:
        save(out / study / "image1.png", noise(study))
    listed = table(out / "studies.csv", "", (f"{name},{n % 2}" for n, name in enumerate(studies)))
    assert added(listed) == [(str(n % 2), None, f"patient0000{n // 2}") for n in range(4)]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1,0", "0,1", "0,0"], [None] * 3),
        (["1,1", "?,0", "0,0"], [None] * 3),
        (["1,0", "0,1", "0,1"], list("pqq")),
    ],
)
def test_a_manifests_few_flags_are_metadata_unless_one_hot(store, added, out, cells, labels):
    lines = [f"{save(out / f'a{n}.png')},{own}" for n, own in enumerate(cells)]
    assert [label for label, *_ in added(table(out / "m.csv", "path,p,q", lines))] == labels
    assert not any(concepts(store))


def test_aptos_in_its_zip_file(added, out):
    for n, folder in enumerate(["train_images"] * 3 + ["test_images"]):
        save(out / folder / f"00{n}e1434d8d7.png")
    table(out / "train.csv", "id_code,diagnosis", (f"00{n}e1434d8d7,{n}" for n in range(3)))
    table(out / "test.csv", "id_code", ["003e1434d8d7"])
    expected = [(None, "test", None), *((str(n), "train", None) for n in range(3))]
    assert added(out, labels=[out / "train.csv", out / "test.csv"]) == expected
    packed = shutil.make_archive(out, "zip", out)
    assert added(packed, "zip", labels=f"{packed}/train.csv") == expected


def test_cbis_ddsm(store, added, out):
    lines = []
    for n, (patient, lesion) in enumerate([(1, 1), (2, 1), (2, 2)]):
        stem = f"Mass-Training_P_9000{patient}_LEFT_CC"
        image, mask = f"{stem}/1.2.{patient}/000000.dcm", f"{stem}_{lesion}/1.4.{n}/000001.dcm"
        write(out / image, dicom(noise(patient)))
        write(out / mask, dicom((noise(n) > 99).astype("u1") * 255))
        lines.append(
            f'P_9000{patient},{lesion},{("BENIGN", "MALIGNANT")[n % 2]},{image},"{mask}\n"'
        )
    header = "patient_id,abnormality id,pathology,image file path,ROI mask file path"
    cases = table(out / "mass_case_description_train_set.csv", header, lines)
    expected = [("BENIGN", "P_90001"), ("MALIGNANT", "P_90002"), ("BENIGN", "P_90002")]
    for name, options in {"d": {"source": out, "labels": cases}, "m": {"source": cases}}.items():
        found = added(name=name, mask_column="ROI mask file path", **options)
        assert [(label, group) for label, _, group in found] == expected
    assert rows(store, "SELECT count(*), count(DISTINCT masks) FROM images") == [(6, 3)]
    assert added(out, "unnamed", labels=cases) == found
    splits = table(out / "splits.csv", "file,split", (f"1.2.{n}/000000,test" for n in (1, 2)))
    found = added(out, "two", labels=[splits, cases], mask_column="ROI mask file path")
    assert found == [(label, "test", group) for label, group in expected]
