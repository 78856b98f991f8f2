"""The start of every digits pipeline."""

from collections.abc import Mapping
from typing import Any

from clippipes.catalog.digits import Digit, Split, load_digits
from clippipes.catalog.digits_files import QMNIST_URL
from clippipes.pipes.digits import Digits
from clippipes.pipes.pipe import Pipe
from clippipes.storage import urls
from clippipes.storage.store import Storage


def list_digits(
    root: urls.StrPath,
    split: Split = "train",
    *,
    dataset: str | None = None,
    download: bool = False,
    download_url: str = QMNIST_URL,
    storage_options: Mapping[str, Any] | None = None,
) -> Pipe[Digit]:
    """The examples of QMNIST, MNIST, Fashion-MNIST, KMNIST or EMNIST, in file order.

    The IDX files lie in `root`, `root/raw` or `root/*/raw`, on any URL. Among several datasets QMNIST is
    taken, unless `dataset` names another, such as "emnist-letters". `download` fetches the QMNIST files
    that the split lacks from `download_url`, and checks their checksums.
    """
    storage, fetch_from = Storage(storage_options), download_url if download else None
    return Pipe(Digits(None, load_digits(storage, urls.normalize(root), split, dataset, fetch_from)))
