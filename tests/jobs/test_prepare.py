import json
import random
import shutil
from pathlib import Path

import fsspec
import pytest

import clippipes as cp
from clippipes.testing import read_stamps
from tests.jobs.tools import contents, evaluation, labelled, seen, write_archive, write_tar

pytestmark = pytest.mark.filterwarnings("error::clippipes.ClipPipesWarning")

FORMATS = ["files", "tar", "hdf5"]
FIRST, SECOND = "class_000/video_000000.mp4", "class_001/video_000004.mp4"


def examples(source, **options):
    videos = cp.list_videos(source, **options)
    return videos.classes, [(v.label, v.labels, v.start_seconds, v.end_seconds, v.extras) for v in videos]


@pytest.mark.parametrize("format", FORMATS)
def test_the_destination_is_a_source_with_the_same_frames_and_labels(folder, tmp_path, format):
    (folder / "class_001/bad.mp4").write_bytes(b"no video")
    before, out = contents(folder), tmp_path / "out"
    report = cp.prepare(folder, out, format=format, short_side=48, shard_bytes=10_000, num_workers=2)
    assert (report.videos, report.written, list(report.unreadable)) == (13, 12, ["class_001/bad.mp4"])
    assert contents(folder) == before
    assert seen(evaluation(out)) == labelled()
    assert cp.list_videos(out).classes == ["class_000", "class_001", "class_002"]
    assert {v.origin.index.frame_table(v.index_row).height for v in cp.list_videos(out)} == {48}
    if format != "files":  # Shards carry their labels too.
        assert len(list(out.glob("shard-*"))) > 1
        assert sorted(seen(evaluation(f"{out}/shard-*"))) == labelled()


def test_copy_keeps_the_bytes_of_any_archive(dataset, tmp_path):
    cp.prepare(write_archive(tmp_path, dataset, "ragged"), tmp_path / "out", copy=True, num_workers=0)
    copies = [Path(video.path).read_bytes() for video in cp.list_videos(tmp_path / "out")]
    assert copies == [path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))]
    assert seen(evaluation(tmp_path / "out")) == labelled()


@pytest.mark.parametrize("format", ["files", "tar"])
def test_segments_several_labels_extras_and_splits_are_kept(folder, tmp_path, format):
    rows = [
        {"path": SECOND, "labels": ["b", "c"], "start": 0.2, "end": 0.7, "split": "train", "who": {"id": 3}},
        {"path": FIRST, "labels": ["a"], "start": 0.0, "end": 0.5, "split": "val", "who": {"id": 4}},
        {"path": SECOND, "labels": [], "start": 0.5, "end": 0.9, "split": "train", "who": {"id": 5}},
    ]
    source, out = folder / "rows.jsonl", folder / "out"
    source.write_text("\n".join(map(json.dumps, rows)))
    assert cp.prepare(source, out, format=format, num_workers=0).written == 2
    for options in ({}, {"split": "validation"}, {"classes": ["c", "x", "b", "a"]}):
        assert examples(out, **options) == examples(source, **options)
    for ours, theirs in zip(evaluation(out, split="all"), evaluation(source, split="all"), strict=True):
        assert ours["frame_indices"].equal(theirs["frame_indices"])


def test_classes_apply_by_name_or_by_number(dataset, tmp_path):
    cp.prepare(dataset, tmp_path / "named", copy=True, num_workers=0)
    order = ["class_002", "new", "class_000", "class_001"]
    assert examples(tmp_path / "named", classes=order) == examples(dataset, classes=order)
    with pytest.raises(cp.DatasetError, match="'class_001' is not one of"):
        cp.list_videos(tmp_path / "named", classes=order[:3])
    pairs = [(dataset / FIRST, 2), (dataset / SECOND, 0)]
    cp.prepare(pairs, tmp_path / "numbered", copy=True, num_workers=0)
    assert examples(tmp_path / "numbered", classes=order) == examples(pairs, classes=order)
    with pytest.raises(cp.DatasetError, match="past the last"):
        cp.list_videos(tmp_path / "numbered", classes=order[:2])


def test_a_split_finds_its_prepared_folder_and_annotations_relabel(dataset, tmp_path):
    cp.prepare(dataset, tmp_path / "all" / "train", format="tar", copy=True, num_workers=0)
    assert cp.list_videos(tmp_path / "all", split="train").classes == cp.list_videos(dataset).classes
    with pytest.raises(cp.UsageError, match="cannot apply"):
        cp.list_videos(tmp_path / "all" / "train", split="val")
    (tmp_path / "new.txt").write_text("".join(f"video_{n:06d}.mp4 {n % 2}\n" for n in range(12)))
    relabelled = evaluation(tmp_path / "all" / "train", annotations=tmp_path / "new.txt")
    assert seen(relabelled) == [(n, n % 2) for n in range(12)]


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_and_colliding_names_stay_inside_and_apart(dataset, tmp_path, format):
    names = ["a.mp4", "a.mov", "A.MP4", "../up.mp4", "../../a.mp4", ".hid/.x.mp4", "b.mov", "b.mp4/c.mp4"]
    names += ["index.parquet/d.mp4", "e" * 240 + "1.mp4", "e" * 240 + "2.mp4", "x:y*.mp4"]
    root = tmp_path / "in" / "deep" / "er"
    root.mkdir(parents=True)
    for name, video in zip(names, sorted(dataset.rglob("*.mp4")), strict=True):
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copy(video, root / name)
    (root / "list.txt").write_text("".join(f"{name} {n // 4}\n" for n, name in enumerate(names)))
    before, out = contents(tmp_path), tmp_path / "a" / "b" / "out"
    cp.prepare(root / "list.txt", out, format=format, num_workers=0)
    assert {
        name: data for name, data in contents(tmp_path).items() if not name.startswith("a/b/out/")
    } == before
    assert seen(evaluation(out)) == labelled()


def test_urls_that_differ_only_in_what_looks_like_a_secret_stay_apart(dataset, tmp_path):
    source = []
    for label, name in enumerate([FIRST, SECOND]):
        source.append((f"memory://{tmp_path.name}/get?key={label}", label))
        fsspec.filesystem("memory").pipe_file(source[-1][0], (dataset / name).read_bytes())
    cp.prepare([(dataset / FIRST, 2), *source], tmp_path / "out", copy=True, num_workers=0)
    fsspec.filesystem("memory").rm(f"memory://{tmp_path.name}", recursive=True)
    assert seen(evaluation(tmp_path / "out")) == [(0, 2), (0, 0), (4, 1)]
    assert "key=0" not in repr(contents(tmp_path / "out"))


def test_a_destination_that_is_not_its_own_is_refused(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    before = contents(folder)
    for dest in (folder, folder / "out", tmp_path / "link" / "out", tmp_path):
        for source in (folder, f"{folder}/*/*.mp4"):
            with pytest.raises(cp.UsageError, match="overlaps the source"):
                cp.prepare(source, dest)
    with pytest.raises(cp.UsageError, match="holds other files"):
        cp.prepare(folder / "class_000", folder / "class_001")
    with pytest.raises(cp.UsageError, match="is a file"):
        cp.prepare(folder / "class_000", folder / SECOND)
    assert contents(folder) == before
    cp.prepare(folder / FIRST, tmp_path / "out", crf=30)
    with pytest.raises(cp.UsageError, match="prepared with crf=30, not 31"):
        cp.prepare(folder / FIRST, tmp_path / "out", crf=31)
    with pytest.raises(cp.UsageError, match="overlaps the source"):
        cp.prepare([tmp_path / "out" / "video_000000.mp4"], tmp_path / "out", crf=30)


@pytest.mark.parametrize(
    "options",
    [{"crf": 52}, {"gop": 0}, {"fps": 0}, {"format": "zip"}, {"copy": True, "fps": 5}, {"audio": "yes"}],
)
def test_bad_settings_are_refused_before_anything_is_written(dataset, tmp_path, options):
    with pytest.raises(cp.UsageError, match=next(iter(options))):
        cp.prepare(dataset, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_source_with_nothing_readable_is_an_error(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    with pytest.raises(cp.DatasetError, match="none of its 1 videos"):
        cp.prepare(tmp_path / "bad.mp4", tmp_path / "out", format="tar")


def test_a_failed_job_leaves_its_destination_free(dataset, tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    with pytest.raises(cp.DatasetError, match="none of its"):
        cp.prepare(tmp_path / "bad.mp4", tmp_path / "out", num_workers=0)
    assert cp.prepare(dataset, tmp_path / "out", copy=True, num_workers=0).complete


@pytest.mark.parametrize("layout", ["tar", "ragged"])
def test_a_members_path_opens_on_its_own(dataset, tmp_path, layout):
    videos = list(cp.list_videos(write_archive(tmp_path, dataset, layout)))
    ids, frames = read_stamps(cp.read_frames(videos[5].path, [7, 2]))
    assert (ids.tolist(), frames.tolist()) == ([5, 5], [7, 2])
    with pytest.raises(cp.MissingFileError, match="holds no such video"):
        cp.probe(videos[5].path + "x")
    with pytest.raises(cp.UsageError, match="pass a path"):
        cp.probe(videos[5])


def test_compressed_tars_are_repacked_as_kinetics_is_published(dataset, tmp_path):
    videos = [path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))]
    (source := tmp_path / "train").mkdir()
    for part in range(3):
        files = {f"./id{n:09d}_000010_000020.mp4": videos[n] for n in range(11 - part, -1, -3)}
        write_tar(source / f"part_{part}.tar.gz", files, "w:gz")
    rows = "".join(f"{'abc'[n // 4]},id{n:09d},10,20,train\n" for n in range(12))
    (tmp_path / "train.csv").write_text("label,youtube_id,time_start,time_end,split\n" + rows)
    options = {"annotations": tmp_path / "train.csv", "copy": True, "format": "tar", "world_size": 2}
    reports = [cp.prepare(source, tmp_path / "out", rank=rank, num_workers=2, **options) for rank in range(2)]
    assert sum(report.written for report in reports) == 12
    assert seen(evaluation(tmp_path / "out")) == labelled()


@pytest.mark.parametrize("kind", ["gz", "xz"])
def test_a_compressed_tar_may_hold_class_folders_and_must_be_whole(dataset, tmp_path, kind):
    files = contents(dataset) | {"../../evil.mp4": (dataset / FIRST).read_bytes()}
    archive = write_tar(tmp_path / f"all.tar.{kind}", files, f"w:{kind}")
    with pytest.warns(cp.ClipPipesWarning, match="evil"):
        cp.prepare(archive, tmp_path / "a" / "out", num_workers=0)
    assert seen(evaluation(tmp_path / "a" / "out")) == labelled()
    assert not list(tmp_path.rglob("evil*"))
    archive.write_bytes(write_tar(archive, contents(dataset), f"w:{kind}").read_bytes()[:-9])
    with pytest.raises(cp.DatasetError, match="not a complete"):
        cp.prepare([archive], tmp_path / "other", copy=True)


def test_garbled_or_newer_files_in_a_prepared_folder_give_our_errors(dataset, tmp_path):
    out, chance = tmp_path / "out", random.Random(0)
    cp.prepare(dataset, out, format="tar", copy=True, num_workers=0)
    truth, refused = examples(out), 0
    for path in (out / "labels.parquet", out / "clippipes.json"):
        whole = path.read_bytes()
        for _ in range(60):
            data = bytearray(whole)
            data[chance.randrange(len(data))] ^= chance.randrange(1, 256)
            path.write_bytes(data)
            try:
                assert examples(out) == truth
            except cp.DatasetError:
                refused += 1
        path.write_bytes(whole)
    assert refused > 40
    (out / "clippipes.json").write_text('{"version": 99}')
    with pytest.raises(cp.DatasetError, match=r"version 99.*upgrade"):
        cp.list_videos(out)
