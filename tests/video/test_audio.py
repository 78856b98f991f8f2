from fractions import Fraction

import numpy as np
import pytest

import clippipes as cp
from clippipes.media.audio import Audio, read_audio
from clippipes.media.video.scan import quick_table
from clippipes.storage.reader import Reader
from tests.video.sound import FLASH_FRAMES, RATE, with_sound
from tests.video.zoo import h264

SPAN = Fraction(2, 5)


def sounds_from(data, frames, sample_rate=None, channels=None):
    """The sound of clips that begin at each of `frames`."""
    table = quick_table(Reader.of(data))
    starts = [int(table.frame_pts[frame]) * table.time_base for frame in frames]
    return read_audio(Reader.of(data), [(start, start + SPAN) for start in starts], sample_rate, channels)


@pytest.mark.parametrize("start", [0, 7])
@pytest.mark.parametrize(
    ("format", "codec", "rate"),
    [
        ("matroska", "flac", 44100),
        ("matroska", "pcm_s16le", RATE),
        ("mov", "pcm_s16le", RATE),
        ("mp4", "alac", RATE),
        ("mp4", "aac", 44100),
        ("matroska", "aac", RATE),
        ("matroska", "libopus", RATE),
        ("mpegts", "aac", RATE),
        ("mpegts", "mp2", RATE),
        ("vob", "mp2", RATE),
    ],
)
def test_the_click_is_heard_within_a_millisecond_of_the_flash(format, codec, rate, start):
    data = with_sound(format, codec, start=start, rate=rate)
    flashes = np.flatnonzero(cp.read_frames(data, range(75)).float().mean((1, 2, 3)) > 128)
    assert tuple(flashes) == FLASH_FRAMES and cp.probe(data).has_audio
    # Out of order, repeated, and from the very first frame.
    firsts = [flashes[n] - 3 for n in (2, 0, 1, 0, 1)]
    for sound in sounds_from(data, firsts, 16000, 1):
        assert (sound.shape, sound.dtype) == ((1, 6400), np.float32)
        assert abs(sound[0].argmax() - 16000 * 3 // 25) <= 16


def test_lossless_sound_keeps_its_samples_and_channels():
    (sound,) = sounds_from(with_sound("mov", "pcm_f32le"), [28])
    assert sound.shape == (2, SPAN * RATE) and not sound[1].any()
    assert (sound[0].argmax(), sound[0].max()) == (2 * RATE // 25, np.float32(0.8))


@pytest.mark.parametrize("format", ["matroska", "mp4"])
def test_silence_stands_before_a_late_track_and_after_its_end(format):
    early, straddling, past = sounds_from(with_sound(format, "flac", sound_from=1), [0, 22, 74])
    assert early.shape == past.shape == (2, SPAN * RATE) and not early.any() and not past.any()
    assert abs(straddling[0].argmax() / RATE - 8 / 25) <= 0.001


def test_a_video_with_no_track_has_no_sound():
    assert sounds_from(h264(), [0]) is None and not cp.probe(h264()).has_audio


@pytest.mark.parametrize("options", [{"sample_rate": 0}, {"channels": 3}, {"duration": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(cp.UsageError, match=next(iter(options))):
        Audio(**options)


@pytest.mark.parametrize("format", ["matroska", "mov", "mpegts"])
def test_sound_is_found_by_seeking(format):
    data = with_sound(format, "mp2" if format == "mpegts" else "pcm_f32le", seconds=40)
    reader = Reader.of(data)
    fetch, lengths = reader._fetch, []
    reader._fetch = lambda start, end: lengths.append(end - start) or fetch(start, end)
    assert read_audio(reader, [(Fraction(35), 35 + SPAN)], 16000, 1)[0].shape == (1, 6400)
    assert sum(lengths) < len(data) / 2
