"""Updates of graphs from features, against the definition and against fresh builds."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import scipy.sparse
from sklearn.neighbors import NearestNeighbors

import daskssl
from daskssl.graph.handle import graph_store
from daskssl.graph.search import kept_lists
from daskssl.graph.update.built import report, stages
from daskssl.graph.update.built.neighbors import joining, probing
from daskssl.store.manifest import find_manifest
from tests.graph.update.rows import (
    Rows,
    assert_is_knn_graph,
    assert_same_graph,
    assert_same_weights,
    table,
)
from tests.reference import epsilon_graph, knn_graph
from tests.samples import embeddings

STORAGE = Path(__file__).parents[3] / "storage"
SCHEMA = json.loads((STORAGE / "manifest.schema.json").read_text())


def normal(random, count):
    return random.normal(size=(count, 5)).astype("f4")


def on_a_grid(random, count):
    """Draw rows among which most distances tie, and some rows are equal."""
    return random.integers(0, 6, (count, 4)).astype("f4")


def positive(random, count):
    return random.random((count, 5)) + 0.01


CASES = {
    "plain": (normal, {}),
    "ties": (on_a_grid, {}),
    "ties-mutual": (on_a_grid, {"symmetrize": "min"}),
    "ties-manhattan": (on_a_grid, {"metric": "manhattan", "symmetrize": "max"}),
    "cosine": (normal, {"metric": "cosine"}),
    "minkowski": (positive, {"metric": "minkowski", "p": 2.5}),
    "chi2": (positive, {"metric": "chi2"}),
}


@pytest.mark.parametrize("case", CASES)
def test_any_sequence_of_updates_gives_the_neighbors_of_a_fresh_build(case, build, limit):
    draw, options = CASES[case]
    rows = Rows(draw, 500, seed=list(CASES).index(case))
    graph = build(rows.table(), k=4, search="exact", **options)
    updated_in_part = 0
    for _ in range(6):
        limit(rows.random.choice([130, 300, 10_000]), cache=rows.random.choice([0, 10**8]))
        counts = rows.random.integers(0, [40, 10, 15]) * (rows.random.random(3) < 0.7)
        graph = daskssl.update_graph(graph, **rows.edit(*counts))
        assert_is_knn_graph(graph, rows, 4, **options)
        update = graph.report["update"]
        assert [update[key] for key in ("added", "replaced", "removed")] == counts.tolist()
        updated_in_part += not update["rebuilt"]
    assert updated_in_part >= 5
    jsonschema.validate(find_manifest(graph.path), SCHEMA)


def test_only_new_rows_and_those_that_lost_a_neighbor_are_searched(build, scheduler, limit):
    limit(1500)
    rows = Rows(normal, 4000)
    graph = build(rows.table(), k=6, search="exact")
    _, neighbors = NearestNeighbors(n_neighbors=6).fit(rows.x).kneighbors()
    old_ids = np.array(list(rows.by_id))
    edit = rows.edit(added=70, removed=30)
    is_gone = np.isin(old_ids, edit["remove"])
    graph = daskssl.update_graph(graph.path, **edit)
    bereft = np.sum(is_gone[neighbors].any(axis=1) & ~is_gone)
    assert graph.report["update"]["searched_rows"] == 70 + bereft
    assert_same_graph(graph, build(rows.table(), k=6, search="exact"))


@pytest.mark.parametrize(
    ("name", "weights"), [("binary", daskssl.Binary()), ("llr", daskssl.LLR())]
)
def test_other_weights_are_those_of_a_fresh_build(name, weights, build):
    rows = Rows(normal, 300)
    graph = daskssl.update_graph(build(rows.table(), k=4, weights=weights), **rows.edit(9, 2, 3))
    assert not graph.report["update"]["rebuilt"]
    np.testing.assert_allclose(
        graph.to_scipy().toarray(), knn_graph(rows.x, 4, weights=name), atol=2e-3
    )


@pytest.mark.filterwarnings("ignore:.*sampled new rows")
def test_a_crowd_of_new_rows_far_away_gets_lists_of_its_own(build, limit):
    limit(700)
    random = np.random.default_rng(0)
    x, crowd = normal(random, 4000), normal(random, 1500) / 10 + 1000
    graph = daskssl.update_graph(build(x, search="exact"), add=crowd)
    assert graph.report["update"]["searched_rows"] == 1500
    assert_same_graph(graph, build(np.vstack([x, crowd]), search="exact"))
    assert np.diff(graph_store(graph).arrays["feature_cell_ends"].read(), prepend=0).max() < 600


@pytest.mark.parametrize("counts", [(400, 0, 0), (0, 0, 280), (0, 300, 0), (0, 0, 40)])
def test_a_large_change_searches_all_rows_and_says_so(counts, build, limit):
    limit(110)
    rows = Rows(normal, 300)
    graph = daskssl.update_graph(build(rows.table()), **rows.edit(*counts))
    assert "searching all rows" in graph.report["update"]["reason"]
    assert_is_knn_graph(graph, rows, 12)


@pytest.mark.filterwarnings("ignore:.*(zero vectors|rows are empty)")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("sparse", [False, True])
def test_rows_that_are_zero_come_and_go(metric, sparse, build, limit):
    limit(150)
    random = np.random.default_rng(1)
    x = random.random((420, 30)) * (random.random((420, 30)) < 0.3)
    x[[3, 50, 51, 405]] = 0
    form = scipy.sparse.csr_array if sparse else np.asarray
    other_form = np.asarray if sparse else scipy.sparse.csr_array
    graph = build(form(x[:400]), k=3, metric=metric)
    graph = daskssl.update_graph(graph, add=form(x[400:410]), remove=[7, 50])
    graph = daskssl.update_graph(graph, add=other_form(x[410:]))
    fresh = build(form(np.delete(x, [7, 50], axis=0)), k=3, metric=metric)
    assert not graph.report["update"]["rebuilt"]
    assert_same_graph(graph, fresh)


def test_copies_are_set_aside_and_put_back_as_in_a_fresh_build(build, limit):
    limit(1200)
    random = np.random.default_rng(0)
    x = normal(random, 3000)
    graph = build(x, k=6)
    copies = np.repeat(x[:60], 11, axis=0)
    x = np.vstack([x, copies])
    graph = daskssl.update_graph(graph, add=copies)
    assert graph.report["copies"] == 660
    assert_same_graph(graph, build(x, k=6))

    more = normal(random, 20)
    graph = daskssl.update_graph(graph, add=more, remove=[0, 1, 3030, 2000])  # Originals go too.
    assert graph.report["update"]["searched_rows"] < 50
    x = np.vstack([np.delete(x, [0, 1, 3030, 2000], axis=0), more])
    assert_same_graph(graph, build(x, k=6))

    gone = graph.ids()[3000:3650]
    graph = daskssl.update_graph(graph, remove=gone)
    assert "copies" not in graph.report
    assert_same_graph(graph, build(np.delete(x, np.s_[3000:3650], axis=0), k=6))


def test_a_b_matching_is_rebuilt_and_says_so(new_store):
    rows = Rows(normal, 200)
    edges = daskssl.BMatching(4)
    graph = daskssl.build_graph(rows.table(), new_store(), edges=edges)
    with pytest.warns(UserWarning, match="rebuilt from its features. In a b-matching"):
        graph = daskssl.update_graph(graph, **rows.edit(5, 1, 2))
    assert graph.report["update"]["rebuilt"]
    assert_same_graph(graph, daskssl.build_graph(rows.table(), new_store(), edges=edges))


def test_an_epsilon_graph_is_rebuilt_and_says_so(new_store):
    rows = Rows(normal, 200)
    graph = daskssl.build_graph(rows.table(), new_store(), edges=daskssl.Epsilon(1.5))
    with pytest.warns(UserWarning, match="Only kNN edges can be updated"):
        graph = daskssl.update_graph(graph, **rows.edit(5, 1, 2))
    assert_same_weights(graph, epsilon_graph(rows.x, 1.5))


@pytest.mark.parametrize("case", ["ties", "ties-mutual", "cosine", "chi2"])
def test_a_graph_without_kept_lists_gets_them_from_its_edges(case, build, limit, monkeypatch):
    limit(200)
    draw, options = CASES[case]
    rows = Rows(draw, 600)
    with monkeypatch.context() as patch:
        patch.setattr("daskssl.graph.stages.keep_lists", lambda *_: {})
        graph = build(rows.table(), k=4, **options)
    assert kept_lists.find_lists(graph_store(graph)) is None
    graph = daskssl.update_graph(graph, **rows.edit(10, 2, 3))
    assert graph.report["update"]["rebuilt"] == (case in ("ties-mutual", "chi2"))
    assert_is_knn_graph(graph, rows, 4, **options)
    graph = daskssl.update_graph(graph, **rows.edit(10, 2, 3))
    assert not graph.report["update"]["rebuilt"]
    assert_is_knn_graph(graph, rows, 4, **options)


@pytest.mark.parametrize("name", ["v1-features.zarr", "0.1.0/jobs/features.graph.zarr"])
def test_a_store_of_the_first_release_is_updated(name, tmp_path):
    graph = daskssl.open_graph(shutil.copytree(STORAGE / name, tmp_path / "graph.zarr"))
    store = graph_store(graph)
    x = store.arrays["features"].read()[np.argsort(store.arrays["feature_rows"].read())]
    settings = graph.report["settings"]
    new = x[:1] * 1.01 + 0.25
    added = table(["new"], new).set_axis(["id", *store.manifest["columns"]], axis=1)
    ids = graph.ids().tolist()
    graph = daskssl.update_graph(graph, add=added)
    # Only Euclidean distances are measured again along the edges.
    assert graph.report["update"]["rebuilt"] == (settings["metric"] == "minkowski")
    assert graph.ids().tolist() == [*ids, "new"]
    edges = settings["edges"]
    metric = {key: settings[key] for key in settings.keys() & {"metric", "p"}}
    expected = knn_graph(np.vstack([x, new]), edges["k"], symmetrize=edges["symmetrize"], **metric)
    np.testing.assert_array_equal(graph.to_scipy().toarray() > 0, expected > 0)
    assert graph.report["format_version"] == 1


def true_recall(graph, x, k):
    """Return the share of all rows' true neighbors that are among their edges."""
    _, neighbors = NearestNeighbors(n_neighbors=k).fit(x).kneighbors()
    rows = np.repeat(np.arange(len(x)), k)
    return np.mean(graph.to_scipy()[rows, neighbors.ravel()] > 0)


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("manhattan", marks=pytest.mark.slow)])
def test_approximate_updates_keep_the_recall_and_report_it(metric, build, limit):
    limit(8000)
    random = np.random.default_rng(0)
    x = embeddings(random, 21_600, 32, dimensions=8)
    graph = build(x[:20_000], k=8, search="approximate", metric=metric)
    for start in range(20_000, 21_600, 400):
        gone = random.choice(graph.ids(), 40, replace=False)
        graph = daskssl.update_graph(graph, add=x[start : start + 400], remove=gone)
        assert graph.report["search"] == "approximate"
        assert graph.report["update"]["searched_rows"] < 1000
    assert graph.report["update"]["drift"] == pytest.approx(4 * 440 / 21_000, rel=0.05)
    assert not graph.report["update"]["rebuild_advised"]
    assert graph.report["recall"] > 0.97
    if metric == "euclidean":
        assert true_recall(graph, x[graph.ids()], 8) > 0.98


def test_a_join_makes_up_for_probes_and_gives_way_if_it_does_not(build, limit, monkeypatch):
    limit(9000)
    x = embeddings(np.random.default_rng(0), 20_900, 48, dimensions=20)
    monkeypatch.setattr(probing, "cost_of_exact_join", lambda *_: 0)
    monkeypatch.setattr(joining, "JOINED_PAIRS", 5000)
    graph = daskssl.update_graph(build(x[:20_000], search="approximate"), add=x[20_000:20_450])
    assert graph.report["joins"] == 1
    probes = graph.report["probed_cells"]
    _, neighbors = NearestNeighbors(n_neighbors=12).fit(x[:20_450]).kneighbors()
    found = (
        graph.to_scipy()[np.repeat(np.arange(20_450), 12), neighbors.ravel()].reshape(-1, 12) > 0
    )
    assert found[20_000:].mean() > 0.98
    assert found[neighbors >= 20_000].mean() > 0.98

    monkeypatch.setattr(probing, "_JOIN_LEAVES", 0.05)
    monkeypatch.setattr(joining.Join, "pairs_by_group", lambda _: [])
    graph = daskssl.update_graph(graph, add=x[20_450:])
    assert graph.report["joins"] == 0
    assert graph.report["probed_cells"] > probes


def test_a_fallen_recall_or_much_drift_brings_the_advice_to_rebuild(build, monkeypatch):
    x = embeddings(np.random.default_rng(0), 12_400, 32, dimensions=16)
    graph = build(x[:12_000], search="approximate", recall=0.7)
    assert graph.report["recall"] < 0.95
    with monkeypatch.context() as patch:
        patch.setattr(report, "_MOST_DRIFT", 0.01)
        with pytest.warns(UserWarning, match="came and went since the last build are 2%"):
            graph = daskssl.update_graph(graph, add=x[12_000:12_200])
    assert graph.report["update"]["rebuild_advised"]

    # The graph was built to a low recall, and is now held to a high one.
    monkeypatch.setattr(stages, "falls_short", lambda missed, _: probing.falls_short(missed, 0.98))
    with pytest.warns(UserWarning, match="recall has fallen to .* A rebuild is worthwhile"):
        daskssl.update_graph(graph, add=x[12_200:])


@pytest.mark.filterwarnings("ignore:Balancing")
def test_a_solve_sets_out_from_the_result_before_an_update(build):
    x = normal(np.random.default_rng(0), 1020)
    seeds = {row: int(x[row, 0] > 0) for row in range(20, 40)}
    graph = build(x[:1000])
    before = daskssl.propagate(graph, seeds)
    graph = daskssl.update_graph(graph, add=x[1000:], remove=[0, 1])
    cold, warm = daskssl.propagate(graph, seeds), daskssl.propagate(graph, seeds, start=before)
    assert warm.report["iterations"] < cold.report["iterations"]
    np.testing.assert_allclose(warm.to_pandas()["score"], cold.to_pandas()["score"], atol=1e-3)
    with pytest.raises(daskssl.UsageError, match="another graph"):
        daskssl.propagate(build(x), seeds, start=before)


def test_an_updated_graph_serves_predict_and_the_blend(build):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=700)
    x = normal(random, 700) + 6 * truth[:, None]
    graph = daskssl.update_graph(build(x[:600]), add=x[600:650], remove=range(10))
    seeds = {row: truth[row] for row in [*range(10, 40), 620]}
    result = daskssl.propagate(graph, seeds, daskssl.Blend())
    labels = result.to_pandas()
    assert labels["id"].tolist() == list(range(10, 650))
    assert labels["label"].tolist() == truth[10:650].tolist()
    assert daskssl.predict(result, x[650:])["label"].tolist() == truth[650:].tolist()
