"""The literal values are those of pytorchvideo 0.1.5."""

import pytest
import torch

from clippipes import UsageError
from clippipes.compat.pytorchvideo import transforms as T


@pytest.mark.parametrize(
    "frames", [[0], [0, 4, 9], [0, 1, 3, 4, 6, 7, 9], [0, 0, 1, 1, 2, 3, 3, 4, 4, 5, 6, 6, 7, 7, 8, 9]]
)
def test_temporal_subsample(frames):
    clip = torch.arange(10.0).view(1, 10, 1, 1)
    assert T.UniformTemporalSubsample(len(frames))(clip).flatten().tolist() == frames


def test_short_side_scale():
    for given, scaled in {(30, 47): (20, 31), (47, 30): (31, 20), (30, 30): (20, 20)}.items():
        assert T.ShortSideScale(20)(torch.zeros(3, 2, *given)).shape == (3, 2, *scaled)
    ramp = torch.arange(8.0).expand(1, 1, 4, 8)
    assert T.ShortSideScale(2)(ramp)[0, 0, 0].tolist() == [0.5, 2.5, 4.5, 6.5]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        assert [T.RandomShortSideScale(8, 20)(ramp).shape[2] for _ in range(6)] == [11, 10, 9, 11, 20, 12]


@pytest.mark.parametrize(
    ("size", "corners"),
    [
        ((4, 9), [[0, 0], [0, 3], [0, 5]]),
        ((9, 4), [[0, 0], [3, 0], [5, 0]]),
        ((7, 7), [[2, 0], [2, 2], [2, 3]]),
    ],
)
def test_uniform_crop(size, corners):
    places = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij"))[:, None]
    crops = torch.stack([T.UniformCropVideo(4)({"video": places, "aug_index": n})["video"] for n in range(3)])
    assert crops.shape == (3, 2, 1, 4, 4)
    assert crops[:, :, 0, 0, 0].tolist() == corners


def test_a_tutorials_chain():
    clip = torch.full((3, 2, 4, 4), 255.0)
    chain = torch.nn.Sequential(T.Div255(), T.Normalize((0, 0.5, 1), (1, 0.25, 2)), T.Permute((1, 0, 2, 3)))
    sample = T.RemoveKey("audio")(T.ApplyTransformToKey("video", chain)({"video": clip, "audio": 0}))
    assert list(T.RemoveKey("audio")(sample)) == ["video"]
    assert sample["video"][:, :, 0, 0].tolist() == [[1, 2, 0]] * 2
    assert T.Normalize(55, 2)(clip).unique().tolist() == [100]
    assert clip.unique().tolist() == [255]


def test_mistakes_are_explained():
    pixels = torch.zeros(3, 2, 4, 4, dtype=torch.uint8)
    for transform in (T.ShortSideScale(2), T.Normalize(0, 1)):
        with pytest.raises(UsageError, match="float tensor"):
            transform(pixels)
    with pytest.raises(UsageError, match="does not fit"):
        T.UniformCropVideo(5)({"video": pixels, "aug_index": 0})
