"""Hugging Face's Trainer, on real ranks."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch

import clippipes as cp
from clippipes.testing import write_dataset
from tests.distributed.launch import run_ranks
from tests.loader.tools import damaged, in_turn, numbers

CLIP = {"num_frames": 2, "stride": 1, "size": 16, "batch_size": 2}


class Recorder(torch.nn.Module):
    """Its logits are the videos' numbers, and its loss and its weight's gradient are their mean."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, number, labels):
        self.seen += number.tolist() if self.training else []
        one = 1 + (self.weight - self.weight.detach()).sum()
        return {"loss": number.float().mean() * one, "logits": number[:, None].float()}


def inputs(batch):
    return {"number": batch["video_index"], "labels": batch["label"]}


def number_inputs(batch):
    return {"number": torch.tensor(batch), "labels": torch.tensor(batch)}


def arguments(output, **options):
    from transformers import TrainingArguments

    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "optim": "sgd", "max_grad_norm": 0}
    return TrainingArguments(output, **{"num_train_epochs": 2, "save_steps": 1} | quiet | options)


def trainer_of(data, output, model=None, **options):
    from clippipes.compat.transformers import Trainer

    return Trainer(model or Recorder(), arguments(output, **options), train_dataset=data)


def five_videos(root, **options):
    videos = cp.list_videos(root / "videos").take(5)
    return cp.recipes.kinetics_eval(videos, clips_per_video=1, **CLIP, **options).map(inputs)


def train(root, output, checkpoint=None, as_loader=False, tp_size=None):
    data, val = cp.recipes.kinetics_train(root / "videos", **CLIP).map(inputs), five_videos(root)
    data, val = (cp.Loader(pipe, num_workers=1) if as_loader else pipe for pipe in (data, val))
    model = Recorder()
    model._tp_size = tp_size  # As a model that was loaded with tensor parallelism has it.
    trainer = trainer_of(data, root / output, model)
    trainer.train(resume_from_checkpoint=checkpoint and str(root / "first" / checkpoint))
    output = trainer.predict(val)
    assert output.metrics["test_loss"] == trainer.evaluate(val)["eval_loss"]
    return model.seen, output.predictions.ravel().tolist(), output.metrics["test_loss"]


def accumulate(output, checkpoint=None, **options):
    """14 batches an epoch, in optimizer steps of 3. The samples, the weight and the number of steps."""
    trainer = trainer_of(numbers(28).map(number_inputs), output, gradient_accumulation_steps=3, **options)
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    return trainer.model.seen, trainer.model.weight.item(), trainer.state.global_step


def two_epochs():
    loader = cp.Loader(numbers(28))
    return [n for _ in range(2) for batch in loader for n in batch]


def on_two_ranks(_, root):
    runs = {
        "first": train(root, "first"),
        "resumed": train(root, "resumed", "checkpoint-5", as_loader=True),
        "one replica": train(root, "replica", tp_size=2),
        "accumulated": accumulate(root / "accumulated"),
        "widened": accumulate(root / "widened", root / "alone" / "checkpoint-2"),
        "widened late": accumulate(root / "widened", root / "alone" / "checkpoint-7"),
    }
    with pytest.raises(cp.UsageError, match="leave out the pipe's world_size=1"):
        trainer_of(None, root / "unused").predict(five_videos(root, world_size=1))
    return runs


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("trainer")
    write_dataset(root / "videos", classes=2, videos_per_class=8, num_frames=4)
    return root


@pytest.fixture(scope="module")
def alone(root):
    return accumulate(root / "alone")


@pytest.fixture(scope="module")
def ranks(root, alone):
    runs = run_ranks(2, on_two_ranks, root, variables=True)
    return {name: [rank[name] for rank in runs] for name in runs[0]}


def test_two_ranks_train_resume_and_evaluate(root, ranks):
    (first, other), (resumed, other_resumed) = ranks["first"], ranks["resumed"]
    for epoch in (slice(0, 8), slice(8, 16)):
        assert sorted(first[0][epoch] + other[0][epoch]) == list(range(16))
    assert first[0][:8] != first[0][8:]
    assert (resumed[0], other_resumed[0]) == (first[0][10:], other[0][10:])
    assert first[1:] == other[1:] == resumed[1:] == ([0, 1, 2, 3, 4], 2)
    alone, *evaluation = train(root, "narrowed", "checkpoint-5")
    assert alone == [n for at in range(10, 16, 2) for n in first[0][at : at + 2] + other[0][at : at + 2]]
    assert evaluation == [[0, 1, 2, 3, 4], 2]


def test_tensor_parallel_ranks_share_batches_and_are_evaluated_once(ranks):
    (seen, *evaluation), other = ranks["one replica"]
    assert sorted(seen[:16]) == sorted(seen[16:]) == list(range(16))
    assert evaluation == [[0, 1, 2, 3, 4], 2] and other == (seen, *evaluation)


@pytest.mark.parametrize(("run", "trained", "steps"), [("widened", 12, 7), ("widened late", 40, 9)])
def test_accumulation_resumes_on_more_ranks(ranks, run, trained, steps):
    seen, weights, ends = zip(*ranks[run], strict=True)
    batches = in_turn(zip(rank[::2], rank[1::2], strict=True) for rank in seen)
    assert [n for batch in batches for n in batch] == two_epochs()[trained:]
    assert weights[0] == weights[1] != 0 and ends == (steps, steps)


@pytest.mark.parametrize(
    ("options", "end", "steps"), [({}, 56, 9), ({"max_steps": 6}, 40, 6), ({"max_steps": 1}, 12, 1)]
)
def test_accumulation_resumes_on_fewer_ranks(root, ranks, options, end, steps):
    seen, _, step = accumulate(root / "narrowed", root / "accumulated" / "checkpoint-1", **options)
    assert (seen, step) == (two_epochs()[12:end], steps)


def test_max_steps_is_reached_where_the_new_ranks_need_another_epoch(root, ranks):
    seen, _, step = accumulate(root / "narrowed", root / "accumulated" / "checkpoint-3", max_steps=10)
    assert (seen[:28], len(seen), step) == (two_epochs()[28:], 40, 10)


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
def test_a_pre_emption_checkpoint_resumes_at_the_first_untrained_batch(tmp_path, alone, event):
    from transformers import TrainerCallback
    from transformers.trainer_jit_checkpoint import JITCheckpointCallback

    options = {"gradient_accumulation_steps": 3, "enable_jit_checkpoint": True, "save_strategy": "no"}
    trainer = trainer_of(numbers(28).map(number_inputs), tmp_path, **options)
    callbacks, signal = trainer.callback_handler.callbacks, TrainerCallback()
    [manager] = (c.jit_manager for c in callbacks if isinstance(c, JITCheckpointCallback))

    def request_checkpoint(args, state, control, **_):
        manager.is_checkpoint_requested = state.global_step == 2

    setattr(signal, event, request_checkpoint)
    callbacks.insert(0, signal)
    trainer.train()
    assert accumulate(tmp_path / "resumed", tmp_path / "checkpoint-2") == (two_epochs()[12:], *alone[1:])


def test_pushed_and_searched_checkpoints_resume(tmp_path, monkeypatch):
    from transformers.trainer_utils import HPSearchBackend

    trainer = trainer_of(numbers(28).map(number_inputs), tmp_path, gradient_accumulation_steps=3, max_steps=2)
    trainer.args.push_to_hub, trainer.hp_search_backend = True, HPSearchBackend.OPTUNA
    monkeypatch.setattr("transformers.integrations.hp_params", lambda trial: {})
    trainer._hp_search_setup = lambda trial: None
    trainer._push_from_checkpoint = lambda folder: shutil.copytree(folder, tmp_path / Path(folder).name)
    trainer.train(trial=mock.Mock(number=4))
    trainer._tune_save_checkpoint(tmp_path / "ray")
    for folder in ("run-4", ".", "ray"):
        assert accumulate(tmp_path / "resumed", tmp_path / folder / "checkpoint-2")[0] == two_epochs()[12:]


def test_tasks_that_the_trainer_does_not_join_are_refused(tmp_path, monkeypatch):
    trainer = trainer_of(numbers().map(number_inputs), tmp_path)
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(cp.UsageError, match="the job has 2 ranks, and the Trainer has 1"):
        trainer.train()


@pytest.mark.filterwarnings("ignore:cannot read")
def test_a_marked_file_is_not_trained_on(dataset, tmp_path):
    data = cp.recipes.kinetics_train(
        damaged(dataset, tmp_path, [3])[0], on_error="mark", **CLIP | {"batch_size": 12}
    )
    with pytest.raises(cp.UsageError, match="on_error='replace'"):
        trainer_of(data, tmp_path).train()


def collated_by_hand(samples):
    return inputs(
        {key: torch.tensor([sample[key] for sample in samples[::-1]]) for key in ("video_index", "label")}
    )


@pytest.mark.filterwarnings("ignore:cannot read")
def test_evaluation_leaves_out_invalid_samples_whatever_the_maps_do(dataset, tmp_path):
    clips = cp.list_videos(damaged(dataset, tmp_path, [0, 2])[0]).take(6).sample_clips(cp.RandomClips(2))
    decoded = clips.batch(4).shard(tail="pad").decode_clips(on_error="mark")
    trainer = trainer_of(None, tmp_path)
    assert trainer.predict(decoded.map(collated_by_hand)).predictions.ravel().tolist() == [3, 1, 5, 4]
    with pytest.raises(cp.UsageError, match="have lost `valid`"):
        trainer.predict(cp.Pipe(decoded.map(collated_by_hand).shuffle()))


@pytest.mark.parametrize("wrap", [cp.Pipe, cp.Loader])
def test_the_plain_trainer_is_refused(tmp_path, wrap):
    from transformers import Trainer

    with pytest.raises(cp.UsageError, match=r"clippipes\.compat\.transformers"):
        Trainer(Recorder(), arguments(tmp_path), train_dataset=wrap(range(4)))
    with pytest.raises(cp.UsageError, match=r"clippipes\.compat\.transformers"):
        Trainer(Recorder(), arguments(tmp_path)).evaluate(cp.Pipe([{"number": 0, "labels": 0}]))
