"""Results that could mislead, and healthy ones that must stay quiet."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

import daskssl
from tests.samples import blobs, labels_of, path_graph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def warned(result, words):
    return any(words in warning for warning in result.report["warnings"])


def accuracy(result, truth):
    table = result.to_pandas()
    return (table["label"].astype(object) == truth)[table["status"] != "seed"].mean()


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    x, y = load_digits(return_X_y=True)
    return daskssl.build_graph(x, tmp_path_factory.mktemp("digits") / "graph.zarr"), x, y


@pytest.fixture(scope="module")
def transfer(digits, tmp_path_factory):
    """Twenty seeds of each digit, and other rows only of 0, 1 and 2."""
    _, x, y = digits
    order = np.random.default_rng(0).permutation(len(y))
    seeds = np.concatenate([order[y[order] == digit][:20] for digit in range(10)])
    rows = np.concatenate([seeds, np.setdiff1d(np.flatnonzero(y < 3), seeds)])
    graph = daskssl.build_graph(x[rows], tmp_path_factory.mktemp("transfer") / "graph.zarr")
    return graph, dict(enumerate(y[seeds].tolist())), y[rows]


@pytest.mark.parametrize("method", [daskssl.GRF(), daskssl.MAD()], ids=str)
def test_balancing_survives_classes_that_are_absent_from_the_rows(method, transfer):
    graph, seeds, truth = transfer
    result = daskssl.propagate(graph, seeds, method)
    assert accuracy(result, truth) > 0.96
    balancing = json.loads(json.dumps(result.report))["balancing"]
    assert (balancing["by"], balancing["shifted"]) == ("held-out seeds", True)
    np.testing.assert_allclose(balancing["shares"], [1 / 3] * 3 + [0] * 7, atol=0.06)
    assert result.report["warnings"] == []
    plain = daskssl.propagate(graph, seeds, method, balance="none")
    np.testing.assert_allclose(result.scores, plain.scores, atol=1e-4)


def test_the_choice_does_not_depend_on_blocks_or_workers(transfer, scheduler, limit):
    graph, seeds, truth = transfer
    limit(250, cache=0)
    assert accuracy(daskssl.propagate(graph, seeds), truth) > 0.96


def test_many_classes_are_tested_in_two_folds(build):
    x, y = blobs(np.random.default_rng(0), 3000, 8, count=16, apart=1.5)
    seeds = np.concatenate([np.flatnonzero(y == c)[:10] for c in range(16)])
    rows = np.concatenate([seeds, np.setdiff1d(np.flatnonzero(y < 4), seeds)])
    graph, given = build(x[rows]), dict(enumerate(y[seeds].tolist()))
    auto, forced = (daskssl.propagate(graph, given, balance=b) for b in ("auto", "uniform"))
    assert accuracy(auto, y[rows]) > accuracy(forced, y[rows]) + 0.1


@pytest.mark.parametrize("balance", ["auto", "uniform", "none"])
def test_the_estimate_follows_the_shifted_classes(balance, transfer):
    graph, seeds, truth = transfer
    result = daskssl.propagate(graph, seeds, balance=balance, folds=5)
    low, high = result.report["held_out"]["interval"]
    assert low <= accuracy(result, truth) <= high + 1e-3
    assert (high < 0.95) == (balance == "uniform")
    assert warned(result, "other class shares than the seeds")
    assert warned(result, "forces the priors") == (balance == "uniform")


def test_tuning_sees_the_balance_that_would_be_used(transfer):
    graph, seeds, _ = transfer
    auto, _, uniform = daskssl.tune(graph, seeds, [daskssl.GRF()]).report["settings"]
    assert auto["accuracy"] > uniform["accuracy"]


def test_balancing_that_cannot_be_checked_is_named_in_a_warning(load):
    w = np.zeros((4, 4))  # The seeds are 0 and 1, and both other nodes lean to the latter.
    w[[0, 1, 0, 1], [2, 2, 3, 3]] = 1, 9, 1, 5
    result = daskssl.propagate(load(w), {0: "A", 1: "B"})
    assert labels_of(result)[3] == "B" or warned(result, "balance='none'")


@pytest.mark.parametrize("folds", [None, 5])
def test_random_seeds_keep_the_usual_balance_and_raise_no_warning(folds, digits):
    graph, _, y = digits
    rows = np.random.default_rng(1).permutation(len(y))[:150]
    result = daskssl.propagate(graph, pd.Series(y[rows], rows).to_dict(), folds=folds)
    assert result.report["balancing"]["by"] == "unlabeled rows"
    assert result.report["warnings"] == []
    assert ("folds" in result.report["seconds"]) == bool(folds)
    quartiles = result.to_pandas()["novelty"].quantile([0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, [0.25, 0.5, 0.75], atol=0.12)


def test_the_held_out_measures_equal_scikit_learns(build):
    x, y = blobs(np.random.default_rng(0), 900, 4, count=3, apart=1)
    y[y == 2] = np.arange((y == 2).sum()) % 3
    result = daskssl.propagate(build(x), dict(enumerate(y[:90].tolist())), folds=5)
    guesses = [daskssl.explain(result, row, seed_count=0)["held_out_label"] for row in range(90)]
    held = result.report["held_out"]
    assert held["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y[:90], guesses))
    assert held["recall_by_class"] == pytest.approx(recall_score(y[:90], guesses, average=None))
    assert held["majority_baseline"] == np.bincount(y[:90]).max() / 90
    assert held["beats_baseline"]


def test_the_majoritys_share_neither_passes_for_learning_nor_passes_a_gate(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(1500, 3)))
    labels = ["fraud"] * 92 + ["good"] * 18
    pd.DataFrame({"id": range(110), "label": labels}).to_csv(tmp_path / "seeds.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'graph = "graph.zarr"\n[build]\nfeatures = "x.npy"\n[label]\nseeds = "seeds.csv"\n'
        'balance = "none"\n[evaluate]\nmin_accuracy = 0.7\n'
    )
    with pytest.raises(daskssl.GateFailed, match=r"commonest label would score 83\.64%") as caught:
        daskssl.run_job(tmp_path / "job.toml")
    assert "anything was learned" in json.dumps(caught.value.report)


@pytest.mark.parametrize("rare_seeds", [5, 15])
def test_a_rare_class_gets_a_confidence_that_holds_or_none(rare_seeds, build, tmp_path):
    random = np.random.default_rng(0)
    x, rare = random.normal(size=(9000, 4)), np.zeros(9000, bool)
    rare[:rare_seeds] = rare[-2 * rare_seeds :] = True
    x[rare, 0] += 2.5
    labels = np.where(rare, "rare", "common")
    result = daskssl.propagate(build(x), dict(enumerate(labels[:3000].tolist())), threshold=0.9)
    table = result.to_pandas()[3000:]
    called_rare = (table["label"] == "rare").to_numpy()
    assert called_rare.sum() == 0 or rare[3000:][called_rare].mean() > 0.7
    assert (table["label"] == "common").mean() > 0.9
    assert result.report["classes_without_confidence"] == (["rare"] if rare_seeds == 5 else [])
    assert warned(result, "too few seeds for a confidence") == (rare_seeds == 5)
    result.save(tmp_path / "result")
    new = daskssl.predict(tmp_path / "result", x[:rare_seeds] + 1e-3)
    assert not (new["label"] == "rare").any()


@pytest.mark.parametrize("method", [daskssl.GRF(), daskssl.Poisson()], ids=str)
def test_novelty_finds_a_class_without_seeds(method, digits):
    graph, x, y = digits
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y != 4))[:200]
    result = daskssl.propagate(graph, pd.Series(y[rows], rows).to_dict(), method, threshold=0.5)
    table = result.to_pandas()
    assert table.columns[-1] == "novelty"
    assert roc_auc_score(y == 4, table["novelty"]) > 0.95
    new = daskssl.predict(result, x[::3] + 0.1)
    for found, truth in ((table, y), (new, y[::3])):
        undecided = found["status"] == "undecided"
        assert undecided[truth == 4].mean() > 0.8
        assert undecided[truth != 4].mean() < 0.12


def test_new_rows_of_a_class_that_the_graph_lacks_are_novel(digits, build):
    _, x, y = digits
    known = np.flatnonzero(y != 4)[::2]
    result = daskssl.propagate(build(x[known]), dict(enumerate(y[known][:200].tolist())))
    others = np.setdiff1d(np.arange(len(y)), known)
    assert roc_auc_score(y[others] == 4, daskssl.predict(result, x[others])["novelty"]) > 0.85


def test_novelty_ranks_a_walks_visits_among_the_seeds_own(load, limit):
    w = scipy.sparse.block_diag([path_graph(30), path_graph(2)])
    graph, seeds = load(w), {0: "a", 1: "a", 2: "b", 4: "b"}
    novelty = daskssl.propagate(graph, seeds).to_pandas()["novelty"].to_numpy()
    assert (np.diff(novelty[5:30]) >= 0).all()
    assert novelty[3] < novelty[7] < novelty[29] == novelty[30] == 1
    limit(7, cache=0)
    np.testing.assert_array_equal(daskssl.propagate(graph, seeds).to_pandas()["novelty"], novelty)


def test_the_neighbors_of_a_seed_with_two_labels_get_both(load):
    seeds = [(0, "news"), (0, "sport"), (5, "music")]
    table = daskssl.propagate(load(path_graph(6)), seeds).to_pandas(ranks=2)
    assert table.loc[1:2, ["label", "label_2"]].to_numpy().tolist() == [["news", "sport"]] * 2


def test_many_undecided_rows_are_named_with_their_cause(load):
    star = np.zeros((40, 40))
    star[0, 1:] = 1
    tied = daskssl.propagate(load(star), {1: "a", 2: "b"})
    assert tied.report["undecided_by_cause"] == {"tied": 38, "unconverged": 0, "threshold": 0}
    assert warned(tied, "38 rows (95%) are undecided, mostly because their two best classes tie")
    faint = daskssl.propagate(load(path_graph(2001)), {0: "a", 2000: "b"}, daskssl.MAD())
    assert warned(faint, "too faint")


def test_a_seed_is_held_out_together_with_its_copies(build):
    """The labels are random, so only a copy that stays behind could make a seed come out right."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 5))
    labels = np.tile(random.integers(2, size=80), 2)
    x[80:160] = x[:80]
    result = daskssl.propagate(build(x), dict(enumerate(labels.tolist())), folds=5)
    assert result.report["held_out"]["accuracy_on_seeds"] < 0.65


def test_seeds_from_suggest_are_known_for_no_random_sample(build):
    x, y = blobs(np.random.default_rng(0), 2000, 32, apart=0.7)
    graph = build(x)
    rows = np.random.default_rng(0).permutation(len(y))[:100]
    first = daskssl.propagate(graph, dict(zip(rows, y[rows], strict=True)), folds=5)
    rows = daskssl.suggest(graph)["id"].to_numpy()
    second = daskssl.propagate(graph, dict(zip(rows, y[rows], strict=True)), folds=5)
    assert not warned(first, "no random sample")
    assert warned(second, "no random sample")


@pytest.mark.parametrize("folds", [None, 5])
def test_many_seeds_of_a_rare_class_do_not_make_every_row_one(folds, build):
    is_fraud = np.arange(10_000) < 150
    x = np.random.default_rng(0).normal(size=(len(is_fraud), 6))
    x[is_fraud, 0] += 4
    seeds = dict.fromkeys(range(90), True) | dict.fromkeys(range(200, 220), False)
    result = daskssl.propagate(build(x), seeds, folds=folds)
    assert accuracy(result, is_fraud) > 0.95
    shares = dict(zip(result.classes, result.report["balancing"]["shares"], strict=True))
    assert shares[True] < 0.1


def test_a_class_that_takes_every_row_is_named_even_if_most_seeds_have_it(build):
    x = np.random.default_rng(0).normal(size=(1500, 3))
    seeds = dict(enumerate(["fraud"] * 92 + ["good"] * 18))
    result = daskssl.propagate(build(x), seeds, daskssl.LGC(1e-3), balance="none")
    assert warned(result, "collapsed into one class: 'fraud'")


def test_one_seed_that_is_listed_again_with_another_label_changes_little(digits):
    graph, _, y = digits
    seeds = list(enumerate(y[:40].tolist()))
    clean = daskssl.propagate(graph, seeds)
    conflicting = daskssl.propagate(graph, [*seeds, (7, 3)])
    assert accuracy(conflicting, y) > accuracy(clean, y) - 0.03


def test_the_estimate_does_not_flatter_rows_of_categories(build):
    random = np.random.default_rng(0)
    fields = random.integers(3, size=(6000, 6))
    y = (fields[:, :3].sum(axis=1) > 3).astype(int)
    graph = build(np.eye(3)[fields].reshape(len(y), -1))
    result = daskssl.propagate(graph, dict(enumerate(y[:400].tolist())), folds=5)
    assert result.report["counts"]["predicted"] == len(y) - 400
    assert accuracy(result, y) > max(0.85, result.report["held_out"]["interval"][0])
