"""Detect which library is iterating a pipe. No library tells its dataset, so this inspects the call stack."""

import sys
from collections.abc import Iterable
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from clippipes.core.facts import Facts
from clippipes.errors import UsageError

_LIGHTNING = ("lightning.", "pytorch_lightning.")
_LIBRARIES = ("clippipes.", "torch.", "torchdata.", "accelerate.", "transformers.", *_LIGHTNING)
_ACCELERATE_SPLITS = ("DataLoaderDispatcher.__iter__", "IterableDatasetShard.__iter__")
_TORCH_JOINS = ("ChainDataset.__iter__", "ConcaterIterDataPipe.__iter__", "MultiplexerIterDataPipe.__iter__")


def refuse_plain_trainer() -> None:
    """Reject Hugging Face's Trainer, which calls `len` in its constructor and iterates via Accelerate."""
    callers = _library_callers()
    trainer = _functions(callers, "transformers.trainer")
    is_made = "Trainer.__init__" in trainer and not _functions(callers, "clippipes.compat.transformers")
    if is_made or (trainer and _functions(callers, "accelerate.data_loader")):
        raise UsageError(
            "Hugging Face's own Trainer would repeat one epoch of a pipe, and lose samples on several ranks: "
            "use `from clippipes.compat.transformers import Trainer`, and pass it a cp.Pipe or cp.Loader"
        )


def refuse_second_split(facts: Facts) -> None:
    if is_split_by_accelerate() and facts.world_size > 1:
        raise UsageError(
            "this pipe is sharded already, and Accelerate's prepare() would split the DataLoader again and "
            "lose samples: use cp.Loader(pipe, device=accelerator.device) in place of the DataLoader"
        )


def is_split_by_accelerate() -> bool:
    return any(name in _ACCELERATE_SPLITS for name in _functions(_callers(), "accelerate.data_loader"))


def reading_subset() -> Any:
    """The torch `Subset` that is indexing the pipe, as after `random_split`, or None."""
    reading = (frame for frame in _callers() if _module(frame) == "torch.utils.data.dataset")
    return next((f.f_locals["self"] for f in reading if f.f_code.co_qualname.startswith("Subset.")), None)


def joining_wrappers() -> list[Any]:
    """The wrappers from torch's `concat`, `mux` and `+` that are iterating the pipe."""
    return [f.f_locals["self"] for f in _library_callers() if f.f_code.co_qualname in _TORCH_JOINS]


def dataloader_dataset() -> Any:
    """The dataset of the calling DataLoader, in the main process or in a worker, or None."""
    fetching = (frame for frame in _callers() if _module(frame) == "torch.utils.data._utils.fetch")
    return next((frame.f_locals["self"].dataset for frame in fetching), None)


def lightning_fetcher() -> Any:
    """The data fetcher, which counts batches, of the calling Lightning loop, or None."""
    fetching = (
        frame
        for frame in _library_callers()
        if _module(frame).startswith(_LIGHTNING) and frame.f_code.co_qualname.startswith("_DataFetcher.")
    )
    return next((frame.f_locals["self"] for frame in fetching), None)


def _callers() -> list[FrameType]:
    """The stack without this module's frames: a frame that refers to itself would keep the stack alive."""
    return [frame for frame, _ in walk_stack(sys._getframe()) if _module(frame) != __name__]


def _library_callers() -> list[FrameType]:
    """The stack up to the first user frame, so that a callback is not mistaken for the loop calling it."""
    return list(takewhile(lambda frame: _module(frame).startswith(_LIBRARIES), _callers()))


def _functions(frames: Iterable[FrameType], module: str) -> list[str]:
    return [frame.f_code.co_qualname for frame in frames if _module(frame) == module]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
