"""The examples of docs/comparing.md."""

import pandas as pd

from tests.comparison.nights import expected_rows, rows_of
from tests.test_docs import run_examples, truth  # noqa: F401 (a fixture)


def test_the_guide_goes_as_it_says(truth, capsys):  # noqa: F811
    printed = run_examples("docs/comparing.md")
    assert any("rows have another label" in text for text in printed)
    assert "of the rows changed label" in capsys.readouterr().out
    nights = [pd.read_parquet(f"{day}.parquet") for day in ("monday", "tuesday")]
    assert rows_of(pd.read_parquet("changes.parquet")) == expected_rows(*nights) != []
    assert pd.read_csv("changes.csv")["change"].tolist() == ["added"] * len(truth)
