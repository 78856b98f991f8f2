import errno
import os

import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from clippipes.errors import MissingFileError, StorageError, UsageError
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.patterns import list_pattern
from clippipes.storage.store import Storage
from tests.storage.web import web_server

ODD_NAMES = [
    "a/b/deep.MP4",
    "hurling (sport)/v [1].mp4",
    "it's #1 & more/100%.mp4",
    "crème/a+b=c?.mp4",
    "top%20level*.mp4",
    "x/12:30.mp4",
]


def test_odd_names_are_listed_in_order_and_read_literally(place):
    for name in [*ODD_NAMES, ".DS_Store", "a/._deep.MP4", "__MACOSX/a/v.mp4", ".git/v.mp4"]:
        place.put(name, name.encode())
    files = list_files(place.storage, place.root)
    assert list(files) == sorted(ODD_NAMES)
    for name, info in files.items():
        url = urls.join(place.root, name)
        assert place.storage.read_all(url) == name.encode()
        assert info.size is None if urls.is_http(url) else info == place.storage.info(url)


def test_a_sibling_with_the_same_prefix_is_left_out(place):
    place.put("train/a.mp4", b"a")
    place.put("train_2/b.mp4", b"b")
    assert list(list_files(place.storage, f"{place.root}/train")) == ["a.mp4"]


def test_a_missing_folder_is_named(place):
    with pytest.raises(MissingFileError, match="absent"):
        list_files(place.storage, f"{place.root}/absent")


def test_a_whole_bucket_is_listed_without_its_folder_markers(s3):
    s3.upload(b"", "a/")
    s3.upload(b"v", "a/v.mp4")
    assert list(list_files(Storage(s3.storage_options), s3.bucket)) == ["a/v.mp4"]


@pytest.mark.usefixtures("quick_retries")
def test_each_page_of_a_long_listing_is_retried_alone(s3):
    names = [f"{n % 7}/{n:04d}.mp4" for n in range(1100)]
    for name in names:
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(s3.bucket.removeprefix("s3://"), name, b"")
    s3.fail_next(1, "500", after=1)
    s3.fail_next(1, "short")
    assert list(list_files(Storage(s3.storage_options), s3.bucket)) == sorted(names)
    assert s3.requests == 4

    s3.fail_next(1, "403", after=1)
    with pytest.raises(StorageError, match="access denied"):
        list_files(Storage(s3.storage_options), s3.bucket)


def test_links_are_followed_and_loops_end(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/v.mp4").write_bytes(b"12345")
    root = tmp_path / "root"
    root.mkdir()
    links = {
        "a": "../store",
        "b": "../store",
        "v.mp4": "../store/v.mp4",
        "up": ".",
        "x.mp4": "gone",
        "y": "y",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    sizes = {name: info.size for name, info in list_files(Storage(), str(root)).items()}
    assert sizes == {"a/v.mp4": 5, "b/v.mp4": 5, "v.mp4": 5, "x.mp4": None, "y": None}


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("place", ["local", "faulty"], indirect=True)
def test_a_folder_that_fails_to_list_is_never_passed_over(place, monkeypatch):
    place.put("good/a.mp4", b"a")
    place.put("bad/b.mp4", b"b")
    failures = [OSError(errno.EIO, "I/O error")]
    scandir = os.scandir

    def failing(path):
        if failures and str(path).endswith("/bad"):
            raise failures.pop()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    assert list(list_files(place.storage, place.root)) == ["bad/b.mp4", "good/a.mp4"]
    failures.append(PermissionError(errno.EACCES, "denied"))
    with pytest.raises(StorageError, match="access denied"):
        list_files(place.storage, place.root)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("place", ["http"], indirect=True)
def test_a_web_folder_that_fails_to_list_is_never_passed_over(place):
    names = [f"{n}/v.mp4" for n in range(8)]
    for name in names:
        place.put(name, b"v")
    place.faults.fail_fraction(0.4)
    assert list(list_files(place.storage, place.root)) == names
    place.faults.reset()
    place.faults.fail_next(1, "403", after=3)
    with pytest.raises(StorageError, match="access denied"):
        list_files(place.storage, place.root)


def test_only_links_into_a_web_folder_are_files(tmp_path):
    (tmp_path / "data").mkdir()
    links = ["?C=N;O=D", "./", "../", "/", "#top", "/other/x.mp4", "./a.mp4", "/data/b.mp4", "c&amp;d's.mp4"]
    (tmp_path / "data/index.html").write_text("".join(f'<a href="{link}">x</a>' for link in links))
    with web_server(tmp_path) as web:
        assert list(list_files(Storage(), f"{web.url}/data?token=1")) == ["a.mp4", "b.mp4", "c&d's.mp4"]
        assert [request.path for request in web.log] == ["/data/?token=1"]


@pytest.mark.parametrize(
    "pattern", ["s-{0..999999999}.tar", "{0..1999}/{0..1999}.tar", "{a,b}" * 21, "{{1,2}..999999999}.tar"]
)
def test_braces_that_spell_out_too_many_names_are_refused(tmp_path, pattern):
    with pytest.raises(UsageError, match="more than 2,000,000 names"):
        list_pattern(Storage(), f"{tmp_path}/{pattern}")


def test_long_braces_stop_at_the_first_missing_file(tmp_path):
    for name in ("a08", "a09", "a10", "b08", "b09", "b10", "c"):
        (tmp_path / name).touch()
    assert list(list_pattern(Storage(), f"{tmp_path}/{{{{a,b}}{{09..10}},c}}")[1]) == [
        "a09",
        "a10",
        "b09",
        "b10",
        "c",
    ]
    with pytest.raises(MissingFileError, match="/a11: no such file"):
        list_pattern(Storage(), f"{tmp_path}/a{{08..1999999}}")
