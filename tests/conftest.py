import gc
import multiprocessing
import os
import socket
from pathlib import Path

import pytest

from clippipes.testing import local_s3, write_dataset

if multiprocessing.get_all_start_methods()[0] != "fork":  # As from Python 3.14.
    multiprocessing.set_start_method("fork")  # Workers run local functions, unless a test names a method.


def pytest_collection_finish():
    gc.freeze()  # Each collection, here and in every forked worker, would walk all the imported modules.


@pytest.fixture(scope="session", autouse=True)
def _sealed_environment(tmp_path_factory):
    """Keep the suite away from the user's cache, AWS account and instance metadata."""
    folder = tmp_path_factory.mktemp("environment")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as nowhere:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("CLIPPIPES_CACHE_DIR", str(folder / "cache"))
        patch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        nowhere.bind(("127.0.0.1", 0))  # It refuses any S3 client that was given no endpoint of its own.
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{nowhere.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("clippipes.runtime.choice.usable_cores", lambda: 2)  # "auto" is the same everywhere.
        patch.setattr("clippipes.storage.hedging.LEAST_PATIENCE_SECONDS", 600)  # So are counts of requests.
        yield


@pytest.fixture(scope="session")
def _s3_server():
    with local_s3() as server:
        yield server


@pytest.fixture
def s3(_s3_server):
    """The session's S3 server, with an empty `bucket`, zeroed counters and no faults."""
    _s3_server.new_bucket()
    _s3_server.reset()
    yield _s3_server
    _s3_server.reset()


@pytest.fixture
def no_earlier_threads():
    """An unfinished loop in a reference cycle keeps its threads until it is collected."""
    gc.collect()


@pytest.fixture
def quick_retries(monkeypatch):
    """Shrink the pauses between attempts and the patience, in this process and those that it forks."""
    monkeypatch.setattr("clippipes.storage.retry.FIRST_DELAY_SECONDS", 0.0005)
    monkeypatch.setattr("clippipes.storage.retry.LONGEST_DELAY_SECONDS", 0.002)
    monkeypatch.setattr("clippipes.storage.retry.RETRY_SECONDS", 1.5)
    monkeypatch.setattr("clippipes.storage.retry.UNPROVEN_SECONDS", 1.5)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real files that CLIPPIPES_TEST_DATA names."""
    folder = os.environ.get("CLIPPIPES_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real files: set CLIPPIPES_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A read-only folder: 3 classes of 4 stamped videos, 30 frames of 64 × 64. Video n has label n // 4."""
    root = tmp_path_factory.mktemp("dataset")
    write_dataset(root)
    return root


@pytest.fixture
def no_head_start(monkeypatch):
    """For tests that count an epoch's reads, to which those for the next one would be added."""
    monkeypatch.setattr("clippipes.runtime.steps._HEAD_START_STEPS", -1000)
