"""Caption and grounding tables: spans, nested fields, and advice that works as it is written."""

import ast
import csv
import io
import json
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clippipes as cp
from clippipes.labels.cells import parsed
from clippipes.testing import read_stamps, write_video
from tests.catalog.trees import tree, write
from tests.jobs.tools import EveryFrame

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")

ROWS = [
    {"video": "a", "timestamp": [[0.1, 0.4], [0.5, 0.9]], "caption": ["It's up.", 'A "kite", red.'], "n": 7},
    {"video": "b", "timestamp": [[0.2, 0.6]], "caption": ["A boat\\raft."], "n": 8},
]
EXAMPLES = [
    ("a", 0.1, 0.4, {"caption": "It's up.", "n": 7}),
    ("a", 0.5, 0.9, {"caption": 'A "kite", red.', "n": 7}),
    ("b", 0.2, 0.6, {"caption": "A boat\\raft.", "n": 8}),
]


def as_csv(rows, spell=str):
    text = io.StringIO()
    cells = [
        [spell(cell) if isinstance(cell, list | dict) else cell for cell in row.values()] for row in rows
    ]
    csv.writer(text).writerows([rows[0], *cells])
    return text.getvalue()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.fixture
def listed(tmp_path):
    root = tree(tmp_path / "videos", "a.mp4", "b.mp4")

    def listed(content, **options):
        file = write(
            tmp_path / "labels.txt", content if isinstance(content, str | bytes) else json.dumps(content)
        )
        return cp.list_videos(root, annotations=file, **options)

    return listed


def found(videos):
    return [(v.path[-5], v.start_seconds, v.end_seconds, v.extras) for v in videos]


def both(**fields):
    return [{"video": name, **fields} for name in "ab"]


def advice_in(error):
    """Each piece of advice, as keyword arguments."""
    pieces = re.findall(r'pass (?:records="([^"]*)")?(?: and )?(?:columns=(\{.*?\}))?\.', str(error.value))
    return [
        ({"records": records} if records else {})
        | ({"columns": ast.literal_eval(columns)} if columns else {})
        for records, columns in pieces
    ]


CLOCKS = [row | {"timestamp": [[f"0:00:0{t}00" for t in pair] for pair in row["timestamp"]]} for row in ROWS]
FORMS = {
    "json": ROWS,
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "wrapped": {"version": 2, "name": "kites", "info": {"year": 1}, "data": ROWS},
    "map": {row["video"]: {k: v for k, v in row.items() if k != "video"} for row in ROWS},
    "map of lists": {
        n: [{"timestamp": [a, b], **rest} for m, a, b, rest in EXAMPLES if m == n] for n in "ab"
    },
    "python in csv": as_csv(ROWS),
    "json in csv": as_csv(ROWS, json.dumps),
    "clocks": as_csv(CLOCKS),
    "tuples": as_csv([row | {"timestamp": [*map(tuple, row["timestamp"])]} for row in ROWS]),
    "numpy": as_csv([row | {"timestamp": str(np.array(row["timestamp"]))} for row in ROWS]),
    "parquet": as_parquet(ROWS),
    "a pair a row": as_csv([{"video": n, "timestamp": [a, b], **rest} for n, a, b, rest in EXAMPLES]),
    "starts and ends": [
        {"video": r["video"], "caption": r["caption"], "n": r["n"]}
        | dict(zip(("start", "end"), zip(*r["timestamp"], strict=True), strict=True))
        for r in ROWS
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_span_is_an_example_with_its_own_caption(listed, form):
    assert found(listed(FORMS[form])) == EXAMPLES


def test_a_caption_comes_with_the_frames_of_its_span(tmp_path):
    for number, name in enumerate("ab"):
        write_video(tmp_path / f"videos/{name}.mp4", video_id=number)
    options = {"annotations": write(tmp_path / "clips.csv", as_csv(CLOCKS)), "spatial": cp.Resize((64, 64))}
    [batch] = cp.recipes.captioned_clips(
        tmp_path / "videos", batch_size=3, sampler=EveryFrame(), uneven="list", **options
    )
    stamps = [read_stamps(clip.transpose(0, 1)) for clip in batch["video"]]
    assert {
        text: (int(ids[0]), frames.tolist())
        for text, (ids, frames) in zip(batch["caption"], stamps, strict=True)
    } == {
        "It's up.": (0, [*range(3, 12)]),
        'A "kite", red.': (0, [*range(15, 27)]),
        "A boat\\raft.": (1, [*range(6, 18)]),
    }


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=4))
def test_a_list_is_read_back_from_either_spelling(value):
    assert parsed(repr(value)) == parsed(json.dumps(value)) == value


@pytest.mark.parametrize(
    "text", ["[Music]", "[1] and [2]", "(2019)", "['a'] or ['b']", "[__import__('os')]", "[[]"]
)
def test_prose_in_brackets_stays_text(text):
    assert parsed(text) == text


def test_lists_of_other_lengths_and_of_a_lone_pair_stay_whole(listed):
    rows = [row | {"size": [4, 3, 2]} for row in ROWS]
    assert [v.extras["size"] for v in listed(as_csv(rows))] == [[4, 3, 2]] * 3
    [video, _] = listed(as_csv(both(timestamp=[1.5, 2], captions=["x", "y"])))
    assert (video.start_seconds, video.extras) == (1.5, {"captions": ["x", "y"]})


def test_lists_within_an_object_are_divided_too(listed):
    rows = [
        {"video": r["video"], "span": r["timestamp"], "label": 0, "about": {"says": r["caption"]}}
        for r in ROWS
    ]
    assert [v.extras["about"]["says"] for v in listed(rows)] == [rest["caption"] for *_, rest in EXAMPLES]


def test_a_segments_own_text_comes_before_its_videos(tmp_path):
    write_video(path := tmp_path / "a.mp4")
    rows = [{"path": path, "caption": "All.", "spans": [[0, 0.5], [0.5, 1]], "sentences": ["Up.", "Down."]}]
    [batch] = cp.recipes.captioned_clips(rows, batch_size=2, size=16)
    assert sorted(batch["caption"]) == ["Down.", "Up."]


def test_a_stray_quote_in_a_transcript_is_text(listed):
    texts = ['"Hello, he said.', 'Goodbye."', '"Ok" is a word.']
    for own in (texts, texts[2:] * 2):
        lines = [f"{'ab'[n % 2]}\t{n}\t9\t{text}" for n, text in enumerate(own)]
        assert [v.extras["text"] for v in listed("\n".join(["video\tstart\tend\ttext", *lines]))] == own


def test_a_held_out_list_of_records_is_numbered_like_the_training_one(tmp_path):
    rows = [{"id": "a.mp4", "label": "cat"}, {"id": "b.mp4", "label": "dog"}]
    source = write(tmp_path / "all.json", json.dumps({"train": rows, "test": rows[1:]}))
    assert [video.label for video in cp.list_videos(source, records="test")] == [1]


def test_captions_that_do_not_fit_their_spans_are_refused(listed):
    with pytest.raises(cp.DatasetError, match=r"entry 3: .* and `says` is not"):
        listed([{"video": "a", "spans": [[0, 1], [1, 2]], "says": ["x", "y"][:n]} for n in (2, 2, 1)])
    with pytest.raises(cp.DatasetError, match=r"line 2: `timestamp` has 2 segment\(s\), and `caption`"):
        listed(as_csv([ROWS[0] | {"caption": ["one", "two", "three"]}, ROWS[1]]))


def test_empty_spans_are_left_out_with_their_captions(listed):
    rows = [*ROWS, {"video": "a", "timestamp": [[3, 1], [1, 2]], "caption": ["x", "y"], "n": 1}]
    with pytest.warns(
        cp.ClipPipesWarning, match=r"(?s)1 row.*empty `timestamp`.*1 empty or reversed.*entry 3"
    ):
        videos = listed([*rows, {"video": "b", "timestamp": [], "caption": [], "n": 2}])
    assert found(videos) == [*EXAMPLES, ("a", 1, 2, {"caption": "y", "n": 1})]


def test_spans_cannot_repeat_a_cell_without_bound(listed):
    with pytest.raises(cp.DatasetError, match="would expand past"):
        listed([{"video": "a", "segments": [[0, 1]] * 20_000, "note": "x" * 100_000}])


def state(video):
    bounds = video.start_seconds, video.end_seconds, video.start_frame, video.end_frame
    return video.labels or video.label, *(bound for bound in bounds if bound is not None)


@pytest.mark.parametrize(
    ("content", "options", "results"),
    [
        (both(timestamps=[[3, 9]], fps=30, num_frames=90), {}, [(-1, 3, 9), (-1, 3.0, 9.0), (-1,)]),
        (both(timestamps=[[3, 9]], duration=2.5), {}, [(-1, 3, 9), (-1, 3.0, 9.0), (-1,)]),
        (both(timestamp=["1:00", "1:05"], url="x"), {}, [(-1,), (-1, 60, 65)]),
        (both(timestamp=[[1, 2], [3, 4]], url="x"), {}, [(-1, 1, 2), (-1,)]),
        (both(start=1, end=2, youtube_id="x"), {}, [(-1,), (-1, 1, 2)]),
        (both(start=5, end=90, duration=3), {}, [(-1, 5, 90), (-1, 5, 90), (-1,)]),
        (both(segments=[[0, 9]], frame_count=90), {}, [(-1, 0, 9), (-1, 0, 9), (-1,)]),
        (both(StartFrame=5, EndFrame=9), {}, [(-1, 5, 9), (-1,)]),
        (both(onset=1.5, offset=2), {}, [(-1, 1.5, 2), (-1,)]),
        (both(span=[1, 2], origin="https://youtube.example.invalid/a"), {}, [(-1,), (-1, 1, 2)]),
        (both(segments=[{"start": 1, "end": 2}]), {}, [(-1, 1, 2), (-1,)]),
        (both(start=None, end=None, segments=[[1, 2]]), {}, [(-1,), (-1, 1, 2), (-1,)]),
        ([{"video": "x.mp4", "clips": [{"video": f"{n}.mp4"} for n in "ab"]}], {"records": "clips"}, [(-1,)]),
        (both(ts=[1.5, 2]), {}, [(-1, 1.5, 2), (-1,)]),
        (both(times=[[4, 4], [0, 0], [1, 2]]), {}, [(-1,)]),
        (both(start=0, end=9, segment=[1, 2]), {}, [(-1, 0, 9), (-1, 1, 2), (-1,)]),
        (both(action=[2, 1, 28]), {}, [(2,), ((2, 1, 28),), (-1,)]),
        (both(labels=[0, 0, 1]), {}, [(-1,)]),
        (both(label="x,y"), {}, [((0, 1),), (-1,)]),
        (both(actions=[[1, 0.5, 2]]), {"columns": {"label": "actions"}}, [(1, 0.5, 2), (-1,)]),
        ("id,label,label_id,url,start,end\na,y,0,u,1,2\nb,x,1,u,1,2", {}, [(1,), (1, 1, 2)]),
        ([{"gloss": "x", "instances": both()}], {}, [(-1,)]),
        ([{"qid": n, "movie": name} for n, name in enumerate("ab")], {}, [(-1,)]),
        ("a.mp4  Gust  3  9  \nb.mp4  Calm  -1  -1", {}, [(1,)]),
        ("1 a.mp4\n0 b.mp4", {}, [(1,)]),
        ("a  0.5 2\nb  0.2 0.9", {}, [(-1, 0.5, 2), (-1,)]),
        ("a\t00.00.01.250\t00.00.04.000\tIt rises.\nb\t00.01.02.500\t00.01.06.750\tIt sinks.", {}, [(-1,)]),
    ],
)
def test_a_doubt_is_refused_and_all_its_advice_works(listed, content, options, results):
    warnings.filterwarnings("ignore", ".*no column is called")
    with pytest.raises(cp.DatasetError, match="The columns, with a sample of each") as error:
        listed(content, **options)
    assert [state(listed(content, **options | advice)[0]) for advice in advice_in(error)] == results


@pytest.mark.parametrize(
    "content",
    ["a 0.1 0.5##it rises.", "a.mp4::1\nb.mp4::0", '[["a", "b"]]', "a a kite rises\nb a boat drifts by"],
)
def test_an_unknown_format_is_pointed_to_a_list_of_dicts(listed, content):
    with pytest.raises(cp.DatasetError, match="a list of dicts") as error:
        listed(content)
    assert not advice_in(error)


@pytest.mark.parametrize("text", ["1 x/a.mp4\n0 x/b.mp4", "a 0.5 2.5\nb 1.5 2.5"])
def test_a_source_whose_paths_hold_other_columns_is_refused(tmp_path, text):
    with pytest.raises(cp.DatasetError, match="there is no video"):
        cp.list_videos(write(tmp_path / "list.txt", text))
    tree(tmp_path, "1 x/a.mp4", "a 0.5")
    assert len(cp.list_videos(tmp_path / "list.txt", columns={"label": None})) == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (both(timestamps=[[0.5, 2]], fps=30, num_frames=90, duration=1.99, text="x"), (-1, 0.5, 2)),
        (both(labels=[2, 5]), ((2, 5),)),
        (both(label=0, start=60, finish=62, duration=2, fps=30), (0, 60, 62)),
        (
            [{"video": "a", "label": 0, "span": ["n/a", 2]}, {"video": "b", "label": 0, "span": [1, 2]}],
            (0, 2),
        ),
        ([{"video": "a", "tag": [2, 5]}, {"video": "b", "tag": [1]}], ((2, 5),)),
        (both(label=1, timestamp=1700000000, times=[0.5, 2]), (1,)),
        ({n: {"url": "x", "annotations": [{"segment": [1, 2], "label": 3}]} for n in "ab"}, (3, 1, 2)),
        ([{"videos": [f"{name}.mp4"], "label": 4} for name in "ab"], (4,)),
    ],
)
def test_what_has_one_meaning_needs_no_argument(listed, content, expected):
    assert state(listed(content)[0]) == expected


@pytest.mark.parametrize("save", [json.dumps, as_csv, as_parquet])
def test_a_dotted_name_serves_any_role(listed, save):
    rows = [
        {"meta": {"file": name, "part": part, "at": [4, 9]}, "action": [n, 1, 2], "a.b": 5}
        for n, (name, part) in enumerate([("a", "train"), ("b", "val")])
    ]
    columns = {"path": "meta.file", "label": "action.0", "split": "meta.part", "frame_span": "meta.at"}
    [video] = listed(save(rows), columns=columns, split="val")
    assert (video.path[-5], video.label, video.start_frame, video.end_frame) == ("b", 1, 4, 9)
    assert listed(save(rows), columns={"path": "meta.file", "label": "a.b"})[0].label == 5
    with pytest.raises(cp.UsageError, match=r"meta\.nothing.*cannot apply"):
        listed(save(rows), columns={"path": "meta.nothing"})


def test_records_chooses_among_lists_and_reaches_nested_ones(listed):
    clips = [{"id": 9, "label": 2, "parts": [{"span": [1, 2]}, {"span": [3, 4]}]}]
    content = {"videos": [{"id": n, "label": 0, "clips": clips} for n in "ab"], "texts": both(label=1)}
    with pytest.raises(cp.DatasetError, match=r'records="videos".*records="texts"'):
        listed(content)
    assert [v.label for v in listed(content, records="texts")] == [1, 1]
    videos = listed(content, records="videos.clips.parts")
    assert [(v.path[-5], *state(v)) for v in videos] == [(n, 2, t, t + 1) for n in "ab" for t in (1, 3)]
    assert videos[0].extras == {"clips.id": 9, "parent.label": 0}
    assert len(listed(as_parquet(content["videos"]), records="clips.parts")) == 4
    with pytest.raises(cp.UsageError, match="no records under `clip`"):
        listed(content, records="videos.clip")


@pytest.mark.parametrize("save", [json.dumps, as_csv])
def test_a_caption_is_never_a_dict(tmp_path, save):
    write_video(tmp_path / "a.mp4")
    rows = [{"path": "a.mp4", "captions": [{"idx": "1", "content": "A kite."}], "about": {"long": "Red."}}]
    source = write(tmp_path / "rows.txt", save(rows))
    with pytest.raises(cp.DatasetError, match=r'caption="captions\.0\.content"'):
        cp.recipes.captioned_clips(source)
    with pytest.raises(cp.DatasetError, match="not text"):
        cp.recipes.captioned_clips(source, caption="about")
    for caption, text in {
        "captions.0.content": "A kite.",
        "captions.content": "A kite.",
        "about.long": "Red.",
    }.items():
        [batch] = cp.recipes.captioned_clips(source, caption=caption, batch_size=1, size=16)
        assert batch["caption"] == [text]


def test_texts_and_lists_of_them_may_share_a_column(tmp_path):
    rows = [
        {"path": "a.mp4", "caption": text}
        for text in ("[1]", "Up.", "Down.", "Left.", "Right.", "In.", ["x", "y"], [], [None, "x"])
    ]
    assert [v.extras["caption"] for v in cp.list_videos(rows, columns={"label": None})] == [
        r["caption"] for r in rows
    ]


def test_a_list_with_no_labels_takes_the_class_folders(tmp_path):
    root = tree(tmp_path / "v", "calm/1.mp4", "gust/1.mp4", "wave/2.")
    with pytest.warns(cp.ClipPipesWarning, match="1 of 3 videos have no row"):
        videos = cp.list_videos(root, annotations=write(tmp_path / "list.txt", "wave/2.\ngust/1.mp4"))
    assert ([v.label for v in videos], videos.classes) == ([2, 1], ["calm", "gust", "wave"])
