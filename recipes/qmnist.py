"""Plain or class-balanced batches of QMNIST and its relatives."""

from collections.abc import Mapping
from typing import Any, Literal

import clippipes as cp

QMNIST_URL = "https://raw.githubusercontent.com/facebookresearch/qmnist/master"


def qmnist_digits(
    root: Any,
    split: Literal["train", "test", "test10k", "test50k", "nist"] = "train",
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    classes_per_batch: int | None = None,
    examples_per_class: int | None = None,
    key: Any = "label",
    dataset: str | None = None,
    download: bool = False,
    download_url: str = QMNIST_URL,
    seed: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
) -> cp.Pipe[dict[str, Any]]:
    """Batches of `image`, uint8 (B, 1, 28, 28), `label`, `index`, `valid` and QMNIST's `extended_label`.

    Args:
        root: With `split`, `dataset`, `download`, `download_url` and `storage_options`, as in `list_digits`.
            Or a pipe of digits.
        batch_size: 256 by default.
        shuffle: Shuffled batches are all full. Otherwise every example comes once, in file order: the last
            batch is short on one rank, and padded on several.
        classes_per_batch: With `examples_per_class`, gives P×K batches by `key`, such as "writer".
        seed: Decides the order.
        rank: With `world_size` and `group`, as in `Pipe.shard`.
    """
    if (classes_per_batch is None) != (examples_per_class is None):
        raise cp.UsageError("balanced batches need both classes_per_batch and examples_per_class: pass both")
    if classes_per_batch is None and key != "label":
        raise cp.UsageError(
            f"key={key!r} is for balanced batches: pass classes_per_batch and examples_per_class"
        )
    pipe: cp.Pipe[cp.Digit] = root
    if not isinstance(root, cp.Pipe):
        fetching: dict[str, Any] = {"download": download, "download_url": download_url}
        pipe = cp.list_digits(root, split, dataset=dataset, storage_options=storage_options, **fetching)
    elif split != "train" or dataset or download or storage_options:
        raise cp.UsageError(
            "split, dataset, download and storage_options cannot apply to a pipe: leave them out"
        )
    if classes_per_batch is None or examples_per_class is None:
        pipe = pipe.shuffle_epochs(seed) if shuffle else pipe
        batches = pipe.batch(256 if batch_size is None else batch_size, drop_last=shuffle)
    else:
        batches = pipe.batch_by_class(classes_per_batch, examples_per_class, key=key, seed=seed)
        if not shuffle or batch_size not in (None, classes_per_batch * examples_per_class):
            raise cp.UsageError(
                "balanced batches are shuffled, and hold classes_per_batch × examples_per_class examples: "
                "leave out shuffle and batch_size"
            )
    tail: Literal["drop", "keep"] = "drop" if shuffle else "keep"
    return batches.shard(rank=rank, world_size=world_size, group=group, tail=tail).collate_digits()
