"""`concat` and `mix`."""

import pickle
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import clippipes as cp
from clippipes import recipes
from clippipes.testing import check_pipe, local_s3, read_stamps, simulate, write_video
from tests.loader.tools import evaluation, in_turn, resumed, shown, state_after, summary, train
from tests.released.cases import STORED

# A video's stamp is its place here.
CLASS_OF = ["cat"] * 3 + ["dog"] * 3 + ["dog"] * 2 + ["ant"] * 2


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    for number, name in enumerate(CLASS_OF):
        write_video(root / "ab"[number >= 6] / name / f"{number}.mp4", video_id=number)
    rows = [f"b/{CLASS_OF[n]}/{n}.mp4,{CLASS_OF[n]},camera {n}\n" for n in range(6, 10)]
    (root / "b.csv").write_text("path,label,camera\n" + "".join(rows))
    return root / "a", root / "b.csv"


@pytest.fixture
def both(roots):
    return [cp.list_videos(root) for root in roots]


def assert_truthful(pipe):
    batches = list(pipe)
    for batch in batches:
        stamps = shown(batch)
        assert batch["video_index"].tolist() == stamps
        assert [pipe.classes[label] for label in batch["label"]] == [CLASS_OF[n] for n in stamps]
        assert batch["dataset_index"].tolist() == [int(n >= 6) for n in stamps]
        assert batch["camera"] == [f"camera {n}" if n >= 6 else None for n in stamps]
    return batches


STEPS = [
    lambda pipe: pipe.sample_clips(cp.RandomClips(2)),
    lambda pipe: pipe.read_ranges().decode_clips(),
    lambda pipe: pipe.batch(2),
    lambda pipe: pipe.collate_clips(),
]


@pytest.mark.parametrize("combine", [cp.concat, cp.mix])
@pytest.mark.parametrize("place", range(5))
def test_classes_merge_by_name_wherever_pipes_are_combined(both, combine, place):
    for step in STEPS[:place]:
        both = [step(pipe) for pipe in both]
    pipe = combine(both)
    for step in STEPS[place:]:
        pipe = step(pipe)
    assert pipe.classes == ["cat", "dog", "ant"]
    assert sorted(n for batch in assert_truthful(pipe) for n in shown(batch)) == list(range(10))


@pytest.mark.parametrize("combine", [cp.concat, cp.mix])
def test_a_combination_feeds_every_recipe(both, combine):
    videos, whole = combine(both), {"num_frames": 2, "spatial": cp.Resize((16, 16))}
    assert_truthful(train(videos))
    check_pipe(lambda: train(videos))
    balanced = recipes.balanced_batches(
        videos, classes_per_batch=3, examples_per_class=2, num_batches=4, **whole
    )
    assert all(set(Counter(b["label"].tolist()).values()) == {2} for b in assert_truthful(balanced))
    accuracy = cp.Accuracy(val := evaluation(videos, batch_size=3))
    for batch in val:
        accuracy.update(torch.eye(3)[[videos.classes.index(CLASS_OF[n]) for n in shown(batch)]], batch)
    assert (accuracy.compute().video_top1, accuracy.compute().videos) == (1, 10)


def test_each_dataset_keeps_its_own_server_and_index(s3, roots, tmp_path):
    with local_s3() as other:
        first, second = s3.upload(roots[0], "videos"), other.upload(roots[1].with_suffix(""), "videos")
        cp.build_index(
            second, tmp_path / "index.parquet", storage_options=other.storage_options, num_workers=0
        )
        pipes = [
            cp.list_videos(first, storage_options=s3.storage_options),
            cp.list_videos(second, storage_options=other.storage_options, index=tmp_path / "index.parquet"),
        ]
        s3.reset(), other.reset()
        pipe = train(cp.concat(pipes), batch_size=5)
        found = [n for batch in cp.Loader(pipe, num_workers=2) for n in shown(batch)]
        assert (sorted(found), s3.requests, other.requests) == (list(range(10)), 6, 4)
        saved = pickle.dumps(list(pipes[1]))
        assert b"not-a-real-secret" not in saved
        assert len(list(train(cp.Pipe(pickle.loads(saved))))) == 2


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize("combine", [cp.concat, cp.mix])
def test_a_stand_in_has_the_class_and_if_it_can_the_dataset(both, roots, combine):
    dog = next(video.path for video in both[1])
    for extra, wanted in (([], {3, 4, 5}), ([(dog, "dog")], {6})):
        broken = cp.list_videos([(roots[0] / "missing.mp4", "dog"), *extra])
        pipe = train(combine([both[0], broken]), batch_size=1)
        [batch] = (batch for batch in pipe if batch["failed"])
        assert shown(batch)[0] in wanted and pipe.classes[batch["label"]] == "dog"
        assert [Path(failure.path).name for failure in pipe.failures] == ["missing.mp4"]


def test_single_labels_join_a_multi_label_dataset(both, roots):
    several = cp.list_videos([(next(iter(both[0])).path, ["dog", "ball"])])
    clips = [pipe.sample_clips(cp.RandomClips(2)) for pipe in (both[1], several)]
    for pipe in (cp.concat(clips).decode_clips(), cp.concat([part.decode_clips() for part in clips])):
        [batch] = pipe.batch(5).collate_clips()
        assert pipe.classes == ["ant", "dog", "ball"]
        assert batch["label"].tolist() == [[0, 1, 0]] * 2 + [[1, 0, 0]] * 2 + [[0, 1, 1]]


def test_digits_and_records_combine():
    digits = cp.list_digits(STORED / "digits")
    [batch] = recipes.qmnist_digits(cp.concat([digits, digits.take(2)]), shuffle=False)
    assert (
        batch["index"].tolist() == list(range(20)) and batch["dataset_index"].tolist() == [0] * 18 + [1] * 2
    )
    assert batch["image"][18:].equal(batch["image"][:2])
    records = cp.concat([cp.list_tfrecords(STORED / f"records/{name}.tfrecord") for name in ("cow", "ant")])
    parsed = list(records.parse_records(bytes.decode))
    assert [records.classes[row["label"]] for row in parsed] == [row["data"][:3] for row in parsed]


def test_classes_that_differ_only_in_spelling_are_refused(both):
    pipes = [both[0], cp.list_videos([("a.mp4", "Cat")])]
    with pytest.raises(cp.UsageError, match="'cat', 'Cat', which differ only in spelling"):
        cp.concat(pipes)
    assert cp.concat(pipes, labels="shared").classes == ["cat", "dog", "Cat"]


@pytest.mark.parametrize("combine", [cp.concat, cp.mix])
def test_classes_that_are_only_numbers_need_labels(both, combine):
    pipes = [cp.list_videos([(f"{name}{n}.mp4", n) for n in range(2)]) for name in "ab"]
    for joining in (
        lambda: combine(pipes),
        lambda: combine([cp.concat([both[0], pipes[0]]), pipes[1].shuffle_epochs()]),
        lambda: cp.Pipe(pipes[0].concat(pipes[1])),
        lambda: list(DataLoader(pipes[0] + pipes[1], batch_size=None)),
        lambda: cp.Pipe([*pipes[0], *pipes[1]]),
    ):
        with pytest.raises(cp.UsageError, match=r"only numbers.*labels='shared'"):
            joining()
    for labels, names in (("shared", ["0", "1", "0", "1"]), ("separate", ["0/0", "0/1", "1/0", "1/1"])):
        pipe = combine(pipes, labels=labels)
        assert [pipe.classes[v.label] for v in sorted(pipe, key=lambda v: v.path)] == names
    assert combine(pipes[0].split([1, 1])).classes == ["0", "1"]


@dataclass
class Example:
    y: int


class Labels(cp.Plan):
    def items(self, positions, run):
        return ({"label": s["label"], "next": s["label"]} for s in self.parent.items(positions, run))


class WithItself(cp.Plan):
    def items(self, positions, run):
        return ((item, item) for item in self.parent.items(positions, run))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("reshape", "label_of"),
    [
        (lambda pipe: pipe.map(lambda s: {"x": s["video"], "y": s["label"]}), lambda item: item["y"]),
        (lambda pipe: pipe.map(lambda s: (s["video"], s["label"])), lambda item: item[1]),
        (lambda pipe: pipe.map(lambda s: (s["label"], s["clip_index"])).map(list), lambda item: item[0]),
        (lambda pipe: pipe.map(lambda s: Example(s["label"])), lambda item: item.y),
        (lambda pipe: pipe.map(lambda s: {"label": s["label"] + 0}), lambda item: item["label"]),
        (lambda pipe: pipe.flat_map(lambda s: [[s["label"]]], count=1), lambda item: item[0]),
        (lambda pipe: pipe.then(WithItself()), lambda item: item[1]["label"]),
        (lambda pipe: pipe.then(Labels()), lambda item: item["next"]),
    ],
)
def test_a_label_is_renumbered_wherever_a_map_puts_it(both, reshape, label_of, batched):
    pipes = [pipe.sample_clips(cp.RandomClips(2)).decode_clips() for pipe in both]
    pipes = [reshape(pipe.batch(1).collate_clips() if batched else pipe) for pipe in pipes]
    for pipe in (cp.concat(pipes), cp.concat([pipes[1].take(0), cp.concat(pipes)])):
        assert [pipe.classes[label_of(item)] for item in pipe] == CLASS_OF
        assert {type(label_of(item)) for item in pipe} == {torch.Tensor if batched else int}


@pytest.mark.parametrize(
    "reshape",
    [
        lambda s: (s["video"], s["frame_indices"]),
        lambda s: (s["video"], s["clip_index"]),
        lambda s: {"y": torch.eye(2)[s["label"]]},
        lambda s: (s, int(s["label"])),
        lambda s: s | {"labels": torch.tensor(s["label"])},
        lambda s: {"label": [int(s["label"] == n) for n in range(2)]},
        lambda s: {"label": float(s["label"])},
        lambda s: s | {"each_frame": torch.full((8,), s["label"])},
        lambda s: s | {"answer": 0.9 * torch.eye(7)[s["label"]] + 0.1 / 7},
        lambda s: s | {"label": 0.9 * torch.eye(7)[s["label"]] + 0.1 / 7},
        lambda s: s | {"kept": torch.tensor(s["label"] if s["video_index"] != 1 else -100)},
        lambda s: {"y": torch.eye(7)[s["label"]]},
        lambda s: s | {"gt": torch.tensor(s["label"])},
        lambda s: s | {"answer": {"row": torch.eye(2)[s["label"]]}},
        lambda s: (s["video"], s["label"], int(s["label"])),
        lambda s: {"label": torch.eye(2, dtype=torch.int64)[s["label"]]},
    ],
)
def test_numbers_that_may_hide_a_label_are_refused_unless_no_label_changes(both, reshape):
    def mapped(pipes):
        return cp.concat([p.sample_clips(cp.FrameNumbers([1, 0])).decode_clips().map(reshape) for p in pipes])

    with pytest.raises(cp.UsageError, match=r"cannot all be found.*same classes="):
        mapped(both)[6]
    assert len(list(mapped([both[1], both[1]]))) == 8


@pytest.mark.parametrize("tag", [0, 1, torch.tensor([1.0, 0.0]), torch.ones(2, dtype=torch.bool)])
def test_a_number_that_equals_some_labels_by_chance_is_left_alone(both, tag):
    pipe = cp.concat(
        [p.sample_clips(cp.FrameNumbers([0])).decode_clips().map(lambda s: s | {"domain": tag}) for p in both]
    )
    assert [pipe.classes[item["label"]] for item in pipe] == CLASS_OF
    assert all(item["domain"] is tag for item in pipe)
    tagged = [p.filter(lambda v: v.label == 1).map(lambda v: {"label": v.label, "domain": tag}) for p in both]
    assert len(list(cp.Pipe(tagged[0].shard().concat(tagged[1].shard())))) == sum(map(len, tagged))


def test_the_shuffled_labels_of_mixup_are_refused(both):
    pipes = [p.sample_clips(cp.FrameNumbers([0])).batch(4).decode_clips().collate_clips() for p in both]
    with pytest.raises(cp.UsageError, match=r"'other'.* is a converted copy"):
        list(cp.concat([p.map(lambda b: b | {"other": b["label"].roll(1)}) for p in pipes]))


def test_what_cannot_be_a_label_is_left_alone(both):
    pipes = [pipe.sample_clips(cp.FrameNumbers([1, 0, 1])).decode_clips() for pipe in both]
    pipe = cp.concat([p.map(lambda s: (s["video"], s["frame_indices"], [1] * 99, s["valid"])) for p in pipes])
    assert (pipe[9][1].tolist(), *pipe[9][2:]) == ([1, 0, 1], [1] * 99, True)


def test_other_keys_beside_a_label_are_left_alone(both):
    others = {"domain_label": 1, "crop": {"x": 3, "y": 1}, "labels": [1, 1, 0]}
    pipes = [pipe.map(lambda video: {"label": torch.full((2,), video.label), **others}) for pipe in both]
    item = cp.concat(pipes)[9]
    assert item.pop("label").tolist() == [2, 2] and item == others


def test_torchs_join_of_other_classes_is_refused(both):
    a, b = both
    for joined in (DataLoader(a.shuffle().concat(b), batch_size=None), a.concat(b), a.mux(b), a + b):
        with pytest.raises(cp.UsageError, match="labels clash"):
            list(joined)


def test_a_column_with_a_label_of_its_own_is_left_alone(both):
    rows = [{"path": both[1][0].path, "label": "ant", "box": {"label": 0}}]
    pipe = cp.concat(
        [p.sample_clips(cp.RandomClips(2)).decode_clips() for p in (both[0], cp.list_videos(rows))]
    )
    assert (pipe[6]["label"], pipe[6]["box"]) == (2, {"label": 0})


def test_the_pairs_of_a_dataset_with_classes_are_renumbered():
    datasets = [TensorDataset(torch.arange(2) + first, torch.arange(2)) for first in (0, 2)]
    datasets[0].classes, datasets[1].classes = ["cat", "dog"], ["run", "cat"]
    assert [(int(x), int(y)) for x, y in cp.concat(datasets)] == [(0, 0), (1, 1), (2, 2), (3, 0)]
    with pytest.raises(cp.DatasetError, match="a label of 1 has no name"):
        list(cp.concat([datasets[0], [("x", 1)]]))


@pytest.mark.parametrize("seed", range(15))
def test_a_mix_has_exact_shares_and_finishes_a_source_before_repeating_it(seed):
    chance = random.Random(seed)
    sizes, weights = zip(*((chance.randint(1, 30), chance.randint(1, 5)) for _ in range(3)), strict=True)
    pipes = [cp.Pipe([f"{source}:{n}" for n in range(size)]) for source, size in enumerate(sizes)]
    pipe, drawn = cp.mix(pipes, weights, num_samples=7 * sum(weights), seed=seed), [[], [], []]
    for epoch in range(6):
        pipe.set_epoch(epoch)
        for item in pipe:
            drawn[int(item[0])].append(item)
        assert [len(items) for items in drawn] == [7 * weight * (epoch + 1) for weight in weights]
    for items, size in zip(drawn, sizes, strict=True):
        laps = [items[at : at + size] for at in range(0, len(items), size)]
        assert all(len(set(lap)) == len(lap) for lap in laps)


@pytest.mark.parametrize("place", range(3))
def test_a_repeated_video_gives_a_new_clip(tmp_path, place):
    pipes = [cp.list_videos([write_video(tmp_path / "long.mp4", num_frames=200)])]
    for step in STEPS[:place]:
        pipes = [step(pipes[0])]
    pipe = cp.mix(pipes, num_samples=4)
    for step in STEPS[place:2]:
        pipe = step(pipe)
    starts = [int(read_stamps(s["video"])[1][0]) for e in (0, 1) for s in simulate(lambda: pipe, epoch=e)[0]]
    assert len(set(starts)) >= 7 and len(set(starts[:4])) == 4


def test_a_mix_resumes_on_other_ranks_and_refuses_other_weights(both):
    def ranks(count, weights=(1, 3)):
        return [train(cp.mix(both, weights, num_samples=16), rank=r, world_size=count) for r in range(count)]

    state = state_after(ranks(2)[0], 1)
    assert in_turn(summary(resumed(pipe, state)) for pipe in ranks(3)) == in_turn(map(summary, ranks(2)))[2:]
    with pytest.raises(cp.CheckpointError, match="mix had counts"):
        resumed(ranks(2, (1, 1))[0], state)


def test_balancing_a_mix_follows_each_epochs_draws(both):
    mixed = cp.mix(both, num_samples=8, weights=[1, 1])
    for epoch in range(3):
        mixed.set_epoch(epoch)
        batches = list(mixed.batch_by_class(2, 2, key="dataset_index"))
        assert sorted(v.index for batch in batches for v in batch) == sorted(v.index for v in mixed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda pipe: cp.concat(pipe), "a list of pipes"),
        (lambda pipe: cp.concat([]), "a list of pipes"),
        (lambda pipe: cp.concat([pipe, pipe.shard()]), "pipe 1 is sharded already"),
        (lambda pipe: cp.concat([pipe, pipe.batch(2)]), "batch all of them or none"),
        (lambda pipe: cp.mix([pipe, iter(pipe)]), "pipe 1 needs random access"),
        (lambda pipe: cp.mix([pipe, pipe], weights=[1]), "for each of the 2 pipes"),
        (lambda pipe: cp.mix([pipe], weights=[float("nan")]), "weights="),
        (lambda pipe: cp.mix([pipe, pipe.take(0)], weights=[1, 1]), "pipe 1 is empty"),
        (lambda pipe: cp.concat([pipe], labels="both"), "labels='both'"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(cp.ClipPipesError, match=message):
        make(cp.Pipe(range(4)))
