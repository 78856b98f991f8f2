"""The habits of real object stores, played by local servers."""

import json
import logging
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import fsspec
import pyarrow.fs
import pytest
import s3fs

import clippipes as cp
from clippipes.cli import main
from clippipes.stats import Stats
from clippipes.storage.clients.hdfs import HdfsClient
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from tests.jobs.tools import evaluation, labelled, seen
from tests.loader.tools import shown, train
from tests.storage.tools import server

SECRET = "hunter" + "2"


@pytest.mark.filterwarnings("ignore:cannot read")
def test_a_policy_for_one_prefix_can_list_and_read(s3, dataset, monkeypatch):
    root, admit = s3.upload(dataset, "train"), s3._admit
    keys = {f"train/{path.relative_to(dataset)}" for path in dataset.rglob("*.mp4")}

    def by_policy(method, path, byte_range):
        address = urlsplit(path)
        listed = parse_qs(address.query).get("prefix", [""])[0].startswith("train/")
        return admit(method, path, byte_range) if listed or address.path.split("/", 2)[-1] in keys else "403"

    monkeypatch.setattr(s3, "_admit", by_policy)
    pipe = train(root, storage_options=s3.storage_options)
    keys.remove("train/class_000/video_000000.mp4")
    s3._client.delete_object(Bucket=s3.bucket[5:], Key="train/class_000/video_000000.mp4")
    assert {n for batch in pipe for n in shown(batch)} == set(range(1, 12))
    assert [failure.cause for failure in pipe.failures] == ["no such file"]
    with pytest.raises(cp.StorageError, match="access denied"):
        cp.list_videos(f"{s3.bucket}/val", storage_options=s3.storage_options)


@pytest.mark.parametrize(
    "arn",
    [
        "arn:aws:s3:us-east-1:123456789012:accesspoint/videos",
        "arn:aws:s3::123456789012:accesspoint/mfzwi23gnjvgw.mrap",
        "arn:aws:s3-outposts:us-east-1:123456789012:outpost/op-01/accesspoint/videos",
    ],
)
def test_an_access_point_is_the_bucket_and_a_page_may_be_empty(s3, dataset, monkeypatch, arn):
    s3.upload(dataset / "class_001", "accesspoint/class_001")
    call = s3fs.S3FileSystem._call_s3

    async def through_access_point(fs, method, *args, Bucket, **query):
        assert Bucket == arn
        if method == "list_objects_v2" and query.pop("ContinuationToken", None) is None:
            return {"IsTruncated": True, "NextContinuationToken": "past the deleted keys"}
        return await call(fs, method, *args, Bucket=s3.bucket[5:], **query)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", through_access_point)
    options = s3.storage_options | {"retry_seconds": 0}
    assert seen(evaluation(f"s3://{arn}/accesspoint", storage_options=options)) == [
        (n, 0) for n in (4, 5, 6, 7)
    ]
    assert len(cp.list_videos(f"s3://{arn}", storage_options=options, split="accesspoint")) == 4


def test_an_empty_object_does_not_hide_the_folder_of_its_name(s3, dataset):
    root, storage = s3.upload(dataset, "train"), Storage(s3.storage_options)
    for key in ("train", "train/class_000", "train/empty"):
        s3.upload(b"", key)
    assert seen(evaluation(root, storage_options=s3.storage_options)) == labelled()
    assert [name for name in list_files(storage, root) if "/" not in name] == ["empty"]
    assert not storage.info(f"{root}/empty").is_folder


def test_hdfs_is_read_by_range_and_never_after_a_fork(dataset, monkeypatch):
    """fsspec's HDFS class, over Arrow's local filesystem in place of libhdfs."""
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", lambda **_: pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(HdfsClient, "java_pid", None)
    pipe = evaluation(f"hdfs://{dataset}", storage_options={"retry_seconds": 0})
    assert seen(pipe) == labelled()
    with pytest.raises(cp.UsageError, match="multiprocessing_context='spawn'"):
        list(cp.Loader(pipe, num_workers=1, multiprocessing_context="fork"))


def test_ftp_takes_its_host_and_account_from_the_url(dataset):
    from pyftpdlib import authorizers, handlers, servers

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    accounts = authorizers.DummyAuthorizer()
    accounts.add_user("me", SECRET, str(dataset.parent))
    ftp = servers.FTPServer(
        ("127.0.0.1", 0), type("Handler", (handlers.FTPHandler,), {"authorizer": accounts})
    )
    ftp.handler.auth_failed_timeout, done = 0, threading.Event()

    def serve():
        while not done.is_set():
            ftp.serve_forever(0.02, blocking=False, handle_exit=False)

    (thread := threading.Thread(target=serve)).start()
    try:
        url = f"ftp://me:{SECRET}@127.0.0.1:{ftp.address[1]}/{dataset.name}"
        batches = list(train(url))
        assert sorted(n for batch in batches for n in shown(batch)) == list(range(12))
        assert SECRET not in batches[0]["path"][0]
        with pytest.raises(cp.StorageError, match="access denied"):
            cp.list_videos(url.replace(SECRET, "wrong"))
    finally:
        done.set()
        thread.join()
        ftp.close_all()


@pytest.mark.parametrize(
    "url", ["simplecache::s3://bucket/a", "zip://a.mp4::s3://bucket/a.zip", "zip://*::a.zip"]
)
def test_a_chained_url_is_refused_by_name(url, tmp_path):
    (tmp_path / "rows.csv").write_text(f"path,label\n{url}/a.mp4,1\n")
    for use in (cp.list_videos, cp.probe, lambda _: cp.list_videos(tmp_path / "rows.csv")):
        with pytest.raises(cp.UsageError, match="chained URLs"):
            use(url)


@pytest.mark.parametrize(
    "error",
    [
        type("HttpResponseError", (Exception,), {"status_code": 403})(),
        type("HfHubHTTPError", (OSError,), {"response": SimpleNamespace(status_code=403)})(),
        type("HttpError", (Exception,), {"code": 403})(),
        OSError("Forbidden: b/bucket/o"),
    ],
    ids=["Azure", "Hugging Face", "GCS", "gcsfs"],
)
def test_a_403_fails_at_once_from_any_service(error):
    def refuse(*_, **__):
        raise error

    closed = type("Closed", (fsspec.AbstractFileSystem,), {"cat_file": refuse})
    fsspec.register_implementation(scheme := f"closed{id(error)}", closed)
    with pytest.raises(cp.StorageError, match=r"access denied \(403\)"):
        Storage().read(f"{scheme}://bucket/a", 0, 9, stats := Stats())
    assert stats["requests"] == 1


def test_http_obeys_the_proxy_variables(monkeypatch):
    with server(lambda _: (404, {}, b"")) as direct, server(lambda h: (200, {}, h.path.encode())) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert Storage().read_all(f"{direct}/a") == f"{direct}/a".encode()


def test_masked_urls_stay_different_files_and_tell_no_secret(tmp_path, capsys):
    with server(lambda _: (404, {}, b"")) as address:
        rows = [f"{address}/get?key={n}&hdnts={SECRET}&md5={SECRET}&code={SECRET},a" for n in range(30)]
        (tmp_path / "rows.csv").write_text("\n".join(["path,label", *rows]))
        pipe = train(tmp_path / "rows.csv", on_error="mark")
        with (
            pytest.warns(cp.ClipPipesWarning) as caught,
            pytest.raises(cp.DatasetError, match="21 videos") as error,
        ):
            list(pipe)
        assert main(["check", str(tmp_path / "rows.csv"), "--json", "--num-workers", "0"]) == 1
        report = cp.build_index(tmp_path / "rows.csv", tmp_path / "index", num_workers=0)
    printed = capsys.readouterr().out
    assert len(json.loads(printed)["unreadable"]) == len(report.unreadable) == 30
    assert (
        SECRET not in f"{[str(w.message) for w in caught]} {error.value} {pipe.failures} {printed} {report}"
    )


def test_an_index_tells_apart_files_that_differ_only_in_a_key(dataset, tmp_path):
    videos = sorted(dataset.rglob("*.mp4"))
    with server(lambda h: (200, {}, videos[int(h.path.partition("key=")[2])].read_bytes())) as address:
        urls = [f"{address}/get.mp4?key={n}" for n in range(4)]
        cp.build_index(urls, tmp_path / "index", num_workers=0)
        indexed = cp.list_videos(urls, index=tmp_path / "index")
        assert len({video.index_row for video in indexed}) == 4


def test_a_names_control_characters_never_reach_the_terminal(tmp_path):
    (tmp_path / "\x1b[2J\nx.mp4").write_bytes(b"no video")
    with pytest.warns(cp.ClipPipesWarning) as caught:
        list(train(tmp_path, batch_size=1, on_error="mark"))
    assert str(caught[0].message).isprintable() and "\\x1b[2J\\nx.mp4: not a video" in str(caught[0].message)
    with pytest.raises(cp.VideoError, match=r"\\x1b"):
        list(train(tmp_path, batch_size=1, on_error="raise"))
