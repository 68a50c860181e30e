"""Updates of imported graphs, against SciPy's arithmetic on all the edges."""

import json
import os
import shutil
import signal
import tracemalloc
from functools import partial
from pathlib import Path

import dask
import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import daskssl
from daskssl import Source
from daskssl.errors import BudgetError, DataError, UsageError
from daskssl.graph.handle import graph_store
from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.ingest.sources import edge_inputs
from daskssl.graph.update.imported import import_or_update, update_imported
from daskssl.graph.update.removal import find_removed
from daskssl.io.edges import tables
from daskssl.io.inputs import Inputs
from daskssl.runtime.lifetime import RunOptions
from daskssl.runtime.run import Run
from daskssl.store.fs import locate
from daskssl.store.manifest import find_manifest, writing
from tests.faults import interrupted_after, start_forkserver
from tests.samples import path_graph

STORAGE = Path(__file__).parents[3] / "storage"
SCHEMA = json.loads((STORAGE / "manifest.schema.json").read_text())
TYPES = ("user", "device")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def update(graph, add=None, remove=None, memory=None):
    path = getattr(graph, "path", graph)
    with writing(path, "graph", overwrite=True) as target:
        store = graph_store(path)
        removal = find_removed(store, remove, 10**9)
        return update_imported(store, target, add, removal, RunOptions(memory))


def table(*edges):
    return pd.DataFrame(edges, columns=["source", "target", "weight"][: len(edges[0])])


def random_edges(random, nodes, count):
    """Return edges with loops, repeats and zero weights, whose sums float32 holds exactly."""
    source, target = random.integers(nodes, size=(2, count))
    return pd.DataFrame(
        {"source": source * 3, "target": target * 3, "weight": random.integers(0, 6, count)}
    )


def weights_of(ids, edges, symmetrize="max", repeats="sum", prune=None):
    """Return the dense matrix that the rules make of some edges."""
    index = pd.Index(ids)
    w = np.zeros((len(ids), len(ids)))
    ends = index.get_indexer(edges["source"]), index.get_indexer(edges["target"])
    assert min(map(partial(min, default=0), ends)) >= 0
    (np.maximum if repeats == "max" else np.add).at(w, ends, edges["weight"])
    np.fill_diagonal(w, 0)
    w = {"max": np.maximum(w, w.T), "min": np.minimum(w, w.T), "mean": (w + w.T) / 2}[symmetrize]
    if prune:
        kept = np.zeros(w.shape, bool)
        np.put_along_axis(kept, np.argsort(-w, axis=1, kind="stable")[:, :prune], True, axis=1)
        w *= kept | kept.T
    return w


def assert_is(graph, ids, weights):
    """Check the ids and the weights, and all that the format promises about the arrays."""
    assert graph.ids().tolist() == list(ids)
    np.testing.assert_array_equal(graph.to_scipy().toarray(), weights)
    store = graph_store(graph)
    jsonschema.validate(store.manifest, SCHEMA)
    stored = store.graph
    assert sorted(stored.order.read()) == list(range(len(ids)))
    indptr, indices, data = stored.rows(0, stored.nodes)
    matrix = scipy.sparse.csr_array((data, indices, indptr), (len(ids), len(ids)))
    assert matrix.has_canonical_format
    assert (data > 0).all()
    cells = stored.cells.read()
    assert (cells[0], cells[-1]) == (0, len(ids))
    assert (np.diff(cells) > 0).all()
    degrees = np.diff(indptr)
    report = graph.report
    assert report["components"] == connected_components(matrix)[0]
    assert (report["nodes"], report["edges"]) == (len(ids), len(data) // 2)
    assert (report["isolated_nodes"], report["most_neighbors"]) == (sum(degrees == 0), max(degrees))


def by_name(graph):
    """Return a graph's weights in a form that does not depend on the order of its rows."""
    ids = graph.ids()
    return pd.DataFrame(graph.to_scipy().toarray(), ids, ids).sort_index().sort_index(axis=1)


def in_order_of_coming(ids, edges):
    return list(dict.fromkeys([*ids, *edges[["source", "target"]].to_numpy().ravel().tolist()]))


def without(edges, removed):
    return edges[~(edges["source"].isin(removed) | edges["target"].isin(removed))]


def as_names(edges):
    return edges.assign(**{end: "né" + edges[end].astype(str) for end in ("source", "target")})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("symmetrize", "repeats"), [("mean", "sum"), ("max", "max")])
def test_any_sequence_of_updates_gives_the_graph_of_all_edges(
    seed, symmetrize, repeats, new_store, limit
):
    random = np.random.default_rng(seed)
    named = as_names if seed % 2 else lambda edges: edges
    limit([10**6, 10**6, 90, 40][seed], cache=0)
    edges = named(random_edges(random, 300, 900))
    ids = in_order_of_coming([], edges)
    graph = daskssl.import_graph(edges, new_store(), symmetrize=symmetrize, repeats=repeats)
    fingerprints = {graph.report["source"]["fingerprint"]}
    steps = [(40, 0), (0, 130), (30, 7), (500, 20)]
    for count, removals in steps:
        removed = random.choice(ids, removals, replace=False).tolist()
        new = named(random_edges(random, 380, count))
        edges_before = graph.report["edges"]
        graph = update(graph, new, removed)

        survivors = [node for node in ids if node not in removed]
        edges = without(edges, removed)
        kept_edges = np.count_nonzero(weights_of(survivors, edges)) // 2
        ids = in_order_of_coming(survivors, new)
        edges = pd.concat([edges, new])
        assert_is(graph, ids, weights_of(ids, edges, symmetrize, repeats))
        expected = {
            "added": len(ids) - len(survivors),
            "removed": removals,
            "added_edges": graph.report["edges"] - kept_edges,
            "removed_edges": edges_before - kept_edges,
            "uncertain_edges": 0,
            "reordered": count == 500,
            "rebuilt": False,
        }
        assert expected.items() <= graph.report["update"].items()
        fingerprints.add(graph.report["source"]["fingerprint"])
    assert len(fingerprints) == len(steps) + 1


@pytest.mark.parametrize("symmetrize", ["max", "mean", "min"])
@pytest.mark.parametrize("repeats", ["sum", "max"])
@pytest.mark.parametrize("prune", [None, 2])
def test_an_update_equals_a_fresh_import_or_says_that_it_may_not(
    symmetrize, repeats, prune, new_store
):
    random = np.random.default_rng(1)
    rules = {"symmetrize": symmetrize, "repeats": repeats, "prune": prune}
    old = random_edges(random, 12, 90)
    graph = daskssl.import_graph(old, new_store(), **rules)
    to_new_nodes = table((3, 100, 4), (100, 3, 5), (100, 6, 5), (6, 100, 5))
    among_old_nodes = [random_edges(random, 12, count) for count in (1, 1, 2, 30)]
    changes = [(to_new_nodes, []), (old[:0], [3, 9]), *((new, []) for new in among_old_nodes)]
    for new, removed in changes:
        updated = update(shutil.copytree(graph.path, new_store()), new, removed)
        ids = in_order_of_coming([node for node in graph.ids() if node not in removed], new)
        fresh = weights_of(ids, pd.concat([without(old, removed), new]), **rules)
        if updated.report["update"]["uncertain_edges"]:
            assert new is not to_new_nodes
            assert "import them again together" in updated.report["warnings"][0]
        else:
            assert_is(updated, ids, fresh)


@pytest.mark.parametrize("seed", range(2))
def test_pruning_again_breaks_ties_by_row_number(seed, new_store, limit):
    random = np.random.default_rng(seed)
    limit(120)
    ring = np.random.default_rng(0).permutation(600)
    near = [np.c_[ring, np.roll(ring, step), np.ones(600, int)] for step in range(1, 5)]
    old = pd.DataFrame(random.permutation(np.vstack(near)), columns=["source", "target", "weight"])
    graph = daskssl.import_graph(old, new_store(), repeats="max", prune=3)
    assert (graph_store(graph).graph.order.read() != np.arange(600)).any()
    new = random_edges(random, 220, 100)
    ids = in_order_of_coming(graph.ids(), new)
    graph = update(graph, new)
    assert_is(graph, ids, weights_of(ids, pd.concat([old, new]), "max", "max", prune=3))
    assert graph.report["update"]["uncertain_edges"] == 0


def test_a_repeated_edge_adds_up_with_a_warning_unless_types_fix_its_direction(new_store):
    old, new = table((1, 2, 3), (2, 3, 1)), table((1, 2, 4))
    graph = update(daskssl.import_graph(old, new_store()), new)
    assert graph.to_scipy()[0, 1] == 7
    assert graph.report["update"]["repeated_edges"] == 1
    assert "same direction" in graph.report["warnings"][0]

    typed = update(
        daskssl.import_graph(Source(old, types=TYPES), new_store()),
        Source(new, types=TYPES, scale=0.5),
    )
    together = [Source(old, types=TYPES), Source(new, types=TYPES, scale=0.5)]
    fresh = daskssl.import_graph(together, new_store())
    assert_is(typed, fresh.ids(), fresh.to_scipy().toarray())
    for count in ("repeated_entries", "one_way_edges", "self_loops", "zero_weights", "warnings"):
        assert typed.report[count] == fresh.report[count]
    backwards = update(typed, Source(table((2, 1, 1)), types=TYPES[::-1]))
    assert backwards.report["update"]["uncertain_edges"] == 1


def test_row_numbers_become_ids_only_once_they_would_shift(load):
    w = path_graph(9).toarray()
    graph = update(load(w[:6, :6]), scipy.sparse.csr_array(w * (np.arange(9) > 5)))
    assert_is(graph, range(9), w)
    graph = update(graph, remove=[7, 8])
    assert_is(graph, range(7), w[:7, :7])
    assert graph.report["ids"] == "row numbers"

    ids = [0, 1, 3, 4, 5, 6]
    graph = update(graph, remove=2)
    assert_is(graph, ids, w[ids][:, ids])
    assert graph.report["ids"] == "integer"
    graph = update(graph, scipy.sparse.coo_array(([2.0], ([1], [3])), (8, 8)))
    expected = np.pad(w[ids][:, ids], (0, 1))
    expected[1, 2] = expected[2, 1] = 2
    assert_is(graph, [*ids, 7], expected)  # Row 2 has no edge, and so does not come back.
    labels = daskssl.propagate(graph, {0: "a", 6: "b"}).to_pandas().set_index("id")["label"]
    assert (labels[1], labels[5]) == ("a", "b")


def test_every_form_of_edges_can_be_added(new_store, tmp_path):
    import networkx

    old, new = table((1, 0, 1), (1, 2, 1)), table((2, 3, 5), (3, 4, 2))
    new.to_csv(tmp_path / "new.csv", index=False)
    new.to_parquet(tmp_path / "new.parquet")
    forms = [
        tmp_path / "new.csv",
        str(tmp_path / "*.parquet"),
        pa.table(new),
        new.to_numpy(float),
        list(new.itertuples(index=False, name=None)),
        [Source(new[:1]), new[1:]],
        networkx.from_pandas_edgelist(new, edge_attr="weight", create_using=networkx.DiGraph),
    ]
    ids = [1, 0, 2, 3, 4]
    for form in forms:
        graph = update(daskssl.import_graph(old, new_store()), form)
        assert_is(graph, ids, weights_of(ids, pd.concat([old, new])))


def test_a_matrix_with_names_is_matched_by_them(new_store):
    import anndata

    cells = anndata.AnnData(obs=pd.DataFrame(index=["lone", "d", "c"]))
    cells.obsp["connectivities"] = scipy.sparse.csr_matrix(([1.0], ([1], [2])), (3, 3))
    graph = update(daskssl.import_graph(NAMED, new_store()), cells)
    ids = ["a", "b", "c", "lone", "d"]
    assert_is(graph, ids, weights_of(ids, table(("a", "b", 1), ("b", "c", 1), ("c", "d", 1))))


def test_a_file_with_only_a_header_adds_nothing(new_store, tmp_path):
    (tmp_path / "quiet.csv").write_text("source,target\n")
    graph = update(daskssl.import_graph(NAMED, new_store()), tmp_path / "quiet.csv", ["c"])
    assert_is(graph, ["a", "b"], path_graph(2).toarray())


def test_integers_match_ids_that_came_as_text_and_typed_ids_need_no_types(new_store):
    graph = update(daskssl.import_graph(table(("1", "2")), new_store()), table((2, 3)))
    assert_is(graph, ["1", "2", "3"], path_graph(3).toarray())
    typed = daskssl.import_graph(Source(table((1, 1)), types=TYPES), new_store())
    typed = update(typed, table(("device:1", "user:2")))
    typed = update(typed, Source(table((2, 5)), types=("user", "card")))
    assert_is(typed, ["user:1", "device:1", "user:2", "card:5"], path_graph(4).toarray())
    assert typed.report["source"]["types"] == ["user", "device", "card"]
    with pytest.raises(DataError, match="one of the types"):
        update(typed, table((1, 2)))


def test_all_nodes_can_be_replaced(new_store):
    graph = daskssl.import_graph(table(("a", "b")), new_store())
    graph = update(graph, table(("b", "c"), ("c", "d")), remove=["a", "b"])
    assert_is(graph, ["b", "c", "d"], path_graph(3).toarray())


NAMED, NUMBERED = table(("a", "b"), ("b", "c")), table((7, 5), (5, 3))
FEATURES = np.random.default_rng(0).random((5, 8))


@pytest.mark.parametrize(
    ("old", "rules", "add", "remove", "error", "message"),
    [
        (Source(NUMBERED, types=TYPES), {}, NUMBERED, None, DataError, "--types user,device"),
        (NAMED, {}, Source(NAMED, types=TYPES), None, UsageError, "Leave out the types"),
        (NUMBERED, {}, table(("7", "5"), ("5", "x")), None, DataError, "the node 'x'"),
        (path_graph(3), {}, table(("0", "007")), None, DataError, "the node '007'"),
        (NAMED, {}, FEATURES, None, DataError, "features go to build_graph"),
        (NAMED, {}, pd.DataFrame(FEATURES), None, DataError, "which are the two nodes"),
        (NAMED, {}, pd.DataFrame(FEATURES[:, :2]), None, DataError, "ids of type double"),
        (NAMED, {}, FEATURES[:, :5], None, UsageError, "only row numbers"),
        (NUMBERED, {}, path_graph(3), None, UsageError, "only row numbers"),
        (NAMED, {}, None, ["a", "b", "c"], UsageError, "all 3 nodes"),
        (NAMED, {}, table(("a", "c", -1)), ["b"], DataError, "the weight is -1"),
        (NAMED, {"repeats": "refuse"}, table(("b", "a")), None, DataError, "already have an edge"),
        (NAMED, {"self_loops": "refuse"}, table(("a", "a")), None, DataError, "to itself"),
    ],
)
def test_a_refusal_leaves_the_old_graph_whole(old, rules, add, remove, error, message, new_store):
    graph = daskssl.import_graph(old, new_store(), **rules)
    before, files = graph.to_scipy().toarray(), sorted(graph.path.parent.rglob("*"))
    with pytest.raises(error, match=message):
        update(graph, add, remove)
    assert sorted(graph.path.parent.rglob("*")) == files
    assert_is(daskssl.open_graph(graph.path), graph.ids(), before)


def test_features_in_a_text_file_are_pointed_out(new_store, tmp_path):
    np.savetxt(tmp_path / "x.csv", FEATURES[:, :3], delimiter=",")
    graph = update(daskssl.import_graph(NAMED, new_store()), tmp_path / "x.csv")
    assert "edges and not features" in graph.report["warnings"][-1]


def test_an_update_that_changes_nothing_keeps_results_valid(new_store):
    graph = daskssl.import_graph(NAMED, new_store())
    updated = update(graph, NAMED[:0], ["nobody"])
    assert updated.report["update"]["unknown_ids"] == 1
    assert "nobody" in updated.report["warnings"][0]
    assert graph_store(updated).generation == graph_store(graph).generation
    assert_is(updated, ["a", "b", "c"], path_graph(3).toarray())


@pytest.mark.parametrize("name", ["v1-ids.zarr", "0.1.0/jobs/edges.graph.zarr"])
def test_stores_of_the_first_release_can_be_updated(name, new_store):
    graph = daskssl.open_graph(shutil.copytree(STORAGE / name, new_store()))
    ids, w = graph.ids().tolist(), graph.to_scipy().toarray()
    edge = table((ids[1], "newcomer", 1e-3), ("newcomer", ids[1], 1e-3))
    graph = update(graph, edge, remove=ids[:1])
    expected = np.pad(w[1:, 1:], (0, 1))
    expected[0, -1] = expected[-1, 0] = np.float32(1e-3)
    assert_is(graph, [*ids[1:], "newcomer"], expected)
    assert "job" not in graph_store(graph).manifest


def test_a_hub_is_merged_alone_or_refused(new_store, limit, monkeypatch):
    star = pd.DataFrame({"source": 0, "target": np.arange(1, 400), "weight": 1})
    limit(20)
    graph = update(daskssl.import_graph(star[:-5], new_store()), star[-5:], remove=[1])
    ids = [0, *range(2, 400)]
    assert_is(graph, ids, weights_of(ids, star[1:]))
    monkeypatch.setattr("daskssl.graph.update.imported.merge.HUB_ENTRY_BYTES", 10**8)
    with pytest.raises(BudgetError, match="a node that has 398 edges"):
        update(graph, remove=[2], memory="1GB")


@pytest.fixture
def night(tmp_path, new_store, limit):
    """Return a graph, a file of new edges, ids to remove, and a check of the outcome."""
    random = np.random.default_rng(0)
    old, new = as_names(random_edges(random, 200, 600)), as_names(random_edges(random, 230, 80))
    new.to_csv(tmp_path / "new.csv", index=False)
    graph = daskssl.import_graph(old, new_store(), symmetrize="mean")
    removed = graph.ids()[::9].tolist()
    ids = in_order_of_coming(graph.ids().drop(removed), new)
    weights = weights_of(ids, pd.concat([without(old, removed), new]), "mean")
    limit(50, cache=0)
    return graph, tmp_path / "new.csv", removed, partial(assert_is, ids=ids, weights=weights)


def test_an_update_runs_on_every_scheduler(night, scheduler):
    graph, new, removed, check = night
    check(update(graph, new, removed))


@pytest.mark.parametrize("tasks", [2, 7, 12, 19, 24, 30])
def test_an_interrupted_update_leaves_the_old_graph_and_resumes(night, tasks):
    graph, new, removed, check = night
    before = graph.to_scipy().toarray()
    with interrupted_after(tasks), pytest.raises(KeyboardInterrupt):
        update(graph, new, removed)
    assert_is(daskssl.open_graph(graph.path), graph.ids(), before)
    updated = update(graph, new, removed)
    assert updated.report["resumed_tasks"] >= tasks - 1
    check(updated)
    assert len(list(graph.path.glob("data-*"))) == 1
    assert not list(graph.path.parent.glob(".daskssl-*"))


def test_work_for_other_ids_to_remove_is_not_resumed(night):
    graph, new, removed, check = night
    with interrupted_after(15), pytest.raises(KeyboardInterrupt):
        update(graph, new, removed[1:])
    check(update(graph, new, removed))


KILLED_UPDATE = """
import os, signal, types
from tests.faults import intercept_batches
from tests.graph.update.test_imported import update

def die_after(run_batch, batch, on_result):
    run_batch(batch, on_result)
    if batch.stage == stage:
        os.kill(os.getpid(), signal.SIGKILL)

intercept_batches(types.SimpleNamespace(setattr=setattr), die_after)
update(*arguments)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["read", "merge", "write"])
def test_a_killed_update_leaves_the_old_graph(night, stage):
    graph, new, removed, check = night
    before = graph.to_scipy().toarray()
    names = {"stage": stage, "arguments": (graph.path, new, removed)}
    child = start_forkserver().Process(target=exec, args=(KILLED_UPDATE, names))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_is(daskssl.open_graph(graph.path), graph.ids(), before)
    check(update(graph, new, removed))
    assert len(list(graph.path.glob("data-*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("prune", [None, 6])
@pytest.mark.parametrize("new_share", [0.02, 1])
def test_each_stage_stays_under_its_plan(prune, new_share, new_store, limit, monkeypatch):
    def skewed_edges(seed, nodes, count):
        ends = (nodes * np.random.default_rng(seed).random(2 * count) ** 2).astype(int)
        names = pa.array(ends).cast(pa.string())
        return pa.table({"source": names[::2], "target": names[1::2]})

    def prepare(nodes):
        graph = daskssl.import_graph(skewed_edges(0, nodes, 8 * nodes), new_store(), prune=prune)
        new = skewed_edges(1, 1.1 * nodes, int(8 * nodes * new_share))
        return partial(update, graph, new, graph.ids()[::50].tolist())

    peaks, run_map = [], Run.map

    def measuring_map(run, stage, *arguments, **options):
        tracemalloc.reset_peak()
        results = run_map(run, stage, *arguments, **options)
        peaks.append((stage, tracemalloc.get_traced_memory()[1], run.plan))
        return results

    limit(60_000, cache=0)
    monkeypatch.setattr("daskssl.plan.ingest._LEAST_WAVE_ENTRIES", 2**30)
    with dask.config.set(scheduler="synchronous"):
        prepare(3000)()  # Compiling and importing must not be counted.
        large_update = prepare(150_000)
        monkeypatch.setattr(Run, "map", measuring_map)
        tracemalloc.start()
        try:
            large_update()
        finally:
            tracemalloc.stop()
    assert {"read", "merge", "write"} <= {stage for stage, _, _ in peaks}
    for stage, allocated, plan in peaks:
        task = max(plan.stages.get(stage, plan.task), plan.largest if stage == "order" else 0)
        assert allocated <= plan.driver + task, stage


# A job's files


class Nightly:
    """A folder of edges, and the graph that a job keeps of it."""

    def __init__(self, root, nodes=None, options=None, **rules):
        self.folder = root / "edges"
        self.folder.mkdir(exist_ok=True)
        self.store = root / "nightly.zarr"
        self.edges = [Source(self.folder, **options or {})]
        self.nodes = nodes
        self.rules = rules

    def write(self, name, edges):
        if name.endswith(".parquet"):
            edges.to_parquet(self.folder / name)
        else:
            edges.to_csv(self.folder / name, index=False)

    def run(self):
        """Bring the graph up to date, check it against a fresh import, and return its `update`."""
        with writing(self.store, "graph", overwrite=True) as target:
            stored = graph_store(self.store) if find_manifest(self.store) else None
            inputs = Inputs.of(*edge_inputs(self.edges, self.nodes))
            arguments = self.edges, self.nodes, ImportRules(**self.rules), stored, target
            self.graph = import_or_update(*arguments, RunOptions(), inputs, job={"stamp": "x"})
        assert graph_store(self.graph).manifest["job"] == {"stamp": "x"}
        fresh = daskssl.import_graph(
            self.edges,
            self.folder.with_name("fresh"),
            nodes=self.nodes,
            overwrite=True,
            **self.rules,
        )
        pd.testing.assert_frame_equal(by_name(self.graph), by_name(fresh))
        return self.graph.report.get("update")


def test_a_job_reads_only_its_new_files(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    job = Nightly(tmp_path, options={"types": TYPES})
    job.write("3.csv", random_edges(random, 20, 100))
    assert job.run() is None

    read, read_file = [], tables._read_file

    def noting_read(path, *arguments, **options):
        read.append(path.name)
        return read_file(path, *arguments, **options)

    monkeypatch.setattr(tables, "_read_file", noting_read)
    for name in ("4.csv", "1.csv"):
        job.write(name, random_edges(random, 25, 40))
        read.clear()
        report = job.run()
        assert (report["rebuilt"], report["repeated_edges"] > 0) == (False, True)
        assert read[0] == name
        assert len(read) == 1 + len(list(job.folder.iterdir()))  # The check reads them all.

    shutil.copy(job.folder / "4.csv", job.folder / "5.csv")
    (job.folder / "6.csv").touch()
    assert job.run()["repeated_edges"] > 30
    generation = graph_store(job.graph).generation
    (job.folder / "1.csv").rename(job.folder / "2.csv")
    os.utime(job.folder / "3.csv")
    assert job.run()["added_edges"] == 0
    assert graph_store(job.graph).generation == generation


@pytest.mark.parametrize(
    ("rules", "change", "reason"),
    [
        ({}, lambda job: job.write("2.parquet", table((3, 9, 1))), "2.parquet has changed"),
        ({}, lambda job: (job.folder / "2.parquet").unlink(), "2.parquet was removed"),
        ({}, lambda job: job.write("3.parquet", table((2, 1, 1))), "direction"),
        ({}, lambda job: job.write("3.csv", table((3, 9, 1))), "ids as text"),
        ({}, lambda job: job.rules.update(symmetrize="mean"), "settings"),
        ({}, lambda job: setattr(job, "edges", [Source(job.folder, scale=2)]), "other options"),
        ({}, lambda job: update(job.store, remove=[1]), "outside of a job"),
        ({"symmetrize": "min"}, lambda job: job.write("3.parquet", table((2, 1, 1))), "'min'"),
        ({"repeats": "refuse"}, lambda job: job.write("3.parquet", table((2, 1, 1))), "refuse"),
        ({"prune": 1}, lambda job: job.write("0.parquet", table((3, 9, 1))), "ties"),
        ({"prune": 1}, lambda job: job.write("3.parquet", table((1, 3, 2))), "pruned"),
    ],
)
def test_a_job_imports_afresh_where_an_update_could_differ(rules, change, reason, tmp_path):
    job = Nightly(tmp_path, **rules)
    job.write("1.parquet", table((1, 2, 3), (1, 3, 2)))
    job.write("2.parquet", table((2, 3, 3)))
    job.run()
    change(job)
    report = job.run()
    assert report["rebuilt"]
    assert reason in report["reason"]


def test_a_jobs_files_and_graph_may_lie_in_an_object_store(bucket, tmp_path):
    job = Nightly(tmp_path)
    job.edges, job.store = [Source(f"{bucket}/edges")], locate(f"{bucket}/graph.zarr", "store")
    NAMED.to_csv(f"{bucket}/edges/1.csv", index=False)
    job.run()
    table(("c", "d")).to_csv(f"{bucket}/edges/2.csv", index=False)
    assert job.run()["added"] == 1
    assert update(job.store, remove=["nobody"]).report["update"]["unknown_ids"] == 1
    assert_is(update(job.store, remove=["a"]), ["b", "c", "d"], path_graph(3).toarray())


def test_a_jobs_list_of_nodes_must_stay_the_same(tmp_path):
    (tmp_path / "nodes.txt").write_text("c\nlone\nb\na\n")
    job = Nightly(tmp_path, nodes=tmp_path / "nodes.txt")
    job.write("1.csv", NAMED)
    job.run()
    job.write("2.csv", table(("c", "d")))
    assert not job.run()["rebuilt"]
    assert job.graph.ids().tolist() == ["c", "lone", "b", "a", "d"]
    assert "not in the list of nodes" in job.graph.report["warnings"][0]
    (tmp_path / "nodes.txt").write_text("c\nb\na\n")
    assert "nodes.txt has changed" in job.run()["reason"]


def test_a_job_refuses_what_a_fresh_import_refuses(tmp_path):
    rejects = tmp_path / "rejects.csv"
    job = Nightly(tmp_path, options={"max_bad_rows": 1, "rejects": rejects})
    job.write("1.csv", table(("a", "b", 1)))
    job.run()
    job.write("2.csv", table(("b", "c")))
    with pytest.raises(DataError, match=r"has weights and .* has none"):
        job.run()
    job.write("2.csv", table(("b", "c", 1), ("c", "d", -1)))
    assert not job.run()["rebuilt"]
    assert len(pd.read_csv(rejects)) == 1
    job.write("3.csv", table(("d", "e", -1)))
    with pytest.raises(DataError, match="one more bad row"):
        job.run()


@pytest.mark.parametrize("tasks", [3, 9, 14])
def test_an_import_that_follows_a_failed_update_resumes_too(tasks, tmp_path):
    job = Nightly(tmp_path)
    job.write("1.csv", NAMED)
    job.run()
    job.write("2.csv", table(("b", "a")))
    with interrupted_after(tasks), pytest.raises(KeyboardInterrupt):
        job.run()
    assert job.run()["rebuilt"]
    assert job.graph.report["resumed_tasks"] >= tasks - 1
