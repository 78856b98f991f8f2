"""Ranged GETs that skip botocore's validation, endpoint rules, signer and parser: most of its CPU time.

A bucket's first GET goes through s3fs, and shows the address, headers and region that its options lead to.
Later ones repeat that for other keys, with the same client's credentials and connections.
"""

import hmac
import re
import time
from contextvars import ContextVar
from hashlib import sha256
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import quote

from botocore.exceptions import ClientError
from botocore.parsers import create_parser
from s3fs.errors import translate_boto_error
from yarl import URL

_SIGNATURE = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([^/]*)/s3/aws4_request, SignedHeaders=([^,]*)"
)
_PER_REQUEST = re.compile("range|authorization|amz-sdk-.*|x-amz-(date|security-token|checksum-mode)")
_WRONG_ROUTE = (
    *("AuthorizationHeaderMalformed", "IllegalLocationConstraintException"),
    *("SignatureDoesNotMatch", "RequestTimeTooSkewed"),
)

_sent: ContextVar[list[Any]] = ContextVar("sent")
"""Collects the requests that botocore sends for this task, redirected ones too."""


class Gets:
    def __init__(self, filesystem: Any) -> None:
        self._fs = filesystem
        self._routes: dict[str, _Route] = {}

    async def get(self, place: dict[str, str], byte_range: str | None) -> dict[str, Any]:
        """Its `ETag`, its `ContentRange`, and its unread `Body`, with a function to `read` that."""
        route = self._routes.get(place["Bucket"])
        if route is None or byte_range is None or "VersionId" in place:
            return await self._by_s3fs(place, byte_range)
        response = await route.get(place["Key"], byte_range)
        status, headers, body = response.status_code, response.headers, response.raw
        if status in (200, 206):
            told = {"ETag": headers.get("etag"), "ContentRange": headers.get("content-range", "")}
            return told | {"Body": body, "read": body.content.read}
        answer = {"status_code": status, "headers": headers, "body": await response.content}
        if status >= 400:
            error = create_parser("rest-xml").parse(answer, None)
            if error["Error"].get("Code") not in _WRONG_ROUTE:
                raise translate_boto_error(ClientError(error, "GetObject"))
        self._routes.pop(place["Bucket"], None)
        return await self._by_s3fs(place, byte_range)

    async def _by_s3fs(self, place: dict[str, str], byte_range: str | None) -> dict[str, Any]:
        await self._fs.set_session()
        client = await self._fs.get_s3(place["Bucket"])
        client.meta.events.register("before-send.s3.GetObject", _note, unique_id="clippipes")
        requests: list[Any] = []
        _sent.set(requests)
        asked = place | ({"Range": byte_range} if byte_range else {})
        found = await self._fs._call_s3("get_object", **asked, **self._fs.req_kw)
        if requests and found.get("ETag") and (route := await _Route.of(client, requests[-1], place["Key"])):
            self._routes[place["Bucket"]] = route
        return {**found, "read": found["Body"].read}


def _note(request: Any, **_: Any) -> None:
    _sent.get([]).append(request)


def _escaped(key: str) -> str:
    return quote(key, safe="/~")


class _Route(NamedTuple):
    client: Any
    origin: str
    host: str
    folder: str
    """The path before a key."""
    headers: dict[str, str]
    region: str | None = None
    """None for unsigned requests."""
    signed: frozenset[str] = frozenset()

    @classmethod
    async def of(cls, client: Any, request: Any, key: str) -> "_Route | None":
        """That of a request that succeeded. None unless we would have signed it alike, as with S3 Express."""
        headers = {
            name.lower(): v.decode() if isinstance(v, bytes) else v for name, v in request.headers.items()
        }
        url, name = URL(request.url, encoded=True), _escaped(key)
        if url.raw_query_string or url.user or not url.raw_path.endswith(f"/{name}"):
            return None
        fixed = {name: value for name, value in headers.items() if not _PER_REQUEST.fullmatch(name)}
        host, folder = str(url.host_port_subcomponent), url.raw_path.removesuffix(name)
        route = cls(client, request.url.removesuffix(url.raw_path), host, folder, fixed)
        if (theirs := headers.get("authorization")) is None:
            return route
        if (found := _SIGNATURE.match(theirs)) is None:
            return None
        route = route._replace(region=found[1], signed=frozenset(found[2].split(";")))
        return (
            route if route._signature(url.raw_path, headers, await route._credentials()) == theirs else None
        )

    async def get(self, key: str, byte_range: str) -> Any:
        """The response, with its body unread."""
        path, headers = self.folder + _escaped(key), self.headers | {"range": byte_range}
        if self.region is not None:
            credentials = await self._credentials()
            headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            headers |= {"x-amz-security-token": credentials.token} if credentials.token else {}
            headers["authorization"] = self._signature(path, headers, credentials)
        request = SimpleNamespace(
            method="GET", url=self.origin + path, headers=headers, body=None, stream_output=True
        )
        return await self.client._endpoint.http_session.send(request)

    async def _credentials(self) -> Any:
        return await self.client._request_signer._credentials.get_frozen_credentials()

    def _signature(self, path: str, headers: dict[str, str], credentials: Any) -> str:
        """AWS's Signature Version 4."""
        headers, date = {"host": self.host} | headers, headers.get("x-amz-date", "")
        names = sorted(
            name for name in headers if name in self.signed or name.startswith(("x-amz-", "range"))
        )
        lines, listed = (f"{name}:{headers[name]}" for name in names), ";".join(names)
        request = "\n".join(("GET", path, "", *lines, "", listed, headers.get("x-amz-content-sha256", "")))
        scope, key = f"{date[:8]}/{self.region}/s3/aws4_request", f"AWS4{credentials.secret_key}".encode()
        for part in (
            *scope.split("/"),
            f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{sha256(request.encode()).hexdigest()}",
        ):
            key = hmac.digest(key, part.encode(), "sha256")
        return (
            f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, SignedHeaders={listed}, "
            f"Signature={key.hex()}"
        )
