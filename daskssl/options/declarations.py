"""Every flag of the commands and every key of a job file.

A command's help lists its flags in the order of this file. Choices and defaults are those of the
library, from modules that are quick to import. A name stands here more than once only where it
means different things, as ``solver`` does to `build` and to `label`.
"""

from daskssl import defaults
from daskssl.exports import METHODS
from daskssl.graph import options as graph
from daskssl.graph.ingest.rules import ImportRules
from daskssl.io.formats import OUTPUT_HELP
from daskssl.io.source import ALL_OPTIONS, SEPARATORS, Source
from daskssl.options.option import (
    ANYTHING,
    FLAG,
    INTEGER,
    LIST,
    NUMBER,
    PATH,
    SWITCH,
    TEXT,
    TOP,
    Group,
    Option,
)

SECTIONS = ("build", "import", "label", "evaluate", "export")
"""The sections of a job file, in the order of their stages."""
SOURCE_KEYS = (*(name for name in ALL_OPTIONS if name not in ("id", "unlabeled")), "rejects")
"""Each of several lists of edges in a job file may have its own value for these keys."""

# The table is laid out by hand, with at most a few lines for each option.
# fmt: off

_GRAPHS = [
    Group(sections=["build"], options=[
        Option("features", PATH, "The features, with a row for each node.", required_key=True,
               table_keys=("select", "id_column", "types")),
    ]),
    Group(commands=["build"], sections=["build"], options=[
        Option("edges", TEXT, "Which edges the graph gets.",
               choices=graph.EDGES, default=next(iter(graph.EDGES))),
        Option("k", INTEGER, "The neighbors of each row.", implied=graph.KNN.k),
        Option("symmetrize", TEXT, "How the two directions of a kNN edge combine.",
               choices=graph.SYMMETRIZATIONS, implied=graph.KNN.symmetrize),
        Option("b", INTEGER, "The degree of a b-matching; -k does as well.",
               implied=graph.BMatching.b),
        Option("solver", TEXT, "How a b-matching is found.",
               choices=graph.MATCHERS, implied=graph.BMatching.solver),
        Option("radius", NUMBER, "The length of the longest epsilon edge."),
        Option("weights", TEXT, "How the edges are weighted.",
               choices=graph.WEIGHTS, default=next(iter(graph.WEIGHTS))),
        Option("sigma", NUMBER, "The width of Gaussian weights.", implied="from the data"),
        Option("search", TEXT, "How neighbors are found.",
               choices=graph.SEARCHES, default=graph.DEFAULT_SEARCH),
        Option("recall", NUMBER, "The target of approximate search.", default=graph.DEFAULT_RECALL),
        Option("keep_features", SWITCH, "Store a copy of the features, for `predict`.",
               default=graph.DEFAULT_KEEP_FEATURES),
        Option("kernel", TEXT, "Take distances from your own kernel.", metavar="MODULE:FUNCTION"),
        Option("neighbors", PATH, "Row numbers, whose distances are FEATURES.", metavar="FILE"),
    ]),
    Group(commands=["match"], options=[
        Option("b", INTEGER, "The partners of each left row.", default=defaults.PARTNERS),
        Option("maximize", FLAG, "Take the matrix as profits."),
    ]),
    Group(commands=["build", "match"], sections=["build"], options=[
        Option("metric", TEXT, f"{', '.join(graph.METRICS)}, or MODULE:FUNCTION.",
               implied=graph.DEFAULT_METRIC),
        Option("p", NUMBER, "The power of the minkowski metric.", implied=graph.DEFAULT_P),
    ]),
    Group(sections=["import"], options=[
        Option("edges", PATH, "A list or a matrix of edges.", required_key=True,
               table_keys=SOURCE_KEYS),
    ]),
    Group(commands=["import"], sections=["import"], options=[
        Option("nodes", PATH, "A list of the nodes, with those that have no edge.", metavar="FILE"),
        Option("symmetrize", TEXT, "How the two directions of an edge combine.",
               choices=graph.SYMMETRIZATIONS, default=ImportRules.symmetrize),
        Option("repeats", TEXT, "What becomes of an edge that is listed again.",
               choices=graph.REPEATS, default=ImportRules.repeats),
        Option("self_loops", TEXT, "What becomes of an edge from a node to itself.",
               choices=graph.SELF_LOOPS, default=ImportRules.self_loops),
        Option("prune", INTEGER, "Keep each node's K heaviest edges.", metavar="K"),
    ]),
    Group(commands=["update"], options=[
        Option("add", PATH, "New or changed rows, or new edges of an imported graph. Repeatable.",
               metavar="FILE", repeatable=True),
        Option("remove", PATH, "A list of the ids to remove.", metavar="IDS"),
    ]),
]

_LABELING = [
    Group(commands=["classify", "label", "tune"], sections=["label"], options=[
        Option("seeds", PATH, "Rows of id, label, optional weight.",
               metavar="FILE", required_flag=True, required_key=True, table_keys=("select",)),
        Option("conflicts", TEXT, "What a node gets that is listed with several labels.",
               choices=defaults.CONFLICTS, default=defaults.CONFLICTS[0]),
    ]),
    Group(commands=["classify", "label", "tune"], options=[
        Option("more_seeds", PATH, "Seeds to read after those, such as a filled-in list.",
               metavar="FILE", repeatable=True),
    ]),
    Group(commands=["label", "tune"], sections=["label"], options=[
        Option("top_k", INTEGER, "Keep only each node's best scores; for many labels."),
    ]),
    Group(commands=["classify", "tune"], options=[
        Option("folds", INTEGER, "Split the seeds into so many folds.", default=defaults.FOLDS),
    ]),
    Group(commands=["tune"], options=[
        Option("methods", TEXT, "A method to compare, at its defaults. Repeat it for each.",
               spelling="--method", choices=METHODS, repeatable=True, implied="eight settings"),
    ]),
    Group(commands=["classify"], options=[
        Option("probabilities", PATH, "Another model's class probabilities or scores.",
               metavar="FILE"),
        Option("metric", TEXT, "The name of a metric.", implied="euclidean; cosine if sparse"),
        Option("store", PATH, "A store to keep the graph in.",
               metavar="GRAPH", implied="a temporary one"),
    ]),
    Group(commands=["label"], sections=["label"], options=[
        Option("folds", INTEGER, "Also hold out the seeds, in so many folds, such as 5."),
    ]),
    Group(commands=["classify", "label"], sections=["label"], options=[
        Option("threshold", NUMBER, "The confidence under which a row is undecided."),
        Option("balance", ANYTHING, f"{', '.join(defaults.BALANCES)}, or priors: cat=0.9,dog=0.1",
               default=defaults.BALANCES[0]),
    ]),
    Group(commands=["label"], sections=["label"], options=[
        Option("method", TEXT, "How the labels spread.",
               choices=METHODS, implied="grf; lgc for one class"),
        Option("mu", NUMBER, "LGC and GTAM: the weight of the seeds.", implied=defaults.MU),
        Option("schedule", TEXT, "GTAM: how many nodes it labels at a time.",
               choices=defaults.SCHEDULES, implied=defaults.SCHEDULES[0]),
        Option("mu1", NUMBER, "MAD and MADDL: agreement with seeds.", implied=defaults.MU1),
        Option("mu2", NUMBER, "MAD and MADDL: agreement with neighbors.", implied=defaults.MU2),
        Option("mu3", NUMBER, "MAD and MADDL: shrinkage.", implied=defaults.MU3),
        Option("mu4", NUMBER, "MADDL: agreement of similar labels.", implied=defaults.MU4),
        Option("similarity", PATH, "MADDL: rows of two labels and a number.", metavar="FILE"),
        Option("beta", NUMBER, "Adsorption, MAD and MADDL: how freely the walk passes hubs.",
               implied=defaults.BETA),
        Option("heuristic", TEXT, "Likewise: the formula for the walk's probabilities.",
               choices=defaults.HEURISTICS, implied=defaults.HEURISTICS[0]),
        Option("normalize_seeds", SWITCH, "Likewise: scale each class's seeds to sum one.",
               implied=defaults.NORMALIZE_SEEDS),
        Option("probabilities", PATH,
               "Likewise: each node's p_inj and p_cont. Blend: another model's class scores.",
               metavar="FILE"),
        Option("features", PATH, "Blend: a row of features for each node.",
               metavar="FILE", implied="those that the graph keeps"),
        Option("solver", TEXT, "How the linear system is solved.",
               choices=defaults.SOLVERS, default=defaults.SOLVERS[0]),
        Option("tol", NUMBER, "The relative residual to reach.", implied=defaults.TOL),
        Option("max_iter", INTEGER, "The most iterations to make.", implied=defaults.MAX_ITER),
        Option("iterations", INTEGER, "Make exactly this many Jacobi sweeps instead."),
    ]),
    Group(commands=["label"], options=[
        Option("start", PATH, "A saved result whose scores to start from.", metavar="RESULT"),
    ]),
    Group(commands=["classify", "label"], options=[
        Option("save", PATH, "A store for the whole result, for other commands.", metavar="RESULT"),
    ]),
    Group(sections=["label"], options=[
        Option("warm_start", SWITCH, "Start from the last result's scores.", default=True),
    ]),
]


def _as_in_label(*names: str) -> list[Option]:
    """Return the declarations of some options of `label`, for a command that shares them."""
    groups = [group for group in _LABELING if "label" in group.commands]
    return [option for group in groups for option in group.options if option.name in names]


_REGRESSION = [
    Group(commands=["regress"], options=[
        Option("values", PATH, "Rows of id, number, optional weight.",
               metavar="FILE", required_flag=True),
        Option("conflicts", TEXT, "What a node with several values gets; all takes their mean.",
               choices=defaults.CONFLICTS, default=defaults.CONFLICTS[0]),
        Option("folds", INTEGER, "Hold out the seeds in so many folds, or in none with 0.",
               default=defaults.FOLDS),
        Option("method", TEXT, "How the numbers spread. Not every method can.",
               choices=METHODS, implied="grf"),
        *_as_in_label("mu", "mu1", "mu2", "mu3", "beta", "heuristic", "probabilities", "max_iter"),
        Option("tol", NUMBER, "The relative residual to reach.", implied=defaults.VALUE_TOL),
    ]),
]

_RESULTS = [
    Group(commands=["report", "suspects", "suggest", "explain", "predict"], options=[
        Option("graph", PATH, "Where the result's graph is, if it has moved."),
    ]),
    Group(commands=["evaluate"], sections=["evaluate"], options=[
        Option("gold", PATH, "Rows of id and true label.", metavar="FILE", required_flag=True),
    ]),
    Group(sections=["evaluate"], options=[
        Option("min_accuracy", NUMBER, "Publish only a result that is at least this accurate."),
        Option("min_coverage", NUMBER, "Publish only a result that labels this share of the rows."),
        Option("max_changed", NUMBER, "Publish only if at most this share of the labels change."),
    ]),
    Group(commands=["classify", "label", "regress", "predict", "match"], sections=["export"],
          options=[
        Option("out", PATH, f"A {OUTPUT_HELP} to write. A labeling may go to a Parquet FOLDER/.",
               metavar="FILE", required_flag=True, is_output=True),
    ]),
    Group(commands=["classify", "label"], sections=["export"], options=[
        Option("ranks", INTEGER, "The labels to write for each node.",
               least=1, implied="top-k, or 1"),
    ]),
    Group(commands=["label"], sections=["export"], options=[
        Option("per_label", INTEGER, "Write each label's best nodes instead.", least=1),
    ]),
    Group(commands=["label", "suspects", "suggest", "report"], sections=["export"], options=[
        Option("only", TEXT, "List only the nodes of this type, such as user.", metavar="TYPE"),
    ]),
    Group(commands=["classify", "label", "suspects", "suggest", "report"], sections=["export"],
          options=[
        Option("carry", PATH, "A table of ids and your own columns, to add to each listed row.",
               metavar="FILE"),
        Option("carry_columns", LIST, "Which of its columns to add.",
               metavar="COLUMNS", implied="all"),
    ]),
    Group(sections=["export"], options=[
        Option("page", PATH, "An .html report to write.", is_output=True),
        Option("changes", PATH, "A table of the rows that differ from the last published result.",
               is_output=True),
    ]),
    Group(commands=["compare"], options=[
        Option("out", PATH, f"A {OUTPUT_HELP} for the rows that changed, came or went.",
               metavar="FILE"),
    ]),
    Group(commands=["predict"], options=[
        Option("ranks", INTEGER, "The labels to write for each row.",
               default=defaults.PREDICTED_RANKS),
    ]),
    Group(commands=["report"], options=[
        Option("out", PATH, "An .html file to write.", metavar="FILE", required_flag=True),
        Option("gold", PATH, "Rows of id and true label, for the confusion matrix.",
               metavar="FILE"),
    ]),
    Group(commands=["suspects", "suggest"], options=[
        Option("count", INTEGER, "The rows to list.",
               spelling="-n", least=1, default=defaults.LISTED_ROWS),
        Option("out", PATH, f"A {OUTPUT_HELP} to write them to.", metavar="FILE"),
    ]),
    Group(commands=["explain"], options=[
        Option("count", INTEGER, "The neighbors to list.",
               spelling="-n", least=1, default=defaults.LISTED_NEIGHBORS),
        Option("seed_count", INTEGER, "The seeds to list, which takes a solve unless it is 0.",
               least=0, default=defaults.LISTED_SEEDS),
    ]),
]


def _select(what: str) -> Option:
    """Declare ``select``, whose help depends on what the input holds."""
    return Option("select", LIST, f"What to read of {what}.", metavar="COLUMNS")


_READING = [
    Group(commands=["classify", "build", "predict"], sections=["build"], options=[
        Option("id_column", LIST, "The column that names a table's rows, or none.",
               implied="from the file"),
        _select("FEATURES: its columns, or an AnnData element such as obsm/X_pca"),
    ]),
    Group(commands=["build"], sections=["build"], options=[
        Option("types", LIST, "For each of several FEATURES, a type to put before its ids.",
               metavar="TYPE", repeatable=True),
    ]),
    Group(commands=["import"], sections=["import"], options=[
        _select("EDGES: two nodes and any weight, or an AnnData element such as obsp/NAME"),
        Option("types", LIST, "The kinds of node in the two columns, such as user,device.",
               metavar="TYPE,TYPE", repeatable=True),
        Option("scale", NUMBER, "A factor on the weights.", implied=Source.scale, repeatable=True),
    ]),
    Group(commands=["update"], options=[
        Option("id_column", LIST, "The column that names the added rows.", implied="from the file"),
        _select("the added rows or edges: columns, or an AnnData element"),
        Option("types", LIST, "As in `build` or `import`, once or for each --add.",
               metavar="TYPE[,TYPE]", repeatable=True),
        Option("scale", NUMBER, "A factor on the added edges' weights.",
               implied=Source.scale, repeatable=True),
    ]),
    Group(commands=["label", "tune"], sections=["label"], options=[
        _select("the seeds: id,label[,weight], or an AnnData obs column"),
    ]),
    Group(commands=["evaluate", "report"], sections=["evaluate"], options=[
        _select("GOLD: id,label"),
    ]),
    Group(commands=["classify", "label", "tune", "evaluate", "report"],
          sections=["label", "evaluate"], options=[
        Option("unlabeled", LIST, "A label that means none. May be repeated.",
               metavar="LABEL", repeatable=True),
    ]),
    Group(commands=["label", "regress", "tune", "evaluate", "report"],
          sections=["label", "evaluate"], options=[
        Option("types", LIST, "The type to put before every id, such as user.", metavar="TYPE"),
        Option("id_column", TEXT,
               "The column of ids. For an array: index if entry i is for the id i, none for row i.",
               metavar="NAME|index|none"),
    ]),
    Group(commands=["regress"], options=[
        _select("the values: id,value[,weight], or an AnnData obs column"),
        Option("unlabeled", LIST, "A value that means none. May be repeated.",
               metavar="VALUE", repeatable=True),
    ]),
    Group(commands=["classify", "build", "import", "label", "regress", "tune", "evaluate", "report",
                    "predict", "update"],
          sections=["build", "import", "label", "evaluate"], options=[
        Option("separator", TEXT, f"{', '.join(SEPARATORS)}.", implied="from the file"),
        Option("header", SWITCH, "Whether the first line names the columns.",
               implied="from the file"),
        Option("encoding", TEXT, "The encoding of a text file.",
               implied="UTF-8, UTF-16 or Windows-1252"),
        Option("decimal", TEXT, "The decimal mark.", choices=(".", ","), implied="from the file"),
        Option("max_bad_rows", INTEGER, "The bad rows that may be left out, with --rejects.",
               default=Source.max_bad_rows),
        Option("rejects", PATH, "A table to list the bad rows in.", metavar="FILE", is_output=True),
    ]),
]

_CLUSTER_COMMANDS = ["classify", "build", "import", "label", "regress", "tune", "predict", "run",
                     "compare", "update"]

_RUNNING = [
    Group(sections=[TOP], options=[
        Option("graph", PATH, "The graph's store.", required_key=True, is_output=True),
        Option("result", PATH, "The result's store.", is_output=True),
        Option("report", PATH, "A .json file for the job's report.", is_output=True),
    ]),
    Group(commands=["run"], options=[
        Option("fresh", FLAG, "Repeat the stages that are up to date, too."),
        Option("accept_changes", FLAG, "Publish even if the gate max_changed is not met."),
    ]),
    Group(commands=["classify", "build", "import", "label", "report", "suspects", "suggest",
                    "predict", "match", "regress", "compare"], options=[
        Option("overwrite", FLAG, "Replace an earlier output."),
    ]),
    Group(commands=["build", "import", "label", "regress"], options=[
        Option("dry_run", FLAG, "Check the inputs, show the plan, and stop."),
    ]),
    Group(commands=[*_CLUSTER_COMMANDS, "evaluate", "report", "match", "explain", "suggest"],
          sections=[TOP], options=[
        Option("memory", ANYTHING, "The most memory of a process, such as 2GB.", metavar="SIZE"),
    ]),
    Group(commands=_CLUSTER_COMMANDS, sections=[TOP], options=[
        Option("scheduler", TEXT, "A Dask cluster's address, or its scheduler file.",
               metavar="ADDRESS"),
        Option("workers", INTEGER, "Start so many worker processes on this machine."),
        Option("worker_timeout", ANYTHING, "How long to wait while a cluster has no worker.",
               metavar="TIME", implied="10m"),
        Option("scratch", PATH, "A folder for working files.",
               metavar="FOLDER", implied="by the store"),
    ]),
]

# fmt: on

JSON = Option(
    "as_json", FLAG, "Print the report as JSON, and nothing else, on stdout.", spelling="--json"
)
"""Every command takes this flag."""

GROUPS = [*_GRAPHS, *_LABELING, *_REGRESSION, *_RESULTS, *_READING, *_RUNNING]


def flags_of(command: str) -> list[Option]:
    """Return the options that a command takes."""
    groups = [group for group in GROUPS if command in group.commands]
    return [*(option for group in groups for option in group.options), JSON]


def keys_of(section: str) -> dict[str, Option]:
    """Return the options that a section of a job file takes, or `TOP` does, by their keys."""
    groups = [group for group in GROUPS if section in group.sections]
    return {option.name: option for group in groups for option in group.options}
