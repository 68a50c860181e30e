"""The filled-in lists of `suggest` and `suspects` as more seeds, and seeds that are checked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskssl
from daskssl.cli.main import main
from daskssl.io.seeds.read import read_seeds
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SUGGESTED = "id,label,reason,rows,predicted,confidence\n"
SUSPECTED = "id,label,suggested,doubt,checked\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding)
    return name


def pairs(seeds):
    labels = [seeds.classes[number] for number in seeds.class_numbers]
    return list(zip(seeds.rows.tolist(), labels, strict=True))


def checked_rows(seeds):
    return [] if seeds.checked is None else seeds.rows[seeds.checked].tolist()


def test_blank_rows_are_passed_over_and_counted():
    filled = write("next.csv", f"{SUGGESTED}4,b,uncertain,9,a,0.5\n5,,uncertain,7,a,0.6\n")
    seeds = read_seeds(filled, 10)
    assert (pairs(seeds), seeds.weights.tolist(), seeds.warnings) == ([(4, "b")], [1], [])
    assert seeds.report["unlabeled_seed_rows"] == 1


@pytest.mark.parametrize("read", [str, pd.read_csv])
def test_a_list_that_nobody_filled_in_gives_no_seed(read):
    blank = read(write("next.csv", f"{SUGGESTED}4,,uncertain,9,a,0.5\n"))
    with pytest.raises(daskssl.DataError, match="Fill in its column label"):
        read_seeds(blank, 10)
    seeds = read_seeds([write("seeds.csv", "id,label\n0,a\n"), blank], 10)
    assert pairs(seeds) == [(0, "a")]
    assert ["its column label is empty" in warning for warning in seeds.warnings] == [True]


@pytest.mark.parametrize("read", [str, pd.read_csv])
def test_our_guess_is_never_silently_the_label(read):
    with pytest.raises(daskssl.DataError, match="not clear which is the label"):
        read_seeds(read(write("a.csv", "id,reason,rows,predicted\n4,uncertain,9,a\n")), 10)
    for header in ("id,predicted\n4,a\n", "id,suggested,checked\n4,a,x\n"):
        (warning,) = read_seeds(read(write("b.csv", header)), 10).warnings
        assert "where daskssl writes its own guesses" in warning


@pytest.mark.parametrize(
    "earlier",
    [
        {0: 1, 1: 2},
        np.array([1, 2, -1, -1, -1, -1]),
        pd.Series({0: 1, 1: 2}),
        pd.DataFrame({"id": [0, 1], "label": [1, 2]}),
        "seeds.parquet",
    ],
    ids=lambda earlier: type(earlier).__name__,
)
@pytest.mark.parametrize("read", [str, pd.read_csv])
def test_a_list_follows_seeds_of_any_form_and_corrects_them(earlier, read):
    pd.DataFrame({"id": [0, 1], "label": [1, 2]}).to_parquet("seeds.parquet")
    rows = "1,1.0,uncertain,9,2,0.5\n3,,uncertain,9,2,0.5\n4,3.0,uncertain,9,2,0.5\n"
    seeds = read_seeds([earlier, read(write("next.csv", SUGGESTED + rows))], 6)
    assert pairs(seeds) == [(0, 1), (1, 1), (4, 3)]
    assert list(map(type, seeds.classes)) == [int, int]
    assert (seeds.report["corrected_seeds"], seeds.report["unlabeled_seed_rows"]) == (1, 1)


def test_a_list_survives_a_german_spreadsheet():
    earlier = write("seeds.csv", "id,label,weight\n0,007,0.5\n1,true,1\n2,Käse,1\n")
    rows = "0;7;true;1,5;WAHR\r\n1;TRUE;7;1,2;FALSCH\r\n2;7;7;0,9;\r\n;;;;\r\n"
    saved = write("suspects.csv", SUSPECTED.replace(",", ";") + rows, "utf-8-sig")
    seeds = read_seeds([earlier, saved], 6)
    assert pairs(seeds) == [(0, "007"), (1, "true"), (2, "007")]
    assert (checked_rows(seeds), seeds.weights.tolist(), seeds.warnings) == ([0], [0.5, 1, 1], [])


def test_a_folder_of_released_files_keeps_all_labels():
    write("labels/1.csv", "id,label\n0,a\n1,b\n")
    write("labels/2.csv", f"{SUGGESTED}0,b,uncertain,9,a,0.5\n")
    assert pairs(read_seeds("labels", 6)) == [(0, "a"), (0, "b"), (1, "b")]
    last = read_seeds("labels", 6, conflicts="last")
    assert (pairs(last), last.report["corrected_seeds"]) == ([(0, "b"), (1, "b")], 1)


def test_unclear_ticks_are_pointed_out():
    seeds = read_seeds(write("a.csv", "id,class,checked\n0,a,X\n1,a,maybe\n2,b,no\n3,b,\n"), 6)
    assert checked_rows(seeds) == [0]
    assert ["['maybe']" in warning for warning in seeds.warnings] == [True]
    mixed = pd.DataFrame({"id": range(4), "label": ["a", None, "a", "b"]})
    assert checked_rows(read_seeds(mixed.assign(checked=[True, 1, None, "x"]), 6)) == [0, 3]


def test_a_column_of_labels_may_be_named_checked():
    seeds = read_seeds(write("a.csv", "id,checked\n0,yes\n1,no\n"), 6)
    assert (pairs(seeds), checked_rows(seeds)) == ([(0, "yes"), (1, "no")], [])


@pytest.mark.parametrize("draw", range(12))
def test_reviews_agree_with_replaying_the_files_in_order(draw):
    random = np.random.default_rng(draw)
    labels, ticked, names = {}, set(), []
    for number in range(4):
        is_review = number > 0 and random.random() < 0.6
        table = pd.DataFrame(
            {"id": random.integers(8, size=6), "label": random.choice([*"abc"], 6)}
        )
        said = table.groupby("id")["label"].agg(set).to_dict()
        if is_review:
            table = table.assign(suggested="z", doubt=1.0, checked=random.random(6) < 0.4)
            ticked |= set(table.loc[table["checked"], ["id", "label"]].itertuples(False, None))
            labels |= said
        else:
            labels |= {node: labels.get(node, set()) | new for node, new in said.items()}
        names.append(write(f"labels/{number}.csv", table.to_csv(index=False)))
    expected = sorted((node, label) for node in labels for label in labels[node])
    for given in ("labels", names, [pd.read_csv(name) for name in names]):
        seeds = read_seeds(given, 8)
        assert pairs(seeds) == expected
        assert set(checked_rows(seeds)) <= {node for node, _ in ticked}


@pytest.fixture
def two_wrong_seeds(build):
    """Write seeds of which the first two are wrong, and return the graph and the true labels."""
    x, truth = blobs(np.random.default_rng(0), 400, 5, apart=6)
    labels = truth[:120].copy()
    labels[:2] = (labels[:2] + 1) % 4
    write("labels/1.csv", pd.DataFrame({"id": range(120), "label": labels}).to_csv(index=False))
    return build(x), truth


def test_a_checked_seed_is_no_suspect_anywhere(two_wrong_seeds):
    graph, truth = two_wrong_seeds
    listed = daskssl.suspects(daskssl.propagate(graph, "labels", folds=5)).set_index("id")
    assert sorted(listed.index) == [0, 1]
    listed.loc[0, "checked"] = "x"
    listed.loc[1, "label"] = str(truth[1])
    result = daskssl.propagate(graph, ["labels", listed.reset_index()], folds=5)
    assert (result.report["corrected_seeds"], result.report["checked_seeds"]) == (1, 1)
    result.save("result")
    assert len(daskssl.suspects(result)) == len(daskssl.suspects("result")) == 0
    daskssl.write_report("result", "page.html")
    assert "doubt</th>" not in Path("page.html").read_text("utf-8")


def test_a_job_notices_a_tick(two_wrong_seeds):
    graph, _ = two_wrong_seeds
    write("job.toml", f"graph = '{graph.path}'\n[label]\nseeds = 'labels'\nfolds = 5\n")
    for line in ("run job.toml", "suspects job.result.zarr --out labels/2.csv"):
        done = CliRunner().invoke(main, line)
        assert done.exit_code == 0, done.output
    listed = pd.read_csv("labels/2.csv")
    listed.assign(checked=listed["id"] == 0).to_csv("labels/2.csv", index=False)
    daskssl.run_job("job.toml")
    assert daskssl.suspects("job.result.zarr")["id"].tolist() == [1]


def test_a_carried_column_ticks_nothing(two_wrong_seeds):
    graph, _ = two_wrong_seeds
    carry = pd.DataFrame({"id": range(400), "checked": True})
    listed = daskssl.suggest(daskssl.propagate(graph, "labels"), 5, carry=carry)
    assert checked_rows(read_seeds(listed.assign(label="a"), 400)) == []


@pytest.mark.parametrize("how", ["label", "classify", "job"])
def test_commands_and_jobs_take_a_list_after_the_seeds(how, two_wrong_seeds):
    graph, truth = two_wrong_seeds
    write("next.csv", f"{SUGGESTED}1,{truth[1]},uncertain,9,,\n300,,uncertain,9,2,0.5\n")
    np.save("x.npy", blobs(np.random.default_rng(0), 400, 5, apart=6)[0])
    seeds = "seeds = ['labels/1.csv', 'next.csv']"
    write("job.toml", f"graph = '{graph.path}'\nresult = 'r'\n[label]\n{seeds}\n")
    flags = "--seeds labels/1.csv --more-seeds next.csv --out all.csv --save r"
    lines = {
        "label": f"label {graph.path} {flags}",
        "classify": f"classify x.npy {flags}",
        "job": "run job.toml",
    }
    done = CliRunner().invoke(main, lines[how])
    assert done.exit_code == 0, done.output
    result = daskssl.open_result("r")
    assert (result.report["corrected_seeds"], result.report["unlabeled_seed_rows"]) == (1, 1)
    assert result.to_pandas()["label"][1] == str(truth[1])
    assert CliRunner().invoke(main, "suggest r -n 3 --memory 500MB").exit_code == 0
