import socket
import traceback

import aiohttp
import pytest

from clippipes.errors import MissingFileError, StorageError
from clippipes.stats import Stats
from clippipes.storage import retry
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage

pytestmark = pytest.mark.usefixtures("quick_retries")
remote = pytest.mark.parametrize("place", ["s3", "http", "faulty"], indirect=True)

DATA = bytes(range(256)) * 40


def uses(storage, root):
    url = f"{root}/a.bin"
    yield lambda: storage.read(url, 10, 5000, Stats()) == DATA[10:5000]
    yield lambda: storage.read_all(url) == DATA
    if not root.startswith("faulty"):
        yield lambda: storage.info(url).size == len(DATA)
        yield lambda: list(list_files(storage, root)) == ["a.bin"]


@remote
@pytest.mark.parametrize("fault", ["500", "503", "reset", "short"])
def test_a_passing_failure_is_retried(place, fault):
    place.put("a.bin", DATA)
    for use in uses(place.storage, place.root):
        place.faults.reset()
        place.faults.fail_next(2, fault)
        assert use()
        assert [request.fault for request in place.faults.log[:3]] == [fault, fault, None]


@remote
def test_a_stalled_request_times_out_and_is_retried(place):
    place.put("a.bin", DATA)
    impatient = {
        "s3": {"config_kwargs": {"read_timeout": 0.3}},
        "http": {"client_kwargs": {"timeout": aiohttp.ClientTimeout(sock_read=0.3)}},
    }.get(place.root.partition(":")[0], {})
    Storage(place.options | impatient).info(f"{place.root}/a.bin")  # Connecting is not what is tested.
    place.faults.stall_seconds = 600 if impatient else 0
    place.faults.fail_next(1, "stall")
    stats = Stats()
    assert Storage(place.options | impatient).read(f"{place.root}/a.bin", 0, 99, stats) == DATA[:99]
    assert stats["retries"] >= 1


@remote
@pytest.mark.parametrize("fault", ["500", "reset"])
def test_a_lasting_outage_is_never_a_missing_file(place, fault, monkeypatch):
    monkeypatch.setattr(retry, "RETRY_SECONDS", 0.05)
    place.put("a.bin", DATA)
    place.faults.fail_fraction(1, [fault])
    for use in uses(place.storage, place.root):
        with pytest.raises(StorageError, match=r"still failing after \d s") as caught:
            use()
        assert not isinstance(caught.value, MissingFileError)


def test_an_outage_met_while_handling_a_missing_file_is_still_retried(s3):
    url, storage = s3.upload(DATA), Storage(s3.storage_options)
    try:
        storage.read(url + "-absent", 0, 9, Stats())
    except MissingFileError:
        s3.fail_next(1, "short")
        data = storage.read(url, 0, 9, Stats())
    assert data == DATA[:9]


def test_only_our_loop_retries_and_its_pauses_grow(s3, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "pause", lambda seconds=0: seconds and pauses.append(seconds))
    monkeypatch.setattr(retry, "LONGEST_DELAY_SECONDS", 1)
    s3.fail_next(9, "500")
    assert (
        Storage(s3.storage_options | {"retry_seconds": 60}).read(s3.upload(DATA), 0, 9, Stats()) == DATA[:9]
    )
    assert s3.requests == 10 == len(pauses) + 1
    assert pauses == sorted(pauses) and pauses[-1] > 100 * pauses[0]


def test_a_write_is_retried(s3):
    storage = Storage(s3.storage_options)
    for fault in ("500", "reset"):
        s3.fail_next(1, fault)
    storage.write(f"{s3.bucket}/a", DATA)
    assert storage.read_all(f"{s3.bucket}/a") == DATA


@remote
def test_denied_access_fails_at_once_with_advice(place):
    place.put("a.bin", DATA)
    for use in uses(place.storage, place.root):
        place.faults.reset()
        place.faults.fail_fraction(1, ["403"])
        with pytest.raises(StorageError, match=r"access denied.*check the.*storage_options") as caught:
            use()
        assert not isinstance(caught.value, MissingFileError)
        assert place.faults.requests <= 2  # A refused HEAD is followed by a GET.


def test_a_missing_bucket_fails_at_once_with_advice(s3):
    for use in uses(Storage(s3.storage_options), "s3://no-such-bucket/data"):
        s3.reset()
        with pytest.raises(StorageError, match="no such bucket; check its name") as caught:
            use()
        assert not isinstance(caught.value, MissingFileError)
        assert s3.requests <= 2


@pytest.mark.parametrize("profile", [None, "nonesuch"])
def test_absent_credentials_fail_at_once_with_advice(s3, monkeypatch, profile):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    stats = Stats()
    with pytest.raises(StorageError, match=r"AWS_PROFILE.*'anon': True"):
        Storage({"endpoint_url": s3.url, "profile": profile}).read(s3.upload(DATA), 0, 9, stats)
    assert stats["retries"] == 0


def test_an_unreachable_server_is_not_a_missing_file():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match="check the network"):
            Storage().exists(f"http://127.0.0.1:{closed.getsockname()[1]}/a.mp4")


@pytest.mark.parametrize("place", ["http"], indirect=True)
@pytest.mark.parametrize("fault", [None, "403", "500", "reset"])
def test_errors_hold_no_credentials(place, fault):
    secret = "hunter" + "2"
    url = place.root.replace("://", f"://me:{secret}@") + f"/a.mp4?X-Amz-Signature={secret}&token={secret}"
    if fault:
        place.faults.fail_fraction(1, [fault])
    for use in (place.storage.info, lambda url: place.storage.read(url, 0, 9, Stats())):
        with pytest.raises(StorageError, match=r"data/a\.mp4") as caught:
            use(url)
        assert secret not in "".join(traceback.format_exception(caught.value))
