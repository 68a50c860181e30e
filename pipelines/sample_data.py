"""Write the small files that a guide in docs/ works on, into samples/NAME.

    python pipelines/sample_data.py digits|embeddings|edges|fraud|cells|nightly

The digits are Alpaydin and Kaynak's, from the UCI repository, as scikit-learn ships them. They also
stand in for embeddings. The edges, the fraud and the cells are generated.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def read_digits() -> tuple[pd.DataFrame, pd.Series]:
    """Return 1,797 images as a table with a column of vectors, and their labels, both by id."""
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    ids = pd.Index([f"img{row}" for row in range(len(digits))], name="id")
    table = pd.DataFrame({"embedding": list(pixels.astype("float32"))}, ids)
    return table, pd.Series(np.array(DIGIT_NAMES)[digits], ids, name="label")


def write_digits(folder: Path) -> None:
    """Write one table of features, 100 seeds of which one is wrong, and some rows for later."""
    table, labels = read_digits()
    table[:1700].to_parquet(folder / "features.parquet")
    table[1700:].to_parquet(folder / "new.parquet")
    labels[:1700].to_csv(folder / "gold.csv")
    seeds = labels[:1700:17].copy()
    seeds["img0"] = "seven"
    seeds.to_csv(folder / "seeds.csv")


def write_embeddings(folder: Path) -> None:
    """Write a folder of Parquet files with ids and vectors, and labels for one row in twelve."""
    table, labels = read_digits()
    (folder / "embeddings").mkdir()
    for part, start in enumerate(range(0, len(table), 600)):
        rows = table[start : start + 600].reset_index()
        rows.to_parquet(folder / f"embeddings/part-{part}.parquet")
    labels[::12].to_csv(folder / "seeds.csv")


def write_edges(folder: Path) -> None:
    """Write shards of links among 6,000 pages, most of which stay within one of 60 topics."""
    random = np.random.default_rng(0)
    pages, topics, links = 6000, 60, 48_000
    source = random.integers(pages, size=links)
    same_topic = source % topics + topics * random.integers(pages // topics, size=links)
    target = np.where(random.random(links) < 0.8, same_topic, random.integers(pages, size=links))
    edges = "page" + pd.DataFrame({"source": source, "target": target}).astype(str)
    (folder / "edges").mkdir()
    for part in range(4):
        edges[part::4].to_csv(folder / f"edges/part-{part}.tsv.gz", sep="\t", index=False)
    gold = pd.DataFrame(
        [(f"page{page}", f"topic{page % topics}") for page in range(pages)], columns=["id", "label"]
    )
    gold.to_csv(folder / "gold.csv", index=False)
    gold[: 5 * topics].to_csv(folder / "seeds.csv", index=False)


def write_fraud(folder: Path) -> None:
    """Write the logins and payments of 600 users. Users 0 to 59 form six rings of ten."""
    random = np.random.default_rng(0)
    users = pd.DataFrame({"user_id": np.arange(600)})
    is_bad = users["user_id"] < 60
    for name, column, count in (("logins", "device_id", 600), ("payments", "card_id", 1200)):
        owners = np.repeat(users["user_id"], 1 + random.poisson(0.4, len(users)))
        usual = pd.DataFrame({"user_id": owners, column: random.integers(count, size=len(owners))})
        members = users[is_bad].sample(frac=0.7, random_state=random)
        shared = members.assign(**{column: count + members["user_id"] // 10})
        pd.concat([usual, shared]).to_csv(folder / f"{name}.csv", index=False)
    users[is_bad][::3].to_csv(folder / "known.csv", index=False)
    users[is_bad].to_csv(folder / "confirmed.csv", index=False)
    scores = is_bad + random.normal(size=len(users))
    users.assign(score=scores).to_csv(folder / "scores.csv", index=False)
    emails = users["user_id"].astype(str) + "@example.org"
    users.assign(email=emails).to_csv(folder / "users.csv", index=False)


def write_cells(folder: Path) -> None:
    """Write a reference of three cell types, and a query that also has a fourth."""
    import anndata

    random = np.random.default_rng(0)
    types = np.array(["B", "T", "monocyte", "platelet"])
    centers = random.normal(0, 1.5, (len(types), 20))
    for name, counts in (("reference", [100, 200, 100, 0]), ("query", [60, 120, 60, 20])):
        which = np.repeat(np.arange(len(types)), counts)
        barcodes = pd.Index([f"{name[0]}{cell}" for cell in range(len(which))], object)
        column = "cell_type" if name == "reference" else "true_type"
        obs = pd.DataFrame({column: pd.Categorical(types[which])}, barcodes)
        embedding = centers[which] + random.normal(size=(len(which), 20))
        cells = anndata.AnnData(obs=obs, obsm={"X_pca": embedding.astype("float32")})
        cells.write_h5ad(folder / f"{name}.h5ad")


def write_nightly(folder: Path) -> None:
    """Write a job's first inputs in in/, and in later/ the files that come on other nights."""
    table, labels = read_digits()
    for name in ("in/embeddings", "in/seeds", "later"):
        (folder / name).mkdir(parents=True)
    table[:850].to_parquet(folder / "in/embeddings/part-0.parquet")
    table[850:1700].to_parquet(folder / "in/embeddings/part-1.parquet")
    seeds = labels[:1700:17].copy()
    seeds["img0"] = "seven"
    seeds.to_csv(folder / "in/seeds/1-first.csv")

    table[1700:].to_parquet(folder / "later/part-2.parquet")
    table[:850].drop(table.index[1:11]).to_parquet(folder / "later/part-0.parquet")
    seeds.replace("nine", "9").to_csv(folder / "later/1-first.csv")


WRITERS = {
    "digits": write_digits,
    "embeddings": write_embeddings,
    "edges": write_edges,
    "fraud": write_fraud,
    "cells": write_cells,
    "nightly": write_nightly,
}


def main(name: str) -> None:
    folder = Path("samples", name)
    if folder.exists():
        sys.exit(f"{folder} exists already. Remove it to start again.")
    folder.mkdir(parents=True)
    WRITERS[name](folder)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in WRITERS:
        sys.exit(__doc__)
    main(sys.argv[1])
