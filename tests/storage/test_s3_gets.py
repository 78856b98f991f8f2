"""The GETs that skip botocore are the ones that it would have sent."""

import datetime
import time
from types import SimpleNamespace

import pytest
from aiobotocore.credentials import AioCredentials
from aiobotocore.httpsession import AIOHTTPSession

import clippipes as cp
from clippipes.stats import Stats
from clippipes.storage.store import Storage

KEYS = ["a", "b c/é+%41=&~#.mp4", "d//e"]


@pytest.fixture
def sent(monkeypatch):
    """The URL and headers of each GET."""
    requests, send = [], AIOHTTPSession.send

    async def noting(session, request):
        headers = {k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()}
        requests.extend([(request.url, headers)] * (request.method == "GET"))
        return await send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", noting)
    return requests


def stored(s3, **options):
    for key in KEYS:
        Storage(s3.storage_options).write(f"{s3.bucket}/{key}", f"..{key}".encode())
    return Storage(s3.storage_options | options)


@pytest.mark.parametrize("options", [{}, {"requester_pays": True, "token": "session"}])
def test_address_headers_and_signature_are_botocores(s3, sent, monkeypatch, options):
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now)
    clock = SimpleNamespace(strftime=time.strftime, gmtime=now.timetuple)
    monkeypatch.setattr("clippipes.storage.clients.s3_gets.time", clock)
    options = options | {"config_kwargs": {"response_checksum_validation": "when_required"}}
    direct = stored(s3, **options)
    direct.read(f"{s3.bucket}/a", 0, 1, Stats())
    for number, key in enumerate(KEYS):
        fresh = Storage(s3.storage_options | options | {"retry_seconds": 1 + number})
        for storage in (fresh, direct):
            assert storage.read(f"{s3.bucket}/{key}", 2, 99, Stats()) == key.encode()
        (their_url, theirs), (url, ours) = sent[-2:]
        assert theirs.pop("amz-sdk-invocation-id") and theirs.pop("amz-sdk-request")
        assert (url, ours | {"user-agent": ""}) == (their_url, theirs | {"user-agent": ""})


def test_renewed_credentials_are_used(s3, sent, monkeypatch):
    storage = stored(s3)
    storage.read(f"{s3.bucket}/a", 0, 1, Stats())
    renewed = AioCredentials("renewed", "secret").get_frozen_credentials
    monkeypatch.setattr(AioCredentials, "get_frozen_credentials", lambda _: renewed())
    storage.read(f"{s3.bucket}/a", 0, 1, Stats())
    assert "Credential=renewed/" in sent[-1][1]["authorization"] and "amz-sdk-request" not in sent[-1][1]


def test_errors_are_the_same_and_cost_one_request(s3, quick_retries):
    storage, stats = stored(s3), Stats()
    storage.read(f"{s3.bucket}/a", 0, 1, Stats())
    s3.reset_counts()
    assert storage.read(f"{s3.bucket}/a", 50, 60, stats) == b""
    with pytest.raises(cp.MissingFileError):
        storage.read(f"{s3.bucket}/nothing", 0, 1, stats)
    for fault in ("503", "throttle", "page", "reset", "short"):
        s3.fail_next(1, fault)
        assert storage.read(f"{s3.bucket}/a", 0, 3, stats) == b"..a"
    assert s3.requests == 2 + 2 * 5
    s3.fail_next(2, "403")
    with pytest.raises(cp.StorageError, match="access denied"):
        storage.read(f"{s3.bucket}/a", 0, 1, stats)
