"""pyarrow's Parquet module, loaded on use: it takes 12 MB in every process, and many runs need none."""

from typing import Any


def parquet() -> Any:
    import pyarrow.parquet

    return pyarrow.parquet
