"""Plain or class-balanced batches of QMNIST and its relatives."""

from collections.abc import Mapping
from typing import Any, Unpack

from clippipes.catalog.digits import Split
from clippipes.catalog.digits_files import QMNIST_URL
from clippipes.errors import UsageError
from clippipes.pipes.items import Key
from clippipes.pipes.list_digits import list_digits
from clippipes.pipes.pipe import Pipe
from clippipes.recipes.options import ShardOptions, checked
from clippipes.storage.urls import StrPath


@checked(ShardOptions)
def qmnist_digits(
    root: StrPath,
    split: Split = "train",
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    classes_per_batch: int | None = None,
    examples_per_class: int | None = None,
    key: Key = "label",
    dataset: str | None = None,
    download: bool = False,
    download_url: str = QMNIST_URL,
    seed: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[ShardOptions],
) -> Pipe[dict[str, Any]]:
    """Batches of `image`, uint8 (B, 1, 28, 28), `label`, `index`, `valid` and QMNIST's `extended_label`.

    `batch_size` is 256 unless told. Shuffled batches are all full. With `shuffle=False` every example
    comes once, in file order: the last batch is short on one rank, and padded on several.
    `classes_per_batch` and `examples_per_class` give P×K batches by `key`, such as "writer".
    """
    if (classes_per_batch is None) != (examples_per_class is None):
        raise UsageError("balanced batches need both classes_per_batch and examples_per_class: pass both")
    if classes_per_batch is None and key != "label":
        raise UsageError(
            f"key={key!r} is for balanced batches: pass classes_per_batch and examples_per_class"
        )
    pipe = list_digits(
        root,
        split,
        dataset=dataset,
        download=download,
        download_url=download_url,
        storage_options=storage_options,
    )
    if classes_per_batch is None or examples_per_class is None:
        pipe = pipe.shuffle_epochs(seed) if shuffle else pipe
        batches = pipe.batch(256 if batch_size is None else batch_size, drop_last=shuffle)
    else:
        batches = pipe.batch_by_class(classes_per_batch, examples_per_class, key=key, seed=seed)
        if not shuffle or batch_size not in (None, classes_per_batch * examples_per_class):
            raise UsageError(
                "balanced batches are shuffled, and hold classes_per_batch × examples_per_class examples: "
                "leave out shuffle and batch_size"
            )
    return batches.shard(tail="drop" if shuffle else "keep", **options).collate_digits()
