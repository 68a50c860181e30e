"""Imports and labels generated edge lists with text names under a memory budget.

    python benchmarks/edge_lists.py [20m] [200m] [hub] [labels] [agreement]

200 million edges need about 25 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from measure import daskssl_command, print_header, print_row

import daskssl

JOBS = {  # Nodes, edges, communities, edges of one hub, seeds a community, budget, flags.
    "20m": (10**6, 2 * 10**7, 10, 0, 100, "2GB", []),
    "200m": (10**7, 2 * 10**8, 10, 0, 100, "2GB", []),
    "hub": (10**7 + 2, 2 * 10**7, 2, 10**7, 100, "1GB", []),
    "labels": (2 * 10**6, 16 * 10**6, 10**4, 0, 3, "2GB", ["--top-k", 10, "--method", "mad"]),
}


def labeled(nodes: np.ndarray, communities: int) -> pa.Table:
    return pa.table({"id": datasets.name_nodes(nodes), "label": nodes % communities})


def draw_seeds(nodes: int, communities: int, each: int) -> pa.Table:
    members = np.random.default_rng(1).integers(nodes // communities, size=(each, communities))
    return labeled((members * communities + np.arange(communities)).ravel(), communities)


def measure(folder: Path, name: str, nodes: int, edges: int, *job: int) -> None:
    communities, hub, each, memory, flags = job
    graph, seeds, out = folder / "graph.zarr", folder / "seeds.parquet", folder / "out.parquet"
    datasets.write_edge_list(folder / "edges", nodes, edges, communities, hub)
    pyarrow.parquet.write_table(draw_seeds(nodes, communities, each), seeds)
    read = daskssl_command("import", folder / "edges", graph, "--memory", memory)
    done = daskssl_command(
        "label", graph, "--seeds", seeds, "--out", out, "--memory", memory, *flags
    )
    gold = labeled(np.arange(1, nodes, 11), communities)
    sizes = [
        f"{count:,}"
        for count in (read.report["nodes"], edges, read.report["most_neighbors"], communities)
    ]
    costs = [f"{v:,.0f}" for run in (read, done) for v in (run.seconds, run.peak_bytes / 1e6)]
    accuracy = f"{daskssl.evaluate(out, gold)['accuracy']:.1%}"
    if name:
        print_row([*sizes, memory, *costs, done.report["iterations"], accuracy])


def agreement(folder: Path) -> None:
    """The graph of the job with 10,000 labels, at a size at which dense scores fit."""
    datasets.write_edge_list(folder / "edges", 50_000, 400_000, 250)
    graph, seeds = daskssl.import_graph(folder / "edges", folder / "g"), draw_seeds(50_000, 250, 3)
    for method in (daskssl.GRF(), daskssl.MAD()):
        dense, cut = (daskssl.propagate(graph, seeds, method, top_k=k) for k in (None, 10))
        same = (dense.to_pandas()["label"].to_numpy() == cut.to_pandas()["label"].to_numpy()).mean()
        print(f"{type(method).__name__}, 50,000 nodes, 250 labels: {same:.2%} of labels agree")


def main(names: list[str]) -> None:
    print_header(
        *("Nodes", "Edges", "Largest degree", "Labels", "Budget", "Import s", "Peak MB"),
        *("Label s", "Peak MB", "Iterations", "Accuracy"),
    )
    for name in ["", *(names or [*JOBS, "agreement"])]:  # The first compiles.
        with tempfile.TemporaryDirectory() as folder:
            if name == "agreement":
                agreement(Path(folder))
            else:
                warm_up = 10**4, 10**5, 50, 0, 3, "2GB", ["--top-k", 10]
                measure(Path(folder), name, *JOBS.get(name, warm_up))


if __name__ == "__main__":
    main(sys.argv[1:])
