"""From the options of `build` and `import` to the library's objects and plans.

The two requests have the same methods, so a command or a job treats them alike.
"""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from daskssl.errors import UsageError
from daskssl.graph.build import PlannedBuild, feature_inputs, plan_graph
from daskssl.graph.handle import Graph
from daskssl.graph.ingest.importing import PlannedImport, prepare_import
from daskssl.graph.ingest.rules import ImportRules
from daskssl.graph.ingest.sources import edge_inputs
from daskssl.graph.options import DEFAULT_METRIC, EDGES, WEIGHTS, Kernel
from daskssl.graph.settings import Settings
from daskssl.graph.update.built.refreshing import start_from
from daskssl.graph.update.imported import import_or_update
from daskssl.io.edges.source import ReadLog
from daskssl.io.edges.tables import read_node_list
from daskssl.io.inputs import Inputs
from daskssl.io.source import Source
from daskssl.io.tables.rejects import Rejects
from daskssl.options.given import Given, fill, make_chosen, make_source, pick
from daskssl.runtime.lifetime import RunOptions
from daskssl.store.fs import PathLike, locate
from daskssl.store.graph import GraphStore
from daskssl.store.manifest import Target, check_target

Function = Callable[[Any, Any], Any]
Memory = str | int | None


@dataclass(frozen=True)
class BuildRequest:
    """A graph that is to be built from features."""

    features: Source | tuple[PathLike, Source]
    """A pair holds the path of each row's neighbors, and the source of their distances."""
    settings: Settings

    @classmethod
    def from_options(cls, given: Given) -> Self:
        """Check the options of the `build` command or section, and make the request."""
        if (given.get("edges") or "").lower() == "b-matching" and given.get("b") is None:
            given = {**given, "b": given.get("k"), "k": None}  # -k may stand for -b.
        source = make_features(given["features"], given)
        settings = fill(
            Settings,
            given,
            edges=make_chosen("edges", EDGES, given),
            weights=make_chosen("weights", WEIGHTS, given),
            metric=make_metric(given),
        )
        if given.get("neighbors"):
            return cls((given["neighbors"], source), settings)
        return cls(source, settings)

    def sources(self) -> list[tuple[str, Any]]:
        """Return what will be read, each with its role, as `Inputs` takes them."""
        return feature_inputs(self.features)

    def preview(self, store: PathLike, memory: Memory, *, overwrite: bool) -> dict[str, Any]:
        """Plan the build, check that `store` could be written, and return a dry run's report."""
        planned = self._plan(memory, overwrite=overwrite)
        check_target(locate(store, "store"), "graph", overwrite=overwrite)
        return planned.summary()

    def carry_out(self, target: Target, options: RunOptions, inputs: Inputs | None) -> Graph:
        """Plan the build, and run it into the locked `target`.

        `inputs` describes the files of `sources` as they were before any was read.
        """
        planned = self._plan(options.memory, overwrite=target.overwrite)
        return planned.carry_out(target, options, inputs)

    def bring_up_to_date(
        self,
        old: GraphStore | None,
        target: Target,
        options: RunOptions,
        inputs: Inputs,
        **notes: Any,
    ) -> Graph:
        """Build the graph, starting from any `old` one. The `notes` go into its manifest."""
        planned = self._plan(options.memory, overwrite=target.overwrite)
        if old:
            planned = start_from(planned, old, options.memory)
        return planned.carry_out(target, options, inputs, **notes)

    def _plan(self, memory: Memory, *, overwrite: bool) -> PlannedBuild:
        """Open the features and plan the memory, for a dry run and a real one alike."""
        return plan_graph(self.features, self.settings, memory=memory, overwrite=overwrite)


@dataclass(frozen=True)
class ImportRequest:
    """A graph that is to be imported from a list or a matrix of edges."""

    edges: list[Source]
    nodes: PathLike | None
    rules: ImportRules

    @classmethod
    def from_options(cls, given: Given) -> Self:
        """Check the options of the `import` command or section, and make the request.

        ``edges`` is a path, the command's tuple of them, or a job's list of tables, each with a
        ``path`` and its own options for reading. Those that a table lacks are taken from `given`.
        """
        edges = given["edges"]
        if isinstance(edges, tuple):
            tables = _pair_flags(edges, given, ("types", "scale"), "lists of edges")
        elif isinstance(edges, list) and isinstance(edges[0], dict):
            tables = edges
        else:
            tables = [{"path": edges}]
        sources = [make_source(table["path"], {**given, **table}) for table in tables]
        return cls(sources, given.get("nodes"), fill(ImportRules, given))

    def sources(self) -> list[tuple[str, Any]]:
        """Return what will be read, each with its role, as `Inputs` takes them."""
        return edge_inputs(self.edges, self.nodes)

    def preview(self, store: PathLike, memory: Memory, *, overwrite: bool) -> dict[str, Any]:
        """Plan the import, check that `store` could be written, and return a dry run's report."""
        return self._plan(memory, overwrite=overwrite).preview(store, overwrite=overwrite)

    def carry_out(self, target: Target, options: RunOptions, inputs: Inputs | None) -> Graph:
        """Plan the import and run it. The arguments are as in `BuildRequest.carry_out`."""
        planned = self._plan(options.memory, overwrite=target.overwrite)
        return planned.carry_out(target, options, inputs)

    def bring_up_to_date(
        self,
        old: GraphStore | None,
        target: Target,
        options: RunOptions,
        inputs: Inputs,
        **notes: Any,
    ) -> Graph:
        """Import the edges, or only those that any `old` graph in `target` lacks."""
        self._require_node_list()
        return import_or_update(
            self.edges, self.nodes, self.rules, old, target, options, inputs, **notes
        )

    def _plan(self, memory: Memory, *, overwrite: bool) -> PlannedImport:
        """Open the inputs and plan the memory, for a dry run and a real one alike."""
        planned = prepare_import(
            self.edges, self.nodes, self.rules, memory=memory, overwrite=overwrite
        )
        self._require_node_list()
        return planned

    def _require_node_list(self) -> None:
        """Refuse a file of `nodes` whose first chunk shows that it is no list of nodes."""
        if self.nodes is not None:
            next(read_node_list(Source(self.nodes), ReadLog(Rejects())), None)


GraphRequest = BuildRequest | ImportRequest


def make_added(given: Given) -> Source | list[Source] | None:
    """Return what the flags of `update` give as its ``add``, which are features or edges."""
    if not given["add"]:
        return None
    tables = _pair_flags(given["add"], given, ("types", "scale"), "files to add")
    sources = [make_source(table["path"], {**given, **table}) for table in tables]
    return sources[0] if len(sources) == 1 else sources


def make_features(features: Any, given: Given) -> Source:
    """Return the source of a path, a command's tuple of them, or a job's list of tables."""
    if isinstance(features, tuple):
        tables = _pair_flags(features, given, ["types"], "inputs")
    else:
        tables = features if isinstance(features, list) else [{"path": features}]
    if len(tables) == 1:
        return make_source(tables[0]["path"], {**given, **tables[0]})
    inputs = [
        make_source(table["path"], table) if len(pick(table, table)) > 1 else table["path"]
        for table in tables
    ]
    shared = {**given, "types": None} if isinstance(features, tuple) else given
    return make_source(inputs, shared)


def _pair_flags(
    paths: tuple[str, ...], given: Given, names: Sequence[str], what: str
) -> list[dict[str, Any]]:
    """Return each path with its own value of the flags that may be repeated for each."""
    tables: list[dict[str, Any]] = [{"path": path} for path in paths]
    for name in names:
        values = given.get(name) or [None]
        if len(values) == 1:
            values = [*values] * len(paths)
        if len(values) != len(paths):
            raise UsageError(
                f"--{name} is given {len(values)} times for {len(paths)} {what}. Give it "
                "once for all of them, or once for each."
            )
        for table, value in zip(tables, values, strict=True):
            table[name] = value
    return tables


def make_metric(given: Given) -> str | Kernel | Function:
    """Return the library's ``metric``, which the options metric, kernel and neighbors each set."""
    metric = given.get("metric")
    kernel = given.get("kernel")
    implied = "precomputed" if given.get("neighbors") else None
    if len({value for value in (metric, kernel, implied) if value}) > 1:
        raise UsageError("--metric, --kernel and --neighbors each set the distance. Give one.")
    if kernel:
        return Kernel(_import_function(kernel))
    name: str = metric or implied or DEFAULT_METRIC
    return _import_function(name) if ":" in name else name.lower()


def _import_function(name: str) -> Function:
    """Import ``MODULE:FUNCTION``, looking in the current folder last."""
    sys.path.append("")
    try:
        function: Function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(
            f"{name} cannot be imported ({error}). Give MODULE:FUNCTION, where the module is "
            "installed or lies in the current folder."
        ) from error
    finally:
        sys.path.pop()
    return function
