import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clippipes as cp

NTSC = Fraction(30000, 1001)
RATES = [Fraction(5), Fraction(24), Fraction(25), NTSC, Fraction(30), Fraction(60000, 1001)]


def steady(frames, fps=Fraction(30), tick=None, start=0):
    tick = tick or 1 / Fraction(fps)
    times = [start + round(n / fps / tick) for n in range(frames + 1)]
    return cp.Timeline(np.array(times[:-1]), times[-1], tick)


def clips(sampler, timeline, fraction=0.5):
    return [sampler.frames(timeline, n, fraction) for n in range(sampler.count(timeline))]


@st.composite
def timelines(draw):
    frames = draw(st.integers(1, 400))
    if draw(st.booleans()):
        tick = draw(st.sampled_from([None, Fraction(1, 1000), Fraction(1, 90000)]))
        return steady(frames, draw(st.sampled_from(RATES)), tick, draw(st.integers(0, 10**6)))
    times = np.cumsum(np.random.default_rng(draw(st.integers(0, 99))).integers(1, 200, frames + 1))
    return cp.Timeline(times[:-1], int(times[-1]), Fraction(1, 1000))


@st.composite
def samplers(draw):
    count, short = draw(st.integers(1, 33)), draw(st.sampled_from(["repeat", "loop", "drop"]))
    spacing = draw(
        st.fixed_dictionaries(
            {"stride": st.integers(1, 8), "fps": st.sampled_from([None, 7.5, 29.97, *RATES])}
        )
        | st.fixed_dictionaries({"duration": st.sampled_from([0.1, 16 / 30, 1, 2.1333])})
    )
    return draw(
        st.sampled_from(
            [
                cp.RandomClips(count, clips_per_video=2, short=short, **spacing),
                cp.RandomClips(count, on_keyframes=True, short=short, **spacing),
                cp.UniformClips(count, step=50, cover_end=True, short=short, **spacing),
                cp.SpacedClips(count, clips_per_video=3, short=short, **spacing),
                cp.SegmentFrames(count, short=short),
                cp.WholeVideo(count, short=short),
                cp.FrameNumbers(range(0, 3 * count, 3), short=short),
            ]
        )
    )


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(samplers(), timelines(), st.sampled_from([0.0, 0.37, math.nextafter(1, 0)]))
def test_a_clip_has_exactly_num_frames_all_in_range(sampler, timeline, fraction):
    found = clips(sampler, timeline, fraction)
    assert found or sampler.short == "drop"
    for frames in found:
        assert len(frames) == sampler.num_frames
        assert all(type(frame) is int and 0 <= frame < timeline.num_frames for frame in frames)
        assert sampler.short == "loop" or frames == sorted(frames)


@pytest.mark.parametrize("tick", [None, Fraction(1, 1000), Fraction(1, 90000)])
@pytest.mark.parametrize("fps", RATES)
def test_resampling_to_a_videos_own_rate_or_half_of_it_is_plain_counting(fps, tick):
    for frames in range(2, 130, 7):
        timeline = steady(frames, fps, tick, start=1234)
        assert clips(cp.UniformClips(1, fps=fps), timeline) == [[n] for n in range(frames)]
        assert clips(cp.UniformClips(1, fps=fps / 2), timeline) == [[n] for n in range(0, frames, 2)]
    assert timeline.fps == fps


def test_resampling_takes_the_frame_on_show():
    timeline = cp.Timeline(np.array([0, 100, 150, 700, 900]), 1000, Fraction(1, 1000))
    assert clips(cp.UniformClips(5, fps=5), timeline) == [[0, 2, 2, 2, 3]]
    assert clips(cp.UniformClips(4, duration=2), steady(120)) == [[0, 15, 30, 45], [60, 75, 90, 105]]
    assert clips(cp.UniformClips(4, fps=60), steady(2)) == [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (cp.UniformClips(2, stride=2), [[0, 2], [4, 6]]),
        (cp.UniformClips(2, stride=2, cover_end=True), [[0, 2], [4, 6], [7, 9]]),
        (cp.UniformClips(5, cover_end=True), [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]),
        (cp.UniformClips(4, step=3), [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]]),
        (cp.SpacedClips(2, clips_per_video=3), [[0, 1], [4, 5], [8, 9]]),
        (cp.SpacedClips(2), [[4, 5]]),
        (cp.SegmentFrames(3, random=False), [[1, 4, 8]]),
        (cp.WholeVideo(4), [[0, 3, 6, 9]]),
        (cp.FrameNumbers([7, 1, 1, 30]), [[7, 1, 1, 9]]),
        (cp.RandomClips(4, stride=4), [[0, 4, 8, 9]]),
        (cp.RandomClips(4, stride=4, short="loop"), [[0, 4, 8, 2]]),
        (cp.RandomClips(4, stride=4, short="drop"), []),
        (cp.RandomClips(4, stride=3, short="raise"), [[0, 3, 6, 9]]),
    ],
)
def test_known_clips_of_ten_frames(sampler, expected):
    assert clips(sampler, steady(10)) == expected


def test_random_choices_reach_every_place_and_no_other():
    fractions = np.linspace(0, 0.999, 200).tolist()
    assert {cp.RandomClips(4).frames(steady(10), 0, f)[0] for f in fractions} == set(range(7))
    picks = np.array([cp.SegmentFrames(3).frames(steady(9), 0, f) for f in fractions])
    assert [set(column) for column in picks.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}]
    keyed = cp.Timeline(np.arange(40), 40, Fraction(1, 30), np.array([0, 12, 24, 38]))
    assert {cp.RandomClips(4, on_keyframes=True).frames(keyed, 0, f)[0] for f in fractions} == {0, 12, 24}


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: cp.RandomClips(0), "num_frames=0"),
        (lambda: cp.RandomClips(4, stride=1.5), "stride=1.5"),
        (lambda: cp.RandomClips(4, fps=0), "fps=0"),
        (lambda: cp.RandomClips(4, duration=1, fps=5), "duration=1"),
        (lambda: cp.UniformClips(4, short="pad"), "short='pad'"),
        (lambda: cp.FrameNumbers([-1]), "numbers=-1"),
        (
            lambda: clips(cp.RandomClips(11, short="raise"), steady(10)),
            "spans 11 frames and the video has 10",
        ),
    ],
)
def test_mistakes_are_named(make, named):
    with pytest.raises(cp.UsageError, match=named):
        make()
