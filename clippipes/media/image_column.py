"""Images in a column of a Parquet file, as the frames of a video."""

from fractions import Fraction

from clippipes.containers.row_groups import read_rows
from clippipes.errors import VideoError
from clippipes.media.frame_folder import FrameFolder
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage

ENTRY = "cells:"


def cells_entry(column: str, rows: range, rate: Fraction) -> str:
    return f"{ENTRY}{rate}:{rows.start}:{rows.stop}:{column}"


class ImageColumn(FrameFolder):
    """Each cell is a struct with the image's `bytes`, as in LeRobot's features of the type `image`."""

    FORMATS = ("JPEG", "PNG", "TIFF")

    def __init__(self, storage: Storage, location: Location, name: str | None) -> None:
        _, rate, first, stop, self._column = (location.entry or "").split(":", 4)
        super().__init__(storage, location, name, None, range(int(first), int(stop)), Fraction(rate))

    def _bytes_of(self, number: int) -> bytes:
        file, row = Location.pinned(self._location.url, self._location.file), self._frames[number]
        try:
            cells = read_rows(self._storage, file, [self._column], row, row + 1)
            return cells[self._column][0]["bytes"].as_py() or b""
        except (LookupError, TypeError):
            raise VideoError(f"{self.reader.name}: row {row} has no image in `{self._column}`") from None
