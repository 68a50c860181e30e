import itertools
import os
from contextlib import contextmanager

import pytest
import scipy.sparse
from distributed import Client, LocalCluster

import daskssl
from daskssl.plan import budget as plan

# No test may reach a real object store, or look for credentials. The `bucket` fixture sets the
# port.
os.environ |= {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture
def new_store(tmp_path):
    names = itertools.count()
    return lambda: tmp_path / f"graph{next(names)}.zarr"


@pytest.fixture
def build(new_store):
    def build(x, k=12, symmetrize="mean", **options):
        return daskssl.build_graph(x, new_store(), edges=daskssl.KNN(k, symmetrize), **options)

    return build


@pytest.fixture
def load(new_store):
    return lambda w, **options: daskssl.import_graph(
        scipy.sparse.csr_array(w), new_store(), **options
    )


@pytest.fixture
def limit(monkeypatch):
    """Make small data take the path of large data: many blocks, and none of them cached."""
    caching = plan.Plan.cache

    def limit(rows, *, cache=True):
        monkeypatch.setattr(plan, "LARGEST_BLOCK", int(rows))
        size = caching if cache is True else property(lambda _: int(cache))
        monkeypatch.setattr(plan.Plan, "cache", size)

    return limit


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    """Runs a test on three threads and on worker processes."""
    import dask

    @contextmanager
    def on_cluster():
        with Client(request.getfixturevalue("cluster")):
            yield

    local = {"scheduler": request.param, "num_workers": 3}
    with on_cluster() if request.param == "cluster" else dask.config.set(local):
        yield request.param
