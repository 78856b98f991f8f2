import warnings

import pytest
import torch

import clippipes as cp
from clippipes import recipes
from tests.loader.tools import damaged, evaluation, indices, shown, summary, train

pytestmark = [
    pytest.mark.filterwarnings("ignore:cannot read"),
    pytest.mark.filterwarnings("ignore:This Data"),
]
any_workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(scope="module")
def bad(dataset, tmp_path_factory):
    return damaged(dataset, tmp_path_factory.mktemp("bad"), [1, 2, 9])


@any_workers
def test_raise_names_the_file_after_the_batches_before_it(bad, workers):
    root, paths = bad
    loader, seen = cp.Loader(evaluation(root, batch_size=1, on_error="raise"), num_workers=workers), []
    with pytest.raises(cp.VideoError) as raised:
        for batch in loader:
            seen += shown(batch)
    assert str(raised.value).startswith(paths[0]) and "\n" not in str(raised.value)
    assert (seen, loader.state_dict()["position"]) == ([0], 1)


@any_workers
def test_replace_keeps_batches_full_and_labels_in_place(dataset, bad, workers):
    batches = list(cp.Loader(train(bad[0]), num_workers=workers))
    assert summary(batches) == summary(train(bad[0]))
    for batch, planned in zip(batches, train(dataset), strict=True):
        assert batch["label"].tolist() == planned["label"].tolist() == [n // 4 for n in shown(batch)]
        assert batch["failed"].tolist() == [n in (1, 2, 9) for n in shown(planned)]
        assert shown(batch) == batch["video_index"].tolist() and batch["valid"].all()


@any_workers
def test_skip_leaves_bad_files_out_and_resumes_past_them(bad, workers):
    pipe = train(bad[0], batch_size=1, on_error="skip")
    loader = cp.Loader(pipe, num_workers=workers)
    steps = [(shown(batch)[0], loader.state_dict()) for batch in loader]
    assert sorted(video for video, _ in steps) == [0, 3, 4, 5, 6, 7, 8, 10, 11]
    for done, (_, state) in enumerate(steps, 1):
        other = cp.Loader(pipe)
        other.load_state_dict(state)
        assert indices(summary(other)) == [video for video, _ in steps[done:]]


def test_skip_is_refused_where_it_would_unbalance(dataset):
    with pytest.raises(cp.UsageError, match="2 ranks out of step"):
        train(dataset, on_error="skip", rank=0, world_size=2)
    with pytest.raises(cp.UsageError, match="unbalance the classes"):
        recipes.balanced_batches(dataset, classes_per_batch=2, examples_per_class=2, on_error="skip")


@any_workers
def test_evaluation_marks_and_never_swaps(bad, workers):
    [batch] = cp.Loader(evaluation(bad[0], batch_size=12, on_error="replace"), num_workers=workers)
    assert batch["video_index"].tolist() == list(range(12))
    assert shown(batch) == [-1 if n in (1, 2, 9) else n for n in range(12)]
    assert batch["failed"].tolist() == (~batch["valid"]).tolist() == [n in (1, 2, 9) for n in range(12)]


@any_workers
def test_each_failure_is_warned_of_once_in_the_main_process(bad, workers):
    root, paths = bad
    loader = cp.Loader(train(root), num_workers=workers)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader), list(loader)
    assert sorted(path for path, _ in loader.failures) == paths
    ours = [str(warning.message) for warning in caught if warning.category is cp.ClipPipesWarning]
    assert ours == [f"cannot read {path}: {cause}" for path, cause in loader.failures]
    assert all(cause for _, cause in loader.failures) and loader.stats()["failures"] >= 6


@any_workers
def test_the_budget_counts_distinct_files_over_all_workers(bad, workers):
    root, paths = bad
    loader = cp.Loader(evaluation(root, batch_size=1, max_failures=3), num_workers=workers)
    assert len([*loader, *loader]) == 24
    with pytest.raises(
        cp.DatasetError, match="3 videos could not be read, more than max_failures=2"
    ) as raised:
        list(cp.Loader(evaluation(root, batch_size=1, max_failures=2), num_workers=workers))
    assert all(path in str(raised.value) for path in paths)


@any_workers
def test_a_class_with_no_readable_video_raises(dataset, tmp_path, workers):
    root, paths = damaged(dataset, tmp_path, [4, 5, 6, 7])
    loader = cp.Loader(train(root), num_workers=workers)
    with pytest.raises(cp.DatasetError, match="class 'class_001' has no readable video"):
        list(loader)
    assert sorted(path for path, _ in loader.failures) == paths


def test_a_file_that_vanishes_after_listing_is_a_bad_file(dataset, tmp_path):
    root, _ = damaged(dataset, tmp_path, [])
    loader = cp.Loader(train(root), num_workers=1)
    (gone := min(root.rglob("*.mp4"))).unlink()
    assert sum(int(batch["failed"].sum()) for batch in loader) == 1
    assert [path for path, _ in loader.failures] == [str(gone)]


@any_workers
@pytest.mark.parametrize("error", [ZeroDivisionError, cp.VideoError, FileNotFoundError, StopIteration])
def test_a_bug_in_the_transform_always_raises(dataset, workers, error, monkeypatch):
    monkeypatch.setattr("clippipes.runtime.workers._JOIN_SECONDS", 0.5)  # An OSError may be a worker dying.

    def transform(_: torch.Tensor):
        raise error("my bug")

    for on_error in ("replace", "skip", "mark"):
        loader = cp.Loader(train(dataset, transform=transform, on_error=on_error), num_workers=workers)
        with pytest.raises(RuntimeError if error is StopIteration else error):
            list(loader)
        assert loader.failures == []
