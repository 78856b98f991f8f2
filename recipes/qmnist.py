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
    """Build a sharded pipe of plain or class-balanced batches of QMNIST or a related dataset.

    Args:
        root: A folder, as in `list_digits`, or a pipe of digits.
        split, dataset, download, download_url, storage_options: As in `list_digits`.
        batch_size: The examples in a batch, on each rank. None means 256, or P × K for balanced batches.
        shuffle: True shuffles, and drops the remainder so that all batches are full. False yields every
            example once, in file order. The last batch is then short on one rank, and padded on several.
        classes_per_batch, examples_per_class: P and K, for balanced batches as in `Pipe.batch_by_class`.
        key: What to balance, as a column name such as "writer", or a function of a `cp.Digit`.
        seed: Determines the order.
        rank, world_size, group: As in `Pipe.shard`.

    Returns:
        A pipe of dicts with these keys.

        - `image`: uint8 (B, 1, 28, 28).
        - `label`: int64 (B,), the class.
        - `index`: int64 (B,), the row in the split.
        - `valid`: bool (B,), False for padding.
        - `extended_label`: int64 (B, 8), for QMNIST only. Its columns are `label`, `series`, `writer`,
          `writer_index`, `nist_class`, `nist_index`, `duplicate` and an unused one.

    Raises:
        UsageError: An option is invalid, only one of P and K is given, or options conflict, such as P and K
            with `shuffle=False`.
        StorageError: As in `list_digits`.
        DatasetError: As in `list_digits` and `Pipe.batch_by_class`.

    Example:
        >>> from pathlib import Path
        >>> from struct import pack
        >>> (root := Path("tiny_mnist")).mkdir()
        >>> _ = (root / "train-images-idx3-ubyte").write_bytes(pack(">4i1568x", 0x803, 2, 28, 28))
        >>> _ = (root / "train-labels-idx1-ubyte").write_bytes(pack(">2i2B", 0x801, 2, 7, 3))
        >>> cp.recipes.qmnist_digits(root, batch_size=2)[0]["image"].shape
        torch.Size([2, 1, 28, 28])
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
