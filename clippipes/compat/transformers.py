"""Hugging Face's `Trainer`, for pipes and loaders of batches. Only this module needs transformers."""

import json
from collections import deque
from collections.abc import Iterator
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_pt_utils import find_batch_size

from clippipes.core.map import Map
from clippipes.core.runner import steps_left
from clippipes.core.stage import Stage
from clippipes.errors import UsageError
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.device import map_tensors
from clippipes.runtime.loader import Loader
from clippipes.stages.collate_clips import CollateClips
from clippipes.stages.collate_digits import CollateDigits
from clippipes.storage.local import replacing

STATE_FILE = "clippipes_state.json"
_RESTORED = "valid was restored"

_Base: Any = transformers.Trainer
_find_batch_size: Any = find_batch_size


class Trainer(_Base):  # type: ignore[misc]
    """Takes a pipe or `Loader` of batches wherever `transformers.Trainer` takes a dataset.

    Batches reach the model as they are, so the pipe sets the batch size. Each epoch is new, a checkpoint
    resumes at its own step with no replay, and evaluation leaves out samples whose `valid` is False.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._training: _Batches | None = None
        self.add_callback(_SaveState(self))

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Pipe | Loader):
            return super().get_train_dataloader()
        self._training = _Batches(self._loader_of(self.train_dataset, evaluates=False), self.model)
        return self._training

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        named = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        data = self.eval_dataset if named is None else named
        return (
            self.get_test_dataloader(data)
            if isinstance(data, Pipe | Loader)
            else super().get_eval_dataloader(eval_dataset)
        )

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Pipe | Loader):
            return super().get_test_dataloader(test_dataset)
        if self.args.batch_eval_metrics:
            raise UsageError("batch_eval_metrics cannot apply to a pipe: leave it out")
        return _ValidBatches(self._loader_of(test_dataset, evaluates=True), self.model)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_restored = dataloader is self._training
        return dataloader if is_restored else super().get_resumed_dataloader(dataloader, num_batches)

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, _Batches):
            return len(dataloader) * dataloader.loader.pipe._stage.facts.step_samples
        return int(super().num_examples(dataloader))

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(dataloader, _ValidBatches):
            return super().evaluation_loop(dataloader, *arguments, **options)
        self.gather_function = lambda outputs: dataloader.gather(outputs, self.accelerator)
        output = super().evaluation_loop(dataloader, *arguments, **options)
        return output._replace(
            num_samples=int(self.accelerator.reduce(torch.tensor(dataloader.total, device=self.args.device)))
        )

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        outputs = super().prediction_step(*arguments, **options)
        if isinstance(batches := self.callback_handler.eval_dataloader, _ValidBatches):
            batches.loss_is_next = outputs[0] is not None
        return outputs

    def _init_training_state(
        self, max_steps: Any, updates: Any, epochs: Any, checkpoint: Any, *more: Any
    ) -> Any:
        """The epoch and its finished steps. The loader's state tells them for any number of ranks."""
        epoch, done = super()._init_training_state(max_steps, updates, epochs, checkpoint, *more)
        if self._training is None or checkpoint is None or self.args.ignore_data_skip:
            return epoch, done
        loader, path = self._training.loader, Path(checkpoint, STATE_FILE)
        if not path.exists():
            raise UsageError(
                f"{path} is missing, so the data cannot resume; set ignore_data_skip to begin its epoch again"
            )
        loader.load_state_dict(json.loads(path.read_text()))
        if (left := steps_left(loader.pipe._stage, loader._reached())) is None:
            return loader.epoch, done
        return (loader.epoch, len(loader) - left) if left else (loader.epoch + 1, 0)

    def _loader_of(self, data: Pipe[Any] | Loader[Any], *, evaluates: bool) -> Loader[Any]:
        pipe = data.pipe if isinstance(data, Loader) else data
        if evaluates:
            pipe = pipe._ending_in(_keeping_valid(pipe._stage))
        if self.args.world_size > 1 and pipe._stage.facts.ranks is None:
            pipe = pipe.shard(tail="pad" if evaluates else "drop")
        if isinstance(data, Loader):
            return data if pipe is data.pipe else data._over(pipe)
        workers, keeps = (
            self.args.dataloader_num_workers,
            self.args.dataloader_persistent_workers and not evaluates,
        )
        return Loader(
            pipe, num_workers=workers, persistent_workers=keeps, pin_memory=self.args.dataloader_pin_memory
        )


class _SaveState(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if args.should_save and folder.is_dir() and (batches := self._trainer._training) is not None:
            with replacing(folder / STATE_FILE) as draft:
                draft.write_text(json.dumps(batches.loader.state_dict()))


class _Batches:
    """A loader as the Trainer's loop sees it. `valid` is held back from a model that cannot take it."""

    def __init__(self, loader: Loader[Any], model: Any) -> None:
        self.loader, self.set_epoch = loader, loader.set_epoch
        parameters = signature(model.forward).parameters.values()
        self._takes_valid = any(p.name == "valid" or p.kind is Parameter.VAR_KEYWORD for p in parameters)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return map(self._for_model, self.loader)

    def _for_model(self, batch: Any) -> Any:
        if not isinstance(batch, dict) or (self._takes_valid and _RESTORED not in batch):
            return batch
        return {key: value for key, value in batch.items() if key not in ("valid", _RESTORED)}


class _ValidBatches(_Batches):
    """Batches without their padding. One that is all padding still runs, so that the ranks stay in step."""

    count = total = 0
    loss_is_next = False

    def __iter__(self) -> Iterator[Any]:
        epoch = self.loader.epoch
        for batch in self.loader:
            size = _find_batch_size(batch) or 1
            valid = torch.as_tensor(batch.get("valid", True)).cpu()
            valid = valid if valid.ndim else valid.expand(size)
            self.count = int(valid.sum())
            self.total += self.count
            yield self._for_model(_rows(batch, valid) if 0 < self.count < len(valid) else batch)
        self.loader.set_epoch(epoch)  # Every evaluation sees the same clips.

    def gather(self, outputs: Any, accelerator: Any) -> Any:
        """All the ranks' rows, of which each may have another number."""
        if self.loss_is_next:
            outputs, self.loss_is_next = outputs[:1].repeat(max(1, self.count)), False

        def gathered(rows: torch.Tensor) -> torch.Tensor:
            counts = accelerator.gather(torch.tensor([len(rows) if self.count else 0], device=rows.device))
            parts = accelerator.gather(accelerator.pad_across_processes(rows)).chunk(len(counts))
            return torch.cat([part[:count] for part, count in zip(parts, counts.tolist(), strict=True)])

        return map_tensors(outputs, gathered)


def _rows(value: Any, valid: torch.Tensor) -> Any:
    """The valid samples' part. A tensor may have several rows for each, as when views are flattened."""
    if isinstance(value, dict):
        return {key: _rows(part, valid) for key, part in value.items()}
    if isinstance(value, torch.Tensor) and value.ndim and len(value) % len(valid) == 0:
        return value[valid.repeat_interleave(len(value) // len(valid)).to(value.device)]
    if (
        isinstance(value, list)
        and value
        and all(torch.is_tensor(v) and v.ndim > 4 and len(v) == len(valid) for v in value)
    ):
        return [_rows(pathway, valid) for pathway in value]
    if isinstance(value, list) and len(value) == len(valid):
        return [part for part, is_valid in zip(value, valid, strict=True) if is_valid]
    return value


class _CarryValid(Map):
    """One of a pair that takes `valid` past the user's own maps, which may leave it out."""

    def __init__(self, carried: deque[Any], restores: bool) -> None:
        self._carried, self._restores = carried, restores

    def apply(self, item: Any) -> Any:
        if not self._restores:
            self._carried.append(item.get("valid", True))
            return item
        valid = self._carried.pop()
        return item if "valid" in item else {**item, "valid": valid, _RESTORED: True}


def _keeping_valid(stage: Stage) -> Stage:
    maps = []
    while isinstance(stage, Map) and not isinstance(stage, CollateClips | CollateDigits):
        maps.append(stage)
        stage = stage.parent
    if isinstance(stage, CollateClips | CollateDigits):
        carried: deque[Any] = deque(maxlen=1)
        maps = [_CarryValid(carried, True), *maps, _CarryValid(carried, False)]
    elif len(stage.parents) == 1 and stage.facts.layout:  # Such as a shard after the maps.
        stage = stage.after(_keeping_valid(stage.parent))
    for later in reversed(maps):
        stage = later.after(stage)
    return stage
