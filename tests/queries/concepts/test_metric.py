import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import lexiscope
from lexiscope import LexiscopeError
from support.files import write

concepts = st.sets(st.sampled_from("abcdef"))


def score(folder, predicted, truth):
    files = write(folder / "predicted.csv", predicted), write(folder / "truth.csv", truth)
    return lexiscope.open(folder / "no store").concepts.score(*files).to_pylist()[0]


@given(st.lists(st.tuples(concepts, concepts), max_size=6))
def test_it_is_the_mean_of_scikit_learns_f1_for_each_image(tmp_path_factory, pairs):
    pairs = [*pairs, ({"a"}, {"a", "b"})]
    predicted = [f"{n}.png,{';'.join(own).upper()}" for n, (own, _) in enumerate(pairs)]
    truth = [f"{n}\t{';'.join(own)}" for n, (_, own) in enumerate(pairs)]
    row = score(
        tmp_path_factory.getbasetemp(), "\n".join(["ID,CUIs", *predicted[::-1]]), "\n".join(truth)
    )
    each = [
        f1_score(*([c in side for c in "abcdef"] for side in (true, own)))
        for own, true in pairs
        if true
    ]
    assert (row["f1"], row["test_images"]) == (pytest.approx(np.mean(each)), len(each))


@pytest.mark.parametrize(
    ("predicted", "truth", "message"),
    [
        ("x,a", "x,a\ny,b", "lack 1 image: y"),
        ("x,a\nz,a", "x,a", "'z', which is not in the truth file"),
        ("x,a\nx.png,b", "x,a", "twice"),
        ("x," + ";".join(f"c{n}" for n in range(101)), "x,a", "the limit is 100"),
        ("x,a", "x,", "no image in the truth has a concept"),
    ],
)
def test_a_submission_that_does_not_fit_is_refused(tmp_path, predicted, truth, message):
    with pytest.raises(LexiscopeError, match=message):
        score(tmp_path, predicted, truth)
