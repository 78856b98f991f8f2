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
    """The S3 server that `local_s3` yields.

    It is a `FaultyProxy`, so it counts, delays and fails requests. `upload` and `new_bucket` bypass that.

    Attributes:
        bucket: The URL of the newest bucket, as `s3://name`.
    """

    bucket: str

    def __init__(self, upstream: str, client: Any) -> None:
        super().__init__(upstream)
        self._client = client
        self.new_bucket()

    @property
    def storage_options(self) -> dict[str, Any]:
        """The `storage_options` that connect to this server."""
        return {
            "endpoint_url": self.url,
            "key": _KEY,
            "secret": _SECRET,
            "client_kwargs": {"region_name": _REGION},
        }

    @property
    def environment(self) -> dict[str, str]:
        """The AWS environment variables that connect to this server, instead of `storage_options`."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_DEFAULT_REGION": _REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self) -> str:
        """Create an empty bucket, which becomes `bucket`, and return its URL."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self._client.create_bucket(Bucket=name)
        self.bucket = f"s3://{name}"
        return self.bucket

    def upload(self, source: StrPath | bytes, key: str | None = None) -> str:
        """Upload to `bucket`, without counting the requests.

        Args:
            source: Bytes, or the path of a local file or folder.
            key: The key to store it under. None uses the file's or folder's name, or "file" for bytes.

        Returns:
            The URL of the uploaded object or folder.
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
    """Run an S3 server on 127.0.0.1, with one empty bucket, inside a `with` block.

    The server is moto, which the `testing` extra installs. In a test suite, wrap the block in a fixture.

    Yields:
        A `LocalS3`.

    Raises:
        UsageError: moto is not installed.

    Example:
        >>> from clippipes.testing import local_s3
        >>> with local_s3() as s3:
        ...     len(cp.list_videos(s3.upload("videos"), storage_options=s3.storage_options))
        12
    """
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
