"""A folder of images is read in one provable way, or refused."""

import random
from itertools import accumulate

import pytest

import clippipes as cp
from clippipes.containers.images import find_frames, frames_among


def named(form, numbers=range(1, 13)):
    return [form.format(n) for n in numbers]


FRAMES = named("img_{:05d}.jpg")
FLOW = named("flow_x_{:05d}.jpg"), named("flow_y_{:05d}.jpg")
SCATTERED = list(accumulate([3, 40, 2, 700, 19, 160, 5, 1100, 60, 310]))


def read(names, choice=None):
    """The frames, or None for separate pictures; and what was reported."""
    shuffled, reports = random.Random(0).sample(names, len(names)), []
    found = find_frames([f"v/{name}" for name in shuffled], "root", (), choice, reports.append)
    assert set(found) == ({"v"} if "v" in found else {f"v/{name}" for name in names if "mp4" not in name})
    return found.get("v"), reports


@pytest.mark.parametrize(
    ("frames", "beside"),
    [
        (FRAMES, ["thumb_256.jpg"]),
        (FRAMES, ["img_00001 (1).jpg", "img_00002 copy.jpg"]),
        (named("img_{:05d} (1).jpg"), []),
        ([f"{n:04d}_{round(n * 33.3)}ms.jpg" for n in range(1, 13)], []),
        (named("{}_1080p.png"), []),
        ([f"{n:04d}_{round(n * 33.3)}ms.jpg" for n in range(10, 22)], []),
        (named("P01_{:04d}.jpg"), []),
        (named("take1.{}.png"), []),
        (named("{:.6f}.png", [1305031102.875304 + n / 30 + n % 2 / 500 for n in range(12)]), []),
        (named("{:g}.jpg", [n / 25 for n in range(30)]), []),
        (named("{}.png", range(1403636579763555584, 1403636580363555584, 50_000_000)), []),
        (named("{}.jpg", range(300, 400, 5)), []),
        (FLOW[0], []),
    ],
)
def test_frames(frames, beside):
    found, reports = read(frames + beside)
    assert found == frames == frames_among(frames[::-1] + beside)
    assert [report[:10] for report in reports] == [f"{len(beside)} image(s)"] * bool(beside)


@pytest.mark.parametrize(
    "names",
    [
        ["portrait.jpg"],
        ["cat.jpg", "dog7.jpg", "IMG_0412.JPG", "IMG_0413.JPG", "IMG_0414.JPG", "DSC00088.JPG"],
        [
            f"IMG_202103{n + 1:02d}_{at * 97 % 235959:06d}.jpg"
            for n, at in zip([0, 0, 0, 3, 3, 9, 9, 9, 20, 27], SCATTERED, strict=True)
        ],
        [f"{n}_{n * 7919 % 4096:x}e.jpg" for n in SCATTERED],
        [*named("{}.jpg"), *named("{}.mp4")],
    ],
)
def test_separate_pictures(names):
    assert read(names) == (None, [])


@pytest.mark.parametrize(
    ("frames", "beside"),
    [
        (FLOW[0], FLOW[1]),
        (FLOW[0], [*FLOW[1], "thumb_256.jpg"]),
        (named("{:05d}.jpg"), named("{:05d}.png")),
        (named("depth_{}.png"), named("rgb_{}.png")),
        (named("{}_left.png"), named("{}_right.png")),
        (named("{:03d}_cam0.png"), named("{:03d}_cam1.png")),
        (named("cam0_{:03d}.png"), named("cam1_{:03d}.png")),
        ([f"frame_{n:04d}_{round(n * 33.4)}ms.jpg" for n in range(0, 60, 5)], []),
        (FRAMES, ["rgb.mp4", "depth.mp4"]),
        (FRAMES[:3], ["thumb_256.jpg"]),
        (FRAMES[:5] + FRAMES[6:], []),
        (FRAMES[:5] + FRAMES[6:], ["img_00006 (1).jpg"]),
        (FRAMES, ["clip.mp4"]),
        (["0001_33ms.jpg", "0002_67ms.jpg", "0003_100ms.jpg"], []),
        ([f"2021-03-04_12-00-{n // 10:02d}-{n % 10}00.jpg" for n in range(30)], []),
        ([f"{n:04d}_{n * 7919 % 4096:x}e.jpg" for n in range(12)], []),
        (named("n01440764_{}.JPEG", SCATTERED), []),
        (named("COCO_train2014_{:012d}.jpg", SCATTERED[:2]), []),
        (named("DSC_{:04d}.JPG"), []),
    ],
)
def test_a_doubtful_folder_is_refused_with_advice_that_works(frames, beside):
    with pytest.raises(cp.DatasetError, match="root/v: ") as error:
        read(frames + beside)
    *patterns, stills = (part.split("'")[0] for part in str(error.value).split("frame_folders='")[1:])
    # A copy that fills a gap is the missing frame.
    expected = sorted(frames + beside) if any("(1)" in name for name in beside) else frames
    results = [read(frames + beside, pattern) for pattern in patterns]
    assert (expected, []) in results and all(
        f"for {len(found)} frames" in str(error.value) for found, _ in results
    )
    assert read(frames + beside, stills) == (None, [])


@pytest.mark.parametrize(
    "names", [FLOW[0] + FLOW[1], named("{}.jpg") + named("{}.png"), ["0.1.jpg", "0.25.jpg", "0.3.jpg"]]
)
def test_frames_in_no_one_order_are_never_interleaved(names):
    assert frames_among(names) == []
    with pytest.raises(cp.DatasetError, match="narrower pattern"):
        read(names, "*")
