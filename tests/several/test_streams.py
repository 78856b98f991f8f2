"""Named files of one example, in step."""

import shutil
import tarfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import clippipes as cp
from clippipes.testing import check_pipe, write_video
from tests.several.tools import (
    PAIR,
    coordinates,
    decoded,
    depths,
    stamps,
    write_frames,
    write_lossless,
    write_pairs,
)

pytestmark = pytest.mark.filterwarnings("ignore::clippipes.ClipPipesWarning")


class EveryFrame:
    num_frames = None

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction):
        return range(timeline.num_frames)


WHOLE = EveryFrame()


@pytest.mark.parametrize(
    ("first", "other", "suffix"),
    [(30, 30, "mkv"), (30, 10, "mp4"), (10, 30, "mkv"), (Fraction(30000, 1001), 25, "mp4"), (24, 60, "avi")],
)
def test_a_stream_gives_the_frame_displayed_at_the_first_streams_time(tmp_path, first, other, suffix):
    top = write_video(tmp_path / "a.mp4", num_frames=20, fps=first, gop=7)
    codec = "mpeg4" if suffix == "avi" else "h264"
    wrist = write_video(tmp_path / f"b.{suffix}", num_frames=64, fps=other, gop=3, video_id=1, codec=codec)
    [sample] = decoded([{"top": top, "wrist": wrist}], WHOLE)
    expected = [int(Fraction(n) / first * other) for n in range(20)]
    assert stamps(sample["video"]["top"]) == (0, list(range(20)))
    assert stamps(sample["video"]["wrist"]) == (1, expected)
    assert sample["frame_indices"]["wrist"].tolist() == expected


@pytest.mark.parametrize(("role", "starts"), [("start", (0.2, 0.1)), ("start_frame", (6, 3))])
def test_each_stream_has_its_own_start(tmp_path, role, starts):
    rows = [row | dict(zip("ab", starts, strict=True)) for row in write_pairs(tmp_path, 1)]
    columns = PAIR | {role: {"top": "a", "wrist": "b"}}
    [sample] = decoded(rows, WHOLE, listing={"columns": columns})
    assert stamps(sample["video"]["top"])[1] == list(range(6, 30))
    assert stamps(sample["video"]["wrist"])[1] == list(range(3, 27))
    assert "b" not in sample


def test_one_segment_applies_to_all_streams(tmp_path):
    rows = [row | {"start": 0.5, "end": 0.7} for row in write_pairs(tmp_path, 1, wrist={"fps": 10})]
    [sample] = decoded(rows, WHOLE)
    assert stamps(sample["video"]["top"])[1] == [15, 16, 17, 18, 19, 20]
    assert stamps(sample["video"]["wrist"])[1] == [5, 5, 5, 6, 6, 6]


def test_streams_may_be_a_file_a_folder_of_frames_and_an_archives_member(tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(write_video(tmp_path / "m.mp4", video_id=2), "m.mp4")
    row = {
        "a": write_video(tmp_path / "a.mp4", fps=25, num_frames=25),
        "b": write_frames(tmp_path / "frames", 1, range(25)),
        "c": f"{tmp_path}/shard.tar/m.mp4",
    }
    listing = {"columns": {"path": {name: name for name in row}}, "frame_folders": True}
    [sample] = decoded([row], cp.FrameNumbers([0, 5, 20]), listing=listing)
    found = [stamps(frames) for frames in sample["video"].values()]
    assert found == [(0, [0, 5, 20]), (1, [0, 5, 20]), (2, [0, 6, 24])]


@pytest.mark.parametrize("fault", ["missing", "short", "damaged"])
def test_streams_fail_and_are_replaced_together(tmp_path, fault):
    rows = write_pairs(tmp_path)
    bad = Path(rows[1]["wrist"])
    bad.unlink()
    if fault != "missing":
        write_video(bad, num_frames=20) if fault == "short" else bad.write_bytes(b"no video")
    with pytest.raises(cp.ClipPipesError, match=r"wrist/1\.mp4"):
        list(decoded(rows, cp.FrameNumbers([0])))
    pipe = decoded(rows, cp.RandomClips(4), on_error="replace")
    samples = list(pipe)
    assert [sample["failed"] for sample in samples] == [False, True, False, False]
    for sample in samples:
        (top, frames), wrist = stamps(sample["video"]["top"]), stamps(sample["video"]["wrist"])
        assert top != 1 and wrist == (100 + top, frames) and sample["note"] == f"example {top}"
    assert [failure.path for failure in pipe.failures] == [str(bad)]
    marked = list(decoded(rows, cp.RandomClips(4), cp.CenterCrop(32), on_error="mark"))[1]
    assert not marked["valid"] and not any(frames.any() for frames in marked["video"].values())


def two_series(root, first, other, packed):
    write_frames(root / "set/v", 0, first, "a_{:05d}.png")
    write_frames(root / "set/v", 1, other, "b_{:05d}.png")
    (root / "rows.csv").write_text("path,start_frame,end_frame\nv,1,4\n")
    source = shutil.make_archive(root / "set", packed, root / "set") if packed else root / "set"
    listing = {"annotations": root / "rows.csv", "frame_folders": {"a": "a_*.png", "b": "b_*.png"}}
    listing["columns"] = {"start_frame": "start_frame", "end_frame": "end_frame"}
    return decoded(source, WHOLE, listing=listing)


@pytest.mark.parametrize("packed", [None, "tar", "zip"])
@pytest.mark.parametrize(
    ("first", "other"),
    [
        (range(9), [0, 1, 2, 4, 5, 6, 7, 8, 9]),
        ([0, 1, 4, 5, 6, 7], [0, 1, 3, 4, 5, 6, 7]),
        (range(9), range(1, 9)),
        (range(1, 10), range(2, 11)),
        (range(6), range(0, 30, 5)),
    ],
)
def test_images_whose_numbers_differ_are_a_bad_file_whatever_the_segment(tmp_path, first, other, packed):
    with pytest.raises(cp.VideoError, match="`b` is out of step with `a`"):
        list(two_series(tmp_path, first, other, packed))


@pytest.mark.parametrize("packed", [None, "tar"])
@pytest.mark.parametrize(
    ("first", "other"),
    [(range(6), range(1, 7)), (range(1, 6), range(1, 7)), (range(0, 30, 5), range(0, 30, 5))],
)
def test_images_whose_numbers_agree_are_paired(tmp_path, first, other, packed):
    [sample] = two_series(tmp_path, first, other, packed)
    assert [stamps(frames)[1] for frames in sample["video"].values()] == [[*first[1:4]], [*other[1:4]]]


def test_a_pattern_chooses_the_frames_that_have_masks(tmp_path):
    write_frames(tmp_path / "set/frames", 0, range(18))
    write_frames(tmp_path / "set/masks", 1, range(0, 18, 5))
    (tmp_path / "rows.csv").write_text("top,wrist\nframes,masks\n")
    listing = {"annotations": tmp_path / "rows.csv", "columns": PAIR, "frame_folders": "*[05].*"}
    [sample] = decoded(tmp_path / "set", WHOLE, listing=listing)
    assert [stamps(frames)[1] for frames in sample["video"].values()] == [[0, 5, 10, 15]] * 2


def test_images_beside_a_video_must_be_as_many_as_its_frames(tmp_path):
    row = {"top": write_video(tmp_path / "v.mp4"), "wrist": write_frames(tmp_path / "m", 1, range(7, 30))}
    listing = {"columns": PAIR, "frame_folders": True}
    with pytest.raises(cp.VideoError, match="23 frames, but the first stream has 30"):
        list(decoded([row], cp.FrameNumbers([0]), listing=listing))
    listing["columns"] = PAIR | {"start_frame": {"top": "first"}}
    [sample] = decoded([row | {"first": 7}], cp.FrameNumbers([2]), listing=listing)
    assert [stamps(frames)[1] for frames in sample["video"].values()] == [[9], [9]]


def test_a_streams_start_cannot_be_left_empty():
    rows = [{"top": "/a.mp4", "wrist": "/b.mp4", "delay": delay} for delay in (0.5, None)]
    with pytest.raises(cp.DatasetError, match="`delay` is empty"):
        cp.list_videos(rows, columns=PAIR | {"start": {"wrist": "delay"}})


def test_the_bad_member_of_an_archive_is_the_one_that_is_named(tmp_path):
    write_pairs(tmp_path / "set", 1, wrist={"num_frames": 9})
    archive = shutil.make_archive(tmp_path / "set", "tar", tmp_path / "set")
    pipe = decoded([{name: f"{archive}/{name}/0.mp4" for name in PAIR["path"]}], WHOLE, on_error="skip")
    assert not list(pipe) and [failure.path for failure in pipe.failures] == [f"{archive}/wrist/0.mp4"]


@pytest.mark.parametrize("size", [20, (17, 50)])
def test_a_mask_and_a_picture_scaled_by_nearest_take_the_same_pixels(tmp_path, size):
    grey = np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8)
    row = {
        "top": write_lossless(tmp_path / "a.mkv", [np.stack([grey] * 3, -1)], "rgb24"),
        "wrist": write_lossless(tmp_path / "b.mkv", [grey], "gray"),
    }
    [sample] = decoded([row], WHOLE, cp.Resize(size, interpolation="nearest"), pixels={"wrist": "index"})
    assert torch.equal(sample["video"]["top"][:, :1].int(), sample["video"]["wrist"])


def test_streams_from_a_bucket_keep_every_guarantee(tmp_path, s3):
    rows, options = [], s3.storage_options
    for n in range(6):
        urls = {name: f"{s3.bucket}/{name}/{n}.mp4" for name in PAIR["path"]}
        rows.append({k: write_video(url, video_id=n, storage_options=options) for k, url in urls.items()})
    clips = cp.list_videos(rows, columns=PAIR, storage_options=options).shuffle_epochs()
    batches = clips.sample_clips(cp.RandomClips(2)).batch(2).shard().read_ranges()
    pipe = batches.decode_clips(cp.RandomCrop(32)).collate_clips()
    check_pipe(lambda: pipe)
    for batch in pipe:
        assert torch.equal(batch["video"]["top"], batch["video"]["wrist"])


@pytest.mark.parametrize("copied", [cp.Pipe, lambda videos: cp.Pipe(list(videos))])
def test_a_split_keeps_examples_that_share_any_file_together(copied):
    rows = [{"top": f"/v/{n}.mp4", "wrist": f"/v/shared{n // 2}.mp4"} for n in range(40)]
    parts = copied(cp.list_videos(rows, columns=PAIR)).split([0.5, 0.5])
    train, test = ({video.streams["wrist"].path for video in part} for part in parts)
    assert train and test and not train & test


@pytest.fixture
def sizes(tmp_path):
    shapes = {"top": (48, 64), "wrist": (120, 160)}
    return [
        {k: write_lossless(tmp_path / f"{k}.mkv", coordinates(s), "rgb24") for k, s in shapes.items()}
    ] * 8


@pytest.mark.parametrize(
    "crop", [cp.RandomCrop(32, flip=True), cp.RandomResizedCrop(32), cp.CenterCrop(32), cp.Resize((32, 32))]
)
def test_one_option_takes_the_same_part_of_each_picture(sizes, crop):
    for sample in decoded(sizes, WHOLE, crop, return_crops=True):
        top, wrist = (frames.float() for frames in sample["video"].values())
        assert (top - wrist).abs().mean() < 1.2  # A pixel of the small picture is 4 to 5.3.
        assert torch.allclose(sample["crop_box"]["top"] * 2.5, sample["crop_box"]["wrist"])


def test_a_dict_draws_crops_apart(sizes):
    crop = cp.RandomResizedCrop(16)
    samples = decoded(sizes, WHOLE, {"top": crop, "wrist": crop}, return_crops=True)
    assert not any(torch.allclose(s["crop_box"]["top"] * 2.5, s["crop_box"]["wrist"]) for s in samples)


def test_same_crop_gives_the_exact_pixels_of_the_larger_picture(tmp_path):
    high = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    files = {"low": high[::4, ::4].copy(), "high": high}
    row = {name: write_lossless(tmp_path / f"{name}.mkv", [frame], "rgb24") for name, frame in files.items()}
    spatial = {"low": cp.RandomCrop(8, resize=None, flip=True), "high": cp.SameCrop("low", size=32)}
    listing, flips = {"columns": {"path": {name: name for name in row}}}, set()
    for sample in decoded([row] * 8, WHOLE, spatial, listing=listing, return_crops=True):
        left, top, right, bottom = (4 * sample["crop_box"]["low"]).int().tolist()
        flips.add(flip := bool(sample["crop_flip"]["low"]))
        expected = high[top:bottom, left:right][:, :: -1 if flip else 1]
        assert np.array_equal(sample["video"]["high"][0].permute(1, 2, 0), expected)
    assert flips == {False, True}


@pytest.mark.parametrize("kind", ["video", "images"])
def test_deep_grey_is_refused_until_pixels_says_what_it_is(tmp_path, kind):
    frames = depths()
    source = [write_lossless(tmp_path / "d.mkv", frames, "gray16le")]
    if kind == "images":
        (folder := tmp_path / "d").mkdir()
        for n, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / f"{n}.png")
        source = [str(folder)]
    listing = {"frame_folders": True}
    for spatial in (None, cp.Resize(16)):
        with pytest.raises(cp.UsageError, match="16-bit grey; pass pixels='raw'"):
            list(decoded(source, WHOLE, spatial, listing=listing, on_error="replace"))
    [sample] = decoded(source, WHOLE, listing=listing, pixels="raw")
    assert sample["video"].dtype == torch.int32 and np.array_equal(sample["video"][:, 0], frames)
    [small] = decoded(source, WHOLE, cp.Resize(16), listing=listing, pixels="raw")
    assert np.array_equal(small["video"][:, 0], np.array(frames)[:, 1::2, 1::2])


def test_read_frames_gives_raw_values(tmp_path):
    path = write_lossless(tmp_path / "d.mkv", frames := depths(), "gray16le")
    assert np.array_equal(cp.read_frames(path, [3], pixels="raw")[0, 0], frames[3])
    with pytest.raises(cp.UsageError, match="needs grey"):
        cp.read_frames(write_video(tmp_path / "v.mp4"), [0], pixels="raw")


def test_a_mask_keeps_its_palettes_numbers_and_is_not_normalised(tmp_path):
    (tmp_path / "m").mkdir()
    numbers = np.random.default_rng(0).choice([0, 3, 255], (40, 40)).astype(np.uint8)
    for n in range(3):
        mask = Image.fromarray(numbers)
        mask.putpalette(np.random.default_rng(1).integers(0, 256, 768, np.uint8).tobytes())
        mask.save(tmp_path / f"m/{n}.png")
    rows = [{"top": write_frames(tmp_path / "f", 0, range(3)), "wrist": str(tmp_path / "m")}]
    listing = {"columns": PAIR, "frame_folders": True}
    pipe = decoded(
        rows, WHOLE, listing=listing, pixels={"wrist": "index"}, transform={"wrist": torch.Tensor.byte}
    )
    [batch] = cp.Loader(pipe.batch(1).collate_clips(), normalize=cp.Normalize(0.5, 0.5))
    assert batch["video"]["top"].dtype == torch.float32
    assert np.array_equal(batch["video"]["wrist"][0, 0, 2], numbers)
    with pytest.raises(cp.UsageError, match="one transform"):
        decoded(rows, WHOLE, listing=listing, pixels={"wrist": "index"}, transform=torch.clone)


def test_optical_flow_folders_load_as_two_streams(tmp_path):
    for n, name in enumerate(["jump/a", "run/b"]):
        write_frames(tmp_path / name, n, range(1, 9), "flow_x_{:05d}.jpg")
        write_frames(tmp_path / name, 10 + n, range(1, 9), "flow_y_{:05d}.jpg")
    samples = list(decoded(tmp_path, cp.FrameNumbers([0, 7]), listing={"frame_folders": True}))
    for n, sample in enumerate(samples):
        found = {name: stamps(frames) for name, frames in sample["video"].items()}
        assert sample["label"] == n and found == {"flow_x": (n, [1, 8]), "flow_y": (10 + n, [1, 8])}
    assert len(samples) == 2


def test_options_must_name_the_listings_streams(tmp_path):
    rows = write_pairs(tmp_path, 1)
    for options in ({"pixels": {"depth": "raw"}}, {"spatial": {"top": cp.CenterCrop(8)}}):
        with pytest.raises(cp.UsageError, match="make them agree"):
            list(decoded(rows, WHOLE, **options))
    with pytest.raises(cp.DatasetError, match="wrist"):
        cp.list_videos([*rows, {"top": "a.mp4", "wrist": None}], columns=PAIR)
