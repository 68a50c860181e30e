"""Measures the figures of docs/comparing.md.

python -m benchmarks.comparing warm FOLDER DATA    # DATA holds features.npy and gold.tsv.
python -m benchmarks.comparing scale FOLDER ROWS
"""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import daskssl

JOB = """
graph = "graph.zarr"
result = "{0}.zarr"
build = {{features = "rows.parquet"}}
label = {{seeds = "seeds.csv", method = "{0}"}}
"""
METHODS = ("GRF", "LGC", "MAD", "Adsorption")
NEW_SHARE = 0.02
SEEDS_PER_CLASS = 5


def warm(folder: Path, data: Path) -> None:
    """Run jobs for two nights, and print the second's iterations beside a cold solve's."""
    table = pd.DataFrame(np.load(data / "features.npy").astype("f4")).add_prefix("x")
    table.insert(0, "id", [f"q{row}" for row in range(len(table))])
    labels = pd.read_csv(data / "gold.tsv", sep="\t", header=None)[1]
    for draw in range(3):
        here = folder / str(draw)
        here.mkdir(parents=True)
        old = table.sample(frac=1 / (1 + NEW_SHARE), random_state=draw)
        seeds = pd.DataFrame({"id": old["id"], "label": labels[old.index]})
        seeds.groupby("label").head(SEEDS_PER_CLASS).to_csv(here / "seeds.csv", index=False)
        reports = {}
        for rows in (old.sort_index(), table):
            rows.to_parquet(here / "rows.parquet", index=False)
            for method in METHODS:
                (here / "job.toml").write_text(JOB.format(method))
                reports[method] = daskssl.run_job(here / "job.toml")
        for method, report in reports.items():
            found = daskssl.open_result(here / f"{method}.zarr")
            cold = daskssl.propagate(
                here / "graph.zarr", here / "seeds.csv", getattr(daskssl, method)()
            )
            figures = {
                "warm": found.report["warm_start"],
                "iterations": (cold.report["iterations"], found.report["iterations"]),
                "labels unlike cold": daskssl.compare(cold, found).report["counts"]["changed"],
                "largest difference": float(abs(found.scores - cold.scores).max()),
                "changed overnight": round(report["changes"]["changed_share"], 4),
            }
            print(draw, method, figures, flush=True)


def scale(folder: Path, rows: int) -> None:
    """Compare two results with shuffled text ids, and print the CPU time and the peak memory."""
    for night in (0, 1):
        random = np.random.default_rng(night)
        numbers = pa.array(random.permutation(rows) + night * int(NEW_SHARE * rows))
        ids = pc.binary_join_element_wise("ticket-", numbers.cast(pa.string()), "")
        hubs = random.integers(20, size=rows - 20)  # Each row is tied to one seed.
        edges = pa.table({"source": ids[20:], "target": ids.take(hubs)})
        graph = daskssl.import_graph(edges, folder / "graph.zarr", overwrite=True)
        seeds = {name: number % 2 for number, name in enumerate(ids[:20].to_pylist())}
        daskssl.propagate(graph, seeds, iterations=1).save(folder / f"{night}.zarr")
    for memory in ("2GB", "500MB"):
        command = [sys.executable, "-m", "daskssl", "compare", folder / "0.zarr", folder / "1.zarr"]
        before = os.times()
        printed = subprocess.check_output([*command, "--memory", memory, "--json"])
        report, after = json.loads(printed), os.times()
        seconds = after.children_user + after.children_system
        seconds -= before.children_user + before.children_system
        peak = max(report["peak_bytes"].values()) / 1e6
        print(f"{memory}: {seconds:.1f} s, {peak:.0f} MB, {report['counts']}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    what, folder, argument = sys.argv[1:]
    if what == "warm":
        warm(Path(folder), Path(argument))
    else:
        scale(Path(folder), int(argument))
