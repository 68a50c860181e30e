"""A graph's rows in a dictionary, which follows the same edits and says what the graph must be."""

import numpy as np
import pandas as pd

import daskssl
from tests.reference import knn_graph


def table(ids, x):
    """Return features with a column of ids."""
    columns = [f"f{number}" for number in range(x.shape[1])]
    return pd.DataFrame(x, columns=columns).assign(id=list(ids))[["id", *columns]]


class Rows:
    """Rows by id. A dictionary orders them as a graph does: replaced in place, new ones last."""

    def __init__(self, draw, count, seed=0):
        self.random = np.random.default_rng(seed)
        self._draw = draw
        self._named = 0
        self.by_id = dict(zip(self._new_ids(count), draw(self.random, count), strict=True))

    def _new_ids(self, count):
        self._named += count
        return [f"row {number}" for number in range(self._named - count, self._named)]

    @property
    def x(self):
        return np.array(list(self.by_id.values()))

    def table(self):
        return table(self.by_id, self.x)

    def edit(self, added=0, replaced=0, removed=0):
        """Change so many random rows, and return the arguments that do the same to a graph."""
        old = self.random.choice(list(self.by_id), replaced + removed, replace=False).tolist()
        gone = old[:removed]
        ids = self.random.permutation(old[removed:] + self._new_ids(added)).tolist()
        x = self._draw(self.random, len(ids))
        for name in gone:
            del self.by_id[name]
        self.by_id |= dict(zip(ids, x, strict=True))
        return {"add": table(ids, x) if ids else None, "remove": gone}


def assert_same_weights(graph, expected):
    found = graph.to_scipy().toarray()
    np.testing.assert_array_equal(found > 0, expected > 0)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def assert_is_knn_graph(graph, rows, k, **options):
    assert graph.ids().tolist() == list(rows.by_id)
    assert_same_weights(graph, knn_graph(rows.x, k, **options))
    daskssl.verify(graph.path)


def assert_same_graph(graph, fresh):
    """Compare two graphs that may be too large for dense matrices."""
    found, expected = graph.to_scipy().sorted_indices(), fresh.to_scipy().sorted_indices()
    np.testing.assert_array_equal(found.indptr, expected.indptr)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-5)
    for key in ("nodes", "components", "isolated_nodes", "zero_rows", "copies"):
        assert graph.report.get(key) == fresh.report.get(key), key
