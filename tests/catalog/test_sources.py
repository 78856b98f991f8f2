"""Folders of frames, Hugging Face's layouts and WebDataset, from listing to pixels."""

import io
import json
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import clippipes as cp
from clippipes.compat.pytorchvideo.data import LabeledVideoDataset, labeled_video_dataset, make_clip_sampler
from clippipes.compat.pytorchvideo.data.frame_video import FrameVideo
from clippipes.jobs.check import check_dataset
from clippipes.storage.store import Storage
from tests.video.zoo import encode, pictures, plain_decode

pytestmark = pytest.mark.filterwarnings("ignore:scanning archives")


def draw(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (41, 33), (shade,) * 3).save(path)


@pytest.fixture
def frames(tmp_path):
    """Frame n has the shade 10 n."""
    for n in range(12):
        draw(tmp_path / f"frames/cat/a/img_{n + 1:05d}.jpg", 10 * n)
        draw(tmp_path / f"frames/cat/a/flow_x_{n + 1:05d}.jpg", 255)
        draw(tmp_path / f"frames/dog/b/{n}.png", 10 * n)
    draw(tmp_path / "frames/dog/portrait.jpg", 0)
    return tmp_path / "frames"


def assert_shades(videos):
    samples = list(
        videos.sample_clips(cp.RandomClips(4, stride=3)).read_ranges().decode_clips(cp.Resize((8, 8)))
    )
    assert [sample["label"] for sample in samples] == [0, 1, 1]
    assert [len(set(sample["frame_indices"].tolist())) for sample in samples] == [4, 4, 1]
    for sample in samples:
        assert np.allclose(sample["video"].float().mean((1, 2, 3)), 10 * sample["frame_indices"], atol=3)
        assert np.allclose(sample["pts_seconds"], sample["frame_indices"] / 12)


@pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")
@pytest.mark.parametrize("packed", [False, True])
def test_folders_of_frames_with_every_job(frames, tmp_path, packed):
    source = shutil.make_archive(tmp_path / "shard", "tar", frames) if packed else frames
    options = {"frame_folders": True, "frame_rate": 12}
    assert_shades(videos := cp.list_videos(source, **options))
    report, _ = check_dataset(videos._stage.catalog, cp.RandomClips(2), deep=True, num_workers=0)
    assert (report["readable_videos"], report["sizes"]) == (3, {"41x33": 3})
    assert not cp.build_index(source, tmp_path / "index.parquet", num_workers=0, **options).unreadable
    assert_shades(cp.list_videos(source, index=tmp_path / "index.parquet", **options))
    assert cp.prepare(source, tmp_path / "out", num_workers=0, **options).written == 3
    assert_shades(cp.list_videos(tmp_path / "out"))


def test_only_the_wanted_images_are_fetched_from_a_bucket(frames, s3, monkeypatch):
    url = s3.upload(frames)
    assert_shades(
        videos := cp.list_videos(url, frame_folders=True, frame_rate=12, storage_options=s3.storage_options)
    )
    asked, read_all = [], Storage.read_all
    monkeypatch.setattr(
        Storage, "read_all", lambda self, url, **more: asked.append(url) or read_all(self, url, **more)
    )
    [sample] = videos.take(1).sample_clips(cp.RandomClips(3)).read_ranges().decode_clips()
    assert sorted(int(url[-9:-4]) - 1 for url in asked) == sorted({0, *sample["frame_indices"].tolist()})


def test_lists_of_frame_folders(frames):
    (frames / "list.txt").write_text("dog/b 12 3\ncat/a 13 1\n")
    options = {"annotations": frames / "list.txt", "frame_folders": True}
    with pytest.raises(cp.DatasetError, match=r'line 2: it states 13 .* has 12.*"path": 0, "label": 2'):
        cp.list_videos(frames, **options)
    with pytest.warns(cp.ClipPipesWarning, match="portrait"):
        matched = cp.list_videos(frames, columns={"path": 0, "label": 2}, **options)
    for videos in (matched, cp.list_videos(frames / "list.txt", frame_folders=True)):
        samples = videos.sample_clips(cp.SegmentFrames(12)).decode_clips()
        assert [(s["label"], s["frame_indices"].tolist()) for s in samples] == [
            (n, list(range(12))) for n in (3, 1)
        ]


@pytest.mark.parametrize("packed", [False, True])
def test_a_pattern_chooses_the_frames(frames, tmp_path, packed):
    for n in range(12):
        draw(frames / f"cat/a/img_{n + 1:05d}.png", 255)
    source = shutil.make_archive(tmp_path / "shard", "tar", frames) if packed else frames
    with pytest.raises(cp.DatasetError, match=r"frame_folders='img_\*\.jpg'"):
        cp.list_videos(source, frame_folders=True)
    options = {"frame_folders": "img_*.jpg", "frame_rate": 12}
    cp.build_index(source, tmp_path / "index.parquet", num_workers=0, **options)
    assert_shades(cp.list_videos(source, index=tmp_path / "index.parquet", **options))
    assert [video.label for video in cp.list_videos(source, frame_folders="stills")] == [0] * 36 + [1] * 13


def test_the_option_is_suggested(frames):
    with pytest.raises(cp.DatasetError, match="frame_folders=True"):
        cp.list_videos(frames)


@pytest.mark.parametrize("name", ["cat/a/img_00005.jpg", "dog/b/4.png"])
def test_a_cut_image_makes_a_bad_file(frames, name):
    Image.fromarray(next(pictures(1))).save(frames / name)
    (frames / name).write_bytes((frames / name).read_bytes()[:-700])
    clips = cp.list_videos(frames, frame_folders=True).sample_clips(cp.RandomClips(12))
    with pytest.raises(cp.VideoError, match=f"{name.rpartition('/')[2]} is damaged"):
        list(clips.decode_clips())


def test_pytorchvideos_frame_videos(frames):
    clip = FrameVideo.from_directory(frames / "dog/b", fps=10).get_clip(0.2, 0.5)
    assert clip["frame_indices"] == [2, 3, 4] and clip["video"].mean((0, 2, 3)).tolist() == [20, 30, 40]
    dataset = LabeledVideoDataset([(str(frames / "dog/b"), {"label": 1})], make_clip_sampler("uniform", 0.2))
    assert [sample["video"].shape for sample in dataset] == [(3, 6, 33, 41)] * 2
    dataset = labeled_video_dataset(frames, make_clip_sampler("uniform", 0.4), decoder="frame")
    assert sorted((sample["video_name"], sample["label"]) for sample in dataset) == [("a", 0), ("b", 1)]


VIDEOS = [encode("mp4", frames=pictures(8, seed=seed)) for seed in range(4)]


def hub_table():
    features = {"info": {"features": {"label": {"names": ["zebra", "ant"], "_type": "ClassLabel"}}}}
    rows = [
        {"video": {"bytes": data, "path": "same.mp4"}, "label": n % 2, "text": f"take {n}"}
        for n, data in enumerate(VIDEOS)
    ]
    return pa.Table.from_pylist(rows).replace_schema_metadata({"huggingface": json.dumps(features)})


def assert_videos(videos, key="text"):
    samples = list(videos.sample_clips(cp.RandomClips(8)).read_ranges().decode_clips())
    assert [(s["label"], s[key]) for s in samples] == [(n % 2, f"take {n}") for n in range(4)]
    assert all(
        np.array_equal(s["video"], plain_decode(data)) for s, data in zip(samples, VIDEOS, strict=True)
    )


@pytest.fixture
def shards(tmp_path):
    (tmp_path / "hub/data").mkdir(parents=True)
    for name, rows in {
        "train-00000-of-00002": [0, 1, 2],
        "train-00001-of-00002": [3],
        "test-00000-of-00001": [0],
    }.items():
        pq.write_table(hub_table().take(rows), tmp_path / f"hub/data/{name}.parquet", row_group_size=2)
    return tmp_path / "hub"


@pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")
def test_parquet_shards_with_every_job(shards, tmp_path):
    for source in (shards, shards / "data/*.parquet", sorted(shards.glob("data/*")), hub_table()):
        videos = cp.list_videos(source, split=None if isinstance(source, pa.Table) else "train")
        assert videos.classes == ["zebra", "ant"]
        assert_videos(videos)
    assert [v.label for v in cp.list_videos(shards, split="train", classes=["ant", "zebra"])] == [1, 0, 1, 0]
    cp.build_index(shards, tmp_path / "index.parquet", num_workers=0)
    assert_videos(cp.list_videos(shards, split="train", index=tmp_path / "index.parquet"))
    cp.prepare(shards, tmp_path / "out", split="train", copy=True, num_workers=0)
    assert_videos(cp.list_videos(tmp_path / "out"))


def test_other_bytes_do_not_make_a_manifest_a_shard(tmp_path):
    rows = [{"path": "a.mp4", "label": 0, "video_embedding": b"1234"}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "list.parquet")
    assert cp.list_videos(tmp_path / "list.parquet")[0].path == str(tmp_path / "a.mp4")


def test_parquet_shards_in_a_bucket(shards, s3):
    assert_videos(cp.list_videos(s3.upload(shards), split="train", storage_options=s3.storage_options))


def test_a_video_folder(tmp_path):
    for split, numbers in {"train": range(4), "test": [0]}.items():
        (tmp_path / split).mkdir()
        rows = [{"file_name": f"{n}.mp4", "label": n % 2, "text": f"take {n}"} for n in numbers]
        (tmp_path / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for n in numbers:
            (tmp_path / split / f"{n}.mp4").write_bytes(VIDEOS[n])
    assert_videos(cp.list_videos(tmp_path, split="train", strict=True))
    assert_videos(cp.list_videos(tmp_path / "train", strict=True))


def test_webdataset_braces_and_captions(tmp_path):
    (tmp_path / "in").mkdir()
    for n, data in enumerate(VIDEOS):
        with tarfile.open(tmp_path / f"in/shard-{n + 8:03d}.tar", "w") as tar:
            for suffix, content in {
                "mp4": data,
                "txt": f"take {n}".encode(),
                "json": b'{"target": %d}' % (n % 2),
            }.items():
                info = tarfile.TarInfo(f"key{n}.{suffix}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    source = tmp_path / "in/shard-{008..011}.tar"
    assert_videos(cp.list_videos(source), "txt")
    assert cp.list_videos(source, columns={"label": None})[1].extras == {"txt": "take 1", "target": 1}
    cp.prepare(source, tmp_path / "out", copy=True, format="tar", num_workers=0)
    assert_videos(cp.list_videos(tmp_path / "out"), "txt")
    with pytest.raises(cp.ClipPipesError, match="shard-012"):
        cp.list_videos(tmp_path / "in/shard-{008..012}.tar")
