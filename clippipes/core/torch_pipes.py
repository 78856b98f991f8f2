"""What is known of torch's own DataPipes. No other module imports them."""

from typing import Any

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.datapipes import iter as known
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from clippipes.sampling.hashing import key_of

__all__ = ["IterDataPipe"]

_JOINING = (known.Concater, known.Multiplexer)
_KEEPING = (
    *_JOINING,
    known.Shuffler,
    known.Batcher,
    known.UnBatcher,
    known.ShardingFilter,
    known.IterableWrapper,
)


def joins_items(wrappers: list[Any]) -> bool:
    return any(isinstance(wrapper, _JOINING) for wrapper in wrappers) and not pairs_items(wrappers)


def pairs_items(wrappers: list[Any]) -> bool:
    return any(isinstance(wrapper, known.Zipper) for wrapper in wrappers)


def filters_items(wrappers: list[Any]) -> bool:
    return any(isinstance(wrapper, known.Filter) for wrapper in wrappers)


def keeps_items(wrappers: list[Any]) -> bool:
    """Whether the wrappers only reorder, join and regroup."""
    return all(type(wrapper) in _KEEPING for wrapper in wrappers)


class Shufflers:
    """Seeds shufflers alike in every rank and worker. Left alone, each draws a seed from the global RNG."""

    def __init__(self, wrappers: list[Any]) -> None:
        found = [
            wrapper
            for wrapper in wrappers
            if hasattr(wrapper, "set_shuffle") and hasattr(wrapper, "set_seed")
        ]
        self._shufflers = [(shuffler, getattr(shuffler, "_seed", None)) for shuffler in found]

    def set_epoch(self, epoch: int) -> None:
        """A seed that the user has set serves as it is for epoch 0."""
        for number, (shuffler, given) in enumerate(self._shufflers):
            derived = key_of(given or 0, epoch, "shuffler", number) >> 1
            shuffler.set_seed(derived if given is None or epoch else given)


def undo_worker_sharding(wrappers: list[Any]) -> None:
    """`DataLoader` splits any `sharding_filter` among its workers, which we do after the wrapper."""
    info, group = get_worker_info(), SHARDING_PRIORITIES.MULTIPROCESSING
    for wrapper in wrappers:
        if info and isinstance(wrapper, known.ShardingFilter) and group in wrapper.groups:
            shares, share = wrapper.groups[group]
            ranks = vars(wrapper).setdefault("_ranks", max(1, shares // info.num_workers))
            wrapper.apply_sharding(ranks, share % ranks, group)  # type: ignore[no-untyped-call]
