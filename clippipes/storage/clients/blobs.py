"""Google Cloud Storage and Azure, where a folder is only a prefix of keys."""

from typing import Any

from clippipes.storage.clients.generic import Client
from clippipes.storage.versions import FileInfo

BLOB_SCHEMES = ("gs", "gcs", "abfs", "abfss", "az")


class BlobClient(Client):
    def info(self, url: str) -> FileInfo:
        info = super().info(url)
        if info.size == 0 and not info.is_folder and self.list_below(url):  # Some tools mark a folder so.
            return FileInfo(0, None, True)
        return info

    def list_below(self, url: str) -> dict[str, dict[str, Any]]:
        """Every object below a folder, by the rest of its key."""
        prefix = self._path(url).rstrip("/") + "/"
        found = self._call(lambda _: self.fs.find(prefix, detail=True), url)
        if isinstance(found, list):  # adlfs stops at an object that has the folder's name.
            container, _, rest = prefix.partition("/")
            found = self._call(lambda _: self.fs.find(container, prefix=rest, detail=True), url)
        return {
            key.removeprefix(prefix): details
            for key, details in found.items()
            if key.startswith(prefix) and not key.endswith("/")
        }

    def _filesystem_class(self) -> Any:
        kind = super()._filesystem_class()
        # gcsfs's default subclass opens a gRPC channel, after which forked children hang.
        return next((base for base in kind.__mro__ if base.__module__ == "gcsfs.core"), kind)
