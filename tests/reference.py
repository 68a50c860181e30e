"""The definitions, written densely in float64 and sharing no code with daskssl."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import daskssl

LIGHTEST = np.finfo(np.float32).tiny


def knn_graph(x, k, *, metric="euclidean", symmetrize="mean", weights="gaussian", sigma=None):
    x = np.asarray(x, float)
    distances = cdist(x, x, metric)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    lengths = np.take_along_axis(distances, nearest, axis=1)
    sigma = sigma or lengths[:, -1].mean() / 3 or 1
    values = np.exp(-(lengths**2) / (2 * sigma**2)) if weights == "gaussian" else 1
    w = np.zeros_like(distances)
    np.put_along_axis(w, nearest, np.maximum(values, LIGHTEST), axis=1)
    return {"mean": (w + w.T) / 2, "max": np.maximum(w, w.T), "min": np.minimum(w, w.T)}[symmetrize]


def seed_matrix(n, seeds):
    """From rows of (id, label) or (id, label, weight)."""
    classes = sorted({row[1] for row in seeds})
    y = np.zeros((n, len(classes)))
    for node, label, *weight in seeds:
        y[node, classes.index(label)] = weight[0] if weight else 1
    return y


def reached(w, y):
    _, component = connected_components(w > 0)
    return np.isin(component, component[y.any(axis=1)])


def walk(w, y, method):
    """p_inj and p_cont of Talukdar and Crammer's section 2.2."""
    p_inj, p_cont = np.zeros(len(w)), np.zeros(len(w))
    for v, row in enumerate(w):
        p = row[row > 0] / (row.sum() or 1)
        if method.heuristic == "paper":
            h = -np.sum(p * np.log(p))
            c = np.log(method.beta) / np.log(method.beta + np.exp(h))
        else:
            h = -np.sum(p * np.log2(p))
            c = np.log(method.beta) / np.log(method.beta + h)
        d = (1 - c) * np.sqrt(h) if y[v].any() else 0
        p_inj[v], p_cont[v] = d / max(c + d, 1), c / max(c + d, 1)
        if y[v].any() and d < 1e-8:
            p_inj[v], p_cont[v] = 0.99, 0.01
    return p_inj, p_cont


def sweep_form(w, y, method):
    """Return T, B and the start of the method's own iteration F ← T F + B."""
    degree, seeded = w.sum(axis=1), y.any(axis=1)
    degree[degree == 0] = 1
    if isinstance(method, daskssl.GRF):
        return w / degree[:, None] * ~seeded[:, None], y, y
    if isinstance(method, daskssl.LGC):
        alpha = 1 / (1 + method.mu)
        return alpha * w / np.sqrt(np.outer(degree, degree)), (1 - alpha) * y, y
    p_inj, p_cont = walk(w, y, method)
    y = y / y.sum(axis=0) if method.normalize_seeds else y
    if isinstance(method, daskssl.Adsorption):
        return (p_cont / degree)[:, None] * w, p_inj[:, None] * y, y
    coupled = method.mu2 * (p_cont[:, None] * w + (p_cont[:, None] * w).T)
    m = method.mu1 * p_inj + coupled.sum(axis=1) + method.mu3
    m[m == 0] = 1
    return coupled / m[:, None], (method.mu1 * p_inj / m)[:, None] * y, y


def scores(w, y, method):
    t, b, _ = sweep_form(w, y, method)
    live, f = reached(w, y), np.zeros_like(y)
    f[live] = np.linalg.solve(np.eye(live.sum()) - t[np.ix_(live, live)], b[live])
    return f


def swept(w, y, method, count):
    t, b, f = sweep_form(w, y, method)
    for _ in range(count):
        f = t @ f + b
    return f


def limit_by_squaring(w, y, method, squarings=160):
    """The sum of Tᵏ B over all k. It subtracts nothing, so even the faintest score is exact."""
    t, b, _ = sweep_form(w, y, method)
    if isinstance(method, daskssl.GRF):  # As a Markov chain, whose rows can be kept at sum one.
        t = t + np.diag(y.any(axis=1) | ~w.any(axis=1))
        for _ in range(squarings):
            t = t @ t
            t /= t.sum(axis=1, keepdims=True)
        return t @ b
    for _ in range(20):
        b, t = b + t @ b, t @ t
    return b


def balanced(f, y, priors=None):
    priors = (y > 0).sum(axis=0) + 30 if priors is None else np.asarray(priors)
    return f * priors / f[~y.any(axis=1)].sum(axis=0)
