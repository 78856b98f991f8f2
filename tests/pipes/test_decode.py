import threading
from dataclasses import dataclass

import pytest
import torch

import clippipes as cp
from clippipes.media.buffers import stack
from clippipes.testing import read_stamps, write_video


@dataclass(frozen=True)
class Backwards:
    num_frames: int
    extra: int = 0

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction):
        return [timeline.num_frames - 1 - n for n in range(self.num_frames + self.extra)]


@pytest.mark.parametrize(
    "sampler",
    [
        cp.RandomClips(4, stride=3, clips_per_video=2),
        cp.RandomClips(4, duration=0.5, on_keyframes=True),
        cp.UniformClips(8, fps=15, cover_end=True),
        cp.SpacedClips(16, stride=4, short="loop"),
        cp.SegmentFrames(5),
        cp.WholeVideo(7),
        cp.FrameNumbers([29, 0, 0]),
        Backwards(3),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_the_pixels_are_the_frames_that_the_sample_names(dataset, sampler):
    pipe = cp.list_videos(dataset).sample_clips(sampler).read_ranges().decode_clips()
    samples = list(pipe)
    assert len(samples) == len(pipe) >= 12
    for sample in samples:
        ids, frames = read_stamps(sample["video"])
        assert ids.tolist() == [sample["video_index"]] * sampler.num_frames
        assert frames.equal(sample["frame_indices"])
        assert torch.allclose(sample["pts_seconds"], frames.double() / 30)


def test_a_sampler_that_breaks_its_promise_is_caught(dataset):
    with pytest.raises(cp.UsageError, match="it must return 3 numbers from 0 to 29"):
        list(cp.list_videos(dataset).sample_clips(Backwards(3, extra=1)).decode_clips(on_error="replace"))


def test_lengths_decide_uniform_clips_and_dropping_in_any_order(tmp_path):
    paths = [write_video(tmp_path / f"{n}.mp4", num_frames=n) for n in (15, 3, 10)]
    pipe = cp.list_videos(paths).shuffle_epochs().sample_clips(cp.UniformClips(5, short="drop"))
    for epoch in range(4):
        pipe.set_epoch(epoch)
        assert sorted((clip.index, clip.clip_index) for clip in pipe) == [
            (0, 0),
            (0, 1),
            (0, 2),
            (2, 0),
            (2, 1),
        ]
    with pytest.raises(cp.UsageError, match=r"3\.mp4: a clip spans 5 frames"):
        list(cp.list_videos(paths).sample_clips(cp.RandomClips(5, short="raise")).decode_clips())


def test_all_clips_and_crops_of_a_video_take_one_pass(dataset):
    clips = cp.list_videos(dataset).sample_clips(cp.SpacedClips(16, clips_per_video=5), as_views=True)
    pipe = clips.decode_clips(cp.ThreeCrop(32))
    assert {sample["video"].shape for sample in pipe} == {(15, 16, 3, 32, 32)}
    assert pipe.stats()["frames_decoded"] == 12 * 30

    apart = (
        cp.list_videos(dataset).sample_clips(cp.SpacedClips(16, clips_per_video=5)).batch(5).decode_clips()
    )
    assert len(list(apart)) == 12
    assert apart.stats()["frames_decoded"] == 12 * 30


def test_segments_bound_the_clips_and_other_columns_reach_the_batch(tmp_path):
    write_video(tmp_path / "v.mkv", num_frames=60)
    rows = "path,label,start,end,camera,take\nv.mkv,a,0.5,1.0,left,1\nv.mkv,b,1.9,5,right,2\n"
    (tmp_path / "rows.csv").write_text(rows)
    clips = cp.list_videos(tmp_path / "rows.csv").sample_clips(cp.WholeVideo(3))
    [batch] = clips.batch(2).decode_clips().collate_clips("TCHW")
    assert read_stamps(batch["video"])[1].tolist() == [[15, 22, 29], [57, 58, 59]]
    assert (batch["camera"], batch["take"].tolist()) == (["left", "right"], [1, 2])


def test_several_labels_collate_to_multi_hot(tmp_path):
    write_video(tmp_path / "v.mp4")
    rows = '{"path": "v.mp4", "labels": ["a", "c"]}\n{"path": "v.mp4", "labels": ["b"]}\n'
    (tmp_path / "rows.jsonl").write_text(rows)
    [batch] = cp.recipes.kinetics_train(tmp_path / "rows.jsonl", batch_size=2, num_frames=2, size=16)
    assert batch["label"][batch["video_index"].argsort()].tolist() == [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("layout", ["CTHW", "TCHW", "THWC"])
def test_layouts_hold_the_same_pixels(dataset, layout):
    decoded = cp.list_videos(dataset).sample_clips(cp.RandomClips(2)).batch(4).decode_clips(cp.Resize((8, 6)))
    video = next(iter(decoded.collate_clips(layout)))["video"]
    expected = torch.stack([sample["video"] for sample in next(iter(decoded))])
    assert video.is_contiguous()
    assert video.equal(torch.einsum(f"BTCHW->B{layout}", expected))


def test_collating_copies_nothing_unless_the_samples_were_changed(dataset):
    decoded = cp.list_videos(dataset).sample_clips(cp.RandomClips(2)).batch(4).decode_clips(cp.CenterCrop(8))
    rows = [sample["video"].transpose(0, 1) for sample in next(iter(decoded))]
    assert stack(rows).data_ptr() == rows[0].data_ptr()
    assert stack(rows[::-1]).equal(torch.stack(rows[::-1]))


def test_memory_is_reused_only_when_no_part_of_a_batch_is_kept(dataset):
    pipe = cp.recipes.kinetics_train(dataset, batch_size=1, num_frames=2, size=16)
    expected = [batch["video"][0, 0].clone() for batch in pipe]
    for keep in (lambda video: video[0, 0], lambda video: video.numpy()[0, 0]):
        kept = [keep(batch["video"]) for batch in pipe]
        assert all(torch.as_tensor(a).equal(b) for a, b in zip(kept, expected, strict=True))
    assert len({batch["video"].data_ptr() for batch in pipe}) <= 4


def test_clips_of_two_sizes_are_refused_by_name(tmp_path):
    paths = [write_video(tmp_path / f"{side}.mp4", size=(64, side)) for side in (64, 96)]
    with pytest.raises(cp.UsageError, match=r"96\.mp4 .* crop to one size"):
        list(cp.list_videos(paths).sample_clips(cp.RandomClips(2)).batch(2).decode_clips().collate_clips())


def test_a_stand_in_never_comes_from_what_was_filtered_out(dataset, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"not a video")
    good = sorted(dataset.rglob("*.mp4"))
    listed = cp.list_videos([(path, 0) for path in [tmp_path / "bad.mp4", *good]])
    pipe = listed.filter(lambda video: video.index < 2).sample_clips(cp.RandomClips(2))
    with pytest.warns(cp.ClipPipesWarning, match="bad.mp4"):
        samples = list(pipe.decode_clips(on_error="replace"))
    assert [(sample["path"], sample["failed"]) for sample in samples] == [
        (str(good[0]), f) for f in (True, False)
    ]


def test_sound_has_one_length_and_leaves_the_frames_alone(dataset):
    options = {"batch_size": 4, "num_frames": 6, "stride": 2, "size": 16}
    plain, heard = (next(iter(cp.recipes.kinetics_train(dataset, audio=a, **options))) for a in (None, True))
    assert heard["audio"].shape == (4, 1, 6400)
    assert not heard["audio"].any()
    assert not heard["has_audio"].any()
    assert heard["video"].equal(plain["video"])
    assert "audio" not in plain


@pytest.mark.usefixtures("no_earlier_threads")
def test_an_abandoned_loop_leaves_no_thread(dataset):
    for _ in cp.recipes.kinetics_train(dataset, batch_size=2, num_frames=2, size=16):
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("clippipes")]


def test_a_clip_past_the_memory_limit_is_refused(dataset):
    with pytest.raises(cp.UsageError, match="past the limit"):
        next(iter(cp.recipes.kinetics_train(dataset, num_frames=4000, size=4096)))
