"""A job from one night to the next: its changes, its gate on them, and its warm start."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from daskssl.jobs import exports
from tests.comparison.nights import expected_rows, rows_of, two_nights
from tests.faults import DAMAGE, contents, interrupted_after, litter, move_outputs_to

JOB = """
graph = "graph.zarr"
result = "result.zarr"
report = "report.json"
[build]
features = "rows.parquet"
k = 6
[label]
seeds = "seeds.csv"
[evaluate]
max_changed = 0.5
[export]
out = "predictions.parquet"
changes = "changes.csv"
page = "page.html"
"""
OLD, NEW, LABELS = two_nights(lambda number: f"<b>{number}")


class Nightly:
    """The folder of a job."""

    def __init__(self, folder):
        self.folder, self.job = folder, folder / "job.toml"

    def give(self, rows=None, seeds=None):
        if rows is not None:
            rows.to_parquet(self.folder / "rows.parquet", index=False)
        if seeds is not None:
            seeds.rename_axis("id").rename("label").to_csv(self.folder / "seeds.csv")

    def edit(self, old, new):
        assert old in self.job.read_text()
        self.job.write_text(self.job.read_text().replace(old, new))

    def run(self, **options):
        return daskssl.run_job(self.job, **options)

    def predictions(self):
        return pd.read_parquet(self.folder / "predictions.parquet")

    def changes(self):
        return rows_of(pd.read_csv(self.folder / "changes.csv"))

    def page(self):
        return (self.folder / "page.html").read_text("utf-8")


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    nightly = Nightly(tmp_path_factory.mktemp("first"))
    nightly.job.write_text(JOB)
    nightly.give(OLD, LABELS[:60])
    nightly.report = nightly.run()
    return nightly


@pytest.fixture
def nightly(first_night, tmp_path):
    """A copy of the job after its first night, with the inputs of the second."""
    nightly = Nightly(shutil.copytree(first_night.folder, tmp_path / "job"))
    nightly.run()  # The ledger learns the files' new paths.
    nightly.give(NEW, pd.concat([LABELS[5:70], pd.Series({LABELS.index[-1]: "<i>far"})]))
    return nightly


def statuses(report):
    return {stage["status"] for stage in report["stages"].values()}


def test_on_the_first_night_every_row_is_added(first_night):
    report, predictions = first_night.report, first_night.predictions()
    assert (report["changes"], report["published"]) == (None, True)
    assert report["stages"]["evaluate"]["gates"]["changed"]["found"] is None
    assert first_night.changes() == expected_rows(predictions[:0], predictions)
    assert "Changes since" not in first_night.page()


def test_the_changes_are_reported_exported_and_shown(nightly, first_night, scheduler):
    report = nightly.run()
    expected = expected_rows(first_night.predictions(), nightly.predictions())
    changed = sum(row[1] == "changed" for row in expected)
    assert nightly.changes() == expected
    counts = {"unchanged": 330 - changed, "changed": changed, "added": 40, "removed": 30}
    assert report["changes"]["counts"] == counts
    assert report["stages"]["evaluate"]["gates"]["changed"] == {"most": 0.5, "found": changed / 330}
    assert json.loads((nightly.folder / "report.json").read_text())["changes"] == report["changes"]
    page = nightly.page()
    assert f"{changed} of the 330 rows in both results changed label" in page
    table = pd.read_csv(nightly.folder / "changes.csv").query("change == 'changed'")
    surest = table.sort_values("new_confidence", ascending=False, kind="stable")["id"][:25]
    listed = page.partition("Rows that changed label")[2].partition("</table>")[0]
    assert re.findall(r"&lt;b&gt;(\d+)", listed) == surest.str.removeprefix("<b>").tolist()
    assert "&lt;i&gt;far" in page
    assert "<i>far" not in page
    assert not litter(nightly.job)


def test_a_rerun_keeps_the_changes_and_a_quiet_night_has_none(nightly):
    changes, rows = nightly.run()["changes"], nightly.changes()
    nightly.edit("max_changed = 0.5", "max_changed = 0.0")
    again = nightly.run()
    assert (again["changes"], again["stages"]["export"]["status"]) == (changes, "skipped")
    for name in ("changes.csv", "page.html"):
        (nightly.folder / name).unlink()
    assert (nightly.run()["changes"], nightly.changes()) == (changes, rows)
    assert "Changes since" in nightly.page()
    assert (nightly.run(fresh=True)["changes"], nightly.changes()) == (changes, rows)

    nightly.edit("[evaluate]", "max_iter = 9999\n[evaluate]")
    assert (nightly.run()["changes"]["changed_share"], nightly.changes()) == (0, [])


def test_too_many_changes_keep_the_last_result_until_they_are_accepted(nightly):
    before, outputs = nightly.predictions(), contents(nightly.folder / "result.zarr")
    rows = nightly.changes()
    nightly.edit("0.5", "0.01")
    with pytest.raises(daskssl.GateFailed, match=r"allows 1.00%.*--accept-changes") as failure:
        nightly.run(fresh=True)
    assert failure.value.report["changes"]["changed_share"] > 0.01
    done = CliRunner().invoke(main, ["run", str(nightly.job)])
    assert (done.exit_code, "40 added, 30 removed" in done.stdout) == (5, True)
    assert (contents(nightly.folder / "result.zarr"), nightly.changes()) == (outputs, rows)

    done = CliRunner().invoke(main, ["run", str(nightly.job), "--accept-changes"])
    assert (done.exit_code, "the changes were accepted" in done.stdout) == (0, True)
    assert nightly.changes() == expected_rows(before, nightly.predictions())
    assert nightly.run()["exit_code"] == 0
    assert not litter(nightly.job)


def interrupt_before_exports(nightly):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exports, "export_table", interrupt)
        with pytest.raises(KeyboardInterrupt) as failure:
            nightly.run()
    assert failure.value.report["published"]


def test_a_rerun_exports_the_changes_of_an_interrupted_night(nightly):
    before = nightly.predictions()
    interrupt_before_exports(nightly)
    report = nightly.run()
    assert (report["stages"]["label"]["status"], report["changes"]["old_rows"]) == ("skipped", 360)
    assert nightly.changes() == expected_rows(before, nightly.predictions())


def test_changes_that_were_never_exported_are_warned_of(nightly):
    interrupt_before_exports(nightly)
    nightly.give(seeds=LABELS[:80])
    with pytest.warns(UserWarning, match="ended before it wrote .*changes.csv"):
        nightly.run()


def test_a_night_that_is_cut_off_again_and_again_ends_the_same(nightly, tmp_path, limit):
    limit(150, cache=0)
    undisturbed = Nightly(shutil.copytree(nightly.folder, tmp_path / "undisturbed"))
    undisturbed.run()
    for attempts in range(60):
        try:
            with interrupted_after(int(4 * 1.3**attempts)):
                report = nightly.run()
            break
        except KeyboardInterrupt:
            continue
    assert attempts > 5
    assert report["stages"]["label"]["report"]["warm_start"]
    assert nightly.predictions().equals(undisturbed.predictions())
    assert (nightly.changes(), litter(nightly.job)) == (undisturbed.changes(), [])


@pytest.mark.parametrize("cause", ["no id in common", "is damaged"])
def test_a_failed_comparison_stops_only_a_job_with_the_gate(cause, nightly):
    if cause == "is damaged":
        DAMAGE["flipped"](next(nightly.folder.glob("result.zarr/*/label/c/0")))
    else:
        nightly.give(NEW.assign(id=NEW["id"] + "x"), LABELS[:60].add_suffix("x"))
    with pytest.raises(daskssl.GateFailed, match=f"{cause}.*--accept-changes"):
        nightly.run()
    nightly.edit("max_changed = 0.5", "")
    with pytest.warns(UserWarning, match=f"could not be compared.*{cause}"):
        report = nightly.run()
    assert report["stages"]["label"]["report"]["warm_start"] == (cause == "is damaged")
    assert nightly.changes() == expected_rows(nightly.predictions()[:0], nightly.predictions())


def test_damaged_changes_are_found_and_a_fresh_run_does_without_them(nightly):
    nightly.run()
    DAMAGE["flipped"](next(nightly.folder.glob("result.zarr/*/changes/old_label/c/0")))
    with pytest.raises(daskssl.DataError, match=r"changes.old_label.c.0 is damaged"):
        daskssl.verify(nightly.folder / "result.zarr")
    nightly.run(fresh=True)
    assert (daskssl.verify(nightly.folder / "result.zarr")["damaged"], nightly.changes()) == (
        [],
        [],
    )


def test_the_changes_are_kept_in_an_object_store(nightly, bucket):
    move_outputs_to(nightly.job, bucket)
    tables = []
    for rows in (OLD, NEW):
        nightly.give(rows, LABELS[:60])
        report = nightly.run()
        tables.append(daskssl.open_result(f"{bucket}/result.zarr").to_pandas())
    assert report["stages"]["label"]["report"]["warm_start"]
    assert nightly.changes() == expected_rows(*tables)


def test_a_users_file_is_not_taken_for_the_changes(nightly):
    (nightly.folder / "mine.csv").write_text("id,change\n1,2\n")
    nightly.edit("changes.csv", "mine.csv")
    with pytest.raises(daskssl.UsageError, match="not written by daskssl"):
        nightly.run()


def test_only_and_carry_select_from_the_changes(tmp_path):
    (tmp_path / "edges.csv").write_text("user,device\na,1\nb,1\nc,2\nd,2\n")
    (tmp_path / "notes.csv").write_text("id,note\nd,a <note>\n")
    nightly = Nightly(tmp_path)
    nightly.job.write_text(JOB + 'only = "user"\ncarry = "notes.csv"')
    nightly.edit('[build]\nfeatures = "rows.parquet"\nk = 6', '[import]\nedges = "edges.csv"')
    nightly.edit("[label]", 'types = ["user", "device"]\n[label]')
    for label in ("y", "z"):
        nightly.give(seeds=pd.Series({"user:a": "x", "user:c": label}))
        report = nightly.run()
    assert report["changes"]["counts"]["changed"] == 3
    assert [row[0] for row in nightly.changes()] == ["user:c", "user:d"]
    listed = nightly.page().partition("Rows that changed label")[2].partition("</table>")[0]
    assert "a &lt;note&gt;" in listed
    assert "device:2" not in listed


@pytest.mark.parametrize(
    ("method", "columns"), [("GRF", None), ("LGC", 0), ("MAD", 2), ("Adsorption", None)]
)
def test_a_warm_start_on_a_changed_graph_ends_as_a_cold_one(
    method, columns, nightly, limit, scheduler
):
    """Rows come, go, move and are shuffled. One class is new, and one component loses its seed."""
    nightly.edit("[evaluate]\nmax_changed = 0.5", f"method = '{method}'")
    nightly.give(OLD, pd.concat([LABELS[:60], LABELS[-1:]]))
    nightly.run()
    limit(120, cache=0, columns=columns)
    nightly.give(NEW, pd.concat([LABELS[5:70], pd.Series({LABELS.index[150]: "a"})]))
    assert nightly.run()["stages"]["label"]["report"]["warm_start"]
    warm = daskssl.open_result(nightly.folder / "result.zarr")
    graph, seeds = nightly.folder / "graph.zarr", nightly.folder / "seeds.csv"
    cold = daskssl.propagate(graph, seeds, getattr(daskssl, method)())
    assert cold.report["counts"]["unreached"] == 20
    assert warm.to_pandas()[["label", "status"]].equals(cold.to_pandas()[["label", "status"]])
    scores = cold.scores.compute()
    np.testing.assert_allclose(warm.scores.compute(), scores, atol=2e-4 * scores.max())


def test_the_scores_follow_their_ids_and_new_rows_their_neighbors(nightly, limit):
    """Wrong scores would end in the same answer, so this looks at the first residual."""
    limit(120)

    def first_residual(rows):
        nightly.give(rows, LABELS[:60])
        report = nightly.run(accept_changes=True)["stages"]["label"]["report"]
        assert report["warm_start"]
        return report["residuals"][0][1] if report["residuals"] else 0

    assert first_residual(OLD.sample(frac=1, random_state=1)) < 1e-4
    one_more = pd.concat([NEW.loc[[120]], OLD])
    assert first_residual(one_more) < 0.03
