from itertools import islice

import pytest
import torch

import clippipes as cp
from clippipes.core.failures import Failure
from tests.loader.tools import numbers, shown, train

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")


def normalized(pixels, axis=-4):
    return ((pixels.movedim(axis, -1) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).movedim(-1, axis)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 3, 4, 5, 5), -4), ((2, 6, 3, 4, 5, 5), -4), ((2, 4, 3, 5, 5), -3), ((2, 3, 5, 5), 1)],
)
def test_normalize_follows_its_formula_and_finds_the_channels(shape, axis):
    pixels = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    for options in ({}, {"channel_axis": axis}):
        torch.testing.assert_close(cp.Normalize(MEAN, STD, **options)(pixels), normalized(pixels, axis))
    assert cp.Normalize(MEAN, STD, dtype=torch.bfloat16)(pixels).dtype == torch.bfloat16
    for normalize in (cp.Normalize(0.45, 0.2), cp.Normalize([0.45], (0.2,)), cp.Normalize([0.45] * 3, 0.2)):
        torch.testing.assert_close(normalize(pixels), (pixels / 255 - 0.45) / 0.2)


def test_normalize_refuses_what_does_not_fit():
    for shape, axis in (
        ((2, 3, 3, 5, 5), None),
        ((2, 4, 5, 5), None),
        ((2, 4, 3, 5, 5), -4),
        ((3, 5, 5), -4),
    ):
        with pytest.raises(cp.UsageError, match="channel_axis"):
            cp.Normalize(MEAN, STD, channel_axis=axis)(torch.zeros(shape, dtype=torch.uint8))
    with pytest.raises(cp.UsageError, match="takes uint8"):
        cp.Normalize(MEAN, STD)(torch.rand(2, 3, 4, 5, 5))
    for std in ((1, 0, 1), (1, 1), "1", None, ()):
        with pytest.raises(cp.UsageError, match="std="):
            cp.Normalize(MEAN, std)
    loader = cp.Loader(numbers(), normalize=cp.Normalize(MEAN, STD))
    with pytest.raises(cp.UsageError, match="collate"):
        list(loader)
    assert loader.state_dict()["position"] == 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_batches_arrive_on_the_device_normalised(dataset, device, workers):
    loader = cp.Loader(train(dataset), num_workers=workers, device=device, normalize=cp.Normalize(MEAN, STD))
    for batch, plain in zip(loader, train(dataset), strict=True):
        assert batch["video"].device.type == batch["label"].device.type == device
        torch.testing.assert_close(batch["video"].cpu(), normalized(plain["video"]))
        assert batch["path"] == plain["path"]
    assert len(list(islice(loader, 2))) == 2 and loader.state_dict()["position"] == 4


def test_pixels_stay_uint8_until_they_are_on_the_device(dataset):
    def normalize(pixels):
        assert (pixels.dtype, pixels.device.type) == (torch.uint8, "meta")
        return cp.Normalize(MEAN, STD)(pixels)

    batch = next(iter(cp.Loader(train(dataset), device="meta", normalize=normalize)))
    assert (batch["video"].dtype, batch["video"].shape) == (torch.float32, (2, 3, 2, 16, 16))
    assert all(value.is_meta for value in batch.values() if isinstance(value, torch.Tensor))


def test_tensors_move_within_lists_and_tuples():
    [(plain, [named])] = cp.Loader([(torch.ones(1), [Failure("path", torch.ones(1))])], device="meta")
    assert plain.is_meta and named.cause.is_meta and named.path == "path"


@no_gpu
def test_the_errors_without_a_gpu_say_so(dataset):
    with pytest.raises(cp.UsageError, match="device='cuda' is not available: torch sees 0 CUDA devices"):
        cp.Loader(numbers(), device="cuda")
    with pytest.raises(cp.UsageError, match="hwaccel='cuda' needs an NVIDIA GPU"):
        train(dataset, hwaccel="cuda")


@pytest.mark.parametrize("device", ["gpu", 1.5, "cuda:99", "hpu"])
def test_a_device_that_cannot_be_used_is_refused(device):
    with pytest.raises(cp.UsageError, match="device="):
        cp.Loader(numbers(), device=device)


@gpu
@pytest.mark.parametrize("workers", [0, 1])
def test_pin_memory_pins(dataset, workers):
    assert all(
        b["video"].is_pinned() for b in cp.Loader(train(dataset), num_workers=workers, pin_memory=True)
    )


@gpu
def test_nvdec_gives_the_same_frames(dataset):
    for batch, plain in zip(train(dataset, hwaccel="cuda", on_error="raise"), train(dataset), strict=True):
        assert shown(batch) == shown(plain)
        assert (batch["video"].int() - plain["video"].int()).abs().max() <= 3
