"""From the options of `label` to the library's objects and plan."""

from dataclasses import dataclass
from typing import Self

from daskssl import exports
from daskssl.graph.handle import Graph
from daskssl.io.source import Source
from daskssl.labeling.options import Checks, LabelOptions
from daskssl.labeling.planning import PlannedLabeling, check_without_seeds, plan_labeling
from daskssl.labeling.validation.calibration import require_seeds_to_calibrate
from daskssl.methods.base import Method
from daskssl.options.declarations import keys_of
from daskssl.options.given import (
    Given,
    field_names,
    fill,
    list_seeds,
    make_chosen,
    make_source,
    pick,
)
from daskssl.options.option import PATH
from daskssl.store.fs import PathLike


@dataclass(frozen=True)
class LabelRequest:
    """A labeling that is to be made. Its graph need not exist yet."""

    seeds: Source
    method: Method | None
    """With None, the seeds decide."""
    method_files: list[PathLike]
    """These paths are parameters of the method, and so are inputs too."""
    options: LabelOptions
    checks: Checks

    @classmethod
    def from_options(cls, given: Given) -> Self:
        """Check the options of the `label` command or section, and make the request."""
        method = _make_method(given)
        options = fill(LabelOptions, given)
        check_without_seeds(method, options)
        return cls(
            seeds=make_source(list_seeds(given["seeds"], given), given),
            method=method,
            method_files=_files_of(method, given) if method else [],
            options=options,
            checks=fill(Checks, given),
        )

    def plan(self, graph: Graph | PathLike, memory: str | int | None) -> PlannedLabeling:
        """Read the seeds, check them against the graph and the method, and plan the solve."""
        labeling = plan_labeling(graph, self.seeds, self.method, self.options, memory)
        if self.checks.threshold:
            require_seeds_to_calibrate(len(labeling.seeds.rows), labeling.problem.classes)
        return labeling


def _make_method(given: Given) -> Method | None:
    """Return the chosen method, or None if none was chosen.

    The first method is made even then, so that the parameters of the others are refused.
    """
    classes = {name: exports.load(class_name) for name, class_name in exports.METHODS.items()}
    method: Method = make_chosen("method", classes, given)
    return method if given.get("method") else None


def _files_of(method: Method, given: Given) -> list[PathLike]:
    """Return the given values of those of a method's parameters that are declared as paths."""
    declared = keys_of("label")
    parameters = pick(given, field_names(type(method)))
    return [value for name, value in parameters.items() if declared[name].kind is PATH]
