import pytest

from tests.faults import write_job


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job")
