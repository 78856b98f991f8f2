"""Pretrain with FSDP on a scheduled mix. `torch.distributed.checkpoint` saves the loader beside the model.

torchrun --nproc-per-node 2 examples/train_fsdp.py CHECKPOINTS STEPS SOURCE [SOURCE ...]

Run it again with more steps to carry on: on any number of ranks, and with another source appended. Each
source joins the mix after 16 more samples.
"""

import os
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import clippipes as cp

SAMPLES_A_STAGE = 16


def main(checkpoints, steps, *sources):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    mesh = init_device_mesh(device, (dist.get_world_size(),), mesh_dim_names=("dp_shard",))

    count = len(sources)
    weights = {stage * SAMPLES_A_STAGE: [int(n <= stage) for n in range(count)] for stage in range(count)}
    videos = cp.mix([cp.list_videos(source) for source in sources], weights, num_samples=10**12)
    pipe = cp.recipes.kinetics_train(videos, batch_size=2, num_frames=4, size=32, group=mesh)
    loader = cp.Loader(pipe, device=device, normalize=cp.Normalize(0.45, 0.225))

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv3d(3, 8, 3, padding=1), nn.SiLU(), nn.Conv3d(8, 3, 3, padding=1))
    fully_shard(model.to(device), mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())

    def state(step):
        parameters, moments = get_state_dict(model, optimizer)
        return {"model": parameters, "optimizer": moments, "loader": loader, "step": step}

    done = 0
    if whole := sorted(Path(checkpoints).glob("*/.metadata")):  # That file is written last.
        dcp.load(saved := state(0), checkpoint_id=whole[-1].parent)
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
        done = saved["step"]

    for step, batch in enumerate(islice(loader, max(0, int(steps) - done)), done + 1):
        loss = nn.functional.mse_loss(
            model(batch["video"] + torch.randn_like(batch["video"])), batch["video"]
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(
            f"step {step}, rank {dist.get_rank()}: loss {loss.item():.3f} on "
            f"{batch['video_index'].tolist()}\n",
            end="",
        )
        if step % 1000 == 0 or step == int(steps):
            dcp.save(state(step), checkpoint_id=Path(checkpoints, f"{step:09d}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
    dist.destroy_process_group()
