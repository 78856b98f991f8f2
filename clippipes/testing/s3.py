"""An S3 server for tests: moto, in this process, behind a `FaultyProxy`."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from clippipes.errors import UsageError
from clippipes.storage.urls import StrPath
from clippipes.testing.proxy import FaultyProxy, serving

_KEY, _SECRET, _REGION = "testing", "not-a-real-secret", "us-east-1"


class LocalS3(FaultyProxy):
    """What `local_s3` yields: the proxy's counters and switches, and helpers that go around the proxy."""

    bucket: str
    """The URL of the newest bucket, `s3://name`."""

    def __init__(self, upstream: str, client: Any) -> None:
        super().__init__(upstream)
        self._client = client
        self.new_bucket()

    @property
    def storage_options(self) -> dict[str, Any]:
        """The options that reach this server."""
        return {
            "endpoint_url": self.url,
            "key": _KEY,
            "secret": _SECRET,
            "client_kwargs": {"region_name": _REGION},
        }

    @property
    def environment(self) -> dict[str, str]:
        """The AWS variables that reach this server, in place of `storage_options`."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_DEFAULT_REGION": _REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self) -> str:
        """Make an empty bucket, which becomes `bucket`, and return its URL."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self._client.create_bucket(Bucket=name)
        self.bucket = f"s3://{name}"
        return self.bucket

    def upload(self, source: StrPath | bytes, key: str | None = None) -> str:
        """Put something in `bucket`, uncounted, and return its URL.

        Args:
            source: Bytes, a file or a whole folder.
            key: By default, the name of the file or folder.
        """
        key = key or ("file" if isinstance(source, bytes) else Path(source).name)
        if isinstance(source, bytes):
            self._client.put_object(Bucket=self.bucket.removeprefix("s3://"), Key=key, Body=source)
        elif Path(source).is_dir():
            for child in Path(source).iterdir():
                self.upload(child, f"{key}/{child.name}")
        else:
            self.upload(Path(source).read_bytes(), key)
        return f"{self.bucket}/{key}"


@contextmanager
def local_s3() -> Iterator[LocalS3]:
    """Run an S3 server on 127.0.0.1, with one empty bucket, for the length of a `with` block."""
    try:
        import botocore.session
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import WSGIRequestHandler, make_server
    except ImportError:
        raise UsageError("local_s3 needs moto: install clippipes' testing extra, or moto[server]") from None

    quiet = type("Quiet", (WSGIRequestHandler,), {"log": lambda *_: None, "disable_nagle_algorithm": True})
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True, request_handler=quiet)
    upstream = f"http://127.0.0.1:{server.port}"
    client = botocore.session.Session().create_client(
        "s3", _REGION, endpoint_url=upstream, aws_access_key_id=_KEY, aws_secret_access_key=_SECRET
    )
    with serving(server), closing(client), LocalS3(upstream, client) as s3:
        yield s3
