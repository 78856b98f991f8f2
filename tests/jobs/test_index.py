import os
import pickle
import random
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clippipes as cp
from clippipes.media.video.scan import full_table
from clippipes.media.video.stored_table import pack_table, unpack_table
from clippipes.storage.reader import Reader
from clippipes.testing import write_video
from tests.jobs.tools import evaluation, labelled, seen, write_tar

pytestmark = pytest.mark.filterwarnings("error::clippipes.ClipPipesWarning")

FIRST = "class_000/video_000000.mp4"


@pytest.fixture
def index(folder, tmp_path):
    cp.build_index(folder, tmp_path / "index.parquet", num_workers=0)
    return tmp_path / "index.parquet"


def indexed(source, index, **options):
    return [video.index_row is not None for video in cp.list_videos(source, index=index, **options)]


def padded(path, size):
    """Fill an MP4 up to `size` with a box that players pass over."""
    data = path.read_bytes()
    path.write_bytes(data + (size - len(data)).to_bytes(4) + b"free".ljust(size - len(data) - 4, b"\0"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.ts", "mpeg2video"), ("a.webm", "vp9")])
@pytest.mark.parametrize("count", [1, 30])
def test_a_stored_table_keeps_every_field(tmp_path, name, codec, count):
    write_video(tmp_path / name, codec=codec, num_frames=count + 9 * name.endswith("ts"))
    table = full_table(Reader.of((tmp_path / name).read_bytes()))
    restored = unpack_table(pack_table(table))
    for field in fields(table):
        before, after = getattr(table, field.name), getattr(restored, field.name)
        assert type(before) is type(after) and np.array_equal(before, after), field.name
        assert not isinstance(after, np.ndarray) or after.dtype == np.int64


def test_an_index_gives_the_same_clips_and_tells_no_location(folder, tmp_path):
    index = tmp_path / "out" / "index.parquet"
    report = cp.build_index(folder, index, num_workers=2)
    assert report == cp.IndexReport(videos=12, scanned=12, unreadable={}, complete=True)
    assert os.listdir(index.parent) == ["index.parquet"]
    assert all(indexed(folder, index))
    assert seen(evaluation(folder, index=index)) == labelled()
    rows = pq.read_table(index).to_pylist()
    assert {(row["num_frames"], row["width"], row["codec"]) for row in rows} == {(30, 64, "h264")}
    assert str(tmp_path) not in repr(rows)


def test_a_pickled_index_carries_no_rows(folder, index):
    video = next(iter(cp.list_videos(folder, index=index)))
    tables, row = video.origin.index, video.index_row
    assert len(pickle.dumps(tables)) < 1000
    assert pickle.loads(pickle.dumps(tables)).frame_table(row).num_frames == 30


def test_a_rerun_scans_only_what_is_new_or_changed(folder, index):
    before = index.read_bytes()
    assert cp.build_index(folder, index).scanned == 0
    assert index.read_bytes() == before
    write_video(folder / FIRST, num_frames=40)
    write_video(folder / "class_002/video_000012.mp4", video_id=12)
    os.utime(folder / "class_000/video_000001.mp4", (1, 1))
    (folder / "class_001/video_000004.mp4").unlink()
    with pytest.warns(cp.ClipPipesWarning, match="2 video.s. .* are new or have changed") as caught:
        stale = seen(evaluation(folder, index=index))
    assert len(caught) == 1
    assert cp.build_index(folder, index, num_workers=0).scanned == 2
    assert pq.read_metadata(index).num_rows == 12
    assert seen(evaluation(folder, index=index)) == stale == [*labelled()[:4], *labelled()[5:], (12, 2)]


def test_a_change_of_the_same_size_is_noticed(folder, tmp_path):
    index = tmp_path / "index.parquet"
    padded(folder / FIRST, 20_000)
    cp.build_index(folder, index, num_workers=0)
    write_video(folder / FIRST, video_id=77, num_frames=21, gop=5)
    padded(folder / FIRST, 20_000)
    with pytest.warns(cp.ClipPipesWarning, match="changed since it was indexed"):
        assert seen(evaluation(folder, index=index))[0] == (77, 0)
    assert cp.build_index(folder, index, num_workers=0).scanned == 1
    assert seen(evaluation(folder, index=index))[0] == (77, 0)


def test_a_rewritten_archive_of_the_same_size_gives_its_new_labels(dataset, tmp_path):
    video, index = (dataset / FIRST).read_bytes(), tmp_path / "index.parquet"
    tar = write_tar(tmp_path / "a.tar", {"v.mp4": video, "v.cls": b"1"})
    cp.build_index(tar, index)
    write_tar(tar, {"v.mp4": video, "v.cls": b"2"})
    os.utime(tar, (1, 1))
    assert seen(evaluation(tar, index=index)) == [(0, 2)]
    assert cp.build_index(tar, index).scanned == 0
    assert seen(evaluation(tar, index=index)) == [(0, 2)]


def test_manifests_are_checked_by_size_and_may_name_other_places(folder, dataset, tmp_path):
    manifest, index = folder / "list.txt", tmp_path / "index.parquet"
    manifest.write_text(f"{FIRST} 0\n{FIRST} 1\n{dataset}/class_001/video_000005.mp4 1\ngone.mp4 1\n")
    report = cp.build_index(manifest, index, num_workers=0)
    assert (report.videos, report.unreadable) == (3, {"gone.mp4": "no such file"})
    assert str(dataset) not in repr(pq.read_table(index).to_pylist())
    assert indexed(manifest, index) == [True, True, True, False]
    write_video(folder / FIRST, num_frames=40)
    with pytest.warns(cp.ClipPipesWarning, match="1 video"):
        assert indexed(manifest, index) == [False, False, True, False]


def test_an_index_made_from_a_manifest_still_lists_a_whole_archive(dataset, tmp_path):
    video, index = (dataset / FIRST).read_bytes(), tmp_path / "index.parquet"
    tar = write_tar(tmp_path / "a.tar", {"x/1.mp4": video, "y/2.mp4": video})
    (tmp_path / "list.txt").write_text("a.tar/y/2.mp4 0\n")
    cp.build_index(tmp_path / "list.txt", index, num_workers=0)
    assert indexed(tar, index) == [True, True]


def test_an_index_serves_the_folders_next_to_its_own(folder, index, tmp_path):
    assert all(indexed(folder / "class_001", index))
    assert all(indexed([(folder / FIRST, 0)], index))
    (tmp_path / "all").mkdir()
    folder.rename(tmp_path / "all" / "train")
    assert all(indexed(tmp_path / "all", index, split="train"))


def test_bad_files_are_recorded_and_tried_again_once_changed(folder, tmp_path):
    index, good = tmp_path / "index.parquet", (folder / FIRST).read_bytes()
    (folder / FIRST).write_bytes(bytes(len(good)))
    os.utime(folder / FIRST, (1, 1))
    report = cp.build_index(folder, index, num_workers=0)
    assert list(report.unreadable) == [FIRST] and "not a video" in report.unreadable[FIRST]
    assert str(folder) not in report.unreadable[FIRST]
    again = cp.build_index(folder, index)
    assert (again.scanned, again.unreadable) == (0, report.unreadable)
    with pytest.raises(cp.VideoError, match=f"{FIRST}: not a video"):
        list(evaluation(folder, index=index))
    (folder / FIRST).write_bytes(good)
    assert seen(evaluation(folder, index=index)) == labelled()


def test_other_files_are_neither_used_nor_overwritten(folder, index, tmp_path):
    other = tmp_path / "labels.parquet"
    pq.write_table(pa.table({"name": ["a"]}), other)
    for call in (lambda: cp.build_index(folder, other), lambda: cp.list_videos(folder, index=other)):
        with pytest.raises(cp.DatasetError, match="not a complete clippipes index"):
            call()
    assert pq.read_table(other).to_pylist() == [{"name": "a"}]
    pq.write_table(pq.read_table(index).replace_schema_metadata({"clippipes.index_version": "99"}), other)
    with pytest.raises(cp.DatasetError, match=r"version 99.*upgrade"):
        cp.list_videos(folder, index=other)
    with pytest.raises(cp.MissingFileError, match="no such index"):
        cp.list_videos(folder, index=tmp_path / "absent.parquet")
    with pytest.raises(cp.UsageError, match="is a folder"):
        cp.build_index(folder, tmp_path)


def test_a_cut_unpacked_copy_is_made_again(folder, index):
    path = next(iter(cp.list_videos(folder, index=index))).origin.index.path
    path.unlink()
    path.write_bytes(b"ARROW1")
    assert seen(evaluation(folder, index=index)) == labelled()


@pytest.mark.filterwarnings("ignore::clippipes.ClipPipesWarning")
def test_a_garbled_index_gives_our_error_or_the_right_tables(folder, index):
    def tables():
        videos = cp.list_videos(folder, index=index)
        return {
            v.path: pack_table(v.origin.index.frame_table(v.index_row))
            for v in videos
            if v.index_row is not None
        }

    whole, truth, chance, refused = index.read_bytes(), tables(), random.Random(0), 0
    for trial in range(150):
        data = bytearray(whole[: chance.randrange(len(whole))] if trial % 10 == 0 else whole)
        for _ in range(chance.choice([1, 1, 8])):
            data[chance.randrange(len(data))] ^= chance.randrange(1, 256)
        index.write_bytes(data)
        try:
            assert tables().items() <= truth.items()
        except cp.DatasetError:
            refused += 1
    assert refused > 75


def test_a_garbled_row_is_refused(folder, index):
    table, chance = pq.read_table(index), random.Random(1)
    cells = [bytearray(cell) for cell in table["frame_table"].to_pylist()]
    for cell in cells:
        cell[chance.randrange(len(cell))] ^= 1
    column = pa.array([None, b"", *map(bytes, cells[2:])], pa.binary())
    pq.write_table(table.set_column(table.num_columns - 1, "frame_table", column), index)
    for video in cp.list_videos(folder, index=index):
        with pytest.raises(cp.DatasetError, match="row"):
            video.origin.index.frame_table(video.index_row)
