"""Each edit against torchvision's, and the draws against their stated distributions."""

import colorsys
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import clippipes as cp
from clippipes.sampling.augment import Edit, draw_edits
from tests.augment.torchvision_cases import STORED, TOLERANCE, cases, edited, sample_clip

CASES = cases(*sample_clip().shape[2:])


@pytest.mark.parametrize("frames_first", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_an_edit_gives_torchvisions_pixels(name, frames_first):
    edit, theirs = CASES[name][0], np.load(STORED)[name]
    assert not np.array_equal(theirs, sample_clip())
    difference = edited(sample_clip(), edit, frames_first).astype(int) - theirs
    assert np.abs(difference).max() <= TOLERANCE.get(edit.name, 1)


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (3, 1), (2, 2), (5, 3)])
@pytest.mark.parametrize("frames", [1, 3, 4])
def test_each_frame_of_any_shape_is_edited_as_it_would_be_alone(frames, size):
    """OpenCV can take a tiny array for a scalar."""
    clip = np.random.default_rng(frames).integers(0, 256, (frames, 3, *size), np.uint8)
    for name, (edit, _) in cases(*size).items():
        alone = np.concatenate([edited(frame[None], edit) for frame in clip])
        for frames_first in (False, True):
            assert np.abs(edited(clip, edit, frames_first).astype(int) - alone).max() <= 1, name


@pytest.mark.parametrize("turns", [-0.45, -0.1, 0.0, 0.17, 1 / 3])
def test_hue_follows_its_definition(turns):
    clip = np.random.default_rng(0).choice(np.uint8([0, 1, 90, 200, 255]), (1, 3, 20, 20))
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in clip.reshape(3, -1).T.tolist())
    truth = np.array([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv]).T.reshape(clip.shape)
    assert np.abs(edited(clip, Edit("hue", (turns,))) - truth).max() <= 0.51


def drawn(augment, count=2800, size=(120, 200)):
    return [draw_edits([augment], *size, seed) for seed in range(count)]


def test_rand_augment_draws_its_operations_evenly_and_with_either_sign():
    edits = Counter(edit for own in drawn(cp.RandAugment(5, 7)) for edit in own)
    unsigned = {"posterize", "solarize", "autocontrast", "equalize"}
    assert len(edits) == 9 * 2 + 4
    for edit, count in edits.items():
        assert count == pytest.approx(1000 if edit.name in unsigned else 500, rel=0.15), edit
    names = {edit.name for own in drawn(cp.RandAugment(geometric=False), 200) for edit in own}
    assert names == unsigned | {"brightness", "saturation", "contrast", "sharpness"}


def test_color_jitter_draws_evenly_in_any_order():
    found = drawn(cp.ColorJitter(1.5, (0.5, 0.7), hue=0.1))
    assert len({tuple(edit.name for edit in own) for own in found}) == 6
    for name, (low, high) in {"brightness": (0, 2.5), "contrast": (0.5, 0.7), "hue": (-0.1, 0.1)}.items():
        values = [edit.arguments[0] for own in found for edit in own if edit.name == name]
        assert np.quantile(values, [0, 0.5, 1]) == pytest.approx(
            np.linspace(low, high, 3), abs=(high - low) / 30
        )


@pytest.mark.parametrize(
    ("augment", "share"),
    [(cp.RandomGrayscale(), 0.1), (cp.GaussianBlur(3, p=0.3), 0.3), (cp.RandomErasing(), 0.5)],
)
def test_p_is_the_share_of_clips(augment, share):
    assert np.mean([len(own) for own in drawn(augment)]) == pytest.approx(share, abs=0.03)


def test_an_erased_box_has_its_area_and_shape_and_reaches_every_edge():
    boxes = np.array([own[0].arguments[0] for own in drawn(cp.RandomErasing(1, (0.1, 0.2), (0.5, 2)))])
    top, left, height, width = boxes.T
    assert np.quantile(height * width / 24_000, [0, 0.5, 1]) == pytest.approx([0.1, 0.15, 0.2], abs=0.005)
    assert np.quantile(height / width, [0, 0.5, 1]) == pytest.approx([0.5, 1, 2], rel=0.05)
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 120, 200)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: cp.RandAugment(2, 31), "magnitude"),
        (lambda: cp.ColorJitter(hue=0.6), "hue"),
        (lambda: cp.ColorJitter(-0.1), "brightness"),
        (lambda: cp.GaussianBlur(4), "kernel_size"),
        (lambda: cp.GaussianBlur(3, 0), "sigma"),
        (lambda: cp.RandomErasing(25), "p="),
        (lambda: cp.RandomErasing(value=0.5), "value"),
    ],
)
def test_a_wrong_argument_is_named(make, name):
    with pytest.raises(cp.UsageError, match=name):
        make()


def test_opencv_is_needed_only_for_augment(dataset):
    script = f"""
import sys; sys.modules["cv2"] = None
import clippipes as cp
next(iter(cp.recipes.kinetics_train({str(dataset)!r}, size=8)))
cp.recipes.kinetics_train({str(dataset)!r}, augment=cp.RandAugment())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install opencv-python-headless" in done.stderr.splitlines()[-1]
