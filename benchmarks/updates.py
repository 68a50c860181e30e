"""Measures updates of a graph beside building it again: their time, and what they do to quality.

python benchmarks/updates.py [speed] [large] [drift]
"""

import argparse
import os
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
from measure import daskssl_command, print_header, print_row
from sklearn.neighbors import NearestNeighbors
from timing import Seconds, timed

import daskssl
from daskssl.graph.handle import graph_store

SHARE = 0.02
"""An update changes this share of the rows."""
NIGHTS = 20
K = 12
CHECKED_ROWS = 5000
DRAWS = 5


def copy_of(store: Path) -> Path:
    """Copy a store, and wait for the disk, so that what follows does not pay for that."""
    copy = store.with_name("copy.zarr")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(store, copy)
    os.sync()
    return copy


def time_update(store: Path, repeats: int, **changes: object) -> tuple[Seconds, dict]:
    """Return the quickest of several equal updates, each of a copy, and its report."""
    runs = []
    for _ in range(repeats):
        copy = copy_of(store)
        seconds, graph = timed(lambda copy=copy: daskssl.update_graph(copy, **changes))
        runs.append(seconds)
    return min(runs), graph.report


def speed(folder: Path) -> None:
    """Time several kinds of update in this process, with everything compiled."""
    print_header("Data", "Change", "Seconds", "CPU seconds", "Searched rows", "Recall", "Speed-up")
    for name, load in (("Fashion-630k", datasets.fashion_630k), ("WordNet", datasets.wordnet)):
        x, _ = load()
        count = round(SHARE * len(x))
        old = daskssl.build_graph(x[:-count], folder / "old.zarr", overwrite=True).path
        rebuild, graph = timed(
            lambda x=x: daskssl.build_graph(x, folder / "new.zarr", overwrite=True), repeats=3
        )
        print_row([name, "rebuild", *rebuild.cells(), len(x), f"{graph.report['recall']:.3f}", ""])
        gone = np.random.default_rng(0).permutation(len(x) - count)[:count]
        changes = {
            "add 2%": {"add": x[-count:]},
            "add 1.8%, remove 0.2%": {"add": x[-count * 9 // 10 :], "remove": gone[: count // 10]},
            "add 1%, remove 1%": {"add": x[-count // 2 :], "remove": gone[: count // 2]},
            "remove 2%": {"remove": gone},
        }
        for change, arguments in changes.items():
            seconds, report = time_update(old, 3, **arguments)
            searched, recall = report["update"]["searched_rows"], f"{report['recall']:.3f}"
            speed_up = f"{rebuild.wall / seconds.wall:.1f}"
            print_row(["", change, *seconds.cells(), searched, recall, speed_up])


def large(folder: Path, rows: int, memory: str) -> None:
    """Time the commands on generated embeddings. The build lacks the 2% that are then added."""
    count = round(SHARE * rows)
    (folder / "old").mkdir()
    for number, part in enumerate(datasets.embedding_like(rows + count, count)):
        is_last = (number + 1) * count > rows
        np.save(folder / ("new.npy" if is_last else f"old/{number:04}.npy"), part)
    os.sync()
    store = folder / "large.zarr"
    print_header("Command", "Seconds", "Peak", "Read", "Recall", "Probes")
    commands = [
        ("build", folder / "old/*.npy", store),
        ("update", store, "--add", folder / "new.npy"),
    ]
    for command in commands:
        done = daskssl_command(*command, "--memory", memory)
        report = done.report
        sizes = f"{done.peak_bytes / 1e6:.0f} MB", f"{done.read_bytes / 1e9:.0f} GB"
        recall = f"{report['recall']:.3f}"
        print_row([command[0], f"{done.seconds:.1f}", *sizes, recall, report["probed_cells"]])


def true_recall(graph: daskssl.Graph, x: np.ndarray) -> float:
    """Compare the kept lists of random rows with scikit-learn's. `x` has the graph's rows."""
    arrays = graph_store(graph).arrays
    row_numbers = arrays["feature_rows"].read()
    positions = np.random.default_rng(1).choice(len(x), CHECKED_ROWS, replace=False)
    found = row_numbers[arrays["feature_neighbors"].take(positions)]
    queries = x[row_numbers[positions]]
    distances, _ = NearestNeighbors(n_neighbors=K + 1).fit(x).kneighbors(queries)
    found_distances = np.linalg.norm(x[found].astype("f8") - queries[:, None], axis=2)
    return float(np.mean(found_distances <= distances[:, -1:] * (1 + 1e-5)))


def accuracy(graph: daskssl.Graph, truth: np.ndarray) -> float:
    """Return the mean accuracy of the default method, from draws of ten seeds a class."""
    ids = np.asarray(graph.ids())
    shares = []
    for draw in range(DRAWS):
        seeds = datasets.draw_seeds(truth, seed=draw)
        result = daskssl.propagate(graph, dict(zip(ids[seeds].tolist(), truth[seeds], strict=True)))
        is_right = result.to_pandas()["label"].to_numpy() == truth
        shares.append(np.delete(is_right, seeds).mean())
    return float(np.mean(shares))


def drift(folder: Path) -> None:
    """Compare a graph after many approximate updates with a build of the same rows."""
    print_header("Data", "Each update", "Graph", "Recall", "Reported", "Accuracy")
    fashion = datasets.fashion_64(), datasets.fashion()[1]
    for name, (x, truth) in (("Fashion, 64 components", fashion), ("WordNet", datasets.wordnet())):
        order = np.random.default_rng(0).permutation(len(x))
        x, truth = x[order], np.unique(truth, return_inverse=True)[1][order]
        for removed_share in (0, SHARE / 4):
            random = np.random.default_rng(2)
            used = int(len(x) / (1 + SHARE) ** NIGHTS)
            options = {"search": "approximate", "overwrite": True}
            graph = daskssl.build_graph(x[:used], folder / "nights.zarr", **options)
            for _ in range(NIGHTS):
                ids = np.asarray(graph.ids())
                gone = random.choice(ids, int(removed_share * len(ids)), replace=False)
                added = x[used : used + int((SHARE - removed_share) * len(ids))]
                used += len(added)
                graph = daskssl.update_graph(graph, add=added, remove=gone)
                if graph.report["update"]["rebuilt"]:
                    raise SystemExit("An update searched all rows, so it shows no drift.")
            rows = np.asarray(graph.ids())
            rebuilt = daskssl.build_graph(x[rows], folder / "rebuilt.zarr", **options)
            change = f"adds {SHARE - removed_share:.1%}, removes {removed_share:.1%}"
            for kind, each in (("updated", graph), ("rebuilt", rebuilt)):
                recalls = f"{true_recall(each, x[rows]):.3f}", f"{each.report['recall']:.3f}"
                print_row([name, change, kind, *recalls, f"{accuracy(each, truth[rows]):.2%}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "large", "drift"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--memory", default="1GB")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for part in options.parts:
        with TemporaryDirectory() as folder:
            if part == "large":
                large(Path(folder), options.rows, options.memory)
            else:
                {"speed": speed, "drift": drift}[part](Path(folder))
        print()


if __name__ == "__main__":
    main()
