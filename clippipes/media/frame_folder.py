"""Images as the frames of a video."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clippipes.containers.images import frames_among, is_image, numbers_in, numbers_of
from clippipes.containers.zip import read_place
from clippipes.errors import VideoError
from clippipes.limits import MAX_FRAME_PIXELS
from clippipes.media.video.decoder import bare_packet, check_frame_size, ffmpeg_errors_of
from clippipes.media.video.table import FrameTable, Route, StreamFormat, TableMismatch
from clippipes.process import Memo, PerProcess, pause, thread_pool
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

T = TypeVar("T")

_AT_ONCE, _THREADS, _POLL_SECONDS = 32, 16, 0.1
_CODECS = {b"\x89P": "png", b"II": "tiff", b"MM": "tiff"}
_ORIENTATION_TAG, _ORIENTATIONS = 274, {2: 4, 3: 6, 4: 2, 5: 1, 6: 5, 7: 7, 8: 3}
_numbers: PerProcess[Memo[list[Any] | None]] = PerProcess(
    lambda: Memo(1 << 18, lambda own: 8 + len(own or ()))
)


class FrameFolder:
    """A `FrameSource`. The first image gives the size, unless an index does."""

    FORMATS: tuple[str, ...] = ("JPEG", "PNG")

    def __init__(
        self,
        storage: Storage,
        location: Location,
        name: str | None,
        indexed: FrameTable | None,
        frames: Sequence[Any] | None,
        rate: Fraction,
    ) -> None:
        self._storage, self._location, self._table = storage, location, indexed
        self.reader = Reader.at(storage, Location.pinned(location.url, location.file), name)
        self._listed, self._rate = frames, rate
        self._held: dict[int, bytes] = {}
        self._indexed = indexed
        self.outdated_table: FrameTable | None = None

    @cached_property
    def _frames(self) -> Sequence[Any]:
        if self._listed is not None:
            return self._listed or [None]  # A lone image.
        names = [name for name in list_files(self._storage, self._location.url) if "/" not in name]
        if not (frames := frames_among(list(filter(is_image, names)))):
            raise VideoError(
                f"{self.reader.name}: the folder does not hold a single series of numbered images"
            )
        return frames

    @property
    def table(self) -> FrameTable:
        if self._table is None or self._table.num_frames != len(self._frames):
            with self.reader.stats.timing("open_seconds"):
                self.outdated_table, self._table = self._table, self._describe()
        return self._table

    def read(self, work: Callable[[FrameTable], T], *, mend: bool = True, renumber: bool = False) -> T:
        with ffmpeg_errors_of(self.reader.name):
            with suppress(TableMismatch):
                return work(self.table)
            self.outdated_table, self._table = self._table, None
            return work(self.table)

    def decode(
        self, frames: Iterable[int], hwaccel: str | None = None
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        numbers = sorted(set(frames))
        decoders: dict[str, Any] = {}
        for first in range(0, len(numbers), _AT_ONCE):
            self._hold(numbers[first : first + _AT_ONCE])
            for number in numbers[first : first + _AT_ONCE]:
                data = self._held.pop(number)
                codec = _CODECS.get(data[:2], "mjpeg")
                if codec not in decoders:
                    decoders[codec] = av.CodecContext.create(codec, "r")
                    decoders[codec].thread_count = 1
                    decoders[codec].options = {"max_pixels": str(MAX_FRAME_PIXELS), "err_detect": "explode"}
                packet = bare_packet(data)
                packet.is_keyframe = True
                try:
                    [frame] = decoders[codec].decode(packet)
                except (av.FFmpegError, ValueError):
                    raise self._damaged(number) from None
                stated = self.table.format.coded_width, self.table.format.coded_height
                if self.table is self._indexed and (frame.width, frame.height) != stated:
                    raise TableMismatch  # The images may have been replaced since they were indexed.
                self.reader.stats["frames_decoded"] += 1
                yield number, frame

    @cached_property
    def numbering(self) -> NDArray[np.float64] | None:
        frames, stated = self._frames, numbers_of(self._location.entry or "")
        if isinstance(frames[0], str):
            stated = _numbers.get().get(hash(tuple(frames)), lambda: numbers_in(list(frames)))
        if stated is None:
            return None
        return np.array(stated, float) if len(stated) > 1 else stated[0] + np.arange(len(frames), dtype=float)

    def fetch(self, clips: Callable[[], Iterable[Iterable[int]]], may_hold: Callable[[int], bool]) -> None:
        table = self.table
        numbers = sorted(set(chain(*clips())))
        if self.reader.remote and may_hold(len(numbers) * table.width * table.height // 2):  # An estimate.
            self._hold(numbers)

    def release(self) -> None:
        self._held = {}

    def count_by_decoding(self) -> int:
        return self.read(lambda table: sum(1 for _ in self.decode(range(table.num_frames))))

    def _hold(self, numbers: list[int]) -> None:
        missing = [number for number in numbers if number not in self._held]
        if len(missing) < 2 or not self.reader.remote:
            self._held.update((number, self._bytes_of(number)) for number in missing)
            return
        with thread_pool(_THREADS, "images") as pool:
            for number, request in [(number, pool.submit(self._bytes_of, number)) for number in missing]:
                while not wait([request], _POLL_SECONDS).done:
                    pause()  # When the caller's own pool closes, this one closes too.
                self._held[number] = request.result()

    def _bytes_of(self, number: int) -> bytes:
        frame, url = self._frames[number], self._location.url
        if isinstance(frame, list):
            return read_place(self.reader, *frame)
        return self._storage.read_all(
            url if frame is None else urls.join(url, frame), stats=self.reader.stats
        )

    def _describe(self) -> FrameTable:
        self._hold([0])
        try:
            with Image.open(io.BytesIO(self._held[0]), formats=self.FORMATS) as image:
                (width, height), codec = image.size, _CODECS.get(self._held[0][:2], "mjpeg")
                turn = (
                    _ORIENTATIONS.get(image.getexif().get(_ORIENTATION_TAG, 1), 0)
                    if "exif" in image.info
                    else 0
                )
        except Exception:  # Pillow's parsers raise many kinds, and the bytes are already in memory.
            raise self._damaged(0) from None
        check_frame_size(self.reader.name, width, height)
        numbers = np.arange(len(self._frames))
        return FrameTable(
            route=Route.PACKETS,
            format=StreamFormat(0, codec, b"", "", width, height, "", 0, 2, 0, 0),
            width=height if turn & 1 else width,
            height=width if turn & 1 else height,
            orientation=turn,
            time_base=1 / self._rate,
            end_pts=len(numbers),
            has_audio=False,
            direct=False,
            # Each image is its own file, so a packet's place, size and checksum are of no use.
            packet_offset=numbers,
            packet_size=np.ones_like(numbers),
            packet_checksum=np.zeros_like(numbers),
            frame_pts=numbers,
            frame_packet=numbers,
            frame_checksum=numbers[:0],
            key_packet=numbers,
            key_frame=numbers,
        )

    def _damaged(self, number: int) -> VideoError:
        name = self._frames[number] if isinstance(self._frames[number], str) else f"frame {number}"
        return VideoError(f"{self.reader.name}: {name} is damaged, or is not a JPEG or PNG image")
