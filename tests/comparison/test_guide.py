"""The examples of docs/comparing.md."""

import pandas as pd

from tests.comparison.nights import expected_rows, rows_of
from tests.test_docs import run_examples


def test_the_guide_goes_as_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/tutorial.md", first=2)
    run_examples("docs/comparing.md")
    monday, tuesday = (pd.read_parquet(f"{day}.parquet") for day in ("monday", "tuesday"))
    assert rows_of(pd.read_parquet("changes.parquet")) == expected_rows(monday, tuesday) != []
    assert pd.read_csv("changes.csv")["change"].tolist() == ["added"] * len(monday)
