"""One job file, night after night, while its input files come, change and go."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from tests.faults import DAMAGE, attempt, interrupted_after
from tests.graph.update.rows import assert_same_graph, table
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

JOB = """
graph = "graph.zarr"
result = "result.zarr"

[build]
features = "{features}"
{build}

[label]
seeds = "labels/*.csv"
conflicts = "last"

[export]
out = "predictions.parquet"
changes = "changes.csv"
"""


class Nights:
    """A job over a folder of Parquet files and a folder of labels."""

    def __init__(self, folder, x, truth, features="rows/*.parquet", build=""):
        self.folder, self.x, self.truth = folder, x, truth
        for name in ("rows", "labels"):
            (folder / name).mkdir()
        self.job = folder / "job.toml"
        self.job.write_text(JOB.format(features=features, build=build))

    def write_rows(self, name, rows):
        ids = [f"q{row}" for row in rows]
        table(ids, self.x[rows]).to_parquet(self.folder / "rows" / f"{name}.parquet")

    def write_labels(self, name, rows, labels=None):
        labels = self.truth[rows] if labels is None else labels
        seeds = pd.DataFrame({"id": [f"q{row}" for row in rows], "label": labels})
        seeds.to_csv(self.folder / "labels" / f"{name}.csv", index=False)

    def run(self):
        return daskssl.run_job(self.job)

    def update(self):
        return self.run()["stages"]["build"]["report"]["update"]

    @property
    def graph(self):
        return daskssl.open_graph(self.folder / "graph.zarr")

    def labels(self):
        return pd.read_parquet(self.folder / "predictions.parquet").set_index("id")["label"]

    def assert_as_if_fresh(self, **options):
        fresh = daskssl.build_graph(
            self.folder / "rows/*.parquet", self.folder / "fresh.zarr", overwrite=True, **options
        )
        assert self.graph.ids().tolist() == fresh.ids().tolist()
        assert_same_graph(self.graph, fresh)


@pytest.fixture
def nights(tmp_path):
    x, truth = blobs(np.random.default_rng(0), 1500, 6, apart=1.5)
    made = Nights(tmp_path, x.astype("f4"), truth)
    made.write_rows("1", range(1300))
    made.write_rows("3", range(1300, 1310))
    made.write_labels("1", range(60))
    return made


def test_added_changed_and_removed_files_update_the_graph(nights, limit):
    limit(500)
    assert "update" not in nights.run()["stages"]["build"]["report"]

    nights.write_rows("0", range(1400, 1430))  # It sorts first, so every row gets a new number.
    update = nights.update()
    assert (update["added"], update["removed"], update["searched_rows"]) == (30, 0, 30)
    nights.assert_as_if_fresh()

    nights.x[100] += 1
    nights.write_rows("1", range(2, 1300))
    (nights.folder / "rows/3.parquet").unlink()
    report = nights.run()
    update = report["stages"]["build"]["report"]["update"]
    assert (update["added"], update["removed"], update["rebuilt"]) == (1, 13, False)
    assert report["changes"]["counts"]["removed"] == 12
    nights.assert_as_if_fresh()
    assert nights.run()["stages"]["build"]["status"] == "skipped"


def test_other_settings_or_fresh_build_from_nothing(nights):
    nights.run()
    assert "update" not in daskssl.run_job(nights.job, fresh=True)["stages"]["build"]["report"]
    nights.job.write_text(JOB.format(features="rows/*.parquet", build="k = 5"))
    assert "update" not in nights.run()["stages"]["build"]["report"]
    nights.assert_as_if_fresh(edges=daskssl.KNN(5))


def test_features_of_another_width_rebuild_and_say_so(nights):
    nights.run()
    nights.x = nights.x[:, :4]
    nights.write_rows("1", range(1300))
    nights.write_rows("3", range(1300, 1310))
    assert "another width" in nights.update()["reason"]
    nights.assert_as_if_fresh()


@pytest.mark.parametrize("array", ["features", "feature_neighbors"])
def test_a_damaged_graph_is_built_again_when_its_input_changes(nights, array):
    nights.run()
    DAMAGE["deleted"](next(nights.folder.glob(f"graph.zarr/data-*/{array}/c/0/0")))
    nights.write_rows("4", range(1400, 1430))
    assert nights.run()["published"]
    nights.assert_as_if_fresh()


def test_rows_without_ids_that_move_draw_a_warning(tmp_path):
    x, truth = blobs(np.random.default_rng(0), 600, 6, apart=1.5)
    nights = Nights(tmp_path, x, truth, features="rows/*.npy")
    pd.DataFrame({"id": range(40), "label": truth[:40]}).to_csv(
        tmp_path / "labels/1.csv", index=False
    )
    np.save(tmp_path / "rows/1.npy", x[:560])
    nights.run()
    np.save(tmp_path / "rows/2.npy", x[560:580])
    assert not any("row number" in warning for warning in nights.run()["warnings"])
    np.save(tmp_path / "rows/0.npy", x[580:])
    assert any("580 rows" in warning for warning in nights.run()["warnings"])


def test_a_new_file_of_edges_updates_an_import(tmp_path):
    (tmp_path / "seeds.csv").write_text("id,label\na,x\nd,y\n")
    (tmp_path / "1.edges.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    job = tmp_path / "job.toml"
    job.write_text(
        'graph = "g.zarr"\nimport = {edges = "*.edges.csv"}\nlabel = {seeds = "seeds.csv"}'
    )
    daskssl.run_job(job)
    (tmp_path / "2.edges.csv").write_text("source,target\nd,e\n")
    update = daskssl.run_job(job)["stages"]["import"]["report"]["update"]
    assert (update["added"], update["added_edges"], update["rebuilt"]) == (1, 1, False)
    labels = daskssl.open_result(tmp_path / "job.result.zarr").to_pandas()["label"]
    assert labels.tolist() == list("xxyyy")


@pytest.mark.parametrize("tasks", [4, 14, 26, 40, 60])
def test_an_interrupted_update_leaves_yesterday_whole_and_resumes(nights, limit, tasks):
    limit(500)
    nights.run()
    before = nights.graph.to_scipy()
    nights.write_rows("4", range(1400, 1430))
    with interrupted_after(tasks), pytest.raises(KeyboardInterrupt):
        nights.run()
    assert (nights.graph.to_scipy() != before).nnz == 0
    assert len(daskssl.open_result(nights.folder / "result.zarr").to_pandas()) == 1310
    assert nights.run()["stages"]["build"]["report"]["resumed_tasks"] >= tasks - 1
    nights.assert_as_if_fresh()


def test_the_command_adds_and_removes(nights, monkeypatch):
    monkeypatch.chdir(nights.folder)
    nights.run()
    table(["q5", "a"], nights.x[-2:]).rename(columns={"id": "text"}).to_csv("a.csv", index=False)
    table(["b"], nights.x[-3:-2]).rename(columns={"id": "text"}).to_csv("b.csv", index=False)
    Path("gone.txt").write_text("q7\nq8\nnobody\n")
    line = "update graph.zarr --add a.csv --add b.csv --id-column text --remove gone.txt"
    done = CliRunner().invoke(main, line.split())
    assert done.exit_code == 0, done.output
    assert "2 added, 1 replaced, 2 removed, 1 unknown ids" in done.output
    assert nights.graph.ids().tolist()[-2:] == ["a", "b"]
    again = CliRunner().invoke(main, ["update", "graph.zarr", "--remove", "gone.txt", "--json"])
    assert json.loads(again.stdout)["update"]["unknown_ids"] == 3
    assert CliRunner().invoke(main, ["update", "graph.zarr"]).exit_code == 2


BANKING = Path(__file__).parents[3] / "shared/data/banking77"


@pytest.mark.slow
@pytest.mark.skipif(not BANKING.exists(), reason="needs the embeddings of banking77")
def test_three_nights_on_banking77_with_kills(tmp_path):
    random = np.random.default_rng(0)
    order = random.permutation(13_083)
    x = np.load(BANKING / "features.npy")[order].astype("f4")
    truth = pd.read_csv(BANKING / "gold.tsv", sep="\t", header=None)[1].to_numpy()[order]
    nights = Nights(tmp_path, x, truth)
    nights.write_rows("1", range(12_400))
    nights.write_rows("2", range(12_400, 12_500))
    nights.write_labels("1", range(800), np.r_[truth[10:0:-1], truth[10:800]])
    nights.run()

    nights.write_rows("3", range(12_500, 12_800))
    nights.write_labels("2", range(10))
    assert nights.update()["searched_rows"] == 300
    assert nights.labels()[:10].tolist() == truth[:10].tolist()
    nights.assert_as_if_fresh()

    nights.write_rows("4", range(12_800, 13_083))
    nights.write_rows("1", [*range(780), *range(820, 12_400)])  # Seeds go too.
    (tmp_path / "rows/2.parquet").unlink()
    yesterday = nights.labels()
    trial = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-trial"))
    seconds = attempt(trial / "job.toml", rows=5000)
    killed_in = set()
    for share in (0.2, 0.3, 0.35, 0.4, 0.5):
        stage = attempt(nights.job, rows=5000, kill_after=share * seconds)
        for store in ("graph.zarr", "result.zarr"):
            daskssl.verify(tmp_path / store)
        result = daskssl.open_result(tmp_path / "result.zarr")
        if result.report["nodes"] != len(yesterday):
            break
        killed_in.add(stage)
        assert result.to_pandas()["label"].tolist() == yesterday.tolist()
        assert len(daskssl.predict(result, x[:5])) == 5  # Its graph is whole too.
    assert killed_in
    nights.run()
    assert not nights.graph.report["update"]["rebuilt"]
    nights.assert_as_if_fresh()
    labels = nights.labels()
    assert np.mean(labels == truth[labels.index.str[1:].astype(int)]) > 0.8
    kinds = pd.read_csv(tmp_path / "changes.csv")["change"].value_counts()
    assert (kinds["added"], kinds["removed"]) == (283, 140)
