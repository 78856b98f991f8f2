"""Recognise and control torch's own DataPipes. No other module imports them."""

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from torch.utils.data import IterableDataset, get_worker_info

from clippipes.sampling.hashing import key_of

__all__ = ["IterDataPipe"]

T = TypeVar("T", covariant=True)

try:
    from torch.utils.data.datapipes.datapipe import IterDataPipe
except ImportError:  # torch has announced the module's removal.
    if not TYPE_CHECKING:

        class IterDataPipe(IterableDataset[T]):
            functions: ClassVar[dict[str, Any]] = {}


_PACKAGE = "torch.utils.data.datapipes."
_JOINING = {"Concater", "Multiplexer"}
_KEEPING = {*_JOINING, "Shuffler", "Batcher", "UnBatcher", "ShardingFilter", "IterableWrapper"}


def _kind(cls: type) -> str | None:
    """The name under which torch exports the class, or None if it is not a torch DataPipe."""
    return cls.__name__.removesuffix("IterDataPipe") if cls.__module__.startswith(_PACKAGE) else None


def _has(wrappers: list[Any], *kinds: str) -> bool:
    return any(_kind(cls) in kinds for wrapper in wrappers for cls in type(wrapper).__mro__)


def is_torchs(wrapper: Any) -> bool:
    return _kind(type(wrapper)) is not None


def joins_items(wrappers: list[Any]) -> bool:
    return _has(wrappers, *_JOINING) and not pairs_items(wrappers)


def pairs_items(wrappers: list[Any]) -> bool:
    return _has(wrappers, "Zipper")


def filters_items(wrappers: list[Any]) -> bool:
    return _has(wrappers, "Filter")


def batches_items(wrappers: list[Any], were_batched: bool) -> bool:
    return _has(wrappers, "Batcher") or (were_batched and not _has(wrappers, "UnBatcher"))


def shards_items(wrappers: list[Any]) -> bool:
    return _has(wrappers, "ShardingFilter")


def identity(wrappers: list[Any]) -> list[Any]:
    """The kind and buffer size of each torch wrapper that affects which items are yielded, or their order."""
    kinds = ((_kind(type(wrapper)), getattr(wrapper, "buffer_size", None)) for wrapper in wrappers)
    return [list(kind) for kind in kinds if kind[0] not in (None, "Mapper", "Collator", "IterableWrapper")]


def keeps_items(wrappers: list[Any]) -> bool:
    """Whether the wrappers only reorder, join and regroup."""
    return all(_kind(type(wrapper)) in _KEEPING for wrapper in wrappers)


def keeps_positions(wrappers: list[Any]) -> bool:
    """Whether the wrappers never drop an item because of its position."""
    return all(
        _kind(type(wrapper)) in {*_KEEPING, "Mapper", "Collator", "Filter", "Zipper"} for wrapper in wrappers
    )


class Shufflers:
    """Seeds shufflers identically in every rank and worker. By default each seeds from the global RNG."""

    def __init__(self, wrappers: list[Any]) -> None:
        found = [
            wrapper
            for wrapper in wrappers
            if hasattr(wrapper, "set_shuffle") and hasattr(wrapper, "set_seed")
        ]
        self._shufflers = [(shuffler, getattr(shuffler, "_seed", None)) for shuffler in found]

    def set_epoch(self, epoch: int) -> None:
        """Seed each shuffler from the epoch. A seed that the user set is used unchanged for epoch 0."""
        for number, (shuffler, given) in enumerate(self._shufflers):
            derived = key_of(given or 0, epoch, "shuffler", number) >> 1
            shuffler.set_seed(derived if given is None or epoch else given)


def undo_worker_sharding(wrappers: list[Any]) -> None:
    """Undo `DataLoader`'s split of a `sharding_filter` among workers. `Foreign` splits after the wrapper."""
    info = get_worker_info()
    for wrapper in wrappers:
        if info and shards_items([wrapper]):
            for group, (shares, share) in list(wrapper.groups.items()):
                if group.name == "MULTIPROCESSING":
                    ranks = vars(wrapper).setdefault("_ranks", max(1, shares // info.num_workers))
                    wrapper.apply_sharding(ranks, share % ranks, group)
