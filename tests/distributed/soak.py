"""Real ranks train from S3 through every kind of trouble. benchmarks/soak.py runs it for ten minutes."""

import os
import random
import signal
import tempfile
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

import clippipes as cp
from clippipes.testing import read_stamps, write_dataset, write_video
from tests.distributed.launch import run_ranks

VIDEOS, CLASSES = 24, 3
FAULTS = ("500", "503", "reset", "short", "stall", "trickle", "page", "throttle", "expired")


def soak(s3, seed, *, legs=None, seconds=None, longest_outage=1.0):
    """Returns counts. A leg is one launch of the ranks, which ends with a killed worker or a plain stop."""
    chance, counts, done = random.Random(seed), Counter(), threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        videos = write_dataset(folder, classes=CLASSES, videos_per_class=VIDEOS // CLASSES)
        root = s3.upload(folder, "train")
        trouble = threading.Thread(target=_trouble, args=(s3, seed, videos, longest_outage, counts, done))
        options = s3.storage_options | {"timeout_seconds": 0.5, "retry_seconds": 120}
        state, samples, deadline = None, [], time.monotonic() + (seconds or 0)
        listing = cp.list_videos(
            root, storage_options=options, cache=Path(folder, "cache") if seed % 2 else None
        )
        trouble.start()
        try:
            while counts["legs"] < (legs or 0) or time.monotonic() < deadline:
                world_size, kills = (2, 3, 2, 1)[counts["legs"] % 4], counts["legs"] % 2 == 0
                ranks = run_ranks(world_size, _leg, listing, state, chance.randint(3, 12), kills)
                state = ranks[0][0]
                assert all(other == state for other, _ in ranks)
                samples += [sample for _, delivered in ranks for sample in delivered]
                counts.update({"legs": 1, "killed workers": int(kills)})
        finally:
            done.set()
            trouble.join()
    counts["requests"] = s3.requests
    counts.update(f"{request.fault} faults" for request in s3.log if request.fault)
    return dict(counts) | _audit(samples, state)


def _trouble(s3, seed, videos, longest_outage, counts, done):
    chance = random.Random(seed)
    s3.stall_seconds = 3
    while not done.is_set():
        s3.fail_fraction(0.1, FAULTS, seed=chance.randrange(1 << 30))
        video = chance.choice(videos)  # The same stamp, in a file of another length and layout.
        write_video(
            video.url, video_id=video.video_id, num_frames=chance.randint(10, 60), gop=chance.randint(3, 20)
        )
        s3.upload(video.url, f"train/{video.class_name}/{Path(video.url).name}")
        counts["replaced files"] += 1
        if not done.wait(0.5) and chance.random() < 0.1 / longest_outage**0.5:
            s3.fail_fraction(1, [chance.choice(("503", "reset", "page"))])
            counts["outages"] += 1
            done.wait(chance.uniform(0, longest_outage))


def _leg(rank, listing, state, steps, kills):
    """The state after the last step that every rank took, and this rank's samples up to it."""
    warnings.simplefilter("ignore")
    clip = {"num_frames": 3, "stride": 2, "spatial": cp.Resize((32, 32)), "layout": "TCHW"}
    pipe = cp.recipes.kinetics_train(listing, batch_size=2, tail="pad", on_error="raise", **clip)
    loader, weight, delivered = cp.Loader(pipe, num_workers=1), torch.zeros(1), []
    if state:
        loader.load_state_dict(state)
    batches = ((loader.epoch, batch) for _ in range(1 << 30) for batch in loader)
    for step in range(1 << 30 if kills else steps):
        try:
            epoch, batch = next(batches)
        except cp.ClipPipesError as error:
            assert "SIGKILL" in str(error), error
            batch = None
        dist.all_reduce(lost := torch.tensor([float(batch is None)]))
        if lost:
            break
        dist.all_reduce(weight := weight + batch["video"].float().mean())
        ids, frames = read_stamps(batch["video"])
        told = batch["video_index"], batch["label"], batch["frame_indices"], batch["valid"]
        rows = zip(ids.tolist(), frames.tolist(), *(part.tolist() for part in told), strict=True)
        delivered += [(epoch, *row) for *row, valid in rows if valid]
        state = loader.state_dict()
        for worker in psutil.Process().children() if kills and not rank and step >= steps else ():
            os.kill(worker.pid, signal.SIGKILL)
    batches.close()
    return state, delivered


def _audit(samples, state):
    wrong = sum(
        set(ids) != {index} or label != index * CLASSES // VIDEOS or stamped != frames
        for _, ids, stamped, index, label, frames in samples
    )
    uses = Counter((epoch, index) for epoch, _, _, index, _, _ in samples)
    due = state["epoch"] * VIDEOS + min(state["position"], VIDEOS)
    repeated = uses.total() - len(uses)
    return {
        "samples": len(samples),
        "epochs": state["epoch"],
        "wrong": wrong,
        "lost": due - len(uses),
        "repeated": repeated,
    }
