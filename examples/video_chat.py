"""Conversations about any number of videos, handed to a transformers processor with the right timestamps.

python examples/video_chat.py [CHATS.json [MODEL]]    # Rows of `messages` and `videos`, and a Qwen-VL model.

transformers' video processors need torchvision. With no MODEL, this prints what one would be given.
"""

import sys
from functools import partial
from itertools import chain

from transformers import AutoProcessor
from transformers.video_utils import VideoMetadata

import clippipes as cp
from clippipes.testing import write_video

VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"
"""What Qwen-VL's prompts have in the place of `<video>`."""


def generated():
    first, second = (write_video(f"memory://chat/{fps}.mp4", fps=fps, num_frames=60) for fps in (30, 20))
    questions = {"<video><video>Which is longer?": [first, second], "Hello.": [], "<video>Count.": [second]}
    return [
        {"messages": [{"role": "user", "content": text}], "videos": videos}
        for text, videos in questions.items()
    ]


def video_arguments(batch):
    """The frames are chosen already, so the processor is told which they are, and not to choose again."""
    facts = (chain(*batch[key]) for key in ("source_frames", "source_fps", "frame_indices"))
    metadata = [
        VideoMetadata(total_num_frames=int(total), fps=float(fps), frames_indices=frames.tolist())
        for total, fps, frames in zip(*facts, strict=True)
    ]
    videos = {"videos": list(chain(*batch["video"])), "video_metadata": metadata, "do_sample_frames": False}
    return videos if metadata else {}


def without_nulls(value):
    """Parquet gives each item of a chat the keys of all, and a template takes any `video` key for a video."""
    if isinstance(value, dict):
        return {key: without_nulls(own) for key, own in value.items() if own is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def processed(processor, batch):
    prompts = [
        processor.apply_chat_template(without_nulls(chat), tokenize=False) for chat in batch["messages"]
    ]
    texts = [prompt.replace("<video>", VIDEO) for prompt in prompts]
    return dict(processor(text=texts, **video_arguments(batch), padding=True, return_tensors="pt"))


def batches(source):
    return (
        cp.list_videos(source, columns={"path": ["videos"], "label": None})
        .shuffle_epochs()
        .sample_clips(cp.FramesAtRate(2, max_frames=64, min_frames=2, multiple_of=2))
        .batch(2)
        .shard(tail="keep")
        .read_ranges()
        .decode_clips(cp.Resize(max_pixels=128 * 128, multiple_of=32), on_error="replace", return_info=True)
        .collate_clips("TCHW")
    )


def main(source=None, model=None):
    pipe = batches(source or generated())
    if model:
        for inputs in cp.Loader(pipe.map(partial(processed, AutoProcessor.from_pretrained(model)))):
            print({key: tuple(values.shape) for key, values in inputs.items()})
    else:
        for arguments in cp.Loader(pipe.map(video_arguments)):
            print("seconds:", [video.timestamps for video in arguments.get("video_metadata", ())])


if __name__ == "__main__":
    main(*sys.argv[1:])
