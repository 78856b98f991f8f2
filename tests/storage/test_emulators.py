"""Azure and Google Cloud Storage, through their own clients, against emulators on 127.0.0.1."""

import base64
import importlib.util
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import fsspec
import pytest

import clippipes as cp
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from tests.jobs.tools import contents, evaluation, labelled, seen, write_archive

pytestmark = [
    pytest.mark.filterwarnings("ignore:scanning archives"),
    pytest.mark.usefixtures("loopback_only"),
]

KEY = base64.b64encode(b"not a real key").decode()
ENVIRONMENT = {
    "AZURITE_ACCOUNTS": f"test:{KEY}",
    # Otherwise gcsfs asks the machine's metadata server where it runs.
    "GCSFS_NO_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
}
EMULATORS = {
    "abfs": (
        "adlfs",
        "azurite-blob --blobHost 127.0.0.1 --blobPort {} --inMemoryPersistence --disableTelemetry --silent "
        "--skipApiVersionCheck",
    ),
    "gs": (
        "gcsfs",
        "gcp-storage-emulator start --host 127.0.0.1 --port {} --in-memory --default-bucket videos -q",
    ),
}


@contextmanager
def running(command, folder):
    """Yield the address of the server that `command` starts, once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(command.format(port).split(), cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module", params=EMULATORS)
def store(request, dataset, tmp_path_factory):
    """A bucket that holds the dataset as `train`: `root`, `options`, and `put(key, data)`."""
    scheme, (package, command) = request.param, EMULATORS[request.param]
    if not (importlib.util.find_spec(package) and shutil.which(command.split()[0])):
        pytest.skip(f"needs the package {package}, and {command.split()[0]} on the PATH")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with running(command, tmp_path_factory.mktemp(scheme)) as address:
            options = {"endpoint_url": address, "token": "anon", "project": "test"}
            if scheme == "abfs":
                account = f"AccountName=test;AccountKey={KEY};BlobEndpoint={address}/test"
                options = {"connection_string": f"DefaultEndpointsProtocol=http;{account}"}
            client = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
            if scheme == "abfs":
                client.mkdir("videos")

            def put(key, data):
                client.pipe_file(f"videos/{key}", data)

            for name, data in contents(dataset).items():
                put(f"train/{name}", data)
            yield SimpleNamespace(root=f"{scheme}://videos", options=options, put=put)


def test_forked_workers_read_through_the_cache(store, tmp_path):
    pipe = evaluation(f"{store.root}/train", storage_options=store.options, cache=tmp_path)
    for is_cached in False, True:
        loader = cp.Loader(pipe, num_workers=2, multiprocessing_context="fork")
        assert seen(loader) == labelled()
        assert (loader.stats().get("bytes_read", 0) == 0) == is_cached
    # gcsfs's subclass opens its gRPC channel only over TLS, which the emulator lacks.
    kind = Storage(store.options).request(store.root, lambda client: type(client.fs).__name__)
    assert kind in ("AzureBlobFileSystem", "GCSFileSystem")


@pytest.mark.parametrize("format", ["files", "tar"])
def test_jobs_read_and_write_with_workers(store, format):
    source, dest, options = (
        f"{store.root}/train",
        f"{store.root}/{format}",
        {"storage_options": store.options},
    )
    for new in 12, 0:
        assert cp.build_index(source, f"{dest}.parquet", num_workers=2, **options).scanned == new
        assert cp.prepare(source, dest, format=format, num_workers=2, **options).written == new
    assert seen(evaluation(source, index=f"{dest}.parquet", **options)) == labelled()
    assert seen(evaluation(dest, **options)) == labelled()


def test_a_changed_archive_is_noticed(store, dataset, tmp_path):
    store.put("a.tar", data := write_archive(tmp_path, dataset, "tar").read_bytes())
    pipe = evaluation(f"{store.root}/a.tar", storage_options=store.options)
    assert seen(pipe) == labelled()
    store.put("a.tar", bytes(512) + data[:-512])
    with pytest.raises(cp.DatasetError, match="changed since it was listed"):
        list(pipe)


def test_odd_keys_are_listed_and_read_from_the_bucket(store):
    keys = ["/etc/a.mp4", "a//b.mp4", "file:///etc/a.mp4", "it's #1 & more/100%.mp4"]
    for key in keys:
        store.put(f"odd/{key}", key.encode())
    for empty in "odd", "odd/a", "odd_sibling/a.mp4":
        store.put(empty, b"")
    storage, root = Storage(store.options), f"{store.root}/odd"
    assert storage.info(root).is_folder
    found = {urls.join(root, name): info for name, info in list_files(storage, root).items()}
    assert {url: storage.read_all(url) for url in found} == {f"{root}/{key}": key.encode() for key in keys}
    assert all(info.version and info == storage.info(url) for url, info in found.items())
    with pytest.raises(cp.MissingFileError):
        list_files(storage, f"{store.root}/od")
