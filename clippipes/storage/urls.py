"""URLs as plain strings. A local file is an absolute path; anything else has a scheme."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from clippipes.errors import UsageError, check_type

StrPath = str | os.PathLike[str]
Source = StrPath | Iterable[StrPath | tuple[StrPath, Any]]
"""A path, URL or pattern, or several of them, each with or without a label."""

_CHAINED = re.compile(r"\w+::(?:\w+::)*[\w+]+://|[\w+]+://[^?]*::(?:\w+::)*[\w+]+://|(?:zip|tar)://.*::")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def scheme(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_local(url: str) -> bool:
    return url.startswith("/") or scheme(url) == "file"


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def is_s3(url: str) -> bool:
    return scheme(url) in ("s3", "s3a")


def is_absolute(name: str) -> bool:
    return name.startswith("/") or _SCHEME.match(name) is not None


def as_relative(name: str) -> str:
    """A name below a folder, spelled so that `join` cannot take it for a path or URL of its own.

    Under `train`, the key `train//cat/1.mp4` is `.//cat/1.mp4`, and not the local file `/cat/1.mp4`.
    """
    return f"./{name}" if is_absolute(name) else name


def parts(name: str) -> list[str]:
    """A relative name's folders, and then its file. A doubled slash makes no folder."""
    return [part for part in name.split("/") if part not in ("", ".")]


def normalize(source: StrPath) -> str:
    """The form that the rest of the package expects: absolute, with no `file://` or trailing slash."""
    check_type("path", source, str | os.PathLike, "a path or URL")
    url = os.fspath(source)
    if "::" in url and _CHAINED.match(url):
        raise UsageError(
            f"{url}: chained URLs, such as simplecache::s3://, are not supported; name the file itself, with "
            "cache= to keep it on a local disk. Tar and HDF5 archives are read as they are"
        )
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    return url if url.endswith("://") or (is_http(url) and "?" in url) else url.rstrip("/")


def join(root: str, name: str) -> str:
    """The URL of `name`, which is either absolute or relative to the folder `root`."""
    if is_absolute(name):
        return name.removeprefix("file://")
    if name.startswith("./") and is_absolute(name[2:]):  # See `as_relative`.
        name = name[2:]
    if is_http(root):
        folder, mark, query = root.partition("?")  # The query may hold the token for the whole folder.
        return f"{folder.removesuffix('/')}/{quote(name)}{mark}{query}"
    return f"{root.removesuffix('/')}/{name}"


def without_query(url: str) -> str:
    """`url` without a web address's query, which may hold a signature, or an S3 object's version."""
    if "?" not in url:
        return url
    return url.partition("?")[0] if is_http(url) else url.partition("?versionId=")[0] if is_s3(url) else url


def parent(url: str) -> str:
    return without_query(url).rpartition("/")[0] or "/"
