"""The job and the commands of docs/fraud.md, on files as a fraud team holds them."""

import pandas as pd
import pytest

import daskssl
from tests.test_docs import run_examples


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_job_file_gives_a_ranked_list_of_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, explained, evaluated, tuned = run_examples("docs/fraud.md")
    review = pd.read_csv("review.csv")
    assert review.columns.tolist() == ["label", "rank", "id", "score", "email"]
    assert review["rank"].tolist() == list(range(1, 101))
    assert ("user:" + review["email"].str.removesuffix("@example.org")).equals(review["id"])
    confirmed = "user:" + pd.read_csv("confirmed.csv")["user_id"].astype(str)
    precision = review["id"][:10].isin(confirmed).mean()
    assert precision >= 0.8
    assert f"precision at 10    {precision:.2%}" in evaluated
    assert "user:17 > " in explained
    assert "average precision" in tuned

    def statuses():
        stages = daskssl.run_job("job.toml")["stages"]
        return [name for name, stage in stages.items() if stage["status"] == "done"]

    assert statuses() == []
    pd.DataFrame({"user_id": range(600), "phone": 1}).to_csv("users.csv", index=False)
    assert statuses() == ["export"]
    pd.read_csv("scores.csv")[1:].to_csv("scores.csv", index=False)
    assert statuses() == ["label", "publish", "export"]
