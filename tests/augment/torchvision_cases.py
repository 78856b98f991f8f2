"""Each edit at fixed parameters, beside torchvision's function for it.

torchvision does not install beside the suite's torch, so its answers are stored. To write them again, run
`python -m tests.augment.torchvision_cases` in the benchmarks' environment.
"""

from pathlib import Path

import numpy as np
import torch

import clippipes as cp
from clippipes.media.edits import apply_edits
from clippipes.sampling.augment import Edit
from clippipes.sampling.spatial import Box

STORED = Path(__file__).with_name("torchvision.npz")
TOLERANCE = dict.fromkeys(["posterize", "solarize", "equalize", "erase", "translate"], 0)
TOLERANCE |= {"shear": 4, "rotate": 4}
"""In levels of 255, on noise. It is 1 for the other edits."""

_THEIR_NAMES = {"saturation": "Color", "autocontrast": "AutoContrast"}
_SIGNED = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
_SIGNED += ("brightness", "saturation", "contrast", "sharpness")


def sample_clip():
    """(T, C, H, W): a frame of every colour, and a dull one, which tells whether frames are taken apart."""
    random = np.random.default_rng(0)
    clip = np.stack([random.integers(0, 256, (3, 20, 28)), random.integers(70, 130, (3, 20, 28))])
    clip[0, :, 0, :4], clip[1, 2] = [0, 255, 128, 204], 90
    return clip.astype(np.uint8)


def cases(height, width):
    """By name, our edit and a function of torchvision's `v2` module and a clip."""
    found = {}
    for name, sign, magnitude, fill in [
        *((name, 1, 7, None) for name in (*_SIGNED, "posterize", "solarize", "autocontrast", "equalize")),
        *((name, -1, 30, (10, 128, 250) if name == "translate_x" else None) for name in _SIGNED),
        *((name, 1, 30, None) for name in ("saturation", "sharpness", "contrast", "posterize", "solarize")),
        ("solarize", 1, 6, None),
    ]:
        ours = cp.RandAugment(1, magnitude, fill=fill).edit(name, sign, height, width)
        found[f"{name} {sign * magnitude}"] = ours, _rand_augments(name, sign, magnitude, fill)
    for turns in (-0.5, -0.21, 0.03, 0.16, 0.4):
        found[f"hue {turns}"] = Edit("hue", (turns,)), lambda v2, x, t=turns: v2.functional.adjust_hue(x, t)
    for sizes, sigmas in [((3, 3), (0.1, 2.0)), ((23, 5), (1.3, 0.7))]:
        found[f"blur {sizes}"] = (
            Edit("blur", (sizes, sigmas)),
            lambda v2, x, k=sizes, s=sigmas: v2.functional.gaussian_blur(x, k, s),
        )
    found["grayscale"] = Edit("grayscale"), lambda v2, x: v2.functional.rgb_to_grayscale(x, 3)
    found["erase"] = (
        Edit("erase", (Box(2, 5, 7, 11), (1, 2, 3))),
        lambda v2, x: v2.functional.erase(x, 2, 5, 7, 11, torch.tensor([1, 2, 3]).view(3, 1, 1)),
    )
    return found


def _rand_augments(name, sign, magnitude, fill):
    def theirs(v2, clip):
        augment = v2.RandAugment(interpolation=v2.InterpolationMode.BILINEAR, fill=fill)
        operation = _THEIR_NAMES.get(name, name.title().replace("_", ""))
        strengths = augment._AUGMENTATION_SPACE[operation][0](31, *clip.shape[-2:])
        strength = 0.0 if strengths is None else sign * float(strengths[magnitude])
        return augment._apply_image_or_video_transform(
            clip, operation, strength, augment.interpolation, augment._fill
        )

    return theirs


def edited(clip, edit, frames_first=True):
    own = clip.copy().swapaxes(0, 1) if frames_first else clip.swapaxes(0, 1).copy()
    apply_edits(own, [edit])
    return own.swapaxes(0, 1)


def their_answers(clip):
    from torchvision.transforms import v2

    return {name: fn(v2, torch.from_numpy(clip)).numpy() for name, (_, fn) in cases(*clip.shape[2:]).items()}


if __name__ == "__main__":
    np.savez_compressed(STORED, **their_answers(sample_clip()))
