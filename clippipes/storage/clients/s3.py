"""S3, through s3fs's own session."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from clippipes.storage.clients.generic import Client
from clippipes.storage.retry import NotTheFile, http_answer
from clippipes.storage.versions import UNKNOWN, Answer, FileInfo, remote_info
from clippipes.storage.waiting import on_loop, read_body

# An access point's ARN stands for a bucket, and has slashes of its own.
_BUCKET_AND_KEY = re.compile(
    r"(arn:[^/]*?(?::outpost[/:][^/:]+[/:]\w+|:accesspoint)[/:][^/]+|[^/]*)/?(.*)", re.S
)


class S3Client(Client):
    def __init__(self, url: str, options: dict[str, Any], timeout: float) -> None:
        ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64, "read_timeout": timeout}
        config: dict[str, Any] = ours | (options.get("config_kwargs") or {})
        super().__init__(url, options | {"config_kwargs": config}, max(timeout, config["read_timeout"]))
        self.fs.retries = 1
        from clippipes.storage.clients.s3_gets import Gets  # botocore takes a while to import.

        self._gets = Gets(self.fs)

    def info(self, url: str) -> FileInfo:
        place = split_url(url)
        if not place["Key"]:
            self.list_page(url, "", MaxKeys=1)
            return FileInfo(0, None, True)
        try:
            found = self._ask("head_object", **place)
        except OSError as error:
            if http_answer(error)[0] not in (403, 404):
                raise
            with suppress(PermissionError):
                if self._is_folder(url):
                    return FileInfo(0, None, True)
                self._check_absence(url, error)
            raise
        if not found.get("ETag") and "html" in found.get("ContentType", ""):
            raise NotTheFile
        with suppress(PermissionError):
            if not found["ContentLength"] and self._is_folder(url):  # Some tools mark a folder so.
                return FileInfo(0, None, True)
        return remote_info({**found, "size": found["ContentLength"]})

    def read(self, url: str, start: int, end: int | None, expected: FileInfo, may_be_page: bool) -> Answer:
        try:
            return on_loop(self.fs.loop, self._get(url, start, end))
        except OSError as error:
            if http_answer(error)[0] == 416:  # The range begins past the end of the file.
                return Answer(b"", UNKNOWN)
            self._check_absence(url, error)
            raise

    def list_page(self, url: str, prefix: str, **query: Any) -> dict[str, Any]:
        page = self._ask("list_objects_v2", Bucket=split_url(url)["Bucket"], Prefix=prefix, **query)
        if "IsTruncated" not in page:
            raise NotTheFile
        return page

    async def _get(self, url: str, start: int, end: int | None) -> Answer:
        place, byte_range = split_url(url), None if end is None else f"bytes={start}-{end - 1}"
        async with asyncio.timeout(2 * self.timeout):
            found = await self._gets.get(place, byte_range)
        pieces: list[bytes] = []
        try:
            await read_body(found["read"], pieces.append, self.timeout)
        finally:
            found["Body"].close()
        data, total = b"".join(pieces), found.get("ContentRange", "").rpartition("/")[2]
        if not found.get("ETag") and not total and data.lstrip().startswith(b"<"):
            raise NotTheFile
        size = int(total) if total.isdecimal() else None if total else len(data)
        return Answer(
            data if total else data[start:end], remote_info({"ETag": found.get("ETag"), "size": size})
        )

    def _ask(self, method: str, **query: Any) -> dict[str, Any]:
        return dict(
            on_loop(self.fs.loop, self.fs._call_s3(method, **query, **self.fs.req_kw), 4 * self.timeout)
        )

    def _first_key(self, url: str, prefix: str) -> str | None:
        page = self.list_page(url, prefix, MaxKeys=1)
        while not page.get("Contents") and page["IsTruncated"]:  # A page of deleted keys is empty.
            page = self.list_page(url, prefix, ContinuationToken=page["NextContinuationToken"])
        return str(page["Contents"][0]["Key"]) if page.get("Contents") else None

    def _is_folder(self, url: str) -> bool:
        return self._first_key(url, split_url(url)["Key"] + "/") is not None

    def _check_absence(self, url: str, error: OSError) -> None:
        """Where a policy lets us list only a prefix, a missing key gets a 403. A listing can tell."""
        key = split_url(url)["Key"]
        with suppress(PermissionError):
            if http_answer(error)[0] == 403 and self._first_key(url, key) != key:
                raise FileNotFoundError(url) from None


def split_url(url: str) -> dict[str, str]:
    """The `Bucket`, `Key` and any `VersionId` that S3's requests take."""
    path, _, version = url.partition("://")[2].partition("?versionId=")
    bucket, key = _BUCKET_AND_KEY.findall(path)[0]
    return {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
