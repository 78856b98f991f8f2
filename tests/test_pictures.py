import numpy as np
import pytest
import torch
from PIL import ImageDraw

import clippipes as cp
from clippipes.testing import read_stamps

CLIPS = {"batch_size": 2, "num_frames": 4, "stride": 2, "spatial": cp.Resize((112, 112))}


@pytest.fixture(scope="module")
def batch(dataset):
    return next(iter(cp.recipes.kinetics_train(dataset, **CLIPS)))


@pytest.fixture
def texts(monkeypatch):
    """Whatever is written on a picture."""
    found, draw = [], ImageDraw.ImageDraw.text

    def record(self, place, text, *args, **kwargs):
        found.append(text)
        draw(self, place, text, *args, **kwargs)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return found


def tiles_of(sheet, rows, columns):
    """The pixels of a sheet whose frames are 112 wide."""
    pixels = torch.from_numpy(np.array(sheet)).permute(2, 0, 1)
    tiles = [
        [pixels[:, 32 + 144 * row :, 12 + 115 * column :][:, :112, :112] for column in range(columns)]
        for row in range(rows)
    ]
    return torch.stack([torch.stack(row) for row in tiles])


def same_above_the_numbers(sheet, video):
    tiles = tiles_of(sheet, video.shape[0], video.shape[2])
    return torch.equal(tiles[..., :90, :], video.transpose(1, 2)[..., :90, :])


def test_a_sheet_shows_the_very_pixels_with_names_and_frame_numbers(batch, texts):
    sheet = cp.preview(batch, classes=["[b]ant", "bée", "cat"])
    assert same_above_the_numbers(sheet, batch["video"])
    assert sheet._repr_png_().startswith(b"\x89PNG")
    _, numbers = read_stamps(batch["video"].transpose(1, 2))
    expected = []
    for label, video, frames in zip(batch["label"], batch["video_index"], numbers.tolist(), strict=True):
        expected += [["[b]ant", "bée", "cat"][label], f"video_{video:06d}.mp4", *map(str, frames)]
    assert texts == expected


def test_frames_and_views_are_thinned_evenly(dataset, texts):
    batch = next(iter(cp.recipes.kinetics_eval(dataset, clips_per_video=3, **CLIPS)))
    sheet = cp.preview(batch, max_clips=4, max_frames=2)
    assert same_above_the_numbers(sheet, batch["video"][:, ::2, :, ::3].flatten(0, 1))
    assert [text for text in texts if text.isdigit()] == ["0", "6", "23", "29"] * 2
    assert texts[:2] == ["label 0", "view 0   video_000000.mp4"]


@pytest.mark.parametrize("axes", [(0, 2, 1, 3, 4), (0, 2, 3, 4, 1)])
def test_other_layouts_are_recognised(batch, axes):
    assert cp.preview({**batch, "video": batch["video"].permute(axes)}) == cp.preview(batch)


def test_an_ambiguous_layout_can_be_named(batch):
    video = batch["video"][:, :, :3]
    assert same_above_the_numbers(cp.preview({"video": video.transpose(1, 2)}, layout="TCHW"), video)


def test_float_batches_get_their_colours_back(batch):
    normalize, video = cp.Normalize((0.45, 0.4, 0.5), (0.2, 0.25, 0.3)), batch["video"]
    for floats, options in (
        (video / 255, {}),
        (video.half(), {}),
        (normalize(video), {"normalize": normalize}),
    ):
        assert cp.preview({**batch, "video": floats}, **options) == cp.preview(batch)
    guessed = tiles_of(cp.preview({**batch, "video": normalize(video)}), 2, 4)[..., :90, :]
    assert np.corrcoef(guessed.flatten(), video.transpose(1, 2)[..., :90, :].flatten())[0, 1] > 0.99


def test_several_labels_and_stand_ins_are_named(batch, texts):
    marks = {"valid": torch.tensor([True, False]), "failed": torch.tensor([True, True])}
    cp.preview(
        {"video": batch["video"], "label": torch.tensor([[1.0, 0, 1], [0, 0, 0]]), **marks}, classes="abc"
    )
    assert [text for text in texts if not text.isdigit()] == ["stand-in", "a, c", "unreadable", "no label"]


def test_frames_are_not_numbered_after_a_transform_changed_their_count(batch, texts):
    cp.preview({**batch, "video": batch["video"][:, :, ::2]})
    assert texts
    assert not any(map(str.isdigit, texts))


def test_mistakes_are_explained(batch):
    with pytest.raises(cp.UsageError, match="one batch"):
        cp.preview(batch["video"])
    with pytest.raises(cp.UsageError, match="has only 0 names"):
        cp.preview(batch, classes=[])
    with pytest.raises(cp.UsageError, match="layout"):
        cp.preview({"video": torch.zeros(1, 5, 5, 5, 5)})


def test_a_caption_is_drawn_above_its_clip():
    batch = {"video": torch.zeros(1, 3, 2, 32, 32, dtype=torch.uint8)}
    plain, kite, boat = (
        cp.preview(batch | more) for more in ({}, {"caption": ["A kite."]}, {"txt": ["A boat."]})
    )
    assert plain.height < kite.height == boat.height
    assert kite.tobytes() != boat.tobytes()
