"""Opening a file decodes as little as it can, and agrees with a decode of all of it."""

import os
import shutil
from functools import partial

import av
import numpy as np
import pytest

import clippipes as cp
from clippipes.media.video import avi, kept_tables, layout, scan
from clippipes.media.video.frame_size import keyframe_size
from clippipes.media.video.read import open_source
from clippipes.media.video.scan import decoded_table, quick_table
from clippipes.media.video.table import Route
from clippipes.storage.reader import Reader
from tests.video.zoo import ZOO, encode, hevc_avi, pictures, plain_decode, remux, variable_rate


def assert_as_decoded(data, route=Route.PACKETS):
    table, truth = quick_table(Reader.of(data)), decoded_table(Reader.of(data))
    assert table.route is route
    for name in ("frame_pts", "key_frame", "time_base", "end_pts", "width", "height", "has_audio"):
        assert np.array_equal(getattr(table, name), getattr(truth, name)), name
    assert (table.format.codec_tag, table.format.stream_index) == (
        truth.format.codec_tag,
        truth.format.stream_index,
    )


@pytest.mark.parametrize("name", ["mpeg4.avi", "variable_rate.avi"])
def test_an_avi_is_read_from_its_picture_headers(name):
    assert_as_decoded(ZOO[name]())


def test_real_avis_with_packed_and_skipped_frames(shared_data):
    paths = [*shared_data.glob("videos/hmdb51/*.avi"), *shared_data.glob("videos/ucf101/*.avi")]
    assert len(paths) >= 4
    for path in paths:
        assert_as_decoded(path.read_bytes())


@pytest.mark.parametrize(
    "options",
    [
        {"options": {"bf": "0"}, "pts": variable_rate},
        {"options": {"bf": "0", "bug": "ms"}},  # Its layer does not say whether it reorders.
        {"options": {"bf": "1"}, "codec_tag": "xvid"},
        {"frames": pictures(1)},
    ],
)
def test_an_avi_keeps_the_times_of_a_plain_decode(options):
    assert_as_decoded(encode("avi", "mpeg4", **options))


@pytest.mark.parametrize("name", ["h264.avi", "open_gop.avi", "no_b_frames.avi", "hevc.avi", "ffv1.mkv"])
def test_slice_headers_order_an_avis_frames(name):
    assert_as_decoded(ZOO[name]())


def test_an_avi_with_dropped_frames_keeps_the_times_of_a_plain_decode():
    assert_as_decoded(hevc_avi(b"H265", pts=variable_rate))
    assert_as_decoded(encode("avi", pts=variable_rate))


@pytest.mark.parametrize("name", ["mjpeg.avi", "mjpeg_dropped_frames.avi", "ffv1.avi", "raw.avi"])
def test_an_avi_that_needs_no_reordering_is_read_from_its_index(name):
    assert_as_decoded(ZOO[name](), Route.HEADER)


def test_b_frames_in_an_avi_keep_the_gap_of_dropped_frames():
    data = encode("avi", pts=lambda number: number + 50 * (number >= 16), options={"bf": "2"})
    assert_as_decoded(data)
    table = quick_table(Reader.of(data))
    assert table.format.reorder_depth and table.frame_pts[[0, 8, 24, 31]].tolist() == [0, 8, 74, 81]


def _without_huffman_tables(picture):
    at = picture.index(b"\xff\xc4")
    return picture[:at] + picture[at + 2 + int.from_bytes(picture[at + 2 : at + 4]) :]


@pytest.mark.parametrize("format", ["avi", "mov"])
@pytest.mark.parametrize("change", [_without_huffman_tables, lambda picture: picture[: len(picture) // 2]])
def test_a_jpeg_that_takes_from_the_one_before_it_is_as_in_a_plain_decode(change, format):
    def edited(packets):
        for number, old in enumerate(packets):
            new = av.Packet(change(bytes(old)) if number == 5 else bytes(old))
            new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, True
            yield new

    frames = [next(iter(pictures(1)))] * 8
    whole = encode(format, "mjpeg", pix_fmt="yuvj420p", frames=frames, options={"qmin": "4", "qmax": "4"})
    data = remux(whole, format, edited)
    assert np.array_equal(cp.read_frames(data, [5])[0], plain_decode(data)[5])


def test_a_frame_of_a_large_intra_avi_costs_few_of_its_bytes(tmp_path):
    (path := tmp_path / "a.avi").write_bytes(encode("avi", "rawvideo", frames=pictures(400)))
    video = open_source(path, None)
    video.read(lambda table: list(video.decode([300])))
    assert video.reader.stats["frames_decoded"] == 1
    assert video.reader.stats["bytes_read"] < path.stat().st_size / 10


@pytest.mark.parametrize("name", ["no index", "wrong length", "wrong index", "late start"])
def test_an_index_that_does_not_account_for_the_file_is_not_used(name):
    data = ODD_AVIS[name][0](ZOO["raw.avi"]())
    truth = plain_decode(data)
    assert_as_decoded(data, Route.PACKETS)
    assert np.array_equal(cp.read_frames(data, range(len(truth))), truth)


def test_small_real_avis_are_opened_with_no_decode(shared_data):
    routes = {"h264": Route.PACKETS, "restated_header": Route.PACKETS, "mjpeg": Route.HEADER}
    for name, route in routes.items():
        data = (shared_data / f"faults/decoding/{name}.avi").read_bytes()
        assert_as_decoded(data, route)
        for number, frame in enumerate(plain_decode(data)):
            assert np.array_equal(cp.read_frames(data, [number])[0], frame)


@pytest.mark.parametrize(("skip", "bits", "route"), [(6, 0x18, Route.PACKETS), (14, 0x08, Route.DECODE)])
def test_a_layer_header_may_be_restated_with_another_aspect_only(skip, bits, route):
    data = bytearray(ZOO["mpeg4.avi"]())
    data[data.rindex(b"\0\0\1\x20") + skip] ^= bits
    assert quick_table(Reader.of(bytes(data))).route is route


def changed(data, mark, skip, new):
    at = data.rindex(mark) + skip
    return data[:at] + new + data[at + len(new) :]


ODD_AVIS = {
    "no index": (lambda data: changed(data, b"idx1", 0, b"JUNK"), Route.PACKETS),
    "padded": (lambda data: data + bytes(500), Route.PACKETS),
    "late start": (lambda data: changed(data, b"vids", 28, b"\5"), Route.DECODE),
    "millisecond ticks": (
        lambda data: changed(data, b"vids", 24, (1000).to_bytes(2, "little")),
        Route.DECODE,
    ),
    "wrong length": (lambda data: changed(data, b"vids", 32, b"\7"), Route.DECODE),
    "wrong width": (lambda data: changed(data, b"strf", 12, b"\x20"), Route.DECODE),
    "wrong index": (lambda data: changed(data, b"idx1", 8 + 16 * 3 + 12, b"\1\0"), Route.DECODE),
    "unknown chunk": (lambda data: changed(data, b"movi", 4, b"0?dc"), Route.DECODE),
}


@pytest.mark.parametrize("name", ODD_AVIS)
def test_an_avi_that_ffmpeg_might_read_otherwise_is_left_to_it(name, tmp_path):
    change, route = ODD_AVIS[name]
    data = change(ZOO["mpeg4.avi"]())
    (path := tmp_path / "a.avi").write_bytes(data)
    truth = plain_decode(path)
    assert quick_table(Reader.of(data)).route is route
    assert cp.probe(data).num_frames == len(truth)
    assert np.array_equal(cp.read_frames(data, [3, 17]), truth[[3, 17]])


def test_an_avi_is_read_in_blocks(monkeypatch):
    data = ZOO["mpeg4.avi"]()
    monkeypatch.setattr(layout, "_FIRST_READ_BYTES", 300)
    monkeypatch.setattr(avi, "_BLOCK_BYTES", data.index(b"movi"))
    assert len(data) > 2 * data.index(b"movi")
    assert_as_decoded(data)


def test_an_interlaced_avi_is_decoded_whole():
    data = encode("avi", "mpeg4", options={"flags": "+ildct+ilme"})
    assert quick_table(Reader.of(data)).route is Route.DECODE


def test_unwanted_b_frames_are_not_decoded():
    video = open_source(ZOO["mpeg4.avi"](), None)
    video.read(lambda table: list(video.decode([6])))
    assert video.reader.stats["frames_decoded"] == 3  # Frames 0, 3 and 6.


@pytest.mark.parametrize(("format", "codec"), [("webm", "libvpx-vp9"), ("mp4", "libsvtav1")])
def test_a_keyframes_header_gives_its_size(format, codec):
    data = encode(format, codec, frames=pictures(3, (66, 82)))
    table = quick_table(Reader.of(data))
    packet = data[table.packet_offset[0] :][: table.packet_size[0]]
    assert keyframe_size(table.format.codec, packet) == (82, 66) == (table.width, table.height)


def av1(**options):
    return encode("mp4", "libsvtav1", frames=pictures(12, (66, 82)), **options)


AV1_FILES = {
    "plain": (av1, True),
    "no edit list": (partial(av1, mux={"use_editlist": "0"}), True),
    "variable rate": (partial(av1, pts=variable_rate), True),
    "tagged": (partial(av1, colorspace=1, color_range=2, mux={"movflags": "write_colr"}), True),
    "late start": (partial(av1, pts=lambda number: number + 5), False),
    "start cut off": (lambda: changed(av1(), b"elst", 16, (1024).to_bytes(4)), False),
    "end cut off": (lambda: changed(av1(), b"elst", 12, (440).to_bytes(4)), False),
    "turned": (lambda: changed(av1(), b"tkhd", 44, (-1 << 16).to_bytes(4, signed=True)), False),
}


@pytest.mark.parametrize("name", AV1_FILES)
def test_a_plain_av1_file_gives_ffmpegs_table_without_it(name, monkeypatch):
    make, is_plain = AV1_FILES[name]
    data = make()
    assert (scan.plain_av1(layout.inspect_layout(Reader.of(data))) is not None) == is_plain
    ours = quick_table(Reader.of(data))
    monkeypatch.setattr(scan, "plain_av1", lambda _: None)
    for field, truth in vars(quick_table(Reader.of(data))).items():
        assert np.array_equal(getattr(ours, field), truth), field


def scans_to_open(path):
    kept_tables.tables.get().clear()  # As in a new process.
    video = open_source(path, None)
    assert video.table.num_frames
    return video.reader.stats["scans"]


def test_a_scan_is_kept_on_disk_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "a.avi"
    path.write_bytes(ZOO["h264.avi"]())
    assert [scans_to_open(path), scans_to_open(path)] == [1, 0]
    assert np.array_equal(cp.read_frames(path, [17]), plain_decode(path)[[17]])
    for kept in (tmp_path / "cache").glob("[!.]*"):
        kept.write_bytes(kept.read_bytes()[:-1])
    assert [scans_to_open(path), scans_to_open(path)] == [1, 0]
    os.replace(shutil.copy2(path, tmp_path / "copy"), path)  # The same size and time, as from `rsync -a`.
    assert scans_to_open(path) == 1


def test_a_cache_that_cannot_be_written_costs_only_the_scan(tmp_path, monkeypatch):
    path = tmp_path / "a.avi"
    path.write_bytes(ZOO["mpeg4.avi"]())
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(path / "cache"))
    assert [scans_to_open(path), scans_to_open(path)] == [1, 1]
