"""A split of QMNIST or one of its relatives, and the record that one row becomes."""

import string
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from clippipes.errors import DatasetError, UsageError, check_choice, check_type
from clippipes.sources.digits.files import find_digits
from clippipes.sources.digits.idx import IdxFile, MappedArray
from clippipes.storage.store import Storage

Split = Literal["train", "test", "test10k", "test50k", "nist"]

EXTRAS = {"series": 1, "writer": 2, "writer_index": 3, "nist_class": 4, "nist_index": 5, "duplicate": 6}
"""The named columns of QMNIST's extended label."""

_ROWS = {"test10k": slice(0, 10_000), "test50k": slice(10_000, None)}
_MOST_CLASSES = 1 << 16
_MERGED = [*string.digits, *string.ascii_uppercase, *"abdefghnqrt"]
_CLASSES = {
    **{name: list(string.digits) for name in ("qmnist", "emnist-digits", "emnist-mnist")},
    "emnist-balanced": _MERGED,
    "emnist-bymerge": _MERGED,
    "emnist-byclass": [*string.digits, *string.ascii_uppercase, *string.ascii_lowercase],
    "emnist-letters": ["N/A", *string.ascii_lowercase],  # Its labels count from 1.
}


@dataclass(frozen=True, eq=False)
class DigitSet:
    """Images and labels as memory maps. It pickles without their content."""

    dataset: str
    image_file: MappedArray
    label_file: MappedArray
    rows: slice

    @property
    def images(self) -> NDArray[np.uint8]:
        """(N, H, W), upright: EMNIST stores its images transposed."""
        images = self.image_file.array[self.rows]
        return images.swapaxes(1, 2) if self.dataset.startswith("emnist-") else images

    @property
    def extended(self) -> NDArray[Any] | None:
        return self.label_file.array[self.rows] if len(self.label_file.shape) == 2 else None

    @property
    def labels(self) -> NDArray[Any]:
        extended = self.extended
        return self.label_file.array[self.rows] if extended is None else extended[:, 0]

    @property
    def classes(self) -> list[str]:
        known = _CLASSES.get(self.dataset)
        return list(known or map(str, range(max(10, int(self.labels.max()) + 1))))


@dataclass(slots=True)  # Not frozen, which would double the cost of an epoch.
class Digit:
    """One example from `list_digits`. The pixels stay in a memory-mapped file until they are collated.

    Attributes:
        index: The example's row in the split.
        label: The class number. `collate_digits` reads the label from here, so a `map` can change it.
        valid: False for a copy that only pads an epoch.
        dataset_index: After `concat` or `mix`, the index of the pipe that the example came from.
        image: The pixels, as a read-only uint8 array of shape `(H, W)`.
        extras: QMNIST's `series`, `writer`, `writer_index`, `nist_class`, `nist_index` and `duplicate`
            columns, as a dict. Empty for other datasets.
    """

    index: int
    label: int
    digits: DigitSet = field(repr=False)
    valid: bool = True
    dataset_index: int | None = None
    first_row: int = field(default=0, repr=False)
    """The `index` of its split's first row, which `concat` and `mix` move up."""

    @property
    def image(self) -> NDArray[np.uint8]:
        """(H, W), read-only."""
        return self.digits.images[self.index - self.first_row]  # type: ignore[no-any-return]

    @property
    def extras(self) -> dict[str, int]:
        """QMNIST's `writer` and its other columns, by name. Other datasets have none."""
        extended = self.digits.extended
        row = None if extended is None else extended[self.index - self.first_row].tolist()
        return {} if row is None else {name: row[column] for name, column in EXTRAS.items()}


def load_digits(
    storage: Storage, root: str, split: Split, dataset: str | None, download_url: str | None
) -> DigitSet:
    """Find, check and map a split. Headers are compared before anything is unpacked."""
    check_choice("split", split, get_args(Split))
    check_type("dataset", dataset, str | None, "a name, such as 'emnist-letters'")
    part = "test" if split in _ROWS else split
    dataset, image_url, label_url = find_digits(storage, root, part, dataset, download_url)
    if split in _ROWS and dataset != "qmnist":
        raise UsageError(
            f"split={split!r} exists only in QMNIST, and this dataset is {dataset}: pass 'train' or 'test'"
        )
    images, labels = IdxFile(storage, image_url), IdxFile(storage, label_url)
    _check_headers(images, labels)
    digits = DigitSet(dataset, images.mapped(), labels.mapped(), _ROWS.get(split, slice(None)))
    values, count = digits.labels, len(_CLASSES.get(dataset, ())) or _MOST_CLASSES
    if not len(values):
        raise DatasetError(f"{labels.name}: none of its {labels.shape[0]:,} rows is in split {split!r}")
    if len(wrong := np.flatnonzero((values < 0) | (values.astype(np.int64) >= count))):
        raise DatasetError(
            f"{labels.name}: row {wrong[0]} of the split has label {values[wrong[0]]}, "
            f"outside 0 to {count - 1}; fetch it again"
        )
    return digits


def _check_headers(images: IdxFile, labels: IdxFile) -> None:
    if images.dtype != np.uint8 or len(images.shape) != 3 or 0 in images.shape[1:]:
        raise DatasetError(
            f"{images.name}: it holds {images.dtype.name} of shape {images.shape}, where uint8 images (N, H, "
            "W) are expected; check its name, or use read_idx"
        )
    if labels.dtype.kind == "f" or not labels.shape or labels.shape[1:] not in ((), (8,)):
        raise DatasetError(
            f"{labels.name}: it holds {labels.dtype.name} of shape {labels.shape}, where integer labels (N,) "
            "or (N, 8) are expected; check its name, or use read_idx"
        )
    if images.shape[0] != labels.shape[0]:
        raise DatasetError(
            f"{images.name} has {images.shape[0]:,} images, and {labels.name} {labels.shape[0]:,} labels; "
            "fetch both from one place"
        )
