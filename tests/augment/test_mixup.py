import numpy as np
import pytest
import torch

import clippipes as cp
from tests.loader.tools import resumed, state_after, train

NORMALIZE = cp.Normalize(0.45, 0.225)


def flat_batch(count=5, shape=(3, 2, 20, 30)):
    """Clip n is filled with n, and has the label n. So its mean must equal its soft label's."""
    labels = torch.arange(count)
    return {"video": labels.float().view(-1, *[1] * len(shape)).expand(-1, *shape).clone(), "label": labels}


@pytest.mark.parametrize("alphas", [(0.8, 1), (1, 0), (0, 1)])
@pytest.mark.parametrize(("layout", "shape"), [("CTHW", (3, 2, 20, 30)), ("THWC", (4, 2, 20, 30, 3))])
def test_a_label_is_mixed_as_its_pixels_are(alphas, layout, shape):
    batch, mixup, cuts = flat_batch(shape=shape), cp.MixUp(*alphas, num_classes=5), []
    for step in range(40):
        mixed = mixup(batch, step, layout)
        torch.testing.assert_close(mixed["video"].flatten(1).mean(1), mixed["label"] @ torch.arange(5.0))
        torch.testing.assert_close(mixed["label"].sum(1), torch.ones(5))
        for axis in (layout.index("T") - 4, layout.index("C") - 4):
            assert not mixed["video"].diff(dim=axis).any()
        cuts.append(len(mixed["video"][0].unique()) > 1)
    assert np.mean(cuts) == pytest.approx(0.5 if all(alphas) else alphas[1], abs=0.2)
    assert torch.equal(batch["video"], flat_batch(shape=shape)["video"])


def test_the_share_is_beta_distributed_and_p_leaves_batches_unmixed():
    batch, mixup = flat_batch(2, (1, 1, 1, 1)), cp.MixUp(2, 0, p=0.7, num_classes=2)
    shares = np.array([mixup(batch, step)["label"][0, 0] for step in range(1500)])
    assert (shares == 1).mean() == pytest.approx(0.3, abs=0.04)
    assert shares[shares < 1].var() == pytest.approx(1 / 20, rel=0.15)


def test_smoothing_invalid_clips_views_and_audio():
    batch = flat_batch(4) | {"valid": torch.tensor([True, True, True, False])}
    batch |= {"video": {"a": batch["video"], "b": batch["video"][..., :10]}, "audio": batch["video"][:, 0, 0]}
    mixed = cp.MixUp(1, 0, label_smoothing=0.2, num_classes=4)(batch, 0)
    means = (mixed["label"] - 0.05) / 0.8 @ torch.arange(4.0)
    assert 0 < means[0] < 2
    torch.testing.assert_close(means[1::2], torch.tensor([1.0, 3.0]))
    for tensor in (*mixed["video"].values(), mixed["audio"]):
        torch.testing.assert_close(tensor.flatten(1).mean(1), means)


def test_the_loader_seeds_it_by_epoch_position_and_rank(dataset):
    options = {"normalize": NORMALIZE, "mixup": cp.MixUp(1, 0, label_smoothing=0.1)}
    pipe = train(dataset, batch_size=4)
    loader = cp.Loader(pipe, **options)
    first, second = list(loader), list(loader)
    assert (first[0]["video"].shape, first[0]["label"].shape) == ((4, 3, 2, 16, 16), (4, 3))
    rest = list(resumed(pipe, state_after(pipe, 1), num_workers=2, **options))
    assert all(
        torch.equal(a[key], b[key])
        for a, b in zip(rest, first[1:], strict=True)
        for key in ("video", "label")
    )
    other_rank = cp.Loader(train(dataset, batch_size=4, rank=1, world_size=2), **options)
    assert len({round(float(b["label"].amax(1).min()), 5) for b in (*first, *second, *other_rank)}) == 7


def test_what_cannot_be_mixed_is_refused(dataset):
    with pytest.raises(cp.UsageError, match="pass normalize="):
        list(cp.Loader(train(dataset), mixup=cp.MixUp()))
    for cause, changes in {
        "label -1": {"label": torch.full((5,), -1)},
        "label 5": {"label": torch.full((5,), 5)},
        "one shape": {"true_size": None},
        "masks cannot": {"video": {"mask": torch.zeros(5, 1, 2, 4, 4, dtype=torch.int32)}},
    }.items():
        with pytest.raises(cp.UsageError, match=cause):
            cp.MixUp(num_classes=5)(flat_batch() | changes, 0)


@pytest.mark.parametrize("order", [(0, 2, 3, 4, 1), (0, 2, 1, 3, 4)])
def test_a_box_lies_in_the_picture_after_a_map_reorders_the_axes(order):
    batch = {"video": torch.rand(4, 3, 5, 16, 20), "label": torch.arange(4)}
    mixup = cp.MixUp(alpha=0, num_classes=4)
    moved = mixup(batch | {"video": batch["video"].permute(order)}, 0)
    assert torch.equal(moved["video"], mixup(batch, 0)["video"].permute(order))
