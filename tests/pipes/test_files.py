"""`list_files`, and the bytes that `read_ranges` adds."""

import io
import os
import shutil
import tarfile
import zipfile
from dataclasses import replace

import pytest

import clippipes as cp
from clippipes.testing import check_pipe
from tests.loader.tools import resumed, state_after

pytestmark = pytest.mark.filterwarnings("ignore:cannot read")


def content(name):
    return f"{name}.".encode() * 50 * int(name[0] != "0")


def write_tar(path, names):
    with tarfile.open(path, "w") as tar:
        for name in names:
            info = tarfile.TarInfo(name)
            info.size = len(content(name))
            tar.addfile(info, io.BytesIO(content(name)))


@pytest.fixture
def root(tmp_path):
    """0.npy to 11.npy: in a tar, in a zip, and loose."""
    (root := tmp_path / "all").mkdir()
    write_tar(root / "a.tar", ["1.npy", "0.npy", "1.txt", "2.npy", "3.npy", "._3.npy"])
    with zipfile.ZipFile(root / "b.zip", "w") as archive:
        for number in range(4, 8):
            archive.writestr(f"x/{number}.npy", content(f"{number}.npy"), zipfile.ZIP_DEFLATED * (number % 2))
    for name in ("8.npy", "9.npy", "10.npy", "11.npy"):
        (root / f"c{name:>06}").write_bytes(content(name))
    return root


def numbers(files):
    files = list(files)
    found = [int(file.path.rpartition("/")[2].strip("c.npy")) for file in files]
    assert [file.data for file in files] == [content(f"{number}.npy") for number in found]
    return found


def test_loose_files_and_members_come_by_name(root):
    assert numbers(cp.list_files(root, pattern="*.npy").read_ranges()) == list(range(12))
    assert [file.path[-11:] for file in cp.list_files(root / "*.tar")][1:3] == ["a.tar/1.npy", "a.tar/1.txt"]
    assert numbers(cp.list_files([root / "c08.npy", root / "b.zip"]).read_ranges()) == [8, 4, 5, 6, 7]


def test_a_name_that_a_tar_repeats_is_another_file(tmp_path):
    write_tar(tmp_path / "a.tar", ["1.npy", "1.npy", "1~2.npy"])
    assert [file.path.rpartition("/")[2] for file in cp.list_files(tmp_path)] == [
        "1.npy",
        "1~2.npy",
        "1~3.npy",
    ]


def test_a_tar_that_would_lose_members_is_refused(root):
    for content, cause in [(2 * (root / "a.tar").read_bytes(), "tar -A"), (bytes(50_000), "zeros")]:
        (root / "a.tar").write_bytes(content)
        with pytest.raises(cp.DatasetError, match=cause):
            cp.list_files(root / "a.tar")


def test_a_checkpoint_tells_shards_with_the_same_names_apart(root, tmp_path):
    state = state_after(cp.list_files(root / "b.zip"), 1)
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for number in range(4, 8):
            archive.writestr(f"x/{number}.npy", content("9.npy"))
    with pytest.raises(cp.CheckpointError):
        resumed(cp.list_files(tmp_path / "b.zip"), state)


def shuffled(source, **options):
    return cp.list_files(source, pattern="*.npy", **options).shuffle_epochs().batch(2).shard()


def test_the_contract(root):
    check_pipe(lambda: shuffled(root).read_ranges())


def test_from_a_bucket_with_workers_a_cache_and_a_resume(root, s3, tmp_path):
    state, truth = state_after(shuffled(root), 2), [numbers(batch) for batch in shuffled(root).read_ranges()]
    pipe = shuffled(s3.upload(root, "all"), storage_options=s3.storage_options, cache=tmp_path / "cache")
    for is_cached in (False, True):
        s3.reset_counts()
        assert list(resumed(pipe.read_ranges().map(numbers), state, num_workers=2)) == truth[2:]
        assert (s3.requests == 0) == is_cached


def test_bad_files(root):
    files = cp.list_files(root, pattern="*.npy").filter(lambda file: file.index > 3)
    files = files.map(lambda file: replace(file, label=file.index % 2))
    (root / "c08.npy").unlink()
    files = files.filter(lambda file: file.index > 7)
    with pytest.raises(cp.MissingFileError):
        list(files.read_ranges())
    assert numbers(files.read_ranges(on_error="skip")) == [9, 10, 11]
    marked = files.read_ranges(on_error="mark")
    assert [(file.valid, file.failed, file.data) for file in marked if not file.data] == [(False, True, None)]
    assert [failure.cause for failure in marked.failures] == ["no such file"]
    replaced = list(files.read_ranges(on_error="replace"))
    assert numbers(replaced) == [10, 9, 10, 11] and (replaced[0].valid, replaced[0].failed) == (True, True)
    with pytest.raises(cp.UsageError, match="take"):
        list(files.read_ranges(on_error="replace").take(2))
    with pytest.raises(cp.DatasetError, match="max_failures=0"):
        list(files.read_ranges(on_error="mark", max_failures=0))


def test_a_member_that_fails_its_checksum_is_a_bad_file(root):
    data = bytearray((root / "b.zip").read_bytes())
    data[data.index(b"x/5.npy") + 9] ^= 0xFF
    data[data.index(b"x/6.npy") + 9] ^= 1
    (root / "b.zip").write_bytes(data)
    assert numbers(cp.list_files(root / "b.zip").read_ranges(on_error="skip")) == [4, 7]


@pytest.mark.parametrize("remote", [False, True])
def test_a_changed_loose_file_is_read_afresh_and_a_changed_archive_is_refused(root, s3, remote):
    def listed(name):
        return cp.list_files(
            f"{s3.bucket}/all/{name}" if remote else root / name, storage_options=s3.storage_options
        )

    s3.upload(root, "all")
    loose, members = listed("c08.npy"), listed("a.tar")
    (root / "c08.npy").write_bytes(b"new" * 500)
    write_tar(root / "new", ["2.npy", "0.npy", "1.txt", "1.npy", "3.npy", "._3.npy"])
    shutil.copystat(root / "a.tar", root / "new")
    os.replace(root / "new", root / "a.tar")
    s3.upload(root, "all")
    assert loose.read_ranges()[0].data == b"new" * 500
    with pytest.raises(cp.DatasetError, match="has changed"):
        list(members.read_ranges(on_error="mark"))


def test_listings_mix(root):
    pipes = [cp.list_files(root / name, pattern="*.npy") for name in ("a.tar", "b.zip")]
    files = list(cp.mix(pipes, {0: [1, 0], 4: [0, 1]}).read_ranges())
    assert sorted(numbers(files)) == list(range(8)) == sorted(file.index for file in files)
    assert [file.dataset_index for file in files] == [0] * 4 + [1] * 4


def test_mistakes_are_named(root, dataset):
    (root / "d.tar.gz").touch()
    for make, cause in [
        (lambda: cp.list_files(root), "compressed tar"),
        (lambda: cp.list_files(root / "*.tar", pattern="*.pt"), "check pattern="),
        (lambda: cp.list_files(root / "*.pt"), "no files there"),
        (lambda: cp.list_files([]), "not a source"),
        (lambda: cp.list_videos(dataset).read_ranges(on_error="mark"), "decode_clips"),
    ]:
        with pytest.raises(cp.ClipPipesError, match=cause):
            make()
