"""URLs as plain strings. A local file is an absolute path; anything else has a scheme."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

StrPath = str | os.PathLike[str]
Source = StrPath | Iterable[StrPath | tuple[StrPath, Any]]
"""A path, URL or pattern, or several of them, each with or without a label."""

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_USER = re.compile(r"(?:(?<=://)[^/\s@]*:|(?<=http://)|(?<=https://))[^/\s?]*@")
_SECRET = re.compile(
    r"([?&][\w.-]*(?:sig|token|key|secret|credential|password|auth)[\w.-]*=)[^&\s'\"]+", re.I
)


def scheme(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_local(url: str) -> bool:
    return scheme(url) == "file"


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def is_s3(url: str) -> bool:
    return scheme(url) in ("s3", "s3a")


def is_absolute(name: str) -> bool:
    return name.startswith("/") or _SCHEME.match(name) is not None


def normalize(source: StrPath) -> str:
    """The form that the rest of the package expects: absolute, with no `file://` or trailing slash."""
    url = os.fspath(source)
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    return url if url.endswith("://") or (is_http(url) and "?" in url) else url.rstrip("/")


def join(root: str, name: str) -> str:
    """The URL of `name`, which is either absolute or relative to the folder `root`."""
    if is_absolute(name):
        return name.removeprefix("file://")
    if is_http(root):
        folder, mark, query = root.partition("?")  # The query may hold the token for the whole folder.
        return f"{folder.removesuffix('/')}/{quote(name)}{mark}{query}"
    return f"{root.removesuffix('/')}/{name}"


def without_query(url: str) -> str:
    """`url` without a web address's query, which may hold a signature."""
    return url.partition("?")[0] if "?" in url and is_http(url) else url


def parent(url: str) -> str:
    return without_query(url).rpartition("/")[0] or "/"


def redact(text: str) -> str:
    """`text` without the passwords, tokens and signatures of any URL in it."""
    return _SECRET.sub(r"\1***", _USER.sub("", text)) if "://" in text else text
