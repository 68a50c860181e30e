import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daskssl
from daskssl.labeling import induce
from tests import reference
from tests.samples import EVERY_METHOD, blobs, name_of

STORAGE = Path(__file__).parents[2] / "storage"
X, TRUTH = blobs(np.random.default_rng(0), 900, 5, apart=1.5)
SEEDS = dict(enumerate(TRUTH[:80].tolist()))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chi2"])
@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (np.asarray, np.asarray),
        (scipy.sparse.csr_array, np.asarray),
        (np.float32, scipy.sparse.csr_array),
    ],
)
def test_a_new_row_averages_its_nearest_nodes(metric, stored, given, build, limit, monkeypatch):
    x = np.float32(X - X.min()).astype(float)
    limit(130, cache=0)
    monkeypatch.setattr(induce, "PAGE_BYTES", 9000)
    graph = build(stored(x[:600]), 7, metric=metric)
    result = daskssl.propagate(graph, SEEDS, balance="none")
    found = daskssl.predict(result, given(x[600:]), ranks=2)
    distances = reference.distances_of(x, metric)[600:, :600]
    w = np.exp(
        -0.5 * (distances / graph.report["sigma"]) ** 2
        + 0.5 * (distances.min(1, keepdims=True) / graph.report["sigma"]) ** 2
    )
    f = (w * (distances <= np.sort(distances)[:, [6]])) @ result.scores.compute()
    assert (list(found["id"]), list(found["label"])) == ([*range(300)], [*f.argmax(axis=1)])
    shares = np.sort(f / f.sum(axis=1, keepdims=True))[:, :-3:-1]
    np.testing.assert_allclose(found[["score", "score_2"]].fillna(0), shares, atol=1e-4)


@pytest.mark.parametrize("method", EVERY_METHOD, ids=name_of)
def test_new_rows_do_about_as_well_as_rows_in_the_graph(method, build):
    inside = daskssl.propagate(build(X), SEEDS, method).to_pandas()["label"][600:]
    outside = daskssl.predict(daskssl.propagate(build(X[:600]), SEEDS, method), X[600:])["label"]
    assert (outside == TRUTH[600:]).mean() > (inside == TRUTH[600:]).mean() - 0.04


@pytest.mark.parametrize(
    ("options", "labeling"),
    [
        ({"edges": daskssl.BMatching(6), "weights": daskssl.LLR()}, {}),
        ({"weights": daskssl.Binary()}, {"top_k": 2}),
        ({"search": "approximate", "recall": 0.9}, {}),
    ],
)
def test_a_saved_result_labels_a_file(options, labeling, scheduler, tmp_path):
    x, truth = blobs(np.random.default_rng(0), 9000, 8, count=20)
    graph = daskssl.build_graph(x[:8000], tmp_path / "g", **options)
    daskssl.propagate(graph, dict(enumerate(truth[:300].tolist())), **labeling).save(tmp_path / "r")
    pd.DataFrame({"id": [f"{i:04}" for i in range(1000)], "x": list(x[8000:])}).to_parquet(
        tmp_path / "new.parquet"
    )
    counts = daskssl.predict(tmp_path / "r", tmp_path / "new.parquet", tmp_path / "out.tsv")
    found = pd.read_csv(tmp_path / "out.tsv", sep="\t", dtype={"id": str})
    assert (counts["predicted"], found["id"][7]) == (1000, "0007")
    assert (found["label"] == truth[8000:]).mean() > 0.98


def test_a_row_that_no_seed_reaches_gets_no_label(build, new_store):
    x = np.array([[0.0], [1], [2], [3], [100], [101], [102]])
    result = daskssl.propagate(build(x, 2), {0: "a", 3: "b"})
    found = daskssl.predict(result, [[-1e9], [1.5], [99]])
    assert list(found["status"]) == ["predicted", "undecided", "unreached"]
    assert list(found["label"].isna()) == [False, True, True]
    within = daskssl.propagate(
        daskssl.build_graph(x, new_store(), edges=daskssl.Epsilon(1)), {0: "a", 3: "b"}
    )
    assert list(daskssl.predict(within, [[3.9], [4.1]])["status"]) == ["predicted", "unreached"]
    by_angle = daskssl.propagate(build(X, metric="cosine"), SEEDS)
    assert list(daskssl.predict(by_angle, np.zeros((1, 5)))["status"]) == ["unreached"]


def test_what_cannot_be_predicted_is_refused(build):
    result = daskssl.propagate(build(X), SEEDS)
    with pytest.raises(daskssl.DataError, match="4 features a row, and the graph 5"):
        daskssl.predict(result, X[:, :4])
    with pytest.raises(daskssl.DataError, match="NaN in row 0"):
        daskssl.predict(result, X * np.nan)
    with pytest.raises(daskssl.UsageError, match="keeps no features"):
        daskssl.predict(daskssl.propagate(build(X, keep_features=False), SEEDS), X)


def test_a_saved_result_is_whole_and_knows_its_own_graph(build, tmp_path):
    graph = build(pd.DataFrame({"id": [f"n{i}" for i in range(900)], "x": list(X)}))
    result = daskssl.propagate(
        graph, {f"n{i}": y for i, y in SEEDS.items()}, daskssl.MAD(), folds=2
    )
    result.save(tmp_path / "r")
    with pytest.raises(daskssl.UsageError, match="already holds a result"):
        result.save(tmp_path / "r")
    moved = shutil.move(graph.path, tmp_path / "moved")
    saved = daskssl.open_result(tmp_path / "r")
    assert saved.to_pandas(ranks=3).equals(result.to_pandas(ranks=3))
    assert (saved.report, repr(saved)) == (result.report, repr(result))
    with pytest.raises(daskssl.DataError, match="no longer at"):
        daskssl.explain(saved, "n5")
    assert (
        daskssl.explain(daskssl.open_result(tmp_path / "r", graph=moved), "n5")["status"] == "seed"
    )
    daskssl.build_graph(X, moved, overwrite=True)
    with pytest.raises(daskssl.DataError, match="no longer at"):
        daskssl.predict(daskssl.open_result(tmp_path / "r", graph=moved), X)
    with pytest.raises(daskssl.UsageError, match="holds a graph"):
        daskssl.open_result(moved)


def test_the_frozen_result_opens_whole(tmp_path):
    schema = json.loads((STORAGE / "manifest.schema.json").read_text())
    for name in ("v1-features.zarr", "v1-result.zarr"):
        store = shutil.copytree(STORAGE / name, tmp_path / name)
        assert daskssl.verify(store)["damaged"] == []
        jsonschema.validate(
            json.loads((store / "zarr.json").read_text())["attributes"]["daskssl"], schema
        )
    table = daskssl.open_result(store).to_pandas()
    assert (list(table["id"]), list(table["label"])) == (
        [*"abcdefg"],
        ["low", "high"] * 3 + ["low"],
    )
    assert list(daskssl.predict(store, [[2], [99]])["label"]) == ["low", "high"]
    assert daskssl.suspects(store).empty


def test_named_columns_are_taken_by_name(build):
    table = pd.DataFrame(X, columns=[*"edcba"])
    result = daskssl.propagate(build(table), SEEDS)
    expected, renamed = daskssl.predict(result, X), table.rename(columns={"a": "z"})
    assert daskssl.predict(result, table[sorted(table)].assign(extra=1.0)).equals(expected)
    with pytest.raises(daskssl.DataError, match=r"lacks the graph's columns \['a'\]"):
        daskssl.predict(result, renamed)
    assert daskssl.predict(result, daskssl.Source(renamed, select=[*"edcbz"])).equals(expected)


def test_confidence_is_withheld_where_it_would_mislead(build):
    graph = build(X)
    result = daskssl.propagate(graph, SEEDS, threshold=0.5)
    with pytest.warns(UserWarning, match="scaled and made as"):
        assert set(daskssl.predict(result, 100 * X)["status"]) == {"undecided"}
    assert daskssl.predict(daskssl.propagate(graph, SEEDS, top_k=1), X)["confidence"].isna().all()
