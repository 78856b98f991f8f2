"""Tell passing storage failures from lasting ones, and retry the first kind.

s3fs and botocore retry only some failures, and fsspec's HTTP client none, so their loops are
switched off and this one serves every protocol.
"""

import errno
import random
import time
from collections.abc import Callable
from typing import TypeVar

from clippipes.errors import ClipPipesError, MissingFileError, StorageError
from clippipes.stats import Stats
from clippipes.storage.urls import is_http, is_local, redact

T = TypeVar("T")

ATTEMPTS = 10
FIRST_DELAY_SECONDS = 0.05
LONGEST_DELAY_SECONDS = 4.0

_jitter = random.SystemRandom()


def with_retries(url: str, request: Callable[[], T], stats: Stats) -> T:
    """Run `request`, with exponential backoff while it fails in a way that may pass."""
    attempt = 0
    while True:
        stats["requests"] += 1
        try:
            return request()
        except ClipPipesError:
            raise
        except Exception as error:
            attempt += 1
            failure = _lasting(url, error)
            if failure is None and attempt == ATTEMPTS:
                failure = StorageError(
                    redact(
                        f"{url}: still failing after {ATTEMPTS} attempts ({_describe(error)}); "
                        "check the network, the endpoint and the server's health"
                    )
                )
            if failure is not None:
                raise failure from None  # The original may quote a signed URL.
        stats["retries"] += 1
        delay = min(FIRST_DELAY_SECONDS * 2 ** (attempt - 1), LONGEST_DELAY_SECONDS)
        time.sleep(delay * _jitter.uniform(0.5, 1.0))


def http_answer(error: BaseException | None) -> tuple[int | None, str]:
    """The HTTP status and S3 error code behind `error`, where a server answered."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code", "")
        if isinstance(status := getattr(error, "status", None), int):
            return status, ""
        error = error.__cause__  # Not __context__, which may be a failure that the caller is handling.
    return None, ""


def _lasting(url: str, error: Exception) -> StorageError | None:
    """The error to raise at once, or None where another attempt may succeed."""
    status, code = http_answer(error)
    if status in (408, 429) or (status or 0) >= 500 or code in ("RequestTimeout", "SlowDown"):
        return None
    # fsspec's HTTP client reports an unreachable server as a missing file, with the truth as the cause.
    cause = error.__cause__ or error if is_http(url) else error
    shown, kind = redact(url), type(error).__name__
    no_identity = kind in ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
    if code == "NoSuchBucket":
        bucket = "/".join(shown.split("/")[:3])
        return StorageError(f"{bucket}: no such bucket; check its name, the endpoint and the region")
    if status == 404 or isinstance(cause, FileNotFoundError | NotADirectoryError):
        return MissingFileError(f"{shown}: no such file; check the path")
    if status in (401, 403) or isinstance(error, PermissionError) or no_identity:
        return StorageError(f"{shown}: access denied ({code or status or kind}); {_access_advice(url)}")
    if is_local(url):
        passing = getattr(error, "errno", None) in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
    else:
        mistake = isinstance(error, TypeError | ValueError | NotImplementedError | IsADirectoryError)
        passing = (status or 0) < 300 and not mistake and "Validation" not in kind
    return None if passing else StorageError(f"{shown}: {redact(_describe(error))}")


def _access_advice(url: str) -> str:
    if is_local(url):
        return "check the permissions"
    if is_http(url):
        return "check the URL's password or token, which may have expired, and the headers in storage_options"
    return (
        "check the credentials (storage_options, or AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
        "AWS_PROFILE) and their permissions; a public bucket needs storage_options={'anon': True}"
    )


def _describe(error: BaseException) -> str:
    error = error.__cause__ or error
    return f"{type(error).__name__}: {error}"
