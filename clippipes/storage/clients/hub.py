"""The Hugging Face Hub. A repository is read at the commit that its branch had at the first request."""

from pathlib import Path
from typing import Any

from clippipes.storage.clients.generic import Client
from clippipes.storage.versions import FileInfo
from clippipes.storage.waiting import on_thread

Commits = dict[str, str | None]
"""The commit for each `repository@revision`. None follows the branch."""


class HubClient(Client):
    """It is forked and pickled along with its listings, since the Hub limits calls to its API."""

    def __init__(self, url: str, options: dict[str, Any], timeout: float, commits: Commits) -> None:
        super().__init__(url, options, timeout)
        self._commits = commits

    def info(self, url: str) -> FileInfo:
        self._refresh(url)
        return super().info(url)

    def entries(self, url: str) -> list[dict[str, Any]]:
        self._refresh(url)
        return super().entries(url)

    def write(self, url: str, content: bytes | Path) -> None:
        self._unpin(url)
        super().write(url, content)

    def remove(self, url: str) -> None:
        self._unpin(url)
        super().remove(url)

    def _connect(self, options: dict[str, Any]) -> Any:
        """The library's own cache of instances shares listings. Those of a commit never go stale."""
        return self._filesystem_class()(**options)

    def _path(self, url: str) -> str:
        place = self.fs.resolve_path(url)
        commit = self._commit(place)
        return f"{_repository(place)}@{commit}/{place.path_in_repo}" if commit else str(place.unresolve())

    def _read_range(self, path: str, start: int, end: int) -> bytes:
        return bytes(self.fs.cat_file(path, start=start, end=end, cache_type="none"))  # Or it reads ahead.

    def _commit(self, place: Any) -> str | None:
        from huggingface_hub import HfApi

        if (branch := _branch(place)) is None:
            return None
        if branch not in self._commits:
            api = HfApi(endpoint=self.fs.endpoint, token=self.fs.token)
            query = {"repo_type": place.repo_type, "revision": place.revision, "expand": ["sha"]}
            found = api.repo_info(place.repo_id, **query)
            self._commits.setdefault(branch, found.sha)
        return self._commits[branch]

    def _refresh(self, url: str) -> None:
        """With no commit, a listing may have gone stale, and would hide a change."""
        if not on_thread(lambda: self._commit(self.fs.resolve_path(url)), 4 * self.timeout):
            self.fs.invalidate_cache(url)

    def _unpin(self, url: str) -> None:
        """A job has to see what it and other ranks write."""
        if branch := _branch(on_thread(lambda: self.fs.resolve_path(url), 4 * self.timeout)):
            self._commits[branch] = None


def _repository(place: Any) -> str:
    return str(place.repo_id) if place.repo_type == "model" else f"{place.repo_type}s/{place.repo_id}"


def _branch(place: Any) -> str | None:
    """None for one of the Hub's buckets, which have no commits."""
    return f"{_repository(place)}@{place.revision}" if hasattr(place, "repo_id") else None
