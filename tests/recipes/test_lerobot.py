"""`recipes.lerobot` and `cp.LeRobot`, on datasets whose pixels and values say which step they are."""

import io
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import clippipes as cp
from clippipes.media.video import engine
from clippipes.testing import check_pipe, read_stamps, write_lerobot, write_video
from clippipes.testing.stamps import draw_stamp
from tests.several.tools import write_lossless

TOP, WRIST = CAMERAS = "observation.images.top", "observation.images.wrist"
LENGTHS = (12, 9, 10, 11)
STEPS = [(episode, frame) for episode, length in enumerate(LENGTHS) for frame in range(length)]
DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return {v: Path(write_lerobot(tmp_path_factory.mktemp("robot"), version=v)) for v in ("v2.1", "v3.0")}


@pytest.fixture
def v3(written, tmp_path):
    return shutil.copytree(written["v3.0"], tmp_path / "v3")


@pytest.fixture(params=["v2.1", "v3.0"])
def root(written, request):
    return written[request.param]


def whole(source, **options):
    [batch] = cp.recipes.lerobot(
        source, **{"batch_size": 1000, "tail": "keep", "on_error": "raise"} | options
    )
    return batch


def steps_of(batch, cameras=CAMERAS):
    """Each sample's (episode, frame), once its values and all its cameras are seen to agree."""
    steps = torch.stack([batch["episode_index"], batch["frame_index"]], 1)
    assert torch.equal(batch["observation.state"], steps.float())
    assert batch["task"] == [("pick up the cube", "open the drawer")[n % 2] for n in steps[:, 0]]
    for camera in cameras:
        ids, frames = read_stamps(batch[camera])
        assert torch.equal(torch.stack([ids - 1000 * CAMERAS.index(camera), frames], 1), steps)
    return list(map(tuple, steps.tolist()))


def change_info(root, change):
    change(info := json.loads((root / "meta/info.json").read_text()))
    (root / "meta/info.json").write_text(json.dumps(info))


def change_column(path, name, change):
    table = pq.read_table(path)
    values = pa.array(change(table[name].to_numpy()))
    pq.write_table(table.set_column(table.column_names.index(name), name, values), path)


def test_every_step_comes_once_with_lerobots_keys_and_types(root):
    batch = whole(root)
    assert sorted(steps := steps_of(batch)) == STEPS != steps
    kinds = {key: (value.dtype, value.shape[1:]) for key, value in batch.items() if key != "task"}
    assert kinds == {
        **dict.fromkeys(CAMERAS, (torch.uint8, (3, 48, 64))),
        **dict.fromkeys(("observation.state", "action"), (torch.float32, (2,))),
        "timestamp": (torch.float32, ()),
        **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), (torch.int64, ())),
        **dict.fromkeys(("valid", "failed"), (torch.bool, ())),
    }


def test_offsets_are_clamped_to_the_episode_and_marked(root):
    offsets = {TOP: [-2, 0], WRIST: [1], "action": [0, 1, 5]}
    deltas = {key: [n / 30 for n in own] for key, own in offsets.items()}
    batch = whole(root, delta_timestamps=deltas, shuffle=False, drop_last_steps=2)
    assert steps_of(batch, ()) == [(e, f) for e, f in STEPS if f < LENGTHS[e] - 2]
    found = {TOP: read_stamps(batch[TOP])[1], WRIST: read_stamps(batch[WRIST])[1][:, None]}
    for key, frames in (found | {"action": batch["action"][..., 1].long() - 1}).items():
        wanted = batch["frame_index"][:, None] + torch.tensor(offsets[key])
        last = torch.tensor(LENGTHS)[batch["episode_index"], None] - 1
        assert torch.equal(frames, wanted.clamp(min=0).minimum(last))
        assert torch.equal(batch[f"{key}_is_pad"], (wanted < 0) | (wanted > last))


def test_episodes_cameras_and_size_can_be_chosen(root):
    batch = whole(root, episodes=[3, 1], cameras=[WRIST], size=24)
    assert sorted(steps_of(batch, [WRIST])) == [step for step in STEPS if step[0] in (1, 3)]
    assert TOP not in batch and batch[WRIST].shape[1:] == (3, 24, 32)
    assert sorted(steps_of(whole(root, cameras=[]), ())) == STEPS


def test_statistics_are_those_of_all_the_steps(root, tmp_path):
    other = cp.LeRobot(write_lerobot(tmp_path, lengths=[30], cameras=[]))
    both = STEPS + [(0, frame) for frame in range(30)]
    dataset = cp.LeRobot(root)
    for stats, steps in (dataset.stats, STEPS), (cp.LeRobot.merged_stats([dataset, other]), both):
        for name in ("min", "max", "mean", "std"):
            assert np.allclose(stats["observation.state"][name], getattr(np, name)(steps, 0))
        assert stats["action"]["count"].tolist() == [len(steps)]


def test_splits_take_whole_episodes(v3):
    train, test = cp.LeRobot(v3).split([0.75, 0.25], seed=1)
    assert sorted(train.episodes + test.episodes) == [0, 1, 2, 3] and len(test.episodes) == 1
    assert {episode for episode, _ in steps_of(whole(test))} == set(test.episodes)
    with pytest.raises(cp.UsageError, match="has no episode"):
        whole(train, episodes=test.episodes)
    first, second = (
        {int(s.extras["episode_index"]) for s in part} for part in train.steps().split([0.6, 0.4])
    )
    assert first and second and not first & second

    change_info(v3, lambda info: info.update(splits={"train": "0:3", "test": "3:4"}))
    with pytest.raises(cp.DatasetError, match="pass one as split="):
        whole(v3)
    assert [cp.LeRobot(v3, split=name).episodes for name in ("test", "all")] == [[3], [0, 1, 2, 3]]


def test_datasets_mix(written, tmp_path):
    sources = [written["v3.0"], write_lerobot(tmp_path, lengths=[6], version="v2.1", cameras=[TOP], fps=10)]
    with pytest.raises(cp.UsageError, match=rf"pass cameras=\['{TOP}'\]"):
        whole(sources)
    for weights, counts in (None, [42, 6]), ([1, 3], [12, 36]):
        batch = whole(sources, cameras=[TOP], weights=weights, delta_timestamps={"action": [0.1]})
        assert batch["dataset_index"].bincount().tolist() == counts and len(steps_of(batch, [TOP])) == 48
        ahead = batch["action"][:, 0, 1] - 1 - batch["frame_index"]
        assert (ahead == 3 - 2 * batch["dataset_index"])[~batch["action_is_pad"][:, 0]].all()


def test_it_keeps_every_guarantee(written):
    deltas = {"action": [0, 0.1]}
    options = {"batch_size": 3, "episodes": [1, 2], "spatial": cp.RandomCrop(16), "delta_timestamps": deltas}
    check_pipe(lambda: cp.recipes.lerobot(written["v3.0"], **options))


def test_a_checkpoint_of_other_episodes_is_refused(v3):
    loaders = [cp.Loader(cp.recipes.lerobot(v3, batch_size=3, episodes=own)) for own in ([0, 1], [2, 3])]
    with pytest.raises(cp.CheckpointError):
        loaders[1].load_state_dict(loaders[0].state_dict())


def test_from_a_bucket_planning_opens_no_video(v3, s3):
    s3.upload(v3, "robot")
    s3.reset()
    pipe = cp.recipes.lerobot(f"{s3.bucket}/robot", batch_size=7, storage_options=s3.storage_options)
    assert len(pipe) == 6 and not any(".mp4" in str(request) for request in s3.log)
    assert sorted(step for batch in cp.Loader(pipe, num_workers=2) for step in steps_of(batch)) == STEPS


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize("fault", ["missing", "short"])
def test_a_bad_camera_replaces_its_episodes_steps_whole(written, tmp_path, fault):
    root = shutil.copytree(written["v2.1"], tmp_path / "copy")
    (bad := root / f"videos/chunk-000/{WRIST}/episode_000001.mp4").unlink()
    if fault == "short":
        write_video(bad, num_frames=8, size=(48, 64))
    batch = whole(root, on_error="replace", episodes=[0, 1, 2])
    assert {episode for episode, _ in steps_of(batch)} == {0, 2} and batch["failed"].sum() == 9
    assert len(batch["index"][batch["failed"]].unique()) > 4
    with pytest.raises(cp.ClipPipesError, match="episode_000001"):
        whole(root)


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize(("size", "shape"), [(None, (48, 64)), (24, (24, 32))])
def test_a_batch_of_only_bad_steps_has_the_cameras_size(v3, size, shape):
    (v3 / f"videos/{WRIST}/chunk-000/file-001.mp4").unlink()
    batch = whole(v3, episodes=[3], on_error="mark", size=size)
    assert batch[TOP].shape == (11, 3, *shape) and not batch["valid"].any()


def test_views_keep_their_axis(v3):
    batch = whole(v3, spatial=cp.ThreeCrop(32), delta_timestamps={TOP: torch.arange(2) / 30})
    assert (batch[TOP].shape[1:], batch[WRIST].shape[1:]) == ((3, 2, 3, 32, 32), (3, 3, 32, 32))


def test_datasets_whose_joints_have_another_order_do_not_mix(v3, tmp_path):
    other = shutil.copytree(v3, tmp_path / "other")
    change_info(v3, lambda info: info["features"]["action"].update(names=["lift", "turn"]))
    change_info(other, lambda info: info["features"]["action"].update(names=["turn", "lift"]))
    with pytest.raises(cp.UsageError, match="another order"):
        whole([v3, other])


def test_a_feature_called_valid_is_kept_and_one_with_a_gap_is_refused(v3):
    change_info(v3, lambda info: info["features"].update(valid={"dtype": "bool", "shape": [1]}))
    for path, last in zip(sorted(v3.glob("data/*/*")), (False, None), strict=True):
        table = pq.read_table(path)
        pq.write_table(table.append_column("valid", pa.array([False] * (len(table) - 1) + [last])), path)
    batch = whole(v3, episodes=[0])
    assert batch["valid"].all() and not batch["extra_valid"].any()
    with pytest.raises(cp.DatasetError, match="`valid` has empty"):
        whole(v3)


def test_deep_grey_that_is_not_marked_as_depth_needs_pixels(v3, tmp_path):
    change_info(with_depth(v3), lambda info: info["features"][WRIST].pop("info"))
    for use in (whole, lambda source: cp.prepare(source, tmp_path / "out", num_workers=0)):
        with pytest.raises(cp.UsageError, match="pass pixels='raw'"):
            use(v3)
    cp.prepare(v3, tmp_path / "out", num_workers=0, pixels={WRIST: "raw"})
    assert whole(tmp_path / "out", pixels={WRIST: "raw"})[WRIST][0, 0, 0, :3].tolist() == [0, 65, 130]


def test_rounded_times_cannot_move_a_frame(v3, monkeypatch):
    monkeypatch.setattr(engine, "_LONG_BYTES", 0)  # So that the tables are mapped, as long files' are.
    for key, error in zip(CAMERAS, (0.01, -0.01), strict=True):
        for part in ("from", "to"):
            change_column(v3 / EPISODES, f"videos/{key}/{part}_timestamp", lambda t, e=error: t + e)
    change_column(v3 / DATA, "timestamp", lambda seconds: seconds + np.float32(0.002))
    assert sorted(steps_of(whole(v3))) == STEPS


@pytest.mark.parametrize(
    ("file", "column", "change", "message"),
    [
        (EPISODES, "dataset_from_index", lambda n: n + (n > 0), "are not the steps of episode"),
        (EPISODES, f"videos/{TOP}/to_timestamp", lambda t: t - 1 / 30, "frames for an episode of"),
        (DATA, "timestamp", lambda t: t * 2, "not 1 / fps apart"),
        (DATA, "task_index", lambda n: n + 5, "has no text"),
    ],
)
def test_metadata_that_contradicts_the_files_is_an_error(v3, file, column, change, message):
    change_column(v3 / file, column, change)
    with pytest.raises(cp.ClipPipesError, match=message):
        whole(v3)


@pytest.mark.parametrize("template", ["../{file_index}.mp4", "/etc/{file_index}", "{video_key.upper}"])
def test_a_template_names_nothing_outside_the_dataset(v3, template):
    change_info(v3, lambda info: info.update(video_path=template))
    with pytest.raises(cp.DatasetError, match="not a path within the dataset"):
        cp.LeRobot(v3)


@pytest.mark.parametrize("deltas", [{"action": [0.05]}, {"action": []}, {"actions": [0]}])
def test_wrong_offsets_are_refused(v3, deltas):
    with pytest.raises(cp.UsageError, match="delta_timestamps"):
        whole(v3, delta_timestamps=deltas)


def with_images(root, size=(48, 64)):
    """The top camera as a column of PNGs, in row groups that do not end with the episodes."""

    def cell(episode, frame):
        Image.fromarray(draw_stamp(episode, frame, size)).save(png := io.BytesIO(), "PNG", compress_level=0)
        return {"bytes": png.getvalue(), "path": f"{frame}.png"}

    for path in root.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        cells = map(cell, table["episode_index"].to_pylist(), table["frame_index"].to_pylist())
        pq.write_table(table.append_column(TOP, pa.array(list(cells))), path, row_group_size=8)
    change_info(root, lambda info: info["features"][TOP].update(dtype="image", shape=[*size, 3]))
    return root


@pytest.mark.parametrize("size", [(48, 64), (240, 320)], ids=["in memory", "mapped"])
def test_images_in_the_data_are_a_camera(v3, size):
    assert sorted(steps_of(whole(with_images(v3, size)))) == STEPS
    assert whole(v3, delta_timestamps={TOP: [0]})[TOP].shape == (42, 1, 3, *size)


def with_depth(root):
    """The wrist camera's columns have the codes 0, 65, ... 4095."""
    codes = np.tile(np.arange(64, dtype=np.uint16) * 65, (48, 1))
    for path in root.glob(f"videos/{WRIST}/*/*.mp4"):
        options = {"x265-params": "lossless=1:log-level=none"}
        write_lossless(path, [codes] * cp.probe(path).num_frames, "gray12le", "libx265", options)
    scale = {"video.depth_min": 0.5, "video.depth_max": 7.5, "video.shift": 0.5, "video.use_log": True}
    change_info(root, lambda info: info["features"][WRIST].update(info={"is_depth_map": True, **scale}))
    return root


def test_depth_comes_in_millimetres(v3):
    depth = whole(with_depth(v3), transform=torch.zeros_like)[WRIST]
    assert depth.dtype == torch.float32 and depth.shape == (42, 1, 48, 64)
    assert depth[7, 0, 5, [0, 21, 42, 63]].tolist() == [500, 1500, 3500, 7500]


@pytest.mark.parametrize("kind", [None, with_images, with_depth])
def test_a_prepared_dataset_has_the_same_steps(v3, tmp_path, kind):
    source, out = kind(v3) if kind else v3, tmp_path / "out"
    reports = [cp.prepare(source, out, short_side=24, num_workers=0, rank=n, world_size=2) for n in (0, 1)]
    assert [report.complete for report in reports] == [False, True]
    assert not cp.prepare(source, out, short_side=24, num_workers=0).written
    batch = whole(out)
    assert steps_of(batch, CAMERAS[: 1 + (kind is not with_depth)]) == steps_of(whole(source), ())
    assert cp.LeRobot(out).features[TOP]["shape"] == [24, 32, 3] and batch[TOP].shape[2:] == (24, 32)
    if kind is with_depth:
        assert torch.equal(batch[WRIST], whole(source)[WRIST][..., 1::2, 1::2])


@pytest.mark.filterwarnings("ignore:cannot read")
def test_prepare_reports_a_bad_video_and_refuses_a_changed_source(v3, tmp_path):
    (bad := v3 / f"videos/{WRIST}/chunk-000/file-001.mp4").write_bytes(b"damaged")
    report = cp.prepare(v3, out := tmp_path / "out", num_workers=0)
    assert report.complete and list(report.unreadable) == [str(bad.relative_to(v3))]
    assert whole(out, on_error="mark")["failed"].sum() == 11
    write_lerobot(v3, lengths=[5, 5, 5, 5])
    with pytest.raises(cp.UsageError, match="the source has changed"):
        cp.prepare(v3, out)
    with pytest.raises(cp.UsageError, match="keeps its layout"):
        cp.prepare(v3, tmp_path / "other", fps=10)


@pytest.mark.parametrize("name", ["v21", "v30_depth"])
def test_lerobots_own_files_give_the_frames_of_a_plain_decode(shared_data, name):
    root = shared_data / "lerobot" / name
    frames = []
    for path in sorted(path for path in root.rglob("*.mp4") if WRIST in str(path)):
        with av.open(path) as video:
            frames += [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    actions = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*"))))["action"].to_pylist()
    batch = whole(root)
    assert np.array_equal(batch[WRIST].permute(0, 2, 3, 1), np.stack(frames)[batch["index"]])
    assert batch["action"].tolist() == [actions[n] for n in batch["index"]]
    if name == "v30_depth":  # As LeRobot 0.7.1 gives.
        assert batch["observation.images.depth"][batch["index"] == 1][0, 0, 0, :5].tolist() == [
            510,
            521,
            531,
            543,
            554,
        ]
