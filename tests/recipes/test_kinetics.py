import pytest
import torch
from torch.utils.data import DataLoader

import clippipes as cp
from clippipes import recipes
from clippipes.testing import read_stamps

SMALL = {"num_frames": 4, "stride": 2, "size": 32}


def same(first, second):
    return len(first) == len(second) and all(
        a[key].equal(b[key]) for a, b in zip(first, second, strict=True) for key in a if key != "path"
    )


def test_training_batches_hold_what_they_say(dataset):
    pipe = recipes.kinetics_train(dataset, batch_size=5, spatial=cp.Resize((48, 48)), num_frames=4, stride=2)
    batches = list(pipe)
    assert len(batches) == len(pipe) == 2
    for batch in batches:
        assert (batch["video"].shape, batch["video"].dtype) == ((5, 3, 4, 48, 48), torch.uint8)
        ids, frames = read_stamps(batch["video"].transpose(1, 2))
        assert frames.equal(batch["frame_indices"])
        assert (frames.diff() == 2).all()
        assert ids[:, 0].equal(batch["video_index"])
        assert batch["label"].equal(ids[:, 0] // 4)
        assert [pipe.classes[label] for label in batch["label"]] == [
            path.split("/")[-2] for path in batch["path"]
        ]
        assert batch["valid"].all()
        assert not batch["failed"].any()


def test_evaluation_gives_each_video_once_and_pads(dataset):
    batches = list(recipes.kinetics_eval(dataset, batch_size=5, clips_per_video=2, crops=3, **SMALL))
    assert {batch["video"].shape for batch in batches} == {(5, 6, 3, 4, 32, 32)}
    assert torch.cat([batch["video_index"][batch["valid"]] for batch in batches]).tolist() == list(range(12))
    assert batches[0]["frame_indices"][0, :, 0].tolist() == [0, 0, 0, 23, 23, 23]
    assert read_stamps(batches[0]["video"].transpose(2, 3))[1].equal(batches[0]["frame_indices"])
    single = next(iter(recipes.kinetics_eval(dataset, clips_per_video=1, crops=1, **SMALL)))
    assert single["video"].shape == (2, 1, 3, 4, 32, 32)


@pytest.mark.parametrize("recipe", [recipes.kinetics_train, recipes.kinetics_eval])
def test_s3_workers_and_threads_change_nothing(dataset, s3, recipe):
    local = list(recipe(dataset, batch_size=3, threads=1, **SMALL))
    remote = recipe(s3.upload(dataset), batch_size=3, threads=3, storage_options=s3.storage_options, **SMALL)
    assert same(local, list(remote))
    assert same(local, list(DataLoader(remote, batch_size=None, num_workers=2)))


def test_the_real_videos_stream_exactly_from_disk_and_s3(shared_data, s3):
    options = {
        "batch_size": 1,
        "num_frames": 4,
        "stride": 3,
        "spatial": cp.CenterCrop(96),
        "on_error": "raise",
    }
    local = list(recipes.kinetics_train(shared_data / "videos", **options))
    remote = recipes.kinetics_train(
        s3.upload(shared_data / "videos"), storage_options=s3.storage_options, **options
    )
    assert same(local, list(DataLoader(remote, batch_size=None, num_workers=2)))
    assert len(local) == len(list(shared_data.glob("videos/*/*")))
    for batch in local:
        whole = cp.read_frames(batch["path"][0], batch["frame_indices"][0])
        top, left = (round((side - 96) / 2) for side in whole.shape[-2:])
        assert batch["video"][0].transpose(0, 1).equal(whole[..., top : top + 96, left : left + 96])


def test_a_transform_may_change_type_and_size(dataset):
    pipe = recipes.kinetics_eval(dataset, clips_per_video=2, transform=lambda v: v[::2, :, :8] / 255, **SMALL)
    video = next(iter(pipe))["video"]
    assert (video.shape, video.dtype) == ((2, 6, 3, 2, 8, 32), torch.float32)


def test_torchvision_transforms_work(dataset):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    transform = v2.Compose([v2.RandomCrop(20), v2.ColorJitter(0.4), v2.ToDtype(torch.float32, scale=True)])
    first, second = (list(recipes.kinetics_train(dataset, transform=transform, **SMALL)) for _ in range(2))
    assert first[0]["video"].shape == (8, 3, 4, 20, 20)
    assert same(first, second)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("thread", "mean threads"),
        ("batchsize", "mean batch_size"),
        ("num_workers", "Loader"),
        ("zz", "stride"),
    ],
)
def test_an_unknown_option_is_refused_with_advice(dataset, name, advice):
    with pytest.raises(cp.UsageError, match=f"{name} is not an option of kinetics_train: .*{advice}"):
        recipes.kinetics_train(dataset, **{name: 2})


def test_an_option_that_a_sampler_or_crop_overrules_is_warned_of(dataset, recwarn):
    own = {"sampler": cp.RandomClips(4), "spatial": cp.RandomCrop(32)}
    recipes.kinetics_train(dataset, num_frames=4, size=32, flip=False, fps=None, **own)
    assert not recwarn
    recipes.kinetics_train(dataset, stride=8, flip=True, **own)
    assert [str(warning.message).split()[0] for warning in recwarn] == ["stride=8", "flip=True"]
    assert recwarn[0].filename == __file__


@pytest.mark.parametrize("recipe", [recipes.kinetics_train, recipes.kinetics_eval])
def test_a_pipe_of_videos_is_a_source(dataset, recipe):
    videos = cp.list_videos(dataset).filter(lambda video: video.index % 3 == 0)
    pipe = recipe(videos, batch_size=4, **SMALL)
    [batch] = pipe
    assert (sorted(batch["video_index"].tolist()), pipe.classes) == ([0, 3, 6, 9], videos.classes)
    with pytest.raises(cp.UsageError, match="split would have no effect"):
        recipe(videos, split="train")


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (0, 2, 3, 1)])
def test_a_transform_that_moves_the_channels_is_refused(dataset, order):
    with pytest.raises(cp.UsageError, match="layout="):
        next(iter(recipes.kinetics_train(dataset, transform=lambda view: view.permute(order), **SMALL)))
