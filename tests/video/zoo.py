"""Small videos of every awkward kind, made with PyAV alone. `ZOO` maps a file name to its maker."""

import io
from fractions import Fraction
from functools import cache, partial

import av
import numpy as np

from clippipes.media.video.container import LENIENT_TAGS

H264 = {
    "preset": "veryfast",
    "x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0:ref=3:cpu-independent=1",
}
HEVC = {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:keyint=10:bframes=3:scenecut=0"}
OPTIONS = {
    "libx264": H264,
    "libx265": HEVC,
    "libvpx": {"g": "10"},
    "libvpx-vp9": {"g": "10", "cpu-used": "8"},
    "libsvtav1": {"g": "10", "preset": "11", "svtav1-params": "lp=1"},
    "mpeg1video": {"g": "10", "bf": "2"},
    "mpeg2video": {"g": "10", "bf": "2"},
    "mpeg4": {"g": "10", "bf": "2"},
}


def pictures(count=32, size=(64, 80), seed=0):
    """A drifting texture with noise: no two frames are alike, and each leans on its references."""
    random = np.random.default_rng(seed)
    texture = (
        random.integers(0, 236, (size[0] // 8 + 1, size[1] // 8 + 1, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    for number in range(count):
        picture = np.roll(texture, (number, 2 * number), (0, 1))[: size[0], : size[1]]
        yield picture + random.integers(0, 20, picture.shape, np.uint8)


def encode(
    format,
    codec="libx264",
    *,
    frames=None,
    params=None,
    options=(),
    mux=None,
    pts=None,
    prepare=None,
    **context,
):
    """A video's bytes. `params` go to x264 or x265, `mux` to the muxer, and the rest to the encoder."""
    frames = list(pictures() if frames is None else frames)
    options = OPTIONS.get(codec, {}) | dict(options)
    if params:
        options[f"{codec[3:]}-params"] += f":{params}"
    file = io.BytesIO()
    with av.open(file, "w", format, options=dict(mux or {})) as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width = frames[0].shape[:2]
        for name, value in ({"thread_count": 1, "pix_fmt": "yuv420p"} | context).items():
            setattr(stream.codec_context, name, value)
        if prepare:
            prepare(stream)
        converter = av.video.reformatter.VideoReformatter()
        for number, picture in enumerate(frames):
            frame = converter.reformat(av.VideoFrame.from_ndarray(picture), format=stream.pix_fmt, threads=1)
            frame.pts = pts(number) if pts else number
            frame.colorspace, frame.color_range = stream.colorspace, stream.color_range
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def remux(data, format, edit=lambda packets: packets, mux=None):
    """The same packets, after `edit`, in another container."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(data)) as source,
        av.open(file, "w", format, options=dict(mux or {})) as container,
    ):
        stream = container.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in edit([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            container.mux(packet)
    return file.getvalue()


def header_first(data):
    """An MP4 with its header moved to the front, and its chunk offsets mended."""
    media, header = data.index(b"mdat") - 4, data.rindex(b"moov") - 4
    moov = bytearray(data[header:])
    table = moov.index(b"stco") + 12
    np.frombuffer(moov, ">u4", int.from_bytes(moov[table - 4 : table]), table)[:] += len(moov)
    return data[:media] + moov + data[media:header]


def from_second_keyframe(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


def looped_cut(packets):
    """An open-GOP cut that an edit list hides, joined to itself. The decoder drops frames at the join."""
    cut = from_second_keyframe(packets)
    start, span = cut[0].pts, max(p.pts for p in cut) - min(p.dts for p in cut) + cut[0].duration
    for shift in (-start, span - start):
        for old in cut:
            packet = av.Packet(bytes(old))
            packet.pts, packet.dts, packet.duration = old.pts + shift, old.dts + shift, old.duration
            packet.time_base, packet.is_keyframe = old.time_base, old.is_keyframe
            yield packet


def retimed(pts_of):
    """An edit that puts the packets one frame apart, and shows the nth at `pts_of(n, its frame)`."""

    def edit(packets):
        order = sorted(packet.pts for packet in packets)
        for n, packet in enumerate(packets):
            packet.pts, packet.dts = 40 * pts_of(n, order.index(packet.pts)), 40 * (n - 8)
            packet.time_base, packet.duration = Fraction(1, 1000), 40
        return packets

    return edit


def all_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def without_keyframe_list(data):
    """An MP4 with no `stss` box, which makes every packet claim to be a keyframe."""
    return data.replace(b"stss", b"free")


def with_vp8_hidden_frames(packets):
    """Clear the show_frame bit of some packets, as an encoder does for an alt-ref frame."""
    for packet in packets[3::10]:
        packet.update(bytes([bytes(packet)[0] & ~0x10]) + bytes(packet)[1:])
    return packets


def with_uncoded_mpeg4_frame(packets):
    """Swap a packet for the six bytes that say "no picture this time"."""
    old, new = packets[14], av.Packet(b"\0\0\1\xb6\x57\x4f")
    new.pts, new.dts, new.time_base = old.pts, old.dts, old.time_base
    return [*packets[:14], new, *packets[15:]]


def then_other_parameters(packets):
    """Go on with another encoding, whose parameter sets come with its first packet alone."""
    data = h264(params="repeat-headers=1:chroma-qp-offset=6")
    with av.open(io.BytesIO(data)) as container:
        others = [packet for packet in container.demux(video=0) if packet.size]
    for number in range(10, len(packets)):
        content, old = bytes(others[number]), packets[number]
        while number > 10 and content[4] & 31 in (7, 8):
            content = content[4 + int.from_bytes(content[:4]) :]
        new = packets[number] = av.Packet(content)
        new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, old.is_keyframe
    return packets


def joined(codec, format="mpegts", sizes=((64, 80), (64, 80)), gap=0, **options):
    """Two recordings, end to end. Without a `gap`, the clock starts again at the joint."""
    return b"".join(
        encode(format, codec, frames=pictures(16, size, part), pts=(part * gap).__add__, **options)
        for part, size in enumerate(sizes)
    )


def hevc_avi(tag=b"HEVC", **options):
    """FFmpeg writes no HEVC to AVI, so the packets replace those of another codec."""
    with av.open(io.BytesIO(encode("hevc", "libx265", params="repeat-headers=1"))) as container:
        contents = [(bytes(p), p.is_keyframe) for p in container.demux(video=0) if p.size]

    def swapped(packets):
        for old, (content, is_keyframe) in zip(packets, contents, strict=True):
            new = av.Packet(content)
            new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, is_keyframe
            yield new

    return remux(encode("avi", "mjpeg", pix_fmt="yuvj420p", **options), "avi", swapped).replace(b"MJPG", tag)


def without_later_jpeg_tables(packets):
    """Most pictures lean on the quantisation table of an earlier one."""
    for number, old in enumerate(packets):
        content = bytes(old)
        at = content.index(b"\xff\xdb")
        new = av.Packet(content[:at] + content[at + 2 + int.from_bytes(content[at + 2 : at + 4]) :])
        new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, True
        yield new if number % 10 > 1 else old


def variable_rate(number):
    return number + 3 * (number // 5) + (number > 17) * 40


h264 = cache(partial(encode, "mp4"))
hevc = cache(partial(encode, "mp4", "libx265"))
open_gop = partial(h264, params="open-gop=1:repeat-headers=1")
no_b_frames = partial(h264, params="bframes=0")
EDIT_LIST = retimed(lambda _, frame: frame - 4)
DECODE_ORDER = retimed(lambda n, _: n)
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
TWO_SIZES = ((64, 80), (96, 128))

ZOO = {
    "header_last.mp4": h264,
    "header_first.mp4": lambda: header_first(h264()),
    "fragmented.mp4": partial(encode, "mp4", mux=FRAGMENTS),
    "no_b_frames.mp4": no_b_frames,
    "one_frame.mp4": lambda: encode("mp4", frames=pictures(1)),
    "two_frames.mkv": lambda: encode("matroska", frames=pictures(2)),
    "one_keyframe.mp4": partial(h264, params="keyint=999"),
    "cut_short.mp4": lambda: remux(h264(), "mp4", lambda packets: packets[:22]),
    "edit_list.mp4": lambda: remux(h264(), "mp4", EDIT_LIST),
    "edit_list_mpeg2.mov": lambda: remux(encode("mov", "mpeg2video"), "mov", EDIT_LIST),
    **{f"h264.{name}": partial(encode, name) for name in ("mov", "matroska", "avi", "mpegts", "vob", "flv")},
    "h264.h264": partial(encode, "h264"),
    "hevc.mp4": partial(hevc, params="open-gop=0"),
    "hevc_cra.mp4": hevc,
    "hevc_cra.ts": partial(encode, "mpegts", "libx265"),
    "hevc_layers.mp4": partial(hevc, params="temporal-layers=3"),
    "hevc_radl.mkv": partial(encode, "matroska", "libx265", params="open-gop=0:radl=2:min-keyint=10"),
    "vp8.webm": partial(encode, "webm", "libvpx"),
    "vp9.webm": partial(encode, "webm", "libvpx-vp9"),
    "vp9_live.webm": partial(encode, "webm", "libvpx-vp9", mux={"live": "1"}),
    "vp9.mp4": partial(encode, "mp4", "libvpx-vp9"),
    "av1.mp4": cache(partial(encode, "mp4", "libsvtav1")),
    "av1.mkv": lambda: remux(ZOO["av1.mp4"](), "matroska"),
    "mpeg1.mpg": partial(encode, "mpeg", "mpeg1video"),
    **{f"mpeg2.{name}": partial(encode, name, "mpeg2video") for name in ("vob", "mpegts", "matroska")},
    **{f"mpeg4.{name}": partial(encode, name, "mpeg4") for name in ("mp4", "avi")},
    "mjpeg.avi": partial(encode, "avi", "mjpeg", pix_fmt="yuvj420p"),
    "mjpeg_shared_tables.avi": lambda: remux(ZOO["mjpeg.avi"](), "avi", without_later_jpeg_tables),
    "mjpeg_dropped_frames.avi": partial(encode, "avi", "mjpeg", pix_fmt="yuvj420p", pts=variable_rate),
    "ffv1.avi": partial(encode, "avi", "ffv1"),
    "raw.avi": partial(encode, "avi", "rawvideo", pix_fmt="bgr24"),
    "hevc.avi": hevc_avi,
    "open_gop.avi": partial(encode, "avi", params="open-gop=1"),
    "no_b_frames.avi": partial(encode, "avi", params="bframes=0", pts=variable_rate),
    "cut_at_open_gop.avi": lambda: remux(ZOO["open_gop.avi"](), "avi", from_second_keyframe),
    "png.mov": partial(encode, "mov", "png", pix_fmt="rgb24"),
    "ffv1.mkv": partial(encode, "matroska", "ffv1"),
    "open_gop.mp4": open_gop,
    "open_gop.ts": lambda: remux(open_gop(), "mpegts"),
    **{
        f"cut_at_open_gop_{codec}.{format}": lambda make=make, format=format: remux(
            make(), format, from_second_keyframe
        )
        for codec, make in {
            "h264": open_gop,
            "hevc": hevc,
            "mpeg2": partial(encode, "mov", "mpeg2video"),
        }.items()
        for format in ("mp4", "matroska", "mpegts")
    },
    "looped_cut_hevc.mp4": lambda: remux(hevc(), "mp4", looped_cut),
    "cut_between_keyframes.ts": lambda: encode("mpegts")[188 * 12 :],
    "cut_between_keyframes_mpeg2.ts": lambda: encode("mpegts", "mpeg2video")[188 * 25 :],
    "false_keyframes.mp4": lambda: remux(h264(), "mp4", all_keyframes),
    "false_keyframes_mpeg4.mp4": lambda: remux(encode("mp4", "mpeg4"), "mp4", all_keyframes),
    "false_keyframes_vp9.mp4": lambda: remux(encode("mp4", "libvpx-vp9"), "mp4", all_keyframes),
    "no_keyframe_list_mpeg4.mp4": lambda: without_keyframe_list(encode("mp4", "mpeg4", options={"bf": "0"})),
    "intra_refresh.mp4": partial(h264, params="intra-refresh=1:bframes=0:ref=1"),
    "intra_refresh.ts": partial(encode, "mpegts", params="intra-refresh=1:bframes=0:ref=1"),
    "interlaced.mp4": partial(h264, params="interlaced=1"),
    "interlaced_mpeg2.ts": partial(encode, "mpegts", "mpeg2video", options={"flags": "+ildct+ilme"}),
    "hidden_frames.webm": lambda: remux(encode("webm", "libvpx"), "webm", with_vp8_hidden_frames),
    **{
        f"uncoded_frame.{name}": lambda name=name: remux(
            encode(name, "mpeg4", options={"bf": "0"}), name, with_uncoded_mpeg4_frame
        )
        for name in ("mp4", "avi")
    },
    "decode_order.mp4": lambda: remux(h264(), "mp4", DECODE_ORDER),
    "decode_order.mkv": lambda: remux(h264(), "matroska", DECODE_ORDER),
    "decode_order_hevc.mp4": lambda: remux(hevc(), "mp4", DECODE_ORDER),
    "decode_order_mpeg4.mp4": lambda: remux(encode("mp4", "mpeg4"), "mp4", DECODE_ORDER),
    "duplicate_times.mkv": lambda: remux(no_b_frames(), "matroska", retimed(lambda n, _: n // 2 * 2)),
    **{
        f"two_times_swapped_{codec}.{format}": lambda make=make, format=format: remux(
            make(), format, retimed(lambda _, frame: {12: 13, 13: 12}.get(frame, frame))
        )
        for codec, make in {"h264": h264, "hevc": hevc}.items()
        for format in ("mp4", "matroska")
    },
    "lost_reference.mkv": lambda: remux(open_gop(), "matroska", lambda packets: packets[:9] + packets[10:]),
    "new_parameters_sent_once.mkv": lambda: remux(h264(), "matroska", then_other_parameters),
    "scaling_lists.mp4": partial(h264, params="cqm4=" + ",".join(map(str, range(10, 26)))),
    "variable_rate.mp4": partial(encode, "mp4", pts=variable_rate),
    "variable_rate.avi": partial(encode, "avi", "mpeg4", pts=variable_rate),
    **{
        f"late_start.{name}": partial(encode, name, pts=(250).__add__)
        for name in ("mp4", "matroska", "mpegts")
    },
    "joined.ts": partial(joined, "libx264"),
    "joined_twins.ts": lambda: encode("mpegts", frames=pictures(16)) * 2,
    "joined_hevc.ts": partial(joined, "libx265", gap=20),
    "joined.vob": partial(joined, "mpeg2video", "vob"),
    "size_change.ts": partial(joined, "libx264", sizes=TWO_SIZES, gap=20),
    "size_change.mp4": lambda: remux(joined("libx264", sizes=TWO_SIZES, gap=20), "mp4"),
    "size_change_mpeg2.ts": partial(joined, "mpeg2video", sizes=TWO_SIZES, gap=20),
    "ten_bit.mp4": partial(encode, "mp4", pix_fmt="yuv420p10le"),
    "ten_bit_hevc.mkv": partial(encode, "matroska", "libx265", pix_fmt="yuv420p10le"),
    "odd_size.webm": lambda: encode("webm", "libvpx-vp9", frames=pictures(size=(37, 51))),
    "odd_size_444.mp4": lambda: encode("mp4", frames=pictures(size=(37, 51)), pix_fmt="yuv444p"),
    "cropped_macroblocks.mp4": lambda: encode("mp4", frames=pictures(size=(50, 70))),
    "colour_in_container.webm": partial(encode, "webm", "libvpx", colorspace=1, color_range=1),
    "colour_in_container.mkv": partial(encode, "matroska", "mpeg4", colorspace=1, color_range=2),
    "still.mp4": lambda: encode("mp4", frames=[next(pictures())] * 32),
    "still.vob": lambda: encode("vob", "mpeg2video", frames=[next(pictures())] * 32),
}


def plain_decode(source):
    """The definition of a video's frames, as (T, C, H, W): a start-to-end decode, turned upright."""
    frames, size = [], {}
    source = io.BytesIO(source) if isinstance(source, bytes) else str(source)
    with av.open(source, **LENIENT_TAGS) as container:
        stream = container.streams.best("video")
        stream.thread_count = 1
        for packet in container.demux(stream):
            try:
                decoded = packet.decode()
            except av.InvalidDataError:
                assert not frames, "only a stream that was cut may begin with errors"
                continue
            for frame in decoded:
                size = size or {"width": frame.width, "height": frame.height}
                pixels = frame.to_ndarray(format="rgb24", threads=1, **size)
                frames.append(np.rot90(pixels, round(frame.rotation / 90)))
    return np.stack(frames).transpose(0, 3, 1, 2)
