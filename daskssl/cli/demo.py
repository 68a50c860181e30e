"""The real pipeline on generated data."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import daskssl
from daskssl.kernels.jit import Array

ROWS, FEATURES, ARMS, SEEDS_AN_ARM = 20_000, 16, 5, 3


def _spirals(random: np.random.Generator) -> tuple[Array, Array]:
    """Noisy interlocking spirals, turned into more dimensions. No straight cut separates them."""
    arm = np.arange(ROWS) % ARMS
    radius = np.sqrt(random.uniform(0.04, 1, ROWS))
    angle = 2 * np.pi * (arm / ARMS + radius)
    plane = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    rotation, _ = np.linalg.qr(random.normal(size=(FEATURES, 2)))
    return (plane @ rotation.T + random.normal(0, 0.02, (ROWS, FEATURES))).astype(np.float32), arm


def run_demo() -> dict[str, Any]:
    """Return the result's report, with its accuracy and that of copying the nearest seed."""
    features, truth = _spirals(np.random.default_rng(0))
    count = ARMS * SEEDS_AN_ARM
    seeds = np.where(np.arange(ROWS) < count, truth, -1)
    with tempfile.TemporaryDirectory() as folder:
        graph = daskssl.build_graph(features, Path(folder, "graph.zarr"), progress=True)
        result = daskssl.propagate(graph, seeds, progress=True)
        labels = result.to_pandas()["label"].to_numpy()
    nearest = np.linalg.norm(features[:, None] - features[:count], axis=2).argmin(axis=1)
    return result.report | {
        "accuracy": float(np.mean((labels == truth)[count:])),
        "nearest_seed_accuracy": float(np.mean((truth[nearest] == truth)[count:])),
    }
