"""Sizes, rates and lengths from a table's columns."""

import pytest

import clippipes as cp
from clippipes.testing import read_stamps, write_video

ROLES = {"width": "w", "height": "h", "fps": "fps", "duration": "seconds", "label": None}
SHAPES = [(10, 32, 48), (30, 32, 48), (10, 48, 32)]


def listed(tmp_path, lines, header="path,w,h,fps,seconds", **roles):
    (tmp_path / "all.csv").write_text("\n".join([header, *lines]))
    return cp.list_videos(tmp_path / "all.csv", columns=ROLES | roles)


def test_planning_opens_no_file(tmp_path):
    lines = [
        "a.mp4,96,64,30000/1001,0:00:01.001",
        "b.mp4,64,96,25,0.5",
        "c.mp4,96.0,64,25,",
        "d.mp4,-1,64,25,2",
    ]
    with pytest.warns(cp.ClipPipesWarning, match="2 row.*line 4"):
        videos = listed(tmp_path, lines)
    assert [(v.info.width, v.info.num_frames) for v in videos] == [(96, 30), (64, 12), (0, 0), (0, 0)]
    assert videos[0].info.fps == 30000 / 1001 and videos[0].extras["h"] == 64
    with pytest.warns(cp.ClipPipesWarning, match="leaves out 2 of 4"):
        plan = videos.batch_by_shape(SHAPES, 1)
    assert {(clip.index, clip.sampler.num_frames, *clip.spatial.size) for [clip] in plan} == {
        (0, *SHAPES[1]),
        (1, *SHAPES[2]),
    }
    with pytest.raises(cp.UsageError, match="has_audio"):
        videos.filter(lambda video: video.info.has_audio)


def test_a_segments_end_serves_for_a_length(tmp_path):
    header, lines = "path,w,h,fps,seconds,start,end", ["a.mp4,96,64,10,1.5,20,21.5", "a.mp4,96,64,10,3,30,33"]
    plan = listed(tmp_path, lines, header, duration=None).batch_by_shape(SHAPES, 1)
    assert sorted((clip.index, clip.sampler.num_frames) for [clip] in plan) == [(0, 10), (1, 30)]
    with pytest.raises(cp.DatasetError, match=r"line 2.*whole file's length"):
        listed(tmp_path, lines, header, start="start", end="end")


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"size": (96, 64)}, "64x96"),
        ({"size": (32, 48)}, "48x32"),
        ({"num_frames": 29}, "requires 30"),
        ({"num_frames": 200}, "6.67 s"),
        ({"fps": 25}, "25.00 fps"),
    ],
)
def test_a_file_that_contradicts_its_row_is_a_bad_file(tmp_path, wrong, cause):
    for number in range(3):
        options = {"size": (64, 96), "num_frames": 31, "fps": 30} | (wrong if number == 1 else {})
        write_video(tmp_path / f"{number}.mp4", video_id=number, **options)
    plan = (
        listed(tmp_path, [f"{n}.mp4,96,64,29.97,1.02" for n in range(3)])
        .batch_by_shape(SHAPES, 1)
        .read_ranges()
    )
    with pytest.raises(cp.VideoError, match=f"1.mp4.*{cause}"):
        list(plan.decode_clips())
    samples = [sample for [sample] in plan.decode_clips(on_error="replace")]
    assert sum(sample["failed"] for sample in samples) == 1
    for sample in samples:
        ids, frames = read_stamps(sample["video"])
        assert ids[0] != 1 and len(set(frames.tolist())) == 30


@pytest.mark.parametrize(
    ("lines", "roles", "cause"),
    [
        (["a.mp4,96,64,30,1"], {"height": None}, "name `width` and `height`"),
        (["a.mp4,96,64,30,1"], {"duration": None}, "no length"),
        (["a.mp4,96,64,30,1", "b.mp4,wide,64,30,1"], {}, "line 3: `w` is 'wide'; write a number"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, lines, roles, cause):
    with pytest.raises(cp.ClipPipesError, match=cause):
        listed(tmp_path, lines, **roles)
