"""False keyframes, flagged corruption and lost frames, read by header, by packets and from a stored table."""

import io
import re
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import clippipes as cp
from clippipes.media.video.decoder import new_decoder
from clippipes.media.video.scan import full_table, quick_table
from clippipes.media.video.table import Route
from clippipes.storage.reader import Reader
from tests.video.sound import with_sound
from tests.video.test_exact import decode_with
from tests.video.zoo import ZOO, encode, h264, hevc, pictures, plain_decode

NO_B_FRAMES = {"bf": "0"}


def packets_of(data, **stream):
    with av.open(io.BytesIO(data)) as container:
        return [packet for packet in container.demux(**stream or {"video": 0}) if packet.size]


def overwritten(data, packet, at, new):
    start = data.index(bytes(packet)) + at
    return data[:start] + new + data[start + len(new) :]


def refused_frames(table, data, truth):
    """The frames that raise when asked for alone. Every other must be that of `truth`."""
    refused = []
    for number in range(table.num_frames):
        try:
            assert np.array_equal(decode_with(table, data, [number])[0], truth[number]), number
        except cp.VideoError:
            refused.append(number)
    return refused


def named(data, encoder):
    """An MPEG-4 stream that claims to come from another encoder."""
    return re.sub(rb"(?<=\xb2)Lavc\d\d\.\d+\.\d+", lambda name: encoder.ljust(len(name[0])), data)


@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_false_keyframes_in_a_stored_table(b_frames):
    data = encode("matroska", "mpeg4", frames=pictures(14), options={"bf": b_frames})
    table = full_table(Reader.of(data))
    for frame in (4, 6):
        false = replace(table, key_frame=np.array([0, frame]), key_packet=table.frame_packet[[0, frame]])
        assert np.array_equal(decode_with(false, data, [9]), plain_decode(data)[[9]])


def test_a_scan_finds_the_true_keyframes():
    table = full_table(Reader.of(ZOO["no_keyframe_list_mpeg4.mp4"]()))
    assert (table.route, table.key_frame.tolist()) == (Route.PACKETS, [0, 10, 20, 30])


@pytest.mark.parametrize(
    ("format", "encoder"),
    [("mp4", b"Lavc57.24.102"), ("matroska", None), ("avi", b"XviD0050"), ("avi", b"DivX503b2816")],
)
def test_corruption_that_only_a_start_to_end_decode_would_flag(format, encoder):
    """A decoder that has seen few frames takes a picture with a wrong last byte for an unpadded one."""
    data = encode(format, "mpeg4", options=NO_B_FRAMES)
    data = named(data, encoder) if encoder else data
    packet = packets_of(data)[20]
    damaged = overwritten(data, packet, packet.size - 1, bytes([bytes(packet)[-1] ^ 1]))
    with av.open(io.BytesIO(damaged)) as container:
        container.streams.video[0].thread_count = 1
        assert [n for n, frame in enumerate(container.decode()) if frame.is_corrupt] == [20]
    table = quick_table(Reader.of(damaged))
    assert refused_frames(table, damaged, plain_decode(data)) == list(range(20, 30))


def workarounds_logged(data, strict):
    """The bits of FFmpeg's own report, less those that ask it to detect padding."""
    decoder = new_decoder(quick_table(Reader.of(data)).format, strict=strict)
    decoder.options["debug"] = "bugs"
    level = av.logging.get_level()
    av.logging.set_level(av.logging.DEBUG)
    try:
        with av.logging.Capture() as lines:
            decoder.decode(packets_of(data)[0])
            av.logging.log(av.logging.INFO, "test", "The next report is no repeat.")
    finally:
        av.logging.set_level(level)
    return next(int(line.split()[1], 16) for _, _, line in lines if line.startswith("bugs:")) & ~0x11


def test_each_mpeg4_encoder_gets_the_workarounds_that_ffmpeg_would_detect():
    names = "XviD0001 XviD0004 XviD0012 XviD0013 XviD0032 XviD0033 DivX412b100 DivX500b413 DivX503b1813"
    names += " DivX503b1814 Lavc55.66.100 Lavc55.66.101 Lavc56.1.0 Lavc57.64.100 Lavc57.64.101 Lavc57.66.103"
    names += " Lavc57.66.104 FFmpeg0b4600 unknown"
    for tag in ("FMP4", "XVID", "DIVX"):
        data = encode("avi", "mpeg4", frames=pictures(1), codec_tag=tag)
        for name in names.split():
            renamed = named(data, name.encode())
            assert workarounds_logged(renamed, True) == workarounds_logged(renamed, False), (tag, name)
    assert workarounds_logged(named(data, b"DivX500b413"), True)


LOST = {
    "h264": (h264, 14, 6, b"\x67"),  # Its slice header is garbled.
    "hevc": (hevc, 13, 4, b"\x7c"),  # A kind of unit that decoders pass over.
    "mpeg4": (lambda: encode("mp4", "mpeg4", options=NO_B_FRAMES), 14, 4, b"\x57\x4f"),  # Not coded.
}


@pytest.mark.parametrize("name", LOST)
def test_a_file_with_a_lost_frame_has_one_numbering(name):
    make, number, at, new = LOST[name]
    data = make()
    damaged = overwritten(data, packets_of(data)[number], at, new)
    plain = plain_decode(damaged)
    assert len(plain) < 32
    for table in (quick_table(Reader.of(damaged)), full_table(Reader.of(damaged))):
        if table.route is Route.DECODE:
            assert table.num_frames == len(plain) and not refused_frames(table, damaged, plain)
        else:
            refused = refused_frames(table, damaged, plain_decode(data))
            assert table.num_frames == 32 and refused and set(refused) <= set(range(10, 20))
            with pytest.raises(cp.VideoError, match=f"lists 32 frames, but {len(plain)} can be decoded"):
                decode_with(table, damaged, [2, refused[-1], 25])


def test_prepare_keeps_the_frames_that_decode(tmp_path):
    (tmp_path / "v.mp4").write_bytes(damaged := overwritten(h264(), packets_of(h264())[14], 6, b"\x67"))
    assert cp.prepare([tmp_path / "v.mp4"], tmp_path / "out", num_workers=0).written == 1
    [video] = cp.list_videos(tmp_path / "out")
    assert cp.probe(video.path).num_frames == len(plain_decode(damaged)) == 31


def test_damaged_sound_is_not_passed_off_as_silence(tmp_path):
    data = with_sound("mp4", "aac")
    packet = next(packet for packet in packets_of(data, audio=0) if packet.pts * packet.time_base > 1.19)
    (tmp_path / "v.mp4").write_bytes(
        data[: packet.pos] + b"\x02" * packet.size + data[packet.pos + packet.size :]
    )
    clips = cp.list_videos([tmp_path / "v.mp4"]).sample_clips(cp.UniformClips(25))
    with pytest.warns(cp.ClipPipesWarning, match="no sound from .*v.mp4"):
        assert [sample["has_audio"] for sample in clips.decode_clips(audio=True)] == [True, False, True]


def test_the_real_damaged_files(shared_data):
    def refused(name, table_of, truth=None):
        data = (shared_data / "faults/decoding" / name).read_bytes()
        plain = plain_decode(data)
        return refused_frames(table_of(Reader.of(data)), data, plain if truth is None else plain[truth])

    for table_of in (quick_table, full_table):
        assert refused("mpeg4_no_stss.mp4", table_of) == []
        assert refused("flagged_corrupt.avi", table_of) == list(range(17, 24))
    assert refused("h264_lost_frame.mp4", quick_table, [*range(21), *range(20, 35)]) == [20, 21, 22, 23]
    assert refused("h264_lost_frame.mp4", full_table) == []


@pytest.mark.filterwarnings("ignore:.*has changed since it was indexed")
def test_a_change_that_alters_the_number_of_planned_clips_is_followed_or_refused(tmp_path, monkeypatch):
    def write(count):
        data = encode("mp4", frames=pictures(count, seed=count))
        (tmp_path / "in/v.mp4").write_bytes(
            data + (60_000 - len(data)).to_bytes(4) + b"free".ljust(59_996 - len(data))
        )

    (tmp_path / "in").mkdir()
    write(8)
    cp.build_index(tmp_path / "in", tmp_path / "index", num_workers=0)
    write(16)
    assert (
        len(cp.list_videos(tmp_path / "in", index=tmp_path / "index").sample_clips(cp.UniformClips(4))) == 4
    )
    monkeypatch.setattr("clippipes.sources.videos.index._CHECKED_VIDEOS", 0)  # As in a large copy.
    videos = cp.list_videos(tmp_path / "in", index=tmp_path / "index")
    assert [len(sample["video"]) for sample in videos.sample_clips(cp.RandomClips(4)).decode_clips()] == [4]
    with pytest.raises(cp.DatasetError, match="has 4 clips, but the index implies 2"):
        list(videos.sample_clips(cp.UniformClips(4)).decode_clips())


def test_b_frames_that_come_out_before_their_corrupt_reference():
    data = encode("mov", "mpeg2video", options={"g": "10", "bf": "2"})
    packet = packets_of(data)[13]
    damaged = overwritten(data, packet, packet.size // 2, bytes(packet.size - packet.size // 2))
    refused = refused_frames(full_table(Reader.of(damaged)), damaged, plain_decode(data))
    assert refused[:3] == [13, 14, 15]


def test_frames_that_were_extracted_again_keep_their_new_size(tmp_path):
    def extract(side):
        for number in range(5):
            Image.new("RGB", (side, side)).save(tmp_path / f"in/v/{number}.png")

    (tmp_path / "in/v").mkdir(parents=True)
    extract(16)
    cp.build_index(tmp_path / "in", tmp_path / "index", frame_folders=True, num_workers=0)
    extract(24)
    videos = cp.list_videos(tmp_path / "in", frame_folders=True, index=tmp_path / "index")
    assert videos.sample_clips(cp.RandomClips(2)).decode_clips()[0]["video"].shape == (2, 3, 24, 24)


def test_times_that_span_too_many_frames_are_a_bad_file():
    timeline = cp.Timeline(np.array([0, 1, 10**8]), 10**8 + 1, Fraction(1))
    with pytest.raises(cp.VideoError, match="pass max_frames="):
        cp.FramesAtRate(30).frames(timeline, 0, 0)
