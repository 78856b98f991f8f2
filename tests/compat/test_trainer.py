"""Hugging Face's Trainer, on real ranks."""

import pytest
import torch

import clippipes as cp
from clippipes.testing import write_dataset
from tests.distributed.launch import run_ranks

CLIP = {"num_frames": 2, "stride": 1, "size": 16, "batch_size": 2}


class Recorder(torch.nn.Module):
    """Its logits are the videos' numbers, and its loss is their mean."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, number, labels):
        self.seen += number.tolist() if self.training else []
        return {"loss": number.float().mean() + 0 * self.weight.sum(), "logits": number[:, None].float()}


def inputs(batch):
    return {"number": batch["video_index"], "labels": batch["label"]}


def train(rank, root, checkpoint=None, as_loader=False):
    from transformers import TrainingArguments

    from clippipes.compat.transformers import Trainer

    data = cp.recipes.kinetics_train(root / "videos", **CLIP).map(inputs)
    val = cp.recipes.kinetics_eval(cp.list_videos(root / "videos").take(5), clips_per_video=1, **CLIP).map(
        inputs
    )
    data, val = (cp.Loader(pipe, num_workers=1) if as_loader else pipe for pipe in (data, val))
    output = root / ("resumed" if checkpoint else "first")
    options = {"num_train_epochs": 2, "save_steps": 1, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    trainer = Trainer(Recorder(), TrainingArguments(output, **options), train_dataset=data, eval_dataset=val)
    trainer.train(resume_from_checkpoint=checkpoint and str(root / "first" / checkpoint))
    numbers = trainer.predict(val).predictions.ravel().tolist()
    return trainer.model.seen, numbers, trainer.evaluate()["eval_loss"]


@pytest.fixture
def root(tmp_path):
    write_dataset(tmp_path / "videos", classes=2, videos_per_class=8, num_frames=4)
    return tmp_path


def train_and_resume(rank, root):
    return train(rank, root), train(rank, root, "checkpoint-5", as_loader=True)


def test_two_ranks_train_resume_and_evaluate(root):
    (first, resumed), (other, other_resumed) = run_ranks(2, train_and_resume, root, variables=True)
    for epoch in (slice(0, 8), slice(8, 16)):
        assert sorted(first[0][epoch] + other[0][epoch]) == list(range(16))
    assert first[0][:8] != first[0][8:]
    assert (resumed[0], other_resumed[0]) == (first[0][10:], other[0][10:])
    assert first[1:] == other[1:] == resumed[1:] == ([0, 1, 2, 3, 4], 2)
    alone, *evaluation = train(0, root, "checkpoint-5")
    assert alone == [n for at in range(10, 16, 2) for n in first[0][at : at + 2] + other[0][at : at + 2]]
    assert evaluation == [[0, 1, 2, 3, 4], 2]


@pytest.mark.parametrize("wrap", [cp.Pipe, cp.Loader])
def test_the_plain_trainer_is_warned_of(tmp_path, wrap):
    from transformers import Trainer, TrainingArguments

    with pytest.warns(cp.ClipPipesWarning, match="clippipes.compat.transformers"):
        Trainer(
            Recorder(), TrainingArguments(tmp_path, use_cpu=True, report_to=[]), train_dataset=wrap(range(4))
        )
