import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskssl
from daskssl.estimator import LabelSpreader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXCEPTIONS = {
    "check_classifiers_classes": "It uses -1 as a class. scikit-learn exempts its own by name.",
}


@parametrize_with_checks([LabelSpreader()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_takes_the_place_of_label_spreading_in_a_pipeline():
    x, truth = load_digits(return_X_y=True)
    y = np.where(np.arange(1400) < 50, truth[:1400], -1)
    theirs, ours = (
        make_pipeline(
            StandardScaler(), kind(kernel="knn", n_neighbors=10, alpha=0.9, max_iter=999)
        ).fit(x[:1400], y)
        for kind in (LabelSpreading, LabelSpreader)
    )
    assert ours.score(x[1400:], truth[1400:]) >= theirs.score(x[1400:], truth[1400:]) - 0.01
    model = ours[-1]
    assert (model.transduction_ == model.classes_[model.label_distributions_.argmax(axis=1)]).all()
    assert (model.transduction_ == theirs[-1].transduction_).mean() > 0.85
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1)
    assert daskssl.explain(model.result_, 77)["label"] == model.transduction_[77]


def test_a_row_that_no_seed_reaches_is_not_the_first_class():
    y = np.array(["a", -1, -1, "b", -1, -1, -1], object)
    model = LabelSpreader(n_neighbors=2).fit([[0], [1], [2], [3], [100], [101], [102]], y)
    assert list(model.transduction_) == ["a", "a", "b", "b", -1, -1, -1]
    assert list(model.predict([[0.1], [99]])) == ["a", -1]
    assert model.predict_proba([[99]]).tolist() == [[0.5, 0.5]]
