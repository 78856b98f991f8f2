"""Lightning and Accelerate on two ranks, with their examples. One launch each, since they import slowly."""

import io
import runpy
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import clippipes as cp
from tests.distributed.launch import run_ranks
from tests.loader.tools import in_turn, numbers, refused

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_by(example):
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return printed.getvalue()


def launch(framework, fn, *args):
    if find_spec(framework) is None:
        pytest.skip(f"needs {framework}")
    return run_ranks(2, fn, *args, variables=True)


def _lightning(_, folder):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.seen.append(batch)
            return self.weight.sum()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(limit, checkpoint=None, callbacks=(), data=None, epochs=3, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, max_epochs=epochs, limit_train_batches=limit, **saving, **quiet
        )
        loader, val = cp.Loader(numbers(12), **options), cp.Loader(numbers(4)) if limit == 3 else None
        trainer.fit(model := Recorder(), data or loader, val, ckpt_path=checkpoint)
        loader.close()
        return model.seen

    runs = {}
    for limit in (3, 2):
        steps = ModelCheckpoint(folder / f"{limit}", "{step}", save_top_k=-1, every_n_train_steps=1)
        epochs = ModelCheckpoint(folder / f"{limit}", "{epoch}", save_top_k=-1, every_n_epochs=1)
        runs[limit, "whole"] = fit(limit, callbacks=[steps, epochs], num_workers=1, persistent_workers=True)
        for name in [*(f"step={step}" for step in range(1, 2 * limit + 1)), "epoch=0", "epoch=1"]:
            runs[limit, name] = fit(limit, folder / f"{limit}" / f"{name}.ckpt")
    for wrap in (cp.Pipe, partial(DataLoader, batch_size=None)):
        with pytest.raises(cp.UsageError, match="repeat epoch 0"):
            fit(2, data=wrap(numbers(12)))
        with pytest.raises(cp.UsageError, match="no shard"):
            fit(2, data=wrap(cp.Pipe(range(12))))
    steps = ModelCheckpoint(folder / "small", "{step}", every_n_train_steps=2)
    fit(3, callbacks=[steps], data=cp.Loader(numbers(12, batch_size=1)), epochs=1)
    larger_steps = cp.Loader(numbers(12))  # As with more ranks: Lightning's count is too high.
    with pytest.raises(cp.CheckpointError, match=r"2 steps of this epoch are left.* after 1"):
        fit(3, folder / "small" / "step=2.ckpt", data=larger_steps)
    return runs, printed_by("train_lightning.py")


@pytest.fixture(scope="module")
def lightning_ranks(tmp_path_factory):
    return launch("lightning", _lightning, tmp_path_factory.mktemp("lightning"))


@pytest.mark.parametrize("limit", [3, 2])
def test_lightning_sees_each_sample_once_and_new_data_each_epoch(lightning_ranks, limit):
    loader = cp.Loader(numbers(12))
    expected = [batch for _ in range(3) for batch in list(loader)[: 2 * limit]]
    assert in_turn(runs[limit, "whole"] for runs, _ in lightning_ranks) == expected


def test_lightning_resumes_from_any_step_or_epoch(lightning_ranks):
    for runs, _ in lightning_ranks:
        for (limit, name), seen in runs.items():
            kind, _, number = name.partition("=")
            done = 0 if kind == "whole" else int(number) if kind == "step" else (int(number) + 1) * limit
            assert seen == runs[limit, "whole"][done:], (limit, name)


def test_the_lightning_example(lightning_ranks):
    assert lightning_ranks[0][1].splitlines() == [f"step {n}: evaluated 12 videos" for n in (3, 6, 3, 6)]


def _accelerate(_):
    from accelerate import Accelerator, DataLoaderConfiguration

    whole, split = cp.Pipe(range(24)), []
    for dispatches, workers in product((True, False), (0, 2)):
        config = DataLoaderConfiguration(dispatch_batches=dispatches)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        with refused(r"split the DataLoader again.*cp\.Loader"):
            list(accelerator.prepare(DataLoader(whole.shard(), batch_size=2, num_workers=workers)))
        loader = accelerator.prepare(DataLoader(whole, batch_size=2, num_workers=workers))
        split.append([n for batch in loader for n in batch.tolist()])
    return list(accelerator.prepare(cp.Loader(whole.shard()))), split, printed_by("train_accelerate.py")


def test_accelerate_sees_each_sample_once_or_is_refused():
    prepared, split, printed = zip(*launch("accelerate", _accelerate), strict=True)
    assert in_turn(prepared) == list(range(24))
    assert [sorted(first + second) for first, second in zip(*split, strict=True)] == [list(range(24))] * 4
    assert printed[0] == f"trained on videos {list(range(12))}\n"
