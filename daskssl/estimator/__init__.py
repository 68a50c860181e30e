"""A scikit-learn estimator over `build_graph` and `propagate`. It needs the ``sklearn`` extra.

Users pickle estimators, so the classes here keep their module, their names and their attributes.
"""

import copy
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from daskssl.errors import NotConverged, UsageError, file_errors, require_count, require_number
from daskssl.estimator.arrays import UNLABELED, distributions, kernel_weights, seeds_of
from daskssl.graph.build import build_graph
from daskssl.graph.handle import Graph
from daskssl.graph.ingest.importing import import_graph
from daskssl.graph.options import DEFAULT_METRIC, KNN, Gaussian
from daskssl.io.features.source import dense_chunks
from daskssl.kernels.jit import Array
from daskssl.kernels.rows import best_two
from daskssl.labeling.deciding.choice import TIE
from daskssl.labeling.new_rows.induce import Inducer
from daskssl.labeling.options import LabelOptions
from daskssl.labeling.propagate import propagate
from daskssl.labeling.result import Result, result_store
from daskssl.methods.base import Method
from daskssl.methods.lgc import LGC
from daskssl.runtime.cluster import call_on
from daskssl.runtime.executors.spread import on_threads_unless_shared
from daskssl.runtime.resources import using_threads
from daskssl.runtime.warn import warn_user
from daskssl.store.fs import PathLike, locate
from daskssl.store.result import NO_LABEL, ResultStore

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["LabelSpreader"]

_CHUNK_ROWS = 2**14
"""New rows are scored so many at a time."""
_ACCEPTED_FORMS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
"""These arguments of `validate_data` convert features to a form that a build reads directly."""


class _Stores:
    """A temporary folder, which lasts as long as this object and is pickled with its files."""

    def __init__(self, scratch: PathLike | None = None) -> None:
        home = Path(tempfile.gettempdir()) if scratch is None else locate(scratch, "scratch")
        if not isinstance(home, Path):
            raise UsageError(f"scratch is {home}. Give the estimator a folder on a disk.")
        with file_errors(home):
            home.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix="daskssl-", dir=home))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Have a copy make a folder of its own, and hand it the files by their relative paths."""
        paths = self.path.glob("[!.]*/**/*")  # The hidden folders hold only working files.
        files = {
            path.relative_to(self.path).as_posix(): path.read_bytes()
            for path in paths
            if path.is_file()
        }
        return _Stores, (), files

    def __setstate__(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class LabelSpreader(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Takes the place of ``sklearn.semi_supervised.LabelSpreading``, with daskssl's defaults.

    A row that is unreached or undecided gets the label -1, not the first class. The fitted graph
    lies in a temporary folder, and a pickle holds a copy of it.

    Parameters
    ----------
    kernel : {"knn", "rbf"} or callable, default "knn"
        Both names join each row to its nearest only. They differ in whether `gamma` counts. A
        function ``kernel(X, Y)`` returns the dense or sparse weights between the rows of the two,
        and takes the place of `gamma`, `n_neighbors` and `metric`. Weights that differ by
        direction are averaged, and those of a row with itself are left out.
    gamma : float, optional
        Under ``"rbf"``, the weights are exp(−γ d²). Otherwise their width comes from the data.
    n_neighbors : int, default 12
        The number of nearest rows that each is joined to, itself not counted.
    alpha : float, optional
        If given, the method is `LGC` with μ = 1 / α − 1, as in scikit-learn.
    max_iter : int, optional
        As in `propagate`. It counts iterations of conjugate gradients, so scikit-learn's value
        does not carry over: leave it out.
    tol : float, optional
        As in `propagate`. scikit-learn's value does not carry over here either.
    n_jobs : int, optional
        The number of threads. By default there is one for each core.
    method : Method, optional
        As in `propagate`. It cannot be given together with `alpha`.
    balance : {"auto", "none", "uniform"} or mapping, default "auto"
        As in `propagate`.
    folds : int, optional
        As in `propagate`.
    metric : str, default "euclidean"
        As in `build_graph`.
    memory : str or int, optional
        As in `build_graph`.
    client : distributed.Client, optional
        The cluster to fit on, as in `build_graph`. A clone shares it, and a pickle leaves it out.
    scratch : str or path-like, optional
        Where the temporary folder lies. Workers on other machines need it on a shared disk.

    Attributes
    ----------
    X_ : numpy.ndarray or sparse matrix of shape (n_samples, n_features)
        The fitted rows.
    classes_ : numpy.ndarray of shape (n_classes,)
        The labels, sorted.
    transduction_ : numpy.ndarray of shape (n_samples,)
        The label of each fitted row, or -1.
    label_distributions_ : numpy.ndarray of shape (n_samples, n_classes)
        Each class's share of each fitted row's balanced scores.
    n_iter_ : int
        The solver's iterations.
    result_ : Result
        The result, for `explain`, `suggest`, `suspects` and `write_report`.

    Examples
    --------
    >>> model = LabelSpreader(n_neighbors=1).fit([[0], [1], [3], [10], [11]], [7, -1, -1, -1, 9])
    >>> model.transduction_.tolist(), model.predict([[12]]).tolist()
    ([7, 7, 7, 9, 9], [9])
    """

    client: "Client | None" = None
    scratch: PathLike | None = None
    """Estimators that were pickled before these two existed get them from the class."""

    def __init__(
        self,
        kernel: str | Callable[[Any, Any], Any] = "knn",
        *,
        gamma: float | None = None,
        n_neighbors: int = KNN.k,
        alpha: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = None,
        method: Method | None = None,
        balance: str | Mapping[Any, float] = LabelOptions.balance,
        folds: int | None = None,
        metric: str = DEFAULT_METRIC,
        memory: str | int | None = None,
        client: "Client | None" = None,
        scratch: PathLike | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.method = method
        self.balance = balance
        self.folds = folds
        self.metric = metric
        self.memory = memory
        self.client = client
        self.scratch = scratch

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the client, which is a live connection."""
        return {**super().__getstate__(), "client": None}

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy on the same client, which cannot be copied itself."""
        clone: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))
        clone.client = self.client
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Build a graph of the rows, and spread their labels over it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features of all rows, labeled or not.
        y : array-like of shape (n_samples,)
            The labels, with -1 for a row without one.

        Returns
        -------
        LabelSpreader
            The estimator itself.

        Raises
        ------
        UsageError
            If no row has a label, or a parameter has a value that is not allowed.

        Warns
        -----
        sklearn.exceptions.ConvergenceWarning
            If `max_iter` comes first. The partial result is then kept.
        """
        return call_on(self.client, partial(self._fit, X, y))

    def _fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_ACCEPTED_FORMS)
        seeds = seeds_of(y)
        if not callable(self.kernel) and self.kernel not in ("knn", "rbf"):
            raise UsageError(f"kernel is {self.kernel!r}. Give 'knn' or 'rbf', or a function.")
        method = self._choose_method()

        stores = _Stores(self.scratch)
        limits_threads = self.n_jobs is not None and self.n_jobs > 0
        with (
            using_threads(self.n_jobs if limits_threads else None),
            on_threads_unless_shared(stores.path),
        ):
            graph = self._make_graph(X, stores.path / "graph")
            result = self._propagate(graph, seeds, method)
        result.save(stores.path / "result")

        self.X_ = X
        self.classes_ = np.array(result.classes, y.dtype)
        self._stores = stores
        self.n_iter_ = max(1, result.report["iterations"])  # scikit-learn's checks ask for one.
        rows = result_store(result).rows
        label = rows.label.read()
        self.label_distributions_ = distributions(rows.read_shown(0, len(y)).values, label)
        self.transduction_ = self._labels_of(label)
        return self

    @property
    def result_(self) -> Result:
        """The `Result` of the fit. It stays usable when the estimator has gone."""
        check_is_fitted(self)
        saved = ResultStore.open(self._stores.path / "result")
        return Result(replace(saved, keep_alive=self._stores))

    def predict(self, X: Any) -> Array:
        """Label rows by their nearest among those that were fitted.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features of the new rows.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
            Each row's best class, or -1 if it is unreached or undecided, as in `daskssl.predict`.
        """
        scores = self._balanced_scores(X)
        column, best, second, _ = best_two(scores, np.ones(scores.shape[1]))
        return self._labels_of(np.where(best - second > TIE * best, column, NO_LABEL))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the balanced scores. They are not calibrated.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features of the new rows.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_classes)
            The shares, in the order of `classes_`. They are equal in a row without scores.
        """
        scores = self._balanced_scores(X)
        return distributions(scores, np.full(len(scores), NO_LABEL))

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`. A row without a label counts as wrong.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features of the new rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row counts.

        Returns
        -------
        float
            The weighted share of the rows that get their true label.
        """
        return float(np.average(self.predict(X) == column_or_1d(y), weights=sample_weight))

    def _make_graph(self, X: Any, store: Path) -> Graph:
        """Store the graph of the rows' nearest neighbors, or that of the user's kernel."""
        if callable(self.kernel):
            weights = kernel_weights(self.kernel, X, X)
            return import_graph(weights, store, symmetrize="mean", memory=self.memory)
        k = min(require_count("n_neighbors", self.n_neighbors), X.shape[0] - 1)
        return build_graph(
            X,
            store,
            edges=KNN(k),
            weights=Gaussian(self._choose_sigma()),
            metric=self.metric,
            memory=self.memory,
        )

    def _choose_method(self) -> Method | None:
        """Return the method that `alpha` or `method` asks for, or None for the default."""
        if self.alpha is None:
            return self.method
        if self.method is not None:
            raise UsageError("alpha chooses the method LGC. Give one of alpha and method.")
        return LGC(1 / require_number("alpha", self.alpha, above=0, below=1) - 1)

    def _choose_sigma(self) -> float | None:
        """Return the σ at which exp(−d² / 2σ²) is exp(−γ d²), or None to leave it to the data."""
        if self.kernel != "rbf" or self.gamma is None:
            return None
        return float((2 * require_number("gamma", self.gamma, above=0)) ** -0.5)

    def _propagate(self, graph: Graph, seeds: pa.Table, method: Method | None) -> Result:
        """Label the graph. A solve that stops short only warns, as is usual in scikit-learn."""
        try:
            return propagate(
                graph,
                seeds,
                method,
                balance=self.balance,
                tol=self.tol,
                max_iter=self.max_iter,
                folds=self.folds,
                memory=self.memory,
            )
        except NotConverged as error:
            warn_user([str(error)], ConvergenceWarning)
            partial_result: Result = error.result
            return partial_result

    def _balanced_scores(self, X: Any) -> Array:
        """Return the balanced scores of new rows, with a column for each class."""
        result = result_store(self.result_)
        X = validate_data(self, X, reset=False, **_ACCEPTED_FORMS)
        if callable(self.kernel):
            fitted = self.label_distributions_ * (self.transduction_ != UNLABELED)[:, None]
            return np.asarray(kernel_weights(self.kernel, self.X_, X).T @ fitted)
        inducer = Inducer.of(result.open_graph(), result.rows)
        chunks = dense_chunks(lambda start, stop: X[start:stop], X.shape, _CHUNK_ROWS)
        return np.vstack([inducer.score_chunk(chunk, "X", X.dtype).balanced for chunk in chunks])

    def _labels_of(self, class_numbers: Array) -> Array:
        """Return the labels that class numbers stand for, in a type that can hold -1 if need be."""
        if (class_numbers >= 0).all():
            return np.asarray(self.classes_[class_numbers])
        is_signed = self.classes_.dtype.kind in "if"
        labels = self.classes_ if is_signed else self.classes_.astype(object)
        return np.asarray(np.append(labels, UNLABELED)[class_numbers])  # NO_LABEL picks the last.
