"""Find a class by its name, whatever the spelling."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from clippipes.errors import DatasetError
from clippipes.labels.rows import examples
from clippipes.labels.spelling import spelling
from clippipes.storage import urls

Classes = Sequence[str] | urls.StrPath


class ClassFinder:
    """Finds a name in a class list: exactly, or else by its `spelling`."""

    def __init__(self, classes: Sequence[str]) -> None:
        uses = Counter(classes)
        self._exact = {name: label for label, name in enumerate(classes) if uses[name] == 1}
        self._spelled: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            self._spelled[spelling(name)].append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._exact or spelling(name) in self._spelled

    def label(self, name: str, where: str) -> int:
        found = [name] if name in self._exact else self._spelled.get(spelling(name), [])
        if len(found) > 1:
            fix = "spell it exactly" if len(set(found)) > 1 else "use numbers as labels, or rename one class"
            raise DatasetError(f"{where}: {name!r} could be any of {examples(found)}; {fix}")
        if not found:
            close = get_close_matches(name[:100], self._exact, n=1)
            fix = f"did you mean {close[0]!r}?" if close else "correct it, or add it to classes="
            raise DatasetError(f"{where}: {name[:200]!r} is not one of the {len(self._exact)} classes; {fix}")
        return self._exact[found[0]]

    def lookalikes(self) -> list[list[str]]:
        return [names for names in self._spelled.values() if len(names) > 1]
