"""What folders are taken for, from their names alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.image_files.layouts import read_folders


def read(folders, layout=None, each=30, **options):
    """Each folder's split, label and group, with `-` for none."""
    images = {tuple(filter(None, path.split("/"))): each for path in folders.split(",")}
    options = {"has_classes": True, "is_dicom": False} | options
    meanings, _ = read_folders("tree", images, layout, **options)
    return ",".join("/".join(part or "-" for part in meanings[path]) for path in images)


@pytest.mark.parametrize(
    "folders",
    [
        "images",
        "train_images",
        "part_1,part_2",
        "Part A,Part B",
        "HAM10000_images_part_1,HAM10000_images_part_2",
        "images_001/images,images_002/images",
        "imgs_part_1/imgs_part_1,imgs_part_2/imgs_part_2",
        "ISIC_2019_Training_Input/ISIC_2019_Training_Input",
        "stage_2_train_images",
        "Kvasir-SEG",
        "MontgomerySet/CXR_png",
        "subset0,subset1",
        "volume_pt1,volume_pt2",
        "chest",
        "covid_xrays",
        "batch1,batch2",
        ",images",
    ],
)
def test_structure_gives_nothing(folders):
    assert set(read(folders).split(",")) == {"-/-/-"}


@pytest.mark.parametrize(
    "folders",
    [
        "0,1,2,3,4",
        "1,2,3",
        "grade 1,grade 2,grade 3",
        "Stage1,Stage2",
        "class_01,class_02",
        "c0,c1,c2",
        "BIRADS 3,BIRADS 4A",
        "01_TUMOR,02_STROMA",
        "0Normal,1Doubtful",
        "yes,no",
        "ALL,AML",
        "CT,MRI,CXR",
        "CT_COVID,CT_NonCOVID",
        "COVID-19,COVID2019,Normal",
        "benign_images,malignant_images",
        "patients,controls",
        "Bengin cases,Normal cases",
        "stress test,rest",
        "normal",
        "glioma",
        "brain_tumor",
    ],
)
def test_classes_give_labels(folders):
    assert read(folders) == ",".join(f"-/{name}/-" for name in folders.split(","))


@pytest.mark.parametrize(
    "folders",
    [
        "patient1,patient2",
        "Patient A,Patient B",
        "p1,p2",
        "P001,P002",
        "case_01,case_02",
        "sub-01,sub-02",
        "10253,8863",
        "LIDC-IDRI-0001,LIDC-IDRI-0002",
        "TCGA_CS_4941_19960816,TCGA_DU_5849_19950405",
        "BraTS20_Training_001,BraTS20_Training_002",
        "00a3f2c19b,7fe01bd2ac",
        "1.2.840.1,1.2.840.2",
    ],
)
def test_patients_give_groups(folders):
    assert read(folders) == ",".join(f"-/-/{name}" for name in folders.split(","))


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("Training/glioma,Testing/glioma,Testing/no", "train/glioma/-,test/glioma/-,test/no/-"),
        ("train_images,test_images", "train/-/-,test/-/-"),
        ("imagesTr,imagesTs", "train/-/-,test/-/-"),
        ("a. Training Set,b. Testing Set", "train/-/-,test/-/-"),
        ("trainset,testset", "train/-/-,test/-/-"),
        ("ISIC-2017_Training_Data,ISIC-2017_Test_v2_Data", "train/-/-,test/-/-"),
        ("images/train2017,images/val2017", "train/-/-,valid/-/-"),
        ("train/images,test/images", "train/-/-,test/-/-"),
        ("train/CXR,test/CXR", "train/-/-,test/-/-"),
        ("oct/oct/train/a,oct/oct/val/b,oct/oct/val/a", "train/a/-,valid/b/-,valid/a/-"),
        ("seg_train/seg_train/a,seg_test/seg_test/a", "train/a/-,test/a/-"),
        ("cyst/train,cyst/test,mass/train", "train/cyst/-,test/cyst/-,train/mass/-"),
        ("health,sick,tb,test", "-/health/-,-/sick/-,-/tb/-,test/-/-"),
        ("cyst,mass,unlabelled", "-/cyst/-,-/mass/-,-/-/-"),
        ("train,test,extra", "train/-/-,test/-/-,extra/-/-"),
        ("train/a,test1/a,test2/a", "train/a/-,test1/a/-,test2/a/-"),
        ("Dataset_BUSI_with_GT/cyst,Dataset_BUSI_with_GT/mass", "-/cyst/-,-/mass/-"),
        ("COVID/images,Normal/images", "-/COVID/-,-/Normal/-"),
        ("cyst/cyst,mass/mass", "-/cyst/-,-/mass/-"),
        ("part_1/cyst,part_2/cyst,part_2/mass", "-/cyst/-,-/cyst/-,-/mass/-"),
        ("cyst/patient1,mass/patient2", "-/cyst/patient1,-/mass/patient2"),
        ("train/patient1/study1,valid/patient2/study1", "train/-/patient1,valid/-/patient2"),
        ("files/p10/p1001/s501,files/p11/p1102/s502", "-/-/p1001,-/-/p1102"),
        ("IMD002/IMD002_Image,IMD003/IMD003_Image", "-/-/IMD002,-/-/IMD003"),
        ("HGG/B19_2013_2_1,LGG/B19_TCIA09_141_1", "-/HGG/B19_2013_2_1,-/LGG/B19_TCIA09_141_1"),
        (
            "sub-01/ses-1/anat,sub-01/ses-2/anat,sub-02/ses-1/anat",
            "-/-/sub-01,-/-/sub-01,-/-/sub-02",
        ),
        ("CXR_png,test", "-/-/-,test/-/-"),
        (
            "training_data/fold_0/all,training_data/fold_1/hem,validation_data/a_test_phase_data",
            "train/all/-,train/hem/-,valid/-/-",
        ),
        ("case1/benign,case2/malignant", "-/benign/case1,-/malignant/case2"),
        ("train/07,train/12,test/07,test/12", "train/07/-,train/12/-,test/07/-,test/12/-"),
    ],
)
def test_a_tree_is_read_level_by_level(folders, expected):
    assert read(folders) == expected


@pytest.mark.parametrize(
    ("folders", "layout"),
    [
        (",cyst,mass", "class"),
        ("T1,T2", "class"),
        ("yes,no,outlined/train,outlined/test", "class-split"),
        ("Test,Control", "class"),
        ("ChinaSet/CXR_png,MontgomerySet/CXR_png", "class"),
        ("normal,pneumonia,samples", "class"),
        ("train1,train2,test", "unlabelled"),
        ("hand/patient1/study1_negative,elbow/patient2/study1_positive", "class-group"),
        ("01,02,03", "group"),
        ("2017,2018", "group"),
        ("1,2,3,4,5,6,7", "class"),
        ("images,figures", "unlabelled"),
        ("site1,site2", "unlabelled"),
        ("original,augmented", "unlabelled"),
        ("10253/0,10253/1,8863/0", "group-class"),
        ("lung/aca,lung/scc,colon/aca", "skip-class"),
        ("benign/adenosis,malignant/ductal", "class"),
        ("train/anna,train/ben,test/carl", "split-group"),
        ("train/cyst,test/cyst,cyst", "split-class"),
        ("train_cyst,train_mass,test_cyst,test_mass", "split"),
    ],
)
def test_where_it_cannot_be_told_the_likeliest_layout_is_named(folders, layout):
    with pytest.raises(LexiscopeError, match="--layout") as refusal:
        read(folders)
    assert refusal.value.fix == {"layout": layout}
    assert read(folders, layout)
    assert {meaning.split("/")[1] for meaning in read(folders, has_classes=False).split(",")} == {
        "-"
    }


def test_many_small_folders_may_be_patients():
    names = ",".join(first + last for first in ("anna", "ben", "eva") for last in "klmnopq")
    assert read(names, each=30).startswith("-/annak/-")
    with pytest.raises(LexiscopeError, match="may be classes, patients or neither"):
        read(names, each=3)


@pytest.mark.parametrize(
    ("folders", "layout", "expected"),
    [
        ("part_1,part_2", "class", "-/part_1/-,-/part_2/-"),
        ("tumour/p1,tumour/p2", "class", "-/tumour/-,-/tumour/-"),
        ("x/x/train/a,x/x/test/b", "split-class", "train/a/-,test/b/-"),
        ("external/cyst,external/mass", "split-class", "external/cyst/-,external/mass/-"),
        ("cyst/train,cyst/test", "class-split", "train/cyst/-,test/cyst/-"),
        ("x/10253/0,x/8863/1", "group-class", "-/0/10253,-/1/8863"),
        ("cyst,unlabelled", "class", "-/cyst/-,-/unlabelled/-"),
        ("x/cyst/anna,x/mass/ben", "class-group", "-/cyst/anna,-/mass/ben"),
        ("x/cyst/anna,x/mass/ben", "skip-skip-group", "-/-/anna,-/-/ben"),
    ],
)
def test_a_given_layout_starts_below_a_wrapping_folder(folders, layout, expected):
    assert read(folders, layout) == expected


def test_a_series_that_is_named_test_is_no_split():
    assert read("anna/Test,anna/Chest,ben/Chest", is_dicom=True) == "-/-/-,-/-/-,-/-/-"


NAMES = st.sampled_from(
    ["train", "test_images", "images", "part_1", "p1", "p2", "cyst", "mass", "0"]
)


@given(st.sets(st.lists(NAMES, max_size=4).map("/".join), min_size=1, max_size=6))
def test_no_tree_gives_structure_or_a_patient_as_a_label(folders):
    def outcome(ordered):
        try:
            return dict(zip(ordered, read(",".join(ordered)).split(","), strict=True))
        except LexiscopeError as refusal:
            return read(",".join(sorted(ordered)), refusal.fix["layout"]) and {}

    found = outcome(sorted(folders))
    assert found == outcome(sorted(folders, reverse=True))
    assert {meaning.split("/")[1] for meaning in found.values()} <= {"-", "cyst", "mass", "0"}
