import av
import numpy as np
import pytest
import torch

from clippipes import recipes
from clippipes.testing import write_video

# The frames are what torchvision's VideoClips and UniformClipSampler choose from a video like this one.
R2PLUS1D = [list(range(start, start + 32, 2)) for start in (0, 66, 134, 200, 268)]
SLOW = [list(range(27 * clip, 27 * clip + 64, 8)) for clip in range(10)]
VIDEOMAE = [list(range(0, 300, 4))[start : start + 16] for start in (0, 14, 29, 44, 59)]

PUBLISHED = {
    "r2plus1d_18": (
        R2PLUS1D,
        (128, 171),
        112,
        [(8, 30)],
        (0.43216, 0.394666, 0.37645),
        (0.22803, 0.22145, 0.216989),
    ),
    "slow_8x8": (SLOW, (256, 320), 256, [(0, 0), (0, 32), (0, 64)], (0.45,) * 3, (0.225,) * 3),
    "videomae_16x4": (
        VIDEOMAE,
        (224, 280),
        224,
        [(0, 0), (0, 28), (0, 56)],
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
    ),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Ten seconds at 30 fps, and larger than every preset's size, so that antialiasing would show."""
    path = tmp_path_factory.mktemp("presets") / "video.mp4"
    write_video(path, num_frames=300, size=(272, 340))
    with av.open(str(path)) as container:
        return path, list(container.decode(video=0))


def test_every_preset_is_checked():
    assert recipes.PRESETS.keys() == PUBLISHED.keys()


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_preset_gives_its_publishers_frames_and_pixels(video, name):
    (path, frames), preset = video, recipes.PRESETS[name]
    clips, resize, size, corners, mean, std = PUBLISHED[name]
    pipe = recipes.kinetics_eval([path], batch_size=1, sampler=preset.sampler, spatial=preset.spatial)
    [batch] = pipe
    assert batch["frame_indices"][0].tolist() == [clip for clip in clips for _ in corners]

    pixels = torch.from_numpy(np.stack([frames[n].to_ndarray(format="rgb24") for n in clips[-1]]))
    scaled = torch.nn.functional.interpolate(pixels.permute(3, 0, 1, 2).float(), resize, mode="bilinear")
    views = torch.stack([scaled[..., top : top + size, left : left + size] for top, left in corners])
    mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in (mean, std))
    difference = preset.normalize(batch["video"][0, -len(corners) :]) - (views / 255 - mean) / std
    assert (difference * std * 255).abs().max() < 0.51
