"""Outages are waited out, a loop can always be left, and a wrong address fails soon."""

import os
import pickle
import signal
import socket
import threading
import time

import pytest

import clippipes as cp
from clippipes.stats import Stats
from clippipes.storage import retry
from clippipes.storage.store import Storage
from tests.loader.tools import summary, train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

DATA = bytes(range(256)) * 400


@pytest.fixture
def clock(monkeypatch):
    """Pauses take no time, and are added up here."""
    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setattr(retry, "pause", lambda seconds=0: setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(retry, "_last_notice", -1e9)
    return clock


@pytest.mark.parametrize(("options", "seconds"), [({}, 300), ({"retry_seconds": "70"}, 70)])
def test_patience_goes_by_time_with_a_notice_now_and_then(s3, clock, options, seconds):
    s3.fail_fraction(1, ["500"])
    with (
        pytest.warns(cp.ClipPipesWarning, match="waiting for storage") as notices,
        pytest.raises(cp.StorageError, match="retry_seconds"),
    ):
        Storage(s3.storage_options | options).read(s3.upload(DATA), 0, 9, Stats())
    assert seconds <= clock.now <= seconds + 4 and seconds / 40 <= len(notices) <= seconds / 30 + 1


@pytest.mark.filterwarnings("ignore:waiting for storage")
def test_only_a_server_that_has_answered_is_waited_for(s3, clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = s3.storage_options | {"endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        with pytest.raises(cp.StorageError, match="the endpoint"):
            cp.list_videos(s3.bucket + "/train", storage_options=wrong)
    assert clock.now < 8
    storage, url = Storage(s3.storage_options), s3.upload(DATA)
    storage.info(url)
    s3.fail_next(25, "reset")
    assert storage.read(url, 0, 9, Stats()) == DATA[:9] and clock.now > 10


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("fault", ["throttle", "expired", "page"])
@pytest.mark.parametrize("listed", [True, False])
def test_s3s_other_failures_change_no_batch(s3, dataset, fault, listed):
    root = s3.upload(dataset)
    source = (
        root if listed else [f"{root}/{path.relative_to(dataset)}" for path in sorted(dataset.rglob("*.mp4"))]
    )
    pipe = train(source, storage_options=s3.storage_options | {"retry_seconds": 60}, threads=1)
    first = pipe[0]
    s3.fail_next(8, fault)
    batches = summary(pipe)
    assert batches[0] == summary([first])[0] and not pipe.failures
    assert [batch["video"] for batch in batches] == [batch["video"] for batch in summary(train(dataset))]


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("place", ["http", "http-no-ranges"], indirect=True)
def test_a_maintenance_page_is_a_storage_failure_and_a_page_saved_as_a_video_is_a_bad_file(place, dataset):
    place.put("good.mp4", next(dataset.rglob("*.mp4")).read_bytes())
    place.put("bad.mp4", b"<!DOCTYPE html><html>Sign in</html>")
    pipe = train([f"{place.root}/{name}.mp4" for name in ("good", "bad")], on_error="mark")
    place.faults.fail_fraction(1, ["page"])
    with pytest.raises(cp.StorageError, match="a web page in place of the file"):
        list(pipe)
    place.faults.reset()
    place.faults.fail_next(6, "page")
    with pytest.warns(cp.ClipPipesWarning, match="bad.mp4"):
        list(pipe)
    assert [failure.path for failure in pipe.failures] == [f"{place.root}/bad.mp4"]


@pytest.mark.usefixtures("quick_retries")
def test_expired_credentials_are_looked_up_again(s3, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    file.write_text("[default]\naws_access_key_id=old\naws_secret_access_key=testing\n")
    storage, url = Storage({"endpoint_url": s3.url, "retry_seconds": 60}), s3.upload(DATA)
    storage.info(url)
    renewed = file.read_text().replace("old", "new")
    file.unlink()  # For a moment there are none at all.
    threading.Timer(0.5, file.write_text, [renewed]).start()
    s3.fail_next(1, "expired")
    assert storage.read(url, 0, 9, Stats()) == DATA[:9]
    assert storage.request(url, lambda client: client.fs._s3._request_signer._credentials.access_key) == "new"


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("fault", ["stall", "trickle"])
@pytest.mark.parametrize("place", ["s3", "http", "faulty"], indirect=True)
def test_a_request_has_a_deadline(place, fault, monkeypatch):
    place.put("a.bin", DATA)
    place.faults.fail_next(1, fault)
    storage, stats = Storage(place.options | {"timeout_seconds": 0.3, "retry_seconds": 60}), Stats()
    monkeypatch.setattr(retry, "UNPROVEN_SECONDS", 60)
    assert storage.read(f"{place.root}/a.bin", 0, 999, stats) == DATA[:999]
    assert stats["retries"] >= 1


@pytest.mark.parametrize("how", ["break", "Ctrl-C"])
@pytest.mark.parametrize(("fault", "workers"), [("stall", 0), ("trickle", 0), ("503", 0), ("stall", 2)])
@pytest.mark.usefixtures("no_earlier_threads")
def test_a_loop_is_left_while_requests_hang(s3, dataset, fault, workers, how):
    """The requests would hang for an hour, which the suite's own time limit would catch."""
    options = s3.storage_options | {"timeout_seconds": 3600, "retry_seconds": 3600}
    clips = cp.list_videos(s3.upload(dataset), storage_options=options).sample_clips(cp.RandomClips(2))
    s3.stall_seconds = 3600
    s3.fail_next(10_000, fault)
    local = cp.list_videos(dataset).sample_clips(cp.RandomClips(2))
    pipe = cp.concat([local, clips]).read_ranges(concurrency=4).decode_clips(threads=1)
    loader = cp.Loader(pipe, num_workers=workers)
    s3.reset_counts()

    def interrupt():
        while not s3.requests:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    if how == "break":
        for _ in loader:
            time.sleep(0.3)
            if s3.requests:
                break
    else:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    assert loader.state_dict()["position"] <= 12
    for thread in threading.enumerate():  # One that Ctrl-C caught as it started ends by itself.
        if thread.name.startswith("clippipes"):
            thread.join(10)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("clippipes")]


def test_a_listing_that_is_sent_to_a_new_process_vouches_for_its_server(s3, monkeypatch):
    storage = Storage(s3.storage_options)
    monkeypatch.setattr(retry, "answered", set())
    storage.info(s3.upload(b"data", "file"))
    proven, sent = set(retry.answered), pickle.dumps(storage)
    retry.answered.clear()
    pickle.loads(sent)
    assert retry.answered == proven != set()
