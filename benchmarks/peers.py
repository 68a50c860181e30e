"""Times daskssl beside its in-memory peers, on the same threads, and prints a table.

    python benchmarks/peers.py [pipeline] [exact] [approximate] [text] [labeling]

Every contender first runs on a small input, so that no time includes compiling. Approximate peers
are tuned outside the clock: each gets the cheapest of its settings that reaches the recall.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import faiss
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from measure import accuracy, daskssl_command, print_header, print_row

import daskssl

K, RECALL = 12, 0.98
Row = tuple[str, float, str]
"""Who, seconds, and a note on quality. The first of each comparison is daskssl."""


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the best time, since noise only ever adds, and the last result."""
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), work()
        times.append(time.perf_counter() - start)
    return min(times), result


def build(x: np.ndarray, folder: Path, search: str) -> daskssl.Graph:
    return daskssl.build_graph(x, folder / "graph.zarr", search=search, overwrite=True)


def pipeline(folder: Path) -> Iterator[tuple[str, list[Row]]]:
    from sklearn.semi_supervised import LabelSpreading

    x, y = datasets.fashion()
    rows, graph, out = datasets.draw_seeds(y), folder / "graph.zarr", folder / "labels.parquet"
    np.save(folder / "x.npy", x)
    datasets.write_seeds(folder / "seeds.tsv", rows, y)

    def ours() -> None:
        daskssl_command("build", folder / "x.npy", graph, "--overwrite")
        daskssl_command(
            "label", graph, "--seeds", folder / "seeds.tsv", "--out", out, "--overwrite"
        )

    ours()
    seeds = np.where(np.isin(np.arange(len(y)), rows), y, -1)
    seconds, model = timed(lambda: LabelSpreading(kernel="knn", n_jobs=-1).fit(x, seeds))
    theirs = np.mean((model.transduction_ == y)[seeds < 0])
    yield (
        "Features to labels, Fashion-MNIST",
        [
            (
                "`daskssl build`, `daskssl label`",
                timed(ours)[0],
                f"accuracy {accuracy(out, y):.1%}",
            ),
            ("scikit-learn `LabelSpreading`", seconds, f"accuracy {theirs:.1%}"),
        ],
    )


def exact(folder: Path) -> Iterator[tuple[str, list[Row]]]:
    for x, repeats in ((datasets.fashion_64(), 3), (datasets.fashion()[0], 1)):
        build(x[:10_000], folder, "exact")
        faiss.knn(x[:10_000], x[:10_000], K + 1)
        yield (
            f"Exact graph, 70,000 × {x.shape[1]}",
            [
                ("`build_graph`", timed(partial(build, x, folder, "exact"), repeats)[0], ""),
                ("`faiss.knn`", timed(partial(faiss.knn, x, x, K + 1), repeats)[0], ""),
            ],
        )


def approximate(folder: Path) -> Iterator[tuple[str, list[Row]]]:
    from pynndescent import NNDescent

    x, _ = datasets.fashion_630k()
    sample = np.random.default_rng(1).choice(len(x), 5000, replace=False)
    truth = faiss.knn(x[sample], x, K + 1)[1][:, 1:]

    def recall(found: Any) -> float:
        return np.mean([np.isin(t, f) for t, f in zip(truth, found, strict=True)])

    def with_faiss(kind: str, knob: str) -> Row:
        index = faiss.index_factory(x.shape[1], kind)
        if knob == "nprobe":
            index.cp.niter, index.cp.max_points_per_centroid = 6, 48
        making, _ = timed(lambda: (index.train(x), index.add(x)))
        for effort in range(4, 500):
            faiss.ParameterSpace().set_index_parameter(index, knob, effort)
            if (reached := recall(index.search(x[sample], K + 1)[1])) >= RECALL:
                break
        searching, _ = timed(lambda: index.search(x, K + 1))
        return f"FAISS {kind}, {knob} {effort}", making + searching, f"recall {reached:.3f}"

    def with_descent() -> Row:
        NNDescent(x[:10_000], n_neighbors=K + 1)
        for count in range(K + 1, 60):
            seconds, index = timed(partial(NNDescent, x, n_neighbors=count, low_memory=False))
            if (reached := recall(index.neighbor_graph[0][sample, : K + 1])) >= RECALL:
                break
        return f"PyNNDescent, {count} neighbors", seconds, f"recall {reached:.3f}"

    build(x[:50_000], folder, "approximate")
    seconds, graph = timed(partial(build, x, folder, "approximate"), 2)
    # Symmetrizing adds reverse edges, so this figure is at least the recall of the search itself.
    joined = recall(graph.to_scipy()[sample].tolil().rows)
    note = f"recall {graph.report['recall']:.3f} ({joined:.3f} once symmetric)"
    yield (
        "Approximate graph, 630,000 × 64",
        [
            ("`build_graph`", seconds, note),
            with_descent(),
            with_faiss("IVF2048,Flat", "nprobe"),
            with_faiss("IVF4096,Flat", "nprobe"),
            with_faiss("HNSW16", "efSearch"),
            with_faiss("HNSW32", "efSearch"),
        ],
    )


def text(folder: Path) -> Iterator[tuple[str, list[Row]]]:
    from sklearn.neighbors import NearestNeighbors

    x, arguments = datasets.tfidf_like(10**5, 10**5), ["--metric", "cosine", "--memory", "1GB"]
    for rows in (x[:3000], x):
        scipy.sparse.save_npz(folder / "x.npz", rows)
        ours = daskssl_command(
            "build", folder / "x.npz", folder / "text.zarr", *arguments, "--overwrite"
        )
    search = NearestNeighbors(n_neighbors=K, metric="cosine", algorithm="brute", n_jobs=-1).fit(x)
    yield (
        f"Cosine graph, 100,000 × 100,000 sparse, {x.nnz / 10**5:.0f} terms a row",
        [
            ("`daskssl build`", ours.seconds, f"peak {ours.peak_bytes / 1e6:.0f} MB"),
            (
                "scikit-learn brute search",
                25 * timed(partial(search.kneighbors, x[::25]))[0],
                "timed on every 25th row",
            ),
        ],
    )


def harmonic_labels(w: Any, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The exact solution's labels, by SciPy's conjugate gradients in float64 to 1e-12."""
    free, labels = np.setdiff1d(np.arange(len(y)), rows), y.copy()
    degree = w.sum(axis=1)[free]
    system, jacobi = scipy.sparse.diags_array(degree) - w[free][:, free], 1 / degree
    solve = partial(scipy.sparse.linalg.cg, rtol=1e-12, M=scipy.sparse.diags_array(jacobi))
    columns = [solve(system, w[free][:, rows] @ (y[rows] == c))[0] for c in np.unique(y)]
    labels[free] = np.argmax(columns, axis=0)
    return labels


def labeling(folder: Path) -> Iterator[tuple[str, list[Row]]]:
    import graphlearning

    x, y = datasets.fashion()
    graph, rows = build(x, folder, "exact"), datasets.draw_seeds(y)
    w, seeds = graph.to_scipy().astype(np.float64), dict(zip(rows, y[rows], strict=True))
    right, matrix = harmonic_labels(w, rows, y), scipy.sparse.csr_matrix(w)
    contenders = {
        "`propagate`": lambda: daskssl.propagate(graph, seeds, balance="none").to_pandas()["label"],
        "GraphLearning `laplace`": lambda: graphlearning.ssl.laplace(matrix).fit_predict(
            rows, y[rows]
        ),
    }
    results = {name: timed(work, 3) for name, work in contenders.items()}
    yield (
        "GRF on Fashion-MNIST's graph",
        [
            (n, t, f"{np.mean(found == right):.3%} of labels exact")
            for n, (t, found) in results.items()
        ],
    )


def main(names: list[str]) -> None:
    suites = {suite.__name__: suite for suite in (pipeline, exact, approximate, text, labeling)}
    print_header("Job", "Library", "Seconds", "Times daskssl's", "Quality")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or suites:
            for job, rows in suites[name](Path(folder)):
                for i, (who, seconds, note) in enumerate(rows):
                    ratio = f"{seconds / rows[0][1]:.1f}" if i else ""
                    print_row(["" if i else job, who, f"{seconds:.1f}", ratio, note])


if __name__ == "__main__":
    main(sys.argv[1:])
