"""HDFS, whose library starts a Java machine that does not survive `fork`."""

import os
from typing import Any

from clippipes.errors import UsageError
from clippipes.storage.clients.generic import Client


class HdfsClient(Client):
    java_pid: int | None = None
    """The process that has connected: this one, or one that it was forked from."""

    def __init__(self, url: str, options: dict[str, Any], timeout: float) -> None:
        if HdfsClient.java_pid not in (None, os.getpid()):
            raise UsageError(
                f"{url}: HDFS cannot be read in a forked worker; pass multiprocessing_context='spawn' to the "
                "loader, or num_workers=0"
            )
        HdfsClient.java_pid = os.getpid()
        super().__init__(url, options, timeout)
