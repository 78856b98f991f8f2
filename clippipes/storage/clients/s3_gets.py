"""Ranged GETs that skip botocore's validation, endpoint rules and parsing, which are most of its CPU time.

A bucket's first GET goes through s3fs, and shows the address, headers and region that its options lead to.
Later ones repeat that for other keys, with the same client's credentials, signer and connections.
"""

import re
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import quote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from botocore.parsers import create_parser
from s3fs.errors import translate_boto_error

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]*/\d{8}/([^/]*)/s3/aws4_request,")
_PER_REQUEST = re.compile(
    "range|authorization|amz-sdk-.*|x-amz-(date|content-sha256|security-token|checksum-mode)", re.I
)
_WRONG_ROUTE = ("AuthorizationHeaderMalformed", "SignatureDoesNotMatch", "IllegalLocationConstraintException")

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
        if requests and found.get("ETag") and (route := _Route.of(client, requests[-1], place["Key"])):
            self._routes[place["Bucket"]] = route
        return {**found, "read": found["Body"].read}


def _note(request: Any, **_: Any) -> None:
    _sent.get([]).append(request)


def _escaped(key: str) -> str:
    return quote(key, safe="/~")


class _Route(NamedTuple):
    client: Any
    prefix: str
    headers: dict[str, str]
    region: str | None
    """None for unsigned requests."""

    @classmethod
    def of(cls, client: Any, request: Any, key: str) -> "_Route | None":
        """That of a request that succeeded. None for any but plain SigV4, as with S3 Express."""
        headers = {
            name: own.decode() if isinstance(own, bytes) else own for name, own in request.headers.items()
        }
        signature = headers.get("Authorization")
        scope = _SCOPE.match(signature or "")
        if (signature and not scope) or "?" in request.url or not request.url.endswith(f"/{_escaped(key)}"):
            return None
        fixed = {name: value for name, value in headers.items() if not _PER_REQUEST.fullmatch(name)}
        return cls(client, request.url.removesuffix(_escaped(key)), fixed, scope[1] if scope else None)

    async def get(self, key: str, byte_range: str) -> Any:
        """The response, with its body unread."""
        headers = self.headers | {"Range": byte_range}
        request = AWSRequest("GET", self.prefix + _escaped(key), headers, stream_output=True)
        if self.region is not None:
            credentials = await self.client._request_signer._credentials.get_frozen_credentials()
            S3SigV4Auth(credentials, "s3", self.region).add_auth(request)
        return await self.client._endpoint.http_session.send(request.prepare())
