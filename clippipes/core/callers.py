"""Which library is reading a pipe. None of them tells its dataset, so only the call stack shows it."""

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
    """Hugging Face's Trainer asks for the length as it is made, and reads through Accelerate."""
    callers = _library_callers()
    trainer = _functions(callers, "transformers.trainer")
    is_made = "Trainer.__init__" in trainer and not _functions(callers, "clippipes.compat.transformers")
    if is_made or (trainer and _functions(callers, "accelerate.data_loader")):
        raise UsageError(
            "Hugging Face's own Trainer would repeat one epoch of a pipe, and lose samples on several ranks: "
            "use `from clippipes.compat.transformers import Trainer`, and give it a cp.Pipe or cp.Loader"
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
    """torch's `Subset` that is reading, as after `random_split`, or else None."""
    reading = (frame for frame in _callers() if _module(frame) == "torch.utils.data.dataset")
    return next((f.f_locals["self"] for f in reading if f.f_code.co_qualname.startswith("Subset.")), None)


def joining_wrappers() -> list[Any]:
    """The objects of torch's `concat`, `mux` and `+` that are reading."""
    return [f.f_locals["self"] for f in _library_callers() if f.f_code.co_qualname in _TORCH_JOINS]


def dataloader_dataset() -> Any:
    """The dataset of the DataLoader that is fetching, here or as this worker's job, or else None."""
    fetching = (frame for frame in _callers() if _module(frame) == "torch.utils.data._utils.fetch")
    return next((frame.f_locals["self"].dataset for frame in fetching), None)


def lightning_fetcher() -> Any:
    """The object that counts batches for the Lightning loop that is calling, or else None."""
    fetching = (
        frame
        for frame in _library_callers()
        if _module(frame).startswith(_LIGHTNING) and frame.f_code.co_qualname.startswith("_DataFetcher.")
    )
    return next((frame.f_locals["self"] for frame in fetching), None)


def _callers() -> list[FrameType]:
    """Without this module's frames: one that held a list of itself would keep the whole stack alive."""
    return [frame for frame, _ in walk_stack(sys._getframe()) if _module(frame) != __name__]


def _library_callers() -> list[FrameType]:
    """Up to the user's own code, so that a callback is not taken for the loop that runs it."""
    return list(takewhile(lambda frame: _module(frame).startswith(_LIBRARIES), _callers()))


def _functions(frames: Iterable[FrameType], module: str) -> list[str]:
    return [frame.f_code.co_qualname for frame in frames if _module(frame) == module]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
