"""Tell passing storage failures from lasting ones, and wait out the first kind.

s3fs and botocore retry only some failures, and fsspec's HTTP client none, so their loops are
switched off and this one serves every protocol.
"""

import errno
import math
import random
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import NamedTuple, TypeVar

from clippipes.errors import ClipPipesError, MissingFileError, StorageError, is_disk_full, warn
from clippipes.process import pause
from clippipes.stats import Stats
from clippipes.storage.urls import is_http, is_local, is_s3

T = TypeVar("T")

RETRY_SECONDS = 300.0
UNPROVEN_SECONDS = 3.0
"""The patience with a server that has never answered, where a wrong address or key is the likelier cause."""
LOCAL_SECONDS = 15.0
FIRST_DELAY_SECONDS = 0.05
LONGEST_DELAY_SECONDS = 4.0
FIRST_NOTICE_SECONDS, NOTICE_SECONDS = 5.0, 30.0

_BUSY_CODES = (
    *("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded"),
    *("RequestThrottled", "TooManyRequestsException", "BandwidthLimitExceeded"),
)
# The answer to a HEAD has no body, so there an expired token is a bare 400.
_EXPIRED_CODES = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidToken", "400")
_NO_CREDENTIALS = (
    "NoCredentialsError",
    "PartialCredentialsError",
    "CredentialRetrievalError",
    "ProfileNotFound",
)

answered: set[str] = set()
"""The servers that have answered this process, or its parent or workers."""

_jitter = random.SystemRandom()
_last_notice = -math.inf


class Server(NamedTuple):
    key: str
    retry_seconds: float
    reconnect: Callable[[], None]
    """Drops the connection, so that the next request looks its credentials up again."""


class NotTheFile(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the server sent a web page in place of the file, as it does during maintenance")


def with_retries(url: str, request: Callable[[], T], stats: Stats, server: Server | None = None) -> T:
    """Run `request`, with exponential backoff while it fails in a way that may pass."""
    began, delay, attempts = time.monotonic(), FIRST_DELAY_SECONDS, 0
    while True:
        pause()
        stats["requests"] += 1
        attempts += 1
        try:
            result = request()
        except (ClipPipesError, CancelledError):
            raise
        except Exception as error:
            waited = time.monotonic() - began
            # Raised from None, since the original may quote a signed URL.
            if (failure := _verdict(url, error, server, waited, attempts)) is not None:
                raise failure from None
            _give_notice(url, error, waited)
        else:
            if server is not None:
                answered.add(server.key)
            return result
        stats["retries"] += 1
        pause(delay * _jitter.uniform(0.5, 1.0))
        delay = min(2 * delay, LONGEST_DELAY_SECONDS)


def http_answer(error: BaseException | None) -> tuple[int | None, str]:
    """The HTTP status and S3 error code behind `error`, where a server answered."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code", "")
        # aiohttp's, Azure's, Hugging Face's, and gcsfs's, whose `code` means other things elsewhere.
        statuses = [getattr(error, "status", None), getattr(error, "status_code", None)]
        statuses += [
            getattr(response, "status_code", None),
            type(error).__name__ == "HttpError" and getattr(error, "code", None),
        ]
        for status in statuses:
            if isinstance(status, int) and 100 <= status < 600:
                return status, ""
        if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs keeps no status.
            return 403, ""
        error = error.__cause__  # Not __context__, which may be a failure that the caller is handling.
    return None, ""


def _verdict(
    url: str, error: Exception, server: Server | None, waited: float, attempts: int
) -> StorageError | None:
    """The error to raise now, or None to try again."""
    (status, code), kind = http_answer(error), type(error).__name__
    is_proven = server is not None and server.key in answered
    is_busy = status in (408, 429) or (status or 0) >= 500 or code in _BUSY_CODES
    # Credentials that have worked may be in mid-rotation. At the start, one renewal is all that can help.
    may_renew = code in _EXPIRED_CODES or (
        is_proven and (kind in _NO_CREDENTIALS or code == "InvalidAccessKeyId")
    )
    if not is_busy and not may_renew and (failure := _lasting(url, error)) is not None:
        if server is not None and isinstance(failure, MissingFileError):
            answered.add(server.key)
        return failure
    if server is None:
        patience = LOCAL_SECONDS
    else:
        patience = min(server.retry_seconds, math.inf if is_proven or is_busy else UNPROVEN_SECONDS)
        if may_renew or not (is_s3(url) or is_http(url)):
            server.reconnect()
    if waited < patience:
        return None
    advice = _access_advice(url) if may_renew else "check the network, the endpoint and the server's health"
    longer = ", or wait longer with storage_options={'retry_seconds': ...}" if is_proven or is_busy else ""
    return StorageError(
        f"{url}: still failing after {waited:.0f} s and {attempts} attempts ({_describe(error)}); "
        f"{advice}{longer}"
    )


def _lasting(url: str, error: Exception) -> StorageError | None:
    """The error to raise at once, or None where another attempt may succeed."""
    status, code = http_answer(error)
    # fsspec's HTTP client reports an unreachable server as a missing file, with the truth as the cause.
    cause, kind = error.__cause__ or error if is_http(url) else error, type(error).__name__
    if code == "NoSuchBucket":
        bucket = "/".join(url.split("/")[:3])
        return StorageError(f"{bucket}: no such bucket; check its name, the endpoint and the region")
    refuses_login = kind == "error_perm" and str(error).startswith("530")  # FTP's.
    if status in (401, 403) or isinstance(error, PermissionError) or kind in _NO_CREDENTIALS or refuses_login:
        return StorageError(f"{url}: access denied ({code or status or kind}); {_access_advice(url)}")
    if status == 404 or isinstance(cause, FileNotFoundError | NotADirectoryError):
        return MissingFileError(f"{url}: no such file; check the path")
    if is_disk_full(error):
        return StorageError(f"{url}: the disk is full; free some room, and run it again")
    if is_local(url):
        passing = getattr(error, "errno", None) in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
    else:
        mistake = isinstance(error, TypeError | ValueError | NotImplementedError | IsADirectoryError)
        passing = (status or 0) < 300 and not mistake and "Validation" not in kind and kind != "error_perm"
    return None if passing else StorageError(f"{url}: {_describe(error)}")


def _give_notice(url: str, error: Exception, waited: float) -> None:
    """One warning at a time for the whole process, however many requests are waiting."""
    global _last_notice
    if waited >= FIRST_NOTICE_SECONDS and (now := time.monotonic()) - _last_notice >= NOTICE_SECONDS:
        _last_notice = now
        warn(
            f"waiting for storage, and still trying: {url} has failed for {waited:.0f} s ({_describe(error)})"
        )


def _access_advice(url: str) -> str:
    if is_local(url):
        return "check the permissions"
    if is_http(url):
        return "check the URL's password or token, which may have expired, and the headers in storage_options"
    if not is_s3(url):
        return "check the credentials, in storage_options or the environment, and their permissions"
    return (
        "check the credentials (storage_options, or AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
        "AWS_PROFILE) and their permissions; a public bucket needs storage_options={'anon': True}"
    )


def _describe(error: BaseException) -> str:
    error = error.__cause__ or error
    return f"{type(error).__name__}: {error}"
