"""`hf://`, through huggingface_hub's own client, against a mock of the Hub's API."""

import hashlib
import json
import pickle
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import clippipes as cp
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.testing import read_stamps, write_lerobot
from tests.jobs.tools import contents, evaluation, labelled, seen, write_tar
from tests.storage.tools import server

pytestmark = pytest.mark.filterwarnings("ignore:scanning archives")

ROOT = "hf://datasets/me/set"


class Hub:
    """One repository, whose commits are dicts from path to bytes."""

    def __init__(self):
        self.commits, self.api_calls, self.bytes_sent, self.tells_commits = {}, 0, 0, True

    def push(self, files):
        self.head = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[self.head] = files
        return self.head

    def answer(self, handler):
        pattern = r"(/api)?/datasets/me/set(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        api, action, revision, path = re.fullmatch(pattern, urlsplit(handler.path).path).groups()
        commit, path = self.head if revision in (None, "main") else revision, unquote(path or "")
        files = self.commits[commit]
        self.api_calls += bool(api)
        if action == "resolve":
            start, end = map(int, handler.headers.get("Range", f"bytes=0-{1 << 40}")[6:].split("-"))
            self.bytes_sent += len(data := files[path][start : end + 1])
            return 206 if "Range" in handler.headers else 200, {}, data
        found = {"id": "me/set", "sha": commit if self.tells_commits else None}
        if action == "tree" and not (found := self._entries(files, path and f"{path}/")):
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {"Content-Type": "application/json"}, json.dumps(found).encode()

    def _entries(self, files, prefix):
        names = {prefix + name[len(prefix) :].partition("/")[0] for name in files if name.startswith(prefix)}
        return [
            {"type": "file", "path": n, "size": len(files[n]), "oid": hashlib.sha1(files[n]).hexdigest()}
            if n in files
            else {"type": "directory", "path": n, "oid": "0" * 40}
            for n in sorted(names)
        ]


@pytest.fixture
def hub(monkeypatch, loopback_only):
    from huggingface_hub import HfFileSystem, constants

    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    hub = Hub()
    with server(hub.answer) as endpoint:
        hub.options = {"endpoint": endpoint, "token": False}
        yield hub
    HfFileSystem.clear_instance_cache()


@pytest.fixture
def archives(dataset, tmp_path):
    """Two tars of one size and layout, in which videos 0 and 4 and their labels have changed places."""
    videos = [path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))]

    def archive(numbers):
        files = {f"{at}.mp4": videos[n].ljust(20_000, b"\0") for at, n in enumerate(numbers)}
        files |= {f"{at}.cls": b"%d" % (n // 4) for at, n in enumerate(numbers)}
        return {"data/a.tar": write_tar(tmp_path / "a.tar", files).read_bytes()}

    return archive([0, 4]), archive([4, 0])


def test_only_the_range_is_sent_and_it_is_cached_across_commits(hub, tmp_path):
    data = bytes(range(256)) * 30_000
    for cache, total in (None, 100_000), (tmp_path, 100_000 + (256 << 10)), (tmp_path, 100_000 + (256 << 10)):
        hub.push({"a.mp4": data})
        reader = Reader.at(Storage(hub.options, cache), Location(f"{ROOT}/a.mp4"))
        assert (reader.read(5, 100_005), hub.bytes_sent) == (data[5:100_005], total)


def test_a_listing_keeps_its_commit_and_the_next_sees_the_new_one(hub, archives, tmp_path):
    first = hub.push(archives[0])
    cp.build_index(ROOT, index := tmp_path / "index", storage_options=hub.options, num_workers=0)
    pipe = evaluation(ROOT, storage_options=hub.options)
    saved = pickle.dumps(next(iter(cp.list_videos(ROOT, storage_options=hub.options))))
    hub.push(archives[1])
    assert seen(pipe) == [(0, 0), (4, 1)]
    assert next(iter(pipe))["path"][0] == f"{ROOT}/data/a.tar/0.mp4"
    video = pickle.loads(saved)
    assert video.origin.storage.read_all(video.location.url) == archives[0]["data/a.tar"]
    assert seen(evaluation(ROOT, storage_options=hub.options)) == [(4, 1), (0, 0)]
    with pytest.raises(cp.DatasetError, match="changed since it was indexed"):
        list(evaluation(ROOT, index=index, storage_options=hub.options))
    assert seen(evaluation(f"{ROOT}@{first}", index=index, storage_options=hub.options)) == [(0, 0), (4, 1)]


def test_a_changed_archive_is_noticed_where_there_is_no_commit(hub, archives):
    hub.tells_commits = False
    hub.push(archives[0])
    pipe = evaluation(ROOT, storage_options=hub.options)
    hub.push(archives[1])
    with pytest.raises(cp.DatasetError, match="changed since it was listed"):
        list(pipe)


@pytest.mark.parametrize("source", ["folder", "manifest"])
def test_workers_make_no_api_calls(hub, dataset, tmp_path, source):
    from huggingface_hub import HfFileSystem

    hub.push(files := dict(sorted(contents(dataset).items())))
    (manifest := tmp_path / "list.txt").write_text("".join(f"{ROOT}/{name} {name[8]}\n" for name in files))
    pipe = evaluation(ROOT if source == "folder" else manifest, storage_options=hub.options)
    pickled = pickle.dumps(next(iter(cp.list_videos(ROOT, storage_options=hub.options))).origin.storage)
    hub.push({})
    hub.api_calls = 0
    assert seen(cp.Loader(pipe, num_workers=2, multiprocessing_context="fork")) == labelled()
    HfFileSystem.clear_instance_cache()  # As in a spawned worker.
    name = "class_002/video_000008.mp4"
    assert pickle.loads(pickled).changed(None, tmp_path).read_all(f"{ROOT}/{name}") == files[name]
    assert hub.api_calls == 0


def test_a_lerobot_dataset_streams_from_one_commit_with_no_api_calls(hub, tmp_path):
    hub.push(contents(Path(write_lerobot(tmp_path, lengths=[4, 4]))))
    pipe = cp.recipes.lerobot(ROOT, batch_size=8, storage_options=hub.options, on_error="raise")
    hub.push({})
    hub.api_calls = 0
    [batch] = pipe
    assert read_stamps(batch["observation.images.top"])[1].tolist() == batch["frame_index"].tolist()
    assert hub.api_calls == 0
