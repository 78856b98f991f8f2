"""Whole pipelines that deliver the same collated batches. Each library runs in its own process.

A peer is a function that reads some frames of a file at a size, as (T, C, H, W), and a way to run it in
parallel. Peers keep whatever memory order is cheapest for them.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import torch
from torch.utils.data import DataLoader

CORES = len(os.sched_getaffinity(0))

_torch_threads = {}
_epochs = {}
"""For each set-up, a function that gives an epoch's batches."""


def resized(frames, size):
    """torch's uint8 kernel, which is its fastest, and needs channels last."""
    return torch.nn.functional.interpolate(frames, size, mode="bilinear", antialias=True)


def torchcodec(video, clips, size, threads, *, seek_mode, own_resize):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    transforms = [Resize(size)] if own_resize else None
    decoder = VideoDecoder(
        video["path"], seek_mode=seek_mode, num_ffmpeg_threads=threads, transforms=transforms
    )
    found = (decoder.get_frames_at(frames).data for frames in clips)
    return [frames if own_resize else resized(frames, size) for frames in found]


def decord(video, clips, size, threads, *, own_resize):
    from decord import VideoReader, bridge

    bridge.set_bridge("torch")
    scale = {"height": size[0], "width": size[1]} if own_resize else {}
    reader = VideoReader(video["path"], num_threads=threads, **scale)
    found = (reader.get_batch(frames).permute(0, 3, 1, 2) for frames in clips)
    return [frames if own_resize else resized(frames, size) for frames in found]


def spdl(video, clips, size, threads, *, by_index):
    from spdl import io

    # Two filters, so that it too scales in YUV.
    scale = f"scale={size[1]}:{size[0]}:flags=bilinear,format=yuv420p,scale=flags=bilinear,format=rgb24"
    config = io.decode_config(decoder_options={"threads": str(threads)})
    found, half = [], 0.5 / video["fps"]
    for frames in clips:
        if by_index:
            decoded = io.sample_decode_video(
                io.demux_video(video["path"]), frames, decode_config=config, filter_desc=scale
            )
        else:
            times = [frame / video["fps"] for frame in frames]
            packets = io.demux_video(video["path"], timestamp=(times[0], times[-1] + half))
            # FFmpeg refuses a sum of more than about a hundred terms, unless it is grouped.
            terms = [f"eq(round(t*{video['fps']}),{frame})" for frame in frames]
            select = "+".join(f"({'+'.join(terms[at : at + 16])})" for at in range(0, len(terms), 16))
            decoded = io.decode_packets(packets, f"select='{select}',{scale}", config, num_frames=len(frames))
        found.append(io.to_torch(io.convert_frames(decoded)).permute(0, 3, 1, 2))
    return found


def pytorchvideo(video, clips, size, threads, *, decoder):
    from pytorchvideo.data.encoded_video import EncodedVideo

    if decoder == "decord":
        from decord import bridge

        bridge.set_bridge("torch")  # pytorchvideo sets it only for the thread that imports it.
    opened, found = EncodedVideo.from_path(video["path"], decode_audio=False, decoder=decoder), []
    for frames in clips:
        start, end = max(0, frames[0] - 0.5) / video["fps"], (frames[-1] + 0.5) / video["fps"]
        clip = opened.get_clip(start, end)["video"].permute(1, 2, 3, 0)[
            [frame - frames[0] for frame in frames]
        ]
        found.append(resized(clip.to(torch.uint8).permute(0, 3, 1, 2), size))
    opened.close()
    return found


@cache
def augment_of(name):
    from torchvision.transforms import v2

    rand_augment = v2.RandAugment(4, 7, interpolation=v2.InterpolationMode.BILINEAR)
    transform = {
        "RandAugment": rand_augment,
        "ColorJitter": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        "RandAugment and erasing": v2.Compose([rand_augment, v2.RandomErasing(0.25)]),
    }[name.removesuffix(", planar")]
    return (lambda frames: transform(frames.contiguous())) if name.endswith("planar") else transform


def _sample(read, case, threads, video):
    """One video's views, (V, T, H, W, C)."""
    clips = video["clips"]
    if len(clips) > 1 and not case.get("clip_by_clip"):
        distinct = sorted({frame for frames in clips for frame in frames})
        [decoded] = read(video, [distinct], case["resize"], threads)
        found = [decoded.permute(0, 2, 3, 1)[[distinct.index(frame) for frame in frames]] for frames in clips]
    else:
        found = [frames.permute(0, 2, 3, 1) for frames in read(video, clips, case["resize"], threads)]
    if "augment" in case:
        return [
            augment_of(case["augment"])(frames.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) for frames in found
        ]
    return [frames[:, :, left : left + case["size"]] for frames in found for left in case["lefts"]]


def _collate(samples):
    views = [view for sample in samples for view in sample]
    return torch.utils.data.default_collate(views).unflatten(0, (len(samples), -1)).movedim(-1, 2)


class _Samples:
    def __init__(self, load, videos):
        self.load, self.videos = load, videos

    def __len__(self):
        return len(self.videos)

    def __getitem__(self, number):
        return self.load(self.videos[number])


def _on_threads(load, videos, batch_size):
    with ThreadPoolExecutor(CORES) as pool:
        waiting = deque()
        for first in range(0, len(videos), batch_size):
            waiting.append([pool.submit(load, video) for video in videos[first : first + batch_size]])
            if len(waiting) > 1:
                yield _collate([sample.result() for sample in waiting.popleft()])
        yield _collate([sample.result() for sample in waiting.popleft()])


def use_peer(name, library, settings, parallel, case, videos):
    _torch_threads[name] = CORES if parallel == "codec threads" else 1
    load = partial(_sample, partial(globals()[library.lower()], **settings), case, _torch_threads[name])
    load(videos[0])  # SPDL aborts if two threads make its first call at once.
    if parallel == "threads":
        _epochs[name] = partial(_on_threads, load, videos, case["batch_size"])
    else:
        workers = CORES if parallel == "workers" else 0
        options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _collate}
        _epochs[name] = DataLoader(_Samples(load, videos), case["batch_size"], **options).__iter__


def build_pipe(case, **options):
    import clippipes as cp

    shape = {"batch_size": case["batch_size"], "num_frames": case["num_frames"], "stride": case["stride"]}
    if case.get("clip_by_clip"):
        clips = cp.list_videos(case["root"]).sample_clips(cp.SpacedClips(16, stride=4, clips_per_video=10))
        return (
            clips.batch(1).shard().read_ranges().decode_clips(cp.ThreeCrop(224, resize=224)).collate_clips()
        )
    if "sampler" in case:
        shape = {"batch_size": case["batch_size"], "sampler": case["sampler"]}
    if len(case["lefts"]) > 1:
        return cp.recipes.kinetics_eval(case["root"], size=case["size"], **shape, **options)
    options.setdefault("spatial", case.get("spatial") or cp.Resize(case["resize"]))
    return cp.recipes.kinetics_train(case["root"], **shape, **options)


def use_clippipes(name, case, options, loader_options):
    import clippipes as cp

    loader = cp.Loader(
        build_pipe(case, **options), persistent_workers=True, **{"num_workers": 0} | loader_options
    )

    def batches():
        loader.set_epoch(0)
        return (batch["video"] for batch in loader)

    _epochs[name], _torch_threads[name] = batches, options.get("threads", CORES)


def use_floor(name, case, videos, threads=CORES):
    """Only the decoder calls that the frames need, on packets that are already in memory."""
    from clippipes.media.video.decoder import new_decoder
    from clippipes.media.video.packets import numbered, read_packets
    from clippipes.media.video.read import open_source

    plans = []
    for video in videos:
        file = open_source(video["path"], None)
        plans.append((file.table.format, runs := []))
        for run in file.table.runs(sorted({frame for frames in video["clips"] for frame in frames})):
            wanted = set(file.table.frame_packet[run.frames].tolist())
            runs.append(list(numbered(read_packets(file.reader, file.table, run), file.table, run, wanted)))

    def decode(plan):
        decoder = new_decoder(plan[0])
        for packets in plan[1]:
            for packet in packets:
                decoder.decode(packet)
            decoder.decode(None)
            decoder.flush_buffers()

    def batches():
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(decode, plans))

    _epochs[name] = batches


def first_batch(name):
    """As (clips, C, T, H, W)."""
    return next(iter(_epochs[name]())).flatten(0, -5).contiguous().numpy()


def epoch(name):
    torch.set_num_threads(_torch_threads.get(name, CORES))
    for _ in _epochs[name]():
        pass
