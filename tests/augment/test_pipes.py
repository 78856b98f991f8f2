"""`augment=` in pipes and recipes."""

import ctypes
import os
import sys
import threading
import time

import pytest
import torch

import clippipes as cp
from clippipes import recipes
from clippipes.media import edits
from clippipes.testing import write_lerobot, write_video
from tests.loader.tools import damaged, evaluation, resumed, state_after, summary, train
from tests.several.tools import coordinates, decoded, depths, write_lossless

pytestmark = pytest.mark.filterwarnings("ignore::clippipes.ClipPipesWarning")

EVERYTHING = [
    cp.RandAugment(4, 7),
    cp.ColorJitter(0.4, 0.4, 0.4, 0.1),
    cp.RandomGrayscale(0.2),
    cp.GaussianBlur(5, p=0.5),
    cp.RandomErasing(value="random"),
]
JITTER, HALF, FIRST = cp.ColorJitter(0.9, hue=0.4), cp.ColorJitter((0.5, 0.5)), cp.FrameNumbers([0, 1])


def test_results_are_the_same_for_any_threads_workers_layout_and_resume(dataset):
    pipe = train(dataset, augment=EVERYTHING)
    truth = summary(pipe)
    assert summary(train(dataset, augment=EVERYTHING, threads=3)) == truth
    assert summary(cp.Loader(pipe, num_workers=2)) == truth
    assert summary(resumed(pipe, state_after(pipe, 2))) == truth[2:]
    frames_first = train(dataset, augment=EVERYTHING, layout="TCHW", batch_size=12)[0]["video"]
    assert torch.equal(frames_first.transpose(1, 2), torch.cat([batch["video"] for batch in pipe]))


def test_it_comes_between_the_crop_and_the_transform_and_changes_nothing_else(dataset):
    options = {"spatial": cp.RandomResizedCrop(16, flip=True), "batch_size": 12}
    plain, pipe = train(dataset, **options)[0], train(dataset, augment=HALF, transform=torch.neg, **options)
    assert torch.equal(pipe[0]["video"], -(plain["video"] // 2))
    assert torch.equal(pipe[0]["frame_indices"], plain["frame_indices"])
    assert pipe.stats()["augment_seconds"] > 0


def test_a_clips_frames_share_a_draw_and_clips_views_and_epochs_do_not(tmp_path):
    still = write_lossless(tmp_path / "a.mkv", coordinates((32, 32), 4), "rgb24")
    sampler = cp.SpacedClips(2, clips_per_video=2)
    pipe = cp.list_videos([still] * 2).sample_clips(sampler, as_views=True).decode_clips(augment=EVERYTHING)
    loader = cp.Loader(pipe)
    clips = torch.cat([sample["video"] for _ in range(2) for sample in loader])
    assert torch.equal(clips[:, 0], clips[:, 1])
    assert len(clips.unique(dim=0)) == len(clips) == 8


def test_a_bad_file_stays_black_and_its_stand_in_is_augmented(dataset, tmp_path):
    root, _ = damaged(dataset, tmp_path, [0])
    white = cp.RandomErasing(1, value=255)
    assert not evaluation(root, augment=white)[0]["video"][0].any()
    batch = train(root, augment=cp.ColorJitter((0, 0)), batch_size=12)[0]
    assert batch["failed"].sum() == 1 and not batch["video"].any()


def test_named_views_take_a_dict(dataset):
    clips = cp.list_videos(dataset).sample_clips(FIRST)
    whole = clips.decode_clips()[0]["video"]
    for spatial in (None, {"weak": None, "strong": None}):
        views = clips.decode_clips(spatial, augment={"weak": None, "strong": HALF})[0]["video"]
        assert torch.equal(views["weak"], whole) and torch.equal(views["strong"], whole // 2)
    apart = clips.decode_clips({"a": None, "b": None}, augment=JITTER)[0]["video"]
    together = clips.decode_clips({"a": None, "b": cp.SameCrop("a")}, augment=JITTER)[0]["video"]
    assert not torch.equal(apart["a"], apart["b"]) and torch.equal(together["a"], together["b"])
    for options in ({"spatial": {"a": None}}, {"transform": {"a": abs, "c": abs}}):
        with pytest.raises(cp.UsageError, match="augment names"):
            clips.decode_clips(augment={"b": HALF}, **options)[0]


def test_streams_share_the_draws_of_one_list(tmp_path):
    rows = [dict.fromkeys(["top", "wrist"], write_video(tmp_path / "a.mp4"))]
    [same] = decoded(rows, FIRST, augment=EVERYTHING)
    [apart] = decoded(rows, FIRST, augment={"top": EVERYTHING, "wrist": EVERYTHING})
    assert torch.equal(*same["video"].values()) and not torch.equal(*apart["video"].values())


def test_depths_are_never_recoloured_or_left_behind(tmp_path):
    top = write_lossless(tmp_path / "a.mkv", coordinates((32, 48), 6), "rgb24")
    rows, raw = (
        [{"top": top, "wrist": write_lossless(tmp_path / "b.mkv", depths(), "gray16le")}],
        {"wrist": "raw"},
    )
    [plain] = decoded(rows, FIRST, pixels=raw)
    [sample] = decoded(rows, FIRST, pixels=raw, augment=[cp.RandAugment(geometric=False), *EVERYTHING[1:]])
    assert [torch.equal(sample["video"][name], own) for name, own in plain["video"].items()] == [False, True]
    for cause, options in {
        "recolour 'wrist'": {"pixels": raw, "augment": {"wrist": HALF}},
        "recolour frames": {"pixels": "raw", "augment": HALF},
        "depths and masks cannot follow": {"pixels": raw, "augment": {"top": cp.RandAugment()}},
        "boxes of return_crops cannot": {"return_crops": True, "augment": cp.RandAugment()},
        "SameCrop view": {"spatial": {"top": None, "wrist": cp.SameCrop("top")}, "augment": cp.RandAugment()},
        "transform=": {"augment": [torch.neg]},
    }.items():
        with pytest.raises(cp.UsageError, match=cause):
            decoded(rows, FIRST, **options)


def test_every_video_recipe_takes_it(dataset, tmp_path):
    write_lerobot(tmp_path / "robot", lengths=[4])
    rows = [{"path": path, "text": "a"} for path in sorted(dataset.rglob("*.mp4"))]
    camera = cp.LeRobot(tmp_path / "robot").cameras[0]
    for recipe, source, options in [
        (recipes.kinetics_eval, dataset, {"size": 8}),
        (recipes.captioned_clips, rows, {"size": 8}),
        (recipes.balanced_batches, dataset, {"size": 8, "classes_per_batch": 2, "examples_per_class": 1}),
        (recipes.lerobot, tmp_path / "robot", {"batch_size": 2}),
    ]:
        plain, halved = (recipe(source, augment=own, **options)[0] for own in (None, HALF))
        key = "video" if "video" in plain else camera
        assert plain[key].any() and torch.equal(halved[key], plain[key] // 2)


def test_no_worker_is_forked_while_another_thread_is_in_opencv(monkeypatch):
    entered, left = threading.Event(), threading.Event()
    monkeypatch.setattr(edits, "brightness", lambda clip: (entered.set(), time.sleep(0.2), left.set()))
    thread = threading.Thread(target=edits.apply_edits, args=(None, [("brightness", ())]))
    thread.start()
    assert entered.wait(60)
    seen = cp.Loader(cp.Pipe([0]).map(lambda _: left.is_set()), num_workers=1, multiprocessing_context="fork")
    assert list(seen) == [True]
    thread.join()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_no_worker_is_forked_while_a_joined_thread_frees_its_local_data():
    libc, key = ctypes.CDLL(None), ctypes.c_uint()
    libc.pthread_key_create(ctypes.byref(key), libc.usleep)  # The destructor sleeps, for the key's value.

    def work():
        edits.apply_edits(None, [])
        libc.pthread_setspecific(key, ctypes.c_void_p(500_000))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    if not (child := os.fork()):
        os._exit(0)
    assert not os.path.exists(f"/proc/self/task/{thread.native_id}")
    os.waitpid(child, 0)
