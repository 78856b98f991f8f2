"""The one decoding engine: seek to a keyframe, feed only what is needed, and check what comes out."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import av
from av.video.frame import PictureType

from clippipes.errors import DatasetError, FileChangedError, UsageError, VideoError, warn
from clippipes.media.pixels import pixel_checksum
from clippipes.media.video.bitstream import may_be_lossless, needs_first_packet
from clippipes.media.video.decoder import ffmpeg_errors_of, new_decoder
from clippipes.media.video.header_check import verify_against_header
from clippipes.media.video.kept_tables import in_memory, kept_table, mapped_table
from clippipes.media.video.layout import WHOLE_FILE_BYTES, first_read
from clippipes.media.video.nvdec import gpu_decoder
from clippipes.media.video.packets import (
    PacketMismatch,
    after_header,
    byte_ranges,
    numbered,
    read_packets,
)
from clippipes.media.video.scan import decoded_table, full_table, quick_table
from clippipes.media.video.table import FrameTable, PacketRun, Route, TableMismatch
from clippipes.process import pause
from clippipes.storage.reader import Range, Reader, merge_ranges

T = TypeVar("T")
Frames = Iterator[tuple[int, av.VideoFrame]]

_HELD_BYTES = 32 << 20
_SHORT_BYTES, _LONG_BYTES = 2 << 20, 16 << 20
_LOCAL_GAP_BYTES = 64 << 10
_GAP_BETWEEN_CLIPS_BYTES = 128 << 10
_BUNCH = 32
_MOST_DELAY = 1024
_MOST_CHANGES = 5


class _Pass(NamedTuple):
    """A run that is ready for the decoder. Packets are known by their numbers, which are their `pts`."""

    run: PacketRun
    numbers: dict[Any, int]
    """The frame that each packet gives."""
    wanted: set[int]
    packets: Iterable[av.Packet[Any]]


def miscounted(name: str, listed: int, decoded: int) -> VideoError:
    return VideoError(f"{name}: damaged: it lists {listed} frames, but {decoded} can be decoded")


class VideoFile:
    """Exact access to the frames of one video. It holds nothing open, and serves one thread at a time.

    `indexed` is its table from an index. `in_archive` says that its offset in an archive came from there too.
    `has_episodes` says that it will be read again and again, a few frames at a time.
    """

    numbering = None

    def __init__(
        self,
        reader: Reader,
        indexed: FrameTable | None = None,
        *,
        in_archive: bool = False,
        has_episodes: bool = False,
    ) -> None:
        self.reader, self._has_episodes = reader, has_episodes
        self._table, self._indexed, self._in_archive = indexed, indexed is not None, in_archive
        self._mended: FrameTable | None = None
        self.outdated_table: FrameTable | None = None
        self._changes = 0

    @property
    def table(self) -> FrameTable:
        """The table that every read begins with, or within `read` the one that took its place."""
        while self._table is None:
            try:
                with self.reader.stats.timing("open_seconds"):
                    if self._has_episodes and self.reader.size > _LONG_BYTES:
                        self._table = mapped_table(self.reader, quick_table)
                    else:
                        self._table = kept_table(self.reader, "quick", quick_table)
            except FileChangedError as change:
                self._start_afresh(change)
        return self._mended or self._table

    def fetch(self, clips: Callable[[], Iterable[Iterable[int]]], may_hold: Callable[[int], bool]) -> None:
        reader = self.reader
        if self._table is None and in_memory(reader, "quick") is None and reader.size <= WHOLE_FILE_BYTES:
            ranges = [first_read(reader)]  # The decode thread parses it, which avoids GIL contention.
        else:
            ranges = self.ranges(clips())
        reader.keep_only(ranges)
        missing = [(start, end) for start, end in ranges if len(reader.held_from(start)) < end - start]
        if may_hold(reader.held_bytes + sum(end - start for start, end in missing)):
            for start, end in missing:
                reader.hold(start, end)
        else:  # The decoder reads it as it goes.
            self.release()

    def release(self) -> None:
        self.reader.keep_only([])

    def count_by_decoding(self) -> int:
        return self.read(lambda _: decoded_table(self.reader, strict=True)).num_frames

    def ranges(self, clips: Iterable[Iterable[int]]) -> list[Range]:
        """The bytes to fetch ahead for some clips' frames.

        Even a wide gap within a clip is bridged, so that a clip is one request. Between clips only a narrow
        one is, or scattered frames of a long file would cost several times their bytes.
        """
        table = self.table
        found = (byte_ranges(table, table.runs(sorted(set(frames)))) for frames in clips)
        return merge_ranges(chain.from_iterable(found), _GAP_BETWEEN_CLIPS_BYTES)

    def read(self, work: Callable[[FrameTable], T], *, mend: bool = True, renumber: bool = False) -> T:
        """Run `work`, which calls `decode`. If the table proves wrong, rescan the file and run `work` again.

        `work` picks its frames from the table that it is given. A rescanned table serves this call alone, or
        a frame would depend on what was read before. One with another number of frames is a `VideoError`,
        since other reads of the file keep the first numbering, unless `renumber` is set. Without `mend`,
        the `TableMismatch` is raised.
        """
        problem: Exception | None = None
        self._changes = 0
        try:
            while True:
                try:
                    with ffmpeg_errors_of(self.reader.name):
                        if problem is not None:
                            self._mend(problem, renumber)
                        return work(self.table)
                except FileChangedError as change:
                    self._start_afresh(change)
                    problem = None
                except TableMismatch as mismatch:
                    if not mend:
                        raise TableMismatch from None
                    problem = mismatch
        finally:
            self._mended = None

    def decode(self, frames: Iterable[int], hwaccel: str | None = None) -> Frames:
        """Each of `frames` once, with its number, in one pass. Call it within `read`.

        The packets of a short pass are read and checked at once, which leaves only the decoding to iteration.
        """
        table = self.table
        runs = table.runs(sorted(set(frames)))
        ranges = byte_ranges(table, runs, _LOCAL_GAP_BYTES)
        size = sum(end - start for start, end in ranges)
        if self.reader.remote:  # Left to themselves, neighbouring runs would cost a request each.
            ranges = merge_ranges((a, b) for a, b in ranges if len(self.reader.held_from(a)) < b - a)
        missing = sum(end - start for start, end in ranges)
        for start, end in ranges if missing <= (_HELD_BYTES if self.reader.remote else _SHORT_BYTES) else ():
            self.reader.hold(start, end)
        if table.route is Route.DECODE:
            if hwaccel is not None:
                warn(
                    "hwaccel= is not used for files whose frames must be matched by checksum; "
                    "see `clippipes check`"
                )
            return self._by_pixels(runs)
        if self._is_indexed() and may_be_lossless(table.format) and any(run.first for run in runs):
            # Release 0.1.0 trusted the packets of such a file without this look.
            first = next(read_packets(self.reader, table, PacketRun(0, 0, 0, [])))
            if needs_first_packet(table.format, memoryview(first)):
                raise TableMismatch
        if hwaccel is not None:
            return self._on_gpu(runs, hwaccel)
        passes: Iterable[_Pass] = map(self._pass, runs)
        if table.direct and size <= _SHORT_BYTES:
            passes = [own._replace(packets=list(own.packets)) for own in passes]
            if not self.reader.remote:
                self.release()
        return self._by_timestamp(passes, new_decoder(table.format, strict=True))

    def _on_gpu(self, runs: list[PacketRun], hwaccel: str) -> Frames:
        decoder, header = gpu_decoder(self.table.format, hwaccel)
        for run in runs:
            try:
                yield from self._by_timestamp([self._pass(run, header)], decoder)
            except TableMismatch as failure:
                # If the table or the file is at fault, the CPU fails too.
                cpu = new_decoder(self.table.format, strict=True)
                deque(self._by_timestamp([self._pass(run)], cpu), maxlen=0)
                raise UsageError(
                    f"{self.reader.name}: the GPU failed on frames that the CPU decodes "
                    f"({failure.__context__ or 'it gave others'}); leave hwaccel= out"
                ) from None

    def _pass(self, run: PacketRun, header: bytes = b"") -> _Pass:
        table = self.table
        # No decoder holds a frame back for longer, and a long video is not searched from end to end.
        low = max(0, run.first_frame - _MOST_DELAY)
        near = table.frame_packet[low : run.first_frame + run.last - run.first + _MOST_DELAY]
        [inside] = ((near >= run.first) & (near <= run.last)).nonzero()
        numbers = dict(zip(near[inside].tolist(), (low + inside).tolist(), strict=True))
        wanted = set(map(table.frame_packet.item, run.frames))
        contents = read_packets(self.reader, table, run)
        if table.route is Route.HEADER:
            contents = verify_against_header(contents, table, run, numbers)
        if header:
            contents = after_header(header, contents)
        return _Pass(run, numbers, wanted, numbered(contents, table, run, wanted))

    def _by_timestamp(self, passes: Iterable[_Pass], decoder: av.VideoCodecContext) -> Frames:
        """Every packet that is fed must give its frame, wanted or not: a lost reference alters the others."""
        for run, numbers, wanted, packets in passes:
            required = wanted | {run.first} if run.first else wanted
            previous, pending = -1, set(required)
            try:
                for frame in self._feed(packets, decoder, pending):
                    pending.discard(packet := frame.pts)
                    if packet == run.first > 0 and not frame.key_frame:  # The container's flag was false.
                        raise TableMismatch
                    if (number := numbers.get(packet, -1)) < run.first_frame:
                        # The B-frames that lead an open GOP lack their references, and are not needed.
                        if frame.is_corrupt and frame.pict_type != PictureType.B:
                            raise TableMismatch
                        continue
                    if frame.is_corrupt or number <= previous:
                        raise TableMismatch
                    previous = number
                    if packet in wanted:
                        yield number, frame
            except av.FFmpegError:
                raise TableMismatch from None
            if any(packet in required or numbers.get(packet, -1) >= run.first_frame for packet in pending):
                raise TableMismatch

    def _by_pixels(self, runs: list[PacketRun]) -> Frames:
        missing, doubtful = {frame for run in runs for frame in run.frames}, set[int]()
        for run in runs:
            for number, frame in self._by_checksum(run, doubtful):
                missing.discard(number)
                yield number, frame
        if doubtful := doubtful | missing:
            first_frame = min(run.first_frame for run in runs if doubtful.intersection(run.frames))
            again = PacketRun(0, len(self.table.packet_size) - 1, first_frame, sorted(doubtful))
            yield from (found for found in self._by_counting(again) if found[0] in missing)

    def _by_checksum(self, run: PacketRun, doubtful: set[int]) -> Frames:
        """Those of the run's frames whose pixels match the start-to-end decode, up to any sign of damage.

        That sign makes all of them `doubtful`, since B-frames come out before a reference that is flagged.
        """
        table = self.table
        wanted: dict[int | None, list[int]] = {}
        for number in run.frames:
            wanted.setdefault(int(table.frame_packet[number]), []).append(number)
        leading = set(table.frame_packet[max(0, run.first_frame - 32) : run.first_frame].tolist())
        try:
            for frame in self._all_of(run):
                if frame.is_corrupt and frame.pts not in leading:
                    doubtful.update(run.frames)
                    return
                if frame.pts in wanted:
                    checksum = pixel_checksum(frame)
                    yield from ((n, frame) for n in wanted[frame.pts] if table.frame_checksum[n] == checksum)
        except av.FFmpegError:
            return

    def _by_counting(self, run: PacketRun) -> Frames:
        """The definition itself: decode from the first packet, and count. Slow, and never wrong."""
        shown, wanted, number = set(self.table.frame_packet.tolist()), set(run.frames), 0
        is_before = self.table.frame_packet <= self.table.frame_packet[run.frames].max()  # In decode order.
        last = int(is_before.nonzero()[0][-1])
        try:
            for frame in self._all_of(run, lenient=True):
                if frame.pts is not None and frame.pts not in shown:
                    continue
                is_needed = number >= run.first_frame and (number <= run.frames[-1] or is_before[number])
                if frame.is_corrupt and is_needed:
                    break
                if number in wanted:
                    if pixel_checksum(frame) != self.table.frame_checksum[number]:
                        if self._is_indexed():  # Older codecs round differently on other processors.
                            raise TableMismatch
                        break
                    yield number, frame
                if number == last:
                    return
                number += 1
        except av.FFmpegError:
            pass
        raise self._damaged(run)

    def _all_of(self, run: PacketRun, *, lenient: bool = False) -> Iterator[av.VideoFrame]:
        packets = numbered(read_packets(self.reader, self.table, run), self.table, run)
        return self._feed(packets, new_decoder(self.table.format), lenient=lenient)

    def _feed(
        self,
        packets: Iterable[av.Packet[Any]],
        decoder: av.VideoCodecContext,
        fed: set[Any] | None = None,
        *,
        lenient: bool = False,
    ) -> Iterator[av.VideoFrame]:
        """Decode a run. The packets' numbers are added to `fed`."""
        if decoder.is_open:
            decoder.flush_buffers()
        decode, packets, decoded = decoder.decode, iter(packets), 0
        # Made in bunches: between decoder calls, the same Python would run on cold caches.
        bunches = iter(lambda: list(islice(packets, _BUNCH)), [])
        try:
            for packet in chain(chain.from_iterable(bunches), [None]):
                pause()
                if fed is not None:
                    if packet is not None:
                        fed.add(packet.pts)
                    elif decoder.name == "mpeg4" and not decoder.reorder_depth:
                        break  # Flushing would repeat a frame in place of a last picture that is not coded.
                try:
                    frames = decode(packet)
                except av.InvalidDataError:
                    if decoded or not lenient:
                        raise
                    continue  # As in the scan: a stream that was cut between keyframes.
                decoded += len(frames)
                yield from frames
        finally:
            self.reader.stats["frames_decoded"] += decoded
            if isinstance(packets, Generator):
                packets.close()

    def _mend(self, problem: Exception, renumber: bool) -> None:
        table, is_indexed = self.table, self._is_indexed()
        if isinstance(problem, PacketMismatch) and is_indexed:
            self._drop_index()
            return
        if table.route is Route.DECODE and not is_indexed:
            raise VideoError(f"{self.reader.name}: the file changed while it was being read")
        # Either the container misled us or the stream is damaged. Look closer, a step at a time.
        if table.route is Route.HEADER:
            self._mended = kept_table(self.reader, "full", full_table)
        else:
            self._mended = kept_table(self.reader, "decoded", partial(decoded_table, strict=True))
        if self._mended.num_frames != table.num_frames and not renumber:
            raise miscounted(self.reader.name, table.num_frames, self._mended.num_frames)

    def _is_indexed(self) -> bool:
        return self._indexed and self._mended is None

    def _drop_index(self) -> None:
        message = f"{self.reader.name} has changed since it was indexed; run `clippipes index` again"
        if self._in_archive:
            raise DatasetError(message)
        warn(f"{message}. Reading it without the index")
        self.outdated_table, self._table, self._indexed = self._table, None, False

    def _start_afresh(self, change: FileChangedError) -> None:
        """An index still serves a file that was only touched. Its checksums show any other change."""
        self._changes += 1
        if self._changes > _MOST_CHANGES:
            raise change
        self.reader.refresh()
        self._table, self._mended = self._table if self._indexed else None, None

    def _damaged(self, run: PacketRun) -> VideoError:
        return VideoError(
            f"{self.reader.name}: damaged between frames {run.first_frame} and {max(run.frames)}"
        )
