"""Random chains of every stage, over videos of which some are bad, keep every guarantee.

To add a stage, give it an entry in `STAGES`. CLIPPIPES_PIPELINES sets how many chains are tried.
"""

import os
import random
from collections import Counter, namedtuple
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from unittest import mock

import pytest

import clippipes as cp
from clippipes.testing import read_stamps, simulate, write_video
from tests.loader.tools import in_turn

pytestmark = pytest.mark.filterwarnings("ignore:.*(cannot read|replays|left over|throw away|leaves out)")

CLASS_OF = ["cat", "dog"] * 8 + ["dog", "ant"] * 6  # By the number in a video's name and in its pixels.
FIRST, SECOND, MISSING, DAMAGED = range(16), range(16, 28), {2, 19}, {5}
BAD = MISSING | DAMAGED

Sample = namedtuple("Sample", "video label valid failed stamp frame")


@pytest.fixture(scope="module")
def listings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    for number in set(range(len(CLASS_OF))) - BAD:
        write_video(folder / f"{number}.mp4", num_frames=6, video_id=number, size=(32, 32))
    (folder / "5.mp4").write_bytes(b"no video")

    def rows(numbers):  # Every fourth video has two segments.
        spans = [(n, at) for n in numbers for at in ([0, 0.1] if n % 4 == 3 else [0])]
        return [{"path": str(folder / f"{n}.mp4"), "label": CLASS_OF[n], "start": at} for n, at in spans]

    return [cp.list_videos(rows(numbers)) for numbers in (FIRST, SECOND)]


def leaves(item):
    return [leaf for part in item for leaf in leaves(part)] if isinstance(item, list) else [item]


def number_of(item):
    return int(Path(item["path"] if isinstance(item, dict) else item.path).stem)


def samples_of(item):
    """What a user would make of an item, of whatever form."""
    found = []
    for leaf in leaves(item):
        if isinstance(leaf, Sample):
            found.append(leaf)
        elif isinstance(leaf["path"], list):
            rows = [{key: value[n] for key, value in leaf.items()} for n in range(len(leaf["path"]))]
            found += samples_of([row | {"video": row["video"].transpose(0, 1)} for row in rows])
        else:
            flags, stamp = (bool(leaf["valid"]), bool(leaf["failed"])), int(read_stamps(leaf["video"])[0][0])
            found.append(
                Sample(number_of(leaf), int(leaf["label"]), *flags, stamp, int(leaf["frame_indices"][0]))
            )
    return found


class Backwards(cp.Plan):
    def items(self, positions, run):
        return self.parent.items(len(self) - 1 - positions, run)


class FirstPart(cp.Plan):
    def __len__(self):
        return len(self.parent) * 3 // 4

    def items(self, positions, run):
        return self.parent.items(positions, run)


class Parity(cp.Map):
    def setup(self):
        self.declare(classes=["even", "odd"])

    def apply(self, video):
        return replace(video, label=number_of(video) % 2)


@dataclass
class Chain:
    """A pipeline under construction, and what the test knows of it without asking the library."""

    pipe: cp.Pipe
    other: cp.Pipe
    chance: random.Random
    allowed: set = field(default_factory=lambda: set(FIRST))
    done: set = field(default_factory=set)
    on_error: str = "raise"
    tail: str = "drop"

    def has(self, *names):
        return bool(self.done & set(names))

    def keep_own(self):
        """Allow only the videos that the pipe has, where that is the same in every epoch."""
        if not self.has("shuffle", "mix", "weighted", "by class", "by shape", "shard", "decode", "torch"):
            self.allowed &= {number_of(leaf) for item in self.pipe for leaf in leaves(item)}


def combine(chain, join):
    other = chain.other.sample_clips(cp.RandomClips(2)) if chain.has("clips") else chain.other
    chain.allowed |= set(SECOND)
    return join([chain.pipe, other])


def held_out(chain):
    gone = set(chain.chance.sample(sorted(set(range(len(CLASS_OF))) - BAD), 5))
    chain.allowed -= gone
    return chain.pipe.filter(lambda item: number_of(item) not in gone)


def split(chain):
    stratify = chain.chance.choice([None, "label"])
    kept, gone = chain.pipe.split([0.8, 0.2], seed=chain.chance.randrange(9), stratify=stratify)
    chain.allowed -= {number_of(video) for video in gone}
    return kept


def decode(chain):
    chain.on_error = chain.chance.choice(["replace"] * 4 + ["mark", "mark", "skip", "raise"])
    spatial = None if chain.has("by shape") else cp.Resize((32, 32))
    return chain.pipe.decode_clips(spatial, on_error=chain.on_error, threads=1)


def shard(chain):
    chain.tail = chain.chance.choice(["drop", "pad", "pad", "keep"])
    return chain.pipe.shard(tail=chain.tail)


def to_tuples(chain):
    return chain.pipe.map(samples_of if chain.has(*BATCHING) else lambda sample: samples_of(sample)[0])


BATCHING = ("batch", "by class", "bucket", "by shape")
COMBINING = ("concat", "mix", "parity")
STAGES = {  # Each name: the stages that it needs before it, those that it cannot follow, and what it adds.
    "concat": ((), (*BATCHING, *COMBINING, "decode"), lambda c: combine(c, cp.concat)),
    "mix": ((), (*BATCHING, *COMBINING, "decode"), lambda c: combine(c, lambda pipes: cp.mix(pipes, [2, 1]))),
    "parity": ((), (*BATCHING, "decode"), lambda c: c.pipe.then(Parity())),
    "filter": ((), (*BATCHING, "tuples"), held_out),
    "split": ((), (), split),
    "shuffle": ((), (), lambda c: c.pipe.shuffle_epochs(c.chance.randrange(9))),
    "weighted": ((), (), lambda c: c.pipe.sample_weighted(power=0.5)),
    "map": ((), (), lambda c: c.pipe.map(lambda item: item, seed=c.chance.choice([None, 1]))),
    "flat_map": ((), (), lambda c: c.pipe.flat_map(lambda item: [item] * 3, count=3)),
    "backwards": ((), (), lambda c: c.pipe.then(Backwards())),
    "first part": ((), (), lambda c: c.pipe.then(FirstPart())),
    "take": ((), (), lambda c: c.pipe.take(5 if c.has(*BATCHING) else 13)),
    "clips": ((), ("by shape",), lambda c: c.pipe.sample_clips(cp.RandomClips(2))),
    "torch": (("clips",), ("shard",), lambda c: cp.Pipe(c.pipe.shuffle())),
    "batch": (("clips",), BATCHING, lambda c: c.pipe.batch(c.chance.randint(1, 3))),
    "by class": (("clips",), BATCHING, lambda c: c.pipe.batch_by_class(2, 1)),
    "bucket": (("clips",), (*BATCHING, "tuples"), lambda c: c.pipe.bucket_by_class(2, 1)),
    "by shape": ((), ("clips",), lambda c: c.pipe.batch_by_shape([(2, 32, 32)], 2)),
    "shard": (("clips",), (), shard),
    "read": (("clips",), ("decode",), lambda c: c.pipe.read_ranges(concurrency=2)),
    "decode": (("clips",), (), decode),
    "collate": (("decode", "batch"), ("tuples",), lambda c: c.pipe.collate_clips()),
    "tuples": (("decode", "shard"), (), to_tuples),
}


def random_chain(listings, seed):
    """Stages in a random order. One that the library refuses at its place is left out."""
    chain, names = Chain(*listings, random.Random(seed)), []
    chosen = chain.chance.sample(sorted(STAGES), 11)
    for name in [*chosen, "clips", *chosen, *["decode"] * 4, "shard", *chosen]:
        needs, cannot_follow, add = STAGES[name]
        if chain.has(name, *cannot_follow) or not chain.done >= set(needs):
            continue
        before = replace(chain, allowed=set(chain.allowed))
        try:
            chain.pipe = add(chain)
            if not chain.has("clips"):
                chain.pipe.shuffle_epochs()  # Clips are still to come, and need random access.
        except cp.UsageError:
            chain = before
            continue
        names.append(f"{name} after shard" if chain.has("shard") else name)
        chain.done |= {name, *(["clips"] * (name == "by shape")), *(["batch"] * (name in BATCHING))}
        if name in ("take", "first part"):
            chain.keep_own()
    return chain, names


def check_samples(chain, samples):
    for sample in samples:
        name = ["even", "odd"][sample.video % 2] if chain.has("parity") else CLASS_OF[sample.video]
        assert chain.pipe.classes[sample.label] == name
        assert sample.video in chain.allowed
        assert not sample.valid or sample.stamp == sample.video
        assert not sample.failed or sample.valid == (chain.on_error == "replace")


def delivered(chain, items):
    """The samples that count. A stand-in may depend on the rest of its batch, and its label may not."""
    check_samples(chain, samples := samples_of(items))
    return Counter(s.label if s.failed else s for s in samples if s.valid or s.failed)


def run(chain, world_size, state=None, steps=None):
    """The ranks' items in turn, and the state after them."""
    pipe, ranks, states = chain.pipe, [], []
    for rank in range(world_size):
        with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(world_size)):
            loader = cp.Loader(pipe)
            if state:
                loader.load_state_dict(state)
            ranks.append(list(islice(loader, steps)))
            states.append(loader.state_dict())
            if not state and steps is None and (length := length_of(pipe)) is not None:
                assert len(ranks[-1]) <= length if chain.on_error == "skip" else len(ranks[-1]) == length
    assert len({len(items) for items in ranks}) == 1 and states == states[:1] * world_size
    return in_turn(ranks), states[0]


def length_of(pipe):
    try:
        return len(pipe)
    except TypeError:
        return None


def check_chain(chain, names):
    pipe, chance = chain.pipe, chain.chance
    pipe.set_epoch(epoch := chance.randrange(4))
    alone, _ = run(chain, 1)
    whole = delivered(chain, alone)
    assert Counter(samples_of(simulate(lambda: pipe, num_workers=2, epoch=epoch)[0])) == Counter(
        samples_of(alone)
    )
    steps = chance.randrange(max(1, len(alone)))
    assert samples_of(run(chain, 1, run(chain, 1, steps=steps)[1])[0]) == samples_of(alone[steps:])

    first, second = chance.sample([1, 2, 3], 2)
    try:
        together, _ = run(chain, first)
        before, state = run(chain, first, steps=chance.randrange(len(together) // first))
        after, _ = run(chain, second, state)
    except cp.UsageError as error:
        assert "out of step" in str(error) or "too small" in str(error)
        return
    except cp.CheckpointError:
        assert {"take after shard", "flat_map after shard"} & set(names)
        return
    for items in (together, before + after):
        found = delivered(chain, items)
        if "take after shard" not in names and chain.tail != "drop":
            assert found == whole
        elif "take after shard" not in names:
            step = 3 * max(len(samples_of(item)) for item in alone) * (3 if chain.has("flat_map") else 1)
            assert not found - whole and (whole - found).total() < step
    if chain.tail != "drop" and chain.on_error == "replace":
        assert any(sample.valid for sample in samples_of(after[-second:]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLIPPIPES_PIPELINES", 60))))
def test_a_random_pipeline_keeps_every_guarantee(listings, seed):
    chain, names = random_chain(listings, seed)
    print(chain.pipe)
    try:
        check_chain(chain, names)
    except (cp.VideoError, cp.MissingFileError) as error:
        assert chain.on_error == "raise" and any(f"/{number}.mp4" in str(error) for number in BAD)
    except cp.UsageError as error:
        assert "leaves out later" in str(error) and chain.has("take", "first part")
    except cp.DatasetError as error:
        assert "do not pass through a wrapper" in str(error) and chain.has("torch")


def test_the_chains_use_every_stage_and_policy(listings):
    chains = [random_chain(listings, seed)[0] for seed in range(60)]
    assert set().union(*(chain.done for chain in chains)) == set(STAGES)
    assert {chain.on_error for chain in chains} == {"raise", "skip", "replace", "mark"}
