"""Rows that come, go and move from one night to the next, and pandas' account of the changes."""

import numpy as np
import pandas as pd

import daskssl
from tests.samples import blobs

COLUMNS = ["id", "change", "old_label", "new_label", "old_status", "new_status"]


def two_nights(name_of=lambda number: f"é{number}", rows=400):
    """Return two tables of features, and the true labels by id.

    The second lacks some rows, has new ones and some with other features, and is shuffled. The last
    twenty rows lie far from all others, and so are a component of their own.
    """
    random = np.random.default_rng(0)
    x, truth = blobs(random, rows, 6, apart=1.3)
    x[-20:] += 100
    table = pd.DataFrame(x.astype("f4")).add_prefix("x")
    table.insert(0, "id", [name_of(number) for number in range(rows)])
    old = table.drop(range(100, 140))
    new = table.drop(range(200, 230))
    new.loc[300:319, "x0":] = new.loc[300:319, "x0":].to_numpy()[::-1]
    labels = pd.Series([f"c{label}" for label in truth], table["id"].tolist())
    return old, new.sample(frac=1, random_state=0), labels


def label(features, seeds, store, method=None, **options):
    """Build the graph of some features, and label it."""
    graph = daskssl.build_graph(features, store, edges=daskssl.KNN(6), overwrite=True)
    return daskssl.propagate(graph, dict(seeds), method, **options)


def merged(old, new):
    """Return every id of two tables of predictions, with its kind of change."""
    sides = [
        table[["id", "label", "status", "confidence"]].set_index("id").add_prefix(f"{side}_")
        for side, table in (("old", old), ("new", new))
    ]
    both = pd.merge(*sides, how="outer", on="id", indicator=True).reset_index()
    same = both["old_label"].astype(str).fillna("") == both["new_label"].astype(str).fillna("")
    same |= both["old_label"].isna() & both["new_label"].isna()
    both["change"] = np.select(
        [both["_merge"] == "left_only", both["_merge"] == "right_only", same],
        ["removed", "added", "unchanged"],
        "changed",
    )
    return both


def rows_of(table):
    """Return a table's rows as a sorted list, with None for what is missing."""
    values = table[COLUMNS].astype(object)
    return sorted(values.where(values.notna(), None).values.tolist(), key=lambda row: row[0])


def expected_rows(old, new):
    """Return the rows that differ between two tables of predictions."""
    both = merged(old, new)
    return rows_of(both[both["change"] != "unchanged"])
