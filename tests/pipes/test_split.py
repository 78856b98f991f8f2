"""`split`."""

import random
from collections import Counter
from pathlib import Path

import pytest

import clippipes as cp
from clippipes.testing import simulate
from tests.loader.tools import train


@pytest.mark.parametrize("seed", range(15))
def test_a_split_is_exact_disjoint_and_the_same_in_every_epoch(seed):
    chance = random.Random(seed)
    rows = [{"n": n, "label": min(chance.randrange(9), chance.randrange(9))} for n in range(200)]
    pipe, counts = cp.Pipe(rows).shuffle_epochs(), Counter(row["label"] for row in rows)
    for stratify in (None, "label"):
        parts = pipe.split([0.7, 0.2, 0.1], seed=seed, stratify=stratify)
        found = [[{r["n"] for r in simulate(lambda p=p: p, epoch=e)[0]} for p in parts] for e in (0, 1)]
        assert found[0] == found[1] and [len(part) for part in found[0]] == [140, 40, 20]
        assert set.union(*found[0]) == set(range(200))
    for part, share in zip(parts, (0.7, 0.2, 0.1), strict=True):
        own = Counter(row["label"] for row in part)
        assert all(abs(own[label] - share * count) < 1.5 for label, count in counts.items())


@pytest.mark.parametrize("seed", range(15))
def test_a_split_by_group_keeps_groups_whole(seed):
    chance = random.Random(seed)
    rows = [{"actor": f"p{chance.randrange(3 + 4 * seed)}"} for _ in range(300)]
    parts = [[row["actor"] for row in part] for part in cp.Pipe(rows).split([270, 30], seed=seed, by="actor")]
    assert not set(parts[0]) & set(parts[1]) and all(parts) and sum(map(len, parts)) == 300
    assert abs(len(parts[1]) - 30) <= max(Counter(row["actor"] for row in rows).values())


def segments():
    rows = [
        {"path": f"{n}.mp4", "label": "ab"[n % 2], "start": at, "end": at + 1, "location": f"room {n // 4}"}
        for n in range(20)
        for at in range(1 + n % 3)
    ]
    return cp.list_videos(rows)


@pytest.mark.parametrize("stratify", [None, "label"])
@pytest.mark.parametrize(
    "build",
    [
        segments,
        lambda: segments().shuffle_epochs().filter(lambda video: video.index != 3).map(asdict_of),
        lambda: segments().take(30).sample_clips(cp.RandomClips(2, clips_per_video=2)),
        lambda: cp.Pipe(list(segments())),
        lambda: cp.concat([segments().filter(lambda video: not video.start_seconds), segments()]),
        lambda: segments().flat_map(lambda video: [asdict_of(video)] * 2, count=2),
    ],
)
def test_a_split_keeps_a_videos_examples_together(build, stratify):
    def paths(**options):
        parts = build().split([0.7, 0.3], stratify=stratify, **options)
        return [[item["path"] if isinstance(item, dict) else item.path for item in part] for part in parts]

    first, second = paths()
    assert not set(first) & set(second) and len(first) + len(second) == len(build())
    assert abs(len(second) - 0.3 * len(build())) <= max(Counter(first + second).values())
    if stratify:
        assert {int(Path(path).stem) % 2 for path in second} == {0, 1}
    first, second = paths(by_row=True)
    assert set(first) & set(second) and len(second) == round(0.3 * len(build()))


def asdict_of(video):
    return {"path": video.path, "label": video.label}


def test_a_column_is_taken_before_an_attribute_of_its_name():
    for pipe in (segments(), segments().map(lambda video: video), cp.Pipe(list(segments()))):
        first, second = (
            {v.extras["location"] for v in part} for part in pipe.split([0.5, 0.5], by="location")
        )
        assert not first & second


@pytest.mark.filterwarnings("ignore:cannot read")
def test_a_part_keeps_the_classes_and_takes_no_stand_in_from_another(dataset):
    videos = cp.list_videos([(path, "a") for path in [*dataset.rglob("*.mp4"), *map(str, range(12))]])
    first, second = videos.split([0.5, 0.5], seed=1)
    found = {index for batch in train(first) for index in batch["video_index"].tolist()}
    assert first.classes == second.classes == ["a"] and not found & {video.index for video in second}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda pipe: cp.mix([pipe]).split([1]), "before mix"),
        (lambda pipe: pipe.split([0.5, 0.4]), "add up to 1"),
        (lambda pipe: segments().take(3).filter(lambda v: v.index).split([1, 1]), "by_row=True"),
        (lambda pipe: pipe.split(0.9), "add up to 1"),
        (lambda pipe: pipe.split([0.5, 0.5], by=bool, stratify=bool), "pass one"),
        (lambda pipe: pipe.split([0.5, 0.5], by=type), "1 groups, too few"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(cp.ClipPipesError, match=message):
        make(cp.Pipe(range(4)))


def test_the_parts_do_not_depend_on_the_sampler(tmp_path):
    for number in range(12):
        cp.testing.write_video(tmp_path / f"{number}.mp4", num_frames=4 + 4 * (number % 5))
    videos = cp.list_videos(tmp_path)
    pipes = videos, videos.sample_clips(cp.RandomClips(4)), videos.sample_clips(cp.UniformClips(4))
    assert len({frozenset(item.path for item in pipe.split([0.7, 0.3])[1]) for pipe in pipes}) == 1
