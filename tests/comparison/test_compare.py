"""`compare` and its command, against pandas' merges."""

import gc
import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from daskssl.quality.comparison import changes as changes_module
from daskssl.store import arrays
from tests.comparison.nights import expected_rows, label, merged, rows_of, two_nights
from tests.compatibility.examples import FROZEN

pytestmark = pytest.mark.filterwarnings(
    "ignore:Labels with a single|These labels have|20 rows|Balanc"
)
LINE = np.arange(12.0)[:, None] ** 1.5


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Two saved results, whose graph was replaced in between and is now gone.

    One class is dropped and one is new. The far component gains a seed, and a threshold takes the
    labels of some other rows.
    """
    folder = tmp_path_factory.mktemp("nights")
    old, new, labels = two_nights()
    label(old, labels[:30].replace("c0", "z"), folder / "graph").save(folder / "a")
    seeds = pd.concat([labels[10:90], pd.Series({labels.index[-1]: "=a"})])
    label(new, seeds, folder / "graph", threshold=0.7).save(folder / "b")
    shutil.rmtree(folder / "graph")
    return folder / "a", folder / "b"


def tables(*results):
    return [daskssl.open_result(result).to_pandas() for result in results]


def on_a_line(ids, seeds, store):
    """Label points on a line, with these ids or with None."""
    features = LINE if ids is None else pd.DataFrame({"id": ids, "x": LINE[: len(ids), 0]})
    graph = daskssl.build_graph(features, store, edges=daskssl.KNN(2))
    return daskssl.propagate(graph, seeds, balance="none")


@pytest.mark.parametrize("chunk_rows", [10**6, 37])
def test_the_rows_are_those_of_a_merge(chunk_rows, saved, limit, scheduler, monkeypatch):
    limit(chunk_rows, cache=0)
    monkeypatch.setattr(changes_module, "_CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 4 * chunk_rows)
    old, new = tables(*saved)
    found = daskssl.compare(*saved).to_pandas()
    assert rows_of(found) == expected_rows(old, new)
    by_id = merged(old, new).set_index("id").loc[found["id"]]
    for column in ("old_confidence", "new_confidence"):
        np.testing.assert_array_equal(found[column], by_id[column])
    in_order = [*new["id"], *old["id"][~old["id"].isin(new["id"])]]
    assert found["id"].tolist() == [name for name in in_order if name in by_id.index]


def test_the_counts_are_those_of_a_merge(saved, limit):
    limit(37)
    old, new = tables(*saved)
    both = merged(old, new).fillna({"old_label": "", "new_label": ""})
    kinds = dict(list(both.groupby("change")))
    changed = kinds["changed"]
    report = daskssl.compare(*saved).report
    assert json.loads(json.dumps(report)) == report
    assert report["counts"] == {kind: len(rows) for kind, rows in kinds.items()}
    assert (report["old_rows"], report["new_rows"]) == (len(old), len(new))
    assert report["changed_share"] == len(changed) / old["id"].isin(new["id"]).sum()
    assert report["newly_labeled"] == (changed["old_label"] == "").sum() > 0
    assert report["no_longer_labeled"] == (changed["new_label"] == "").sum() > 0

    transitions = {(t["from"] or "", t["to"] or ""): t["rows"] for t in report["transitions"]}
    assert transitions == Counter(zip(changed["old_label"], changed["new_label"], strict=True))
    assert list(transitions.values()) == sorted(transitions.values(), reverse=True)
    labels = [entry["label"] for entry in report["classes"]]
    assert labels == ["=a", "c0", "c1", "c2", "c3", "z", None]
    for entry in report["classes"]:
        name = entry.pop("label") or ""
        assert entry == {
            "old": (old["label"].fillna("") == name).sum(),
            "new": (new["label"].fillna("") == name).sum(),
            "gained": (changed["new_label"] == name).sum(),
            "lost": (changed["old_label"] == name).sum(),
            "added": (kinds["added"]["new_label"] == name).sum(),
            "removed": (kinds["removed"]["old_label"] == name).sum(),
        }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old_ids", "new_ids"),
    [(None, None), (None, [1, 2, 3, 5, 7, 9, 40, 11, -3]), ([1, 3, 2, 10**15, 11], None)],
)
def test_row_numbers_are_integer_ids(old_ids, new_ids, new_store, limit):
    limit(5)
    old = on_a_line(old_ids, {1: 10, 11: 2}, new_store())
    new = on_a_line(new_ids, {1: 10, 3: 2, 11: 7}, new_store())
    comparison = daskssl.compare(old, new)
    expected = expected_rows(old.to_pandas(), new.to_pandas())
    assert rows_of(comparison.to_pandas()) == expected != []
    assert [entry["label"] for entry in comparison.report["classes"]] == [2, 7, 10, None]


def test_nothing_changes_between_a_result_and_itself(saved, tmp_path):
    comparison = daskssl.compare(saved[0], daskssl.open_result(saved[0]))
    assert "0 of 360 rows changed label (0.00%); 0 added, 0 removed" in repr(comparison)
    assert comparison.report["transitions"] == []
    for name, read in (("none.csv", pd.read_csv), ("none.parquet", pd.read_parquet)):
        comparison.export(tmp_path / name)
        assert read(tmp_path / name).shape == comparison.to_pandas().shape == (0, 8)


def test_the_changes_outlast_both_results_and_leave_nothing_behind(saved, tmp_path):
    copies = [shutil.copytree(path, tmp_path / path.name) for path in saved]
    comparison = daskssl.compare(*copies)
    for path in copies:
        shutil.rmtree(path)
    comparison.export(tmp_path / "parts")
    assert rows_of(pd.read_parquet(tmp_path / "parts")) == expected_rows(*tables(*saved))
    del comparison
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["parts"]


def test_results_on_temporary_graphs_can_be_compared():
    old, new, labels = two_nights()
    results = [daskssl.classify(rows, dict(labels[:60])) for rows in (old, new)]
    expected = expected_rows(*(result.to_pandas() for result in results))
    comparison = daskssl.compare(*results)
    del results
    gc.collect()
    assert rows_of(comparison.to_pandas()) == expected


def test_a_result_of_the_release_can_be_compared(tmp_path):
    folder = shutil.copytree(FROZEN / "jobs", tmp_path / "jobs")
    old = daskssl.open_result(folder / "features.result.zarr")
    ids = old.to_pandas()["id"]
    seeds = {ids[0]: old.classes[-1], ids[1]: old.classes[0]}
    new = daskssl.propagate(folder / "features.graph.zarr", seeds)
    expected = expected_rows(old.to_pandas(), new.to_pandas())
    assert rows_of(daskssl.compare(old, new).to_pandas()) == expected != []


def test_integers_and_text_are_matched_by_spelling_with_a_warning(new_store):
    old = on_a_line(None, {0: 1, 11: 2}, new_store())
    new = on_a_line([*map(str, range(11)), "last"], {"0": "1", "last": "2"}, new_store())
    with pytest.warns(UserWarning, match="matched by their spelling") as caught:
        comparison = daskssl.compare(old, new)
    assert "ids are row numbers and the new one's are text" in str(caught[0].message)
    assert "labels of different types ([1, 2] against ['1', '2'])" in str(caught[1].message)
    assert rows_of(comparison.to_pandas()) == [
        ["11", "removed", "2", None, "seed", None],
        ["last", "added", None, "2", None, "seed"],
    ]


def test_renamed_classes_and_missing_ids_are_warned_of(build):
    old = daskssl.propagate(build(LINE, k=2), {0: "a", 9: "b"})
    with pytest.warns(UserWarning, match="no class in common"):
        daskssl.compare(old, daskssl.propagate(build(LINE, k=2), {0: "A", 9: "B"}))
    with pytest.warns(UserWarning, match="right only if the last rows were removed"):
        daskssl.compare(old, daskssl.propagate(build(LINE[1:], k=2), {0: "a", 9: "b"}))


def test_what_cannot_be_compared_is_refused(saved, build, tmp_path):
    graph = build(LINE, k=2)
    result = daskssl.propagate(graph, {0: "c1", 11: "c2"})
    with pytest.raises(daskssl.DataError, match=r"no id in common.*\['é0', .*\[0, 1, 2\]"):
        daskssl.compare(saved[0], result)
    with pytest.raises(daskssl.UsageError, match="new is a Regression"):
        daskssl.compare(result, daskssl.regress(graph, {0: 0.5, 11: 2.5}, folds=0))
    with pytest.raises(daskssl.UsageError, match="holds a graph"):
        daskssl.compare(graph.path, result)
    with pytest.raises(daskssl.DataError, match="missing: No such file"):
        daskssl.compare(tmp_path / "missing", result)
    with pytest.raises(daskssl.BudgetError, match="too small to match 360 ids with 370"):
        daskssl.compare(*saved, memory="360MB")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["old.parquet", "old.csv", "old.tsv", "parts"])
def test_exports_compare_as_their_results_do(name, saved, tmp_path, limit, scheduler):
    limit(100)
    old, new = (daskssl.open_result(path) for path in reversed(saved))
    old.export(tmp_path / name)
    expected = daskssl.compare(old, new)
    found = daskssl.compare(tmp_path / name, new.to_pandas(), scratch=tmp_path)
    pd.testing.assert_frame_equal(found.to_pandas(), expected.to_pandas())
    assert found.report["classes"] == expected.report["classes"]


@pytest.mark.filterwarnings("error")
def test_types_that_a_table_has_lost_are_no_change(new_store, tmp_path):
    result = on_a_line(None, {0: 1, 11: 2}, new_store())
    result.export(tmp_path / "text.csv")
    assert daskssl.compare(tmp_path / "text.csv", result).report["counts"]["unchanged"] == 12
    floats = pd.DataFrame({"id": [11, 0, 1], "label": [2.0, 2.0, np.nan]})
    found = daskssl.compare(result, floats).to_pandas().query("change == 'changed'")
    assert rows_of(found) == [
        [0, "changed", 1, 2, "seed", None],
        [1, "changed", 1, None, "predicted", None],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,x\nb,x\nc,x\nb,y\n", "new predictions have several rows for the id 'b'"),
        ("id,label\na,x\n,y\n", "line 3.*no id"),
        ("id,value\na,0.5\n", "only labels can be compared"),
        ("id,label\n", "has no rows"),
    ],
)
def test_a_bad_table_is_refused(text, message, saved, tmp_path, limit):
    limit(2)
    (tmp_path / "new.csv").write_text(text)
    with pytest.raises(daskssl.DataError, match=message):
        daskssl.compare(saved[0], tmp_path / "new.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


@pytest.mark.slow
def test_millions_of_rows_are_compared_within_the_budget(tmp_path):
    rows, random = 2_000_000, np.random.default_rng(0)
    for night in (0, 1):
        numbers = random.permutation(rows) + 1000 * night
        ids = pd.Series(numbers).astype(str).str.zfill(100)  # Together they exceed the budget.
        table = pd.DataFrame({"id": ids, "label": numbers % (2 + night)})
        table.to_parquet(tmp_path / f"{night}.parquet", row_group_size=100_000)
    arguments = "-m daskssl compare 0.parquet 1.parquet --memory 500MB --json"
    report = json.loads(subprocess.check_output([sys.executable, *arguments.split()], cwd=tmp_path))
    common = np.arange(1000, rows)
    assert report["counts"]["changed"] == (common % 2 != common % 3).sum()
    assert (report["counts"]["added"], report["counts"]["removed"]) == (1000, 1000)
    assert max(report["peak_bytes"].values()) < 500e6


def test_the_command_prints_and_exports(saved, tmp_path):
    out = tmp_path / "changes.csv"
    arguments = ["compare", *map(str, saved), "--out", str(out)]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    report = daskssl.compare(*saved).report
    assert f"{report['counts']['changed']} of 330 rows have another label" in done.stdout
    assert "(no label)" in done.stdout
    written = pd.read_csv(out)
    assert "'=a" in set(written["new_label"])  # A spreadsheet would run it without the apostrophe.
    assert rows_of(written.replace("'=a", "=a")) == expected_rows(*tables(*saved))
    assert CliRunner().invoke(main, arguments).exit_code == daskssl.UsageError.exit_code
    done = CliRunner().invoke(main, [*arguments, "--overwrite", "--json"])
    assert json.loads(done.stdout)["transitions"] == report["transitions"]


@pytest.mark.parametrize("classes", [[1, 2], [1.5, 2.0]])
def test_a_whole_number_is_one_class_with_or_without_decimals(classes, build, tmp_path):
    graph = build(np.array([[0.0], [1.0], [10.0], [11.0]]), k=1)
    result = daskssl.propagate(graph, {0: classes[0], 3: classes[1]})
    table = result.to_pandas().astype({"label": float})
    table.to_csv(tmp_path / "floats.csv", index=False)
    for other in (table, tmp_path / "floats.csv"):
        assert daskssl.compare(other, result).report["counts"]["unchanged"] == 4
        assert daskssl.compare(result, other).to_pandas().empty
