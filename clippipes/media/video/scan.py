"""Make a frame table by the cheapest route that can be trusted.

1. From an MP4's header, or the index of an AVI that needs no reordering, and the start of its first packet.
2. By reading every packet, where each gives one frame and the timestamps or picture counts are sound, or
   where MPEG-4's picture headers tell which do.
3. By decoding everything and keeping a checksum of each frame, which any later decode must match.
"""

from __future__ import annotations

from array import array
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import av
import numpy as np

from clippipes.errors import VideoError
from clippipes.limits import MAX_FRAME_PIXELS, MAX_VIDEO_PACKETS
from clippipes.media.pixels import pixel_checksum
from clippipes.media.video.avi import Avi, has_one_video, is_predicted, listed_chunks
from clippipes.media.video.bits import Data
from clippipes.media.video.bitstream import PacketCheck, is_clean_start, without_pixels
from clippipes.media.video.container import demux, open_container, video_stream
from clippipes.media.video.decoder import bare_packet, describe_stream, new_decoder
from clippipes.media.video.frame_size import keyframe_size
from clippipes.media.video.layout import inspect_layout, truncated, webm_tracks
from clippipes.media.video.mp4 import is_upright, listed_packets
from clippipes.media.video.mpeg4 import read_pictures
from clippipes.media.video.packet_log import NO_PTS, PacketList, PacketLog, PacketTimes, changes_format
from clippipes.media.video.plain_av1 import plain_av1
from clippipes.media.video.table import FrameTable, Route, StreamFormat
from clippipes.media.video.track import Shape, Track
from clippipes.sampling.hashing import Ints
from clippipes.storage.reader import Reader

_TIMED_CONTAINERS = ("mov", "matroska", "mpegts", "flv", "ivf")
_ONE_FRAME_A_PACKET = ("h264", "hevc", "vp8", "vp9", "av1", "ffv1")
_PROJECTION = b"\x76\x70"  # The Matroska element that can turn a picture.


def quick_table(reader: Reader) -> FrameTable:
    """The table for training, which reads as little as it can."""
    moov = inspect_layout(reader)
    table = None if moov is None else _from_plain_av1(reader, moov) or _from_header(reader, moov)
    return table or _from_avi_index(reader) or _scanned(reader)


def full_table(reader: Reader) -> FrameTable:
    """The table for an index, with a checksum of every packet."""
    inspect_layout(reader)
    return _scanned(reader)


def _scanned(reader: Reader) -> FrameTable:
    if reader.remote and reader.size <= 16 << 20:  # It may be read more than once.
        reader.hold(0, reader.size)
    reader.stats["scans"] += 1
    return _from_avi(reader) or _from_packets(reader) or decoded_table(reader)


def decoded_table(reader: Reader, *, strict: bool = False) -> FrameTable:
    """The table from a start-to-end decode. `strict` also refuses damage that the decoder conceals."""
    with open_container(reader) as container:
        stream = video_stream(container, reader.name)
        format = describe_stream(stream)
        log, first = PacketLog(reader, checked=MAX_VIDEO_PACKETS), None
        decoder, tags, checksums, keys = new_decoder(format), array("q"), array("q"), array("q")
        for packet in chain(demux(container, stream), [None]):
            if packet is not None:
                log.add(packet)
                packet.pts, packet.dts = len(log.pts) - 1, None
            try:
                first = first or next(iter(stream.codec_context.decode(packet)), None)
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                if tags:
                    raise VideoError(f"{reader.name}: damaged after frame {len(tags) - 1}") from None
                continue  # A stream that was cut between keyframes.
            for frame in frames:
                if strict and frame.is_corrupt:
                    raise VideoError(f"{reader.name}: damaged at frame {len(tags)}")
                tag = len(log.pts) - 1 if frame.pts is None else frame.pts
                if log.key[tag] and tag > (tags[keys[-1]] if keys else 0):
                    keys.append(len(tags))
                tags.append(tag)
                checksums.append(pixel_checksum(frame))
        if first is None or not tags:
            raise VideoError(f"{reader.name}: no frame could be decoded")
        reader.stats["frames_decoded"] += len(tags)
        packets, key_frames = np.array(tags), np.array(keys, np.int64)
        table = Track.of(stream, format).table(
            Shape.of(first),
            log.packets(),
            packets,
            np.array(log.pts)[packets],
            packets[key_frames],
            key_frames,
        )
        return replace(table, route=Route.DECODE, frame_checksum=np.array(checksums))


def _from_plain_av1(reader: Reader, moov: memoryview) -> FrameTable | None:
    if (found := plain_av1(moov)) is None:
        return None
    track, (offset, size, pts, key, discard) = found
    if offset.item(0) < 0 or size.min() <= 0 or (offset + size).max() > reader.size:
        return None
    first = _stated_shape("av1", reader.read(offset.item(0), offset.item(0) + size.item(0)))
    return _by_timestamp(
        track, first, PacketList(offset.copy(), size.copy()), PacketTimes(pts, key > 0, discard > 0), None
    )


def _from_header(reader: Reader, moov: memoryview) -> FrameTable | None:
    with open_container(reader, "mov", trial_decoding=False, parsing=False) as container:
        best = None
        if len(container.streams.video) > 1:
            with open_container(reader) as probed:  # FFmpeg's choice depends on its trial decoding.
                best = video_stream(probed, reader.name).index
        stream = video_stream(container, reader.name, best)
        format = describe_stream(stream)
        listed = listed_packets(stream, moov) if _may_be_trusted("mov", stream, format) else None
        if listed is None:
            return None
        offset, size, pts, key, discard = listed
        if (end := int((offset + size).max())) > reader.size:
            raise truncated(reader, end)
        packet, check = next(demux(container, stream), None), PacketCheck(format)
        if packet is None or packet.pts is None or packet.pos != offset[0] or changes_format(packet):
            return None
        if not check.passes(memoryview(packet), packet.is_keyframe) or not check.begins_plainly:
            return None
        packets = PacketList(offset.copy(), size.copy())
        times = PacketTimes(pts + (packet.pts - pts[0]), key > 0, discard > 0)
        data = without_pixels(format, memoryview(packet))
        first = _first_shape(stream, data, is_upright(moov, stream.id)) if key[0] else None
        return _by_timestamp(_probed(stream, format), first, packets, times, None)


def _from_avi_index(reader: Reader) -> FrameTable | None:
    """For MJPEG, FFV1, raw video and the like, whose files are far too large to read for one clip."""
    if not has_one_video(reader) or is_predicted(reader):
        return None
    with open_container(reader, "avi", trial_decoding=False) as container:
        stream = video_stream(container, reader.name)
        format = describe_stream(stream)
        if not _is_shown_as_stored(stream, format):
            return None
        try:
            offset, size, pts, key = listed_chunks(reader, stream.index, stream.frames)
        except ValueError:
            return None
        check, packets = PacketCheck(format), list(islice(demux(container, stream), 2))
        for at, packet in enumerate(packets):
            if (packet.pos, packet.size, packet.pts) != (offset[at], size[at], pts[at]) or changes_format(
                packet
            ):
                return None
            if not (check.passes(memoryview(packet), packet.is_keyframe) and check.begins_plainly):
                return None
        first = _first_shape(stream, memoryview(packets[0])) if packets else None
        times = PacketTimes(pts, (key > 0) | stream.codec_context.codec.intra_only, pts < 0)
        return _by_timestamp(_probed(stream, format), first, PacketList(offset, size), times, None)


def _from_packets(reader: Reader) -> FrameTable | None:
    tracks = webm_tracks(reader)
    # FFmpeg's trial decoding tells nothing more of a WebM's or an AVI's one video track.
    is_webm = tracks.count(b"V_") == 1 and (b"V_VP9" in tracks or b"V_AV1" in tracks)
    is_avi = has_one_video(reader)
    known = "matroska" if tracks else "avi" if is_avi else None
    with open_container(reader, known, trial_decoding=not (is_webm or is_avi)) as container:
        stream = video_stream(container, reader.name)
        format = describe_stream(stream)
        if not _may_be_trusted(container.format.name, stream, format):
            return None
        log, check, first = PacketLog(reader, checked=32), PacketCheck(format), None
        for packet in demux(container, stream):
            data = memoryview(packet)
            if packet.is_corrupt or changes_format(packet) or not check.passes(data, packet.is_keyframe):
                return None
            if first is None:
                upright = is_webm and _PROJECTION not in tracks
                enough = without_pixels(format, data) if is_avi else data
                if not (packet.is_keyframe and (first := _first_shape(stream, enough, upright))):
                    return None
            if packet.is_keyframe:
                packet.is_keyframe = is_clean_start(format, data)
            log.add(packet)
        counts, times = np.array(check.counts) if check.counts else None, log.times()
        if counts is not None and container.format.name == "avi":  # AVI has no times of display.
            return _by_timestamp(
                _probed(stream, format), first, log.packets(), times._replace(pts=counts), counts, times.pts
            )
        return _by_timestamp(_probed(stream, format), first, log.packets(), times, counts)


def _from_avi(reader: Reader) -> FrameTable | None:
    """With a packet for each MPEG-4 picture, and the times and keyframes that a decode gives."""
    try:
        avi = Avi(reader)
        track, found = avi.track, read_pictures(avi.track.format.extradata, avi.packets())
    except ValueError:
        return None
    first = Shape(track.format.coded_width, track.format.coded_height, 0)
    if found.size != first[:2] or first.width * first.height > MAX_FRAME_PIXELS:
        return None
    frames = found.frames
    format = replace(
        track.format, extradata=found.header, reorder_depth=int((frames[1:] < frames[:-1]).any())
    )
    return track._replace(format=format).table(
        first, found.packets, frames, found.pts, frames[found.key_frames], found.key_frames
    )


def _probed(stream: av.VideoStream, format: StreamFormat) -> Track:
    """With the depth of reordering that `_first_shape` found."""
    return Track.of(stream, replace(format, reorder_depth=stream.codec_context.reorder_depth))


def _by_timestamp(
    track: Track,
    first: Shape | None,
    packets: PacketList,
    times: PacketTimes,
    counts: Ints | None,
    stated: Ints | None = None,
) -> FrameTable | None:
    """The table that the packets' timestamps imply, or None at any sign that a decode would differ.

    `stated` are the container's own timestamps, where others had to give the order.
    """
    format = track.format
    if first is None or track.time_base is None:
        return None
    if packets.size.min() <= (8 if format.codec in ("h264", "hevc", "mpeg4") else 0):  # It holds no picture.
        return None
    pts, shown = times.pts, ~times.discard
    order = pts.argsort(kind="stable")
    if not _timestamps_are_sound(pts, order, shown, counts, format.reorder_depth):
        return None
    frames, keys = order[shown[order]], times.key.nonzero()[0]
    key_frames = pts[frames].searchsorted(pts[keys])
    return track.table(first, packets, frames, (pts if stated is None else stated)[frames], keys, key_frames)


def _may_be_trusted(container: str, stream: av.VideoStream, format: StreamFormat) -> bool:
    if container == "avi":
        return format.codec in ("h264", "hevc") or _is_shown_as_stored(stream, format)
    # Other MPEG-4 encoders pack B-frames, skip frames, or name their own IDCT in the first packet only.
    plain_mpeg4 = format.codec == "mpeg4" and b"Lavc" in format.extradata
    known = format.codec in _ONE_FRAME_A_PACKET or plain_mpeg4 or stream.codec_context.codec.intra_only
    return known and container.split(",")[0] in _TIMED_CONTAINERS


def _is_shown_as_stored(stream: av.VideoStream, format: StreamFormat) -> bool:
    return format.codec == "ffv1" or stream.codec_context.codec.intra_only


def _stated_shape(codec: str, keyframe: Data) -> Shape | None:
    size = keyframe_size(codec, keyframe)
    return Shape(*size, 0) if size and size[0] * size[1] <= MAX_FRAME_PIXELS else None


def _first_shape(stream: av.VideoStream, packet: Data, upright: bool = False) -> Shape | None:
    """That of the first packet's frame, unless it shows a stream that is coded as fields, or 4:4:4 H.264.

    The decoder reads old 4:4:4 files rightly only if it has seen the encoder's name in the first packet.
    """
    context = stream.codec_context
    if upright and (stated := _stated_shape(context.codec.canonical_name, packet)):
        return stated
    context.thread_count = 1
    context.reorder_depth = 0  # Learn the bitstream's own depth, not the container's guess.
    context.options = {"max_pixels": str(MAX_FRAME_PIXELS), "ec": "0"}  # The pixels need no concealing.
    try:
        frames = context.decode(bare_packet(packet)) + context.decode(None)
    except av.FFmpegError:
        return None
    if len(frames) != 1 or frames[0].interlaced_frame:
        return None
    return None if context.name == "h264" and "42" not in frames[0].format.name else Shape.of(frames[0])


def _timestamps_are_sound(
    pts: Ints, order: Ints, shown: Any, counts: Ints | None, reorder_depth: int
) -> bool:
    """Whether sorting by timestamp gives the order in which the decoder shows the frames.

    `counts`, where every packet was read, is that order in the stream's own words.
    """
    [visible], rising = shown[order].nonzero(), pts[order]
    if rising[0] == NO_PTS or (rising[1:] == rising[:-1]).any() or not len(visible):
        return False
    if visible[-1] - visible[0] + 1 != len(visible):  # An edit list that cuts out the middle.
        return False
    if pts[order[visible[0]]] < pts[0]:  # Cut at an open GOP: these frames lack their references.
        return False
    depth = int((order - np.arange(len(order))).max())
    if counts is not None:
        return depth <= reorder_depth and bool((np.diff(counts[order]) > 0).all())
    # A stream that may reorder, with timestamps that never do, was remuxed from a container without them.
    return depth <= reorder_depth and (depth > 0 or reorder_depth == 0)
