"""The declared options agree with the library, and reach it without any other code."""

import inspect
from dataclasses import MISSING, dataclass, fields

import pytest
from scipy.spatial.distance import cdist

import daskssl
from daskssl import exports
from daskssl.cli.main import main
from daskssl.graph.options import EDGES, WEIGHTS
from daskssl.options.declarations import GROUPS, SECTIONS, flags_of, keys_of
from daskssl.options.execution import Execution
from daskssl.options.given import make_chosen
from daskssl.options.graphs import BuildRequest, ImportRequest
from daskssl.options.labeling import LabelRequest
from daskssl.options.option import TOP

METHODS = [exports.load(name) for name in exports.METHODS.values()]
LABEL = "label g --seeds s.csv --out p.csv"


def parse(line):
    """Return the values that a command would receive."""
    name, *arguments = line.split()
    return main.commands[name].make_context(name, arguments).params


def test_each_declaration_names_real_commands_and_sections():
    for group in GROUPS:
        assert set(group.commands) <= set(main.commands)
        assert set(group.sections) <= {TOP, *SECTIONS}


def test_no_command_or_section_has_two_options_of_one_name():
    for command in main.commands:
        names = [option.name for option in flags_of(command)]
        assert len(names) == len(set(names)), command
    for section in (TOP, *SECTIONS):
        declared = sum(len(group.options) for group in GROUPS if section in group.sections)
        assert declared == len(keys_of(section)), section


@pytest.mark.parametrize("section", ["build", "import", "label"])
def test_each_flag_that_decides_a_result_is_a_key(section):
    others = {"as_json", "dry_run", "overwrite", "save", "start", *keys_of(TOP), *keys_of("export")}
    others.add("more_seeds")  # A job lists them under seeds.
    flags = {parameter.name for parameter in main.commands[section].params}
    assert flags - others == set(keys_of(section)) - {"warm_start"}


@pytest.mark.parametrize(
    ("section", "classes"), [("build", [*EDGES.values(), *WEIGHTS.values()]), ("label", METHODS)]
)
def test_each_parameter_is_declared_and_the_help_shows_its_default(section, classes):
    for field in (field for chosen in classes for field in fields(chosen)):
        assert field.name in keys_of(section), "declare it in daskssl/options/declarations.py"
        if field.default not in (MISSING, None):
            assert keys_of(section)[field.name].implied == field.default, field.name


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("build", "build_graph"),
        ("import", "import_graph"),
        ("label", "propagate"),
        *((name, name) for name in ("regress", "tune", "predict", "suspects", "suggest", "match")),
    ],
)
def test_a_command_has_the_defaults_of_its_function(command, function):
    parameters = inspect.signature(getattr(daskssl, function)).parameters
    for option in flags_of(command):
        is_named_class = option.name in ("edges", "weights")
        if option.default is not None and option.name in parameters and not is_named_class:
            assert option.default == parameters[option.name].default, option.name


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("", "edges", daskssl.KNN()),
        ("", "weights", daskssl.Gaussian()),
        ("--edges B-Matching -k 4 --solver bp", "edges", daskssl.BMatching(4, "bp")),
        ("--edges epsilon --radius 3.5", "edges", daskssl.Epsilon(3.5)),
        ("--weights llr", "weights", daskssl.LLR()),
        ("--sigma 2", "weights", daskssl.Gaussian(2)),
        ("--metric Minkowski -p 3", "p", 3),
        ("--metric scipy.spatial.distance:cdist", "metric", cdist),
        ("--kernel scipy.spatial.distance:cdist", "metric", daskssl.Kernel(cdist)),
        ("--neighbors n.npy", "metric", "precomputed"),
        ("--recall 0.5", "recall", 0.5),
        ("--no-keep-features", "keep_features", False),
    ],
)
def test_every_kind_of_graph_has_its_flags(flags, name, value):
    request = BuildRequest.from_options(parse(f"build x g {flags}"))
    assert getattr(request.settings, name) == value


def test_the_flags_for_reading_make_a_source():
    flags = "--select a,b --id-column none --no-header --separator tab --decimal ,"
    expected = daskssl.Source(
        "x", select=["a", "b"], id=False, header=False, separator="\t", decimal=","
    )
    assert BuildRequest.from_options(parse(f"build x g {flags}")).features == expected
    assert ImportRequest.from_options(parse("import e g")).edges == [daskssl.Source("e")]
    seeds = LabelRequest.from_options(parse(f"{LABEL} --unlabeled ? --unlabeled x")).seeds
    assert seeds.unlabeled == ("?", "x")


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("", None),
        ("--method GTAM --mu 1 --schedule greedy", daskssl.GTAM(1, "greedy")),
        ("--method mad --no-normalize-seeds", daskssl.MAD(normalize_seeds=False)),
    ],
)
def test_the_flags_make_a_method(flags, method):
    assert LabelRequest.from_options(parse(f"{LABEL} {flags}")).method == method


def test_a_new_class_needs_no_code_to_get_its_options():
    @dataclass
    class Plain:
        pass

    @dataclass
    class Damped:
        damping_rate: float

    classes = {"plain": Plain, "damped": Damped}
    assert make_chosen("kind", classes, {"kind": "Damped", "damping_rate": 2}) == Damped(2)
    with pytest.raises(daskssl.UsageError, match="--kind damped needs --damping-rate"):
        make_chosen("kind", classes, {"kind": "damped"})
    with pytest.raises(daskssl.UsageError, match=r"no effect on plain.*--kind damped"):
        make_chosen("kind", classes, {"damping_rate": 2})


def test_either_choice_of_a_cluster_overrides_both_of_a_job_file():
    in_file = Execution(memory="1GB", scratch="a", scheduler="scheduler.json")
    assert in_file.overridden_by(Execution()) == in_file
    assert in_file.overridden_by(Execution(scratch="b", workers=2)) == Execution(
        "1GB", "b", None, 2
    )
