import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import daskssl
from tests import reference

PROFITS = [[0, 2, 2], [0, 2, 3], [2, 3, 0]]


def as_matrix(pairs):
    return scipy.sparse.coo_array(([1] * len(pairs), (pairs["left"], pairs["right"]))).toarray()


def test_the_examples_of_the_slides():
    one, two = (as_matrix(daskssl.match(PROFITS, b=b, maximize=True)).tolist() for b in (1, 2))
    assert one == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert two in ([[0, 1, 1], [1, 0, 1], [1, 1, 0]], [[1, 0, 1], [0, 1, 1], [1, 1, 0]])  # A tie.


@pytest.mark.parametrize("seed", range(24))
def test_a_unique_optimum_is_found(seed):
    random = np.random.default_rng(seed)
    n, m, b = [(1, 1, 1), (9, 9, 9), (30, 30, 1), (25, 25, 4), (40, 10, 2), (8, 36, 9)][seed % 6]
    if seed // 6 % 2:
        left, right = random.normal(size=(n, 3)), random.normal(2, size=(m, 3))
        costs, pairs = cdist(left, right), daskssl.match(left, scipy.sparse.csr_array(right), b=b)
    else:
        costs = np.where(random.random((n, m)) < 0.1 * (m > 9), np.inf, random.normal(size=(n, m)))
        pairs = daskssl.match(costs, b=(b, n * b // m))
    best, chosen = reference.best_matching(costs, [b] * n + [n * b // m] * m, bipartite=True)
    np.testing.assert_array_equal(as_matrix(pairs), chosen)
    assert pairs["cost"].sum() == pytest.approx(best)


def test_ties_still_give_the_least_cost():
    costs = np.random.default_rng(0).integers(3, size=(30, 30)) * 1.0
    pairs = daskssl.match(costs, b=14)
    assert set(as_matrix(pairs).sum(axis=0)) == set(as_matrix(pairs).sum(axis=1)) == {14}
    assert pairs["cost"].sum() == reference.best_matching(costs, 14, bipartite=True)[0]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([np.ones((4, 6))], {"b": 2}, r"nearest that works is b = \(3, 2\)"),
        ([np.ones((4, 4))], {"b": (2, 3)}, r"b = \(2, 2\)"),
        ([np.ones((4, 4))], {"b": 5}, r"b = \(4, 4\)"),
        ([[[1, np.nan], [1, 1]]], {}, "nan in row 0, column 1"),
        ([scipy.sparse.csr_array([[1, 0], [1, 0]])], {}, "forbids too many"),
        ([np.ones((4, 2)), np.ones((4, 3))], {}, "the same features"),
        ([np.ones((4, 4))], {"metric": "cosine"}, "no effect"),
        ([np.ones((10**5, 1))] * 2, {"memory": "2GB"}, "at least"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(daskssl.Error, match=message):
        daskssl.match(*arguments, **options)
