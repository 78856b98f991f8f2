"""S3, through s3fs's own session."""

import asyncio
from typing import Any

from clippipes.storage.clients.generic import Client
from clippipes.storage.retry import NotTheFile, http_answer
from clippipes.storage.versions import UNKNOWN, Answer, FileInfo, remote_info
from clippipes.storage.waiting import on_loop, read_body


class S3Client(Client):
    def __init__(self, url: str, options: dict[str, Any], timeout: float) -> None:
        ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64, "read_timeout": timeout}
        config: dict[str, Any] = ours | (options.get("config_kwargs") or {})
        super().__init__(url, options | {"config_kwargs": config}, max(timeout, config["read_timeout"]))
        self.fs.retries = 1

    def info(self, url: str) -> FileInfo:
        place = _place(url)
        if not place["Key"]:
            self.list_page(url, "", MaxKeys=1)
            return FileInfo(0, None, True)
        try:
            found = self._ask("head_object", **place)
        except OSError as error:
            if http_answer(error)[0] not in (403, 404):
                raise
            if self._first_key(url, place["Key"] + "/", error) is not None:
                return FileInfo(0, None, True)
            self._check_absence(url, error)
            raise
        if not found.get("ETag") and "html" in found.get("ContentType", ""):
            raise NotTheFile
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
        page = self._ask("list_objects_v2", Bucket=_place(url)["Bucket"], Prefix=prefix, **query)
        if "IsTruncated" not in page:
            raise NotTheFile
        return page

    async def _get(self, url: str, start: int, end: int | None) -> Answer:
        asked = _place(url) | ({} if end is None else {"Range": f"bytes={start}-{end - 1}"})
        found = await asyncio.wait_for(
            self.fs._call_s3("get_object", **asked, **self.fs.req_kw), 2 * self.timeout
        )
        pieces: list[bytes] = []
        try:
            await read_body(found["Body"].read, pieces.append, self.timeout)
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

    def _first_key(self, url: str, prefix: str, otherwise: OSError) -> str | None:
        try:
            contents = self.list_page(url, prefix, MaxKeys=1).get("Contents")
        except PermissionError:
            raise otherwise from otherwise.__cause__
        return str(contents[0]["Key"]) if contents else None

    def _check_absence(self, url: str, error: OSError) -> None:
        """Where a policy lets us list only a prefix, a missing key gets a 403. A listing can tell."""
        key = _place(url)["Key"]
        if http_answer(error)[0] == 403 and self._first_key(url, key, error) != key:
            raise FileNotFoundError(url) from None


def _place(url: str) -> dict[str, str]:
    path, _, version = url.partition("://")[2].partition("?versionId=")
    bucket, _, key = path.partition("/")
    return {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
