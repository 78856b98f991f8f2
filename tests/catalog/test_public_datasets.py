import json
import warnings

import pytest

from clippipes.errors import ClipPipesWarning, DatasetError, UsageError
from tests.catalog.trees import column, load, pairs, tree, write, write_tar

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")

KINETICS = """label,youtube_id,time_start,time_end,split,is_cc
hurling (sport),-a_b_1,7,17,val,0
hurling a ball,c_000001,1200,1210,val,1
"""


@pytest.mark.parametrize(
    "names",
    [
        ["-a_b_1_000007_000017.mp4", "c_000001_001200_001210.mp4"],
        ["hurling_sport/-a_b_1.mp4", "hurling_a_ball/c_000001.mkv"],
    ],
)
def test_kinetics_matches_by_id_and_never_seeks(tmp_path, names):
    write(tmp_path / "annotations/train.csv", "")
    table, root = write(tmp_path / "annotations/val.csv", KINETICS), tree(tmp_path / "v", *names)
    for options in ({"annotations": table}, {"annotations": table.parent, "split": "validation"}):
        catalog = load(root, **options)
        assert pairs(catalog) == [(names[0], 0), (names[1], 1)]
        assert catalog.classes == ["hurling (sport)", "hurling a ball"]
        assert [video.start_seconds for video in catalog.videos([0, 1])] == [None, None]
        assert catalog.column("time_start").to_pylist() == [7, 1200]


def test_kinetics_finds_videos_in_tars_and_counts_the_rest(tmp_path):
    write_tar(
        tmp_path / "v/part_0.tar", {"./-a_b_1_000007_000017.mp4": b"x", "./-a_b_1_000008_000018.mp4": b"y"}
    )
    with pytest.warns(ClipPipesWarning, match=r"(?s)1 of 2 rows have no video.*1 of 2 videos have no row"):
        catalog = load(tmp_path / "v", annotations=write(tmp_path / "val.csv", KINETICS))
    assert pairs(catalog) == [("part_0.tar/-a_b_1_000007_000017.mp4", 0)]


def test_kinetics_without_labels_and_with_two_clips_of_one_id(tmp_path):
    root, text = tree(tmp_path / "v", "x.mp4"), "youtube_id,time_start,time_end,split\nx,0,10,test\n"
    assert pairs(load(root, annotations=write(tmp_path / "t.csv", text))) == [("x.mp4", -1)]
    with pytest.raises(UsageError, match="pass it as annotations="):
        load(tmp_path / "t.csv")
    with pytest.raises(DatasetError, match=r"line 3: x\.mp4 could belong to this row or to"):
        load(root, annotations=write(tmp_path / "t.csv", text + "x,50,60,test\n"))


def test_kinetics_times_make_no_segment_in_a_table_with_paths(tmp_path):
    for text in (
        "path,label,start,end\nx_000007_000017.mp4,0,7,17",
        "path,label,youtube_id,time_start,time_end\nx.mp4,0,x,7,17",
    ):
        assert load(write(tmp_path / "t.csv", text)).videos([0])[0].start_seconds is None


def ucf(name, group):
    return f"{name}/v_{name}_g0{group}_c01.avi"


@pytest.fixture
def ucf101(tmp_path):
    lists = tmp_path / "lists/ucfTrainTestlist"
    write(lists / "classInd.txt", "1 Hammering\r\n2 HammerThrow\r\n")
    for fold in (1, 2):
        write(
            lists / f"trainlist0{fold}.txt", f"{ucf('Hammering', fold)} 1\r\n{ucf('HammerThrow', fold)} 2\r\n"
        )
        write(
            lists / f"testlist0{fold}.txt",
            f"{ucf('HammerThrow', 3 - fold)}\r\n{ucf('Hammering', 3 - fold)}\r\n",
        )
    return tree(
        tmp_path / "v", *(ucf(name, g) for name in ("Hammering", "HammerThrow") for g in (1, 2))
    ), lists


def test_ucf101_counts_from_zero_and_labels_tests_by_folder(ucf101):
    root, lists = ucf101
    assert pairs(load(root, annotations=lists, split="train")) == [
        (ucf("Hammering", 1), 0),
        (ucf("HammerThrow", 1), 1),
    ]
    test = load(root, annotations=lists.parent, split="test", fold=2)
    assert pairs(test) == [(ucf("HammerThrow", 1), 1), (ucf("Hammering", 1), 0)]
    assert test.classes == ["Hammering", "HammerThrow"]
    assert column(load(root, annotations=lists, split="train", classes=test.classes[::-1]), "label") == [1, 0]


def test_one_ucf101_list_is_known_by_its_content(ucf101, tmp_path):
    root, lists = ucf101
    warnings.filterwarnings("ignore", "2 of 4 videos have no row")
    text = (lists / "trainlist01.txt").read_text()
    assert column(load(root, annotations=write(tmp_path / "mine.txt", text)), "label") == [0, 1]
    from_zero = text.replace(" 2", " 0")
    assert column(load(root, annotations=write(tmp_path / "mine.txt", from_zero)), "label") == [1, 0]
    with pytest.raises(DatasetError, match=r"line 2: HammerThrow is class 2 in classInd\.txt, not 7"):
        load(root, annotations=write(lists / "trainlist01.txt", text.replace(" 2", " 7")))


@pytest.mark.parametrize("options", [{}, {"split": "val"}, {"split": "train", "fold": 3}])
def test_ucf101_needs_a_split_and_fold_that_exist(ucf101, options):
    with pytest.raises(UsageError, match="pass one of"):
        load(ucf101[0], annotations=ucf101[1], **options)


def test_hmdb51_flags_are_splits(tmp_path):
    root = tree(tmp_path / "v", "brush_hair/#1.avi", "brush_hair/[b].avi", "brush_hair/c.avi", "wave/c.avi")
    for fold, flags in ((1, "1202"), (2, "2011")):
        write(
            tmp_path / f"s/brush_hair_test_split{fold}.txt",
            "#1.avi {} \n[b].avi {} \nc.avi {} \n".format(*flags),
        )
        write(tmp_path / f"s/wave_test_split{fold}.txt", f"c.avi {flags[3]} \n")
    lists = tmp_path / "s"
    assert pairs(load(root, annotations=lists, split="test")) == [
        ("brush_hair/[b].avi", 0),
        ("wave/c.avi", 1),
    ]
    assert pairs(load(root, annotations=lists, split="train", fold=2)) == [
        ("brush_hair/c.avi", 0),
        ("wave/c.avi", 1),
    ]
    with pytest.raises(UsageError, match="split=None"):
        load(root, annotations=lists / "wave_test_split1.txt")
    write(lists / "wave_test_split1.txt", "c.avi 3\n")
    with pytest.raises(DatasetError, match=r"wave_test_split1\.txt, line 1"):
        load(root, annotations=lists, split="train")


def test_something_something_takes_its_class_from_the_template(tmp_path):
    warnings.filterwarnings("ignore", ". of 3 videos have no row")
    root, lists = tree(tmp_path / "v", "1.webm", "22.webm", "3.webm"), tmp_path / "labels"
    rows = [
        {"id": "22", "label": "lifting a cup", "template": "Lifting [something], then dropping it"},
        {"id": "1", "label": "moving a pen", "template": "Moving [something] up"},
    ]
    write(lists / "validation.json", json.dumps(rows))
    write(lists / "test.json", '[{"id": "3"}]')
    write(lists / "test-answers.csv", "3;Moving something up\n")
    with pytest.raises(DatasetError, match=r"no labels.json.*classes="):
        load(root, annotations=lists / "validation.json")
    write(lists / "labels.json", '{"Lifting something, then dropping it": "1", "Moving something up": "0"}')
    catalog = load(root, annotations=lists, split="val")
    assert pairs(catalog) == [("22.webm", 1), ("1.webm", 0)]
    assert catalog.column("caption").to_pylist() == ["lifting a cup", "moving a pen"]
    test = load(root, annotations=lists, split="test")
    assert (pairs(test), test.classes) == ([("3.webm", -1)], catalog.classes)


@pytest.fixture
def charades(tmp_path):
    text = (
        'id,script,actions,length\nA,"Sits, eats",c002 11.90 21.20;c000 0.00 12.60;c002 30 31,20.5\n007,,,9\n'
    )
    return tree(tmp_path / "v", "A.mp4", "007.mp4"), write(tmp_path / "Charades_v1_train.csv", text)


def test_charades_is_multi_label(charades):
    root, table = charades
    catalog = load(root, annotations=table)
    assert (column(catalog, "labels"), len(catalog.classes)) == ([[2, 0], []], 157)
    assert column(load(root, annotations=table, classes=["c002", "c000"]), "labels") == [[0, 1], []]
    write(
        table.with_name("Charades_v1_classes.txt"), "c000 Holding a box\nc001 Sitting\nc002 Eating; slowly\n"
    )
    named = load(root, annotations=table)
    assert (named.classes[2], column(named, "labels")) == ("Eating; slowly", [[2, 0], []])


def test_charades_segments_end_with_their_video(charades):
    with pytest.warns(ClipPipesWarning, match=r"^1 action\(s\) start after[^\n]*line 2\)$"):
        catalog = load(charades[0], annotations=charades[1], annotation_format="charades_segments")
    found = [
        (video.label, video.start_seconds, video.end_seconds) for video in catalog.videos(range(len(catalog)))
    ]
    assert found == [(2, 11.9, 20.5), (0, 0, 12.6)]


def test_a_named_format_must_fit(charades):
    with pytest.raises(DatasetError, match="no column `youtube_id`"):
        load(charades[0], annotations=charades[1], annotation_format="kinetics")
    with pytest.raises(UsageError, match="annotation_format='ava'"):
        load(charades[0], annotations=charades[1], annotation_format="ava")
