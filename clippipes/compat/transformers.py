"""Hugging Face's `Trainer`, for pipes and loaders of batches. Only this module needs transformers."""

import json
import math
from collections.abc import Iterator
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers.trainer_pt_utils import find_batch_size

from clippipes.compat.valid_samples import RESTORED, marks_bad_files, valid_rows, with_valid_samples
from clippipes.core.ranks import Ranks
from clippipes.core.runner import steps_left
from clippipes.errors import UsageError
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.device import map_tensors
from clippipes.runtime.loader import Loader
from clippipes.stages.shard import Shard
from clippipes.storage.local import replacing

STATE_FILE = "clippipes_state.json"

_Base: Any = transformers.Trainer
_find_batch_size: Any = find_batch_size


class _Resumed(NamedTuple):
    """Where a checkpoint's loader stands, on this run's ranks."""

    epoch: int
    left: int | None
    """The epoch's remaining batches, if the pipe has a length."""


class Trainer(_Base):  # type: ignore[misc]
    """Takes a pipe or `Loader` of batches wherever `transformers.Trainer` takes a dataset.

    Batches reach the model as they are, so the pipe sets the batch size. Each epoch is new, a checkpoint
    resumes at its own step with no replay, and evaluation leaves out samples whose `valid` is False.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._training: _Batches | None = None
        self._checkpoint: str | None = None
        self._resumed: _Resumed | None = None
        self._data_states: dict[int, dict[str, Any]] = {}  # The loader's as the current `global_step` began.

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Pipe | Loader):
            self._training = None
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
        return _ValidBatches(self._loader_of(test_dataset, evaluates=True), self.model, self.accelerator)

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
        self.gather_function = dataloader.gather
        output = super().evaluation_loop(dataloader, *arguments, **options)
        return output._replace(num_samples=sum(dataloader.counted(dataloader.total)))

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        outputs = super().prediction_step(*arguments, **options)
        if isinstance(batches := self.callback_handler.eval_dataloader, _ValidBatches):
            batches.loss_is_next = outputs[0] is not None
        return outputs

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """A resume keeps `global_step`, so on other ranks the run's length is that plus what is left."""
        epochs, updates, *counts, max_steps = super().set_initial_training_values(args, dataloader)
        self._resumed = self._restore_loader()
        if self._checkpoint and self._resumed and self._resumed.left is not None:
            path = Path(self._checkpoint, transformers.trainer.TRAINER_STATE_NAME)
            step = json.loads(path.read_text())["global_step"]
            epoch_end = step + math.ceil(self._resumed.left / args.gradient_accumulation_steps)
            ahead = epoch_end - (self._resumed.epoch + 1) * updates  # Of a run that always had these ranks.
            if args.max_steps > 0:
                epochs = math.ceil((max_steps - ahead) / updates)
            else:
                max_steps += ahead
            if step >= max_steps:  # The Trainer checks this only after another step.
                epochs = self._resumed.epoch
        return epochs, updates, *counts, max_steps

    def get_batch_samples(self, *arguments: Any, **options: Any) -> Any:
        # A pre-emption checkpoint may be saved after these batches are fetched, and before they are trained.
        if self._training is not None:
            self._data_states = {self.state.global_step: self._training.loader.state_dict()}
        return super().get_batch_samples(*arguments, **options)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Every kind of checkpoint starts with this call, before it is pushed or reported to a search."""
        super().save_model(output_dir, _internal_call=_internal_call)
        if _internal_call and output_dir and self._training is not None and self.args.should_save:
            state = self._data_states.get(self.state.global_step) or self._training.loader.state_dict()
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            with replacing(Path(output_dir, STATE_FILE)) as draft:
                draft.write_text(json.dumps(state))

    def _inner_training_loop(self, *arguments: Any, **options: Any) -> Any:
        self._checkpoint, self._data_states = options["resume_from_checkpoint"], {}
        return super()._inner_training_loop(*arguments, **options)

    def _restore_loader(self) -> _Resumed | None:
        if self._training is None or self._checkpoint is None or self.args.ignore_data_skip:
            return None
        loader, path = self._training.loader, Path(self._checkpoint, STATE_FILE)
        if not path.exists():
            raise UsageError(
                f"{path} is missing, so the data cannot resume; set ignore_data_skip to restart the "
                "interrupted epoch"
            )
        loader.load_state_dict(json.loads(path.read_text()))
        left = steps_left(loader.pipe._stage, loader._reached())
        return _Resumed(loader.epoch + 1, len(loader)) if left == 0 else _Resumed(loader.epoch, left)

    def _init_training_state(self, *arguments: Any, **options: Any) -> Any:
        """The epoch, and its finished batches, which the Trainer takes for whole optimizer steps."""
        epoch, done = super()._init_training_state(*arguments, **options)
        if self._training is None or self._resumed is None:
            return epoch, done
        if self._resumed.left is not None:
            done = len(self._training) - self._resumed.left
        return self._resumed.epoch, done - done % self.args.gradient_accumulation_steps

    def _run_epoch(self, **options: Any) -> Any:
        if self._resumed and self._resumed.epoch == options["epoch"] and self._resumed.left is not None:
            batches = options["steps_trained_in_current_epoch"] + self._resumed.left
            updates = math.ceil(batches / self.args.gradient_accumulation_steps)
            options |= {"steps_in_epoch": batches, "num_update_steps_per_epoch": updates}
        return super()._run_epoch(**options)

    def _split_by_replica(self, ranks: Ranks, *, evaluates: bool) -> None:
        """Give one batch to all the ranks of a tensor- or context-parallel group, which are neighbours."""
        rank, world_size = self.args.process_index, self.args.world_size
        replica = self.get_tp_size() * self.get_cp_size()
        if self.get_sp_size() > 1:
            raise UsageError("DeepSpeed's sp_size cannot apply to a pipe: use cp_size or tp_size")
        if evaluates and ranks.is_alone and world_size > replica:
            raise UsageError("the Trainer evaluates on all ranks together: leave out the pipe's world_size=1")
        if ranks.is_default and (started := Ranks().resolve()[1]) != world_size:
            raise UsageError(
                f"the job has {started} ranks, and the Trainer has {world_size}: start it with torchrun, "
                "or pass world_size=1 to the pipe if each process trains a model of its own"
            )
        if ranks.is_default and replica > 1:
            ranks.split_among(list(range(rank % replica, world_size, replica)), rank)

    def _loader_of(self, data: Pipe[Any] | Loader[Any], *, evaluates: bool) -> Loader[Any]:
        pipe = data.pipe if isinstance(data, Loader) else data
        if evaluates:
            pipe = pipe._ending_in(with_valid_samples(pipe._stage))
        ranks = pipe._stage.facts.ranks or Ranks()
        self._split_by_replica(ranks, evaluates=evaluates)
        if self.args.world_size > 1 and pipe._stage.facts.ranks is None:
            pipe = pipe._add(Shard(ranks, "pad" if evaluates else "drop"))
        if isinstance(data, Loader):
            return data if pipe is data.pipe else data._over(pipe)
        workers, keeps = (
            self.args.dataloader_num_workers,
            self.args.dataloader_persistent_workers and not evaluates,
        )
        return Loader(
            pipe, num_workers=workers, persistent_workers=keeps, pin_memory=self.args.dataloader_pin_memory
        )


class _Batches:
    """A loader as the Trainer's loop sees it. `valid` is held back from a model that cannot take it."""

    def __init__(self, loader: Loader[Any], model: Any) -> None:
        self.loader, self.set_epoch = loader, loader.set_epoch
        parameters = signature(model.forward).parameters.values()
        self._takes_valid = any(p.name == "valid" or p.kind is Parameter.VAR_KEYWORD for p in parameters)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        if not self._takes_valid and marks_bad_files(self.loader.pipe._stage):
            raise UsageError(
                "this model takes no `valid`, so it would train on a bad file's black frames: "
                "pass on_error='replace' in place of 'mark'"
            )
        return map(self._for_model, self.loader)

    def _for_model(self, batch: Any) -> Any:
        if not isinstance(batch, dict) or (self._takes_valid and RESTORED not in batch):
            return batch
        return {key: value for key, value in batch.items() if key not in ("valid", RESTORED)}


class _ValidBatches(_Batches):
    """Batches without their padding. One that is all padding still runs, so that the ranks stay in step."""

    count = total = 0
    loss_is_next = False

    def __init__(self, loader: Loader[Any], model: Any, accelerator: Any) -> None:
        super().__init__(loader, model)
        self._accelerator, ranks = accelerator, loader.pipe._stage.facts.ranks
        shares = self._from_ranks(ranks.resolve()[0] if ranks else 0)
        self._is_first = [shares.index(share) == rank for rank, share in enumerate(shares)]

    def __iter__(self) -> Iterator[Any]:
        epoch = self.loader.epoch
        for batch in self.loader:
            size = _find_batch_size(batch) or 1
            valid = torch.as_tensor(batch.get("valid", True)).cpu()
            valid = valid if valid.ndim else valid.expand(size)
            self.count = int(valid.sum())
            self.total += self.count
            yield self._for_model(valid_rows(batch, valid) if 0 < self.count < len(valid) else batch)
        self.loader.set_epoch(epoch)  # Every evaluation sees the same clips.

    def counted(self, count: int) -> list[int]:
        """Each rank's `count`, or 0 for one that has the same batches as an earlier rank."""
        return [n * is_first for n, is_first in zip(self._from_ranks(count), self._is_first, strict=True)]

    def gather(self, outputs: Any) -> Any:
        """All the ranks' rows, of which each may have another number."""
        if self.loss_is_next:
            outputs, self.loss_is_next = outputs[:1].repeat(max(1, self.count)), False

        def gathered(rows: torch.Tensor) -> torch.Tensor:
            counts = self.counted(len(rows) if self.count else 0)
            parts = self._accelerator.gather(self._accelerator.pad_across_processes(rows)).chunk(len(counts))
            return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

        return map_tensors(outputs, gathered)

    def _from_ranks(self, number: int) -> list[int]:
        return list(
            self._accelerator.gather(torch.tensor([number], device=self._accelerator.device)).tolist()
        )
