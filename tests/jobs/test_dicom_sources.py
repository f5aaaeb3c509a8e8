"""Folders of DICOM files as sources: their layout, patients and headers."""

import logging
import shutil

import pydicom
import pytest

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.image_files.headers import Headers
from support.files import noise, rows, value, write
from support.pictures import DEEP, GREY, SAMPLES, dicom


@pytest.fixture
def clinic(tmp_path):
    files = {"p1/s1/IM0001": "SECRET1", "p1/s2/1.2.840.7": "SECRET1", "p2/s1/a.dcm": "SECRET2"}
    for name, patient in (files | {"p3/s1/b.DCM": ""}).items():
        tags = {"PatientID": patient, "PatientName": "SECRET^Name", "PatientBirthDate": "19010203"}
        write(tmp_path / "clinic" / name, dicom(noise(name), **tags))
    shutil.copy(SAMPLES / "dicomdirtests/DICOMDIR", tmp_path / "clinic")
    write(tmp_path / "clinic/README", "notes")
    return tmp_path / "clinic"


def test_a_tree_is_unlabelled_and_grouped_by_patient(store, clinic, tmp_path):
    store.add("d", clinic)
    ids, labels, groups = zip(
        *rows(store, "SELECT image_id, label, group_id FROM images ORDER BY 1"), strict=True
    )
    assert ids == ("p1/s1/IM0001", "p1/s2/1.2.840.7", "p2/s1/a.dcm", "p3/s1/b.DCM")
    assert labels == (None,) * 4
    assert groups[0] == groups[1] != groups[2]
    assert groups[2]
    assert groups[3] is None

    store.add("one level", clinic / "p1")
    store.add("classes", clinic, layout="class", group_pattern="")
    query = "SELECT DISTINCT label, group_id FROM images WHERE dataset = '{}' ORDER BY 1"
    assert rows(store, query.format("one level")) == [(None, groups[0])]
    assert rows(store, query.format("classes")) == [("p1", None), ("p2", None), ("p3", None)]

    other = type(store)(tmp_path / "other store")
    other.add("d", clinic)
    assert value(other, "SELECT min(group_id) FROM images") not in groups


def test_patient_tags_reach_neither_the_store_nor_a_log(store, models, clinic, capfd, caplog):
    caplog.set_level(logging.INFO)
    write(clinic / "p4/s1/cut", dicom(DEEP, PatientID="SECRET3")[:-9])
    write(clinic / "p4/s1/odd", dicom(GREY, PatientID="SECRET44").replace(b"LO\x08", b"US\x07"))
    store.add("d", clinic)
    store.embed(workers=1)
    assert value(store, "SELECT count(*) FROM failures") == 2
    tables = [store.sql(f"FROM '{path}'").to_pylist() for path in store.path.rglob("*.parquet")]
    everything = f"{tables} {capfd.readouterr()} {caplog.text}"
    assert "p1/s1/IM0001" in everything
    assert "SECRET" not in everything
    assert "19010203" not in everything


def test_a_header_is_read_again_only_when_its_file_changes(store, models, clinic, monkeypatch):
    store.add("d", clinic)
    write(clinic / "p3/s1/b.DCM", dicom(GREY, PatientID="SECRET2"))
    store.embed(workers=1)
    opened, read = [], Headers._read
    monkeypatch.setattr(Headers, "_read", lambda self, new: (opened.extend(new), read(self, new)))
    store.add("d", clinic)
    assert opened == [str(clinic / "p3/s1/b.DCM")]
    assert rows(store, "SELECT count(*) FROM images GROUP BY group_id") == [(2,), (2,)]


def test_a_header_that_failed_is_read_again(store, clinic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pydicom, "dcmread", None)
        store.add("d", clinic)
    store.add("d", clinic)
    assert value(store, "SELECT count(group_id) FROM images") == 3


def test_a_gap_in_the_group_column_does_not_make_one_patient_two(store, clinic):
    store.add("d", write(clinic / "m.csv", "path,patient\np1/s1/IM0001,A\np1/s2/1.2.840.7,\n"))
    assert rows(store, "SELECT group_id FROM images") == [("A",), ("A",)]


def test_one_patient_id_for_all_cannot_be_split(store, clinic):
    with pytest.raises(LexiscopeError, match="would leave the train or test split empty"):
        store.add("d", clinic / "p1", test_fraction=0.5)


def test_a_new_folder_cannot_quietly_change_the_layout(store, clinic):
    for old, new in (("p1", "external"), ("p2", "test"), ("p3", "val")):
        (clinic / old).rename(clinic / new)
    store.add("d", clinic)
    write(clinic / "incoming/a.dcm", dicom(GREY))
    with pytest.raises(LexiscopeError, match="4 of 4 images would lose their split"):
        store.add("d", clinic)
