"""Kills jobs with SIGKILL at seeded random moments, and compares each rerun's predictions.

    python -m benchmarks.faults [KILLS]

Run it from the top of the clone.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tests.faults import BUILD, IMPORT, attempt, clear, litter, write_job

JOBS = [  # The graph, the labeling, and the bytes of cached blocks, by default all.
    (BUILD + "search = 'approximate'", "folds = 3", None),
    (BUILD + "edges = 'b-matching'\nweights = 'llr'", "method = 'lgc'", 2 * 10**6),
    (IMPORT + "prune = 5", "method = 'mad'", 0),
    (BUILD, "method = 'poisson'", 0),
]


def main(kills: int) -> None:
    random, stages, wrong = np.random.default_rng(0), Counter[str](), 0
    for graph, label, cache in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            job, out = write_job(folder, 20_000, graph, label), Path(folder, "predictions.parquet")
            how, goal = {"rows": 5000, "cache": cache}, stages.total() + kills // len(JOBS)
            for _ in range(2):  # The first compiles.
                clear(job)
                seconds = attempt(job, **how)
            expected = out.read_bytes()
            while stages.total() < goal:
                clear(job)
                stage = attempt(job, **how, kill_after=random.uniform(0, seconds))
                if isinstance(stage, str):  # Otherwise it ended before its moment.
                    attempt(job, **how)
                    stages[stage] += 1
                    wrong += out.read_bytes() != expected or bool(litter(job))
    print(f"{stages.total()} kills, in or after: {dict(stages.most_common())}")
    print(f"{wrong} reruns differed from the undisturbed run, or left files behind")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
