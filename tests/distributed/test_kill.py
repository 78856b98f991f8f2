import json
from pathlib import Path

import clippipes as cp
from clippipes import recipes
from tests.distributed.launch import torchrun


def test_a_job_killed_under_torchrun_carries_on_exactly(dataset, tmp_path):
    torchrun("--max-restarts=1", Path(__file__).with_name("killed_job.py"), dataset, tmp_path)
    for rank in range(2):
        pipe = recipes.kinetics_train(dataset, batch_size=2, num_frames=2, size=16, rank=rank, world_size=2)
        loader = cp.Loader(pipe)
        unbroken = [[b["video_index"].tolist(), int(b["video"].sum())] for _ in range(3) for b in loader]
        logged = [json.loads(line) for line in (tmp_path / f"rank{rank}.log").read_text().splitlines()]
        assert logged == [[int(step >= 5), *batch] for step, batch in enumerate(unbroken)]
