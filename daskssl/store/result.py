"""The arrays of a result, and their lasting form as a store. ``storage/FORMAT.md`` specifies it."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskssl.errors import DataError, file_errors
from daskssl.kernels.jit import Array
from daskssl.store.arrays import ChunkCopy, StoredArray
from daskssl.store.fs import Location, PathLike, copy_file, locate, unique_name
from daskssl.store.graph import GraphStore, StoredIds
from daskssl.store.graph_link import describe_way, find_graph
from daskssl.store.manifest import Manifest, Target, describe_arrays, open_arrays, read_manifest

SEED, PREDICTED, UNREACHED, UNDECIDED = range(4)
"""The codes of a row's status."""
NO_LABEL = -1
NOT_HELD_OUT = -2
"""Stands for the guess of a seed that no fold could spare."""


class Calibration(NamedTuple):
    """The chance of being right is ``ceiling * expit(offset + slope * lead)``."""

    offset: float
    slope: float
    ceiling: float


@dataclass(frozen=True)
class DecisionRule:
    """How a method's scores become the labels, scores and confidences that users see."""

    weights: Array
    """The factors that balance the classes."""
    relative: bool
    """Whether a score is shown as its share of the row's total."""
    calibration: Calibration | None = None
    threshold: float | None = None
    """The confidence below which a row is undecided."""
    reliability: Array | None = None
    """The factor by which each class's confidence is multiplied, or NaN where it is withheld."""

    def describe(self) -> Manifest:
        about = {
            "weights": self.weights.tolist(),
            "relative": self.relative,
            "calibration": self.calibration,
            "threshold": self.threshold,
        }
        if self.reliability is not None:  # JSON has no NaN.
            factors = self.reliability.tolist()
            about["reliability"] = [None if math.isnan(factor) else factor for factor in factors]
        return about

    @classmethod
    def from_description(cls, about: Manifest) -> "DecisionRule":
        calibration = Calibration(*about["calibration"]) if about["calibration"] else None
        reliability = np.array(about["reliability"], float) if "reliability" in about else None
        weights = np.array(about["weights"])
        return cls(weights, about["relative"], calibration, about["threshold"], reliability)


class LinearRule(NamedTuple):
    """The share of a blend's logits that is a linear function of a row's features."""

    matrix: Array
    """It has a row for each feature and then one of offsets, and a column for each class."""
    columns: Array | None
    """The features that count, if they are sparse."""


@dataclass(frozen=True)
class StoredRule:
    """A `LinearRule` among a result's arrays."""

    matrix: StoredArray
    columns: StoredArray | None

    @classmethod
    def write(cls, folder: Location, rule: LinearRule) -> "StoredRule":
        matrix = _write_array(folder / "linear_matrix", rule.matrix)
        if rule.columns is None:
            return cls(matrix, None)
        return cls(matrix, _write_array(folder / "linear_columns", rule.columns))

    @classmethod
    def from_arrays(cls, arrays: dict[str, StoredArray]) -> "StoredRule | None":
        matrix = arrays.get("linear_matrix")
        return cls(matrix, arrays.get("linear_columns")) if matrix else None

    def read(self) -> LinearRule:
        return LinearRule(self.matrix.read(), self.columns.read() if self.columns else None)


class RowScores(NamedTuple):
    """Some rows' scores, and the class of each score."""

    values: Array
    classes: Array


def every_class(scores: Array) -> Array:
    """Return the class of each score, for rows that have all classes. It takes no memory."""
    return np.broadcast_to(np.arange(scores.shape[1], dtype=np.int32), scores.shape)


@dataclass(frozen=True)
class RowResults:
    """What was found for each row, in the user's order. All the arrays are chunked alike."""

    rule: DecisionRule
    scores: StoredArray
    """The method's own scores, before balancing."""
    label: StoredArray
    """A class number, or `NO_LABEL`."""
    score: StoredArray
    """The label's score, as users see it."""
    unit: StoredArray
    """What the row's balanced scores are divided by when they are shown."""
    status: StoredArray
    """One of `SEED`, `PREDICTED`, `UNDECIDED` and `UNREACHED`."""
    confidence: StoredArray
    """The chance that the label is right or, without a calibration, the best score's share."""
    margin: StoredArray
    """The best balanced score minus the second best, as a share of the row's positive scores.

    It is NaN with one class, and in a row without a label, unless a threshold took the label away.
    """
    dummy: StoredArray | None
    """The score of the dummy label, if the method has one."""
    classes: StoredArray | None
    """The class of each of `scores`, if only each row's best are kept."""
    novelty: StoredArray | None
    """It is missing only from results of daskssl 0.1.0."""
    reached: StoredArray | None
    """Whether a seed reaches the row, if the method labels other rows too."""
    graph_logits: StoredArray | None
    """What a blend's logits are besides its `linear` rule."""
    linear: StoredRule | None = None

    @classmethod
    def create(
        cls,
        folder: Location,
        rule: DecisionRule,
        shape: tuple[int, int],
        dtype: DTypeLike,
        *,
        most_chunk_rows: int,
        optional: Collection[str],
    ) -> "RowResults":
        """Make the empty arrays for scores of the given `shape` and `dtype`.

        `optional` names the arrays that this result has, among those that not every one has.
        """
        scores = StoredArray.create(folder / "scores", shape, dtype, most_chunk_rows)

        def create(name: str, kind: DTypeLike, shape: tuple[int, ...] = shape[:1]) -> StoredArray:
            return StoredArray.create(folder / name, shape, kind, scores.chunk_rows)

        return cls(
            rule,
            scores,
            label=create("label", np.int32),
            score=create("score", np.float64),
            unit=create("unit", np.float64),
            status=create("status", np.uint8),
            confidence=create("confidence", np.float32),
            margin=create("margin", np.float32),
            dummy=create("dummy", np.float64) if "dummy" in optional else None,
            classes=create("classes", np.int32, shape) if "classes" in optional else None,
            novelty=create("novelty", np.float32),
            reached=create("reached", np.uint8) if "reached" in optional else None,
            graph_logits=(
                create("graph_logits", np.float32, shape) if "graph_logits" in optional else None
            ),
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, StoredArray], rule: DecisionRule) -> "RowResults":
        return cls(
            rule,
            scores=arrays["scores"],
            label=arrays["label"],
            score=arrays["score"],
            unit=arrays["unit"],
            status=arrays["status"],
            confidence=arrays["confidence"],
            margin=arrays["margin"],
            dummy=arrays.get("dummy"),
            classes=arrays.get("classes"),
            novelty=arrays.get("novelty"),
            reached=arrays.get("reached"),
            graph_logits=arrays.get("graph_logits"),
            linear=StoredRule.from_arrays(arrays),
        )

    def by_name(self) -> dict[str, StoredArray]:
        """Return the arrays by their names in the format."""
        required = self.scores, self.label, self.score, self.unit, self.status
        optional = self.dummy, self.classes, self.novelty, self.reached, self.graph_logits
        linear = (self.linear.matrix, self.linear.columns) if self.linear else ()
        return _by_name(*required, self.confidence, self.margin, *optional, *linear)

    def chunk_bounds(self) -> Iterator[tuple[int, int]]:
        """Yield the first row of each chunk, and the row after its last."""
        return map(self.label.chunk_range, range(self.label.chunk_count))

    def read_scores(self, start: int, stop: int) -> RowScores:
        """Return the method's own scores of consecutive rows."""
        scores = self.scores.read(start, stop)
        classes = self.classes.read(start, stop) if self.classes else every_class(scores)
        return RowScores(scores, classes)

    def read_shown(self, start: int, stop: int) -> RowScores:
        """Return the scores of consecutive rows, as users see them."""
        return self._shown(self.read_scores(start, stop), self.unit.read(start, stop))

    def take_shown(self, rows: Array) -> RowScores:
        """Return the scores of a few rows anywhere, as users see them."""
        scores = self.scores.take(rows)
        classes = self.classes.take(rows) if self.classes else every_class(scores)
        return self._shown(RowScores(scores, classes), self.unit.take(rows))

    def _shown(self, scores: RowScores, unit: Array) -> RowScores:
        balanced = scores.values * self.rule.weights[scores.classes]
        return RowScores(balanced / unit[:, None], scores.classes)


@dataclass(frozen=True)
class SeedResults:
    """What was found for each label of each seed, by ascending row."""

    rows: StoredArray
    classes: StoredArray
    guesses: StoredArray | None
    """After folds, the class that the seed got when held out, `NO_LABEL` or `NOT_HELD_OUT`."""
    suspicion: StoredArray | None
    """After folds, how strongly the other seeds contradict this label."""
    weights: StoredArray | None = None
    """It is missing if all are 1, and from results of daskssl 0.1.0."""
    checked: StoredArray | None = None
    """Whether a person has marked the seed as checked. It is missing if none is."""

    @classmethod
    def write(
        cls,
        folder: Location,
        rows: Array,
        classes: Array,
        guesses: Array | None = None,
        suspicion: Array | None = None,
        *,
        weights: Array,
        checked: Array | None = None,
    ) -> "SeedResults":
        return cls(
            _write_array(folder / "seed_rows", rows),
            _write_array(folder / "seed_classes", classes),
            None if guesses is None else _write_array(folder / "seed_guesses", guesses),
            None if suspicion is None else _write_array(folder / "seed_doubts", suspicion),
            None if (weights == 1).all() else _write_array(folder / "seed_weights", weights),
            None
            if checked is None
            else _write_array(folder / "seed_checked", checked.view(np.uint8)),
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, StoredArray]) -> "SeedResults":
        guesses, suspicion = arrays.get("seed_guesses"), arrays.get("seed_doubts")
        return cls(
            arrays["seed_rows"],
            arrays["seed_classes"],
            guesses,
            suspicion,
            arrays.get("seed_weights"),
            arrays.get("seed_checked"),
        )

    def by_name(self) -> dict[str, StoredArray]:
        """Return the arrays by their names in the format."""
        optional = self.guesses, self.suspicion, self.weights, self.checked
        return _by_name(self.rows, self.classes, *optional)


def _write_array(path: Location, values: Array) -> StoredArray:
    array = StoredArray.create(path, values.shape, values.dtype)
    array.write(0, values)
    return array


def _by_name(*arrays: StoredArray | None) -> dict[str, StoredArray]:
    return {array.path.name: array for array in arrays if array is not None}


@dataclass(frozen=True)
class ResultStore:
    """All that a propagation leaves: what the library's own code sees of a `Result`."""

    rows: RowResults
    seeds: SeedResults
    ids: StoredIds | None
    report: dict[str, Any]
    graph_path: PathLike
    graph_manifest: Manifest
    keep_alive: object = None
    """The temporary folder of the arrays, if they last only for as long as that object does."""
    owns_graph: bool = False
    """Whether the graph lasts no longer either, so that a saved result needs a copy of it."""

    @property
    def classes(self) -> list[Any]:
        """The labels, sorted."""
        return list(self.report["classes"])

    def is_result_on(self, graph: GraphStore) -> bool:
        """Return whether it labels this very graph, and not an earlier one at the same path."""
        return bool(self.graph_manifest["data"] == graph.generation)

    def open_graph(self) -> GraphStore:
        """Open the very graph that was labeled, not one that has since taken its place."""
        try:
            return GraphStore.open(locate(self.graph_path, "graph"), self.graph_manifest)
        except DataError as error:
            raise DataError(
                f"The graph of this result is no longer at {self.graph_path}. If it was moved, "
                f"say where (--graph); if it was built again, label it again. {error}"
            ) from error

    def save(self, target: Target, copy: Callable[[list[ChunkCopy]], None], **notes: Any) -> None:
        """Have `copy` bring the chunks into a store, and publish it with the `notes`."""
        later: list[ChunkCopy] = []
        draft = target.draft(unique_name())
        try:
            with file_errors(target.path):
                graph_path = self.graph_path
                if self.owns_graph:
                    graph_path = self._copy_graph(draft.data, later)
                graph = describe_way(target.path, graph_path) | {"manifest": self.graph_manifest}
                arrays = self.rows.by_name() | self.seeds.by_name()
                copies = {name: arrays[name].copied_into(draft.data, later) for name in arrays}
                ids = self.ids.copied_into(draft.data, later).describe() if self.ids else {}
                copy(later)
                draft.commit(
                    nodes=self.report["nodes"],
                    **ids,
                    **describe_arrays(copies),
                    weighing=self.rows.rule.describe(),
                    graph=graph,
                    report=self.report,
                    **notes,
                )
        finally:
            draft.discard()  # Unless it was published.

    def _copy_graph(self, folder: Location, later: list[ChunkCopy]) -> Location:
        """Copy the graph's store into a folder, and return the copy's path."""
        graph, path = self.open_graph(), folder / "graph"
        (path / graph.generation).mkdir(parents=True)
        for array in graph.arrays.values():
            array.copied_into(path / graph.generation, later)
        for metadata in ("zarr.json", f"{graph.generation}/zarr.json"):
            copy_file(graph.path / metadata, path / metadata)
        return path

    @classmethod
    def open(cls, path: Location, graph: PathLike | None = None) -> "ResultStore":
        """Open a saved result. Its `graph` is where the manifest says, unless it is given."""
        manifest = read_manifest(path, "result")
        arrays = open_arrays(path, manifest)
        if graph is None:
            graph = find_graph(path, manifest["graph"])
        # A URL stays text until the graph is needed, so that a result opens without its backend.
        graph_path = graph if "://" in str(graph) else locate(graph, "graph")
        return cls(
            RowResults.from_arrays(arrays, DecisionRule.from_description(manifest["weighing"])),
            SeedResults.from_arrays(arrays),
            StoredIds.from_arrays(arrays, manifest),
            manifest["report"],
            graph_path,
            manifest["graph"]["manifest"],
        )
