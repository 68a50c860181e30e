"""The rows that `suggest` lists, and each step that chooses them against a plain reference."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import daskssl
from daskssl.cli.main import main
from daskssl.graph.handle import graph_store
from daskssl.plan.budget import array_room, parse_memory
from daskssl.quality.suggestions import choose, coarsening, diffusion
from daskssl.quality.suggestions.clustering import cluster
from daskssl.store import arrays
from tests.samples import blobs, grid_edges, labels_of, path_graph, random_graph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def by_position(graph):
    """Return the dense weights of a graph in its stored order."""
    order = graph_store(graph).graph.order.read()
    return graph.to_scipy().toarray()[order][:, order]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 400)
    monkeypatch.setattr(coarsening, "_TILE_ENTRIES", 37)


def test_with_every_node_a_landmark_the_coarse_graph_is_the_graph(load, small_chunks):
    graph = load(random_graph(np.random.default_rng(0), 150))
    landmarks = np.random.default_rng(1).permutation(150)
    expected = by_position(graph)[landmarks][:, landmarks]
    coarse = coarsening.coarsen(graph_store(graph).graph, landmarks)
    np.testing.assert_allclose(coarse.weights.toarray(), expected, rtol=1e-6)
    np.testing.assert_allclose(coarse.degrees, expected.sum(axis=1), rtol=1e-5)


def test_aggregates_are_the_nodes_nearest_to_each_landmark(load):
    random = np.random.default_rng(0)
    ends = np.arange(1, 60), np.array([random.integers(node) for node in range(1, 60)])
    tree = scipy.sparse.coo_array((random.random(59) + 0.1, ends), (60, 60))
    graph = load(tree + tree.T)
    weights = by_position(graph)
    landmarks = random.choice(60, 9, replace=False)
    hops = shortest_path(weights, unweighted=True)[:, landmarks].min(axis=1)
    aggregate = dict(zip(landmarks, range(9), strict=True))
    for node in np.argsort(hops)[9:]:
        aggregate[node] = aggregate[np.argmax(weights[node] * (hops == hops[node] - 1))]
    members = np.eye(9)[[aggregate[node] for node in range(60)]]
    expected = (members.T @ weights @ members) * (1 - np.eye(9))
    coarse = coarsening.coarsen(graph_store(graph).graph, landmarks)
    np.testing.assert_allclose(coarse.weights.toarray(), expected, rtol=1e-6)
    np.testing.assert_allclose(coarse.degrees, weights[landmarks].sum(axis=1), rtol=1e-6)


def test_a_dense_graph_is_thinned_and_keeps_its_degrees(load):
    graph = load(1 - np.eye(400))
    coarse = coarsening.coarsen(graph_store(graph).graph, np.arange(400)).weights
    assert coarse.nnz < 2.1 * coarsening.SAMPLED_ENTRIES * 400
    assert coarse.sum(axis=1).mean() == pytest.approx(399, rel=0.03)


def test_the_embedding_estimates_the_cosines_of_the_walks(monkeypatch):
    monkeypatch.setattr(diffusion, "DIMENSIONS", 8000)
    weights = scipy.sparse.csr_array(path_graph(40))
    walk = 0.25 * np.eye(40) + 0.75 * weights.toarray() / weights.sum(axis=1)[:, None]
    profiles = np.zeros((40, 40))
    for steps, share in (8, 0.5), (32, 1):
        ends = np.linalg.matrix_power(walk, steps)
        ends -= ends.mean(axis=0)
        profiles += share * ends / np.linalg.norm(ends, axis=1, keepdims=True)
    vectors = diffusion.embed(weights)
    np.testing.assert_allclose(
        vectors @ vectors.T, 1 - cdist(profiles, profiles, "cosine"), atol=0.06
    )


def test_clusters_go_to_the_groups_without_a_fixed_center():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(6), 50)
    points = (np.eye(16)[group] + 0.05 * random.normal(size=(300, 16))).astype("f4")
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    found = cluster(points, np.ones(300), np.eye(16, dtype="f4")[:2], 4)
    merits = random.random(300)
    expected = []
    for members in np.arange(100, 300).reshape(4, 50):
        distances = np.linalg.norm(points[members] - points[members].mean(axis=0), axis=1)
        core = members[np.argsort(distances)[:5]]
        expected.append(core[merits[core].argmax()])
    assert sorted(found.representatives(merits)) == expected
    assert (found.assignment[:100] == -1).all()


@pytest.mark.parametrize("form", ["dense", "sparse", "without features", "imported", "coarsened"])
def test_a_graph_without_seeds_gives_a_row_of_each_group(form, build, load, monkeypatch):
    x, blob = blobs(np.random.default_rng(0), 1200, 12, count=8, apart=2)
    if form == "coarsened":
        monkeypatch.setattr(choose, "_MOST_CANDIDATES", 200)
    graph = build(
        scipy.sparse.csr_array(x) if form == "sparse" else x,
        keep_features=form != "without features",
    )
    if form == "imported":
        graph = load(graph.to_scipy())
    listed = daskssl.suggest(graph, 8)
    assert sorted(blob[listed["id"]]) == list(range(8))
    np.testing.assert_allclose(listed["rows"], np.bincount(blob)[blob[listed["id"]]], rtol=0.2)
    assert listed[["label", "predicted", "confidence"]].isna().all(axis=None)
    assert listed.equals(daskssl.suggest(graph.path, 8))


@pytest.mark.parametrize(("before", "added", "gain"), [(0, 20, 0.08), (10, 20, 0.02)])
def test_suggested_digits_beat_random_ones(before, added, gain, build):
    x, y = load_digits(return_X_y=True)
    graph = build(x)

    def label(rows):
        return daskssl.propagate(graph, dict(zip(rows, y[rows], strict=True)))

    gains = []
    for draw in range(4):
        rows = np.random.default_rng(draw).permutation(len(y))[: before + added]
        listed = daskssl.suggest(label(rows[:before]) if before else graph, added)
        ours = label(np.concatenate([rows[:before], listed["id"]]))
        gains.append(np.mean(labels_of(ours) == y) - np.mean(labels_of(label(rows)) == y))
    assert np.mean(gains) > gain


@pytest.mark.parametrize(
    ("distinct", "copies", "options"),
    [
        (150, 2, {}),
        (100, 8, {}),
        (150, 2, {"keep_features": False}),
        (150, 2, {"weights": daskssl.Binary()}),
    ],
)
def test_no_copy_of_a_seed_or_of_another_row_is_listed(distinct, copies, options, build):
    x, blob = blobs(np.random.default_rng(0), distinct, 5, apart=1)
    graph = build(np.tile(x, (copies, 1)), **options)
    assert sorted(daskssl.suggest(graph, 1000)["id"] % distinct) == list(range(distinct))
    result = daskssl.propagate(graph, {distinct + row: blob[row] for row in range(30)})
    assert sorted(daskssl.suggest(result, 1000)["id"] % distinct) == list(range(30, distinct))


def test_zero_vectors_are_copies_of_each_other(build):
    x = np.random.default_rng(0).normal(size=(60, 4))
    x[:10] = 0
    graph = build(x, metric="cosine")
    for source in (graph, daskssl.propagate(graph, {20: "a", 21: "b"})):
        assert (daskssl.suggest(source, 60)["id"] < 10).sum() == 1


def test_a_list_is_filled_beyond_its_sample_and_its_clusters(build, monkeypatch):
    monkeypatch.setattr(choose, "_MOST_CANDIDATES", 40)
    x = np.random.default_rng(0).normal(size=(1000, 3))
    x[100:] = 0  # A sample of twice the list has too few distinct rows.
    listed = daskssl.suggest(build(x), 80)["id"]
    assert len(listed) == len(np.unique(x[listed], axis=0)) == 80


def test_a_graph_keeps_its_types_and_carries_columns(new_store):
    edges = pd.DataFrame({"user": np.arange(90) // 3, "card": np.arange(90) % 20})
    graph = daskssl.import_graph(daskssl.Source(edges, types=("user", "card")), new_store())
    notes = pd.DataFrame({"id": range(20), "note": [f"card:{card}" for card in range(20)]})
    listed = daskssl.suggest(graph, 50, only="card", carry=notes)
    assert sorted(listed["id"]) == sorted(notes["note"])
    assert listed["note"].tolist() == listed["id"].tolist()


def test_the_command_takes_a_graph_and_its_list_is_the_first_seeds(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, blob = blobs(np.random.default_rng(0), 400, 6, apart=4)
    graph = build(x)
    assert CliRunner().invoke(main, f"suggest {graph.path} -n 6 --out first.csv").exit_code == 0
    listed = pd.read_csv("first.csv")
    listed.assign(label=blob[listed["id"]]).to_csv("first.csv", index=False)
    done = CliRunner().invoke(main, f"label {graph.path} --seeds first.csv --out all.csv")
    assert done.exit_code == 0, done.output
    assert (pd.read_csv("all.csv")["label"] == blob).mean() > 0.97


def test_features_are_refused_with_the_remedy():
    with pytest.raises(daskssl.UsageError, match="what build_graph or import_graph returned"):
        daskssl.suggest(np.zeros((5, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["400MB", "480MB"])
def test_a_large_graph_is_not_held_in_memory(memory, new_store):
    graph = daskssl.import_graph(grid_edges(1500), new_store())
    tracemalloc.start()
    listed = daskssl.suggest(graph, 100, memory=memory)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array_room(parse_memory(memory))
    assert listed["id"].nunique() == 100
    with pytest.raises(daskssl.BudgetError, match="pass memory="):
        daskssl.suggest(graph, 10**6, memory=memory)


@pytest.mark.parametrize("name", ["v1.zarr", "v1-ids.zarr", "v1-features.zarr"])
def test_the_frozen_graphs_give_suggestions(name):
    graph = daskssl.open_graph(Path(__file__).parents[2] / "storage" / name)
    assert len(set(daskssl.suggest(graph, 3)["id"]) & set(graph.ids())) == 3
