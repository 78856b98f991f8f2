"""An argument of the wrong type is a `UsageError`, or else harmless: never another kind of error."""

import inspect
import warnings
from contextlib import suppress
from itertools import islice

import pytest

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_lerobot
from tests.released.cases import STORED

JUNK = [True, 0.5, float("nan"), -1, "x", b"x", [None], {"x": None}, object()]
ROBOT = "memory://arguments/robot"
SMALL = {"source": STORED / "videos", "num_frames": 1, "size": 8}


def videos():
    return cp.list_videos(STORED / "videos").take(2)


def clips():
    return videos().sample_clips(cp.RandomClips(1))


def used(value):
    if hasattr(value, "frames"):
        return videos().sample_clips(value).decode_clips()
    if hasattr(value, "views"):
        return clips().decode_clips(value)
    if hasattr(value, "draw"):
        return clips().decode_clips(augment=value)
    return clips().decode_clips(audio=value) if isinstance(value, cp.Audio) else value


CALLS = [
    *((getattr(cp, name), {"size": 8}) for name in ("Resize", "CenterCrop", "RandomResizedCrop")),
    *((getattr(cp, name), {"num_frames": 2}) for name in ("RandomClips", "UniformClips", "SegmentFrames")),
    (cp.FrameNumbers, {"numbers": [0]}),
    (cp.FramesAtRate, {"fps": 2}),
    (cp.AroundFrames, {"offsets": [0]}),
    (cp.SameCrop, {"name": "low"}),
    (cp.LeRobot, {"source": ROBOT}),
    (recipes.lerobot, {"source": ROBOT, "batch_size": 1}),
    (cp.Audio, {}),
    *((getattr(cp, name), {"p": 1}) for name in ("RandAugment", "ColorJitter", "RandomErasing", "MixUp")),
    (cp.GaussianBlur, {"kernel_size": 3}),
    (cp.Normalize, {"mean": 0, "std": 1}),
    (cp.DiskCache, {"folder": "cache"}),
    (cp.list_videos, {"source": STORED / "videos"}),
    (cp.list_digits, {"root": STORED / "digits"}),
    (cp.list_tfrecords, {"source": STORED / "records"}),
    (cp.read_idx, {"source": STORED / "digits/qmnist-train-labels-idx2-int"}),
    (cp.read_frames, {"source": STORED / "videos/cat/a.mp4", "frames": [0]}),
    (cp.Loader, {"pipe": [1]}),
    (cp.mix, {"pipes": [[1]]}),
    (lambda: videos().split, {"sizes": [1]}),
    (lambda: videos().sample_clips, {"sampler": cp.RandomClips(1)}),
    (lambda: videos().sample_weighted, {"power": 1}),
    (lambda: videos().batch_by_class, {"classes_per_batch": 1, "examples_per_class": 1}),
    (lambda: videos().bucket_by_class, {"classes_per_batch": 1, "examples_per_class": 1}),
    (lambda: videos().batch_by_shape, {"shapes": [(1, 8, 8)], "batch_size": 1}),
    (lambda: clips().batch(1).decode_clips().collate_clips, {}),
    (
        recipes.captioned_clips,
        {"source": [{"path": STORED / "videos/cat/a.mp4", "text": "a"}], "batch_size": 1},
    ),
    (lambda: clips().read_ranges, {}),
    (lambda: clips().decode_clips, {}),
    (recipes.kinetics_train, SMALL | {"batch_size": 6}),
    (recipes.kinetics_eval, SMALL | {"clips_per_video": 1, "batch_size": 6}),
]


@pytest.mark.parametrize(("call", "good"), CALLS, ids=lambda value: getattr(value, "__name__", ""))
def test_junk_in_any_argument(call, good, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("ignore")
    if good.get("source") == ROBOT:
        write_lerobot(ROBOT, lengths=[2])
    call, escaped = call() if call.__name__ == "<lambda>" else call, []
    for name in inspect.signature(call).parameters.keys() - {"listing", "download", "download_url"}:
        for junk in JUNK:
            try:
                with suppress(cp.ClipPipesError):
                    result = used(call(**good | {name: junk}))
                    list(islice(result, 1) if isinstance(result, cp.Pipe | cp.Loader) else ())
            except Exception as error:
                escaped.append(f"{name}={junk!r}: {error!r}")
    assert not escaped, "\n".join(escaped)


@pytest.mark.parametrize(
    "make",
    [
        lambda: cp.list_videos(STORED / "videos", cache=True),
        lambda: cp.RandomResizedCrop(8, scale=0.5),
        lambda: cp.FrameNumbers(3),
        lambda: clips().decode_clips(transform="x"),
        lambda: cp.Normalize(float("nan"), 1),
        lambda: cp.list_videos(STORED / "videos", storage_options={"retry_seconds": "soon"}),
    ],
)
def test_these_are_refused_at_once(make):
    with pytest.raises(cp.UsageError, match="pass "):
        make()
