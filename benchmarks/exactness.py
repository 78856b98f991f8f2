"""How many of the real videos each library reads rightly, against a plain sequential decode."""

import os
import random

import numpy as np

from benchmarks import footage
from benchmarks.harness import Remote
from clippipes.media.video.container import LENIENT_TAGS

LIBRARIES = ("clippipes", "TorchCodec exact", "TorchCodec approximate", "decord", "SPDL", "pytorchvideo")


def read(library, path, frames, fps):
    """The frames as (T, H, W, C)."""
    if library == "clippipes":
        import clippipes as cp

        return cp.read_frames(path, frames).permute(0, 2, 3, 1).numpy()
    if library.startswith("TorchCodec"):
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(path, seek_mode=library.split()[1], dimension_order="NHWC")
        return decoder.get_frames_at(frames).data.numpy()
    if library == "decord":
        import torch  # noqa: F401  (decord crashes when torch is loaded after it)
        from decord import VideoReader

        return VideoReader(path, num_threads=1).get_batch(frames).asnumpy()
    if library == "SPDL":
        from spdl import io

        return io.to_numpy(io.convert_frames(io.sample_decode_video(io.demux_video(path), frames))).copy()
    from pytorchvideo.data.encoded_video import EncodedVideo

    video = EncodedVideo.from_path(path, decode_audio=False)  # It takes only times.
    clips = (video.get_clip(max(0, frame - 0.5) / fps, (frame + 0.5) / fps)["video"] for frame in frames)
    return np.stack([clip[:, 0].permute(1, 2, 0).numpy() for clip in clips])


def quiet():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def is_right(found, frames, truth):
    """Each is at least as close to its own frame as to any other, which forgives colour conversion."""
    if found.shape != (len(frames), *truth.shape[1:]):
        return False
    small = truth[:, ::4, ::4].astype(np.float32)
    for image, frame in zip(found, frames, strict=True):
        errors = np.square(small - image[::4, ::4]).mean(axis=(1, 2, 3))
        if errors[frame] > 1.05 * errors.min():
            return False
    return True


def run():
    import av

    videos = {}
    for path in sorted(footage.real_data().glob("videos/*/*")):
        with av.open(path, **LENIENT_TAGS) as container:
            stream = container.streams.best("video")
            frames = [
                np.rot90(f.to_ndarray(format="rgb24"), f.rotation // 90) for f in container.decode(stream)
            ]
            videos[path] = np.stack(frames), float(stream.average_rate)
    results = {}
    for library in LIBRARIES:
        wrong = []
        with Remote(
            "benchmarks.exactness", ffmpeg_libraries=library.startswith(("TorchCodec", "SPDL"))
        ) as process:
            process.call("quiet")
            for path, (truth, fps) in videos.items():
                chance, count = random.Random(0), len(truth)
                asks = [sorted(chance.sample(range(count), 4)) for _ in range(5)] + [[0, count - 1]]
                try:
                    right = all(
                        is_right(process.call("read", library, str(path), a, fps), a, truth) for a in asks
                    )
                except RuntimeError:
                    right = False
                wrong += [] if right else [path.name]
        results[library] = {"right": len(videos) - len(wrong), "of": len(videos), "wrong or refused": wrong}
    return results
