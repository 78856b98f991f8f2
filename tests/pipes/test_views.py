"""Named views and uneven clips, against the numbers that are drawn into the frames."""

import pytest
import torch

import clippipes as cp
from clippipes.testing import check_pipe, read_stamps, write_dataset, write_video
from tests.video.zoo import encode, plain_decode

CROPS = {"large": cp.Resize((48, 48)), "small": [cp.Resize((24, 24), flip=True)] * 3}
SAMPLERS = {"large": cp.RandomClips(4, stride=2), "small": cp.SegmentFrames(2)}


@pytest.fixture
def videos(tmp_path):
    write_dataset(tmp_path, classes=2, videos_per_class=3, num_frames=[10, 45, 90])
    return cp.list_videos(tmp_path)


def decoded(videos, sampler, *spatial, **options):
    clips = videos.shuffle_epochs().sample_clips(sampler).batch(2).shard().read_ranges()
    return clips.decode_clips(*spatial, **options)


def test_each_view_has_its_own_frames_from_one_pass(videos):
    pipe = decoded(videos, SAMPLERS, CROPS).collate_clips("TCHW")
    for batch in pipe:
        assert [tuple(video.shape) for video in batch["video"].values()] == [
            (2, 4, 3, 48, 48),
            (2, 3, 2, 3, 24, 24),
        ]
        for name, video in batch["video"].items():
            assert torch.equal(read_stamps(video)[1], batch["frame_indices"][name])
    one, two = (decoded(videos, cp.RandomClips(4), spatial) for spatial in (CROPS["large"], CROPS))
    assert len(list(one)) == len(list(two))
    assert all(one.stats()[name] == two.stats()[name] for name in ("frames_decoded", "bytes_read"))
    check_pipe(lambda: decoded(videos, SAMPLERS, CROPS).collate_clips())


def slow_and_fast(clip):
    return [clip[::2], clip]


def test_transforms_by_name_and_pathways(videos):
    pipe = decoded(videos, cp.RandomClips(4), CROPS, transform={"large": slow_and_fast}).collate_clips()
    batch = next(iter(cp.Loader(pipe, normalize=cp.Normalize((0, 0, 0), 1), device="cpu")))
    slow, fast = batch["video"]["large"]
    assert torch.equal(slow, fast[:, :, ::2]) and fast.max() <= 1 and batch["video"]["small"].max() <= 1
    assert cp.preview(batch).height > 3 * 112


def test_names_must_agree(videos):
    with pytest.raises(cp.UsageError, match="make them agree"):
        decoded(videos, SAMPLERS, {"big": cp.Resize(8)})


@pytest.mark.parametrize(
    "spatial", [cp.RandomResizedCrop((30, 20), flip=True), cp.RandomCrop(24, resize=32, flip=True)]
)
def test_a_point_follows_the_crop(tmp_path, spatial):
    y, x = torch.meshgrid(torch.arange(64), torch.arange(96), indexing="ij")
    ramp = torch.stack([2 * x + 1, 2 * y + 1, 0 * x], -1).byte().numpy()  # Twice each pixel's centre.
    (tmp_path / "a.mp4").write_bytes(encode("mp4", frames=[ramp], options={"crf": "1"}))
    clips = cp.list_videos(tmp_path).sample_clips(cp.RandomClips(1, clips_per_video=8))
    for sample in clips.decode_clips(spatial, return_crops=True):
        width = sample["video"].shape[-1]
        centre = torch.tensor([width - 5.5 if sample["crop_flip"] else 5.5, 7.5])
        expected = sample["crop_box"][:2] + centre / sample["crop_scale"]
        assert torch.allclose(sample["video"][0, :2, 7, 5] / 2, expected, atol=2.5)


@pytest.mark.parametrize("on_error", ["replace", "mark"])
@pytest.mark.parametrize("sampler", [SAMPLERS, cp.FramesAtRate(4)])
def test_bad_files(videos, on_error, sampler):
    with open(videos[0].path, "wb") as file:
        file.write(b"not a video")
    with pytest.warns(cp.ClipPipesWarning):
        batches = list(
            decoded(videos, sampler, CROPS, on_error=on_error, return_crops=True).collate_clips(uneven="pad")
        )
    assert sum(int(batch["failed"].sum()) for batch in batches) == 1
    assert sum(int(batch["valid"].sum()) for batch in batches) == 5 + (on_error == "replace")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 15, 30, 45, 60, 75]),
        ({"max_frames": 3}, [0, 44, 89]),
        ({"multiple_of": 4}, [0, 29, 59, 89]),
        ({"min_frames": 9, "multiple_of": 2}, [0, 9, 19, 29, 39, 49, 59, 69, 79, 89]),
    ],
)
def test_frames_at_a_rate(videos, options, expected):
    sample = videos.sample_clips(cp.FramesAtRate(2, **options)).decode_clips()[2]
    assert read_stamps(sample["video"])[1].tolist() == expected


def test_padding_and_lists(tmp_path):
    for number, (frames, size) in enumerate([(30, (64, 128)), (90, (96, 64))]):
        write_video(tmp_path / f"{number}.mp4", num_frames=frames, size=size)
    clips = cp.list_videos(tmp_path).sample_clips(cp.FramesAtRate(3)).batch(2).shard(tail="pad")
    pipe = clips.decode_clips(cp.Resize(max_pixels=48 * 48, multiple_of=14))
    [padded], [listed] = pipe.collate_clips("TCHW", uneven="pad"), pipe.collate_clips("TCHW", uneven="list")
    assert padded["true_size"].tolist() == [[3, 28, 56], [9, 56, 28]]
    assert padded["frame_mask"].sum(1).tolist() == [3, 9]
    assert torch.equal(padded["frame_mask"], padded["frame_indices"] >= 0)
    for row, clip, (t, h, w) in zip(padded["video"], listed["video"], padded["true_size"], strict=True):
        assert torch.equal(row[:t, :, :h, :w], clip) and row.sum() == clip.sum()
    assert cp.preview(listed).height > 2 * 56 and cp.preview(padded).height > 2 * 56
    normalized = cp.Loader(pipe.collate_clips(uneven="list"), normalize=cp.Normalize((0, 0, 0), (1, 2, 3)))
    assert next(iter(normalized))["video"][0].shape == (3, 3, 28, 56)
    with pytest.raises(cp.UsageError, match="uneven='pad'"):
        list(pipe.collate_clips())
    check_pipe(lambda: pipe.collate_clips(uneven="pad"), world_sizes=())


class AtTimes:
    num_frames = None

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction, video):
        return timeline.frames_on_show(video.extras["times"])


def test_a_sampler_sees_its_row(videos):
    rows = [{"path": videos[2].path, "label": 0, "times": times} for times in ([1.0], [0.1, 2.5])]
    samples = cp.list_videos(rows).sample_clips(AtTimes()).decode_clips()
    assert [read_stamps(sample["video"])[1].tolist() for sample in samples] == [[30], [3, 75]]


def test_frames_by_seconds():
    data = encode("mp4", pts=lambda number: number * number)  # At 25 ticks a second.
    assert (
        cp.read_frames(data, seconds=[0, 0.15, 0.16, 1]).numpy() == plain_decode(data)[[0, 1, 2, 5]]
    ).all()
    with pytest.raises(cp.UsageError, match="out of range"):
        cp.read_frames(data, seconds=[99])


def test_captioned_clips(videos):
    rows = [
        {"path": v.path, "target": "a; b", "captions": [f"{v.index} one", f"{v.index} two"]} for v in videos
    ]
    loader, seen = cp.Loader(cp.recipes.captioned_clips(rows, batch_size=3, size=32)), set()
    for batch in [*loader, *loader, *loader]:
        assert [int(text[0]) for text in batch["caption"]] == batch["video_index"].tolist()
        seen.update(batch["caption"])
    assert len(seen) > 6
    check_pipe(lambda: cp.recipes.captioned_clips(rows, batch_size=2, size=32))
