"""Augmentation against torchvision's: the pixels, the draws, and CPU time on one thread."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import product

import numpy as np
import torch

import clippipes as cp
from benchmarks import footage
from benchmarks.cases import PEERS, count_clips, plan, training
from benchmarks.contenders import augment_of
from benchmarks.race import race, remote
from clippipes.media.edits import apply_edits
from clippipes.sampling.augment import draw_edits
from tests.augment.torchvision_cases import cases, edited, their_answers

OURS = {
    "RandAugment": [cp.RandAugment(4, 7)],
    "ColorJitter": [cp.ColorJitter(0.4, 0.4, 0.4, 0.1)],
    "RandAugment and erasing": [cp.RandAugment(4, 7), cp.RandomErasing(0.25)],
}
ORDERS = ("", ", planar")
"""torchvision is timed with channels last, as a decoder gives them, and after a copy to planes."""


def clips():
    return [
        cp.read_frames(path, range(0, 64, 4))[..., :224, :224].contiguous() for path in footage.kinetics()
    ]


def differences():
    """The largest, in levels, for each edit that has one."""
    largest = Counter()
    for clip in (clip.numpy() for clip in clips()):
        for (edit, _), theirs in zip(cases(224, 224).values(), their_answers(clip).values(), strict=True):
            largest |= Counter({edit.name: int(np.abs(edited(clip, edit).astype(int) - theirs).max())})
    return dict(largest)


def draws(count=4000):
    """The quartiles of an erased box's top, left, height and width, ours and then torchvision's."""
    from torchvision.transforms import v2

    ours = [draw_edits([cp.RandomErasing(1)], 120, 200, seed) for seed in range(count)]
    theirs = [v2.RandomErasing(1).make_params([torch.empty(3, 120, 200)]) for _ in range(count)]
    boxes = (
        [edits[0].arguments[0] for edits in ours if edits],
        [[box[key] for key in "ijhw"] for box in theirs if box["v"] is not None],
    )
    return [np.quantile(own, [0.25, 0.5, 0.75], axis=0).T.tolist() for own in boxes]


def alone(name, rounds=200):
    torch.set_num_threads(1), torch.manual_seed(0)
    seconds, sources = Counter(), clips()
    for number in range(rounds):
        clip = sources[number % len(sources)]
        planes = clip.transpose(0, 1).contiguous().numpy()
        work = {
            "ours": lambda: apply_edits(planes, draw_edits(OURS[name], 224, 224, number)),  # noqa: B023
            "planar": partial(augment_of(name), clip),
            "channels last": partial(augment_of(name), clip.contiguous(memory_format=torch.channels_last)),
        }
        for side, call in work.items():
            began = time.process_time()
            call()
            seconds[side] += time.process_time() - began
    ours, theirs = seconds.pop("ours"), min(seconds.values())
    return {"ms": 1000 * ours / rounds, "torchvision's ms": 1000 * theirs / rounds, "ratio": theirs / ours}


def in_a_pipeline(name="RandAugment and erasing"):
    case = training(footage.prepared("256p", 128), 16, 4)
    videos = plan(case)
    with ExitStack() as stack:
        ours, peer = (stack.enter_context(remote(library)) for library in ("clippipes", "TorchCodec"))
        ours.call("use_clippipes", "clippipes", case, {"threads": 1, "augment": OURS[name]}, {})
        ours.call("epoch", "clippipes")
        passes = {}
        for settings, order in product(PEERS["TorchCodec"], ORDERS):
            theirs, title = case | {"augment": name + order}, f"{settings}{order}"
            peer.call("use_peer", title, "TorchCodec", settings, "one thread", theirs, videos)
            passes[title] = peer.timed("epoch", title)[1]
        entries = {"clippipes": (ours, count_clips(videos))}
        entries |= dict.fromkeys(sorted(passes, key=passes.get)[:2], (peer, count_clips(videos)))
        own, *others = race(entries, case, 5).values()
    return {"ms": own["cpu_ms"], "ratio": min(other["cpu_ratio"] for other in others)}


def run():
    found = {"largest differences": differences(), "erased boxes": draws()}
    return found | {name: alone(name) for name in list(OURS)[:2]} | {"with decoding": in_a_pipeline()}
