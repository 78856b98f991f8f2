import dataclasses
from itertools import islice

import numpy as np
import pytest
import torch

import clippipes as cp
from tests.loader.tools import (
    LOGITS,
    MODEL_CLASSES,
    damaged,
    expected_scores,
    logits_of,
    score,
    scored,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:cannot read")


def one(logits, label):
    accuracy = cp.Accuracy(cp.Pipe([0]))
    batch = {"index": torch.tensor([0]), "label": torch.tensor([label]), "valid": torch.tensor([True])}
    accuracy.update(torch.tensor(logits), batch)
    return accuracy.compute()


@pytest.mark.parametrize("batch_size", [1, 5, 13])
@pytest.mark.parametrize("flat", [False, True])
def test_scores_match_a_plain_calculation_for_any_batch_size(dataset, tmp_path, batch_size, flat):
    loader = cp.Loader(scored(damaged(dataset, tmp_path, [0, 7])[0], batch_size=batch_size))
    accuracy = cp.Accuracy(loader)
    for batch in loader:
        accuracy.update(logits_of(batch).flatten(0, 1) if flat else logits_of(batch), batch)
    expected = expected_scores(failed=[0, 7])
    assert dataclasses.asdict(accuracy.compute()) == expected
    assert 0 < expected["clip_top1"] < expected["clip_top5"] < 1 and expected["video_top5"] < 1


def test_one_row_for_each_video_is_one_clip(dataset):
    pipe = scored(dataset)
    accuracy = cp.Accuracy(pipe)
    for batch in pipe:
        accuracy.update(logits_of(batch)[:, 0].bfloat16().requires_grad_(), batch)
    scores = accuracy.compute()
    assert scores.clip_top1 == scores.video_top1 == np.mean(LOGITS[:, 0].argmax(1) == np.arange(12) // 4)
    with pytest.raises(dataclasses.FrozenInstanceError):
        scores.videos = 0


def test_a_video_is_scored_by_mean_probability_not_mean_logit():
    scores = one([[[3.0, 0], [3, 0], [0, 50]]], 0)
    assert (scores.clip_top1, scores.video_top1, scores.video_top5) == (2 / 3, 1, 1)


def test_ties_and_nan_are_not_free_hits():
    assert [one([[0.0] * 7], label).clip_top1 for label in range(7)] == [1, 0, 0, 0, 0, 0, 0]
    assert [one([[0.0] * 7], label).video_top5 for label in range(7)] == [1, 1, 1, 1, 1, 0, 0]
    scores = one([[float("nan")] * 3], 0)
    assert scores.clip_top5 == scores.video_top5 == 0


def test_padding_made_after_decoding_is_not_a_second_failure(dataset, tmp_path):
    clips = cp.list_videos(damaged(dataset, tmp_path, [10])[0], classes=MODEL_CLASSES).sample_clips(
        cp.SpacedClips(2)
    )
    pipe = clips.decode_clips(cp.Resize((16, 16)), on_error="mark").batch(5).shard(tail="pad").collate_clips()
    assert dataclasses.asdict(score(pipe)) == expected_scores(failed=[10])


def test_missing_and_repeated_videos_raise(dataset):
    pipe = scored(dataset)
    with pytest.raises(cp.DatasetError, match="10 videos counted and 0 failed, but the dataset has 12"):
        score(pipe, islice(pipe, 5))
    with pytest.raises(cp.DatasetError, match=r"6 videos counted.*world_size=1"):
        score(scored(dataset, rank=0, world_size=2))
    with pytest.raises(cp.DatasetError, match="video 0 was scored twice"):
        score(pipe, [*pipe, *pipe])
    with pytest.raises(cp.DatasetError, match="as_views=True"):
        score(train(dataset, clips_per_video=2, classes=MODEL_CLASSES))


def test_stand_ins_and_a_dataset_of_only_bad_files_raise(dataset, tmp_path):
    with pytest.raises(cp.UsageError, match="on_error='mark'"):
        score(train(damaged(dataset, tmp_path / "one", [3])[0], classes=MODEL_CLASSES))
    with pytest.raises(cp.DatasetError, match="none of the 12"):
        score(scored(damaged(dataset, tmp_path / "all", range(12))[0]))


def test_misuse_is_refused(dataset):
    pipe = scored(dataset)
    batch = next(iter(pipe))
    for shape in ((3, 4), (4, 2, 4), (2,), (2, 0), (2, 2, 2, 4)):
        with pytest.raises(cp.UsageError, match="do not fit a batch of 2"):
            cp.Accuracy(pipe).update(torch.zeros(shape), batch)
    for change, reason in (
        ({"label": torch.zeros(2, 3)}, "several"),
        ({"label": torch.tensor([-1, 9])}, "-1"),
    ):
        with pytest.raises(cp.UsageError, match=reason):
            cp.Accuracy(pipe).update(torch.zeros(2, 9), batch | change)
    with pytest.raises(cp.UsageError, match="whole batch"):
        cp.Accuracy(pipe).update(torch.zeros(2, 4), {"label": batch["label"]})
    for source, options in (([1], {}), (cp.Pipe(iter([1])), {}), (pipe, {"timeout_seconds": -1})):
        with pytest.raises(cp.UsageError):
            cp.Accuracy(source, **options)


def test_a_model_with_other_classes_needs_their_names(dataset):
    options = {"num_frames": 1, "size": 16, "clips_per_video": 1, "crops": 1, "batch_size": 12}
    names = ["a", "class_002", "class_001", "class_000"]
    pipe = cp.recipes.kinetics_eval(dataset, **options)
    logits = torch.eye(4)[3 - pipe[0]["label"]]
    with pytest.raises(cp.UsageError, match=r"the logits have 4 classes, but the pipe has 3.*classes="):
        cp.Accuracy(pipe).update(logits, pipe[0])
    accuracy = cp.Accuracy(pipe := cp.recipes.kinetics_eval(dataset, classes=names, **options))
    accuracy.update(logits, pipe[0])
    assert accuracy.compute().video_top1 == 1
