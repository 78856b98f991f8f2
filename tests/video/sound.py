"""Videos with a flash and a click at the same known times."""

import io
from fractions import Fraction

import av
import numpy as np

RATE = 48000
FLASH_FRAMES = (3, 30, 62)


def with_sound(format, codec, *, video=True, start=0, sound_from=0, rate=RATE, seconds=3):
    """A video at 25 fps, from `start` seconds. The track begins `sound_from` seconds later.

    The click is a short burst of 2 kHz, centred on the instant of the flash, on the left channel only.
    """
    time = np.arange(seconds * rate) / rate
    left = sum(
        np.exp(-(((time - n / 25) / 5e-4) ** 2)) * np.cos(4e3 * np.pi * (time - n / 25)) for n in FLASH_FRAMES
    )
    samples = np.stack([0.8 * left, 0 * left]).astype(np.float32)
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        if video:
            picture = container.add_stream("libx264", 25, {"preset": "veryfast", "g": "10"})
            picture.width = picture.height = 32
        sound = container.add_stream(codec, rate, layout="stereo")
        for number in range(25 * seconds):
            if video:
                frame = av.VideoFrame.from_ndarray(
                    np.full((32, 32, 3), 255 * (number in FLASH_FRAMES), np.uint8)
                )
                frame.pts = number + 25 * start
                container.mux(picture.encode(frame))
            if number >= 25 * sound_from:
                at = number * rate // 25
                chunk = av.AudioFrame.from_ndarray(samples[:, at : at + rate // 25].copy(), "fltp", "stereo")
                chunk.sample_rate, chunk.time_base, chunk.pts = rate, Fraction(1, rate), at + rate * start
                container.mux(sound.encode(chunk))
        for stream in container.streams:
            container.mux(stream.encode(None))
    return file.getvalue()
