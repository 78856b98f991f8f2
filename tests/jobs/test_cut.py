"""`prepare(cut=True)`."""

import pytest

import clippipes as cp
from clippipes.testing import read_stamps, write_video
from tests.jobs.tools import EveryFrame, contents
from tests.video.sound import with_sound

SPANS = [("a", 0.5, 1.5), ("b", 0.2, 0.3), ("a", 0.1, 0.9), ("a", 0.5, 1.5), ("a", 1.9, 7), ("b", None, None)]


@pytest.fixture
def rows(tmp_path):
    for number, name in enumerate("ab"):
        write_video(tmp_path / f"in/{name}.mp4", num_frames=60, video_id=number)
    return [
        {
            "path": tmp_path / f"in/{name}.mp4",
            "start": start,
            "end": end,
            "label": n % 2,
            "caption": f"take {n}",
        }
        for n, (name, start, end) in enumerate(SPANS)
    ]


def examples(videos):
    samples = videos.sample_clips(EveryFrame()).decode_clips()
    return [(s["label"], s["caption"], *(t.tolist() for t in read_stamps(s["video"]))) for s in samples]


@pytest.mark.parametrize("format", ["files", "tar"])
def test_each_segment_has_exactly_its_frames(rows, tmp_path, format):
    report = cp.prepare(rows, tmp_path / "out", cut=True, format=format, num_workers=0)
    videos = cp.list_videos(tmp_path / "out")
    assert (report.videos, report.written, videos[0].start_seconds) == (5, 5, None)
    assert examples(videos) == examples(cp.list_videos(rows))
    assert examples(videos)[0] == (0, "take 0", [0] * 30, [*range(15, 45)])
    before = contents(tmp_path / "out")
    assert cp.prepare(rows, tmp_path / "out", cut=True, format=format, num_workers=0).written == 0
    assert contents(tmp_path / "out") == before


def test_frame_spans_at_another_rate(rows, tmp_path):
    table = [{"path": rows[0]["path"], "label": 0, "caption": ["x", "y"], "at": [[7, 19], [40, 46]]}]
    cp.prepare(table, tmp_path / "out", columns={"frame_span": "at"}, cut=True, fps=10, num_workers=0)
    assert [frames for *_, frames in examples(cp.list_videos(tmp_path / "out"))] == [
        [7, 10, 13, 16],
        [40, 43],
    ]


def test_each_source_is_read_once_by_one_rank(rows, tmp_path, s3):
    url = s3.upload(tmp_path / "in")
    rows = [rows[0] | {"path": f"{url}/a.mp4", "start": n / 10, "end": n / 10 + 1} for n in range(10)]
    options = {"cut": True, "num_workers": 0, "storage_options": s3.storage_options}
    s3.reset_counts()
    cp.prepare(rows[:1], tmp_path / "one", **options)
    for_one = sum(request.method == "GET" for request in s3.log)
    s3.reset_counts()
    written = [cp.prepare(rows, tmp_path / "all", rank=n, world_size=2, **options).written for n in (0, 1)]
    assert (sorted(written), sum(request.method == "GET" for request in s3.log)) == ([0, 10], for_one)


def test_a_segment_past_the_end_is_left_out_alone(rows, tmp_path):
    report = cp.prepare([*rows, rows[0] | {"start": 5, "end": 6}], tmp_path / "out", cut=True, num_workers=0)
    assert list(report.unreadable) == ["a.mp4 at 5-6"]
    assert examples(cp.list_videos(tmp_path / "out")) == examples(cp.list_videos(rows))


def test_sound_is_cut_with_the_frames(tmp_path):
    (source := tmp_path / "a.mp4").write_bytes(with_sound("mp4", "aac"))
    rows = [{"path": source, "label": 0, "span": [[1, 2], [2.2, 3]]}]
    cp.prepare(rows, tmp_path / "out", cut=True, audio=True, num_workers=0)
    samples = cp.list_videos(tmp_path / "out").sample_clips(EveryFrame()).decode_clips(audio=True)
    for sample, flash in zip(samples, (5, 7), strict=True):
        assert sample["video"].float().mean((1, 2, 3)).argmax() == flash
        click = sample["audio"].abs().flatten().argmax() / cp.Audio().sample_rate
        assert click == pytest.approx(flash / 25, abs=0.003)


def test_cut_needs_segments_and_encoding(rows, dataset, tmp_path):
    with pytest.raises(cp.UsageError, match="no segments"):
        cp.prepare(dataset, tmp_path / "out", cut=True)
    with pytest.raises(cp.UsageError, match="leave out cut"):
        cp.prepare(rows, tmp_path / "out", cut=True, copy=True)
