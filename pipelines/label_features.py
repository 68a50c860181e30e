"""Label every row of a feature array from a file of seeds.

    python pipelines/label_features.py features.npy seeds.csv out/

It writes graph.zarr, predictions.parquet and report.json in out/, which must be new or empty.
"""

import json
import sys
from pathlib import Path

import daskssl


def main(features: str, seeds: str, out: str) -> None:
    graph = daskssl.build_graph(features, Path(out, "graph.zarr"), memory="2GB", progress=True)
    result = daskssl.propagate(graph, seeds, memory="2GB", progress=True)
    result.export(Path(out, "predictions.parquet"))
    Path(out, "report.json").write_text(json.dumps(result.report, indent=2))
    print(result)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except daskssl.Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
