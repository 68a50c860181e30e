"""The ids to remove, in every form that they come in."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskssl
from daskssl import Source
from daskssl.errors import BudgetError, DataError, UsageError
from daskssl.graph.handle import graph_store
from daskssl.graph.update.removal import find_removed, removal_inputs

BUDGET = 10**9


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Import a path of four nodes with each kind of id."""
    edges = {
        "text": pd.DataFrame({"a": ["ada", "bo", "cy"], "b": ["bo", "cy", "007"]}),
        "integer": pd.DataFrame({"a": [30, 10, -5], "b": [10, -5, 20]}),
        "rows": np.eye(4, k=1),
        "typed": Source(pd.DataFrame({"a": [1, 2], "b": [1, 2]}), types=("user", "device")),
    }
    folder = tmp_path_factory.mktemp("graphs")
    return {
        kind: graph_store(daskssl.import_graph(given, folder / kind))
        for kind, given in edges.items()
    }


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        set,
        iter,
        np.array,
        pd.Series,
        pd.Index,
        pa.array,
        lambda ids: pa.chunked_array([ids[:1], ids[1:]]),
        lambda ids: pd.Series(ids, dtype="category"),
        lambda ids: pd.Series(ids, index=[7, 8, 9]).to_frame("anything"),
        lambda ids: pd.DataFrame({"reason": "spam", "doc_id": ids}),
        lambda ids: pd.DataFrame({"score": [0.5] * 3}, index=pd.Index(ids, name="id")),
    ],
)
@pytest.mark.parametrize(
    ("kind", "ids"),
    [("text", ["007", "bo", "007"]), ("integer", [20, 10, 20]), ("rows", [3, 1, 3])],
)
def test_each_form_gives_the_same_rows(stores, form, kind, ids):
    removal = find_removed(stores[kind], form(ids), BUDGET)
    assert (removal.rows.tolist(), removal.unknown, removal.warnings) == ([1, 3], 0, [])
    assert removal_inputs(form(ids)) == []


@pytest.mark.parametrize(
    ("kind", "remove", "rows"),
    [
        ("integer", 10, [1]),
        ("integer", np.int16(-5), [2]),
        ("integer", [30.0, 20.0], [0, 3]),
        ("integer", ["30", 20], [0, 3]),
        ("rows", range(1, 3), [1, 2]),
        ("rows", 0, [0]),
        ("typed", Source([2], types="device"), [3]),
        ("text", None, []),
        ("text", [], []),
        ("text", np.array([]), []),
        ("text", pd.DataFrame({"id": []}), []),
    ],
)
def test_single_ids_whole_floats_and_nothing(stores, kind, remove, rows):
    removal = find_removed(stores[kind], remove, BUDGET)
    assert (removal.rows.tolist(), removal.unknown) == (rows, 0)
    assert removal.rows.dtype == np.int64


@pytest.mark.parametrize(
    ("kind", "text", "rows"),
    [
        ("text", "bo\n007\n", [1, 3]),
        ("text", "bo,\n007,\ncy\n", [1, 2, 3]),
        ("text", "id\r\nbo, \r\n007,\r\n", [1, 3]),
        ("text", "bo;\n007\ncy\n", [1, 2, 3]),
        ("text", "reason;docId\nspam;bo\n", [1]),
        ("integer", "user_id\n10\n", [1]),
        ("integer", "id\n10.0\n-5.0\n", [1, 2]),
        ("rows", "2,\n0", [0, 2]),
        ("text", "", []),
        ("text", "id\n", []),
    ],
)
def test_files_of_ids(stores, tmp_path, kind, text, rows):
    path = tmp_path / "gone.csv"
    path.write_bytes(text.encode())
    removal = find_removed(stores[kind], path, BUDGET)
    assert (removal.rows.tolist(), removal.unknown) == (rows, 0)
    assert removal_inputs(path) == [("remove", Source(path))]


def test_a_glob_and_a_list_of_paths_are_read_whole(stores, tmp_path):
    for number, text in enumerate(["cy\n", "", "ada\n"]):
        (tmp_path / f"{number}.txt").write_text(text)
    for remove in (str(tmp_path / "*.txt"), sorted(map(str, tmp_path.glob("*.txt")))):
        assert find_removed(stores["text"], remove, BUDGET).rows.tolist() == [0, 2]


def test_a_list_of_nodes_to_import_may_have_trailing_commas_too(tmp_path):
    (tmp_path / "nodes.txt").write_text("cy,\nbo,\nada\n")
    edges = pd.DataFrame({"a": ["ada"], "b": ["bo"]})
    graph = daskssl.import_graph(edges, tmp_path / "graph", nodes=tmp_path / "nodes.txt")
    assert graph.ids().tolist() == ["cy", "bo", "ada"]


@pytest.mark.parametrize(
    ("kind", "remove", "rows", "unknown", "advice"),
    [
        ("text", ["7", "7", "bo", "Cy"], [1], 2, "['7', 'Cy']"),
        ("rows", [-1, 4, 2, 2**70], [2], 3, "row numbers 0 to 3"),
        ("typed", [2], [], 1, "'user:2'"),
        ("text", ["cafe\u0301"], [], 1, "NFC"),
    ],
)
def test_unknown_ids_are_counted_once_and_named(stores, kind, remove, rows, unknown, advice):
    removal = find_removed(stores[kind], remove, BUDGET)
    assert (removal.rows.tolist(), removal.unknown) == (rows, unknown)
    (warning,) = removal.warnings
    assert advice in warning


@pytest.mark.parametrize(
    ("remove", "error", "message"),
    [
        (np.array([True, False, True, False]), UsageError, "mask"),
        ([True, False], UsageError, "mask"),
        (True, UsageError, "mask"),
        (pd.DataFrame({"spam": [True, False]}), DataError, "booleans"),
        ([1, 2.5], DataError, "2.5 at index 1"),
        (np.float32([2**24]), DataError, "lost digits"),
        ([1, None], DataError, "no id at index 1"),
        ([(0, 1)], UsageError, "Single edges"),
        (np.eye(2, dtype=int), UsageError, "shape"),
        ({"ada": 1}, UsageError, "is a dict"),
        (pd.DataFrame({"a": [0], "b": [1]}), DataError, "unclear which holds the ids"),
        (Source([1], header=True), UsageError, "no effect"),
    ],
)
def test_what_could_name_other_nodes_is_refused(stores, remove, error, message):
    with pytest.raises(error, match=message):
        find_removed(stores["rows"], remove, BUDGET)


def test_a_word_above_numbers_is_not_dropped_in_silence(stores, tmp_path):
    (tmp_path / "gone.txt").write_text("ada\n007\n007\n")
    (warning,) = find_removed(stores["text"], tmp_path / "gone.txt", BUDGET).warnings
    assert "'ada' was read as a header" in warning
    (tmp_path / "gone.txt").write_text("id\nada\n007\n007\n")
    removal = find_removed(stores["text"], tmp_path / "gone.txt", BUDGET)
    assert (removal.rows.tolist(), removal.warnings) == ([0, 3], [])


def test_ids_on_one_line_are_not_cut_to_the_first(stores, tmp_path):
    (tmp_path / "gone.txt").write_text("ada,bo,cy\n")
    with pytest.raises(DataError, match="one id a row"):
        find_removed(stores["text"], tmp_path / "gone.txt", BUDGET)


def test_a_list_beyond_the_budget_is_refused_before_it_is_made(stores):
    with pytest.raises(BudgetError, match="several updates"):
        find_removed(stores["rows"], range(10**10), BUDGET)
