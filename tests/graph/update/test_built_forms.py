"""The forms in which a night's rows arrive: with a batch's own index, with types, or not at all."""

import anndata
import numpy as np
import pytest

import daskssl
from daskssl.errors import DataError
from tests.graph.update.rows import assert_same_weights, table
from tests.graph.update.test_built import normal
from tests.reference import knn_graph

X = normal(np.random.default_rng(0), 110)
BATCH = table(range(10), X[100:]).drop(columns="id")


def counts(graph):
    return [graph.report["update"][key] for key in ("added", "replaced", "removed")]


def test_a_batchs_own_index_replaces_no_rows(build, tmp_path):
    graph = build(X[:100])
    BATCH.to_csv(tmp_path / "pandas.csv")
    BATCH[::3].to_parquet(tmp_path / "filtered.parquet")
    for add in (BATCH.iloc[[1, 2, 7]], tmp_path / "pandas.csv", tmp_path / "filtered.parquet"):
        with pytest.raises(DataError, match=r"may merely count its own rows.*--id-column none"):
            daskssl.update_graph(graph, add=add)
    graph = daskssl.update_graph(graph, add=daskssl.Source(tmp_path / "pandas.csv", id=False))
    assert_same_weights(graph, knn_graph(X, 12))
    assert counts(daskssl.update_graph(graph, add=BATCH[3:5].rename_axis("id"))) == [0, 2, 0]
    assert counts(daskssl.update_graph(graph.path, add=BATCH[3:5], remove=[3, 4])) == [2, 0, 2]


def test_default_names_of_cells_replace_no_rows(build):
    graph = build(anndata.AnnData(X[:100]))
    with pytest.raises(DataError, match=r"would replace the rows \[0, 1, 2\].*ids that the graph"):
        daskssl.update_graph(graph, add=anndata.AnnData(X[100:]))


def test_an_unnamed_index_of_the_users_own_ids_replaces_rows(build):
    graph = build(table(range(0, 1000, 10), X[:100]))
    graph = daskssl.update_graph(graph, add=BATCH[:3].set_axis([20, 5, 990]))
    assert counts(graph) == [1, 2, 0]


def test_inputs_without_rows_add_nothing(build, tmp_path):
    graph = build(table(range(100), X[:100]))
    rows = table(range(100, 110), X[100:])
    csv, parquet = tmp_path / "none.csv", tmp_path / "none.parquet"
    rows[:0].to_csv(csv, index=False)
    rows[:0].to_parquet(parquet)
    several = [daskssl.Source(csv), daskssl.Source(parquet)]
    for number, add in enumerate([csv, parquet, [], [rows[:0]], several]):
        assert counts(daskssl.update_graph(graph.path, add=add, remove=[number])) == [0, 0, 1]
    assert counts(daskssl.update_graph(graph.path, add=csv)) == [0, 0, 0]
    graph = daskssl.update_graph(graph.path, add=[rows[:0], csv, rows, parquet])
    assert_same_weights(graph, knn_graph(X[5:], 12))
    csv.write_text("")
    with pytest.raises(DataError, match="is empty"):
        daskssl.update_graph(graph, add=csv)


def test_one_row_may_be_a_vector(build):
    assert_same_weights(daskssl.update_graph(build(X[:100]), add=X[100]), knn_graph(X[:101], 12))


def test_ids_of_19_digits_may_come_as_text(build):
    first = 2 * 10**18
    graph = build(table(range(first, first + 100), X[:100]))
    graph = daskssl.update_graph(graph, add=table([str(first), str(2**63 - 1)], X[100:102]))
    assert counts(graph) == [1, 1, 0]
    assert graph.ids()[-1] == 2**63 - 1
    with pytest.raises(DataError, match="are integers"):
        daskssl.update_graph(graph, add=table([str(2**63)], X[:1]))


def test_no_numbers_are_left_after_the_largest_id(build):
    graph = daskssl.update_graph(build(X[:100]), add=table([2**63 - 1], X[100:101]))
    with pytest.raises(DataError, match="no numbers are left"):
        daskssl.update_graph(graph, add=X[101:])


def test_one_input_takes_a_type_and_draws_a_warning_without(build):
    halves = {"old": table(range(50), X[:50]), "new": table(range(50), X[50:100])}
    graph = build([daskssl.Source(rows, types=name) for name, rows in halves.items()])
    rows = table([7, 50], X[100:102])
    graph = daskssl.update_graph(graph, add=daskssl.Source(rows, types="new"))
    assert counts(graph) == [1, 1, 0]
    assert graph.ids()[-1] == "new:50"
    with pytest.warns(UserWarning, match="were added as new ones. The graph's ids begin with"):
        daskssl.update_graph(graph, add=rows)


def test_another_model_is_noticed_where_even_neighbors_are_far_apart(build):
    x = np.random.default_rng(0).normal(size=(1100, 200)) + 0.7 * (np.arange(200) < 100)
    assert not daskssl.update_graph(build(x[:1000]), add=x[1000:]).report["warnings"]
    with pytest.warns(UserWarning, match="another embedding model"):
        daskssl.update_graph(build(x[:1000]), add=x[1000:, ::-1])


def test_a_header_may_be_in_another_letter_case(build):
    rows = table(range(100, 110), X[100:]).rename(columns=str.upper).iloc[:, ::-1]
    graph = daskssl.update_graph(build(table(range(100), X[:100])), add=rows)
    assert_same_weights(graph, knn_graph(X, 12))


def test_ties_fall_as_in_a_build_once_the_first_of_some_copies_is_removed(build):
    far = 100 + np.arange(400) ** 1.5
    x = np.array([-10, 10, 11, 0, *[-10] * 600, *far], "f4")[:, None]
    graph = daskssl.update_graph(build(x, k=1), remove=[0])
    assert not graph.report["update"]["rebuilt"]
    assert_same_weights(graph, build(x[1:], k=1).to_scipy().toarray())
