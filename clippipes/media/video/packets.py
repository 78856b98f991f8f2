"""The packets of a run: cut straight from byte ranges, or else found again by the demuxer."""

from __future__ import annotations

import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice, zip_longest
from operator import add
from typing import Any

import av

from clippipes.media.video.bitstream import non_reference_test
from clippipes.media.video.container import demux, only, open_container
from clippipes.media.video.decoder import bare_packet
from clippipes.media.video.table import FrameTable, PacketRun, TableMismatch
from clippipes.storage.reader import MERGE_GAP_BYTES, Range, Reader, merge_ranges

Contents = Generator["memoryview | av.Packet[Any]", None, None]
Packets = Generator["av.Packet[Any]", None, None]

_CHUNK_BYTES = 8 << 20


class PacketMismatch(TableMismatch):
    """The file's bytes are not those that its table was made from."""


def byte_ranges(table: FrameTable, runs: list[PacketRun], gap: int = MERGE_GAP_BYTES) -> list[Range]:
    """The ranges that hold the packets of `runs`, joined where they are at most `gap` apart."""
    ranges: list[Range] = []
    for run in runs:
        margin = 0 if table.direct else 3
        packets = slice(max(0, run.first - margin), run.last + 1 + margin)
        starts, sizes = table.packet_offset[packets].tolist(), table.packet_size[packets].tolist()
        start, end = min(starts), max(map(add, starts, sizes))
        if start >= 0 and end - start <= MERGE_GAP_BYTES:
            ranges.append((start, end))
        else:
            ranges += ((at, at + size) for at, size in zip(starts, sizes, strict=True) if at >= 0)
    return merge_ranges(ranges, gap)


def read_packets(reader: Reader, table: FrameTable, run: PacketRun) -> Contents:
    """The content of the run's packets, each checked against the table."""
    return _cut(reader, table, run) if table.direct else _demuxed(reader, table, run)


def numbered(contents: Contents, table: FrameTable, run: PacketRun, keep: set[int] | None = None) -> Packets:
    """Packets for a decoder, with their numbers as `pts`.

    Given `keep`, other packets are left out where their headers show that nothing refers to them.
    """
    first, stop = table.key_packet.searchsorted((run.first, run.last + 1)).tolist()
    keys = set(table.key_packet[first:stop].tolist())
    is_non_reference = non_reference_test(table.format)
    with closing(contents):
        for number, content in enumerate(contents, run.first):
            if keep and is_non_reference and number not in keep and is_non_reference(memoryview(content)):
                continue
            if isinstance(content, memoryview):
                content = bare_packet(content)
            else:
                content.dts = None
            content.pts = number
            if number in keys:  # Some decoders, such as PNG's, take any other packet for a difference.
                content.is_keyframe = True
            yield content


def after_header(header: bytes, contents: Contents) -> Contents:
    with closing(contents):
        yield memoryview(header + bytes(next(contents)))
        yield from contents


def _cut(reader: Reader, table: FrameTable, run: PacketRun) -> Contents:
    span = slice(run.first, run.last + 1)
    chunk, chunk_start, chunk_end, ranges = memoryview(b""), 0, 0, None
    columns = table.packet_offset, table.packet_size, table.packet_checksum
    for offset, size, checksum in zip_longest(*(column[span].tolist() for column in columns)):
        if not chunk_start <= offset <= chunk_end - size:
            chunk, chunk_start = reader.held_from(offset), offset
            if len(chunk) < size:
                ranges = ranges or byte_ranges(table, [run])
                end = next((end for start, end in ranges if start <= offset < end), offset)
                chunk = reader.read(offset, max(offset + size, min(end, offset + _CHUNK_BYTES)))
            if (chunk_end := offset + len(chunk)) < offset + size:
                raise PacketMismatch
        data = chunk[offset - chunk_start : offset - chunk_start + size]
        if checksum is not None and checksum != zlib.crc32(data):
            raise PacketMismatch
        yield data


def _demuxed(reader: Reader, table: FrameTable, run: PacketRun) -> Contents:
    """Packets are known by their checksums, so a seek that lands badly costs only a read from the start."""
    number = run.first
    for seek in (True, False) if run.first else (False,):
        with open_container(reader) as container:
            if table.format.stream_index >= len(container.streams):
                break
            stream = container.streams[table.format.stream_index]
            only(container, stream)
            found = (
                _after_seek(container, stream, table, run)
                if seek
                else islice(demux(container, stream), number, None)
            )
            for packet in found:
                if zlib.crc32(memoryview(packet)) != table.packet_checksum[number]:
                    break
                yield packet
                number += 1
                if number > run.last:
                    return
    raise PacketMismatch


def _after_seek(container: Any, stream: Any, table: FrameTable, run: PacketRun) -> Iterator[av.Packet[Any]]:
    target = int(table.packet_offset[run.first])
    try:
        if container.format.name in ("mpegts", "mpeg", "h264", "hevc", "m4v", "mpegvideo"):
            container.seek(
                int(table.packet_offset[: max(1, run.first - 1)].max(initial=0)), unsupported_byte_offset=True
            )
        else:
            seconds = int(table.frame_pts[min(run.first_frame, table.num_frames - 1)]) * table.time_base
            container.seek(int(seconds / stream.time_base), stream=stream)
        packets = demux(container, stream)
        later = table.packet_offset[run.first + 1 :]
        past = int(later[later > max(target, 0)].min(initial=1 << 62))
        for packet in packets:
            if (
                zlib.crc32(memoryview(packet)) == table.packet_checksum[run.first]
                and (packet.pos or target) >= target
            ):
                yield packet
                yield from packets
            if (packet.pos or 0) > past:
                return
    except av.FFmpegError:
        return
