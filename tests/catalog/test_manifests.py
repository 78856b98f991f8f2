import json
import random
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clippipes import limits
from clippipes.errors import ClipPipesError, ClipPipesWarning, DatasetError, UsageError
from tests.catalog.trees import column, load, pairs, tree, write

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")

CLEAN = "path,label,start,end\nv/a one.mp4,dog walking,0.5,2\nv/é.mp4,cat,61,62.5\n"
RECORDS = [
    {"path": "v/a one.mp4", "label": "dog walking", "start": 0.5, "end": 2},
    {"path": "v/é.mp4", "label": "cat", "start": 61, "end": 62.5},
]
SAVED = {
    "mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace(".5", ",5"),
    "padding": CLEAN.replace(",", " , ").replace("dog walking ", '"dog\xa0walking"'),
    "header": CLEAN.replace("path,label,start,end", "File Name,CLASS,Start (s),endTime"),
    "unknown path header": CLEAN.replace("path", "recording"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Video,,,\nExported by hand\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "pandas": ",path,label,start,end\n0,v/a one.mp4,dog walking,0.5,2.0\n1,v/é.mp4,cat,61.0,62.5",
    "joined": CLEAN.replace("2\n", "2\n\ufeffpath,label,start,end\n"),
    "clock": CLEAN.replace("61,62.5", "1:01,00:01:02.5"),
    "json lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "json": json.dumps(RECORDS, indent=1),
    "fenced json": f"```json\n{json.dumps(RECORDS)}\n```\n",
}


def parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def read(tmp_path):
    return lambda content, **options: load(write(tmp_path / "labels", content), **options)


@pytest.mark.parametrize("form", [*SAVED, "parquet"])
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    catalog = read(SAVED.get(form) or parquet(RECORDS))
    assert catalog.classes == ["cat", "dog walking"]
    assert catalog.table.to_pylist() == [
        {"name": "v/a one.mp4", "label": 1, "start_seconds": 0.5, "end_seconds": 2},
        {"name": "v/é.mp4", "label": 0, "start_seconds": 61, "end_seconds": 62.5},
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a b.mp4 0\na b.mp4 1\n#c.avi 2",
        "path label\na b.mp4 0\na b.mp4 1\n#c.avi 2",
        "# Comment\n\n a b.mp4\t0 \r\n./a b.mp4   1.0\n#c.avi 2\n",
        '"a b.mp4",0\na b.mp4;1\n#c.avi, 2,\n',
        "a b.mp4 cleaning windows\na b.mp4 opening, then closing\n#c.avi running\n",
    ],
)
def test_a_path_list_keeps_spaces_and_repeats(read, text):
    assert pairs(read(text)) == [("a b.mp4", 0), ("a b.mp4", 1), ("#c.avi", 2)]


def test_a_path_list_may_have_no_labels_and_point_anywhere(read, tmp_path):
    catalog = read(f"take 2.mp4\n{tmp_path}/b.mp4\n/else/c.mp4\n../d.mp4\nmemory://x/e.mp4\n")
    names = ["take 2.mp4", "b.mp4", "/else/c.mp4", f"{tmp_path.parent}/d.mp4", "memory://x/e.mp4"]
    assert pairs(catalog) == [(name, -1) for name in names]
    assert catalog.classes is None


@pytest.mark.parametrize(
    "cell", ["2;0", '"2,0,2"', "2 0", "2|0", '"[2, 0]"', "[2 0]", "c;a", '"c, a"', "\"['c', 'a']\""]
)
def test_several_labels_in_a_cell(read, cell):
    other = "b" if "c" in cell else "1"
    catalog = read(f"path,label\n1.mp4,{cell}\n2.mp4,{other}\n3.mp4,\n", classes=["a", "b", "c"])
    assert column(catalog, "labels") == [[2, 0], [1], []]
    assert column(catalog, "label") == [-1, -1, -1]


def test_integer_labels_are_kept(read):
    catalog = read("path,label\na.mp4,3.0\nb.mp4,1\nc.mp4,-1\n")
    assert (column(catalog, "label"), catalog.classes) == ([3, 1, -1], ["0", "1", "2", "3"])
    assert column(read("path;label\na.mp4;3,0\nb.mp4;1,0\n"), "label") == [3, 1]
    assert column(read("a.mp4 30\nb.mp4 10\n", classes=["10", "20", "30"]), "label") == [2, 0]


def test_other_columns_travel_with_their_types(read):
    catalog = read('path,label,weight,camera,code,note\na.mp4,0,0.5,3,007,"two\nlines"\nb.mp4,1,2,,12,\n')
    assert column(catalog, "extras") == [
        {"weight": 0.5, "camera": 3, "code": "007", "note": "two\nlines"},
        {"weight": 2.0, "camera": None, "code": "12", "note": None},
    ]


def test_split_and_fold_columns_choose_rows_and_share_classes(tmp_path):
    root = tree(tmp_path / "v", "a.mp4", "b.mp4", "c.mp4")
    table = write(
        tmp_path / "t.csv", "id,label,split,fold\na,x,train,1\nb,y,Validation,1\nc,z,validation,2\n"
    )
    assert pairs(load(root, annotations=table, split="val", strict=True)) == [("b.mp4", 1), ("c.mp4", 2)]
    assert pairs(load(root, annotations=table, split="val", fold=2)) == [("c.mp4", 2)]
    with pytest.raises(UsageError, match="split='test' is not in"):
        load(root, annotations=table, split="test")


@pytest.mark.parametrize("text", ["a.mp4 0\n", "path,label\na.mp4,0\n"])
def test_a_file_without_splits_refuses_them(read, tmp_path, text):
    for options in ({"split": "train"}, {"fold": 1}):
        with pytest.raises(UsageError, match="cannot apply"):
            read(text, **options)
    assert len(load(write(tmp_path / "my_train.txt", text), split="train")) == 1
    with pytest.raises(UsageError, match="cannot apply"):
        load(write(tmp_path / "train_and_val.txt", text), split="train")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0\n\nb.mp4 l\n", "line 3: the label 'l' is a name"),
        ("a.mp4 0\nb.mp4 1.5\n", "line 2: the label 1.5 is not a class number"),
        ("a.mp4 -2\n", "line 1: the label -2"),
        ("a.mp4 20240131000\n", "line 1: .* too large"),
        ("a.mp4 300 5\n", "line 1: .* may be several labels"),
        ("a.mp4,cat,0,5\n", "line 1: .* pass columns="),
        ("path,label\na.mp4,cat\nb.mp4,Cat\n", "line 3: .* differ only in spelling"),
        ('path,label\na.mp4,crane\nb.mp4,"crane, bird"\n', "line 3: .* one class or several"),
        ('path,label\na.mp4,1\nb.mp4,"1,200"\n', "line 3: .* one number or two"),
        ("path,label\na.mp4,cat\nb.mp4,up, down\n", "line 3: 3 cells under a header of 2"),
        ('path,label\na.mp4,"cat\nb.mp4,dog\n', "line 2: unexpected end"),
        ("path,label\na.mp4,0\n,1\n", "line 3: `path` is empty"),
        ("path,label,Label\na.mp4,0,1\n", "2 columns are called `label`"),
        ("path,label,start,end\n\na.mp4,0,5,5\n", "line 3: start 5 and end 5 are not a valid segment"),
        ("path,label,start\na.mp4,0,soon\n", "line 2: `start` is 'soon'"),
        ('{"path": "a.mp4"}\n{"path": \n', "line 2: not valid JSON"),
        ("path,label\n", "no rows"),
        ("\n", "empty"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(DatasetError, match=rf"labels\b.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message", "labels"),
    [
        ("a.mp4 1\nb.mp4\n", r"no label, and get -1 .*line 2", [1, -1]),
        ("path,label\na.mp4,x\nb.mp4,N/A\n", r"no label, and get -1 .*line 3", [0, -1]),
        ("movie,kind\na.mp4,x\nb.mp4,y\n", "line 1: 'movie' is not a video's name", [0, 1]),
        ("path,label\na.mp4,0\nb.mp4,1\nTotal,1\n", "line 4: 'Total'", [0, 1]),
        ("path,species\na.mp4,x\n", "no column is called `label`", [-1]),
        ("path,label,note\na.mp4,1\n", "line 2: fewer cells", [1]),
        ("path,label,start_frame,end_frame\na.mp4,1,0,90\n", "not bounded by 'start_frame'", [1]),
    ],
)
def test_a_doubtful_file_is_read_with_a_warning(read, text, message, labels):
    with pytest.warns(ClipPipesWarning, match=message):
        assert column(read(text), "label") == labels


def test_an_overlong_line_is_refused(read):
    with pytest.raises(DatasetError, match="line 2: longer than the limit"):
        read(b"a.mp4 0\n" + b"x" * (limits.MAX_LINE_BYTES + 1))


def test_a_huge_file_of_the_wrong_kind_is_refused_unread(tmp_path):
    with write(tmp_path / "big.csv", "path,label\n").open("ab") as file:
        file.truncate(1 << 40)
    with pytest.raises(DatasetError, match="not a text or Parquet file"):
        load(tmp_path / "big.csv")


@pytest.mark.parametrize(
    "content",
    [
        "hurling (sport)\nrock 'n' roll\nZumba\n",
        "\ufeff1 hurling (sport)\r\n3 Zumba\r\n2 rock 'n' roll\r\n",
        "id,name\n0,hurling (sport)\n1,\"rock 'n' roll\"\n2,Zumba\n",
        "Zumba 2\nhurling (sport) 0\nrock 'n' roll 1",
        """["hurling (sport)", "rock 'n' roll", "Zumba"]""",
        """{"Zumba": "2", "hurling (sport)": "0", "rock 'n' roll": "1"}""",
        """{"2": "Zumba", "0": "hurling (sport)", "1": "rock 'n' roll"}""",
    ],
)
def test_a_class_file_fixes_the_order_across_spellings(tmp_path, content):
    root = tree(tmp_path / "v", "Rock_n_Roll/1.mp4", "hurling_sport/2.mp4", "zumba/3.mp4")
    catalog = load(root, classes=write(tmp_path / "classes.txt", content))
    assert catalog.classes == ["hurling (sport)", "rock 'n' roll", "Zumba"]
    assert column(catalog, "label") == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "classes", "message"),
    [
        (
            "a.mp4 runing\n",
            ["running"],
            "line 1: 'runing' is not one of the 1 classes; did you mean 'running'",
        ),
        ("a.mp4 A_b\n", ["a b", "ab"], "line 1: 'A_b' could be any of"),
        ("a.mp4 x_1_11\n", ["x_11_1"], "not one of"),
        ("a.mp4 2\n", ["a", "b"], "line 1: the label 2 is past the last"),
        ("a.mp4 1\n", ["1", "2"], "may be label 1, or the class of that name"),
        ("a.mp4 a\n", ["a", "a"], "more than once"),
    ],
)
def test_a_name_that_classes_do_not_settle_is_refused(read, text, classes, message):
    with pytest.raises(DatasetError, match=message):
        read(text, classes=classes)


def test_the_real_kinetics_classes_survive_respelling(shared_data):
    file = shared_data / "kinetics400_classes.txt"
    names = file.read_text().splitlines()
    respelled = [name.replace(" ", "_").translate(dict.fromkeys(b"()'")).title() for name in names]
    catalog = load([("/a.mp4", name) for name in respelled], classes=file)
    assert (catalog.classes, column(catalog, "label")) == (names, list(range(400)))


FUZZED = [
    CLEAN,
    SAVED["json lines"],
    SAVED["json"],
    SAVED["utf-16"],
    parquet(RECORDS),
    "v/a one.mp4 0\nv/é.mp4 [1, 2]\n",
    "label,youtube_id,time_start,time_end,split\nrun,a one,0,10,train\n",
    "id,actions,length\na one,c001 0.0 2.5;c002 1 9,3\n",
    '[{"id": "a one", "template": "Lifting [something]", "label": "x"}]',
    "Run/v_Run_g01_c01.avi 1\n",
    '{"cat": 0, "dog walking": 1}',
]
PIECES = [
    *b"\n\t ,;|\"'[]{}:#/\\.-09\0\xff",
    b"1e999",
    b"NaN",
    b"null",
    b"\\ud800",
    b"9" * 40,
    b"\xc2\xb2",
    b"[]",
]


def test_garbled_files_give_only_our_errors(tmp_path):
    root = tree(tmp_path / "videos", "v/a one.mp4", "v/é.mp4", "Run/v_Run_g01_c01.avi")
    rng, outcomes = random.Random(0), set()
    for _ in range(1200):
        seed = rng.choice(FUZZED)
        data = bytearray(seed.encode() if isinstance(seed, str) else seed)
        for _ in range(rng.randint(1, 4)):
            at, piece = rng.randrange(len(data) + 1), rng.choice([*PIECES, b""])
            data[at : at + rng.choice([0, 1, 1, 5, 999])] = [piece] if isinstance(piece, int) else piece
        file = write(tmp_path / "fuzzed.txt", bytes(data))
        kind = rng.choice(
            [None] * 8 + ["table", "kinetics", "charades_segments", "something_something", "ucf101"]
        )
        source, options = rng.choice(
            [
                (file, {}),
                (root, {"classes": file}),
                *[(root, {"annotations": file, "annotation_format": kind})] * 2,
            ]
        )
        try:
            with warnings.catch_warnings(action="ignore", category=ClipPipesWarning):
                catalog = load(source, **options)
            outcomes.add(bool(catalog.videos(range(len(catalog)))))
        except ClipPipesError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
