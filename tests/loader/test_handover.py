"""Workers reuse shared memory, and never while anything can still see it."""

import multiprocessing
import random

import psutil
import pytest
import torch

import clippipes as cp
from tests.loader.tools import noisy, train


@pytest.fixture(scope="module", params=[None, noisy])
def pipe(dataset, request):
    return train(dataset, spatial=cp.Resize((64, 64)), transform=request.param)


def test_memory_is_reused_and_views_that_are_kept_stay_whole(pipe):
    loader = cp.Loader(pipe, num_workers=2, persistent_workers=True)
    truth, draw, kept, addresses = cp.Loader(pipe, num_workers=0), random.Random(0), [], set()
    for _ in range(10):
        for batch, expected in zip(loader, truth, strict=True):
            assert torch.equal(batch["video"], expected["video"])
            addresses.add(batch["video"].data_ptr())
            if draw.random() < 0.1:
                kept.append((batch["video"][1:, 2].numpy(), expected["video"][1:, 2].numpy()))
    loader.close()
    assert kept and all((view == expected).all() for view, expected in kept)
    assert len(addresses) <= len(kept) + 2 * 12


def test_a_forked_child_keeps_the_batch_that_it_inherited(pipe):
    def check(video, expected, done):
        done.wait()
        assert (video.numpy() == expected.numpy()).all()  # torch's own threads do not survive fork.

    context, loader = (
        multiprocessing.get_context("fork"),
        cp.Loader(pipe, num_workers=1, persistent_workers=True),
    )
    batches, done = iter(loader), context.Event()
    child = context.Process(target=check, args=(next(batches)["video"], pipe[0]["video"], done))
    child.start()
    assert sum(1 for _ in batches) + sum(1 for _ in loader) == 11
    done.set()
    child.join()
    loader.close()
    assert child.exitcode == 0


def test_batches_that_were_kept_and_dropped_leave_no_descriptors(pipe):
    loader = cp.Loader(pipe, num_workers=1, persistent_workers=True)
    counts = []
    for keep in (False, True, False):
        kept = [batch if keep else None for _ in range(12) for batch in loader]
        counts.append(psutil.Process().num_fds())
        del kept
    loader.close()
    assert counts[1] > counts[0] + 50 and counts[2] < counts[0] + 10


def _tensors(_):
    large = torch.arange(60_000.0).view(3, 100, 200)
    marked = torch.ones(2)
    return [
        *(large, large.permute(2, 0, 1), large[:, ::2, 5:], large[0, 0].expand(300, 200), large.bfloat16()),
        *(
            torch.tensor(3),
            torch.tensor([True]),
            torch.empty(0, 3),
            large[0, :2, :3].T,
            torch.ones(2).cfloat().conj(),
        ),
        marked.requires_grad_(),
        torch.eye(2).to_sparse(),
    ]


def test_any_tensor_arrives_as_it_was():
    [found] = cp.Loader(cp.Pipe([0]).map(_tensors), num_workers=1)
    for tensor, expected in zip(found, _tensors(0), strict=True):
        assert (tensor.dtype, tensor.layout, tensor.requires_grad) == (
            expected.dtype,
            expected.layout,
            expected.requires_grad,
        )
        assert torch.equal(tensor.to_dense(), expected.to_dense())
