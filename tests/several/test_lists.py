"""Examples that are lists of separate videos."""

import csv
import json

import pytest

import clippipes as cp
from clippipes.testing import check_pipe, write_video
from tests.several.tools import stamps

pytestmark = pytest.mark.filterwarnings("ignore::clippipes.ClipPipesWarning")
IDS = [[0, 1], [], [2], [3, 4, 0], [5, 5]]


@pytest.fixture
def chats(tmp_path):
    for n in range(6):
        write_video(tmp_path / f"v/{n}.mp4", video_id=n, num_frames=30 + n)
    rows = [{"videos": [f"v/{n}.mp4" for n in ids], "text": json.dumps(ids) + "?"} for ids in IDS]
    (tmp_path / "chats.json").write_text(json.dumps(rows))
    return tmp_path / "chats.json"


def clips_of(source, **options):
    clips = cp.list_videos(source, columns={"path": "videos"}).sample_clips(cp.RandomClips(3))
    return clips.batch(2).shard(tail="keep").read_ranges().decode_clips(**options).collate_clips("TCHW")


def ids_of(pipe):
    return [
        ([stamps(clip)[0] for clip in clips], text)
        for batch in pipe
        for clips, text in zip(batch["video"], batch["text"], strict=True)
    ]


def test_a_cell_of_paths_gives_a_list_of_separately_sampled_clips(chats):
    pipe = clips_of(chats)
    assert ids_of(pipe) == [(ids, f"{ids}?") for ids in IDS]
    first, _, last = pipe
    assert first["path"] == [[str(chats.parent / f"v/{n}.mp4") for n in (0, 1)], []]
    for clip, frames in zip(last["video"][0], last["frame_indices"][0], strict=True):
        assert stamps(clip)[1] == frames.tolist()
    assert last["frame_indices"][0][0].tolist() != last["frame_indices"][0][1].tolist()
    check_pipe(lambda: pipe)


def test_lists_in_a_csv_file_are_the_same(chats):
    with (table := chats.with_suffix(".csv")).open("w", newline="") as file:
        rows = json.loads(chats.read_text())
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    assert ids_of(clips_of(table)) == ids_of(clips_of(chats))


def test_a_bad_video_replaces_its_whole_example_with_the_text(chats):
    (chats.parent / "v/4.mp4").write_bytes(b"damaged")
    found = ids_of(pipe := clips_of(chats, on_error="replace"))
    assert len(found) == 5 and all(text == f"{ids}?" and 4 not in ids for ids, text in found)
    assert [failure.path for failure in pipe.failures] == [str(chats.parent / "v/4.mp4")]


def test_a_row_whose_video_has_no_file_is_left_out_whole(chats):
    (chats.parent / "v/4.mp4").unlink()
    videos = cp.list_videos(chats.parent / "v", annotations=chats, columns={"path": "videos"})
    assert [video.extras["text"] for video in videos] == [f"{ids}?" for ids in IDS if 4 not in ids]


def test_a_list_of_columns_makes_lists_even_of_single_paths(chats):
    rows = [{"video": str(chats.parent / "v/0.mp4")}, {"video": None}]
    assert [len(video.parts) for video in cp.list_videos(rows, columns={"path": ["video"]})] == [1, 0]


@pytest.mark.parametrize("suffix", [None, "json", "jsonl"])
def test_a_conversations_items_gain_no_keys_from_one_another(tmp_path, suffix):
    video, text = {"type": "video", "video": "a.mp4"}, {"type": "text", "text": "What?"}
    contents = [[text]] * 1200 + [[video]] * 1200 + [[video, text]]
    source = rows = [
        {"videos": ["/a.mp4"], "messages": [{"role": "user", "content": own}]} for own in contents
    ]
    if suffix:
        source = tmp_path / f"chats.{suffix}"
        source.write_text(json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows)))
    videos = cp.list_videos(source, columns={"path": ["videos"]})
    assert [video.extras["messages"][0]["content"] for video in videos] == contents
