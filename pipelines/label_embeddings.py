"""Label every embedding in a folder of Parquet files, from labels that a spreadsheet saved.

    python pipelines/label_embeddings.py embeddings/ seeds.csv out/

The files have a column of ids and a column of lists. Any other form of features does as well.
It writes graph.zarr, predictions.parquet and report.json in out/, which must be new or empty.
"""

import json
import sys
from pathlib import Path

import daskssl


def main(features: str, seeds: str, out: str) -> None:
    how = {"memory": "2GB", "progress": True}
    graph = daskssl.build_graph(features, Path(out, "graph.zarr"), metric="cosine", **how)
    result = daskssl.propagate(graph, seeds, daskssl.Blend(), folds=5, **how)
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
