"""Tiny videos and class folders whose frames say where they came from."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.errors import UsageError, check_int
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.testing.stamps import FIELD_BITS, draw_stamp

_ENCODER_OPTIONS = {
    "libx264": {"preset": "superfast", "x264-params": "bframes=3:b-adapt=0:scenecut=0:cpu-independent=1"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:scenecut=0"},
    "libvpx": {"deadline": "realtime", "crf": "20", "b": "4M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "20", "b": "4M"},
    "mpeg2video": {"bf": "2", "qmax": "4"},
    "mpeg4": {"bf": "2", "qmax": "4"},
}


@dataclass(frozen=True)
class WrittenVideo:
    """One video of a generated dataset. `label` is its class's place among the sorted class names."""

    url: str
    class_name: str
    label: int
    video_id: int
    num_frames: int


def write_video(
    path: urls.StrPath,
    *,
    num_frames: int = 30,
    video_id: int = 0,
    size: tuple[int, int] = (64, 64),
    fps: float | Fraction = 30,
    codec: str = "h264",
    gop: int = 12,
    storage_options: Mapping[str, Any] | None = None,
) -> str:
    """Write a video whose frames `read_stamps` reads as (`video_id`, frame number), and return its URL.

    Args:
        path: A file or any fsspec URL. Its suffix chooses the container.
        num_frames: Its length.
        video_id: Drawn into every frame, with the frame's number.
        size: (height, width).
        fps: Its rate.
        codec: FFmpeg's name for it. H.264 gets B-frames.
        gop: Frames from one keyframe to the next.
        storage_options: For fsspec.
    """
    check_int("num_frames", num_frames)
    check_int("video_id", video_id, 0)
    if max(video_id, num_frames - 1) >> FIELD_BITS:
        raise UsageError(f"video_id={video_id}, num_frames={num_frames}: keep both below {1 << FIELD_BITS}")
    pictures = (draw_stamp(video_id, number, size) for number in range(num_frames))
    return write_pictures(path, pictures, size, fps, codec, gop, Storage(storage_options))


def write_dataset(
    root: urls.StrPath,
    *,
    classes: int | Sequence[str] = 3,
    videos_per_class: int | Sequence[int] = 4,
    num_frames: int | Sequence[int] = 30,
    suffix: str = ".mp4",
    **video_options: Any,
) -> list[WrittenVideo]:
    """Write class folders. The videos are returned sorted, and `video_id` is the place in that list.

    Args:
        root: A folder or fsspec URL. `memory://name` makes an in-memory source.
        classes: Their number or names.
        videos_per_class: One count, or one for each class.
        num_frames: One length, or several that are used in turn.
        suffix: Chooses the container.
        **video_options: For `write_video`.
    """
    names = [f"class_{n:03d}" for n in range(classes)] if isinstance(classes, int) else list(classes)
    counts = [videos_per_class] * len(names) if isinstance(videos_per_class, int) else videos_per_class
    if len(counts) != len(names):
        raise UsageError(f"videos_per_class={counts!r}: pass one count for each of {len(names)} classes")
    lengths = cycle([num_frames] if isinstance(num_frames, int) else num_frames)
    videos: list[WrittenVideo] = []
    for label, (name, count) in enumerate(sorted(zip(names, counts, strict=True))):
        for _ in range(count):
            video_id, length = len(videos), next(lengths)
            url = urls.join(urls.normalize(root), f"{name}/video_{video_id:06d}{suffix}")
            write_video(url, num_frames=length, video_id=video_id, **video_options)
            videos.append(WrittenVideo(url, name, label, video_id, length))
    return videos


def write_pictures(
    path: urls.StrPath,
    pictures: Iterable[NDArray[np.uint8]],
    size: tuple[int, int],
    fps: float | Fraction,
    codec: str,
    gop: int,
    storage: Storage,
) -> str:
    """Encode RGB pictures, (H, W, 3), to `path`, and return its URL."""
    url = urls.normalize(path)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "video" + Path(url).suffix)
        try:
            with av.open(str(draft), "w", options={"fflags": "+bitexact"}) as container:
                stream = cast(
                    av.VideoStream, container.add_stream(codec, Fraction(fps).limit_denominator(1001))
                )
                context = stream.codec_context
                context.height, context.width = size
                context.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
                context.gop_size, context.thread_count = gop, 1
                context.options = dict(_ENCODER_OPTIONS.get(context.name, {}))
                converter = av.video.reformatter.VideoReformatter()
                for number, picture in enumerate(pictures):
                    frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                    frame = converter.reformat(frame, format=context.pix_fmt, threads=1)
                    frame.pts = number
                    container.mux(stream.encode(frame))
                container.mux(stream.encode(None))
        except (av.FFmpegError, ValueError) as error:
            raise UsageError(
                f"{url}: cannot encode {codec} at size={size}, fps={fps} ({error}); "
                "choose a codec and a suffix that go together, such as h264 and .mp4 or vp9 and .webm"
            ) from None
        storage.write(url, draft)
    return url
