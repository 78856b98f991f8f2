"""For torchrun: logs and checkpoints each step. On the first attempt, rank 1 is killed in epoch 1."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

import clippipes as cp
from clippipes import recipes

videos, folder = sys.argv[1], Path(sys.argv[2])
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
# torchrun's store still holds the addresses of the first attempt's ranks.
store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=2)

pipe = recipes.kinetics_train(videos, batch_size=2, num_frames=2, size=16)
loader, checkpoint = (
    cp.Loader(pipe, num_workers=1 + attempt, multiprocessing_context="fork"),
    folder / "state.json",
)
if attempt:
    loader.load_state_dict(json.loads(checkpoint.read_text()))
while loader.epoch < 3:
    for step, batch in enumerate(loader):
        with open(folder / f"rank{rank}.log", "a") as log:
            print(json.dumps([attempt, batch["video_index"].tolist(), int(batch["video"].sum())]), file=log)
        if rank == 0:
            checkpoint.write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        if (attempt, loader.epoch, step) == (0, 1, 1):
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            dist.barrier()
dist.destroy_process_group()
