import os

import pytest

from clippipes.masking import redact
from clippipes.storage import urls


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("file:///a/b/", "/a/b"),
        ("/a/../b [1]", "/b [1]"),
        ("a", os.path.abspath("a")),
        ("~/a", os.path.expanduser("~/a")),
        ("s3://bucket/a/", "s3://bucket/a"),
        ("memory://", "memory://"),
    ],
)
def test_normalize(source, expected):
    assert urls.normalize(source) == expected


@pytest.mark.parametrize(
    ("root", "name", "expected"),
    [
        ("/", "a", "/a"),
        ("/root", "file:///b", "/b"),
        ("/root", "s3://bucket/b", "s3://bucket/b"),
        ("s3://bucket", "a #1.mp4", "s3://bucket/a #1.mp4"),
        ("https://host/d", "a #1.mp4", "https://host/d/a%20%231.mp4"),
        ("https://host/d?sig=x", "a.mp4", "https://host/d/a.mp4?sig=x"),
    ],
)
def test_join(root, name, expected):
    assert urls.join(root, name) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@host/a", "at https://host/a"),
        ("https://token@host/a", "https://host/a"),
        ("https://host/a?X-Amz-Credential=x&v=2&sig=y", "https://host/a?X-Amz-Credential=***&v=***&sig=***"),
        ("https://host/a b.mp4?hdnts=exp=1~acl=/*~hmac=f0: gone", "https://host/a b.mp4?hdnts=***: gone"),
        ("('https://host/a?c2VjcmV0', 'http://b/c?c2Vjcg==')", "('https://host/a?***', 'http://b/c?***')"),
        ("s3://bucket/a.mp4?versionId=7", "s3://bucket/a.mp4?versionId=7"),
        ("s3://bucket/part-?/why?.mp4", "s3://bucket/part-?/why?.mp4"),
        ("s3://bucket/a: did you mean 'b'?", "s3://bucket/a: did you mean 'b'?"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("s3://bucket/me@home/a:b.mp4", "s3://bucket/me@home/a:b.mp4"),
        ("/data/a?key=b.mp4", "/data/a?key=b.mp4"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected
