"""Clips around a frame, the source's size and rate, and ragged columns."""

import pytest
import torch

import clippipes as cp
from clippipes.testing import check_pipe, write_video
from tests.several.tools import stamps

pytestmark = pytest.mark.filterwarnings("ignore:.*no column is called `label`")


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "v.mkv", num_frames=30, size=(48, 64), fps=25)


def test_there_is_a_clip_at_every_frame_clamped_to_the_segment(video):
    clips = cp.list_videos([{"path": video, "start": 0.2, "end": 0.36}]).sample_clips(
        cp.AroundFrames([-2, 0, 1])
    )
    pipe = clips.batch(4).shard(tail="keep").decode_clips().collate_clips("TCHW")
    [batch] = pipe
    assert [stamps(clip)[1] for clip in batch["video"]] == [[5, 5, 6], [5, 6, 7], [5, 7, 8], [6, 8, 8]]
    assert batch["frame_mask"].int().tolist() == [[0, 1, 1], [0, 1, 1], [1, 1, 1], [1, 1, 0]]
    check_pipe(lambda: pipe)


def test_a_column_gives_the_time_of_each_examples_clip(video):
    rows = [{"path": video, "when": seconds} for seconds in (0, 0.28, 0.31, 1.19)]
    samples = list(cp.list_videos(rows).sample_clips(cp.AroundFrames([0, 1], at="when")).decode_clips())
    assert [stamps(sample["video"])[1] for sample in samples] == [[0, 1], [7, 8], [7, 8], [29, 29]]
    assert samples[-1]["frame_mask"].tolist() == [True, False]


def test_a_time_outside_the_video_is_an_error(video):
    clips = cp.list_videos([{"path": video, "when": 902}]).sample_clips(cp.AroundFrames([0], at="when"))
    with pytest.raises(cp.VideoError, match="`when` is 902 s, outside its frames"):
        list(clips.decode_clips())


def test_a_sample_carries_its_sources_size_and_rate_on_request(video):
    clips = cp.list_videos([video]).sample_clips(cp.RandomClips(2)).batch(1)
    [batch] = clips.decode_clips(cp.CenterCrop(16), return_info=True).collate_clips()
    assert [batch[f"source_{key}"].tolist() for key in ("size", "fps", "frames")] == [[[48, 64]], [25], [30]]
    assert "source_size" not in next(iter(clips.decode_clips().collate_clips()))


def with_boxes(sample):
    return sample | {"boxes": torch.zeros(sample["count"], 4)}


@pytest.mark.parametrize("counts", [(2, 2), (0, 3)])
def test_ragged_columns_are_lists_every_time(video, counts):
    rows = [{"path": video, "count": count, "corners": [[0.5] * 4] * count} for count in counts]
    samples = cp.list_videos(rows).sample_clips(cp.RandomClips(1)).decode_clips().map(with_boxes).batch(2)
    [batch] = samples.collate_clips(ragged=["boxes"])
    assert type(batch["boxes"]) is type(batch["corners"]) is list
    assert tuple(map(len, batch["boxes"])) == tuple(map(len, batch["corners"])) == counts
    if len(set(counts)) > 1:
        with pytest.raises(cp.UsageError, match=r"`boxes` cannot be collated.*ragged=\['boxes'\]"):
            list(samples.collate_clips())


def test_a_time_may_have_leading_zeros(video, tmp_path):
    (table := tmp_path / "times.csv").write_text("path,when\nv.mkv,0001\n")
    [sample] = cp.list_videos(table).sample_clips(cp.AroundFrames([0], at="when")).decode_clips()
    assert stamps(sample["video"])[1] == [25]


def test_times_of_uncut_videos_are_refused_once_they_are_cut(video, tmp_path_factory):
    out = tmp_path_factory.mktemp("cut")
    cp.prepare([{"path": video, "start": 0.4, "end": 1.2, "when": 0.6}], out, cut=True)
    with pytest.raises(cp.UsageError, match="counts from the uncut videos"):
        cp.list_videos(out).sample_clips(cp.AroundFrames([0], at="when"))


def test_a_column_called_frame_mask_is_only_a_column(video):
    rows = [{"path": video, "frame_mask": cell} for cell in (3, None)]
    samples = cp.list_videos(rows).sample_clips(cp.RandomClips(1)).batch(2).decode_clips()
    assert samples.collate_clips()[0]["frame_mask"] == [3, None]
    assert samples.collate_clips(uneven="pad")[0]["frame_mask"].tolist() == [[True], [True]]
