"""What an update makes of ids and of bad input, and how it survives faults."""

import signal

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import daskssl
from daskssl.errors import BudgetError, DataError, UsageError
from tests.faults import contents, interrupted_after, start_forkserver
from tests.graph.update.rows import Rows, assert_is_knn_graph, assert_same_weights, table
from tests.graph.update.test_built import normal
from tests.reference import knn_graph
from tests.samples import embeddings

X = normal(np.random.default_rng(0), 230)


def test_row_numbers_stay_with_their_rows_and_are_never_used_again(build):
    graph = daskssl.update_graph(build(X[:200]), add=X[200:210])
    assert graph.report["ids"] == "row numbers"
    graph = daskssl.update_graph(graph, remove=[5, 209])
    graph = daskssl.update_graph(graph, add=X[210:220])
    ids = [number for number in range(220) if number not in (5, 209)]
    assert graph.ids().tolist() == ids
    assert_same_weights(graph, knn_graph(X[ids], 12))


def test_a_row_number_names_the_row_to_replace(build):
    graph = daskssl.update_graph(build(X[:200]), add=table([17], X[200:201]))
    assert graph.report["ids"] == "row numbers"
    assert_same_weights(graph, knn_graph(X[[*range(17), 200, *range(18, 200)]], 12))
    graph = daskssl.update_graph(graph, add=table(["500"], X[201:202]))
    graph = daskssl.update_graph(graph, add=X[202:203])
    assert graph.ids().tolist()[-3:] == [199, 500, 501]


def test_an_id_that_is_removed_and_added_is_a_new_row(build):
    graph = build(table(range(200), X[:200]))
    graph = daskssl.update_graph(graph, add=table([3], X[200:201]), remove=[3])
    assert graph.ids().tolist() == [0, 1, 2, *range(4, 200), 3]
    assert_same_weights(graph, knn_graph(np.delete(X[:201], 3, axis=0), 12))


def test_named_columns_may_come_in_another_order(build):
    rows = Rows(normal, 200)
    graph = build(rows.table())
    added = rows.edit(added=5)["add"]
    assert_is_knn_graph(daskssl.update_graph(graph, add=added[added.columns[::-1]]), rows, 12)


def test_a_night_without_changes_counts_unknown_ids_and_keeps_results_valid(build):
    graph = build(X[:200])
    result = daskssl.propagate(graph, {0: "a", 1: "b"}, balance="none")
    with pytest.warns(UserWarning, match="2 of the 2 ids to remove are not in the graph"):
        graph = daskssl.update_graph(graph, add=X[:0], remove=[200, 999])
    assert graph.report["update"]["unknown_ids"] == 2
    assert graph.report["update"]["added"] == 0
    assert len(daskssl.predict(result, X[200:])) == 30


def test_the_same_rows_without_ids_twice_draw_a_warning(build):
    graph = daskssl.update_graph(build(X[:200]), add=X[200:])
    with pytest.warns(UserWarning, match="now in the graph twice"):
        daskssl.update_graph(graph, add=X[200:])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [8, 200, 3000])
def test_rows_from_another_model_draw_a_warning(metric, count, build):
    x = embeddings(np.random.default_rng(0), 2000 + count, 64, dimensions=10)
    rotation = scipy.stats.ortho_group.rvs(64, random_state=0)
    assert not daskssl.update_graph(build(x[:2000], metric=metric), add=x[2000:]).report["warnings"]
    with pytest.warns(UserWarning, match="another embedding model"):
        daskssl.update_graph(build(x[:2000], metric=metric), add=x[2000:] @ rotation)


WITH_NAN = table(["a", "b"], np.where([[0], [1]], np.nan, X[:2]))
BAD = {
    "width": (DataError, "4 features a row, and the graph 5", {"add": X[:3, :4]}),
    "columns": (DataError, "lacks the graph's columns", {"add": table("ab", X[:2, :4])}),
    "no ids": (DataError, "has no ids, and the rows", {"add": X[:3]}),
    "text id": (DataError, "'007', and the ids", {"add": table(["007"], X[:1])}),
    "repeated id": (DataError, "the id '7' twice", {"add": table([7, 7], X[:2])}),
    "nan": (DataError, "id 'b' has None", {"add": WITH_NAN}),
    "too large": (DataError, "1e.60 in row 0", {"add": table("a", np.full((1, 5), 1e60))}),
    "all removed": (UsageError, "rows left", {"remove": range(200)}),
    "too few left": (UsageError, "needs more than 12 rows", {"remove": range(190)}),
    "nothing": (UsageError, "nothing to update", {}),
    "no file": (DataError, "missing.npy", {"add": "missing.npy"}),
    "memory": (BudgetError, "needs at least", {"remove": [1], "memory": "100MB"}),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_refused_and_the_old_graph_stays_whole(case, build, tmp_path):
    error, message, arguments = BAD[case]
    graph = build(table(range(200), X[:200]))
    before = contents(tmp_path)
    with pytest.raises(error, match=message):
        daskssl.update_graph(graph.path, **arguments)
    assert contents(tmp_path) == before


def test_a_graph_without_features_or_a_path_without_a_graph_is_refused(build, tmp_path):
    with pytest.raises(UsageError, match="keeps no features"):
        daskssl.update_graph(build(X, keep_features=False), remove=[1])
    with pytest.raises(DataError, match="does not exist"):
        daskssl.update_graph(tmp_path / "none.zarr", remove=[1])
    assert not (tmp_path / "none.zarr").exists()


@pytest.fixture
def night(build, limit, tmp_path):
    """Return a graph, its rows after an edit, and that edit with its new rows in a file."""
    limit(150)
    rows = Rows(normal, 400)
    graph = build(rows.table(), k=4)
    edit = rows.edit(20, 3, 4)
    edit["add"].to_parquet(tmp_path / "new.parquet")
    return graph, rows, edit | {"add": tmp_path / "new.parquet"}


@pytest.mark.parametrize("tasks", [3, 12, 22, 31, 40, 55, 70])
def test_an_interrupted_update_leaves_the_old_graph_and_resumes(night, tasks):
    graph, rows, edit = night
    before = graph.to_scipy().toarray()
    with interrupted_after(tasks), pytest.raises(KeyboardInterrupt):
        daskssl.update_graph(graph.path, **edit)
    assert_same_weights(daskssl.open_graph(graph.path), before)
    updated = daskssl.update_graph(graph.path, **edit)
    assert updated.report["resumed_tasks"] >= tasks - 1
    assert_is_knn_graph(updated, rows, 4)
    assert len(list(graph.path.glob("data-*"))) == 1
    assert not list(graph.path.parent.glob(".daskssl-*"))


def test_work_for_other_ids_to_remove_is_not_resumed(night):
    graph, rows, edit = night
    with interrupted_after(30), pytest.raises(KeyboardInterrupt):
        daskssl.update_graph(graph.path, add=edit["add"], remove=edit["remove"][1:])
    assert_is_knn_graph(daskssl.update_graph(graph.path, **edit), rows, 4)


KILLED_UPDATE = """
import os, signal, types, daskssl
from tests.faults import intercept_batches

def die_after(run_batch, batch, on_result):
    run_batch(batch, on_result)
    if batch.stage == stage:
        os.kill(os.getpid(), signal.SIGKILL)

intercept_batches(types.SimpleNamespace(setattr=setattr), die_after)
daskssl.update_graph(path, **edit)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["match", "keep", "search", "write"])
def test_a_killed_update_leaves_the_old_graph(night, stage):
    graph, rows, edit = night
    before = graph.to_scipy().toarray()
    names = {"stage": stage, "path": graph.path, "edit": edit}
    child = start_forkserver().Process(target=exec, args=(KILLED_UPDATE, names))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_same_weights(daskssl.open_graph(graph.path), before)
    assert_is_knn_graph(daskssl.update_graph(graph.path, **edit), rows, 4)
    assert len(list(graph.path.glob("data-*"))) == 1


def test_a_graph_in_an_object_store_is_updated(bucket, tmp_path):
    rows = Rows(normal, 300)
    daskssl.build_graph(rows.table(), f"{bucket}/graph.zarr", edges=daskssl.KNN(4))
    graph = daskssl.update_graph(f"{bucket}/graph.zarr", **rows.edit(9, 2, 3), scratch=tmp_path)
    assert_is_knn_graph(graph, rows, 4)
